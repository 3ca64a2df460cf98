//! A step that starts another workflow. It holds no worker while the child runs, and may be repeated at will.

use std::time::Duration;

use quorate_flow::labels::passed_on;
use quorate_flow::transcript::are_kept;
use quorate_flow::{
    Attempt, FIRST_CALL, SharedChild, ancestry_of_child, check_child, deadline_ms, doubt_terms, ready_event_id,
    verdict_key,
};
use quorate_runtime::{History, Origin, Sending, state_of_child};
use quorate_wire::{
    Admission, ChildCall, ChildOutcome, Code, Data, Effect, EffectKind, Ending, Error, Key, Outcome, Parent, RunId,
    Terms, Verdict,
};

use crate::budgets::Budgets;
use crate::replay::{EarlierRun, Match};
use crate::step::{Context, Stop};

/// Contracts that are deployed one by one can come to call each other.
const MAX_DEPTH: u32 = 16;
const POLL_MS: u64 = 1000;

pub(crate) struct Children<'a> {
    pub context: &'a Context<'a>,
    pub budgets: Budgets<'a>,
    pub earlier: &'a EarlierRun<'a>,
}

/// The child that the run before a replay started for the same purpose, or the latest run that has taken over from it.
struct EarlierChild {
    history: History,
    start: Effect,
}

