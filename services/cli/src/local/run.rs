//! `quorate run`. Its journal is a file until every record is done, so the same command resumes an interrupted run.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitCode;

use futures::{StreamExt, TryStreamExt};
use quorate_bus::{Embedded, EmbeddedOptions};
use quorate_formats::Severity;
use quorate_plan::{Plan, digest};
use quorate_runtime::{Deployed, Origin};
use quorate_wire::{Batch, Data, Key, RunId};

use super::progress::Progress;
use super::{Engine, as_deployed, broker_options, worker_options};
use crate::Context;
use crate::export::Results;
use crate::failure::{Failure, Result, exit_status};
use crate::files;
use crate::inputs::{Input, InputFile, Inputs};
use crate::output::{self, counted, note};

/// Runs that are open at once. Their outcomes are printed in order, so a slow one holds up those this far behind it.
const WINDOW: usize = 1024;
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub struct Arguments {
    /// A contract, or a folder with one
    path: PathBuf,
    #[command(flatten)]
    file: InputFile,
    /// Write a row for each record to a .csv or .jsonl file
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
    /// Print each run as ArcFlow would report it, with its statuses and error codes
    #[arg(long)]
    arcflow: bool,
    /// Answers that stand in for models
    #[arg(long, value_name = "FILE")]
    stubs: Option<PathBuf>,
    /// Start anew, even if the same command was interrupted before
    #[arg(long)]
    fresh: bool,
    /// Write a contract that repeats the run's plan or tool calls to this new file
    #[arg(long, value_name = "FILE")]
    promote: Option<PathBuf>,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let family = files::workflow(&arguments.path, Severity::Error)?;
    let (plans, project) = (&family.plans, &family.project);
    let root = as_deployed(plans.last().expect("a sound contract has a plan"));
    let (inputs, stubs) = (arguments.file.read(&root, project)?, files::stubs(arguments.stubs.as_deref())?);
    if let Some(file) = arguments.promote.as_ref().filter(|file| inputs.count != 1 || file.exists()) {
        return Err(Failure::of_file(file, "--promote takes one input, and a file that does not exist yet"));
    }
    let name = journal_name(plans, &inputs, arguments.stubs.as_deref());
    let worker = worker_options(&context.settings, &family, stubs)?;
    let results = Results::new(
        &root.plan,
        arguments.export.as_deref(),
        &[arguments.file.input.as_slice(), &project.input_files].concat(),
    )?;
    let (broker, journal) = open_journal(&context.settings.data_dir, &name, arguments.fresh, plans)?;
    let engine = Engine::start(broker, &context.settings, plans, worker).await?;
    let went_well = tokio::select! {
        went_well = run_all(context, &engine, &root, &inputs, &arguments, results) => went_well?,
        _ = tokio::signal::ctrl_c() => {
            note(if journal.is_some() { "\ninterrupted; the same command goes on from here" } else { "\ninterrupted" });
            return Ok(INTERRUPTED.into());
        }
    };
    if let Some(journal) = journal {
        std::fs::remove_file(&journal).map_err(|error| Failure::Failed(format!("{}: {error}", journal.display())))?;
    }
    Ok(exit_status(went_well))
}

/// Answers from stubs are never taken up by a run with other stubs, or with none.
fn journal_name(plans: &[Plan], inputs: &Inputs, stubs: Option<&Path>) -> String {
    let digests = plans.iter().map(|plan| plan.workflow.source_digest.clone()).chain([inputs.digest.clone()]);
    let of_stubs = stubs.map(|path| digest(std::fs::read(path).unwrap_or_default()));
    format!("{}.journal", digest(digests.chain(of_stubs).collect::<String>()))
}

