//! What a run chose to do, for `promote`.

use quorate_formats::{Deeds, ToolCall};
use quorate_plan::{Action, Subgoal, Transform};
use quorate_wire::{Body, Error as Refusal, Key, Part, ReceiptState, Status};
use serde_json::Value;

use crate::{History, Refusable, Runtime};

impl Runtime {
    /// A draft that repeats the run's WorkPlans or, if it had none, its calls to tools, and notes on what it lacks.
    pub async fn promote(&self, history: &History, workflow_id: Option<&str>) -> Refusable<(Value, Vec<String>)> {
        let (plan, refuse) =
            (self.plan_of(&history.admission.run).await?, |code, text| Ok(Err(Refusal::fatal(code, text))));
        if history.outcome().is_none_or(|outcome| outcome.ending.status() != Status::Success) {
            return refuse("NOT_SUCCESSFUL", "only a run that ended as `success` can be promoted");
        }
        let expands = |id: &str| {
            plan.steps().any(|step| {
                step.id == id && matches!(&step.action, Action::Transform(it) if matches!(**it, Transform::Expand(_)))
            })
        };
        let intents: std::collections::HashMap<_, _> =
            history.intents().map(|(step, slot, it)| ((step, slot), it)).collect();
        let (mut plans, mut calls) = (Vec::new(), Vec::new());
        for record in &history.records {
            match record {
                (Key::Verdict { step, .. }, Body::Verdict(verdict)) if expands(step.id()) => {
                    let levels = verdict
                        .ending
                        .output
                        .iter()
                        .flat_map(|it| serde_json::from_slice::<Vec<Vec<Subgoal>>>(it.json()));
                    plans.extend(levels.map(|levels| levels.concat()).filter(|subgoals| !subgoals.is_empty()));
                }
                (Key::Part(Part::Receipt, step, slot), Body::Receipt(receipt))
                    if receipt.state() == ReceiptState::Done =>
                {
                    let intent = intents.get(&(step, slot)).filter(|intent| plan.tools.contains_key(&intent.tool));
                    calls.extend(intent.map(|intent| ToolCall {
                        tool: intent.tool.clone(),
                        arguments: intent.arguments.value().clone(),
                        result: receipt.output.as_ref().map(|it| it.value().clone()).unwrap_or_default(),
                    }));
                }
                _ => {}
            }
        }
        let Some(declarations) = plan.declarations.as_ref().filter(|_| plans.len() + calls.len() > 0) else {
            return refuse("NOTHING_TO_PROMOTE", "the run made no WorkPlan, and called no tool");
        };
        let deeds = if plans.is_empty() { Deeds::Calls(calls) } else { Deeds::Plans(plans) };
        let id = workflow_id.map_or_else(|| format!("{:.119}-promoted", plan.workflow.id), str::to_owned);
        let (contract, mut notes) =
            quorate_formats::promote(declarations, &id, history.admission.input.value(), &deeds);
        let anchors = plan
            .steps()
            .filter(|step| step.is_anchor)
            .map(|step| format!("the anchor `{}` is left out; put it back", step.id));
        notes.extend(
            ["only what the run chose to do is here, and none of the contract's other steps".to_owned()]
                .into_iter()
                .chain(anchors),
        );
        Ok(Ok((contract, notes)))
    }
}
