//! The life of one delivery: from the queue to a stored verdict.

use std::time::Duration;

use quorate_bus::Delivery;
use quorate_flow::{Attempt, deadline_ms, fingerprint, refusal_to_write, step_at, verdict_key};
use quorate_plan::{Action, Plan, Step};
use quorate_runtime::{Error, Handled, Handler, Result, Sending, Slot};
use quorate_wire::{Inheritance, Instance, Key, Ready, Token, Verdict, WorkBody};
use tokio_util::sync::CancellationToken;

use crate::Worker;
use crate::claim::Claim;

/// For a step whose workflow is paused, or whose key has a long line. The delay grows with its wait, so that a large
/// backlog does not keep the queue busy, and differs between steps, so that they do not come back together.
fn put_back(token: &Token, now_ms: u64) -> Handled {
    let delay_ms = (now_ms.saturating_sub(token.reached_at_ms) / 10).clamp(500, 15_000);
    Handled::Later(Duration::from_millis(delay_ms + uuid::Uuid::new_v4().as_u64_pair().1 % delay_ms))
}

/// One attempt of one step, on this worker.
pub(crate) struct Job<'a> {
    pub worker: &'a Worker,
    pub plan: &'a Plan,
    pub token: &'a Token,
    pub step: &'a Step,
    pub instance: Instance,
    slot: &'a Slot,
    hand_over: CancellationToken,
}

/// How work on a step came to its end.
enum End {
    Attempted(Box<Attempt>),
    /// Someone else stored its verdict.
    Settled(Box<Verdict>),
    Overdue,
    HandedOver,
    Otherwise(Handled),
}

impl Handler for Worker {
    async fn handle(&self, delivery: &Delivery, slot: &Slot) -> Result<Handled> {
        let runtime = &self.runtime;
        let WorkBody::Ready(Ready { token, resume, due_at_ms }) = runtime.receive(&delivery.message).await? else {
            return Err(Error::malformed("it is no step"));
        };
        let plan = runtime.plan_of(&token.run).await?;
        if let Some(due_at_ms) = due_at_ms {
            if let Some(wait_ms @ 1..) = due_at_ms.checked_sub(runtime.now_ms()) {
                return Ok(Handled::Later(Duration::from_millis(wait_ms)));
            }
            runtime.enqueue(&plan, token, if resume { Sending::Resume } else { Sending::Usual }).await?;
            return Ok(Handled::Done);
        }
        if self.catalog.borrow().get(&token.run.workflow_id).is_some_and(|entry| entry.paused) {
            return Ok(put_back(&token, runtime.now_ms()));
        }
        let (step, instance) = step_at(&plan, &token)?;
        let job = Job {
            worker: self,
            plan: &plan,
            token: &token,
            step,
            instance,
            slot,
            hand_over: self.drain_over.child_token(),
        };
        match job.work(&delivery.position, resume).await? {
            End::Attempted(attempt) => runtime.conclude(&plan, token, *attempt).await?,
            End::Settled(verdict) => runtime.go_on(&plan, token, &verdict).await?,
            End::Overdue => {
                let verdict = runtime.halt_step(&plan, &token, &Attempt::timed_out()).await?;
                runtime.go_on(&plan, token, &verdict).await?;
            }
            End::HandedOver => runtime.enqueue(&plan, token, Sending::Resume).await?,
            End::Otherwise(handled) => return Ok(handled),
        }
        Ok(Handled::Done)
    }
}

impl Job<'_> {
    async fn work(&self, position: &str, resume: bool) -> Result<End> {
        let (runtime, key) = (&self.worker.runtime, verdict_key(self.plan, self.token)?);
        let deadline_ms = deadline_ms(self.step, self.token);
        if deadline_ms.is_some_and(|deadline| deadline <= runtime.now_ms()) {
            return Ok(End::Overdue);
        }
        let inheritance = self.inheritance().await?;
        if let Some(attempt) = inheritance.as_ref().and_then(|inheritance| self.inherit(inheritance)) {
            return Ok(End::Attempted(attempt.into()));
        }
        if let Action::Call(call) = &self.step.action {
            let attempt = self.call(call, inheritance, resume).await?;
            return Ok(attempt.map_or(End::Otherwise(Handled::Done), |attempt| End::Attempted(attempt.into())));
        }
        // Begun before the claim, so that a halt which follows the claim is heard.
        let watch = self.worker.halts.watch(&self.token.run.id, &key);
        let overdue = async {
            match deadline_ms {
                Some(deadline) => runtime.bus.clock.sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            end = self.claim_and_execute(position, resume) => end,
            verdict = watch.verdict() => Ok(End::Settled(verdict?.into())),
            () = overdue => Ok(End::Overdue),
            () = self.hand_over.cancelled() => Ok(End::HandedOver),
        }
    }

    async fn claim_and_execute(&self, position: &str, resume: bool) -> Result<End> {
        let mut _place = None;
        if let Some((key, limit)) = self.token.run.concurrency_key.as_ref().zip(self.plan.concurrency.as_ref()) {
            let Some(line) = self.worker.limits.join_short_line(&format!("key:{key}"), limit.limit.get()) else {
                return Ok(End::Otherwise(put_back(self.token, self.worker.runtime.now_ms())));
            };
            _place = Some(self.wait(line.place()).await);
        }
        Ok(match self.claim(position, resume).await? {
            Claim::Won => End::Attempted(match refusal_to_write(self.step, self.token) {
                Some(refusal) => Attempt::failed(refusal).into(),
                None => self.execute().await?.into(),
            }),
            Claim::Settled(verdict) => End::Settled(verdict),
            Claim::Held => End::Otherwise(Handled::Done),
            Claim::GivenUp(error) => End::Attempted(Attempt::failed(error).into()),
        })
    }

    /// For waits in which nothing is being done. The slot goes to other queues, and a stopping worker does not wait.
    pub async fn wait<T>(&self, waiting: impl Future<Output = T>) -> T {
        let give_up = async {
            self.worker.stop.cancelled().await;
            self.hand_over.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            value = self.slot.lend_while(waiting) => value,
            never = give_up => never,
        }
    }

    async fn inheritance(&self) -> Result<Option<Inheritance>> {
        match self.token.run.replay_of {
            Some(_) => self.worker.runtime.read(&self.token.run.id, &Key::Inheritance(self.instance.clone())).await,
            None => Ok(None),
        }
    }

    /// The earlier run's result, if the step would be asked the very same thing.
    fn inherit(&self, Inheritance { from, verdict }: &Inheritance) -> Option<Attempt> {
        // A draft's stubbed answer is no result for a release.
        let earlier = verdict.fingerprint.as_ref().filter(|_| !(verdict.stubbed && self.token.run.released))?;
        if *earlier != fingerprint(self.step, self.token) {
            let message =
                format!("the run {from} made this write with other data, and a replay does not alter a write");
            return self
                .step
                .published_subject()
                .map(|_| Attempt::failed(quorate_wire::Error::fatal("EFFECT_COMPLETED", message)));
        }
        Some(Attempt {
            stubbed: verdict.stubbed,
            model: verdict.model.clone(),
            child: verdict.child.clone(),
            inherited_from: Some(from.clone()),
            ..verdict.ending.clone().into()
        })
    }
}
