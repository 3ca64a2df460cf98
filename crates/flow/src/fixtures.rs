//! Plans and records for the tables of cases.

use quorate_formats::{Source, Strictness, read_contract};
use quorate_plan::Plan;
use quorate_wire::{Body, Data, Instance, Intent, Key, Part, Receipt, ReceiptState, Slot};
use serde_json::{Value, json};

pub fn calls(step: &str, tool: &str) -> Value {
    json!({"step_id": step, "step_type": "deterministic", "transform": "webhook-dispatch", "function_ref": tool})
}

/// A sequence with the tools `pay`, which `refund` undoes, and `ship`.
pub fn plan_with_writes(steps: Value, gates: Value) -> Plan {
    let write = json!({"function": "f", "effect": "write"});
    let pay = json!({"function": "f", "effect": "write", "compensation": {"tool": "refund"}});
    let contract = json!({
        "workflow_id": "w",
        "version": "1.0.0",
        "side_effects": ["pay", "refund", "ship"],
        "tool_dependencies": {"pay": pay, "refund": write, "ship": write},
        "approval_requirements": gates,
        "execution_pattern": {"primary": "sequential", "steps": steps},
    });
    let reading = read_contract(&Source::new("w", contract.to_string()), Strictness::Draft);
    reading.plan.unwrap_or_else(|| panic!("{:?}", reading.faults))
}

pub fn instance(text: &str) -> Instance {
    Instance::parse(text).unwrap()
}

/// The records of one try, whose key is `<step>-<call id>`. Without a state, it is in doubt.
pub fn write(step: &str, call_id: &str, tool: &str, state: Option<ReceiptState>) -> Vec<(Key, Body)> {
    let key = |part: Part| part.key(&instance(step), &Slot::of_try(call_id, 0));
    let intent = Intent {
        tool: tool.to_owned(),
        arguments: Data::new(json!({"sum": 5})),
        key: format!("{step}-{call_id}"),
        is_write: true,
        ..Intent::default()
    };
    let mut records = vec![(key(Part::Intent), intent.into())];
    records
        .extend(state.map(|state| (key(Part::Receipt), Receipt { state: state.into(), ..Receipt::default() }.into())));
    records
}
