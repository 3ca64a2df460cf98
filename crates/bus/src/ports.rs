//! What the services may ask of a broker and of a store of barriers and limits.
//!
//! A `filter` is a subject that may hold NATS wildcards. It must lie within one stream.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use quorate_wire::Message;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Try again later. A write may or may not have happened.
    #[error("{0}")]
    Unavailable(String),
    /// Trying again will not help until someone changes a setting.
    #[error("{0}")]
    Refused(String),
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub struct Stored {
    pub message: Message,
    /// Rises within a stream.
    pub sequence: u64,
    pub at_ms: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Since {
    Sequence(u64),
    TimeMs(u64),
    Now,
}

/// How much the broker's store can still take.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Room {
    #[default]
    Plenty,
    /// What is left is for the runs that are open.
    Short,
    /// What is left is for the ledger, which must write before it can remove anything.
    Full,
}

impl Room {
    /// What it means for users, unless there is plenty.
    pub fn trouble(self) -> Option<&'static str> {
        match self {
            Self::Plenty => None,
            Self::Short => Some("the broker's store is nearly full, so new runs are refused until there is room"),
            Self::Full => Some("the broker's store is full, so all runs wait until there is room"),
        }
    }
}

pub trait Broker: Store + Queues + Signals {}

impl<T: Store + Queues + Signals> Broker for T {}

/// Streams of messages. Reads see every write that has been acknowledged.
#[async_trait]
pub trait Store: Send + Sync {
    /// Stores a message. One whose `Nats-Msg-Id` was seen lately may be dropped.
    async fn append(&self, message: &Message) -> Result<()>;
    /// Stores a message only if its subject holds none. `false` may also mean that an earlier try of this very
    /// call stored it, so a caller who cares reads the subject back.
    async fn create(&self, message: &Message) -> Result<bool> {
        self.replace(message, 0).await
    }
    /// Likewise, but only if the last message of its subject has this sequence.
    async fn replace(&self, message: &Message, sequence: u64) -> Result<bool>;
    async fn last(&self, filter: &str) -> Result<Option<Stored>>;
    /// The first match at or after the sequence.
    async fn next(&self, filter: &str, sequence: u64) -> Result<Option<Stored>>;
    async fn cursor(&self, filter: &str, since: Since) -> Result<Box<dyn Cursor>>;
    /// How many messages each matching subject holds, of those that hold any.
    async fn counts(&self, filter: &str) -> Result<BTreeMap<String, u64>>;
    async fn subjects(&self, filter: &str) -> Result<Vec<String>> {
        Ok(self.counts(filter).await?.into_keys().collect())
    }
    async fn purge(&self, filter: &str) -> Result<()> {
        self.purge_below(filter, None).await
    }
    /// Removes what matches, but spares all from the sequence on.
    async fn purge_below(&self, filter: &str, sequence: Option<u64>) -> Result<()>;
    /// Removes all that is below the sequence in the filter's stream. It is far cheaper than purging by subject.
    async fn trim(&self, filter: &str, sequence: u64) -> Result<()>;
    async fn delete(&self, stored: &Stored) -> Result<()>;
    /// Deletes a message, and overwrites it in the broker's files. It is far dearer.
    async fn shred(&self, stored: &Stored) -> Result<()> {
        self.delete(stored).await
    }
    /// Whether a message that is removed in any other way may stay in those files.
    fn leaves_traces(&self) -> bool {
        false
    }
    /// Tells the filter's stream from an earlier one of the same name, whose sequences mean nothing in this one.
    async fn incarnation(&self, filter: &str) -> Result<String>;
    /// The last sequence that the filter's stream has given out, even if that message is gone.
    async fn last_sequence(&self, filter: &str) -> Result<u64>;
    /// Whether the filter's stream holds that very message. A stream that was restored from a copy gives out
    /// sequences a second time, so only the time tells two messages apart.
    async fn holds(&self, filter: &str, sequence: u64, at_ms: u64) -> Result<bool>;
    /// Removes that very message and all before it in the filter's stream. If the stream does not hold the message, it
    /// removes nothing and returns `false`.
    async fn trim_through(&self, filter: &str, sequence: u64, at_ms: u64) -> Result<bool>;
    /// Likewise, but it removes only what matches.
    async fn purge_through(&self, filter: &str, sequence: u64, at_ms: u64) -> Result<bool>;

    /// Returns once all that has been stored is on disk. A broker that syncs at all does so before it acknowledges.
    async fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// As of a moment ago.
    fn room(&self) -> Room {
        Room::Plenty
    }

    /// Sets room aside for when the store fills up, and finds out when there is plenty again. One ledger calls it, often.
    async fn keep_reserve(&self) -> Result<()> {
        Ok(())
    }

    /// Everything that matches now, oldest first.
    async fn scan(&self, filter: &str) -> Result<Vec<Stored>> {
        let mut cursor = self.cursor(filter, Since::Sequence(1)).await?;
        let mut all = Vec::new();
        loop {
            match cursor.read().await? {
                batch if batch.is_empty() => return Ok(all),
                batch => all.extend(batch),
            }
        }
    }
}

/// Reads a stream in order, without gaps.
#[async_trait]
pub trait Cursor: Send {
    /// Empty when it has caught up.
    async fn read(&mut self) -> Result<Vec<Stored>>;
    /// Waits until there is something.
    async fn wait(&mut self) -> Result<Vec<Stored>>;
}

