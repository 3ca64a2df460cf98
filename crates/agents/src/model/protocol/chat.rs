//! OpenAI's chat completions, which most other servers speak too.

use quorate_wire::Usage;
use serde_json::{Value, json};

use super::json::{
    compact, count, count_if_any, field, fields, first, items, list, merge, overlay, owned, text, unknown_ending,
};
use super::{Options, Progress, schemas};
use crate::attachment::{Attachment, Content};
use crate::model::request::{Completion, Finish, Message, OfferedTool, ReplyFacts, Request, ToolCall, ToolTurn};

/// Where servers put the thoughts that they want back.
const THOUGHTS: [&str; 3] = ["reasoning_content", "reasoning", "reasoning_details"];
/// The fields that a stream brings in pieces.
const GROWING: [&str; 7] = ["content", "refusal", "reasoning_content", "reasoning", "arguments", "text", "summary"];

fn file(attachment: &Attachment) -> Value {
    if attachment.is_pdf() {
        return json!({"type": "file", "file": {"filename": "attachment.pdf", "file_data": attachment.url()}});
    }
    json!({"type": "image_url", "image_url": {"url": attachment.url()}})
}

fn user(words: &str, attachments: &[Attachment]) -> Value {
    if attachments.is_empty() {
        return json!({"role": "user", "content": words});
    }
    let parts: Value = attachments.iter().map(file).chain([json!({"type": "text", "text": words})]).collect();
    json!({"role": "user", "content": parts})
}

fn turn(turn: &ToolTurn, results: &[Content], options: &Options) -> Vec<Value> {
    let native = turn.native.as_ref().unwrap_or(&Value::Null);
    let call = |(index, call): (usize, &ToolCall)| {
        let function = json!({"name": call.name, "arguments": call.arguments_to_send().to_string()});
        // Gemini's signatures, when it is reached through this protocol.
        let extra = &native["tool_calls"][index]["extra_content"];
        compact(json!({"id": call.id, "type": "function", "function": function, "extra_content": extra}))
    };
    let calls: Value = turn.calls.iter().enumerate().map(call).collect();
    let mut message = json!({"role": "assistant", "content": turn.text, "tool_calls": calls});
    if options.pads_thoughts {
        message["reasoning_content"] = " ".into();
    }
    for name in THOUGHTS.into_iter().filter(|name| !native[name].is_null()) {
        message[name] = native[name].clone();
    }
    let mut messages = vec![message];
    let answered = || turn.calls.iter().zip(results);
    messages.extend(answered().map(|(call, it)| json!({"role": "tool", "tool_call_id": call.id, "content": it.text})));
    // A tool's message can hold only text.
    for (call, result) in answered().filter(|(_, result)| !result.attachments.is_empty()) {
        messages.push(user(&format!("These are the attachments of the call {}.", call.id), &result.attachments));
    }
    messages
}

pub fn tool(tool: &OfferedTool) -> Value {
    let parameters = schemas::parameters(&tool.parameters);
    json!({"type": "function", "function": {"name": tool.name, "description": tool.description, "parameters": parameters}})
}

pub fn body(request: &Request, options: &Options) -> Value {
    let mut messages = vec![json!({"role": "system", "content": request.system})];
    for message in &request.messages {
        match message {
            Message::User(content) => messages.push(user(&content.text, &content.attachments)),
            Message::Assistant(words) => messages.push(json!({"role": "assistant", "content": words})),
            Message::Turn(it, results) => messages.extend(turn(it, results, options)),
        }
    }
    // Strict mode would forbid optional fields and open objects.
    let format = |schema| json!({"type": "json_schema", "json_schema": {"name": "output", "schema": schemas::with_items(schema)}});
    compact(json!({
        "model": options.model,
        "messages": messages,
        "tools": request.tools.iter().map(tool).collect::<Value>(),
        "response_format": options.schema.map(format),
        options.max_tokens_field: options.max_tokens,
        "temperature": options.temperature,
        "top_p": options.top_p,
        "stop": request.sampling.stop,
        "frequency_penalty": request.sampling.frequency_penalty,
        "presence_penalty": request.sampling.presence_penalty,
        "reasoning_effort": options.effort,
        "stream": request.streams.then_some(true),
        "stream_options": (request.streams && options.asks_for_stream_usage).then(|| json!({"include_usage": true})),
    }))
}

