//! The ledger's tables, in maps: SQLite works on a thread of its own, which virtual time cannot wait for. They only
//! store. All that is done with them is the real ledger's code.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use quorate_flow::repair::Schedule;
use quorate_flow::retention::{
    ClosedEntry, Closing, CopyProgress, HeldRun, JournalEntry, NEVER, OldRun, Owner, RunState, Stamp,
};
use quorate_ledger::tables::{Changes, DueRun, EndedBatch, ErasedRun, Tables};
use quorate_ledger::{Error, Result};
use quorate_wire::{
    Action, ActionsQuestion, Admission, Body, Erasure, Key, Message, Partition, Record, Run, RunId, RunSummary,
    RunsQuestion, UsageQuestion, UsageRow, timestamp,
};

use crate::process::Process;

/// It outlasts the ledgers' processes.
#[derive(Clone)]
pub(crate) struct Database(Arc<Mutex<Rows>>);

#[derive(Default)]
struct Rows {
    database_id: String,
    progress: BTreeMap<Partition, CopyProgress>,
    /// By run and name, each with its sequence.
    records: BTreeMap<RunId, BTreeMap<String, (u64, Message)>>,
    runs: BTreeMap<RunId, RunRow>,
    entries: BTreeMap<RunId, EntryRow>,
    erasures: BTreeMap<RunId, Erasure>,
    erasure_progress: Stamp,
}

struct RunRow {
    admission: Admission,
    ended_at_ms: Option<u64>,
    is_lost: bool,
    /// `None` once it is no longer open.
    check_at_ms: Option<u64>,
    not_before_ms: u64,
    repaired_at_ms: u64,
}

#[derive(Clone, Default)]
struct EntryRow {
    first_sequence: u64,
    last: Stamp,
    touched_at_ms: u64,
    closable_at_ms: u64,
    closed_at_ms: Option<u64>,
    is_unconfirmed: bool,
}

impl RunRow {
    fn state(&self) -> RunState {
        match self.check_at_ms {
            Some(_) => RunState::Open,
            None if self.is_lost => RunState::Lost,
            None => RunState::Ended,
        }
    }
}

impl Database {
    pub fn named(database_id: &str) -> Self {
        Self(Arc::new(Mutex::new(Rows { database_id: database_id.to_owned(), ..Rows::default() })))
    }

    pub fn seen_by(&self, process: Process) -> Arc<dyn Tables> {
        Arc::new(Connection { database: self.clone(), process })
    }

    pub fn holds(&self, run: &RunId, name: &str, message: &Message) -> bool {
        let rows = self.rows();
        let record = rows.records.get(run).and_then(|records| records.get(name));
        record.is_some_and(|(_, copy)| copy.body == message.body)
    }

    /// Whether it has more of the run than an erasure leaves.
    pub fn has_content(&self, run: &RunId) -> bool {
        let is_bare = |(_, message): &(u64, Message)| match Record::read(message.body.clone()) {
            Ok((_, Body::Admission(admission))) => {
                admission.input.blob().is_none() && admission.input.value().is_null()
            }
            Ok((_, Body::Outcome(outcome))) => outcome.ending.output.is_none() && outcome.erasure.is_some(),
            other => matches!(other, Ok((_, Body::Announcement(_)))),
        };
        self.rows().records.get(run).is_some_and(|records| !records.values().all(is_bare))
    }

    pub fn has_run_after_erasure(&self, id: &RunId) -> bool {
        let rows = self.rows();
        let both = rows.runs.get(id).zip(rows.erasures.get(id));
        both.is_some_and(|(run, erasure)| run.admission.run.started_at_ms > erasure.until_ms)
    }

    /// Each with its parent, if that is kept too.
    pub fn ended_runs(&self) -> BTreeMap<RunId, Option<RunId>> {
        let rows = self.rows();
        let ended = rows.runs.iter().filter(|(_, run)| run.state() == RunState::Ended);
        ended.map(|(id, run)| (id.clone(), rows.kept_parent(run).cloned())).collect()
    }

