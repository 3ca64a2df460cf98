//! Where steps' results are kept for other runs.

use std::sync::Arc;

use quorate_bus::Bus;
use quorate_plan::digest;
use quorate_wire::{Message, RUN_HEADER, RunId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Erasures, Result, stamp, unstamp};

pub struct ResultCache {
    pub(crate) bus: Bus,
    pub(crate) erasures: Arc<Erasures>,
}

impl ResultCache {
    fn subject(&self, key: &Value) -> String {
        self.bus.subjects.of(format_args!("cache.{}", digest(key.to_string())))
    }

    /// What cannot be read counts as absent.
    pub async fn get<T: DeserializeOwned>(&self, key: &Value) -> Result<Option<T>> {
        let stored = self.bus.broker.last(&self.subject(key)).await?;
        Ok(stored.and_then(|stored| unstamp(&stored.message.body).ok()))
    }

    pub async fn put(&self, key: &Value, run: &RunId, result: impl Serialize) -> Result<()> {
        let message = Message::bare(self.subject(key), stamp(result)).with_header(RUN_HEADER, run.to_string());
        self.erasures.store_in_the_clear(run, &message).await
    }
}
