//! Looking at runs, ending them, and making more of them.

use axum::Json;
use axum::extract::{Path, Query};
use axum::response::Response;
use quorate_plan::Diagram;
use quorate_runtime::{Change, History, Runtime};
use quorate_wire::{About, Admission, Code, Instance, Key, RunId, RunSummary, RunsQuestion};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::access::{Admin, Reader};
use super::actions::Did;
use super::parameters::LabelQuery;
use super::request::{self, Given, Id, Labelled, check_filters, history, page_size, page_sizes, time};
use super::starting::{Started, started};
use super::{ApiError, JsonReply, Result, Routes};
use crate::arcflow::{ArcFlowRun, describe_run};
use crate::past::RecordedCase;
use crate::views::{self, ListedRun, RunSteps, ShownRun, State, StepDetail, StepFilter, StepState};

const MAX_REASON_CHARACTERS: usize = 1000;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list))
        .routes(routes!(show))
        .routes(routes!(graph))
        .routes(routes!(steps))
        .routes(routes!(step))
        .routes(routes!(cancel))
        .routes(routes!(rerun))
        .routes(routes!(promote))
        .routes(routes!(as_case))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    workflow_id: Option<String>,
    #[param(value_type = Option<State>)]
    status: Option<String>,
    version: Option<String>,
    correlation_id: Option<String>,
    /// A time, a date, or how long ago, such as `2h`.
    since: Option<String>,
    until: Option<String>,
    /// Only those that were sampled for review, and have none.
    awaits_review: Option<bool>,
    #[param(schema_with = page_sizes)]
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Page {
    runs: Vec<ListedRun>,
    /// `after` for the next page, or null at the end.
    next: Option<String>,
}

fn run_before(position: &str) -> Option<RunSummary> {
    let (time, id) = position.split_once('_')?;
    Some(RunSummary { id: RunId::parse(id)?, started_at_ms: time.parse().ok()?, ..RunSummary::default() })
}

