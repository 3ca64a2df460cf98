//! Gemini's `generateContent`.

use quorate_plan::Effort;
use quorate_wire::Usage;
use serde_json::{Value, json};

use super::json::{
    compact, count, count_if_any, field, fields, first, items, list, overlay, owned, text, unknown_ending,
};
use super::{Options, Progress, schemas};
use crate::attachment::{Attachment, Content};
use crate::model::request::{Completion, Finish, Message, OfferedTool, ReplyFacts, Request, ToolCall, ToolTurn};

/// Gemini demands a signature on a call. This one, from its manual, marks a call that another model made.
const FOREIGN_SIGNATURE: &str = "skip_thought_signature_validator";

fn file(attachment: &Attachment) -> Value {
    json!({"inlineData": {"mimeType": attachment.media_type, "data": attachment.base64}})
}

/// A part without text is refused.
fn words(words: &str) -> Value {
    json!({"text": if words.is_empty() { " " } else { words }})
}

/// Its own parts go back as they came. Only a call that had an id gets one.
fn parts(turn: &ToolTurn) -> Vec<Value> {
    let Some(native) = &turn.native else {
        let call = |call: &ToolCall| json!({"functionCall": {"name": call.name, "args": call.arguments_to_send()}, "thoughtSignature": FOREIGN_SIGNATURE});
        return (!turn.text.is_empty())
            .then(|| words(&turn.text))
            .into_iter()
            .chain(turn.calls.iter().map(call))
            .collect();
    };
    let mut parts = list(native).to_vec();
    parts.retain(|part| *part != json!({"text": ""}));
    for (own, call) in parts.iter_mut().filter_map(|part| part.get_mut("functionCall")).zip(&turn.calls) {
        *field(own, "args") = call.arguments_to_send();
        if let Some(id) = own.get_mut("id") {
            *id = call.id.as_str().into();
        }
    }
    parts
}

fn turn(turn: &ToolTurn, results: &[Content]) -> [Value; 2] {
    let parts = parts(turn);
    let response = |(call, result): (&Value, &Content)| {
        let response = json!({"id": call["id"], "name": call["name"], "response": {"output": result.text}});
        json!({"functionResponse": compact(response)})
    };
    let responses = parts.iter().filter_map(|part| part.get("functionCall")).zip(results).map(response);
    let responses: Value = responses.chain(results.iter().flat_map(|result| &result.attachments).map(file)).collect();
    [json!({"role": "model", "parts": parts}), json!({"role": "user", "parts": responses})]
}

fn tool(tool: &OfferedTool) -> Value {
    let parameters = schemas::for_gemini(&schemas::parameters(&tool.parameters));
    json!({"name": tool.name, "description": tool.description, "parametersJsonSchema": parameters})
}

fn thinking(options: &Options) -> Option<Value> {
    match (options.effort, options.thinking_tokens) {
        (Some(Effort::None), _) => Some(json!({"thinkingBudget": 0})),
        (_, Some(tokens)) => Some(json!({"thinkingBudget": tokens})),
        (Some(effort), None) => Some(json!({"thinkingLevel": text(&json!(effort.min(Effort::Xhigh))).to_uppercase()})),
        (None, None) => None,
    }
}

pub fn body(request: &Request, options: &Options) -> Value {
    let mut contents = Vec::new();
    for message in &request.messages {
        match message {
            Message::User(it) => {
                let parts: Value = it.attachments.iter().map(file).chain([words(&it.text)]).collect();
                contents.push(json!({"role": "user", "parts": parts}));
            }
            Message::Assistant(it) => contents.push(json!({"role": "model", "parts": [words(it)]})),
            Message::Turn(it, results) => contents.extend(turn(it, results)),
        }
    }
    let declarations: Value = request.tools.iter().map(tool).collect();
    let config = compact(json!({
        "responseMimeType": options.schema.map(|_| "application/json"),
        "responseJsonSchema": options.schema.map(schemas::for_gemini),
        "maxOutputTokens": options.max_tokens,
        "temperature": options.temperature,
        "topP": options.top_p,
        "stopSequences": request.sampling.stop,
        "thinkingConfig": thinking(options),
    }));
    compact(json!({
        "systemInstruction": {"parts": [words(&request.system)]},
        "contents": contents,
        "tools": (!request.tools.is_empty()).then(|| json!([{"functionDeclarations": declarations}])),
        "generationConfig": config,
    }))
}

fn usage(usage: &Value) -> Usage {
    let input_tokens = count(&usage["promptTokenCount"]);
    let written = count(&usage["candidatesTokenCount"]) + count(&usage["thoughtsTokenCount"]);
    Usage {
        input_tokens,
        output_tokens: written.max(count(&usage["totalTokenCount"]).saturating_sub(input_tokens)),
        cached_input_tokens: count_if_any(&usage["cachedContentTokenCount"]),
        reasoning_tokens: count_if_any(&usage["thoughtsTokenCount"]),
        ..Usage::default()
    }
}

fn without_thoughts(parts: &Value) -> String {
    list(parts).iter().filter(|part| part["thought"] != true).map(|part| text(&part["text"])).collect()
}

pub fn read(reply: &Value) -> Completion {
    let candidate = &reply["candidates"][0];
    let parts = &candidate["content"]["parts"];
    let reason = &candidate["finishReason"];
    let finish = match text(reason) {
        _ if let Some(reason) = owned(&reply["promptFeedback"]["blockReason"]) => Finish::Refused(reason),
        "STOP" => Finish::Done,
        "MAX_TOKENS" => Finish::Truncated,
        filter @ ("SAFETY"
        | "RECITATION"
        | "LANGUAGE"
        | "BLOCKLIST"
        | "PROHIBITED_CONTENT"
        | "SPII"
        | "MODEL_ARMOR"
        | "IMAGE_SAFETY"
        | "IMAGE_PROHIBITED_CONTENT") => Finish::Refused(filter.to_owned()),
        _ => unknown_ending(reason),
    };
    let calls = list(parts).iter().filter_map(|part| part.get("functionCall"));
    Completion {
        text: without_thoughts(parts),
        calls: calls.map(|call| ToolCall::new(&call["id"], &call["name"], &call["args"])).collect(),
        native: parts.clone(),
        finish,
        facts: ReplyFacts {
            id: owned(&reply["responseId"]),
            model: owned(&reply["modelVersion"]),
            finish_reason: owned(reason),
            usage: usage(&reply["usageMetadata"]),
        },
    }
}

/// Each event is a reply of its own, with the next parts.
pub fn fold(reply: &mut Value, mut event: Value) -> Progress {
    let mut piece = first(field(&mut event, "candidates")).take();
    fields(&mut event).remove("candidates");
    overlay(reply, event);
    let mut parts = field(field(&mut piece, "content"), "parts").take();
    let progress = Progress { text: without_thoughts(&parts), is_end: false };
    let candidate = first(field(reply, "candidates"));
    overlay(candidate, piece);
    items(field(field(candidate, "content"), "parts")).append(items(&mut parts));
    progress
}
