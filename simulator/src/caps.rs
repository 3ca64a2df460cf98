//! A cap on the cost of the workflow, which holds new runs until an operator lifts it.

use std::sync::Arc;
use std::time::Duration;

use quorate_flow::caps::{Account, Cap, Period, Spender};
use quorate_runtime::Runtime;

use crate::people::act;
use crate::world::World;

const READ_EVERY: Duration = Duration::from_secs(1);

/// Comes before the services start.
pub(crate) async fn set(world: &World) {
    let Some(cost) = world.simulation.cap_on_cost else { return };
    let on = Account { of: Spender::Workflow, name: world.simulation.root().workflow.id.clone(), per: Period::Month };
    let cap = Cap { on, cost, refuses: false };
    world.truth.caps.change(|caps| caps.set = vec![cap.clone()]).await.expect("the true ports do not fail");
}

/// Again after each rewind, which may bring the cap back.
pub(crate) fn lift(world: &Arc<World>, within_ms: u64) {
    if world.simulation.cap_on_cost.is_some() {
        act(world, "operator", within_ms, |_, runtime| async move {
            runtime.caps.change(|caps| *caps = Default::default()).await
        });
    }
}

/// Runs a service, and keeps its copy of the caps fresh, as the command that starts a real one does.
pub(crate) async fn followed_during(runtime: &Runtime, service: impl Future<Output = ()>) {
    let following = async {
        loop {
            let _ = runtime.caps.refresh().await;
            tokio::time::sleep(READ_EVERY).await;
        }
    };
    tokio::select! {
        biased;
        () = service => {}
        () = following => {}
    }
}
