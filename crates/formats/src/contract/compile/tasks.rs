//! One step, task or voter: its id, its type, its guard, and its agent.

use std::collections::{BTreeMap, BTreeSet};
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;

use quorate_plan::{
    Action, Agent, Expr, Kind, MAX_NAME_LENGTH, Memory, Node, OUTPUT, OnFailure, PREVIOUS, Schema, Step, is_name,
};
use serde_json::Value;

use super::Compiler;
use super::expressions::null;
use crate::FaultCode;
use crate::build::{Build, fixed};
use crate::contract::shape::Shape;
use crate::contract::shorthand;
use crate::contract::syntax::{self, OnStepFailure, Role, StepType, Task};
use crate::fault::suggest;
use crate::source::At;

const DEFAULT_MODEL: &str = "default";
const DEFAULT_REASKS: u32 = 2;
const MAX_REASKS: u32 = 10;
const DEFAULT_TOOL_CALLS: u32 = 10;
const MAX_TOOL_CALLS: u64 = 500;
const DEFAULT_WINDOW: u32 = 10;
const MAX_REMEMBERED: u64 = 100;

/// Where a task stands. That decides its keys, and whether it may be deterministic.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TaskContext {
    Sequence,
    Graph,
    LoopBody,
    Branch,
    Voter,
}

/// What a pattern demands of an agent's output: a schema to give the model if the role has none.
pub(super) type Implied = Option<Value>;

impl Task {
    pub(super) fn preferred_id(&self) -> &str {
        let names = [&self.step_id, &self.task_class, &self.agent_role, &self.transform];
        names.into_iter().flatten().next().map_or("step", String::as_str)
    }
}

impl Compiler<'_, '_> {
    pub(super) fn task_id(&mut self, task: &Task, at: &At) -> String {
        let Some(id) = &task.step_id else { return self.derive_id(task.preferred_id()) };
        self.check_name(id, &at.join("step_id"));
        if !self.used_ids.insert(id.clone()) {
            let remedy = "give each step an id of its own, other than `input`, `previous`, `output`, `finding` and `compensation`";
            self.report.error(&at.join("step_id"), FaultCode::Duplicate, format!("the id `{id}` is taken"), remedy);
        }
        id.clone()
    }

    pub(super) fn derive_id(&mut self, wanted: &str) -> String {
        let stem = crate::build::as_name(wanted);
        let mut id = stem.clone();
        while id.is_empty() || self.spelled_ids.contains(&id) || !self.used_ids.insert(id.clone()) {
            let suffix = self.last_suffixes.entry(stem.clone()).or_insert(1);
            *suffix += 1;
            id = format!("{stem}-{suffix}");
        }
        id
    }

    pub(super) fn check_name(&mut self, name: &str, at: &At) {
        if !is_name(name) {
            let remedy = format!("use 1 to {MAX_NAME_LENGTH} letters, digits, `-` and `_`");
            self.report.error(at, FaultCode::InvalidName, format!("`{name}` cannot be a name"), remedy);
        }
    }

    /// Adds a task, which leaves its output under its id and in `previous`.
    pub(super) fn task(&mut self, task: &Task, id: &str, at: &At, context: TaskContext, implied: &Implied) {
        if self.is_full(at) {
            return;
        }
        if context != TaskContext::Voter {
            self.places.insert(id.to_owned(), at.0.clone());
        }
        self.guarded(task, id, at, context, |this| match task.for_each {
            Some(_) => this.stages(&[(task, id, at.clone())], context),
            None => this.once(task, id, at, context, implied),
        });
    }

    /// Puts a part behind the task's `when`, if it has one.
    pub(super) fn guarded(
        &mut self,
        task: &Task,
        id: &str,
        at: &At,
        context: TaskContext,
        part: impl FnOnce(&mut Self),
    ) {
        let Some(when) = &task.when else { return part(self) };
        let when = self.expr(when, &at.join("when"));
        let bound = std::cell::RefCell::new(Vec::<(String, Shape)>::new());
        let skip = |this: &mut Self| match context {
            TaskContext::Graph => {
                _ = this.add_last(Kind::Halt {
                    halt: quorate_plan::Halt::Skip,
                    code: String::new(),
                    message: String::new(),
                })
            }
            // So that no later step reads what it, or a step inside it, gave in an earlier round.
            _ => {
                let names: BTreeSet<String> =
                    bound.borrow().iter().map(|(name, _)| name.clone()).chain([id.to_owned()]).collect();
                names
                    .iter()
                    .filter(|name| ![PREVIOUS, OUTPUT].contains(&name.as_str()))
                    .for_each(|name| this.assign(name, null()))
            }
        };
        self.branch_on(when, |this| drop(bound.replace(this.apart(|this| this.skippable(true, part)))), skip);
        self.reveal(bound.take(), Shape::Unknown);
    }

