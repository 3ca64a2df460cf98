//! The end of a run: its outcome is committed, then announced, and then the announcement is recorded.

use std::time::Duration;

use quorate_flow::{Attempt, writes_to_hand_over};
use quorate_wire::{
    Announcement, Call, Data, DeadLetter, Effect, Instance, Key, Message, Outcome, Parent, Run, RunId, Verdict,
};
use serde_json::json;

use crate::{Error, History, Result, Runtime};

/// The most data that an event for users carries. It leaves room within the broker's default limit of 1 MiB.
pub const MAX_EVENT_BYTES: usize = 512 << 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

impl Runtime {
    pub(crate) async fn finish(&self, proposal: Outcome) -> Result<()> {
        let committed = self.commit(&proposal.run.clone(), &Key::Outcome, proposal).await?;
        // The winner is most likely announcing it now, and plain subscribers would see both. So a loser waits a while.
        let (outcome, mut pause) = (committed.record, Duration::from_millis(2));
        if !committed.won {
            loop {
                if self.holds(&outcome.run.id, &Key::Announcement).await? {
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
        let (run, subjects) = (&outcome.run, &self.bus.subjects);
        // Before the outcome event, so that whoever reacts to a failure finds its letter.
        if let Some(letter) = DeadLetter::of_run(outcome) {
            self.bus.broker.append(&letter.event(subjects, &run.lineage(&outcome.id()), outcome.at_ms)).await?;
        }
        self.bus.broker.append(&outcome.event(subjects, self.options.metadata_only)).await?;
        for (index, emission) in outcome.emissions.iter().enumerate() {
            let id = run.id.event_id(format_args!("emission:{index}"));
            self.publish(run, &emission.subject, &id, &outcome.id(), &emission.data).await?;
            if emission.sampled() {
                let subject = subjects.of("response.sampled_for_review");
                let response = Some(emission.data.value())
                    .filter(|_| !self.options.metadata_only && emission.data.json().len() <= MAX_EVENT_BYTES);
                let data = json!({"run_id": run.id.value, "workflow_id": run.workflow_id, "outcome_id": outcome.id(), "response": response});
                let event = Message::structured(
                    subject.clone(),
                    &subject,
                    &run.id.event_id("sampled"),
                    &run.lineage(&id),
                    outcome.at_ms,
                    data,
                );
                self.bus.broker.append(&event).await?;
            }
        }
        if self.plan_of(run).await?.may_wait() || run.budgets.iter().any(|budget| budget.approval.is_some()) {
            self.unlist_waits(&run.id).await?;
        }
        if let Some(parent) = run.parent.as_ref().filter(|parent| parent.awaited) {
            Box::pin(self.tell_parent(outcome, parent)).await?;
        }
        self.create(&run.id, &Key::Announcement, Announcement { at_ms: self.now_ms() }).await.map(drop)
    }

    /// Publishes on a subject of the user's own, which no stream need hold, and keeps a copy under `event.`.
    pub async fn publish(&self, run: &Run, subject: &str, id: &str, cause: &str, data: &Data) -> Result<()> {
        let data = match data.json().len() {
            ..=MAX_EVENT_BYTES => data.value().clone(),
            bytes => json!({"result_ref": {"run_id": run.id.value, "bytes": bytes}}),
        };
        let event = Message::structured(subject.to_owned(), subject, id, &run.lineage(cause), self.now_ms(), data);
        let copy = Message { subject: self.bus.subjects.of(format_args!("event.{subject}")), ..event.clone() };
        loop {
            let connection = self.bus.broker.connections();
            self.bus.broker.broadcast(&event).await?;
            self.bus.broker.append(&copy).await?;
            // If both went over one connection, the copy's acknowledgement shows that the broker has read the event.
            if self.bus.broker.connections() == connection {
                return Ok(());
            }
        }
    }

    /// A child leaves the journal long before its parent may fail, so its writes go with its result. If the parent no
    /// longer waits, nobody else would undo them, and the child does that itself.
    async fn tell_parent(&self, child: &Outcome, parent: &Parent) -> Result<()> {
        let step = Instance::parse(&parent.step).ok_or_else(|| Error::malformed("it names a malformed step"))?;
        let plan = self.plan_of(&child.run).await?;
        let may_have_writes = plan.undoes_own_writes() || child.notes.has_child_writes();
        let mut history = None;
        let mut writes = Vec::new();
        if may_have_writes && child.ending.status().has_result() {
            let History { admission, records } =
                history.insert(self.history(&child.run.id).await?.ok_or(Error::Retired)?);
            writes = writes_to_hand_over(&plan, admission, records, child)?;
        }
        let was_too_late = match self.report_to(&parent.run, &step, child, &writes).await {
            Ok(verdict) => !verdict.ending.status().has_result(),
            Err(Error::Retired) if writes.is_empty() => false,
            Err(Error::Retired) => {
                let key = Key::Verdict { step, attempt: 1 };
                self.recollect::<Verdict>(&parent.run, &key).await?.is_some_and(|it| it.ending.status().is_halt())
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
        let call: Call = self.read(parent, &Key::Call(step.clone())).await?.ok_or(Error::Retired)?;
        let plan = self.plan_of(&call.token.run).await?;
        // One by one, since they are undone in the reverse of the journal's order.
        for write in writes {
            self.adopt_effect(parent, step, &write.hop, &child.run.id, write).await?;
        }
        self.conclude(&plan, call.token, Attempt { has_child_writes: !writes.is_empty(), ..Attempt::from(child) }).await
    }
}
