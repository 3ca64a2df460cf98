//! Results go to standard output. Everything else goes to standard error.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
pub use quorate_gateway::views::describe;
use quorate_wire::{Error, Status};
use serde::Deserialize;
use serde_json::Value;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Text from users and models must not steer the terminal.
pub fn plain(text: impl Display) -> String {
    text.to_string()
        .chars()
        .map(|it| if it.is_control() && !matches!(it, '\n' | '\t') { '\u{fffd}' } else { it })
        .collect()
}

/// Prints text that is safe as it is, such as JSON.
pub fn print(text: impl Display) {
    match above_spinner(|| writeln!(std::io::stdout().lock(), "{text}")) {
        Ok(()) => {}
        // What a shell reports for a program whose reader has gone, as after `| head`.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(141),
        Err(error) => {
            note(format_args!("error: writing the results: {error}"));
            std::process::exit(1)
        }
    }
}

pub fn say(text: impl Display) {
    print(plain(text));
}

pub fn note(text: impl Display) {
    let _ = above_spinner(|| writeln!(std::io::stderr().lock(), "{}", plain(text)));
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    aligned([header.map(str::to_owned)].into_iter().chain(rows).map(Vec::from).collect());
}

/// Prints rows of equal length, with their columns in line.
pub fn aligned(rows: Vec<Vec<String>>) {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    for row in &rows {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{:width$}  ", cell.replace('\n', " ")));
        say(cells.collect::<String>().trim_end());
    }
}

pub fn duration(ms: u64) -> String {
    match ms {
        ..1000 => format!("{ms}ms"),
        1000..60_000 => format!("{:.1}s", ms as f64 / 1000.0),
        _ => humantime::format_duration(Duration::from_secs(ms / 1000)).to_string(),
    }
}

pub fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// A field of an answer, for people to read. One that is null or missing is empty.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// How a run has ended, as users are told of it.
pub struct Envelope(pub Value);

impl Envelope {
    pub fn status(&self) -> Status {
        Status::ALL.into_iter().find(|status| self.0["status"] == status.name()).unwrap_or(Status::Failure)
    }

    /// A run without a result may still have an output, such as the tally of a vote that failed.
    pub fn output(&self) -> Option<&Value> {
        Some(&self.0["result"]).filter(|result| self.status().has_result() || !result.is_null())
    }

    pub fn errors(&self) -> impl Iterator<Item = String> {
        items(&self.0["errors"]).flat_map(Error::deserialize).map(|error| describe(&error))
    }

    fn summary(&self) -> String {
        let count = |name: &str| self.0["usage"][name].as_u64().unwrap_or(0) as usize;
        let took = duration(self.0["timing"]["duration_ms"].as_u64().unwrap_or(0));
        let mut summary = format!("{}: {} in {took}", text(&self.0["source"]["id"]), self.status().name());
        if let calls @ 1.. = count("model_calls") {
            let tokens = count("input_tokens") + count("output_tokens");
            summary += &format!(", {}, {tokens} tokens", counted(calls, "model call"));
            if let unknown @ 1.. = count("calls_with_unknown_tokens") {
                summary += &format!(" (unknown for {})", counted(unknown, "call"));
            }
        }
        if self.0["stubbed"] == true {
            summary += " (stubbed)";
        }
        if self.0.get("erased").is_some() {
            summary += " (erased)";
        }
        summary
    }

    /// `location` is given when the outcome is one of many.
    pub fn show(&self, json: bool, location: Option<&str>) {
        match location {
            _ if json => print(&self.0),
            Some(location) => {
                let output = self.output().map(ToString::to_string);
                let details: Vec<String> = output.into_iter().chain(self.errors().take(2)).collect();
                say(format_args!("{location}: {}: {}", self.status().name(), details.join("; ")));
            }
            None => {
                note(self.summary());
                self.errors().for_each(|error| note(format_args!("  {error}")));
                self.output().into_iter().for_each(|output| print(format_args!("{output:#}")));
            }
        }
    }
}

static SPINNER: std::sync::OnceLock<ProgressBar> = std::sync::OnceLock::new();

/// The command's own. It shows only on a terminal, until this is dropped.
pub struct Spinner;

impl Spinner {
    pub fn start(doing: &'static str) -> Self {
        let style = ProgressStyle::with_template("{spinner} {msg} {elapsed}").expect("the template is well-formed");
        let spinner = SPINNER.get_or_init(|| ProgressBar::new_spinner().with_style(style).with_message(doing));
        spinner.enable_steady_tick(Duration::from_millis(120));
        Self
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        SPINNER.get().into_iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn above_spinner<T>(write: impl FnOnce() -> T) -> T {
    match SPINNER.get() {
        Some(spinner) => spinner.suspend(write),
        None => write(),
    }
}

/// Shows only on a terminal, and only for more than one.
pub fn progress_bar(total: usize, doing: &'static str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len} {eta}").expect("the template is well-formed");
    if total > 1 { ProgressBar::new(total as u64).with_style(style).with_message(doing) } else { ProgressBar::hidden() }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Only Quorate's own lines are logged, since libraries' may quote requests.
pub fn start_logging(level: tracing::Level, format: LogFormat) {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = if format == LogFormat::Json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    // A program of the user's own may have set up its logging already.
    let _ = tracing_subscriber::registry().with(lines).with(Targets::new().with_target("quorate", level)).try_init();
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_sequences_do_not_reach_the_terminal() {
        assert_eq!(super::plain("a\x1b[2J\rb\né"), "a\u{fffd}[2J\u{fffd}b\né");
    }
}
