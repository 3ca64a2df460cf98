//! The life of one delivery: from the queue to a stored verdict, and on from there.
//!
//! A future is as large as its largest branch, and is copied as it is passed on. So the branches on a step's way are
//! boxed, and a step that waits for a model holds only what it is using.

mod claims;
mod context;
mod execute;
mod halts;
mod stop;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use quorate_bus::Delivery;
use quorate_flow::{Attempt, after_verdict, step_at, verdict_key};
use quorate_plan::Plan;
use quorate_runtime::{Error, Handled, Handler, Result, Seat, Sending};
use quorate_wire::{Code, Part, Ready, Token, Unreadable, Verdict, WorkBody};
use tokio::runtime::{Handle, RuntimeFlavor};

pub(crate) use self::claims::Claims;
pub(crate) use self::context::Context;
use self::execute::Execution;
pub(crate) use self::halts::HaltListener;
pub(crate) use self::stop::Stop;
use crate::Worker;
use crate::cache::Cache;
use crate::models::AgentMemory;

/// Expressions, templates and schemas can keep a thread busy for long over this much data.
const HEAVY_BYTES: usize = 64 << 10;

/// For a step whose workflow is paused, or whose key has a long line. The delay grows with its wait, so that a large
/// backlog does not keep the queue busy, and differs between steps, so that they do not come back together.
fn delay_of(token: &Token, now_ms: u64) -> Duration {
    let delay_ms = (now_ms.saturating_sub(token.reached_at_ms) / 10).clamp(500, 15_000);
    let spread = BuildHasherDefault::<DefaultHasher>::new().hash_one((&token.run.id, token.node, now_ms));
    Duration::from_millis(delay_ms + spread % delay_ms)
}

/// While `work` computes, its thread's other tasks move to another, so heartbeats, timeouts and probes go on.
async fn apart<T>(mut work: impl Future<Output = T> + Unpin) -> T {
    if Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread {
        return work.await;
    }
    std::future::poll_fn(|waker| tokio::task::block_in_place(|| work.poll_unpin(waker))).await
}

fn internal_error(reason: &str) -> Stop {
    Stop::failed(quorate_wire::Error::fatal(Code::Internal, format!("the worker could not do the step: {reason}")))
}

impl Handler for Worker {
    async fn handle(&self, delivery: &Delivery, seat: &Seat) -> Result<Handled> {
        let runtime = &self.runtime;
        let WorkBody::Ready(Ready { token, resume, due_at_ms }) =
            Box::pin(runtime.messages.receive(&delivery.message)).await?
        else {
            return Err(Error::malformed("it is no step"));
        };
        let plan = runtime.registry.plan_of(&token.run).await?;
        if let Some(due_at_ms) = due_at_ms {
            if let Some(wait_ms @ 1..) = due_at_ms.checked_sub(runtime.now_ms()) {
                return Ok(Handled::Later(Duration::from_millis(wait_ms)));
            }
            // A step that has waited was in its queue before, under the same id.
            Box::pin(runtime.messages.enqueue(&plan, token, if resume { Sending::Resume } else { Sending::Repair }))
                .await?;
            return Ok(Handled::Done);
        }
        if self.catalog.borrow().get(&token.run.workflow_id).is_some_and(|entry| entry.paused) {
            return Ok(Handled::Later(delay_of(&token, runtime.now_ms())));
        }
        let is_heavy = token.scope.values().map(|data| data.json().len()).sum::<usize>() > HEAVY_BYTES;
        let taking = Box::pin(self.take_step(&plan, &token, resume, &delivery.position, seat));
        if is_heavy { apart(taking).await } else { taking.await }
    }
}

