//! The fleet's caps on cost. A ledger says which are reached, and every process keeps a copy of that.

use std::sync::Arc;

use quorate_flow::caps::{Caps, Reached};
use quorate_wire::Run;
use tokio::sync::watch;

use crate::{Result, SharedState};

const NAME_IN_STATE: &str = "caps";

pub struct CapStore {
    state: Arc<SharedState>,
    known: watch::Sender<Caps>,
}

impl CapStore {
    pub(crate) fn new(state: Arc<SharedState>) -> Self {
        Self { state, known: watch::Sender::default() }
    }

    pub async fn read(&self) -> Result<Caps> {
        self.state.read(NAME_IN_STATE).await
    }

    pub async fn refresh(&self) -> Result<()> {
        self.known.send_replace(self.read().await?);
        Ok(())
    }

    /// Returns them as they are afterwards.
    pub async fn change(&self, change: impl Fn(&mut Caps)) -> Result<Caps> {
        let changed = |caps: &mut Caps| {
            change(caps);
            caps.clone()
        };
        self.state.update(NAME_IN_STATE, changed).await
    }

    pub fn are_in_use(&self) -> bool {
        !self.known.borrow().set.is_empty()
    }

    pub fn in_the_way_of(&self, run: &Run) -> Option<Reached> {
        self.known.borrow().in_the_way_of(run, self.state.bus.now_ms()).cloned()
    }
}
