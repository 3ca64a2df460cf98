//! The coordinator: it counts arrivals at barriers, starts a map's items as slots come free, and commits each barrier's
//! one decision. Any number can run.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod items;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use quorate_bus::{BarrierState, Delivery};
use quorate_flow::{
    Attempt, after_decision, decide, fork_at, is_settled, needs_cutoff, width, width_at, with_uncounted,
};
use quorate_plan::{Fork, NodeId, Plan};
use quorate_runtime::{BarrierId, Error, Handled, Handler, Intake, Result, Runtime, Seat, all, persist};
use quorate_wire::{Arrival, Decision, Key, Opening, WorkBody};
use tokio_util::sync::CancellationToken;

const MESSAGES_AT_ONCE: usize = 128;
const DUE_AT_ONCE: usize = 256;
const POLL_FOR_DUE_EVERY: Duration = Duration::from_millis(50);

struct Coordinator {
    runtime: Runtime,
}

/// Returns after `stop`, once the messages that it took are handled.
pub fn serve(runtime: Runtime, stop: CancellationToken) -> BoxFuture<'static, ()> {
    Box::pin(take_arrivals(runtime, stop))
}

async fn take_arrivals(runtime: Runtime, stop: CancellationToken) {
    let intake = Intake::new(&runtime, MESSAGES_AT_ONCE);
    let coordinator = Arc::new(Coordinator { runtime: runtime.clone() });
    let working = async {
        let subject = runtime.bus.subjects.of("barrier.opened");
        let consumer = persist("opening the coordinators' queue", || runtime.bus.broker.consumer(&subject)).await;
        intake.serve(vec![consumer], coordinator.clone(), stop.clone());
        loop {
            if persist("looking for barriers that are due", || coordinator.attend_to_due()).await < DUE_AT_ONCE {
                tokio::time::sleep(POLL_FOR_DUE_EVERY).await;
            }
        }
    };
    stop.run_until_cancelled(working).await;
    intake.drained().await;
}

impl Handler for Coordinator {
    async fn handle(&self, delivery: &Delivery, _: &Seat) -> Result<Handled> {
        let runtime = &self.runtime;
        let work = self.runtime.messages.receive(&delivery.message).await?;
        let plan = runtime.registry.plan_of(work.run()).await?;
        match work {
            WorkBody::Opening(opening) => {
                self.unless_retired(
                    &BarrierId::of(&plan, &opening)?,
                    Box::pin(self.open(&plan, &opening, Vec::new())).await,
                )
                .await?
            }
            WorkBody::Arrival(arrival) => {
                let fork = plan.fork(NodeId(arrival.fork)).filter(|fork| arrival.branch < width_at(fork, &arrival));
                let fork = fork.ok_or(quorate_flow::Mismatch)?;
                let id = BarrierId::of_arrival(&arrival)?;
                self.unless_retired(&id, self.arrive(&plan, fork, &id, arrival, &delivery.position).await).await?
            }
            WorkBody::Ready(_) => return Err(Error::malformed("it is a step, and no barrier's event")),
        }
        Ok(Handled::Done)
    }
}

fn left_out() -> Attempt {
    Attempt::cancelled("its barrier was decided without it")
}

fn settles(fork: &Fork, width: u32, state: &BarrierState) -> bool {
    matches!(state, BarrierState::Open(tally) if is_settled(fork, width, tally))
}

impl Coordinator {
    async fn arrive(&self, plan: &Plan, fork: &Fork, id: &BarrierId, arrival: Arrival, position: &str) -> Result<()> {
        let runtime = &self.runtime;
        let width = width_at(fork, &arrival);
        let branch = arrival.branch;
        let causation_id = arrival.causation_id.clone();
        let state = runtime.barriers.keep_arrival(fork, arrival).await?;
        if !settles(fork, width, &state) {
            return self.start_items_after(plan, fork, id, items::End { branch, width, causation_id }, &state).await;
        }
        // Every arrival after the settling one finds it settled too. One decides, and if it dies its message comes back
        // under the same position.
        let limits = &runtime.bus.limits;
        let turn = format!("deciding:{id}");
        if limits.hold(&turn, position, 1, runtime.bus.lease()).await? {
            self.decide(id).await?;
            limits.let_go(&turn, position).await?;
        }
        Ok(())
    }

    async fn open(&self, plan: &Plan, opening: &Opening, arrivals: Vec<Arrival>) -> Result<()> {
        let id = BarrierId::of(plan, opening)?;
        let state = self.runtime.barriers.keep_barrier(plan, opening, arrivals).await?;
        if state == BarrierState::Closed {
            return Ok(());
        }
        // It may have been halted from outside, or decided so long ago that the store has forgotten it.
        let decision = self.runtime.journal.read(&id.run, &Key::Decision(id.instance.clone())).await?;
        self.runtime.journal.confirm_kept(&opening.token.run).await?;
        if let Some(decision) = decision {
            return self.close(plan, opening, &id, &decision).await;
        }
        let fork = fork_at(plan, &opening.token)?.0;
        let width = width(fork, opening);
        if settles(fork, width, &state) {
            return self.decide(&id).await;
        }
        // Arrivals that came before the opening have started no item.
        self.start_due_items(plan, opening, &id, &state).await
    }

