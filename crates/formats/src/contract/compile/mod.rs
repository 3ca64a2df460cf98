//! Compiles a contract to a plan, checking its meaning on the way. It goes on after a fault, with a stand-in for the
//! faulty part; a plan with errors is never handed out.

mod advice;
mod anchors;
mod branching;
mod children;
mod conversations;
mod corrections;
mod edges;
mod expressions;
mod families;
mod forks;
mod gates;
mod graphs;
mod knowledge;
mod loops;
mod maps;
mod planners;
mod policies;
mod questions;
mod scoring;
mod sequence;
mod tasks;
mod tools;
mod transforms;

use std::collections::{BTreeMap, HashMap, HashSet};

use quorate_plan::{
    Expr, INPUT, Kind, Node, NodeId, OUTPUT, PREVIOUS, Plan, Provenance, RUN, RetryPolicy, Schema, Trigger, Workflow,
};
use serde_json::Value;

use super::shape::{Shape, Visible};
use super::shorthand;
use super::syntax::{Contract, Pattern, Primary, Role, Roles, TriggerType};
use crate::FaultCode;
use crate::build::Build;
use crate::report::Report;
use crate::source::At;

const MAX_NODES: usize = 50_000;
const MAX_NESTING: usize = 16;

struct Compiler<'a, 'r> {
    contract: &'a Contract,
    document: &'a Value,
    report: &'a mut Report<'r>,
    roles: BTreeMap<&'a str, Option<&'a Role>>,
    workflow_id: String,
    retry: RetryPolicy,
    nodes: Vec<Node>,
    /// The nodes whose `next` is whatever is added next.
    open_ends: Vec<NodeId>,
    visible: Visible,
    /// Ids that the contract spells out, which no derived id may take.
    spelled_ids: HashSet<String>,
    used_ids: HashSet<String>,
    last_suffixes: HashMap<String, u32>,
    /// Where the document has each task, and the pattern of each planner and expansion, by the step's id.
    places: BTreeMap<String, String>,
    depth: usize,
    children: Vec<(String, At)>,
    tools: BTreeMap<String, std::sync::Arc<quorate_plan::Tool>>,
    /// The places in `approval_requirements` that have found their step or tool.
    placed_gates: HashSet<usize>,
    /// Whether a run can succeed without what is being compiled.
    is_skippable: bool,
    /// Whether the agents that are being compiled may see a conversation's history.
    shows_history: bool,
    /// Every set of roles and tools that a WorkPlan may use, and where it is listed.
    offers: Vec<(quorate_plan::WorkRules, At)>,
    /// The steps of `plan` patterns. An `expand` that lists no roles or tools takes those of the last before it.
    planners: Vec<(String, quorate_plan::WorkRules)>,
    /// By the step that calls each: its nodes, and its compensation.
    inline_children: Vec<(NodeId, Vec<Node>, Option<NodeId>)>,
}

/// A name that no contract can spell. It is displayed as an expression reads it.
struct Variable(String);

impl std::fmt::Display for Variable {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Expr::name(&self.0).fmt(out)
    }
}

