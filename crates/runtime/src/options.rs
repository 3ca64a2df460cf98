//! What every process of a fleet must agree on. It can change while they run.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ModelLimits {
    pub max_concurrency: Option<NonZeroU32>,
    pub requests_per_minute: Option<NonZeroU32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// Keeps results and errors out of workflows' outcome events.
    pub metadata_only: bool,
    /// How long after its start a run stays in the journal at least. Hosts' clocks must agree to within half of it.
    pub journal_retention: Duration,
    /// How long after its end a run can be looked up, and its key makes no second run.
    pub history_retention: Duration,
    /// How long the audit's rows are kept, if not for good.
    pub audit_retention: Option<Duration>,
    /// By the model's name. Without them, each model has those of its own settings.
    pub model_limits: Option<BTreeMap<String, ModelLimits>>,
    /// When the fleet was last restored from a backup.
    pub restored_at_ms: Option<u64>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            metadata_only: false,
            journal_retention: Duration::from_secs(60),
            history_retention: Duration::from_secs(30 * 24 * 3600),
            audit_retention: None,
            model_limits: None,
            restored_at_ms: None,
        }
    }
}

#[derive(Clone)]
pub struct LiveOptions(watch::Sender<Arc<Options>>);

impl LiveOptions {
    pub(crate) fn new(options: Options) -> Self {
        Self(watch::Sender::new(Arc::new(options)))
    }

    pub fn get(&self) -> Arc<Options> {
        self.0.borrow().clone()
    }

    pub fn set(&self, options: Options) {
        if *self.get() != options {
            self.0.send_replace(Arc::new(options));
        }
    }

    /// Returns once they are no longer these.
    pub async fn changed_from(&self, known: &Options) {
        // The sender is in `self`, so it is never gone.
        let _ = self.0.subscribe().wait_for(|options| **options != *known).await;
    }
}