    /// Those that are kept for their parents' sake, whether they ended or were lost.
    pub fn kept_children(&self) -> BTreeSet<RunId> {
        let rows = self.rows();
        rows.runs.iter().filter(|(_, run)| rows.kept_parent(run).is_some()).map(|(id, _)| id.clone()).collect()
    }

    /// Those that a kept run is a replay of.
    pub fn replayed_runs(&self) -> BTreeSet<RunId> {
        self.rows().runs.values().filter_map(|run| run.admission.run.replay_of.clone()).collect()
    }

    fn rows(&self) -> MutexGuard<'_, Rows> {
        self.0.lock().expect("nothing panics while it holds the lock")
    }
}

impl Rows {
    fn kept_parent<'a>(&self, run: &'a RunRow) -> Option<&'a RunId> {
        run.admission.run.parent.as_ref().map(|parent| &parent.run).filter(|id| self.runs.contains_key(id))
    }

    fn costs_of(&self, run: &Run) -> Vec<UsageRow> {
        let cost_in = |(_, message): &(u64, Message)| {
            let Ok((_, Body::Verdict(verdict))) = Record::read(message.body.clone()) else { return None };
            let day = &timestamp(verdict.at_ms)[.."2026-01-31".len()];
            let values = [run.tenant().unwrap_or_default(), run.root_workflow(), day].map(str::to_owned).into();
            Some(UsageRow { values, cost: verdict.usage.cost?, ..UsageRow::default() })
        };
        self.records.get(&run.id).into_iter().flat_map(BTreeMap::values).filter_map(cost_in).collect()
    }

    fn entry(&self, id: &RunId) -> EntryRow {
        self.entries.get(id).cloned().unwrap_or_default()
    }

    fn progress(&mut self, partition: Partition) -> &mut CopyProgress {
        self.progress.get_mut(&partition).expect("a ledger divides its database first")
    }

    fn entries_of(&self, partition: Partition) -> impl Iterator<Item = (&RunId, &EntryRow)> + Clone {
        self.entries.iter().filter(move |(id, _)| partition.holds(id))
    }

    fn apply(&mut self, changes: Changes) {
        for id in &changes.replaced {
            self.runs.remove(id);
            self.records.entry(id.clone()).or_default().retain(|name, _| Key::parse(name).is_none());
        }
        for row in changes.records {
            self.records.entry(row.run).or_default().entry(row.name).or_insert((row.sequence, row.message));
        }
        for (id, (first_sequence, last)) in &changes.spans {
            let entry = self.entries.entry(id.clone()).or_default();
            if entry.first_sequence == 0 {
                entry.first_sequence = *first_sequence;
            }
            entry.last = *last;
            entry.touched_at_ms = changes.now_ms;
        }
        changes.admissions.into_iter().for_each(|admission| self.open_run(admission));
        for id in changes.repeated {
            self.entries.entry(id).or_default().is_unconfirmed = false;
        }
        for (id, _, at_ms) in changes.endings {
            if let Some(run) = self.runs.get_mut(&id).filter(|run| run.is_lost || run.ended_at_ms.is_none()) {
                run.ended_at_ms = Some(at_ms);
                run.is_lost = false;
            }
        }
        for id in &changes.announced {
            if let Some(run) = self.runs.get_mut(id) {
                run.check_at_ms = None;
                run.is_lost |= run.ended_at_ms.is_none();
                run.ended_at_ms.get_or_insert(changes.now_ms);
            }
            if let Some(entry) = self.entries.get_mut(id).filter(|entry| entry.closable_at_ms == NEVER) {
                entry.closable_at_ms = 0;
            }
        }
        for id in changes.spans.keys() {
            if let Some(run) = self.runs.get_mut(id).filter(|run| run.check_at_ms.is_some()) {
                run.check_at_ms = Some(changes.check_at_ms.max(run.not_before_ms));
            }
        }
    }

    fn open_run(&mut self, admission: Admission) {
        let entry = self.entries.entry(admission.run.id.clone()).or_default();
        entry.closable_at_ms = admission.run.kept_until_ms;
        entry.closed_at_ms = None;
        entry.is_unconfirmed = false;
        self.runs.entry(admission.run.id.clone()).or_insert(RunRow {
            admission,
            ended_at_ms: None,
            is_lost: false,
            check_at_ms: Some(0),
            not_before_ms: 0,
            repaired_at_ms: 0,
        });
    }

    fn erase(&mut self, ErasedRun { erasure, spared_from_ms, remains }: ErasedRun) {
        let id = erasure.run.clone();
        let at_ms = erasure.at_ms;
        self.erasures.insert(id.clone(), erasure);
        if spared_from_ms.is_some() {
            return;
        }
        self.records
            .insert(id.clone(), remains.into_iter().map(|row| (row.name, (row.sequence, row.message))).collect());
        if let Some(run) = self.runs.get_mut(&id) {
            run.is_lost |= run.ended_at_ms.is_none();
            run.ended_at_ms.get_or_insert(at_ms);
            run.check_at_ms = None;
        }
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.closable_at_ms = 0;
            entry.touched_at_ms = 0;
            entry.is_unconfirmed = false;
        }
    }

    fn settle(&mut self, read: JournalEntry, closing: Closing, now_ms: u64) {
        let Some(entry) = self.entries.get_mut(&read.id) else { return };
        if entry.last != read.last || entry.touched_at_ms != read.touched_at_ms {
            return;
        }
        if let Closing::WaitUntil(time_ms) = closing {
            entry.closable_at_ms = time_ms;
            return;
        }
        entry.closed_at_ms = Some(now_ms);
        if entry.last == Stamp::default() {
            self.entries.remove(&read.id);
        }
        if closing == Closing::Discard {
            self.records.remove(&read.id);
        }
    }
}

