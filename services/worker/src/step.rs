//! The life of one delivery: from the queue to a stored verdict.
//!
//! A future is as large as its largest branch, and is copied as it is passed on. So the branches on a step's way are
//! boxed, and a step that waits for a model holds only what it is using.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use quorate_bus::Delivery;
use quorate_flow::{Attempt, deadline_ms, fingerprint, refusal_to_write, step_at, verdict_key};
use quorate_plan::{Action, Plan};
use quorate_runtime::{Error, Handled, Handler, Result, Sending, Slot};
use quorate_wire::{Inheritance, Instance, Key, Part, Ready, Run, Token, Verdict, WorkBody};

use crate::Worker;
use crate::claim::Claim;
use crate::job::{End, Job};

/// For a step whose workflow is paused, or whose key has a long line. The delay grows with its wait, so that a large
/// backlog does not keep the queue busy, and differs between steps, so that they do not come back together.
fn put_back(token: &Token, now_ms: u64) -> Handled {
    let delay_ms = (now_ms.saturating_sub(token.reached_at_ms) / 10).clamp(500, 15_000);
    let spread = BuildHasherDefault::<DefaultHasher>::new().hash_one((&token.run.id, token.node, now_ms));
    Handled::Later(Duration::from_millis(delay_ms + spread % delay_ms))
}

impl Handler for Worker {
    async fn handle(&self, delivery: &Delivery, slot: &Slot) -> Result<Handled> {
        let runtime = &self.runtime;
        let WorkBody::Ready(Ready { token, resume, due_at_ms }) = Box::pin(runtime.receive(&delivery.message)).await?
        else {
            return Err(Error::malformed("it is no step"));
        };
        let plan = runtime.plan_of(&token.run).await?;
        if let Some(due_at_ms) = due_at_ms {
            if let Some(wait_ms @ 1..) = due_at_ms.checked_sub(runtime.now_ms()) {
                return Ok(Handled::Later(Duration::from_millis(wait_ms)));
            }
            // A step that has waited was in its queue before, under the same id.
            Box::pin(runtime.enqueue(&plan, token, if resume { Sending::Resume } else { Sending::Repair })).await?;
            return Ok(Handled::Done);
        }
        if self.catalog.borrow().get(&token.run.workflow_id).is_some_and(|entry| entry.paused) {
            return Ok(put_back(&token, runtime.now_ms()));
        }
        let (run, (step, instance), key) = (token.run.clone(), step_at(&plan, &token)?, verdict_key(&plan, &token)?);
        let handled = Box::pin(self.take_step(&plan, token, resume, &delivery.position, slot)).await;
        if matches!(handled, Err(Error::Retired)) && step.agent().is_some() {
            Box::pin(self.send_owed_event(&run, &instance, &key)).await?;
        }
        handled
    }
}

impl Worker {
    /// The sweep may have finished the run from a verdict whose writer died before it sent the step's event.
    async fn send_owed_event(&self, run: &Run, step: &Instance, key: &Key) -> Result<()> {
        let (verdict, bus) = (self.runtime.recollect::<Verdict>(&run.id, key).await?, &self.runtime.bus);
        if let Some(event) = verdict.and_then(|verdict| verdict.event(&bus.subjects, run, step)) {
            bus.broker.append(&event).await?;
        }
        Ok(())
    }

