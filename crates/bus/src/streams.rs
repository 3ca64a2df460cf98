//! The streams, and which subjects each one holds.

use quorate_wire::{Partition, Subjects};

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

pub(crate) const STEPS: &str = "STEPS";
pub(crate) const OUTCOMES: &str = "OUTCOMES";
pub(crate) const TRIGGERS: &str = "TRIGGERS";
pub(crate) const STATE: &str = "STATE";
pub(crate) const CACHE: &str = "CACHE";
pub(crate) const MEMORY: &str = "MEMORY";
pub(crate) const RESERVE: &str = "RESERVE";

/// Messages, of which the oldest make way for new ones.
pub const MOST_IN_A_MEMORY: usize = 1000;

/// All that these hold can be made again from the journal, so they need no sync of their own.
pub(crate) const DERIVED: [&str; 3] = [STEPS, "FIRST_STEPS", "BARRIERS"];

macro_rules! journals {
    ($($index:literal)*) => {
        [$(Stream {
            name: concat!("JOURNAL_", $index),
            subjects: &[concat!("journal.", $index, ".>")],
            retention: Retention::Records,
        }),*]
    };
}

/// A fleet has the first few.
pub(crate) static JOURNALS: [Stream; Partition::MOST as usize] = journals!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// Kinds of work have streams of their own, since a consumer pays for every message that it has to skip.
static OTHERS: [Stream; 21] = [
    Stream { name: STEPS, subjects: &["step.ready.*"], retention: Retention::QueuePerSubject },
    Stream { name: "FIRST_STEPS", subjects: &["step.ready.*.first"], retention: Retention::QueuePerSubject },
    Stream { name: OUTCOMES, subjects: &["outcome.*"], retention: Retention::Events },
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
    Stream { name: "CANARIES", subjects: &["canary.*"], retention: Retention::Events },
    Stream { name: "QUESTIONS", subjects: &["question.*"], retention: Retention::Events },
    Stream { name: MEMORY, subjects: &["memory.*"], retention: Retention::Latest(MOST_IN_A_MEMORY) },
    Stream { name: CACHE, subjects: &["cache.*"], retention: Retention::Events },
    Stream { name: STATE, subjects: &["state.>"], retention: Retention::Latest(1) },
    Stream { name: "LEDGER", subjects: &["ledger.binding.*"], retention: Retention::Latest(1) },
    Stream { name: "REFUSED", subjects: &["refused.>"], retention: Retention::Records },
    Stream { name: "DLQ", subjects: &["dlq.>"], retention: Retention::Records },
    Stream { name: "DATA_KEYS", subjects: &["data-key.*"], retention: Retention::Records },
    Stream { name: "ERASURES", subjects: &["erasure.*"], retention: Retention::Records },
    Stream { name: "ACTIONS", subjects: &["action"], retention: Retention::Records },
    Stream { name: RESERVE, subjects: &["reserve.>"], retention: Retention::Records },
];

impl Stream {
    pub fn is_journal(&self) -> bool {
        self.name.starts_with("JOURNAL_")
    }
}

pub(crate) fn streams(subjects: &Subjects) -> impl Iterator<Item = &'static Stream> + use<> {
    JOURNALS[..subjects.partitions().len()].iter().chain(&OTHERS)
}

pub(crate) fn stream_of(subjects: &Subjects, filter: &str) -> Result<&'static Stream> {
    let rest = subjects.strip(filter).unwrap_or_default();
    let found = match rest.strip_prefix("journal.").and_then(|rest| rest.split_once('.')) {
        Some((index, _)) => index.parse().ok().and_then(|it: usize| JOURNALS[..subjects.partitions().len()].get(it)),
        None => OTHERS.iter().find(|stream| stream.subjects.iter().any(|it| matches(it, rest))),
    };
    found.ok_or_else(|| Error::Refused(format!("no stream holds {filter}")))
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
