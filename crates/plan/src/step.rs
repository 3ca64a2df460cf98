//! Steps: the nodes that a worker executes and whose results are committed.

use std::collections::BTreeSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::graph::names;
use crate::{
    ApprovalTerms, Callback, Checkpoint, Conversation, ESCALATION, Expr, Gate, HANDOFF, KnownRequest, Memory, NodeId,
    Plan, Question, Read, RetryPolicy, Review, Schema, Takeover, Template, Tool, ToolUse, WorkRules,
};

/// A step reads `previous` as its input, and binds its output to its id and to `previous`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub id: String,
    pub action: Action,
    pub queue: String,
    pub retry: RetryPolicy,
    /// Counted from the moment that the step is reached, through queueing and retries.
    pub timeout_ms: Option<u64>,
    /// Lets a write go ahead although something before it was partial.
    pub accept_partial: bool,
    /// Neither a planner nor `tune` may change it or get round it.
    #[serde(default)]
    pub is_anchor: bool,
    /// Its text may stream to a page's token.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_public: bool,
    /// For so long, other runs may take its result.
    pub cache_ms: Option<u64>,
    /// Where its token goes, with the same input, if it fails for good or is late.
    pub rescue: Option<NodeId>,
    /// Who is asked what is to happen, if it fails for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<ApprovalTerms>,
    /// The names that it binds besides its output: its gates' decisions, and whom it has handed over to.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub binds: BTreeSet<String>,
    /// In an imported workflow, the step that it does the work of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported: Option<Box<Imported>>,
    #[serde(skip)]
    pub known_request: KnownRequest,
}

/// As its own format names them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Imported {
    pub step_id: String,
    pub agent_name: String,
    pub agent_role: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Agent(Arc<Agent>),
    Transform(Box<Transform>),
    Call(ChildWorkflow),
    Tool(ToolUse),
    /// Passes its input on if the gates before another step allow it.
    Checkpoint(Checkpoint),
    /// Passes its input on if a person approves of what [`ESCALATION`] says.
    Review(Review),
    /// Asks a person about its input, and gives `{approved, by, reason, at, data}` whatever they decide.
    #[serde(rename = "question")]
    Confirm {
        text: String,
        terms: ApprovalTerms,
    },
    /// Gives a person's answer.
    Ask(Box<Question>),
    Takeover(Box<Takeover>),
    /// Passes its input on once the turns before it in its conversation have ended.
    TakeTurn(Conversation),
    /// Gives the reply to a job that something else has started.
    Await(Callback),
    /// A test's answer, which a workflow's own file holds.
    Scripted {
        output: Value,
        failing_attempts: u32,
    },
    /// Undoes the run's writes. No node leads to it: a token that fails is sent there.
    Compensate,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Agent {
    pub role: String,
    /// A tool that is named here is offered only if its condition holds.
    #[serde(default, skip_serializing_if = "std::collections::BTreeMap::is_empty")]
    pub tool_conditions: std::collections::BTreeMap<String, Expr>,
    pub task_class: Option<String>,
    pub agent_id: String,
    pub version: String,
    pub model: String,
    pub fallback_model: Option<String>,
    pub instructions: Option<Template>,
    pub prompt: Option<Template>,
    pub output_schema: Option<Schema>,
    /// What the pattern needs of a model, such as a `vote`, when the role declares no schema.
    pub implied_schema: Option<Schema>,
    pub max_output_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub max_reasks: u32,
    /// The time that one attempt may take.
    pub latency_budget_ms: Option<u64>,
    pub tools: Vec<Arc<Tool>>,
    pub max_tool_calls: u32,
    pub memory: Option<Memory>,
    /// Its answer is a WorkPlan, which must keep to these.
    pub plans_within: Option<WorkRules>,
    pub sampling: Option<Sampling>,
    /// Its answer stays text, even if it looks like JSON.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub answers_in_text: bool,
    /// A function that a worker has registered. It answers in place of a model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// Readers get its text as it comes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub streams: bool,
    /// It is shown the earlier turns of its run's conversation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sees_history: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub knowledge: Option<crate::PromptSearch>,
    /// Its calls go through its provider's batch API.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_batched: bool,
}

