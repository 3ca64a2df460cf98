//! Calls to models, as a file of JSON Lines or for the terminal.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use quorate_flow::transcript::model_calls;
use quorate_gateway::views::model_call;
use quorate_runtime::History;
use quorate_wire::{Error, RunId};
use serde::Deserialize;
use serde_json::Value;

use crate::failure::{Failure, Result};
use crate::output::{describe, duration, items, say, text};

/// Of each message, on the terminal.
const SHOWN_CHARACTERS: usize = 2000;
const UNPOISONED: &str = "nothing panics while it holds the lock";

pub struct TranscriptFile {
    path: PathBuf,
    /// With the runs that it has.
    written: Mutex<(BufWriter<File>, HashSet<RunId>)>,
}

impl TranscriptFile {
    /// `sources` are the files that the command reads.
    pub fn create(path: &Path, sources: &[PathBuf]) -> Result<Self> {
        if path.exists() && sources.iter().any(|source| source.canonicalize().ok() == path.canonicalize().ok()) {
            return Err(Failure::of_file(path, "the transcript would replace a file that the command reads"));
        }
        let file = File::create(path).map_err(|error| Failure::of_file(path, error))?;
        Ok(Self { path: path.to_owned(), written: Mutex::new((BufWriter::new(file), HashSet::new())) })
    }

    /// Adds the run's calls from the time on, unless it has them.
    pub fn add(&self, history: &History, since_ms: u64) -> Result<()> {
        let run = &history.admission.run;
        if !self.written.lock().expect(UNPOISONED).1.insert(run.id.clone()) {
            return Ok(());
        }
        let calls = model_calls(&history.records).filter(|call| call.request.at_ms >= since_ms);
        self.write(calls.map(|call| serde_json::json!(model_call(run, call))))
    }

    pub fn write(&self, mut calls: impl Iterator<Item = impl std::fmt::Display>) -> Result<()> {
        let (file, _) = &mut *self.written.lock().expect(UNPOISONED);
        let writing = calls.try_for_each(|call| writeln!(file, "{call}"));
        writing.and_then(|()| file.flush()).map_err(|error| Failure::of_file(&self.path, error))
    }
}

fn say_message(role: &str, text: &str) {
    let shown: String = text.chars().take(SHOWN_CHARACTERS).collect();
    let more = if shown.len() < text.len() { " … (--transcript writes all of it)" } else { "" };
    say(format_args!("  {role}: {}{more}", shown.replace('\n', "\n    ")));
}

fn heading(call: &Value) -> String {
    let start = format!("{}, attempt {}, {}", text(&call["step"]), call["attempt"], text(&call["model"]));
    let Some(took_ms) = call["duration_ms"].as_u64() else { return format!("{start}: no reply") };
    let usage = &call["usage"];
    let cost = usage["cost"].as_f64().map(|cost| format!(", cost {cost}")).unwrap_or_default();
    format!("{start}: {} tokens in, {} out{cost}, {}", usage["input_tokens"], usage["output_tokens"], duration(took_ms))
}

/// Each call with the messages that the call before it did not have.
pub fn show(calls: &[Value]) {
    let mut before = &Value::Null;
    for call in calls {
        say(format_args!("\n{}", heading(call)));
        let earlier = items(&before["messages"]).filter(|_| before["step"] == call["step"]);
        let repeated = items(&call["messages"]).zip(earlier).take_while(|(new, old)| new == old).count();
        for message in items(&call["messages"]).skip(repeated) {
            say_message(&text(&message["role"]), &text(&message["text"]));
        }
        if let Some(reply) = call["text"].as_str().filter(|reply| !reply.is_empty()) {
            say_message("reply", reply);
        }
        if let Ok(error) = Error::deserialize(&call["error"]) {
            say_message("error", &describe(&error));
        }
        before = call;
    }
}
