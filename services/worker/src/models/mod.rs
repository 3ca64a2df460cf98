//! Asking agents.

mod access;
mod breaker;
mod calls;
mod function;
mod memory;
mod toolbox;
mod transcript;

pub(crate) use access::MadeCall;
pub(crate) use breaker::Breakers;
pub(crate) use calls::ModelCalls;
pub(crate) use memory::AgentMemory;
pub(crate) use toolbox::AgentTools;
pub(crate) use transcript::Transcript;
