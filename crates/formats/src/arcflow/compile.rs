//! The nodes of an ArcFlow workflow. Linear mode is a chain, and graph mode a walk in rounds.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use quorate_plan::{
    Action, ApprovalTerms, Backoff, BackoffKind, BarrierRule, Callback, ESCALATION, Each, Edge, Expr, Fallback,
    Imported, Join, Kind, Node, NodeId, OnItemFailure, Operation, PREVIOUS, Plan, RetryPolicy, Schema, Station, Step,
    Tool, WaitFor, Walk,
};
use serde_json::json;

use super::syntax::{self, Agent, Binding, BindingMode, Choice, ExecConfig, Graph, Outputs, Request, Workflow};
use crate::build::{Build, as_name, fixed, quoted};
use crate::fault::suggest;
use crate::report::Report;
use crate::source::At;
use crate::{FaultCode, Project};

const STATE: &str = "$state";
const TEXT: &str = "$text";
const CONTEXT: &str = "$context";
const FAILING_ROLE: &str = "__fail__";
const MAX_STEPS: usize = 1_000;
const MAX_ATTEMPTS: u32 = 50;
const MAX_VISITS: u32 = 10_000;
const MAX_REASKS: u32 = 10;
const DAY_MS: u64 = 24 * 3_600_000;

pub struct Compiler<'a, 'r> {
    pub request: &'a Request,
    pub project: &'a mut Project,
    pub report: &'a mut Report<'r>,
    pub id: String,
    pub version: semver::Version,
    pub tools: BTreeMap<String, Arc<Tool>>,
    workflow: &'a Workflow,
    agents: &'a [Agent],
    pub config: &'a ExecConfig,
    /// Of the step whose nodes are being added.
    imported: Option<Box<Imported>>,
    at: &'a At,
    nodes: Vec<Node>,
    open_ends: Vec<NodeId>,
    ids: HashSet<String>,
}

impl Build for Compiler<'_, '_> {
    fn parts(&mut self) -> (&mut Vec<Node>, &mut Vec<NodeId>) {
        (&mut self.nodes, &mut self.open_ends)
    }
}

fn milliseconds(seconds: Option<f64>) -> Option<u64> {
    seconds.map(|seconds| (seconds * 1000.0).ceil().max(1.0) as u64)
}

/// A text, or `{input, initial_state}`. It names no `properties`, so that a text file is not read as a table of those.
fn input_schema() -> Schema {
    let fields = json!({"^input$": {"type": "string", "pattern": "\\S"}, "^initial_state$": {"type": "object"}});
    let schema = json!({
        "type": ["string", "object"], "pattern": "\\S",
        "minProperties": 2, "propertyNames": {"enum": ["input", "initial_state"]}, "patternProperties": fields});
    Schema::parse(schema).expect("it is a valid schema")
}

