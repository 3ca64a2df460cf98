//! What an input must satisfy before a run starts, and the keys that it yields.

use quorate_plan::{INPUT, Plan, With, canonical, digest};
use quorate_wire::{Error, RunId};
use serde_json::Value;

/// Returns the id of the input's run, if the contract has an idempotency key.
pub fn check_input(plan: &Plan, input: &Value) -> Result<Option<RunId>, Error> {
    if let Some(schema) = &plan.input {
        schema.check(INPUT, input).map_err(|fault| Error::fatal("INPUT_INVALID", fault))?;
    }
    let names = With(INPUT, input, &Value::Null);
    let broken: Vec<String> = plan.rules.iter().filter(|it| !it.holds(&names)).map(|it| format!("`{it}`")).collect();
    if !broken.is_empty() {
        return Err(Error::fatal("VALIDATION_RULE_FAILED", format!("the input breaks {}", broken.join(" and "))));
    }
    let Some(expression) = &plan.idempotency_key else { return Ok(None) };
    let key = expression.value(&names);
    if lacks_a_part(&key) {
        let message = format!("the idempotency key `{expression}` is missing or empty in the input");
        return Err(Error::fatal("IDEMPOTENCY_KEY_MISSING", message));
    }
    Ok(Some(RunId::derive("key", &plan.workflow.id, &canonical(&key))))
}

/// Inputs that lack their key would otherwise all be taken for one.
fn lacks_a_part(key: &Value) -> bool {
    match key {
        Value::Array(parts) => parts.iter().any(lacks_a_part),
        Value::Object(parts) => parts.values().any(lacks_a_part),
        plain => plain.is_null() || plain == "",
    }
}

/// A digest, so that the key itself reaches neither Redis nor a log.
pub fn concurrency_key(plan: &Plan, input: &Value) -> Option<String> {
    let key = plan.concurrency.as_ref()?.key.value(&With(INPUT, input, &Value::Null));
    Some(digest(format!("{} {}", plan.workflow.id, canonical(&key))))
}
