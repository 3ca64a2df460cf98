//! The end of a run: its output contract and its error policy.

use quorate_plan::{OnFailure, OutputContract, Plan, Scoring, With};
use quorate_wire::{Code, Data, Emission, Ending, Error, Outcome, RunId, Source, Status, Token};

use crate::{Scope, evaluate, holds};

pub(crate) fn outcome(plan: &Plan, mut token: Token, mut ending: Ending) -> Outcome {
    let mut emissions = Vec::new();
    if let Some(result) = ending.output.clone().filter(|_| ending.status().has_result()) {
        // A result comes with errors only if a loser's write could not be undone.
        let mut errors = ending.errors;
        (ending, emissions) = match hold_to_contract(&plan.output, &token, result) {
            Ok(held) => held,
            Err(error) => (Ending::of(Status::Failure, [error]), Vec::new()),
        };
        errors.append(&mut ending.errors);
        ending.errors = errors;
    }
    if plan.errors.on_failure == OnFailure::Escalate && matches!(ending.status(), Status::Failure | Status::Timeout) {
        ending.set_status(Status::Escalated);
    }
    // They are in the ending now, or were overtaken by a failure.
    token.notes.errors.clear();
    let workflow = &plan.workflow;
    Outcome {
        is_recovered: None,
        erasure: None,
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

fn hold_to_contract(contract: &OutputContract, token: &Token, result: Data) -> Result<(Ending, Vec<Emission>), Error> {
    if let Some(schema) = &contract.schema {
        schema
            .check(OutputContract::RESULT, result.value())
            .map_err(|fault| Error::fatal(Code::ResultInvalid, fault))?;
    }
    let scope = Scope(token);
    let names = With(OutputContract::RESULT, result.value(), &scope);
    let mut errors = token.notes.errors.clone();
    let mut is_partial = token.notes.partial || contract.always_partial;
    for condition in &contract.partial_when {
        if holds(condition, &names)? {
            is_partial = true;
            errors.push(Error::fatal(Code::PartialConditionMet, condition.to_string()));
        }
    }
    let mut emissions = Vec::new();
    for event in contract.events.iter().filter(|event| !is_partial || event.accepts_partial) {
        if let Some(when) = &event.when
            && !holds(when, &names)?
        {
            continue;
        }
        let data = match &event.data {
            Some(data) => Data::new(evaluate(data, &names)?),
            None => result.clone(),
        };
        let may_be_sampled = event.subject == OutputContract::RESPONSE_FINALIZED;
        let sampled = may_be_sampled.then(|| draw(&token.run.id) < contract.review_rate);
        emissions.push(Emission { subject: event.subject.clone(), sampled, data });
    }
    let status = if is_partial { Status::Partial } else { Status::Success };
    Ok((Ending { output: Some(result), ..Ending::of(status, errors) }, emissions))
}

/// How the run is to be scored, if it is among the sample.
pub fn scoring_of<'p>(plan: &'p Plan, outcome: &Outcome) -> Option<&'p Scoring> {
    let scoring = plan.scoring.as_ref().filter(|_| outcome.ending.status().has_result())?;
    (draw(&outcome.run.id) < scoring.sample_rate).then_some(scoring)
}

/// A number from 0 up to 1. It comes from the run's id, so that whoever derives the outcome draws the same. Reviews and
/// scores share it, so that the smaller sample lies within the larger.
fn draw(run: &RunId) -> f64 {
    let bits = u32::from_str_radix(&run.event_id("review")[..8], 16).unwrap_or_default();
    f64::from(bits) / 2f64.powi(32)
}
