//! A whole plan: the graph, and the policies around it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::num::NonZeroU32;
use std::sync::Arc;

use schemars::JsonSchema;
use semver::Version;
use serde::{Deserialize, Serialize};

use crate::graph::names;
use crate::liveness::find_live_names;
use crate::{
    Action, Budget, COMPENSATION, ChildWorkflow, Expr, Family, Fork, Gate, Kind, Node, NodeId, Read, Schedule, Schema,
    Step, Tool,
};

/// Immutable once sealed. It holds its own prompts and schemas, so a run needs nothing else.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub format: u32,
    pub workflow: Workflow,
    pub trigger: Trigger,
    pub input: Option<Schema>,
    pub rules: Vec<Expr>,
    pub idempotency_key: Option<Expr>,
    pub concurrency: Option<KeyLimit>,
    /// The most steps that one run and its descendants have under way at once.
    pub max_concurrency: Option<NonZeroU32>,
    pub side_effects: Vec<String>,
    /// A draft may leave it out.
    pub security_scope: Option<Vec<String>>,
    pub tools: BTreeMap<String, Arc<Tool>>,
    /// The step that undoes the writes of the run and its children, if any of them can be undone.
    pub compensation: Option<NodeId>,
    pub budget: Option<Budget>,
    pub signals: Vec<String>,
    pub output: OutputContract,
    pub errors: ErrorPolicy,
    pub nodes: Vec<Node>,
    /// What `promote` takes over from the contract, if a run could do anything that it lifts.
    pub declarations: Option<serde_json::Value>,
    /// Set if its input is a row or a list of rows, and its result is the tally of their records.
    pub records: Option<RecordFiles>,
    /// Its calls to models are not kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub omits_transcripts: bool,
    /// Or approval-gated. Its writes and its children's need gates, and whoever started a run does not answer them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_high_impact: bool,
    /// What a model that is offered the workflow as a tool is told of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purpose: Option<String>,
    /// Each is an expression over the input.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, Expr>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_urgent: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scoring: Option<Scoring>,
    /// What every run's start must name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub legacy_id: Option<String>,
    /// What is gathered of each run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub families: Vec<Family>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provenance {
    Initiator,
    AnsweredRun,
}

/// How a sample of the runs is scored, each by a child that starts after its outcome.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scoring {
    pub sample_rate: f64,
    /// As the contract has them.
    pub scorers: Vec<serde_json::Value>,
    pub plan: Box<Plan>,
}

/// How a file becomes inputs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RecordFiles {
    /// Some step needs all the rows of a file, so they make one run.
    pub is_whole: bool,
    /// Only so many rows of each file are taken.
    pub limit: Option<u32>,
    /// The most characters in a chunk of text, and how many it shares with the one before.
    pub chunks: (u32, u32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workflow {
    pub id: String,
    pub version: Version,
    pub domain: Option<String>,
    pub pattern: String,
    pub migration_notes: Option<String>,
    /// Of the definition as its author wrote it, so that it outlasts changes to the compiler.
    pub source_digest: String,
}

/// What starts runs, besides `os.trigger.<workflow_id>`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Direct,
    Subject(String),
    Schedule(Schedule),
}

/// At most `limit` steps run at once, over the whole fleet, among the runs that share a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyLimit {
    pub key: Expr,
    pub limit: NonZeroU32,
}

/// Its expressions read the run's result as `result`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OutputContract {
    pub schema: Option<Schema>,
    pub always_partial: bool,
    pub partial_when: Vec<Expr>,
    pub events: Vec<EmittedEvent>,
    /// The share of `response_finalized` events that are also sent for review.
    pub review_rate: f64,
}