fn no_audit() -> Error {
    Error::Unfit("a simulation keeps no audit".to_owned())
}

/// The database behind the faults of one process.
struct Connection {
    database: Database,
    process: Process,
}

impl Connection {
    async fn read<T>(&self, query: impl FnOnce(&Rows) -> T) -> Result<T> {
        Ok(self.process.read(async { Ok(query(&self.database.rows())) }).await?)
    }

    async fn write<T>(&self, change: impl FnOnce(&mut Rows) -> T) -> Result<T> {
        Ok(self.process.write(async { Ok(change(&mut self.database.rows())) }).await?)
    }
}

#[async_trait]
impl Tables for Connection {
    fn keeps_audit(&self) -> bool {
        false
    }

    async fn divide(&self, count: u32) -> Result<()> {
        self.write(|rows| {
            for index in 0..count {
                let fresh = CopyProgress { database_id: rows.database_id.clone(), ..CopyProgress::default() };
                rows.progress.entry(Partition { index, count }).or_insert(fresh);
            }
        })
        .await
    }

    async fn progress(&self, partition: Partition) -> Result<CopyProgress> {
        self.read(|rows| rows.progress[&partition].clone()).await
    }

    async fn note_revision(&self, partition: Partition, pass: u64, revision: u64) -> Result<()> {
        self.write(|rows| {
            if rows.progress(partition).pass == pass {
                rows.progress(partition).revision = rows.progress(partition).revision.max(revision);
            }
        })
        .await
    }

    async fn start_again(
        &self,
        partition: Partition,
        pass: u64,
        fresh: &CopyProgress,
        closes_again: bool,
    ) -> Result<()> {
        self.write(|rows| {
            if rows.progress(partition).pass != pass {
                return;
            }
            *rows.progress(partition) = fresh.clone();
            let is_stray = |id: &RunId| partition.holds(id) && !rows.runs.contains_key(id);
            for (_, records) in rows.records.iter_mut().filter(|(id, _)| is_stray(id)) {
                records.retain(|name, _| Key::parse(name).is_none());
            }
            for (id, run) in rows.runs.iter_mut().filter(|(id, _)| partition.holds(id)) {
                run.check_at_ms = run.check_at_ms.and(Some(0));
                if closes_again && !run.is_lost {
                    rows.entries.entry(id.clone()).or_default();
                }
            }
            for (_, entry) in rows.entries.iter_mut().filter(|(id, _)| partition.holds(id)) {
                *entry = EntryRow { touched_at_ms: entry.touched_at_ms, is_unconfirmed: true, ..EntryRow::default() };
            }
        })
        .await
    }

