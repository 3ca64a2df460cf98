//! A step that starts another workflow. It holds no worker while the child runs, and may be repeated at will.

use quorate_flow::{Attempt, deadline_ms, ready_event_id, verdict_key};
use quorate_runtime::{History, Origin, Result, Sending};
use quorate_wire::{Admission, Call, ChildOutcome, Data, Ending, Error, Key, Outcome, Parent, RunId, Status, Verdict};

use crate::job::Job;

/// Contracts that are deployed one by one can come to call each other.
const MAX_DEPTH: u32 = 16;
const POLL_MS: u64 = 1000;

impl Job<'_> {
    /// `None` means that the child's end will move the step on.
    pub async fn call(&self, call: &quorate_plan::Call, resume: bool) -> Result<Option<Attempt>> {
        let (runtime, run, key) = (&self.worker.runtime, &self.token.run, verdict_key(self.plan, self.token)?);
        if let Some(verdict) = runtime.read::<Verdict>(&run.id, &key).await? {
            self.cancel_child_if_halted(&verdict).await?;
            return Ok(Some(verdict.ending.into()));
        }
        let made = if resume { runtime.read::<Call>(&run.id, &Key::Call(self.instance.clone())).await? } else { None };
        let started = match made {
            // The child's contract may have changed since, and must not fail a parent that is only looking.
            Some(made) if runtime.was_admitted(&made.child).await? => Ok(made.child),
            _ => self.start_child(call).await?,
        };
        let child = match started {
            Ok(child) => child,
            Err(refusal) => return Ok(Some(Attempt::failed(refusal))),
        };
        // A halt that came before the child's admission found nothing to cancel.
        if let Some(verdict) = runtime.read::<Verdict>(&run.id, &key).await? {
            self.cancel_child_if_halted(&verdict).await?;
            return Ok(Some(verdict.ending.into()));
        }
        if !call.awaited {
            let child = Some(ChildOutcome { workflow_id: call.workflow_id.clone(), run: child, status: None });
            return Ok(Some(Attempt { child, ..Ending::success(Data::new(Default::default())).into() }));
        }
        match runtime.outcome(&child).await {
            Ok(None) => {}
            Ok(Some(outcome)) => return Ok(Some(<&Outcome>::into(&outcome))),
            Err(quorate_runtime::Error::Retired) => {
                let message = format!("its key made the run {child}, whose outcome the ledger does not have");
                return Ok(Some(Attempt::failed(Error::fatal("RECORDS_GONE", message))));
            }
            Err(error) => return Err(error),
        }
        // A child that its key had made before reports to another parent, or to none.
        let parent = runtime.read::<Admission>(&child, &Key::Admission).await?.and_then(|it| it.run.parent);
        let will_report = parent.is_some_and(|it| it.run == run.id && it.step == self.instance.to_string());
        let poll_at_ms = (!will_report).then(|| runtime.now_ms() + POLL_MS);
        if let Some(due_at_ms) = poll_at_ms.into_iter().chain(deadline_ms(self.step, self.token)).min() {
            runtime.send_timer(self.plan, self.token.clone(), due_at_ms, Sending::Resume).await?;
        }
        Ok(None)
    }

    async fn descends_from(&self, other: &RunId) -> Result<bool> {
        let mut run = Some(self.token.run.clone());
        while let Some(parent) =
            run.take_if(|run| run.id != *other).and_then(|run| run.parent).filter(|parent| parent.awaited)
        {
            run = self
                .worker
                .runtime
                .read::<Admission>(&parent.run, &Key::Admission)
                .await?
                .map(|admission| admission.run);
        }
        Ok(run.is_some())
    }

    async fn cancel_child_if_halted(&self, verdict: &Verdict) -> Result<()> {
        match verdict.ending.status() {
            Status::Cancelled | Status::Timeout => {
                self.worker.runtime.cancel_child_of(&self.token.run, self.instance.clone()).await
            }
            _ => Ok(()),
        }
    }

    async fn start_child(&self, call: &quorate_plan::Call) -> quorate_runtime::Refusable<RunId> {
        let (runtime, run) = (&self.worker.runtime, &self.token.run);
        let depth = run.parent.as_ref().map_or(1, |parent| parent.depth + 1);
        if depth > MAX_DEPTH {
            return Ok(Err(Error::fatal(
                "NESTING_TOO_DEEP",
                format!("sub-workflows are nested more than {MAX_DEPTH} deep"),
            )));
        }
        self.check_depth(depth).await;
        let input = self.input().value().clone();
        let resolved = match &call.inline {
            Some(plan) => Ok(runtime.enlist(plan, run.released).await?),
            None => runtime.resolve(&call.workflow_id, call.version.as_deref()).await?,
        };
        let (deployed, (input, keyed)) = match resolved.and_then(|it| it.accept(input).map(|input| (it, input))) {
            Ok(accepted) => accepted,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if let Some(keyed) = &keyed
            && self.descends_from(keyed).await?
        {
            return Ok(Err(Error::fatal(
                "NESTING_TOO_DEEP",
                "the sub-workflow's key is that of a run which is waiting for this one",
            )));
        }
        // In a replay, the child's key belongs to the old parent's child. Anyone else's run under it still stands.
        let mut earlier = None;
        if let Some((from, child)) = self.inheritance.clone().and_then(|it| Some((it.from, it.verdict.child?))) {
            let is_own = |it: &History| {
                it.outcome().is_some() && it.admission.run.parent.as_ref().is_some_and(|it| it.run == from)
            };
            earlier = runtime.history(&child.run).await?.filter(is_own);
        }
        let by_step = || RunId::derive("child", &run.id.value, &self.instance.to_string());
        let proposal =
            Call { token: self.token.clone(), child: keyed.filter(|_| earlier.is_none()).unwrap_or_else(by_step) };
        let child = runtime.commit(run, &Key::Call(self.instance.clone()), proposal).await?.record.child;
        if let Some(history) = &earlier {
            runtime.bequeath(history, &child, None).await?;
        }
        let origin = Origin {
            parent: Some(Parent {
                run: run.id.clone(),
                step: self.instance.to_string(),
                awaited: call.awaited,
                depth,
                is_partial: call.inline.as_ref().map(|_| self.token.notes.partial),
            }),
            budgets: run.budgets.clone(),
            parallelism: run.parallelism.clone(),
            replay_of: earlier.map(|history| history.admission.run.id),
            ..Origin::caused_by(run, ready_event_id(self.token, &self.instance))
        };
        Ok(runtime.admit(&deployed, child, input, origin).await?.map(|admitted| admitted.id))
    }
}
