//! Rewriting a contract so that it does what a model chose to do in one run. Only the planners and the agents' loops change.

mod origins;

use std::collections::{BTreeMap, BTreeSet};

use quorate_plan::{Expr, INPUT, Subgoal};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::origins::Origins;
use crate::build::quoted;

/// Those of an agent's step that say where it stands, and so go to the sequence that replaces it.
const KEYS_OF_PLACE: [&str; 7] =
    ["with", "timeout_ms", "input_schema", "depends_on", "when", "join", "expected_predecessors"];

/// What a plan keeps of its contract.
#[derive(Serialize, Deserialize)]
pub struct Declarations {
    pub(super) contract: Value,
    /// JSON pointers, by step id.
    pub(super) places: BTreeMap<String, String>,
}

/// A step of the run that succeeded.
pub struct DoneStep {
    pub id: String,
    /// How many loops and maps are around it.
    pub depth: usize,
    pub output: Value,
    pub choice: Choice,
}

pub enum Choice {
    None,
    /// Its output is a WorkPlan.
    Planned,
    Expanded(Vec<Subgoal>),
    Called(Vec<ChosenCall>),
}

pub struct ChosenCall {
    pub tool: String,
    pub arguments: Value,
    pub result: Value,
}

struct Promotion<'a> {
    declared: &'a Declarations,
    input: &'a Value,
    done: &'a [DoneStep],
    contract: Value,
    taken_ids: BTreeSet<String>,
    /// The steps that subgoals have become, each with its role.
    doers: Vec<(String, String)>,
    /// The roles that planners had or were offered. They go unless something still names them.
    former_roles: BTreeSet<String>,
    notes: Vec<String>,
}

fn read(id: &str) -> String {
    Expr::name(id).to_string()
}

fn tool_step(id: &str, tool: &str, with: Value) -> Value {
    json!({"step_id": id, "step_type": "deterministic", "function_ref": tool, "with": with})
}

/// A step whose output is the map that `with` makes.
fn value_step(id: &str, with: Value) -> Value {
    let settings = json!({"schema": {"type": "object"}});
    json!({"step_id": id, "step_type": "deterministic", "transform": "schema-validate", "settings": settings, "with": with})
}

fn sequence(steps: Vec<Value>) -> Value {
    json!({"primary": "sequential", "steps": steps})
}

fn mentions(value: &Value, name: &str) -> usize {
    match value {
        Value::Object(fields) => {
            let others =
                fields.iter().filter(|(key, _)| !["step_id", "before", "instructions"].contains(&key.as_str()));
            others.map(|(_, field)| mentions(field, name)).sum()
        }
        Value::Array(items) => items.iter().map(|item| mentions(item, name)).sum(),
        other => usize::from(other == name),
    }
}

