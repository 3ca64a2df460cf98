//! Running the new version as a replay of the past run.

use futures::StreamExt;
use quorate_agents::Stubs;
use quorate_bus::Embedded;
use quorate_formats::Family;
use quorate_gateway::children_of;
use quorate_plan::{Action, Step};
use quorate_runtime::{Error, Origin, Runtime};
use quorate_wire::{Announcement, Body, Data, Decided, Key, Part, Response, RunId, Verdict, Wait, WaitId, WaitKind};

use super::{PastRun, Run};
use crate::failure::Result;
use crate::local::engine::{Engine, broker_options, root_of, worker_options};
use crate::settings::Settings;

/// What is inherited of a step is only its result. A replay refuses to alter a write, but a trial is to go on and tell of it.
fn as_result_only(step: Option<&Step>, verdict: &Verdict) -> Verdict {
    let mut verdict = verdict.clone();
    verdict.stubbed |= step.is_some_and(|step| step.published_subject().is_some());
    // The child's contract may be what has changed, so it is replayed too.
    if step.is_some_and(|step| matches!(step.action, Action::Call(_))) {
        verdict.fingerprint = None;
    }
    verdict
}

impl Run {
    pub(super) fn id(&self) -> &RunId {
        &self.history.admission.run.id
    }

    pub(super) fn step(&self, id: &str) -> Option<&Step> {
        self.plan.steps().find(|step| step.id == id)
    }

    pub(super) fn answered_waits(&self) -> impl Iterator<Item = (&str, &Wait, &Response)> {
        self.history.records.iter().filter_map(|record| {
            let (Key::Part(_, step, slot), Body::Wait(wait)) = record else { return None };
            let Body::Response(response) = self.history.get(&Part::Response.key(step, slot))? else { return None };
            Some((step.id(), wait, response))
        })
    }

    async fn restore(&self, runtime: &Runtime) -> Result<()> {
        let journal = &runtime.journal;
        let id = self.id();
        for (key, body) in &self.history.records {
            match (key, body.clone()) {
                (Key::Verdict { step, .. }, Body::Verdict(verdict)) => {
                    journal.create(id, key, as_result_only(self.step(step.id()), &verdict)).await.map(drop)?
                }
                (_, Body::ChildCall(call)) => journal.create(id, key, call).await.map(drop)?,
                (_, Body::Opening(opening)) => journal.create(id, key, opening).await.map(drop)?,
                (_, Body::Outcome(outcome)) => journal.create(id, key, outcome).await.map(drop)?,
                _ => {}
            }
        }
        let mut admission = self.history.admission.clone();
        // A plan of an earlier format has another hash once it is written again.
        admission.run.plan_hash = runtime.registry.store_unnamed(&self.plan, false).await?.hash.to_string();
        journal.create(id, &Key::Announcement, Announcement { at_ms: runtime.now_ms() }).await?;
        journal.create(id, &Key::Admission, admission).await?;
        Ok(())
    }
}

fn response_of(decision: Decided, data: Option<Data>) -> Response {
    Response { decision: decision.into(), data, by: "the trial".to_owned(), ..Response::default() }
}

impl PastRun {
    /// What was answered at the wait's step, with whether that was asked about the very same thing.
    pub(super) fn earlier_response(&self, step: &str, wait: &Wait) -> Option<(&Response, bool)> {
        let runs = self.0.iter().filter(|run| run.plan.workflow.id == wait.token.run.workflow_id);
        let alike = runs.flat_map(Run::answered_waits).filter(|(id, old, _)| *id == step && old.kind == wait.kind);
        alike.map(|(_, old, response)| (response, old.digest == wait.digest)).max_by_key(|(_, is_same)| *is_same)
    }

    fn response(&self, id: &WaitId, wait: &Wait) -> Response {
        match self.earlier_response(id.step.id(), wait) {
            Some((earlier, true)) => Response {
                by: earlier.by.clone(),
                reason: earlier.reason.clone(),
                ..response_of(earlier.decision(), earlier.data.clone())
            },
            // A correction was of another value.
            Some((earlier, false)) if wait.correction.is_some() => response_of(earlier.decision(), None),
            Some((earlier, false)) => response_of(earlier.decision(), earlier.data.clone()),
            None if wait.kind() == WaitKind::Approval && !wait.is_hold() => response_of(Decided::Yes, None),
            None => response_of(Decided::Expired, None),
        }
    }

    async fn answer(&self, runtime: &Runtime, id: &WaitId) -> quorate_runtime::Result<()> {
        for kind in [WaitKind::Approval, WaitKind::Question, WaitKind::Callback, WaitKind::Reconciliation] {
            let Ok(wait) = runtime.waits.find_open(kind, id).await? else { continue };
            if runtime.waits.settle(id, wait.clone(), self.response(id, &wait)).await?.is_err() {
                // The earlier answer does not fit what is asked now.
                let _ = runtime.waits.settle(id, wait, response_of(Decided::Expired, None)).await?;
            }
        }
        Ok(())
    }

    /// Returns the new run and its descendants.
    pub(in crate::local::cases) async fn run_again(
        &self,
        settings: &Settings,
        family: &Family,
        stubs: Stubs,
        input: Data,
    ) -> Result<Vec<Run>> {
        let worker = worker_options(settings, family, stubs)?;
        let engine = Engine::start(Embedded::open(broker_options())?, settings, &family.plans, worker).await?;
        let runtime = &engine.runtime;
        for run in &self.0 {
            run.restore(runtime).await?;
        }
        let old = &self.root().admission.run;
        let id = RunId::derive("trial", "", &old.id.value);
        let restored = runtime.journal.history(&old.id).await?.ok_or(Error::Retired)?;
        runtime.inheritances.copy_inheritance(&restored, &id, None, None).await?;
        let origin = Origin {
            replay_of: Some(old.id.clone()),
            correlation_id: Some(old.correlation_id.clone()),
            initiator: old.initiator.clone(),
            labels: old.labels.clone(),
            ..Origin::default()
        };

        let mut opened = runtime.bus.broker.subscribe(&runtime.bus.subjects.of("state.wait.*.*.*")).await?;
        let answering = async {
            while let Some(signal) = opened.next().await {
                let Some(id) = WaitId::parse(&String::from_utf8_lossy(&signal.message.body)) else { continue };
                self.answer(runtime, &id).await?;
            }
            Err(Error::malformed("the engine has stopped"))
        };
        runtime.dispatcher.admit(&root_of(&family.plans), id.clone(), input, origin).await??;
        tokio::select! {
            runs = ended_runs(runtime, id) => Ok(runs?),
            failed = answering => Ok(failed?),
        }
    }
}

async fn ended_runs(runtime: &Runtime, root: RunId) -> quorate_runtime::Result<Vec<Run>> {
    let mut runs = Vec::new();
    let mut unread = vec![root];
    while let Some(id) = unread.pop() {
        // A step may be halted between naming its child and starting it.
        if !runtime.journal.holds(&id, &Key::Admission).await? {
            continue;
        }
        runtime.journal.wait_for(&id).await?;
        let history = runtime.journal.history(&id).await?.ok_or(Error::Retired)?;
        unread.extend(children_of(&history).cloned());
        runs.push(Run { plan: runtime.registry.plan_of(&history.admission.run).await?, history });
    }
    Ok(runs)
}
