//! A run's calls to models. Each request repeats the conversation so far, so only its difference from the request before
//! it is stored.

use std::collections::HashMap;

use quorate_plan::Plan;
use quorate_wire::{Body, Data, Instance, Key, ModelReply, ModelRequest, Part, Run, Slot};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

/// A child sees its parent's data, so it keeps no transcripts if an ancestor keeps none.
pub fn are_kept(plan: &Plan, run: &Run) -> bool {
    !plan.omits_transcripts && !run.parent.as_ref().is_some_and(|parent| parent.omits_transcripts())
}

/// Who calls a model within a step. Each has a chain of requests of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::AsRefStr)]
#[strum(serialize_all = "lowercase")]
pub enum Purpose {
    Agent,
    Guard,
    Memory,
    Knowledge,
}

/// The last request of a chain.
#[derive(Default)]
pub struct Chain {
    length: u32,
    body: String,
}

fn common_length<'a>(one: impl Iterator<Item = &'a u8>, other: impl Iterator<Item = &'a u8>) -> usize {
    one.zip(other).take_while(|(a, b)| a == b).count()
}

impl Chain {
    pub fn next_slot(&self, purpose: Purpose) -> Slot {
        Slot::of_try(purpose.as_ref(), self.length + 1)
    }

    /// The record of the next body, with only its difference filled in.
    pub fn difference(&self, body: &str) -> ModelRequest {
        let old = self.body.as_bytes();
        // It is cut at quotes, so that an attachment stays in one piece and is stored once.
        let same_start = &body.as_bytes()[..common_length(old.iter(), body.as_bytes().iter())];
        let kept_start = same_start.iter().rposition(|byte| *byte == b'"').unwrap_or(0);
        let rest = &body.as_bytes()[kept_start..];
        let same_end = &rest[rest.len() - common_length(old[kept_start..].iter().rev(), rest.iter().rev())..];
        let kept_end = same_end.iter().position(|byte| *byte == b'"').map_or(0, |quote| same_end.len() - quote);
        ModelRequest {
            kept_start: kept_start as u64,
            changed: Data::new(body[kept_start..body.len() - kept_end].into()),
            kept_end: kept_end as u64,
            ..ModelRequest::default()
        }
    }

    pub fn advance(&mut self, request: &ModelRequest) {
        let start = self.body.get(..request.kept_start as usize).unwrap_or_default();
        let end = self.body.get(self.body.len().saturating_sub(request.kept_end as usize)..).unwrap_or_default();
        self.body = [start, request.changed.value().as_str().unwrap_or_default(), end].concat();
        self.length += 1;
    }
}

pub struct ModelCall<'a> {
    pub step: &'a Instance,
    pub slot: &'a Slot,
    pub request: &'a ModelRequest,
    /// The whole body of the request.
    pub body: String,
    pub reply: Option<&'a ModelReply>,
}

/// In the order in which they were made. Each body is put together only when its call is reached.
pub fn model_calls(records: &[(Key, Body)]) -> impl Iterator<Item = ModelCall<'_>> {
    let mut replies = HashMap::new();
    for record in records {
        if let (Key::Part(Part::Reply, step, slot), Body::ModelReply(reply)) = record {
            replies.insert((step, slot), reply);
        }
    }
    let mut chains = HashMap::<(&Instance, &str), Chain>::new();
    records.iter().filter_map(move |record| {
        let (Key::Part(_, step, slot), Body::ModelRequest(request)) = record else { return None };
        if request.is_bare() {
            return None;
        }
        let chain = chains.entry((step, slot.call_and_try()?.0)).or_default();
        chain.advance(request);
        Some(ModelCall { step, slot, request, body: chain.body.clone(), reply: replies.get(&(step, slot)).copied() })
    })
}

/// A message of a request, for a person to read.
#[derive(Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = ModelMessage)]
pub struct PlainMessage {
    /// Such as `system`, `user`, `assistant` or `tool`.
    pub role: String,
    pub text: String,
}

/// The messages of a body in any of the providers' protocols. Thoughts are left out, and files are only named.
pub fn plain_messages(body: &Value) -> Vec<PlainMessage> {
    let system = ["system", "instructions", "systemInstruction"].iter().filter_map(|name| body.get(name));
    let mut messages: Vec<PlainMessage> =
        system.map(|it| PlainMessage { role: "system".to_owned(), text: plain_text(it) }).collect();
    let conversation = ["messages", "input", "contents", "content"].iter().find_map(|name| body.get(name));
    for message in conversation.into_iter().flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice))
    {
        let is_result = message["type"] == "function_call_output"
            || message["content"][0]["type"] == "tool_result"
            || message["parts"][0].get("functionResponse").is_some();
        let role = match message["role"].as_str() {
            _ if is_result => "tool",
            Some("model") => "assistant",
            Some(role) => role,
            None if message.get("type").is_some() => "assistant",
            None => "user",
        };
        if message["type"] != "reasoning" {
            messages.push(PlainMessage { role: role.to_owned(), text: plain_text(message) });
        }
    }
    messages
}

fn plain_text(value: &Value) -> String {
    const FILES: [&str; 6] = ["image_url", "file", "file_data", "source", "inlineData", "images"];
    const INNER: [&str; 9] = [
        "text",
        "content",
        "parts",
        "tool_calls",
        "function",
        "functionCall",
        "functionResponse",
        "response",
        "output",
    ];
    let lines = |parts: Vec<String>| parts.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join("\n");
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => lines(items.iter().map(plain_text).collect()),
        Value::Object(fields) if value["thought"] != true => {
            let arguments = ["arguments", "input", "args"].iter().find_map(|name| fields.get(*name));
            if let Some((name, arguments)) = value["name"].as_str().zip(arguments) {
                return format!("{name}({})", arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned));
            }
            let file = FILES.iter().any(|name| fields.contains_key(*name)).then(|| "[a file]".to_owned());
            lines(file.into_iter().chain(INNER.iter().filter_map(|name| fields.get(*name)).map(plain_text)).collect())
        }
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    proptest::proptest! {
        #[test]
        fn every_body_comes_back_as_it_was(bodies in proptest::collection::vec("[\"aéè]{0,12}", 0..6)) {
            let mut chain = Chain::default();
            for body in bodies {
                chain.advance(&chain.difference(&body));
                proptest::prop_assert_eq!(&chain.body, &body);
            }
        }
    }

    #[test]
    fn a_longer_conversation_stores_only_its_new_messages() {
        let body = |count| json!({"model": "m", "messages": vec!["word ".repeat(20); count], "tools": "t".repeat(999)});
        let mut chain = Chain::default();
        chain.advance(&chain.difference(&body(50).to_string()));
        assert!(chain.difference(&body(51).to_string()).changed.json().len() < 120);
    }
}
