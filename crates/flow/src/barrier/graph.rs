//! Graphs. Each step is a branch of one barrier, and one with predecessors begins at a gather, to which their arrivals
//! are relayed. Failures and skips travel along the edges too, so every gather is decided.

use quorate_plan::{BarrierRule, Fork, Gather, Needs, NodeId, Plan};
use quorate_wire::{Arrival, Code, Ending, Error, Instance, Notes, Status};

use super::join::{FAILED, STOPPED, SUCCEEDED, errors_of, failure_of, output_of, success_with};
use super::{Count, Resolution, SKIPPED, Tally, join};
use crate::Mismatch;
use crate::advance::skipped;

const ENDED: &str = "ended";

/// The arrival, as the gathers of its branch's dependants get it. What it spent is counted once, at the graph.
pub fn relays(plan: &Plan, arrival: &Arrival) -> Result<Vec<Arrival>, Mismatch> {
    let fork = plan.fork(NodeId(arrival.fork)).ok_or(Mismatch)?;
    let feeds = fork.branches.get(arrival.branch as usize).into_iter().flat_map(|branch| &branch.feeds);
    let relay = |feed: &quorate_plan::Feed| {
        let (graph, gather) = Instance::parse(&arrival.barrier).zip(plan.fork(feed.gather)).ok_or(Mismatch)?;
        Ok(Arrival {
            barrier: graph.beside(&gather.id).to_string(),
            fork: feed.gather.0,
            branch: feed.index,
            notes: Notes { partial: arrival.notes.partial && arrival.ending.status().has_result(), ..Notes::default() },
            ..arrival.clone()
        })
    };
    feeds.map(relay).collect()
}

pub(super) fn mark_at_gather(arrival: &Arrival) -> &'static str {
    let is_skipped = arrival.ending.status() == Status::Cancelled
        && arrival.ending.errors.first().is_some_and(|error| error.is(Code::Skipped));
    if is_skipped { SKIPPED } else { join::mark(arrival) }
}

/// A failure ends the graph only once it has reached a step that nothing depends on, since a join may get over it.
pub(super) fn mark_at_graph(fork: &Fork, arrival: &Arrival) -> &'static str {
    let is_last = fork.branches.get(arrival.branch as usize).is_none_or(|branch| branch.feeds.is_empty());
    match mark_at_gather(arrival) {
        FAILED | STOPPED if is_last => STOPPED,
        // A step that is cancelled has lost a race.
        STOPPED if arrival.ending.status() != Status::Cancelled => STOPPED,
        _ => ENDED,
    }
}

/// A skip settles nothing early, since that would cancel a predecessor in the middle of its work.
pub(super) fn is_settled(rule: &BarrierRule, tally: &Tally) -> bool {
    let count = |mark| tally.get(mark).copied().unwrap_or(0);
    count(STOPPED) > 0
        || match rule {
            BarrierRule::Gather(Gather { needs: Needs::All, .. }) => count(FAILED) > 0,
            BarrierRule::Gather(Gather { needs: Needs::AtLeast(needed), .. }) => count(SUCCEEDED) >= *needed,
            _ => false,
        }
}

pub(super) fn rule_graph(fork: &Fork, Count { arrivals, last, .. }: Count) -> Resolution {
    let sinks = fork.branches.iter().zip(0..).filter(|(branch, _)| branch.feeds.is_empty());
    let mut outputs: Vec<_> = sinks.map(|(branch, index)| (&branch.id, output_of(arrivals.get(&index)))).collect();
    let ending = match outputs.len() {
        _ if mark_at_graph(fork, last) == STOPPED => last.ending.clone(),
        1 => success_with(outputs.remove(0).1),
        _ => success_with(outputs.into_iter().collect()),
    };
    Resolution { ending, notes: Notes::default(), kept: arrivals.keys().copied().collect() }
}

pub(super) fn rule_gather(fork: &Fork, gather: &Gather, Count { arrivals, last, width }: Count) -> Resolution {
    let marked = |mark| arrivals.values().filter(move |arrival| mark_at_gather(arrival) == mark);
    let results = marked(SUCCEEDED).count() as u32;
    let has_failure = marked(FAILED).next().is_some();
    let needed = match gather.needs {
        Needs::All => width,
        Needs::Available => 1,
        Needs::AtLeast(needed) => needed,
    };
    let mut notes = Notes::default();
    let ending = match gather.expected.filter(|expected| *expected != results) {
        _ if mark_at_gather(last) == STOPPED => last.ending.clone(),
        _ if has_failure && results < needed => failure_of(marked(FAILED)),
        Some(expected) => {
            let message = format!("{results} predecessors gave a result, and `expected_predecessors` is {expected}");
            let unexpected = Error::fatal(Code::UnexpectedPredecessors, message);
            Ending::of(Status::Failure, [unexpected].into_iter().chain(errors_of(marked(FAILED))))
        }
        None if results < needed => skipped(),
        None if width == 1 || gather.needs == Needs::AtLeast(1) => last.ending.clone(),
        None => {
            if has_failure && gather.needs == Needs::Available {
                notes = Notes::partial(errors_of(marked(FAILED)).collect());
            }
            success_with(
                fork.branches.iter().zip(0..).map(|(it, index)| (&it.id, output_of(arrivals.get(&index)))).collect(),
            )
        }
    };
    Resolution { ending, notes, kept: arrivals.keys().copied().collect() }
}
