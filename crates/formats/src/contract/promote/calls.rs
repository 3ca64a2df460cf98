//! Putting the calls that an agent made in the place of its loop.

use serde_json::json;

use super::{ChosenCall, DoneStep, Promotion, mentions, read, sequence, tool_step, value_step};

/// Those of an agent's step that say where it stands, and so go to the sequence that replaces it.
const KEYS_OF_PLACE: [&str; 7] =
    ["with", "timeout_ms", "input_schema", "depends_on", "when", "join", "expected_predecessors"];

impl Promotion<'_> {
    /// The calls become steps, and the agent only writes its answer from what they gave.
    pub(super) fn replace_loop(&mut self, place: &str, agent: &DoneStep, calls: &[ChosenCall]) {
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
            keys.retain(|key, _| !["tools", "tools_when", "max_tool_calls"].contains(&key.as_str()));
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
}
