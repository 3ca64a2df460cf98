//! The ledger's promise: it removes only what it holds, and removes all that it should.

use std::collections::BTreeSet;
use std::time::Duration;

use quorate_bus::{Result, Store, Stored};
use quorate_flow::retention::ORPHAN_MS;
use quorate_wire::{Key, RunId};

use crate::fleet::stall_limit_ms;
use crate::process::Process;
use crate::world::{Event, World};

const POLL_EVERY: Duration = Duration::from_secs(1);

impl Process {
    /// To be called just before the messages that match, up to the sequence, are removed from the journal.
    pub(crate) async fn witness_removal(&self, filter: &str, through: u64) -> Result<()> {
        let world = &self.world;
        let mut runs = BTreeSet::new();
        let mut sequence = 1;
        while let Some(stored) = world.broker.next(filter, sequence).await?.filter(|it| it.sequence <= through) {
            sequence = stored.sequence + 1;
            let Some((run, name)) = world.truth.bus.subjects.in_journal(&stored.message.subject) else { continue };
            if let Some(breach) = breach_by_removing(world, &run, name, &stored).await? {
                world.note(&self.name, Event::Breach(run.clone(), breach));
            }
            runs.insert(run);
        }
        runs.into_iter().for_each(|run| world.note(&self.name, Event::Retired(run)));
        Ok(())
    }
}

async fn breach_by_removing(world: &World, run: &RunId, name: &str, stored: &Stored) -> Result<Option<String>> {
    let subjects = &world.truth.bus.subjects;
    // Without an admission, or with one that came after the closure, it is a late write into a run that has left.
    let Some(admission) = world.broker.last(&subjects.journal(run, Key::Admission)).await? else { return Ok(None) };
    let closure = world.broker.last(&subjects.closure(run)).await?;
    // A rewind may take a closure away at any moment. The ledger then stores it anew.
    if closure.is_none() && world.state().rewinds == 0 {
        return Ok(Some(format!("its {name} was removed from the journal before it was closed")));
    }
    let is_late = closure.is_some_and(|closure| closure.at_ms <= admission.at_ms.max(stored.at_ms));
    let is_erased = world.state().erased.contains(run);
    let is_held = world.unsealed(&stored.message).await.is_some_and(|plain| world.database.holds(run, name, &plain));
    let is_lost = !is_late && !is_erased && !is_held;
    Ok(is_lost.then(|| format!("its {name} was removed from the journal, and the ledger does not hold it")))
}

/// The runs of which the journal holds a record under the key.
pub(crate) async fn runs_with(world: &World, key: Key) -> BTreeSet<RunId> {
    let subjects = &world.truth.bus.subjects;
    let mut found = Vec::new();
    for partition in subjects.partitions() {
        let of_partition = world.broker.subjects(&subjects.of_every_run(partition, &key)).await;
        found.extend(of_partition.expect("the true ports do not fail"));
    }
    found.iter().filter_map(|subject| subjects.in_journal(subject)).map(|(run, _)| run).collect()
}

/// Every run that has ended must leave the journal, and `kept` must be in the database then.
pub(crate) async fn await_empty_journal(world: &World, kept: &[RunId]) {
    await_none(world, "it has ended, and never left the journal", async || runs_with(world, Key::Admission).await)
        .await;
    let ended = world.database.ended_runs();
    for run in kept.iter().filter(|run| !ended.contains_key(run)) {
        world.breach(run, "it has left the journal, and the ledger does not have it as ended");
    }
}

/// Every ended run must leave the database and free its key, unless a dead letter, a parent or a replay keeps it.
pub(crate) async fn await_expiry(world: &World) {
    let letters = world.truth.dead_letters.list().await.expect("the services wrote them");
    let letters: BTreeSet<RunId> = letters.into_iter().map(|letter| RunId { value: letter.content.id }).collect();
    let before = world.database.ended_runs();
    let overdue = async || {
        let ended = world.database.ended_runs();
        let subjects = &world.truth.bus.subjects;
        let closures = world.broker.subjects(&subjects.of("closed.*")).await.expect("the true ports do not fail");
        let keys = closures.iter().filter_map(|subject| subjects.in_closure(subject));
        let replayed = world.database.replayed_runs();
        let runs =
            ended.iter().filter(|(id, parent)| parent.is_none() && !letters.contains(id) && !replayed.contains(id));
        let children = world.database.kept_children();
        runs.map(|(id, _)| id.clone())
            .chain(keys.filter(|id| !ended.contains_key(id) && !children.contains(id)))
            .collect()
    };
    await_none(world, "its history or its key never expired", overdue).await;
    let after = world.database.ended_runs();
    for run in letters.iter().filter(|run| before.contains_key(run) && !after.contains_key(run)) {
        world.breach(run, "it expired although it has a dead letter");
    }
}

pub(crate) async fn await_none(world: &World, breach: &str, remaining: impl AsyncFn() -> BTreeSet<RunId>) {
    let mut deadline_ms = world.now_ms() + stall_limit_ms(world);
    // A rewind can leave records that the ledger takes for a lost run's, and keeps for a while.
    let mut may_have_orphans = world.state().rewinds > 0;
    while let Some(run) = remaining().await.pop_first() {
        if world.now_ms() > deadline_ms {
            if !std::mem::take(&mut may_have_orphans) {
                return world.breach(&run, breach);
            }
            tokio::time::advance(Duration::from_millis(ORPHAN_MS)).await;
            deadline_ms = world.now_ms() + stall_limit_ms(world);
        }
        tokio::time::sleep(POLL_EVERY).await;
    }
}

#[cfg(test)]
mod tests {
    use quorate_runtime::Error;
    use quorate_wire::{Admission, Data, Run};

    use super::*;
    use crate::Simulation;

    #[test]
    fn an_admission_that_lands_after_its_run_has_left_revives_nothing() {
        Simulation::of(Vec::new()).in_world(0, async |world| {
            let journal = &world.truth.journal;
            let now_ms = world.now_ms();
            let id = RunId::derive("test", "w", "1");
            let run = Run { id: id.clone(), started_at_ms: now_ms, kept_until_ms: now_ms + 4000, ..Run::default() };
            let admission = Admission { run: run.clone(), input: Data::new(().into()), ..Admission::default() };
            journal.create(&id, &Key::Admission, admission.clone()).await.unwrap();
            world.truth.archive.close(&id, String::new()).await.unwrap();
            tokio::time::sleep(Duration::from_secs(5)).await;
            assert!(journal.confirm_kept(&run).await.is_ok());

            world.broker.purge(&world.truth.bus.subjects.journal(&id, Key::Admission)).await.unwrap();
            assert!(journal.create(&id, &Key::Admission, admission).await.unwrap().won);
            assert!(matches!(journal.confirm_kept(&run).await, Err(Error::Retired)));
        });
    }
}
