//! Functions in long-lived processes. A process takes one call at a time, as a line of JSON, and answers with one.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use quorate_plan::Convention;
use quorate_wire::{Code, Error, MAX_VALUE_BYTES};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::process::{self, Group};
use super::redact::Redactor;
use super::secrets::Environment;
use super::{CallContext, Sent, Tools, not_configured, not_text, too_large};

const PROTOCOL: u32 = 1;
const START_TIMEOUT: Duration = Duration::from_secs(120);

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
        [interpreter, "-c", include_str!("host.py")].map(str::to_owned).into_iter().chain(files).collect()
    }
}

#[derive(Deserialize)]
struct Greeting {
    protocol: u32,
    functions: BTreeSet<String>,
}

#[derive(Serialize)]
struct Request<'a> {
    function: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    convention: Option<Convention>,
    input: &'a Value,
    #[serde(flatten)]
    context: &'a CallContext,
}

#[derive(Deserialize)]
struct Response {
    #[serde(default)]
    output: Value,
    error: Option<FunctionFailure>,
}

#[derive(Debug, Deserialize)]
pub struct FunctionFailure {
    /// The function's own word. It is passed on to be read, and says nothing of what became of the call.
    pub code: String,
    pub message: String,
    #[serde(default)]
    pub retry: bool,
    /// The function says that it did nothing.
    #[serde(default)]
    pub refused: bool,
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

/// Dropping it kills it, with all that it has started.
struct Process {
    group: Group,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Process {
    /// Empty once the process has ended, and longer than a value may be if the line is.
    async fn line(&mut self) -> Vec<u8> {
        let mut line = Vec::new();
        let _ = (&mut self.output).take(MAX_VALUE_BYTES as u64 + 1).read_until(b'\n', &mut line).await;
        line
    }

    async fn greeting(&mut self) -> Option<Greeting> {
        loop {
            let line = self.line().await;
            if line.is_empty() {
                return None;
            }
            // What it prints before it serves is its own business.
            if let Ok(greeting) = serde_json::from_slice(&line) {
                return Some(greeting);
            }
        }
    }
}

pub(super) struct Pool {
    program: Arc<Program>,
    /// What errors call the program.
    title: String,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<Process>>,
}

impl Pool {
    pub fn new(program: Arc<Program>, title: String) -> Arc<Self> {
        let permits = Arc::new(Semaphore::new(program.host.processes));
        Arc::new(Self { program, title, permits, idle: Mutex::default() })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Process>> {
        self.idle.lock().expect("nothing panics while it holds the lock")
    }

    /// Returns once the process has greeted, with the names of its functions.
    async fn start(&self) -> Result<(Process, BTreeSet<String>), Error> {
        let Program { host, variables, .. } = &*self.program;
        let mut command = process::command(&host.run)?;
        command.current_dir(&host.folder).envs(variables);
        let (group, input, output) = Group::start(command)
            .map_err(|error| not_configured(format!("`{}` cannot be started: {error}", host.run[0])))?;
        let mut process = Process { group, input, output: BufReader::new(output) };
        let fault = match tokio::time::timeout(START_TIMEOUT, process.greeting()).await {
            Ok(Some(Greeting { protocol: PROTOCOL, functions })) => return Ok((process, functions)),
            Ok(Some(_)) => "speaks a protocol that this worker does not",
            Ok(None) => "did not get as far as serving calls; the worker's log may say why",
            Err(_) => "did not start within two minutes",
        };
        Err(not_configured(format!("{} {fault}", self.title)))
    }

    /// Starts the first process, and returns the names of its functions.
    pub async fn warm_up(&self) -> Result<BTreeSet<String>, Error> {
        let (process, functions) = self.start().await?;
        self.idle().push(process);
        Ok(functions)
    }

    fn take_idle(&self) -> Option<Process> {
        let mut idle = self.idle();
        idle.retain_mut(|process| process.group.is_running());
        idle.pop()
    }

    /// Waits until a process is free, and has started.
    pub async fn prepare(self: &Arc<Self>, name: &str, convention: Option<Convention>) -> Result<FunctionCall, Error> {
        let permit = self.permits.clone().acquire_owned().await.expect("it is never closed");
        let process = match self.take_idle() {
            Some(process) => process,
            None => self.start().await?.0,
        };
        let pool = self.clone();
        Ok(FunctionCall { name: name.to_owned(), convention, process: Some(process), pool, _permit: permit })
    }
}

pub(super) struct FunctionCall {
    name: String,
    convention: Option<Convention>,
    /// It is out of here while it has the call, so that one whose call is given up is killed and not handed back.
    process: Option<Process>,
    pool: Arc<Pool>,
    _permit: OwnedSemaphorePermit,
}

impl Drop for FunctionCall {
    fn drop(&mut self) {
        self.pool.idle().extend(self.process.take());
    }
}

impl FunctionCall {
    pub async fn send(mut self, input: &Value, context: &CallContext) -> Result<Sent, Error> {
        let name = &self.name;
        let mut process = self.process.take().expect("a call is sent only once");
        if !process.group.is_running() {
            return Err(Error::transient(
                Code::ToolUnavailable,
                format!("the process of `{name}` ended before the call"),
            ));
        }
        let request = Request { function: name, convention: self.convention, input, context };
        let mut request = serde_json::to_vec(&request).expect("a JSON value can be written");
        request.push(b'\n');
        let line = match process.input.write_all(&request).await {
            Ok(()) => process.line().await,
            Err(_) => Vec::new(),
        };
        if line.len() > MAX_VALUE_BYTES {
            return Ok(too_large());
        }
        let Ok(text) = str::from_utf8(&line) else { return Ok(not_text()) };
        let Ok(Response { output, error }) = serde_json::from_str(&quorate_plan::with_long_ids_quoted(text)) else {
            let message = format!("the process of `{name}` ended, or did not answer in JSON");
            return Ok(Sent::Unknown(Error::transient(Code::ToolFailed, message)));
        };
        self.process = Some(process);
        Ok(answered(error.map_or(Ok(output), Err), &self.pool.program.redactor).await)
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
