//! The ports through which Quorate's services store and exchange everything. Each has a form on NATS or Redis and an
//! embedded form, and one suite of tests holds both to the same behaviour.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod embedded;
mod gather;
mod nats;
mod ports;
mod redis;
mod retry;
mod streams;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use quorate_wire::Subjects;

pub use embedded::{Embedded, EmbeddedOptions, EmbeddedSnapshot, EmbeddedState};
pub use nats::{Nats, NatsOptions, Rebuilt, StreamFault, StreamSettings};
pub use ports::{
    Acker, BarrierState, Barriers, Broker, Consumer, Cursor, Delivery, Error, Limits, Queues, Restart, Result, Room,
    Signal, Signals, Since, Store, Stored,
};
pub use redis::{Redis, RedisOptions};
pub use streams::MOST_IN_A_MEMORY;

/// All the ports, as a service sees them.
#[derive(Clone)]
pub struct Bus {
    pub subjects: Subjects,
    pub broker: Arc<dyn Broker>,
    pub barriers: Arc<dyn Barriers>,
    pub limits: Arc<dyn Limits>,
    pub clock: Clock,
}

impl Bus {
    /// Keeps barriers and limits in this process, so every service that needs them must run in it too.
    pub fn in_one_process(subjects: Subjects, broker: Arc<dyn Broker>, clock: Clock) -> Self {
        let state = Arc::new(EmbeddedState::default());
        Self { subjects, broker, barriers: state.clone(), limits: state, clock }
    }

    pub fn now_ms(&self) -> u64 {
        self.clock.now_ms()
    }

    /// How long a service may be silent before its work goes to another.
    pub fn lease(&self) -> std::time::Duration {
        self.broker.lease()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Clock {
    System,
    /// Follows Tokio's clock from the given instant, which a test can pause.
    Virtual(tokio::time::Instant),
}

impl Clock {
    pub fn now_ms(self) -> u64 {
        const VIRTUAL_START: Duration = Duration::from_secs(1_800_000_000);
        let elapsed = match self {
            Self::System => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            Self::Virtual(start) => VIRTUAL_START + start.elapsed(),
        };
        elapsed.as_millis() as u64
    }

    pub async fn sleep_until(self, time_ms: u64) {
        while let Some(remaining @ 1..) = time_ms.checked_sub(self.now_ms()) {
            tokio::time::sleep(Duration::from_millis(remaining)).await;
        }
    }
}
