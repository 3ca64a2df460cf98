//! What telemetry is told. Only the writer who wins tells of a record, so nothing is counted twice.

use quorate_wire::{Body, Instance, Key, Run, Usage};

pub trait Observer: Send + Sync {
    fn committed(&self, run: &Run, key: &Key, record: &Body);
    fn called(&self, call: OutsideCall);
}

/// One call to a model or a tool, which has just ended.
pub struct OutsideCall<'a> {
    pub run: &'a Run,
    pub step: &'a Instance,
    pub attempt: u32,
    pub callee: Callee<'a>,
    pub started_at_ms: u64,
    pub error_code: Option<&'a str>,
}

pub enum Callee<'a> {
    /// `name` is `provider/model`.
    Model {
        name: &'a str,
        embeds: bool,
        usage: Usage,
    },
    Tool(&'a str),
}
