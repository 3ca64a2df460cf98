//! Making a contract of what a run chose to do.

use std::collections::HashMap;

use quorate_formats::{Choice, ChosenCall, Declarations, DoneStep};
use quorate_plan::{Action, Plan, Step, Subgoal, Transform, Trigger};
use quorate_runtime::{History, Refusable, Runtime};
use quorate_wire::{Body, Code, Data, Error, Instance, Key, Part, ReceiptState, Status};
use serde::Deserialize;
use serde_json::Value;

fn calls_by_step<'h>(plan: &Plan, history: &'h History) -> HashMap<&'h Instance, Vec<ChosenCall>> {
    let intents: HashMap<_, _> = history.intents().map(|(step, slot, intent)| ((step, slot), intent)).collect();
    let mut calls = HashMap::<_, Vec<_>>::new();
    for record in &history.records {
        let (Key::Part(Part::Receipt, step, slot), Body::Receipt(receipt)) = record else { continue };
        let Some(intent) = intents.get(&(step, slot)) else { continue };
        // An intent that names a plan is a child's, which handed it over.
        let is_own = intent.plan_hash.is_none() && plan.tools.contains_key(&intent.tool);
        if is_own && receipt.state() == ReceiptState::Done {
            let arguments = intent.arguments.value().clone();
            let call = ChosenCall {
                tool: intent.tool.clone(),
                arguments,
                result: Data::value_or_null(receipt.output.as_ref()),
            };
            calls.entry(step).or_default().push(call);
        }
    }
    calls
}

fn choice_of(step: &Step, output: &Value, calls: Option<Vec<ChosenCall>>) -> Choice {
    let involves_others = step.tools().iter().any(|tool| tool.asking().is_some() || tool.handoff().is_some());
    match &step.action {
        Action::Transform(transform) if matches!(**transform, Transform::Expand(_)) => {
            Choice::Expanded(Vec::<Vec<Subgoal>>::deserialize(output).unwrap_or_default().concat())
        }
        Action::Agent(agent) if agent.plans_within.is_some() => Choice::Planned,
        Action::Agent(_) if !involves_others => calls.map_or(Choice::None, Choice::Called),
        _ => Choice::None,
    }
}

fn done_steps(plan: &Plan, history: &History) -> Vec<DoneStep> {
    let steps: HashMap<&str, &Step> = plan.steps().map(|step| (&*step.id, step)).collect();
    let mut calls = calls_by_step(plan, history);
    let mut done = Vec::new();
    for record in &history.records {
        if let (Key::Verdict { step: instance, .. }, Body::Verdict(verdict)) = record
            && verdict.ending.status() == Status::Success
            && let Some(step) = steps.get(instance.id())
        {
            let output = Data::value_or_null(verdict.ending.output.as_ref());
            let choice = choice_of(step, &output, calls.remove(instance));
            done.push(DoneStep { id: step.id.clone(), depth: instance.depth(), output, choice });
        }
    }
    done
}

/// A draft of the run's contract in which its WorkPlans and its agents' calls are fixed, and notes on it.
pub async fn promote(
    runtime: &Runtime,
    history: &History,
    workflow_id: Option<&str>,
) -> Refusable<(Value, Vec<String>)> {
    if history.outcome().is_none_or(|outcome| outcome.ending.status() != Status::Success) {
        return Ok(Err(Error::fatal(Code::NotSuccessful, "only a run that ended as `success` can be promoted")));
    }
    let refuse = |reason: &str| Ok(Err(Error::fatal(Code::NothingToPromote, reason)));
    let no_choice = "outside loops and maps, the run made no WorkPlan, and no agent called a tool";
    let plan = runtime.registry.plan_of(&history.admission.run).await?;
    let Some(declarations) = &plan.declarations else { return refuse(no_choice) };
    let Ok(declarations) = Declarations::deserialize(declarations) else {
        return refuse("its version was deployed without its pattern; deploy a new one, and promote a run of that");
    };
    let id = workflow_id.map_or_else(|| format!("{:.119}-promoted", plan.workflow.id), str::to_owned);
    let input = history.admission.input.value();
    let Some((contract, mut notes)) = quorate_formats::promote(&declarations, &id, input, &done_steps(&plan, history))
    else {
        return refuse(no_choice);
    };
    if id != plan.workflow.id && !matches!(plan.trigger, Trigger::Direct) {
        notes.push(format!("it has the trigger of `{}`, so both would run if both were deployed", plan.workflow.id));
    }
    Ok(Ok((contract, notes)))
}
