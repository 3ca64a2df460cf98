//! Steps and barriers: all that was sent must follow from the first result that was stored for each.

use std::collections::{HashMap, HashSet};

use quorate_flow::{
    Next, after_decision, after_verdict, decide, first_branches, fork_at, relays, start, started_items, verdict_key,
    width,
};
use quorate_plan::Plan;
use quorate_runtime::{History, Result};
use quorate_wire::{Arrival, Body, Key, Notes, Opening, Ready, RunId, Token, WorkBody};

use super::{Checks, Promise, stored};
use crate::world::Event;

/// Every place at which a token of one run came to rest, by a name for that place.
type Rests = HashMap<String, Next>;

fn name_of(plan: &Plan, next: &Next) -> Result<String> {
    Ok(match next {
        Next::Step(token) => verdict_key(plan, token)?.to_string(),
        Next::Fork(opening) => Key::Opening(fork_at(plan, &opening.token)?.1).to_string(),
        Next::Arrive(arrival) => format!("arrival:{}:{}", arrival.barrier, arrival.branch),
        Next::Finish(_) => Key::Outcome.to_string(),
    })
}

fn notes_of(next: &Next) -> &Notes {
    match next {
        Next::Step(token) | Next::Fork(Opening { token, .. }) => &token.notes,
        Next::Arrive(arrival) => &arrival.notes,
        Next::Finish(outcome) => &outcome.notes,
    }
}

/// A step that has waited comes back in the other queue.
fn in_any_queue(next: Next) -> Next {
    match next {
        Next::Step(token) => Next::Step(Token { is_first: false, ..token }),
        other => other,
    }
}

impl Checks<'_> {
    /// Returns the branches that were taken, by workflow.
    pub(super) async fn steps(&self) -> Result<HashSet<(String, String)>> {
        let mut rests = HashMap::<&RunId, Rests>::new();
        let mut taken = HashSet::new();
        for (plan, history) in &self.runs {
            let run = &history.admission.run;
            let rests = rests.entry(&run.id).or_default();
            let end = self.walk(plan, history, start(plan, &history.admission)?, rests)?;
            if history.outcome().is_some_and(|outcome| end != Next::Finish(outcome.clone())) {
                self.fail(Promise::OneResult, &run.id, "its outcome does not follow from its steps' results");
            }
            let labels = rests.values().flat_map(|next| &notes_of(next).branches_taken);
            taken.extend(labels.map(|label| (run.workflow_id.clone(), label.clone())));
        }
        let subjects = &self.archive.bus.subjects;
        let is_work =
            |subject: &str| ["step.", "vote.", "branch.", "barrier."].iter().any(|it| subject.starts_with(it));
        for (_, message) in stored(self.log).filter(|(_, it)| subjects.strip(&it.subject).is_some_and(is_work)) {
            let work = self.archive.messages.receive(message).await?;
            let id = work.run().id.clone();
            let sent = match work {
                WorkBody::Ready(Ready { token, .. }) => in_any_queue(Next::Step(token)),
                WorkBody::Opening(opening) => Next::Fork(opening),
                WorkBody::Arrival(arrival) => Next::Arrive(arrival),
            };
            let name = name_of(&self.run(&id).0, &sent)?;
            if rests[&id].get(&name) != Some(&sent) {
                self.fail(
                    Promise::OneResult,
                    &id,
                    format_args!("a message for {name} does not follow from what is stored"),
                );
            }
        }
        self.no_step_runs_again();
        Ok(taken)
    }

    /// Follows a token as far as the records go, and into every branch, even those of a barrier that is decided.
    fn walk(&self, plan: &Plan, history: &History, mut next: Next, rests: &mut Rests) -> Result<Next> {
        loop {
            rests.insert(name_of(plan, &next)?, in_any_queue(next.clone()));
            next = match &next {
                Next::Step(token) => match history.get(&verdict_key(plan, token)?) {
                    Some(Body::Verdict(verdict)) => after_verdict(plan, token.clone(), verdict)?,
                    _ => return Ok(next),
                },
                Next::Fork(opening) => {
                    let (fork, barrier) = fork_at(plan, &opening.token)?;
                    let mut arrivals = Vec::<Arrival>::new();
                    let later = started_items(plan, opening, &history.records.iter().cloned().collect())?;
                    for start in first_branches(plan, opening)?.into_iter().chain(later.into_iter().map(|it| it.1)) {
                        let Next::Arrive(arrival) = self.walk(plan, history, start, rests)? else { continue };
                        for relayed in relays(plan, &arrival)?.into_iter().map(Next::Arrive) {
                            rests.insert(name_of(plan, &relayed)?, relayed);
                        }
                        arrivals.push(arrival);
                    }
                    // A gather's predecessors have been walked before it.
                    for position in fork.own_branches().len()..fork.branches.len() {
                        if let Some(Next::Arrive(relayed)) = rests.get(&format!("arrival:{barrier}:{position}")) {
                            arrivals.push(relayed.clone());
                        }
                    }
                    let Some(Body::Decision(decision)) = history.get(&Key::Decision(barrier.clone())) else {
                        return Ok(next);
                    };
                    arrivals.retain(|arrival| !decision.uncounted.contains(&arrival.branch));
                    let is_sound = match decide(fork, arrivals, decision.at_ms) {
                        Some(fair) => (&fair.ending, &fair.exports) == (&decision.ending, &decision.exports),
                        None => {
                            decision.uncounted.len() == width(fork, opening) as usize
                                && decision.ending.status().is_halt()
                        }
                    };
                    if !is_sound {
                        let message = format!("the decision of {barrier} does not follow from its branches");
                        self.fail(Promise::OneDecision, &history.admission.run.id, message);
                    }
                    after_decision(plan, opening, decision)?
                }
                Next::Arrive(_) | Next::Finish(_) => return Ok(next),
            };
        }
    }

    /// A worker that had the step before it was committed may still be at it. One that takes it afterwards may not.
    fn no_step_runs_again(&self) {
        for entry in self.log {
            let site = match &entry.event {
                Event::Asked { site, .. } => site,
                Event::Sent(request) => &request.site,
                _ => continue,
            };
            let key = Key::Verdict { step: site.step.clone(), attempt: site.attempt };
            if self.position_of(&site.run, &key).is_some_and(|position| position < site.taken_at) {
                self.fail(Promise::OneResult, &site.run, format_args!("{} ran again after its commit", site.step));
            }
        }
    }
}
