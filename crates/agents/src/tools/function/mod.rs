//! Functions in long-lived processes. A call has a process to itself, which is killed if the call is given up, or else it
//! shares one with many others, and is cancelled there.

mod process;
mod protocol;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use quorate_plan::Convention;
use quorate_wire::{Code, Error};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::process::{Breakdown, Lines, Process};
pub(super) use self::protocol::{Description, Greeting};
pub use self::protocol::{FunctionFailure, Report, ReportedCall};
use self::protocol::{Line, PROTOCOL, Request};
use super::process::{Group, command};
use super::redact::Redactor;
use super::secrets::Environment;
use super::{CallContext, Sent, Tools, not_configured, not_text, too_large};

const START_TIMEOUT: Duration = Duration::from_secs(120);
/// A shared process that takes longer to end a cancelled call may be stuck, and gets no more.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct FunctionHost {
    pub run: Vec<String>,
    pub folder: PathBuf,
    /// The project's own, besides those that it gets from the worker.
    pub variables: BTreeMap<String, String>,
    pub processes: usize,
}

impl FunctionHost {
    /// The command line that serves the functions of these Python files.
    pub fn python(interpreter: &str, files: &[PathBuf]) -> Vec<String> {
        let files = files.iter().map(|file| file.display().to_string());
        [interpreter, "-c", include_str!("../host.py")].map(str::to_owned).into_iter().chain(files).collect()
    }
}

/// What a function's answer means for its call.
pub(super) async fn answered(answer: Result<Value, FunctionFailure>, redactor: &Arc<Redactor>) -> Sent {
    let failure = match answer {
        Ok(output) => return Sent::Done(redactor.output(output).await),
        Err(failure) => failure,
    };
    let code = redactor.text(&failure.code);
    let message = redactor.text(&failure.message);
    let mut error = if quorate_plan::is_name(&code) {
        Error::custom(&code, message)
    } else {
        Error::fatal(Code::ToolFailed, message)
    };
    error.recoverable = failure.retry;
    if failure.refused { error.into() } else { Sent::Unknown(error) }
}

/// A host, with the whole environment of its processes.
pub(super) struct Program {
    host: FunctionHost,
    variables: BTreeMap<OsString, OsString>,
    redactor: Arc<Redactor>,
}

impl Program {
    pub fn new(host: &FunctionHost, environment: &Environment) -> Arc<Self> {
        let (variables, redactor) = environment.for_functions(&host.variables);
        Arc::new(Self { host: host.clone(), variables, redactor })
    }
}

pub(super) struct Pool {
    program: Arc<Program>,
    /// What errors call the program.
    title: String,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<Arc<Process>>>,
    shared: tokio::sync::Mutex<Option<Arc<Process>>>,
}

