//! Live progress on a terminal: each step of a single run, or a bar for many.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use indicatif::ProgressBar;
use quorate_bus::Signal;
use quorate_runtime::Runtime;
use quorate_wire::{Body, Key, Record, Start, Subjects, Verdict};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::failure::Result;
use crate::output::{duration, note, progress_bar};

const NAMES_SHOWN: usize = 5;

pub struct Progress {
    pub bar: ProgressBar,
    over: CancellationToken,
    steps: TaskTracker,
}

impl Progress {
    pub fn hidden() -> Self {
        let steps = TaskTracker::new();
        steps.close();
        Self { bar: ProgressBar::hidden(), over: CancellationToken::new(), steps }
    }

    pub async fn show(runtime: &Runtime, runs: usize) -> Result<Self> {
        let mut progress =
            Self { bar: progress_bar(runs, "running"), over: CancellationToken::new(), steps: TaskTracker::new() };
        if runs == 1 && std::io::stderr().is_terminal() {
            progress.bar = ProgressBar::new_spinner();
            progress.bar.enable_steady_tick(Duration::from_millis(100));
            let records = runtime.bus.broker.subscribe(&runtime.bus.subjects.of("journal.*.*.*")).await?;
            progress.steps.spawn(show_steps(
                records,
                runtime.bus.subjects.clone(),
                progress.bar.clone(),
                progress.over.clone(),
                runtime.now_ms(),
            ));
        }
        progress.steps.close();
        Ok(progress)
    }

    /// Returns once the run's steps have all been shown.
    pub async fn count_one(&self) {
        self.bar.inc(1);
        self.over.cancel();
        self.steps.wait().await;
    }
}

async fn show_steps(
    mut records: BoxStream<'static, Signal>,
    subjects: Subjects,
    spinner: ProgressBar,
    over: CancellationToken,
    since_ms: u64,
) {
    // A listener also hears the writes that lose, so only the first of each subject is shown.
    let mut seen = BTreeSet::new();
    let mut running = BTreeSet::new();
    loop {
        let message = tokio::select! {
            biased;
            Some(signal) = records.next() => signal.message,
            () = over.cancelled() => return spinner.finish_and_clear(),
        };
        let key = subjects.in_journal(&message.subject).and_then(|(_, key)| Key::parse(key));
        match (key.filter(|_| seen.insert(message.subject)), Record::read(message.body)) {
            // The records of an earlier command's run, as they are restored.
            (_, Ok((_, Body::Start(Start { at_ms, .. }) | Body::Verdict(Verdict { at_ms, .. }))))
                if at_ms < since_ms =>
            {
                continue;
            }
            (Some(Key::Start { step, .. }), Ok((_, Body::Start(start)))) if !start.message.is_empty() => {
                running.insert(step.to_string());
            }
            (Some(Key::Verdict { step, .. }), Ok((_, Body::Verdict(verdict)))) => {
                running.remove(&step.to_string());
                running.extend(verdict.kept.as_ref().map(|kept| kept.step.clone()));
                let state = if verdict.retry_at_ms.is_some() { "retrying" } else { verdict.ending.status().word() };
                let code = verdict.ending.errors.first().map_or("", |error| &error.code);
                let took = duration(verdict.at_ms.saturating_sub(verdict.reached_at_ms));
                spinner.suspend(|| note(format!("  {state:<10} {step}  {took}  {code}").trim_end()));
            }
            _ => continue,
        }
        let more = if running.len() > NAMES_SHOWN {
            format!(" and {} more", running.len() - NAMES_SHOWN)
        } else {
            String::new()
        };
        spinner.set_message(running.iter().take(NAMES_SHOWN).cloned().collect::<Vec<_>>().join(", ") + &more);
    }
}
