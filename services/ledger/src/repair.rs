//! Making the repairs that `quorate_flow::repair` asks for.

use std::collections::HashMap;

use quorate_bus::BarrierState;
use quorate_flow::repair::{QueuedStep, Repair, needs_coordinator, needs_restoring};
use quorate_flow::{Attempt, Next, OpenBarrier, Tally, after_verdict, verdict_key};
use quorate_plan::Plan;
use quorate_runtime::{BarrierId, Result, Sending};
use quorate_wire::{Key, Run};

use crate::PartitionLedger;

/// When the oldest message of each queue was stored, by subject. The steps of a wide fork share one read.
type OldestMessages = HashMap<String, Option<u64>>;

fn tally_of(state: &BarrierState) -> Option<&Tally> {
    match state {
        BarrierState::Open(tally) => Some(tally),
        BarrierState::Unopened | BarrierState::Closed => None,
    }
}

impl PartitionLedger {
    pub(crate) async fn make_repairs(
        &self,
        plan: &Plan,
        run: &Run,
        repairs: Vec<Repair>,
        repaired_at_ms: &mut u64,
    ) -> Result<()> {
        let runtime = &self.runtime;
        let mut oldest = OldestMessages::new();
        for repair in repairs {
            match repair {
                Repair::Cancel { reason } => {
                    runtime.halts.cancel(&run.id, &reason).await?;
                }
                Repair::SendEvent(step, verdict) => runtime.events.send_event(run, &step, &verdict).await?,
                Repair::Finish(outcome) => {
                    self.remove_early_announcement(run).await?;
                    runtime.dispatcher.perform(plan, Next::Finish(*outcome)).await?;
                }
                Repair::CheckBarrier(barrier) => {
                    // A chain beside the barrier must not go unrepaired while Redis is away.
                    if let Err(error) = self.repair_barrier(plan, *barrier).await {
                        tracing::debug!(run = %run.id, "a barrier cannot be checked: {error}");
                    }
                }
                Repair::TimeOut(token) => {
                    let verdict = runtime.halts.halt_step(plan, &token, &Attempt::timed_out()).await?;
                    runtime.dispatcher.perform(plan, after_verdict(plan, *token, &verdict)?).await?;
                }
                Repair::CheckQueue(step) => {
                    if self.has_lost_its_message(&step, &mut oldest).await? {
                        // Only the journal itself can say that the step has not just been finished.
                        if !runtime.journal.holds(&run.id, &verdict_key(plan, &step.token)?).await? {
                            runtime.messages.enqueue(plan, step.token, Sending::Repair).await?;
                        }
                        *repaired_at_ms = runtime.now_ms();
                    }
                }
            }
        }
        Ok(())
    }

    /// One that precedes the outcome is a late write of an earlier run under this id, which a restored broker has lost.
    async fn remove_early_announcement(&self, run: &Run) -> Result<()> {
        let bus = &self.runtime.bus;
        let announcement = bus.broker.last(&bus.subjects.journal(&run.id, Key::Announcement)).await?;
        let Some(announcement) = announcement else { return Ok(()) };
        let outcome = bus.broker.last(&bus.subjects.journal(&run.id, Key::Outcome)).await?;
        if outcome.is_some_and(|outcome| announcement.sequence < outcome.sequence) {
            bus.broker.delete(&announcement).await?;
        }
        Ok(())
    }

    async fn has_lost_its_message(&self, step: &QueuedStep, oldest: &mut OldestMessages) -> Result<bool> {
        let runtime = &self.runtime;
        if let Some(kept) = &step.token.first_claim
            && runtime.messages.is_queued(&kept.message).await?
        {
            return Ok(false);
        }
        let subject =
            runtime.bus.subjects.ready(&quorate_flow::lanes::lane(&step.queue, &step.token.run), step.token.is_first);
        if !oldest.contains_key(&subject) {
            let first = runtime.bus.broker.next(&subject, 1).await?;
            oldest.insert(subject.clone(), first.map(|stored| stored.at_ms));
        }
        if !step.is_lost(oldest[&subject]) {
            return Ok(false);
        }
        let Some(child) = &step.child else { return Ok(true) };
        let is_child_open = runtime.journal.admission(child).await?.is_some()
            && !runtime.journal.holds(child, &Key::Announcement).await?;
        Ok(!is_child_open)
    }

    async fn repair_barrier(&self, plan: &Plan, barrier: OpenBarrier) -> Result<()> {
        let runtime = &self.runtime;
        let opening = &barrier.opening;
        let id = BarrierId::of(plan, opening)?;
        let mut state = runtime.bus.barriers.state(&id.to_string()).await?;
        if state == BarrierState::Closed {
            return Ok(());
        }
        if needs_restoring(&barrier, tally_of(&state)) {
            runtime
                .journal
                .commit(&opening.token.run, &Key::Opening(barrier.instance.clone()), opening.clone())
                .await?;
            state = runtime.barriers.keep_barrier(plan, opening, barrier.arrivals.clone()).await?;
        }
        let is_decided = runtime.journal.holds(&id.run, &Key::Decision(barrier.instance.clone())).await?;
        if needs_coordinator(plan, &barrier, tally_of(&state), is_decided)? {
            runtime.messages.send_opening(plan, barrier.opening, Sending::Repair).await?;
        }
        Ok(())
    }
}
