//! One process of functions. It hands each line that the process writes to the call that the line is for.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use quorate_wire::MAX_VALUE_BYTES;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use super::protocol::{Greeting, Line};
use crate::tools::process::Group;

/// Why nothing more is read from a process.
#[derive(Clone, Copy)]
pub(super) enum Breakdown {
    TooLarge,
    NotText,
    /// Or it wrote something that is no line of the protocol.
    Ended,
}

pub(super) type Lines = UnboundedReceiver<Result<Line, Breakdown>>;
type Listeners = HashMap<Option<u64>, UnboundedSender<Result<Line, Breakdown>>>;

#[derive(Deserialize)]
struct Addressed {
    id: u64,
}

/// The calls under way, by their ids. It is `None` after a breakdown.
#[derive(Clone)]
struct Calls(Arc<Mutex<Option<Listeners>>>);

impl Calls {
    fn lock(&self) -> MutexGuard<'_, Option<Listeners>> {
        self.0.lock().expect("nothing panics while it holds the lock")
    }

    fn deliver(&self, line: Line) {
        let mut calls = self.lock();
        let Some(calls) = calls.as_mut() else { return };
        // A process that has one call at a time need not name it.
        let id = if calls.contains_key(&None) { None } else { line.id.as_ref().and_then(|id| id.as_u64()) };
        let listener = if line.report.is_some() { calls.get(&id).cloned() } else { calls.remove(&id) };
        if let Some(listener) = listener {
            let _ = listener.send(Ok(line));
        }
    }

    /// Returns whether there was such a call.
    fn fail(&self, id: u64, cause: Breakdown) -> bool {
        let Some(listener) = self.lock().as_mut().and_then(|calls| calls.remove(&Some(id))) else { return false };
        let _ = listener.send(Err(cause));
        true
    }

    fn break_down(&self, cause: Breakdown) {
        for listener in self.lock().take().unwrap_or_default().into_values() {
            let _ = listener.send(Err(cause));
        }
    }
}

/// Empty once the process has ended, and longer than a value may be if the line is.
async fn next_line(output: &mut BufReader<ChildStdout>) -> Vec<u8> {
    let mut line = Vec::new();
    let _ = output.take(MAX_VALUE_BYTES as u64 + 1).read_until(b'\n', &mut line).await;
    line
}

fn parse(line: &[u8]) -> Result<Line, Breakdown> {
    if line.len() > MAX_VALUE_BYTES {
        return Err(Breakdown::TooLarge);
    }
    let text = str::from_utf8(line).map_err(|_| Breakdown::NotText)?;
    serde_json::from_str(&quorate_plan::with_long_ids_quoted(text)).map_err(|_| Breakdown::Ended)
}

async fn read_lines(mut output: BufReader<ChildStdout>, calls: &Calls) {
    loop {
        let line = next_line(&mut output).await;
        match parse(&line) {
            Ok(line) => calls.deliver(line),
            // Such as an output that is nested too deep. The other calls have no part in that.
            Err(cause)
                if let Ok(Addressed { id }) = serde_json::from_slice(&line)
                    && calls.fail(id, cause) => {}
            Err(cause) => return calls.break_down(cause),
        }
    }
}

async fn write_lines(mut input: ChildStdin, mut lines: UnboundedReceiver<Vec<u8>>, calls: &Calls) {
    while let Some(line) = lines.recv().await {
        if input.write_all(&line).await.is_err() {
            return calls.break_down(Breakdown::Ended);
        }
    }
}

/// Dropping it kills it, with all that it has started.
pub(super) struct Process {
    group: Mutex<Group>,
    requests: UnboundedSender<Vec<u8>>,
    calls: Calls,
    last_id: AtomicU64,
    _pipes: AbortOnDropHandle<((), ())>,
}

impl Process {
    /// `None` if it ends before it has greeted.
    pub async fn greeted(group: Group, input: ChildStdin, output: ChildStdout) -> Option<(Self, Greeting)> {
        let mut output = BufReader::new(output);
        let greeting = loop {
            let line = next_line(&mut output).await;
            if line.is_empty() {
                return None;
            }
            // What it prints before it serves is its own business.
            if let Ok(greeting) = serde_json::from_slice(&line) {
                break greeting;
            }
        };
        let (requests, unwritten) = unbounded_channel();
        let calls = Calls(Arc::new(Mutex::new(Some(HashMap::new()))));
        let of_pipes = calls.clone();
        let pipes =
            async move { tokio::join!(read_lines(output, &of_pipes), write_lines(input, unwritten, &of_pipes)) };
        let _pipes = AbortOnDropHandle::new(tokio::spawn(pipes));
        Some((Self { group: Mutex::new(group), requests, calls, last_id: AtomicU64::new(0), _pipes }, greeting))
    }

    pub fn takes_calls(&self) -> bool {
        self.calls.lock().is_some() && self.group.lock().expect("nothing panics while it holds the lock").is_running()
    }

    pub fn new_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// `None` if it has broken down.
    pub fn listen(&self, id: Option<u64>) -> Option<Lines> {
        let (listener, lines) = unbounded_channel();
        self.calls.lock().as_mut()?.insert(id, listener);
        Some(lines)
    }

    pub fn write(&self, message: &impl Serialize) {
        let mut line = serde_json::to_vec(message).expect("a JSON value can be written");
        line.push(b'\n');
        // The calls have been told if nothing more can be written.
        let _ = self.requests.send(line);
    }
}
