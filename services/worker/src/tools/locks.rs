//! Locks that make writes on one key take turns, across runs and workflows.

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
                let mine = Holder { by: key.to_owned(), until_ms: now_ms + tool.timeout_ms + GRACE_MS };
                let take = |holder: &mut Holder| {
                    let is_free = holder.by == key || holder.until_ms <= now_ms;
                    if is_free {
                        *holder = mine.clone();
                    }
                    is_free
                };
                if runtime.state.update(&name, take).await? {
                    return Ok(Some(Lock { runtime: runtime.clone(), name, holder: mine, taken_at_ms: now_ms }));
                }
                tokio::time::sleep(ASK_EVERY).await;
            }
        };
        self.context.wait(taking).await?
    }
}

impl Lock {
    pub async fn release(self) -> quorate_runtime::Result<()> {
        let release = |holder: &mut Holder| {
            if *holder == self.holder {
                *holder = Holder::default();
            }
        };
        self.runtime.state.update(&self.name, release).await
    }
}
