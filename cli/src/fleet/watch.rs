//! `quorate watch`.

use std::pin::pin;
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use futures::TryStreamExt;
use quorate_wire::Status;
use serde_json::Value;

use super::choosing::{LabelArguments, run_id, time};
use super::client::{Client, Event};
use crate::Context;
use crate::failure::Result;
use crate::output::{duration, note, print, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// Only those of this workflow
    #[arg(long, value_name = "WORKFLOW_ID")]
    workflow: Option<String>,
    /// One or more, with commas between
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(Status::ALL.map(Status::name)))]
    status: Vec<String>,
    /// Only agents' outcomes, or only workflows'
    #[arg(long, value_parser = ["agent", "workflow"])]
    source: Option<String>,
    /// Only those with this correlation id
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// Only those of this run
    #[arg(long, value_name = "RUN_ID", value_parser = |text: &str| run_id(text).map(|id| id.value))]
    run: Option<String>,
    #[command(flatten)]
    labels: LabelArguments,
    /// Begin at a time, a date, or so long ago, such as 2h. By default, now
    #[arg(long, value_parser = time, value_name = "TIME")]
    since: Option<u64>,
    /// End after this many
    #[arg(long)]
    count: Option<std::num::NonZeroU64>,
}

impl Arguments {
    /// The gateway applies the other filters.
    fn wants(&self, data: &Value) -> bool {
        self.run.as_ref().is_none_or(|run| data["run_id"] == *run)
            && (self.status.is_empty() || self.status.iter().any(|status| data["status"] == **status))
    }
}

fn show(data: &Value) {
    let [at, status, workflow, run, step] =
        ["emitted_at", "status", "workflow_id", "run_id", "step_id"].map(|name| data[name].as_str().unwrap_or("(run)"));
    let took = duration(data["duration_ms"].as_u64().unwrap_or(0));
    say(format_args!("{at}  {status:<9}  {run}  {workflow}  {step}  {took}"));
}

pub async fn watch(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let labels = arguments.labels.read()?;
    let client = Client::connect(&context.settings).await?;
    let call = client
        .get("/v1/events")
        .with_any("workflow_id", arguments.workflow.as_ref())
        .with_any("source", arguments.source.as_ref())
        .with_any("correlation_id", arguments.correlation_id.as_ref())
        .with_labels(&labels)
        .with_times(arguments.since, None);
    let mut events = pin!(call.events().await?);
    note("watching");
    let mut left = arguments.count.map_or(u64::MAX, u64::from);
    while left > 0
        && let Some(Event { kind, data }) = events.try_next().await?
    {
        if kind == "outcome" && arguments.wants(&data) {
            if context.json {
                print(&data)
            } else {
                show(&data)
            }
            left -= 1;
        }
    }
    Ok(ExitCode::SUCCESS)
}