/// List runs, newest first
#[utoipa::path(
    get, path = "/v1/runs", operation_id = "listRuns", extensions(("x-scope" = json!("read"))),
    params(Listing, LabelQuery),
    responses((status = 200, body = inline(Page))),
)]
async fn list(caller: Reader, Labelled(labels, query): Labelled<Listing>) -> JsonReply<Page> {
    let Listing { workflow_id, status: state, version, correlation_id, since, until, awaits_review, limit, after } =
        query;
    let states = State::names();
    if state.as_deref().is_some_and(|state| !states.contains(&state)) {
        return Err(ApiError::invalid(format!("`status` is one of {}", states.join(", "))));
    }
    check_filters([&workflow_id, &version, &correlation_id])?;
    let after = after.map(|position| {
        run_before(&position).ok_or_else(|| ApiError::invalid("`after` is the `next` of an earlier page"))
    });
    let since_ms = time("since", since)?;
    let until_ms = time("until", until)?;
    let size = page_size(limit)?;
    let question = RunsQuestion {
        workflow_id: caller.runtime.registry.id_meant_by(workflow_id).await?,
        version,
        state,
        correlation_id,
        since_ms,
        until_ms,
        awaits_review,
        after: after.transpose()?,
        limit: size as u32,
        labels: caller.labels_to_find(labels)?,
        ..RunsQuestion::default()
    };
    let quorate_wire::Answer { runs, position, .. } = caller.runtime.archive.ask_ledger(About::Runs(question)).await?;
    let next = runs
        .last()
        .filter(|_| runs.len() == size || position.is_some())
        .map(|run| format!("{}_{}", run.started_at_ms, run.id));
    Ok(Json(Page { runs: runs.into_iter().map(ListedRun::of).collect(), next }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Shown {
    #[param(inline)]
    format: Option<Format>,
    /// Give only so many entries of the timeline, by default its last, and of `waiting_for`.
    timeline: Option<usize>,
    /// How many of the timeline's first entries to pass over.
    timeline_offset: Option<usize>,
}

/// By default, `arcflow` for an ArcFlow workflow and `quorate` for any other.
#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Quorate,
    Arcflow,
}

pub async fn is_for_arcflow(format: Option<Format>, runtime: &Runtime, history: &History) -> Result<bool> {
    if let Some(format) = format {
        return Ok(format == Format::Arcflow);
    }
    match runtime.registry.plan_of(&history.admission.run).await {
        // The broker has lost the plan, which only ArcFlow's form needs.
        Err(quorate_runtime::Error::Unreadable(_)) => Ok(false),
        plan => Ok(plan?.workflow.pattern.starts_with("arcflow")),
    }
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum AnyRun {
    Own(Box<ShownRun>),
    OfArcFlow(Box<ArcFlowRun>),
}

/// A run's timeline, and its outcome or what it waits for
#[utoipa::path(
    get, path = "/v1/runs/{run_id}", operation_id = "getRun", extensions(("x-scope" = json!("read"))),
    params(Shown),
    responses((status = 200, body = inline(AnyRun))),
)]
async fn show(Reader { runtime, api, .. }: Reader, Id(id): Id, Query(shown): Query<Shown>) -> JsonReply<AnyRun> {
    let history = api.histories.read(&runtime, &id).await?;
    if is_for_arcflow(shown.format, &runtime, &history).await? {
        let plan = runtime.registry.plan_of(&history.admission.run).await?;
        return Ok(Json(AnyRun::OfArcFlow(describe_run(&history, &plan).into())));
    }
    let run = views::run(&runtime, &history, shown.timeline, shown.timeline_offset).await?;
    Ok(Json(AnyRun::Own(run.into())))
}

/// The graph of a run's plan. It never changes
#[utoipa::path(
    get, path = "/v1/runs/{run_id}/graph", operation_id = "getGraph", extensions(("x-scope" = json!("read"))),
    responses((status = 200, body = Diagram)),
)]
async fn graph(Reader { runtime, .. }: Reader, Id(id): Id) -> JsonReply<Diagram> {
    let admission = runtime.journal.read_archived::<Admission>(&id, &Key::Admission).await?;
    let run = admission.ok_or_else(|| views::unknown_run(&id))?.run;
    Ok(Json(runtime.registry.plan_of(&run).await?.diagram()))
}

/// Each step and barrier that a run has reached, without inputs and outputs
///
/// The parameters choose among `steps`. `groups`, `usage` and `barriers` are always of the whole run.
#[utoipa::path(
    get, path = "/v1/runs/{run_id}/steps", operation_id = "listSteps", extensions(("x-scope" = json!("read"))),
    params(StepFilter),
    responses((status = 200, body = RunSteps)),
)]
async fn steps(
    Reader { runtime, api, .. }: Reader,
    Id(id): Id,
    Query(wanted): Query<StepFilter>,
) -> JsonReply<RunSteps> {
    let states = StepState::names();
    if wanted.state.as_deref().is_some_and(|state| !states.contains(&state)) {
        return Err(ApiError::invalid(format!("`state` is one of {}", states.join(", "))));
    }
    Ok(Json(api.histories.steps(&runtime, &id).await?.shown(&wanted)?))
}

