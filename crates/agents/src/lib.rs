//! Doing one attempt of a step: asking a model, running a transform, or answering from a stub.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod agent;
mod answer;
mod attachment;
mod call;
mod model;
mod prompt;
mod stand_in;
mod stubs;
mod thoughts;
mod tools;
mod transform;
mod turns;

use async_trait::async_trait;
use quorate_plan::{Schema, Tool};
use quorate_wire::{Error, Usage};
use serde_json::Value;

pub use model::{
    BatchApi, BatchCall, BatchProvider, BatchReply, BatchState, Listed, Model, ModelSettings, Models, NotCreated,
    Outgoing, RealProvider, ReplyFacts, install_tls,
};
pub use prompt::prompt;
pub use stand_in::{Saying, StandIn};
pub use stubs::{Stub, Stubs};
pub use tools::{
    CallContext, FunctionFailure, FunctionHost, McpServer, NativeFunction, PreparedCall, Report, ReportedCall, Sent,
    ToolSettings, Tools,
};
pub use transform::{extract_text, transform};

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
    /// A person did not allow it, and the run goes on without it.
    Rejected(Error),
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
            ToolReply::Rejected(_) => Ok(Value::Null).into(),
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

impl Estimate {
    pub fn as_usage(self) -> Usage {
        Usage { input_tokens: self.input, output_tokens: self.output, ..Usage::default() }
    }
}

/// What a call to a model has shown.
pub struct Called {
    pub health: Health,
    pub retry_after_ms: Option<u64>,
    pub error: Option<Error>,
    pub facts: ReplyFacts,
    /// `false` if it may have been billed, and the provider did not say for how much.
    pub knows_tokens: bool,
    pub status: Option<u16>,
    /// As much as came.
    pub body: Vec<u8>,
    /// What the model wrote there.
    pub text: String,
}

/// Takes the text of an answer as it comes.
pub trait TextSink: Sync {
    /// What came so far is not the answer.
    fn restart(&self);
    fn push(&self, text: &str);
}

/// Stands before every call to a model. A worker puts its limits, its breaker and the run's budget here.
///
/// `Stop` ends the attempt for a reason of the worker's own. Nothing in this crate can look into it or get over it.
#[async_trait]
pub trait ModelAccess<Stop>: Sync {
    fn stand_in(&self) -> Option<&dyn StandIn>;
    /// With one, answers are streamed.
    fn text_sink(&self) -> Option<&dyn TextSink>;
    /// Whether every answer must have a cap on its length.
    fn needs_cap(&self) -> bool;
    /// Waits until the model may be called. If there is another model to turn to, it does not wait out an outage.
    async fn permit<'a>(
        &'a self,
        model: &'a Model,
        outgoing: &'a Outgoing,
        has_fallback: bool,
    ) -> Result<Option<Box<dyn CallPermit<Stop> + 'a>>, Stop>;
}

/// Leave for one call to a model.
#[async_trait]
pub trait CallPermit<Stop>: Send {
    /// For a call that has been made already, in a batch.
    fn batch_reply(&self) -> Option<BatchReply>;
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
    /// The earlier turns of the run's conversation, oldest first.
    pub history: Vec<Earlier>,
    /// What the role or the person who handed over has to say.
    pub handoff_note: Option<String>,
    /// What the role's search has found.
    pub passages: Option<Vec<Value>>,
}

pub enum Earlier {
    User(String),
    Assistant(String),
    Call { tool: String, arguments: Value, result: Value },
}
