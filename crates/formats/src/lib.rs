//! Readers of users' files. Contracts compile to a [`quorate_plan::Plan`]; record files become inputs.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod contract;
mod family;
mod fault;
mod records;
mod rewrite;
mod source;

pub use contract::{Deeds, Reading, Strictness, ToolCall, contract_schema, promote, read_contract};
pub use family::{Family, find_contracts, read_family};
pub use fault::{Code, Fault, Severity};
pub use records::{MAX_RECORD_FILE_BYTES, Record, read_delimited, read_records, write_csv};
pub use source::Source;
