//! The `quorate` command, for a program that adds steps of its own to it. `examples/own_worker.rs` is one.

mod command;
mod estimate;
mod export;
mod failure;
mod files;
mod fleet;
mod folders;
mod help;
mod inputs;
mod knowledge;
mod local;
mod output;
mod promote;
mod settings;
mod streaming;
mod transcript;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;

use command::{Arguments, Context};
use quorate_agents::{CallContext, FunctionFailure, NativeFunction};
use rustix::process::{Resource, Rlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Every command of `quorate`, with functions that its workers offer to contracts.
#[derive(Default)]
pub struct Program {
    functions: BTreeMap<String, NativeFunction>,
}

/// What a function is called with.
#[non_exhaustive]
pub struct Call<Input> {
    pub input: Input,
    /// Given to a tool that is declared `idempotent`. It is the same for every try of one call.
    pub idempotency_key: Option<String>,
    pub correlation_id: String,
    /// A W3C trace context, for whatever the function calls.
    pub traceparent: String,
}

/// Why a function has no output. By default it is not retried, and a write may have been made.
#[derive(Debug, thiserror::Error)]
#[error("{}: {}", .0.code, .0.message)]
pub struct StepError(FunctionFailure);

impl StepError {
    /// The code is letters, digits, `-` and `_`.
    pub fn new(code: &str, message: impl ToString) -> Self {
        Self(FunctionFailure { code: code.to_owned(), message: message.to_string(), retry: false, refused: false })
    }

    /// Another attempt may succeed.
    pub fn retry(self) -> Self {
        Self(FunctionFailure { retry: true, ..self.0 })
    }

    /// It is certain that nothing was done.
    pub fn refused(self) -> Self {
        Self(FunctionFailure { refused: true, ..self.0 })
    }
}

impl Program {
    pub fn new() -> Self {
        Self::default()
    }

    /// Registers a function for tools and roles that name it in `function`. It runs on Tokio, and is dropped if its call
    /// times out or is cancelled.
    pub fn function<Input, Output, Answer>(
        mut self,
        name: &str,
        function: impl Fn(Call<Input>) -> Answer + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned + Send,
        Output: Serialize,
        Answer: Future<Output = Result<Output, StepError>> + Send,
    {
        let function = Arc::new(function);
        let untyped: NativeFunction = Arc::new(move |input, CallContext { key, correlation_id, traceparent }| {
            let function = function.clone();
            Box::pin(async move {
                let input = serde_json::from_value(input)
                    .map_err(|error| StepError::new("ARGUMENTS_INVALID", error).refused().0)?;
                let output = function(Call { input, idempotency_key: key, correlation_id, traceparent })
                    .await
                    .map_err(|error| error.0)?;
                serde_json::to_value(output).map_err(|error| StepError::new("OUTPUT_INVALID", error).0)
            })
        });
        self.functions.insert(name.to_owned(), untyped);
        self
    }

    /// Reads the command line, and does what it says. It starts a Tokio runtime of its own. To read a document, it starts
    /// the program again, so call it before anything that must happen only once.
    pub fn main(self) -> ExitCode {
        if let Some(status) = quorate_data::serve_as_parser() {
            return status;
        }
        // Each call in flight holds a socket, and many systems start a process with room for only 1,024.
        let files = rustix::process::getrlimit(Resource::Nofile);
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        // A build without optimisation needs more than the default for an agent's call to a tool. Only what is used is mapped.
        let tokio = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_stack_size(16 << 20)
            .build()
            .expect("the system can start threads");
        let status = tokio.block_on(command::execute(self.functions)).unwrap_or_else(|failure| failure.report());
        tokio.shutdown_background();
        status
    }
}
