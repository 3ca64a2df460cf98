//! What all of one simulation shares: the true state of the servers, the dice, and the log of what happened.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use quorate_bus::{Bus, Clock, Embedded, EmbeddedOptions, EmbeddedState};
use quorate_runtime::Runtime;
use quorate_wire::{Data, Decided, Instance, Key, Message, RunId, Subjects, WaitId};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::Simulation;
use crate::database::Database;
use crate::faults::{Fault, Odds};

pub(crate) type Dice = Xoshiro256PlusPlus;

/// Short, so that pauses and duplicates outlast it.
const JOURNAL_RETENTION: Duration = Duration::from_secs(4);
/// Nothing expires until the promises that rest on history have been checked.
const LONG_HISTORY_RETENTION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub(crate) struct World {
    pub simulation: Simulation,
    pub seed: u64,
    pub broker: Embedded,
    pub redis: Arc<EmbeddedState>,
    pub database: Database,
    /// Over the ports as they truly are. It meets no fault, and what it writes is not logged.
    pub truth: Runtime,
    odds: Odds,
    state: Mutex<State>,
}

pub(crate) struct State {
    pub dice: Dice,
    pub log: Vec<Happening>,
    pub is_stormy: bool,
    pub rewinds: u64,
    pub erased: BTreeSet<RunId>,
    /// Until then something is known to be under way.
    pub busy_until_ms: u64,
    pub open: BTreeSet<RunId>,
    admitted: HashSet<RunId>,
    /// The writes that tools have carried out, by key, with their replies.
    pub done: HashMap<String, Value>,
    /// Those that the provider has created, oldest first.
    pub batches: Vec<crate::batches::CreatedBatch>,
    pub rehearsed: Vec<crate::RehearsedCall>,
    /// For ledgers that start from now on.
    pub history_retention: Duration,
    /// Cancelling one of these kills the processes that were started under it.
    pub ledgers: CancellationToken,
    pub others: CancellationToken,
}

pub(crate) struct Happening {
    pub at_ms: u64,
    pub by: Arc<str>,
    pub event: Event,
}

pub(crate) enum Event {
    Stored(Message),
    /// A run's records were removed from the journal.
    Retired(RunId),
    /// The ledger broke its promise about a run.
    Breach(RunId, String),
    Fault(Fault),
    Triggered {
        correlation_id: String,
        input: Value,
    },
    Asked {
        site: Site,
        tokens: u64,
        /// In millionths, at the prices of the cheapest model that may have answered.
        cost: u64,
    },
    /// The call that waits here has reached the provider in a batch.
    Batched(WaitId),
    Sent(Request),
    /// A person is about to respond.
    Answered(Answer),
    /// They were told that theirs is the response.
    Accepted(Answer),
}

#[derive(Clone)]
pub(crate) struct Answer {
    pub id: WaitId,
    pub by: String,
    pub decision: Decided,
    pub data: Option<Data>,
}

/// One delivery of one attempt.
#[derive(Clone)]
pub(crate) struct Site {
    pub run: RunId,
    pub step: Instance,
    pub attempt: u32,
    /// The length of the log when a worker took it.
    pub taken_at: usize,
}

/// What reached a tool.
pub(crate) struct Request {
    pub site: Site,
    /// The step and call id of its call. In a compensation, the step may be another than the sender.
    pub call: (Instance, String),
    pub tool: Arc<quorate_plan::Tool>,
    pub arguments: Value,
    pub key: String,
    pub changed_something: bool,
    pub ends_at_ms: u64,
}

impl World {
    pub fn new(simulation: Simulation, seed: u64) -> Arc<Self> {
        let mut dice = Dice::seed_from_u64(seed);
        let clock = Clock::Virtual(tokio::time::Instant::now());
        let subjects = Subjects::default().with_partitions(1 + (seed % 3) as u32);
        let broker = Embedded::open(EmbeddedOptions { subjects: subjects.clone(), clock, ..Default::default() })
            .expect("it has no file");
        let redis = Arc::new(EmbeddedState::default());
        let bus =
            Bus { subjects, broker: Arc::new(broker.clone()), barriers: redis.clone(), limits: redis.clone(), clock };
        let options = quorate_runtime::Options { journal_retention: JOURNAL_RETENTION, ..Default::default() };
        Arc::new(Self {
            odds: if simulation.has_faults { Odds::draw(&mut dice) } else { Odds::default() },
            truth: Runtime::new(bus, options),
            state: Mutex::new(State {
                dice,
                log: Vec::new(),
                is_stormy: true,
                rewinds: 0,
                erased: BTreeSet::new(),
                busy_until_ms: 0,
                open: BTreeSet::new(),
                admitted: HashSet::new(),
                done: HashMap::new(),
                batches: Vec::new(),
                rehearsed: Vec::new(),
                history_retention: LONG_HISTORY_RETENTION,
                ledgers: CancellationToken::new(),
                others: CancellationToken::new(),
            }),
            simulation,
            seed,
            broker,
            redis,
            database: Database::named("the fleet's"),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while it holds the lock")
    }

    pub fn now_ms(&self) -> u64 {
        self.truth.now_ms()
    }

    pub fn chance(&self, chance: f64) -> bool {
        !self.simulation.is_rehearsal && self.state().dice.random_bool(chance)
    }

    /// From 0 to one less than `sides`, for how a call or a question turns out. The highest is what usually happens.
    pub fn luck(&self, sides: u64) -> u64 {
        if self.simulation.is_rehearsal { sides - 1 } else { self.within(0..sides) }
    }

    pub fn within(&self, range: Range<u64>) -> u64 {
        self.state().dice.random_range(range)
    }

    pub fn rolls(&self, fault: Fault) -> bool {
        self.chance(self.odds.of(fault))
    }

    /// Rolls for a fault, and logs it if it strikes.
    pub fn strikes(&self, fault: Fault, victim: &Arc<str>) -> bool {
        let is_stormy = self.state().is_stormy;
        let strikes = is_stormy && self.rolls(fault);
        if strikes {
            self.note(victim, Event::Fault(fault));
        }
        strikes
    }

    /// Says that something will happen after so long, so that the quiet until then is not taken for a stall.
    pub fn expect_after(&self, delay_ms: u64) -> Duration {
        let until_ms = self.now_ms() + delay_ms;
        let mut state = self.state();
        state.busy_until_ms = state.busy_until_ms.max(until_ms);
        Duration::from_millis(delay_ms)
    }

    pub async fn pass(&self, milliseconds: Range<u64>) {
        tokio::time::sleep(self.expect_after(self.within(milliseconds))).await
    }

    /// `None` if its run's key is gone.
    pub async fn unsealed(&self, message: &Message) -> Option<Message> {
        self.truth.keys.unseal_message(message.clone()).await.expect("the true ports do not fail")
    }

    pub fn breach(&self, run: &RunId, what: &str) {
        self.note(&"ledger".into(), Event::Breach(run.clone(), what.to_owned()));
    }

    pub fn note(&self, by: &Arc<str>, event: Event) {
        if let Event::Stored(message) = &event
            && let Some((run, key)) = self.truth.bus.subjects.in_journal(&message.subject)
        {
            self.expect_after(0);
            let mut state = self.state();
            match Key::parse(key) {
                Some(Key::Admission) if state.admitted.insert(run.clone()) => drop(state.open.insert(run)),
                Some(Key::Announcement) => drop(state.open.remove(&run)),
                _ => {}
            }
        }
        let at_ms = self.now_ms();
        self.state().log.push(Happening { at_ms, by: by.clone(), event });
    }
}