/// How much a model thinks before it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub top_p: Option<f64>,
    pub stop: Vec<String>,
    /// These two reach only servers that speak OpenAI's protocol.
    pub frequency_penalty: Option<f64>,
    pub presence_penalty: Option<f64>,
}

/// Starts another workflow with the step's input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChildWorkflow {
    pub workflow_id: String,
    /// A version, a range or an alias.
    pub version: Option<String>,
    pub awaited: bool,
    /// A child that is part of its parent's plan, and that nothing else can start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inline: Option<Box<Plan>>,
}

/// In the transforms over lists, expressions read each element as `item`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transform {
    PassOn,
    Validate {
        schema: Schema,
    },
    Normalise {
        schema: Option<Schema>,
        rename: Vec<(String, String)>,
    },
    Convert {
        from: Option<TextFormat>,
        to: Option<TextFormat>,
    },
    Join {
        left: Expr,
        right: Expr,
        left_on: String,
        right_on: String,
        kind: JoinKind,
    },
    Lookup {
        key: Expr,
        table: Map<String, Value>,
        #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "even_if_null")]
        default: Option<Value>,
        into: Option<String>,
    },
    Set {
        fields: Expr,
    },
    Map {
        to: Expr,
    },
    Filter {
        keep: Expr,
    },
    Flatten,
    Dedupe {
        by: Option<Expr>,
    },
    Publish {
        subject: String,
    },
    /// Lengths are in characters.
    /// With a size and an overlap, it gives chunks.
    ExtractText {
        chunks: Option<(u32, u32)>,
    },
    Split {
        size: u32,
        overlap: u32,
    },
    /// Checks a WorkPlan, and gives its subgoals in levels.
    Expand(WorkRules),
    /// Gives these scorers' scores of a run.
    Score(Vec<Value>),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TextFormat {
    Json,
    Jsonl,
    Yaml,
    Csv,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum JoinKind {
    #[default]
    Inner,
    Left,
}

fn even_if_null<'de, D: serde::Deserializer<'de>>(written: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(written).map(Some)
}

impl Agent {
    /// The name under which the conditions of its tools read the run's tenant.
    pub const TENANT: &str = "tenant";

    /// A call is found again by its content, which must therefore be the same when its step starts again.
    pub fn may_be_batched(&self) -> bool {
        self.memory.is_none() && !self.sees_history && self.function.is_none()
    }

    pub fn answer_schema(&self) -> Option<&Schema> {
        self.output_schema.as_ref().or(self.implied_schema.as_ref())
    }

    /// The names of all the models that it may call.
    pub fn models(&self) -> impl Iterator<Item = &String> {
        let embedding = self.memory.iter().flat_map(|memory| &memory.recall).map(|(_, model)| model);
        [&self.model].into_iter().chain(&self.fallback_model).chain(embedding)
    }
}

impl Transform {
    pub const ITEM: &str = "item";
}

impl Step {
    pub fn new(id: String, action: Action, queue: String, retry: RetryPolicy) -> Self {
        Self {
            id,
            action,
            queue,
            retry,
            timeout_ms: None,
            accept_partial: false,
            is_anchor: false,
            is_public: false,
            cache_ms: None,
            rescue: None,
            hold: None,
            binds: BTreeSet::new(),
            imported: None,
            known_request: KnownRequest::default(),
        }
    }

    /// The terms of the reply that it waits for.
    pub fn callback(&self) -> Option<&Callback> {
        match &self.action {
            Action::Tool(used) => used.callback.as_ref(),
            Action::Await(callback) => Some(callback),
            _ => None,
        }
    }

    pub fn agent(&self) -> Option<&Agent> {
        match &self.action {
            Action::Agent(agent) => Some(agent),
            _ => None,
        }
    }

    pub fn streams(&self) -> bool {
        self.agent().is_some_and(|agent| agent.streams)
    }

    /// The subject that the step writes to, if it is a write.
    pub fn published_subject(&self) -> Option<&str> {
        match &self.action {
            Action::Transform(transform) => match &**transform {
                Transform::Publish { subject } => Some(subject),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn tools(&self) -> &[Arc<Tool>] {
        match &self.action {
            Action::Agent(agent) => &agent.tools,
            Action::Tool(used) => std::slice::from_ref(&used.tool),
            _ => &[],
        }
    }

    pub fn may_write(&self) -> bool {
        self.published_subject().is_some() || self.tools().iter().any(|tool| tool.is_write())
    }

    /// Those that it stands for, and those of its tools.
    pub fn gates(&self) -> impl Iterator<Item = &Gate> {
        let own = if let Action::Checkpoint(checkpoint) = &self.action { &checkpoint.gates[..] } else { &[] };
        own.iter().chain(self.tools().iter().flat_map(|tool| &tool.gates))
    }

    /// What its templates, settings and gates read, besides its input.
    pub fn reads(&self) -> Vec<Read> {
        let own: Vec<Read> = match &self.action {
            Action::Agent(agent) => {
                let in_templates = [&agent.instructions, &agent.prompt].into_iter().flatten().flat_map(Template::reads);
                in_templates
                    .chain(agent.plans_within.iter().flat_map(|rules| &rules.earlier).map(|name| Read::whole(name)))
                    .chain(
                        agent.tool_conditions.values().flat_map(Expr::reads).filter(|read| read.name != Agent::TENANT),
                    )
                    .chain(agent.memory.iter().flat_map(|memory| &memory.namespace).flat_map(Expr::reads))
                    .chain(agent.knowledge.iter().flat_map(|search| &search.query).flat_map(Expr::reads))
                    .collect()
            }
            Action::Checkpoint(checkpoint) => checkpoint.shows.iter().map(|name| Read::whole(name)).collect(),
            Action::Review(_) => vec![Read::whole(ESCALATION)],
            Action::Ask(question) => question.text.reads(),
            Action::Transform(transform) => match &**transform {
                Transform::Join { left, right, .. } => [left.reads(), right.reads()].concat(),
                Transform::Lookup { key: expr, .. }
                | Transform::Set { fields: expr }
                | Transform::Map { to: expr }
                | Transform::Filter { keep: expr }
                | Transform::Dedupe { by: Some(expr) } => expr.reads(),
                Transform::Expand(rules) => rules.earlier.iter().map(|name| Read::whole(name)).collect(),
                _ => vec![],
            },
            _ => vec![],
        };
        let note = self.binds.contains(HANDOFF).then(|| Read::whole(HANDOFF));
        let in_filters = self.retrievals().flat_map(|retrieval| &retrieval.filter).flat_map(Expr::reads);
        self.gates().flat_map(Gate::reads).chain(own).chain(note).chain(in_filters).collect()
    }

    /// The searches that it can make.
    pub fn retrievals(&self) -> impl Iterator<Item = &crate::Retrieval> {
        let for_prompt = self.agent().and_then(|agent| agent.knowledge.as_ref()).map(|search| &search.tool);
        self.tools().iter().chain(for_prompt).filter_map(|tool| tool.retrieval())
    }

    /// Whether all that it does is to wait for someone.
    pub fn only_waits(&self) -> bool {
        use Action::{Ask, Await, Confirm, Review, TakeTurn, Takeover};
        matches!(self.action, Await(_) | Review(_) | Confirm { .. } | Ask(_) | Takeover(_) | TakeTurn(_))
    }

    /// What its output must fit.
    pub fn output_schema(&self) -> Option<&Schema> {
        match &self.action {
            Action::Agent(agent) => agent.answer_schema(),
            Action::Tool(ToolUse { callback: Some(callback), .. }) => callback.schema.as_ref(),
            Action::Tool(used) => used.tool.output_schema.as_ref(),
            _ => None,
        }
    }

    /// An agent with a prompt of its own sees its input only if the prompt reads it.
    pub fn sees_input(&self) -> bool {
        self.agent().is_none_or(|agent| agent.prompt.is_none()) || self.names_read().contains(crate::PREVIOUS)
    }

    pub fn inline_plan(&self) -> Option<&Plan> {
        if let Action::Call(call) = &self.action { call.inline.as_deref() } else { None }
    }

    pub fn names_read(&self) -> BTreeSet<String> {
        names(self.reads())
    }
}
