//! A ledger's work on one of the journal's streams. Each is copied, swept and emptied by itself, under proofs of its own.

use std::sync::Arc;

use futures::FutureExt;
use quorate_bus::Cursor;
use quorate_runtime::Runtime;
use quorate_wire::Partition;
use tokio::sync::watch;

use crate::sharing::Share;
use crate::tables::Tables;
use crate::{ROUND, repeat};

pub(crate) struct PartitionLedger {
    pub runtime: Runtime,
    pub tables: Arc<dyn Tables>,
    pub partition: Partition,
    /// Where the copying has got to. Whoever holds the lock may drop it.
    pub cursor: tokio::sync::Mutex<Option<Box<dyn Cursor>>>,
}

impl PartitionLedger {
    pub fn new(runtime: Runtime, tables: Arc<dyn Tables>, partition: Partition) -> Self {
        Self { runtime, tables, partition, cursor: None.into() }
    }

    /// Returns only when the database is not the fleet's, or the ledger has gone.
    pub async fn serve_while_own(self: Arc<Self>, mut share: watch::Receiver<Share>) {
        let partition = self.partition;
        while share.wait_for(|share| share.includes(partition)).await.is_ok() {
            let tasks = [
                repeat("copying the journal", ROUND, || self.copy_journal()).boxed(),
                repeat("sweeping open runs", ROUND, || self.sweep()).boxed(),
                repeat("emptying the journal", 2 * ROUND, || self.empty_journal()).boxed(),
            ];
            tokio::select! {
                biased;
                _ = futures::future::select_all(tasks) => return,
                _ = share.wait_for(|share| !share.includes(partition)) => {}
            }
            self.cursor.lock().await.take();
        }
    }

    pub fn now_ms(&self) -> u64 {
        self.runtime.now_ms()
    }

    pub fn lease_ms(&self) -> u64 {
        self.runtime.bus.lease().as_millis() as u64
    }

    /// All of its stream.
    pub fn journal(&self) -> String {
        self.runtime.bus.subjects.partition(self.partition)
    }
}
