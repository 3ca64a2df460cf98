//! What the ledger does for an open run that has gone quiet, and when it checks the run again.
//!
//! The records may be behind the journal. That is safe, since every repair is create-only or a repeat.

use std::collections::HashSet;

use quorate_plan::{COMPENSATION, Plan};
use quorate_wire::{
    Admission, Body, ClaimKind, Code, Instance, Key, Outcome, Part, RunId, Slot, Token, Verdict, Wait, WaitKind,
};

use crate::{
    Mismatch, OpenBarrier, Tally, deadline_ms, due_items, fork_at, frontier, is_settled, later_items, step_at,
};

#[cfg(test)]
mod tests;

const LONGEST_INTERVAL_MS: u64 = 600_000;
/// For a run that only a response or a deadline can move. Either brings a check of its own.
const INTERVAL_WHILE_WAITING_MS: u64 = 3_600_000;
/// A check reads all of a run's records, so a long run is checked less often.
const INTERVAL_PER_RECORD_MS: u64 = 50;

/// A run is checked when it has written nothing for this long.
pub fn quiet_ms(lease_ms: u64) -> u64 {
    lease_ms / 2
}

/// What the broker says of a run that the ledger has as open.
#[derive(Clone, Copy, Debug, Default)]
pub struct Presence {
    pub is_admitted: bool,
    /// It matters only for a run that has a closure.
    pub is_announced: bool,
    /// The journal still holds the last of the run's messages that the ledger copied.
    pub matches_copy: bool,
    pub closed_at_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Triage {
    Repair,
    /// The copy is not of what the journal holds now, and a repair from it could be wrong.
    AwaitCopying,
    /// Nothing will ever end it.
    MarkLost,
    /// Its closure is for an ending that the journal no longer has.
    RemoveClosure,
}

pub fn triage(presence: Presence, kept_until_ms: u64) -> Triage {
    if !presence.is_admitted {
        return Triage::MarkLost;
    }
    if presence.is_announced || !presence.matches_copy {
        return Triage::AwaitCopying;
    }
    match presence.closed_at_ms {
        None => Triage::Repair,
        Some(closed_at_ms) if closed_at_ms >= kept_until_ms => Triage::RemoveClosure,
        // The closure is an earlier run's, and a late duplicate of its trigger left the admission.
        Some(_) => Triage::MarkLost,
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub now_ms: u64,
    pub lease_ms: u64,
    /// When the ledger last copied a record of the run.
    pub touched_at_ms: u64,
    /// When it last sent one of the run's steps again.
    pub repaired_at_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub check_at_ms: u64,
    /// New records do not bring the next check before this.
    pub not_before_ms: u64,
}

impl Schedule {
    /// The longer a run has been quiet, the longer until the next check, so a backlog costs little.
    pub fn backing_off(timing: Timing) -> Self {
        let quiet_for_ms = timing.now_ms.saturating_sub(timing.touched_at_ms);
        let interval_ms = quiet_for_ms.max(quiet_ms(timing.lease_ms)).min(LONGEST_INTERVAL_MS);
        Self { check_at_ms: timing.now_ms + interval_ms, not_before_ms: timing.now_ms }
    }
}

#[derive(Debug)]
pub enum Repair {
    /// Go on with a cancellation, which may have been cut short.
    Cancel {
        reason: String,
    },
    /// Send a step's outcome event.
    SendEvent(Instance, Box<Verdict>),
    Finish(Box<Outcome>),
    /// Read the barrier's tally, and ask [`needs_restoring`] and [`needs_coordinator`].
    CheckBarrier(Box<OpenBarrier>),
    TimeOut(Box<Token>),
    /// Read the step's queue, and send the step again if it [is lost](QueuedStep::is_lost).
    CheckQueue(Box<QueuedStep>),
}

/// A step whose message should be in its queue by now.
#[derive(Debug)]
pub struct QueuedStep {
    pub token: Token,
    pub queue: String,
    /// The run that it has called. While that is open, the step has no message.
    pub child: Option<RunId>,
    sent_by_ms: u64,
    /// Someone has responded to its wait, and neither a worker nor a repair has followed.
    is_unwoken: bool,
}

impl QueuedStep {
    /// A message stays in its queue until it is done with. If none there is as old as this step's would be, it is lost.
    ///
    /// Nothing redelivers a response whose writer died before waking the step, and one slow step would hide that for as long
    /// as it is queued. So such a step is sent once, whatever the queue holds.
    pub fn is_lost(&self, oldest_in_queue_at_ms: Option<u64>) -> bool {
        self.is_unwoken || oldest_in_queue_at_ms.is_none_or(|at_ms| at_ms > self.sent_by_ms)
    }
}

/// The repairs, in the order in which to make them, and the next check. `records` is oldest first.
pub fn repairs(
    plan: &Plan,
    admission: &Admission,
    records: &[(Key, Body)],
    timing: Timing,
) -> Result<(Vec<Repair>, Schedule), Mismatch> {
    let Timing { now_ms, .. } = timing;
    let journal = records.iter().cloned().collect();
    let frontier = frontier(plan, admission, &journal)?;
    let mut repairs = Vec::new();
    let mut schedule = Schedule::backing_off(timing);
    schedule.not_before_ms += (records.len() as u64 * INTERVAL_PER_RECORD_MS).min(LONGEST_INTERVAL_MS);

    if let Some(Body::Stop(stop)) = journal.get(&Key::Stop) {
        // A compensation writes a stop of its own. Any before that is of a cancellation.
        let awaits_compensation = frontier.steps.iter().any(|token| token.failure.is_some());
        if !awaits_compensation || !has_begun_compensation(records) {
            repairs.push(Repair::Cancel { reason: stop.reason.clone() });
        }
        if !awaits_compensation {
            return Ok((repairs, schedule));
        }
    }
    repairs.extend(events_without_a_worker(records));
    repairs.extend(frontier.outcome.map(|outcome| ending(plan, outcome)));

    let waiting = waiting_steps(records, now_ms);
    let responded = responded_since(records, timing.repaired_at_ms);
    let mut deadlines: Vec<u64> = open_waits(records).filter_map(|(.., wait)| wait.deadline_ms()).collect();
    let mut only_waits = frontier.barriers.is_empty() && !frontier.steps.is_empty();
    for barrier in frontier.barriers {
        deadlines.extend(barrier.opening.deadline_ms);
        repairs.push(Repair::CheckBarrier(barrier.into()));
    }
    for token in frontier.steps {
        let (step, instance) = step_at(plan, &token)?;
        let deadline_ms = deadline_ms(step, &token);
        if deadline_ms.is_some_and(|deadline| deadline <= now_ms) {
            only_waits = false;
            repairs.push(Repair::TimeOut(token.into()));
            continue;
        }
        deadlines.extend(deadline_ms);
        if waiting.contains(&instance) {
            continue;
        }
        only_waits = false;
        let queued_by_ms = token.not_before_ms.unwrap_or(token.reached_at_ms) + quiet_ms(timing.lease_ms);
        if now_ms < queued_by_ms {
            deadlines.push(queued_by_ms);
            continue;
        }
        let is_unwoken = responded.contains(&instance);
        let child = match journal.get(&Key::Call(instance)) {
            Some(Body::ChildCall(call)) => Some(call.child.clone()),
            _ => None,
        };
        let sent_by_ms = queued_by_ms.max(timing.repaired_at_ms + quiet_ms(timing.lease_ms));
        let queue = step.queue.clone();
        repairs.push(Repair::CheckQueue(QueuedStep { token, queue, child, sent_by_ms, is_unwoken }.into()));
    }
    if only_waits {
        schedule.check_at_ms = now_ms + INTERVAL_WHILE_WAITING_MS;
    }
    let coming = deadlines.into_iter().filter(|deadline| *deadline > now_ms);
    schedule.check_at_ms = coming.fold(schedule.check_at_ms, u64::min);
    Ok((repairs, schedule))
}

/// A run of format 1 may have gone past an expression that now fails, and so have steps under way that the frontier does
/// not reach. A cancellation ends it in the same way, and also bars their writes.
fn ending(plan: &Plan, outcome: Outcome) -> Repair {
    match outcome.ending.errors.iter().find(|error| plan.format == 1 && error.is(Code::ExpressionFailed)) {
        Some(error) => Repair::Cancel { reason: error.message.clone() },
        None => Repair::Finish(outcome.into()),
    }
}

/// Whether the store of barriers lacks the opening, which `None` says, or some of the arrivals.
pub fn needs_restoring(barrier: &OpenBarrier, tally: Option<&Tally>) -> bool {
    tally.is_none_or(|tally| (tally.values().sum::<u32>() as usize) < barrier.arrivals.len())
}

/// Whether a barrier that the store still holds open should have been decided, closed after its decision, or have started
/// more items.
pub fn needs_coordinator(
    plan: &Plan,
    barrier: &OpenBarrier,
    tally: Option<&Tally>,
    is_decided: bool,
) -> Result<bool, Mismatch> {
    let (fork, _) = fork_at(plan, &barrier.opening.token)?;
    let OpenBarrier { opening, arrivals, .. } = barrier;
    let unstarted = later_items(fork, opening).filter(|index| barrier.later_items.binary_search(index).is_err());
    let has_due_item = !due_items(fork, opening, unstarted, arrivals.len() as u32, arrivals).is_empty();
    Ok(is_decided || has_due_item || tally.is_some_and(|tally| is_settled(fork, barrier.width, tally)))
}

/// The waits that have no response.
pub fn open_waits(records: &[(Key, Body)]) -> impl Iterator<Item = (&Instance, &Slot, &Wait)> {
    let keys = records.iter().map(|(key, _)| key);
    let responses: HashSet<&Key> = keys.filter(|key| matches!(key, Key::Part(Part::Response, ..))).collect();
    records.iter().filter_map(move |record| match record {
        (Key::Part(_, step, slot), Body::Wait(wait)) if !responses.contains(&Part::Response.key(step, slot)) => {
            Some((step, slot, wait))
        }
        _ => None,
    })
}

fn has_begun_compensation(records: &[(Key, Body)]) -> bool {
    records.iter().any(|(key, _)| matches!(key, Key::Start { step, .. } if step.id() == COMPENSATION))
}

/// The steps that need no message until someone responds.
pub(crate) fn waiting_steps(records: &[(Key, Body)], now_ms: u64) -> HashSet<&Instance> {
    // A step is at rest once it has given up its claim: only then is it sure that the question has been put. It may have
    // left an earlier wait behind, unanswered, so after any response it must be woken.
    let mut to_wake = HashSet::new();
    for record in records {
        match record {
            (Key::Start { step, .. }, Body::Start(claim)) if claim.message.is_empty() => to_wake.remove(step),
            (Key::Start { step, .. } | Key::Part(Part::Response, step, _), _) => to_wake.insert(step),
            _ => false,
        };
    }
    let unexpired = open_waits(records).filter(|(.., wait)| wait.deadline_ms().is_none_or(|time| time > now_ms));
    unexpired.map(|(step, ..)| step).filter(|step| !to_wake.contains(step)).collect()
}

/// The steps that have had a response after the time, and no claim since. A batch's replies are left out: they come by the
/// thousand, and their sender repeats what it has not finished.
fn responded_since(records: &[(Key, Body)], since_ms: u64) -> HashSet<&Instance> {
    let mut responded = HashSet::new();
    for record in records {
        match record {
            (Key::Start { step, .. }, Body::Start(claim)) if !claim.message.is_empty() => responded.remove(step),
            (Key::Part(_, step, _), Body::Response(it)) if it.at_ms > since_ms && it.kind() != WaitKind::Batch => {
                responded.insert(step)
            }
            _ => false,
        };
    }
    responded
}

/// A step that waits has no message, and one that was halted before any claim may never have had one. So if whoever commits
/// its verdict dies, be that a halter or a worker that had lost its lease, nobody else would send the step's event.
fn events_without_a_worker(records: &[(Key, Body)]) -> Vec<Repair> {
    let mut workerless: HashSet<&Instance> = open_waits(records).map(|(step, ..)| step).collect();
    for record in records {
        if let (Key::Start { step, claim: 0, .. }, Body::Start(start)) = record
            && start.kind() == ClaimKind::Fence
        {
            workerless.insert(step);
        }
    }
    let mut events = Vec::new();
    for record in records {
        if let (Key::Verdict { step, .. }, Body::Verdict(verdict)) = record
            && workerless.contains(step)
        {
            events.push(Repair::SendEvent(step.clone(), verdict.clone().into()));
        }
    }
    events
}
