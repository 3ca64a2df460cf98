//! Starting the services, keeping them up, and knowing when all is done or nothing more will happen.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use quorate_bus::{EmbeddedSnapshot, Queues, Store, Stored};
use quorate_flow::{deadline_ms, step_at};
use quorate_ledger::Ledger;
use quorate_runtime::{Error, Result, Runtime};
use quorate_wire::{Body, Key, RunId, WaitKind};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::batches::SimulatedProvider;
use crate::checks::{self, Played};
use crate::database::Database;
use crate::faults::{Fault, Sabotage};
use crate::outside::Outside;
use crate::process::{Group, LONG_MS, Process};
use crate::world::{Event, World};
use crate::{caps, erasure, history, people};

const TICK_MS: u64 = 250;
/// Triggers come in the first half.
const STORM_MS: u64 = 40_000;
const STORM_AFTER_REWIND_MS: u64 = 20_000;
/// With no fault and no call under way, a run that writes nothing for so many leases has stalled.
const STALL_LEASES: u64 = 5;
const SHORT_HISTORY_RETENTION_MS: std::ops::Range<u64> = 2000..12_000;
const INFALLIBLE: &str = "the true ports do not fail";

pub(crate) fn stall_limit_ms(world: &World) -> u64 {
    STALL_LEASES * world.broker.lease().as_millis() as u64
}

/// A rewound broker has not kept what it acknowledged, which most promises rest on. So they are all checked first, and a
/// rewind comes after that. From then on, runs must still end, and the ledger must keep its promise.
pub(crate) async fn play(world: &Arc<World>) -> Played {
    caps::set(world).await;
    start(world).await;
    people::start(world, STORM_MS / 2).await;
    caps::lift(world, 2 * STORM_MS);
    let mut copying = None;
    if world.rolls(Fault::BrokerRewind) {
        copying = Some(tokio::spawn(copy_broker(world.clone(), STORM_MS / 2)));
    }
    let logged_as_open = async || world.state().open.clone();
    let stalled = watch(world, STORM_MS, logged_as_open).await.expect(INFALLIBLE);
    let mut played = checks::check(world, &stalled).await;
    if !stalled.is_empty() {
        return played;
    }

    if world.simulation.has_faults && world.chance(0.3) {
        erasure::erase_some(world, &played.runs).await;
    }
    let mut stalled = BTreeSet::new();
    if let Some(copying) = copying {
        stalled = rewind_and_go_on(world, copying.await.expect("it does not panic")).await;
    } else {
        let runs: Vec<RunId> = played.runs.iter().map(|history| history.admission.run.id.clone()).collect();
        history::await_empty_journal(world, &runs).await;
    }
    if stalled.is_empty() {
        history::await_empty_journal(world, &[]).await;
        erasure::await_no_content(world).await;
        shorten_history(world);
        history::await_expiry(world).await;
    }
    checks::check_aftermath(world, &stalled, &mut played);
    played
}

pub(crate) async fn start(world: &Arc<World>) {
    let deployed = world.truth.registry.deploy_together(&world.simulation.plans).await;
    deployed.ok().and_then(|it| it.ok()).expect("drafts deploy");
    start_services(world);
}

/// With no faults.
pub(crate) async fn await_open_runs(world: &Arc<World>) {
    watch(world, 0, async || world.state().open.clone()).await.expect(INFALLIBLE);
}

fn start_services(world: &Arc<World>) {
    let never = CancellationToken::new;
    for number in 1..=2 {
        keep_up(world, format!("gateway-{number}"), Group::Others, move |_, it| quorate_gateway::serve(it, never()));
        keep_up(world, format!("coordinator-{number}"), Group::Others, move |_, runtime| {
            quorate_coordinator::serve(runtime, never())
        });
        keep_up(world, format!("worker-{number}"), Group::Others, move |process, runtime| {
            quorate_worker::serve(runtime, worker(process), never())
        });
    }
    keep_up(world, "ledger".to_owned(), Group::Ledgers, serve_ledger);
}

