//! The commands that need no server.

pub mod cases;
pub mod check;
pub mod init;
mod progress;
mod prompt;
pub mod run;
pub mod simulate;
pub mod tune;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use quorate_agents::Stubs;
use quorate_bus::{Bus, Clock, Embedded, EmbeddedOptions};
use quorate_formats::Family;
use quorate_plan::Plan;
use quorate_runtime::{Deployed, Runtime};
use quorate_wire::{Key, Outcome, Run, RunId};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::failure::{Failure, Result};
use crate::output::note;
use crate::settings::Settings;

/// Short, since ended runs take up memory meanwhile. In its first half, a commit need not check that its run is kept.
const JOURNAL_RETENTION: Duration = Duration::from_secs(1);

/// A worker and a coordinator in this process, over the embedded ports.
struct Engine {
    runtime: Runtime,
    broker: Embedded,
    /// Runs that are to leave the journal, with when they may.
    unwanted: Mutex<BTreeSet<(u64, RunId)>>,
    _services: AbortOnDropHandle<((), ())>,
    _stop: tokio_util::sync::DropGuard,
}

fn as_deployed(plan: &Plan) -> Deployed {
    Deployed { hash: quorate_plan::PlanHash::of(&plan.to_bytes()), plan: Arc::new(plan.clone()), released: false }
}

/// With no files.
fn broker_options() -> EmbeddedOptions {
    // Nothing here dies by itself, and a machine that sleeps must not make it seem so.
    EmbeddedOptions { keeps_events: false, lease: Duration::from_secs(24 * 3600), ..EmbeddedOptions::default() }
}

fn worker_options(
    settings: &Settings,
    Family { plans, project, .. }: &Family,
    stubs: Stubs,
) -> Result<quorate_worker::Options> {
    let options = settings.embedded_worker(stubs, project)?;
    // With stubs, the steps that lack one may all lie on branches that are not taken.
    if options.stubs.is_empty() {
        let agents = plans.iter().flat_map(Plan::steps_and_guards).filter_map(|step| step.agent());
        agents
            .filter(|agent| agent.function.is_none())
            .try_for_each(|agent| options.models.for_agent(agent).map(drop))?;
    }
    for key in options.stubs.unused(plans) {
        note(format_args!("warning: the stub `{key}` names no step, task class, role or tool"));
    }
    Ok(quorate_worker::Options {
        queues: Default::default(),
        drain: Duration::ZERO,
        holds_outages: false,
        host: None,
        ..options
    })
}

impl Engine {
    async fn start(
        broker: Embedded,
        settings: &Settings,
        plans: &[Plan],
        mut worker: quorate_worker::Options,
    ) -> Result<Self> {
        let bus = Bus::in_one_process(Default::default(), Arc::new(broker.clone()), Clock::System);
        let runtime =
            Runtime::new(bus, quorate_runtime::Options { journal_retention: JOURNAL_RETENTION, ..Default::default() });
        runtime.deploy_together(plans).await??;
        let stop = CancellationToken::new();
        if plans.iter().flat_map(Plan::steps).any(|step| step.callback().is_some()) {
            let routes = quorate_gateway::job_routes(settings.door(Arc::new(runtime.clone().into()), stop.clone()));
            let url =
                crate::fleet::health::answer_at(settings.listen.unwrap_or(([127, 0, 0, 1], 0).into()), routes).await?;
            let url = worker.callback_url.get_or_insert(url);
            if plans.iter().flat_map(Plan::steps).any(|step| matches!(step.action, quorate_plan::Action::Await(_))) {
                note(format_args!("jobs' replies are taken at {url}"));
            }
        }
        let services = futures::future::join(
            quorate_worker::serve(runtime.clone(), worker, stop.clone()),
            quorate_coordinator::serve(runtime.clone(), stop.clone()),
        );
        Ok(Self {
            runtime,
            broker,
            unwanted: Mutex::default(),
            _services: AbortOnDropHandle::new(tokio::spawn(services)),
            _stop: stop.drop_guard(),
        })
    }

    /// Gives up an ended run. Its records go now or, if it is still to be kept, with a later one's.
    async fn forget(&self, run: &Run) -> Result<()> {
        let (bus, first_kept) = (&self.runtime.bus, (self.runtime.now_ms() + 1, RunId::default()));
        let due: Vec<_> = {
            let mut unwanted = self.unwanted.lock().expect("nothing panics while it holds the lock");
            unwanted.insert((run.kept_until_ms, run.id.clone()));
            unwanted.extract_if(..first_kept, |_| true).collect()
        };
        for (_, id) in due {
            bus.broker.purge(&bus.subjects.journal(&id, ">")).await?;
        }
        Ok(())
    }

    /// The runs in the journal, but for those that have the record `without`.
    async fn runs(&self, without: Option<&Key>) -> Result<Vec<RunId>> {
        let (bus, mut open) = (&self.runtime.bus, Vec::new());
        for subject in bus.broker.subjects(&bus.subjects.of(format_args!("journal.*.{}", Key::Admission))).await? {
            let (id, _) = bus
                .subjects
                .in_journal(&subject)
                .ok_or_else(|| Failure::Failed("the journal is damaged".to_owned()))?;
            if !matches!(without, Some(key) if self.runtime.holds(&id, key).await?) {
                open.push(id);
            }
        }
        Ok(open)
    }

    /// Waits for every run, and returns the outcomes of the children that no parent waited for.
    async fn finish_others(&self) -> Result<Vec<Outcome>> {
        let (mut outcomes, mut seen) = (Vec::new(), std::collections::HashSet::new());
        loop {
            let mut unseen = self.runs(None).await?;
            unseen.retain(|id| seen.insert(id.clone()));
            if unseen.is_empty() {
                return Ok(outcomes);
            }
            for id in unseen {
                let outcome = self.runtime.wait_for(&id).await?;
                outcomes.extend(outcome.run.parent.as_ref().is_some_and(|parent| !parent.awaited).then_some(outcome));
            }
        }
    }
}