/// Work: each message goes to one taker at a time, until one acknowledges it.
#[async_trait]
pub trait Queues: Send + Sync {
    async fn consumer(&self, subject: &str) -> Result<Arc<dyn Consumer>>;
    /// A consumer for what is published from now on to a subject of the user's own. Each name gets every message.
    async fn source(&self, name: &str, subject: &str) -> Result<Arc<dyn Consumer>>;
    /// Ends a source, so that it gathers no more messages. Returns `false`, and does nothing, while it still holds any.
    async fn drop_source(&self, name: &str, subject: &str) -> Result<bool>;
    /// Whether the message of a delivery is still to be acknowledged.
    async fn is_queued(&self, position: &str) -> Result<bool>;
    /// `None` unless the queues of steps and barriers are not synced, and the broker has restarted since they were made.
    async fn last_restart(&self) -> Result<Option<Restart>>;
    /// Such a queue may also have lost that a message was removed, while its consumer knows that it was acknowledged. The
    /// broker would neither deliver nor remove that message.
    async fn remove_acknowledged(&self) -> Result<()> {
        Ok(())
    }

    /// A delivery that is not touched for this long goes to another taker.
    fn lease(&self) -> Duration;
}

/// It may have cost queues their latest messages.
#[derive(Clone, Debug, PartialEq)]
pub struct Restart {
    /// Different for each.
    pub id: String,
    pub queues_made_at_ms: u64,
}

#[async_trait]
pub trait Consumer: Send + Sync {
    /// Up to `most` of the messages that are there now.
    async fn take(&self, most: usize) -> Result<Vec<Delivery>>;
    /// Waits for one.
    async fn wait(&self) -> Result<Delivery>;
}

pub struct Delivery {
    pub message: Arc<Message>,
    /// The same each time that this message is delivered, and different for any other, even an equal one.
    pub position: String,
    /// In its stream.
    pub sequence: u64,
    /// The consumer is known to have had no more just then.
    pub was_last: bool,
    pub acker: Arc<dyn Acker>,
}

/// None of these is confirmed. If one is lost, the message is delivered again.
#[async_trait]
pub trait Acker: Send + Sync {
    async fn acknowledge(&self);
    async fn release(&self, delay: Duration);
    async fn touch(&self);
}

pub struct Signal {
    pub message: Message,
    pub reply_to: Option<String>,
}

/// Messages that only those who listen at the time receive. Listeners also see what is stored.
#[async_trait]
pub trait Signals: Send + Sync {
    async fn broadcast(&self, message: &Message) -> Result<()>;
    /// Returns once the broker has received all that was sent before.
    async fn flush(&self) -> Result<()>;
    async fn subscribe(&self, filter: &str) -> Result<BoxStream<'static, Signal>>;
    /// The first answer, or `None` if nobody listens.
    async fn ask(&self, subject: &str, question: Bytes) -> Result<Option<Bytes>>;
    fn is_connected(&self) -> bool;
    /// Rises with each new connection. What was broadcast on an earlier one may be lost.
    fn connections(&self) -> u64;
}

#[derive(Clone, Debug, PartialEq)]
pub enum BarrierState {
    Unopened,
    /// How many arrivals bear each mark.
    Open(BTreeMap<String, u32>),
    /// Remembered only for a while; after that a late arrival finds the barrier unopened.
    Closed,
}

/// The open barriers. Every call may be repeated, and all of it may be lost: the journal can restore it.
#[async_trait]
pub trait Barriers: Send + Sync {
    async fn open(&self, id: &str, opening: Bytes, deadline_ms: Option<u64>) -> Result<BarrierState>;
    /// Keeps the first arrival of each branch. A barrier that is still unopened falls due at `recheck_at_ms`.
    async fn arrive(
        &self,
        id: &str,
        branch: u32,
        mark: &str,
        arrival: Bytes,
        recheck_at_ms: u64,
    ) -> Result<BarrierState>;
    async fn state(&self, id: &str) -> Result<BarrierState>;
    /// The opening and the arrivals.
    async fn contents(&self, id: &str) -> Result<(Option<Bytes>, Vec<Bytes>)>;
    async fn close(&self, id: &str) -> Result<()>;
    /// Barriers that have fallen due. They are leased, not removed: each falls due again at `until_ms`.
    async fn lease_due(&self, now_ms: u64, until_ms: u64, most: usize) -> Result<Vec<String>>;
    async fn count_open(&self) -> Result<u64>;
    /// Changes when the store may have lost something.
    async fn epoch(&self) -> Result<String>;
}

/// Limits that the whole fleet shares.
#[async_trait]
pub trait Limits: Send + Sync {
    /// Takes or renews one of `permits`, for the time of the lease.
    async fn hold(&self, name: &str, holder: &str, permits: u32, lease: Duration) -> Result<bool>;
    async fn let_go(&self, name: &str, holder: &str) -> Result<()>;
    /// Takes a turn, of which there is one in each interval. Returns `None`, or else how long to wait before asking again.
    async fn take_turn(&self, name: &str, interval: Duration) -> Result<Option<Duration>>;
}

pub(crate) const REMEMBER_CLOSED: Duration = Duration::from_secs(30);
/// Unused turns are kept this long, so that the time spent in asking does not lower a high rate.
pub(crate) const TURN_CREDIT: Duration = Duration::from_millis(20);
