//! Giving up on calls to a database server that has gone silent. The driver would wait for ever.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use quorate_flow::canary::Tally;
use quorate_flow::repair::Schedule;
use quorate_flow::retention::{ClosedEntry, Closing, CopyProgress, HeldRun, JournalEntry, OldRun, Stamp};
use quorate_wire::{
    Action, ActionsQuestion, Erasure, Feedback, Message, Partition, RunId, RunSummary, RunsQuestion, ScoreSums,
    ScoreSumsQuestion, StoredScore, UsageQuestion, UsageRow,
};
use tokio::time::Instant;

use super::Database;
use super::health::SILENT;
use crate::tables::{Changes, DueRun, EndedBatch, ErasedRun, Tables, TallyQuestion};
use crate::{Error, Result};

const USUAL_PATIENCE: Duration = Duration::from_secs(15);

/// For the kinds of call that have run out of time. One may only have been slow, so the next gets twice as long.
pub(super) type Patience = Mutex<HashMap<&'static str, Duration>>;

impl Database {
    pub(crate) async fn timed<T>(&self, kind: &'static str, call: impl Future<Output = Result<T>>) -> Result<T> {
        if self.file.is_some() {
            return call.await;
        }
        let patience = || self.patience.lock().expect("nothing panics while it holds the lock");
        let limit = patience().get(kind).copied().unwrap_or(USUAL_PATIENCE);
        let started = Instant::now();
        let Ok(answer) = tokio::time::timeout(limit, call).await else {
            patience().insert(kind, 2 * limit);
            return Err(Error::Unavailable(SILENT));
        };
        if answer.is_ok() && started.elapsed() < USUAL_PATIENCE {
            patience().remove(kind);
        }
        answer
    }
}

/// A database's tables, with a time limit on every call.
pub struct TimedTables(pub Arc<Database>);

macro_rules! timed {
    ($($call:ident($($argument:ident: $kind:ty),*) -> $answer:ty;)*) => {
        #[async_trait]
        impl Tables for TimedTables {
            fn keeps_audit(&self) -> bool {
                self.0.keeps_audit()
            }

            $(async fn $call(&self, $($argument: $kind),*) -> Result<$answer> {
                self.0.timed(stringify!($call), self.0.$call($($argument),*)).await
            })*
        }
    };
}

timed! {
    divide(partitions: u32) -> ();
    progress(partition: Partition) -> CopyProgress;
    note_revision(partition: Partition, pass: u64, revision: u64) -> ();
    start_again(partition: Partition, pass: u64, fresh: &CopyProgress, closes_again: bool) -> ();
    newest_stamps(partition: Partition) -> Vec<Stamp>;
    held_runs(ids: &[RunId]) -> Vec<HeldRun>;
    copy(partition: Partition, from: &CopyProgress, changes: Changes) -> bool;
    records(run: &RunId, after: u64, most: usize) -> Vec<(u64, Message)>;
    record(run: &RunId, name: &str) -> Option<(u64, Message)>;
    list_runs(question: RunsQuestion) -> Vec<RunSummary>;
    usage(question: UsageQuestion) -> Vec<UsageRow>;
    tally(question: TallyQuestion) -> Tally;
    score_sums(question: ScoreSumsQuestion) -> Vec<ScoreSums>;
    scores_of(run: &RunId) -> (Vec<StoredScore>, Vec<Feedback>);
    add_feedback(feedback: Feedback) -> ();
    open_runs() -> Vec<RunId>;
    runs_ended_since(since_ms: u64) -> Vec<RunId>;
    due_runs(partition: Partition, now_ms: u64, most: usize) -> Vec<DueRun>;
    reschedule(partition: Partition, checked: Vec<(DueRun, Schedule)>) -> ();
    mark_lost(partition: Partition, run: &DueRun, now_ms: u64) -> bool;
    wake_forked_runs(now_ms: u64) -> ();
    closable_entries(partition: Partition, now_ms: u64, most: usize) -> Vec<JournalEntry>;
    settle_entries(partition: Partition, pass: u64, closings: Vec<(JournalEntry, Closing)>, now_ms: u64) -> ();
    closed_entries(partition: Partition, most: usize) -> (Option<u64>, Vec<ClosedEntry>);
    forget_entries(partition: Partition, pass: u64, entries: Vec<ClosedEntry>) -> ();
    old_runs(before_ms: u64, after: &OldRun, most: usize) -> Vec<OldRun>;
    delete_runs(ids: Vec<RunId>) -> ();
    erasure_progress() -> Stamp;
    erasures() -> Vec<Erasure>;
    erase(runs: Vec<ErasedRun>, progress: Stamp) -> ();
    shred_deleted() -> ();
    add_actions(actions: Vec<Action>) -> ();
    actions(question: ActionsQuestion) -> Vec<Action>;
    expire_audit(before_ms: u64) -> ();
    ended_batches() -> Vec<EndedBatch>;
    complete_batch(id: &RunId, now_ms: u64) -> ();
    batches_completed_before(before_ms: u64) -> Vec<RunId>;
    delete_batches(before_ms: u64) -> ();
}