fn keep_up<F: Future<Output = ()> + Send>(
    world: &Arc<World>,
    name: String,
    group: Group,
    serve: impl Fn(Process, Runtime) -> F + Send + Sync + 'static,
) {
    let world = world.clone();
    tokio::spawn(async move {
        let main = |process: Process, runtime: Runtime| {
            let has_cap = process.world.simulation.cap_on_cost.is_some();
            let service = serve(process, runtime.clone());
            async move { if has_cap { caps::followed_during(&runtime, service).await } else { service.await } }
        };
        loop {
            Process::run(&world, &name, group, &main).await;
            world.pass(0..3000).await;
        }
    });
}

async fn serve_ledger(process: Process, runtime: Runtime) {
    let world = process.world.clone();
    let history_retention = world.state().history_retention;
    runtime.options.set(quorate_runtime::Options { history_retention, ..(*runtime.options.get()).clone() });
    let refusal = match Ledger::join(runtime, world.database.seen_by(process)).await {
        Ok(ledger) => ledger.serve().await,
        Err(refusal) => refusal,
    };
    world.breach(&RunId::default(), &format!("a ledger on the fleet's database stopped: {refusal}"));
}

async fn try_another_database(process: Process, runtime: Runtime) {
    let world = process.world.clone();
    if Ledger::join(runtime, Database::named("another").seen_by(process)).await.is_ok() {
        world.breach(&RunId::default(), "a ledger on another database joined the fleet");
    }
}

/// Until the first ledger has bound the fleet, any database would be the fleet's.
async fn await_binding(world: &World) {
    while bindings(world).await.len() < world.truth.bus.subjects.partitions().len() {
        sleep(Duration::from_millis(TICK_MS)).await;
    }
}

async fn bindings(world: &World) -> Vec<Stored> {
    world.broker.scan(&world.truth.bus.subjects.of("ledger.binding.*")).await.expect(INFALLIBLE)
}

async fn run_second_ledger(world: Arc<World>) {
    await_binding(&world).await;
    if world.chance(0.3) {
        Process::run(&world, "stray ledger", Group::Ledgers, try_another_database).await;
    } else {
        let lifetime = Duration::from_millis(world.within(LONG_MS));
        let _ = tokio::time::timeout(lifetime, Process::run(&world, "ledger-2", Group::Ledgers, serve_ledger)).await;
    }
}

/// The ledgers start again, with a retention that runs out while they are watched. Returns the one that they had.
fn shorten_history(world: &World) -> Duration {
    set_history_retention(world, Duration::from_millis(world.within(SHORT_HISTORY_RETENTION_MS)))
}

fn set_history_retention(world: &World, retention: Duration) -> Duration {
    let mut state = world.state();
    std::mem::take(&mut state.ledgers).cancel();
    std::mem::replace(&mut state.history_retention, retention)
}

async fn copy_broker(world: Arc<World>, within_ms: u64) -> EmbeddedSnapshot {
    await_binding(&world).await;
    world.pass(0..within_ms).await;
    world.broker.snapshot()
}

/// As the manual says to: every service but the ledger starts again, and Redis is emptied.
async fn rewind(world: &Arc<World>, copy: &EmbeddedSnapshot) {
    world.note(&"broker".into(), Event::Fault(Fault::BrokerRewind));
    let bindings = bindings(world).await;
    std::mem::take(&mut world.state().others).cancel();
    world.broker.restore(copy);
    world.state().rewinds += 1;
    world.redis.flush();
    for binding in bindings.iter().filter(|_| world.simulation.sabotage == Some(Sabotage::LedgerProof)) {
        world.broker.append(&binding.message).await.expect(INFALLIBLE);
    }
    people::go_on(world, STORM_AFTER_REWIND_MS / 2).await;
    caps::lift(world, STORM_AFTER_REWIND_MS);
}

