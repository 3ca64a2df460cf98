//! `quorate trigger`. It admits runs itself, so a refusal is its answer, and an input may be larger than a message.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use futures::{StreamExt, TryStreamExt};
use quorate_plan::{canonical, digest};
use quorate_runtime::{Admitted, FAN, Origin, Runtime};
use quorate_wire::{Batch, Data, Error, Key, Outcome, RunId};
use serde_json::{Value, json};

use crate::Context;
use crate::failure::{Failure, Result, exit_status};
use crate::files::{self, Input};
use crate::output::{self, describe, note, print, progress_bar, say};

#[derive(clap::Args)]
pub struct Arguments {
    workflow_id: String,
    /// One input, or a batch: JSON, JSON Lines, YAML, CSV, TSV or a spreadsheet. `-` reads JSON from standard input
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Wait for the outcomes, and print them in the order of the input
    #[arg(long)]
    wait: bool,
    /// A version, a range or an alias. By default, the current version
    #[arg(long)]
    version: Option<String>,
    /// Makes the command safe to repeat: with the same key it finds its runs, and starts only those that are missing
    #[arg(long)]
    key: Option<String>,
    #[arg(long, value_name = "ID", value_parser = correlation_id)]
    correlation_id: Option<String>,
    /// Wait, and write a row for each record to a .csv or .jsonl file
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
}

fn correlation_id(text: &str) -> std::result::Result<String, &'static str> {
    (1..=512).contains(&text.len()).then(|| text.to_owned()).ok_or("it is 1 to 512 bytes long")
}

/// A record's run, or why it has none.
struct Started {
    place: String,
    input: Data,
    run: std::result::Result<Admitted, Error>,
}

pub async fn trigger(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let (runtime, workflow_id) = (&super::connect(&context.settings).await?, &arguments.workflow_id);
    let deployed = &runtime.resolve(workflow_id, arguments.version.as_deref()).await??;
    let inputs = files::inputs(arguments.input.as_deref(), deployed)?;
    let is_input = |path: &&Path| {
        path.exists() && path.canonicalize().ok() == arguments.input.as_ref().and_then(|it| it.canonicalize().ok())
    };
    if let Some(path) = arguments.export.as_deref().filter(is_input) {
        return Err(Failure::of_file(path, "the export would replace the input"));
    }
    let export = arguments.export.as_deref().map(Export::open).transpose()?;
    let key = arguments.key.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    let (ids, total) = (run_ids(workflow_id, &key, &inputs), inputs.len());
    let batch = RunId::derive("batch", &key, &ids.iter().map(|id| &*id.value).collect::<String>());
    let mut origin =
        Origin { correlation_id: arguments.correlation_id, initiator: context.settings.user(), ..Origin::default() };
    if total > 1 {
        let runs = Data::new(ids.iter().map(RunId::to_string).collect());
        let record = Batch { name: key.clone(), workflow_id: workflow_id.clone(), runs, at_ms: runtime.now_ms() };
        runtime.create(&batch, &Key::Batch, record).await?;
        origin.batch = Some(batch.clone());
        origin.correlation_id.get_or_insert(batch.to_string());
        note(format_args!("batch {batch} has {total} records; if this is interrupted, repeat it with --key {key}"));
    }

    let (bar, origin) = (&progress_bar(total, "starting"), &origin);
    let start = |(Input { place, data, .. }, id): (Input, RunId)| async move {
        let run = runtime.admit(deployed, id, data.clone(), origin.clone()).await?;
        bar.inc(1);
        Ok::<_, Failure>(Started { place, input: data, run })
    };
    let started: Vec<Started> =
        futures::stream::iter(inputs.into_iter().zip(ids)).map(start).buffered(FAN).try_collect().await?;
    bar.finish_and_clear();
    let known = started.iter().filter(|started| started.run.as_ref().is_ok_and(|run| !run.is_new)).count();
    match &started[..] {
        [Started { run: Err(refusal), .. }] => return Err(refusal.clone().into()),
        [Started { run: Ok(run), .. }] if known == 1 => {
            note(format_args!("its key has made the run {} already", run.id))
        }
        [Started { run: Ok(run), .. }] if arguments.wait => note(format_args!("waiting for the run {}", run.id)),
        _ if known > 0 => note(format_args!("{known} of the records have a run already")),
        _ => {}
    }
    if arguments.wait || export.is_some() {
        return wait(context, runtime, &started, arguments.wait, export).await;
    }
    started.iter().for_each(|started| report_start(context, started));
    Ok(exit_status(started.iter().all(|started| started.run.is_ok())))
}

