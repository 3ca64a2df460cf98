//! `quorate run`. Its journal is a file until every record is done, so the same command resumes an interrupted run.

use std::path::{Path, PathBuf, absolute};
use std::pin::pin;
use std::process::ExitCode;

use futures::{StreamExt, TryStreamExt};
use quorate_agents::Stubs;
use quorate_formats::{Severity, Source};
use quorate_plan::{Plan, Step, digest};
use quorate_runtime::Runtime;
use quorate_wire::{Outcome, RunId};
use serde_json::Value;

use super::doubts::{self, Findings};
use super::earlier::EarlierResults;
use super::engine::{root_of, runs_in, worker_options};
use super::progress::Progress;
use super::prompt::{Attendant, attend};
use super::reuse::Basis;
use super::session::{Session, Setup};
use super::writes::Scope;
use crate::Context;
use crate::export::Results;
use crate::failure::{Failure, Result, exit_status};
use crate::files;
use crate::fleet::client::Client;
use crate::inputs::{Input, InputFile, Inputs};
use crate::output::{self, note};
use crate::settings::Settings;
use crate::streaming::Screen;
use crate::transcript::TranscriptFile;

/// Runs that are open at once. Their outcomes are printed in order, so a slow one holds up those this far behind it.
const WINDOW: usize = 1024;
/// Calls that wait for a batch cost nothing meanwhile, and each window of them may take a day.
const WINDOW_WITH_BATCHES: usize = 50_000;
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub struct Arguments {
    /// A contract, or a folder with one
    path: PathBuf,
    #[command(flatten)]
    file: InputFile,
    /// Write a row for each record to a .csv, .xlsx or .jsonl file
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
    /// Call models through their providers' batch APIs, which take hours and cost half
    #[arg(long)]
    batch: bool,
    /// Print the calls, tokens and cost that the records would take, and call nothing
    #[arg(long)]
    estimate: bool,
    /// Write a JSON line for each call to a model, with its request and its response
    #[arg(long, value_name = "FILE")]
    transcript: Option<PathBuf>,
    /// Print each run as ArcFlow would report it, with its statuses and error codes
    #[arg(long)]
    arcflow: bool,
    /// Answers that stand in for models
    #[arg(long, value_name = "FILE")]
    stubs: Option<PathBuf>,
    /// Start anew: use no earlier result, and make again the writes that earlier commands made for these records
    #[arg(long, conflicts_with_all = ["done", "not_done"])]
    fresh: bool,
    #[command(flatten)]
    findings: doubts::Settling,
    /// Write a contract that repeats the run's plan or tool calls to this new file
    #[arg(long, value_name = "FILE")]
    promote: Option<PathBuf>,
}

/// What the command does besides running its records.
struct Command<'a> {
    arguments: &'a Arguments,
    findings: &'a Findings,
    transcript: Option<TranscriptFile>,
    settings: &'a Settings,
    streams: bool,
    window: usize,
    earlier: Option<EarlierResults>,
}

impl Command<'_> {
    fn client(&self, runtime: &Runtime) -> Client {
        Client::in_process(self.settings, runtime.clone(), None, Vec::new())
    }

    async fn add_to_transcript(&self, session: &Session, id: &RunId) -> Result<()> {
        let Some(file) = &self.transcript else { return Ok(()) };
        let history = Box::pin(session.engine.runtime.journal.history(id)).await?;
        history.map_or(Ok(()), |history| file.add(&history, session.started_at_ms()))
    }
}

enum Begun {
    Run(RunId),
    /// An earlier command has its result.
    Earlier(Box<Outcome>),
}

