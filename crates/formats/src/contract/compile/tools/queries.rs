//! What each caller of a GET or a DELETE names for its query.

use std::sync::Arc;

use quorate_plan::{Expr, Tool};
use serde_json::Value;

use super::Compiler;
use crate::FaultCode;
use crate::contract::syntax::{Approvals, GateDecision, Task};
use crate::source::At;

/// The keys of a `with`: of a map, or of an expression that spells one out.
fn names_in(with: &Value) -> Option<Vec<String>> {
    let map = match with {
        Value::String(source) => Expr::parse(source).ok()?.evaluate(&Value::Null).ok()?,
        _ => with.clone(),
    };
    Some(map.as_object()?.keys().cloned().collect())
}

/// Whether the request would be the same whatever its arguments.
fn ignores_arguments(tool: &Tool, names: &Option<Vec<String>>) -> bool {
    tool.has_fixed_url() && tool.declared_arguments().is_empty() && names.is_none()
}

/// The `with` of every step, in and below a part of the contract, that calls the tool.
fn collect_withs<'a>(part: &'a Value, tool: &str, withs: &mut Vec<&'a Value>) {
    if part["function_ref"] == tool {
        withs.extend(part.get("with"));
    }
    let fields = part.as_object().into_iter().flat_map(|fields| fields.values());
    for inner in fields.chain(part.as_array().into_iter().flatten()) {
        collect_withs(inner, tool, withs);
    }
}

impl Compiler<'_, '_> {
    /// Whether a person or a guard may be shown what this step or tool is given.
    fn asks_before(&self, name: &str) -> bool {
        let Some(Approvals::Gates(gates)) = &self.contract.approval_requirements else { return false };
        gates.iter().any(|gate| gate.before == name && gate.decision != Some(GateDecision::Block))
    }

    /// For the calls that no written step makes: a model's, a compensation's, and a step's call that a compensation
    /// sends again to learn its result.
    pub(super) fn set_query_of_tool(&self, tool: &mut Tool) {
        if !tool.takes_query() {
            return;
        }
        let mut withs = Vec::new();
        collect_withs(&self.document["execution_pattern"], &tool.name, &mut withs);
        let undos = self.declared_tools().filter_map(|(_, it)| it.compensation.as_ref());
        let undos: Vec<_> = undos.filter(|undo| undo.tool == tool.name).collect();
        withs.extend(undos.iter().filter_map(|undo| undo.with.as_ref()));
        let names = withs.into_iter().filter_map(names_in).reduce(|all, more| [all, more].concat());

        let only_models_call = undos.is_empty() && tool.compensation.is_none();
        // With no schema, each argument is there because the model chose it.
        let sends_unnamed = only_models_call && tool.declared_arguments().is_empty();
        // A compensation passes no gates.
        let is_shown = self.asks_before(&tool.name) && undos.is_empty();
        let refuses_unnamed = is_shown || ignores_arguments(tool, &names);
        let Some(query) = tool.reset_query() else { return };
        query.add_names(names.unwrap_or_default());
        if sends_unnamed {
            query.send_unnamed();
        } else if refuses_unnamed {
            query.refuse_unnamed();
        }
    }

    /// The tool as one step calls it.
    pub(super) fn with_query_of_step(&mut self, tool: Arc<Tool>, task: &Task, id: &str, at: &At) -> Arc<Tool> {
        let is_planners = self.document.pointer(&at.join("function_ref").0).is_none();
        if is_planners || !tool.takes_query() {
            return tool;
        }
        let names = task.with.as_ref().and_then(names_in);
        let sends_nothing = ignores_arguments(&tool, &names);
        if sends_nothing {
            let message = format!("`{}` is sent none of this step's input", tool.name);
            let remedy = "name the query's arguments in `with` or in the tool's `input_schema`, or write `with: {}`";
            self.report.warning(at, FaultCode::NoEffect, message, remedy);
        }
        // What was approved must be what is sent. And a DELETE that has lost its filter would delete everything.
        let is_shown = self.asks_before(id) || self.asks_before(&tool.name);
        let refuses_unnamed = is_shown || (sends_nothing && (tool.is_write() || task.with.is_some()));
        let mut tool = Arc::unwrap_or_clone(tool);
        if let Some(query) = tool.reset_query() {
            query.add_names(names.unwrap_or_default());
            // The worker adds this argument, to tell the job where to reply.
            query.add_names(task.callback.iter().map(|_| "callback".to_owned()));
            if refuses_unnamed {
                query.refuse_unnamed();
            }
        }
        Arc::new(tool)
    }
}
