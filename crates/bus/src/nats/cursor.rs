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
    /// Its name, and how many messages it has delivered.
    consumer: Option<(String, u64)>,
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

    async fn create_consumer(&self, since: Since) -> Result<String> {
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
        Ok(created["name"].as_str().unwrap_or_default().to_owned())
    }

    async fn pull(&self, wait: bool) -> Result<Vec<Stored>> {
        patiently(self.nats.options.patience, || async {
            let mut place = self.place.lock().await;
            // It is put back only after a whole pull. One that fails or is dropped may have lost messages.
            let (name, mut delivered) = match place.consumer.take() {
                Some(consumer) => consumer,
                None => (self.create_consumer(place.since).await?, 0),
            };
            let mut batch = Vec::new();
            for pulled in self.nats.pull(&self.stream, &name, if wait { 1 } else { BATCH }, wait).await? {
                delivered += 1;
                if pulled.consumer_sequence != delivered {
                    return Err::<_, Error>(unavailable("a cursor lost a message"));
                }
                batch.push(Stored {
                    message: pulled.message,
                    sequence: pulled.stream_sequence,
                    at_ms: pulled.at_ns / 1_000_000,
                });
            }
            place.since = batch.last().map_or(place.since, |last| Since::Sequence(last.sequence + 1));
            place.consumer = Some((name, delivered));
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

impl Drop for NatsCursor {
    fn drop(&mut self) {
        if let (Some((name, _)), Ok(tokio)) =
            (self.place.get_mut().consumer.take(), tokio::runtime::Handle::try_current())
        {
            let (client, subject) =
                (self.nats.client.clone(), format!("$JS.API.CONSUMER.DELETE.{}.{name}", self.stream));
            tokio.spawn(async move { client.request(subject, Default::default()).await });
        }
    }
}
