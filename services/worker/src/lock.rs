//! Locks that make writes on one key take turns, across runs and workflows.

use std::time::Duration;

use quorate_plan::{ARGUMENTS, With, canonical, digest};
use quorate_runtime::{Result, Runtime};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::effect::{Call, GRACE_MS};
use crate::job::Job;

const ASK_EVERY: Duration = Duration::from_millis(25);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Held {
    /// The idempotency key of the call, so that its next try need not wait for it.
    by: String,
    until_ms: u64,
}

pub(crate) struct Lock {
    runtime: Runtime,
    name: String,
    held: Held,
    pub taken_at_ms: u64,
}

impl Job<'_> {
    /// It lasts for as long as the call may, and needs no renewing.
    pub async fn lock(&self, call: &Call<'_>, key: &str) -> Result<Option<Lock>> {
        let (Some(expr), runtime) = (&call.tool.lock, &self.worker.runtime) else { return Ok(None) };
        let name =
            format!("lock.{}", digest(canonical(&expr.value(&With(ARGUMENTS, call.arguments.value(), &Value::Null)))));
        let line = self.worker.limits.join_line(&name, 1);
        let taking = async {
            let _head = line.head().await;
            loop {
                let now_ms = runtime.now_ms();
                let mine = Held { by: key.to_owned(), until_ms: now_ms + call.tool.timeout_ms + GRACE_MS };
                let take =
                    |held: &mut Held| (held.by == key || held.until_ms <= now_ms).then(|| held.clone_from(&mine));
                if runtime.update(&name, take).await?.is_some() {
                    return Ok(Some(Lock {
                        runtime: runtime.clone(),
                        name: name.clone(),
                        held: mine,
                        taken_at_ms: now_ms,
                    }));
                }
                tokio::time::sleep(ASK_EVERY).await;
            }
        };
        self.wait(taking).await
    }
}

impl Lock {
    pub async fn release(self) -> Result<()> {
        self.runtime.update(&self.name, |held: &mut Held| _ = (*held == self.held).then(|| std::mem::take(held))).await
    }
}
