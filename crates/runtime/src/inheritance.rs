//! Copying what a replay inherits into its journal.

use quorate_flow::inheritance::{EndedRun, equal_writes, inheritances};
use quorate_wire::{Decided, Effect, Instance, Intent, Key, Part, Response, RunId, Slot, WaitId, WaitKind};

use crate::{History, Result, Runtime, all};

impl Runtime {
    /// Copies the results and writes that `replay` may take, and returns the writes. It comes before the replay's
    /// admission, so no step can miss them. `undone` are the keys of the writes that an ancestor has undone.
    pub async fn copy_inheritance(
        &self,
        old: &History,
        replay: &RunId,
        from_step: Option<&str>,
        undone: &[String],
    ) -> Result<Vec<Effect>> {
        let plan = self.plan_of(&old.admission.run).await?;
        let ended = EndedRun { plan: &plan, admission: &old.admission, records: &old.records, undone };
        let by_step = inheritances(ended, from_step);
        let by_digest = equal_writes(&by_step);
        let writes = by_step.values().flat_map(|inheritance| inheritance.effects.clone()).collect();
        all(by_step
            .into_iter()
            .map(|(step, it)| async move { self.create(replay, &Key::Inheritance(step), it).await }))
        .await?;
        all(by_digest
            .into_iter()
            .map(|(digest, it)| async move { self.create(replay, &Key::EqualWrites(digest), it).await }))
        .await?;
        Ok(writes)
    }

    /// Makes another run's write the first try of one of this run's calls, under the key that it had.
    pub async fn adopt_effect(
        &self,
        run: &RunId,
        step: &Instance,
        hop: &str,
        from: &RunId,
        effect: &Effect,
    ) -> Result<()> {
        let slot = Slot::of_try(hop, 0);
        let mut intent = Intent { inherited_from: Some(from.clone()), sender: String::new(), ..effect.intent.clone() };
        if effect.job_reply.is_some() {
            intent.unanswered_job = None;
        }
        if self.create(run, &Part::Intent.key(step, &slot), intent).await?.record.key != effect.intent.key {
            return Ok(());
        }
        if let Some(receipt) = effect.receipt.clone() {
            self.create(run, &Part::Receipt.key(step, &slot), receipt).await?;
        }
        if let Some(reply) = effect.job_reply.clone() {
            let response = Response {
                kind: WaitKind::Callback.into(),
                decision: Decided::Yes.into(),
                by: format!("the job of {from}"),
                data: Some(reply),
                at_ms: self.now_ms(),
                ..Response::default()
            };
            self.create(run, &WaitId::of_callback(run, step).key(Part::Response), response).await?;
        }
        Ok(())
    }
}