    async fn newest_stamps(&self, partition: Partition) -> Result<Vec<Stamp>> {
        self.read(|rows| {
            let entries = rows.entries_of(partition).map(|(_, entry)| entry);
            let newest = entries.clone().map(|entry| entry.last).max();
            let unclosed = entries.filter(|entry| entry.closed_at_ms.is_none());
            newest.into_iter().chain(unclosed.map(|entry| entry.last).max()).collect()
        })
        .await
    }

    async fn held_runs(&self, ids: &[RunId]) -> Result<Vec<HeldRun>> {
        self.read(|rows| {
            let held = |(id, run): (&RunId, &RunRow)| HeldRun {
                id: id.clone(),
                state: run.state(),
                started_at_ms: run.admission.run.started_at_ms,
                is_unconfirmed: rows.entry(id).is_unconfirmed,
            };
            ids.iter().filter_map(|id| rows.runs.get_key_value(id)).map(held).collect()
        })
        .await
    }

    async fn copy(&self, partition: Partition, from: &CopyProgress, changes: Changes) -> Result<bool> {
        self.write(|rows| {
            let is_next =
                rows.progress(partition).pass == from.pass && rows.progress(partition).position == from.position;
            if is_next {
                rows.progress(partition).position = changes.position;
                rows.apply(changes);
            }
            is_next
        })
        .await
    }

    async fn records(&self, run: &RunId, after: u64, most: usize) -> Result<Vec<(u64, Message)>> {
        self.read(|rows| {
            let all = rows.records.get(run).into_iter().flatten();
            let wanted = all.filter(|(name, (sequence, _))| *sequence > after && !name.starts_with("blob."));
            let mut records: Vec<(u64, Message)> = wanted.map(|(_, record)| record.clone()).collect();
            records.sort_by_key(|(sequence, _)| *sequence);
            records.truncate(most);
            records
        })
        .await
    }

    async fn record(&self, run: &RunId, name: &str) -> Result<Option<(u64, Message)>> {
        self.read(|rows| rows.records.get(run)?.get(name).cloned()).await
    }

    async fn list_runs(&self, _: RunsQuestion) -> Result<Vec<RunSummary>> {
        Err(Error::Unfit("nobody in a simulation lists runs".to_owned()))
    }

    /// Only the caps ask. They get a row for each verdict, by tenant, root workflow and day.
    async fn usage(&self, _: UsageQuestion) -> Result<Vec<UsageRow>> {
        self.read(|rows| rows.runs.values().flat_map(|row| rows.costs_of(&row.admission.run)).collect()).await
    }

    async fn tally(&self, _: quorate_ledger::tables::TallyQuestion) -> Result<quorate_flow::canary::Tally> {
        Err(Error::Unfit("a simulation has no canary".to_owned()))
    }

    async fn score_sums(&self, _: quorate_wire::ScoreSumsQuestion) -> Result<Vec<quorate_wire::ScoreSums>> {
        Err(Error::Unfit("nobody in a simulation sums scores".to_owned()))
    }

    async fn scores_of(&self, _: &RunId) -> Result<(Vec<quorate_wire::StoredScore>, Vec<quorate_wire::Feedback>)> {
        Err(Error::Unfit("nobody in a simulation reads scores".to_owned()))
    }

    async fn add_feedback(&self, _: quorate_wire::Feedback) -> Result<()> {
        Err(Error::Unfit("nobody in a simulation gives feedback".to_owned()))
    }

    async fn open_runs(&self) -> Result<Vec<RunId>> {
        self.read(|rows| {
            let mut open: Vec<_> = rows.runs.iter().filter(|(_, run)| run.state() == RunState::Open).collect();
            open.sort_by_key(|(_, run)| std::cmp::Reverse(run.admission.run.started_at_ms));
            open.into_iter().map(|(id, _)| id.clone()).collect()
        })
        .await
    }

    async fn runs_ended_since(&self, since_ms: u64) -> Result<Vec<RunId>> {
        self.read(|rows| {
            let ended = rows.runs.iter().filter(|(_, run)| run.ended_at_ms >= Some(since_ms));
            ended.map(|(id, _)| id.clone()).collect()
        })
        .await
    }

