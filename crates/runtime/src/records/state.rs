//! Small shared values that must survive the loss of Redis, changed by compare-and-set on the broker.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use quorate_bus::Bus;
use quorate_wire::{Message, RunId, Unreadable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{DataKeys, Error, Result};

const FORMAT: u32 = 1;

/// Writers of one value in one process take turns, so that only processes compete.
pub(crate) struct Turns(BuildHasherDefault<DefaultHasher>, [tokio::sync::Mutex<()>; 64]);

impl Default for Turns {
    fn default() -> Self {
        Self(Default::default(), std::array::from_fn(|_| Default::default()))
    }
}

#[derive(Serialize, Deserialize)]
struct Stamped<T> {
    format: u32,
    value: T,
}

pub fn stamp(value: impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Stamped { format: FORMAT, value }).expect("state has only text keys")
}

pub fn unstamp<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match serde_json::from_slice(bytes).map_err(Error::malformed)? {
        Stamped::<Value> { format: ..=FORMAT, value } => serde_json::from_value(value).map_err(Error::malformed),
        newer => Err(Unreadable::Newer(newer.format).into()),
    }
}

pub struct SharedState {
    pub(crate) bus: Bus,
    pub(crate) keys: Arc<DataKeys>,
    pub(crate) turns: Turns,
}

/// The name of a child's `SharedChild`.
pub fn state_of_child(child: &RunId) -> String {
    format!("child.{child}")
}

impl SharedState {
    pub async fn read<T: Default + DeserializeOwned>(&self, name: &str) -> Result<T> {
        let subject = self.bus.subjects.of(format_args!("state.{name}"));
        let stored = self.bus.broker.last(&subject).await?;
        stored.map_or_else(|| Ok(T::default()), |it| unstamp(&it.message.body))
    }

    /// `change` may be applied again to its own result, if an acknowledgement is lost. A value that it leaves at its
    /// default is removed.
    pub async fn update<T, R>(&self, name: &str, change: impl Fn(&mut T) -> R) -> Result<R>
    where
        T: Clone + Default + PartialEq + Serialize + DeserializeOwned,
    {
        self.update_for(None, name, change).await
    }

    /// Likewise. A value that holds a run's content names that run, and is sealed under its key.
    pub(crate) async fn update_for<T, R>(
        &self,
        run: Option<&RunId>,
        name: &str,
        change: impl Fn(&mut T) -> R,
    ) -> Result<R>
    where
        T: Clone + Default + PartialEq + Serialize + DeserializeOwned,
    {
        let subject = self.bus.subjects.of(format_args!("state.{name}"));
        let _turn = self.turns.1[self.turns.0.hash_one(name) as usize % self.turns.1.len()].lock().await;
        loop {
            let stored = self.bus.broker.last(&subject).await?;
            let before: T = match &stored {
                Some(stored) => unstamp(&self.keys.unseal(stored.message.body.clone()).await?)?,
                None => T::default(),
            };
            let mut after = before.clone();
            let answer = change(&mut after);
            if after == before {
                return Ok(answer);
            }
            let mut message = Message::bare(subject.clone(), stamp(&after));
            if let Some(run) = run {
                message.body = self.keys.seal(run, message.body).await?;
            }
            if self.bus.broker.replace(&message, stored.map_or(0, |it| it.sequence)).await? {
                if after == T::default()
                    && let Some(empty) =
                        self.bus.broker.last(&subject).await?.filter(|it| it.message.body == message.body)
                {
                    self.bus.broker.delete(&empty).await?;
                }
                return Ok(answer);
            }
        }
    }
}