fn open_journal(data_dir: &Path, name: &str, fresh: bool, plans: &[Plan]) -> Result<(Embedded, Option<PathBuf>)> {
    let mut memories = plans.iter().flat_map(Plan::steps).filter_map(|step| step.agent()?.memory.as_ref());
    let memory = memories.any(|memory| memory.namespace.is_some()).then(|| data_dir.join("memory"));
    let open = |journal_file| {
        Embedded::open(EmbeddedOptions {
            journal_file,
            memory_file: memory.clone(),
            cache_folder: Some(data_dir.join("cache")),
            ..broker_options()
        })
    };
    let without_file = |reason: &dyn std::fmt::Display| {
        let broker = open(None)?;
        note(format_args!("warning: this run cannot be resumed if it is interrupted: {reason}"));
        Ok((broker, None))
    };
    let (folder, file) = (data_dir.join("runs"), data_dir.join("runs").join(name));
    if let Err(error) = std::fs::create_dir_all(&folder) {
        return without_file(&format_args!("{}: {error}", folder.display()));
    }
    let is_free = || std::fs::File::open(&file).is_ok_and(|old| old.try_lock().is_ok());
    if fresh && is_free() {
        std::fs::remove_file(&file).map_err(|error| Failure::of_file(&file, error))?;
    }
    match open(Some(file.clone())) {
        Ok(broker) => Ok((broker, Some(file))),
        Err(quorate_bus::Error::Refused(reason)) if file.exists() => {
            Err(Failure::Failed(format!("{reason}; --fresh discards it")))
        }
        Err(error) => without_file(&error),
    }
}

async fn run_all(
    context: &Context,
    engine: &Engine,
    root: &Deployed,
    inputs: &Inputs,
    arguments: &Arguments,
    mut results: Results,
) -> Result<bool> {
    let (runtime, total) = (&engine.runtime, inputs.count);
    // Runs without a key of their own take their ids from this record, which a resumed command finds again.
    let batch =
        Batch { name: uuid::Uuid::new_v4().to_string(), runs: Data::new(Default::default()), ..Batch::default() };
    let batch = runtime.create(&RunId::derive("batch", "", ""), &Key::Batch, batch).await?;
    let progress = Progress::show(runtime, total).await?;
    let user = context.settings.user().unwrap_or_else(|| "the terminal".to_owned());
    let _asking = super::prompt::attend(runtime, Some((progress.bar.clone(), user))).await?;
    if !batch.won {
        let open = engine.runs(Some(&Key::Announcement)).await?;
        progress
            .bar
            .suspend(|| note(format_args!("resuming {}; --fresh would start anew", counted(open.len(), "open run"))));
        for id in open {
            runtime.resume(&runtime.history(&id).await?.ok_or(quorate_runtime::Error::Retired)?).await?;
        }
    }
    let name = &batch.record.name;
    let begin = |(index, input): (usize, Result<Input>)| async move {
        let Input { place, data, keyed } = input?;
        let is_final = keyed.is_none() && arguments.promote.is_none();
        let id = keyed.unwrap_or_else(|| RunId::derive("row", name, &index.to_string()));
        if !runtime.holds(&id, &Key::Admission).await? {
            engine.broker.uncongested().await;
            runtime
                .admit(
                    root,
                    id.clone(),
                    data.clone(),
                    Origin { batch: Some(RunId::derive("batch", "", name)), ..Origin::default() },
                )
                .await??;
        }
        Ok::<_, Failure>((place, data, id, is_final))
    };
    let finish = |begun: Result<(String, _, RunId, bool)>| async move {
        let (place, data, id, is_final) = begun?;
        let outcome = runtime.wait_for(&id).await?;
        let reported =
            if arguments.arcflow { runtime.history(&id).await?.map(|history| history.as_arcflow()) } else { None };
        // A later record with the same key would need the run. Any other only takes up memory.
        if is_final {
            engine.forget(&outcome.run).await?;
        }
        Ok::<_, Failure>((place, data, outcome, reported))
    };
    let mut outcomes = pin!(futures::stream::iter(inputs.iter()?.enumerate()).then(begin).map(finish).buffered(WINDOW));
    while let Some((place, input, outcome, reported)) = outcomes.try_next().await? {
        results.add(&input, Ok(&outcome))?;
        progress.count_one().await;
        progress.bar.suspend(|| match reported {
            Some(reported) => output::print(reported),
            None => output::outcome(&outcome, context.json, Some(&*place).filter(|_| total > 1)),
        });
        if let Some(file) = &arguments.promote {
            let written = crate::promote::contract(runtime, &outcome.run.id, None, false)
                .await
                .and_then(|text| std::fs::write(file, text).map_err(|error| Failure::of_file(file, error)));
            if let Err(failure) = written {
                note(format_args!("error: {failure}"));
                results.went_well = false;
            }
        }
    }
    for child in engine.finish_others().await?.iter().filter(|child| !child.ending.status().has_result()) {
        note(format_args!(
            "warning: {}, which was not awaited, ended as `{}`",
            child.run.workflow_id,
            child.ending.status().name()
        ));
    }
    progress.bar.finish_and_clear();
    results.finish(total)
}
