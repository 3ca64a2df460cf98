//! One pull from a consumer. The client's own streams of messages read ahead, which would hold work that a worker
//! has no room for.

use std::time::Duration;

use async_nats::jetstream::consumer::pull::BatchConfig;
use async_nats::{StatusCode, Subject, jetstream};
use futures::StreamExt;
use quorate_wire::Message;
use tokio::time::{Instant, timeout_at};

use super::{Nats, REQUEST_TIMEOUT, received, unavailable};
use crate::Result;

/// Short, since a broker that restarts forgets the pulls that were waiting.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// Keeps a pull of large messages well below the backlog at which the server drops a client.
const MAX_BYTES: usize = 16 << 20;

pub(super) struct Pulled {
    pub message: Message,
    pub reply_to: Subject,
    pub stream_sequence: u64,
    pub consumer_sequence: u64,
    pub at_ns: u64,
    pub pending: u64,
}

impl Nats {
    /// With `wait`, it may still come back empty after a while. An error may mean that the consumer is gone.
    pub(super) async fn pull(&self, stream: &str, consumer: &str, most: usize, wait: bool) -> Result<Vec<Pulled>> {
        let inbox = self.client.new_inbox();
        let mut replies = self.client.subscribe(inbox.clone()).await.map_err(unavailable)?;
        let request = if wait {
            BatchConfig { batch: most, expires: Some(LONGEST_WAIT), ..BatchConfig::default() }
        } else {
            BatchConfig { batch: most, no_wait: true, max_bytes: MAX_BYTES, ..BatchConfig::default() }
        };
        let request = serde_json::to_vec(&request).expect("a request has only text keys");
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}");
        self.client.publish_with_reply(subject, inbox, request.into()).await.map_err(unavailable)?;
        let deadline = Instant::now() + if wait { LONGEST_WAIT * 2 } else { REQUEST_TIMEOUT };
        let mut pulled = Vec::new();
        let mut coming = most;
        while pulled.len() < coming {
            let failure = match timeout_at(deadline, replies.next()).await {
                Ok(Some(reply)) => match (reply.status, unfilled(&reply)) {
                    (None | Some(StatusCode::OK), _) => {
                        pulled.push(self.read_delivery(reply)?);
                        continue;
                    }
                    // In a cluster, the end of a pull is told before its messages have been replicated and sent.
                    (_, Some(unfilled)) => {
                        coming = most.saturating_sub(unfilled);
                        continue;
                    }
                    (Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT), None) => break,
                    (Some(status), None) => format!("{status} {}", reply.description.unwrap_or_default()),
                },
                _ => "no answer".to_owned(),
            };
            if pulled.is_empty() {
                return Err(unavailable(format_args!("pulling from {stream}/{consumer}: {failure}")));
            }
            break;
        }
        Ok(pulled)
    }

    fn read_delivery(&self, message: async_nats::Message) -> Result<Pulled> {
        let delivery = jetstream::Message { message, context: self.jetstream.clone() };
        let info = delivery.info().map_err(unavailable)?;
        Ok(Pulled {
            message: received(&delivery.subject, delivery.headers.as_ref(), delivery.payload.clone()),
            reply_to: delivery.reply.clone().ok_or_else(|| unavailable("a delivery has no position"))?,
            stream_sequence: info.stream_sequence,
            consumer_sequence: info.consumer_sequence,
            at_ns: info.published.unix_timestamp_nanos() as u64,
            pending: info.pending,
        })
    }
}

/// How many of the messages that were asked for will not come, if the status says so.
fn unfilled(status: &async_nats::Message) -> Option<usize> {
    status.headers.as_ref()?.get("Nats-Pending-Messages")?.as_str().parse().ok()
}
