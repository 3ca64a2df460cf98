//! Erasing some of the runs that have ended, while the ledger crashes, and seeing that nothing of them stays or comes back.

use std::collections::BTreeSet;

use quorate_bus::Store;
use quorate_runtime::History;
use quorate_wire::{Erasure, Key, RUN_HEADER, RunId};

use crate::history::await_none;
use crate::world::World;

const STORM_MS: std::ops::Range<u64> = 0..8000;
const INFALLIBLE: &str = "the true ports do not fail";

pub(crate) async fn erase_some(world: &World, runs: &[History]) {
    // Late writes and repeated events are still on their way. What one of those brings takes another erasure.
    let quiet_from_ms = world.state().busy_until_ms;
    world.truth.bus.clock.sleep_until(quiet_from_ms).await;
    for run in runs.iter().map(|history| &history.admission.run.id).filter(|_| world.chance(0.3)) {
        let now_ms = world.now_ms();
        let erasure = Erasure { run: run.clone(), by: "an operator".to_owned(), at_ms: now_ms, until_ms: now_ms };
        world.state().erased.insert(run.clone());
        world.truth.erasures.request(erasure).await.expect(INFALLIBLE);
    }
    world.state().is_stormy = true;
    world.pass(STORM_MS).await;
    world.state().is_stormy = false;
    await_no_content(world).await;
}

/// After a rewind, a run may have started anew under an id that was erased. That one is another, and is passed over.
pub(crate) async fn await_no_content(world: &World) {
    if world.state().erased.is_empty() {
        return;
    }
    let with_content = async || {
        let mut erased = world.state().erased.clone();
        erased.retain(|run| !world.database.has_run_after_erasure(run));
        let mut found = in_the_clear(world, &erased).await;
        for run in erased {
            if world.database.has_content(&run) || can_be_unsealed(world, &run).await {
                found.insert(run);
            }
        }
        found
    };
    await_none(world, "it was erased, and its content can still be read", with_content).await;
}

async fn can_be_unsealed(world: &World, run: &RunId) -> bool {
    let admission = world.broker.last(&world.truth.bus.subjects.journal(run, Key::Admission)).await.expect(INFALLIBLE);
    let Some(admission) = admission else { return false };
    world.unsealed(&admission.message).await.is_some()
}

async fn in_the_clear(world: &World, erased: &BTreeSet<RunId>) -> BTreeSet<RunId> {
    let mut found = BTreeSet::new();
    for filter in ["memory.*", "cache.*", "event.>", "approval.*", "question.*", "effect.*", "dlq.>"] {
        for stored in world.broker.scan(&world.truth.bus.subjects.of(filter)).await.expect(INFALLIBLE) {
            let event: serde_json::Value = serde_json::from_slice(&stored.message.body).unwrap_or_default();
            let named =
                [stored.message.header(RUN_HEADER), event["data"]["run_id"].as_str(), event["data"]["id"].as_str()];
            for run in named.into_iter().flatten().filter_map(RunId::parse).filter(|run| erased.contains(run)) {
                if !came_after_erasure(world, &run, stored.at_ms).await {
                    found.insert(run);
                }
            }
        }
    }
    found
}

/// A rewind sets workers going on a run that is then erased under them. One may write late, and die before it sees that.
async fn came_after_erasure(world: &World, run: &RunId, at_ms: u64) -> bool {
    let key = world.broker.last(&world.truth.bus.subjects.data_key(run)).await.expect(INFALLIBLE);
    let was_rewound = world.state().rewinds > 0;
    was_rewound && key.is_some_and(|key| key.at_ms <= at_ms)
}
