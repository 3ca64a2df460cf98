//! `quorate trigger`. It starts runs through the API, so a refusal is its answer, and an input may be larger than a message.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitCode;

use axum::http::Method;
use futures::{StreamExt, TryStreamExt};
use quorate_plan::{Action, Plan, PlanHash, canonical, digest};
use quorate_runtime::{Deployed, FAN};
use quorate_wire::{Error, Priority, parse_label};
use serde_json::{Value, json};

use super::client::{Client, segment};
use crate::Context;
use crate::export::Results;
use crate::failure::{Failure, Result, exit_status};
use crate::inputs::{Input, InputFile, Inputs};
use crate::output::{describe, note, print, progress_bar, say, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// The workflow's id
    workflow_id: String,
    #[command(flatten)]
    file: InputFile,
    /// Wait for the outcomes, and print them in the order of the input
    #[arg(long)]
    wait: bool,
    /// A version, a range or an alias. By default, the current version
    #[arg(long)]
    version: Option<String>,
    /// Makes the command safe to repeat: with the same key it finds its runs, and starts only those that are missing
    #[arg(long, value_parser = short_text)]
    key: Option<String>,
    /// An id of your own, which the run's events carry
    #[arg(long, value_name = "ID", value_parser = short_text)]
    correlation_id: Option<String>,
    /// A label for the runs, which prevails over the contract's. It may be given several times
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// normal or urgent. By default, the contract's
    #[arg(long)]
    priority: Option<Priority>,
    /// Call models through their providers' batch APIs, which take hours and cost half
    #[arg(long)]
    batch: bool,
    /// Print the calls, tokens and cost that the records would take, and call nothing
    #[arg(long)]
    estimate: bool,
    /// Wait, and write a row for each record to a .csv, .xlsx or .jsonl file
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
}

fn short_text(text: &str) -> std::result::Result<String, &'static str> {
    (1..=512).contains(&text.len()).then(|| text.to_owned()).ok_or("it is 1 to 512 bytes long")
}

/// A record's run, with `run_id` and `new`, or why it has none.
struct Started {
    location: String,
    run: std::result::Result<Value, Error>,
}

impl Started {
    fn id(&self) -> Option<String> {
        self.run.as_ref().ok().map(|run| text(&run["run_id"]))
    }
}

async fn deployed(client: &Client, workflow_id: &str, version: Option<&str>) -> Result<Deployed> {
    let call = client.get(format_args!("/cli/workflows/{}/plan", segment(workflow_id)));
    let found = call.with_any("version", version).json().await?;
    let bytes = text(&found["plan"]).into_bytes();
    let plan = Plan::from_bytes(&bytes).map_err(|fault| Failure::Failed(format!("the fleet's plan: {fault}")))?;
    Ok(Deployed { plan: plan.into(), hash: PlanHash::of(&bytes), released: found["released"] == true, canary: None })
}

pub async fn trigger(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let client = &Client::connect(&context.settings).await?;
    let deployed = &deployed(client, &arguments.workflow_id, arguments.version.as_deref()).await?;
    arguments.file.check_export(arguments.export.as_deref())?;
    let labels = super::choosing::labels(&arguments.label)?;
    let inputs = arguments.file.read(deployed, &Default::default(), Some(&labels))?;
    if arguments.estimate {
        let mut plans = Vec::new();
        add_with_children(client, &deployed.plan, &mut Vec::new(), &mut plans).await?;
        let models = context.settings.embedded_worker(Default::default(), &Default::default())?.models;
        return crate::estimate::estimate(context, &plans, &inputs, &models, arguments.batch);
    }
    let results = Results::new(&deployed.plan, arguments.export.as_deref(), &inputs.files)?;
    let started = start_all(client, &deployed.plan, &arguments, &inputs).await?;

    let known = started.iter().filter(|started| started.run.as_ref().is_ok_and(|run| run["new"] == false)).count();
    match &started[..] {
        [Started { run: Err(refusal), .. }] => return Err(refusal.clone().into()),
        [Started { run: Ok(run), .. }] => {
            let id = text(&run["run_id"]);
            if known == 1 {
                note(format_args!("its key has made the run {id} already"));
            } else if arguments.wait {
                note(format_args!("waiting for the run {id}"));
            }
            if arguments.wait && deployed.plan.own_steps().any(quorate_plan::Step::streams) {
                let mut screen = crate::streaming::Screen::default();
                crate::streaming::follow(client, &id, |event| screen.show(event)).await?;
            }
        }
        _ if known > 0 => note(format_args!("{known} of the records have a run already")),
        _ => {}
    }
    if arguments.wait || arguments.export.is_some() {
        return wait(context, client, &started, &inputs, arguments.wait, results).await;
    }
    started.iter().for_each(|started| report_start(context, started));
    Ok(exit_status(started.iter().all(|started| started.run.is_ok())))
}