    /// For a barrier that is settled or past its deadline. Few arrivals come this far, so it is boxed.
    async fn decide(&self, id: &BarrierId) -> Result<()> {
        self.unless_retired(id, Box::pin(self.try_to_decide(id)).await).await
    }

    /// The barrier of a run that has left the journal is only to be removed.
    async fn unless_retired(&self, id: &BarrierId, handled: Result<()>) -> Result<()> {
        match handled {
            Err(Error::Retired) => Ok(self.runtime.bus.barriers.close(&id.to_string()).await?),
            other => other,
        }
    }

    async fn try_to_decide(&self, id: &BarrierId) -> Result<()> {
        let runtime = &self.runtime;
        let (Some(opening), kept) = runtime.bus.barriers.contents(&id.to_string()).await? else {
            return match runtime.bus.barriers.state(&id.to_string()).await? {
                BarrierState::Closed => Ok(()),
                _ => Box::pin(self.restore(id)).await,
            };
        };
        let WorkBody::Opening(opening) = runtime.messages.open_work(opening).await? else {
            return Err(Error::malformed("it is no opening"));
        };
        let plan = runtime.registry.plan_of(&opening.token.run).await?;
        let fork = fork_at(&plan, &opening.token)?.0;
        let mut arrivals = self.open_arrivals(kept).await?;
        let mut proposal = decide(fork, arrivals.clone(), runtime.now_ms());
        if proposal.is_none() {
            // A result that was committed in time counts, even if its arrival is lost or still on its way.
            let present: std::collections::HashSet<u32> = arrivals.iter().map(|arrival| arrival.branch).collect();
            let missing: Vec<u32> = (0..width(fork, &opening)).filter(|branch| !present.contains(branch)).collect();
            let is_overdue = opening.deadline_ms.is_some_and(|deadline| deadline <= runtime.now_ms());
            let halt = is_overdue.then(Attempt::timed_out);
            arrivals.extend(runtime.halts.follow_branches(&plan, &opening, &missing, halt.as_ref()).await?);
            proposal = decide(fork, arrivals.clone(), runtime.now_ms());
        }
        let Some(proposal) = proposal else { return Ok(()) };
        let key = Key::Decision(id.instance.clone());
        let run = &opening.token.run;
        if needs_cutoff(fork, width(fork, &opening), &arrivals) {
            let proposal = runtime.halts.cut_off(&plan, &opening, proposal, &left_out()).await?;
            let decision = runtime.journal.commit(run, &key, proposal).await?.record;
            self.go_on(&plan, &opening, id, &decision).await
        } else {
            let decision = runtime.journal.commit(run, &key, with_uncounted(proposal, arrivals)).await?.record;
            self.close(&plan, &opening, id, &decision).await
        }
    }

    async fn open_arrivals(&self, kept: Vec<Bytes>) -> Result<Vec<Arrival>> {
        let opened = all(kept.into_iter().map(|bytes| self.runtime.messages.open_work(bytes))).await?;
        Ok(opened.into_iter().filter_map(|it| if let WorkBody::Arrival(it) = it { Some(it) } else { None }).collect())
    }

    /// For a decision that may have had no cutoff.
    async fn close(&self, plan: &Plan, opening: &Opening, id: &BarrierId, decision: &Decision) -> Result<()> {
        // Before the run goes on, so that the losers' records are written while it is still open.
        self.runtime.halts.follow_branches(plan, opening, &decision.uncounted, Some(&left_out())).await?;
        self.go_on(plan, opening, id, decision).await
    }

    /// The barrier is removed last, so that whatever is cut short here is done again.
    async fn go_on(&self, plan: &Plan, opening: &Opening, id: &BarrierId, decision: &Decision) -> Result<()> {
        self.runtime.dispatcher.perform(plan, after_decision(plan, opening, decision)?).await?;
        Ok(self.runtime.bus.barriers.close(&id.to_string()).await?)
    }

    /// Rebuilds a barrier that the store has lost, from the journal.
    async fn restore(&self, id: &BarrierId) -> Result<()> {
        let Some(opening) = self.runtime.journal.read::<Opening>(&id.run, &Key::Opening(id.instance.clone())).await?
        else {
            // A graph's step can end before its dependant's barrier has been opened, so the opening may yet come.
            let is_open = self.runtime.journal.is_open(&id.run).await?;
            return if is_open { Ok(()) } else { Err(Error::Retired) };
        };
        let plan = self.runtime.registry.plan_of(&opening.token.run).await?;
        let every: Vec<u32> = (0..width(fork_at(&plan, &opening.token)?.0, &opening)).collect();
        let arrivals = self.runtime.halts.follow_branches(&plan, &opening, &every, None).await?;
        self.open(&plan, &opening, arrivals).await
    }

    /// Returns how many were due. One that fails falls due again when its lease ends.
    async fn attend_to_due(&self) -> Result<usize> {
        let bus = &self.runtime.bus;
        let now_ms = self.runtime.now_ms();
        let due = bus.barriers.lease_due(now_ms, now_ms + bus.lease().as_millis() as u64, DUE_AT_ONCE).await?;
        let attend = |id: String| async move {
            if let Err(error) = async { self.decide(&BarrierId::parse(&id)?).await }.await {
                tracing::warn!(barrier = id, "a barrier that is due must wait: {error}");
            }
            Ok(())
        };
        Ok(all(due.into_iter().map(attend)).await?.len())
    }
}
