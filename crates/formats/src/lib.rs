//! Readers of workflow files. Every format compiles to a [`quorate_plan::Plan`].
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod agent_actions;
mod arcflow;
mod build;
mod contract;
mod family;
mod fault;
mod project;
mod report;
mod rewrite;
mod source;

pub use arcflow::read_arcflow;
pub use build::{as_name, workflow_id_of};
pub use contract::{
    Choice, ChosenCall, Declarations, DoneStep, Reading, Strictness, contract_schema, promote, read_contract,
};
pub use family::{Family, find_contracts, read_family};
pub use fault::{Fault, FaultCode, Severity};
pub use project::{Project, Vendor};
pub use source::Source;
