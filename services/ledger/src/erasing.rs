//! Carrying out the erasures in the broker's log. Every step can be repeated.
//!
//! The database keeps the same list. So whichever store is restored from a copy, the other has the erasures made again.

use std::collections::{BTreeMap, HashMap};

use futures::{StreamExt, TryStreamExt};
use quorate_bus::{Since, Stored};
use quorate_flow::retention::Stamp;
use quorate_runtime::{ErasedIds, FAN, KEY_TRUSTED_FOR};
use quorate_wire::{Admission, Announcement, Body, Erasure, Key, Outcome, Record, RunId, Unreadable};

use crate::connection::on_one_connection;
use crate::tables::{ErasedRun, RecordRow};
use crate::{Ledger, Left, Result};

/// Each round reads the audit and the events from end to end, so it takes many.
const AT_ONCE: usize = 50_000;
/// The shared value that has the sequence of the last erasure that is finished. It goes back when the broker does.
const FINISHED: &str = "erased";

impl Ledger {
    /// The sequence through which both stores have been erased. `None` if the log lacks the database's last erasure.
    pub(crate) async fn erased_through(&self) -> Result<Option<u64>> {
        let Stamp { sequence, at_ms } = self.tables.erasure_progress().await?;
        if !self.runtime.bus.broker.holds(&self.runtime.erasures.log(), sequence, at_ms).await? {
            return Ok(None);
        }
        Ok(Some(sequence.min(self.runtime.state.read(FINISHED).await?)))
    }

    pub(crate) async fn carry_out_erasures(&self) -> Result<Left> {
        on_one_connection(&self.runtime, self.carry_out_pending_erasures()).await
    }

    async fn carry_out_pending_erasures(&self) -> Result<Left> {
        let done = self.erased_through().await?;
        if done.is_none() {
            for erasure in self.tables.erasures().await? {
                self.runtime.erasures.request(erasure).await?;
            }
        }
        let pending = self.erasures_from(done.unwrap_or(0) + 1).await?;
        let Some(last) = pending.last() else { return Ok(Left::Nothing) };
        let mut erasures = BTreeMap::<RunId, Erasure>::new();
        for stored in &pending {
            let erasure: Erasure = Record::in_message(&stored.message)?;
            if erasures.get(&erasure.run).is_none_or(|known| known.until_ms < erasure.until_ms) {
                erasures.insert(erasure.run.clone(), erasure);
            }
        }
        // They may be made again for the database's sake, and are then unfinished once more.
        self.runtime.state.update(FINISHED, |finished| *finished = done.unwrap_or(0)).await?;
        self.erase(erasures.into_values().collect(), Stamp { sequence: last.sequence, at_ms: last.at_ms }).await?;
        self.runtime.state.update(FINISHED, |finished| *finished = last.sequence).await?;
        Ok(Left::More)
    }

    async fn erasures_from(&self, sequence: u64) -> Result<Vec<Stored>> {
        let broker = &self.runtime.bus.broker;
        let log = self.runtime.erasures.log();
        let mut pending = Vec::new();
        if broker.next(&log, sequence).await?.is_none() {
            return Ok(pending);
        }
        let mut cursor = broker.cursor(&log, Since::Sequence(sequence)).await?;
        while pending.len() < AT_ONCE
            && let batch = cursor.read().await?
            && !batch.is_empty()
        {
            pending.extend(batch);
        }
        Ok(pending)
    }

    async fn erase(&self, erasures: Vec<Erasure>, last: Stamp) -> Result<()> {
        let runtime = &self.runtime;
        // The runs' statuses and costs stay, so they are copied while the journal can be read.
        self.catch_up_proved().await?;
        let ids = self.erased_ids(&erasures).await?;
        let whole = || erasures.iter().map(|it| &it.run).filter(|id| ids[*id].is_none()).cloned().collect::<Vec<_>>();
        self.for_each(whole(), |id| self.close_and_destroy_key(id)).await?;

        // From then on nothing more of them is written, sent or copied.
        tokio::time::sleep(KEY_TRUSTED_FOR).await;
        self.catch_up_proved().await?;
        let with_remains = |erasure: Erasure| self.with_remains(ids[&erasure.run], erasure);
        self.tables.erase(self.for_each(erasures.clone(), with_remains).await?, last).await?;

        self.for_each(whole(), |id| self.release(id)).await?;
        runtime.erasures.shred_messages(&ids).await?;
        self.tables.shred_deleted().await
    }

