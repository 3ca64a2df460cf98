//! Telling what happened to one run, for whoever has to find out why it broke a promise.

use std::fmt;

use quorate_wire::{Key, RunId};

use super::Checks;
use crate::Fault;
use crate::world::{Entry, Event};

impl fmt::Display for Event {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stored(message) => write!(out, "stores {}", message.subject),
            Self::Retired(run) => write!(out, "removes the records of {run}"),
            Self::Fault(fault) => write!(out, "meets a fault: {}", fault.name()),
            Self::Triggered { correlation_id, .. } => write!(out, "prepares {correlation_id}"),
            Self::Asked { site, .. } => write!(out, "asks a model for {}:{}:{}", site.run, site.step, site.attempt),
            Self::Sent(it) => {
                let effect = if it.changed_something { "writes" } else { "changes nothing" };
                write!(out, "calls `{}` for {}:{}:{}, which {effect}", it.tool.name, it.site.run, it.call.0, it.call.1)
            }
            Self::Answered(id, decision) => write!(out, "answers {id} with {}", decision.as_str_name()),
        }
    }
}

impl Checks<'_> {
    pub(super) fn story(&self, id: &RunId) -> Vec<String> {
        let is_about = |entry: &Entry| match &entry.event {
            Event::Stored(it) if !it.subject.contains(".journal.") => {
                String::from_utf8_lossy(&it.body).contains(&id.value)
            }
            other => other.to_string().contains(&id.value),
        };
        let is_grave = |entry: &Entry| {
            matches!(entry.event, Event::Fault(Fault::Crash | Fault::Pause | Fault::RedisFlush | Fault::RedisTail))
        };
        let (first, last) = (self.log.iter().position(is_about), self.log.iter().rposition(is_about));
        let entries = &self.log[first.unwrap_or(0)..last.map_or(0, |last| last + 1)];
        let tell = |entry: &Entry| {
            let seconds = (entry.at_ms - self.log[0].at_ms) as f64 / 1000.0;
            let line = format!("{seconds:9.3} s  {:13} {}{}", entry.by, entry.event, self.ending_in(id, entry));
            line.replace(&id.value, "RUN")
        };
        entries.iter().filter(|entry| is_about(entry) || is_grave(entry)).map(tell).collect()
    }

    fn ending_in(&self, id: &RunId, entry: &Entry) -> String {
        use quorate_wire::Body::{Decision, Outcome, Verdict};
        let Event::Stored(message) = &entry.event else { return String::new() };
        let is_record = self
            .archive
            .bus
            .subjects
            .in_journal(&message.subject)
            .is_some_and(|(run, key)| run == *id && Key::parse(key).is_some());
        let ending = match quorate_wire::Record::read(message.body.clone()).ok().filter(|_| is_record) {
            Some((_, Verdict(it))) => it.ending,
            Some((_, Decision(it))) => it.ending,
            Some((_, Outcome(it))) => it.ending,
            _ => return String::new(),
        };
        format!(" as {} {}", ending.status().name(), ending.errors.first().map_or("", |error| &error.code))
    }
}
