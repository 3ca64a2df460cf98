//! What makes a new version of a workflow incompatible with the one before.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::schema::types;
use crate::{Gate, Plan, Schema, Step};

/// The changes that call for a MAJOR version. Tighter rules and ranges, and new optional fields, are not among them.
pub fn breaking_changes(old: &Plan, new: &Plan) -> Vec<String> {
    let json = |schema: &Option<Schema>| schema.as_ref().map_or(Value::Null, |schema| schema.json().clone());
    let mut changes = Vec::new();
    compare(Side::Input, "input", &json(&old.input), &json(&new.input), &mut changes);
    compare(Side::Result, "result", &json(&old.output.schema), &json(&new.output.schema), &mut changes);
    for (from, to, verb) in [(new, old, "is new"), (old, new, "is gone")] {
        let differing = from.side_effects.iter().filter(|effect| !to.side_effects.contains(effect));
        changes.extend(differing.map(|effect| format!("the side effect `{effect}` {verb}")));
    }
    let gates = |plan: &Plan| plan.steps().flat_map(Step::gates).map(Gate::summary).collect::<BTreeSet<_>>();
    if gates(old) != gates(new) {
        changes.push("its gates or their approvers changed".to_owned());
    }
    let dropped = old.output.events.iter().filter(|old| new.output.events.iter().all(|new| new.subject != old.subject));
    changes.extend(dropped.map(|event| format!("the event `{}` is no longer emitted", event.subject)));
    changes
}

/// Old callers must still be able to write the input, and old readers to read the result.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Input,
    Result,
}

fn compare(side: Side, location: &str, old: &Value, new: &Value, changes: &mut Vec<String>) {
    let (written, read) = if side == Side::Input { (old, new) } else { (new, old) };
    let written_types = types(written);
    let read_types = types(read);
    let is_read = |name: &&str| read_types.contains(name) || (*name == "integer" && read_types.contains(&"number"));
    let became_untyped = side == Side::Result && written_types.is_empty();
    if !read_types.is_empty() && (became_untyped || !written_types.iter().all(is_read)) {
        return changes.push(format!("the type of `{location}` changed"));
    }
    if let (Some(written), Some(read)) = (written["enum"].as_array(), read["enum"].as_array()) {
        let verb = if side == Side::Input { "no longer accepts" } else { "may now be" };
        let unread = written.iter().filter(|option| !read.contains(option));
        changes.extend(unread.map(|option| format!("`{location}` {verb} {option}")));
    }
    let required = |schema: &Value| schema["required"].as_array().cloned().unwrap_or_default();
    let promised = required(written);
    for field in required(read).iter().filter(|field| !promised.contains(field)).filter_map(Value::as_str) {
        let verb = if side == Side::Input { "is now required" } else { "is no longer always there" };
        changes.push(format!("`{location}.{field}` {verb}"));
    }
    for (field, old_field) in old["properties"].as_object().into_iter().flatten() {
        match new["properties"].get(field) {
            Some(new_field) => compare(side, &format!("{location}.{field}"), old_field, new_field, changes),
            None if side == Side::Result || new["additionalProperties"] == false => {
                changes.push(format!("`{location}.{field}` is gone"));
            }
            None => {}
        }
    }
    if old["items"].is_object() {
        compare(side, &format!("{location}[]"), &old["items"], &new["items"], changes);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn changes(side: Side, old: Value, new: Value) -> Vec<String> {
        let mut changes = Vec::new();
        compare(side, "x", &old, &new, &mut changes);
        changes
    }

    #[test]
    fn an_input_may_widen_and_a_result_may_narrow() {
        let narrow = json!({"required": ["a"], "properties": {"a": {"type": "integer"}, "b": {"enum": [1]}}});
        let wide = json!({"properties": {"a": {"type": "number"}, "b": {"enum": [1, 2]}}});
        assert_eq!(changes(Side::Input, narrow.clone(), wide.clone()), [""; 0]);
        assert_eq!(changes(Side::Result, wide.clone(), narrow.clone()), [""; 0]);
        assert_eq!(
            changes(Side::Input, wide.clone(), narrow.clone()),
            ["`x.a` is now required", "the type of `x.a` changed", "`x.b` no longer accepts 2"]
        );
        assert_eq!(
            changes(Side::Result, narrow, wide),
            ["`x.a` is no longer always there", "the type of `x.a` changed", "`x.b` may now be 2"]
        );
    }
}
