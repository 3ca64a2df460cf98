//! The functions that a worker has registered: in its own program, or in files that it runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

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
const START_PATIENCE: Duration = Duration::from_secs(120);

type Answering = Pin<Box<dyn Future<Output = Result<Value, FunctionFailure>> + Send>>;
/// It takes the input and the idempotency key.
pub type NativeFunction = Arc<dyn Fn(Value, Option<String>) -> Answering + Send + Sync>;

pub(super) struct FunctionFile {
    path: PathBuf,
    host: FunctionHost,
    loaded: tokio::sync::Mutex<Option<Arc<Loaded>>>,
}

/// The processes of one saved state of a file.
struct Loaded {
    saved_at: Option<SystemTime>,
    functions: BTreeSet<String>,
    pool: Pool,
}

#[derive(Deserialize)]
struct Greeting {
    protocol: u32,
    functions: BTreeSet<String>,
}

impl FunctionFile {
    pub fn new(path: &Path, host: &FunctionHost) -> Self {
        Self { path: path.to_owned(), host: host.clone(), loaded: Default::default() }
    }

    async fn start(&self, tools: &Tools) -> Result<(Process, BTreeSet<String>), Error> {
        let (mut process, name) = (tools.start_host(&self.host)?, self.path.file_name().unwrap_or_default().display());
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

    async fn load(&self, tools: &Tools) -> Result<Arc<Loaded>, Error> {
        let mut current = self.loaded.lock().await;
        let saved_at = self.path.metadata().and_then(|file| file.modified()).ok();
        if let Some(loaded) = current.as_ref().filter(|loaded| loaded.saved_at == saved_at) {
            return Ok(loaded.clone());
        }
        let ((process, functions), pool) = (self.start(tools).await?, Pool::new(&self.host));
        pool.idle().push(process);
        Ok(current.insert(Arc::new(Loaded { saved_at, functions, pool })).clone())
    }
}

impl Tools {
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
            match file.load(self).await {
                Ok(loaded) if loaded.functions.contains(name) => {
                    let call = json!({"function": name, "input": input, "key": key});
                    return loaded.pool.call(name, call, async { Ok(file.start(self).await?.0) }).await;
                }
                Ok(_) => {}
                Err(broken) => cause = broken,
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