/// A record whose run has ended.
struct Ended {
    input: Input,
    outcome: Outcome,
    as_arcflow: Option<Value>,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let family = files::workflow(&arguments.path, Severity::Error)?;
    let root = root_of(&family.plans);
    arguments.file.check_export(arguments.export.as_deref())?;
    let inputs = arguments.file.read(&root, &family.project, None)?;
    if arguments.estimate {
        let models = context.settings.embedded_worker(Stubs::default(), &family.project)?.models;
        return crate::estimate::estimate(context, &family.plans, &inputs, &models, arguments.batch);
    }
    let findings = arguments.findings.read()?;
    // It is read once, since it may be a pipe.
    let stubs_file = arguments.stubs.as_deref().map(Source::open).transpose()?;
    let mut stubs = Stubs::default();
    if let Some(file) = &stubs_file {
        stubs = files::stubs_in(file)?;
        files::check_stubs(&stubs, &family.plans).map_err(|fault| Failure::of_file(file.name().as_ref(), fault))?;
    }
    if let Some(file) = arguments.promote.as_ref().filter(|file| inputs.count != 1 || file.exists()) {
        return Err(Failure::of_file(file, "--promote takes one input, and a file that does not exist yet"));
    }
    let setup = Setup {
        family: &family,
        journal_name: journal_name(&family.plans, &inputs, stubs_file.as_ref()),
        scope: Scope::Workflow,
        may_write: !stubs.unstubbed_writes(&family.plans).is_empty(),
        fresh: arguments.fresh,
        worker: worker_options(&context.settings, &family, stubs)?,
    };
    let input_files = [&inputs.files[..], &family.project.input_files].concat();
    let results = Results::new(&root.plan, arguments.export.as_deref(), &input_files)?;
    let mut transcript = None;
    if let Some(file) = &arguments.transcript {
        if root.plan.omits_transcripts {
            return Err(Failure::of_file(
                file,
                "--transcript cannot be used with a contract that has `transcripts: false`",
            ));
        }
        if arguments.export.as_ref().is_some_and(|export| absolute(export).ok() == absolute(file).ok()) {
            return Err(Failure::of_file(file, "--transcript and --export need a file each"));
        }
        let sources = [&input_files, arguments.stubs.as_slice(), std::slice::from_ref(&arguments.path)].concat();
        transcript = Some(TranscriptFile::create(file, &sources)?);
    }
    // The texts of many runs would only get in each other's way.
    let streams = inputs.count == 1 && root.plan.own_steps().any(Step::streams);
    let mut agents = family.plans.iter().flat_map(Plan::own_steps).filter_map(Step::agent);
    let window = if arguments.batch || agents.any(|agent| agent.is_batched) { WINDOW_WITH_BATCHES } else { WINDOW };
    // These need each run's records, and what has written is remembered with its writes.
    let needs_runs = setup.may_write || transcript.is_some() || arguments.arcflow || arguments.promote.is_some();
    let input_paths = arguments.file.input.as_ref().map_or(&family.project.input_files[..], std::slice::from_ref);
    let basis = Basis::of(&family, input_paths, stubs_file.as_ref(), &setup.worker.models).filter(|_| !needs_runs);
    let session = Session::open(&context.settings, setup, inputs.iter()?).await?;
    let earlier = match basis {
        Some(basis) => basis.open(&context.settings, &session, &family.plans, &inputs, arguments.fresh).await?,
        None => None,
    };
    let command = Command {
        settings: &context.settings,
        arguments: &arguments,
        findings: &findings,
        transcript,
        streams,
        window,
        earlier,
    };
    let went_well = tokio::select! {
        went_well = run_all(context, &session, &inputs, &command, results) => went_well?,
        _ = tokio::signal::ctrl_c() => {
            note(interrupted(&session, &arguments));
            return Ok(INTERRUPTED.into());
        }
    };
    findings.check_all_used()?;
    Ok(exit_status(went_well))
}

fn interrupted(session: &Session, arguments: &Arguments) -> &'static str {
    match session.journal {
        None => "\ninterrupted",
        Some(_) if arguments.fresh => "\ninterrupted; the same command without --fresh goes on from here",
        Some(_) => "\ninterrupted; the same command goes on from here",
    }
}

/// Answers from stubs are never taken up by a run with other stubs, or with none.
fn journal_name(plans: &[Plan], inputs: &Inputs, stubs: Option<&Source>) -> String {
    let of_contracts = plans.iter().map(|plan| plan.workflow.source_digest.clone());
    let of_stubs = stubs.map(|file| digest(file.text()));
    digest(of_contracts.chain([inputs.digest.clone()]).chain(of_stubs).collect::<String>())
}

