//! Answering a roll call, so that an operator can see which workers there are.

use futures::StreamExt;
use quorate_runtime::{Intake, Presence, Result};
use quorate_wire::{Message, RunId, timestamp};
use serde_json::json;

use crate::Worker;

impl Worker {
    pub(crate) async fn answer_roll_calls(&self, host: &str, steps: &Intake) -> Result<()> {
        let bus = &self.runtime.bus;
        let options = &self.options;
        let id = uuid::Uuid::new_v4().to_string();
        let started_at = timestamp(self.runtime.now_ms());
        let mut calls = bus.broker.subscribe(&bus.subjects.roll_call()).await?;
        while let Some(call) = calls.next().await {
            let Some(caller) = RunId::parse(&String::from_utf8_lossy(&call.message.body)) else { continue };
            let answer = json!(Presence {
                id: id[..8].to_owned(),
                host: host.to_owned(),
                version: env!("CARGO_PKG_VERSION").to_owned(),
                started_at: started_at.clone(),
                concurrency: options.concurrency,
                busy: steps.busy(),
                queues: options.queues.clone(),
            });
            // Whoever asked will ask again.
            let _ = bus.broker.broadcast(&Message::bare(bus.subjects.present(caller), answer.to_string())).await;
        }
        Ok(())
    }
}
