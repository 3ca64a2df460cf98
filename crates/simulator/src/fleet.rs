//! Starting the services, keeping them up, and knowing when all is done or nothing more will happen.

use std::sync::Arc;
use std::time::Duration;

use quorate_flow::{deadline_ms, step_at};
use quorate_runtime::{Result, Runtime};
use quorate_wire::{Body, Key, RunId};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::faults::Fault;
use crate::ledger::Database;
use crate::outside::Outside;
use crate::people;
use crate::process::Process;
use crate::world::World;

const TICK: Duration = Duration::from_millis(250);
/// Triggers come in the first half.
const STORM_TICKS: u64 = 160;
/// With no fault and no call under way, a run that writes nothing for this long has stalled.
const STALL_MS: u64 = 300_000;

/// Returns the runs that never ended.
pub(crate) async fn run(world: &Arc<World>) -> Vec<RunId> {
    world.truth.deploy_together(&world.simulation.plans).await.ok().and_then(|it| it.ok()).expect("drafts deploy");
    for number in 1..=2 {
        let never = CancellationToken::new;
        keep_up(world, format!("gateway-{number}"), move |_, it| quorate_gateway::serve(it, never()));
        keep_up(world, format!("coordinator-{number}"), move |_, it| quorate_coordinator::serve(it, never()));
        keep_up(world, format!("worker-{number}"), move |process, it| {
            quorate_worker::serve(it, worker(process), never())
        });
    }
    let database = Database::default();
    keep_up(world, "ledger".to_owned(), move |_, runtime| {
        let database = database.clone();
        async move { database.serve(runtime).await }
    });
    people::start(world, STORM_TICKS * TICK.as_millis() as u64 / 2).await;
    watch(world).await.expect("the true ports do not fail");
    let open = std::mem::take(&mut world.state().open);
    open.into_iter().map(|value| RunId { value }).collect()
}

fn keep_up<F: Future<Output = ()> + Send>(
    world: &Arc<World>,
    name: String,
    serve: impl Fn(Process, Runtime) -> F + Send + Sync + 'static,
) {
    let world = world.clone();
    tokio::spawn(async move {
        loop {
            Process::run(&world, &name, &serve).await;
            world.pass(0..3000).await;
        }
    });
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
        stand_in: Some(Box::new(move |plan, token| Arc::new(Outside::at(&process, plan, token)))),
    }
}

async fn watch(world: &World) -> Result<()> {
    let (redis, mut earlier) = ("redis".into(), world.redis.snapshot());
    // A write in doubt is waited for, and so is its lock, for as long as its tool may take.
    let tools = world.simulation.plans.iter().flat_map(|plan| plan.tools.values());
    let patience_ms = STALL_MS + 2 * tools.map(|tool| tool.timeout_ms).max().unwrap_or(0);
    for tick in 1.. {
        sleep(TICK).await;
        if world.strikes(Fault::RedisFlush, &redis) {
            world.redis.flush();
        } else if world.strikes(Fault::RedisTail, &redis) {
            world.redis.restore(&earlier);
        }
        if tick < STORM_TICKS && world.chance(0.3) {
            earlier = world.redis.snapshot();
        }
        world.state().is_stormy = tick < STORM_TICKS;
        let Some(quiet_ms @ 1000..) = world.now_ms().checked_sub(world.state().busy_until_ms) else { continue };
        if quiet_ms > patience_ms {
            break;
        }
        if tick % 8 != 0 || has_work(&world.truth).await? {
            continue;
        }
        let open: Vec<String> = world.state().open.iter().cloned().collect();
        if open.is_empty() {
            break;
        }
        // Days of waiting are skipped, but only when every open run has a reason to wait.
        if let Some(time_ms) = first_awakening(&world.truth, open).await?.filter(|time| *time < u64::MAX) {
            tokio::time::advance(world.expect_after(time_ms.saturating_sub(world.now_ms() + 500))).await;
        }
    }
    Ok(())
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
async fn first_awakening(truth: &Runtime, open: Vec<String>) -> Result<Option<u64>> {
    let mut first_ms = u64::MAX;
    for value in &open {
        let Some(history) = truth.history(&RunId { value: value.clone() }).await? else { return Ok(None) };
        let plan = truth.plan_of(&history.admission.run).await?;
        let frontier = history.frontier(&plan)?;
        let has_branch_out = |barrier: &quorate_flow::OpenBarrier| barrier.arrivals.len() < barrier.width as usize;
        if frontier.steps.is_empty() || !frontier.barriers.iter().all(has_branch_out) {
            return Ok(None);
        }
        for token in &frontier.steps {
            let (step, instance) = step_at(&plan, token)?;
            let wait = history.open_waits().find(|(id, _)| id.step == instance);
            let own_ms = match (wait, history.get(&Key::Call(instance))) {
                (Some((_, wait)), _) => wait.deadline_ms(),
                (_, Some(Body::Call(call))) => open.contains(&call.child.value).then_some(u64::MAX),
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