impl Children<'_> {
    pub async fn call(&self, call: &quorate_plan::ChildWorkflow, resumes: bool) -> Result<Attempt, Stop> {
        let Context { runtime, plan, token, step, ref instance, .. } = *self.context;
        let run = &token.run;
        self.stop_if_settled().await?;
        let made = if resumes {
            runtime.journal.read::<ChildCall>(&run.id, &Key::Call(instance.clone())).await?
        } else {
            None
        };
        let child = match made {
            // The child's contract may have changed since, and must not fail a parent that is only checking on it.
            Some(made) if runtime.journal.was_admitted(&made.child).await? => made.child,
            _ => self.start(call).await?,
        };
        // A halt that came before the child's admission found nothing to cancel.
        self.stop_if_settled().await?;
        if !call.awaited {
            let child = Some(ChildOutcome { workflow_id: call.workflow_id.clone(), run: child, status: None });
            return Ok(Attempt { child, ..Ending::success(Data::new(Default::default())).into() });
        }
        match runtime.journal.outcome(&child).await {
            Ok(None) => {}
            Ok(Some(outcome)) if !outcome.has_lost_its_result() => return self.take_outcome(&outcome).await,
            Ok(Some(_)) | Err(quorate_runtime::Error::Retired) => {
                let message = format!("its key made the run {child}, whose result is no longer kept");
                return Ok(Attempt::failed(Error::fatal(Code::RecordsGone, message)));
            }
            Err(error) => return Err(error.into()),
        }
        // A child that its key had made before reports to another parent, or to none.
        let parent = runtime.journal.read::<Admission>(&child, &Key::Admission).await?.and_then(|it| it.run.parent);
        let will_report = parent.is_some_and(|it| it.run == run.id && it.step == instance.to_string());
        let poll_at_ms = (!will_report).then(|| runtime.now_ms() + POLL_MS);
        if let Some(due_at_ms) = poll_at_ms.into_iter().chain(deadline_ms(step, token)).min() {
            runtime.messages.send_timer(plan, token.clone(), due_at_ms, Sending::Resume).await?;
        }
        Err(Stop::Superfluous)
    }

    async fn take_outcome(&self, child: &Outcome) -> Result<Attempt, Stop> {
        let Context { runtime, token, ref instance, .. } = *self.context;
        let is_anothers = |parent: &Parent| parent.run != token.run.id || parent.step != instance.to_string();
        if child.ending.status().has_result()
            && child.run.parent.as_ref().is_some_and(|it| it.awaited && is_anothers(it))
        {
            let take = |shared: &mut SharedChild| shared.take_result(&child.run.id, &token.run.id);
            runtime.state.update(&state_of_child(&child.run.id), take).await?.map_err(Stop::failed)?;
        }
        Ok(Attempt::from(child))
    }

    async fn stop_if_settled(&self) -> Result<(), Stop> {
        let Context { runtime, plan, token, ref instance, .. } = *self.context;
        let Some(verdict) = runtime.journal.read::<Verdict>(&token.run.id, &verdict_key(plan, token)?).await? else {
            return Ok(());
        };
        if verdict.ending.status().is_halt() {
            runtime.halts.cancel_child_of(&token.run, instance.clone()).await?;
        }
        Err(Stop::Settled(verdict.into()))
    }

    /// Whether `other` is this run, or one that waits for it.
    async fn is_awaited_by(&self, other: &RunId) -> Result<bool, Stop> {
        let mut run = self.context.run().clone();
        loop {
            if run.id == *other {
                return Ok(true);
            }
            let Some(parent) = run.awaiting_parent() else { return Ok(false) };
            let Some(admission) = self.context.runtime.journal.read::<Admission>(&parent.run, &Key::Admission).await?
            else {
                return Ok(false);
            };
            run = admission.run;
        }
    }

    async fn earlier_child(&self, call: &quorate_plan::ChildWorkflow) -> Result<Option<EarlierChild>, Stop> {
        let runtime = self.context.runtime;
        let input = self.context.input();
        let started = match self.earlier.find_write(EffectKind::Child, &call.workflow_id, &input, FIRST_CALL).await? {
            Match::Made(write) => write.effect,
            // The child's own steps find out whether the new input alters a write.
            Match::Altered(write) if self.earlier.take(&write.effect, FIRST_CALL).await? => write.effect,
            Match::Altered(_) | Match::New => return Ok(None),
        };
        let Some(mut history) = runtime.journal.history(&RunId { value: started.intent.key.clone() }).await? else {
            return Ok(None);
        };
        // Anyone else's run under the child's key still stands.
        if history.admission.run.parent.as_ref().map(|parent| &parent.run) != started.intent.inherited_from.as_ref() {
            return Ok(None);
        }
        while let Some(later) = runtime.replays.replay_of(&history.admission.run.id).await?
            && let Some(later) = runtime.journal.history(&later).await?
        {
            history = later;
        }
        Ok(Some(EarlierChild { history, start: started }))
    }

    /// A child that the broker has lost will never end, and starting another could repeat its writes.
    async fn check_is_not_lost(&self, child: &RunId) -> Result<(), Stop> {
        let journal = &self.context.runtime.journal;
        if journal.holds(child, &Key::Admission).await?
            || journal.read_archived::<quorate_wire::Announcement>(child, &Key::Announcement).await?.is_some()
        {
            return Ok(());
        }
        let message = format!("the earlier child {child} was lost by the broker, so its writes are unknown");
        Err(Stop::failed(Error::fatal(Code::RecordsGone, message)))
    }

    async fn start(&self, call: &quorate_plan::ChildWorkflow) -> Result<RunId, Stop> {
        let Context { runtime, plan, token, step, ref instance, .. } = *self.context;
        let run = &token.run;
        let too_deep = |message: &str| Stop::failed(Error::fatal(Code::NestingTooDeep, message));
        let depth = run.parent.as_ref().map_or(1, |parent| parent.depth + 1);
        if depth > MAX_DEPTH {
            return Err(too_deep(&format!("sub-workflows are nested more than {MAX_DEPTH} deep")));
        }
        self.budgets.check_depth(depth).await?;
        let mut deployed = match &call.inline {
            Some(plan) => runtime.registry.store_unnamed(plan, run.released).await?,
            None => {
                runtime.registry.resolve(&call.workflow_id, call.version.as_deref()).await?.map_err(Stop::failed)?
            }
        };
        let ancestry = ancestry_of_child(plan, run, step);
        check_child(&deployed.plan, &ancestry, run.visitor.is_some()).map_err(Stop::failed)?;
        deployed.canary.take_if(|canary| check_child(&canary.deployed.plan, &ancestry, run.visitor.is_some()).is_err());
        let (input, keyed) = deployed.accept(self.context.input().value().clone()).map_err(Stop::failed)?;
        let labels = passed_on(&run.labels, &deployed.plan);
        let keyed = match keyed {
            Some(id) => Some(runtime.admissions.id_within_tenant(&deployed.plan, id, &input, &labels).await?),
            None => None,
        };
        if let Some(keyed) = &keyed
            && self.is_awaited_by(keyed).await?
        {
            return Err(too_deep("the sub-workflow's key is that of a run which is waiting for this one"));
        }
        let earlier = self.earlier_child(call).await?;
        if let Some(open) = earlier.as_ref().filter(|it| it.history.get(&Key::Announcement).is_none()) {
            self.check_is_not_lost(&open.history.admission.run.id).await?;
            // Until it has ended, nobody knows which of its writes stand.
            return if call.awaited {
                Err(Stop::Later(Duration::from_millis(POLL_MS)))
            } else {
                Ok(open.history.admission.run.id.clone())
            };
        }
        // In a replay, the child's key belongs to the earlier child.
        let child = keyed.filter(|_| earlier.is_none());
        let child = child.unwrap_or_else(|| RunId::derive("child", &run.id.value, &instance.to_string()));
        let proposal = ChildCall { token: token.clone(), child };
        let child = runtime.journal.commit(run, &Key::Call(instance.clone()), proposal).await?.record.child;
        if let Some(EarlierChild { history, start }) = &earlier {
            runtime.inheritances.copy_inheritance(history, &child, None, Some(start)).await?;
        }
        let of_parent = run.parent.as_ref().and_then(|parent| parent.doubt_terms.as_ref());
        let parent = Parent {
            run: run.id.clone(),
            step: instance.to_string(),
            awaited: call.awaited,
            depth,
            is_partial: call.inline.as_ref().map(|_| token.notes.partial),
            doubt_terms: Some(doubt_terms(plan, &step.id, None, of_parent)).filter(|terms| *terms != Terms::default()),
            omits_transcripts: (!are_kept(plan, run)).then_some(true),
        };
        let origin = Origin {
            parent: Some(parent),
            ancestry: Some(ancestry.into()),
            labels,
            budgets: run.budgets.clone(),
            parallelism: run.parallelism.clone(),
            replay_of: earlier.map(|it| it.history.admission.run.id),
            ..Origin::caused_by(run, ready_event_id(token, instance))
        };
        Ok(runtime.dispatcher.admit(&deployed, child, input, origin).await?.map_err(Stop::failed)?.id)
    }
}
