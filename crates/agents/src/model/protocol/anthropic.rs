//! Anthropic's Messages.

use quorate_plan::Effort;
use quorate_wire::Usage;
use serde_json::{Value, json};

use super::json::{
    compact, count, count_if_any, field, fields, items, list, merge, overlay, owned, text, unknown_ending,
};
use super::{Options, Progress, schemas};
use crate::attachment::{Attachment, Content};
use crate::model::request::{Completion, Finish, Message, OfferedTool, ReplyFacts, Request, ToolCall, ToolTurn};

fn file(attachment: &Attachment) -> Value {
    let source = json!({"type": "base64", "media_type": attachment.media_type, "data": attachment.base64});
    json!({"type": if attachment.is_pdf() { "document" } else { "image" }, "source": source})
}

/// Text that is blank is refused.
fn never_blank(words: &str) -> &str {
    if words.trim().is_empty() { "(empty)" } else { words }
}

fn content(content: &Content) -> Value {
    let words = never_blank(&content.text);
    if content.attachments.is_empty() {
        return words.into();
    }
    content.attachments.iter().map(file).chain([json!({"type": "text", "text": words})]).collect()
}

fn tool_use(call: &ToolCall) -> Value {
    json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments_to_send()})
}

fn blocks(turn: &ToolTurn) -> Vec<Value> {
    let mut calls = turn.calls.iter().map(tool_use);
    let mut blocks: Vec<Value> = match &turn.native {
        Some(native) => {
            let block = |it: &Value| if it["type"] == "tool_use" { calls.next() } else { Some(compact(it.clone())) };
            list(native).iter().filter_map(block).collect()
        }
        None => [json!({"type": "text", "text": turn.text})].into_iter().chain(calls).collect(),
    };
    blocks.retain(|block| block["type"] != "text" || !text(&block["text"]).trim().is_empty());
    blocks
}

fn messages(request: &Request) -> Vec<Value> {
    let result = |(call, result): (&ToolCall, &Content)| json!({"type": "tool_result", "tool_use_id": call.id, "content": content(result)});
    let mut messages = Vec::new();
    for message in &request.messages {
        match message {
            Message::User(it) => messages.push(json!({"role": "user", "content": content(it)})),
            Message::Assistant(words) => messages.push(json!({"role": "assistant", "content": never_blank(words)})),
            Message::Turn(turn, results) => {
                let results: Value = turn.calls.iter().zip(results).map(result).collect();
                messages.push(json!({"role": "assistant", "content": blocks(turn)}));
                messages.push(json!({"role": "user", "content": results}));
            }
        }
    }
    messages.extend(request.prefill.iter().map(|start| json!({"role": "assistant", "content": start})));
    messages
}

fn tool(tool: &OfferedTool) -> Value {
    json!({"name": tool.name, "description": tool.description, "input_schema": schemas::parameters(&tool.parameters)})
}

fn thinking(options: &Options) -> Option<Value> {
    match (options.effort, options.thinking_tokens) {
        (Some(Effort::None), _) => Some(json!({"type": "disabled"})),
        (_, Some(tokens)) => Some(json!({"type": "enabled", "budget_tokens": tokens})),
        (Some(_), None) => Some(json!({"type": "adaptive"})),
        (None, None) => None,
    }
}

fn output_config(request: &Request, options: &Options) -> Option<Value> {
    let schema = options.schema.filter(|_| !request.is_schema_partial).and_then(schemas::for_anthropic);
    let effort = options.effort.filter(|effort| *effort != Effort::None && options.thinking_tokens.is_none());
    let config = compact(json!({
        "format": schema.map(|schema| json!({"type": "json_schema", "schema": schema})),
        "effort": effort.map(|effort| effort.max(Effort::Low)),
    }));
    Some(config).filter(|config| *config != json!({}))
}

pub fn body(request: &Request, options: &Options) -> Value {
    // Writing to the cache costs more than reading without one. So it takes the instructions, which other runs share, and
    // the messages only where tools make a further call likely.
    let cache = options.caches_prompt.then(|| json!({"type": "ephemeral"}));
    let system = compact(json!({"type": "text", "text": never_blank(&request.system), "cache_control": cache}));
    compact(json!({
        "model": options.model,
        "system": [system],
        "messages": messages(request),
        "tools": request.tools.iter().map(tool).collect::<Value>(),
        "output_config": output_config(request, options),
        "max_tokens": options.max_tokens,
        "temperature": options.temperature,
        "top_p": options.top_p,
        "stop_sequences": request.sampling.stop,
        "thinking": thinking(options),
        "cache_control": cache.filter(|_| !request.tools.is_empty()),
        "stream": request.streams.then_some(true),
    }))
}

fn usage(usage: &Value) -> Usage {
    let cached_input_tokens = count_if_any(&usage["cache_read_input_tokens"]);
    let cache_write_tokens = count_if_any(&usage["cache_creation_input_tokens"]);
    Usage {
        input_tokens: count(&usage["input_tokens"])
            + cached_input_tokens.unwrap_or(0)
            + cache_write_tokens.unwrap_or(0),
        output_tokens: count(&usage["output_tokens"]),
        cached_input_tokens,
        cache_write_tokens,
        reasoning_tokens: count_if_any(&usage["output_tokens_details"]["thinking_tokens"]),
        ..Usage::default()
    }
}

pub fn read(reply: &Value) -> Completion {
    let of_type = |kind: &'static str| list(&reply["content"]).iter().filter(move |block| block["type"] == kind);
    let reason = &reply["stop_reason"];
    let finish = match text(reason) {
        "end_turn" | "stop_sequence" | "tool_use" => Finish::Done,
        "max_tokens" | "model_context_window_exceeded" => Finish::Truncated,
        "refusal" => Finish::Refused("refusal".to_owned()),
        _ => unknown_ending(reason),
    };
    let call = |it: &Value| ToolCall::new(&it["id"], &it["name"], it.get("partial_json").unwrap_or(&it["input"]));
    Completion {
        text: of_type("text").map(|block| text(&block["text"])).collect(),
        calls: of_type("tool_use").map(call).collect(),
        native: reply["content"].clone(),
        finish,
        facts: ReplyFacts {
            id: owned(&reply["id"]),
            model: owned(&reply["model"]),
            finish_reason: owned(reason),
            usage: usage(&reply["usage"]),
        },
    }
}

pub fn fold(reply: &mut Value, mut event: Value) -> Progress {
    let mut progress = Progress::default();
    match event["type"].take().as_str().unwrap_or_default() {
        "message_start" => *reply = event["message"].take(),
        "content_block_start" => {
            progress.text = text(&event["content_block"]["text"]).to_owned();
            items(field(reply, "content")).push(event["content_block"].take());
        }
        "content_block_delta" => {
            let mut delta = event["delta"].take();
            fields(&mut delta).remove("type");
            progress.text = text(&delta["text"]).to_owned();
            if let Some(block) = items(field(reply, "content")).get_mut(count(&event["index"]) as usize) {
                merge(block, delta, &["text", "thinking", "signature", "partial_json"]);
            }
        }
        "message_delta" => {
            overlay(reply, event["delta"].take());
            overlay(field(reply, "usage"), event["usage"].take());
        }
        "message_stop" => progress.is_end = true,
        _ => {}
    }
    progress
}
