//! Starting runs, looking at them, and ending them.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use quorate_flow::conversation::Item;
use quorate_runtime::{Admitted, Change, Deployed, EndListener, History, Origin, Runtime};
use quorate_wire::{
    About, Code, Data, Instance, Labels, Outcome, Priority, RunId, RunSummary, RunsQuestion, Status, Trigger,
    is_traceparent, timestamp,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{Admin, Allowed, Reader, Starter};
use super::actions::Did;
use super::request::{self, Given, Id, Labelled, check_filters, history, page_size, text_of, time, wait_limit};
use super::visitors::{Visitor, with_new_id};
use super::{ApiError, JsonReply, Result};
use crate::views::{self, StepFilter, Steps};

const MAX_ID_BYTES: usize = 512;
const MAX_REASON_CHARACTERS: usize = 1000;

/// Where a run stands when its caller stops waiting.
pub enum Rest {
    Ended(Box<Outcome>),
    Question(Item),
    Open,
}

/// What a request may say of its run, besides the input.
#[derive(Default)]
pub struct RunOptions {
    pub correlation_id: Option<String>,
    pub labels: Labels,
    pub priority: Option<Priority>,
    /// Tells apart the runs that one command starts under one idempotency key.
    pub row: Option<String>,
}

pub struct NewRun {
    pub id: RunId,
    pub input: Data,
    pub origin: Origin,
    pub visitor: Option<Visitor>,
}

impl<const ANY_OF: u8> Allowed<ANY_OF> {
    pub async fn find(&self, workflow_id: &str, version: Option<&str>) -> Result<Deployed> {
        if self.token().is_some_and(|token| !token.workflows.contains(workflow_id)) {
            return Err(ApiError::of(Code::Forbidden, "the token does not name this workflow"));
        }
        // The refusal lists the versions that there are.
        let unlisted = |refusal: quorate_wire::Error| match self.token() {
            Some(_) => quorate_wire::Error { message: "no such version is deployed".to_owned(), ..refusal },
            None => refusal,
        };
        let deployed = self.runtime.registry.resolve(workflow_id, version).await?.map_err(unlisted)?;
        if self.token().is_some() {
            crate::keys::check_is_for_the_public(&self.runtime.registry.entry(workflow_id).await??, &deployed.plan)?;
        }
        Ok(deployed)
    }

    pub async fn new_run(
        &self,
        deployed: &Deployed,
        input: Value,
        headers: &HeaderMap,
        RunOptions { correlation_id, labels, priority, row }: RunOptions,
    ) -> Result<NewRun> {
        let labels = self.labels_to_give(labels)?;
        if self.token().is_some() && priority.is_some() {
            return Err(ApiError::of(Code::Forbidden, "a token gives no priority"));
        }
        let key = headers.get("idempotency-key").map(|key| String::from_utf8(key.as_bytes().to_vec())).transpose();
        let key = key.map_err(|_| ApiError::invalid("an `Idempotency-Key` is text in UTF-8"))?;
        // An id of another length is only part of the input.
        let fits = |id: &String| id.len() <= MAX_ID_BYTES;
        let (in_input, causation_id) = Trigger::ids_in(&input);
        let correlation_id = correlation_id.or(in_input.filter(fits));
        let causation_id = causation_id.filter(fits);
        if key.iter().chain(&correlation_id).any(|id| !(1..=MAX_ID_BYTES).contains(&id.len())) {
            return Err(ApiError::invalid(format!(
                "an idempotency key or a correlation id has 1 to {MAX_ID_BYTES} bytes"
            )));
        }
        let (input, keyed) = deployed.accept(input)?;
        let workflow_id = &deployed.plan.workflow.id;
        let has_key = key.is_some() || keyed.is_some();
        let key = key.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let visitor = Visitor::of(headers, self.token().is_some())?;
        let id = match (keyed, self.token(), &visitor) {
            (Some(_), _, Some(_)) => {
                let message = "a visitor cannot start a workflow that makes its idempotency key of its input";
                return Err(ApiError::of(Code::Forbidden, message));
            }
            (Some(id), _, None) => id,
            // Nobody may take a key that an application or another visitor will use, or read the result of theirs.
            (None, _, Some(known @ Visitor::Known(_))) => {
                RunId::derive("visitor", workflow_id, &format!("{} {key}", known.digest()))
            }
            (None, Some(token), _) => RunId::derive("token", workflow_id, &format!("{} {key}", token.id)),
            (None, None, _) => {
                let of_command = RunId::derive("command", workflow_id, &key);
                row.map(|row| RunId::derive("row", &of_command.value, &row)).unwrap_or(of_command)
            }
        };
        let id = if has_key { self.id_within_tenant(deployed, id, &input, &labels).await? } else { id };
        let traceparent = text_of(headers, "traceparent").filter(|it| is_traceparent(it)).map(str::to_owned);
        let origin = Origin {
            correlation_id,
            causation_id,
            traceparent,
            initiator: self.owner.clone(),
            visitor: visitor.as_ref().map(Visitor::digest),
            labels,
            priority,
            ..Origin::default()
        };
        Ok(NewRun { id, input, origin, visitor })
    }

    async fn id_within_tenant(&self, deployed: &Deployed, id: RunId, input: &Data, labels: &Labels) -> Result<RunId> {
        let within = self.runtime.admissions.id_within_tenant(&deployed.plan, id.clone(), input, labels).await?;
        if within == id && self.tenant().is_some() {
            return Err(ApiError::of(Code::IdempotencyConflict, "its key has made a run that belongs to no tenant"));
        }
        Ok(within)
    }

    /// Like a run's outcome, a question ends the wait of its caller, who could otherwise never answer it.
    pub async fn outcome_or_question(&self, run: &Admitted, wait_limit: Duration) -> Result<Rest> {
        let journal = &self.runtime.journal;
        let resting = async {
            match self.runtime.conversations.next_question(&run.id).await? {
                Some(question) => Ok(Rest::Question(question)),
                None => Ok(Rest::Ended(journal.wait_for(&run.id).await?.into())),
            }
        };
        Ok(self.waiting(wait_limit, resting).await?.unwrap_or(Rest::Open))
    }

    async fn outcome(&self, run: &Admitted, end: EndListener<'_>, wait_limit: Duration) -> Result<Response> {
        let outcome = match self.waiting(wait_limit, end.outcome(run.is_new)).await? {
            None => self.runtime.journal.outcome(&run.id).await?,
            ended => ended,
        };
        let Some(outcome) = outcome else { return Ok(started(run)) };
        Ok(Json(envelope_for(self.token().is_some(), &outcome)).into_response())
    }
}

/// A token is told little. Messages quote tools and providers, and the rest names approvers and costs.
pub fn envelope_for(is_token: bool, outcome: &Outcome) -> Value {
    let mut envelope = outcome.envelope();
    if !is_token {
        return envelope;
    }
    let result = Some(envelope["result"].take()).filter(|_| outcome.ending.status().has_result());
    let errors: Value = outcome.ending.errors.iter().map(|error| json!({"code": error.code})).collect();
    json!({"run_id": outcome.run.id.value, "status": envelope["status"], "result": result, "errors": errors})
}

pub fn started(run: &Admitted) -> Response {
    (StatusCode::ACCEPTED, Json(json!({"run_id": run.id.value, "new": run.is_new}))).into_response()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Start {
    #[serde(default)]
    wait: bool,
    #[serde(default)]
    stream: bool,
    timeout: Option<u64>,
    version: Option<String>,
    correlation_id: Option<String>,
    priority: Option<Priority>,
}

pub async fn start(
    caller: Starter,
    Path(workflow_id): Path<String>,
    Labelled(labels, query): Labelled<Start>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let wait_limit = wait_limit(query.timeout)?;
    if query.stream && (query.wait || query.timeout.is_some()) {
        return Err(ApiError::invalid("a stream lasts until the outcome, and takes neither `wait` nor `timeout`"));
    }
    let deployed = caller.find(&workflow_id, query.version.as_deref()).await?;
    let input = caller.body(body).await?;
    let options = RunOptions { correlation_id: query.correlation_id, labels, priority: query.priority, row: None };
    let NewRun { id, input, origin, visitor } = caller.new_run(&deployed, input, &headers, options).await?;
    let runtime = &caller.runtime;
    let may_ask = deployed.plan.may_ask_caller();
    let end = if query.wait && !may_ask { Some(runtime.journal.listen_for_end(&id).await?) } else { None };
    let run = runtime.dispatcher.admit(&deployed, id.clone(), input, origin).await??;
    if let Some(end) = end.filter(|_| run.id == id) {
        return Ok(with_new_id(caller.outcome(&run, end, wait_limit).await?, &run, visitor));
    }
    let response = if query.stream {
        let history = history(runtime, &run.id).await?;
        super::events::text_of_run(caller, history, &headers).await?
    } else if query.wait {
        match caller.outcome_or_question(&run, wait_limit).await? {
            Rest::Ended(outcome) => Json(envelope_for(caller.token().is_some(), &outcome)).into_response(),
            Rest::Question(question) => {
                let body = json!({"run_id": run.id.value, "new": run.is_new, "question": question});
                (StatusCode::ACCEPTED, Json(body)).into_response()
            }
            Rest::Open => started(&run),
        }
    } else {
        started(&run)
    };
    Ok(with_new_id(response, &run, visitor))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Waiting {
    #[serde(default)]
    wait: bool,
    timeout: Option<u64>,
}

pub async fn outcome(caller: Reader, Id(id): Id, Query(query): Query<Waiting>) -> Result<Response> {
    let wait_limit = wait_limit(query.timeout)?;
    if !caller.runtime.journal.was_admitted(&id).await? {
        return Err(views::unknown_run(&id).into());
    }
    let end = caller.runtime.journal.listen_for_end(&id).await?;
    let run = Admitted { id: id.clone(), is_new: false };
    caller.outcome(&run, end, if query.wait { wait_limit } else { Duration::ZERO }).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    workflow_id: Option<String>,
    status: Option<String>,
    version: Option<String>,
    correlation_id: Option<String>,
    since: Option<String>,
    until: Option<String>,
    awaits_review: Option<bool>,
    limit: Option<usize>,
    after: Option<String>,
}

fn run_before(position: &str) -> Option<RunSummary> {
    let (time, id) = position.split_once('_')?;
    Some(RunSummary { id: RunId::parse(id)?, started_at_ms: time.parse().ok()?, ..RunSummary::default() })
}

pub async fn list(caller: Reader, Labelled(labels, query): Labelled<Listing>) -> JsonReply {
    let Listing { workflow_id, status: state, version, correlation_id, since, until, awaits_review, limit, after } =
        query;
    let states: Vec<&str> = ["open", "lost"].into_iter().chain(Status::ALL.map(Status::name)).collect();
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
    Ok(Json(json!({"runs": runs.iter().map(views::summary).collect::<Value>(), "next": next})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shown {
    format: Option<Format>,
    /// How many of the timeline's entries to give: its last, or those from the offset on.
    timeline: Option<usize>,
    timeline_offset: Option<usize>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Format {
    Quorate,
    Arcflow,
}

impl Shown {
    async fn is_for_arcflow(&self, runtime: &Runtime, history: &History) -> Result<bool> {
        Ok(match &self.format {
            Some(format) => *format == Format::Arcflow,
            None => match runtime.registry.plan_of(&history.admission.run).await {
                // The broker has lost the plan, which only ArcFlow's form needs.
                Err(quorate_runtime::Error::Unreadable(_)) => false,
                plan => plan?.workflow.pattern.starts_with("arcflow"),
            },
        })
    }
}

pub async fn show(Reader { runtime, api, .. }: Reader, Id(id): Id, Query(shown): Query<Shown>) -> JsonReply {
    let history = api.histories.read(&runtime, &id).await?;
    Ok(Json(match shown.is_for_arcflow(&runtime, &history).await? {
        true => crate::arcflow::describe_run(&history, &*runtime.registry.plan_of(&history.admission.run).await?),
        false => views::run(&runtime, &history, shown.timeline, shown.timeline_offset).await?,
    }))
}

pub async fn graph(Reader { runtime, .. }: Reader, Id(id): Id) -> JsonReply {
    let admission =
        runtime.journal.read_archived::<quorate_wire::Admission>(&id, &quorate_wire::Key::Admission).await?;
    Ok(Json(json!(runtime.registry.plan_of(&admission.ok_or_else(|| views::unknown_run(&id))?.run).await?.diagram())))
}

pub async fn steps(Reader { runtime, api, .. }: Reader, Id(id): Id, Query(wanted): Query<StepFilter>) -> JsonReply {
    if let Some(states) = wanted.states_to_choose_from() {
        return Err(ApiError::invalid(format!("`state` is one of {}", states.join(", "))));
    }
    let (history, steps) = api.histories.steps(&runtime, &id).await?;
    let (shown, total) = steps.matching(&wanted)?;
    Ok(Json(json!({
        "status": history.state(),
        "steps": shown,
        "total": total,
        "groups": steps.groups()?,
        "usage": steps.usage(),
        "barriers": steps.barriers()?,
    })))
}

pub async fn step(Reader { runtime, api, .. }: Reader, Path((id, step)): Path<(String, String)>) -> JsonReply {
    let (_, steps) = api.histories.steps(&runtime, &request::run_id(&id)?).await?;
    let unknown = || ApiError::of(Code::UnknownStep, "the run has reached no such step");
    let step = Instance::parse(&step).ok_or_else(unknown)?;
    steps.detail(&step)?.map(Json).ok_or_else(unknown)
}

pub async fn trace(Reader { runtime, .. }: Reader, Id(id): Id, Query(shown): Query<Shown>) -> JsonReply {
    if shown.timeline.or(shown.timeline_offset).is_some() {
        return Err(ApiError::invalid("a trace has no timeline"));
    }
    let history = Arc::new(history(&runtime, &id).await?);
    if shown.is_for_arcflow(&runtime, &history).await? {
        return Ok(Json(crate::arcflow::trace(&history, &*runtime.registry.plan_of(&history.admission.run).await?)));
    }
    let run = &history.admission.run;
    let outcome = history.outcome();
    let mut steps = Steps::of(&runtime, history.clone()).await?.matching(&StepFilter::default())?.0;
    // Reasons and messages may quote what a step read or wrote.
    for step in &mut steps {
        let codes = step["attempts"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["errors"][0].get("code"))
            .cloned()
            .collect();
        step["attempts"] = step["attempts"].as_array().map(Vec::len).into();
        step["error_codes"] = codes;
        step["policy"] = step["policy"].as_array().into_iter().flatten().map(|it| it["decision"].clone()).collect();
    }
    Ok(Json(json!({
        "run_id": id.value,
        "trace_id": run.trace_id(),
        "workflow_id": run.workflow_id,
        "status": history.state(),
        "started_at": timestamp(run.started_at_ms),
        "completed_at": outcome.map(|it| timestamp(it.at_ms)),
        "usage": outcome.map(|it| it.notes.usage),
        "steps": steps,
    })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    reason: Option<String>,
}

pub async fn cancel(caller: Admin, Id(id): Id, Given(Cancel { reason }): Given<Cancel>) -> JsonReply {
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
    Ok(Json(json!({"run_id": id.value, "status": status.ok_or_else(|| views::unknown_run(&id))?})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rerun {
    from: String,
    input: Option<Value>,
    version: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

pub async fn rerun(caller: Admin, Id(id): Id, Given(rerun): Given<Rerun>) -> Result<Response> {
    let Rerun { from, input, version, dry_run } = rerun;
    let history = caller.runtime.journal.history(&id).await?.ok_or_else(|| views::unknown_run(&id))?;
    let run = caller.runtime.replays.rerun(&history, &from, &Change { input, version, dry_run }).await??;
    if !dry_run {
        caller.record(Did::Rerun, &id, json!({"from": from, "run_id": run.id.value})).await?;
    }
    Ok(started(&run))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Promote {
    workflow_id: Option<String>,
}

pub async fn promote(Reader { runtime, .. }: Reader, Id(id): Id, Given(given): Given<Promote>) -> JsonReply {
    let (contract, notes) =
        crate::promote(&runtime, &history(&runtime, &id).await?, given.workflow_id.as_deref()).await??;
    Ok(Json(json!({"contract": contract, "notes": notes})))
}

pub async fn as_case(Reader { runtime, .. }: Reader, Id(id): Id) -> JsonReply {
    Ok(Json(crate::past::as_case(&runtime, &history(&runtime, &id).await?).await??))
}
