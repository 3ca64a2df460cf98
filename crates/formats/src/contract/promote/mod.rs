//! Rewriting a contract so that it does what a model chose to do in one run. Only the planners and the agents' loops change.

mod calls;
mod origins;
mod planning;

use std::collections::{BTreeMap, BTreeSet};

use quorate_plan::{Expr, INPUT, Subgoal};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::origins::Origins;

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
