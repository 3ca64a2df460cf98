//! The functions that a worker has registered: in its own program, or in files that it runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use quorate_plan::{Agent, Names, PREVIOUS};
use quorate_wire::Error;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::function::{Pool, Process};
use super::{FunctionFailure, FunctionHost, Sent, Tools, not_configured};

const PROTOCOL: u32 = 1;
/// For a role without a `latency_budget_ms`.
const AGENT_PATIENCE: Duration = Duration::from_secs(600);
/// For a file that did not start. What it imports may have been mended.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(2);
const START_PATIENCE: Duration = Duration::from_secs(120);

type Answering = BoxFuture<'static, Result<Value, FunctionFailure>>;
/// It takes the input and the idempotency key.
pub type NativeFunction = Arc<dyn Fn(Value, Option<String>) -> Answering + Send + Sync>;

pub(super) struct FunctionFile {
    path: PathBuf,
    host: FunctionHost,
    withheld: BTreeSet<String>,
    /// With the time at which the file had been saved.
    loading: Mutex<Option<(Option<SystemTime>, Loading)>>,
}

type Loading = Shared<BoxFuture<'static, Result<Arc<Loaded>, (Error, Instant)>>>;

/// The processes of one saved state of a file.
struct Loaded {
    functions: BTreeSet<String>,
    pool: Pool,
}

#[derive(Deserialize)]
struct Greeting {
    protocol: u32,
    functions: BTreeSet<String>,
}

impl FunctionFile {
    pub fn new(path: &Path, host: &FunctionHost, withheld: &BTreeSet<String>) -> Arc<Self> {
        Self { path: path.to_owned(), host: host.clone(), withheld: withheld.clone(), loading: Mutex::default() }.into()
    }

    async fn start(&self) -> Result<(Process, BTreeSet<String>), Error> {
        let (mut process, name) =
            (Process::start(&self.host, &self.withheld)?, self.path.file_name().unwrap_or_default().display());
        let greeting = async {
            loop {
                let line = Some(process.line().await).filter(|line| !line.is_empty())?;
                // What it prints before it serves is its own business.
                if let Ok(greeting) = serde_json::from_slice::<Greeting>(&line) {
                    return Some(greeting);
                }
            }
        };
        match timeout(START_PATIENCE, greeting).await {
            Ok(Some(Greeting { protocol: PROTOCOL, functions })) => Ok((process, functions)),
            Ok(Some(_)) => Err(not_configured(format!("{name} speaks a protocol that this worker does not"))),
            _ => Err(not_configured(format!("{name} did not get as far as `serve()`; the worker's log may say why"))),
        }
    }

    /// It goes on in a task of its own, since a file's imports may take longer than the call that waits for them.
    fn load(self: &Arc<Self>) -> Loading {
        let mut current = self.loading.lock().expect("nothing panics while it holds the lock");
        let saved_at = self.path.metadata().and_then(|file| file.modified()).ok();
        let is_due = |loading: &Loading| matches!(loading.peek(), Some(Err((_, at))) if at.elapsed() > TRY_AGAIN_AFTER);
        current.take_if(|(known, loading)| *known != saved_at || is_due(loading));
        let begin = || {
            let file = self.clone();
            let loading = async move {
                let (process, functions) = file.start().await.map_err(|error| (error, Instant::now()))?;
                let pool = Pool::new(&file.host);
                pool.idle().push(process);
                Ok(Arc::new(Loaded { functions, pool }))
            };
            let loading = loading.boxed().shared();
            tokio::spawn(loading.clone());
            (saved_at, loading)
        };
        current.get_or_insert_with(begin).1.clone()
    }
}

impl Tools {
    /// So that no first call waits for a file, and its faults show at once.
    pub fn load_functions(&self) {
        self.files.iter().for_each(|file| drop(file.load()));
    }

    /// The first that has the name answers.
    pub(super) async fn call_registered(&self, name: &str, input: &Value, key: Option<&str>) -> Result<Sent, Error> {
        if let Some(function) = self.settings.native_functions.get(name) {
            // A task of its own, so that a panic is the call's failure and not the delivery's.
            let calling =
                tokio_util::task::AbortOnDropHandle::new(tokio::spawn(function(input.clone(), key.map(str::to_owned))));
            let panicked = |_| Sent::Unknown(Error::fatal("TOOL_FAILED", format!("`{name}` panicked")));
            return Ok(calling.await.map_or_else(panicked, |answer| answer.map_or_else(Sent::from, Sent::Done)));
        }
        let mut cause = not_configured(format!("this worker has no function `{name}`; name its file in `--functions`"));
        for file in &self.files {
            match file.load().await {
                Ok(loaded) if loaded.functions.contains(name) => {
                    let call = json!({"function": name, "input": input, "key": key});
                    return loaded.pool.call(name, call, async { Ok(file.start().await?.0) }).await;
                }
                Ok(_) => {}
                Err((broken, _)) => cause = broken,
            }
        }
        Err(cause)
    }

    /// One attempt of a role that is a function. Its answer is held to all that a model's is.
    pub async fn ask_function(&self, name: &str, agent: &Agent, names: &dyn Names) -> Result<Value, Error> {
        let patience = agent.latency_budget_ms.map_or(AGENT_PATIENCE, Duration::from_millis);
        let calling = self.call_registered(name, names.get(PREVIOUS).unwrap_or(&Value::Null), None);
        match timeout(patience, calling).await.map_err(|_| crate::agent::over_budget())?? {
            Sent::Done(output) => crate::answer::checked(agent, output, names),
            Sent::Refused { error, .. } | Sent::Unknown(error) => Err(error),
        }
    }
}
