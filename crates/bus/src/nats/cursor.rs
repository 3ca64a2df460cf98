//! Reading a stream in order, through a consumer that is replaced whenever it may have skipped something.

use std::time::Duration;

use async_trait::async_trait;
use quorate_wire::timestamp;
use serde_json::{Value, json};

use super::{Nats, unavailable};
use crate::retry::patiently;
use crate::{Cursor, Error, Result, Since, Stored};

const BATCH: usize = 1024;
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);

pub(super) struct NatsCursor {
    nats: Nats,
    filter: String,
    stream: String,
    place: tokio::sync::Mutex<Place>,
}

struct Place {
    since: Since,
    consumer: Option<Consumer>,
}

/// It is deleted when it is dropped, since one that is left behind slows every purge of its stream.
struct Consumer {
    client: async_nats::Client,
    stream: String,
    name: String,
    delivered: u64,
}

impl NatsCursor {
    pub async fn open(nats: Nats, filter: &str, mut since: Since) -> Result<Self> {
        if let Since::Now = since {
            let info = nats.stream_call("INFO", filter, json!({})).await?;
            since = Since::Sequence(info["state"]["last_seq"].as_u64().unwrap_or_default() + 1);
        }
        let place = Place { since, consumer: None }.into();
        Ok(Self { stream: nats.stream_of(filter)?, nats, filter: filter.to_owned(), place })
    }

    async fn create_consumer(&self, since: Since) -> Result<Consumer> {
        let mut config = match since {
            Since::Sequence(sequence @ 2..) => {
                json!({"deliver_policy": "by_start_sequence", "opt_start_seq": sequence})
            }
            Since::TimeMs(time) => json!({"deliver_policy": "by_start_time", "opt_start_time": timestamp(time)}),
            _ => json!({"deliver_policy": "all"}),
        };
        config["filter_subject"] = self.filter.as_str().into();
        config["ack_policy"] = "none".into();
        config["mem_storage"] = true.into();
        config["num_replicas"] = 1.into();
        config["inactive_threshold"] = (FORGOTTEN_AFTER.as_nanos() as u64).into();
        let request = json!({"stream_name": self.stream, "config": config});
        let created: Value = self.nats.api(&format!("CONSUMER.CREATE.{}", self.stream), &request).await??;
        let name = created["name"].as_str().unwrap_or_default().to_owned();
        Ok(Consumer { client: self.nats.client.clone(), stream: self.stream.clone(), name, delivered: 0 })
    }

    async fn pull(&self, wait: bool) -> Result<Vec<Stored>> {
        patiently(self.nats.options.patience, || async {
            let mut place = self.place.lock().await;
            // It is put back only after a whole pull. One that fails or is dropped may have lost messages.
            let mut consumer = match place.consumer.take() {
                Some(consumer) => consumer,
                None => self.create_consumer(place.since).await?,
            };
            let mut batch = Vec::new();
            for pulled in self.nats.pull(&self.stream, &consumer.name, if wait { 1 } else { BATCH }, wait).await? {
                consumer.delivered += 1;
                if pulled.consumer_sequence != consumer.delivered {
                    return Err::<_, Error>(unavailable("a cursor lost a message"));
                }
                batch.push(Stored {
                    message: pulled.message,
                    sequence: pulled.stream_sequence,
                    at_ms: pulled.at_ns / 1_000_000,
                });
            }
            place.since = batch.last().map_or(place.since, |last| Since::Sequence(last.sequence + 1));
            place.consumer = Some(consumer);
            Ok(batch)
        })
        .await
    }
}

#[async_trait]
impl Cursor for NatsCursor {
    async fn read(&mut self) -> Result<Vec<Stored>> {
        self.pull(false).await
    }

    async fn wait(&mut self) -> Result<Vec<Stored>> {
        let mut batch = self.pull(false).await?;
        while batch.is_empty() {
            batch = self.pull(true).await?;
        }
        Ok(batch)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if let Ok(tokio) = tokio::runtime::Handle::try_current() {
            let (client, subject) =
                (self.client.clone(), format!("$JS.API.CONSUMER.DELETE.{}.{}", self.stream, self.name));
            tokio.spawn(async move { client.request(subject, Default::default()).await });
        }
    }
}
