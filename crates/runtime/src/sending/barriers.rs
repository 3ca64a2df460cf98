//! Putting openings and arrivals into the store of barriers. Each call may be repeated.

use std::sync::Arc;

use bytes::Bytes;
use quorate_bus::{BarrierState, Bus};
use quorate_flow::{fork_at, mark};
use quorate_plan::{Fork, Plan};
use quorate_wire::{Arrival, Instance, Opening, RunId, WorkBody};

use super::messages::encode;
use crate::{Blobs, DataKeys, Error, Result, all};

/// An opening that is later than this has most likely been lost.
const RECHECK_AFTER_MS: u64 = 500;

#[derive(Clone, Debug)]
pub struct BarrierId {
    pub run: RunId,
    pub instance: Instance,
}

impl BarrierId {
    pub fn of(plan: &Plan, opening: &Opening) -> Result<Self> {
        Ok(Self { run: opening.token.run.id.clone(), instance: fork_at(plan, &opening.token)?.1 })
    }

    pub fn of_arrival(arrival: &Arrival) -> Result<Self> {
        Self::parse(&format!("{}:{}", arrival.run.id, arrival.barrier))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let parts = text.split_once(':').and_then(|(run, instance)| RunId::parse(run).zip(Instance::parse(instance)));
        parts.map(|(run, instance)| Self { run, instance }).ok_or_else(|| Error::malformed("it names no barrier"))
    }
}

impl std::fmt::Display for BarrierId {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{}", self.run, self.instance)
    }
}

pub struct BarrierStore {
    pub(crate) bus: Bus,
    pub(crate) keys: Arc<DataKeys>,
    pub(crate) blobs: Arc<Blobs>,
}

impl BarrierStore {
    async fn pack(&self, work: WorkBody) -> Result<Bytes> {
        let run = work.run().id.clone();
        self.blobs.store_blobs(&run, &work).await?;
        self.keys.seal(&run, encode(work)).await
    }

    pub async fn keep_arrival(&self, fork: &Fork, arrival: Arrival) -> Result<BarrierState> {
        let id = BarrierId::of_arrival(&arrival)?.to_string();
        let branch = arrival.branch;
        let mark = mark(fork, &arrival);
        let arrival = self.pack(WorkBody::Arrival(arrival)).await?;
        Ok(self.bus.barriers.arrive(&id, branch, &mark, arrival, self.bus.now_ms() + RECHECK_AFTER_MS).await?)
    }

    /// The opening goes in last: until then the barrier is due for a recheck, so a restore that is cut short is redone.
    pub async fn keep_barrier(&self, plan: &Plan, opening: &Opening, arrivals: Vec<Arrival>) -> Result<BarrierState> {
        let fork = fork_at(plan, &opening.token)?.0;
        all(arrivals.into_iter().map(|arrival| self.keep_arrival(fork, arrival))).await?;
        let id = BarrierId::of(plan, opening)?;
        let packed = self.pack(WorkBody::Opening(opening.clone())).await?;
        Ok(self.bus.barriers.open(&id.to_string(), packed, opening.deadline_ms).await?)
    }
}
