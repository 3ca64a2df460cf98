//! Calls to models, as a file of JSON Lines or for the terminal.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use quorate_flow::transcript::{ModelCall, PlainMessage, model_calls, plain_messages};
use quorate_gateway::views::{describe, model_call};
use quorate_runtime::History;
use quorate_wire::RunId;

use crate::failure::{Failure, Result};
use crate::output::{duration, say};

/// Of each message, on the terminal.
const SHOWN_CHARACTERS: usize = 2000;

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
        let (file, runs) = &mut *self.written.lock().expect("nothing panics while it holds the lock");
        if !runs.insert(run.id.clone()) {
            return Ok(());
        }
        let mut calls = model_calls(&history.records).filter(|call| call.request.at_ms >= since_ms);
        let writing = calls.try_for_each(|call| writeln!(file, "{}", model_call(run, call)));
        writing.and_then(|()| file.flush()).map_err(|error| Failure::of_file(&self.path, error))
    }
}

fn say_message(role: &str, text: &str) {
    let shown: String = text.chars().take(SHOWN_CHARACTERS).collect();
    let more = if shown.len() < text.len() { " … (--transcript writes all of it)" } else { "" };
    say(format_args!("  {role}: {}{more}", shown.replace('\n', "\n    ")));
}

fn heading(ModelCall { step, request, reply, .. }: &ModelCall) -> String {
    let start = format!("{step}, attempt {}, {}", request.attempt, request.model);
    let Some(reply) = reply else { return format!("{start}: no reply") };
    let usage = reply.usage;
    let cost = usage.cost.map(|cost| format!(", cost {}", cost as f64 / 1e6)).unwrap_or_default();
    let took = duration(reply.at_ms.saturating_sub(request.at_ms));
    format!("{start}: {} tokens in, {} out{cost}, {took}", usage.input_tokens, usage.output_tokens)
}

/// Each call with the messages that the call before it did not have.
pub fn show(history: &History) {
    let mut before: (Option<_>, Vec<PlainMessage>) = Default::default();
    for call in model_calls(&history.records) {
        say(format_args!("\n{}", heading(&call)));
        let messages = plain_messages(&serde_json::from_str(&call.body).unwrap_or_default());
        let earlier = if before.0 == Some(call.step) { &before.1[..] } else { &[] };
        let repeated = messages.iter().zip(earlier).take_while(|(new, old)| new == old).count();
        messages[repeated..].iter().for_each(|message| say_message(&message.role, &message.text));
        if let Some(reply) = call.reply {
            reply.text.value().as_str().filter(|text| !text.is_empty()).inspect(|text| say_message("reply", text));
            reply.error.iter().for_each(|error| say_message("error", &describe(error)));
        }
        before = (Some(call.step), messages);
    }
}
