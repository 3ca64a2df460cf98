//! What can go wrong, and how often it does under one seed.

use rand::seq::IndexedRandom;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A process ends just before or after a write.
    Crash,
    /// A process stands still there, often for longer than its leases.
    Pause,
    /// One call takes seconds, while the rest of its process goes on.
    SlowCall,
    /// A call fails, and has done nothing.
    Refusal,
    /// A write is made, and its writer is not told.
    LostAcknowledgement,
    /// A write is reported as failed, and lands afterwards.
    LateWrite,
    /// A message is stored again, outside the broker's duplicate window.
    Duplicate,
    /// A message is held back, so that others pass it.
    Delay,
    /// A heartbeat, a message's acknowledgement or a signal is dropped.
    LostSignal,
    RedisFlush,
    /// Redis goes back to what it held a moment ago.
    RedisTail,
    /// Another ledger runs for a while, on the same database or on one of its own.
    SecondLedger,
    /// The broker goes back to a copy of its store, while the ledger runs.
    BrokerRewind,
    /// The broker restarts, and each queue that is not synced has lost its latest messages.
    QueueTail,
}

impl Fault {
    pub const ALL: [Self; 14] = {
        use Fault::*;
        [
            Crash,
            Pause,
            SlowCall,
            Refusal,
            LostAcknowledgement,
            LateWrite,
            Duplicate,
            Delay,
            LostSignal,
            RedisFlush,
            RedisTail,
            SecondLedger,
            BrokerRewind,
            QueueTail,
        ]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Crash => "crash",
            Self::Pause => "pause",
            Self::SlowCall => "slow_call",
            Self::Refusal => "refusal",
            Self::LostAcknowledgement => "lost_acknowledgement",
            Self::LateWrite => "late_write",
            Self::Duplicate => "duplicate",
            Self::Delay => "delay",
            Self::LostSignal => "lost_signal",
            Self::RedisFlush => "redis_flush",
            Self::RedisTail => "redis_tail",
            Self::SecondLedger => "second_ledger",
            Self::BrokerRewind => "broker_rewind",
            Self::QueueTail => "queue_tail",
        }
    }

    /// At each opportunity.
    fn usual_chance(self) -> f64 {
        match self {
            Self::Crash => 0.002,
            Self::Pause => 0.001,
            Self::SlowCall | Self::Refusal | Self::LateWrite => 0.003,
            Self::LostAcknowledgement | Self::RedisFlush | Self::RedisTail => 0.01,
            Self::Duplicate | Self::Delay | Self::LostSignal => 0.03,
            Self::SecondLedger | Self::QueueTail => 0.005,
            // A seed has one opportunity.
            Self::BrokerRewind => 0.1,
        }
    }
}

/// Each seed leaves some kinds out and makes others common, which finds more than one even mix does.
#[derive(Default)]
pub(crate) struct Odds([f64; Fault::ALL.len()]);

impl Odds {
    pub fn draw(dice: &mut impl rand::Rng) -> Self {
        Self(Fault::ALL.map(|fault| fault.usual_chance() * [0.0, 1.0, 1.0, 5.0].choose(dice).unwrap_or(&1.0)))
    }

    pub fn of(&self, fault: Fault) -> f64 {
        self.0[fault as usize]
    }
}

/// Takes a safeguard out of the ports, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    /// Every writer of a verdict is told that it won.
    CreateOnlyCommit,
    /// A barrier counts a branch as often as it arrives.
    BarrierDeduplication,
    /// Intents are not stored.
    IntentRecord,
    /// The broker confirms every message that the ledger asks about, removes whatever it is told to, and keeps the
    /// binding through a rewind. So the ledger goes by its position alone.
    LedgerProof,
    /// A step that is halted does not give back what it has reserved of a budget, and keeps it for ten minutes.
    ReleaseOfReservation,
    /// The ledger is never told that the broker has restarted.
    Recovery,
}
