//! Copying the journal into the database. A batch of records and the position after it are one transaction.

use std::collections::HashMap;
use std::time::Duration;

use quorate_bus::{Since, Stored};
use quorate_flow::repair::quiet_ms;
use quorate_flow::retention::{Closed, CopyProgress, Stamp, replaces};
use quorate_runtime::all;
use quorate_scoring::{RunScores, Score};
use quorate_wire::{Body, Key, Message, Outcome, Record, RunId, StoredScore, Unreadable, to_millionths};
use serde::Deserialize;

use crate::audit::Audit;
use crate::tables::{Changes, RecordRow};
use crate::{Left, PartitionLedger, Result};

/// Lets records gather, so that a transaction holds many.
const GATHER: Duration = Duration::from_millis(150);
const ENOUGH: usize = 1000;
const PROVE_EVERY: Duration = Duration::from_secs(2);

/// `None` unless it is of a child that has scored a run.
fn scores_in(outcome: &Outcome) -> Option<Vec<StoredScore>> {
    let run = outcome.run.scored_run()?;
    let RunScores { scores, .. } = RunScores::deserialize(outcome.ending.output.as_ref()?.value()).ok()?;
    let stored = |Score { scorer, passed, grade, reason }| StoredScore {
        run: run.clone(),
        scoring: outcome.run.id.clone(),
        scorer,
        passed,
        grade: grade.map(to_millionths),
        reason,
    };
    Some(scores.into_iter().map(stored).collect())
}

impl PartitionLedger {
    /// Returns when its cursor no longer stands at the database's position.
    pub(crate) async fn copy_journal(&self) -> Result<Left> {
        let mut progress = self.proved_progress().await?;
        self.cursor.lock().await.take();
        let mut audit = Audit::default();
        loop {
            let batch = self.messages_after(progress.position).await?;
            // After the read, so that the proof is about the journal that the batch came from.
            let proved = self.proved_progress().await?;
            if proved.pass != progress.pass || proved.position != progress.position {
                return Ok(Left::More);
            }
            if batch.is_empty() {
                continue;
            }
            let changes = self.changes(batch, &mut audit).await?;
            let position = changes.position;
            if !self.tables.copy(self.partition, &progress, changes).await? {
                // Another ledger has gone ahead.
                return Ok(Left::More);
            }
            progress = CopyProgress { position, ..proved };
        }
    }

    /// It may come back empty after a while.
    async fn messages_after(&self, position: Stamp) -> Result<Vec<Stored>> {
        let broker = &self.runtime.bus.broker;
        let mut slot = self.cursor.lock().await;
        let cursor = match &mut *slot {
            Some(cursor) => cursor,
            none => none.insert(broker.cursor(&self.journal(), Since::Sequence(position.sequence + 1)).await?),
        };
        let mut batch = tokio::time::timeout(PROVE_EVERY, cursor.wait()).await.unwrap_or(Ok(Vec::new()))?;
        let Some(last) = batch.last().filter(|_| batch.len() < ENOUGH) else { return Ok(batch) };
        tokio::time::sleep(GATHER).await;
        let more = cursor.read().await?;
        // The journal may have been rewound between the two reads.
        if more.is_empty() || broker.holds(&self.journal(), last.sequence, last.at_ms).await? {
            batch.extend(more);
        } else {
            *slot = None;
        }
        Ok(batch)
    }

    async fn changes(&self, batch: Vec<Stored>, audit: &mut Audit) -> Result<Changes> {
        let mut changes = Changes::default();
        let unsealed = all(batch.iter().map(|stored| self.unsealed(stored))).await?;
        for (Stored { message, sequence, at_ms }, unsealed) in batch.into_iter().zip(unsealed) {
            changes.position = Stamp { sequence, at_ms };
            let Some((run, name)) = self.runtime.bus.subjects.in_journal(&message.subject) else { continue };
            let name = name.to_owned();
            changes.spans.entry(run.clone()).or_insert((sequence, changes.position)).1 = changes.position;
            let Some(message) = unsealed else {
                changes.repeated.extend((Key::parse(&name) == Some(Key::Admission)).then_some(run));
                continue;
            };
            if let Some(key) = Key::parse(&name) {
                use quorate_runtime::Error;
                match self.note(&run, &key, &message, &mut changes, audit).await {
                    Err(Error::Unreadable(Unreadable::Malformed(_)) | Error::Retired) => {
                        tracing::warn!(subject = message.subject, "a journal record cannot be read");
                    }
                    other => other?,
                }
            }
            changes.records.push(RecordRow { run, name, sequence, message });
        }
        self.sort_out_known_ids(&mut changes).await?;
        changes.audit = audit.take_rows();
        changes.now_ms = self.now_ms();
        changes.check_at_ms = changes.now_ms + quiet_ms(self.lease_ms());
        Ok(changes)
    }

