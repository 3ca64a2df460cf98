//! Putting the parts together. Each is built from those before it, so none can call one above it.

use std::sync::Arc;

use quorate_bus::Bus;

use crate::records::{Turns, blob_cache};
use crate::registry::Plans;
use crate::{
    Admissions, Archive, Backlog, BarrierStore, Blobs, CapStore, Conversations, DataKeys, DeadLetters, Dispatcher,
    Erasures, Events, Halts, Inheritances, Jobs, Journal, Knowledge, LiveOptions, LiveTexts, MemoryStore, Messages,
    Observer, Options, Registry, Replays, ResultCache, SharedReads, SharedState, Waits,
};

/// A handle to all the parts, which is cheap to clone.
#[derive(Clone)]
pub struct Runtime(Arc<Parts>);

pub struct Parts {
    pub bus: Bus,
    pub options: LiveOptions,
    pub keys: Arc<DataKeys>,
    pub archive: Arc<Archive>,
    pub blobs: Arc<Blobs>,
    pub journal: Arc<Journal>,
    pub state: Arc<SharedState>,
    pub shared_reads: Arc<SharedReads>,
    pub dead_letters: Arc<DeadLetters>,
    pub erasures: Arc<Erasures>,
    pub registry: Arc<Registry>,
    pub messages: Arc<Messages>,
    pub events: Arc<Events>,
    pub barriers: Arc<BarrierStore>,
    pub backlog: Arc<Backlog>,
    pub waits: Arc<Waits>,
    pub jobs: Arc<Jobs>,
    pub inheritances: Arc<Inheritances>,
    pub caps: Arc<CapStore>,
    pub admissions: Arc<Admissions>,
    pub dispatcher: Arc<Dispatcher>,
    pub halts: Arc<Halts>,
    pub replays: Arc<Replays>,
    pub memories: Arc<MemoryStore>,
    pub conversations: Arc<Conversations>,
    pub cache: Arc<ResultCache>,
    pub knowledge: Arc<Knowledge>,
    pub texts: Arc<LiveTexts>,
}

impl std::ops::Deref for Runtime {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Runtime {
    pub fn new(bus: Bus, options: Options) -> Self {
        Self::observed(bus, options, None)
    }

    pub fn observed(bus: Bus, options: Options, observer: Option<Arc<dyn Observer>>) -> Self {
        let options = LiveOptions::new(options);
        let keys = Arc::new(DataKeys::new(bus.clone()));
        let archive = Arc::new(Archive { bus: bus.clone(), keys: keys.clone() });
        let blobs =
            Arc::new(Blobs { bus: bus.clone(), keys: keys.clone(), archive: archive.clone(), cache: blob_cache() });
        let journal = Arc::new(Journal { bus: bus.clone(), archive: archive.clone(), blobs: blobs.clone(), observer });
        let state = Arc::new(SharedState { bus: bus.clone(), keys: keys.clone(), turns: Turns::default() });
        let dead_letters = Arc::new(DeadLetters { bus: bus.clone(), blobs: blobs.clone() });
        let erasures = Arc::new(Erasures {
            bus: bus.clone(),
            archive: archive.clone(),
            keys: keys.clone(),
            dead_letters: dead_letters.clone(),
        });
        let shared_reads = Arc::new(SharedReads::new(bus.clone()));
        let registry = Arc::new(Registry {
            bus: bus.clone(),
            blobs: blobs.clone(),
            shared_reads: shared_reads.clone(),
            plans: Plans::new(512),
        });
        let messages = Arc::new(Messages {
            bus: bus.clone(),
            keys: keys.clone(),
            blobs: blobs.clone(),
            used_lanes: Default::default(),
        });
        let events = Arc::new(Events { bus: bus.clone(), erasures: erasures.clone(), options: options.clone() });
        let barriers = Arc::new(BarrierStore { bus: bus.clone(), keys: keys.clone(), blobs: blobs.clone() });
        let backlog = Arc::new(Backlog { bus: bus.clone(), registry: registry.clone() });
        let waits = Arc::new(Waits {
            erasures: erasures.clone(),
            bus: bus.clone(),
            options: options.clone(),
            journal: journal.clone(),
            registry: registry.clone(),
            messages: messages.clone(),
            events: events.clone(),
        });
        let jobs = Arc::new(Jobs {
            bus: bus.clone(),
            archive: archive.clone(),
            journal: journal.clone(),
            state: state.clone(),
            waits: waits.clone(),
        });
        let caps = Arc::new(CapStore::new(state.clone()));
        let admissions = Arc::new(Admissions {
            caps: caps.clone(),
            bus: bus.clone(),
            options: options.clone(),
            archive: archive.clone(),
            journal: journal.clone(),
        });
        let inheritances =
            Arc::new(Inheritances { bus: bus.clone(), journal: journal.clone(), registry: registry.clone() });
        let memories = Arc::new(MemoryStore {
            bus: bus.clone(),
            erasures: erasures.clone(),
            keys: keys.clone(),
            journal: journal.clone(),
        });
        let conversations = Arc::new(Conversations {
            bus: bus.clone(),
            journal: journal.clone(),
            state: state.clone(),
            registry: registry.clone(),
            memories: memories.clone(),
            waits: waits.clone(),
        });
        let dispatcher = Arc::new(Dispatcher {
            bus: bus.clone(),
            journal: journal.clone(),
            registry: registry.clone(),
            messages: messages.clone(),
            events: events.clone(),
            barriers: barriers.clone(),
            waits: waits.clone(),
            admissions: admissions.clone(),
            inheritances: inheritances.clone(),
            memories: memories.clone(),
            conversations: conversations.clone(),
            erasures: erasures.clone(),
        });
        let halts = Arc::new(Halts {
            bus: bus.clone(),
            archive: archive.clone(),
            journal: journal.clone(),
            registry: registry.clone(),
            messages: messages.clone(),
            events: events.clone(),
            dispatcher: dispatcher.clone(),
        });
        let replays = Arc::new(Replays {
            bus: bus.clone(),
            journal: journal.clone(),
            dead_letters: dead_letters.clone(),
            registry: registry.clone(),
            inheritances: inheritances.clone(),
            dispatcher: dispatcher.clone(),
        });
        let cache = Arc::new(ResultCache { bus: bus.clone(), erasures: erasures.clone() });
        let knowledge = Arc::new(Knowledge { bus: bus.clone() });
        let texts = Arc::new(LiveTexts { bus: bus.clone(), journal: journal.clone(), registry: registry.clone() });
        Self(Arc::new(Parts {
            bus,
            options,
            keys,
            archive,
            blobs,
            journal,
            state,
            shared_reads,
            dead_letters,
            erasures,
            registry,
            messages,
            events,
            barriers,
            backlog,
            waits,
            jobs,
            inheritances,
            caps,
            admissions,
            dispatcher,
            halts,
            replays,
            memories,
            conversations,
            cache,
            knowledge,
            texts,
        }))
    }

    pub fn now_ms(&self) -> u64 {
        self.bus.now_ms()
    }
}
