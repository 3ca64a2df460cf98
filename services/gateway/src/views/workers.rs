//! The workers that are running.

use std::time::Duration;

use futures::StreamExt;
use quorate_runtime::{Presence, Runtime};
use quorate_wire::Message;

/// Nothing keeps a list of workers, so whoever answers within this time is one.
const ROLL_CALL: Duration = Duration::from_millis(500);

pub async fn workers(runtime: &Runtime) -> quorate_runtime::Result<Vec<Presence>> {
    let bus = &runtime.bus;
    let caller = uuid::Uuid::new_v4().to_string();
    let answers = bus.broker.subscribe(&bus.subjects.present(&caller)).await?;
    bus.broker.broadcast(&Message::bare(bus.subjects.roll_call(), caller)).await?;
    let answers: Vec<_> = answers.take_until(tokio::time::sleep(ROLL_CALL)).collect().await;
    let mut workers: Vec<Presence> = answers.iter().flat_map(|it| serde_json::from_slice(&it.message.body)).collect();
    workers.sort_by_key(|worker| [&worker.host, &worker.started_at, &worker.id].map(String::clone));
    Ok(workers)
}
