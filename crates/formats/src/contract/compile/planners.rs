//! `plan`, `expand` and `goal`. A WorkPlan only chooses among steps that are compiled here, so whatever holds for the
//! contract's own steps holds for its subgoals: gates, side effects, scope and budget.

use std::sync::Arc;

use quorate_plan::{
    Action, Agent, Arm, ChildWorkflow, Each, Expr, Halt, INPUT, Kind, Node, NodeId, OUTPUT, Offer, OnItemFailure,
    PREVIOUS, Plan, Schema, Step, Transform, Trigger, WorkRules, Workflow,
};
use serde_json::{Value, json};

use super::{Compiler, Variable};
use crate::FaultCode;
use crate::build::Build;
use crate::build::quoted;
use crate::contract::promote::Declarations;
use crate::contract::shape::Shape;
use crate::contract::syntax::{Isolation, Pattern, Task};
use crate::fault::suggest;
use crate::source::At;

const DEFAULT_SUBGOALS: u32 = 10;
const MAX_SUBGOALS: u64 = 1_000;
const DESCRIBED_CHARACTERS: usize = 300;
const SUBGOAL: &str = "$subgoal";

impl Compiler<'_, '_> {
    pub(super) fn plan(&mut self, pattern: &Pattern, at: &At) {
        let rules = self.work_rules(pattern, at, None);
        let id = self.planner(pattern, at, rules.clone());
        self.planners.push((id, rules));
    }

    pub(super) fn expand(&mut self, pattern: &Pattern, at: &At) {
        let planned = self
            .planners
            .iter()
            .rfind(|(id, _)| self.visible.get(id).is_some())
            .filter(|_| pattern.roles.is_none() && pattern.tools.is_none());
        let rules = match planned.map(|(_, rules)| rules.clone()) {
            Some(rules) => {
                let own = pattern.max_subgoals_per_wave.map_or(rules.max_subgoals, |most| most.get());
                WorkRules { earlier: None, max_subgoals: own.min(rules.max_subgoals), ..rules }
            }
            None => self.work_rules(pattern, at, None),
        };
        let results = self.variable("results", "{}", at);
        self.wave(pattern, at, rules, &results);
        self.fail_if(
            &format!("{results} AND NOT compact(values({results}))"),
            "SUBGOALS_FAILED",
            "no subgoal gave a result",
        );
        self.assign(PREVIOUS, Expr::name(&results.0));
        self.visible.bind(PREVIOUS, Shape::Unknown);
    }

    pub(super) fn goal(&mut self, pattern: &Pattern, at: &At) {
        let input = self.keep(Expr::name(PREVIOUS));
        let input_shape = self.previous();
        let state = self.variable("goal-state", "{}", at);
        let round = self.variable("round", "0", at);
        let rules = self.work_rules(pattern, at, Some(state.0.clone()));
        let with_input = |field| {
            Shape::fields([("input", input_shape.clone()), ("goal_state", Shape::Unknown), (field, Shape::Unknown)])
        };
        let bound = self.repeat(pattern, at, pattern.on_max_iterations_exceeded, "MAX_PLAN_ROUNDS_EXCEEDED", |this| {
            this.assign_composed(&round.0, &format!("{round} + 1"), at);
            this.assign_composed(PREVIOUS, &format!("{{input: {input}, goal_state: {state}, round: {round}}}"), at);
            this.visible.bind(PREVIOUS, with_input("round"));
            let planner = this.planner(pattern, at, rules.clone());
            this.check_input_is_read(&at.join("planner_agent_role"), "goal_state");
            this.wave(pattern, at, rules, &state);
            this.assign_composed(PREVIOUS, &format!("{{goal_state: {state}, summary: `{planner}`.summary}}"), at);
            this.assign(OUTPUT, Expr::name(PREVIOUS));
            this.composed(&format!("`{planner}`.status == 'done'"), at)
        });
        self.reveal(bound, Shape::fields([("goal_state", Shape::Unknown), ("summary", Shape::Unknown)]));
        if let Some(role) = &pattern.synthesizer_agent_role {
            self.assign_composed(PREVIOUS, &format!("merge({{input: {input}}}, previous)"), at);
            self.visible.bind(PREVIOUS, with_input("summary"));
            self.role_step(role, None, &at.join("synthesizer_agent_role"), &None);
        }
    }

