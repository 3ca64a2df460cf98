//! `quorate runs`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use futures::{StreamExt, TryStreamExt};
use quorate_runtime::FAN;
use quorate_wire::{RunId, Status, time_of};
use serde_json::{Value, json};

use super::again::{Again, Restarted};
use super::choosing::{Filter, labels, run_id};
use super::client::{Client, segment};
use crate::Context;
use crate::failure::{Result, exit_status};
use crate::output::{counted, duration, note, print, say, table, text};
use crate::streaming::Screen;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List runs, newest first
    List {
        #[command(flatten)]
        filter: Filter,
        /// Only those with this status
        #[arg(long, value_parser = PossibleValuesParser::new(Status::ALL.map(Status::name).into_iter().chain(["open", "lost"])))]
        status: Option<String>,
        /// The most to show
        #[arg(long, default_value_t = 50)]
        limit: usize,
    },
    /// Show a run's timeline, its calls to models and its outcome, or what it is waiting for
    Show {
        /// The run's id
        #[arg(value_parser = run_id)]
        id: RunId,
        /// Write a JSON line for each call to a model, with its request and its response
        #[arg(long, value_name = "FILE")]
        transcript: Option<PathBuf>,
    },
    /// Show the text of a run's streaming steps as it comes, and then its outcome
    Stream {
        /// The run's id
        #[arg(value_parser = run_id)]
        id: RunId,
    },
    /// End runs, with their calls, retries, timers and children. Without ids, it takes the open runs that the filters leave
    Cancel {
        /// The runs' ids, in place of a filter
        #[arg(value_parser = run_id, required_unless_present = "Filter", conflicts_with = "Filter")]
        ids: Vec<RunId>,
        #[command(flatten)]
        filter: Filter,
        /// List the runs that the filters leave, and cancel none
        #[arg(long, conflicts_with = "ids")]
        dry_run: bool,
        /// By default, it names who cancelled
        #[arg(long)]
        reason: Option<String>,
    },
    /// Print ended runs as JSON Lines, newest first
    Export {
        /// Each as a case that expects the run's status and result
        #[arg(long, required = true)]
        as_cases: bool,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        ended: Ended,
    },
    /// Redo a step and what follows it, in new runs. Without ids, it takes a workflow's runs that gave a result
    Rerun {
        /// The runs' ids, in place of a filter
        #[arg(value_parser = run_id, required_unless_present = "workflow", conflicts_with = "Filter")]
        ids: Vec<RunId>,
        /// The step to start again from
        #[arg(long, value_name = "STEP")]
        from: String,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        again: Again,
    },
}

#[derive(clap::Args)]
pub struct Ended {
    /// Only those with this status
    #[arg(long, default_value = "success", value_parser = PossibleValuesParser::new(Status::ALL.map(Status::name)))]
    status: String,
    /// The most runs to take, newest first
    #[arg(long, default_value_t = 100)]
    limit: usize,
}

impl Ended {
    pub async fn find(&self, client: &Client, filter: &Filter) -> Result<Vec<String>> {
        Ok(find(client, filter, Some(&self.status), self.limit).await?.iter().map(id_of).collect())
    }
}

