//! Forks, and the rules of their barriers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Expr, Fallback, NodeId};

/// Starts its branches, and waits for them at a barrier. The barrier's result becomes `previous`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fork {
    pub id: String,
    pub branches: Vec<Branch>,
    pub rule: BarrierRule,
    pub timeout_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Branch {
    pub id: String,
    pub entry: NodeId,
    /// The branch's `Arrive`. Its nodes are those from `entry` to here.
    pub end: NodeId,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub feeds: Vec<Feed>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BarrierRule {
    Join(Join),
    Quorum(Quorum),
    Each(Each),
    /// A branch for each step of a graph, predecessors first. Those that feed nothing give the result.
    Graph,
    Gather(Gather),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Join {
    pub wait_for: WaitFor,
    pub abort_on_failure: bool,
    /// Whether the branches count towards `parallel_task_count`.
    pub counts_tasks: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WaitFor {
    #[default]
    All,
    FirstSuccess,
    FirstCompletion,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quorum {
    /// In the order of the fork's branches.
    pub voters: Vec<VoterGroup>,
    pub required: f64,
    pub function: VotingFunction,
    pub conflict: ConflictResolution,
    pub on_failure: Fallback,
    /// The decisions that let the run go on. `None` means any.
    pub proceed_on: Option<Vec<serde_json::Value>>,
}

/// Voters that differ in nothing that the count looks at.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VoterGroup {
    pub count: u32,
    pub weight: f64,
    pub silo: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum VotingFunction {
    #[default]
    Majority,
    Weighted,
    Unanimous,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ConflictResolution {
    #[default]
    Majority,
    SiloEnforcement,
    Escalate,
}

/// A map: the fork's one branch is run for each item of a list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Each {
    pub over: Expr,
    /// The name under which the branch reads its item, besides `previous`.
    pub item: String,
    /// How many items have a slot at first. The end of any gives a slot to the next.
    pub at_once: u32,
    pub max_items: u32,
    pub on_failure: OnItemFailure,
    pub counts_tasks: bool,
    /// Its items are subgoals, each after those that it depends on. One starts once those have ended, and gains their
    /// results as `inputs`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_dependencies: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnItemFailure {
    Abort,
    /// The item is null, and the map fails only if all do.
    Null,
    NullEvenIfAll,
}

/// Where a step of a graph waits for its predecessors. It starts no branch: those that it lists are theirs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gather {
    pub graph: NodeId,
    /// The places of the predecessors among the graph's branches.
    pub sources: Vec<u32>,
    pub needs: Needs,
    /// It fails unless exactly so many gave a result.
    pub expected: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Needs {
    All,
    /// All must end, and one must give a result.
    Available,
    AtLeast(u32),
}

/// An edge of a graph: the branch is the gather's branch at `index`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Feed {
    pub gather: NodeId,
    #[serde(rename = "place")]
    pub index: u32,
}

impl Each {
    /// The name of the item's place in the list, from 0.
    pub fn index_name(item: &str) -> String {
        format!("{item}_index")
    }
}

impl Fork {
    pub fn has_dependent_items(&self) -> bool {
        matches!(&self.rule, BarrierRule::Each(each) if each.has_dependencies)
    }

    /// The branches whose nodes lie inside it.
    pub fn own_branches(&self) -> &[Branch] {
        if matches!(self.rule, BarrierRule::Gather(_)) { &[] } else { &self.branches }
    }
}
