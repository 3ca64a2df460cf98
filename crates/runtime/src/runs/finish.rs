//! The end of a run: its outcome is committed, then announced, and then the announcement is recorded.

use std::time::Duration;

use quorate_flow::{Attempt, scoring_of, writes_to_hand_over};
use quorate_plan::PlanHash;
use quorate_wire::{Announcement, ChildCall, Effect, Instance, Intent, Key, Outcome, Parent, RunId, Verdict};

use super::replays::replay_id;
use crate::{Deployed, Dispatcher, Error, History, Result};

const LONGEST_PAUSE: Duration = Duration::from_secs(1);

impl Dispatcher {
    pub(crate) async fn finish(&self, proposal: Outcome) -> Result<()> {
        let committed = self.journal.commit(&proposal.run.clone(), &Key::Outcome, proposal).await?;
        // The winner is most likely announcing it now, and plain subscribers would see both. So a loser waits a while.
        let outcome = committed.record;
        let mut pause = Duration::from_millis(2);
        if !committed.won {
            loop {
                if self.journal.holds(&outcome.run.id, &Key::Announcement).await? {
                    return Ok(());
                }
                if pause > LONGEST_PAUSE {
                    break;
                }
                tokio::time::sleep(pause).await;
                pause *= 2;
            }
        }
        self.announce(&outcome).await
    }

    async fn announce(&self, outcome: &Outcome) -> Result<()> {
        let run = &outcome.run;
        let plan = self.registry.plan_of(run).await?;
        let may_have_exchanges = plan.has_lasting_memory() || plan.calls().next().is_some();
        // First, since whoever hears of the result may start the next turn at once.
        if may_have_exchanges && outcome.ending.status().has_result() {
            Box::pin(self.memories.pass_on(run)).await?;
        }
        self.events.send_outcome(outcome).await?;
        if let Some(conversation) = &run.conversation {
            Box::pin(self.conversations.leave(conversation, &run.id)).await?;
        }
        if plan.may_wait() || run.budgets.iter().any(|budget| budget.approval.is_some()) {
            self.waits.unlist_waits(&run.id).await?;
        }
        if let Some(parent) = run.awaiting_parent() {
            Box::pin(self.tell_parent(outcome, parent)).await?;
        }
        if let Some(scoring) = scoring_of(&plan, outcome) {
            Box::pin(self.start_scoring(outcome, scoring)).await?;
        }
        self.journal.create(&run.id, &Key::Announcement, Announcement { at_ms: self.bus.now_ms() }).await.map(drop)
    }

    /// A child leaves the journal long before its parent may fail, so its writes go with its result. If the parent no
    /// longer waits, nobody else would undo them, and the child does that itself.
    async fn tell_parent(&self, child: &Outcome, parent: &Parent) -> Result<()> {
        let step = Instance::parse(&parent.step).ok_or_else(|| Error::malformed("it names a malformed step"))?;
        let plan = self.registry.plan_of(&child.run).await?;
        let may_have_writes = plan.undoes_own_writes() || child.notes.has_child_writes();
        let mut history = None;
        let mut writes = Vec::new();
        if may_have_writes && child.ending.status().has_result() {
            let History { admission, records } =
                history.insert(self.journal.history(&child.run.id).await?.ok_or(Error::Retired)?);
            writes = writes_to_hand_over(&plan, admission, records, child)?;
        }
        let was_too_late = match self.report_to(&parent.run, &step, child, &writes).await {
            Ok(verdict) => !verdict.ending.status().has_result(),
            Err(Error::Retired) if writes.is_empty() => false,
            Err(Error::Retired) => {
                let key = Key::Verdict { step, attempt: 1 };
                self.journal
                    .read_archived::<Verdict>(&parent.run, &key)
                    .await?
                    .is_some_and(|it| it.ending.status().is_halt())
            }
            Err(error) => return Err(error),
        };
        match history {
            Some(history) if was_too_late && !writes.is_empty() => self.undo_late_child(&history).await,
            _ => Ok(()),
        }
    }

    /// Returns the verdict of the parent's step.
    async fn report_to(&self, parent: &RunId, step: &Instance, child: &Outcome, writes: &[Effect]) -> Result<Verdict> {
        let call: ChildCall = self.journal.read(parent, &Key::Call(step.clone())).await?.ok_or(Error::Retired)?;
        let plan = self.registry.plan_of(&call.token.run).await?;
        // One by one, since they are undone in the reverse of the journal's order.
        for write in writes {
            self.inheritances.adopt_effect(parent, step, &write.call_id, &child.run.id, write).await?;
        }
        self.end_attempt(&plan, call.token, Attempt { has_child_writes: !writes.is_empty(), ..Attempt::from(child) })
            .await
    }

    /// Undoes the writes of a child whose parent had gone on without it by the time that it succeeded.
    async fn undo_late_child(&self, child: &History) -> Result<()> {
        let run = &child.admission.run;
        let hash = PlanHash::parse(&run.plan_hash).ok_or_else(|| Error::malformed("it names no plan"))?;
        let deployed = Deployed { plan: self.registry.plan_of(run).await?, hash, released: run.released, canary: None };
        let id = replay_id(&run.id);
        let is_keyed = deployed.plan.idempotency_key.is_some();
        let mark = |write: &mut Intent| write.keyed_runs.extend(is_keyed.then(|| run.id.clone()));
        let origin = self.inheritances.take_over_writes(child, &id, mark).await?;
        self.admit(&deployed, id, child.admission.input.clone(), origin).await.map(drop)
    }
}
