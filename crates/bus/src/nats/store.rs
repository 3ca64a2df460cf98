//! Streams. Every read goes to the stream's leader, since a replica may not have the latest write.

use std::collections::BTreeMap;

use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::RawMessage;
use async_trait::async_trait;
use quorate_wire::Message;
use serde::Deserialize;
use serde_json::{Value, json};

use super::cursor::NatsCursor;
use super::{Nats, received, unavailable};
use crate::retry::patiently;
use crate::{Cursor, Result, Since, Store, Stored};

const WRONG_LAST_SEQUENCE: u32 = 10071;
/// A cluster is still deciding on another write to the subject, which may yet fail.
const WRITE_IN_FLIGHT: u32 = 10164;
const NO_MESSAGE: u32 = 10037;

#[derive(Deserialize)]
struct Acknowledgement {
    seq: u64,
}

impl Nats {
    /// `false` if the subject was not as the message expected.
    async fn publish(&self, message: &Message) -> Result<bool> {
        patiently(self.options.patience, || async {
            match self.exchange::<Acknowledgement>(message).await? {
                // A 2.10 cluster calls a message a duplicate of one that it has noted but not stored.
                Ok(Acknowledgement { seq: 0 }) => Err(unavailable("the message is not stored yet")),
                Ok(_) => Ok(true),
                Err(refusal) if refusal.err_code == WRONG_LAST_SEQUENCE => Ok(false),
                Err(refusal) if refusal.err_code == WRITE_IN_FLIGHT => Err(unavailable(refusal.description)),
                Err(refusal) => Err(refusal.into()),
            }
        })
        .await
    }

    async fn get(&self, filter: &str, request: Value) -> Result<Option<Stored>> {
        self.get_from(&self.stream_of(filter)?, request).await
    }

    pub(super) async fn get_from(&self, stream: &str, request: Value) -> Result<Option<Stored>> {
        #[derive(Deserialize)]
        struct Found {
            message: RawMessage,
        }
        match self.api::<Found>(&format!("STREAM.MSG.GET.{stream}"), &request).await? {
            Ok(found) => {
                let at_ms = (found.message.time.unix_timestamp_nanos() / 1_000_000) as u64;
                let found = StreamMessage::try_from(found.message).map_err(unavailable)?;
                let message = received(&found.subject, Some(&found.headers), found.payload);
                Ok(Some(Stored { message, sequence: found.sequence, at_ms }))
            }
            Err(refusal) if refusal.err_code == NO_MESSAGE => Ok(None),
            Err(refusal) => Err(refusal.into()),
        }
    }

    async fn purge_on_server(&self, filter: &str, mut request: Value, bound: Option<u64>) -> Result<()> {
        // Nothing is below these, but to the server they can mean that there is no bound.
        if matches!(bound, Some(0 | 1)) {
            return Ok(());
        }
        request["seq"] = bound.unwrap_or(0).into();
        self.stream_call("PURGE", filter, request).await.map(drop)
    }

    pub(super) async fn stream_call(&self, call: &str, filter: &str, request: Value) -> Result<Value> {
        Ok(self.api(&format!("STREAM.{call}.{}", self.stream_of(filter)?), &request).await??)
    }
}

#[async_trait]
impl Store for Nats {
    async fn append(&self, message: &Message) -> Result<()> {
        self.publish(message).await.map(drop)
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
        let mut info = self.stream_call("INFO", filter, json!({"subjects_filter": filter})).await?;
        let counts: Option<BTreeMap<String, u64>> =
            serde_json::from_value(info["state"]["subjects"].take()).map_err(unavailable)?;
        Ok(counts.unwrap_or_default())
    }

    async fn purge_below(&self, filter: &str, bound: Option<u64>) -> Result<()> {
        if self.client.is_server_compatible(2, 10, 0) {
            return self.purge_on_server(filter, json!({"filter": filter}), bound).await;
        }
        let is_doomed = |sequence| bound.is_none_or(|bound| sequence < bound);
        // On 2.9, a purge by subject makes the stream's other readers skip all that they have not yet read.
        let mut sequence = 1;
        while let Some(stored) = self.next(filter, sequence).await?.filter(|it| is_doomed(it.sequence)) {
            self.delete(&stored).await?;
            sequence = stored.sequence + 1;
        }
        Ok(())
    }

    async fn trim(&self, filter: &str, sequence: u64) -> Result<()> {
        self.purge_on_server(filter, json!({}), Some(sequence)).await
    }

    async fn delete(&self, stored: &Stored) -> Result<()> {
        let subject = &stored.message.subject;
        match self.stream_call("MSG.DELETE", subject, json!({"seq": stored.sequence, "no_erase": true})).await {
            // Versions of the server differ in what they answer when someone else has deleted it.
            Err(_) if self.get(subject, json!({"seq": stored.sequence})).await?.is_none() => Ok(()),
            other => other.map(drop),
        }
    }

    async fn incarnation(&self, filter: &str) -> Result<String> {
        Ok(self.stream_call("INFO", filter, json!({})).await?["config"]["description"]
            .as_str()
            .unwrap_or_default()
            .to_owned())
    }
}