async fn run_all(
    context: &Context,
    session: &Session,
    inputs: &Inputs,
    command: &Command<'_>,
    mut results: Results,
) -> Result<bool> {
    let Command { arguments, findings, .. } = *command;
    let runtime = &session.engine.runtime;
    let progress = if command.streams { Progress::hidden() } else { Progress::show(runtime, inputs.count).await? };
    let attendant =
        Attendant { user: context.settings.user(), bar: Some(progress.bar.clone()), findings: findings.clone() };
    let _asking = attend(runtime, attendant).await?;
    for text in session.resume().await? {
        progress.bar.suspend(|| note(text));
    }

    let begin = async |(index, input): (usize, Result<Input>)| {
        let input = input?;
        let begun = match command.earlier.as_ref().and_then(|earlier| earlier.get(index)) {
            Some(outcome) => Begun::Earlier(outcome.into()),
            None => Begun::Run(session.begin(index, &input, arguments.batch).await?),
        };
        Ok::<_, Failure>((index, input, begun))
    };
    let begun = futures::stream::iter(inputs.iter()?.enumerate()).then(&begin);
    let ending = begun.map_ok(|(index, input, begun)| finish(session, command, index, input, begun));
    let mut ended = pin!(ending.try_buffered(command.window));
    while let Some(Ended { input, outcome, as_arcflow }) = ended.try_next().await? {
        let envelope = output::Envelope(outcome.envelope());
        results.add(&input.data, Ok(&envelope))?;
        progress.count_one().await;
        let location = (inputs.count > 1).then_some(&*input.location);
        progress.bar.suspend(|| match as_arcflow {
            Some(report) => output::print(report),
            None => envelope.show(context.json, location),
        });
        if let Some(file) = &arguments.promote
            && let Err(failure) = promote(&command.client(runtime), &outcome, file).await
        {
            note(format_args!("error: {failure}"));
            results.went_well = false;
        }
    }

    for child in session.finish_others().await? {
        let status = child.ending.status();
        if !status.has_result() {
            let workflow_id = child.run.workflow_id;
            note(format_args!("warning: {workflow_id}, which was not awaited, ended as `{}`", status.name()));
        }
    }
    if command.transcript.is_some() {
        for id in runs_in(runtime).await? {
            command.add_to_transcript(session, &id).await?;
        }
    }
    progress.bar.finish_and_clear();
    let went_well = results.finish(inputs.count)?;
    if let Some(earlier) = command.earlier.as_ref().filter(|_| !inputs.is_sample()) {
        earlier.close().map_err(results_failed)?;
    }
    session.close().await?;
    Ok(went_well)
}

async fn finish(session: &Session, command: &Command<'_>, index: usize, input: Input, begun: Begun) -> Result<Ended> {
    let id = match begun {
        Begun::Run(id) => id,
        Begun::Earlier(outcome) => return Ok(Ended { input, outcome: *outcome, as_arcflow: None }),
    };
    let arguments = command.arguments;
    let runtime = &session.engine.runtime;
    if command.streams {
        let mut screen = Screen::default();
        Box::pin(crate::streaming::follow(&command.client(runtime), &id.value, |event| screen.show(event))).await?;
    }
    let outcome = runtime.journal.wait_for(&id).await?;
    if let Some(earlier) = &command.earlier {
        earlier.add(index, &outcome).map_err(results_failed)?;
    }
    command.add_to_transcript(session, &id).await?;
    let mut as_arcflow = None;
    if arguments.arcflow
        && let Some(history) = runtime.journal.history(&id).await?
    {
        let plan = runtime.registry.plan_of(&outcome.run).await?;
        as_arcflow = Some(serde_json::json!(quorate_gateway::arcflow::describe_run(&history, &plan)));
    }
    let is_kept = session.keep(index, &outcome).await?;
    // A later record with the same key would need the run. Any other only takes up memory.
    if is_kept && input.keyed.is_none() && arguments.promote.is_none() {
        session.engine.forget(&outcome.run).await?;
    }
    Ok(Ended { input, outcome, as_arcflow })
}

fn results_failed(error: std::io::Error) -> Failure {
    Failure::Failed(format!("the results in the data folder: {error}"))
}

async fn promote(client: &Client, outcome: &Outcome, file: &Path) -> Result<()> {
    let text = crate::promote::contract(client, &outcome.run.id, None, false).await?;
    std::fs::write(file, text).map_err(|error| Failure::of_file(file, error))
}
