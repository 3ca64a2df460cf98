//! Replays and reruns. Each is a new run that inherits the finished steps of an old one.

use std::sync::Arc;

use quorate_bus::Bus;
use quorate_flow::labels::passed_on;
use quorate_flow::writes_to_undo;
use quorate_wire::{Code, Error as Refusal, LetterKind, MESSAGE_ID, Message, Priority, Run, RunId, Trigger};
use serde_json::Value;

use crate::{
    Admitted, Change, DeadLetters, Deployed, Dispatcher, Error, History, Inheritances, Journal, Letter, Origin,
    Refusable, Registry, RegistryEntry, Result,
};

pub struct Replays {
    pub(crate) bus: Bus,
    pub(crate) journal: Arc<Journal>,
    pub(crate) dead_letters: Arc<DeadLetters>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) inheritances: Arc<Inheritances>,
    pub(crate) dispatcher: Arc<Dispatcher>,
}

impl Replays {
    /// Closes the letter if it succeeds. The new run's id follows from the letter's, so a second replay starts nothing.
    /// An unreadable message is only sent again, and has no run.
    pub async fn replay(&self, letter: &Letter, change: &Change) -> Refusable<Option<Admitted>> {
        let content = &letter.content;
        let id = letter.content.run_id()?;
        let gone = || Ok(Err(Refusal::fatal(Code::RecordsGone, "its records are no longer kept")));
        let replayed = match content.kind {
            LetterKind::Failed | LetterKind::Refused => {
                let Some(history) = self.journal.history(&id).await? else { return gone() };
                self.run_again(&history, replay_id(&id), None, change).await?.map(Some)
            }
            LetterKind::Compensation => {
                let Some(history) = self.journal.history(&id).await? else { return gone() };
                self.undo_again(&history, replay_id(&id), change).await?.map(Some)
            }
            LetterKind::Trigger => {
                let Some(message) = self.dead_letters.refused_message(content).await? else { return gone() };
                match corrected(&message, change) {
                    Ok(trigger) if change.dry_run => {
                        let deployed = self.registry.resolve(&content.workflow_id, trigger.version.as_deref()).await?;
                        deployed.and_then(|deployed| deployed.accept(trigger.input)).map(|_| None)
                    }
                    Ok(mut trigger) => {
                        trigger.asked_at_ms = trigger.asked_at_ms.or(quorate_wire::time_of(&content.created_at));
                        self.dispatcher.admit_trigger(&content.workflow_id, trigger, replay_id(&id)).await?.map(Some)
                    }
                    Err(refusal) => Err(refusal),
                }
            }
            LetterKind::Unreadable if change.dry_run => Ok(None),
            LetterKind::Unreadable => {
                let Some(mut message) = self.dead_letters.refused_message(content).await? else { return gone() };
                message.headers.retain(|(name, _)| !name.to_lowercase().starts_with("nats-"));
                self.bus.broker.append(&message.with_header(MESSAGE_ID, id.event_id("replay"))).await?;
                Ok(None)
            }
        };
        if replayed.is_ok() && !change.dry_run {
            self.dead_letters.remove(letter).await?;
        }
        Ok(replayed)
    }

    /// The run that a letter was replayed as, if that has its id from the letter.
    pub async fn replay_of(&self, letter: &RunId) -> Result<Option<RunId>> {
        let id = replay_id(letter);
        Ok(self.journal.was_admitted(&id).await?.then_some(id))
    }

