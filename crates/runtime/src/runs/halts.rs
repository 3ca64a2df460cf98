//! Ending work from outside: deadlines, the losers of a race, and cancellation.
//!
//! A halt competes for the very records that results do, so whatever was committed first stands.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use quorate_bus::Bus;
use quorate_flow::claims::usage_so_far;
use quorate_flow::{
    Attempt, Next, Slots, after_decision, after_verdict, branch, fork_at, halted_decision, judge, later_item,
    later_items, needs_cutoff, relays, start, step_at, verdict_key, width, with_uncounted,
};
use quorate_plan::{Action, BarrierRule, Gather, Plan};
use quorate_wire::{
    Admission, Arrival, Body, ChildCall, ChildOutcome, ClaimKind, Cutoff, Decision, Instance, ItemStart, Key, Message,
    Opening, Run, RunId, Start, Status, Stop, Token, Usage, Verdict,
};

use crate::{Archive, Dispatcher, Events, Journal, Messages, Registry, Result, Sending, all};

pub struct Halts {
    pub(crate) bus: Bus,
    pub(crate) archive: Arc<Archive>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) messages: Arc<Messages>,
    pub(crate) events: Arc<Events>,
    pub(crate) dispatcher: Arc<Dispatcher>,
}

impl Halts {
    /// Follows a token through the journal, to its arrival or its outcome. Where a record is missing it commits `halt`
    /// or, without one, stops and returns where the token waits.
    pub fn follow<'a>(
        &'a self,
        plan: &'a Plan,
        mut next: Next,
        halt: Option<&'a Attempt>,
    ) -> BoxFuture<'a, Result<Next>> {
        async move {
            loop {
                next = match (next, halt) {
                    // Nothing stops a compensation.
                    (Next::Step(token), Some(halt)) if token.failure.is_none() => {
                        let verdict = self.halt_step(plan, &token, halt).await?;
                        after_verdict(plan, token, &verdict)?
                    }
                    (Next::Step(token), _) => {
                        let verdict: Option<Verdict> =
                            self.journal.read(&token.run.id, &verdict_key(plan, &token)?).await?;
                        let Some(verdict) = verdict else { return Ok(Next::Step(token)) };
                        // Whoever halted the step may have died before its event, and nobody else may come this way.
                        if verdict.ending.status().is_halt() {
                            self.journal.confirm_kept(&token.run).await?;
                            self.events.send_event(&token.run, &step_at(plan, &token)?.1, &verdict).await?;
                        }
                        after_verdict(plan, token, &verdict)?
                    }
                    (Next::Fork(opening), _) => {
                        let key = Key::Decision(fork_at(plan, &opening.token)?.1);
                        let decision = match (self.journal.read(&opening.token.run.id, &key).await?, halt) {
                            (Some(decision), None) => decision,
                            // A decision of format 1 was committed before the branches that it left out were halted.
                            (Some(decision), Some(halt)) => self.halt_uncounted(plan, &opening, decision, halt).await?,
                            (None, Some(halt)) => self.halt_barrier(plan, &opening, halt).await?,
                            (None, None) => return Ok(Next::Fork(opening)),
                        };
                        after_decision(plan, &opening, &decision)?
                    }
                    (end, _) => return Ok(end),
                };
            }
        }
        .boxed()
    }

    /// Returns the attempt's stored verdict, which may be a result that came first.
    pub async fn halt_step(&self, plan: &Plan, token: &Token, halt: &Attempt) -> Result<Verdict> {
        let run = &token.run;
        let (step, instance) = step_at(plan, token)?;
        let key = verdict_key(plan, token)?;
        let verdict = match self.journal.read::<Verdict>(&run.id, &key).await? {
            Some(verdict) => {
                self.journal.confirm_kept(run).await?;
                verdict
            }
            None => {
                let now_ms = self.bus.now_ms();
                let attempt = match &step.action {
                    Action::Call(call) => self.with_child(halt.clone(), call, run, &instance).await?,
                    _ => Attempt { usage: self.fence(token, &instance).await?, ..halt.clone() },
                };
                self.journal.commit(run, &key, judge(plan, token, attempt, now_ms)?).await?.record
            }
        };
        if !verdict.ending.status().is_halt() {
            return Ok(verdict);
        }
        // A step that waits, or was never sent, has no worker to send its event.
        self.events.send_event(run, &instance, &verdict).await?;
        if matches!(step.action, Action::Call(_)) {
            self.cancel_child_of(run, instance).await?;
        } else {
            let signal = Message::bare(self.bus.subjects.halted(), self.bus.subjects.journal(&run.id, &key));
            self.bus.broker.broadcast(&signal).await?;
        }
        Ok(verdict)
    }

    /// Takes the attempt's next claim. A worker needs that one to begin the step or to call a model again, so what the
    /// claim before it says of the attempt's usage is final. Returns that usage.
    pub async fn fence(&self, token: &Token, step: &Instance) -> Result<Usage> {
        let now_ms = self.bus.now_ms();
        let mut fence = Start {
            kind: Some(ClaimKind::Fence.into()),
            at_ms: now_ms,
            held_until_ms: now_ms + self.bus.lease().as_millis() as u64,
            ..Start::default()
        };
        let mut claim = 0;
        if let Some(kept) = &token.first_claim {
            fence.usage = kept.usage;
            claim = 1;
        }
        loop {
            let key = Key::Start { step: step.clone(), attempt: token.attempt, claim };
            let committed = self.journal.create(&token.run.id, &key, fence.clone()).await?;
            if committed.won {
                return Ok(fence.usage.unwrap_or_default());
            }
            fence.usage = committed.record.usage;
            fence.lost = committed.record.lost;
            claim += 1;
        }
    }

    /// Adds the step's child, if it has started one, with what that has used.
    async fn with_child(
        &self,
        mut halt: Attempt,
        call: &quorate_plan::ChildWorkflow,
        run: &Run,
        step: &Instance,
    ) -> Result<Attempt> {
        let Some(made) = self.journal.read::<ChildCall>(&run.id, &Key::Call(step.clone())).await? else {
            return Ok(halt);
        };
        let status = Some(Status::Cancelled.into());
        halt.child = Some(ChildOutcome { workflow_id: call.workflow_id.clone(), run: made.child.clone(), status });
        let mut uncounted = vec![(run.id.clone(), made.child)];
        while let Some((parent, child)) = uncounted.pop() {
            let admission = self.journal.read::<Admission>(&child, &Key::Admission).await?;
            if !admission.and_then(|it| it.run.parent).is_some_and(|it| it.awaited && it.run == parent) {
                continue;
            }
            let Some(history) = self.journal.history(&child).await? else { continue };
            let (usage, open_children) = usage_so_far(&history.records);
            halt.usage += usage;
            uncounted.extend(open_children.into_iter().map(|grandchild| (child.clone(), grandchild)));
        }
        Ok(halt)
    }

    async fn halt_barrier(&self, plan: &Plan, opening: &Opening, halt: &Attempt) -> Result<Decision> {
        let (fork, barrier) = fork_at(plan, &opening.token)?;
        let mut proposal = halted_decision(fork, opening, halt.ending.clone(), self.bus.now_ms());
        if needs_cutoff(fork, width(fork, opening), &[]) {
            proposal = self.cut_off(plan, opening, proposal, halt).await?;
        }
        let decision = self.journal.commit(&opening.token.run, &Key::Decision(barrier), proposal).await?.record;
        self.messages.send_opening(plan, opening.clone(), Sending::Repair).await?;
        Ok(decision)
    }

    /// Fixes a barrier's result, and halts the branches that it leaves out. Returns the decision to commit.
    pub async fn cut_off(
        &self,
        plan: &Plan,
        opening: &Opening,
        proposal: Decision,
        halt: &Attempt,
    ) -> Result<Decision> {
        let key = Key::Cutoff(fork_at(plan, &opening.token)?.1);
        let decision =
            self.journal.commit(&opening.token.run, &key, Cutoff { decision: proposal }).await?.record.decision;
        let halted = self.follow_branches(plan, opening, &decision.uncounted, Some(halt)).await?;
        Ok(with_uncounted(decision, halted))
    }

    async fn halt_uncounted(
        &self,
        plan: &Plan,
        opening: &Opening,
        decision: Decision,
        halt: &Attempt,
    ) -> Result<Decision> {
        // A gather's predecessors are left to the coordinator, or a long chain would be followed in one deep recursion.
        if !matches!(fork_at(plan, &opening.token)?.0.rule, BarrierRule::Gather(_)) {
            self.follow_branches(plan, opening, &decision.uncounted, Some(halt)).await?;
        }
        Ok(decision)
    }

    /// Returns the arrivals of those among the branches, which are in order, that have ended.
    pub async fn follow_branches(
        &self,
        plan: &Plan,
        opening: &Opening,
        which: &[u32],
        halt: Option<&Attempt>,
    ) -> Result<Vec<Arrival>> {
        match &fork_at(plan, &opening.token)?.0.rule {
            BarrierRule::Gather(gather) => self.follow_sources(plan, opening, gather, which, halt).await,
            BarrierRule::Each(_) => self.follow_items(plan, opening, which, halt).await,
            _ => self.follow_each(plan, opening, which, halt).await,
        }
    }

    /// An item may start as soon as another has ended. So it goes on for as long as those that it follows free slots.
    async fn follow_items(
        &self,
        plan: &Plan,
        opening: &Opening,
        which: &[u32],
        halt: Option<&Attempt>,
    ) -> Result<Vec<Arrival>> {
        let fork = fork_at(plan, &opening.token)?.0;
        let mut slots = Slots::new(plan, fork, width(fork, opening), which);
        let mut arrivals = Vec::new();
        loop {
            let with_slots = slots.take_items();
            if with_slots.is_empty() {
                return Ok(arrivals);
            }
            let followed = self.follow_each(plan, opening, &with_slots, halt).await?;
            followed.iter().for_each(|arrival| slots.add(arrival));
            arrivals.extend(followed);
        }
    }

    async fn follow_each(
        &self,
        plan: &Plan,
        opening: &Opening,
        which: &[u32],
        halt: Option<&Attempt>,
    ) -> Result<Vec<Arrival>> {
        let arrivals = all(which.iter().map(|index| self.follow_branch(plan, opening, *index, halt))).await?;
        Ok(arrivals.into_iter().flatten().collect())
    }

    async fn follow_branch(
        &self,
        plan: &Plan,
        opening: &Opening,
        index: u32,
        halt: Option<&Attempt>,
    ) -> Result<Option<Arrival>> {
        let Some(start) = self.start_of(plan, opening, index, halt.is_some()).await? else { return Ok(None) };
        match self.follow(plan, start, halt).await? {
            Next::Arrive(arrival) => Ok(Some(arrival)),
            _ => Ok(None),
        }
    }

    /// `None` for an item that has not started. A halt starts it, or a coordinator could do so behind its back.
    async fn start_of(&self, plan: &Plan, opening: &Opening, index: u32, halts: bool) -> Result<Option<Next>> {
        let (fork, barrier) = fork_at(plan, &opening.token)?;
        if !later_items(fork, opening).contains(&index) {
            return Ok(Some(branch(plan, opening, index)?));
        }
        let Token { run, causation_id, .. } = &opening.token;
        let key = Key::Item(barrier, index);
        let mut start = self.journal.read(&run.id, &key).await?;
        if start.is_none() && halts {
            let proposal =
                ItemStart { at_ms: self.bus.now_ms(), causation_id: causation_id.clone(), ..ItemStart::default() };
            start = Some(self.journal.commit(run, &key, proposal).await?.record);
        }
        Ok(start.map(|start| later_item(plan, opening, index, &start)).transpose()?)
    }

    /// A gather halts only the predecessors that nothing else depends on. The graph still waits for their arrivals.
    async fn follow_sources(
        &self,
        plan: &Plan,
        opening: &Opening,
        gather: &Gather,
        which: &[u32],
        halt: Option<&Attempt>,
    ) -> Result<Vec<Arrival>> {
        let graph = plan.fork(gather.graph).ok_or(quorate_flow::Mismatch)?;
        let sources = which.iter().filter_map(|index| gather.sources.get(*index as usize)).copied();
        let sources: Vec<u32> =
            sources.filter(|it| halt.is_none() || graph.branches[*it as usize].feeds.len() == 1).collect();
        let run = &opening.token.run.id;
        let key = Key::Opening(Instance::new(&graph.id, &opening.token.frames));
        // A graph that was halted before it opened has no opening, and halts all its branches itself.
        let outer = if sources.is_empty() { None } else { self.journal.read::<Opening>(run, &key).await? };
        let Some(outer) = outer else { return Ok(Vec::new()) };
        let mut relayed = Vec::new();
        for arrival in self.follow_each(plan, &outer, &sources, halt).await? {
            relayed.extend(relays(plan, &arrival)?.into_iter().filter(|it| it.fork == opening.token.node));
            if halt.is_some() {
                // What was read may be a late write into a run that has left the journal.
                self.journal.confirm_kept(&opening.token.run).await?;
                self.dispatcher.perform(plan, Next::Arrive(arrival)).await?;
            }
        }
        Ok(relayed)
    }

    /// Ends a run, with its calls, retries, timers and children. Returns `false` if it is not open.
    pub fn cancel<'a>(&'a self, id: &'a RunId, reason: &'a str) -> BoxFuture<'a, Result<bool>> {
        async move {
            let Some(admission) = self.journal.admission(id).await? else { return Ok(false) };
            // A repeated trigger can leave an admission for a moment, under the id of a run that has ended.
            if self.journal.holds(id, &Key::Announcement).await? || self.archive.closure(id).await?.is_some() {
                return Ok(false);
            }
            // If this process ends now, the sweep finds the record and does the rest.
            let stop = Stop { reason: reason.to_owned(), at_ms: self.bus.now_ms() };
            let halt = Attempt::cancelled(&self.journal.commit(&admission.run, &Key::Stop, stop).await?.record.reason);
            let plan = self.registry.plan_of(&admission.run).await?;
            let end = self.follow(&plan, start(&plan, &admission)?, Some(&halt)).await?;
            let ending = match &end {
                Next::Step(token) => token.failure.as_ref(),
                Next::Finish(outcome) => Some(&outcome.ending),
                _ => None,
            };
            let came_too_late = ending.is_some_and(|ending| ending.status().has_result());
            if !came_too_late && plan.calls().any(|call| !call.awaited) {
                for (_, record) in self.journal.history(id).await?.map(|history| history.records).unwrap_or_default() {
                    if let Body::ChildCall(call) = record {
                        self.cancel_child(&call).await?;
                    }
                }
            }
            self.dispatcher.perform(&plan, end).await?;
            Ok(true)
        }
        .boxed()
    }

    pub async fn cancel_child_of(&self, run: &Run, step: Instance) -> Result<()> {
        match self.journal.read::<ChildCall>(&run.id, &Key::Call(step)).await? {
            Some(call) => self.cancel_child(&call).await,
            None => Ok(()),
        }
    }

    /// A child that was found by its idempotency key belongs to whoever started it, and is left alone.
    async fn cancel_child(&self, call: &ChildCall) -> Result<()> {
        let child = self.journal.read::<Admission>(&call.child, &Key::Admission).await?;
        if child.and_then(|child| child.run.parent).is_some_and(|parent| parent.run == call.token.run.id) {
            self.cancel(&call.child, "its parent no longer waits for it").await?;
        }
        Ok(())
    }

    /// The subjects of the verdicts of steps that are halted from now on. Some may be lost.
    pub async fn halted_steps(&self) -> Result<impl Stream<Item = Bytes> + use<>> {
        Ok(self.bus.broker.subscribe(&self.bus.subjects.halted()).await?.map(|signal| signal.message.body))
    }
}
