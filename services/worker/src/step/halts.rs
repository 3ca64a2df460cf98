//! Learning that a running step has been ended from outside, so that its call can be dropped.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::StreamExt;
use quorate_runtime::{Result, Runtime};
use quorate_wire::{Key, RunId, Verdict};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::Stop;

/// A signal is lost while a worker reconnects, so it also polls this often.
const POLL_EVERY: Duration = Duration::from_secs(15);

/// By the subject of the verdict.
#[derive(Clone, Default)]
struct Watched(Arc<Mutex<HashMap<String, Vec<Arc<Notify>>>>>);

impl Watched {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Vec<Arc<Notify>>>> {
        self.0.lock().expect("nothing panics while it holds the lock")
    }
}

pub(crate) struct HaltListener {
    runtime: Runtime,
    watched: Watched,
    _listener: AbortOnDropHandle<()>,
}

pub(crate) struct Watch<'a> {
    halts: &'a HaltListener,
    run: RunId,
    key: Key,
    subject: String,
    signal: Arc<Notify>,
}

impl HaltListener {
    pub async fn listen(runtime: &Runtime) -> Result<Self> {
        let mut halted = runtime.halts.halted_steps().await?;
        let watched = Watched::default();
        let shared = watched.clone();
        let listener = tokio::spawn(async move {
            while let Some(subject) = halted.next().await {
                let subject = String::from_utf8_lossy(&subject);
                shared.lock().get(subject.as_ref()).into_iter().flatten().for_each(|watcher| watcher.notify_one());
            }
        });
        Ok(Self { runtime: runtime.clone(), watched, _listener: AbortOnDropHandle::new(listener) })
    }

    pub fn watch(&self, run: RunId, key: Key) -> Watch<'_> {
        let subject = self.runtime.bus.subjects.journal(&run, &key);
        let signal = Arc::new(Notify::new());
        self.watched.lock().entry(subject.clone()).or_default().push(signal.clone());
        Watch { halts: self, run, key, subject, signal }
    }
}

impl Watch<'_> {
    /// Waits until someone else has stored the verdict.
    pub async fn until_ended(&self) -> Stop {
        loop {
            let is_signalled = tokio::time::timeout(POLL_EVERY, self.signal.notified()).await.is_ok();
            match Box::pin(self.halts.runtime.journal.read::<Verdict>(&self.run, &self.key)).await {
                // Whoever halts a step signals only after it has sent the step's event.
                Ok(Some(verdict)) if is_signalled => return Stop::Halted(verdict.into()),
                Ok(Some(verdict)) => return Stop::Settled(verdict.into()),
                // A broker that is away is no reason to drop a call that is being paid for.
                Ok(None) | Err(quorate_runtime::Error::Bus(_)) => {}
                Err(error) => return error.into(),
            }
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut watched = self.halts.watched.lock();
        let watchers = watched.entry(self.subject.clone()).or_default();
        watchers.retain(|watcher| !Arc::ptr_eq(watcher, &self.signal));
        if watchers.is_empty() {
            watched.remove(&self.subject);
        }
    }
}