pub(super) fn contract(
    contract: &Contract,
    document: &Value,
    source_digest: String,
    report: &mut Report,
) -> (Plan, Vec<(String, At)>) {
    let root = At::default();
    let mut compiler = Compiler {
        contract,
        document,
        roles: match &contract.agent_roles {
            Some(Roles::Names(names)) => names.iter().map(|name| (name.as_str(), None)).collect(),
            Some(Roles::Declared(roles)) => roles.iter().map(|(name, role)| (name.as_str(), role.as_ref())).collect(),
            None => BTreeMap::new(),
        },
        workflow_id: report.require(&contract.workflow_id, &root, "workflow_id").cloned().unwrap_or_default(),
        report,
        retry: RetryPolicy::default(),
        nodes: Vec::new(),
        open_ends: Vec::new(),
        visible: Visible::default(),
        spelled_ids: HashSet::new(),
        used_ids: [INPUT, PREVIOUS, OUTPUT, quorate_plan::FINDING, quorate_plan::COMPENSATION]
            .map(str::to_owned)
            .into(),
        last_suffixes: HashMap::new(),
        places: BTreeMap::new(),
        depth: 0,
        children: Vec::new(),
        tools: BTreeMap::new(),
        placed_gates: HashSet::new(),
        is_skippable: false,
        shows_history: contract.conversation.is_some(),
        offers: Vec::new(),
        planners: Vec::new(),
        inline_children: Vec::new(),
    };
    collect_step_ids(&document["execution_pattern"], &mut compiler.spelled_ids);
    compiler.check_contract_rules();
    compiler.retry = compiler.retry_policy(&contract.retry_policy, &root);

    let input = contract.input_contract.as_ref();
    let input = input.and_then(|written| shorthand::schema(written, &root.join("input_contract"), compiler.report));
    compiler.visible.bind(INPUT, Shape::of(input.as_ref()));
    let rules = compiler.conditions(&contract.validation_rules, &root.join("validation_rules"));
    let idempotency_key = compiler.idempotency_key();
    let concurrency = compiler.concurrency();
    let labels = compiler.labels();
    let trigger = compiler.trigger(input.as_ref()).unwrap_or(Trigger::Direct);

    if !compiler.spelled_ids.contains(RUN) && !compiler.roles.contains_key(RUN) {
        let text = Shape::of(Schema::parse(serde_json::json!({"type": "string"})).ok().as_ref());
        compiler
            .visible
            .bind(RUN, Shape::fields(["id", "correlation_id", "started_at"].map(|name| (name, text.clone()))));
    }
    compiler.declare_tools();
    compiler.check_compensations();
    compiler.visible.bind(PREVIOUS, Shape::of(input.as_ref()));
    compiler.take_turn(input.as_ref());
    if let Some(pattern) = compiler.report.require(&contract.execution_pattern, &root, "execution_pattern") {
        compiler.pattern(pattern, &root.join("execution_pattern"));
    }
    compiler.add_last(Kind::Finish);

    let mut plan = Plan {
        format: Plan::FORMAT,
        workflow: Workflow {
            id: compiler.workflow_id.clone(),
            version: compiler.version(),
            domain: contract.domain.clone(),
            pattern: document["execution_pattern"]["primary"].as_str().unwrap_or_default().to_owned(),
            migration_notes: contract.migration_notes.clone().filter(|notes| !notes.trim().is_empty()),
            source_digest,
        },
        trigger,
        input,
        rules,
        idempotency_key,
        concurrency,
        max_concurrency: contract.max_concurrency,
        declarations: compiler.declarations(),
        side_effects: contract.side_effects.clone().unwrap_or_default(),
        output: compiler.output_contract(),
        errors: compiler.error_policy(),
        security_scope: contract.security_scope.clone(),
        signals: contract.observability_signals.clone().unwrap_or_default(),
        budget: compiler.budget(),
        compensation: compiler.compensation_step(),
        tools: std::mem::take(&mut compiler.tools),
        nodes: Vec::new(),
        records: None,
        is_high_impact: compiler.is_high_impact(),
        purpose: contract.purpose.clone(),
        omits_transcripts: contract.transcripts == Some(false),
        labels,
        is_urgent: contract.priority == Some(super::syntax::Priority::Urgent),
        scoring: None,
        provenance: match contract.trigger_type {
            Some(TriggerType::HumanCommand) => Some(Provenance::Initiator),
            Some(TriggerType::Callback) => Some(Provenance::AnsweredRun),
            _ => None,
        },
        legacy_id: contract.legacy_id.clone(),
        families: Vec::new(),
    };
    compiler.place_inline_children(&plan);
    plan.nodes = std::mem::take(&mut compiler.nodes);
    compiler.check_anchors_are_not_offered(&plan);
    compiler.check_gates(&plan);
    compiler.check_corrections(&plan);
    compiler.check_handoffs(&plan);
    plan.scoring = compiler.scoring(&plan);
    plan.families = compiler.families(&plan);
    (plan, compiler.children)
}

fn collect_step_ids(value: &Value, ids: &mut HashSet<String>) {
    ids.extend(value["step_id"].as_str().map(str::to_owned));
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    fields.chain(value.as_array().into_iter().flatten()).for_each(|inner| collect_step_ids(inner, ids));
}

impl Build for Compiler<'_, '_> {
    fn parts(&mut self) -> (&mut Vec<Node>, &mut Vec<NodeId>) {
        (&mut self.nodes, &mut self.open_ends)
    }
}

