//! The worker: it takes a ready step, executes it, commits the result and emits what follows. It keeps no state of
//! any run.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod batches;
mod budgets;
mod cache;
mod children;
mod conversation;
mod gates;
mod limits;
mod models;
mod presence;
mod questions;
mod queues;
mod replay;
mod step;
mod tools;
mod waits;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use quorate_agents::{BatchProvider, Models, StandIn, Stubs, Tools};
use quorate_plan::Plan;
use quorate_runtime::{Catalog, Intake, Runtime, persist};
use quorate_wire::Token;
use tokio_util::sync::CancellationToken;

/// Timers are only passed on, so this bounds no real work.
const TIMERS_AT_ONCE: usize = 128;

pub type MakeStandIn = dyn Fn(&Arc<Plan>, &Token) -> Arc<dyn StandIn> + Send + Sync;

pub struct Options {
    /// The most steps that run at once.
    pub concurrency: usize,
    /// Empty means all.
    pub queues: BTreeSet<String>,
    pub models: Models,
    pub tools: Arc<Tools>,
    /// Where jobs can reach a gateway with their replies.
    pub callback_url: Option<String>,
    /// They answer for drafts only.
    pub stubs: Stubs,
    /// How long running steps get to finish after `stop`, before they are handed to another worker.
    pub drain: Duration,
    /// Whether to wait out a provider's outage. Someone who is waiting at a terminal would rather see the error.
    pub holds_outages: bool,
    /// The machine that it says it is on, in a fleet.
    pub host: Option<String>,
    /// In a simulation, makes what answers for the models and tools of each delivery.
    pub stand_in: Option<Box<MakeStandIn>>,
    pub batch_provider: Box<dyn BatchProvider>,
}

struct Worker {
    runtime: Runtime,
    options: Options,
    catalog: Catalog,
    halts: step::HaltListener,
    limits: limits::Limits,
    breakers: models::Breakers,
    stop: CancellationToken,
    drain_over: CancellationToken,
    /// Calls to tools that write. They outlive their steps.
    writes: tokio_util::task::TaskTracker,
}

/// Returns after `stop`, once every step that it took is finished or handed over.
pub fn serve(runtime: Runtime, options: Options, stop: CancellationToken) -> BoxFuture<'static, ()> {
    Box::pin(take_steps(runtime, options, stop))
}

async fn take_steps(runtime: Runtime, options: Options, stop: CancellationToken) {
    options.tools.load_functions();
    let start = async {
        (
            runtime.registry.catalog().await,
            persist("listening for halts", || step::HaltListener::listen(&runtime)).await,
        )
    };
    let Some((catalog, halts)) = stop.run_until_cancelled(start).await else { return };
    let steps = Intake::new(&runtime, options.concurrency);
    let timers = Intake::new(&runtime, TIMERS_AT_ONCE);
    let worker = Arc::new(Worker {
        limits: limits::Limits::new(&runtime),
        breakers: models::Breakers::default(),
        drain_over: CancellationToken::new(),
        writes: Default::default(),
        runtime,
        options,
        catalog,
        halts,
        stop,
    });
    let present = async {
        if let Some(host) = &worker.options.host {
            persist("listening for roll calls", || worker.answer_roll_calls(host, &steps)).await;
        }
    };
    let gathering = Box::pin(batches::gather(&worker.runtime, &worker.options.models, &*worker.options.batch_provider));
    let serving = futures::future::join3(queues::follow(&worker, &steps, &timers), present, gathering);
    worker.stop.run_until_cancelled(serving).await;
    if tokio::time::timeout(worker.options.drain, steps.drained()).await.is_err() {
        worker.drain_over.cancel();
        steps.drained().await;
    }
    timers.drained().await;
    worker.writes.close();
    worker.writes.wait().await;
}
