//! What an input must satisfy before a run starts, and the keys that it yields.

use quorate_plan::{BudgetScope, INPUT, Plan, With, canonical, digest};
use quorate_wire::{Budget, Code, Error, RunId};
use serde_json::Value;

use crate::{evaluate, holds, terms};

/// Returns the id of the input's run, if the contract has an idempotency key.
pub fn check_input(plan: &Plan, input: &Value) -> Result<Option<RunId>, Error> {
    if let Some(schema) = &plan.input {
        schema.check(INPUT, input).map_err(|fault| Error::fatal(Code::InputInvalid, fault))?;
    }
    let names = With(INPUT, input, &Value::Null);
    let mut broken = Vec::new();
    for rule in &plan.rules {
        if !holds(rule, &names)? {
            broken.push(format!("`{rule}`"));
        }
    }
    if !broken.is_empty() {
        return Err(Error::fatal(Code::ValidationRuleFailed, format!("the input breaks {}", broken.join(" and "))));
    }
    concurrency_key(plan, input)?;
    if plan.conversation().is_some() {
        crate::conversation::check_message(input)?;
    }
    let Some(expression) = &plan.idempotency_key else { return Ok(None) };
    let key = evaluate(expression, &names)?;
    if lacks_a_part(&key) {
        let message = format!("the idempotency key `{expression}` is missing or empty in the input");
        return Err(Error::fatal(Code::IdempotencyKeyMissing, message));
    }
    Ok(Some(RunId::derive("key", &plan.workflow.id, &canonical(&key))))
}

/// Inputs that lack their key would otherwise all be taken for one.
pub fn lacks_a_part(key: &Value) -> bool {
    match key {
        Value::Array(parts) => parts.iter().any(lacks_a_part),
        Value::Object(parts) => parts.values().any(lacks_a_part),
        plain => plain.is_null() || plain == "",
    }
}

/// A digest, so that the key itself reaches neither Redis nor a log.
pub fn concurrency_key(plan: &Plan, input: &Value) -> Result<Option<String>, Error> {
    let Some(concurrency) = &plan.concurrency else { return Ok(None) };
    let key = evaluate(&concurrency.key, &With(INPUT, input, &Value::Null))?;
    Ok(Some(digest(format!("{} {}", plan.workflow.id, canonical(&key)))))
}

/// The budget that the plan itself sets for a run with so many ancestors.
pub fn budget(plan: &Plan, run: &RunId, batch: Option<&RunId>, depth: u32) -> Option<Budget> {
    let declared = plan.budget.as_ref()?;
    Some(Budget {
        owner: batch.filter(|_| declared.scope == BudgetScope::Batch).unwrap_or(run).clone(),
        tokens: declared.tokens,
        cost: declared.cost.map(quorate_wire::to_millionths),
        invocations: declared.invocations,
        deepest: declared.depth.map(|levels| depth.saturating_add(levels)),
        approval: declared.approval.as_ref().map(terms),
    })
}