/// A row is known by what it holds, not by its place, so a file that was edited in between runs only its new rows.
fn run_ids(workflow_id: &str, key: &str, inputs: &[Input]) -> Vec<RunId> {
    let (scope, mut seen) = (RunId::derive("command", workflow_id, key), HashMap::<String, u64>::new());
    let id_of = |input: &Input| match &input.keyed {
        Some(id) => id.clone(),
        None if inputs.len() == 1 => scope.clone(),
        None => {
            let content = digest(canonical(input.data.value()));
            let repeat = seen.entry(content.clone()).and_modify(|count| *count += 1).or_default();
            RunId::derive("row", &scope.value, &format!("{content} {repeat}"))
        }
    };
    inputs.iter().map(id_of).collect()
}

fn report_start(context: &Context, Started { place, run, .. }: &Started) {
    match (run, context.json) {
        (Ok(run), true) => print(json!({"run_id": run.id.value, "new": run.is_new})),
        (Ok(run), false) => say(&run.id),
        (Err(refusal), true) => print(json!({"status": "refused", "errors": [refusal]})),
        (Err(refusal), false) => say(format_args!("{place}: refused: {}", describe(refusal))),
    }
}

async fn wait(
    context: &Context,
    runtime: &Runtime,
    all: &[Started],
    prints: bool,
    mut export: Option<Export>,
) -> Result<ExitCode> {
    let ending = async |started: &Started| match &started.run {
        Ok(run) => runtime.wait_for(&run.id).await.map(Some),
        Err(_) => Ok(None),
    };
    let mut outcomes = futures::stream::iter(all).map(ending).buffered(FAN).zip(futures::stream::iter(all));
    let (bar, mut counts, mut went_well) = (progress_bar(all.len(), "running"), BTreeMap::<&str, usize>::new(), true);
    while let Some((outcome, started)) = outcomes.next().await {
        let outcome = outcome?;
        let status = outcome.as_ref().map(|outcome| outcome.ending.status());
        went_well &= status.is_some_and(|status| status.has_result());
        *counts.entry(status.map_or("refused", |status| status.name())).or_default() += 1;
        bar.inc(1);
        bar.suspend(|| match &outcome {
            Some(outcome) if prints => {
                output::outcome(outcome, context.json, Some(&*started.place).filter(|_| all.len() > 1))
            }
            Some(_) => {}
            None => report_start(context, started),
        });
        export.iter_mut().for_each(|export| export.add(started, outcome.as_ref()));
    }
    bar.finish_and_clear();
    export.map(Export::write).transpose()?;
    if all.len() > 1 {
        note(counts.iter().map(|(status, count)| format!("{count} {status}")).collect::<Vec<_>>().join(", "));
    }
    Ok(exit_status(went_well))
}

struct Export {
    path: PathBuf,
    is_table: bool,
    rows: Vec<Value>,
}

impl Export {
    /// Finds out before anything runs whether the file can be written. What it holds stays until there is something new.
    fn open(path: &Path) -> Result<Self> {
        let is_table = match path.extension().map(|it| it.to_string_lossy().to_lowercase()).as_deref() {
            Some("csv") => true,
            Some("jsonl") => false,
            _ => return Err(Failure::of_file(path, "an export's name ends in .csv or .jsonl")),
        };
        std::fs::OpenOptions::new()
            .append(true)
            .create(true)
            .open(path)
            .map_err(|error| Failure::of_file(path, error))?;
        Ok(Self { path: path.to_owned(), is_table, rows: Vec::new() })
    }

    fn add(&mut self, started: &Started, outcome: Option<&Outcome>) {
        let error = outcome.and_then(|it| it.ending.errors.first()).or(started.run.as_ref().err());
        let mut row = json!({
            "run_id": outcome.map(|it| &it.run.id.value),
            "status": outcome.map_or("refused", |it| it.ending.status().name()),
            "error": error.map(describe),
        });
        for (name, value) in
            [("input", Some(&started.input)), ("result", outcome.and_then(|it| it.ending.output.as_ref()))]
        {
            match value.map(Data::value) {
                Some(Value::Object(fields)) if self.is_table => {
                    fields.iter().for_each(|(field, it)| row[format!("{name}.{field}")] = it.clone())
                }
                None if self.is_table => {}
                value => row[name] = json!(value),
            }
        }
        self.rows.push(row);
    }

    fn write(self) -> Result<()> {
        let write = || {
            let mut file = std::io::BufWriter::new(std::fs::File::create(&self.path)?);
            match self.is_table {
                true => {
                    file.write_all(quorate_formats::write_csv(&self.rows).map_err(std::io::Error::other)?.as_bytes())?
                }
                false => self.rows.iter().try_for_each(|row| writeln!(file, "{row}"))?,
            }
            file.flush()
        };
        write().map_err(|error| Failure::Failed(format!("{}: {error}", self.path.display())))
    }
}