async fn start_all(client: &Client, plan: &Plan, arguments: &Arguments, inputs: &Inputs) -> Result<Vec<Started>> {
    let workflow = format!("/cli/workflows/{}", segment(&arguments.workflow_id));
    let labels = super::choosing::labels(&arguments.label)?;
    let key = arguments.key.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    let total = inputs.count;
    let rows = row_names(inputs)?;
    let batch = (total > 1).then(|| digest(json!([key, labels, rows]).to_string()));
    if batch.is_some() {
        note(format_args!("starting {total} records; if this is interrupted, repeat it with --key {key}"));
    }
    let call = &client
        .call(Method::POST, format_args!("{workflow}/rows"))
        .header("idempotency-key", &key)
        .with("version", &plan.workflow.version)
        .with("is_named", arguments.version.is_some())
        .with("is_batched", arguments.batch)
        .with_any("correlation_id", arguments.correlation_id.as_ref())
        .with_any("priority", arguments.priority.map(Priority::name))
        .with_any("batch", batch.as_ref())
        .with_labels(&labels);

    let bar = &progress_bar(total, "starting");
    let start = |(input, row): (Result<Input>, String)| async move {
        let Input { location, data, .. } = input?;
        let run = call.clone().with_any("row", (total > 1).then_some(row)).body(data.json().clone()).answer().await?;
        bar.inc(1);
        Ok::<_, Failure>(Started { location, run })
    };
    // Turns are taken in the order of their admission.
    let at_once = if plan.conversation().is_some() { 1 } else { FAN };
    let started: Vec<Started> =
        futures::stream::iter(inputs.iter()?.zip(rows)).map(start).buffered(at_once).try_collect().await?;
    bar.finish_and_clear();

    let run_ids: Vec<String> = started.iter().filter_map(Started::id).collect();
    if let Some(batch) = batch.filter(|_| !run_ids.is_empty()) {
        let record = json!({"batch": batch, "name": key, "run_ids": run_ids});
        let recorded = client.post(format_args!("{workflow}/batches"), &record).json().await?;
        note(format_args!("batch {} has {total} records", text(&recorded["batch_id"])));
    }
    Ok(started)
}

/// Children come before their parents.
async fn add_with_children(client: &Client, plan: &Plan, seen: &mut Vec<String>, plans: &mut Vec<Plan>) -> Result<()> {
    seen.push(plan.workflow.id.clone());
    for step in plan.steps() {
        if let Action::Call(call) = &step.action
            && call.inline.is_none()
            && !seen.contains(&call.workflow_id)
        {
            let child = deployed(client, &call.workflow_id, call.version.as_deref()).await?;
            Box::pin(add_with_children(client, &child.plan, seen, plans)).await?;
        }
    }
    plans.push(plan.clone());
    Ok(())
}

/// A row is known by what it holds, not by its place, so a file that was edited in between runs only its new rows.
fn row_names(inputs: &Inputs) -> Result<Vec<String>> {
    let mut seen = HashMap::<String, u64>::new();
    let mut name_of = |input: &Input| {
        let content = digest(canonical(input.data.value()));
        let repeat = seen.entry(content.clone()).and_modify(|count| *count += 1).or_default();
        format!("{content} {repeat}")
    };
    inputs.iter()?.map(|input| Ok(name_of(&input?))).collect()
}

fn report_start(context: &Context, Started { location, run }: &Started) {
    match (run, context.json) {
        (Ok(run), true) => print(run),
        (Ok(run), false) => say(text(&run["run_id"])),
        (Err(refusal), true) => print(json!({"status": "refused", "errors": [refusal]})),
        (Err(refusal), false) => say(format_args!("{location}: refused: {}", describe(refusal))),
    }
}

async fn wait(
    context: &Context,
    client: &Client,
    all: &[Started],
    inputs: &Inputs,
    prints: bool,
    mut results: Results,
) -> Result<ExitCode> {
    let ending = async |started: &Started| match &started.run {
        Ok(run) => client.outcome(&text(&run["run_id"])).await.map(Ok),
        Err(refusal) => Ok(Err(refusal.clone())),
    };
    let mut outcomes =
        futures::stream::iter(all).map(ending).buffered(FAN).zip(futures::stream::iter(all.iter().zip(inputs.iter()?)));
    let bar = progress_bar(all.len(), "running");
    while let Some((ended, (started, input))) = outcomes.next().await {
        let ended = ended?;
        bar.inc(1);
        bar.suspend(|| match &ended {
            Ok(outcome) if prints => outcome.show(context.json, Some(&*started.location).filter(|_| all.len() > 1)),
            Ok(_) => {}
            Err(_) => report_start(context, started),
        });
        results.add(&input?.data, ended.as_ref())?;
    }
    bar.finish_and_clear();
    results.finish(all.len()).map(exit_status)
}