    async fn take_step(
        &self,
        plan: &Arc<Plan>,
        token: Token,
        resume: bool,
        position: &str,
        slot: &Slot,
    ) -> Result<Handled> {
        let runtime = &self.runtime;
        let ((step, instance), (interruptions, mut interrupted)) =
            (step_at(plan, &token)?, futures::channel::mpsc::unbounded());
        let inheritance = match token.run.replay_of {
            Some(_) => Box::pin(runtime.read(&token.run.id, &Key::Inheritance(instance.clone()))).await?.map(Box::new),
            None => None,
        };
        let job = Job {
            worker: self,
            plan,
            token: &token,
            step,
            instance,
            inheritance,
            stand_in: self.options.stand_in.as_ref().map(|make| make(plan, &token)),
            slot,
            interruptions,
            gathered: Default::default(),
        };
        let end = tokio::select! {
            biased;
            end = Box::pin(job.work(position, resume)) => end?,
            Some(end) = interrupted.next() => end?,
        };
        let gathered = std::mem::take(&mut *job.gathered());
        match end {
            End::Attempted(mut attempt) => {
                attempt.usage += gathered.usage;
                attempt.stubbed |= gathered.stubbed;
                attempt.policy.extend(gathered.policy);
                Box::pin(runtime.conclude(plan, token, *attempt)).await?
            }
            End::Settled(verdict) => {
                // What was read may be a late write into a run that has left the journal.
                Box::pin(runtime.confirm_kept(&token.run)).await?;
                Box::pin(runtime.go_on(plan, token, &verdict)).await?
            }
            End::Waiting(id) => {
                Box::pin(job.give_up_claim(gathered.claim)).await?;
                // The message of a response that came while the claim was held has been dropped.
                if runtime.holds(&id.run, &id.key(Part::Response)).await? {
                    Box::pin(runtime.wake(token)).await?;
                }
            }
            End::Overdue => {
                let verdict = Box::pin(runtime.halt_step(plan, &token, &Attempt::timed_out())).await?;
                Box::pin(runtime.go_on(plan, token, &verdict)).await?;
            }
            End::HandedOver => Box::pin(runtime.enqueue(plan, token, Sending::Resume)).await?,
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
        if let Some(inheritance) = &self.inheritance
            && let Some(attempt) = Box::pin(self.inherit(inheritance)).await?
        {
            return Ok(End::Attempted(attempt.into()));
        }
        if let Action::Call(call) = &self.step.action {
            let attempt = Box::pin(self.call(call, resume)).await?;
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
            () = self.worker.drain_over.cancelled() => Ok(End::HandedOver),
        }
    }

    async fn claim_and_execute(&self, position: &str, resume: bool) -> Result<End> {
        let run = &self.token.run;
        let of_key = run
            .concurrency_key
            .as_ref()
            .zip(self.plan.concurrency.as_ref())
            .map(|(key, it)| (format!("key:{key}"), it.limit.get()));
        let mut places = Vec::new();
        // Every step takes them in the same order, so none holds what another needs first.
        for (name, limit) in
            of_key.into_iter().chain(run.parallelism.iter().map(|it| (format!("run:{}", it.owner), it.limit)))
        {
            let Some(line) = self.worker.limits.join_short_line(&name, limit) else {
                return Ok(End::Otherwise(put_back(self.token, self.worker.runtime.now_ms())));
            };
            places.push(Box::pin(self.wait(line.place())).await);
        }
        Ok(match Box::pin(self.claim(position, resume)).await? {
            Claim::Won => End::Attempted(match refusal_to_write(self.step, self.token) {
                Some(refusal) => Attempt::failed(refusal).into(),
                None => Box::pin(self.execute_or_reuse()).await?.into(),
            }),
            Claim::Settled(verdict) => End::Settled(verdict),
            Claim::Held => End::Otherwise(Handled::Done),
            Claim::GivenUp(error) => End::Attempted(Attempt::failed(error).into()),
        })
    }

    /// The earlier run's result, if the step would be asked the very same thing.
    async fn inherit(&self, Inheritance { from, verdict, effects }: &Inheritance) -> Result<Option<Attempt>> {
        // A draft's stubbed answer is no result for a release.
        let Some(earlier) = verdict.fingerprint.as_ref().filter(|_| !(verdict.stubbed && self.token.run.released))
        else {
            return Ok(None);
        };
        if *earlier != fingerprint(self.step, self.token) {
            return Ok(self.step.published_subject().map(|_| Attempt::failed(crate::effect::would_alter(from))));
        }
        for effect in effects {
            self.worker.runtime.adopt_effect(&self.token.run.id, &self.instance, &effect.hop, from, effect).await?;
        }
        Ok(Some(Attempt {
            stubbed: verdict.stubbed,
            model: verdict.model.clone(),
            child: verdict.child.clone(),
            policy: verdict.policy.clone(),
            inherited_from: Some(from.clone()),
            ..verdict.ending.clone().into()
        }))
    }
}
