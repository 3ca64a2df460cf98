//! Where agents' memories are kept: under a namespace for good, or in the journal for one run.

use quorate_bus::Bus;
use quorate_plan::{canonical, digest};
use quorate_wire::{Message, RunId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Result, stamp, unstamp};

pub struct MemoryStore {
    pub(crate) bus: Bus,
}

impl MemoryStore {
    pub fn of_namespace(&self, namespace: &Value) -> String {
        self.bus.subjects.of(format_args!("memory.{}", digest(canonical(namespace))))
    }

    /// Each step's entry has a subject of its own, and `*` stands for every step.
    pub fn of_run(&self, run: &RunId, role: &str, step: impl std::fmt::Display) -> String {
        self.bus.subjects.journal(run, format_args!("memory.{}.{step}", digest(role)))
    }

    /// Oldest first.
    pub async fn read<T: DeserializeOwned>(&self, subject: &str) -> Result<Vec<T>> {
        self.bus.broker.scan(subject).await?.iter().map(|stored| unstamp(&stored.message.body)).collect()
    }

    pub async fn append(&self, subject: String, entry: impl Serialize) -> Result<()> {
        Ok(self.bus.broker.append(&Message::bare(subject, stamp(entry))).await?)
    }

    /// Returns how many entries there were.
    pub async fn forget(&self, namespace: &Value) -> Result<usize> {
        let subject = self.of_namespace(namespace);
        let count = self.bus.broker.scan(&subject).await?.len();
        self.bus.broker.purge(&subject).await?;
        Ok(count)
    }
}