async fn export(client: &Client, ids: &[String]) -> Result<ExitCode> {
    let read = async |id: &String| client.get(format_args!("/v1/runs/{id}/case")).answer().await;
    let mut cases = futures::stream::iter(ids).map(read).buffered(FAN);
    for id in ids {
        match cases.try_next().await? {
            Some(Ok(case)) => print(case),
            Some(Err(refusal)) => note(format_args!("{id} is left out: {}", refusal.message)),
            None => break,
        }
    }
    if ids.is_empty() {
        note("no run matches");
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn execute(context: &Context, command: Command) -> Result<ExitCode> {
    let client = &Client::connect(&context.settings).await?;
    match command {
        Command::List { filter, status, limit } => {
            list(context, &find(client, &filter, status.as_deref(), limit).await?)
        }
        Command::Export { filter, ended, .. } => export(client, &ended.find(client, &filter).await?).await,
        Command::Stream { id } => {
            let mut screen = Screen::default();
            let show = |event| if context.json { print(json!(event)) } else { screen.show(event) };
            let outcome = crate::streaming::follow(client, &id.value, show).await?;
            outcome.show(context.json, None);
            Ok(exit_status(outcome.status().has_result()))
        }
        Command::Show { id, transcript } => super::timeline::show(context, client, &id, transcript.as_deref()).await,
        Command::Cancel { ids, reason, .. } if !ids.is_empty() => {
            let ids: Vec<String> = ids.iter().map(RunId::to_string).collect();
            Ok(exit_status(cancel(context, client, &ids, reason.as_deref()).await? == ids.len()))
        }
        Command::Cancel { filter, reason, dry_run, .. } => {
            let open = find(client, &filter, Some("open"), usize::MAX).await?;
            if dry_run { list(context, &open) } else { cancel_found(context, client, &open, reason.as_deref()).await }
        }
        Command::Rerun { ids, from, filter, again } => {
            let ids = match &filter.workflow {
                Some(workflow_id) => find_to_redo(client, workflow_id, &filter, &again).await?,
                None => ids.iter().map(RunId::to_string).collect(),
            };
            rerun(context, client, &ids, &from, &again).await
        }
    }
}

async fn find(client: &Client, filter: &Filter, status: Option<&str>, most: usize) -> Result<Vec<Value>> {
    let call = client
        .get("/v1/runs")
        .with_any("workflow_id", filter.workflow.as_ref())
        .with_any("version", filter.version.as_ref())
        .with_any("correlation_id", filter.correlation_id.as_ref())
        .with_any("status", status)
        .with_labels(&labels(&filter.label)?)
        .with_times(filter.since, filter.until);
    call.pages("runs", most).await
}

fn id_of(run: &Value) -> String {
    text(&run["run_id"])
}

pub fn show_table(runs: &[Value]) {
    let row = |run: &Value| {
        let [started, ended] = ["started_at", "completed_at"].map(|name| run[name].as_str().and_then(time_of));
        let took = started.zip(ended).map(|(start, end)| duration(end.saturating_sub(start))).unwrap_or_default();
        let [workflow, version, status, start] =
            ["workflow_id", "version", "status", "started_at"].map(|name| text(&run[name]));
        [id_of(run), workflow, version, status, start, took]
    };
    table(["RUN", "WORKFLOW", "VERSION", "STATUS", "STARTED", "TOOK"], runs.iter().map(row));
}

fn list(context: &Context, runs: &[Value]) -> Result<ExitCode> {
    if context.json {
        runs.iter().for_each(print)
    } else {
        show_table(runs)
    }
    Ok(ExitCode::SUCCESS)
}

/// Parents go first, and take their children along. One whose child was cancelled before it would fail, and leave a dead letter.
async fn cancel_found(context: &Context, client: &Client, open: &[Value], reason: Option<&str>) -> Result<ExitCode> {
    let ids: HashSet<String> = open.iter().map(id_of).collect();
    let (children, others): (Vec<&Value>, Vec<&Value>) =
        open.iter().rev().partition(|run| ids.contains(&text(&run["parent"])));
    let mut cancelled = 0;
    for runs in [others, children] {
        cancelled += cancel(context, client, &runs.into_iter().map(id_of).collect::<Vec<_>>(), reason).await?;
    }
    note(format_args!("{} cancelled", counted(cancelled, "run")));
    Ok(ExitCode::SUCCESS)
}

/// Returns how many had not ended in another way.
async fn cancel(context: &Context, client: &Client, ids: &[String], reason: Option<&str>) -> Result<usize> {
    let cancel_one =
        async |id| client.post(format_args!("/v1/runs/{id}/cancel"), &json!({"reason": reason})).json().await;
    let mut endings = futures::stream::iter(ids).map(cancel_one).buffered(FAN);
    let mut cancelled = 0;
    while let Some(ending) = endings.try_next().await? {
        let id = id_of(&ending);
        let status = text(&ending["status"]);
        cancelled += usize::from(status == "open" || status == "cancelled");
        match status.as_str() {
            _ if context.json => print(ending),
            "open" => say(format_args!("{id}: its writes are being undone")),
            "cancelled" => say(format_args!("{id}: cancelled")),
            other => say(format_args!("{id}: it had already ended as `{other}`")),
        }
    }
    Ok(cancelled)
}

/// A workflow's runs that gave a result, oldest first.
async fn find_to_redo(client: &Client, workflow_id: &str, filter: &Filter, again: &Again) -> Result<Vec<String>> {
    let graph = client.get(format_args!("/v1/workflows/{}/graph", segment(workflow_id)));
    let target = graph.with_any("version", again.to_version.as_ref()).json().await?["version"].take();
    let mut runs = find(client, filter, None, usize::MAX).await?;
    runs.retain(|run| [Status::Success, Status::Partial].iter().any(|status| run["status"] == status.name()));
    // Of a run and its rerun, only the later one is redone.
    let replaced: HashSet<String> = runs.iter().map(|run| text(&run["replay_of"])).collect();
    // Otherwise a second go would rerun what the first one started.
    let is_redone = |run: &Value| !run["replay_of"].is_null() && run["version"] == target;
    Ok(runs.iter().rev().filter(|run| !is_redone(run)).map(id_of).filter(|id| !replaced.contains(id)).collect())
}

async fn rerun(context: &Context, client: &Client, ids: &[String], from: &str, again: &Again) -> Result<ExitCode> {
    if ids.is_empty() {
        note("no run matches");
    }
    let mut change = again.change(ids.len())?;
    change["from"] = from.into();
    let start = async |one: &[String]| {
        let id = one[0].clone();
        let run = client.post(format_args!("/v1/runs/{id}/rerun"), &change).answer().await?;
        Ok(vec![Restarted { id, run }])
    };
    again.each(context, client, (ids, 1), start).await
}
