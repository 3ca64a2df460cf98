//! Every write that should be undone is, and no other.

use std::collections::{HashMap, HashSet};

use quorate_flow::writes_to_undo;
use quorate_plan::COMPENSATION;
use quorate_wire::{Body, Code, Instance, Key, RunId};

use super::{Checks, Promise};
use crate::world::Request;

impl Checks<'_> {
    pub(super) fn undoing(&self) {
        // By the key of the write, with the place in the log of the request that undid it.
        let mut undone = HashMap::new();
        let mut given_up = HashSet::new();
        for (position, request) in self.writes().filter(|(_, request)| request.call.0.id() == COMPENSATION) {
            let Some(key) = self.key_undone_by(request) else {
                self.fail(Promise::SafeWrites, &request.site.run, "it undid a write that it has no record of");
                continue;
            };
            if request.changed_something {
                undone.insert(key, position);
            } else if self.reports_failed_undoing(&request.site.run) {
                given_up.insert(key);
            }
        }
        for (position, write) in self.writes() {
            let (step, _) = &write.call;
            if !write.changed_something || write.tool.compensation.is_none() || step.id() == COMPENSATION {
                continue;
            }
            let run = &write.site.run;
            let is_undone = undone.get(&*write.key).is_some_and(|undone_at| *undone_at > position);
            let fault = match self.should_be_undone(run, &write.key) {
                Some(true) if !is_undone && !given_up.contains(&*write.key) => "stands, and should have been undone",
                Some(false) if is_undone => "was undone, and should stand",
                _ => continue,
            };
            self.fail(Promise::SafeWrites, run, format_args!("`{}` of {step} {fault}", write.tool.name));
        }
    }

    fn key_undone_by(&self, undoing: &Request) -> Option<&str> {
        let mut intents = self.run(&undoing.site.run).1.intents();
        let (.., intent) = intents.find(|(step, slot, _)| {
            slot.call_and_try().is_some_and(|(call_id, _)| undoing.call.1 == format!("{step}-{call_id}"))
        })?;
        Some(&intent.key)
    }

    fn reports_failed_undoing(&self, run: &RunId) -> bool {
        let outcome = self.run(run).1.outcome();
        outcome.is_some_and(|outcome| outcome.ending.errors.iter().any(|error| error.is(Code::CompensationFailed)))
    }

    /// It should if it lost a race, or if its run or any that awaited that came to no result. `None` while one is open.
    fn should_be_undone(&self, id: &RunId, key: &str) -> Option<bool> {
        let (plan, history) = self.run(id);
        let ending = &history.outcome()?.ending;
        let of_losers = writes_to_undo(plan, &history.admission, &history.records, ending).ok()?;
        if !ending.status().has_result() || of_losers.iter().any(|(_, write)| write.intent.key == key) {
            return Some(true);
        }
        let Some(parent) = history.admission.run.parent.as_ref().filter(|parent| parent.awaited) else {
            return Some(false);
        };
        let of_caller = Key::Verdict { step: Instance::parse(&parent.step)?, attempt: 1 };
        match self.run(&parent.run).1.get(&of_caller)? {
            Body::Verdict(verdict) if verdict.ending.status().has_result() => self.should_be_undone(&parent.run, key),
            _ => Some(true),
        }
    }
}
