//! Doing one attempt of a step: asking a model, running a transform, or answering from a stub.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod agent;
mod answer;
mod model;
mod stand_in;
mod stubs;
mod tools;
mod transform;

use async_trait::async_trait;
use quorate_plan::{Schema, Tool};
use quorate_wire::{Error, Usage};
use serde_json::Value;

pub use agent::prompt;
pub use model::{Model, ModelSettings, Models, install_tls};
pub use stand_in::{Saying, StandIn};
pub use stubs::{Stub, Stubs};
pub use tools::{FunctionFailure, FunctionHost, McpServer, NativeFunction, PreparedCall, Sent, ToolSettings, Tools};
pub use transform::transform;

/// What came of an attempt.
#[derive(Debug)]
pub struct Reply {
    pub output: Result<Value, Error>,
    /// The least that a provider asked us to wait.
    pub retry_after_ms: Option<u64>,
    pub model: Option<String>,
}

impl From<Result<Value, Error>> for Reply {
    fn from(output: Result<Value, Error>) -> Self {
        Self { output, retry_after_ms: None, model: None }
    }
}

/// What came of a call to a tool.
#[derive(Debug)]
pub enum ToolReply {
    Done(Value),
    /// It was carried out, and its reply breaks the tool's schema.
    Unusable(Error),
    /// It is certain that nothing was written.
    NotMade {
        error: Error,
        retry_after_ms: Option<u64>,
    },
    /// A write may have been made all the same.
    MaybeMade {
        error: Error,
        retry_after_ms: Option<u64>,
    },
}

impl ToolReply {
    pub fn not_made(error: Error) -> Self {
        Self::NotMade { error, retry_after_ms: None }
    }
}

impl From<ToolReply> for Reply {
    fn from(reply: ToolReply) -> Self {
        match reply {
            ToolReply::Done(output) => Ok(output).into(),
            ToolReply::Unusable(error) => Err(error).into(),
            ToolReply::NotMade { error, retry_after_ms } | ToolReply::MaybeMade { error, retry_after_ms } => {
                Self { retry_after_ms, ..Err(error).into() }
            }
        }
    }
}

/// What a call has shown of its provider.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Up,
    /// It failed, and the request may be the cause.
    Failing,
    Down,
}

/// Tokens into a model and out of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub input: u64,
    pub output: u64,
}

/// What a call to a model has shown.
pub struct Called {
    pub health: Health,
    pub retry_after_ms: Option<u64>,
    /// `None` if it may have been billed, and the provider did not say for how much.
    pub tokens: Option<Estimate>,
    pub error_code: Option<String>,
    pub is_embedding: bool,
    /// `false` if it failed before there was a request.
    pub was_sent: bool,
}

impl Called {
    fn of<T>(answer: &Result<T, model::Failure>, used: Usage) -> Self {
        let failure = answer.as_ref().err();
        let tokens = Estimate { input: used.input_tokens, output: used.output_tokens };
        Self {
            health: failure.map_or(Health::Up, |failure| failure.health),
            is_embedding: false,
            was_sent: used.model_calls > 0,
            error_code: failure.map(|failure| failure.error.code.clone()),
            retry_after_ms: failure.and_then(|failure| failure.retry_after_ms),
            tokens: (tokens.input > 0 || failure.is_some_and(|failure| failure.is_free)).then_some(tokens),
        }
    }
}

/// Stands before every call to a model. A worker puts its limits, its breaker and the run's budget here.
///
/// `Stop` ends the attempt for a reason of the worker's own. Nothing in this crate can look into it or get over it.
#[async_trait]
pub trait ModelAccess<Stop>: Sync {
    fn stand_in(&self) -> Option<&dyn StandIn>;
    /// Whether every answer must have a cap on its length.
    fn needs_cap(&self) -> bool;
    /// Waits until the model may be called. If there is another model to turn to, it does not wait out an outage.
    async fn permit<'a>(
        &'a self,
        model: &'a Model,
        has_fallback: bool,
        most: Estimate,
    ) -> Result<Option<Box<dyn CallPermit<Stop> + 'a>>, Stop>;
}

/// Leave for one call to a model.
#[async_trait]
pub trait CallPermit<Stop>: Send {
    /// Returns whether the failure was an outage's, so that the call is to be made again without spending an attempt.
    async fn report(self: Box<Self>, called: Called) -> Result<bool, Stop>;
}

/// An agent's way to its tools. Turns and calls count from 1.
#[async_trait]
pub trait Toolbox<Stop>: Sync {
    async fn describe(&self, tool: &Tool) -> Result<(String, Schema), Error>;
    async fn recorded_turn(&self, number: u32) -> Result<Option<Value>, Stop>;
    /// Returns the turn that is stored, which may be another worker's.
    async fn record_turn(&self, number: u32, reply: Value) -> Result<Value, Stop>;
    async fn call(&self, tool: &std::sync::Arc<Tool>, call_id: u32, arguments: Value) -> Result<ToolReply, Stop>;
}

pub struct Exchange {
    pub prompt: String,
    pub answer: String,
}

#[derive(Default)]
pub struct Memories {
    /// Oldest first.
    pub latest: Vec<Exchange>,
    /// Closest first.
    pub related: Vec<Exchange>,
}
