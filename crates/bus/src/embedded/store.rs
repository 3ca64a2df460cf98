//! Streams in memory.

use async_trait::async_trait;
use quorate_wire::{MESSAGE_ID, Message};

use super::{Embedded, Held, Log};
use crate::streams::{CACHE, JOURNAL, MEMORY, Retention, STATE, Stream, matches, stream_of};
use crate::{Cursor, Error, Result, Since, Store, Stored};

const REMEMBERED_IDS: usize = 50_000;
const BATCH: usize = 1024;

impl Log {
    pub(super) fn push(&mut self, message: Message, at_ms: u64) -> u64 {
        self.last_sequence += 1;
        self.by_subject.insert((message.subject.clone(), self.last_sequence));
        self.messages.insert(self.last_sequence, Stored { message, sequence: self.last_sequence, at_ms });
        self.last_sequence
    }

    pub(super) fn remove(&mut self, sequence: u64) {
        if let Some(stored) = self.messages.remove(&sequence) {
            self.by_subject.remove(&(stored.message.subject, sequence));
        }
    }

    pub(super) fn keep_latest(&mut self, stream: &Stream, subject: &str) {
        if let Retention::Latest(count) = stream.retention {
            let held: Vec<u64> = self.matching(subject).map(|(_, sequence)| *sequence).collect();
            held.into_iter().rev().skip(count).for_each(|sequence| self.remove(sequence));
        }
    }

    fn matching<'a>(&'a self, filter: &'a str) -> impl Iterator<Item = &'a (String, u64)> {
        let fixed = filter.split(['*', '>']).next().unwrap_or_default();
        let is_near = move |subject: &str| if fixed == filter { subject == filter } else { subject.starts_with(fixed) };
        let near = self.by_subject.range((fixed.to_owned(), 0)..).take_while(move |(subject, _)| is_near(subject));
        near.filter(move |(subject, _)| matches(filter, subject))
    }

    fn from<'a>(&'a self, filter: &'a str, sequence: u64) -> impl Iterator<Item = &'a Stored> {
        self.messages.range(sequence..).map(|(_, stored)| stored).filter(move |it| matches(filter, &it.message.subject))
    }
}

impl Held {
    fn is_repeat(&mut self, stream: &str, message: &Message) -> bool {
        let Some(id) = message.header(MESSAGE_ID).map(|id| format!("{stream} {id}")) else { return false };
        if !self.recent_ids.insert(id.clone()) {
            return true;
        }
        self.recent_order.push_back(id);
        if self.recent_order.len() > REMEMBERED_IDS {
            self.recent_order.pop_front().map(|oldest| self.recent_ids.remove(&oldest));
        }
        false
    }
}

impl Embedded {
    fn with_log<T>(&self, filter: &str, action: impl FnOnce(&mut Log) -> T) -> Result<T> {
        let stream = stream_of(&self.0.options.subjects, filter)?;
        Ok(action(self.held().streams.entry(stream.name).or_default()))
    }

    fn cache_file(&self, subject: &str) -> Option<std::path::PathBuf> {
        let is_cached = || stream_of(&self.0.options.subjects, subject).is_ok_and(|stream| stream.name == CACHE);
        Some(self.0.options.cache_folder.as_ref().filter(|_| is_cached())?.join(subject))
    }

    async fn write(&self, message: &Message, expected: Option<u64>) -> Result<bool> {
        // Nothing here ever waits, so a busy task would otherwise keep its thread for ever.
        tokio::task::coop::consume_budget().await;
        let (options, mut held) = (&self.0.options, self.held());
        let stream = stream_of(&options.subjects, &message.subject)?;
        held.listeners.tell(message, None);
        let last = |log: &Log| log.matching(&message.subject).last().map_or(0, |(_, sequence)| *sequence);
        if expected.is_some_and(|sequence| sequence != last(held.streams.entry(stream.name).or_default())) {
            return Ok(false);
        }
        let is_event = stream.retention == Retention::Events || stream.name == "DLQ";
        if (is_event && !options.keeps_events) || held.is_repeat(stream.name, message) {
            return Ok(true);
        }
        let file = match stream.name {
            JOURNAL | STATE => held.journal_file.as_mut(),
            // A later release may compile the same contract to another plan, and an open run keeps its own.
            _ if message.subject.starts_with(&options.subjects.of("registry.plan.")) => held.journal_file.as_mut(),
            MEMORY => held.memory_file.as_mut(),
            _ => None,
        };
        if let Some(file) = file {
            file.append(message).map_err(|error| Error::Unavailable(format!("writing the journal: {error}")))?;
        }
        let sequence = held.streams.entry(stream.name).or_default().push(message.clone(), options.clock.now_ms());
        held.streams.entry(stream.name).or_default().keep_latest(stream, &message.subject);
        if let Some(lane) = super::lanes::lane_key(stream, &message.subject) {
            held.lanes.entry(lane).or_default().add(sequence);
        }
        self.0.appended.notify_waiters();
        Ok(true)
    }
}

