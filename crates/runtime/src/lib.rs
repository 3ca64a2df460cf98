//! The routines that commit a result, adopt another writer's, and emit what follows. Every service uses them, so each
//! rule about the order of writes stands in one place.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod intake;
mod observer;
mod options;
mod parts;
mod records;
mod registry;
mod runs;
mod sending;
mod waits;

use std::time::Duration;

use quorate_wire::Unreadable;

pub use intake::{Handled, Handler, Intake, Seat};
pub use observer::{Callee, ModelExchange, Observer, OutsideCall};
pub use options::{LiveOptions, ModelLimits, Options};
pub use parts::{Parts, Runtime};
pub use records::{
    Archive, Blobs, CapStore, Committed, DataKeys, DeadLetters, EndListener, ErasedIds, Erasures, History, Journal,
    KEY_TRUSTED_FOR, Knowledge, Letter, MemoryId, MemoryStore, ResultCache, SharedReads, SharedState, stamp,
    state_of_child, unstamp,
};
pub use registry::{
    Canary, CanaryTerms, Catalog, Change, Deployed, DeployedCanary, Registry, RegistryEntry, Withdrawal,
};
pub use runs::{Admissions, Admitted, Dispatcher, Halts, Inheritances, Origin, Refusable, Replays};
pub use sending::{
    Backlog, BarrierId, BarrierStore, Events, LiveTexts, MAX_EVENT_BYTES, Messages, Presence, Queue, Sending, Streamed,
    TextWriter,
};
pub use waits::{Conversations, Jobs, Resolution, ShownWait, Waits};

/// How many broker calls one routine has in flight when it has many to make.
pub const FAN: usize = 64;

/// Each kind tells the holder of a message what to do with it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Put it back.
    #[error(transparent)]
    Bus(#[from] quorate_bus::Error),
    /// Put it back if a newer release wrote it, and otherwise make it a dead letter.
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    /// Drop it.
    #[error("the run has ended and left the journal")]
    Retired,
}

impl Error {
    pub fn malformed(reason: impl ToString) -> Self {
        Unreadable::Malformed(reason.to_string()).into()
    }
}

impl From<quorate_flow::Mismatch> for Error {
    fn from(mismatch: quorate_flow::Mismatch) -> Self {
        Self::malformed(mismatch)
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// Repeats a routine until it succeeds. It is for loops that no redelivery would start again.
pub async fn persist<T, E: std::fmt::Display, F: Future<Output = std::result::Result<T, E>>>(
    doing: &str,
    mut routine: impl FnMut() -> F,
) -> T {
    loop {
        match routine().await {
            Ok(value) => return value,
            Err(error) => tracing::warn!("{doing}: {error}; trying again"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Awaits them all, [`FAN`] at a time, and keeps their order.
pub fn all<T, F: Future<Output = Result<T>>, I: IntoIterator<Item = F>>(
    calls: I,
) -> impl Future<Output = Result<Vec<T>>> + use<T, F, I> {
    use futures::{StreamExt, TryStreamExt};
    futures::stream::iter(calls.into_iter().collect::<Vec<F>>()).buffered(FAN).try_collect()
}