/// Published when a run ends in `success`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EmittedEvent {
    pub subject: String,
    pub when: Option<Expr>,
    pub data: Option<Expr>,
    /// It is published for a `partial` run too.
    #[serde(default)]
    pub accepts_partial: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ErrorPolicy {
    pub fatal: Vec<String>,
    pub recoverable: Vec<String>,
    pub on_failure: OnFailure,
    pub escalate_to: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnFailure {
    #[default]
    DeadLetter,
    Escalate,
    Hold,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RetryPolicy {
    /// The first attempt counts.
    pub max_attempts: u32,
    pub backoff: Backoff,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Backoff {
    /// How the waits grow. By default, exponentially.
    pub kind: BackoffKind,
    /// The wait before the second attempt.
    pub base_ms: u64,
    /// No wait is longer than this, unless a provider asks for it.
    pub max_ms: u64,
    /// What an exponential wait grows by. By default, 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub multiplier: Option<f64>,
    /// What a linear wait grows by. By default, `base_ms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub increment_ms: Option<u64>,
    /// Up to so much is added to each wait, beyond `max_ms`. By default up to a quarter is added, within `max_ms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jitter_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BackoffKind {
    Fixed,
    Linear,
    Exponential,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { max_attempts: 3, backoff: Backoff::default() }
    }
}

impl Backoff {
    /// Names what would have no effect, or would make the waits shrink.
    pub fn fault(&self) -> Option<&'static str> {
        match (self.kind, self.multiplier, self.increment_ms) {
            (BackoffKind::Exponential, Some(multiplier), _) if multiplier < 1.0 => Some("`multiplier` is at least 1"),
            (BackoffKind::Fixed | BackoffKind::Linear, Some(_), _) => {
                Some("only an exponential backoff has a `multiplier`")
            }
            (BackoffKind::Fixed | BackoffKind::Exponential, _, Some(_)) => {
                Some("only a linear backoff has an `increment_ms`")
            }
            _ => None,
        }
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self {
            kind: BackoffKind::Exponential,
            base_ms: 200,
            max_ms: 3_600_000,
            multiplier: None,
            increment_ms: None,
            jitter_ms: None,
        }
    }
}

impl OutputContract {
    pub const RESULT: &str = "result";
    pub const RESPONSE_FINALIZED: &str = "response_finalized";

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.partial_when.iter().chain(self.events.iter().flat_map(|event| event.when.iter().chain(&event.data)))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("the plan has format {0}, which a newer release wrote")]
    Newer(u32),
    #[error("the plan cannot be read: {0}")]
    Unreadable(#[from] serde_json::Error),
}

/// Whether a route reads the decision of a gate's step, or the output of the step behind it.
fn looks_at(route: &Node, gate: &Step) -> bool {
    let read = route.names_read();
    !read.is_disjoint(&gate.binds) || gate.gates().any(|gate| read.contains(&gate.before))
}

impl Plan {
    /// Format 2 only adds optional fields, so format 1 is read as it stands.
    pub const FORMAT: u32 = 2;

    /// One that declares nothing besides its nodes.
    pub fn new(workflow: Workflow, nodes: Vec<Node>) -> Self {
        Self {
            format: Self::FORMAT,
            workflow,
            trigger: Trigger::Direct,
            input: None,
            rules: Vec::new(),
            idempotency_key: None,
            concurrency: None,
            max_concurrency: None,
            side_effects: Vec::new(),
            security_scope: None,
            tools: BTreeMap::new(),
            compensation: None,
            budget: None,
            signals: Vec::new(),
            output: OutputContract::default(),
            errors: ErrorPolicy::default(),
            nodes,
            declarations: None,
            records: None,
            omits_transcripts: false,
            is_high_impact: false,
            purpose: None,
            labels: BTreeMap::new(),
            is_urgent: false,
            scoring: None,
            provenance: None,
            legacy_id: None,
            families: Vec::new(),
        }
    }

    /// Adds what follows from the whole graph, and works out what each node must be handed. A reader calls this once the
    /// graph is whole. It is repeated on a plan that is read back, so one of format 1 gains the same.
    pub fn seal(mut self) -> Self {
        self.share_gates_with_tools();
        self.add_compensation_for_children();
        let at_finish = names(self.output.expressions().flat_map(Expr::reads));
        find_live_names(&mut self.nodes, &at_finish);
        for node in &mut self.nodes {
            if let Kind::Step(Step { action: Action::Call(call), .. }) = &mut node.kind {
                call.inline = call.inline.take().map(|child| child.seal().into());
            }
        }
        self
    }

    /// An awaited child is deployed by itself, and so may come to have writes that its parent must undo.
    fn add_compensation_for_children(&mut self) {
        let awaits_child = |step: &&Step| match &step.action {
            Action::Call(call) => call.awaited && call.inline.as_ref().is_none_or(|child| child.undoes_own_writes()),
            _ => false,
        };
        let Some(caller) = self.own_steps().find(awaits_child).filter(|_| self.compensation.is_none()) else { return };
        let step = Step::new(COMPENSATION.to_owned(), Action::Compensate, caller.queue.clone(), caller.retry);
        self.compensation = Some(NodeId(self.nodes.len() as u32));
        self.nodes.push(Node::new(Kind::Step(step)));
    }

    /// Whether anything reads the run's own id, correlation id or start time.
    pub fn reads_run(&self) -> bool {
        let is_read = self.nodes.first().is_some_and(|first| first.live.contains(crate::RUN));
        is_read && !self.nodes.iter().any(|node| node.writes().contains(&crate::RUN))
    }

    /// Whether any of its own tools has a compensation.
    pub fn undoes_own_writes(&self) -> bool {
        self.tools.values().any(|tool| tool.compensation.is_some())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a plan has only text keys")
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, PlanError> {
        #[derive(Deserialize)]
        struct Stamp {
            format: u32,
        }
        match serde_json::from_slice::<Stamp>(bytes)?.format {
            ..=Self::FORMAT => Ok(serde_json::from_slice::<Self>(bytes)?.seal()),
            newer => Err(PlanError::Newer(newer)),
        }
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(id.0 as usize)
    }

    pub fn step(&self, id: NodeId) -> Option<&Step> {
        match &self.node(id)?.kind {
            Kind::Step(step) => Some(step),
            _ => None,
        }
    }

    pub fn fork(&self, id: NodeId) -> Option<&Fork> {
        match &self.node(id)?.kind {
            Kind::Fork(fork) => Some(fork),
            _ => None,
        }
    }

    pub fn own_steps(&self) -> impl Iterator<Item = &Step> {
        (0..self.nodes.len() as u32).filter_map(|index| self.step(NodeId(index)))
    }

    /// Itself and its inline children, which have none of their own.
    pub fn with_inline(&self) -> impl Iterator<Item = &Plan> {
        [self].into_iter().chain(self.own_steps().filter_map(Step::inline_plan))
    }

    /// With those of its inline children.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.with_inline().flat_map(Self::own_steps)
    }

    /// With the steps that gates' guards are asked as.
    pub fn steps_and_guards(&self) -> impl Iterator<Item = &Step> {
        self.steps().flat_map(|step| [step].into_iter().chain(step.gates().filter_map(Gate::guard)))
    }

    /// The steps that a run can reach without passing a gate. A run that skips a rejected step has not passed its gate,
    /// unless it takes a route that looks at what became of that step.
    pub fn ungated_steps(&self) -> Vec<&Step> {
        let mut seen = HashSet::new();
        // Each with the step of the gate that has rejected, if one has.
        let mut reached: Vec<(NodeId, Option<&Step>)> = vec![(NodeId(0), None)];
        let mut listed = HashSet::new();
        let mut steps = Vec::new();
        while let Some((id, rejected)) = reached.pop() {
            let Some(node) = self.node(id).filter(|_| seen.insert((id.0, rejected.map(|step| &step.id)))) else {
                continue;
            };
            let mut onward = node.successors();
            match &node.kind {
                Kind::Step(step @ Step { action: Action::Checkpoint(_), .. }) => {
                    if step.gates().any(|gate| gate.skips_on_reject) {
                        let route = node.next.and_then(|next| self.node(next));
                        reached.extend(route.and_then(|route| route.next).map(|skipped| (skipped, Some(step))));
                    }
                    continue;
                }
                Kind::Step(Step { action: Action::Review(_), .. }) => continue,
                Kind::Step(step) if listed.insert(id.0) => {
                    steps.push(step);
                    steps.extend(step.inline_plan().into_iter().flat_map(Self::ungated_steps));
                }
                Kind::Route { .. } if rejected.is_some_and(|gate| looks_at(node, gate)) => {
                    onward = node.next.into_iter().collect();
                }
                _ => {}
            }
            reached.extend(onward.into_iter().map(|next| (next, rejected)));
        }
        steps
    }

    /// Those of them that can write, with no gate before the tool either.
    pub fn ungated_writes(&self) -> Vec<&Step> {
        let writes = |step: &&Step| {
            let has_ungated_tool = step.tools().iter().any(|tool| tool.is_write() && tool.gates.is_empty());
            has_ungated_tool || step.published_subject().is_some()
        };
        self.ungated_steps().into_iter().filter(writes).collect()
    }

    /// The other workflows that a run can start without passing a gate.
    pub fn ungated_children(&self) -> impl Iterator<Item = &str> {
        self.ungated_steps().into_iter().filter_map(|step| match &step.action {
            Action::Call(call) if call.inline.is_none() => Some(call.workflow_id.as_str()),
            _ => None,
        })
    }

    /// Whether one of its roles has a memory that outlasts the run.
    pub fn has_lasting_memory(&self) -> bool {
        let mut memories = self.steps().filter_map(|step| step.agent()?.memory.as_ref());
        memories.any(|memory| memory.namespace.is_some())
    }

    /// Those of its rules, routes, loops, gates and output contract.
    pub fn conditions(&self) -> impl Iterator<Item = &Expr> {
        self.rules.iter().chain(self.nodes.iter().flat_map(Node::conditions)).chain(self.output.expressions())
    }

    pub fn reads(&self) -> impl Iterator<Item = Read> {
        let around =
            self.rules.iter().chain(&self.idempotency_key).chain(self.labels.values()).chain(self.output.expressions());
        self.nodes.iter().flat_map(Node::reads).chain(around.flat_map(Expr::reads))
    }

    /// Whether any of its steps can stop for a person or a job.
    pub fn may_wait(&self) -> bool {
        self.steps().any(|step| {
            let may_ask = matches!(step.action, Action::Checkpoint(_) | Action::Compensate) || step.hold.is_some();
            may_ask || step.only_waits() || !step.tools().is_empty()
        })
    }

    pub fn calls(&self) -> impl Iterator<Item = &ChildWorkflow> {
        self.steps().filter_map(|step| match &step.action {
            Action::Call(call) => Some(call),
            _ => None,
        })
    }

    pub fn queues(&self) -> BTreeSet<String> {
        let of_scoring = self.scoring.iter().flat_map(|scoring| scoring.plan.steps());
        self.steps().chain(of_scoring).map(|step| step.queue.clone()).collect()
    }
}
