//! Where steps' results are kept for other runs.

use quorate_bus::Bus;
use quorate_plan::digest;
use quorate_wire::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Result, stamp, unstamp};

pub struct ResultCache {
    pub(crate) bus: Bus,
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

    pub async fn put(&self, key: &Value, result: impl Serialize) -> Result<()> {
        Ok(self.bus.broker.append(&Message::bare(self.subject(key), stamp(result))).await?)
    }
}