    async fn due_runs(&self, partition: Partition, now_ms: u64, most: usize) -> Result<Vec<DueRun>> {
        self.read(|rows| {
            let mut due: Vec<_> =
                rows.runs.iter().filter(|(_, run)| run.check_at_ms.is_some_and(|time| time <= now_ms)).collect();
            due.retain(|(id, _)| partition.holds(id));
            due.sort_by_key(|(_, run)| run.check_at_ms);
            let describe = |(id, run): (&RunId, &RunRow)| {
                let EntryRow { last, is_unconfirmed, touched_at_ms, .. } = rows.entry(id);
                let kept_until_ms = run.admission.run.kept_until_ms;
                let repaired_at_ms = run.repaired_at_ms;
                DueRun { id: id.clone(), kept_until_ms, last, is_unconfirmed, touched_at_ms, repaired_at_ms }
            };
            due.into_iter().take(most).map(describe).collect()
        })
        .await
    }

    async fn reschedule(&self, _: Partition, checked: Vec<(DueRun, Schedule)>) -> Result<()> {
        self.write(|rows| {
            for (read, schedule) in checked {
                let has_changed = rows.entry(&read.id).last != read.last;
                let Some(run) = rows.runs.get_mut(&read.id).filter(|run| run.check_at_ms.is_some()) else { continue };
                run.check_at_ms = Some(if has_changed { schedule.not_before_ms } else { schedule.check_at_ms });
                run.not_before_ms = schedule.not_before_ms;
                run.repaired_at_ms = read.repaired_at_ms;
            }
        })
        .await
    }

    async fn mark_lost(&self, _: Partition, read: &DueRun, now_ms: u64) -> Result<bool> {
        self.write(|rows| {
            let has_changed = rows.entry(&read.id).last != read.last;
            let Some(run) = rows.runs.get_mut(&read.id) else { return false };
            if has_changed || run.check_at_ms.is_none() {
                return false;
            }
            run.is_lost = run.ended_at_ms.is_none();
            run.ended_at_ms.get_or_insert(now_ms);
            run.check_at_ms = None;
            if let Some(entry) = rows.entries.get_mut(&read.id) {
                entry.closable_at_ms = 0;
                entry.touched_at_ms = now_ms;
            }
            true
        })
        .await
    }

    async fn wake_forked_runs(&self, now_ms: u64) -> Result<()> {
        self.write(|rows| {
            for (id, run) in &mut rows.runs {
                let mut names = rows.records.get(id).into_iter().flat_map(BTreeMap::keys);
                if run.check_at_ms > Some(now_ms) && names.any(|it| matches!(Key::parse(it), Some(Key::Opening(_)))) {
                    run.check_at_ms = Some(now_ms);
                }
            }
        })
        .await
    }

    async fn closable_entries(&self, partition: Partition, now_ms: u64, most: usize) -> Result<Vec<JournalEntry>> {
        self.read(|rows| {
            let owner = |run: &RunRow| Owner::Run {
                state: run.state(),
                kept_until_ms: run.admission.run.kept_until_ms,
                input_digest: run.admission.input_digest.clone(),
            };
            let describe = |(id, entry): (&RunId, &EntryRow)| JournalEntry {
                id: id.clone(),
                owner: rows.runs.get(id).map_or(Owner::Unknown, owner),
                last: entry.last,
                touched_at_ms: entry.touched_at_ms,
                is_unconfirmed: entry.is_unconfirmed,
            };
            let closable =
                rows.entries_of(partition).filter(|(_, it)| it.closed_at_ms.is_none() && it.closable_at_ms <= now_ms);
            closable.take(most).map(describe).collect()
        })
        .await
    }

    async fn settle_entries(
        &self,
        partition: Partition,
        pass: u64,
        closings: Vec<(JournalEntry, Closing)>,
        now_ms: u64,
    ) -> Result<()> {
        self.write(|rows| {
            if rows.progress(partition).pass == pass {
                closings.into_iter().for_each(|(entry, closing)| rows.settle(entry, closing, now_ms));
            }
        })
        .await
    }

