//! Streams. Every read goes to the stream's leader, since a replica may not have the latest write.

use std::collections::BTreeMap;

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::stream::{Info, PurgeRequest, RawMessage};
use async_trait::async_trait;
use quorate_wire::Message;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cursor::NatsCursor;
use super::reserve::lacks_room;
use super::{Nats, api_request, received, unavailable};
use crate::retry::retry;
use crate::streams::{OUTCOMES, stream_of};
use crate::{Cursor, Result, Room, Signals, Since, Store, Stored};

/// A cluster is still deciding on another write to the subject, which may yet fail.
const WRITE_IN_FLIGHT: ErrorCode = ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT;

#[derive(Clone, Copy, PartialEq)]
enum Removal {
    Quick,
    Overwriting,
}

impl Nats {
    /// `false` if the subject was not as the message expected.
    pub(super) async fn publish(&self, message: &Message) -> Result<bool> {
        retry(self.options.retry_timeout, || async {
            self.check_room_for(message)?;
            match self.exchange_once::<PublishAck>(message).await? {
                // A 2.10 cluster calls a message a duplicate of one that it has noted but not stored.
                Ok(PublishAck { sequence: 0, .. }) => Err(unavailable("the message is not stored yet")),
                Ok(_) => Ok(true),
                Err(refusal) if refusal.error_code() == ErrorCode::STREAM_WRONG_LAST_SEQUENCE => Ok(false),
                Err(refusal) if refusal.error_code() == WRITE_IN_FLIGHT => Err(unavailable(refusal)),
                Err(refusal) if lacks_room(&refusal) => Err(Box::pin(self.make_room_for(message)).await),
                Err(refusal) => Err(refusal.into()),
            }
        })
        .await
    }

    async fn get(&self, filter: &str, request: Value) -> Result<Option<Stored>> {
        self.get_from(&self.stream_of(filter)?, request).await
    }

    pub(super) async fn get_from(&self, stream: &str, request: Value) -> Result<Option<Stored>> {
        Ok(self.get_with_time(stream, request).await?.map(|(stored, _)| stored))
    }

    /// With its time in nanoseconds.
    pub(super) async fn get_with_time(&self, stream: &str, request: Value) -> Result<Option<(Stored, u64)>> {
        #[derive(Deserialize)]
        struct Found {
            message: RawMessage,
        }
        match self.api::<Found>(&format!("STREAM.MSG.GET.{stream}"), &request).await? {
            Ok(found) => {
                let at_ns = found.message.time.unix_timestamp_nanos() as u64;
                let found = StreamMessage::try_from(found.message).map_err(unavailable)?;
                let message = received(&found.subject, Some(&found.headers), found.payload);
                Ok(Some((Stored { message, sequence: found.sequence, at_ms: at_ns / 1_000_000 }, at_ns)))
            }
            Err(refusal) if refusal.error_code() == ErrorCode::NO_MESSAGE_FOUND => Ok(None),
            Err(refusal) => Err(refusal.into()),
        }
    }

    async fn purge_on_server(&self, stream_filter: &str, request: PurgeRequest) -> Result<()> {
        // Nothing is below these, but to the server they can mean that there is no bound.
        if matches!(request.sequence, Some(0 | 1)) {
            return Ok(());
        }
        self.stream_call::<IgnoredAny>("PURGE", stream_filter, request).await.map(drop)
    }

    /// On 2.9, a purge by subject makes the stream's other readers skip all that they have not yet read, and frees no room.
    fn can_purge_by_subject(&self) -> bool {
        self.client.is_server_compatible(2, 10, 0)
    }

    async fn stream_call<T: DeserializeOwned>(&self, call: &str, filter: &str, request: impl Serialize) -> Result<T> {
        Ok(self.api(&format!("STREAM.{call}.{}", self.stream_of(filter)?), &request).await??)
    }

    /// Sends a removal by sequence, once, and only over the connection that showed what the sequence means. A broker that
    /// has been away may have come back from a copy, with other messages under the same sequences.
    async fn remove_over(&self, connection: u64, call: &str, filter: &str, request: impl Serialize) -> Result<()> {
        self.remove_from(&self.stream_of(filter)?, connection, call, request).await
    }

    pub(super) async fn remove_from(
        &self,
        stream: &str,
        connection: u64,
        call: &str,
        request: impl Serialize,
    ) -> Result<()> {
        let request = api_request(&format!("STREAM.{call}.{stream}"), &request);
        if !self.is_connected() || self.connections() != connection {
            return Err(unavailable("the connection was lost before a removal"));
        }
        self.exchange_once::<IgnoredAny>(&request).await??;
        Ok(())
    }

    async fn remove_message(&self, stored: &Stored, removal: Removal) -> Result<()> {
        if self.delete_over(self.connections(), stored, removal).await.is_ok() {
            return Ok(());
        }
        retry(self.options.retry_timeout, || async {
            let connection = self.connections();
            if !self.holds(&stored.message.subject, stored.sequence, stored.at_ms).await? {
                return Ok(());
            }
            self.delete_over(connection, stored, removal).await
        })
        .await
    }

    async fn delete_over(&self, connection: u64, stored: &Stored, removal: Removal) -> Result<()> {
        let subject = &stored.message.subject;
        let request = json!({"seq": stored.sequence, "no_erase": removal == Removal::Quick});
        match self.remove_over(connection, "MSG.DELETE", subject, request).await {
            // Versions of the server differ in what they answer when someone else has deleted it.
            Err(_) if !self.holds(subject, stored.sequence, stored.at_ms).await? => Ok(()),
            other => other,
        }
    }
}

