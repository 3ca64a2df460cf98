//! What `dlq replay` and `runs rerun` share.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use quorate_wire::Error;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::client::Client;
use crate::Context;
use crate::failure::{Failure, Result, exit_status};
use crate::output::{describe, note, print, say, text};

/// At a high rate, the runs of so much time are started together.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Again {
    /// A corrected input. It is for one run at a time
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// A version, a range or an alias. By default, the current version
    #[arg(long, value_name = "VERSION")]
    pub to_version: Option<String>,
    /// Show what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// The most runs to start in a second
    #[arg(long, value_parser = rate)]
    rate: Option<Duration>,
    /// Wait for the new runs, and print their outcomes
    #[arg(long)]
    wait: bool,
}

fn rate(text: &str) -> std::result::Result<Duration, String> {
    let rate = text.trim_end_matches("/s").parse::<f64>().ok().filter(|rate| (0.001..=1e6).contains(rate));
    rate.map(|rate| Duration::from_secs_f64(1.0 / rate))
        .ok_or_else(|| "a rate is a number from 0.001 to 1000000".to_owned())
}

/// What came of asking that a run or a letter be run again.
pub struct Restarted {
    pub id: String,
    /// As the API gives it, with `run_id` and `new`. A message that is only sent again has no run.
    pub run: std::result::Result<Value, Error>,
}

impl Again {
    /// What the requests for so many runs have in common.
    pub fn change(&self, count: usize) -> Result<Value> {
        if self.input.is_some() && count > 1 {
            return Err(Failure::Invalid(format!("--input corrects one run, and {count} are chosen")));
        }
        let input = crate::inputs::value(self.input.as_deref())?;
        Ok(json!({"input": input, "version": self.to_version, "dry_run": self.dry_run}))
    }

    /// Has `start` run them again, in groups of at most `most`, and reports on each.
    pub async fn each(
        &self,
        context: &Context,
        client: &Client,
        (ids, most): (&[String], usize),
        start: impl AsyncFn(&[String]) -> Result<Vec<Restarted>>,
    ) -> Result<ExitCode> {
        let interval = self.rate.filter(|_| !self.dry_run).unwrap_or_default();
        let size = (SHORTEST_PAUSE.div_duration_f64(interval) as usize).clamp(1, most);
        let mut next_at = Instant::now();
        let mut started = Vec::new();
        let mut went_well = true;
        for group in ids.chunks(size) {
            tokio::time::sleep_until(next_at).await;
            next_at = Instant::now() + interval * group.len() as u32;
            for restarted in start(group).await? {
                self.report(context, &restarted);
                went_well &= restarted.run.is_ok();
                if let Some(run) = restarted.run.ok().and_then(|run| run["run_id"].as_str().map(str::to_owned)) {
                    started.push((restarted.id, run));
                }
            }
        }
        for (old, new) in started.iter().filter(|_| self.wait && !self.dry_run) {
            let ended = client.outcome(new).await?;
            went_well &= ended.status().has_result();
            ended.show(context.json, Some(old.as_str()).filter(|_| ids.len() > 1));
        }
        Ok(exit_status(went_well))
    }

    fn report(&self, context: &Context, Restarted { id, run }: &Restarted) {
        let (line, words) = match run {
            Ok(_) if self.dry_run => (json!({"id": id, "dry_run": true}), "would run again".to_owned()),
            Ok(run) if run["run_id"].is_null() => (json!({"id": id, "run_id": null}), "sent again".to_owned()),
            Ok(run) => {
                let done = if run["new"] == true { "started" } else { "was already run again as" };
                let line = json!({"id": id, "run_id": run["run_id"], "new": run["new"]});
                (line, format!("{done} {}", text(&run["run_id"])))
            }
            Err(refusal) => (json!({"id": id, "error": refusal}), describe(refusal)),
        };
        match (self.wait, context.json) {
            (true, _) => note(format_args!("{id}: {words}")),
            (false, true) => print(line),
            (false, false) => say(format_args!("{id}: {words}")),
        }
    }
}
