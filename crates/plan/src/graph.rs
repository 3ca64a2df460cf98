//! The nodes of a plan, and the analysis of what each one needs to be handed.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ESCALATION, Expr, OUTPUT, PREVIOUS, Read, Step};

/// A node's place in its plan. A run starts at node 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeId(pub u32);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub kind: Kind,
    /// Where a token goes afterwards, unless the node sends it elsewhere.
    pub next: Option<NodeId>,
    /// The names that this node or a later one reads. A token that comes here carries no others.
    #[serde(skip)]
    pub live: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Step(Step),
    Assign {
        name: String,
        value: Expr,
    },
    /// Takes the first arm whose condition holds, else `next`.
    Route {
        title: String,
        arms: Vec<Arm>,
    },
    Fork(Fork),
    /// The end of a branch of the given fork.
    Arrive {
        fork: NodeId,
    },
    /// The start of a loop, whose body begins at `next`.
    Loop,
    /// The end of a loop's body.
    Repeat(Repeat),
    Halt {
        halt: Halt,
        code: String,
        message: String,
    },
    Finish,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Arm {
    pub when: Expr,
    /// Goes into `branches_taken`.
    pub label: Option<String>,
    pub to: NodeId,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    Fail,
    Block,
}

/// Starts every branch at once, and waits for them at a barrier. The barrier's result becomes `previous`.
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BarrierRule {
    Join(Join),
    Quorum(Quorum),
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

/// What happens when a quorum is missed or a loop runs out of rounds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fallback {
    Abort,
    Escalate,
    /// Go on with the plurality or the last result, as `partial`.
    Accept,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repeat {
    pub body: NodeId,
    pub until: Expr,
    pub max_rounds: u32,
    pub interval_ms: u64,
    pub on_limit: Fallback,
    pub limit_code: String,
}

impl Node {
    pub fn new(kind: Kind) -> Self {
        Self { kind, next: None, live: BTreeSet::new() }
    }

    pub(crate) fn successors(&self) -> Vec<NodeId> {
        let others = match &self.kind {
            Kind::Route { arms, .. } => arms.iter().map(|arm| arm.to).collect(),
            Kind::Fork(fork) => fork.branches.iter().map(|branch| branch.entry).collect(),
            Kind::Repeat(repeat) => vec![repeat.body],
            _ => vec![],
        };
        others.into_iter().chain(self.next).collect()
    }

    /// What decides where a token goes, or whether it is let through.
    pub(crate) fn conditions(&self) -> Vec<&Expr> {
        match &self.kind {
            Kind::Step(step) => step.gates().flat_map(|gate| &gate.when).collect(),
            Kind::Route { arms, .. } => arms.iter().map(|arm| &arm.when).collect(),
            Kind::Repeat(repeat) => vec![&repeat.until],
            _ => vec![],
        }
    }

    /// What it reads by name. A step also reads its input.
    pub(crate) fn reads(&self) -> Vec<Read> {
        match &self.kind {
            Kind::Step(step) => step.reads(),
            Kind::Assign { value, .. } => value.reads(),
            _ => self.conditions().into_iter().flat_map(Expr::reads).collect(),
        }
    }

    pub fn names_read(&self) -> BTreeSet<String> {
        names(self.reads())
    }

    fn writes(&self) -> Vec<&str> {
        match &self.kind {
            Kind::Step(step) => vec![&step.id, PREVIOUS],
            Kind::Assign { name, .. } => vec![name],
            _ => vec![],
        }
    }
}

pub(crate) fn names(reads: impl IntoIterator<Item = Read>) -> BTreeSet<String> {
    reads.into_iter().map(|read| read.name).collect()
}

/// Fills in `live`, working backwards until nothing changes. `at_finish` is what the output contract reads.
pub(crate) fn find_live_names(nodes: &mut [Node], at_finish: &BTreeSet<String>) {
    // What each branch hands to the barrier is settled by what is read after its fork.
    let mut written_in_branch = vec![BTreeSet::new(); nodes.len()];
    for node in nodes.iter() {
        let Kind::Fork(fork) = &node.kind else { continue };
        for branch in &fork.branches {
            let written = nodes[branch.entry.0 as usize..branch.end.0 as usize].iter().flat_map(Node::writes);
            written_in_branch[branch.end.0 as usize] =
                written.filter(|name| ![OUTPUT, ESCALATION].contains(name)).map(str::to_owned).collect();
        }
    }
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for index in (0..nodes.len()).rev() {
            let node = &nodes[index];
            let live_at = |id: NodeId| &nodes[id.0 as usize].live;
            let mut live = BTreeSet::new();
            node.successors().into_iter().for_each(|id| live.extend(live_at(id).iter().cloned()));
            for name in node.writes() {
                live.remove(name);
            }
            live.extend(node.names_read());
            match &node.kind {
                Kind::Step(_) => live.extend([PREVIOUS.to_owned()]),
                Kind::Arrive { fork } => {
                    let after = nodes[fork.0 as usize].next.map(live_at);
                    let exported =
                        written_in_branch[index].iter().filter(|name| after.is_some_and(|it| it.contains(*name)));
                    live.extend(exported.cloned().chain([PREVIOUS.to_owned()]));
                }
                Kind::Finish => live.extend(at_finish.iter().cloned().chain([PREVIOUS.to_owned()])),
                _ => {}
            }
            changed |= live != node.live;
            nodes[index].live = live;
        }
    }
}