impl Worker {
    async fn take_step(
        &self,
        plan: &Arc<Plan>,
        token: &Token,
        resumes: bool,
        position: &str,
        seat: &Seat,
    ) -> Result<Handled> {
        let (step, instance) = step_at(plan, token)?;
        let context = Context {
            runtime: &self.runtime,
            plan,
            token,
            step,
            instance,
            stand_in: self.options.stand_in.as_ref().map(|make| make(plan, token)),
            stubs: &self.options.stubs,
            seat,
            stopping: &self.stop,
            progress: Default::default(),
            spending: Default::default(),
        };
        let claims = Claims::new(&context, position);
        let execution = Execution { worker: self, context: &context, claims: &claims };
        // What would go wrong on every delivery fails the step. As a dead letter, it would be sent again by the sweep.
        let stop = match AssertUnwindSafe(Box::pin(execution.attempt(resumes))).catch_unwind().await {
            Ok(Ok(attempt)) => Stop::Ended(attempt.into()),
            Ok(Err(Stop::Broken(Error::Unreadable(Unreadable::Malformed(reason))))) => internal_error(&reason),
            Ok(Err(stop)) => stop,
            Err(_) => internal_error("it ended in a panic"),
        };
        let handled = Box::pin(self.conclude(&context, &claims, stop)).await;
        if matches!(handled, Err(Error::Retired)) && step.agent().is_some() {
            Box::pin(self.settle_debts(&context)).await?;
        }
        handled
    }

    async fn conclude(&self, context: &Context<'_>, claims: &Claims<'_>, stop: Stop) -> Result<Handled> {
        let Context { runtime, plan, token, .. } = *context;
        match stop {
            Stop::Ended(mut attempt) => {
                let ended_at_ms = runtime.now_ms();
                claims.count_calls_of_successors().await?;
                let progress = std::mem::take(&mut *context.progress());
                attempt.usage += progress.usage_by_now();
                attempt.stubbed |= progress.stubbed;
                attempt.policy.extend(progress.policy);
                attempt.embedding = progress.embedding;
                let verdict = runtime.dispatcher.commit_verdict(plan, token, *attempt, ended_at_ms).await?;
                // Later runs must see only the answer that was stored, which may be another worker's.
                AgentMemory::new(context).remember(&verdict).await?;
                Cache::new(context, &self.options.models).store(&verdict).await;
                runtime.dispatcher.go_on(plan, token.clone(), &verdict).await?;
            }
            Stop::Settled(verdict) => {
                // What was read may be a late write into a run that has left the journal.
                runtime.journal.confirm_kept(&token.run).await?;
                Box::pin(AgentMemory::new(context).remember_unless_known(&verdict)).await?;
                Box::pin(runtime.dispatcher.go_on(plan, token.clone(), &verdict)).await?;
            }
            Stop::Halted(verdict) => {
                runtime.journal.confirm_kept(&token.run).await?;
                runtime.dispatcher.perform(plan, after_verdict(plan, token.clone(), &verdict)?).await?;
            }
            Stop::Overdue => {
                let verdict = Box::pin(runtime.halts.halt_step(plan, token, &Attempt::timed_out())).await?;
                let is_halted = verdict.ending.status().is_halt();
                let stop = if is_halted { Stop::Halted(verdict.into()) } else { Stop::Settled(verdict.into()) };
                return Box::pin(self.conclude(context, claims, stop)).await;
            }
            Stop::Waiting(id) => {
                if !Box::pin(claims.release()).await? {
                    return Ok(Handled::Later(claims::AFTER_A_FENCE));
                }
                // The message of a response that came while the claim was held has been dropped.
                if runtime.journal.holds(&id.run, &id.key(Part::Response)).await? {
                    Box::pin(runtime.waits.wake(token.clone())).await?;
                }
            }
            Stop::HandedOver(queue) => {
                Box::pin(claims.release()).await?;
                let queue = queue.as_ref().unwrap_or(&context.step.queue);
                Box::pin(runtime.messages.enqueue_on(queue, plan, token.clone(), Sending::Resume)).await?;
            }
            Stop::Later(delay) => return Ok(Handled::Later(delay)),
            Stop::Superfluous => {}
            Stop::Broken(error) => return Err(error),
        }
        Ok(Handled::Done)
    }

    /// The sweep may have finished the run from a verdict whose writer died before it sent the step's event.
    async fn settle_debts(&self, context: &Context<'_>) -> Result<()> {
        let key = verdict_key(context.plan, context.token)?;
        let Some(verdict) = self.runtime.journal.read_archived::<Verdict>(&context.run().id, &key).await? else {
            return Ok(());
        };
        let memory = AgentMemory::new(context);
        if memory.outlives_run() {
            memory.remember_unless_known(&verdict).await?;
        }
        self.runtime.events.send_event(context.run(), &context.instance, &verdict).await
    }
}
