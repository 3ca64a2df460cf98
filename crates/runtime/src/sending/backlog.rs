//! How much work lies on the broker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use quorate_bus::Bus;
use quorate_flow::lanes::queue_of;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Registry, Result};

#[derive(Default, Serialize, ToSchema)]
pub struct Queue {
    pub name: String,
    /// The steps that are waiting or running.
    pub depth: u64,
    /// The age of the oldest of them, or 0.
    pub oldest_ms: u64,
}

/// A worker's answer to a roll call.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Worker)]
pub struct Presence {
    pub id: String,
    pub host: String,
    pub version: String,
    pub started_at: String,
    pub concurrency: usize,
    pub busy: usize,
    /// Empty means all.
    pub queues: BTreeSet<String>,
}

pub struct Backlog {
    pub(crate) bus: Bus,
    pub(crate) registry: Arc<Registry>,
}

fn lane_in(subject: &str) -> &str {
    subject.split('.').nth(3).unwrap_or_default()
}

impl Backlog {
    /// Those that hold a step.
    pub async fn lanes(&self) -> Result<Vec<String>> {
        let mut lanes = Vec::new();
        for is_first in [false, true] {
            let subjects = self.bus.broker.subjects(&self.bus.subjects.ready("*", is_first)).await?;
            lanes.extend(subjects.iter().map(|subject| lane_in(subject).to_owned()));
        }
        Ok(lanes)
    }

    /// By name. The empty ones too.
    pub async fn queues(&self) -> Result<Vec<Queue>> {
        let known = self.registry.entries().await?.into_iter().flat_map(|entry| entry.queues);
        let broker = &self.bus.broker;
        let mut queues: BTreeMap<String, Queue> = known.map(|name| (name, Queue::default())).collect();
        for is_first in [false, true] {
            for (subject, count) in broker.counts(&self.bus.subjects.ready("*", is_first)).await? {
                let queue = queues.entry(queue_of(lane_in(&subject)).to_owned()).or_default();
                let age =
                    broker.next(&subject, 1).await?.map_or(0, |oldest| self.bus.now_ms().saturating_sub(oldest.at_ms));
                queue.depth += count;
                queue.oldest_ms = queue.oldest_ms.max(age);
            }
        }
        Ok(queues.into_iter().map(|(name, queue)| Queue { name, ..queue }).collect())
    }

    /// In all queues together.
    pub async fn count_steps(&self) -> Result<u64> {
        let mut count = 0;
        for is_first in [false, true] {
            count += self.bus.broker.counts(&self.bus.subjects.ready("*", is_first)).await?.values().sum::<u64>();
        }
        Ok(count)
    }

    /// For each workflow. Names that are not deployed count as one, and a letter that was sent twice counts twice.
    pub async fn count_letters(&self) -> Result<BTreeMap<String, u64>> {
        let mut counts: BTreeMap<String, u64> =
            self.registry.workflows().await?.into_iter().map(|it| (it.workflow_id, 0)).collect();
        for (subject, count) in self.bus.broker.counts(&self.bus.subjects.dead_letter(">")).await? {
            let known = subject.rsplit('.').next().filter(|name| counts.contains_key(*name));
            *counts.entry(known.unwrap_or(quorate_wire::DeadLetter::NO_WORKFLOW).to_owned()).or_default() += count;
        }
        Ok(counts)
    }
}
