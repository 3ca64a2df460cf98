//! Core NATS: messages that nothing stores.

use std::time::Duration;

use async_nats::{Request, RequestErrorKind};
use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use quorate_wire::Message;

use super::{Nats, header_map, received, unavailable};
use crate::{Result, Signal, Signals};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[async_trait]
impl Signals for Nats {
    async fn broadcast(&self, message: &Message) -> Result<()> {
        self.client
            .publish_with_headers(message.subject.clone(), header_map(message), message.body.clone())
            .await
            .map_err(unavailable)
    }

    /// The client's own flush only empties its buffer. An answer from the server shows that it has read that far.
    async fn flush(&self) -> Result<()> {
        match self.client.request(self.client.new_inbox(), Bytes::new()).await {
            Err(error) if error.kind() != RequestErrorKind::NoResponders => Err(unavailable(error)),
            _ => Ok(()),
        }
    }

    async fn subscribe(&self, filter: &str) -> Result<BoxStream<'static, Signal>> {
        let messages = self.client.subscribe(filter.to_owned()).await.map_err(unavailable)?;
        let signal = |it: async_nats::Message| Signal {
            reply_to: it.reply.map(|subject| subject.to_string()),
            message: received(&it.subject, it.headers.as_ref(), it.payload),
        };
        Ok(messages.map(signal).boxed())
    }

    async fn ask(&self, subject: &str, question: Bytes) -> Result<Option<Bytes>> {
        match self
            .client
            .send_request(subject.to_owned(), Request::new().payload(question).timeout(Some(ANSWER_TIMEOUT)))
            .await
        {
            Ok(answer) => Ok(Some(answer.payload)),
            Err(error) if error.kind() == RequestErrorKind::NoResponders => Ok(None),
            Err(error) => Err(unavailable(error)),
        }
    }

    fn connections(&self) -> u64 {
        self.client.statistics().connects.load(std::sync::atomic::Ordering::Relaxed)
    }

    fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }
}