/// One step, with its input and output
///
/// `step` is its id, then its round or item, as in `draft@2`.
#[utoipa::path(
    get, path = "/v1/runs/{run_id}/steps/{step}", operation_id = "getStep", extensions(("x-scope" = json!("read"))),
    responses((status = 200, body = StepDetail)),
)]
async fn step(Reader { runtime, api, .. }: Reader, Path((id, step)): Path<(String, String)>) -> JsonReply<StepDetail> {
    let steps = api.histories.steps(&runtime, &request::run_id(&id)?).await?;
    let unknown = || ApiError::of(Code::UnknownStep, "the run has reached no such step");
    let step = Instance::parse(&step).ok_or_else(unknown)?;
    steps.detail(&step)?.map(Json).ok_or_else(unknown)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Cancel {
    #[schema(max_length = 1000)]
    reason: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Cancelled {
    run_id: String,
    /// `cancelled`, or `open` while its writes are undone, or how it had ended before.
    #[schema(value_type = State)]
    status: &'static str,
}

/// End a run
#[utoipa::path(
    post, path = "/v1/runs/{run_id}/cancel", operation_id = "cancelRun", extensions(("x-scope" = json!("admin"))),
    request_body = inline(Option<Cancel>),
    responses((status = 200, body = inline(Cancelled))),
)]
async fn cancel(caller: Admin, Id(id): Id, Given(Cancel { reason }): Given<Cancel>) -> JsonReply<Cancelled> {
    let Admin { runtime, owner, .. } = &caller;
    let reason = reason.unwrap_or_else(|| format!("it was cancelled by {}", owner.as_deref().unwrap_or("hand")));
    if reason.chars().count() > MAX_REASON_CHARACTERS {
        return Err(ApiError::invalid(format!("a reason has at most {MAX_REASON_CHARACTERS} characters")));
    }
    let was_open = runtime.halts.cancel(&id, &reason).await?;
    if was_open {
        caller.record(Did::Cancel, &id, json!({})).await?;
    }
    let status = runtime
        .journal
        .outcome(&id)
        .await?
        .map(|outcome| outcome.ending.status().name())
        .or(was_open.then_some("open"));
    Ok(Json(Cancelled { run_id: id.to_string(), status: status.ok_or_else(|| views::unknown_run(&id))? }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rerun {
    /// The step.
    from: String,
    /// A corrected input.
    input: Option<Value>,
    /// By default, the current one.
    version: Option<String>,
    /// Make every check and start nothing.
    #[serde(default)]
    dry_run: bool,
}

/// Redo a step of an ended run, and what follows it, in a new run
#[utoipa::path(
    post, path = "/v1/runs/{run_id}/rerun", operation_id = "rerun", extensions(("x-scope" = json!("admin"))),
    request_body = inline(Rerun),
    responses((status = 202, body = Started)),
)]
async fn rerun(caller: Admin, Id(id): Id, Given(rerun): Given<Rerun>) -> Result<Response> {
    let Rerun { from, input, version, dry_run } = rerun;
    let history = caller.runtime.journal.history(&id).await?.ok_or_else(|| views::unknown_run(&id))?;
    let run = caller.runtime.replays.rerun(&history, &from, &Change { input, version, dry_run }).await??;
    if !dry_run {
        caller.record(Did::Rerun, &id, json!({"from": from, "run_id": run.id.value})).await?;
    }
    Ok(started(&run))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Promote {
    workflow_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Promotion {
    #[schema(value_type = Object)]
    contract: Value,
    /// What its author should know.
    notes: Vec<String>,
}

/// A contract that repeats the plan or the tool calls of a successful run. Nothing is deployed
#[utoipa::path(
    post, path = "/v1/runs/{run_id}/promote", operation_id = "promote", extensions(("x-scope" = json!("read"))),
    request_body = inline(Option<Promote>),
    responses((status = 200, body = Promotion)),
)]
async fn promote(Reader { runtime, .. }: Reader, Id(id): Id, Given(given): Given<Promote>) -> JsonReply<Promotion> {
    let history = history(&runtime, &id).await?;
    let (contract, notes) = crate::promote(&runtime, &history, given.workflow_id.as_deref()).await??;
    Ok(Json(Promotion { contract, notes }))
}

/// An ended run as a case that expects its status and result
#[utoipa::path(
    get, path = "/v1/runs/{run_id}/case", operation_id = "runAsCase", extensions(("x-scope" = json!("read"))),
    responses((status = 200, body = RecordedCase)),
)]
async fn as_case(Reader { runtime, .. }: Reader, Id(id): Id) -> JsonReply<RecordedCase> {
    Ok(Json(crate::past::as_case(&runtime, &history(&runtime, &id).await?).await??))
}
