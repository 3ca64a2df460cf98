//! Starting runs, and waiting for their outcomes.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use quorate_flow::conversation::Item;
use quorate_runtime::{Admitted, Deployed, EndListener, Origin};
use quorate_wire::{Code, Data, Envelope, Labels, Outcome, Priority, RunId, Status, Trigger, is_traceparent};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::access::{Allowed, Reader, Starter, for_pages};
use super::parameters::{IdempotencyHeader, LabelQuery, LastEventHeader, TraceHeader, VisitorHeader};
use super::request::{Id, Labelled, history, text_of, wait_limit, wait_limits};
use super::visitors::{Visitor, with_new_id};
use super::{ApiError, Result, Routes};
use crate::views;

const MAX_ID_BYTES: usize = 512;

pub fn routes() -> Routes {
    Routes::new().routes(for_pages(routes!(start))).routes(routes!(outcome))
}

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

#[derive(ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it describes what `envelope_for` gives")]
enum AnyOutcome<'a> {
    Whole(Box<Envelope<'a>>),
    Public(PublicOutcome),
}

/// What a token is told of an outcome.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PublicOutcome {
    run_id: String,
    #[schema(value_type = Status)]
    status: &'static str,
    result: Value,
    #[schema(inline)]
    errors: Vec<PublicError>,
}

#[derive(Serialize, ToSchema)]
struct PublicError {
    code: String,
}

/// A token is told little. Messages quote tools and providers, and the rest names approvers and costs.
pub fn envelope_for(is_token: bool, outcome: &Outcome) -> Value {
    if !is_token {
        return outcome.envelope();
    }
    let ending = &outcome.ending;
    let output = ending.output.as_ref().filter(|_| ending.status().has_result());
    json!(PublicOutcome {
        run_id: outcome.run.id.to_string(),
        status: ending.status().name(),
        result: Data::value_or_null(output),
        errors: ending.errors.iter().map(|error| PublicError { code: error.code.clone() }).collect(),
    })
}

#[derive(Serialize, ToSchema)]
pub struct Started {
    run_id: String,
    /// This request made it.
    new: bool,
    /// For a trigger with `wait`, what the run asks its caller.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    question: Option<Item>,
}

pub fn started(run: &Admitted) -> Response {
    still_open(run, None)
}

fn still_open(run: &Admitted, question: Option<Item>) -> Response {
    (StatusCode::ACCEPTED, Json(Started { run_id: run.id.to_string(), new: run.is_new, question })).into_response()
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Start {
    /// Wait for the outcome.
    #[serde(default)]
    wait: bool,
    /// Stream the run's text, and then its outcome. It takes neither `wait` nor `timeout`.
    #[serde(default)]
    stream: bool,
    #[param(schema_with = wait_limits)]
    timeout: Option<u64>,
    /// A version, a range or an alias. By default, the current version.
    version: Option<String>,
    #[param(min_length = 1, max_length = 512)]
    correlation_id: Option<String>,
    /// By default, the contract's. A token gives none.
    #[param(inline)]
    priority: Option<Priority>,
}

/// Start a run
///
/// The body is the input, as JSON, whatever its `Content-Type`. An empty body is `{}`.
/// With `stream`, the answer has the events of `streamRun`. A caller without the scope `read` gets the text of `public`
/// steps alone, and a token's `outcome` is a `PublicOutcome`. To connect again, repeat the request with the same
/// `Idempotency-Key`.
/// With `wait`, a question to the run's caller ends the wait. The answer is then 202 with that `question`, at once and
/// for as long as it is open. Answer it, and repeat the request exactly, with its `Idempotency-Key`.
/// In a conversation whose turn waits for its caller, the input's `message` is the answer. It starts no run, and the
/// response is about the run that asked.
#[utoipa::path(
    post, path = "/v1/workflows/{workflow_id}/runs", operation_id = "startRun",
    extensions(("x-scope" = json!("trigger"))),
    params(Start, LabelQuery, IdempotencyHeader, VisitorHeader, LastEventHeader, TraceHeader),
    request_body(content = Option<Value>, content_type = "application/json"),
    responses(
        (
            status = 200,
            description = "With `wait`, the run has ended, however it did. With `stream`, events",
            content((inline(AnyOutcome) = "application/json"), ("text/event-stream")),
        ),
        (status = 202, description = "The run exists, and its outcome was not awaited or has not come", body = Started),
        (status = 204, description = "`Last-Event-ID` is `end`, so the reader has had the outcome"),
    ),
)]
async fn start(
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
            Rest::Question(question) => still_open(&run, Some(question)),
            Rest::Open => started(&run),
        }
    } else {
        started(&run)
    };
    Ok(with_new_id(response, &run, visitor))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Waiting {
    /// Wait for the outcome.
    #[serde(default)]
    wait: bool,
    #[param(schema_with = wait_limits)]
    timeout: Option<u64>,
}

/// A run's outcome
///
/// A question to the run's caller does not end this wait.
#[utoipa::path(
    get, path = "/v1/runs/{run_id}/outcome", operation_id = "getOutcome", extensions(("x-scope" = json!("read"))),
    params(Waiting),
    responses(
        (status = 200, description = "The run has ended, however it did", body = Envelope),
        (status = 202, description = "The run exists, and its outcome was not awaited or has not come", body = Started),
    ),
)]
async fn outcome(caller: Reader, Id(id): Id, Query(query): Query<Waiting>) -> Result<Response> {
    let wait_limit = wait_limit(query.timeout)?;
    if !caller.runtime.journal.was_admitted(&id).await? {
        return Err(views::unknown_run(&id).into());
    }
    let end = caller.runtime.journal.listen_for_end(&id).await?;
    let run = Admitted { id: id.clone(), is_new: false };
    caller.outcome(&run, end, if query.wait { wait_limit } else { Duration::ZERO }).await
}
