//! Copying what a run takes over from another into its journal.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use quorate_bus::Bus;
use quorate_flow::inheritance::{EndedRun, equal_writes, inheritances};
use quorate_flow::{owned_writes, writes_to_undo};
use quorate_wire::{Decided, Effect, Instance, Intent, Key, Part, Response, RunId, Slot, Status, WaitId, WaitKind};

use crate::{Error, History, Journal, Origin, Registry, Result, all};

pub struct Inheritances {
    pub(crate) bus: Bus,
    pub(crate) journal: Arc<Journal>,
    pub(crate) registry: Arc<Registry>,
}

impl Inheritances {
    /// Copies the results and writes that `replay` may take, and returns the writes. It comes before the replay's
    /// admission, so no step can miss them. For a child, `start` is its start as its parent's replay has inherited that.
    pub async fn copy_inheritance(
        &self,
        old: &History,
        replay: &RunId,
        from_step: Option<&str>,
        start: Option<&Effect>,
    ) -> Result<Vec<Effect>> {
        let plan = self.registry.plan_of(&old.admission.run).await?;
        let ended = EndedRun { plan: &plan, admission: &old.admission, records: &old.records, start };
        let by_step = inheritances(ended, from_step);
        let by_digest = equal_writes(&by_step);
        let writes = by_step.values().flat_map(|inheritance| inheritance.effects.clone()).collect();
        all(by_step
            .into_iter()
            .map(|(step, it)| async move { self.journal.create(replay, &Key::Inheritance(step), it).await }))
        .await?;
        all(by_digest
            .into_iter()
            .map(|(digest, it)| async move { self.journal.create(replay, &Key::EqualWrites(digest), it).await }))
        .await?;
        Ok(writes)
    }

    /// Makes another run's write the first try of one of this run's calls, under the key that it had.
    pub async fn adopt_effect(
        &self,
        run: &RunId,
        step: &Instance,
        call_id: &str,
        from: &RunId,
        effect: &Effect,
    ) -> Result<()> {
        let slot = Slot::of_try(call_id, 0);
        let mut intent = Intent { inherited_from: Some(from.clone()), sender: String::new(), ..effect.intent.clone() };
        if effect.job_reply.is_some() {
            intent.unanswered_job = None;
        }
        if self.journal.create(run, &Part::Intent.key(step, &slot), intent).await?.record.key != effect.intent.key {
            return Ok(());
        }
        if let Some(receipt) = effect.receipt.clone() {
            self.journal.create(run, &Part::Receipt.key(step, &slot), receipt).await?;
        }
        if let Some(reply) = effect.job_reply.clone() {
            let response = Response {
                kind: WaitKind::Callback.into(),
                decision: Decided::Yes.into(),
                by: format!("the job of {from}"),
                data: Some(reply),
                at_ms: self.bus.now_ms(),
                ..Response::default()
            };
            self.journal.create(run, &WaitId::of_callback(run, step).key(Part::Response), response).await?;
        }
        Ok(())
    }

    /// Prepares the run `id` to undo what the old one set out to undo. Returns its origin.
    pub async fn take_over_compensation(&self, old: &History, id: &RunId) -> Result<Origin> {
        let plan = self.registry.plan_of(&old.admission.run).await?;
        let ending = &old.outcome().ok_or(Error::Retired)?.ending;
        let to_undo = writes_to_undo(&plan, &old.admission, &old.records, ending)?;
        let keys: HashSet<&str> = to_undo.iter().map(|(_, effect)| &*effect.intent.key).collect();
        let mark = |write: &mut Intent| write.stands |= ending.status().has_result() && !keys.contains(&*write.key);
        self.take_over_writes(old, id, mark).await
    }

    /// Gives the run `id` all the old one's writes, so that it undoes those that do not stand after `mark`. Returns its origin.
    pub(crate) async fn take_over_writes(
        &self,
        old: &History,
        id: &RunId,
        mark: impl Fn(&mut Intent),
    ) -> Result<Origin> {
        let run = &old.admission.run;
        let outcome = old.outcome().ok_or(Error::Retired)?;
        if !self.journal.was_admitted(id).await? {
            let inherited = self.copy_inheritance(old, id, None, None).await?;
            let inherited: HashMap<&str, &Effect> = inherited.iter().map(|it| (&*it.intent.key, it)).collect();
            for (step, mut write) in owned_writes(&old.admission, &old.records) {
                mark(&mut write.intent);
                if let Some(known) = inherited.get(&*write.intent.key) {
                    write.job_reply = known.job_reply.clone();
                    write.intent.unanswered_job = known.intent.unanswered_job.clone();
                    write.intent.lacked_key = known.intent.lacked_key;
                }
                self.adopt_effect(id, &step, &write.call_id, &run.id, &write).await?;
            }
        }
        // A second success would be taken for a second result.
        let status = Some(outcome.ending.status()).filter(|status| !status.has_result()).unwrap_or(Status::Cancelled);
        Ok(Origin { replay_of: Some(run.id.clone()), undoes: Some(status), ..Origin::caused_by(run, outcome.id()) })
    }
}
