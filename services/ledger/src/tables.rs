//! What the ledger asks of its database. Each call is one transaction, and none decides anything.
//!
//! The SQL form serves fleets. The simulator has one in memory, since virtual time cannot wait for SQLite's thread.

use std::collections::BTreeMap;

use async_trait::async_trait;
use quorate_flow::canary::{Limits, Tally};
use quorate_flow::repair::Schedule;
use quorate_flow::retention::{ClosedEntry, Closing, CopyProgress, HeldRun, JournalEntry, OldRun, Stamp};
use quorate_wire::{
    Action, ActionsQuestion, Admission, Batch, Erasure, Feedback, Message, Partition, RunId, RunSummary, RunsQuestion,
    ScoreSums, ScoreSumsQuestion, Status, StoredScore, UsageQuestion, UsageRow,
};

use crate::Result;
pub use crate::audit::AuditRows;

#[async_trait]
pub trait Tables: Send + Sync {
    fn keeps_audit(&self) -> bool;

    /// Gives each partition a progress, if it has none. The calls that name a partition touch only its runs.
    async fn divide(&self, partitions: u32) -> Result<()>;
    async fn progress(&self, partition: Partition) -> Result<CopyProgress>;
    /// Does nothing in another pass, or if the revision is higher already.
    async fn note_revision(&self, partition: Partition, pass: u64, revision: u64) -> Result<()>;
    /// Begins a new pass, unless `pass` is over. Every entry becomes unconfirmed and loses its sequences, and every open
    /// run falls due. With `closes_again`, every ended run gets such an entry. Records that are of no run are deleted, or
    /// they would keep out those that the journal now has under their names.
    async fn start_again(
        &self,
        partition: Partition,
        pass: u64,
        fresh: &CopyProgress,
        closes_again: bool,
    ) -> Result<()>;
    /// The last messages of the newest entry, and of the newest that is not closed.
    async fn newest_stamps(&self, partition: Partition) -> Result<Vec<Stamp>>;
    async fn held_runs(&self, ids: &[RunId]) -> Result<Vec<HeldRun>>;
    /// Returns `false`, and does nothing, if the pass or the position is no longer that of `from`.
    async fn copy(&self, partition: Partition, from: &CopyProgress, changes: Changes) -> Result<bool>;

    /// A run's records without its blobs, oldest first, each with its position. Of two under one name, the first counts.
    async fn records(&self, run: &RunId, after: u64, most: usize) -> Result<Vec<(u64, Message)>>;
    async fn record(&self, run: &RunId, name: &str) -> Result<Option<(u64, Message)>>;
    async fn list_runs(&self, question: RunsQuestion) -> Result<Vec<RunSummary>>;
    async fn usage(&self, question: UsageQuestion) -> Result<Vec<UsageRow>>;
    /// Of one version's runs that were drawn since the time, and have the canary's label with this value.
    async fn tally(&self, question: TallyQuestion) -> Result<Tally>;
    async fn score_sums(&self, question: ScoreSumsQuestion) -> Result<Vec<ScoreSums>>;
    /// With its review first, and then its latest feedback.
    async fn scores_of(&self, run: &RunId) -> Result<(Vec<StoredScore>, Vec<Feedback>)>;
    async fn add_feedback(&self, feedback: Feedback) -> Result<()>;
    /// Newest first.
    async fn open_runs(&self) -> Result<Vec<RunId>>;
    async fn runs_ended_since(&self, since_ms: u64) -> Result<Vec<RunId>>;

    /// Those that have been due the longest.
    async fn due_runs(&self, partition: Partition, now_ms: u64, most: usize) -> Result<Vec<DueRun>>;
    /// A run of which more was copied during its check falls due at `not_before_ms`.
    async fn reschedule(&self, partition: Partition, checked: Vec<(DueRun, Schedule)>) -> Result<()>;
    /// Returns `false`, and does nothing, if more of the run has been copied since it was read.
    async fn mark_lost(&self, partition: Partition, run: &DueRun, now_ms: u64) -> Result<bool>;
    /// Every open run that has opened a barrier falls due.
    async fn wake_forked_runs(&self, now_ms: u64) -> Result<()>;

