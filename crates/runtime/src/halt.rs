//! Ending work from outside: deadlines, the losers of a race, and cancellation.
//!
//! A halt competes for the very records that results do, so whatever was committed first stands.

use futures::FutureExt;
use futures::future::BoxFuture;
use quorate_flow::{
    Attempt, Next, after_decision, after_verdict, branch, fork_at, halted_decision, judge, next_in_lane, relays, start,
    step_at, verdict_key,
};
use quorate_plan::{Action, BarrierRule, Gather, Plan};
use quorate_wire::{
    Admission, Arrival, Body, Call, ChildOutcome, Decision, Instance, Key, Message, Opening, Run, RunId, Start, Status,
    Stop, Token, Verdict,
};

use crate::{Result, Runtime, Sending, all};

impl Runtime {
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
                    (Next::Step(token), _) => match self.read(&token.run.id, &verdict_key(plan, &token)?).await? {
                        Some(verdict) => after_verdict(plan, token, &verdict)?,
                        None => return Ok(Next::Step(token)),
                    },
                    (Next::Fork(opening), _) => {
                        let key = Key::Decision(fork_at(plan, &opening.token)?.1);
                        let decision = match (self.read(&opening.token.run.id, &key).await?, halt) {
                            (Some(decision), None) => decision,
                            // Whoever committed it may have died before halting the branches that it left out.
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

    /// Returns the attempt's stored verdict, which may be a result that came first. The step's own outcome event is left
    /// to whoever holds its message.
    pub async fn halt_step(&self, plan: &Plan, token: &Token, halt: &Attempt) -> Result<Verdict> {
        let (run, key, (step, instance)) = (&token.run, verdict_key(plan, token)?, step_at(plan, token)?);
        let mut proposal = judge(plan, token, halt.clone(), self.now_ms())?;
        if let Action::Call(call) = &step.action {
            proposal.child = self.read(&run.id, &Key::Call(instance.clone())).await?.map(|made: Call| ChildOutcome {
                workflow_id: call.workflow_id.clone(),
                run: made.child,
                status: Some(Status::Cancelled.into()),
            });
        }
        let verdict = self.commit(run, &key, proposal).await?.record;
        if !matches!(verdict.ending.status(), Status::Cancelled | Status::Timeout) {
            return Ok(verdict);
        }
        // A worker that wins the first claim does not look for a verdict. So either it must lose, or it must be told.
        let claim = Key::Start { step: instance.clone(), attempt: token.attempt, claim: 0 };
        if !self.create(&run.id, &claim, Start { at_ms: self.now_ms(), ..Start::default() }).await?.won {
            let signal = Message::bare(self.bus.subjects.halted(), self.bus.subjects.journal(&run.id, &key));
            self.bus.broker.broadcast(&signal).await?;
        }
        if matches!(step.action, Action::Call(_)) {
            self.cancel_child_of(run, instance).await?;
        }
        Ok(verdict)
    }

    async fn halt_barrier(&self, plan: &Plan, opening: &Opening, halt: &Attempt) -> Result<Decision> {
        let (fork, barrier) = fork_at(plan, &opening.token)?;
        let proposal = halted_decision(fork, opening, halt.ending.clone(), self.now_ms());
        let decision = self.commit(&opening.token.run, &Key::Decision(barrier), proposal).await?.record;
        let decision = self.halt_uncounted(plan, opening, decision, halt).await?;
        self.send_opening(plan, opening.clone(), Sending::Repair).await?;
        Ok(decision)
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
        let lanes: std::collections::BTreeSet<u32> = match &fork_at(plan, &opening.token)?.0.rule {
            BarrierRule::Gather(gather) => return self.follow_sources(plan, opening, gather, which, halt).await,
            BarrierRule::Each(each) => which.iter().map(|item| item % each.at_once).collect(),
            _ => which.iter().copied().collect(),
        };
        let arrivals = all(lanes.into_iter().map(|first| self.follow_lane(plan, opening, first, halt))).await?;
        Ok(arrivals.into_iter().flatten().filter(|arrival| which.binary_search(&arrival.branch).is_ok()).collect())
    }

    async fn follow_lane(
        &self,
        plan: &Plan,
        opening: &Opening,
        first: u32,
        halt: Option<&Attempt>,
    ) -> Result<Vec<Arrival>> {
        let (mut next, mut arrivals) = (Some(branch(plan, opening, first)?), Vec::new());
        while let Some(start) = next
            && let Next::Arrive(arrival) = self.follow(plan, start, halt).await?
        {
            next = next_in_lane(plan, opening, &arrival)?;
            arrivals.push(arrival);
        }
        Ok(arrivals)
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
        let sources = which.iter().filter_map(|place| gather.sources.get(*place as usize)).copied();
        let sources: Vec<u32> =
            sources.filter(|it| halt.is_none() || graph.branches[*it as usize].feeds.len() == 1).collect();
        let (run, key) = (&opening.token.run.id, Key::Opening(Instance::new(&graph.id, &opening.token.frames)));
        // A graph that was halted before it opened has no opening, and halts all its branches itself.
        let outer = if sources.is_empty() { None } else { self.read::<Opening>(run, &key).await? };
        let Some(outer) = outer else { return Ok(Vec::new()) };
        let mut relayed = Vec::new();
        for arrival in
            all(sources.into_iter().map(|it| self.follow_lane(plan, &outer, it, halt))).await?.into_iter().flatten()
        {
            relayed.extend(relays(plan, &arrival)?.into_iter().filter(|it| it.fork == opening.token.node));
            if halt.is_some() {
                // What was read may be a late write into a run that has left the journal.
                self.confirm_kept(&opening.token.run).await?;
                self.perform(plan, Next::Arrive(arrival)).await?;
            }
        }
        Ok(relayed)
    }

    /// Ends a run, with its calls, retries, timers and children. Returns `false` if it is not open.
    pub fn cancel<'a>(&'a self, id: &'a RunId, reason: &'a str) -> BoxFuture<'a, Result<bool>> {
        async move {
            let Some(admission) = self.read::<Admission>(id, &Key::Admission).await? else { return Ok(false) };
            // A repeated trigger can leave an admission for a moment, under the id of a run that has ended.
            if self.holds(id, &Key::Announcement).await? || self.closure(id).await?.is_some() {
                return Ok(false);
            }
            // If this process ends now, the sweep finds the record and does the rest.
            let stop = Stop { reason: reason.to_owned(), at_ms: self.now_ms() };
            let halt = Attempt::cancelled(&self.commit(&admission.run, &Key::Stop, stop).await?.record.reason);
            let plan = self.plan_of(&admission.run).await?;
            let end = self.follow(&plan, start(&plan, &admission)?, Some(&halt)).await?;
            if plan.calls().any(|call| !call.awaited) {
                for (_, record) in self.history(id).await?.map(|history| history.records).unwrap_or_default() {
                    if let Body::Call(call) = record {
                        self.cancel_child(&call).await?;
                    }
                }
            }
            self.perform(&plan, end).await?;
            Ok(true)
        }
        .boxed()
    }

    pub async fn cancel_child_of(&self, run: &Run, step: Instance) -> Result<()> {
        match self.read::<Call>(&run.id, &Key::Call(step)).await? {
            Some(call) => self.cancel_child(&call).await,
            None => Ok(()),
        }
    }

    /// A child that was found by its idempotency key belongs to whoever started it, and is left alone.
    async fn cancel_child(&self, call: &Call) -> Result<()> {
        let child = self.read::<Admission>(&call.child, &Key::Admission).await?;
        if child.and_then(|child| child.run.parent).is_some_and(|parent| parent.run == call.token.run.id) {
            self.cancel(&call.child, "its parent no longer waits for it").await?;
        }
        Ok(())
    }
}
