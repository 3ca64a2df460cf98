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
    Model(ModelExchange<'a>),
    /// With the key of the try's intent.
    Tool(&'a str, &'a Key),
}

pub struct ModelExchange<'a> {
    /// As `provider/model`.
    pub name: &'a str,
    pub url: &'a str,
    pub embeds: bool,
    pub usage: Usage,
    pub reply_id: Option<&'a str>,
    /// As the reply names it.
    pub replying_model: Option<&'a str>,
    pub finish_reason: Option<&'a str>,
    /// The request's body and the model's text, unless the contract keeps no transcripts.
    pub content: Option<(&'a str, &'a str)>,
}