    /// Entries that are not closed, and whose time to be asked about has come.
    async fn closable_entries(&self, partition: Partition, now_ms: u64, most: usize) -> Result<Vec<JournalEntry>>;
    /// It passes over entries that have changed since they were read, and does nothing in another pass. An entry that is
    /// closed without any message in the journal is forgotten.
    async fn settle_entries(
        &self,
        partition: Partition,
        pass: u64,
        closings: Vec<(JournalEntry, Closing)>,
        now_ms: u64,
    ) -> Result<()>;
    /// The first sequence of any entry that is not closed, and the closed entries with the lowest last sequences.
    async fn closed_entries(&self, partition: Partition, most: usize) -> Result<(Option<u64>, Vec<ClosedEntry>)>;
    /// It passes over entries of which more has been copied, and does nothing in another pass.
    async fn forget_entries(&self, partition: Partition, pass: u64, entries: Vec<ClosedEntry>) -> Result<()>;

    /// Runs that ended before the time, in the order of their starts and ids.
    async fn old_runs(&self, before_ms: u64, after: &OldRun, most: usize) -> Result<Vec<OldRun>>;
    /// It passes over ids that have come into the journal again.
    async fn delete_runs(&self, ids: Vec<RunId>) -> Result<()>;

    /// The last message of the broker's log of erasures that the tables have been given.
    async fn erasure_progress(&self) -> Result<Stamp>;
    async fn erasures(&self) -> Result<Vec<Erasure>>;
    /// Each id is there once. A run that is still open ends as lost.
    async fn erase(&self, runs: Vec<ErasedRun>, progress: Stamp) -> Result<()>;
    /// Returns once nothing that has been deleted is in the database's files, as far as the ledger can see to that.
    async fn shred_deleted(&self) -> Result<()>;

    async fn add_actions(&self, actions: Vec<Action>) -> Result<()>;
    async fn actions(&self, question: ActionsQuestion) -> Result<Vec<Action>>;
    async fn expire_audit(&self, before_ms: u64) -> Result<()>;

    /// Batches that are not completed, although all their runs have ended.
    async fn ended_batches(&self) -> Result<Vec<EndedBatch>>;
    async fn complete_batch(&self, id: &RunId, now_ms: u64) -> Result<()>;
    async fn batches_completed_before(&self, before_ms: u64) -> Result<Vec<RunId>>;
    /// Those too that began before the time and were never completed.
    async fn delete_batches(&self, before_ms: u64) -> Result<()>;
}

/// What some messages of the journal mean for the tables. The fields are applied in this order.
#[derive(Default)]
pub struct Changes {
    pub position: Stamp,
    pub now_ms: u64,
    /// Runs that give way to an admission under the same id. Their blobs stay.
    pub replaced: Vec<RunId>,
    /// The first of each name is kept.
    pub records: Vec<RecordRow>,
    /// The first sequence and the last message of each id.
    pub spans: BTreeMap<RunId, (u64, Stamp)>,
    /// Each opens a run, and confirms its entry.
    pub admissions: Vec<Admission>,
    /// Admissions that only confirm their entries.
    pub repeated: Vec<RunId>,
    pub endings: Vec<(RunId, Status, u64)>,
    /// One that has no ending is lost: the broker was rewound between its outcome and this.
    pub announced: Vec<RunId>,
    /// When the open runs among `spans` fall due, unless their schedules forbid it.
    pub check_at_ms: u64,
    /// The first of each run and scorer is kept.
    pub scores: Vec<StoredScore>,
    pub sampled_for_review: Vec<RunId>,
    pub batches: Vec<(RunId, Batch)>,
    pub audit: AuditRows,
}

pub struct RecordRow {
    pub run: RunId,
    pub name: String,
    pub sequence: u64,
    pub message: Message,
}

pub struct ErasedRun {
    pub erasure: Erasure,
    /// Set if another run has taken the id since. Its records stay, and so does the audit from this time on.
    pub spared_from_ms: Option<u64>,
    /// They take the place of all its records.
    pub remains: Vec<RecordRow>,
}

#[derive(Clone)]
pub struct DueRun {
    pub id: RunId,
    pub kept_until_ms: u64,
    pub last: Stamp,
    pub is_unconfirmed: bool,
    pub touched_at_ms: u64,
    pub repaired_at_ms: u64,
}

pub struct EndedBatch {
    pub id: RunId,
    pub name: String,
    pub workflow_id: String,
    /// By state.
    pub counts: Vec<(String, i64)>,
}

pub struct TallyQuestion {
    pub workflow_id: String,
    pub version: String,
    pub canary_name: String,
    pub since_ms: u64,
    pub now_ms: u64,
    pub limits: Limits,
}
