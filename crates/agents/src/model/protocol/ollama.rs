//! Ollama's own API. Unlike its copy of OpenAI's, it lets a request size the context and forbid cutting the prompt.

use quorate_plan::Effort;
use quorate_wire::{Code, Error, Usage};
use serde_json::{Value, json};

use super::json::{compact, count, field, items, list, merge, owned, text, unknown_ending};
use super::{Options, Progress, chat};
use crate::attachment::{Attachment, Content};
use crate::model::request::{Completion, Finish, Message, ReplyFacts, Request, ToolCall, ToolTurn};

const SMALLEST_CONTEXT: u64 = 8192;
/// For an answer that has no cap.
const ROOM_TO_ANSWER: u32 = 4096;

fn user(words: &str, attachments: &[Attachment]) -> Result<Value, Error> {
    if attachments.iter().any(Attachment::is_pdf) {
        return Err(Error::fatal(Code::ModelRequestRejected, "Ollama takes images, and no PDFs"));
    }
    let images: Vec<&str> = attachments.iter().map(|image| &*image.base64).collect();
    Ok(compact(json!({"role": "user", "content": words, "images": images})))
}

fn turn(turn: &ToolTurn, results: &[Content]) -> Result<Vec<Value>, Error> {
    let call = |call: &ToolCall| json!({"function": {"name": call.name, "arguments": call.arguments_to_send()}});
    let calls: Value = turn.calls.iter().map(call).collect();
    let thinking = turn.native.as_ref().map(|native| &native["thinking"]);
    let mut messages =
        vec![compact(json!({"role": "assistant", "content": turn.text, "thinking": thinking, "tool_calls": calls}))];
    let answered = || turn.calls.iter().zip(results);
    messages.extend(answered().map(|(call, it)| json!({"role": "tool", "tool_name": call.name, "content": it.text})));
    for (call, result) in answered().filter(|(_, result)| !result.attachments.is_empty()) {
        messages.push(user(&format!("These are the attachments from {}.", call.name), &result.attachments)?);
    }
    Ok(messages)
}

/// Each new size makes the server load its model again, so there are few of them.
fn context_for(request: &Request, options: &Options) -> u64 {
    let most = request.most_input_tokens() + u64::from(options.max_tokens.unwrap_or(ROOM_TO_ANSWER));
    options.context_tokens.map_or(most.next_power_of_two().max(SMALLEST_CONTEXT), u64::from)
}

pub fn body(request: &Request, options: &Options) -> Result<Value, Error> {
    let mut messages = vec![json!({"role": "system", "content": request.system})];
    for message in &request.messages {
        match message {
            Message::User(content) => messages.push(user(&content.text, &content.attachments)?),
            Message::Assistant(words) => messages.push(json!({"role": "assistant", "content": words})),
            Message::Turn(it, results) => messages.extend(turn(it, results)?),
        }
    }
    let think = |effort: Effort| match effort {
        Effort::None => json!(false),
        level => json!(level.clamp(Effort::Low, Effort::High)),
    };
    let sampling = compact(json!({
        "num_ctx": context_for(request, options),
        "num_predict": options.max_tokens,
        "temperature": options.temperature,
        "top_p": options.top_p,
        "stop": request.sampling.stop,
        "frequency_penalty": request.sampling.frequency_penalty,
        "presence_penalty": request.sampling.presence_penalty,
    }));
    Ok(compact(json!({
        "model": options.model,
        "messages": messages,
        "tools": request.tools.iter().map(chat::tool).collect::<Value>(),
        "format": options.schema,
        "think": options.effort.map(think),
        "options": sampling,
        "truncate": false,
        "shift": false,
        "stream": request.streams,
    })))
}

pub fn read(reply: &Value) -> Completion {
    let message = &reply["message"];
    let reason = &reply["done_reason"];
    let finish = match text(reason) {
        "stop" if reply["done"] == true => Finish::Done,
        "length" => Finish::Truncated,
        _ => unknown_ending(reason),
    };
    let call = |call: &Value| ToolCall::new(&call["id"], &call["function"]["name"], &call["function"]["arguments"]);
    let usage = Usage {
        input_tokens: count(&reply["prompt_eval_count"]),
        output_tokens: count(&reply["eval_count"]),
        ..Usage::default()
    };
    Completion {
        text: text(&message["content"]).to_owned(),
        calls: list(&message["tool_calls"]).iter().map(call).collect(),
        native: message.clone(),
        finish,
        facts: ReplyFacts { id: None, model: owned(&reply["model"]), finish_reason: owned(reason), usage },
    }
}

pub fn fold(reply: &mut Value, mut event: Value) -> Progress {
    let progress = Progress { text: text(&event["message"]["content"]).to_owned(), is_end: event["done"] == true };
    let mut calls = field(field(&mut event, "message"), "tool_calls").take();
    merge(reply, event, &["content", "thinking"]);
    items(field(field(reply, "message"), "tool_calls")).append(items(&mut calls));
    progress
}