impl Promotion<'_> {
    fn written(&self, place: &str) -> Value {
        self.contract.pointer(place).cloned().unwrap_or_default()
    }

    fn replace(&mut self, place: &str, value: Value) {
        if let Some(written) = self.contract.pointer_mut(place) {
            *written = value;
        }
    }

    fn new_id(&mut self, wanted: &str) -> String {
        let numbered = (2..).map(|number| format!("{wanted}-{number}"));
        let mut candidates = [wanted.to_owned()].into_iter().chain(numbered);
        candidates.find(|id| self.taken_ids.insert(id.clone())).expect("there is always another number")
    }

    /// The input, and the steps before the place in the sequences around it.
    fn origins_at(&self, place: &str, first: &DoneStep) -> Origins {
        let is_before = |step: &&DoneStep| {
            let around = self.declared.places.get(&step.id).and_then(|own| own.rsplit_once("/steps/"));
            around.is_some_and(|(pattern, rest)| {
                let is_sequence =
                    self.declared.contract.pointer(&format!("{pattern}/primary")) == Some(&json!("sequential"));
                is_sequence && !rest.contains('/') && place.starts_with(&format!("{pattern}/steps/"))
            })
        };
        let mut origins = Origins::default();
        origins.learn(INPUT, self.input);
        for step in self.done.iter().take_while(|step| !std::ptr::eq(*step, first)).filter(is_before) {
            origins.learn(&read(&step.id), &step.output);
        }
        origins
    }

    /// An id that was derived, such as `writer-2`, would change with the steps before it.
    fn spell_out_ids(&mut self) {
        for (id, place) in &self.declared.places {
            let task = self.contract.pointer_mut(place).filter(|task| task["agent_role"].is_string());
            if let Some(task) = task.filter(|task| task["agent_role"] != **id && task["task_class"] != **id) {
                task["step_id"] = id.as_str().into();
            }
        }
    }

    /// `ids` has the step that each subgoal has become, those of earlier rounds too.
    fn graph(&mut self, subgoals: &[Subgoal], origins: &Origins, ids: &mut Map<String, Value>) -> Value {
        let mut steps = Vec::new();
        for subgoal in subgoals {
            let id = self.new_id(&subgoal.id);
            let arguments = origins.mapping(&json!(subgoal.arguments));
            let needed: Vec<(&String, &str)> =
                subgoal.depends_on.iter().flatten().filter_map(|it| Some((it, ids.get(it)?.as_str()?))).collect();
            let inputs: Value = needed.iter().map(|(name, step)| (*name, read(step))).collect();
            let with = json!({"goal": quoted(&subgoal.goal), "arguments": arguments, "inputs": inputs});
            let mut step = match &subgoal.tool {
                Some(tool) => tool_step(&id, tool, if arguments.is_null() { json!({}) } else { arguments }),
                None => json!({"step_id": id, "step_type": "agent-driven", "agent_role": subgoal.role, "with": with}),
            };
            if !needed.is_empty() {
                step["depends_on"] = needed.iter().map(|(_, step)| *step).collect();
            }
            steps.push(step);
            self.doers.extend(subgoal.role.clone().map(|role| (id.clone(), role)));
            ids.insert(subgoal.id.clone(), id.into());
        }
        json!({"primary": "graph", "steps": steps})
    }

    /// Adds a graph for each WorkPlan, and returns the mapping that gives the subgoals' results by id.
    fn add_waves(&mut self, done: &[&DoneStep], origins: &Origins, steps: &mut Vec<Value>) -> Value {
        let mut ids = Map::new();
        let mut own_id = None;
        for step in done {
            let Choice::Expanded(subgoals) = &step.choice else { continue };
            // The first has the expansion's id, so that a gate before that still holds.
            let id = if own_id.replace(&step.id).is_none() { step.id.clone() } else { self.new_id(&step.id) };
            steps.push(match subgoals.is_empty() {
                true => value_step(&id, json!({})),
                false => json!({"step_id": id, "execution_pattern": self.graph(subgoals, origins, &mut ids)}),
            });
        }
        ids.iter().map(|(name, step)| (name, read(step.as_str().unwrap_or_default()))).collect()
    }

    /// `plan`, `expand` or `goal`.
    fn replace_planning(&mut self, place: &str, done: &[&DoneStep]) {
        let written = self.written(place);
        let origins = self.origins_at(place, done[0]);
        let last_plan = done.iter().rfind(|step| matches!(step.choice, Choice::Planned));
        let mut steps = Vec::new();
        let given = self.new_id("goal-input");
        let synthesizer = written.get("synthesizer_agent_role");
        if synthesizer.is_some() {
            steps.push(value_step(&given, json!({"value": "previous"})));
        }
        // Later steps may read the plan, and a gate may stand before it.
        steps.extend(last_plan.map(|planner| value_step(&planner.id, origins.mapping(&planner.output))));
        let results = self.add_waves(done, &origins, &mut steps);
        let summary = origins.mapping(last_plan.map_or(&Value::Null, |planner| &planner.output["summary"]));
        match (written["primary"].as_str(), synthesizer) {
            (Some("expand"), _) => steps.push(value_step(&self.new_id("results"), results)),
            (Some("goal"), None) => {
                steps.push(value_step(&self.new_id("results"), json!({"goal_state": results, "summary": summary})))
            }
            (Some("goal"), Some(role)) => {
                let with =
                    json!({"input": format!("{}.value", read(&given)), "goal_state": results, "summary": summary});
                steps.push(json!({"step_type": "agent-driven", "agent_role": role, "with": with}));
            }
            _ => {}
        }
        let mut pattern = sequence(steps);
        for key in ["timeout_ms", "composition_notes"].into_iter().filter(|key| !written[key].is_null()) {
            pattern[key] = written[key].clone();
        }
        for key in ["max_concurrency", "isolation"].into_iter().filter(|key| !written[key].is_null()) {
            self.notes.push(format!("`{key}` is left out, since a graph has none"));
        }
        let roles = written["roles"].as_array().into_iter().flatten().chain([&written["planner_agent_role"]]);
        self.former_roles.extend(roles.filter_map(Value::as_str).map(str::to_owned));
        self.replace(place, pattern);
    }

    /// The calls become steps, and the agent only writes its answer from what they gave.
    fn replace_loop(&mut self, place: &str, agent: &DoneStep, calls: &[ChosenCall]) {
        let mut task = self.written(place);
        let old_role = task["agent_role"].as_str().unwrap_or_default().to_owned();
        let mut role = self.declared.contract["agent_roles"][&old_role].clone();
        let mut origins = self.origins_at(place, agent);
        let given = self.new_id(&format!("{}-input", agent.id));
        let mut steps = vec![value_step(&given, json!({"value": "previous"}))];
        let asked = task["prompt"].as_str().or(role["prompt"].as_str()).unwrap_or("{{ previous }}");
        let mut prompt = format!("{asked}\n\nThese tools have been called, and gave:");
        for (call, number) in calls.iter().zip(1..) {
            let id = self.new_id(&format!("{}-{number}", call.tool));
            let mut step = tool_step(&id, &call.tool, origins.mapping(&call.arguments));
            if task["accept_partial"] == true {
                step["accept_partial"] = true.into();
            }
            steps.push(step);
            origins.learn(&read(&id), &call.result);
            prompt += &format!("\n- {}: {{{{ {id} }}}}", call.tool);
        }

        let is_shared = mentions(&self.declared.contract, &old_role) > 1;
        let role_name = if is_shared { self.new_id(&format!("{old_role}-without-tools")) } else { old_role.clone() };
        if let Some(keys) = role.as_object_mut() {
            keys.retain(|key, _| key != "tools" && key != "max_tool_calls");
        }
        self.contract["agent_roles"][&role_name] = role;
        self.former_roles.insert(old_role);

        let mut outer = json!({"step_id": agent.id});
        for key in KEYS_OF_PLACE {
            if let Some(value) = task.as_object_mut().and_then(|keys| keys.shift_remove(key)) {
                outer[key] = value;
            }
        }
        task["step_id"] = self.new_id(&format!("{}-answer", agent.id)).into();
        task["agent_role"] = role_name.into();
        task["with"] = format!("{}.value", read(&given)).into();
        task["prompt"] = prompt.into();
        steps.push(task);
        outer["execution_pattern"] = sequence(steps);
        self.replace(place, outer);
    }

    /// Returns whether it did.
    fn replace_choices_at(&mut self, place: &str, done: &[&DoneStep]) -> bool {
        let written = self.written(place);
        let own_depth = usize::from(written["primary"] == "goal");
        let reason_to_leave = match written["anchor"] == true {
            true => Some("it is an anchor"),
            false => done.iter().any(|step| step.depth > own_depth).then_some("it is in a loop or a map"),
        };
        match (reason_to_leave, &done[0].choice) {
            (Some(reason), _) => self.notes.push(format!("`{}` still chooses for itself, since {reason}", done[0].id)),
            (None, Choice::Called(calls)) => self.replace_loop(place, done[0], calls),
            (None, _) => self.replace_planning(place, done),
        }
        reason_to_leave.is_none()
    }

    /// A gate before a role that planners were offered now stands before each step that the role does for them.
    fn move_gates(&mut self) {
        let Some(gates) = self.contract.get_mut("approval_requirements").and_then(Value::as_array_mut) else { return };
        for gate in std::mem::take(gates) {
            let before = gate["before"].as_str().unwrap_or_default();
            let unnumbered =
                before.rsplit_once('-').filter(|(_, end)| end.parse::<u32>().is_ok()).map(|(role, _)| role);
            let role = [Some(before), unnumbered].into_iter().flatten().find(|it| self.former_roles.contains(*it));
            let is_kept = self.declared.places.contains_key(before)
                || self.declared.contract["tool_dependencies"].get(before).is_some();
            let Some(role) = role.filter(|_| !is_kept) else {
                gates.push(gate);
                continue;
            };
            for (id, _) in self.doers.iter().filter(|(_, its_role)| its_role == role) {
                let mut moved = gate.clone();
                moved["before"] = id.as_str().into();
                gates.push(moved);
            }
        }
    }

    fn drop_unused_roles(&mut self) {
        let unused: Vec<&String> =
            self.former_roles.iter().filter(|role| mentions(&self.contract, role) == 0).collect();
        if let Some(roles) = self.contract.get_mut("agent_roles").and_then(Value::as_object_mut) {
            roles.retain(|name, _| !unused.contains(&name));
        }
    }
}

