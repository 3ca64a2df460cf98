//! What a model is asked and what it answers, in no provider's words.

use quorate_plan::{Effort, Sampling};
use quorate_wire::Usage;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::attachment::Content;

#[derive(Clone)]
pub(crate) struct Request<'a> {
    pub system: String,
    pub messages: Vec<Message>,
    pub tools: Vec<OfferedTool>,
    /// For the provider to hold the answer to.
    pub schema: Option<&'a Value>,
    /// The schema names only the fields that a pattern reads, and the answer is to have others too.
    pub is_schema_partial: bool,
    /// The start of the answer, for the model to go on from.
    pub prefill: Option<String>,
    pub max_tokens: Option<u32>,
    /// A budget must know what the call can cost.
    pub needs_cap: bool,
    pub temperature: Option<f64>,
    pub sampling: Sampling,
    pub effort: Option<Effort>,
    pub streams: bool,
}

#[derive(Clone)]
pub(crate) enum Message {
    User(Content),
    Assistant(String),
    /// With one result for each of its calls.
    Turn(ToolTurn, Vec<Content>),
}

#[derive(Clone)]
pub(crate) struct OfferedTool {
    pub name: String,
    pub description: String,
    pub parameters: Value,
}

/// A reply that asks for tools, as the journal keeps it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ToolTurn {
    pub calls: Vec<ToolCall>,
    pub text: String,
    /// The reply in its provider's own form, with its thoughts and signatures.
    pub native: Option<Value>,
    /// The one model that may be given `native`.
    pub author: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ToolCall {
    pub id: String,
    pub name: String,
    /// What the model wrote, as text, if that is not JSON.
    pub arguments: Value,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) enum Finish {
    #[default]
    Done,
    Truncated,
    Refused(String),
    /// Any ending that is not known to be good.
    Broken(String),
}

/// One reply of a model.
#[derive(Default)]
pub(crate) struct Completion {
    pub text: String,
    pub calls: Vec<ToolCall>,
    pub native: Value,
    pub finish: Finish,
    pub facts: ReplyFacts,
}

/// What a provider says about its reply.
#[derive(Clone, Default)]
pub struct ReplyFacts {
    pub id: Option<String>,
    pub model: Option<String>,
    pub finish_reason: Option<String>,
    /// Only its tokens are set.
    pub usage: Usage,
}

impl Request<'_> {
    /// A token is at least a byte. The rest is room for what providers put around messages and tools.
    pub fn most_input_tokens(&self) -> u64 {
        let of_message = |message: &Message| match message {
            Message::User(content) => content.most_tokens(),
            Message::Assistant(text) => text.len(),
            Message::Turn(turn, results) => {
                turn.most_tokens() + results.iter().map(Content::most_tokens).sum::<usize>()
            }
        };
        let of_tool = |tool: &OfferedTool| tool.name.len() + tool.description.len() + tool.parameters.to_string().len();
        let messages: usize = self.messages.iter().map(|message| of_message(message) + 16).sum();
        let tools: usize = self.tools.iter().map(|tool| of_tool(tool) + 512).sum();
        let schema = self.schema.map_or(0, |schema| schema.to_string().len());
        (self.system.len() + messages + tools + schema + 64) as u64
    }
}

impl ToolTurn {
    /// A turn of format 1 is the list of its calls.
    pub fn read(recorded: Value) -> Self {
        if recorded.is_array() {
            return Self { calls: Vec::deserialize(recorded).unwrap_or_default(), ..Self::default() };
        }
        Self::deserialize(recorded).unwrap_or_default()
    }

    /// Gives each call an id that every provider takes, unless it has one that is new to the conversation.
    pub fn make_ids_distinct(&mut self, turn_number: u32, mut is_new: impl FnMut(&str) -> bool) {
        for (index, call) in self.calls.iter_mut().enumerate() {
            if call.id.is_empty() || !is_new(&call.id) {
                // Mistral takes nine letters or digits, and nothing else.
                call.id = format!("q{turn_number:04}{index:04}");
            }
        }
    }

    /// Takes out what only its author can read.
    pub fn for_another_model(&mut self, turn_number: u32) {
        self.native = None;
        self.make_ids_distinct(turn_number, |_| false);
    }

    fn most_tokens(&self) -> usize {
        let of_call = |call: &ToolCall| call.name.len() + call.arguments.to_string().len() + 64;
        let thoughts = self.native.as_ref().map_or(0, |native| native.to_string().len());
        thoughts.max(self.text.len() + self.calls.iter().map(of_call).sum::<usize>())
    }
}

impl ToolCall {
    /// `arguments` is a value, or JSON text. Models leave it out or empty for a tool that takes none.
    pub fn new(id: &Value, name: &Value, arguments: &Value) -> Self {
        let arguments = match arguments {
            Value::String(text) if text.trim().is_empty() => Value::Null,
            Value::String(text) => quorate_plan::parse_json(text).unwrap_or_else(|_| arguments.clone()),
            value => value.clone(),
        };
        Self {
            id: id.as_str().unwrap_or_default().to_owned(),
            name: name.as_str().unwrap_or_default().to_owned(),
            arguments: if arguments.is_null() { serde_json::json!({}) } else { arguments },
        }
    }

    /// Providers refuse a conversation in which arguments are no object. The call's result tells the model of them.
    pub fn arguments_to_send(&self) -> Value {
        if self.arguments.is_object() { self.arguments.clone() } else { serde_json::json!({}) }
    }
}