impl Compiler<'_, '_> {
    /// Adds the nodes of a pattern. It reads `previous` as its input, and leaves its result there.
    fn pattern(&mut self, pattern: &Pattern, at: &At) {
        let Some(&primary) = self.report.require(&pattern.primary, at, "primary") else { return };
        if self.depth == MAX_NESTING {
            let message = format!("patterns are nested more than {MAX_NESTING} deep");
            return self.report.error(at, FaultCode::LimitExceeded, message, "move the inner ones to a sub-workflow");
        }
        let (keys, compile): (&str, fn(&mut Self, &Pattern, &At)) = match primary {
            Primary::Sequential => ("steps", Self::sequential),
            Primary::Pipeline if pattern.streams_its_input() => {
                ("steps streaming for_each as max_concurrency max_items on_partial_failure", Self::map)
            }
            Primary::Pipeline => ("steps streaming", Self::sequential),
            Primary::Graph => ("steps", Self::graph),
            Primary::Map => ("steps for_each as max_concurrency max_items on_partial_failure", Self::map),
            Primary::Reduce => ("steps over batch_size max_concurrency max_items on_partial_failure", Self::reduce),
            Primary::Verify => ("voters quorum", Self::verify),
            Primary::UntilDry => (
                "max_iterations on_max_iterations_exceeded loop_agent_role task_class steps interval_ms findings dedupe_by \
                 dry_rounds confirm",
                Self::until_dry,
            ),
            Primary::Plan => ("planner_agent_role roles tools max_subgoals_per_wave", Self::plan),
            Primary::Expand => ("roles tools max_subgoals_per_wave max_concurrency isolation", Self::expand),
            Primary::Goal => (
                "planner_agent_role roles tools max_subgoals_per_wave max_concurrency isolation max_plan_rounds \
                 on_max_iterations_exceeded synthesizer_agent_role",
                Self::goal,
            ),
            Primary::Parallel => ("tasks wait_for", Self::parallel),
            Primary::Conditional => ("condition_source branches steps", Self::conditional),
            Primary::FanOutFanIn => ("fan_out fan_in", Self::fan_out_fan_in),
            Primary::Iterative => (
                "max_iterations convergence_condition loop_agent_role task_class steps interval_ms \
                 on_max_iterations_exceeded",
                Self::iterative,
            ),
            Primary::Consensus => {
                ("voters quorum voting_function on_quorum_failure conflict_resolution proceed_on", Self::consensus)
            }
            Primary::Hierarchical => ("sub_workflows", Self::hierarchical),
            Primary::ReflectAndRevise => (
                "producer_agent_role critic_agent_role quality_threshold max_iterations on_threshold_not_met \
                 critique_output_field",
                Self::reflect_and_revise,
            ),
        };
        self.allow_only(at, &["primary composition_notes timeout_ms", keys], "this pattern");
        self.depth += 1;
        let has_own_barrier = pattern.streams_its_input()
            || matches!(
                primary,
                Primary::Parallel | Primary::Consensus | Primary::Verify | Primary::Map | Primary::Graph
            );
        self.within(pattern.timeout_ms.filter(|_| !has_own_barrier), |this| compile(this, pattern, at));
        self.depth -= 1;
    }

    /// Refuses keys that the format knows, but that would do nothing in this place.
    fn allow_only(&mut self, at: &At, allowed: &[&str], location: &str) {
        let allowed: Vec<&str> = allowed.iter().flat_map(|keys| keys.split_whitespace()).collect();
        for (key, value) in self.document.pointer(&at.0).and_then(Value::as_object).into_iter().flatten() {
            if !value.is_null() && !allowed.contains(&key.as_str()) {
                let remedy = format!("remove it; the keys here are: {}", allowed.join(", "));
                self.report.error(
                    &at.join(key),
                    FaultCode::UnknownKey,
                    format!("`{key}` has no meaning on {location}"),
                    remedy,
                );
            }
        }
    }

    /// A required list with something in it.
    fn list<'v, T>(&mut self, list: &'v Option<Vec<T>>, parent: &At, key: &str) -> &'v [T] {
        if list.as_ref().is_some_and(Vec::is_empty) {
            self.report.error(
                &parent.join(key),
                FaultCode::InvalidValue,
                format!("`{key}` is empty"),
                "list at least one",
            );
        }
        self.report.require(list, parent, key).map_or(&[], Vec::as_slice)
    }

    fn is_full(&mut self, at: &At) -> bool {
        let is_full = self.nodes.len() > MAX_NODES;
        if is_full {
            let message = format!("the plan has more than {MAX_NODES} nodes");
            self.report.error(at, FaultCode::LimitExceeded, message, "move a part to a sub-workflow");
        }
        is_full
    }

    /// Keeps a value under a name that no contract can spell.
    fn keep(&mut self, value: Expr) -> Expr {
        let name = format!("${}", self.nodes.len());
        self.assign(&name, value);
        Expr::name(&name)
    }

    fn assign_composed(&mut self, name: &str, source: &str, at: &At) {
        let value = self.composed(source, at);
        self.assign(name, value);
    }

    /// Keeps a value that later nodes change.
    fn variable(&mut self, word: &str, first: &str, at: &At) -> Variable {
        let variable = Variable(format!("${word}-{}", self.nodes.len()));
        self.assign_composed(&variable.0, first, at);
        variable
    }

    fn previous(&self) -> Shape {
        self.visible.get(PREVIOUS).unwrap_or_default()
    }

    /// Compiles a part that may not run, or runs beside others. Returns the names that it binds, which it hides.
    fn apart(&mut self, part: impl FnOnce(&mut Self)) -> Vec<(String, Shape)> {
        let before = self.visible.clone();
        part(self);
        let bound = self.visible.since(&before);
        self.visible = before;
        bound
    }

    fn without_history<T>(&mut self, part: impl FnOnce(&mut Self) -> T) -> T {
        let outside = std::mem::take(&mut self.shows_history);
        let made = part(self);
        self.shows_history = outside;
        made
    }

    /// Makes the steps of parts that have ended readable, and gives `previous` its shape.
    fn reveal(&mut self, bound: Vec<(String, Shape)>, previous: Shape) {
        for (name, shape) in bound.into_iter().filter(|(name, _)| name != PREVIOUS && name != OUTPUT) {
            // The step may have been skipped, or its failure got over.
            self.visible.bind(&name, shape.or_null());
        }
        self.visible.bind(PREVIOUS, previous);
    }
}
