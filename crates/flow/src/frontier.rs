//! What a run is waiting for, worked out from its journal alone.

use std::collections::HashMap;

use quorate_plan::Plan;
use quorate_wire::{Admission, Arrival, Body, Instance, Key, Opening, Outcome, Token};

use crate::{
    Mismatch, Next, after_decision, after_verdict, first_branches, fork_at, relays, start, started_items, verdict_key,
    width,
};

#[derive(Debug, Default)]
pub struct Frontier {
    /// Steps without a verdict: queued, running, waiting for a retry, or waiting for a child.
    pub steps: Vec<Token>,
    pub barriers: Vec<OpenBarrier>,
    /// Set when nothing is left but to commit this.
    pub outcome: Option<Outcome>,
}

#[derive(Debug)]
pub struct OpenBarrier {
    pub instance: Instance,
    pub opening: Opening,
    pub width: u32,
    /// What the barrier's store should hold.
    pub arrivals: Vec<Arrival>,
    /// Of a map: the indexes of the items that have taken others' slots, in order.
    pub later_items: Vec<u32>,
}

/// Replays the journal through the very functions that live runs use.
pub fn frontier(plan: &Plan, admission: &Admission, journal: &HashMap<Key, Body>) -> Result<Frontier, Mismatch> {
    walk(plan, admission, journal, None)
}

/// All that a run has come to, also behind it.
pub struct Passage {
    /// A token for each attempt. Those without a verdict come last.
    pub attempts: Vec<Token>,
    /// The decided ones too.
    pub barriers: Vec<OpenBarrier>,
}

pub fn passage(plan: &Plan, admission: &Admission, journal: &HashMap<Key, Body>) -> Result<Passage, Mismatch> {
    let mut attempts = Vec::new();
    let Frontier { steps, barriers, .. } = walk(plan, admission, journal, Some(&mut attempts))?;
    attempts.extend(steps);
    Ok(Passage { attempts, barriers })
}

/// With `passed`, it keeps the tokens that have verdicts, and also goes into barriers that have decided.
fn walk(
    plan: &Plan,
    admission: &Admission,
    journal: &HashMap<Key, Body>,
    mut passed: Option<&mut Vec<Token>>,
) -> Result<Frontier, Mismatch> {
    let mut frontier = Frontier::default();
    let mut relayed = HashMap::<String, Vec<Arrival>>::new();
    // Each token goes with the place, in `frontier.barriers`, of the barrier that it is a branch of.
    let mut moving: Vec<(Next, Option<usize>)> = vec![(start(plan, admission)?, None)];
    while let Some((next, barrier)) = moving.pop() {
        match next {
            Next::Step(token) => match journal.get(&verdict_key(plan, &token)?) {
                Some(Body::Verdict(verdict)) => {
                    passed.iter_mut().for_each(|passed| passed.push(token.clone()));
                    moving.push((after_verdict(plan, token, verdict)?, barrier))
                }
                _ => frontier.steps.push(token),
            },
            Next::Fork(opening) => {
                let (fork, instance) = fork_at(plan, &opening.token)?;
                if let Some(Body::Decision(decision)) = journal.get(&Key::Decision(instance.clone())) {
                    moving.push((after_decision(plan, &opening, decision)?, barrier));
                    if passed.is_none() {
                        continue;
                    }
                }
                let (later_items, later_starts): (Vec<u32>, Vec<Next>) =
                    started_items(plan, &opening, journal)?.into_iter().unzip();
                let mut starts = first_branches(plan, &opening)?;
                starts.extend(later_starts);
                moving.extend(starts.into_iter().rev().map(|next| (next, Some(frontier.barriers.len()))));
                frontier.barriers.push(OpenBarrier {
                    instance,
                    width: width(fork, &opening),
                    opening,
                    arrivals: Vec::new(),
                    later_items,
                });
            }
            Next::Arrive(arrival) => {
                let open = &mut frontier.barriers[barrier.ok_or(Mismatch)?];
                relays(plan, &arrival)?
                    .into_iter()
                    .for_each(|it| relayed.entry(it.barrier.clone()).or_default().push(it));
                open.arrivals.push(arrival);
            }
            Next::Finish(outcome) => frontier.outcome = Some(outcome),
        }
    }
    for open in &mut frontier.barriers {
        open.arrivals.extend(relayed.remove(&open.instance.to_string()).unwrap_or_default());
    }
    Ok(frontier)
}
