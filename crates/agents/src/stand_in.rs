//! The seam at which a simulation takes the place of providers and tools. All that lies around a call stays real.

use std::sync::Arc;

use async_trait::async_trait;
use genai::chat::ToolCall;
use quorate_plan::{Agent, Tool};
use quorate_wire::{Error, Instance, Usage};
use serde_json::Value;

use crate::model::Said;
use crate::{Estimate, Sent};

pub enum Saying {
    Text(String),
    Call { tool: String, arguments: Value },
}

/// The models return what they used, out of the `most` that they could.
#[async_trait]
pub trait StandIn: Send + Sync {
    async fn say(&self, agent: &Agent, most: Estimate) -> (Result<Saying, Error>, Estimate);
    async fn embed(&self, most: Estimate) -> (Vec<f32>, Estimate);
    /// `call` is the step that the call is of, and its id within that step.
    async fn send(&self, call: (Instance, String), tool: &Arc<Tool>, arguments: &Value, key: &str) -> Sent;
}

impl From<Saying> for Said {
    fn from(saying: Saying) -> Self {
        match saying {
            Saying::Text(text) => Self::Text(text),
            Saying::Call { tool, arguments } => Self::Calls(vec![ToolCall {
                call_id: tool.clone(),
                fn_name: tool,
                fn_arguments: arguments,
                thought_signatures: None,
            }]),
        }
    }
}

/// The call counts from its start, as a real one does.
pub(crate) async fn counted<T>(call: impl Future<Output = (T, Estimate)>, usage: &mut Usage) -> T {
    usage.model_calls += 1;
    let (answer, used) = call.await;
    *usage += Usage { input_tokens: used.input, output_tokens: used.output, ..Usage::default() };
    answer
}
