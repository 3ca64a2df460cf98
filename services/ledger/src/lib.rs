//! The ledger: it copies the journal into SQL, answers questions about runs, repairs open runs that have stalled, and
//! removes what has been kept long enough. Several can share one PostgreSQL database.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod audit;
mod batches;
mod database;
mod projection;
mod questions;
mod repair;
mod retention;
mod sweep;

use std::time::Duration;

use quorate_runtime::{Runtime, persist};
use tokio_util::sync::CancellationToken;

pub use database::Database;
pub use repair::{Look, Repairs};

const ROUND: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Runtime(#[from] quorate_runtime::Error),
    #[error("the ledger's database: {0}")]
    Database(#[from] sqlx::Error),
    /// Trying again will not help.
    #[error("the ledger's database: {0}")]
    Unfit(String),
}

impl From<quorate_bus::Error> for Error {
    fn from(error: quorate_bus::Error) -> Self {
        Self::Runtime(error.into())
    }
}

type Result<T> = std::result::Result<T, Error>;

struct Ledger {
    runtime: Runtime,
    database: Database,
    history_retention: Duration,
    /// Where the copying of the journal has got to. Whoever holds the lock may drop it.
    cursor: tokio::sync::Mutex<Option<Box<dyn quorate_bus::Cursor>>>,
}

/// `history_retention` is how long after its end a run can be looked up, and its key makes no second run.
pub async fn serve(runtime: Runtime, database: Database, history_retention: Duration, stop: CancellationToken) {
    let ledger = Ledger { runtime, database, history_retention, cursor: None.into() };
    let working = async {
        tokio::join!(
            persist("copying the journal", || ledger.project()),
            persist("answering questions", || ledger.answer_questions()),
            persist("watching the store of barriers", || ledger.watch_barriers()),
            again_and_again("sweeping open runs", ROUND, || ledger.sweep()),
            again_and_again("completing batches", ROUND, || ledger.complete_batches()),
            again_and_again("emptying the journal", 2 * ROUND, || ledger.retire()),
            again_and_again("expiring history", (history_retention / 4).clamp(ROUND, 1200 * ROUND), || ledger.expire()),
        )
    };
    stop.run_until_cancelled(working).await;
}

/// What a round of some chore left undone.
#[derive(PartialEq)]
enum Left {
    Nothing,
    More,
}

async fn again_and_again<F: Future<Output = Result<Left>>>(doing: &str, pause: Duration, chore: impl Fn() -> F) {
    loop {
        if persist(doing, &chore).await == Left::Nothing {
            tokio::time::sleep(pause).await;
        }
    }
}

impl Ledger {
    fn now_ms(&self) -> i64 {
        self.runtime.now_ms() as i64
    }

    fn journal(&self) -> String {
        self.runtime.bus.subjects.of("journal.>")
    }
}
