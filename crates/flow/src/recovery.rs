//! What is sent again after a broker has restarted, and its queues may have lost their latest messages.
//!
//! A step's message does two things: it has the step run, and it comes back until the step's event has been sent. So it is
//! sent again for each step that lacks either. A message too many is dropped at the step's claim or its verdict.

use std::collections::HashMap;

use quorate_plan::Plan;
use quorate_wire::{Admission, Body, Key, Token};

use crate::repair::waiting_steps;
use crate::{Mismatch, frontier, passage, step_at, verdict_key};

/// The broker syncs every two minutes even what it does not sync at once. The rest is for hosts' clocks.
pub const UNSYNCED_MS: u64 = 240_000;

/// The steps of an open run that should have a message in their queues.
pub fn queued_steps(
    plan: &Plan,
    admission: &Admission,
    records: &[(Key, Body)],
    now_ms: u64,
) -> Result<Vec<Token>, Mismatch> {
    let journal: HashMap<Key, Body> = records.iter().cloned().collect();
    let waiting = waiting_steps(records, now_ms);
    let mut steps = Vec::new();
    for token in frontier(plan, admission, &journal)?.steps {
        let instance = step_at(plan, &token)?.1;
        let has_timer = token.not_before_ms.is_some_and(|time| now_ms < time);
        if !has_timer && !waiting.contains(&instance) && !journal.contains_key(&Key::Call(instance)) {
            steps.push(token);
        }
    }
    Ok(steps)
}

/// The steps that have ended since the time, and whose events are not among those that were sent.
pub fn unannounced_steps(
    plan: &Plan,
    admission: &Admission,
    records: &[(Key, Body)],
    since_ms: u64,
    was_sent: impl Fn(&str) -> bool,
) -> Result<Vec<Token>, Mismatch> {
    let mut unannounced = Vec::new();
    for record in records {
        if let (key @ Key::Verdict { step, .. }, Body::Verdict(verdict)) = record
            && verdict.at_ms >= since_ms
            && verdict.event_id(&admission.run, step).is_some_and(|id| !was_sent(&id))
        {
            unannounced.push(key);
        }
    }
    if unannounced.is_empty() {
        return Ok(Vec::new());
    }
    let mut steps = passage(plan, admission, &records.iter().cloned().collect())?.attempts;
    steps.retain(|token| verdict_key(plan, token).is_ok_and(|key| unannounced.contains(&&key)));
    Ok(steps)
}
