//! The messages of one stream, by sequence and by subject.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use quorate_wire::{MESSAGE_ID, Message};

use crate::Stored;
use crate::streams::{Retention, Stream, matches};

const REMEMBERED_IDS: usize = 50_000;

/// The message is shared, so that it is copied and freed outside the stream's lock.
#[derive(Clone)]
pub(super) struct LogEntry {
    pub message: Arc<Message>,
    pub sequence: u64,
    pub at_ms: u64,
}

impl From<LogEntry> for Stored {
    fn from(LogEntry { message, sequence, at_ms }: LogEntry) -> Self {
        Self { message: Arc::unwrap_or_clone(message), sequence, at_ms }
    }
}

#[derive(Clone, Default)]
pub(super) struct Log {
    pub last_sequence: u64,
    entries: BTreeMap<u64, LogEntry>,
    /// Ordered, so that a run's records lie together.
    by_subject: BTreeMap<String, BTreeSet<u64>>,
    recent_ids: HashSet<Arc<str>>,
    recent_order: VecDeque<Arc<str>>,
}

impl Log {
    pub fn push(&mut self, message: Arc<Message>, at_ms: u64) -> u64 {
        self.last_sequence += 1;
        let sequence = self.last_sequence;
        self.by_subject.entry(message.subject.clone()).or_default().insert(sequence);
        self.entries.insert(sequence, LogEntry { message, sequence, at_ms });
        sequence
    }

    pub fn remove(&mut self, sequence: u64) -> Option<LogEntry> {
        let entry = self.entries.remove(&sequence)?;
        let sequences = self.by_subject.get_mut(&entry.message.subject)?;
        sequences.remove(&sequence);
        if sequences.is_empty() {
            self.by_subject.remove(&entry.message.subject);
        }
        Some(entry)
    }

    pub fn keep_latest(&mut self, stream: &Stream, subject: &str) {
        let Retention::Latest(count) = stream.retention else { return };
        while let Some(&oldest) = self.by_subject.get(subject).filter(|it| it.len() > count).and_then(BTreeSet::first) {
            self.remove(oldest);
        }
    }

    /// Whether the message's id was seen lately. From now on it has been.
    pub fn is_repeat(&mut self, message: &Message) -> bool {
        let Some(id) = message.header(MESSAGE_ID).map(Arc::<str>::from) else { return false };
        if !self.recent_ids.insert(id.clone()) {
            return true;
        }
        self.recent_order.push_back(id);
        if self.recent_order.len() > REMEMBERED_IDS {
            self.recent_order.pop_front().map(|oldest| self.recent_ids.remove(&oldest));
        }
        false
    }

    pub fn get(&self, sequence: u64) -> Option<&LogEntry> {
        self.entries.get(&sequence)
    }

    pub fn holds(&self, sequence: u64, at_ms: u64) -> bool {
        self.get(sequence).is_some_and(|entry| entry.at_ms == at_ms)
    }

    pub fn lose_since(&mut self, time_ms: u64) {
        while let Some((&last, _)) = self.entries.last_key_value().filter(|(_, entry)| entry.at_ms >= time_ms) {
            self.remove(last);
        }
        self.recent_ids.clear();
        self.recent_order.clear();
    }

    /// Removes all that is below the sequence.
    pub fn trim(&mut self, sequence: u64) {
        while let Some((&first, _)) = self.entries.range(..sequence).next() {
            self.remove(first);
        }
    }

    /// Removes what matches below the sequence. It returns the entries, so that they can be freed outside the lock.
    pub fn purge(&mut self, filter: &str, below: u64) -> Vec<LogEntry> {
        let sequences: Vec<u64> = self.sequences(filter).filter(|sequence| *sequence < below).collect();
        sequences.into_iter().filter_map(|sequence| self.remove(sequence)).collect()
    }

    /// Each subject that matches, with its sequences.
    pub fn subjects<'a>(&'a self, filter: &'a str) -> impl Iterator<Item = (&'a String, &'a BTreeSet<u64>)> {
        let fixed = filter.bytes().position(|byte| matches!(byte, b'*' | b'>')).map(|wildcard| &filter[..wildcard]);
        let near = fixed.into_iter().flat_map(move |fixed| {
            let onwards = self.by_subject.range::<str, _>((Bound::Included(fixed), Bound::Unbounded));
            onwards.take_while(move |(subject, _)| subject.starts_with(fixed))
        });
        let exact = if fixed.is_none() { self.by_subject.get_key_value(filter) } else { None };
        near.filter(move |(subject, _)| matches(filter, subject)).chain(exact)
    }

    pub fn sequences<'a>(&'a self, filter: &'a str) -> impl Iterator<Item = u64> {
        self.subjects(filter).flat_map(|(_, sequences)| sequences).copied()
    }

    pub fn last(&self, filter: &str) -> Option<&LogEntry> {
        self.get(*self.subjects(filter).filter_map(|(_, sequences)| sequences.last()).max()?)
    }

    /// Oldest first.
    pub fn since(&self, sequence: u64) -> impl Iterator<Item = &LogEntry> {
        self.entries.range(sequence..).map(|(_, entry)| entry)
    }
}
