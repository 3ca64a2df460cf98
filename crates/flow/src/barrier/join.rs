//! Joins: waiting for all branches, for the first that succeeds, or for the first that ends.

use std::collections::BTreeMap;

use quorate_plan::{Fork, Join, WaitFor};
use quorate_wire::{Arrival, Data, Ending, Error, Notes, Status};
use serde_json::Value;

use super::{Ruling, Tally};
use crate::advance::too_large;

const SUCCEEDED: &str = "succeeded";
const FAILED: &str = "failed";
/// Blocked, escalated or cancelled. That is meant to stop the run, so no join carries on past it.
const STOPPED: &str = "stopped";

pub(super) fn mark(arrival: &Arrival) -> &'static str {
    match arrival.ending.status() {
        Status::Success | Status::Partial => SUCCEEDED,
        Status::Failure | Status::Timeout => FAILED,
        Status::Blocked | Status::Escalated | Status::Cancelled => STOPPED,
    }
}

fn settles_alone(rule: Join, mark: &str) -> bool {
    match mark {
        SUCCEEDED => rule.wait_for != WaitFor::All,
        FAILED => rule.abort_on_failure || rule.wait_for == WaitFor::FirstCompletion,
        _ => true,
    }
}

pub(super) fn is_settled(rule: Join, tally: &Tally) -> bool {
    tally.keys().any(|mark| settles_alone(rule, mark))
}

pub(super) fn rule(fork: &Fork, rule: Join, counted: &BTreeMap<u32, Arrival>, last: &Arrival) -> Ruling {
    let failed: Vec<&Arrival> = counted.values().filter(|arrival| mark(arrival) == FAILED).collect();
    let errors = || failed.iter().flat_map(|arrival| arrival.ending.errors.iter().cloned());
    let mut notes = Notes {
        parallel_task_count: rule.counts_tasks.then_some(fork.branches.len() as u32),
        partial_failure_count: rule.counts_tasks.then_some(failed.len() as u32),
        ..Notes::default()
    };
    let mut kept: Vec<u32> = counted.keys().copied().collect();
    let ending = if settles_alone(rule, mark(last)) {
        kept.retain(|branch| *branch == last.branch || mark(last) != SUCCEEDED);
        last.ending.clone()
    } else if failed.len() == counted.len() {
        let all_were_late = failed.iter().all(|arrival| arrival.ending.status() == Status::Timeout);
        Ending::of(if all_were_late { Status::Timeout } else { Status::Failure }, errors())
    } else {
        if !failed.is_empty() {
            notes.absorb(Notes::partial(errors().collect::<Vec<Error>>()));
        }
        let output = |arrival: &Arrival| {
            arrival.ending.output.as_ref().filter(|_| mark(arrival) == SUCCEEDED).map(|it| it.value().clone())
        };
        let outputs = fork.branches.iter().zip(counted.values()).map(|(branch, arrival)| (&branch.id, output(arrival)));
        Data::within_limits(outputs.collect::<Value>()).map_or_else(too_large, Ending::success)
    };
    Ruling { ending, notes, kept }
}
