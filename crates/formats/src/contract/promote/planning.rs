//! Putting a run's WorkPlans in the place of its planners.

use quorate_plan::Subgoal;
use serde_json::{Map, Value, json};

use super::origins::Origins;
use super::{Choice, DoneStep, Promotion, read, sequence, tool_step, value_step};
use crate::build::quoted;

impl Promotion<'_> {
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
    pub(super) fn replace_planning(&mut self, place: &str, done: &[&DoneStep]) {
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

    /// A gate before a role that planners were offered now stands before each step that the role does for them.
    pub(super) fn move_gates(&mut self) {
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
}