/// Returns the runs that never ended.
async fn rewind_and_go_on(world: &Arc<World>, copy: EmbeddedSnapshot) -> BTreeSet<RunId> {
    if world.chance(0.5) {
        // The copy then brings back runs that have expired. No pause may outlast the retention once triggers come again.
        let usual = shorten_history(world);
        world.pass(0..LONG_MS.end / 3).await;
        set_history_retention(world, usual);
    }
    world.pass(0..LONG_MS.end / 3).await;
    rewind(world, &copy).await;
    // The first rewind finds the fleet at rest. A second finds the ledger in the midst of its work.
    if world.chance(0.5) {
        let world = world.clone();
        tokio::spawn(async move {
            let copy = copy_broker(world.clone(), STORM_AFTER_REWIND_MS / 2).await;
            world.pass(1..STORM_AFTER_REWIND_MS / 2).await;
            rewind(&world, &copy).await;
        });
    }
    watch(world, STORM_AFTER_REWIND_MS, async || open_in_journal(world).await).await.expect(INFALLIBLE)
}

async fn open_in_journal(world: &World) -> BTreeSet<RunId> {
    let announced = history::runs_with(world, Key::Announcement).await;
    let mut open = BTreeSet::new();
    for run in history::runs_with(world, Key::Admission).await {
        if !announced.contains(&run) && world.truth.archive.closure(&run).await.expect(INFALLIBLE).is_none() {
            open.insert(run);
        }
    }
    open
}

fn worker(process: Process) -> quorate_worker::Options {
    quorate_worker::Options {
        host: None,
        concurrency: [4, 64][process.world.within(0..2) as usize],
        queues: Default::default(),
        models: process.world.simulation.models(),
        tools: Default::default(),
        callback_url: Some("http://simulated.invalid".to_owned()),
        stubs: Default::default(),
        drain: Duration::ZERO,
        holds_outages: true,
        batch_provider: Box::new(SimulatedProvider(process.clone())),
        stand_in: Some(Box::new(move |plan, token| Arc::new(Outside::at(&process, plan, token)))),
    }
}

/// Lets faults strike for the time of the storm, and then waits for the open runs. Returns those that never ended.
async fn watch(
    world: &Arc<World>,
    storm_ms: u64,
    open_runs: impl AsyncFn() -> BTreeSet<RunId>,
) -> Result<BTreeSet<RunId>> {
    let redis = "redis".into();
    let mut earlier = world.redis.snapshot();
    // A write in doubt is waited for, and so is its lock, for as long as its tool may take.
    let tools = world.simulation.plans.iter().flat_map(|plan| plan.tools.values());
    let limit_ms = stall_limit_ms(world) + 2 * tools.map(|tool| tool.timeout_ms).max().unwrap_or(0);
    for tick in 1.. {
        sleep(Duration::from_millis(TICK_MS)).await;
        if world.strikes(Fault::RedisFlush, &redis) {
            world.redis.flush();
        } else if world.strikes(Fault::RedisTail, &redis) {
            world.redis.restore(&earlier);
        }
        if world.strikes(Fault::QueueTail, &"broker".into()) {
            world.broker.lose_tails(|| world.now_ms() - world.within(0..LONG_MS.end));
        }
        if world.strikes(Fault::SecondLedger, &"operator".into()) {
            tokio::spawn(run_second_ledger(world.clone()));
        }
        let is_stormy = tick * TICK_MS < storm_ms;
        if is_stormy && world.chance(0.3) {
            earlier = world.redis.snapshot();
        }
        world.state().is_stormy = is_stormy;
        let Some(quiet_ms @ 1000..) = world.now_ms().checked_sub(world.state().busy_until_ms) else { continue };
        if quiet_ms > limit_ms {
            break;
        }
        if tick % 8 != 0 || has_work(&world.truth).await? {
            continue;
        }
        let open = open_runs().await;
        if open.is_empty() {
            break;
        }
        // Days of waiting are skipped, but only when every open run has a reason to wait.
        if let Some(time_ms) = first_awakening(&world.truth, &open).await?.filter(|time| *time < u64::MAX) {
            tokio::time::advance(world.expect_after(time_ms.saturating_sub(world.now_ms() + 500))).await;
        }
    }
    world.state().is_stormy = false;
    Ok(open_runs().await)
}

