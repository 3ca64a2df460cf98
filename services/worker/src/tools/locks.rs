//! Locks that make writes on one key take turns, across runs and workflows.

use std::sync::OnceLock;
use std::time::Duration;

use quorate_flow::evaluate;
use quorate_plan::{ARGUMENTS, Tool, With, canonical, digest};
use quorate_runtime::Runtime;
use quorate_wire::Data;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::send::GRACE_MS;
use crate::limits::Limits;
use crate::step::{Context, Stop};

const ASK_EVERY: Duration = Duration::from_millis(25);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Holder {
    /// The idempotency key of the call, so that its next try need not wait for it.
    by: String,
    until_ms: u64,
}

pub(super) struct Locks<'a> {
    pub context: &'a Context<'a>,
    pub limits: &'a Limits,
}

pub(super) struct Lock {
    runtime: Runtime,
    name: String,
    holder: Holder,
    /// Another try of the same call held it when it was taken.
    earlier: Holder,
    pub taken_at_ms: u64,
}

impl Locks<'_> {
    /// It lasts for as long as the call may, and needs no renewing.
    pub async fn take(&self, tool: &Tool, arguments: &Data, key: &str) -> Result<Option<Lock>, Stop> {
        let Some(expression) = &tool.lock else { return Ok(None) };
        let runtime = self.context.runtime;
        let value = evaluate(expression, &With(ARGUMENTS, arguments.value(), &Value::Null)).map_err(Stop::failed)?;
        let name = format!("lock.{}", digest(canonical(&value)));
        let line = self.limits.join_line(&name, 1);
        let taking = async {
            let _head = line.head().await;
            loop {
                let now_ms = runtime.now_ms();
                let until_ms = now_ms + tool.timeout_ms + GRACE_MS;
                let earlier = OnceLock::new();
                let take = |holder: &mut Holder| {
                    let is_held = now_ms < holder.until_ms;
                    if is_held && holder.by != key {
                        return None;
                    }
                    earlier.get_or_init(|| if is_held { holder.clone() } else { Holder::default() });
                    *holder = Holder { by: key.to_owned(), until_ms: until_ms.max(holder.until_ms) };
                    Some(holder.clone())
                };
                if let Some(holder) = runtime.state.update(&name, take).await? {
                    let earlier = earlier.into_inner().unwrap_or_default();
                    return Ok(Some(Lock { runtime: runtime.clone(), name, holder, earlier, taken_at_ms: now_ms }));
                }
                tokio::time::sleep(ASK_EVERY).await;
            }
        };
        self.context.wait(taking).await?
    }
}

impl Lock {
    /// Unless the write has been made, an earlier try may still be making it, and gets the lock back.
    pub async fn release(self, is_made: bool) -> quorate_runtime::Result<()> {
        let release = |holder: &mut Holder| {
            if *holder == self.holder {
                *holder = if is_made { Holder::default() } else { self.earlier.clone() };
            }
        };
        self.runtime.state.update(&self.name, release).await
    }
}