    /// Redoes a step of an ended run, and what followed it. With the same version and input, it starts one run only.
    pub async fn rerun(&self, history: &History, from_step: &str, change: &Change) -> Refusable<Admitted> {
        let run = &history.admission.run;
        if let Err(refusal) = check_is_whole(history) {
            return Ok(Err(refusal));
        }
        let plan_hash = match self.version_for(run, change).await? {
            Ok(deployed) => deployed.hash,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let id = RunId::derive("rerun", &run.id.value, &format!("{from_step} {plan_hash} {:?}", change.input));
        self.run_again(history, id, Some(from_step), change).await
    }

    /// A definition that came with its request has no other version, whatever is deployed under its name.
    async fn version_for(&self, run: &Run, change: &Change) -> Refusable<Deployed> {
        let own = self.registry.plan_of(run).await?;
        match change.version.is_none() && own.steps().any(|step| step.queue == RegistryEntry::INLINE) {
            true => self.registry.store_unnamed(&own, run.released).await.map(Ok),
            false => self.registry.resolve(&run.workflow_id, change.version.as_deref()).await,
        }
    }

    async fn run_again(
        &self,
        old: &History,
        id: RunId,
        from_step: Option<&str>,
        change: &Change,
    ) -> Refusable<Admitted> {
        let run = &old.admission.run;
        if let Err(refusal) = check_is_whole(old) {
            return Ok(Err(refusal));
        }
        let refuse = |code, message: String| Ok(Err(Refusal::fatal(code, message)));
        let Some(outcome) = old.outcome() else { return refuse(Code::RunOpen, "the run has not ended".to_owned()) };
        let deployed = match self.version_for(run, change).await? {
            Ok(deployed) => deployed,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let before = self.registry.plan_of(run).await?;
        let now = &deployed.plan.workflow.version;
        if now.major != before.workflow.version.major {
            let old = &before.workflow.version;
            return refuse(
                Code::IncompatibleVersion,
                format!("it ran as {old}, and {now} is another MAJOR version; name the version ^{}", old.major),
            );
        }
        if let Some(step) = from_step.filter(|step| !before.steps().any(|known| known.id == *step)) {
            return refuse(Code::UnknownStep, format!("the run has no step `{step}`"));
        }
        let input = change.input.clone().unwrap_or_else(|| old.admission.input.value().clone());
        let (input, keyed) = match deployed.accept(input) {
            Ok(accepted) => accepted,
            Err(refusal) => return Ok(Err(refusal)),
        };
        // A correction that changes the key makes that key's run, or a trigger with it would make a second.
        let old_key = quorate_flow::check_input(&before, old.admission.input.value()).ok().flatten();
        let labels = if change.input.is_some() { passed_on(&run.labels, &deployed.plan) } else { run.labels.clone() };
        let id = match keyed.filter(|key| change.input.is_some() && Some(key) != old_key.as_ref()) {
            Some(keyed) => self.dispatcher.admissions.id_within_tenant(&deployed.plan, keyed, &input, &labels).await?,
            None => id,
        };
        let is_new = !self.journal.was_admitted(&id).await?;
        if change.dry_run {
            return Ok(Ok(Admitted { id, is_new }));
        }
        if is_new {
            self.inheritances.copy_inheritance(old, &id, from_step, None).await?;
        }
        // A run that was triggered as `normal` stays so, whatever its contract says.
        let priority = Some(if run.is_urgent() { Priority::Urgent } else { Priority::Normal });
        let origin =
            Origin { replay_of: Some(run.id.clone()), labels, priority, ..Origin::caused_by(run, outcome.id()) };
        self.dispatcher.admit(&deployed, id, input, origin).await
    }

    /// A run that only undoes what the old one could not. It takes the current version, in which that may be mended.
    async fn undo_again(&self, old: &History, id: RunId, change: &Change) -> Refusable<Admitted> {
        let run = &old.admission.run;
        let outcome = old.outcome().ok_or(Error::Retired)?;
        if let Err(refusal) = check_is_whole(old) {
            return Ok(Err(refusal));
        }
        let deployed = match self.registry.resolve(&run.workflow_id, change.version.as_deref()).await? {
            Ok(_) if change.input.is_some() => {
                return Ok(Err(Refusal::fatal(Code::InputInvalid, "a compensation takes no new input")));
            }
            Ok(deployed) => deployed,
            // An inline child has no other version than the one that it ran as.
            Err(refusal) if refusal.is(Code::UnknownWorkflow) => {
                self.registry.store_unnamed(&*self.registry.plan_of(run).await?, run.released).await?
            }
            Err(refusal) => return Ok(Err(refusal)),
        };
        let before = self.registry.plan_of(run).await?;
        let to_undo = writes_to_undo(&before, &old.admission, &old.records, &outcome.ending)?;
        for (_, effect) in to_undo.iter().filter(|(_, effect)| !effect.is_of_child()) {
            let tool = &effect.intent.tool;
            if deployed.plan.tools.get(tool).is_none_or(|tool| tool.compensation.is_none()) {
                let message = format!("this version cannot undo `{tool}`; name another");
                return Ok(Err(Refusal::fatal(Code::IncompatibleVersion, message)));
            }
        }
        if deployed.plan.compensation.is_none() {
            let message = "this version awaits no child, and so cannot undo one's writes; name another";
            return Ok(Err(Refusal::fatal(Code::IncompatibleVersion, message)));
        }
        if change.dry_run {
            return Ok(Ok(Admitted { is_new: !self.journal.was_admitted(&id).await?, id }));
        }
        let origin = self.inheritances.take_over_compensation(old, &id).await?;
        self.dispatcher.admit(&deployed, id, old.admission.input.clone(), origin).await
    }
}

/// Without its records, nobody knows which writes a run has made.
fn check_is_whole(old: &History) -> std::result::Result<(), Refusal> {
    let reason = match old.outcome() {
        Some(outcome) if outcome.erasure.is_some() => "it has been erased",
        Some(outcome) if outcome.is_recovered() => "its records were lost with the ledger's database",
        _ => return Ok(()),
    };
    Err(Refusal::fatal(Code::RecordsGone, reason))
}

pub(super) fn replay_id(letter: &RunId) -> RunId {
    RunId::derive("replay", "", &letter.value)
}

fn corrected(message: &Message, change: &Change) -> std::result::Result<Trigger, Refusal> {
    let trigger = match (Trigger::read(message), change.input.clone()) {
        (Err(cause), None) => {
            return Err(Refusal::fatal(Code::TriggerMalformed, format!("{cause}; give a corrected input")));
        }
        (Ok(trigger), None) => trigger,
        (read, Some::<Value>(input)) => Trigger { input, ..read.unwrap_or_default() },
    };
    Ok(Trigger { version: change.version.clone().or(trigger.version), ..trigger })
}