    /// The task, for one input.
    pub(super) fn once(&mut self, task: &Task, id: &str, at: &At, context: TaskContext, implied: &Implied) {
        self.reshape(&task.with, &at.join("with"));
        self.check_edge(&task.input_schema, &at.join("input_schema"), format!("on its way into {id}, input"), "input");
        let first = self.nodes.len();
        let body = |this: &mut Self| this.body(task, id, at, context, implied);
        // A call that merely has its tool's name passes the tool's gates, and is not to pass them twice.
        if task.step_id.is_none() && task.function_ref.as_deref() == Some(id) {
            body(self);
        } else {
            self.gated(id, body);
        }
        // An agent is asked again instead.
        if task.agent_role.is_none() && task.output_schema.is_some() {
            let name = format!("on its way out of {id}, output");
            let check =
                |this: &mut Self| this.check_edge(&task.output_schema, &at.join("output_schema"), name, "output");
            let may_skip =
                |node: &Node| matches!(&node.kind, Kind::Step(step) if step.gates().any(|gate| gate.skips_on_reject));
            if self.nodes[first..].iter().any(may_skip) {
                self.branch_on(fixed("exists(previous)"), check, |_| ());
                self.visible.bind(PREVIOUS, self.previous().or_null());
            } else {
                check(self);
            }
            self.visible.bind(id, self.previous());
        }
    }

    fn body(&mut self, task: &Task, id: &str, at: &At, context: TaskContext, implied: &Implied) {
        let of_context = match context {
            TaskContext::Sequence | TaskContext::LoopBody => "depends_on when for_each",
            TaskContext::Graph => "depends_on when for_each join expected_predecessors",
            TaskContext::Branch => "for_each",
            TaskContext::Voter => "count weight silo",
        };
        let of_map = if task.for_each.is_some() { "as max_concurrency max_items on_partial_failure" } else { "" };
        let keys_of_context = &*format!("step_id with timeout_ms input_schema output_schema {of_context} {of_map}");
        if let Some(pattern) = &task.execution_pattern {
            self.allow_only(at, &[keys_of_context, "execution_pattern"], "a nested pattern");
            self.check_composition_is_noted(at);
            self.within(task.timeout_ms, |this| this.pattern(pattern, &at.join("execution_pattern")));
            self.assign(id, Expr::name(PREVIOUS));
            return self.visible.bind(id, self.previous());
        }
        if let Some(ask) = &task.ask {
            self.allow_only(at, &[keys_of_context, "step_type ask"], "a step that asks a person");
            return self.ask_step(task, ask, id, at);
        }
        match self.step_type(task, at, context) {
            Some(StepType::AgentDriven) => {
                let keys = "step_type agent_role task_class prompt model retry_policy accept_partial cache_ms anchor public on_failure";
                self.allow_only(at, &[keys_of_context, keys], "an agent's step in this place");
                self.report.require(&task.agent_role, at, "agent_role");
                self.agent(task, id, at, &at.join("agent_role"), implied);
            }
            Some(StepType::Deterministic) => {
                let keys = match task.code {
                    Some(_) => "step_type task_class code retry_policy cache_ms anchor",
                    None => {
                        "step_type agent_role task_class transform function_ref settings retry_policy accept_partial callback \
                             cache_ms anchor"
                    }
                };
                self.allow_only(at, &[keys_of_context, keys, "on_failure"], "a deterministic step");
                if task.agent_role.is_some() {
                    let message = "a deterministic step has no agent";
                    let remedy = "remove `agent_role`";
                    self.report.error(&at.join("agent_role"), FaultCode::RoleOnDeterministicStep, message, remedy);
                }
                if ![TaskContext::Sequence, TaskContext::Graph].contains(&context) {
                    let message = "this pattern may not hold deterministic steps";
                    let remedy = "move it into a `sequential` pattern, around this one or nested in it";
                    self.report.error(at, FaultCode::DeterministicNotAllowed, message, remedy);
                }
                if let Some(code) = &task.code {
                    return self.code_step(task, code, id, at);
                }
                self.check_arguments(task, at);
                if self.report.is_set_aside(&at.join("code")) || self.tool_step(task, id, at) {
                    return;
                }
                if task.callback.is_some() {
                    self.report.error(
                        &at.join("callback"),
                        FaultCode::InvalidValue,
                        "the step submits no job",
                        "name a tool in `function_ref`",
                    );
                }
                let (transform, shape) = self.transform(task, at);
                self.step(task, id, at, Action::Transform(Box::new(transform)), None, shape);
            }
            None => self.reveal(vec![(id.to_owned(), Shape::Unknown)], Shape::Unknown),
        }
    }

