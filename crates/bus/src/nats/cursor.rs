//! Reading a stream in order, through a consumer that is replaced whenever it may have skipped something.
//!
//! The stream's leader is asked instead, a message at a time, where a consumer cannot be had or cannot be believed.

use std::time::Duration;

use async_nats::datetime;
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::consumer::{AckPolicy, Config, DeliverPolicy, Info};
use async_trait::async_trait;
use serde_json::json;

use super::{Nats, unavailable};
use crate::retry::retry;
use crate::{Cursor, Error, Result, Since, Store, Stored};

const BATCH: usize = 1024;
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);
/// For a reader that the broker has no consumer left for.
const POLL_EVERY: Duration = Duration::from_millis(500);
const BATCH_FROM_LEADER: usize = 64;
const EVERYTHING: &str = ">";
/// Each consumer is a change that the whole cluster must agree on. When a connection breaks, all its readers want a new one, and
/// a thousand at once keep a busy cluster from answering, which makes every service leave its connection again.
pub(super) const CONSUMERS_MADE_AT_ONCE: usize = 4;

pub(super) struct NatsCursor {
    nats: Nats,
    filter: String,
    stream: String,
    position: tokio::sync::Mutex<Position>,
}

struct Position {
    since: Since,
    consumer: Option<Reader>,
}

/// It is deleted when it is dropped, since one that is left behind slows every purge of its stream.
struct Reader {
    client: async_nats::Client,
    stream: String,
    name: String,
    delivered: u64,
}

impl NatsCursor {
    pub async fn open(nats: Nats, filter: &str, mut since: Since) -> Result<Self> {
        if let Since::Now = since {
            since = Since::Sequence(nats.last_sequence(filter).await? + 1);
        }
        let position = Position { since, consumer: None }.into();
        Ok(Self { stream: nats.stream_of(filter)?, nats, filter: filter.to_owned(), position })
    }

    pub fn over_stream(nats: Nats, stream: String) -> Self {
        let position = Position { since: Since::Sequence(1), consumer: None }.into();
        Self { nats, stream, filter: EVERYTHING.to_owned(), position }
    }

    /// `None` if the stream has as many as it may, or if the leader can answer before it is this reader's turn.
    async fn create_consumer(&self, since: Since, wait: bool) -> Result<Option<Reader>> {
        let turns = &self.nats.turns_to_make_consumers;
        let _turn = match turns.try_acquire() {
            Ok(turn) => turn,
            Err(_) if !wait && matches!(since, Since::Sequence(_)) => return Ok(None),
            Err(_) => turns.acquire().await.map_err(unavailable)?,
        };
        let deliver_policy = match since {
            Since::Sequence(start_sequence @ 2..) => DeliverPolicy::ByStartSequence { start_sequence },
            Since::TimeMs(time) => {
                let start_time = datetime::from_nanos(i128::from(time) * 1_000_000);
                DeliverPolicy::ByStartTime { start_time: start_time.map_err(|it| Error::Refused(it.to_string()))? }
            }
            _ => DeliverPolicy::All,
        };
        let config = Config {
            deliver_policy,
            filter_subject: if self.filter == EVERYTHING { String::new() } else { self.filter.clone() },
            ack_policy: AckPolicy::None,
            memory_storage: true,
            num_replicas: 1,
            inactive_threshold: FORGOTTEN_AFTER,
            ..Config::default()
        };
        let request = json!({"stream_name": self.stream, "config": config});
        let created: Info = match self.nats.api(&format!("CONSUMER.CREATE.{}", self.stream), &request).await? {
            Err(refusal) if refusal.error_code() == ErrorCode::MAXIMUM_CONSUMERS_LIMIT => return Ok(None),
            answer => answer?,
        };
        let client = self.nats.client.clone();
        Ok(Some(Reader { client, stream: self.stream.clone(), name: created.name, delivered: 0 }))
    }

    async fn read_from_leader(&self, position: &mut Position) -> Result<Vec<Stored>> {
        let Since::Sequence(mut sequence) = position.since else {
            return Err(unavailable(format_args!("{} has as many consumers as it may", self.stream)));
        };
        let mut batch = Vec::new();
        while batch.len() < BATCH_FROM_LEADER {
            let request = json!({"next_by_subj": self.filter, "seq": sequence.max(1)});
            let Some(stored) = self.nats.get_from(&self.stream, request).await? else { break };
            sequence = stored.sequence + 1;
            batch.push(stored);
        }
        if !batch.is_empty() {
            *position = Position { since: Since::Sequence(sequence), consumer: None };
        }
        Ok(batch)
    }

    async fn pull(&self, wait: bool) -> Result<Vec<Stored>> {
        retry(self.nats.options.retry_timeout, || async {
            let mut position = self.position.lock().await;
            // It is put back only after a whole pull. One that fails or is dropped may have lost messages.
            let consumer = match position.consumer.take() {
                None => self.create_consumer(position.since, wait).await?,
                known => known,
            };
            let Some(mut consumer) = consumer else {
                if wait {
                    tokio::time::sleep(POLL_EVERY).await;
                }
                return self.read_from_leader(&mut position).await;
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
            position.since = batch.last().map_or(position.since, |last| Since::Sequence(last.sequence + 1));
            position.consumer = Some(consumer);
            Ok(batch)
        })
        .await
    }
}

#[async_trait]
impl Cursor for NatsCursor {
    async fn read(&mut self) -> Result<Vec<Stored>> {
        let batch = self.pull(false).await?;
        let mut position = self.position.lock().await;
        // A cluster may have put the consumer on a replica that lags.
        if batch.is_empty() && self.nats.is_in_cluster() && matches!(position.since, Since::Sequence(_)) {
            return self.read_from_leader(&mut position).await;
        }
        Ok(batch)
    }

    async fn wait(&mut self) -> Result<Vec<Stored>> {
        let mut batch = self.pull(false).await?;
        while batch.is_empty() {
            batch = self.pull(true).await?;
        }
        Ok(batch)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if let Ok(tokio) = tokio::runtime::Handle::try_current() {
            let client = self.client.clone();
            let subject = format!("$JS.API.CONSUMER.DELETE.{}.{}", self.stream, self.name);
            tokio.spawn(async move { client.request(subject, Default::default()).await });
        }
    }
}
