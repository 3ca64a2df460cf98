//! The functions that a worker has registered: in its own program, or in files that it runs.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use quorate_plan::{Agent, Names, PREVIOUS};
use quorate_wire::{Code, Error};
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::function::{Description, Greeting, Pool, Program, Report, answered};
use super::redact::Redactor;
use super::{CallContext, Channel, FunctionFailure, PreparedCall, Sent, Tools, not_configured};

/// For a role without a `latency_budget_ms`.
const AGENT_TIMEOUT: Duration = Duration::from_secs(600);
/// For a file that did not start. What it imports may have been mended.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(2);

type Answering = BoxFuture<'static, Result<Value, FunctionFailure>>;
pub type NativeFunction = Arc<dyn Fn(Value, CallContext) -> Answering + Send + Sync>;

pub(super) struct NativeCall {
    name: String,
    function: NativeFunction,
    redactor: Arc<Redactor>,
}

impl NativeCall {
    pub async fn send(self, input: &Value, context: CallContext) -> Sent {
        let answering = (self.function)(input.clone(), context);
        // A task of its own, so that a panic is the call's failure and not the delivery's.
        match AbortOnDropHandle::new(tokio::spawn(answering)).await {
            Ok(answer) => answered(answer, &self.redactor).await,
            Err(_) => Sent::Unknown(Error::fatal(Code::ToolFailed, format!("`{}` panicked", self.name))),
        }
    }
}

pub(super) struct FunctionFile {
    path: PathBuf,
    program: Arc<Program>,
    /// With the time at which the file had been saved.
    loading: Mutex<Option<(Option<SystemTime>, Loading)>>,
}

type Loading = Shared<BoxFuture<'static, Result<Arc<Loaded>, (Error, Instant)>>>;

/// The processes of one saved state of a file.
struct Loaded {
    greeting: Greeting,
    pool: Arc<Pool>,
}

fn is_due_for_retry(loading: &Loading) -> bool {
    matches!(loading.peek(), Some(Err((_, failed_at))) if failed_at.elapsed() > TRY_AGAIN_AFTER)
}

impl FunctionFile {
    pub fn new(path: &Path, program: Arc<Program>) -> Arc<Self> {
        Arc::new(Self { path: path.to_owned(), program, loading: Mutex::default() })
    }

    /// It goes on in a task of its own, since a file's imports may take longer than the call that waits for them.
    fn load(&self) -> Loading {
        let mut current = self.loading.lock().expect("nothing panics while it holds the lock");
        let saved_at = self.path.metadata().and_then(|file| file.modified()).ok();
        if let Some((known, loading)) = &*current
            && *known == saved_at
            && !is_due_for_retry(loading)
        {
            return loading.clone();
        }
        let pool = Pool::new(self.program.clone(), self.path.file_name().unwrap_or_default().display().to_string());
        let loading = async move {
            let greeting = pool.warm_up().await.map_err(|error| (error, Instant::now()))?;
            Ok(Arc::new(Loaded { greeting, pool }))
        };
        let loading = loading.boxed().shared();
        tokio::spawn(loading.clone());
        *current = Some((saved_at, loading.clone()));
        loading
    }
}

impl Tools {
    /// So that no first call waits for a file, and its faults show at once.
    pub fn load_functions(&self) {
        for file in &self.files {
            drop(file.load());
        }
    }

    /// The first file that has the name answers.
    async fn file_with(&self, name: &str) -> Result<Arc<Loaded>, Error> {
        let mut cause = not_configured(format!("this worker has no function `{name}`; name its file in `--functions`"));
        for file in &self.files {
            match file.load().await {
                Ok(loaded) if loaded.greeting.functions.contains(name) => return Ok(loaded),
                Ok(_) => {}
                Err((broken, _)) => cause = broken,
            }
        }
        Err(cause)
    }

    /// A write has a process to itself, since only killing that makes sure that one which is given up goes no further.
    pub(super) async fn prepare_registered(&self, name: &str, is_write: bool) -> Result<Channel, Error> {
        if let Some(function) = self.settings.native_functions.get(name) {
            let redactor = self.environment.redactor_of_process();
            return Ok(Channel::Native(NativeCall { name: name.to_owned(), function: function.clone(), redactor }));
        }
        let Loaded { greeting, pool } = &*self.file_with(name).await?;
        let may_share = !is_write && greeting.concurrent.contains(name);
        let call = if may_share { pool.prepare_shared(name).await? } else { pool.prepare(name, None).await? };
        Ok(Channel::Function(call.into()))
    }

    /// A function that is missing is refused when it is called.
    pub(super) async fn describe_registered(&self, name: &str) -> Description {
        let file =
            if self.settings.native_functions.contains_key(name) { None } else { self.file_with(name).await.ok() };
        file.and_then(|file| file.greeting.descriptions.get(name).cloned()).unwrap_or_default()
    }

    /// One attempt of a role that is a function. Its answer is held to all that a model's is, and its clock starts once
    /// it has a process.
    pub async fn ask_function(
        &self,
        name: &str,
        agent: &Agent,
        names: &dyn Names,
        context: CallContext,
        reports: UnboundedSender<Report>,
    ) -> Result<Value, Error> {
        let channel = self.prepare_registered(name, false).await?;
        let call = PreparedCall { channel, is_keyed: false, reports: Some(reports) };
        let limit = agent.latency_budget_ms.map_or(AGENT_TIMEOUT, Duration::from_millis);
        let sending = call.send(names.get(PREVIOUS).unwrap_or(&Value::Null), context);
        let output = timeout(limit, sending).await.map_err(|_| crate::call::over_budget())?.into_output()?;
        Ok(crate::answer::checked(agent, output, names)?)
    }
}