    async fn closed_entries(&self, partition: Partition, most: usize) -> Result<(Option<u64>, Vec<ClosedEntry>)> {
        self.read(|rows| {
            let describe = |(id, entry): (&RunId, &EntryRow)| {
                Some(ClosedEntry { closed_at_ms: entry.closed_at_ms?, id: id.clone(), last: entry.last })
            };
            let mut closed: Vec<ClosedEntry> = rows.entries_of(partition).filter_map(describe).collect();
            closed.sort_by_key(|entry| entry.last);
            closed.truncate(most);
            let entries = rows.entries_of(partition).map(|(_, entry)| entry);
            let kept = entries.filter(|entry| entry.closed_at_ms.is_none() && entry.first_sequence > 0);
            (kept.map(|entry| entry.first_sequence).min(), closed)
        })
        .await
    }

    async fn forget_entries(&self, partition: Partition, pass: u64, entries: Vec<ClosedEntry>) -> Result<()> {
        self.write(|rows| {
            for read in entries {
                if rows.progress(partition).pass == pass && rows.entry(&read.id).last == read.last {
                    rows.entries.remove(&read.id);
                }
            }
        })
        .await
    }

    async fn old_runs(&self, before_ms: u64, after: &OldRun, most: usize) -> Result<Vec<OldRun>> {
        self.read(|rows| {
            let describe = |(id, run): (&RunId, &RunRow)| {
                Some(OldRun {
                    ended_at_ms: run.ended_at_ms.filter(|time| *time < before_ms)?,
                    id: id.clone(),
                    started_at_ms: run.admission.run.started_at_ms,
                    is_in_journal: rows.entries.contains_key(id),
                    has_kept_parent: rows.kept_parent(run).is_some(),
                    has_kept_replay: rows
                        .runs
                        .values()
                        .any(|replay| replay.admission.run.replay_of.as_ref() == Some(id)),
                })
            };
            let order = |run: &OldRun| (run.started_at_ms, run.id.clone());
            let mut old: Vec<OldRun> = rows.runs.iter().filter_map(describe).collect();
            old.retain(|run| order(run) > order(after));
            old.sort_by_key(order);
            old.truncate(most);
            old
        })
        .await
    }

    async fn delete_runs(&self, ids: Vec<RunId>) -> Result<()> {
        self.write(|rows| {
            for id in ids.iter().filter(|id| !rows.entries.contains_key(id)) {
                rows.records.remove(id);
                rows.runs.remove(id);
            }
        })
        .await
    }

    async fn erasure_progress(&self) -> Result<Stamp> {
        self.read(|rows| rows.erasure_progress).await
    }

    async fn erasures(&self) -> Result<Vec<Erasure>> {
        self.read(|rows| rows.erasures.values().cloned().collect()).await
    }

    async fn erase(&self, runs: Vec<ErasedRun>, progress: Stamp) -> Result<()> {
        self.write(|rows| {
            rows.erasure_progress = progress;
            runs.into_iter().for_each(|run| rows.erase(run));
        })
        .await
    }

    /// Maps keep nothing that has been deleted.
    async fn shred_deleted(&self) -> Result<()> {
        self.write(|_| ()).await
    }

    async fn add_actions(&self, _: Vec<Action>) -> Result<()> {
        Err(no_audit())
    }

    async fn actions(&self, _: ActionsQuestion) -> Result<Vec<Action>> {
        Err(no_audit())
    }

    async fn expire_audit(&self, _: u64) -> Result<()> {
        Err(no_audit())
    }

    // Nobody in a simulation starts a batch, so there are no rows for these four.
    async fn ended_batches(&self) -> Result<Vec<EndedBatch>> {
        Ok(Vec::new())
    }

    async fn complete_batch(&self, _: &RunId, _: u64) -> Result<()> {
        Ok(())
    }

    async fn batches_completed_before(&self, _: u64) -> Result<Vec<RunId>> {
        Ok(Vec::new())
    }

    async fn delete_batches(&self, _: u64) -> Result<()> {
        Ok(())
    }
}
