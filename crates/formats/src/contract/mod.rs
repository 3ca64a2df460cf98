//! Workflow contracts: their syntax, their checks, and their compilation to a plan.

mod compile;
mod promote;
mod shape;
mod shorthand;
mod structure;
mod syntax;

use quorate_plan::{Plan, canonical, digest};
use serde_json::Value;

use crate::report::Report;
use crate::source::At;
use crate::{Fault, Severity, Source};
pub use promote::{Choice, ChosenCall, Declarations, DoneStep, promote};
pub use structure::contract_schema;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strictness {
    /// Only `workflow_id` and `execution_pattern` are needed. What else a release needs is a warning.
    Draft,
    Release,
}

pub struct Reading {
    /// Present when no fault is an error.
    pub plan: Option<Plan>,
    /// In the order of the file.
    pub faults: Vec<Fault>,
    /// The workflows that it calls, and where.
    pub(crate) children: Vec<(String, At)>,
}

pub fn read_contract(source: &Source, strictness: Strictness) -> Reading {
    let mut document: Value = match source.parse() {
        Ok(document) => document,
        Err(fault) => return Reading { plan: None, faults: vec![*fault], children: vec![] },
    };
    let source_digest = digest(canonical(&document));
    let mut report = Report::new(source, strictness);
    let compiled = structure::read(&mut document, &mut report)
        .map(|contract| compile::contract(&contract, &document, source_digest, &mut report));
    let faults = report.into_faults();
    let is_sound = faults.iter().all(|fault| fault.severity == Severity::Warning);
    let (plan, children) = compiled.unzip();
    Reading { plan: plan.filter(|_| is_sound).map(Plan::seal), faults, children: children.unwrap_or_default() }
}
