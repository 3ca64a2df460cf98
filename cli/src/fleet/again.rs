//! What `dlq replay` and `runs rerun` share.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use quorate_runtime::{Admitted, Change, Refusable, Runtime};
use serde_json::json;

use crate::Context;
use crate::failure::{Failure, Result, exit_status};
use crate::output::{describe, note, outcome, print, say};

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

impl Again {
    /// Starts one run again for each id, by `start`, and reports on each.
    pub async fn each(
        &self,
        context: &Context,
        runtime: &Runtime,
        ids: &[String],
        start: impl AsyncFn(usize, &Change) -> Refusable<Option<Admitted>>,
    ) -> Result<ExitCode> {
        if self.input.is_some() && ids.len() > 1 {
            return Err(Failure::Invalid(format!("--input corrects one run, and {} are chosen", ids.len())));
        }
        let change = Change {
            input: crate::inputs::value(self.input.as_deref())?,
            version: self.to_version.clone(),
            dry_run: self.dry_run,
        };
        let mut started = Vec::new();
        let mut went_well = true;
        for (index, id) in ids.iter().enumerate() {
            let pause =
                tokio::time::sleep(self.rate.filter(|_| index + 1 < ids.len() && !self.dry_run).unwrap_or_default());
            let (line, text) = match start(index, &change).await? {
                Ok(_) if self.dry_run => (json!({"id": id, "dry_run": true}), "would run again".to_owned()),
                Ok(None) => (json!({"id": id, "run_id": null}), "sent again".to_owned()),
                Ok(Some(run)) => {
                    started.push((id, run.id.clone()));
                    let text =
                        format!("{} {}", if run.is_new { "started" } else { "was already run again as" }, run.id);
                    (json!({"id": id, "run_id": run.id.value, "new": run.is_new}), text)
                }
                Err(refusal) => {
                    went_well = false;
                    (json!({"id": id, "error": refusal}), describe(&refusal))
                }
            };
            match (self.wait, context.json) {
                (true, _) => note(format_args!("{id}: {text}")),
                (false, true) => print(line),
                (false, false) => say(format_args!("{id}: {text}")),
            }
            if self.rate.is_some() {
                pause.await;
            }
        }
        for (old, new) in started.iter().filter(|_| self.wait) {
            let ended = runtime.journal.wait_for(new).await?;
            went_well &= ended.ending.status().has_result();
            outcome(&ended, context.json, Some(old.as_str()).filter(|_| ids.len() > 1));
        }
        Ok(exit_status(went_well))
    }
}
