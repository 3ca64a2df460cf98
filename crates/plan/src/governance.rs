//! Gates, approvals, budgets and memory.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Expr, Read, Step};

/// Holds the code and message of an escalation until its review. No contract can spell it.
pub const ESCALATION: &str = "$escalation";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gate {
    /// The step or tool that it stands before.
    pub before: String,
    /// The gate applies unless this is certainly false.
    pub when: Option<Expr>,
    pub rule: GateRule,
    pub terms: ApprovalTerms,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GateRule {
    Escalate,
    Block,
    /// An agent decides. It is asked as a step, but within the gate's own.
    Guard(Box<Step>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApprovalTerms {
    /// Empty means anyone.
    pub approvers: Vec<String>,
    pub excludes_initiator: bool,
    pub timeout_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub gates: Vec<Gate>,
    /// What the step behind it reads besides its input. An approval covers these too.
    pub shows: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Budget {
    pub scope: BudgetScope,
    pub tokens: Option<u64>,
    pub cost: Option<f64>,
    pub invocations: Option<u64>,
    /// Levels of sub-workflows.
    pub depth: Option<u32>,
    /// Without it, running out fails the step.
    pub approval: Option<ApprovalTerms>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BudgetScope {
    #[default]
    Run,
    Batch,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Memory {
    /// Without it, the memory is the role's own within one run.
    pub namespace: Option<Expr>,
    /// How many of the latest exchanges go into the conversation.
    pub window: u32,
    /// How many older ones are found by meaning, and the model that embeds them.
    pub recall: Option<(u32, String)>,
}

impl Gate {
    pub fn guard(&self) -> Option<&Step> {
        if let GateRule::Guard(step) = &self.rule { Some(step) } else { None }
    }

    pub(crate) fn reads(&self) -> Vec<Read> {
        self.when.iter().flat_map(Expr::reads).chain(self.guard().into_iter().flat_map(Step::reads)).collect()
    }

    /// What those who rely on the gate would notice a change of.
    pub(crate) fn summary(&self) -> String {
        let rule = match &self.rule {
            GateRule::Escalate => "escalate",
            GateRule::Block => "block",
            GateRule::Guard(_) => "guard",
        };
        let (when, approvers) =
            (self.when.as_ref().map(Expr::to_string), self.terms.approvers.iter().collect::<BTreeSet<_>>());
        format!("{} {when:?} {rule} {approvers:?} {}", self.before, self.terms.excludes_initiator)
    }
}
