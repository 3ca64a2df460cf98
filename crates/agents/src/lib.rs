//! Doing one attempt of a step: asking a model, running a transform, or answering from a stub.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod agent;
mod model;
mod stubs;
mod transform;

use async_trait::async_trait;
use quorate_wire::{Error, Usage};
use serde_json::Value;

pub use model::{Model, ModelSettings, Models, install_tls};
pub use stubs::{Stub, Stubs};
pub use transform::transform;

/// What came of an attempt.
#[derive(Debug)]
pub struct Reply {
    pub output: Result<Value, Error>,
    /// The least that a provider asked us to wait.
    pub retry_after_ms: Option<u64>,
    /// Of every call that was made, the ones that failed included.
    pub usage: Usage,
    pub model: Option<String>,
}

impl From<Result<Value, Error>> for Reply {
    fn from(output: Result<Value, Error>) -> Self {
        Self { output, retry_after_ms: None, usage: Usage::default(), model: None }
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

/// Stands before every call to a model. A worker puts its limits and its breaker here.
#[async_trait]
pub trait Gate: Sync {
    /// Waits until the model may be called. If there is another model to turn to, it does not wait out an outage.
    async fn enter<'a>(&'a self, model: &'a Model, has_fallback: bool) -> Option<Box<dyn Pass + 'a>>;
}

#[async_trait]
pub trait Pass: Send {
    /// Returns whether the failure was an outage's, so that the call is to be made again without spending an attempt.
    async fn leave(self: Box<Self>, health: Health, retry_after_ms: Option<u64>) -> bool;
}
