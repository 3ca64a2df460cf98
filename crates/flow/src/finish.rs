//! The end of a run: its output contract and its error policy.

use quorate_plan::{OnFailure, OutputContract, Plan, With};
use quorate_wire::{Data, Emission, Ending, Error, Outcome, Source, Status, Token};

use crate::Scope;

pub(crate) fn outcome(plan: &Plan, mut token: Token, mut ending: Ending) -> Outcome {
    let mut emissions = Vec::new();
    if let Some(result) = ending.output.clone().filter(|_| ending.status().has_result()) {
        (ending, emissions) = hold_to_contract(&plan.output, &token, result);
    }
    if plan.errors.on_failure == OnFailure::Escalate && matches!(ending.status(), Status::Failure | Status::Timeout) {
        ending.set_status(Status::Escalated);
    }
    // They are in the ending now, or were overtaken by a failure.
    token.notes.errors.clear();
    let workflow = &plan.workflow;
    Outcome {
        workflow: Source {
            id: workflow.id.clone(),
            version: workflow.version.to_string(),
            domain: workflow.domain.clone(),
        },
        pattern: workflow.pattern.clone(),
        escalation_target: plan.errors.escalate_to.clone().filter(|_| ending.status() == Status::Escalated),
        ending,
        emissions,
        signals: plan.signals.clone(),
        at_ms: token.reached_at_ms,
        run: token.run,
        notes: token.notes,
        causation_id: token.causation_id,
    }
}

fn hold_to_contract(contract: &OutputContract, token: &Token, result: Data) -> (Ending, Vec<Emission>) {
    if let Some(Err(fault)) =
        contract.schema.as_ref().map(|schema| schema.check(OutputContract::RESULT, result.value()))
    {
        return (Ending::of(Status::Failure, [Error::fatal("RESULT_INVALID", fault)]), vec![]);
    }
    let scope = Scope(token);
    let names = With(OutputContract::RESULT, result.value(), &scope);
    let met = contract.partial_when.iter().filter(|condition| condition.holds(&names));
    let met: Vec<Error> = met.map(|condition| Error::fatal("PARTIAL_CONDITION_MET", condition.to_string())).collect();
    let is_partial = token.notes.partial || contract.always_partial || !met.is_empty();
    let due = contract.events.iter().filter(|event| event.when.as_ref().is_none_or(|when| when.holds(&names)));
    // From the run's id, so that whoever derives the outcome draws the same.
    let draw =
        f64::from(u32::from_str_radix(&token.run.id.event_id("review")[..8], 16).unwrap_or_default()) / 2f64.powi(32);
    let emissions = due.map(|event| Emission {
        subject: event.subject.clone(),
        sampled: (event.subject == OutputContract::RESPONSE_FINALIZED).then_some(draw < contract.review_rate),
        data: event.data.as_ref().map_or_else(|| result.clone(), |data| Data::new(data.value(&names))),
    });
    let emissions = emissions.collect();
    let status = if is_partial { Status::Partial } else { Status::Success };
    (Ending { output: Some(result), ..Ending::of(status, token.notes.errors.iter().cloned().chain(met)) }, emissions)
}
