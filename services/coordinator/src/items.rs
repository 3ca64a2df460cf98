//! Starting a map's later items.

use std::collections::BTreeSet;

use quorate_bus::BarrierState;
use quorate_flow::{dependants, due_items, fork_at, item_given_slot, later_items};
use quorate_plan::{Fork, Plan};
use quorate_runtime::{BarrierId, Error, Result, all};
use quorate_wire::{Arrival, ItemStart, Key, Opening};

use crate::Coordinator;

/// Of one branch of a barrier.
pub struct End {
    pub branch: u32,
    pub width: u32,
    pub causation_id: String,
}

fn count_of(state: &BarrierState) -> u32 {
    match state {
        BarrierState::Open(tally) => tally.values().sum(),
        BarrierState::Unopened | BarrierState::Closed => 0,
    }
}

impl Coordinator {
    /// Starts the item that has gained a slot, and those that waited for this branch.
    pub(crate) async fn start_items_after(
        &self,
        plan: &Plan,
        fork: &Fork,
        id: &BarrierId,
        end: End,
        state: &BarrierState,
    ) -> Result<()> {
        let ended = count_of(state);
        let given_slot = item_given_slot(fork, end.width, ended);
        if ended == 0 || (given_slot.is_none() && !fork.has_dependent_items()) {
            return Ok(());
        }
        let runtime = &self.runtime;
        // Few arrivals come this far, so it is boxed.
        Box::pin(async move {
            let opening =
                runtime.journal.read(&id.run, &Key::Opening(id.instance.clone())).await?.ok_or(Error::Retired)?;
            let candidates: BTreeSet<u32> =
                dependants(fork, &opening, end.branch).into_iter().chain(given_slot).collect();
            if candidates.is_empty() {
                return Ok(());
            }
            let arrivals = self.arrivals_that_items_need(fork, id).await?;
            let ended = ended.max(arrivals.len() as u32);
            let opening = &opening;
            let causation_id = &end.causation_id;
            let start = |(index, given)| async move {
                let proposal = ItemStart { at_ms: runtime.now_ms(), causation_id: causation_id.clone(), ..given };
                let item = runtime.dispatcher.give_slot(plan, opening, index, proposal).await?;
                // Even if it had its slot, since whoever gave it that may have died.
                runtime.dispatcher.perform(plan, item.record).await
            };
            all(due_items(fork, opening, candidates, ended, &arrivals).into_iter().map(start)).await.map(drop)
        })
        .await
    }

    /// Most of them may be over, so only those are sent that had no slot.
    pub(crate) async fn start_due_items(
        &self,
        plan: &Plan,
        opening: &Opening,
        id: &BarrierId,
        state: &BarrierState,
    ) -> Result<()> {
        let runtime = &self.runtime;
        let fork = fork_at(plan, &opening.token)?.0;
        let arrivals = self.arrivals_that_items_need(fork, id).await?;
        let start = |(index, given)| async move {
            let causation_id = opening.token.causation_id.clone();
            let proposal = ItemStart { at_ms: runtime.now_ms(), causation_id, ..given };
            let item = runtime.dispatcher.give_slot(plan, opening, index, proposal).await?;
            if item.won { runtime.dispatcher.perform(plan, item.record).await } else { Ok(()) }
        };
        let due = due_items(fork, opening, later_items(fork, opening), count_of(state), &arrivals);
        all(due.into_iter().map(start)).await.map(drop)
    }

    async fn arrivals_that_items_need(&self, fork: &Fork, id: &BarrierId) -> Result<Vec<Arrival>> {
        if !fork.has_dependent_items() {
            return Ok(Vec::new());
        }
        let (_, kept) = self.runtime.bus.barriers.contents(&id.to_string()).await?;
        self.open_arrivals(kept).await
    }
}