    fn step_type(&mut self, task: &Task, at: &At, context: TaskContext) -> Option<StepType> {
        if task.step_type.is_some() {
            return task.step_type;
        }
        let inferred = match self.document.pointer(&at.join("agent_role").0) {
            Some(Value::Null) => Some(StepType::Deterministic),
            Some(_) => Some(StepType::AgentDriven),
            None => (task.transform.is_some() || task.function_ref.is_some()).then_some(StepType::Deterministic),
        };
        let at = at.join("step_type");
        let message = "the step does not declare its type";
        let remedy = "add `step_type: agent-driven` or `deterministic`";
        match inferred {
            None if task.code.is_some() => return Some(StepType::Deterministic),
            None => {
                let remedy = "give it an `agent_role`, a `transform` or a `function_ref`";
                self.report.error(&at, FaultCode::StepTypeMissing, "the step does not say what it does", remedy)
            }
            Some(_) if [TaskContext::Sequence, TaskContext::Graph].contains(&context) => {
                self.report.unfit_for_release(&at, FaultCode::StepTypeMissing, message, remedy)
            }
            Some(_) => {}
        }
        inferred
    }

    /// Adds the step of a role that a pattern names under `key`. Returns the step's id.
    pub(super) fn role_step(&mut self, role: &str, class: Option<&String>, at: &At, implied: &Implied) -> String {
        let task = Task { agent_role: Some(role.to_owned()), task_class: class.cloned(), ..Task::default() };
        let id = self.task_id(&task, at);
        self.gated_as(&id, role, |this| this.agent(&task, &id, at, at, implied));
        id
    }

    fn agent(&mut self, task: &Task, id: &str, at: &At, role_named_at: &At, implied: &Implied) {
        let (agent, queue) = self.agent_of(task, at, role_named_at, implied);
        if agent.tools.iter().any(|tool| tool.handoff().is_some()) {
            return self.team(task, id, at, (agent, queue), implied);
        }
        let shape = Shape::of(agent.output_schema.as_ref());
        self.step(task, id, at, Action::Agent(Arc::new(agent)), queue, shape);
    }

    fn memory(&mut self, written: &syntax::Memory, at: &At) -> Memory {
        let window = written.window.unwrap_or(if written.recall.is_some() { 0 } else { DEFAULT_WINDOW });
        let recall = written.recall.map(NonZeroU32::get);
        self.at_most(Some(window.into()), MAX_REMEMBERED, at, "window");
        self.at_most(recall.map(u64::from), MAX_REMEMBERED, at, "recall");
        if recall.is_some() != written.embedding_model.is_some() {
            self.report.error(
                at,
                FaultCode::MissingKey,
                "`recall` and `embedding_model` go together",
                "give both, or neither",
            );
        }
        let namespace = written.namespace.as_ref().map(|namespace| self.mapping(namespace, &at.join("namespace")).0);
        if let Some(name) = &written.shared {
            self.check_name(name, &at.join("shared"));
            self.report.require(&written.namespace, at, "namespace");
        }
        Memory {
            ttl_ms: None,
            namespace,
            shared: written.shared.clone(),
            window,
            recall: recall.zip(written.embedding_model.clone()),
        }
    }

