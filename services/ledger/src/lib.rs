//! The ledger: it copies the journal into a database, answers questions about runs, repairs open runs that have stalled,
//! and removes what has been kept long enough. Several can share one PostgreSQL database, and then share the journal's
//! partitions between them.
//!
//! It reads, asks `quorate_flow::repair` or `quorate_flow::retention` what follows, and does that.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod actions;
mod audit;
mod backup;
mod batches;
mod binding;
mod canaries;
mod connection;
mod erasing;
mod expiry;
mod knowledge;
mod moving;
mod partition;
mod projection;
mod questions;
mod reconciling;
mod recovery;
mod repair;
mod retention;
mod sharing;
mod sql;
mod sweep;
pub mod tables;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use quorate_bus::Signal;
use quorate_flow::caps;
use quorate_runtime::Runtime;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;

pub use backup::{back_up_history, check_is_the_fleets, restore_history};
pub use binding::WrongDatabase;
pub use knowledge::Librarian;
pub use moving::move_fleet;
use partition::PartitionLedger;
use sharing::Share;
pub use sql::{Database, TimedTables};
use tables::Tables;

const ROUND: Duration = Duration::from_millis(500);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Runtime(#[from] quorate_runtime::Error),
    #[error("the ledger's database: {0}")]
    Database(#[from] sqlx::Error),
    /// It does not answer, takes no writes, or has no room.
    #[error("the ledger's database {0}")]
    Unavailable(&'static str),
    /// Trying again will not help.
    #[error("the ledger's database: {0}")]
    Unfit(String),
    /// The ledger must stop.
    #[error(transparent)]
    WrongDatabase(#[from] WrongDatabase),
}

impl From<quorate_bus::Error> for Error {
    fn from(error: quorate_bus::Error) -> Self {
        Self::Runtime(error.into())
    }
}

impl From<quorate_wire::Unreadable> for Error {
    fn from(fault: quorate_wire::Unreadable) -> Self {
        Self::Runtime(fault.into())
    }
}

impl From<quorate_flow::Mismatch> for Error {
    fn from(mismatch: quorate_flow::Mismatch) -> Self {
        Self::Runtime(mismatch.into())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

pub struct Ledger {
    runtime: Runtime,
    tables: Arc<dyn Tables>,
    partitions: Vec<Arc<PartitionLedger>>,
    joined_at_ms: u64,
    /// Questions come as soon as the ledger has joined, and wait here until it serves.
    first_questions: Mutex<Option<BoxStream<'static, Signal>>>,
}

/// What a round of some task left undone.
#[derive(PartialEq)]
enum Left {
    Nothing,
    More,
}

impl Left {
    fn after(count: usize, limit: usize) -> Self {
        if count < limit { Self::Nothing } else { Self::More }
    }
}

impl Ledger {
    /// Returns once the fleet is known to be bound to this database. It waits for servers that are away.
    pub async fn join(runtime: Runtime, tables: Arc<dyn Tables>) -> std::result::Result<Self, WrongDatabase> {
        let of_partition = |partition| Arc::new(PartitionLedger::new(runtime.clone(), tables.clone(), partition));
        let partitions = runtime.bus.subjects.partitions().map(of_partition).collect();
        let ledger =
            Self { joined_at_ms: runtime.now_ms(), runtime, tables, partitions, first_questions: Mutex::default() };
        persist("joining the fleet", || ledger.claim_fleet()).await?;
        *ledger.first_questions.lock().await = Some(persist("joining the fleet", || ledger.listen()).await?);
        Ok(ledger)
    }

    async fn claim_fleet(&self) -> Result<()> {
        self.tables.divide(self.partitions.len() as u32).await?;
        for partition in &self.partitions {
            partition.claim().await?;
        }
        Ok(())
    }

    /// Serves until it is dropped, or the fleet turns out to have another database.
    pub fn serve(&self) -> BoxFuture<'_, WrongDatabase> {
        Box::pin(self.repeat_tasks())
    }

    async fn repeat_tasks(&self) -> WrongDatabase {
        let share = watch::Sender::new(Share::WHOLE);
        let name = uuid::Uuid::new_v4().to_string();
        loop {
            let mut partitions = JoinSet::new();
            for partition in &self.partitions {
                partitions.spawn(partition.clone().serve_while_own(share.subscribe()));
            }
            let of_any_partition = async move {
                if let Some(Err(error)) = partitions.join_next().await {
                    std::panic::resume_unwind(error.into_panic());
                }
            };
            let tasks = [
                of_any_partition.boxed(),
                repeat("meeting the other ledgers", ROUND, || self.share_partitions(&name, &share)).boxed(),
                repeat("answering questions", ROUND, || self.answer_questions()).boxed(),
                repeat("watching the store of barriers", ROUND, || self.watch_barriers()).boxed(),
                repeat("watching for the broker's restart", 2 * ROUND, || self.recover(&share)).boxed(),
                repeat("completing batches", ROUND, || self.complete_batches()).boxed(),
                repeat("expiring history", ROUND, || self.expire()).boxed(),
                repeat("keeping room in the broker's store", ROUND, || if_first(&share, self.keep_reserve())).boxed(),
                repeat("judging the caps on cost", 2 * ROUND, || if_first(&share, self.judge_caps())).boxed(),
                self.watch_canaries(&share).boxed(),
                repeat("erasing", 2 * ROUND, || if_first(&share, self.carry_out_erasures())).boxed(),
                repeat("copying actions", 4 * ROUND, || if_first(&share, self.copy_actions())).boxed(),
                repeat("expiring the audit", ROUND, || self.expire_audit()).boxed(),
            ];
            drop(futures::future::select_all(tasks).await);
            // The database may have been restored under it, and may still be the best that the fleet has.
            if let Err(refusal) = persist("joining the fleet", || self.claim_fleet()).await {
                return refusal;
            }
        }
    }

    async fn watch_canaries(&self, share: &watch::Sender<Share>) {
        let catalog = self.runtime.registry.catalog().await;
        repeat("judging canaries", 2 * ROUND, || if_first(share, self.judge_canaries(&catalog))).await
    }

    async fn keep_reserve(&self) -> Result<Left> {
        self.runtime.bus.broker.keep_reserve().await?;
        Ok(Left::Nothing)
    }

    async fn judge_caps(&self) -> Result<Left> {
        if !self.runtime.caps.are_in_use() {
            return Ok(Left::Nothing);
        }
        let now_ms = self.now_ms();
        let spent = caps::spending(&self.tables.usage(caps::question(now_ms)).await?, now_ms);
        self.runtime.caps.change(|caps| caps.judge(&spent, now_ms)).await?;
        self.rest_after_long_query(now_ms).await;
        Ok(Left::Nothing)
    }

    /// Many rows take long to sum, and copying needs the database too.
    async fn rest_after_long_query(&self, began_ms: u64) {
        tokio::time::sleep(4 * Duration::from_millis(self.now_ms().saturating_sub(began_ms))).await;
    }

    fn now_ms(&self) -> u64 {
        self.runtime.now_ms()
    }
}

/// For work that one ledger does for all.
async fn if_first(share: &watch::Sender<Share>, work: impl Future<Output = Result<Left>>) -> Result<Left> {
    let is_first = share.borrow().is_first();
    if is_first { work.await } else { Ok(Left::Nothing) }
}

/// Tries again after every error but the one that ends a ledger.
async fn persist<T, F: Future<Output = Result<T>>>(
    doing: &str,
    task: impl Fn() -> F,
) -> std::result::Result<T, WrongDatabase> {
    loop {
        match task().await {
            Ok(value) => return Ok(value),
            Err(Error::WrongDatabase(refusal)) => return Err(refusal),
            Err(error) => tracing::warn!("{doing}: {error}; trying again"),
        }
        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
    }
}

/// Returns only when the database is not the fleet's.
async fn repeat<F: Future<Output = Result<Left>>>(doing: &str, pause: Duration, task: impl Fn() -> F) {
    while let Ok(left) = persist(doing, &task).await {
        if left == Left::Nothing {
            tokio::time::sleep(pause).await;
        }
    }
}