pub fn plan(
    workflow: &Workflow,
    agents: &[Agent],
    request: &Request,
    at: &At,
    project: &mut Project,
    report: &mut Report,
) -> Option<Plan> {
    let none = ExecConfig::default();
    let version = request.version.clone().unwrap_or(semver::Version::new(0, 0, 0));
    let config = request.exec_config.as_ref().unwrap_or(&none);
    let ids = [quorate_plan::INPUT, PREVIOUS, quorate_plan::COMPENSATION].map(str::to_owned).into();
    let id = crate::workflow_id_of(&workflow.name);
    let tools = BTreeMap::new();
    let nodes = Vec::new();
    let open_ends = Vec::new();
    let mut this = Compiler {
        request,
        project,
        report,
        id,
        version,
        tools,
        workflow,
        agents,
        config,
        imported: None,
        at,
        nodes,
        open_ends,
        ids,
    };
    this.check()?;
    let state = Expr::parse(
        &json!({"prior_steps": [], "graph_state": config.initial_state.clone().unwrap_or_default()}).to_string(),
    );
    let state_at = At::default().join("exec_config").join("initial_state");
    let state = state
        .map_err(|error| this.report.error(&state_at, FaultCode::LimitExceeded, error.reason, "make it flatter"))
        .ok()?;
    this.assign(STATE, state);
    this.set(TEXT, "input");
    this.branch_on(
        fixed("exists(keys(input))"),
        |this| {
            this.set(TEXT, "input.input");
            this.set(
                STATE,
                &format!("merge(`{STATE}`, {{graph_state: merge(`{STATE}`.graph_state, input.initial_state)}})"),
            );
        },
        |_| (),
    );
    let body = |this: &mut Compiler| {
        match &workflow.graph {
            Some(graph) => this.graph(graph),
            None => this.chain(),
        }
        this.set(PREVIOUS, &format!("`{STATE}`.prior_steps[-1]"));
    };
    match milliseconds(config.workflow_timeout_secs) {
        None => body(&mut this),
        timeout_ms => {
            let rule = BarrierRule::Join(Join {
                wait_for: WaitFor::FirstCompletion,
                abort_on_failure: true,
                counts_tasks: false,
            });
            this.add_fork("deadline".to_owned(), rule, timeout_ms, |this, fork| {
                vec![this.add_branch(fork, "workflow", body)]
            });
        }
    }
    this.add_last(Kind::Finish);
    let pattern = if workflow.graph.is_some() { "arcflow-graph" } else { "arcflow-linear" }.to_owned();
    let header = quorate_plan::Workflow {
        id: this.id,
        version: this.version,
        domain: None,
        pattern,
        // The format has no place for them, so a new MAJOR version is enough.
        migration_notes: Some("See the definition.".to_owned()),
        source_digest: String::new(),
    };
    let side_effects = crate::build::writes_among(&this.tools);
    Some(Plan { input: Some(input_schema()), side_effects, tools: this.tools, ..Plan::new(header, this.nodes) })
}

