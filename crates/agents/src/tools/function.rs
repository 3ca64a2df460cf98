//! Functions in long-lived processes. A process takes one call at a time, as a line of JSON, and answers with one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Mutex;

use quorate_plan::Convention;
use quorate_wire::{Error, MAX_VALUE_BYTES};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Semaphore;

use super::{Sent, Tools, not_configured, too_large};

#[derive(Clone)]
pub struct FunctionHost {
    pub run: Vec<String>,
    pub folder: PathBuf,
    /// Besides the worker's own, which it gets but for Quorate's settings and the models' keys.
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

pub(super) struct Pool {
    host: FunctionHost,
    places: Semaphore,
    idle: Mutex<Vec<Process>>,
}

/// One whose call is given up is dropped, and so killed.
pub(super) struct Process {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

#[derive(Deserialize)]
struct Answer {
    #[serde(default)]
    output: Value,
    error: Option<FunctionFailure>,
}

#[derive(Debug, Deserialize)]
pub struct FunctionFailure {
    pub code: String,
    pub message: String,
    #[serde(default)]
    pub retry: bool,
    /// The function says that it did nothing.
    #[serde(default)]
    pub refused: bool,
}

impl From<FunctionFailure> for Sent {
    fn from(FunctionFailure { code, message, retry, refused }: FunctionFailure) -> Self {
        let code = if quorate_plan::is_name(&code) { &code } else { "TOOL_FAILED" };
        let error = Error { recoverable: retry, ..Error::fatal(code, message) };
        if refused { error.into() } else { Sent::Unknown(error) }
    }
}

impl Process {
    pub fn start(host: &FunctionHost, withheld: &BTreeSet<String>) -> Result<Self, Error> {
        let (program, words) = host.run.split_first().ok_or_else(|| not_configured("the command is empty"))?;
        let is_given = |name: &str| !name.starts_with("QUORATE_") && !withheld.contains(name);
        let mut command = Command::new(program);
        command.args(words).current_dir(&host.folder).env_clear().envs(&host.variables);
        command.envs(std::env::vars_os().filter(|(name, _)| is_given(&name.to_string_lossy())));
        // A group of its own keeps Ctrl-C from it while the worker drains.
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).kill_on_drop(true).spawn();
        let mut child = child.map_err(|error| not_configured(format!("`{program}` cannot be started: {error}")))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("they were piped");
        Ok(Process { child, input, output: BufReader::new(output) })
    }

    /// Empty once the process has ended, and longer than a value may be if the line is.
    pub async fn line(&mut self) -> Vec<u8> {
        let mut line = Vec::new();
        let _ = (&mut self.output).take(MAX_VALUE_BYTES as u64 + 1).read_until(b'\n', &mut line).await;
        line
    }
}

impl Pool {
    pub fn new(host: &FunctionHost) -> Self {
        Self { host: host.clone(), places: Semaphore::new(host.processes), idle: Mutex::default() }
    }

    pub fn idle(&self) -> std::sync::MutexGuard<'_, Vec<Process>> {
        self.idle.lock().expect("nothing panics while it holds the lock")
    }

    /// `start` is awaited only if no process is idle.
    pub async fn call(
        &self,
        name: &str,
        call: Value,
        start: impl Future<Output = Result<Process, Error>>,
    ) -> Result<Sent, Error> {
        let _place = self.places.acquire().await.expect("it is never closed");
        self.idle().retain_mut(|process| matches!(process.child.try_wait(), Ok(None)));
        let idle = self.idle().pop();
        let mut process = if let Some(idle) = idle { idle } else { start.await? };
        let is_sent = process.input.write_all(format!("{call}\n").as_bytes()).await.is_ok();
        let line = if is_sent { process.line().await } else { Vec::new() };
        if line.len() > MAX_VALUE_BYTES {
            return Ok(too_large());
        }
        let Ok(Answer { output, error }) =
            serde_json::from_str(&quorate_data::with_long_ids_quoted(&String::from_utf8_lossy(&line)))
        else {
            return Ok(Sent::Unknown(Error::transient(
                "TOOL_FAILED",
                format!("the process of `{name}` ended, or did not answer in JSON"),
            )));
        };
        self.idle().push(process);
        Ok(error.map_or(Sent::Done(output), Sent::from))
    }
}

impl Tools {
    pub(super) async fn call_function(
        &self,
        host: &str,
        name: &str,
        convention: Convention,
        input: &Value,
        key: Option<&str>,
    ) -> Result<Sent, Error> {
        let absent = || not_configured(format!("this worker has no function `{name}`; give it `--project`"));
        let pool = self.pools.get(host).ok_or_else(absent)?;
        let call = json!({"function": name, "convention": convention, "input": input, "key": key});
        pool.call(name, call, async { Process::start(&pool.host, &self.settings.withheld) }).await
    }
}
