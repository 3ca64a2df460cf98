//! The WorkPlan that a planner writes, and the rules that it is held to.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{COMPENSATION, FINDING, INPUT, Names, OUTPUT, PREVIOUS, Schema, is_name};

const MAX_PLAN_BYTES: usize = 256 << 10;

/// What a plan may use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkRules {
    pub roles: Vec<Offer>,
    pub tools: Vec<Offer>,
    pub max_subgoals: u32,
    /// The name that holds the results of earlier rounds, by subgoal.
    pub earlier: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub name: String,
    pub description: String,
    pub arguments: Option<Schema>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WorkPlan {
    #[serde(rename = "status")]
    _status: Status,
    subgoals: Vec<Subgoal>,
    #[serde(rename = "summary")]
    _summary: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Continue,
    Done,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subgoal {
    pub id: String,
    pub goal: String,
    pub role: Option<String>,
    pub tool: Option<String>,
    pub arguments: Option<Map<String, Value>>,
    pub depends_on: Option<Vec<String>>,
}

impl WorkRules {
    pub const INVALID: &str = "PLAN_INVALID";

    /// What the planner is shown.
    pub fn schema(&self) -> Value {
        let mut subgoal = json!({
            "id": {"type": "string", "description": "a new name of letters, digits and hyphens"},
            "goal": {"type": "string"},
        });
        for (key, offers) in [("role", &self.roles), ("tool", &self.tools)].into_iter().filter(|it| !it.1.is_empty()) {
            let described = offers.iter().map(|Offer { name, description, arguments }| match arguments {
                Some(schema) => format!("{name}: {description} Its arguments: {}", schema.json()),
                None => format!("{name}: {description}"),
            });
            let names: Vec<&String> = offers.iter().map(|offer| &offer.name).collect();
            subgoal[key] = json!({"enum": names, "description": described.collect::<Vec<_>>().join("\n")});
        }
        subgoal["arguments"] = json!({"type": "object"});
        subgoal["depends_on"] =
            json!({"type": "array", "items": {"type": "string"}, "description": "ids whose results it needs"});
        let doer = match (self.roles.is_empty(), self.tools.is_empty()) {
            (false, true) => Some("role"),
            (true, false) => Some("tool"),
            _ => None,
        };
        let required: Vec<&str> = ["id", "goal"].into_iter().chain(doer).collect();
        json!({
            "type": "object",
            "required": ["status", "subgoals"],
            "properties": {
                "status": {"enum": ["continue", "done"], "description": "done if no plan is needed after this one"},
                "subgoals": {
                    "type": "array",
                    "description": "each is done by one role or one tool",
                    "maxItems": self.max_subgoals,
                    "items": {"type": "object", "required": required, "properties": subgoal},
                },
                "summary": {"type": "string"},
            },
        })
    }

    /// The subgoals in levels, of which each needs only those before it. The error is for the planner to read.
    pub fn levels(&self, plan: &Value, names: &dyn Names) -> Result<Vec<Vec<Subgoal>>, String> {
        if plan.to_string().len() > MAX_PLAN_BYTES {
            return Err("the plan is larger than 256 KiB".to_owned());
        }
        let subgoals = WorkPlan::deserialize(plan).map_err(|error| format!("it is no WorkPlan: {error}"))?.subgoals;
        if subgoals.len() > self.max_subgoals as usize {
            return Err(format!("the plan has {} subgoals, and may have {}", subgoals.len(), self.max_subgoals));
        }
        let earlier = self.earlier.as_ref().and_then(|name| names.get(name)).unwrap_or(&Value::Null);
        let is_done = |id: &str| !earlier[id].is_null();
        let mut level_of = HashMap::new();
        for subgoal in &subgoals {
            let id = subgoal.id.as_str();
            if !is_name(id) || [INPUT, PREVIOUS, OUTPUT, FINDING, COMPENSATION].contains(&id) {
                return Err(format!("`{id:.200}` cannot be an id; use another word of letters, digits, `-` and `_`"));
            }
            if is_done(id) || level_of.insert(id, None).is_some() {
                return Err(format!("the id `{id}` is taken"));
            }
            self.check_doer(subgoal).map_err(|fault| format!("the subgoal `{id}` {fault}"))?;
        }
        let mut needed = subgoals.iter().flat_map(|subgoal| subgoal.depends_on.iter().flatten());
        if let Some(unknown) = needed.find(|id| !level_of.contains_key(id.as_str()) && !is_done(id)) {
            return Err(format!("there is no `{unknown:.200}` to depend on"));
        }
        let (mut waiting, mut levels): (Vec<&Subgoal>, Vec<Vec<Subgoal>>) = (subgoals.iter().collect(), Vec::new());
        while let Some(first) = waiting.first().copied() {
            let is_ready =
                |it: &mut &Subgoal| it.depends_on.iter().flatten().all(|id| level_of.get(&**id) != Some(&None));
            let level: Vec<&Subgoal> = waiting.extract_if(.., is_ready).collect();
            if level.is_empty() {
                return Err(format!("subgoals wait for each other, so `{}` could never start", first.id));
            }
            level_of.extend(level.iter().map(|it| (it.id.as_str(), Some(levels.len()))));
            levels.push(level.into_iter().cloned().collect());
        }
        Ok(levels)
    }

    fn check_doer(&self, subgoal: &Subgoal) -> Result<(), String> {
        let (kind, name, offers) = match (&subgoal.role, &subgoal.tool) {
            (Some(role), None) => ("role", role, &self.roles),
            (None, Some(tool)) => ("tool", tool, &self.tools),
            _ => return Err("needs exactly one of `role` and `tool`".to_owned()),
        };
        let Some(offer) = offers.iter().find(|offer| offer.name == *name) else {
            let known: Vec<&str> = offers.iter().map(|offer| offer.name.as_str()).collect();
            return Err(format!(
                "names the {kind} `{name:.200}`, which is not among those it may use: [{}]",
                known.join(", ")
            ));
        };
        let arguments = subgoal.arguments.clone().unwrap_or_default().into();
        offer
            .arguments
            .iter()
            .try_for_each(|it| it.check("arguments", &arguments))
            .map_err(|fault| format!("has {fault}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn levels(subgoals: Value) -> Result<Vec<Vec<String>>, String> {
        let offer = |name: &str, arguments| Offer { name: name.to_owned(), description: String::new(), arguments };
        let rules = WorkRules {
            roles: vec![offer("r", None)],
            tools: vec![offer("t", Schema::parse(json!({"required": ["q"]})).ok())],
            max_subgoals: 3,
            earlier: Some("state".to_owned()),
        };
        let plan = json!({"status": "done", "subgoals": subgoals});
        let levels = rules.levels(&plan, &json!({"state": {"old": 1, "failed": null}}))?;
        Ok(levels.into_iter().map(|level| level.into_iter().map(|it| it.id).collect()).collect())
    }

    fn by_role(id: &str, depends_on: &[&str]) -> Value {
        json!({"id": id, "goal": "g", "role": "r", "depends_on": depends_on})
    }

    #[test]
    fn subgoals_follow_what_they_depend_on() {
        let plan = json!([by_role("a", &["b", "old"]), by_role("b", &[]), by_role("failed", &["old"])]);
        assert_eq!(levels(plan).unwrap(), [vec!["b", "failed"], vec!["a"]]);
    }

    #[test]
    fn each_fault_is_named() {
        for (subgoals, reason) in [
            (json!(["a", "b", "c", "d"].map(|id| by_role(id, &[]))), "may have 3"),
            (json!([by_role("a", &["b"]), by_role("b", &["a"])]), "wait for each other"),
            (json!([by_role("a", &["failed"])]), "no `failed` to depend on"),
            (json!([by_role("old", &[])]), "is taken"),
            (json!([by_role("a.>", &[])]), "cannot be an id"),
            (json!([{"id": "a", "goal": "g", "tool": "r"}]), "names the tool `r`"),
            (json!([{"id": "a", "goal": "g", "tool": "t"}]), "\"q\" is a required"),
            (json!([{"id": "a", "goal": "g", "tool": "t", "role": "r"}]), "exactly one"),
            (json!([{"id": "a", "goal": "g", "role": "r", "budget": 9}]), "unknown field `budget`"),
            (json!([{"id": "a", "goal": "g".repeat(MAX_PLAN_BYTES), "role": "r"}]), "256 KiB"),
        ] {
            let fault = levels(subgoals).unwrap_err();
            assert!(fault.contains(reason), "{fault}");
        }
    }
}
