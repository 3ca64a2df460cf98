//! Sharing the journal's partitions between the ledgers that are at work.
//!
//! Two ledgers on one partition only waste effort. So nothing is leased: a ledger takes all that it has heard nobody
//! else speak for.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use quorate_wire::{Message, Partition};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::{Ledger, Left, Result};

const SPEAK_EVERY: Duration = Duration::from_secs(1);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3);

/// A ledger's place among those that it has heard, in the order of their names.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Share {
    rank: usize,
    ledgers: usize,
}

impl Share {
    pub const WHOLE: Self = Self { rank: 0, ledgers: 1 };

    pub fn includes(self, partition: Partition) -> bool {
        partition.index as usize % self.ledgers == self.rank
    }

    /// It does what only one ledger needs to.
    pub fn is_first(self) -> bool {
        self.rank == 0
    }
}

impl Ledger {
    pub(crate) async fn share_partitions(&self, name: &str, share: &watch::Sender<Share>) -> Result<Left> {
        let bus = &self.runtime.bus;
        let mut voices = bus.broker.subscribe(&bus.subjects.ledgers()).await?;
        // The older ledger comes first, so that one which joins takes over as little as it can.
        let name = format!("{:020} {name}", self.joined_at_ms).into_bytes();
        let mut heard_at = BTreeMap::new();
        loop {
            // One that cannot reach the database falls silent, and leaves its share to the others.
            self.tables.progress(self.partitions[0].partition).await?;
            bus.broker.broadcast(&Message::bare(bus.subjects.ledgers(), name.clone())).await?;
            let until = Instant::now() + SPEAK_EVERY;
            while let Ok(voice) = timeout_at(until, voices.next()).await {
                let Some(voice) = voice else { return Ok(Left::Nothing) };
                heard_at.insert(voice.message.body, Instant::now());
            }
            heard_at.retain(|other, time| *other != name && time.elapsed() < FORGOTTEN_AFTER);
            let rank = heard_at.keys().filter(|other| **other < name).count();
            share.send_replace(Share { rank, ledgers: heard_at.len() + 1 });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_partition_has_one_ledger_and_the_shares_are_even() {
        for ledgers in 1..=6 {
            let partitions = || (0..4).map(|index| Partition { index, count: 4 });
            let shares: Vec<Share> = (0..ledgers).map(|rank| Share { rank, ledgers }).collect();
            assert!(partitions().all(|it| shares.iter().filter(|share| share.includes(it)).count() == 1));
            assert!(
                shares
                    .iter()
                    .all(|share| partitions().filter(|it| share.includes(*it)).count() <= 4usize.div_ceil(ledgers))
            );
        }
    }
}
