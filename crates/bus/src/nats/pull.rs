//! One pull from a consumer. The client's own streams of messages read ahead, which would hold work that a worker
//! has no room for.

use std::time::Duration;

use async_nats::{StatusCode, Subject};
use futures::StreamExt;
use quorate_wire::Message;
use serde_json::json;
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
        let (request, time_allowed) = match wait {
            true => (json!({"batch": most, "expires": LONGEST_WAIT.as_nanos() as u64}), LONGEST_WAIT * 2),
            false => (json!({"batch": most, "no_wait": true, "max_bytes": MAX_BYTES}), REQUEST_TIMEOUT),
        };
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}");
        self.client.publish_with_reply(subject, inbox, request.to_string().into()).await.map_err(unavailable)?;
        let (deadline, mut pulled, mut coming) = (Instant::now() + time_allowed, Vec::new(), most);
        while pulled.len() < coming {
            let failure = match timeout_at(deadline, replies.next()).await {
                Ok(Some(reply)) => match (reply.status, unfilled(&reply)) {
                    (None | Some(StatusCode::OK), _) => {
                        pulled.push(Pulled::from(reply).ok_or_else(|| unavailable("a delivery has no position"))?);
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
}

/// How many of the messages that were asked for will not come, if the status says so.
fn unfilled(status: &async_nats::Message) -> Option<usize> {
    status.headers.as_ref()?.get("Nats-Pending-Messages")?.as_str().parse().ok()
}

impl Pulled {
    /// The reply subject is `$JS.ACK[.domain.account].stream.consumer.deliveries.sequence.consumer-sequence.time.pending`.
    fn from(reply: async_nats::Message) -> Option<Self> {
        let reply_to = reply.reply?;
        let tokens: Vec<&str> = reply_to.split('.').collect();
        let number = |index: usize| tokens.get(index + if tokens.len() > 9 { 2 } else { 0 })?.parse().ok();
        Some(Self {
            message: received(&reply.subject, reply.headers.as_ref(), reply.payload),
            stream_sequence: number(5)?,
            consumer_sequence: number(6)?,
            at_ns: number(7)?,
            pending: number(8)?,
            reply_to,
        })
    }
}