impl Pool {
    pub fn new(program: Arc<Program>, title: String) -> Arc<Self> {
        let permits = Arc::new(Semaphore::new(program.host.processes));
        Arc::new(Self { program, title, permits, idle: Mutex::default(), shared: Default::default() })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Arc<Process>>> {
        self.idle.lock().expect("nothing panics while it holds the lock")
    }

    async fn start(&self) -> Result<(Arc<Process>, Greeting), Error> {
        let Program { host, variables, .. } = &*self.program;
        let mut command = command(&host.run)?;
        command.current_dir(&host.folder).envs(variables);
        let (group, input, output) = Group::start(command)
            .map_err(|error| not_configured(format!("`{}` cannot be started: {error}", host.run[0])))?;
        let fault = match tokio::time::timeout(START_TIMEOUT, Process::greeted(group, input, output)).await {
            Ok(Some((process, greeting))) if greeting.protocol == PROTOCOL => return Ok((process.into(), greeting)),
            Ok(Some(_)) => "speaks a protocol that this worker does not",
            Ok(None) => "did not get as far as serving calls; the worker's log may say why",
            Err(_) => "did not start within two minutes",
        };
        Err(not_configured(format!("{} {fault}", self.title)))
    }

    /// Starts the first process.
    pub async fn warm_up(&self) -> Result<Greeting, Error> {
        let (process, greeting) = self.start().await?;
        self.idle().push(process);
        Ok(greeting)
    }

    async fn idle_or_new(&self) -> Result<Arc<Process>, Error> {
        let idle = std::iter::from_fn(|| self.idle().pop()).find(|process| process.takes_calls());
        match idle {
            Some(process) => Ok(process),
            None => Ok(self.start().await?.0),
        }
    }

    /// Waits until a process is free, and has started.
    pub async fn prepare(self: &Arc<Self>, name: &str, convention: Option<Convention>) -> Result<FunctionCall, Error> {
        let permit = self.permits.clone().acquire_owned().await.expect("it is never closed");
        Ok(self.call(name, convention, self.idle_or_new().await?, Place::Alone { _permit: permit }))
    }

    pub async fn prepare_shared(self: &Arc<Self>, name: &str) -> Result<FunctionCall, Error> {
        let mut shared = self.shared.lock().await;
        let process = match shared.as_ref().filter(|process| process.takes_calls()) {
            Some(process) => process.clone(),
            None => shared.insert(self.idle_or_new().await?).clone(),
        };
        let id = process.new_id();
        Ok(self.call(name, None, process, Place::Shared(id)))
    }

    fn call(
        self: &Arc<Self>,
        name: &str,
        convention: Option<Convention>,
        process: Arc<Process>,
        place: Place,
    ) -> FunctionCall {
        FunctionCall { name: name.to_owned(), convention, pool: self.clone(), process, place, unanswered: None }
    }

    /// A process that does not end the call is killed as soon as its other calls are over.
    async fn cancel(self: Arc<Self>, process: Arc<Process>, id: u64, mut lines: Lines) {
        process.write(&json!({"cancel": id}));
        let ended = async { while lines.recv().await.is_some() {} };
        if tokio::time::timeout(CANCEL_TIMEOUT, ended).await.is_err() {
            self.shared.lock().await.take_if(|shared| Arc::ptr_eq(shared, &process));
        }
    }
}

enum Place {
    Alone {
        _permit: OwnedSemaphorePermit,
    },
    /// With the call's id.
    Shared(u64),
}

pub(super) struct FunctionCall {
    name: String,
    convention: Option<Convention>,
    pool: Arc<Pool>,
    process: Arc<Process>,
    place: Place,
    /// Set while the process has the call.
    unanswered: Option<Lines>,
}

impl Drop for FunctionCall {
    fn drop(&mut self) {
        match (&self.place, self.unanswered.take()) {
            (Place::Alone { .. }, None) => self.pool.idle().push(self.process.clone()),
            (Place::Shared(id), Some(lines)) if let Ok(tokio) = tokio::runtime::Handle::try_current() => {
                tokio.spawn(self.pool.clone().cancel(self.process.clone(), *id, lines));
            }
            // Nothing else holds a process that a call has to itself, so that is killed now.
            _ => {}
        }
    }
}

impl FunctionCall {
    pub async fn send(
        mut self,
        input: &Value,
        context: &CallContext,
        reports: Option<UnboundedSender<Report>>,
    ) -> Result<Sent, Error> {
        let name = &self.name;
        let id = if let Place::Shared(id) = self.place { Some(id) } else { None };
        let Some(lines) = self.process.listen(id).filter(|_| self.process.takes_calls()) else {
            let message = format!("the process of `{name}` ended before the call");
            return Err(Error::transient(Code::ToolUnavailable, message));
        };
        let takes_reports = reports.is_some();
        self.process.write(&Request { id, function: name, convention: self.convention, input, context, takes_reports });
        let lines = self.unanswered.insert(lines);
        let redactor = &self.pool.program.redactor;
        let mut reporter = Reporter { reports, redactor, held_text: String::new() };
        let answer = loop {
            match lines.recv().await.unwrap_or(Err(Breakdown::Ended)) {
                Ok(Line { report: Some(report), .. }) => reporter.pass_on(report),
                Ok(Line { output, error, .. }) => break error.map_or(Ok(output), Err),
                Err(Breakdown::TooLarge) => return Ok(too_large()),
                Err(Breakdown::NotText) => return Ok(not_text()),
                Err(Breakdown::Ended) => {
                    let message = format!("the process of `{name}` ended, or did not answer in JSON");
                    return Ok(Sent::Unknown(Error::transient(Code::ToolFailed, message)));
                }
            }
        };
        self.unanswered = None;
        if answer.is_ok() {
            reporter.finish();
        }
        Ok(answered(answer, redactor).await)
    }
}

/// Passes a call's reports on without their secrets, one of which may be spread over several pieces of text.
struct Reporter<'a> {
    reports: Option<UnboundedSender<Report>>,
    redactor: &'a Redactor,
    held_text: String,
}

impl Reporter<'_> {
    fn pass_on(&mut self, report: Report) {
        match report {
            Report::Text(piece) => {
                self.held_text += &piece;
                let settled = self.redactor.take_settled(&mut self.held_text);
                self.send_text(settled);
            }
            Report::Usage(call) => {
                let model = call.model.map(|model| self.redactor.text(&model).into_owned());
                self.send(Report::Usage(ReportedCall { model, ..call }));
            }
        }
    }

    /// Only for a call that got to its end. One that broke off may have done so within a secret.
    fn finish(self) {
        self.send_text(self.redactor.text(&self.held_text).into_owned());
    }

    fn send_text(&self, text: String) {
        if !text.is_empty() {
            self.send(Report::Text(text));
        }
    }

    fn send(&self, report: Report) {
        if let Some(reports) = &self.reports {
            let _ = reports.send(report);
        }
    }
}

impl Tools {
    pub(super) async fn prepare_function(
        &self,
        host: &str,
        name: &str,
        convention: Convention,
    ) -> Result<FunctionCall, Error> {
        let absent = || not_configured(format!("this worker has no function `{name}`; give it `--project`"));
        self.pools.get(host).ok_or_else(absent)?.prepare(name, Some(convention)).await
    }
}
