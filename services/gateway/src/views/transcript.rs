//! A run's calls to models.

use quorate_flow::transcript::{ModelCall, PlainMessage, plain_messages};
use quorate_wire::{Error, Run, Usage, timestamp};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

/// A request to a model, and its reply. A call that is under way, was cancelled or lost its worker has no reply.
#[derive(Serialize, ToSchema)]
#[schema(as = ModelCall)]
pub struct ShownCall {
    run_id: String,
    /// Its id, then its round or item, as in `draft@2`.
    step: String,
    /// `agent`, `guard` or `memory`, then a number, as in `agent-2`.
    call: String,
    attempt: u32,
    /// As provider/model.
    model: String,
    url: String,
    started_at: String,
    /// Null without a reply.
    duration_ms: Option<u64>,
    /// The HTTP status, or null if the provider did not answer.
    status: Option<u32>,
    usage: Option<Usage>,
    error: Option<Error>,
    /// The request's conversation, in one form for all providers. Thoughts are left out, and files are only named.
    messages: Vec<PlainMessage>,
    /// What the model wrote, or null without a reply.
    #[schema(value_type = Option<String>)]
    text: Option<Value>,
    /// The body as it was sent, in the provider's protocol.
    request: Value,
    /// The body as it came, or null if none did. One that is not JSON, such as a stream, is text.
    response: Value,
}

/// A body is shown as JSON if it is that. A stream, for one, stays text.
fn as_sent(body: &str) -> Value {
    quorate_plan::parse_json(body).unwrap_or_else(|_| body.into())
}

pub fn model_call(run: &Run, ModelCall { step, slot, request, body, reply }: ModelCall) -> ShownCall {
    let body = as_sent(&body);
    let answered = reply.filter(|reply| reply.status.is_some());
    ShownCall {
        run_id: run.id.to_string(),
        step: step.to_string(),
        call: slot.to_string(),
        attempt: request.attempt,
        model: request.model.clone(),
        url: request.url.clone(),
        started_at: timestamp(request.at_ms),
        duration_ms: reply.map(|reply| reply.at_ms.saturating_sub(request.at_ms)),
        status: reply.and_then(|reply| reply.status),
        usage: reply.map(|reply| reply.usage),
        error: reply.and_then(|reply| reply.error.clone()),
        messages: plain_messages(&body),
        text: reply.map(|reply| reply.text.value().clone()),
        request: body,
        response: answered.and_then(|reply| reply.body.value().as_str()).map(as_sent).unwrap_or_default(),
    }
}
