//! Copying the broker's streams and putting the copy back, as an operator does with a real broker's store, and losing
//! what a loss of power takes from one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use super::Embedded;
use super::log::Log;
use crate::streams::DERIVED;

pub struct EmbeddedSnapshot(BTreeMap<&'static str, StreamCopy>);

struct StreamCopy {
    log: Log,
    queues: BTreeMap<String, BTreeSet<u64>>,
}

impl Embedded {
    /// Each stream that is not synced loses what it has taken since a time of its own.
    pub fn lose_tails(&self, mut synced_until_ms: impl FnMut() -> u64) {
        self.0.restarts.fetch_add(1, Ordering::Relaxed);
        for name in DERIVED {
            self.lock(name).log.lose_since(synced_until_ms());
        }
    }

    pub fn snapshot(&self) -> EmbeddedSnapshot {
        let copy = |name: &&'static str| {
            let state = self.lock(name);
            let queues = state.queues.iter().map(|(key, waiting)| (key.clone(), waiting.sequences())).collect();
            (*name, StreamCopy { log: state.log.clone(), queues })
        };
        EmbeddedSnapshot(self.0.streams.keys().map(copy).collect())
    }

    /// Loses what was written since the snapshot, and brings back what was removed. Files are left as they are.
    pub fn restore(&self, snapshot: &EmbeddedSnapshot) {
        for (name, copy) in &snapshot.0 {
            let mut state = self.lock(name);
            state.log = copy.log.clone();
            for (key, waiting) in &mut state.queues {
                waiting.reset(copy.queues.get(key).cloned().unwrap_or_default());
            }
            state.appended.notify_waiters();
        }
    }
}
