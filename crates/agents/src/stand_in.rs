//! The seam at which a simulation takes the place of providers and tools. All that lies around a call stays real.

use std::sync::Arc;

use async_trait::async_trait;
use quorate_plan::{Agent, Tool};
use quorate_wire::{Error, Instance};
use serde_json::Value;

use crate::model::{Completion, ToolCall};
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

impl From<Saying> for Completion {
    fn from(saying: Saying) -> Self {
        match saying {
            Saying::Text(text) => Self { text, ..Self::default() },
            Saying::Call { tool, arguments } => {
                Self { calls: vec![ToolCall { id: tool.clone(), name: tool, arguments }], ..Self::default() }
            }
        }
    }
}