#[async_trait]
impl Store for Nats {
    async fn append(&self, message: &Message) -> Result<()> {
        match &self.outcomes {
            Some(outcomes) if stream_of(&self.subjects, &message.subject)?.name == OUTCOMES => {
                outcomes.append(self, message).await
            }
            _ => self.publish(message).await.map(drop),
        }
    }

    async fn replace(&self, message: &Message, sequence: u64) -> Result<bool> {
        self.publish(&message.clone().with_header("Nats-Expected-Last-Subject-Sequence", sequence.to_string())).await
    }

    async fn last(&self, filter: &str) -> Result<Option<Stored>> {
        self.get(filter, json!({"last_by_subj": filter})).await
    }

    async fn next(&self, filter: &str, sequence: u64) -> Result<Option<Stored>> {
        self.get(filter, json!({"next_by_subj": filter, "seq": sequence.max(1)})).await
    }

    async fn cursor(&self, filter: &str, since: Since) -> Result<Box<dyn Cursor>> {
        Ok(Box::new(NatsCursor::open(self.clone(), filter, since).await?))
    }

    async fn counts(&self, filter: &str) -> Result<BTreeMap<String, u64>> {
        let mut counts = BTreeMap::new();
        // An answer has at most 100,000 subjects.
        loop {
            let request = json!({"subjects_filter": filter, "offset": counts.len()});
            let mut info: Value = self.stream_call("INFO", filter, request).await?;
            let page: Option<BTreeMap<String, u64>> =
                serde_json::from_value(info["state"]["subjects"].take()).map_err(unavailable)?;
            let known = counts.len();
            counts.extend(page.unwrap_or_default());
            if counts.len() == known || counts.len() as u64 >= info["total"].as_u64().unwrap_or(0) {
                return Ok(counts);
            }
        }
    }

    async fn purge_below(&self, filter: &str, bound: Option<u64>) -> Result<()> {
        if self.can_purge_by_subject() {
            let request = PurgeRequest { sequence: bound, filter: Some(filter.to_owned()), keep: None };
            return self.purge_on_server(filter, request).await;
        }
        let is_below = |stored: &Stored| bound.is_none_or(|bound| stored.sequence < bound);
        let mut sequence = 1;
        while let Some(stored) = self.next(filter, sequence).await?.filter(is_below) {
            self.delete(&stored).await?;
            sequence = stored.sequence + 1;
        }
        Ok(())
    }

    async fn trim(&self, filter: &str, sequence: u64) -> Result<()> {
        self.purge_on_server(filter, PurgeRequest { sequence: Some(sequence), filter: None, keep: None }).await
    }

    async fn delete(&self, stored: &Stored) -> Result<()> {
        self.remove_message(stored, Removal::Quick).await
    }

    async fn shred(&self, stored: &Stored) -> Result<()> {
        self.remove_message(stored, Removal::Overwriting).await
    }

    fn leaves_traces(&self) -> bool {
        true
    }

    fn room(&self) -> Room {
        self.reserve.room()
    }

    async fn keep_reserve(&self) -> Result<()> {
        self.tend_reserve().await
    }

    async fn incarnation(&self, filter: &str) -> Result<String> {
        let info: Info = self.stream_call("INFO", filter, json!({})).await?;
        Ok(info.config.description.unwrap_or_default())
    }

    async fn last_sequence(&self, filter: &str) -> Result<u64> {
        let info: Info = self.stream_call("INFO", filter, json!({})).await?;
        Ok(info.state.last_sequence)
    }

    async fn holds(&self, filter: &str, sequence: u64, at_ms: u64) -> Result<bool> {
        if sequence == 0 {
            return Ok(false);
        }
        let stored = self.get(filter, json!({"seq": sequence})).await?;
        Ok(stored.is_some_and(|stored| stored.at_ms == at_ms))
    }

    async fn trim_through(&self, filter: &str, sequence: u64, at_ms: u64) -> Result<bool> {
        retry(self.options.retry_timeout, || async {
            let connection = self.connections();
            if !self.holds(filter, sequence, at_ms).await? {
                return Ok(false);
            }
            let request = PurgeRequest { sequence: Some(sequence + 1), filter: None, keep: None };
            self.remove_over(connection, "PURGE", filter, request).await?;
            Ok(true)
        })
        .await
    }

    async fn purge_through(&self, filter: &str, sequence: u64, at_ms: u64) -> Result<bool> {
        retry(self.options.retry_timeout, || async {
            let connection = self.connections();
            if !self.holds(filter, sequence, at_ms).await? {
                return Ok(false);
            }
            if self.can_purge_by_subject() {
                let request =
                    PurgeRequest { sequence: Some(sequence + 1), filter: Some(filter.to_owned()), keep: None };
                self.remove_over(connection, "PURGE", filter, request).await?;
                return Ok(true);
            }
            let mut next = 1;
            while let Some(stored) = self.next(filter, next).await?.filter(|stored| stored.sequence <= sequence) {
                self.delete_over(connection, &stored, Removal::Quick).await?;
                next = stored.sequence + 1;
            }
            Ok(true)
        })
        .await
    }
}
