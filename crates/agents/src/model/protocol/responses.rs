//! OpenAI's Responses. Nothing is stored at the provider, so thoughts travel with the conversation, encrypted.

use quorate_wire::Usage;
use serde_json::{Value, json};

use super::json::{compact, count, count_if_any, fields, list, owned, text, unknown_ending};
use super::{Options, Progress, schemas};
use crate::attachment::{Attachment, Content};
use crate::model::request::{Completion, Finish, Message, OfferedTool, ReplyFacts, Request, ToolCall, ToolTurn};

fn file(attachment: &Attachment) -> Value {
    if attachment.is_pdf() {
        return json!({"type": "input_file", "filename": "attachment.pdf", "file_data": attachment.url()});
    }
    json!({"type": "input_image", "image_url": attachment.url(), "detail": "auto"})
}

fn content(content: &Content) -> Value {
    if content.attachments.is_empty() {
        return content.text.as_str().into();
    }
    content.attachments.iter().map(file).chain([json!({"type": "input_text", "text": content.text})]).collect()
}

fn call(call: &ToolCall) -> Value {
    let arguments = call.arguments_to_send().to_string();
    json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments})
}

/// A thought that came without its content exists only at the provider, which has not kept it.
fn is_unkept_thought(item: &Value) -> bool {
    item["type"] == "reasoning" && item["encrypted_content"].is_null() && list(&item["content"]).is_empty()
}

fn own_items(turn: &ToolTurn, native: &[Value]) -> Vec<Value> {
    let mut calls = turn.calls.iter();
    let mut items = Vec::new();
    for item in native {
        let mut item = item.clone();
        if item["type"] == "function_call" {
            super::overlay(&mut item, calls.next().map(call).unwrap_or_default());
        }
        fields(&mut item).retain(|_, value| !value.is_null());
        items.push(item);
    }
    items
}

fn turn(turn: &ToolTurn, results: &[Content]) -> Vec<Value> {
    let native = turn.native.as_ref().map(list).filter(|items| !items.iter().any(is_unkept_thought));
    let mut items = match native {
        Some(native) => own_items(turn, native),
        None => {
            let words = (!turn.text.is_empty()).then(|| json!({"role": "assistant", "content": turn.text}));
            words.into_iter().chain(turn.calls.iter().map(call)).collect()
        }
    };
    for (call, result) in turn.calls.iter().zip(results) {
        items.push(json!({"type": "function_call_output", "call_id": call.id, "output": content(result)}));
    }
    items
}

/// Strict mode, the default here, would forbid optional fields and open objects.
fn tool(tool: &OfferedTool) -> Value {
    let parameters = schemas::parameters(&tool.parameters);
    json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": parameters, "strict": false})
}

pub fn body(request: &Request, options: &Options) -> Value {
    let mut input = Vec::new();
    for message in &request.messages {
        match message {
            Message::User(it) => input.push(json!({"role": "user", "content": content(it)})),
            Message::Assistant(words) => input.push(json!({"role": "assistant", "content": words})),
            Message::Turn(it, results) => input.extend(turn(it, results)),
        }
    }
    let format = |schema| {
        let schema = schemas::with_items(schema);
        json!({"format": {"type": "json_schema", "name": "output", "schema": schema, "strict": false}})
    };
    let sends_thoughts_back = options.asks_for_encrypted_thoughts && !request.tools.is_empty();
    compact(json!({
        "model": options.model,
        "instructions": request.system,
        "input": input,
        "tools": request.tools.iter().map(tool).collect::<Value>(),
        "text": options.schema.map(format),
        "max_output_tokens": options.max_tokens,
        "temperature": options.temperature,
        "top_p": options.top_p,
        "reasoning": options.effort.map(|effort| json!({"effort": effort})),
        "include": sends_thoughts_back.then_some(["reasoning.encrypted_content"]),
        "store": false,
        "stream": request.streams.then_some(true),
    }))
}

fn usage(usage: &Value) -> Usage {
    Usage {
        input_tokens: count(&usage["input_tokens"]),
        output_tokens: count(&usage["output_tokens"]),
        cached_input_tokens: count_if_any(&usage["input_tokens_details"]["cached_tokens"]),
        cache_write_tokens: count_if_any(&usage["input_tokens_details"]["cache_write_tokens"]),
        reasoning_tokens: count_if_any(&usage["output_tokens_details"]["reasoning_tokens"]),
        ..Usage::default()
    }
}

pub fn read(reply: &Value) -> Completion {
    let of_type = |kind: &'static str| list(&reply["output"]).iter().filter(move |item| item["type"] == kind);
    let parts = || of_type("message").filter(|it| it["phase"] != "commentary").flat_map(|it| list(&it["content"]));
    let reason = reply["incomplete_details"].get("reason").unwrap_or(&reply["status"]);
    let finish = match text(reason) {
        _ if parts().any(|part| part["type"] == "refusal") => Finish::Refused("refusal".to_owned()),
        "completed" => Finish::Done,
        "max_output_tokens" => Finish::Truncated,
        "content_filter" => Finish::Refused("content_filter".to_owned()),
        _ => unknown_ending(reason),
    };
    Completion {
        text: parts().map(|part| text(&part["text"])).collect(),
        calls: of_type("function_call")
            .map(|it| ToolCall::new(&it["call_id"], &it["name"], &it["arguments"]))
            .collect(),
        native: reply["output"].clone(),
        finish,
        facts: ReplyFacts {
            id: owned(&reply["id"]),
            model: owned(&reply["model"]),
            finish_reason: owned(reason),
            usage: usage(&reply["usage"]),
        },
    }
}

/// The last event holds the whole reply.
pub fn fold(reply: &mut Value, mut event: Value) -> Progress {
    match text(&event["type"]) {
        // Until then, the reply holds only the item that is being written.
        "response.output_item.added" => {
            *reply = json!({"output": [event["item"].take()]});
            Progress::default()
        }
        "response.output_text.delta" if reply["output"][0]["phase"] == "commentary" => Progress::default(),
        "response.output_text.delta" => Progress { text: text(&event["delta"]).to_owned(), is_end: false },
        "response.completed" | "response.incomplete" | "response.failed" => {
            *reply = event["response"].take();
            Progress::END
        }
        _ => Progress::default(),
    }
}
