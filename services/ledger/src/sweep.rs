//! Finding the open runs that are due for a check.

use std::time::Duration;

use quorate_flow::repair::{Presence, Schedule, Timing, Triage, repairs, triage};
use quorate_runtime::Error;
use quorate_wire::{Key, Message};

use crate::connection::on_one_connection;
use crate::tables::DueRun;
use crate::{Ledger, Left, PartitionLedger, Result};

const RUNS_AT_ONCE: usize = 32;
const ASK_FOR_EPOCH_EVERY: Duration = Duration::from_secs(1);

impl Ledger {
    /// When the store of barriers may have lost something, every run that has forked is checked at once.
    pub(crate) async fn watch_barriers(&self) -> Result<Left> {
        let mut known = None;
        loop {
            // A store that is away is the coordinators' to complain of.
            if let Ok(epoch) = self.runtime.bus.barriers.epoch().await {
                if known.as_ref().is_some_and(|known| *known != epoch) {
                    tracing::warn!("Redis may have lost data; barriers are being restored from the journal");
                    crate::persist("waking runs", || self.tables.wake_forked_runs(self.now_ms())).await?;
                }
                known = Some(epoch);
            }
            tokio::time::sleep(ASK_FOR_EPOCH_EVERY).await;
        }
    }
}

impl PartitionLedger {
    pub(crate) async fn sweep(&self) -> Result<Left> {
        on_one_connection(&self.runtime, self.check_due_runs()).await
    }

    async fn check_due_runs(&self) -> Result<Left> {
        let due = self.tables.due_runs(self.partition, self.now_ms(), RUNS_AT_ONCE).await?;
        if due.is_empty() {
            return Ok(Left::Nothing);
        }
        let left = Left::after(due.len(), RUNS_AT_ONCE);
        let check = |mut run: DueRun| async move {
            let mut schedule = Schedule::backing_off(self.timing(&run));
            if let Err(error) = self.check(&mut run, &mut schedule).await {
                tracing::warn!(run = %run.id, "an open run cannot be swept: {error}");
            }
            (run, schedule)
        };
        self.tables.reschedule(self.partition, futures::future::join_all(due.into_iter().map(check)).await).await?;
        Ok(left)
    }

    fn timing(&self, run: &DueRun) -> Timing {
        Timing {
            now_ms: self.now_ms(),
            lease_ms: self.lease_ms(),
            touched_at_ms: run.touched_at_ms,
            repaired_at_ms: run.repaired_at_ms,
        }
    }

    /// A check that fails leaves the schedule as it was.
    async fn check(&self, run: &mut DueRun, schedule: &mut Schedule) -> Result<()> {
        let records = self.tables.records(&run.id, 0, usize::MAX).await?;
        match triage(self.presence(run).await?, run.kept_until_ms) {
            Triage::Repair => {}
            Triage::AwaitCopying => return Ok(()),
            Triage::MarkLost => return self.mark_lost(run).await,
            Triage::RemoveClosure => self.remove_closure(&run.id).await?,
        }
        let messages: Vec<Message> = records.into_iter().map(|(_, message)| message).collect();
        let history = self.runtime.journal.history_of(&run.id, &messages).await?.ok_or(Error::Retired)?;
        let plan = self.runtime.registry.plan_of(&history.admission.run).await?;
        let (repairs, next) = repairs(&plan, &history.admission, &history.records, self.timing(run))?;
        schedule.not_before_ms = next.not_before_ms;
        self.make_repairs(&plan, &history.admission.run, repairs, &mut run.repaired_at_ms).await?;
        *schedule = next;
        Ok(())
    }

    /// A run is closed, and then loses its admission first. Read in this order, one that leaves meanwhile does not look open.
    async fn presence(&self, run: &DueRun) -> Result<Presence> {
        let runtime = &self.runtime;
        let closed_at_ms = runtime.archive.closure(&run.id).await?.map(|closure| closure.at_ms);
        let is_announced = closed_at_ms.is_some() && runtime.journal.holds(&run.id, &Key::Announcement).await?;
        let is_admitted = runtime.journal.holds(&run.id, &Key::Admission).await?;
        let matches_copy =
            !run.is_unconfirmed && runtime.bus.broker.holds(&self.journal(), run.last.sequence, run.last.at_ms).await?;
        Ok(Presence { is_admitted, is_announced, matches_copy, closed_at_ms })
    }

    async fn mark_lost(&self, run: &DueRun) -> Result<()> {
        if self.tables.mark_lost(self.partition, run, self.now_ms()).await? {
            tracing::error!(run = %run.id, "the run is lost: it left the journal before the ledger saw it end");
        }
        Ok(())
    }
}
