//! The attributes of a call to a model, as OpenTelemetry's GenAI conventions name them.

use opentelemetry::{Array, KeyValue, Value};
use quorate_flow::transcript::plain_messages;
use quorate_runtime::ModelExchange;
use quorate_wire::Usage;
use serde_json::json;

/// Of each message. A collector refuses a batch that is too large, with all the spans in it.
const MOST_BYTES: usize = 16 << 10;
/// The latest so many are sent.
const MOST_MESSAGES: usize = 32;

pub fn text(key: &'static str, value: impl ToString) -> KeyValue {
    KeyValue::new(key, value.to_string())
}

pub fn provider_name(provider: &str) -> KeyValue {
    text("gen_ai.provider.name", if provider == "gemini" { "gcp.gemini" } else { provider })
}

pub fn tokens(usage: Usage) -> impl Iterator<Item = KeyValue> {
    let counts = [
        ("gen_ai.usage.input_tokens", Some(usage.input_tokens)),
        ("gen_ai.usage.output_tokens", Some(usage.output_tokens)),
        ("gen_ai.usage.cache_read.input_tokens", usage.cached_input_tokens),
        ("gen_ai.usage.cache_write.input_tokens", usage.cache_write_tokens),
        ("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens),
    ];
    counts.into_iter().filter_map(|(key, count)| Some(KeyValue::new(key, count? as i64)))
}

pub fn of_exchange(exchange: &ModelExchange) -> Vec<KeyValue> {
    let (provider, model) = exchange.name.split_once('/').unwrap_or(("", exchange.name));
    let mut attributes = vec![provider_name(provider), text("gen_ai.request.model", model)];
    attributes.extend(tokens(exchange.usage));
    attributes.extend(exchange.reply_id.map(|id| text("gen_ai.response.id", id)));
    attributes.extend(exchange.replying_model.map(|model| text("gen_ai.response.model", model)));
    if let Some(reason) = exchange.finish_reason {
        let reasons = Value::Array(Array::String(vec![reason.to_owned().into()]));
        attributes.push(KeyValue::new("gen_ai.response.finish_reasons", reasons));
    }
    if let Ok(url) = url::Url::parse(exchange.url) {
        attributes.extend(url.host_str().map(|host| text("server.address", host)));
        attributes.extend(url.port_or_known_default().map(|port| KeyValue::new("server.port", i64::from(port))));
    }
    attributes
}

pub fn content(exchange: &ModelExchange) -> Vec<KeyValue> {
    let Some((request, answer)) = exchange.content.filter(|_| !exchange.embeds) else { return Vec::new() };
    let part = |text: &str| json!({"type": "text", "content": text[..text.floor_char_boundary(MOST_BYTES)]});
    let messages = plain_messages(&serde_json::from_str(request).unwrap_or_default());
    let (system, others): (Vec<_>, Vec<_>) = messages.into_iter().partition(|message| message.role == "system");
    let latest = &others[others.len().saturating_sub(MOST_MESSAGES)..];
    let input: serde_json::Value =
        latest.iter().map(|it| json!({"role": it.role, "parts": [part(&it.text)]})).collect();
    let reason = exchange.finish_reason.unwrap_or("error");
    vec![
        text("gen_ai.system_instructions", system.iter().map(|it| part(&it.text)).collect::<serde_json::Value>()),
        text("gen_ai.input.messages", input),
        text(
            "gen_ai.output.messages",
            json!([{"role": "assistant", "parts": [part(answer)], "finish_reason": reason}]),
        ),
    ]
}