impl<'a> Compiler<'a, '_> {
    /// `None` if there is no sense in going on.
    fn check(&mut self) -> Option<()> {
        let workflow = self.workflow;
        let at = self.at;
        let config_at = At::default().join("exec_config");
        let is_graph = workflow.execution_mode.as_ref().map(|mode| mode.to_lowercase());
        let bindings = workflow.external_bindings.as_deref().unwrap_or_default();
        let steps = &workflow.steps;
        for (is_so, key, message) in [
            (self.id.is_empty(), "name", "the workflow has no name"),
            (steps.is_empty() || steps.len() > MAX_STEPS, "steps", "a workflow has 1 to 1,000 steps"),
            (
                is_graph.as_ref().is_some_and(|mode| mode != "graph" && mode != "linear"),
                "execution_mode",
                "the mode is linear or graph",
            ),
            (
                (is_graph.as_deref() == Some("graph")) != workflow.graph.is_some(),
                "graph",
                "`graph` and `execution_mode: graph` go together",
            ),
            (
                steps.iter().map(|it| &it.id).collect::<HashSet<_>>().len() < steps.len(),
                "steps",
                "two steps have the same id",
            ),
            (
                bindings.iter().map(|it| it.id.trim()).filter(|it| !it.is_empty()).collect::<HashSet<_>>().len()
                    < bindings.len(),
                "external_bindings",
                "each binding needs an id of its own",
            ),
        ] {
            if is_so {
                self.report.error(&at.join(key), FaultCode::InvalidValue, message, "correct it");
                return None;
            }
        }
        for (index, binding) in bindings.iter().enumerate() {
            let at = at.join("external_bindings").join(index);
            self.step_called(&binding.attach_to_step_id, &at.join("attach_to_step_id"));
            if binding.mode == BindingMode::SyncTool {
                let message = "a `sync_tool` binding names nothing to call, and has no effect";
                self.report.has_no_effect(&at.join("mode"), message);
            }
        }
        for key in self.config.test.iter().flat_map(|test| test.steps.keys()) {
            self.report.unfit_for_release(
                &config_at.join("test"),
                FaultCode::InvalidValue,
                "test mode is for drafts",
                "remove `test` before a release",
            );
            if steps.iter().all(|step| step.id != *key && format!("step_{}", step.order) != *key) {
                self.report.has_no_effect(&config_at.join("test"), format!("the test's `{key}` names no step"));
            }
        }
        Some(())
    }

    fn step_called(&mut self, id: &str, at: &At) -> Option<usize> {
        let steps = &self.workflow.steps;
        let position = steps.iter().position(|step| step.id == id);
        if position.is_none() {
            self.report.error(
                at,
                FaultCode::UnknownStep,
                format!("there is no step `{id}`"),
                suggest(id, steps.iter().map(|it| &*it.id)),
            );
        }
        position
    }

    fn new_id(&mut self, wanted: &str) -> String {
        let stem = as_name(wanted);
        let mut ids = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        ids.find(|id| !id.is_empty() && self.ids.insert(id.clone())).unwrap_or_default()
    }

    fn chain(&mut self) {
        let mut order: Vec<usize> = (0..self.workflow.steps.len()).collect();
        order.sort_by_key(|position| self.workflow.steps[*position].order);
        for position in order {
            self.step(position, &self.workflow.steps[position].id);
            self.set(STATE, &format!("merge(`{STATE}`, {{prior_steps: `{STATE}`.prior_steps + [previous]}})"));
        }
    }

    fn walk(&mut self, graph: &Graph, at: &At) -> Option<(Walk, usize)> {
        let mut position = |id: &str, at: At| {
            let found: Vec<usize> = (0..graph.nodes.len()).filter(|it| graph.nodes[*it].id == id).collect();
            match found[..] {
                [one] => return Some(one),
                [] => self.report.error(
                    &at,
                    FaultCode::UnknownStep,
                    format!("there is no node `{id}`"),
                    suggest(id, graph.nodes.iter().map(|it| &*it.id)),
                ),
                _ => self.report.error(&at, FaultCode::Duplicate, format!("two nodes are called `{id}`"), "rename one"),
            }
            None
        };
        let station = |node: &syntax::Node| {
            let sets = match &node.outputs {
                Some(Outputs::Names(names)) => names.clone(),
                Some(Outputs::Map(names)) => names.keys().cloned().collect(),
                None => Vec::new(),
            };
            Station { id: node.id.clone(), edges: Vec::new(), waits_for: Vec::new(), sets }
        };
        let mut stations: Vec<Station> = graph.nodes.iter().map(station).collect();
        for (index, edge) in graph.edges.iter().flatten().enumerate() {
            let at = at.join("edges").join(index);
            if let (Some(from), Some(to)) =
                (position(&edge.from, at.join("from")), edge.to.as_ref().and_then(|to| position(to, at.join("to"))))
            {
                stations[from].edges.push(Edge { to, on: edge.condition.clone() });
            }
        }
        for (index, join) in graph.join_nodes.iter().flatten().enumerate() {
            let at = at.join("join_nodes").join(index);
            let members = join.wait_for.iter().filter_map(|member| position(member, at.join("wait_for"))).collect();
            position(&join.id, at.join("id"))
                .into_iter()
                .zip([members])
                .for_each(|(join, members)| stations[join].waits_for = members);
        }
        let entry = position(&graph.entry_node, at.join("entry_node"))?;
        let max_visits = graph.max_iterations.unwrap_or(100);
        let mut unseen = vec![entry];
        let mut reached = HashSet::new();
        while let Some(next) = unseen.pop() {
            if reached.insert(next) {
                unseen.extend(
                    stations[next]
                        .edges
                        .iter()
                        .map(|edge| edge.to)
                        .chain((0..stations.len()).filter(|it| stations[*it].waits_for.contains(&next))),
                );
            }
        }
        for lost in (0..stations.len()).filter(|it| !reached.contains(it)) {
            self.report.error(
                &at.join("nodes").join(lost),
                FaultCode::NoEffect,
                format!("no edge leads to `{}`", stations[lost].id),
                "add one, or remove the node",
            );
        }
        if !(1..=MAX_VISITS).contains(&max_visits) {
            self.report.error(
                &at.join("max_iterations"),
                FaultCode::InvalidValue,
                "`max_iterations` is out of range",
                "use 1 to 10000",
            );
        }
        Some((Walk { stations, max_visits }, entry))
    }

    fn graph(&mut self, graph: &Graph) {
        let at = self.at.join("graph");
        if graph.nodes.len() > MAX_STEPS {
            return self.report.error(
                &at.join("nodes"),
                FaultCode::LimitExceeded,
                "a graph has at most 1,000 nodes",
                "split it up",
            );
        }
        let Some((walk, entry)) = self.walk(graph, &at) else { return };
        let edges = graph.edges.as_ref().map_or(0, Vec::len);
        let joins = graph.join_nodes.as_ref().map_or(0, Vec::len);
        let most = (graph.nodes.len() as u32).saturating_mul(walk.max_visits);
        self.set(STATE, &format!("merge(`{STATE}`, {{active: [{entry}]}})"));
        self.rounds(most.max(1), Fallback::Abort, |this| {
            let over = fixed(&format!("`{STATE}`.active"));
            let at_once = (edges + joins + 1) as u32;
            let each = Each {
                over,
                item: "$node".to_owned(),
                at_once,
                max_items: most,
                on_failure: OnItemFailure::Abort,
                counts_tasks: false,
                has_dependencies: false,
            };
            this.add_map("round".to_owned(), each, |this| {
                let route = this.add(Kind::Loop);
                let mut arms = Vec::new();
                let mut ends = Vec::new();
                this.fail("NO_BRANCH_MATCHED", "the graph has no such node");
                for (index, node) in graph.nodes.iter().enumerate() {
                    arms.push(quorate_plan::Arm {
                        when: fixed(&format!("previous == {index}")),
                        label: Some(node.id.clone()),
                        to: this.next_id(),
                    });
                    this.step_called(&node.step_ref, &at.join("nodes").join(index).join("step_ref"))
                        .into_iter()
                        .for_each(|step| this.step(step, &node.id));
                    ends.append(&mut this.open_ends);
                }
                this.nodes[route.0 as usize].kind = Kind::Route { title: "node".to_owned(), arms };
                this.open_ends = ends;
            });
            this.compute(STATE, Operation::Walk { walk, state: STATE.to_owned() });
            fixed(&format!("NOT `{STATE}`.active"))
        });
    }

    /// Leaves the step's output in `previous`.
    fn step(&mut self, position: usize, name: &str) {
        let step = &self.workflow.steps[position];
        let at = self.at.join("steps").join(position);
        self.work_on(&step.id, &step.agent_id);
        self.set(CONTEXT, &format!("merge({{input: `{TEXT}`}}, pick(`{STATE}`, ['prior_steps', 'graph_state']))"));
        let mut bindings = self
            .workflow
            .external_bindings
            .iter()
            .flatten()
            .filter(|it| it.attach_to_step_id == step.id && it.mode == BindingMode::AsyncCallback);
        if step.hitl.as_ref().is_some_and(|hitl| hitl.interrupt == Some(false)) {
            self.report.error(
                &at.join("hitl"),
                FaultCode::InvalidValue,
                "a gate must interrupt its run",
                "remove `interrupt`",
            );
        }
        match (bindings.next(), &step.hitl) {
            (Some(binding), hitl) => self.bound(
                position,
                name,
                binding,
                hitl.as_ref().map_or(DAY_MS, |it| u64::from(it.timeout_seconds) * 1000),
            ),
            (None, Some(hitl)) => {
                self.set(PREVIOUS, &format!("merge({{approval_key: {}}}, `{CONTEXT}`)", quoted(&hitl.approval_key)));
                let question = Action::Confirm {
                    text: hitl.approval_key.clone(),
                    terms: ApprovalTerms::anyone_within(u64::from(hitl.timeout_seconds) * 1000),
                };
                self.add_step(name, question, RetryPolicy::default());
                self.fail_if(
                    "NOT previous.approved",
                    "APPROVAL_REJECTED",
                    &format!("`{}` was rejected", hitl.approval_key),
                );
                self.set(PREVIOUS, "text({approved: true, data: previous.data})");
            }
            (None, None) => self.answer(position, name),
        }
        if bindings.next().is_some() {
            self.report.error(&at, FaultCode::Duplicate, "two callbacks are bound to the step", "keep one");
        }
    }

    fn work_on(&mut self, step_id: &str, agent_id: &str) {
        let imported = |agent: &Agent| Imported {
            step_id: step_id.to_owned(),
            agent_name: agent.name.clone(),
            agent_role: agent.role.clone(),
        };
        self.imported = self.agents.iter().find(|agent| agent.id == agent_id).map(|agent| imported(agent).into());
    }

    fn add_step(&mut self, name: &str, action: Action, retry: RetryPolicy) -> NodeId {
        let is_timed = matches!(action, Action::Agent(_) | Action::Scripted { .. });
        let step = Step::new(self.new_id(name), action, self.id.clone(), retry);
        self.add(Kind::Step(Step {
            timeout_ms: milliseconds(self.config.step_timeout_secs).filter(|_| is_timed),
            imported: self.imported.clone(),
            ..step
        }))
    }

    /// The step's agent, and that of its fallback step if it fails.
    fn answer(&mut self, position: usize, name: &str) {
        self.assign(PREVIOUS, Expr::name(CONTEXT));
        let first = self.attempt(position, name, None);
        let at = self.at.join("steps").join(position).join("fallback_step_id");
        if let Some((first, fallback)) =
            first.zip(self.workflow.steps[position].fallback_step_id.as_ref().and_then(|id| self.step_called(id, &at)))
        {
            let after_success = std::mem::take(&mut self.open_ends);
            let rescue = self.next_id();
            let steps = &self.workflow.steps;
            self.work_on(&steps[position].id, &steps[fallback].agent_id);
            self.attempt(fallback, &format!("{name}-fallback"), Some(1));
            self.work_on(&steps[position].id, &steps[position].agent_id);
            if let Kind::Step(step) = &mut self.nodes[first.0 as usize].kind {
                step.rescue = Some(rescue);
            }
            self.open_ends.extend(after_success);
        }
        self.set(PREVIOUS, "text(previous)");
    }

    fn attempt(&mut self, position: usize, name: &str, attempts: Option<u32>) -> Option<NodeId> {
        let step = &self.workflow.steps[position];
        let at = self.at.join("steps").join(position);
        let written = self.config.retry.as_ref().or(step.retry_policy.as_ref()).or(self.workflow.retry_policy.as_ref());
        let mut retry = self.retry(written);
        let script = self
            .config
            .test
            .as_ref()
            .and_then(|it| it.steps.get(&format!("step_{}", step.order)).or(it.steps.get(&step.id)));
        let action = match (script, self.agents.iter().find(|agent| agent.id == step.agent_id)) {
            (_, None) => {
                let remedy = "put its definition in `agents`, or in a file beside this one";
                self.report.error(
                    &at.join("agent_id"),
                    FaultCode::UnknownRole,
                    format!("there is no agent `{}`", step.agent_id),
                    remedy,
                );
                return None;
            }
            (Some(script), _) => {
                let failing_attempts = script.fail_times.unwrap_or(0);
                // With no policy, a few failures are got over, and very many stand for a step that never succeeds.
                if written.is_none() && step.fallback_step_id.is_none() && failing_attempts < MAX_ATTEMPTS {
                    retry = RetryPolicy {
                        max_attempts: failing_attempts + 1,
                        backoff: Backoff { base_ms: 0, ..retry.backoff },
                    };
                }
                let later = script.then_output.as_ref().filter(|_| failing_attempts > 0);
                Action::Scripted {
                    output: later.or(script.output.as_ref()).cloned().unwrap_or_default().into(),
                    failing_attempts,
                }
            }
            (_, Some(agent)) if agent.role == FAILING_ROLE => {
                Action::Scripted { output: "".into(), failing_attempts: u32::MAX }
            }
            (_, Some(agent)) => Action::Agent(self.agent(agent, &at.join("agent_id")).into()),
        };
        Some(self.add_step(name, action, RetryPolicy { max_attempts: attempts.unwrap_or(retry.max_attempts), ..retry }))
    }

    fn retry(&mut self, written: Option<&syntax::Retry>) -> RetryPolicy {
        let own = written.and_then(|it| it.backoff.as_ref());
        let at = At::default().join("exec_config").join("retry");
        let kind = match own.map(|it| it.kind.to_lowercase()).as_deref() {
            None | Some("exponential") => BackoffKind::Exponential,
            Some("linear") => BackoffKind::Linear,
            Some("constant" | "fixed") => BackoffKind::Fixed,
            Some(other) => {
                self.report.error(
                    &at,
                    FaultCode::InvalidValue,
                    format!("`{other}` is no kind of backoff"),
                    "use exponential, linear or fixed",
                );
                BackoffKind::Fixed
            }
        };
        let base_ms = own.and_then(|it| it.base_ms).or(written.and_then(|it| it.backoff_ms)).unwrap_or(500);
        let max_attempts = written.map_or(1, |it| it.max_attempts);
        if !(1..=MAX_ATTEMPTS).contains(&max_attempts) {
            self.report.error(&at, FaultCode::InvalidValue, "`max_attempts` is out of range", "use 1 to 50");
        }
        let max_ms =
            own.and_then(|it| it.max_ms).or(written.and_then(|it| it.max_backoff_ms)).unwrap_or(30_000.max(base_ms));
        let jitter_ms = Some(own.and_then(|it| it.jitter_ms).unwrap_or(0));
        let mut multiplier = own.and_then(|it| it.multiplier);
        let mut increment_ms = own.and_then(|it| it.increment_ms);
        // Its documentation gives a linear backoff a multiplier, which is then that of the first wait alone.
        if let (BackoffKind::Linear, None, Some(factor @ 1.0..)) = (kind, increment_ms, multiplier) {
            increment_ms = milliseconds(Some(base_ms as f64 * (factor - 1.0) / 1000.0));
            multiplier = None;
        }
        let backoff = Backoff { kind, base_ms, max_ms, multiplier, increment_ms, jitter_ms };
        match backoff.fault() {
            Some(fault) if multiplier.is_some_and(|it| it < 1.0) => {
                self.report.error(&at, FaultCode::InvalidValue, fault, "correct it")
            }
            Some(fault) => self.report.has_no_effect(&at, fault),
            None => {}
        }
        RetryPolicy { max_attempts, backoff }
    }

    /// The agent's answer goes to an outside job, whose reply is the step's output or sends the step back.
    fn bound(&mut self, position: usize, name: &str, binding: &'a Binding, timeout_ms: u64) {
        let recovery = binding.recovery.unwrap_or_default();
        let at = self.at.join("external_bindings");
        let known = json!({"required": ["status"], "properties": {"status": {"enum": ["success", "completed", "failed", "needs_input"]}}});
        let schema = Schema::parse(json!({"allOf": [known, binding.outcome_schema.clone().unwrap_or(json!({}))]}));
        let schema = schema
            .map_err(|fault| self.report.error(&at, FaultCode::InvalidSchema, fault, "correct `outcome_schema`"))
            .ok();
        let retries = recovery.max_retries.max(recovery.max_attempts.saturating_sub(1)).min(MAX_ATTEMPTS);
        if recovery.on_failure.is_some() {
            self.report.has_no_effect(&at, "a job that failed is tried again at once, with no backoff");
        }
        let reasks = recovery.on_needs_input != Some(Choice::FailRun);
        self.set("$failures", "0");
        self.rounds(retries + MAX_REASKS + 1, Fallback::GoOn, |this| {
            this.answer(position, name);
            this.add_step(&binding.id, Action::Await(Callback { schema, timeout_ms, secret_env: "ARCFLOW_WEBHOOK_SECRET".to_owned() }), RetryPolicy::default());
            this.set(CONTEXT, &format!("merge(`{CONTEXT}`, {{reply: previous}})"));
            this.set("$failures", "`$failures` + if(previous.status == 'failed', 1, 0)");
            fixed(&format!("previous.status IN ['success', 'completed'] OR `$failures` > {retries} OR (previous.status == 'needs_input' AND NOT {reasks})"))
        });
        let message = format!("the job behind `{}` did not succeed", binding.id);
        if recovery.on_fatal == Some(Choice::HitlEscalate) {
            let review = |this: &mut Self| {
                this.set(ESCALATION, &format!("{{code: 'JOB_FAILED', message: {}}}", quoted(&message)));
                this.add_step(
                    &format!("{}-review", binding.id),
                    Action::Review(quorate_plan::Review {
                        terms: ApprovalTerms::anyone_within(timeout_ms),
                        takes: None,
                    }),
                    RetryPolicy::default(),
                );
            };
            self.branch_on(fixed("previous.status == 'failed'"), review, |_| ());
            self.fail_if("previous.status == 'needs_input'", "JOB_FAILED", &message);
        } else {
            self.fail_if("previous.status IN ['failed', 'needs_input']", "JOB_FAILED", &message);
        }
        self.set(PREVIOUS, "text(previous)");
    }
}
