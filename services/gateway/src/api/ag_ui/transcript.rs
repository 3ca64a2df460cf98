//! The events of one AG-UI run, and the messages that its client holds after them.

use std::collections::BTreeMap;

use quorate_flow::conversation::reply_text;
use quorate_flow::streaming::{Change, TextEvent};
use quorate_runtime::ShownWait;
use quorate_wire::{Status, Wait, WaitId, WaitKind, timestamp};
use serde_json::{Value, json};

const PROTOCOL_VERSION: &str = "1.0";

pub struct Transcript {
    thread_id: String,
    run_id: String,
    messages: Vec<Value>,
    /// By step: the id of the message that it is writing, and its text so far.
    drafts: BTreeMap<String, (String, String)>,
    last_text: Option<String>,
    unsent: Vec<Value>,
    is_finished: bool,
}

fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

pub fn run_error(message: &str, code: &str) -> Value {
    json!({"type": "RUN_ERROR", "message": message, "code": code})
}

pub fn interrupt(id: &WaitId, wait: &Wait) -> Value {
    let mut interrupt = json!({"id": id.to_string(), "message": wait.reason});
    if wait.kind() == WaitKind::Question {
        let schema = wait.form.iter().flat_map(|form| &form.schemas).next();
        interrupt["reason"] = "input_required".into();
        interrupt["responseSchema"] = schema.map_or(json!({}), |schema| schema.value().clone());
    } else {
        let properties = json!({"approved": {"type": "boolean"}, "reason": {"type": "string"}, "data": {}});
        interrupt["reason"] = "confirmation".into();
        interrupt["responseSchema"] = json!({"type": "object", "required": ["approved"], "properties": properties});
        interrupt["metadata"] = json!({"quorate": ShownWait::of(id, wait)});
    }
    if let Some(deadline_ms) = wait.deadline_ms() {
        interrupt["expiresAt"] = timestamp(deadline_ms).into();
    }
    interrupt
}

impl Transcript {
    pub fn new(thread_id: String, run_id: String, messages: Vec<Value>) -> Self {
        let started =
            json!({"type": "RUN_STARTED", "threadId": thread_id, "runId": run_id, "protocolVersion": PROTOCOL_VERSION});
        Self {
            thread_id,
            run_id,
            messages,
            drafts: BTreeMap::new(),
            last_text: None,
            unsent: vec![started],
            is_finished: false,
        }
    }

    pub fn keep_only_first(&mut self, count: usize) {
        if count < self.messages.len() {
            self.messages.truncate(count);
            self.unsent.push(json!({"type": "MESSAGES_SNAPSHOT", "messages": self.messages}));
        }
    }

    pub fn take_events(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.unsent)
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub fn add_text(&mut self, TextEvent { step, change, .. }: TextEvent) {
        match change {
            Change::Reset => self.take_back(&step),
            Change::Delta { text } => self.write(&step, &text),
            Change::End { .. } => self.keep(&step),
        }
    }

    fn write(&mut self, step: &str, more: &str) {
        let (id, text) = self.drafts.entry(step.to_owned()).or_insert_with(|| {
            let id = new_id();
            self.unsent.push(json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}));
            (id, String::new())
        });
        *text += more;
        self.unsent.push(json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": more}));
    }

    fn keep(&mut self, step: &str) {
        let Some((id, text)) = self.drafts.remove(step) else { return };
        self.unsent.push(json!({"type": "TEXT_MESSAGE_END", "messageId": id}));
        self.messages.push(json!({"id": id, "role": "assistant", "content": text}));
        self.last_text = Some(text);
    }

    /// Only a snapshot can take a message from a client.
    fn take_back(&mut self, step: &str) {
        let Some((id, _)) = self.drafts.remove(step) else { return };
        self.unsent.push(json!({"type": "TEXT_MESSAGE_END", "messageId": id}));
        let drafts = self.drafts.values().map(|(id, text)| json!({"id": id, "role": "assistant", "content": text}));
        let messages: Vec<Value> = self.messages.iter().cloned().chain(drafts).collect();
        self.unsent.push(json!({"type": "MESSAGES_SNAPSHOT", "messages": messages}));
    }

    fn say(&mut self, text: &str) {
        if !text.is_empty() && self.last_text.as_deref() != Some(text) {
            self.write("", text);
            self.keep("");
        }
    }

    pub fn add_call(&mut self, id: &str, tool: &str, arguments: &Value, result: &Value) {
        let message_id = new_id();
        let result_id = new_id();
        let arguments = arguments.to_string();
        let result = result.to_string();
        self.unsent.extend([
            json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": tool, "parentMessageId": message_id}),
            json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments}),
            json!({"type": "TOOL_CALL_END", "toolCallId": id}),
            json!({"type": "TOOL_CALL_RESULT", "messageId": result_id, "toolCallId": id, "content": result, "role": "tool"}),
        ]);
        let call = json!({"id": id, "type": "function", "function": {"name": tool, "arguments": arguments}});
        self.messages.push(json!({"id": message_id, "role": "assistant", "toolCalls": [call]}));
        self.messages.push(json!({"id": result_id, "role": "tool", "toolCallId": id, "content": result}));
    }

    fn take_back_all(&mut self) {
        for step in self.drafts.keys().cloned().collect::<Vec<_>>() {
            self.take_back(&step);
        }
    }

    fn finish(&mut self, outcome: Value, result: &Value) {
        let mut event =
            json!({"type": "RUN_FINISHED", "threadId": self.thread_id, "runId": self.run_id, "outcome": outcome});
        if !result.is_null() {
            event["result"] = result.clone();
        }
        self.unsent.push(event);
        self.is_finished = true;
    }

    /// A question is a message too, for a client that only shows those.
    pub fn interrupt(&mut self, interrupt: Value, question: Option<&str>) {
        self.take_back_all();
        self.say(question.unwrap_or_default());
        self.finish(json!({"type": "interrupt", "interrupts": [interrupt]}), &Value::Null);
    }

    pub fn end(&mut self, envelope: &Value, status: Status) {
        self.take_back_all();
        if status.has_result() {
            let result = &envelope["result"];
            if !result.is_null() && self.last_text != Some(result.to_string()) {
                self.say(&reply_text(result));
            }
            return self.finish(json!({"type": "success"}), result);
        }
        if status == Status::Cancelled {
            return self.finish(json!({"type": "cancelled"}), &Value::Null);
        }
        let error = &envelope["errors"][0];
        let message =
            error["message"].as_str().map_or_else(|| format!("the run ended as {}", status.name()), str::to_owned);
        self.unsent.push(run_error(&message, error["code"].as_str().unwrap_or_default()));
        self.is_finished = true;
    }
}
