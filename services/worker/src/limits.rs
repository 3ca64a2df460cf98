//! Waiting for the fleet's shared limits. On each worker the waiters for one limit form a line, and only its head asks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use quorate_bus::Bus;
use quorate_runtime::{Runtime, persist};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

const ASK_EVERY: Duration = Duration::from_millis(25);
/// So many may wait for one key, beyond those who hold its permits. More would crowd other keys out of the worker.
const SHORT_LINE: usize = 8;

pub(crate) struct Limits {
    bus: Bus,
    lines: Mutex<HashMap<String, Weak<Shared>>>,
}

#[derive(Default)]
struct Shared {
    head: tokio::sync::Mutex<()>,
    freed: Notify,
}

pub(crate) struct Line {
    bus: Bus,
    name: String,
    permits: u32,
    shared: Arc<Shared>,
}

/// Dropping it frees the permit, however the step ends. If the worker dies, its lease runs out.
pub(crate) struct Permit {
    _frees: DropGuard,
}

impl Limits {
    pub fn new(runtime: &Runtime) -> Self {
        Self { bus: runtime.bus.clone(), lines: Mutex::default() }
    }

    pub fn join_line(&self, name: &str, permits: u32) -> Line {
        let mut lines = self.lines.lock().expect("nothing panics while it holds the lock");
        let shared = lines.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            if lines.len() == lines.capacity() {
                lines.retain(|_, line| line.strong_count() > 0);
            }
            let shared = Arc::default();
            lines.insert(name.to_owned(), Arc::downgrade(&shared));
            shared
        });
        Line { bus: self.bus.clone(), name: name.to_owned(), permits, shared }
    }

    pub fn join_short_line(&self, name: &str, permits: u32) -> Option<Line> {
        Some(self.join_line(name, permits))
            .filter(|line| Arc::strong_count(&line.shared) <= 2 * permits as usize + SHORT_LINE)
    }

    pub async fn take_turn(&self, name: &str, interval: Duration) {
        let line = self.join_line(&format!("turn:{name}"), 1);
        let _head = line.shared.head.lock().await;
        while let Some(wait) = persist("asking for a turn", || self.bus.limits.take_turn(name, interval)).await {
            sleep(wait).await;
        }
    }
}

impl Line {
    /// For limits that are kept elsewhere.
    pub async fn head(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.shared.head.lock().await
    }

    pub async fn permit(self) -> Permit {
        let shared = self.shared.clone();
        let line = Arc::new(self);
        let _head = shared.head.lock().await;
        let holder = uuid::Uuid::new_v4().to_string();
        let done = CancellationToken::new();
        let (held, is_held) = tokio::sync::oneshot::channel();
        // A task of its own, so that a permit is freed even if the waiter is dropped in the middle of asking.
        tokio::spawn(line.keep(holder, held, done.clone()));
        let permit = Permit { _frees: done.drop_guard() };
        let _ = is_held.await;
        permit
    }

    async fn keep(self: Arc<Self>, holder: String, held: tokio::sync::oneshot::Sender<()>, done: CancellationToken) {
        let limits = &self.bus.limits;
        let lease = self.bus.lease();
        let hold = || limits.hold(&self.name, &holder, self.permits, lease);
        let asking_then_renewing = async {
            while !persist("asking for a permit", hold).await {
                let _ = timeout(ASK_EVERY, self.shared.freed.notified()).await;
            }
            let _ = held.send(());
            loop {
                sleep(lease / 4).await;
                let _ = hold().await;
            }
        };
        done.run_until_cancelled(asking_then_renewing).await;
        let _ = limits.let_go(&self.name, &holder).await;
        self.shared.freed.notify_one();
    }
}
