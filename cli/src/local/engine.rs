//! A worker and a coordinator in this process, over the embedded ports.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use quorate_agents::Stubs;
use quorate_bus::{Bus, Clock, Embedded, EmbeddedOptions, EmbeddedState};
use quorate_formats::Family;
use quorate_plan::{Action, Plan, PlanHash};
use quorate_runtime::{Deployed, Runtime};
use quorate_wire::{Key, Outcome, Run, RunId};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::failure::{Failure, Result};
use crate::fleet::listener::{Connections, answer_at};
use crate::output::note;
use crate::settings::Settings;

/// Short, since ended runs take up memory meanwhile. In its first half, a commit need not check that its run is kept.
const JOURNAL_RETENTION: Duration = Duration::from_secs(1);

pub struct Engine {
    pub runtime: Runtime,
    pub broker: Embedded,
    /// Runs that are to leave the journal, with when they may.
    unwanted: Mutex<BTreeSet<(u64, RunId)>>,
    stop: CancellationToken,
    running: TaskTracker,
    /// Of jobs that reply.
    connections: Connections,
    _services: AbortOnDropHandle<((), ())>,
    _librarian: Option<AbortOnDropHandle<()>>,
    _stop_on_drop: DropGuard,
}

/// Without what only a fleet has use for. No ledger would keep a judge's scores, or the name of who started a run.
fn for_this_process(plan: &Plan) -> Plan {
    Plan { scoring: None, provenance: None, ..plan.clone() }
}

/// The last plan of a family is its root.
pub fn root_of(plans: &[Plan]) -> Deployed {
    let plan = for_this_process(plans.last().expect("a sound contract has a plan"));
    Deployed { hash: PlanHash::of(&plan.to_bytes()), plan: Arc::new(plan), released: false, canary: None }
}

/// With no files.
pub fn broker_options() -> EmbeddedOptions {
    // Nothing here dies by itself, and a machine that sleeps must not make it seem so.
    EmbeddedOptions { keeps_events: false, lease: Duration::from_secs(24 * 3600), ..EmbeddedOptions::default() }
}

/// Without services, so it only reads and writes records.
pub fn runtime_over(broker: Embedded) -> Runtime {
    // Cases run side by side, each in its own engine, and must keep to a model's limits together.
    static LIMITS: LazyLock<Arc<EmbeddedState>> = LazyLock::new(Arc::default);
    let bus =
        Bus { limits: LIMITS.clone(), ..Bus::in_one_process(Default::default(), Arc::new(broker), Clock::System) };
    Runtime::new(bus, quorate_runtime::Options { journal_retention: JOURNAL_RETENTION, ..Default::default() })
}

pub fn worker_options(settings: &Settings, family: &Family, stubs: Stubs) -> Result<quorate_worker::Options> {
    let options = settings.embedded_worker(stubs, &family.project)?;
    // With stubs, the steps that lack one may all lie on branches that are not taken.
    if options.stubs.is_empty() {
        let agents = family.plans.iter().flat_map(Plan::steps_and_guards).filter_map(|step| step.agent());
        for agent in agents.filter(|agent| agent.function.is_none()) {
            options.models.for_agent(agent)?;
        }
    }
    Ok(quorate_worker::Options {
        queues: Default::default(),
        drain: Duration::ZERO,
        holds_outages: false,
        host: None,
        ..options
    })
}

/// The runs in the journal, which has one partition here, in the order of their admission.
pub async fn runs_in(runtime: &Runtime) -> Result<Vec<RunId>> {
    let bus = &runtime.bus;
    let mut runs = Vec::new();
    for admission in bus.broker.scan(&bus.subjects.of(format_args!("journal.0.*.{}", Key::Admission))).await? {
        let Some((id, _)) = bus.subjects.in_journal(&admission.message.subject) else {
            return Err(Failure::Failed("the journal is damaged".to_owned()));
        };
        runs.push(id);
    }
    Ok(runs)
}

impl Engine {
    pub async fn start(
        broker: Embedded,
        settings: &Settings,
        plans: &[Plan],
        mut worker: quorate_worker::Options,
    ) -> Result<Self> {
        let runtime = runtime_over(broker.clone());
        runtime.registry.deploy_together(&plans.iter().map(for_this_process).collect::<Vec<_>>()).await??;
        let stop = CancellationToken::new();
        let connections = Connections::default();
        if plans.iter().flat_map(Plan::steps).any(|step| step.callback().is_some()) {
            let routes =
                quorate_gateway::job_routes(settings.api_options(Arc::new(runtime.clone().into()), stop.clone()));
            let address = settings.listen.unwrap_or(([127, 0, 0, 1], 0).into());
            let url = answer_at(address, routes, connections.clone()).await?;
            let url = worker.callback_url.get_or_insert(url);
            if plans.iter().flat_map(Plan::steps).any(|step| matches!(step.action, Action::Await(_))) {
                note(format_args!("jobs' replies are taken at {url}"));
            }
        }
        let mut librarian = None;
        if plans.iter().flat_map(Plan::steps).any(|step| step.retrievals().next().is_some()) {
            librarian = Some(crate::knowledge::serve_local(settings, &runtime.bus).await?);
        }
        let running = TaskTracker::new();
        let services = running.spawn(futures::future::join(
            quorate_worker::serve(runtime.clone(), worker, stop.clone()),
            quorate_coordinator::serve(runtime.clone(), stop.clone()),
        ));
        running.close();
        Ok(Self {
            runtime,
            broker,
            unwanted: Mutex::default(),
            running,
            connections,
            _services: AbortOnDropHandle::new(services),
            _librarian: librarian,
            _stop_on_drop: stop.clone().drop_guard(),
            stop,
        })
    }

    /// Sends on the runs that an interrupted command left open, and returns their number.
    pub async fn resume(&self) -> Result<usize> {
        let mut open = Vec::new();
        for id in runs_in(&self.runtime).await? {
            if !self.runtime.journal.holds(&id, &Key::Announcement).await? {
                open.push(id);
            }
        }
        for id in &open {
            let history = self.runtime.journal.history(id).await?.ok_or(quorate_runtime::Error::Retired)?;
            self.runtime.dispatcher.resume(&history).await?;
        }
        Ok(open.len())
    }

    /// Gives up an ended run. Its records go now or, if it is still to be kept, with a later one's.
    pub async fn forget(&self, run: &Run) -> Result<()> {
        let first_kept = (self.runtime.now_ms() + 1, RunId::default());
        let due: Vec<_> = {
            let mut unwanted = self.unwanted.lock().expect("nothing panics while it holds the lock");
            unwanted.insert((run.kept_until_ms, run.id.clone()));
            unwanted.extract_if(..first_kept, |_| true).collect()
        };
        let bus = &self.runtime.bus;
        for (_, id) in due {
            bus.broker.purge(&bus.subjects.journal(&id, ">")).await?;
        }
        Ok(())
    }

    /// Waits for every run, and returns the outcomes of the children that no parent waited for.
    pub async fn finish_others(&self) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        let mut seen = HashSet::new();
        loop {
            let mut unseen = runs_in(&self.runtime).await?;
            unseen.retain(|id| seen.insert(id.clone()));
            if unseen.is_empty() {
                return Ok(outcomes);
            }
            for id in unseen {
                let outcome = self.runtime.journal.wait_for(&id).await?;
                if outcome.run.parent.as_ref().is_some_and(|parent| !parent.awaited) {
                    outcomes.push(outcome);
                }
            }
        }
    }

    /// Returns once every write that is under way has its receipt, or has run out of time.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.running.wait().await;
        self.connections.close().await;
    }
}
