//! Barriers and limits in memory.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::time::Instant;

use crate::ports::{REMEMBER_CLOSED, TURN_CREDIT};
use crate::{BarrierState, Barriers, Limits, Result};

#[derive(Default)]
pub struct EmbeddedState(Mutex<State>);

#[derive(Clone, Default)]
struct State {
    epoch: Option<String>,
    barriers: HashMap<String, Barrier>,
    due: BTreeSet<(u64, String)>,
    closed: HashSet<String>,
    closed_order: VecDeque<(Instant, String)>,
    /// For each limit, when each holder's lease ends.
    holders: HashMap<String, HashMap<String, Instant>>,
    next_turns: HashMap<String, Instant>,
}

#[derive(Clone, Default)]
struct Barrier {
    opening: Option<Bytes>,
    arrivals: BTreeMap<u32, Bytes>,
    tally: BTreeMap<String, u32>,
    due_at_ms: Option<u64>,
}

impl EmbeddedState {
    /// Loses everything, as a Redis may.
    pub fn flush(&self) {
        *self.lock() = State::default();
    }

    pub fn snapshot(&self) -> Self {
        Self(self.lock().clone().into())
    }

    /// Loses what was written since the snapshot, as a Redis does that fails over.
    pub fn restore(&self, snapshot: &Self) {
        self.lock().clone_from(&snapshot.lock());
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics while it holds the lock")
    }
}

impl State {
    fn state(&mut self, id: &str) -> BarrierState {
        while let Some((_, old)) =
            self.closed_order.pop_front_if(|(closed_at, _)| closed_at.elapsed() > REMEMBER_CLOSED)
        {
            self.closed.remove(&old);
        }
        match self.barriers.get(id) {
            Some(barrier) if barrier.opening.is_some() => BarrierState::Open(barrier.tally.clone()),
            _ if self.closed.contains(id) => BarrierState::Closed,
            _ => BarrierState::Unopened,
        }
    }

    fn set_due(&mut self, id: &str, due_at_ms: Option<u64>) {
        let Some(barrier) = self.barriers.get_mut(id) else { return };
        if let Some(earlier) = std::mem::replace(&mut barrier.due_at_ms, due_at_ms) {
            self.due.remove(&(earlier, id.to_owned()));
        }
        self.due.extend(due_at_ms.map(|time| (time, id.to_owned())));
    }
}

#[async_trait]
impl Barriers for EmbeddedState {
    async fn open(&self, id: &str, opening: Bytes, deadline_ms: Option<u64>) -> Result<BarrierState> {
        let mut state = self.lock();
        if state.state(id) == BarrierState::Unopened {
            state.barriers.entry(id.to_owned()).or_default().opening = Some(opening);
            state.set_due(id, deadline_ms);
        }
        Ok(state.state(id))
    }

    async fn arrive(
        &self,
        id: &str,
        branch: u32,
        mark: &str,
        arrival: Bytes,
        recheck_at_ms: u64,
    ) -> Result<BarrierState> {
        let mut state = self.lock();
        if state.state(id) != BarrierState::Closed {
            let barrier = state.barriers.entry(id.to_owned()).or_default();
            barrier.arrivals.entry(branch).or_insert_with(|| {
                *barrier.tally.entry(mark.to_owned()).or_default() += 1;
                arrival
            });
            if barrier.opening.is_none() && barrier.due_at_ms.is_none() {
                state.set_due(id, Some(recheck_at_ms));
            }
        }
        Ok(state.state(id))
    }

    async fn state(&self, id: &str) -> Result<BarrierState> {
        Ok(self.lock().state(id))
    }

    async fn contents(&self, id: &str) -> Result<(Option<Bytes>, Vec<Bytes>)> {
        Ok(self
            .lock()
            .barriers
            .get(id)
            .map(|it| (it.opening.clone(), it.arrivals.values().cloned().collect()))
            .unwrap_or_default())
    }

    async fn close(&self, id: &str) -> Result<()> {
        let mut state = self.lock();
        state.set_due(id, None);
        state.barriers.remove(id);
        if state.closed.insert(id.to_owned()) {
            state.closed_order.push_back((Instant::now(), id.to_owned()));
        }
        Ok(())
    }

    async fn lease_due(&self, now_ms: u64, until_ms: u64, most: usize) -> Result<Vec<String>> {
        let mut state = self.lock();
        let due: Vec<String> =
            state.due.iter().take_while(|(time, _)| *time <= now_ms).take(most).map(|(_, id)| id.clone()).collect();
        due.iter().for_each(|id| state.set_due(id, Some(until_ms)));
        Ok(due)
    }

    async fn count_open(&self) -> Result<u64> {
        Ok(self.lock().barriers.values().filter(|barrier| barrier.opening.is_some()).count() as u64)
    }

    async fn epoch(&self) -> Result<String> {
        Ok(self.lock().epoch.get_or_insert_with(|| uuid::Uuid::new_v4().to_string()).clone())
    }
}

#[async_trait]
impl Limits for EmbeddedState {
    async fn hold(&self, name: &str, holder: &str, permits: u32, lease: Duration) -> Result<bool> {
        let mut state = self.lock();
        let now = Instant::now();
        let holders = state.holders.entry(name.to_owned()).or_default();
        holders.retain(|_, lease_ends| *lease_ends > now);
        let has_permit = holders.contains_key(holder) || holders.len() < permits as usize;
        if has_permit {
            holders.insert(holder.to_owned(), now + lease);
        }
        Ok(has_permit)
    }

    async fn let_go(&self, name: &str, holder: &str) -> Result<()> {
        let mut state = self.lock();
        let holders = state.holders.entry(name.to_owned()).or_default();
        holders.remove(holder);
        if holders.is_empty() {
            state.holders.remove(name);
        }
        Ok(())
    }

    async fn take_turn(&self, name: &str, interval: Duration) -> Result<Option<Duration>> {
        let mut state = self.lock();
        let now = Instant::now();
        let turn = state.next_turns.entry(name.to_owned()).or_insert(now);
        if *turn > now {
            return Ok(Some(*turn - now));
        }
        *turn = now - TURN_CREDIT.min(now - *turn) + interval;
        Ok(None)
    }
}
