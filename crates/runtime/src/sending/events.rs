//! The events that users subscribe to.

use std::sync::Arc;

use quorate_bus::Bus;
use quorate_wire::{Data, DeadLetter, Instance, Message, Outcome, RUN_HEADER, Run, Verdict};
use serde_json::json;

use crate::{Erasures, LiveOptions, Result};

/// The most data that an event for users carries. It leaves room within the broker's default limit of 1 MiB.
pub const MAX_EVENT_BYTES: usize = 512 << 10;
pub struct Events {
    pub(crate) bus: Bus,
    pub(crate) erasures: Arc<Erasures>,
    pub(crate) options: LiveOptions,
}

impl Events {
    /// Sends the outcome event of a verdict, if it is an agent's last.
    pub async fn send_event(&self, run: &Run, step: &Instance, verdict: &Verdict) -> Result<()> {
        if let Some(event) = verdict.event(&self.bus.subjects, run, step) {
            self.send(&event).await?;
        }
        Ok(())
    }

    pub async fn send(&self, event: &Message) -> Result<()> {
        Ok(self.bus.broker.append(event).await?)
    }

    /// Sends all that users are told of the end of a run.
    pub(crate) async fn send_outcome(&self, outcome: &Outcome) -> Result<()> {
        let run = &outcome.run;
        let subjects = &self.bus.subjects;
        // Before the outcome event, so that whoever reacts to a failure finds its letter.
        if let Some(letter) = DeadLetter::of_run(outcome) {
            self.erasures
                .store_in_the_clear(&run.id, &letter.event(subjects, &run.lineage(&outcome.id()), outcome.at_ms))
                .await?;
        }
        self.erasures.store_in_the_clear(&run.id, &outcome.event(subjects, self.options.get().metadata_only)).await?;
        for (index, emission) in outcome.emissions.iter().enumerate() {
            let id = run.id.event_id(format_args!("emission:{index}"));
            self.publish(run, &emission.subject, &id, &outcome.id(), &emission.data).await?;
            if emission.sampled() {
                let subject = subjects.of("response.sampled_for_review");
                let response = Some(emission.data.value())
                    .filter(|_| !self.options.get().metadata_only && emission.data.json().len() <= MAX_EVENT_BYTES);
                let data = json!({"run_id": run.id.value, "workflow_id": run.workflow_id, "outcome_id": outcome.id(), "response": response});
                let event = Message::structured(
                    subject.clone(),
                    &subject,
                    &run.id.event_id("sampled"),
                    &run.lineage(&id),
                    outcome.at_ms,
                    data,
                );
                self.erasures.store_in_the_clear(&run.id, &event).await?;
            }
        }
        Ok(())
    }

    /// Publishes on a subject of the user's own, which no stream need hold, and keeps a copy under `event.`.
    pub async fn publish(&self, run: &Run, subject: &str, id: &str, cause: &str, data: &Data) -> Result<()> {
        let data = match data.json().len() {
            ..=MAX_EVENT_BYTES => data.value().clone(),
            bytes => json!({"result_ref": {"run_id": run.id.value, "bytes": bytes}}),
        };
        let event = Message::structured(subject.to_owned(), subject, id, &run.lineage(cause), self.bus.now_ms(), data);
        let copy = Message { subject: self.bus.subjects.of(format_args!("event.{subject}")), ..event.clone() };
        let copy = copy.with_header(RUN_HEADER, run.id.to_string());
        loop {
            let connection = self.bus.broker.connections();
            self.bus.broker.broadcast(&event).await?;
            self.erasures.store_in_the_clear(&run.id, &copy).await?;
            // If both went over one connection, the copy's acknowledgement shows that the broker has read the event.
            if self.bus.broker.connections() == connection {
                return Ok(());
            }
        }
    }
}
