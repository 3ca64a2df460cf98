//! Giving a database that was restored from a copy the outcomes of the runs that have left the journal since.

use std::collections::HashMap;

use quorate_bus::{Since, Stored};
use quorate_flow::retention::{CopyProgress, RunState};
use quorate_wire::{Admission, Announcement, Body, Data, Key, Outcome, Record, RunId};
use serde_json::Value;

use crate::tables::{Changes, RecordRow};
use crate::{PartitionLedger, Result};

/// A run's event comes before its last record, and may be stored by another server's clock.
const SKEW_MS: u64 = 600_000;

impl PartitionLedger {
    /// It can be repeated. No other ledger is running, so nothing leaves the journal meanwhile.
    pub(crate) async fn recover_outcomes(&self, progress: &CopyProgress) -> Result<()> {
        let bus = &self.runtime.bus;
        let since = Since::TimeMs(progress.position.at_ms.saturating_sub(SKEW_MS));
        let mut events = bus.broker.cursor(&bus.subjects.of("outcome.*"), since).await?;
        loop {
            let batch = events.read().await?;
            if batch.is_empty() {
                return Ok(());
            }
            let outcomes = batch.iter().filter_map(outcome_in).filter(|it| self.partition.holds(&it.run.id));
            let changes = self.changes_for(outcomes.map(|it| (it.run.id.clone(), it)).collect(), progress).await?;
            self.tables.copy(self.partition, progress, changes).await?;
        }
    }

    async fn changes_for(&self, outcomes: HashMap<RunId, Outcome>, progress: &CopyProgress) -> Result<Changes> {
        let runtime = &self.runtime;
        let mut ids: Vec<RunId> = outcomes.keys().cloned().collect();
        ids.sort();
        let held: HashMap<RunId, RunState> =
            self.tables.held_runs(&ids).await?.into_iter().map(|run| (run.id, run.state)).collect();
        let mut changes = Changes { position: progress.position, now_ms: self.now_ms(), ..Changes::default() };
        for id in ids.into_iter().filter(|id| held.get(id) != Some(&RunState::Ended)) {
            let Some(closure) = runtime.archive.closure(&id).await? else { continue };
            if runtime.journal.holds(&id, &Key::Admission).await? {
                continue;
            }
            let mut outcome = outcomes[&id].clone();
            let mut records: Vec<(Key, Body)> = Vec::new();
            if !held.contains_key(&id) {
                let version = outcome.workflow.version.clone();
                if let Ok(deployed) = runtime.registry.resolve(&outcome.run.workflow_id, Some(&version)).await? {
                    outcome.run.plan_hash = deployed.hash.to_string();
                }
                let input = Data::new(Value::Null);
                let admission =
                    Admission { run: outcome.run.clone(), version, input, input_digest: closure.input_digest };
                records.push((Key::Admission, admission.clone().into()));
                changes.admissions.push(admission);
            }
            changes.endings.push((id.clone(), outcome.ending.status(), outcome.at_ms));
            changes.announced.push(id.clone());
            let announcement = Announcement { at_ms: outcome.at_ms };
            records.extend([(Key::Outcome, outcome.into()), (Key::Announcement, announcement.into())]);
            for ((key, body), sequence) in records.into_iter().zip(progress.position.sequence + 1..) {
                let message = Record::message(runtime.bus.subjects.journal(&id, &key), body);
                changes.records.push(RecordRow { run: id.clone(), name: key.to_string(), sequence, message });
            }
        }
        Ok(changes)
    }
}

fn outcome_in(event: &Stored) -> Option<Outcome> {
    Outcome::recovered_from(&serde_json::from_slice::<Value>(&event.message.body).ok()?["data"])
}
