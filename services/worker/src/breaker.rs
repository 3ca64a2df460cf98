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
/// The first failures of an outage wait this long for the others, so that they do not spend attempts either.
const WAIT_FOR_OTHERS: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Breakers(Mutex<HashMap<String, Arc<Breaker>>>);

#[derive(Default)]
struct Breaker {
    state: watch::Sender<State>,
    /// Held by the one call that tries the provider during an outage. Those who wait take turns at it.
    probe: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct State {
    /// Since the last call that the provider answered.
    failed: HashMap<RunId, Instant>,
    outage: Option<Outage>,
}

#[derive(Clone, Copy)]
struct Outage {
    next_probe: Instant,
    pause: Duration,
}

pub(crate) struct Ticket {
    model: String,
    breaker: Arc<Breaker>,
    probe: Option<OwnedMutexGuard<()>>,
}

impl Breakers {
    /// Leave to call the model. Without `waits`, it is `None` during an outage, unless a probe is due.
    pub async fn ticket(&self, model: &str, waits: bool) -> Option<Ticket> {
        let breaker =
            self.0.lock().expect("nothing panics while it holds the lock").entry(model.to_owned()).or_default().clone();
        let next_probe = || breaker.state.borrow().outage.map(|outage| outage.next_probe);
        let probe = match next_probe() {
            None => None,
            Some(due) if !waits => Some(breaker.probe.clone().try_lock_owned().ok().filter(|_| due <= Instant::now())?),
            Some(_) => {
                let my_turn = async {
                    let probe = breaker.probe.clone().lock_owned().await;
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
    pub async fn report(self, run: &RunId, health: Health) -> bool {
        let Self { model, breaker, probe } = self;
        breaker.state.send_if_modified(|state| {
            let was_down = state.outage.is_some();
            state.record(run, health, probe.is_some(), Instant::now());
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
    fn record(&mut self, run: &RunId, health: Health, was_probe: bool, now: Instant) {
        let Health::Down { retry_after_ms } = health else { return *self = Self::default() };
        let pause = match self.outage {
            Some(outage) if was_probe => (outage.pause * 2).min(LONGEST_PAUSE),
            Some(_) => return,
            None => {
                self.failed.retain(|_, at| now - *at < FAILURES_COUNT_FOR);
                self.failed.insert(run.clone(), now);
                if self.failed.len() < RUNS_TO_OPEN {
                    return;
                }
                FIRST_PAUSE
            }
        };
        self.outage =
            Some(Outage { next_probe: now + pause.max(Duration::from_millis(retry_after_ms.unwrap_or(0))), pause });
    }
}
