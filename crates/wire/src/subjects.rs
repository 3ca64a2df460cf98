//! Every subject that Quorate uses. The prefix keeps tenants of one broker apart.

use std::fmt::{Display, Write};

use crate::{Partition, RunId, Status};

#[derive(Clone, Debug)]
pub struct Subjects {
    prefix: String,
    partitions: u32,
}

impl Default for Subjects {
    fn default() -> Self {
        Self { prefix: "os".to_owned(), partitions: 1 }
    }
}

impl Subjects {
    pub const FIRST_STEPS: &str = "first";

    /// Lower case only, since stream names are the prefix in upper case and must not collide.
    pub fn new(prefix: &str) -> Result<Self, String> {
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        if !(1..=32).contains(&prefix.len()) || !prefix.bytes().all(is_allowed) {
            return Err("a prefix is 1 to 32 lower-case letters, digits and hyphens".to_owned());
        }
        Ok(Self { prefix: prefix.to_owned(), partitions: 1 })
    }

    /// For a journal of so many streams.
    pub fn with_partitions(self, count: u32) -> Self {
        Self { partitions: count.clamp(1, Partition::MOST), ..self }
    }

    pub fn partitions(&self) -> impl ExactSizeIterator<Item = Partition> + DoubleEndedIterator + use<> {
        let count = self.partitions;
        (0..count).map(move |index| Partition { index, count })
    }

    pub fn partition_of(&self, run: &RunId) -> Partition {
        Partition::of(run, self.partitions)
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Any subject, given without the prefix.
    pub fn of(&self, rest: impl Display) -> String {
        // Room for a record's subject, so that it is not copied as it grows.
        let mut subject = String::with_capacity(80);
        write!(subject, "{}.{rest}", self.prefix).expect("a string takes any text");
        subject
    }

    pub fn strip<'a>(&self, subject: &'a str) -> Option<&'a str> {
        subject.strip_prefix(&self.prefix)?.strip_prefix('.')
    }

    pub fn trigger(&self, workflow_id: &str) -> String {
        self.of(format_args!("trigger.{workflow_id}"))
    }

    /// Runs' first steps wait apart, so that runs already begun can be served ahead of them.
    pub fn ready(&self, queue: &str, is_first: bool) -> String {
        if is_first {
            self.of(format_args!("step.ready.{queue}.{}", Self::FIRST_STEPS))
        } else {
            self.of(format_args!("step.ready.{queue}"))
        }
    }

    pub fn timer(&self) -> String {
        self.of("step.timer")
    }

    pub fn journal(&self, run: &RunId, key: impl Display) -> String {
        self.of(format_args!("journal.{}.{run}.{key}", self.partition_of(run).index))
    }

    /// All that one of the journal's streams holds.
    pub fn partition(&self, partition: Partition) -> String {
        self.of(format_args!("journal.{}.>", partition.index))
    }

    /// The record under the key, of every run in one of the journal's streams.
    pub fn of_every_run(&self, partition: Partition, key: impl Display) -> String {
        self.of(format_args!("journal.{}.*.{key}", partition.index))
    }

    /// The run and the key that a journal subject names. One of format 1 names no partition.
    pub fn in_journal<'a>(&self, subject: &'a str) -> Option<(RunId, &'a str)> {
        let mut tokens = self.strip(subject)?.strip_prefix("journal.")?.split_once('.')?;
        if tokens.0.parse::<u8>().is_ok() {
            tokens = tokens.1.split_once('.')?;
        }
        Some((RunId::parse(tokens.0)?, tokens.1))
    }

    /// Where a stored message belongs now, if it is of the journal.
    pub fn in_its_partition(&self, subject: &str) -> Option<String> {
        self.in_journal(subject).map(|(run, key)| self.journal(&run, key))
    }

    pub fn closure(&self, run: &RunId) -> String {
        self.of(format_args!("closed.{run}"))
    }

    /// The run that a closure's subject names.
    pub fn in_closure(&self, subject: &str) -> Option<RunId> {
        RunId::parse(self.strip(subject)?.strip_prefix("closed.")?)
    }

    pub fn data_key(&self, run: &RunId) -> String {
        self.of(format_args!("data-key.{run}"))
    }

    /// `*` stands for every run.
    pub fn erasure(&self, run: impl Display) -> String {
        self.of(format_args!("erasure.{run}"))
    }

    /// What people have done waits there until a ledger has copied it.
    pub fn actions(&self) -> String {
        self.of("action")
    }

    pub fn outcome(&self, status: Status) -> String {
        self.of(format_args!("outcome.{}", status.word()))
    }

    pub fn dead_letter(&self, workflow_id: &str) -> String {
        self.of(format_args!("dlq.{workflow_id}"))
    }

    /// Tells workers to look for lanes that they do not serve yet.
    pub fn new_lane(&self) -> String {
        self.of("signal.new-lane")
    }

    /// Tells workers that a step which they may be running has been ended.
    pub fn halted(&self) -> String {
        self.of("signal.halted")
    }

    /// The pieces of a step's text, as its model writes them.
    pub fn text(&self, run: &RunId, step: impl Display) -> String {
        self.of(format_args!("stream.{run}.{step}"))
    }

    /// Asks the workers that stream a run's text to send it again from its start.
    pub fn catch_up(&self, run: &RunId) -> String {
        self.of(format_args!("signal.catch-up.{run}"))
    }

    /// Asks every worker to describe itself, on the subject of [`Self::present`] that the body names.
    pub fn roll_call(&self) -> String {
        self.of("signal.roll-call")
    }

    pub fn present(&self, caller: impl Display) -> String {
        self.of(format_args!("signal.present.{caller}"))
    }

    pub fn ledger(&self) -> String {
        self.of("ledger.question")
    }

    /// Each ledger answers there with a subject of its own, at which it takes requests about knowledge.
    pub fn knowledge(&self) -> String {
        self.of("ledger.knowledge")
    }

    /// Says which database holds the history of a partition's runs.
    pub fn ledger_binding(&self, partition: Partition) -> String {
        self.of(format_args!("ledger.binding.{}", partition.index))
    }

    /// Each ledger says there that it is at work, so that they can share the partitions.
    pub fn ledgers(&self) -> String {
        self.of("signal.ledgers")
    }
}
