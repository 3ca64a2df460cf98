//! Making a contract of what a run chose to do.

use std::collections::HashMap;

use quorate_formats::{Choices, ChosenCall};
use quorate_plan::{Action, Plan, Step, Subgoal, Transform};
use quorate_runtime::{History, Refusable, Runtime};
use quorate_wire::{Body, Code, Error, Key, Part, ReceiptState, Status};
use serde_json::Value;

fn expands_work_plan(step: &Step) -> bool {
    matches!(&step.action, Action::Transform(transform) if matches!(**transform, Transform::Expand(_)))
}

fn work_plans(plan: &Plan, history: &History) -> Vec<Vec<Subgoal>> {
    let mut work_plans = Vec::new();
    for record in &history.records {
        if let (Key::Verdict { step, .. }, Body::Verdict(verdict)) = record
            && plan.steps().any(|known| known.id == step.id() && expands_work_plan(known))
            && let Some(output) = &verdict.ending.output
            && let Ok(levels) = serde_json::from_slice::<Vec<Vec<Subgoal>>>(output.json())
        {
            work_plans.push(levels.concat());
        }
    }
    work_plans.retain(|subgoals| !subgoals.is_empty());
    work_plans
}

fn tool_calls(plan: &Plan, history: &History) -> Vec<ChosenCall> {
    let intents: HashMap<_, _> = history.intents().map(|(step, slot, intent)| ((step, slot), intent)).collect();
    let mut calls = Vec::new();
    for record in &history.records {
        let (Key::Part(Part::Receipt, step, slot), Body::Receipt(receipt)) = record else { continue };
        let Some(intent) = intents.get(&(step, slot)) else { continue };
        // An intent that names a plan is a child's, which handed it over.
        let is_own = intent.plan_hash.is_none() && plan.tools.contains_key(&intent.tool);
        if is_own && receipt.state() == ReceiptState::Done {
            calls.push(ChosenCall {
                tool: intent.tool.clone(),
                arguments: intent.arguments.value().clone(),
                result: receipt.output.as_ref().map(|output| output.value().clone()).unwrap_or_default(),
            });
        }
    }
    calls
}

/// A draft that repeats the run's WorkPlans or, if it had none, its calls to tools, and notes on what it lacks.
pub async fn promote(
    runtime: &Runtime,
    history: &History,
    workflow_id: Option<&str>,
) -> Refusable<(Value, Vec<String>)> {
    if history.outcome().is_none_or(|outcome| outcome.ending.status() != Status::Success) {
        return Ok(Err(Error::fatal(Code::NotSuccessful, "only a run that ended as `success` can be promoted")));
    }
    let plan = runtime.registry.plan_of(&history.admission.run).await?;
    let work_plans = work_plans(&plan, history);
    let calls = tool_calls(&plan, history);
    let has_chosen = !work_plans.is_empty() || !calls.is_empty();
    let Some(declarations) = plan.declarations.as_ref().filter(|_| has_chosen) else {
        return Ok(Err(Error::fatal(Code::NothingToPromote, "the run made no WorkPlan, and called no tool")));
    };
    let choices = if work_plans.is_empty() { Choices::Calls(calls) } else { Choices::Plans(work_plans) };
    let id = workflow_id.map_or_else(|| format!("{:.119}-promoted", plan.workflow.id), str::to_owned);
    let (contract, mut notes) = quorate_formats::promote(declarations, &id, history.admission.input.value(), &choices);
    notes.push("only what the run chose to do is here, and none of the contract's other steps".to_owned());
    for anchor in plan.steps().filter(|step| step.is_anchor) {
        notes.push(format!("the anchor `{}` is left out; put it back", anchor.id));
    }
    Ok(Ok((contract, notes)))
}