#[async_trait]
impl Store for Embedded {
    async fn append(&self, message: &Message) -> Result<()> {
        match self.cache_file(&message.subject) {
            Some(file) => super::file::replace(&file, &message.body)
                .map_err(|it| Error::Refused(format!("{}: {it}", file.display()))),
            None => self.write(message, None).await.map(drop),
        }
    }

    async fn replace(&self, message: &Message, sequence: u64) -> Result<bool> {
        self.write(message, Some(sequence)).await
    }

    async fn last(&self, filter: &str) -> Result<Option<Stored>> {
        if let Some(file) = self.cache_file(filter) {
            return Ok(std::fs::read(file).ok().map(|body| Stored {
                message: Message::bare(filter.to_owned(), body),
                sequence: 1,
                at_ms: 0,
            }));
        }
        self.with_log(filter, |log| {
            log.matching(filter).map(|(_, sequence)| sequence).max().map(|it| log.messages[it].clone())
        })
    }

    async fn next(&self, filter: &str, sequence: u64) -> Result<Option<Stored>> {
        self.with_log(filter, |log| log.from(filter, sequence).next().cloned())
    }

    async fn cursor(&self, filter: &str, since: Since) -> Result<Box<dyn Cursor>> {
        let sequence = self.with_log(filter, |log| match since {
            Since::Sequence(sequence) => sequence,
            Since::TimeMs(time) => {
                log.messages.values().find(|it| it.at_ms >= time).map_or(log.last_sequence + 1, |it| it.sequence)
            }
            Since::Now => log.last_sequence + 1,
        })?;
        Ok(Box::new(EmbeddedCursor { broker: self.clone(), filter: filter.to_owned(), sequence }))
    }

    async fn scan(&self, filter: &str) -> Result<Vec<Stored>> {
        let mut all: Vec<Stored> =
            self.with_log(filter, |log| log.matching(filter).map(|(_, it)| log.messages[it].clone()).collect())?;
        all.sort_by_key(|stored| stored.sequence);
        Ok(all)
    }

    async fn counts(&self, filter: &str) -> Result<std::collections::BTreeMap<String, u64>> {
        let mut counts = std::collections::BTreeMap::new();
        self.with_log(filter, |log| {
            log.matching(filter).for_each(|(it, _)| *counts.entry(it.clone()).or_default() += 1)
        })?;
        Ok(counts)
    }

    async fn purge_below(&self, filter: &str, sequence: Option<u64>) -> Result<()> {
        self.with_log(filter, |log| {
            let matching = log.matching(filter).map(|(_, it)| *it);
            let doomed: Vec<u64> = matching.filter(|it| sequence.is_none_or(|bound| *it < bound)).collect();
            doomed.into_iter().for_each(|sequence| log.remove(sequence));
        })
    }

    async fn trim(&self, filter: &str, sequence: u64) -> Result<()> {
        self.with_log(filter, |log| {
            while let Some(&first) = log.messages.keys().next().filter(|first| **first < sequence) {
                log.remove(first);
            }
        })
    }

    async fn delete(&self, stored: &Stored) -> Result<()> {
        self.with_log(&stored.message.subject, |log| log.remove(stored.sequence))
    }

    async fn incarnation(&self, _: &str) -> Result<String> {
        Ok(self.0.incarnation.clone())
    }
}

struct EmbeddedCursor {
    broker: Embedded,
    filter: String,
    sequence: u64,
}

#[async_trait]
impl Cursor for EmbeddedCursor {
    async fn read(&mut self) -> Result<Vec<Stored>> {
        self.broker.with_log(&self.filter, |log| {
            let batch: Vec<Stored> = log.from(&self.filter, self.sequence).take(BATCH).cloned().collect();
            self.sequence = batch.last().map_or(log.last_sequence, |last| last.sequence) + 1;
            batch
        })
    }

    async fn wait(&mut self) -> Result<Vec<Stored>> {
        let shared = self.broker.0.clone();
        loop {
            let appended = shared.appended.notified();
            match self.read().await? {
                batch if batch.is_empty() => appended.await,
                batch => return Ok(batch),
            }
        }
    }
}