/// Some servers give a list of parts, with thoughts among them.
fn words_of(content: &Value) -> String {
    let parts = list(content).iter().filter(|part| part["type"] == "text");
    parts.map(|part| text(&part["text"])).chain([text(content)]).collect()
}

fn usage(usage: &Value) -> Usage {
    let input_tokens = count(&usage["prompt_tokens"]);
    let details = &usage["prompt_tokens_details"];
    Usage {
        input_tokens,
        // Some servers count reasoning only in the total.
        output_tokens: count(&usage["completion_tokens"])
            .max(count(&usage["total_tokens"]).saturating_sub(input_tokens)),
        cached_input_tokens: count_if_any(&details["cached_tokens"])
            .or(count_if_any(&usage["prompt_cache_hit_tokens"])),
        cache_write_tokens: count_if_any(&details["cache_write_tokens"]),
        reasoning_tokens: count_if_any(&usage["completion_tokens_details"]["reasoning_tokens"]),
        ..Usage::default()
    }
}

pub fn read(reply: &Value) -> Completion {
    let choice = &reply["choices"][0];
    let message = &choice["message"];
    let reason = &choice["finish_reason"];
    let finish = match text(reason) {
        _ if !text(&message["refusal"]).is_empty() => Finish::Refused("refusal".to_owned()),
        // It is then reported as empty.
        _ if choice.is_null() => Finish::Done,
        _ if !choice["error"].is_null() => Finish::Broken("error".to_owned()),
        "stop" | "tool_calls" | "eos" | "eos_token" | "end_turn" | "stop_sequence" => Finish::Done,
        "length" | "max_tokens" | "model_length" => Finish::Truncated,
        "content_filter" => Finish::Refused("content_filter".to_owned()),
        _ => unknown_ending(reason),
    };
    let call = |call: &Value| ToolCall::new(&call["id"], &call["function"]["name"], &call["function"]["arguments"]);
    Completion {
        text: words_of(&message["content"]),
        calls: list(&message["tool_calls"]).iter().map(call).collect(),
        native: message.clone(),
        finish,
        facts: ReplyFacts {
            id: owned(&reply["id"]),
            model: owned(&reply["model"]),
            finish_reason: owned(reason),
            usage: usage(&reply["usage"]),
        },
    }
}

/// Whether a piece goes on with an entry. Some servers number no entries, and some give all the same number.
fn continues(entry: &Value, piece: &Value) -> bool {
    let differs = |name: &str| !text(&piece[name]).is_empty() && piece[name] != entry[name];
    let begins_call = piece["index"].is_null() && !text(&piece["function"]["name"]).is_empty();
    piece["index"] == entry["index"] && !differs("id") && !differs("type") && !begins_call
}

fn add_pieces(entries: &mut Value, pieces: &[Value]) {
    /// No server weaves more entries into one another.
    const MOST_OPEN: usize = 256;
    for piece in pieces {
        let entries = items(entries);
        match entries.iter_mut().rev().take(MOST_OPEN).find(|entry| continues(entry, piece)) {
            Some(entry) => merge(entry, piece.clone(), &GROWING),
            None => entries.push(piece.clone()),
        }
    }
}

pub fn fold(reply: &mut Value, mut event: Value) -> Progress {
    let mut piece = first(field(&mut event, "choices")).take();
    fields(&mut event).remove("choices");
    overlay(reply, event);
    if piece.is_null() {
        return Progress::default();
    }
    let mut delta = field(&mut piece, "delta").take();
    let choice = first(field(reply, "choices"));
    overlay(choice, piece);
    let message = field(choice, "message");
    for name in ["tool_calls", "reasoning_details"] {
        add_pieces(field(message, name), list(&field(&mut delta, name).take()));
    }
    let words = words_of(&delta["content"]);
    delta["content"] = words.as_str().into();
    merge(message, delta, &GROWING);
    Progress { text: words, is_end: false }
}
