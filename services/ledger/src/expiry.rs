//! Deleting old history, as `quorate_flow::retention` decides, and freeing the keys of its runs.

use std::collections::HashSet;
use std::time::Duration;

use quorate_bus::Since;
use quorate_flow::retention::{OldRun, expires};
use quorate_runtime::{KEY_TRUSTED_FOR, all};
use quorate_wire::RunId;

use crate::{Ledger, Left, Result};

const AT_ONCE: usize = 1000;
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// Each round reads the whole audit.
const LONGEST_PAUSE_FOR_AUDIT: Duration = Duration::from_secs(6 * 3600);

impl Ledger {
    pub(crate) async fn expire(&self) -> Result<Left> {
        for partition in &self.partitions {
            partition.proved_progress().await?;
        }
        let now_ms = self.now_ms();
        let options = self.runtime.options.get();
        let retention_ms = u64::try_from(options.history_retention.as_millis()).unwrap_or(u64::MAX);
        let cutoff_ms = now_ms.saturating_sub(retention_ms);
        self.expire_runs(retention_ms, now_ms).await?;
        self.free_keys(&self.tables.batches_completed_before(cutoff_ms).await?, now_ms).await?;
        self.tables.delete_batches(cutoff_ms).await?;
        self.expire_unknown_closures(cutoff_ms).await?;
        let pause = (options.history_retention / 4).min(LONGEST_PAUSE);
        let _ = tokio::time::timeout(pause, self.runtime.options.changed_from(&options)).await;
        Ok(Left::Nothing)
    }

    pub(crate) async fn expire_audit(&self) -> Result<Left> {
        let options = self.runtime.options.get();
        let mut pause = LONGEST_PAUSE_FOR_AUDIT;
        if let Some(retention) = options.audit_retention {
            let retention_ms = u64::try_from(retention.as_millis()).unwrap_or(u64::MAX);
            self.tables.expire_audit(self.now_ms().saturating_sub(retention_ms)).await?;
            pause = pause.min(retention / 4);
        }
        let _ = tokio::time::timeout(pause, self.runtime.options.changed_from(&options)).await;
        Ok(Left::Nothing)
    }

    async fn expire_runs(&self, retention_ms: u64, now_ms: u64) -> Result<()> {
        let cutoff_ms = now_ms.saturating_sub(retention_ms);
        let mut page = self.tables.old_runs(cutoff_ms, &OldRun::default(), AT_ONCE).await?;
        if page.is_empty() {
            return Ok(());
        }
        let letters: HashSet<String> =
            self.runtime.dead_letters.list().await?.into_iter().map(|it| it.content.id).collect();
        while let Some(last) = page.last().cloned() {
            page.retain(|run| expires(run, letters.contains(&run.id.value), retention_ms, now_ms));
            let ids: Vec<RunId> = page.into_iter().map(|run| run.id).collect();
            // The keys go first, so that a crash leaves no closure without its rows.
            self.free_keys(&ids, now_ms).await?;
            self.tables.delete_runs(ids).await?;
            page = self.tables.old_runs(cutoff_ms, &last, AT_ONCE).await?;
        }
        Ok(())
    }

    /// A database that was restored, or taken without the old one's history, does not know every run that was closed.
    async fn expire_unknown_closures(&self, cutoff_ms: u64) -> Result<()> {
        let bus = &self.runtime.bus;
        let closures = bus.subjects.of("closed.*");
        if bus.broker.next(&closures, 1).await?.is_none_or(|oldest| oldest.at_ms >= cutoff_ms) {
            return Ok(());
        }
        let mut cursor = bus.broker.cursor(&closures, Since::Sequence(1)).await?;
        loop {
            let batch = cursor.read().await?;
            let old = batch.iter().filter(|stored| stored.at_ms < cutoff_ms);
            let mut ids: Vec<RunId> =
                old.filter_map(|stored| bus.subjects.in_closure(&stored.message.subject)).collect();
            if ids.is_empty() {
                return Ok(());
            }
            let held: HashSet<RunId> = self.tables.held_runs(&ids).await?.into_iter().map(|run| run.id).collect();
            ids.retain(|id| !held.contains(id));
            self.free_keys(&ids, cutoff_ms).await?;
        }
    }

    /// A data key goes only while a closure keeps new runs from taking it up, and is out of use before that closure goes.
    async fn remove_data_keys(&self, ids: &[RunId], decided_at_ms: u64) -> Result<()> {
        let bus = &self.runtime.bus;
        let remove = |id: RunId| async move {
            let closure = bus.broker.last(&bus.subjects.closure(&id)).await?;
            let is_closed = closure.is_some_and(|closure| closure.at_ms <= decided_at_ms);
            if is_closed
                && let Some(key) = bus.broker.last(&bus.subjects.data_key(&id)).await?
                && key.at_ms <= decided_at_ms
            {
                bus.broker.delete(&key).await?;
            }
            Ok(is_closed)
        };
        if all(ids.iter().cloned().map(remove)).await?.contains(&true) {
            tokio::time::sleep(KEY_TRUSTED_FOR).await;
        }
        Ok(())
    }

    /// What was stored after `decided_at_ms` belongs to a new run under the same id.
    async fn free_keys(&self, ids: &[RunId], decided_at_ms: u64) -> Result<()> {
        self.remove_data_keys(ids, decided_at_ms).await?;
        let bus = &self.runtime.bus;
        let free = |id: RunId| async move {
            let late_replies = bus.subjects.of(format_args!("state.job.{id}.*"));
            while let Some(stored) = bus.broker.next(&late_replies, 1).await?
                && stored.at_ms <= decided_at_ms
            {
                bus.broker.delete(&stored).await?;
            }
            // The closure goes last, since it keeps a new run from opening a budget.
            let state = ["budget", "child"].map(|kind| bus.subjects.of(format!("state.{kind}.{id}")));
            for subject in state.into_iter().chain([bus.subjects.closure(&id)]) {
                if let Some(stored) = bus.broker.last(&subject).await?
                    && stored.at_ms <= decided_at_ms
                {
                    bus.broker.delete(&stored).await?;
                }
            }
            Ok(())
        };
        all(ids.iter().cloned().map(free)).await?;
        Ok(())
    }
}
