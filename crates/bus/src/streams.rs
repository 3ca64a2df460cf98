//! The streams, and which subjects each one holds.

use quorate_wire::Subjects;

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Retention {
    /// Until acknowledged, with a queue for each subject.
    QueuePerSubject,
    /// Until acknowledged, with one queue of this name for all.
    OneQueue(&'static str),
    /// Until removed.
    Records,
    /// So many of each subject.
    Latest(usize),
    /// For a set time.
    Events,
    /// Until every workflow that listens to the subject has acknowledged it.
    Sourced,
}

#[derive(Debug)]
pub(crate) struct Stream {
    pub name: &'static str,
    pub subjects: &'static [&'static str],
    pub retention: Retention,
}

pub(crate) const JOURNAL: &str = "JOURNAL";
pub(crate) const TRIGGERS: &str = "TRIGGERS";
pub(crate) const STATE: &str = "STATE";
pub(crate) const CACHE: &str = "CACHE";
pub(crate) const MEMORY: &str = "MEMORY";

/// Kinds of work have streams of their own, since a consumer pays for every message that it has to skip.
pub(crate) const STREAMS: [Stream; 16] = [
    Stream { name: JOURNAL, subjects: &["journal.>"], retention: Retention::Records },
    Stream { name: "STEPS", subjects: &["step.ready.*"], retention: Retention::QueuePerSubject },
    Stream { name: "FIRST_STEPS", subjects: &["step.ready.*.first"], retention: Retention::QueuePerSubject },
    Stream { name: "OUTCOMES", subjects: &["outcome.*"], retention: Retention::Events },
    Stream {
        name: "BARRIERS",
        subjects: &["vote.cast", "branch.arrived", "barrier.opened"],
        retention: Retention::OneQueue("coordinators"),
    },
    Stream { name: TRIGGERS, subjects: &["trigger.>"], retention: Retention::QueuePerSubject },
    Stream { name: "TIMERS", subjects: &["step.timer"], retention: Retention::OneQueue("timers") },
    Stream { name: "CLOSED", subjects: &["closed.*"], retention: Retention::Records },
    Stream { name: "REGISTRY", subjects: &["registry.>"], retention: Retention::Records },
    Stream {
        name: "EVENTS",
        subjects: &["event.>", "batch.*", "approval.*", "effect.*", "response.*"],
        retention: Retention::Events,
    },
    Stream { name: MEMORY, subjects: &["memory.*"], retention: Retention::Latest(1000) },
    Stream { name: CACHE, subjects: &["cache.*"], retention: Retention::Events },
    Stream { name: STATE, subjects: &["state.>"], retention: Retention::Latest(1) },
    Stream { name: "LEDGER", subjects: &["ledger.binding"], retention: Retention::Latest(1) },
    Stream { name: "REFUSED", subjects: &["refused.>"], retention: Retention::Records },
    Stream { name: "DLQ", subjects: &["dlq.>"], retention: Retention::Records },
];

pub(crate) fn stream_of(subjects: &Subjects, filter: &str) -> Result<&'static Stream> {
    let holds = |stream: &&Stream| {
        subjects.strip(filter).is_some_and(|rest| stream.subjects.iter().any(|it| matches(it, rest)))
    };
    STREAMS.iter().find(holds).ok_or_else(|| Error::Refused(format!("no stream holds {filter}")))
}

pub(crate) fn matches(filter: &str, subject: &str) -> bool {
    let is_dot = |byte: &u8| *byte == b'.';
    let mut tokens = subject.as_bytes().split(is_dot);
    for wanted in filter.as_bytes().split(is_dot) {
        match (wanted, tokens.next()) {
            (b">", Some(_)) => return true,
            (wanted, Some(token)) if wanted == b"*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}