/// Returns the draft with what its author should know, or `None` if no choice can be written down. `done` is in the order of the run.
pub fn promote(
    declared: &Declarations,
    workflow_id: &str,
    input: &Value,
    done: &[DoneStep],
) -> Option<(Value, Vec<String>)> {
    let tools = declared.contract["tool_dependencies"].as_object().into_iter().flat_map(Map::keys);
    let roles = declared.contract["agent_roles"].as_object().into_iter().flat_map(Map::keys);
    let steps = declared.places.keys().chain(done.iter().map(|step| &step.id));
    let mut promotion = Promotion {
        declared,
        input,
        done,
        contract: declared.contract.clone(),
        taken_ids: steps.chain(tools).chain(roles).cloned().collect(),
        doers: Vec::new(),
        former_roles: BTreeSet::new(),
        notes: Vec::new(),
    };
    promotion.spell_out_ids();
    let mut by_place = BTreeMap::<&String, Vec<&DoneStep>>::new();
    for step in done.iter().filter(|step| !matches!(step.choice, Choice::None)) {
        match declared.places.get(&step.id) {
            Some(place) => by_place.entry(place).or_default().push(step),
            None => promotion.notes.push(format!("an agent still chooses its own calls, as `{}` did", step.id)),
        }
    }
    let replaced = by_place.iter().filter(|(place, steps)| promotion.replace_choices_at(place, steps)).count();
    promotion.move_gates();
    promotion.drop_unused_roles();

    let Promotion { mut contract, mut notes, .. } = promotion;
    contract["workflow_id"] = workflow_id.into();
    contract["version"] = "0.1.0".into();
    contract.as_object_mut()?.shift_remove("migration_notes");
    notes.dedup();
    (replaced > 0).then_some((contract, notes))
}