    /// The database holds records in plain, so that they outlast the broker and its keys. `None` if its run has been erased.
    async fn unsealed(&self, stored: &Stored) -> quorate_runtime::Result<Option<Message>> {
        match self.runtime.keys.unseal_message(stored.message.clone()).await {
            Err(quorate_runtime::Error::Unreadable(Unreadable::Malformed(_))) => Ok(Some(stored.message.clone())),
            unsealed => unsealed,
        }
    }

    async fn note(
        &self,
        id: &RunId,
        key: &Key,
        message: &Message,
        changes: &mut Changes,
        audit: &mut Audit,
    ) -> quorate_runtime::Result<()> {
        if self.tables.keeps_audit() {
            audit.note(&self.runtime, id, key, message).await?;
        }
        if !matches!(key, Key::Admission | Key::Outcome | Key::Announcement | Key::Batch) {
            return Ok(());
        }
        let body = Record::read(self.runtime.blobs.whole_body(message).await?)?.1;
        let has_scores = matches!(&body, Body::Outcome(outcome) if outcome.run.scored_run().is_some());
        if has_scores || matches!(body, Body::Batch(_)) {
            self.runtime.blobs.fill_blobs(id, &body).await?;
        }
        match body {
            Body::Admission(admission) => changes.admissions.push(admission),
            Body::Outcome(outcome) => {
                changes.endings.push((id.clone(), outcome.ending.status(), outcome.at_ms));
                changes.scores.extend(scores_in(&outcome).unwrap_or_default());
                if outcome.emissions.iter().any(|emission| emission.sampled()) {
                    changes.sampled_for_review.push(id.clone());
                }
            }
            Body::Announcement(_) => changes.announced.push(id.clone()),
            Body::Batch(batch) => changes.batches.push((id.clone(), batch)),
            _ => {}
        }
        Ok(())
    }

    /// An admission under an id that the database knows either replaces that run, or only repeats it.
    async fn sort_out_known_ids(&self, changes: &mut Changes) -> Result<()> {
        if changes.admissions.is_empty() {
            return Ok(());
        }
        let ids: Vec<RunId> = changes.admissions.iter().map(|admission| admission.run.id.clone()).collect();
        let held: HashMap<_, _> =
            self.tables.held_runs(&ids).await?.into_iter().map(|it| (it.id.clone(), it)).collect();
        for admission in std::mem::take(&mut changes.admissions) {
            let run = &admission.run;
            if let Some(held) = held.get(&run.id) {
                if !replaces(held, run.started_at_ms, self.when_closed(&run.id).await?) {
                    changes.repeated.push(run.id.clone());
                    continue;
                }
                changes.replaced.push(run.id.clone());
                self.copy_again_what_came_first(&run.id, changes).await?;
            }
            changes.admissions.push(admission);
        }
        Ok(())
    }

    async fn when_closed(&self, id: &RunId) -> Result<Closed> {
        let bus = &self.runtime.bus;
        let Some(closure) = bus.broker.last(&bus.subjects.closure(id)).await? else { return Ok(Closed::Never) };
        // A late duplicate takes its own admission out again.
        let admission = bus.broker.last(&bus.subjects.journal(id, Key::Admission)).await?;
        let came_first = admission.is_some_and(|admission| admission.at_ms <= closure.at_ms);
        Ok(if came_first { Closed::AfterAdmission } else { Closed::BeforeAdmission })
    }

    /// A replay's first records come before its admission, and so do late writes that a new run then adopts. Those of
    /// earlier batches go with the run that it replaces.
    async fn copy_again_what_came_first(&self, run: &RunId, changes: &mut Changes) -> Result<()> {
        let bus = &self.runtime.bus;
        let first_in_batch = changes.spans.get(run).map_or(0, |(first, _)| *first);
        for stored in bus.broker.scan(&bus.subjects.journal(run, "*")).await? {
            let sequence = stored.sequence;
            if sequence < first_in_batch
                && let Some(message) = self.unsealed(&stored).await?
                && let Some((run, name)) = bus.subjects.in_journal(&message.subject)
            {
                changes.records.push(RecordRow { run, name: name.to_owned(), sequence, message });
            }
        }
        Ok(())
    }
}