    fn work_rules(&mut self, pattern: &Pattern, at: &At, earlier: Option<String>) -> WorkRules {
        let brief = |text: Option<&String>| {
            text.into_iter().flat_map(|it| it.trim().chars()).take(DESCRIBED_CHARACTERS).collect()
        };
        let mut roles = Vec::new();
        let mut tools = Vec::new();
        for (index, name) in pattern.roles.iter().flatten().enumerate() {
            match self.roles.get(name.as_str()) {
                Some(role) => {
                    let description = brief(role.and_then(|role| role.instructions.as_ref()));
                    roles.push(Offer { name: name.clone(), description, arguments: None });
                }
                None => {
                    let message = format!("the role `{name}` is not declared");
                    let remedy = suggest(name, self.roles.keys().copied());
                    self.report.error(&at.join("roles").join(index), FaultCode::UnknownRole, message, remedy);
                }
            }
        }
        for (index, name) in pattern.tools.iter().flatten().enumerate() {
            self.check_tool_is_declared(name, &at.join("tools").join(index));
            tools.extend(self.tools.get(name).map(|tool| Offer {
                name: name.clone(),
                description: brief(tool.description.as_ref()),
                arguments: tool.input_schema.clone(),
            }));
        }
        if pattern.roles.iter().chain(&pattern.tools).all(Vec::is_empty) {
            self.report.error(
                &at.join("roles"),
                FaultCode::MissingKey,
                "nobody could do a subgoal",
                "list `roles`, `tools` or both",
            );
        }
        let written = pattern.max_subgoals_per_wave.map_or(DEFAULT_SUBGOALS, |most| most.get());
        self.at_most(Some(written.into()), MAX_SUBGOALS, at, "max_subgoals_per_wave");
        // Each subgoal takes an invocation at least.
        let invocations = self.contract.budget.as_ref().and_then(|budget| budget.invocations);
        let max_subgoals = invocations.map_or(written, |most| most.get().min(written.into()) as u32);
        let rules = WorkRules { roles, tools, max_subgoals, earlier };
        self.offers.push((rules.clone(), at.clone()));
        rules
    }

    /// Returns the step's id.
    fn planner(&mut self, pattern: &Pattern, parent: &At, rules: WorkRules) -> String {
        let role = self.report.require(&pattern.planner_agent_role, parent, "planner_agent_role");
        let task = Task { agent_role: role.cloned(), ..Task::default() };
        let at = parent.join("planner_agent_role");
        let id = self.task_id(&task, &at);
        self.places.insert(id.clone(), parent.0.clone());
        self.gated(&id, |this| {
            let (agent, queue) = this.agent_of(&task, &at, &at, &None);
            if agent.output_schema.is_some() {
                this.report.error(
                    &at,
                    FaultCode::InvalidValue,
                    "a planner's answer is a WorkPlan",
                    "remove its role's `output_schema`",
                );
            }
            let implied_schema = Schema::parse(rules.schema()).ok();
            let shape = Shape::of(implied_schema.as_ref());
            let agent = Agent { implied_schema, plans_within: Some(rules), ..agent };
            this.step(&task, &id, &at, Action::Agent(Arc::new(agent)), queue, shape);
        });
        id
    }

    /// Carries out the WorkPlan in `previous`, and adds its subgoals' results to `results`.
    fn wave(&mut self, pattern: &Pattern, at: &At, rules: WorkRules, results: &Variable) {
        let id = self.derive_id("expand");
        self.places.insert(id.clone(), at.0.clone());
        let max_subgoals = rules.max_subgoals;
        let step = self.plain_step(id.clone(), Action::Transform(Box::new(Transform::Expand(rules.clone()))));
        self.gated(&id, |this| _ = this.add(Kind::Step(step)));
        let subgoals = self.composed(&format!("flatten(`{id}`)"), at);
        let each = Each {
            item: SUBGOAL.to_owned(),
            max_items: max_subgoals,
            on_failure: OnItemFailure::NullEvenIfAll,
            counts_tasks: false,
            has_dependencies: true,
            ..self.each(subgoals.clone(), pattern.map_keys(), at)
        };
        self.for_each((&id, at), each, None, |this| {
            let of_earlier_rounds = format!("pick({results}, coalesce(previous.depends_on, []))");
            let inputs = format!("merge({of_earlier_rounds}, coalesce(previous.inputs, {{}}))");
            this.assign_composed(PREVIOUS, &format!("merge(previous, {{inputs: {inputs}}})"), at);
            let lacks_one = "len(compact(values(previous.inputs))) < len(previous.inputs)";
            this.fail_if(lacks_one, "DEPENDENCY_FAILED", "a subgoal that it depends on has no result");
            match pattern.isolation {
                Some(Isolation::Run) => this.in_child_run(&rules, at),
                None | Some(Isolation::Nested) => this.subgoal(&rules, at),
            }
            // Null is kept for a subgoal that failed.
            this.assign_composed(PREVIOUS, "coalesce(previous, {})", at);
        });
        self.assign_composed(&results.0, &format!("merge({results}, zip(pluck({subgoals}, 'id'), previous))"), at);
    }

