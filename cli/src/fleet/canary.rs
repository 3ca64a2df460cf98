//! `quorate canary`.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::client::{Client, segment};
use crate::Context;
use crate::failure::{Failure, Result};
use crate::output::{duration, print, say, table, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how the runs of the two versions have gone
    Show {
        /// The workflow's id
        workflow_id: String,
    },
    /// Make the canary the current version
    Promote {
        /// The workflow's id
        workflow_id: String,
    },
}

fn row(version: &Value, tally: &Value) -> [String; 9] {
    let unknown = || "-".to_owned();
    let [runs, failed, scored, failed_a_scorer, over_cost, over_time] =
        ["runs", "failed", "scored", "failed_a_scorer", "over_cost", "over_time"]
            .map(|name| tally[name].as_u64().map_or_else(unknown, |it| it.to_string()));
    let cost = tally["mean_cost"].as_f64().map_or_else(unknown, |cost| format!("{cost:.4}"));
    [
        text(version),
        runs,
        failed,
        scored,
        failed_a_scorer,
        over_cost,
        over_time,
        cost,
        tally["mean_duration_ms"].as_u64().map_or_else(unknown, duration),
    ]
}

pub async fn execute(context: &Context, command: Command) -> Result<ExitCode> {
    let client = Client::connect(&context.settings).await?;
    let (Command::Show { workflow_id } | Command::Promote { workflow_id }) = &command;
    let path = format!("/v1/workflows/{}", segment(workflow_id));
    let workflow = client.get(&path).json().await?;
    let canary = &workflow["canary"];
    let version = text(&canary["version"]);
    let withdrawal = canary["withdrawn_because"].as_str().map(|reason| format!("{version} was withdrawn: {reason}"));
    match (&command, withdrawal) {
        _ if canary.is_null() => return Err(Failure::Invalid(format!("{workflow_id} has no canary"))),
        (Command::Promote { .. }, Some(withdrawal)) => return Err(Failure::Invalid(withdrawal)),
        (Command::Promote { .. }, None) => {
            client.post(format_args!("{path}/aliases/latest"), &json!({"version": version})).text().await?;
            match context.json {
                true => print(json!({"workflow_id": workflow_id, "current": version})),
                false => say(format_args!("{workflow_id} {version} is current")),
            }
        }
        (Command::Show { .. }, _) if context.json => print(canary),
        (Command::Show { .. }, withdrawal) => {
            let rows = [row(&canary["version"], &canary["canary"]), row(&workflow["current"], &canary["current"])];
            table(
                [
                    "VERSION",
                    "RUNS",
                    "FAILED",
                    "SCORED",
                    "FAILED A SCORER",
                    "OVER COST",
                    "OVER TIME",
                    "MEAN COST",
                    "MEAN TIME",
                ],
                rows,
            );
            say(withdrawal.unwrap_or_else(|| format!("{version} gets {}% of new runs", canary["percent"])));
        }
    }
    Ok(ExitCode::SUCCESS)
}
