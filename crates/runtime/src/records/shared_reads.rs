//! Reads that many requests make at once, such as of a key or of a workflow's versions.
//!
//! A caller takes the answer of another's read if that began after the caller came. So no answer is older than its own
//! would have been: a key that is revoked, or a version that is deployed, counts from the next request on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quorate_bus::{Bus, Result, Stored};

const MOST_FILTERS: usize = 1024;

#[derive(Default)]
struct Reads {
    begun: AtomicU64,
    /// With its number.
    latest: tokio::sync::Mutex<Option<(u64, Result<Option<Stored>>)>>,
}

pub struct SharedReads {
    bus: Bus,
    by_filter: quick_cache::sync::Cache<String, Arc<Reads>>,
}

impl SharedReads {
    pub(crate) fn new(bus: Bus) -> Self {
        Self { bus, by_filter: quick_cache::sync::Cache::new(MOST_FILTERS) }
    }

    pub async fn last(&self, filter: &str) -> Result<Option<Stored>> {
        let reads = self.by_filter.get_or_insert_with(filter, || Result::Ok(Arc::default()))?;
        let begun_before = reads.begun.load(Ordering::SeqCst);
        let mut latest = reads.latest.lock().await;
        if let Some((_, answer)) = latest.as_ref().filter(|(number, _)| *number > begun_before) {
            return answer.clone();
        }
        let number = reads.begun.fetch_add(1, Ordering::SeqCst) + 1;
        let answer = self.bus.broker.last(filter).await;
        *latest = Some((number, answer.clone()));
        answer
    }
}
