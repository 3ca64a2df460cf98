//! The names under which a record is known from one command to the next.

use std::collections::HashMap;

use quorate_plan::{Plan, Step, canonical, digest};
use quorate_wire::{Data, RunId};

/// Which commands share their records.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// Every `run` of the workflow.
    Workflow,
    /// Only the test case of this name.
    Case(&'a str),
}

/// One record of a command.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordClaim {
    /// Made from its idempotency key or, if it has none, the same as `input_name`.
    pub name: RunId,
    /// Made from its input. It finds the record after an edit of the contract has changed its key.
    pub input_name: RunId,
    /// The id of its run, if no earlier one is kept.
    pub first_run: RunId,
}

/// All that one command claims.
pub struct RecordClaims {
    /// The workflow's id, and a case's name.
    pub scope: String,
    pub records: Vec<RecordClaim>,
    /// The children that have keys of their own. Those keys are known only as runs go on, so all are claimed.
    pub children: Vec<String>,
    /// How often each input has come, by its digest.
    counts: HashMap<String, u64>,
}

/// A child that calls others may write through them.
pub fn has_keyed_writes(plan: &Plan) -> bool {
    let writes = plan.steps().flat_map(Step::tools).any(|tool| tool.is_write());
    plan.idempotency_key.is_some() && (writes || plan.calls().next().is_some())
}

impl RecordClaims {
    pub fn none(scope: String) -> Self {
        Self { scope, records: Vec::new(), children: Vec::new(), counts: HashMap::new() }
    }

    /// With no record yet. The last of the plans is the workflow's own.
    pub fn of_workflow(plans: &[Plan], scope: Scope) -> Self {
        let (root, children) = plans.split_last().expect("a sound contract has a plan");
        match scope {
            Scope::Workflow => {
                let keyed = children.iter().filter(|child| has_keyed_writes(child));
                let children = keyed.map(|child| child.workflow.id.clone()).collect();
                Self { children, ..Self::none(root.workflow.id.clone()) }
            }
            Scope::Case(name) => Self::none(format!("{} {name}", root.workflow.id)),
        }
    }

    /// Equal inputs with a key are one record. Without a key each is a run of its own, so they are numbered.
    pub fn add(&mut self, input: &Data, keyed: Option<RunId>, first_run: RunId) {
        let input_digest = digest(canonical(input.value()));
        let mut number = 1;
        if keyed.is_none() {
            number = *self.counts.entry(input_digest.clone()).and_modify(|count| *count += 1).or_insert(1);
        }
        let input_name = RunId::derive("input", &self.scope, &format!("{input_digest} {number}"));
        let name = keyed.unwrap_or_else(|| input_name.clone());
        self.records.push(RecordClaim { name, input_name, first_run });
    }
}
