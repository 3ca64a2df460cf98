//! Which labels a run gets. Those that it is given prevail over those that its contract makes of the input.

use quorate_plan::{Expr, INPUT, Plan, With};
use quorate_wire::{Code, Error, Labels, RunId, TENANT, check_label, collect_labels};
use serde_json::Value;

use crate::evaluate;

fn invalid(fault: String) -> Error {
    Error::fatal(Code::LabelInvalid, fault)
}

/// `None` if the input lacks it.
fn value_of(name: &str, expression: &Expr, input: &Value) -> Result<Option<String>, Error> {
    let text = match evaluate(expression, &With(INPUT, input, &Value::Null))? {
        Value::Null => return Ok(None),
        Value::String(text) if text.trim().is_empty() => return Ok(None),
        Value::String(text) => text.trim().to_owned(),
        Value::Array(_) | Value::Object(_) => return Err(invalid(format!("the label `{name}` is no plain value"))),
        plain => plain.to_string(),
    };
    check_label(name, &text).map_err(invalid)?;
    Ok(Some(text))
}

pub fn labels_of(plan: &Plan, input: &Value, given: &Labels) -> Result<Labels, Error> {
    let mut labels = given.clone();
    for (name, expression) in plan.labels.iter().filter(|(name, _)| !given.contains_key(*name)) {
        if let Some(value) = value_of(name, expression, input)? {
            labels.insert(name.clone(), value);
        } else if name == TENANT {
            // Inputs that lack it would otherwise share one memory and one set of keys.
            return Err(invalid(format!("the tenant `{expression}` is missing or empty in the input")));
        }
    }
    collect_labels(labels).map_err(invalid)
}

/// For an input that was refused: those of its labels that can be worked out.
pub fn labels_found(plan: &Plan, input: &Value, given: Labels) -> Labels {
    let found = plan.labels.iter().filter_map(|(name, it)| Some((name.clone(), value_of(name, it, input).ok()??)));
    found.chain(given).collect()
}

/// The tenant that [`labels_of`] would give.
pub fn tenant_of(plan: &Plan, input: &Value, given: &Labels) -> Option<String> {
    let of_contract = || value_of(TENANT, plan.labels.get(TENANT)?, input).ok()?;
    given.get(TENANT).cloned().or_else(of_contract)
}

/// The public writes a visitor's input, and must not choose whose memory and knowledge a run has.
pub fn check_tenant_of_visitor(plan: &Plan, given: &Labels) -> Result<(), Error> {
    let reads_input = plan.labels.get(TENANT).is_some_and(|expression| !expression.reads().is_empty());
    if reads_input && !given.contains_key(TENANT) {
        let message = format!(
            "{} takes its tenant from the input, so a visitor needs a key that is bound to one",
            plan.workflow.id
        );
        return Err(Error::fatal(Code::Forbidden, message));
    }
    Ok(())
}

/// What a run with another input is given of an earlier run's labels. It makes its own anew, but never leaves the tenant.
pub fn passed_on(labels: &Labels, plan: &Plan) -> Labels {
    let mut passed = labels.clone();
    passed.retain(|name, _| name == TENANT || !plan.labels.contains_key(name));
    passed
}

/// The run that a key names for a tenant, given the one that it names without.
pub fn id_for_tenant(id: &RunId, tenant: &str) -> RunId {
    RunId::derive("tenant", &id.value, tenant)
}