    async fn for_each<A, T, F: Future<Output = Result<T>>>(
        &self,
        items: Vec<A>,
        act: impl Fn(A) -> F,
    ) -> Result<Vec<T>> {
        let acts: Vec<F> = items.into_iter().map(act).collect();
        futures::stream::iter(acts).buffered(FAN).try_collect().await
    }

    /// A journal that was rewound is copied anew, and would bring back what had been erased before that.
    async fn catch_up_proved(&self) -> Result<()> {
        for partition in &self.partitions {
            partition.proved_progress().await?;
        }
        self.catch_up().await
    }

    async fn erased_ids(&self, erasures: &[Erasure]) -> Result<ErasedIds> {
        let ids: Vec<RunId> = erasures.iter().map(|erasure| erasure.run.clone()).collect();
        let held = self.tables.held_runs(&ids).await?;
        let starts: HashMap<RunId, u64> = held.into_iter().map(|run| (run.id, run.started_at_ms)).collect();
        let spared_from =
            |erasure: &Erasure| starts.get(&erasure.run).copied().filter(|start| *start > erasure.until_ms);
        Ok(erasures.iter().map(|erasure| (erasure.run.clone(), spared_from(erasure))).collect())
    }

    async fn kept_record<T: TryFrom<Body, Error = Unreadable>>(&self, id: &RunId, key: &Key) -> Result<Option<T>> {
        let Some((_, message)) = self.tables.record(id, &key.to_string()).await? else { return Ok(None) };
        Ok(Some(Record::read(self.runtime.blobs.whole_body(&message).await?)?.1.try_into()?))
    }

    /// With a closure, the run's key stays taken, and readers turn from the journal to the ledger.
    async fn close(&self, id: &RunId) -> Result<Option<Admission>> {
        let admission: Option<Admission> = self.kept_record(id, &Key::Admission).await?;
        if let Some(admission) = &admission {
            self.runtime.archive.close(id, admission.input_digest.clone()).await?;
        }
        Ok(admission)
    }

    async fn close_and_destroy_key(&self, id: RunId) -> Result<()> {
        self.close(&id).await?;
        Ok(self.runtime.erasures.destroy_key(&id).await?)
    }

    /// For a run that a restore had made open again. The sweep may have taken its closure away, and turns may wait for it.
    async fn release(&self, id: RunId) -> Result<()> {
        if let Some(conversation) = self.close(&id).await?.and_then(|admission| admission.run.conversation) {
            self.runtime.conversations.leave(&conversation, &id).await?;
        }
        Ok(())
    }

    async fn with_remains(&self, spared_from_ms: Option<u64>, erasure: Erasure) -> Result<ErasedRun> {
        let id = &erasure.run;
        let mut records: Vec<(Key, Body)> = Vec::new();
        if spared_from_ms.is_none() {
            if let Some(admission) = self.kept_record::<Admission>(id, &Key::Admission).await? {
                records.push((Key::Admission, admission.erased().into()));
            }
            if let Some(outcome) = self.kept_record::<Outcome>(id, &Key::Outcome).await? {
                let announcement = Announcement { at_ms: outcome.at_ms };
                records.push((Key::Outcome, outcome.erased(erasure.clone()).into()));
                records.push((Key::Announcement, announcement.into()));
            }
        }
        let row = |((key, body), sequence): ((Key, Body), u64)| {
            let message = Record::message(self.runtime.bus.subjects.journal(id, &key), body);
            RecordRow { run: id.clone(), name: key.to_string(), sequence, message }
        };
        let remains = records.into_iter().zip(1..).map(row).collect();
        Ok(ErasedRun { erasure, spared_from_ms, remains })
    }
}