    fn tool_conditions(&mut self, role: &Role, at: &At) -> BTreeMap<String, Expr> {
        let mut conditions = BTreeMap::new();
        let tools = || role.tools.iter().flatten().map(String::as_str);
        for (tool, condition) in role.tools_when.iter().flatten() {
            let at = at.join(tool);
            if !tools().any(|listed| listed == tool) {
                let message = format!("`{tool}` is not among the role's `tools`");
                self.report.error(&at, FaultCode::InvalidValue, message, suggest(tool, tools()));
            }
            self.apart(|this| {
                this.visible.bind(Agent::TENANT, Shape::Unknown);
                conditions.insert(tool.clone(), this.expr(condition, &at));
            });
        }
        conditions
    }

    /// The agent, and its queue.
    pub(super) fn agent_of(
        &mut self,
        task: &Task,
        at: &At,
        role_named_at: &At,
        implied: &Implied,
    ) -> (Agent, Option<String>) {
        let name = task.agent_role.as_deref().unwrap_or_default();
        let roles_at = At::default().join("agent_roles");
        let bare = Role::default();
        let role = self.roles.get(name).copied();
        let role_at = roles_at.join(name);
        let is_excused = self.report.is_set_aside(&roles_at) || self.report.is_set_aside(&role_at);
        if role.is_none() && task.agent_role.is_some() && !is_excused {
            let remedy = format!("add it to `agent_roles`, or: {}", suggest(name, self.roles.keys().copied()));
            self.report.error(
                role_named_at,
                FaultCode::UnknownRole,
                format!("the role `{name}` is not declared"),
                remedy,
            );
        }
        let role = role.flatten().unwrap_or(&bare);
        for (index, tool) in role.tools.iter().flatten().enumerate() {
            self.check_tool_is_declared(tool, &role_at.join("tools").join(index));
        }
        self.at_most(role.max_tool_calls.map(|calls| calls.get().into()), MAX_TOOL_CALLS, &role_at, "max_tool_calls");
        match &role.function {
            Some(function) => self.check_function_role(function, task, at, &role_at),
            None => self.check_output_is_capped(role.max_output_tokens, &role_at),
        }
        if let Some(queue) = &role.queue {
            self.check_name(queue, &role_at.join("queue"));
        }
        self.at_most(role.max_reasks.map(u64::from), MAX_REASKS.into(), &role_at, "max_reasks");

        if role.history.is_some() && self.contract.conversation.is_none() {
            let remedy = "add `conversation: {}` to the contract, or remove `history`";
            self.report.error(&role_at.join("history"), FaultCode::NoEffect, "there is no conversation", remedy);
        }
        if role.temperature.is_some_and(|temperature| !(0.0..=2.0).contains(&temperature)) {
            self.report.error(
                &role_at.join("temperature"),
                FaultCode::InvalidValue,
                "the temperature is out of range",
                "use 0 to 2",
            );
        }

        let holder = |own: bool| if own { at } else { &role_at };
        let prompt_at = holder(task.prompt.is_some()).join("prompt");
        let schema_at = holder(task.output_schema.is_some()).join("output_schema");
        let written_schema = task.output_schema.as_ref().or(role.output_schema.as_ref());
        let output_schema = written_schema.and_then(|written| shorthand::schema(written, &schema_at, self.report));
        let agent = Agent {
            role: name.to_owned(),
            tool_conditions: self.tool_conditions(role, &role_at.join("tools_when")),
            task_class: task.task_class.clone(),
            agent_id: role.agent_id.clone().unwrap_or_else(|| name.to_owned()),
            version: role.version.clone().unwrap_or_else(|| self.version().to_string()),
            plans_within: None,
            sampling: None,
            answers_in_text: false,
            function: role.function.clone(),
            effort: role.effort,
            streams: role.stream.unwrap_or_default(),
            sees_history: self.shows_history && role.function.is_none() && role.history != Some(false),
            model: task.model.clone().or(role.model.clone()).unwrap_or_else(|| DEFAULT_MODEL.to_owned()),
            fallback_model: role.fallback_model.clone(),
            instructions: role.instructions.as_ref().and_then(|it| self.template(it, &role_at.join("instructions"))),
            prompt: task.prompt.as_ref().or(role.prompt.as_ref()).and_then(|it| self.template(it, &prompt_at)),
            implied_schema: implied.clone().filter(|_| output_schema.is_none()).and_then(|it| Schema::parse(it).ok()),
            output_schema,
            max_output_tokens: role.max_output_tokens.map(NonZeroU32::get),
            temperature: role.temperature,
            max_reasks: role.max_reasks.unwrap_or(DEFAULT_REASKS),
            latency_budget_ms: role.latency_budget_ms.map(NonZeroU64::get),
            tools: self
                .tools
                .values()
                .filter(|tool| role.tools.iter().flatten().any(|it| *it == tool.name))
                .cloned()
                .collect(),
            max_tool_calls: role.max_tool_calls.map_or(DEFAULT_TOOL_CALLS, NonZeroU32::get),
            memory: role.memory.as_ref().map(|memory| self.memory(memory, &role_at.join("memory"))),
            knowledge: role.knowledge.as_ref().map(|it| self.prompt_search(it, &role_at.join("knowledge"))),
            is_batched: role.batch == Some(true),
        };
        if agent.is_batched && (!agent.may_be_batched() || agent.streams || agent.latency_budget_ms.is_some()) {
            let message = "a role that waits for a batch has no `memory`, history, `stream` or `latency_budget_ms`";
            self.report.error(&role_at.join("batch"), FaultCode::InvalidValue, message, "remove the one or the other");
        }
        (agent, role.queue.clone())
    }

