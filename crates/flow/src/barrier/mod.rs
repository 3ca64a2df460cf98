//! Barriers: branches arrive, a rule says when enough have, and one decision is made of them.
//!
//! The store that holds arrivals knows no rule. It only counts their marks, which is all that [`is_settled`] needs,
//! so an arrival costs the same whatever the width.

mod join;
mod quorum;

use std::collections::BTreeMap;

use quorate_plan::{BarrierRule, Fork, PREVIOUS, Plan};
use quorate_wire::{Arrival, Data, Decision, Ending, Frame, Key, Notes, Opening, Status, Token};

use crate::advance::{advance, end, escalate, go_on, wake};
use crate::{Mismatch, Next, fork_at};

/// How many arrivals bear each mark.
pub type Tally = BTreeMap<String, u32>;

/// What a rule makes of the arrivals that it counted.
struct Ruling {
    ending: Ending,
    notes: Notes,
    /// The branches whose steps' outputs, and whose own notes, go on with the run.
    kept: Vec<u32>,
}

/// The starts of the given branches. Each carries only what its branch reads.
pub fn branches(plan: &Plan, opening: &Opening, which: impl IntoIterator<Item = u32>) -> Result<Vec<Next>, Mismatch> {
    let (at_fork, fork) = (&opening.token, fork_at(plan, &opening.token)?.0);
    let start = |index: u32| {
        let entry = fork.branches.get(index as usize).ok_or(Mismatch)?.entry;
        let live = plan.node(entry).ok_or(Mismatch)?.live.iter();
        let token = Token {
            run: at_fork.run.clone(),
            node: entry.0,
            frames: [&at_fork.frames[..], &[Frame { node: at_fork.node, index, is_loop: false }]].concat(),
            scope: live.filter_map(|name| Some((name.clone(), at_fork.scope.get(name)?.clone()))).collect(),
            notes: Notes { partial: at_fork.notes.partial, ..Notes::default() },
            deadline_ms: opening.deadline_ms.into_iter().chain(at_fork.deadline_ms).min(),
            causation_id: at_fork.causation_id.clone(),
            failure: None,
            ..*at_fork
        };
        advance(plan, token)
    };
    which.into_iter().map(start).collect()
}

/// What the arrival counts as.
pub fn mark(fork: &Fork, arrival: &Arrival) -> String {
    match &fork.rule {
        BarrierRule::Join(_) => join::mark(arrival).to_owned(),
        BarrierRule::Quorum(quorum) => quorum::mark(quorum, arrival),
    }
}

/// Whether no branch that is still out can change the decision.
pub fn is_settled(fork: &Fork, tally: &Tally) -> bool {
    let outstanding = (fork.branches.len() as u32).saturating_sub(tally.values().sum());
    outstanding == 0
        || match &fork.rule {
            BarrierRule::Join(rule) => join::is_settled(*rule, tally),
            BarrierRule::Quorum(rule) => quorum::is_settled(rule, tally),
        }
}

/// The decision to propose, or `None` if the arrivals do not settle it.
///
/// It counts arrivals in the order of their results' times, and stops as soon as the matter is settled. So it does
/// not depend on how many more had reached the store when it was asked.
pub fn decide(fork: &Fork, mut arrivals: Vec<Arrival>, now_ms: u64) -> Option<Decision> {
    arrivals.sort_by_key(|arrival| (arrival.at_ms, arrival.branch));
    let mut spent = Notes::default();
    for arrival in &arrivals {
        spent.absorb(Notes { usage: arrival.notes.usage, stubbed: arrival.notes.stubbed, ..Notes::default() });
    }
    let mut tally = Tally::new();
    let last = arrivals.iter().position(|arrival| {
        *tally.entry(mark(fork, arrival)).or_default() += 1;
        is_settled(fork, &tally)
    })?;
    let causation_id = arrivals[last].causation_id.clone();
    let settling_branch = arrivals[last].branch;
    arrivals.truncate(last + 1);
    let mut counted: BTreeMap<u32, Arrival> = arrivals.into_iter().map(|arrival| (arrival.branch, arrival)).collect();
    let uncounted = (0..fork.branches.len() as u32).filter(|branch| !counted.contains_key(branch)).collect();
    let ruling = match &fork.rule {
        BarrierRule::Join(rule) => join::rule(fork, *rule, &counted, &counted[&settling_branch]),
        BarrierRule::Quorum(rule) => quorum::rule(fork, rule, &counted, &tally),
    };

    let (mut exports, mut notes) = (BTreeMap::new(), Notes::default());
    // What a gate decided is told even of a branch that is left behind.
    for arrival in counted.values().filter(|arrival| ruling.kept.binary_search(&arrival.branch).is_err()) {
        notes.absorb(Notes { policy: arrival.notes.policy.clone(), ..Notes::default() });
    }
    for arrival in ruling.kept.iter().filter_map(|branch| counted.remove(branch)) {
        exports.extend(arrival.exports);
        notes.absorb(arrival.notes);
    }
    // The counts of tasks are those of the outermost pattern that has any.
    if ruling.notes.parallel_task_count.is_some() {
        (notes.parallel_task_count, notes.partial_failure_count) = (None, None);
    }
    notes.absorb(ruling.notes);
    (notes.usage, notes.stubbed) = (spent.usage, spent.stubbed);
    Some(Decision { ending: ruling.ending, exports, notes, uncounted, at_ms: now_ms, causation_id })
}

/// The decision to propose for a barrier that is ended from outside, by a cancellation or an outer deadline.
pub fn halted_decision(fork: &Fork, opening: &Opening, ending: Ending, now_ms: u64) -> Decision {
    let uncounted = (0..fork.branches.len() as u32).collect();
    Decision {
        ending,
        uncounted,
        at_ms: now_ms,
        causation_id: opening.token.causation_id.clone(),
        ..Decision::default()
    }
}

pub fn after_decision(plan: &Plan, opening: &Opening, decision: &Decision) -> Result<Next, Mismatch> {
    let mut token = opening.token.clone();
    let (fork, barrier) = fork_at(plan, &token)?;
    wake(&mut token, &Key::Decision(barrier), decision.at_ms);
    token.notes.absorb(decision.notes.clone());
    let is_for_review = matches!(fork.rule, BarrierRule::Quorum(_)) && decision.ending.status() == Status::Escalated;
    if is_for_review {
        escalate(&mut token, &decision.ending.errors);
    }
    let Some(output) =
        decision.ending.output.clone().filter(|_| is_for_review || decision.ending.status().has_result())
    else {
        return end(plan, token, decision.ending.clone());
    };
    // The steps of a branch that has no result are null, whatever they gave in an earlier round.
    let null = Data::new(Default::default());
    for branch_end in fork.branches.iter().filter_map(|branch| plan.node(branch.end)) {
        for name in &branch_end.live {
            token.scope.insert(name.clone(), null.clone());
        }
    }
    token.scope.extend(decision.exports.clone());
    token.scope.insert(PREVIOUS.to_owned(), output);
    go_on(plan, token)
}
