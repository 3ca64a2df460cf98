//! Writing down what a run did as a contract that does the same again, with no model to choose the steps.

use std::collections::{BTreeSet, HashMap};

use quorate_plan::{Expr, INPUT, Subgoal, is_name};
use serde_json::{Map, Value, json};

use crate::build::quoted;

/// Shorter text is too likely to be equal by chance.
const SHORTEST_TRACED: usize = 3;
const DROPPED: [&str; 6] = ["name", "purpose", "trigger_type", "trigger_source", "workflow_class", "migration_notes"];

/// What a run did.
pub enum Choices {
    /// The subgoals of each WorkPlan.
    Plans(Vec<Vec<Subgoal>>),
    Calls(Vec<ChosenCall>),
}

pub struct ChosenCall {
    pub tool: String,
    pub arguments: Value,
    pub result: Value,
}

/// For each value that was at hand, the expression that reads it, or `None` if several do.
#[derive(Default)]
struct Origins(HashMap<String, Option<String>>);

impl Origins {
    /// What came earlier keeps its claim, since a tool often repeats its arguments.
    fn learn(&mut self, name: &str, value: &Value) {
        let mut own = HashMap::new();
        let mut unseen = vec![(name.to_owned(), value)];
        while let Some((path, value)) = unseen.pop() {
            match value {
                Value::Object(fields) => unseen.extend(fields.iter().map(|(key, it)| match is_name(key) {
                    true => (format!("{path}.{key}"), it),
                    false => (format!("{path}[{}]", quoted(key)), it),
                })),
                Value::Array(items) => {
                    unseen.extend(items.iter().enumerate().map(|(at, it)| (format!("{path}[{at}]"), it)))
                }
                Value::Null | Value::Bool(_) => {}
                Value::String(text) if text.len() < SHORTEST_TRACED => {}
                _ if value == 0 || value == 1 || Expr::parse(&path).is_err() => {}
                _ => _ = own.entry(value.to_string()).and_modify(|path| *path = None).or_insert(Some(path)),
            }
        }
        own.extend(self.0.drain());
        self.0 = own;
    }

    /// The value as a step's `with`, in which every text is an expression.
    fn mapping(&self, value: &Value) -> Value {
        match (value, self.0.get(&value.to_string())) {
            (_, Some(Some(path))) => path.as_str().into(),
            (Value::Object(fields), _) => fields.iter().map(|(key, it)| (key, self.mapping(it))).collect(),
            (Value::Array(items), _) => items.iter().map(|it| self.mapping(it)).collect(),
            (Value::String(text), _) => quoted(text).into(),
            (plain, _) => plain.clone(),
        }
    }
}

fn tool_step(id: &str, tool: &str, with: Value) -> Value {
    json!({"step_id": id, "step_type": "deterministic", "function_ref": tool, "with": with})
}

fn graph(subgoals: &[Subgoal], origins: &Origins) -> Value {
    let step = |subgoal: &Subgoal| {
        let arguments = origins.mapping(&json!(subgoal.arguments));
        let needed = subgoal.depends_on.clone().unwrap_or_default();
        let inputs: Map<_, _> = needed.iter().map(|id| (id.clone(), Expr::name(id).to_string().into())).collect();
        let mut step = match &subgoal.tool {
            Some(tool) => tool_step(&subgoal.id, tool, if arguments.is_null() { json!({}) } else { arguments }),
            None => json!({"step_id": subgoal.id, "step_type": "agent-driven", "agent_role": subgoal.role,
                "with": {"goal": quoted(&subgoal.goal), "arguments": arguments, "inputs": inputs}}),
        };
        if !needed.is_empty() {
            step["depends_on"] = needed.into();
        }
        step
    };
    json!({"primary": "graph", "steps": subgoals.iter().map(step).collect::<Value>()})
}

/// A draft with the `declarations` of the run's own contract. A value that the run's input held, or an earlier call gave,
/// is read from there. Returns it with what its author should know.
pub fn promote(declarations: &Value, workflow_id: &str, input: &Value, choices: &Choices) -> (Value, Vec<String>) {
    let mut notes = Vec::new();
    let mut contract = declarations.clone();
    let mut origins = Origins::default();
    origins.learn(INPUT, input);
    let (mut steps, mut roles): (Vec<Value>, BTreeSet<&String>) = Default::default();
    match choices {
        Choices::Calls(calls) => {
            for (call, number) in calls.iter().zip(1..) {
                let id = format!("{}-{number}", call.tool);
                steps.push(tool_step(&id, &call.tool, origins.mapping(&call.arguments)));
                origins.learn(&id, &call.result);
            }
        }
        Choices::Plans(plans) => {
            roles.extend(plans.iter().flatten().flat_map(|subgoal| &subgoal.role));
            let wave = |(plan, number): (&Vec<Subgoal>, u32)| json!({"step_id": format!("wave-{number}"), "execution_pattern": graph(plan, &origins)});
            steps.extend(plans.iter().zip(1..).map(wave));
        }
    }
    // The steps that gates stood before are gone, so those gates now stand before everything.
    let first = steps.first().map(|step| step["step_id"].clone()).unwrap_or_default();
    for gate in contract.get_mut("approval_requirements").and_then(Value::as_array_mut).into_iter().flatten() {
        if declarations["tool_dependencies"].get(gate["before"].as_str().unwrap_or_default()).is_none() {
            gate["before"] = first.clone();
            let when = gate["when"].as_str().and_then(|when| Expr::parse(when).ok());
            if when.is_some_and(|when| when.reads().iter().any(|read| read.name != INPUT)) {
                notes.push(format!(
                    "a gate now always applies, since its condition reads what is gone: {}",
                    gate["when"]
                ));
                gate.as_object_mut().map(|gate| gate.shift_remove("when"));
            }
        }
    }
    let guards = declarations["approval_requirements"].as_array().into_iter().flatten().map(|gate| &gate["policy"]);
    if let Some(declared) = contract.get_mut("agent_roles").and_then(Value::as_object_mut) {
        declared.retain(|name, _| roles.contains(name) || guards.clone().any(|guard| guard == name));
    }
    if let Some(fields) = contract.as_object_mut() {
        fields.retain(|key, _| !DROPPED.contains(&key.as_str()));
    }
    contract["workflow_id"] = workflow_id.into();
    contract["version"] = "0.1.0".into();
    contract["execution_pattern"] = json!({"primary": "sequential", "steps": steps});
    (contract, notes)
}