    /// Routes the subgoal in `previous` to the step of its role or tool.
    fn subgoal(&mut self, rules: &WorkRules, at: &At) {
        let route = self.add(Kind::Loop);
        let message = "the subgoal names no role or tool".to_owned();
        self.add_last(Kind::Halt { halt: Halt::Fail, code: WorkRules::INVALID.to_owned(), message });
        let mut arms = Vec::new();
        let mut ends = Vec::new();
        let roles = rules.roles.iter().map(|offer| ("role", &offer.name));
        for (kind, name) in roles.chain(rules.tools.iter().map(|offer| ("tool", &offer.name))) {
            arms.push(Arm {
                when: self.composed(&format!("previous.{kind} == {}", quoted(name)), at),
                label: None,
                to: self.next_id(),
            });
            self.apart(|this| {
                if kind == "role" {
                    this.assign_composed(PREVIOUS, "pick(previous, ['goal', 'arguments', 'inputs'])", at);
                    this.visible
                        .bind(PREVIOUS, Shape::fields(["goal", "arguments", "inputs"].map(|it| (it, Shape::Unknown))));
                    this.role_step(name, None, &at.join("roles"), &None);
                    this.check_input_is_read(&at.join("roles"), "goal");
                } else {
                    this.assign_composed(PREVIOUS, "coalesce(previous.arguments, {})", at);
                    let id = this.derive_id(name);
                    this.tool_step(&Task { function_ref: Some(name.clone()), ..Task::default() }, &id, at);
                }
            });
            ends.append(&mut self.open_ends);
        }
        self.nodes[route.0 as usize].kind = Kind::Route { title: "role or tool".to_owned(), arms };
        self.open_ends = ends;
    }

    /// The child's input holds the subgoal and all else that its steps read, which it unpacks first.
    fn in_child_run(&mut self, rules: &WorkRules, at: &At) {
        const GIVEN: &str = "$given";
        let outer = (std::mem::take(&mut self.nodes), std::mem::take(&mut self.open_ends));
        let first = self.add_last(Kind::Assign { name: GIVEN.to_owned(), value: Expr::name(INPUT) });
        let body = self.next_id();
        self.subgoal(rules, at);
        self.add_last(Kind::Finish);
        let mut names: std::collections::BTreeSet<String> = self.nodes[1..].iter().flat_map(Node::names_read).collect();
        names.retain(|name| self.visible.get(name).is_some());
        self.open_ends.push(first);
        names.iter().for_each(|name| self.assign_composed(name, &format!("`{GIVEN}`[{}]", quoted(name)), at));
        self.open_ends.drain(..).for_each(|end| self.nodes[end.0 as usize].next = Some(body));
        let compensation = self.compensation_step();
        let nodes = std::mem::replace(&mut self.nodes, outer.0);
        self.open_ends = outer.1;

        let entries: Vec<String> = names.iter().map(|name| format!("{}: `{name}`", quoted(name))).collect();
        self.assign_composed(PREVIOUS, &format!("{{{}}}", entries.join(", ")), at);
        let workflow_id = format!("{:.120}-subgoal", self.workflow_id);
        let id = self.derive_id("subgoal");
        let call = ChildWorkflow { workflow_id, version: None, awaited: true, inline: None };
        let step = self.add(Kind::Step(self.call_step(&id, call)));
        self.inline_children.push((step, nodes, compensation));
    }

    /// `parent` has no nodes yet. Budgets and limits reach a child through its run, not its plan.
    pub(super) fn place_inline_children(&mut self, parent: &Plan) {
        for (NodeId(index), nodes, compensation) in self.inline_children.drain(..) {
            let Kind::Step(Step { action: Action::Call(call), .. }) = &mut self.nodes[index as usize].kind else {
                continue;
            };
            call.inline = Some(Box::new(Plan {
                workflow: Workflow { id: call.workflow_id.clone(), ..parent.workflow.clone() },
                trigger: Trigger::Direct,
                input: None,
                rules: Vec::new(),
                idempotency_key: None,
                labels: Default::default(),
                is_urgent: false,
                concurrency: None,
                max_concurrency: None,
                budget: None,
                declarations: None,
                is_high_impact: false,
                provenance: None,
                legacy_id: None,
                output: Default::default(),
                errors: quorate_plan::ErrorPolicy { on_failure: Default::default(), ..parent.errors.clone() },
                compensation,
                nodes,
                ..parent.clone()
            }));
        }
    }

    /// For `promote`, if a model could choose anything.
    pub(super) fn declarations(&self) -> Option<Value> {
        let has_choices = !self.tools.is_empty() || !self.offers.is_empty();
        has_choices.then(|| json!(Declarations { contract: self.document.clone(), places: self.places.clone() }))
    }
}
