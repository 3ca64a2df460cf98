//! Reading all that the broker holds of a fleet, while that runs, and writing it to an empty one.
//!
//! The queues are left out, since they follow from the journal. So is the ledger's binding, which is to one database.

use async_nats::jetstream::consumer::Info;
use async_nats::jetstream::publish::PublishAck;
use futures::{StreamExt, TryStreamExt};
use quorate_wire::{Message, RESTORED_POSITION};
use serde::de::IgnoredAny;
use serde_json::json;

use super::Nats;
use super::cursor::NatsCursor;
use super::queues::position;
use crate::streams::{CACHE, MEMORY, OUTCOMES, RESERVE, STATE, TRIGGERS, streams};
use crate::{Cursor, Error, Result};

/// These are cut off at one moment, with the journal.
const CUT_WITH_JOURNAL: [&str; 5] = [OUTCOMES, "EVENTS", "QUESTIONS", MEMORY, CACHE];
/// These are read to their ends, after the journal. A run that has left it meanwhile has its closure and its letter there.
/// The keys come first, so that a run whose key was destroyed has its closure and its erasure.
const READ_LAST: [&str; 7] = ["DATA_KEYS", "REGISTRY", "CLOSED", "DLQ", "REFUSED", "ERASURES", "ACTIONS"];
const WRITES_IN_FLIGHT: usize = 64;

impl Nats {
    /// Gives each message to `keep`, with the name of its stream without the prefix. `sources` are the workflows that listen to
    /// subjects of the user's own, each with its subject. What waits for them there is given as their triggers.
    pub async fn export<E: From<Error>>(
        &self,
        sources: &[(String, String)],
        keep: &mut impl FnMut(&str, Message) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        // First, so that a trigger which is missing here is in the journal by the time that is cut off.
        self.export_triggers(&self.stream_name(TRIGGERS), ">", (1, 0), &mut |it| keep(TRIGGERS, it)).await?;
        for (workflow_id, subject) in sources {
            let Some(stream) = self.capturing_stream(subject).await? else { continue };
            let name = self.source_name(workflow_id, subject);
            let Some(consumer) = self.consumer_call::<Info>("INFO", &stream, &name).await? else { continue };
            let as_trigger = |message| Message { subject: self.subjects.trigger(workflow_id), ..message };
            // A stream of the user's own may hold what came before the workflow listened.
            let since = (consumer.ack_floor.stream_sequence + 1, consumer.created.unix_timestamp_nanos() as u64);
            self.export_triggers(&stream, subject, since, &mut |it| keep(TRIGGERS, as_trigger(it))).await?;
        }

        self.export_stream(STATE, u64::MAX, keep).await?;
        let journal = streams(&self.subjects).filter(|stream| stream.is_journal()).map(|stream| stream.name);
        let cut: Vec<&str> = journal.chain(CUT_WITH_JOURNAL).collect();
        let ends =
            futures::future::try_join_all(cut.iter().map(async |name| self.end_of(&self.stream_name(name)).await))
                .await?;
        for (name, end) in cut.into_iter().zip(ends) {
            self.export_stream(name, end, keep).await?;
        }
        for name in READ_LAST {
            self.export_stream(name, self.end_of(&self.stream_name(name)).await?, keep).await?;
        }
        Ok(())
    }

    async fn end_of(&self, stream: &str) -> Result<u64> {
        let info = self.stream_info(stream).await?.unwrap_or_default();
        Ok(info["state"]["last_seq"].as_u64().unwrap_or(0))
    }

    async fn export_stream<E: From<Error>>(
        &self,
        name: &str,
        end: u64,
        keep: &mut impl FnMut(&str, Message) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let mut cursor = NatsCursor::over_stream(self.clone(), self.stream_name(name));
        loop {
            let batch = cursor.read().await?;
            let is_over = batch.last().is_none_or(|last| last.sequence >= end);
            for stored in batch.into_iter().take_while(|stored| stored.sequence <= end) {
                keep(name, stored.message)?;
            }
            if is_over {
                return Ok(());
            }
        }
    }

    /// A queue takes no second consumer, so its messages are asked for one by one.
    async fn export_triggers<E: From<Error>>(
        &self,
        stream: &str,
        filter: &str,
        (mut sequence, since_ns): (u64, u64),
        keep: &mut impl FnMut(Message) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let end = self.end_of(stream).await?;
        while sequence <= end {
            let request = json!({"next_by_subj": filter, "seq": sequence});
            let Some((stored, at_ns)) = self.get_with_time(stream, request).await? else { break };
            sequence = stored.sequence + 1;
            if at_ns < since_ns {
                continue;
            }
            let mut message = stored.message;
            if message.header(RESTORED_POSITION).is_none() {
                message = message.with_header(RESTORED_POSITION, position(stream, stored.sequence, at_ns));
            }
            // Triggers of several streams come to share one, where equal ids would drop each other.
            message.headers.retain(|(name, _)| !name.starts_with("Nats-"));
            keep(message)?;
        }
        Ok(())
    }

    /// Whether it has a workflow, a trigger or any trace of a run.
    pub async fn holds_a_fleet(&self) -> Result<bool> {
        for stream in
            streams(&self.subjects).filter(|stream| ![STATE, RESERVE, "LEDGER", "ACTIONS"].contains(&stream.name))
        {
            let info = self.stream_info(&self.stream_name(stream.name)).await?.unwrap_or_default();
            if info["state"]["messages"] != 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Removes what an import that was cut short has left. The streams are made anew, since they would remember messages' ids.
    pub async fn undo_import(&self) -> Result<()> {
        for stream in streams(&self.subjects).filter(|stream| ![STATE, RESERVE].contains(&stream.name)) {
            let name = self.stream_name(stream.name);
            let config = self.config_of(&name).await?;
            self.delete_stream(&name).await?;
            self.api::<IgnoredAny>(&format!("STREAM.CREATE.{name}"), &config).await??;
        }
        Ok(())
    }

    /// In their order. None is sent twice, so after an error the import must be undone.
    pub async fn import(&self, messages: Vec<Message>) -> Result<()> {
        let store = |mut message: Message| async move {
            let is_condition = |name: &str| name.starts_with("Nats-Expected-") || name.starts_with("Nats-Batch-");
            message.headers.retain(|(name, _)| !is_condition(name));
            self.exchange_once::<PublishAck>(&message).await??;
            Ok(())
        };
        futures::stream::iter(messages).map(store).buffered(WRITES_IN_FLIGHT).try_collect().await
    }
}
