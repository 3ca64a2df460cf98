//! One attempt of one step on this worker, and the ways in which code deep inside it can wait or stop.

use std::sync::{Arc, Mutex, MutexGuard};

use futures::channel::mpsc;
use quorate_agents::StandIn;
use quorate_flow::Attempt;
use quorate_plan::{Plan, Step};
use quorate_runtime::{Handled, Result, Slot};
use quorate_wire::{Ending, Error, Inheritance, Instance, Part, PolicyDecision, Status, Token, Usage, Verdict, WaitId};

use crate::Worker;

pub(crate) struct Job<'a> {
    pub worker: &'a Worker,
    pub plan: &'a Plan,
    pub token: &'a Token,
    pub step: &'a Step,
    pub instance: Instance,
    pub inheritance: Option<Box<Inheritance>>,
    pub stand_in: Option<Arc<dyn StandIn>>,
    pub slot: &'a Slot,
    pub interruptions: mpsc::UnboundedSender<Result<End>>,
    pub gathered: Mutex<Gathered>,
}

/// What the attempt has come by so far. An attempt that starts again gathers it anew, from its records.
#[derive(Default)]
pub(crate) struct Gathered {
    pub usage: Usage,
    pub policy: Vec<PolicyDecision>,
    pub stubbed: bool,
    /// The claim that it holds, and how many before it were lost.
    pub claim: Option<(u32, u32)>,
}

/// How work on a step came to its end.
pub(crate) enum End {
    Attempted(Box<Attempt>),
    /// Someone else stored its verdict.
    Settled(Box<Verdict>),
    /// It has nothing to do until the response comes.
    Waiting(WaitId),
    Overdue,
    HandedOver,
    Otherwise(Handled),
}

impl Job<'_> {
    pub fn gathered(&self) -> MutexGuard<'_, Gathered> {
        self.gathered.lock().expect("nothing panics while it holds the lock")
    }

    pub fn key(&self, part: Part, slot: impl std::fmt::Display) -> quorate_wire::Key {
        part.key(&self.instance, &quorate_wire::Slot::new(slot))
    }

    /// Counts a record's usage, unless an earlier attempt's verdict has.
    pub fn count(&self, usage: Usage, attempt: u32) {
        if attempt == self.token.attempt {
            self.gathered().usage += usage;
        }
    }

    /// Ends the work from wherever it has got to. It never returns.
    pub async fn interrupt<T>(&self, end: Result<End>) -> T {
        let _ = self.interruptions.unbounded_send(end);
        std::future::pending().await
    }

    pub async fn end_as<T>(&self, status: Status, error: Error) -> T {
        self.interrupt(Ok(End::Attempted(Box::new(Ending::of(status, [error]).into())))).await
    }

    /// For code whose callers know nothing of the broker.
    pub async fn or_interrupt<T>(&self, routine: impl Future<Output = Result<T>>) -> T {
        match routine.await {
            Ok(value) => value,
            Err(error) => self.interrupt(Err(error)).await,
        }
    }

    /// For waits in which nothing is being done. The slot goes to other queues, and a stopping worker does not wait.
    pub async fn wait<T>(&self, waiting: impl Future<Output = T>) -> T {
        let give_up = async {
            self.worker.stop.cancelled().await;
            // Long enough for what only had to ask, and need not wait.
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            self.interrupt(Ok(End::HandedOver)).await
        };
        tokio::select! {
            biased;
            value = self.slot.lend_while(waiting) => value,
            never = give_up => never,
        }
    }
}