    fn check_cache(&mut self, step: &Step, at: &At) {
        let reason = match &step.action {
            _ if step.cache_ms.is_none() => return,
            _ if step.may_write() => "it can write",
            _ if step.is_anchor => "it is an anchor",
            _ if step.gates().next().is_some() => "its tool has a gate",
            Action::Agent(agent) if agent.memory.is_some() => "its role has memory",
            Action::Agent(agent) if agent.sees_history => "its role sees the conversation",
            _ if step.retrievals().next().is_some() => "what it searches can change",
            _ if step.only_waits() || step.tools().iter().any(|tool| tool.is_built_in()) => "it turns to someone else",
            Action::Tool(used) if used.callback.is_some() => "it waits for a callback",
            Action::Transform(_) => "a transform costs less than the cache",
            _ => return,
        };
        self.report.error(
            &at.join("cache_ms"),
            FaultCode::InvalidValue,
            format!("the step cannot be cached: {reason}"),
            "remove `cache_ms`",
        );
    }

    pub(super) fn step(
        &mut self,
        task: &Task,
        id: &str,
        at: &At,
        action: Action,
        queue: Option<String>,
        output: Shape,
    ) {
        let queue = queue.unwrap_or_else(|| self.workflow_id.clone());
        let mut step = Step {
            timeout_ms: task.timeout_ms.map(NonZeroU64::get),
            accept_partial: task.accept_partial.unwrap_or_default(),
            is_anchor: task.anchor.unwrap_or_default(),
            is_public: task.public.unwrap_or_default(),
            cache_ms: task.cache_ms.map(NonZeroU64::get),
            ..Step::new(id.to_owned(), action, queue, self.retry_policy(&task.retry_policy, at))
        };
        let holds_all = self.contract.error_policy.as_ref().is_some_and(|it| it.on_failure == Some(OnFailure::Hold));
        if task.on_failure.map_or(holds_all, |own| own == OnStepFailure::Hold) && !step.only_waits() {
            step.hold = Some(self.escalation_terms());
        }
        for tool in step.tools().to_vec() {
            step.binds.extend(self.bind_decisions(&tool.gates, &Shape::of(tool.input_schema.as_ref())));
        }
        let may_be_skipped = step.agent().is_none() && step.gates().any(|gate| gate.skips_on_reject);
        let output = if may_be_skipped { output.or_null() } else { output };
        if step.is_public && !step.streams() {
            let message = "the step is public, and its role does not stream";
            self.report.error(&at.join("public"), FaultCode::InvalidValue, message, "add `stream: true` to the role");
        }
        self.skippable(may_be_skipped, |this| this.check_anchor(&step, at));
        self.check_cache(&step, at);
        self.add(Kind::Step(step));
        self.visible.bind(id, output.clone());
        self.visible.bind(PREVIOUS, output);
    }
}
