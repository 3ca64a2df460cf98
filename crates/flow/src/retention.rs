//! What the ledger may remove, and when: ended runs from the journal, and old history from its database.
//!
//! It removes only what it has proved that it holds. The proof has three parts. The fleet is bound to its database
//! ([`check_binding`]). The journal is still the one that it has been copying ([`check_journal`]). And each removal names
//! the last message that it covers by a [`Stamp`], so the broker does nothing if it holds another message there.

use quorate_wire::RunId;

#[cfg(test)]
mod tests;

/// A time that never comes. It fits a signed column.
pub const NEVER: u64 = i64::MAX as u64;
/// Records can come before their run's admission. If that has not followed by then, it never will.
pub const ORPHAN_MS: u64 = 3_600_000;
const RECHECK_MS: u64 = 1000;

/// Names one message of the journal. A broker that was restored from a copy gives out sequences a second time, but not
/// at the same times. The default names none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub sequence: u64,
    pub at_ms: u64,
}

/// What a database knows of its own copying.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CopyProgress {
    /// Drawn when the database is made. A copy of the database has the same.
    pub database_id: String,
    /// Of the journal that it copies. Empty at first.
    pub incarnation: String,
    /// Rises each time that copying starts again from the journal's front.
    pub pass: u64,
    /// The last message that was copied.
    pub position: Stamp,
    /// The last revision of the binding that the broker has acknowledged.
    pub revision: u64,
}

/// What the broker knows of the fleet's database. The ledger revises it around everything that it removes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Binding {
    pub database_id: String,
    pub revision: u64,
    /// The pass and the sequence that the database had reached at the last revision.
    pub copied: (u64, u64),
}

