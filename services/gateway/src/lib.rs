//! The gateway: it turns triggers and the slots of schedules into runs, or into dead letters, and serves the HTTP API
//! and the console. Any number can run.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod api;
pub mod arcflow;
mod erasure;
pub mod keys;
mod past;
mod promotion;
mod schedule;
mod slack;
mod triggers;
pub mod views;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use quorate_plan::Trigger;
use quorate_runtime::{Intake, RegistryEntry, Result, Runtime, persist};
use tokio_util::sync::{CancellationToken, DropGuard};
use triggers::Triggers;

pub use api::{ApiOptions, FleetSettings, OpenId, Operator, Webhook, job_routes, openapi, operator_routes, routes};
pub use past::{PackedRun, children_of};
pub use promotion::promote;
pub use slack::Slack;

const TRIGGERS_AT_ONCE: usize = 128;
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// For calls to Slack and to a provider of sign-ins. A redirect would take their secrets to another host.
fn http_client() -> reqwest::Result<reqwest::Client> {
    static CLIENT: OnceLock<reqwest::Client> = OnceLock::new();
    if let Some(client) = CLIENT.get() {
        return Ok(client.clone());
    }
    let client =
        reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(CALL_TIMEOUT).build()?;
    Ok(CLIENT.get_or_init(|| client).clone())
}

/// Returns after `stop`, once the triggers that it took are handled.
pub fn serve(runtime: Runtime, stop: CancellationToken) -> BoxFuture<'static, ()> {
    Box::pin(take_triggers(runtime, stop))
}

async fn take_triggers(runtime: Runtime, stop: CancellationToken) {
    let intake = Intake::new(&runtime, TRIGGERS_AT_ONCE);
    stop.run_until_cancelled(async {
        tokio::join!(follow_registry(&runtime, &intake), triggers::refuse_strays(&runtime))
    })
    .await;
    intake.drained().await;
}

async fn follow_registry(runtime: &Runtime, intake: &Intake) {
    let mut catalog = runtime.registry.catalog().await;
    let mut served = HashMap::<String, (RegistryEntry, DropGuard)>::new();
    while catalog.changed().await.is_ok() {
        let entries = catalog.borrow_and_update().clone();
        served
            .retain(|id, (entry, _)| entries.get(id).is_some_and(|now| now.current_since_ms == entry.current_since_ms));
        for (id, entry) in entries {
            served.entry(id).or_insert_with(|| {
                let runtime = runtime.clone();
                let intake = intake.clone();
                let stop = CancellationToken::new();
                let kept = (entry.clone(), stop.clone().drop_guard());
                // A task for each, so that a workflow whose subject cannot be had does not hold up the others.
                tokio::spawn(async move {
                    stop.run_until_cancelled(serve_workflow(&runtime, &intake, &entry, &stop)).await;
                });
                kept
            });
        }
    }
}

async fn serve_workflow(runtime: &Runtime, intake: &Intake, entry: &RegistryEntry, stop: &CancellationToken) {
    let id = &entry.workflow_id;
    let broker = &runtime.bus.broker;
    let triggers = Arc::new(Triggers { runtime: runtime.clone(), workflow_id: id.clone() });
    let doing = format!("serving {id}");
    let subject = runtime.bus.subjects.trigger(id);
    intake.serve(vec![persist(&doing, || broker.consumer(&subject)).await], triggers.clone(), stop.clone());
    let Ok(current) = persist(&doing, || runtime.registry.resolve(id, None)).await else { return };
    let source = if let Trigger::Subject(subject) = &current.plan.trigger { Some(subject) } else { None };
    let formers = entry.sources.iter().filter(|subject| Some(*subject) != source);
    let emptying =
        futures::future::join_all(formers.map(|former| persist(&doing, || empty_and_drop(&triggers, former))));
    let serving = async {
        match &current.plan.trigger {
            Trigger::Direct => {}
            Trigger::Subject(subject) => {
                intake.serve(vec![persist(&doing, || broker.source(id, subject)).await], triggers.clone(), stop.clone())
            }
            Trigger::Schedule(plan) => {
                persist(&doing, || schedule::keep(runtime, &current, plan, entry.current_since_ms)).await
            }
        }
    };
    tokio::join!(emptying, serving);
}

/// What came on a subject while the workflow still listened to it was accepted, and must make its run.
async fn empty_and_drop(triggers: &Triggers, subject: &str) -> Result<()> {
    let broker = &triggers.runtime.bus.broker;
    while !broker.drop_source(&triggers.workflow_id, subject).await? {
        let taken = broker.source(&triggers.workflow_id, subject).await?.take(TRIGGERS_AT_ONCE).await?;
        for delivery in &taken {
            triggers.admit(&delivery.message, &delivery.position).await?;
            delivery.acker.acknowledge().await;
        }
        // The rest are with another gateway, which may have died.
        if taken.is_empty() {
            tokio::time::sleep(broker.lease() / 10).await;
        }
    }
    Ok(())
}
