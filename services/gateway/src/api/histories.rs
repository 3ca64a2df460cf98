//! The records of runs that have ended, kept for a while. Someone who opens a large run then asks about it many times.

use std::sync::Arc;

use quorate_runtime::{History, Runtime};
use quorate_wire::{HoldsData, Key, RunId};

use tokio::sync::OnceCell;

use super::Result;
use super::request::history;
use crate::views::Steps;

const MOST_BYTES: u64 = 256 << 20;
/// About what a record takes besides its values, with what is worked out of it.
const RECORD_BYTES: usize = 3000;
/// An id can come back as a new run once its key has expired.
const KEPT_MS: u64 = 60_000;
/// A smaller run is read as quickly as it is looked up.
const FEWEST_RECORDS: usize = 500;

#[derive(Clone)]
struct Kept {
    history: Arc<History>,
    steps: Arc<OnceCell<Arc<Steps>>>,
    bytes: u64,
    until_ms: u64,
}

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<RunId, Kept> for ByBytes {
    fn weight(&self, _: &RunId, kept: &Kept) -> u64 {
        kept.bytes
    }
}

pub struct Histories(quick_cache::sync::Cache<RunId, Kept, ByBytes>);

impl Default for Histories {
    fn default() -> Self {
        // One shard, since an item must fit its shard.
        let mut options = quick_cache::OptionsBuilder::new();
        let options = options.shards(1).estimated_items_capacity(16).weight_capacity(MOST_BYTES).build();
        let options = options.expect("both capacities are set");
        Self(quick_cache::sync::Cache::with_options(options, ByBytes, Default::default(), Default::default()))
    }
}

impl Histories {
    pub async fn read(&self, runtime: &Runtime, id: &RunId) -> Result<Arc<History>> {
        self.0.remove_if(id, |kept| kept.until_ms <= runtime.now_ms());
        if let Some(kept) = self.0.get(id) {
            if runtime.erasures.latest(id).await?.is_none() {
                return Ok(kept.history);
            }
            self.0.remove(id);
        }
        let history = Arc::new(history(runtime, id).await?);
        if history.records.len() >= FEWEST_RECORDS && history.get(&Key::Announcement).is_some() {
            let values = history.records.iter().flat_map(|(_, body)| body.data()).map(|data| data.json().len());
            let bytes = (values.sum::<usize>() + history.records.len() * RECORD_BYTES) as u64;
            self.0.insert(
                id.clone(),
                Kept { history: history.clone(), steps: Arc::default(), bytes, until_ms: runtime.now_ms() + KEPT_MS },
            );
        }
        Ok(history)
    }

    pub async fn steps(&self, runtime: &Runtime, id: &RunId) -> Result<Arc<Steps>> {
        let history = self.read(runtime, id).await?;
        let kept = self.0.get(id).filter(|kept| Arc::ptr_eq(&kept.history, &history));
        let cell = kept.map(|kept| kept.steps).unwrap_or_default();
        let steps = cell.get_or_try_init(async || Steps::of(runtime, history).await.map(Arc::new)).await?;
        Ok(steps.clone())
    }
}
