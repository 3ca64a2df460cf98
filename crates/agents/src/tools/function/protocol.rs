//! The lines of JSON that a worker and a process of functions exchange.

use std::collections::{BTreeMap, BTreeSet};

use quorate_plan::Convention;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::tools::CallContext;

pub(super) const PROTOCOL: u32 = 1;

#[derive(Deserialize)]
pub(in crate::tools) struct Greeting {
    pub protocol: u32,
    pub functions: BTreeSet<String>,
    /// Those of which it can take many calls at once.
    #[serde(default)]
    pub concurrent: BTreeSet<String>,
    #[serde(default)]
    pub descriptions: BTreeMap<String, Description>,
}

/// What a model is told of a function, where the contract says nothing.
#[derive(Clone, Default, Deserialize)]
pub(in crate::tools) struct Description {
    pub description: Option<String>,
    pub input_schema: Option<Value>,
}

#[derive(Serialize)]
pub(super) struct Request<'a> {
    /// Only in a process that takes many calls at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    pub function: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub convention: Option<Convention>,
    pub input: &'a Value,
    #[serde(flatten)]
    pub context: &'a CallContext,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub takes_reports: bool,
}

/// It is the call's answer, unless it is a report.
#[derive(Deserialize)]
pub(super) struct Line {
    pub id: Option<Value>,
    pub report: Option<Report>,
    #[serde(default)]
    pub output: Value,
    pub error: Option<FunctionFailure>,
}

/// What a role's function tells while it works.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Report {
    Text(String),
    Usage(ReportedCall),
}

/// One call that it has made to a model.
#[derive(Debug, Deserialize)]
pub struct ReportedCall {
    pub model: Option<String>,
    #[serde(default)]
    pub input_tokens: u32,
    #[serde(default)]
    pub output_tokens: u32,
    pub cost: Option<f64>,
}

#[derive(Debug, Deserialize)]
pub struct FunctionFailure {
    /// The function's own word. It is passed on to be read, and says nothing of what became of the call.
    pub code: String,
    pub message: String,
    #[serde(default)]
    pub retry: bool,
    /// The function says that it did nothing.
    #[serde(default)]
    pub refused: bool,
}
