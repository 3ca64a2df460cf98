//! Holding a model's calls while its provider is down. Each worker finds that out for itself.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use quorate_agents::Health;
use quorate_wire::RunId;
use tokio::sync::{OwnedMutexGuard, watch};
use tokio::time::{Instant, sleep_until, timeout};

/// Runs, not calls: one input that a provider cannot take must use up its attempts and become a dead letter.
const RUNS_TO_OPEN: usize = 3;
const FAILURES_COUNT_FOR: Duration = Duration::from_secs(30);
const SUSPECTED_FOR: Duration = Duration::from_secs(600);
/// The first failures of an outage wait this long for the others, so that they do not spend attempts either.
const WAIT_FOR_OTHERS: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Breakers(Mutex<HashMap<String, Arc<Breaker>>>);

#[derive(Default)]
struct Breaker {
    state: watch::Sender<State>,
    /// Held by the call that tries the provider during an outage. Runs that have failed take turns at the one, and new
    /// runs at the other, since the fault may lie with the runs that failed.
    retry_probe: Arc<tokio::sync::Mutex<()>>,
    new_probe: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct State {
    /// Since the last call that the provider answered.
    failed: HashMap<RunId, Instant>,
    /// Runs that failed before the provider answered another. If they fail again, the fault is theirs.
    suspects: HashMap<RunId, Instant>,
    outage: Option<Outage>,
}

#[derive(Clone, Copy)]
struct Outage {
    probed_at: Instant,
    pause: Duration,
    /// What the provider asked for.
    least_pause: Duration,
}

pub(crate) struct Ticket {
    model: String,
    breaker: Arc<Breaker>,
    probe: Option<OwnedMutexGuard<()>>,
}

impl Breakers {
    pub fn is_open(&self, model: &str) -> bool {
        let breakers = self.0.lock().expect("nothing panics while it holds the lock");
        breakers.get(model).is_some_and(|breaker| breaker.state.borrow().outage.is_some())
    }

    /// Leave to call the model. Without `waits`, it is `None` during an outage, unless a probe is due.
    pub async fn ticket(&self, model: &str, run: &RunId, waits: bool) -> Option<Ticket> {
        let breaker =
            self.0.lock().expect("nothing panics while it holds the lock").entry(model.to_owned()).or_default().clone();
        // With a fallback every run is new, and none is held up by a slow probe.
        let is_new = waits && !breaker.state.borrow().failed.contains_key(run);
        let turns = if is_new { breaker.new_probe.clone() } else { breaker.retry_probe.clone() };
        let due = |it: Outage| it.probed_at + it.least_pause.max(if is_new { FIRST_PAUSE } else { it.pause });
        let next_probe = || breaker.state.borrow().outage.map(due);
        let probe = match next_probe() {
            None => None,
            Some(due) if !waits => Some(turns.try_lock_owned().ok().filter(|_| due <= Instant::now())?),
            Some(_) => {
                let my_turn = async {
                    let probe = turns.lock_owned().await;
                    sleep_until(next_probe().unwrap_or_else(Instant::now)).await;
                    probe
                };
                tokio::select! {
                    biased;
                    () = breaker.until(|state| state.outage.is_none()) => None,
                    probe = my_turn => Some(probe),
                }
            }
        };
        Some(Ticket { model: model.to_owned(), breaker, probe })
    }
}

impl Breaker {
    async fn until(&self, holds: impl Fn(&State) -> bool) {
        let _ = self.state.subscribe().wait_for(holds).await;
    }
}

impl Ticket {
    /// Returns whether the call failed because of an outage.
    pub async fn report(self, run: &RunId, health: Health, retry_after_ms: Option<u64>) -> bool {
        let Self { model, breaker, probe } = self;
        if health == Health::Failing && breaker.state.borrow().suspects.contains_key(run) {
            return false;
        }
        breaker.state.send_if_modified(|state| {
            let was_down = state.outage.is_some();
            match health {
                Health::Up => state.note_answer(run),
                _ => state.note_failure(run, probe.is_some(), Duration::from_millis(retry_after_ms.unwrap_or(0))),
            }
            match (was_down, state.outage.is_some()) {
                (false, true) => tracing::warn!(model, "the provider is down; its steps are held"),
                (true, false) => tracing::info!(model, "the provider is back"),
                _ => return false,
            }
            true
        });
        drop(probe);
        health != Health::Up && timeout(WAIT_FOR_OTHERS, breaker.until(|state| state.outage.is_some())).await.is_ok()
    }
}

impl State {
    fn note_answer(&mut self, run: &RunId) {
        if !self.failed.is_empty() {
            self.suspects.retain(|_, failed_at| failed_at.elapsed() < SUSPECTED_FOR);
            self.suspects.extend(self.failed.drain());
        }
        self.suspects.remove(run);
        self.outage = None;
    }

    fn note_failure(&mut self, run: &RunId, was_probe: bool, least_pause: Duration) {
        let counts_for = if self.outage.is_some() { SUSPECTED_FOR } else { FAILURES_COUNT_FOR };
        self.failed.retain(|_, failed_at| failed_at.elapsed() < counts_for);
        self.failed.insert(run.clone(), Instant::now());
        let pause = match self.outage {
            Some(outage) if was_probe => (outage.pause * 2).min(LONGEST_PAUSE),
            None if self.failed.len() >= RUNS_TO_OPEN => FIRST_PAUSE,
            _ => return,
        };
        self.outage = Some(Outage { probed_at: Instant::now(), pause, least_pause });
    }
}