async fn has_work(truth: &Runtime) -> Result<bool> {
    for filter in ["trigger.>", "step.ready.*", "step.ready.*.first", "vote.cast", "branch.arrived", "barrier.opened"] {
        if truth.bus.broker.next(&truth.bus.subjects.of(filter), 1).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// `None` if some run should be moving now.
async fn first_awakening(truth: &Runtime, open: &BTreeSet<RunId>) -> Result<Option<u64>> {
    let mut first_ms = u64::MAX;
    for id in open {
        let history = match truth.journal.history(id).await {
            Ok(Some(history)) => history,
            // After a rewind, a run is erased where it stands.
            Ok(None) | Err(Error::Retired) => return Ok(None),
            Err(error) => return Err(error),
        };
        let plan = truth.registry.plan_of(&history.admission.run).await?;
        let frontier = history.frontier(&plan)?;
        let has_branch_out = |barrier: &quorate_flow::OpenBarrier| barrier.arrivals.len() < barrier.width as usize;
        if frontier.steps.is_empty() || !frontier.barriers.iter().all(has_branch_out) {
            return Ok(None);
        }
        for token in &frontier.steps {
            let (step, instance) = step_at(&plan, token)?;
            let wait = history.open_waits().find(|(id, _)| id.step == instance);
            let own_ms = match (wait, history.get(&Key::Call(instance))) {
                (Some((_, wait)), _) if wait.kind() == WaitKind::Turn => Some(u64::MAX),
                (Some((_, wait)), _) if wait.kind() == WaitKind::Batch => None,
                (Some((_, wait)), _) => wait.deadline_ms(),
                (_, Some(Body::ChildCall(call))) => open.contains(&call.child).then_some(u64::MAX),
                _ => token.not_before_ms,
            };
            match own_ms.map(|own| own.min(deadline_ms(step, token).unwrap_or(u64::MAX))) {
                Some(time_ms) if time_ms > truth.now_ms() => first_ms = first_ms.min(time_ms),
                _ => return Ok(None),
            }
        }
    }
    Ok(Some(first_ms))
}

#[cfg(test)]
mod tests {
    use quorate_wire::Erasure;

    use super::*;
    use crate::Simulation;

    const ERASURES: usize = 40;

    async fn logged_erasures(world: &World) -> usize {
        world.broker.counts(&world.truth.erasures.log()).await.unwrap().len()
    }

    /// In virtual time. It gives up once the ledger has had ample time.
    async fn await_logged(world: &World, count: usize) {
        let deadline_ms = world.now_ms() + 60_000;
        while logged_erasures(world).await < count && world.now_ms() < deadline_ms {
            sleep(Duration::from_millis(1)).await;
        }
    }

    #[test]
    fn a_rewind_while_the_ledger_restores_its_erasures_loses_none() {
        let simulation = Simulation { has_faults: false, ..Simulation::of(Vec::new()) };
        simulation.in_world(0, async |world| {
            keep_up(world, "ledger".to_owned(), Group::Ledgers, serve_ledger);
            await_binding(world).await;
            let copy = world.broker.snapshot();
            for number in 0..ERASURES {
                let run = RunId::parse(&format!("00000000-0000-8000-8000-{number:012}")).unwrap();
                let erasure = Erasure { run, by: "an operator".to_owned(), at_ms: 1, until_ms: 1 };
                world.truth.erasures.request(erasure).await.unwrap();
            }
            sleep(Duration::from_secs(60)).await;

            let go_back = || {
                world.broker.restore(&copy);
                world.state().rewinds += 1;
            };
            go_back();
            await_logged(world, 1).await;
            assert!((1..ERASURES).contains(&logged_erasures(world).await), "it is not in the midst of them");
            go_back();
            await_logged(world, ERASURES).await;
            assert_eq!(logged_erasures(world).await, ERASURES);
        });
    }
}
