//! Joins: waiting for all branches, for the first that succeeds, or for the first that ends.

use quorate_plan::{Join, WaitFor};
use quorate_wire::{Arrival, Data, Ending, Error, Notes, Status};
use serde_json::Value;

use super::{Count, Resolution, Tally};
use crate::advance::too_large;

pub(super) const SUCCEEDED: &str = "succeeded";
pub(super) const FAILED: &str = "failed";
/// Blocked, escalated or cancelled. That is meant to stop the run, so no join carries on past it.
pub(super) const STOPPED: &str = "stopped";

pub(super) fn mark(arrival: &Arrival) -> &'static str {
    match arrival.ending.status() {
        Status::Success | Status::Partial => SUCCEEDED,
        Status::Failure | Status::Timeout => FAILED,
        Status::Blocked | Status::Escalated | Status::Cancelled => STOPPED,
    }
}

pub(super) fn settles_alone(rule: Join, mark: &str) -> bool {
    match mark {
        SUCCEEDED => rule.wait_for != WaitFor::All,
        FAILED => rule.abort_on_failure || rule.wait_for == WaitFor::FirstCompletion,
        _ => true,
    }
}

pub(super) fn is_settled(rule: Join, tally: &Tally) -> bool {
    tally.keys().any(|mark| settles_alone(rule, mark))
}

/// How a barrier ends for want of the branches that failed.
pub(super) fn failure_of<'a>(failed: impl Iterator<Item = &'a Arrival> + Clone) -> Ending {
    let all_were_late = failed.clone().all(|arrival| arrival.ending.status() == Status::Timeout);
    Ending::of(if all_were_late { Status::Timeout } else { Status::Failure }, errors_of(failed))
}

/// Those of a map's items say which item.
pub(super) fn errors_of<'a>(failed: impl Iterator<Item = &'a Arrival>) -> impl Iterator<Item = Error> {
    failed.flat_map(|arrival| {
        arrival.ending.errors.iter().cloned().map(|error| match arrival.width {
            Some(_) => Error { message: format!("item {}: {}", arrival.branch + 1, error.message), ..error },
            None => error,
        })
    })
}

/// Null for a branch without a result.
pub(super) fn output_of(arrival: Option<&Arrival>) -> Value {
    let output = arrival.filter(|it| mark(it) == SUCCEEDED).and_then(|it| it.ending.output.as_ref());
    output.map(|it| it.value().clone()).unwrap_or_default()
}

pub(super) fn success_with(output: Value) -> Ending {
    Data::within_limits(output).map_or_else(too_large, Ending::success)
}

/// `outputs` puts the result together. With `needs_one`, it fails if every branch does.
pub(super) fn rule(
    rule: Join,
    needs_one: bool,
    Count { arrivals, last, width }: Count,
    outputs: impl FnOnce() -> Value,
) -> Resolution {
    let failed = arrivals.values().filter(|arrival| mark(arrival) == FAILED);
    let failures = failed.clone().count();
    let mut notes = Notes {
        parallel_task_count: rule.counts_tasks.then_some(width),
        partial_failure_count: rule.counts_tasks.then_some(failures as u32),
        ..Notes::default()
    };
    let mut kept: Vec<u32> = arrivals.keys().copied().collect();
    let ending = if settles_alone(rule, mark(last)) {
        kept.retain(|branch| *branch == last.branch || mark(last) != SUCCEEDED);
        Ending { errors: errors_of([last].into_iter()).collect(), ..last.ending.clone() }
    } else if needs_one && failures == arrivals.len() {
        failure_of(failed)
    } else {
        if failures > 0 {
            notes.absorb(Notes::partial(errors_of(failed).collect()));
        }
        success_with(outputs())
    };
    Resolution { ending, notes, kept }
}
