//! A run's calls to models.

use quorate_flow::transcript::{ModelCall, plain_messages};
use quorate_wire::{Run, timestamp};
use serde_json::{Value, json};

/// A body is shown as JSON if it is that. A stream, for one, stays text.
fn as_sent(body: &str) -> Value {
    quorate_plan::parse_json(body).unwrap_or_else(|_| body.into())
}

pub fn model_call(run: &Run, ModelCall { step, slot, request, body, reply }: ModelCall) -> Value {
    let body = as_sent(&body);
    let answered = reply.filter(|reply| reply.status.is_some());
    json!({
        "run_id": run.id.value,
        "step": step.to_string(),
        "call": slot.to_string(),
        "attempt": request.attempt,
        "model": request.model,
        "url": request.url,
        "started_at": timestamp(request.at_ms),
        "duration_ms": reply.map(|reply| reply.at_ms.saturating_sub(request.at_ms)),
        "status": reply.and_then(|reply| reply.status),
        "usage": reply.map(|reply| reply.usage),
        "error": reply.and_then(|reply| reply.error.as_ref()),
        "messages": plain_messages(&body),
        "text": reply.map(|reply| reply.text.value()),
        "request": body,
        "response": answered.and_then(|reply| reply.body.value().as_str()).map(as_sent),
    })
}
