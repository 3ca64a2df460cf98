//! Listeners in memory.

use std::collections::BTreeMap;

use async_trait::async_trait;
use bytes::Bytes;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::stream::{BoxStream, StreamExt};
use quorate_wire::Message;

use super::queues::SOURCES;
use super::{Embedded, UNPOISONED};
use crate::streams::matches;
use crate::{Result, Signal, Signals};

#[derive(Default)]
pub(super) struct Listeners {
    last_id: u64,
    /// There may be one for each open run, so they are looked up rather than matched.
    exact: BTreeMap<String, Vec<(u64, UnboundedSender<Signal>)>>,
    wildcard: BTreeMap<String, Vec<(u64, UnboundedSender<Signal>)>>,
}

impl Listeners {
    fn of_kind(&mut self, filter: &str) -> &mut BTreeMap<String, Vec<(u64, UnboundedSender<Signal>)>> {
        if filter.contains(['*', '>']) { &mut self.wildcard } else { &mut self.exact }
    }
}

impl Embedded {
    /// Returns how many heard it.
    pub(super) fn notify_listeners(&self, message: &Message, reply_to: Option<&str>) -> usize {
        let Listeners { exact, wildcard, .. } = &*self.0.listeners.read().expect(UNPOISONED);
        let wildcard = wildcard.iter().filter(|(filter, _)| matches(filter, &message.subject)).map(|(_, all)| all);
        let signal = || Signal { message: message.clone(), reply_to: reply_to.map(str::to_owned) };
        wildcard
            .chain(exact.get(&message.subject))
            .flatten()
            .filter(|(_, it)| it.unbounded_send(signal()).is_ok())
            .count()
    }
}

struct Subscription {
    broker: Embedded,
    filter: String,
    id: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut listeners = self.broker.0.listeners.write().expect(UNPOISONED);
        let by_filter = listeners.of_kind(&self.filter);
        let remaining = by_filter.entry(self.filter.clone()).or_default();
        remaining.retain(|(id, _)| *id != self.id);
        if remaining.is_empty() {
            by_filter.remove(&self.filter);
        }
    }
}

#[async_trait]
impl Signals for Embedded {
    async fn broadcast(&self, message: &Message) -> Result<()> {
        let mut state = self.lock(SOURCES);
        self.notify_listeners(message, None);
        state.feed_sources(message, self.0.options.clock.now_ms());
        Ok(())
    }

    async fn flush(&self) -> Result<()> {
        Ok(())
    }

    async fn subscribe(&self, filter: &str) -> Result<BoxStream<'static, Signal>> {
        let (sender, receiver) = unbounded();
        let mut listeners = self.0.listeners.write().expect(UNPOISONED);
        listeners.last_id += 1;
        let id = listeners.last_id;
        listeners.of_kind(filter).entry(filter.to_owned()).or_default().push((id, sender));
        let subscription = Subscription { broker: self.clone(), filter: filter.to_owned(), id };
        let keep_subscribed = move |_: &Signal| {
            let _held = &subscription;
        };
        Ok(receiver.inspect(keep_subscribed).boxed())
    }

    async fn ask(&self, subject: &str, question: Bytes) -> Result<Option<Bytes>> {
        let inbox = format!("_INBOX.{}", uuid::Uuid::new_v4());
        let mut answers = self.subscribe(&inbox).await?;
        if self.notify_listeners(&Message::bare(subject.to_owned(), question), Some(&inbox)) == 0 {
            return Ok(None);
        }
        Ok(answers.next().await.map(|answer| answer.message.body))
    }

    fn connections(&self) -> u64 {
        1
    }

    fn is_connected(&self) -> bool {
        true
    }
}
