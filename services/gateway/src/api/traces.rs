//! A run with nothing of what it read or wrote.

use std::sync::Arc;

use axum::Json;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use quorate_wire::{Usage, timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::access::Reader;
use super::request::{Id, history};
use super::runs::{Format, is_for_arcflow};
use super::{Result, Routes};
use crate::views::{ShownStep, Steps};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(trace))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Asked {
    #[param(inline)]
    format: Option<Format>,
}

#[derive(Serialize, ToSchema)]
struct Trace {
    run_id: String,
    trace_id: String,
    /// ArcFlow's format has `workflow_name`.
    #[schema(required = false)]
    workflow_id: String,
    status: &'static str,
    started_at: String,
    completed_at: Option<String>,
    /// Null while the run is open. ArcFlow's format has `total_tokens`.
    #[schema(value_type = Value, required = false)]
    usage: Option<Usage>,
    #[schema(value_type = Vec<Object>)]
    steps: Vec<Value>,
}

/// Reasons and messages may quote what a step read or wrote.
fn without_words(step: &ShownStep) -> Value {
    let causes = step.attempts.iter().filter_map(|attempt| attempt.errors.first());
    let mut shown = json!(step);
    shown["attempts"] = step.attempts.len().into();
    shown["error_codes"] = causes.map(|cause| cause.code.as_str()).collect();
    shown["policy"] = step.policy.iter().map(|ruling| ruling.decision.as_str()).collect();
    shown
}

/// A run's times, counts and codes, with no input, output or message
#[utoipa::path(
    get, path = "/v1/runs/{run_id}/trace", operation_id = "getTrace", extensions(("x-scope" = json!("read"))),
    params(Asked),
    responses((status = 200, description = "In ArcFlow's format, it has that program's fields", body = Trace)),
)]
async fn trace(Reader { runtime, .. }: Reader, Id(id): Id, Query(asked): Query<Asked>) -> Result<Response> {
    let history = Arc::new(history(&runtime, &id).await?);
    let run = &history.admission.run;
    if is_for_arcflow(asked.format, &runtime, &history).await? {
        return Ok(Json(crate::arcflow::trace(&history, &*runtime.registry.plan_of(run).await?)).into_response());
    }
    let outcome = history.outcome();
    let steps = Steps::of(&runtime, history.clone()).await?.all()?;
    let trace = Trace {
        run_id: id.value,
        trace_id: run.trace_id().to_owned(),
        workflow_id: run.workflow_id.clone(),
        status: history.state(),
        started_at: timestamp(run.started_at_ms),
        completed_at: outcome.map(|it| timestamp(it.at_ms)),
        usage: outcome.map(|it| it.notes.usage),
        steps: steps.iter().map(without_words).collect(),
    };
    Ok(Json(trace).into_response())
}