impl Binding {
    pub fn revised(&self, progress: &CopyProgress) -> Self {
        Self {
            database_id: self.database_id.clone(),
            revision: self.revision + 1,
            copied: self.copied.max((progress.pass, progress.position.sequence)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BindingState {
    Bound,
    Unbound,
    OtherDatabase,
    /// The database lacks what it once had, so it is a copy from earlier.
    DatabaseIsOlder,
    /// The broker lacks a revision that it once had, so it has lost closures, and holds again what was removed.
    BrokerIsOlder,
}

/// The progress is read first. Another ledger may have gone on since, so `DatabaseIsOlder` holds only if it has not.
pub fn check_binding(progress: &CopyProgress, binding: Option<&Binding>) -> BindingState {
    let Some(binding) = binding else { return BindingState::Unbound };
    if binding.database_id != progress.database_id {
        BindingState::OtherDatabase
    } else if binding.copied > (progress.pass, progress.position.sequence) {
        BindingState::DatabaseIsOlder
    } else if binding.revision < progress.revision {
        BindingState::BrokerIsOlder
    } else {
        BindingState::Bound
    }
}

/// Whether a database may take a fleet that is bound to none. A fleet that has closed runs has its history somewhere.
///
/// The partitions that a journal of format 1 was divided into have incarnations that begin with its own.
pub fn may_bind(progress: &CopyProgress, incarnation: &str, has_closed_runs: bool) -> bool {
    !has_closed_runs || (!progress.incarnation.is_empty() && incarnation.starts_with(&progress.incarnation))
}

/// What the broker says of its journal.
#[derive(Clone, Debug, Default)]
pub struct JournalFacts {
    pub incarnation: String,
    pub last_sequence: u64,
    /// The sequence of the first message after the newest that the ledger has copied and found again. If it found none,
    /// that of the journal's first message.
    pub first_unproved: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JournalState {
    /// All that it holds up to the position has been copied, and all that it takes will come after the position.
    Continues,
    /// It is another stream.
    Replaced,
    /// It has lost messages that were copied, and gives out their sequences again.
    Rewound,
    /// It holds messages below the position that may not have been copied.
    Unproved,
}

/// A message that is found again proves all before it, since a journal only loses its tail when it is rewound.
pub fn check_journal(progress: &CopyProgress, journal: &JournalFacts) -> JournalState {
    let position = progress.position;
    if journal.incarnation != progress.incarnation {
        return JournalState::Replaced;
    }
    if journal.last_sequence < position.sequence {
        return JournalState::Rewound;
    }
    match journal.first_unproved {
        Some(sequence) if sequence <= position.sequence => JournalState::Unproved,
        _ => JournalState::Continues,
    }
}

/// The progress with which copying starts again from the journal's front.
pub fn start_again(progress: &CopyProgress, binding: &Binding, incarnation: String) -> CopyProgress {
    CopyProgress {
        database_id: progress.database_id.clone(),
        incarnation,
        pass: progress.pass.max(binding.copied.0) + 1,
        position: Stamp::default(),
        revision: binding.revision,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunState {
    /// Its outcome has not been announced.
    Open,
    Ended,
    /// It left the journal without an outcome.
    Lost,
}

/// The run that the ledger has under an id.
#[derive(Clone, Debug)]
pub struct HeldRun {
    pub id: RunId,
    pub state: RunState,
    pub started_at_ms: u64,
    /// Copying has started again, and has not yet come to this id's admission.
    pub is_unconfirmed: bool,
}

/// When the broker stored an id's closure, against an admission under that id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Closed {
    Never,
    BeforeAdmission,
    AfterAdmission,
}

/// Whether an admission in the journal takes the place of the run that the ledger has under its id. The journal is the
/// truth about an open run, so it does, unless it is about a run that has ended and been closed.
pub fn replaces(held: &HeldRun, started_at_ms: u64, closed: Closed) -> bool {
    match closed {
        _ if held.state != RunState::Ended => true,
        Closed::Never => true,
        // A late duplicate of a trigger writes an admission too, until it sees the closure.
        Closed::BeforeAdmission => false,
        // A closure that is being restored may have come after another run took the id.
        Closed::AfterAdmission => held.is_unconfirmed && held.started_at_ms != started_at_ms,
    }
}

/// An id that has records in the journal, or had when copying started again.
#[derive(Clone, Debug)]
pub struct JournalEntry {
    pub id: RunId,
    pub owner: Owner,
    /// Its last message that was copied in this pass.
    pub last: Stamp,
    pub touched_at_ms: u64,
    /// Copying has started again, and has not yet come to this id's admission.
    pub is_unconfirmed: bool,
}

#[derive(Clone, Debug)]
pub enum Owner {
    Run { state: RunState, kept_until_ms: u64, input_digest: String },
    Batch { is_completed: bool },
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Closing {
    /// Ask again then. An admission, an announcement or a loss brings that forward.
    WaitUntil(u64),
    /// Store a closure. The run's records may then leave the journal, and the database keeps them.
    Close { input_digest: String },
    /// The records may leave the journal without a closure, so that the run's key can make another.
    Release,
    /// The records are of no run, and may leave both the journal and the database.
    Discard,
}

/// `awaits_copying` says that the entry is unconfirmed, and that the journal holds an admission under its id.
pub fn closing(entry: &JournalEntry, awaits_copying: bool, now_ms: u64) -> Closing {
    let orphaned_at_ms = entry.touched_at_ms + ORPHAN_MS;
    if awaits_copying {
        return Closing::WaitUntil(now_ms + RECHECK_MS);
    }
    match &entry.owner {
        Owner::Run { state: RunState::Open, .. } => Closing::WaitUntil(NEVER),
        Owner::Run { state: RunState::Ended, kept_until_ms, .. } if now_ms < *kept_until_ms => {
            Closing::WaitUntil(*kept_until_ms)
        }
        Owner::Run { state: RunState::Ended, input_digest, .. } => {
            Closing::Close { input_digest: input_digest.clone() }
        }
        // What the journal holds of a lost run may be the first records of its key's next run.
        Owner::Run { state: RunState::Lost, .. } if entry.last != Stamp::default() && now_ms < orphaned_at_ms => {
            Closing::WaitUntil(orphaned_at_ms)
        }
        Owner::Run { state: RunState::Lost, .. } => Closing::Release,
        Owner::Batch { is_completed: false } if now_ms < orphaned_at_ms => Closing::WaitUntil(now_ms + RECHECK_MS),
        Owner::Unknown if now_ms < orphaned_at_ms => Closing::WaitUntil(orphaned_at_ms),
        Owner::Batch { .. } | Owner::Unknown => Closing::Discard,
    }
}

/// An id whose records may leave the journal.
#[derive(Clone, Debug, PartialEq)]
pub struct ClosedEntry {
    pub id: RunId,
    pub last: Stamp,
    pub closed_at_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Removals {
    /// The last message of the last of these, and all before it.
    pub trim: Vec<ClosedEntry>,
    /// Each id's messages up to its last. What came later has not been copied.
    pub purge: Vec<ClosedEntry>,
}

/// `first_kept` is the first sequence of any id that is not closed, and `closed` is in the order of last sequences.
///
/// Trimming the front is far cheaper than purging by subject, and takes nearly everything. So a run is purged only if no
/// trim has reached it in a whole `retention_ms`.
pub fn removals(first_kept: Option<u64>, closed: Vec<ClosedEntry>, retention_ms: u64, now_ms: u64) -> Removals {
    let (front, behind): (Vec<_>, Vec<_>) =
        closed.into_iter().partition(|entry| first_kept.is_none_or(|kept| entry.last.sequence < kept));
    let is_overdue = |entry: &ClosedEntry| entry.closed_at_ms + retention_ms < now_ms;
    Removals { trim: front, purge: behind.into_iter().filter(is_overdue).collect() }
}

/// A run that is no longer open, with all that may keep it.
#[derive(Clone, Debug, Default)]
pub struct OldRun {
    pub id: RunId,
    pub started_at_ms: u64,
    pub ended_at_ms: u64,
    pub is_in_journal: bool,
    pub has_kept_parent: bool,
    /// A replay of that replay would look for its items and its children.
    pub has_kept_replay: bool,
}

/// Whether the run's history is deleted, and its key freed.
pub fn expires(run: &OldRun, has_dead_letter: bool, retention_ms: u64, now_ms: u64) -> bool {
    let is_needed = run.is_in_journal || run.has_kept_parent || run.has_kept_replay || has_dead_letter;
    !is_needed && run.ended_at_ms.saturating_add(retention_ms) < now_ms
}
