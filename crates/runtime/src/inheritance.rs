//! What a replay takes over from the run before it.

use std::collections::{BTreeMap, HashSet};

use quorate_flow::{effects, undo_hop};
use quorate_plan::{Action, COMPENSATION, Plan};
use quorate_wire::{Body, Call, ChildOutcome, Effect, Inheritance, Instance, Intent, Key, Part, RunId, Slot, Verdict};

use crate::{History, Result, Runtime, all};

fn inheritances(plan: &Plan, old: &History, from_step: Option<&str>) -> BTreeMap<Instance, Inheritance> {
    let own = |verdict| Inheritance { from: old.admission.run.id.clone(), verdict, effects: Vec::new() };
    let publishing: HashSet<&str> =
        plan.steps().filter(|it| it.published_subject().is_some()).map(|it| &*it.id).collect();
    let (mut all, mut redo_since_ms) = (BTreeMap::<Instance, Inheritance>::new(), u64::MAX);
    for (key, record) in &old.records {
        let (step, mut inheritance) = match (key, record) {
            (Key::Inheritance(step), Body::Inheritance(unused)) => (step, unused.clone()),
            (Key::Verdict { step, .. }, Body::Verdict(verdict)) => (step, own(verdict.clone())),
            (Key::Call(step), Body::Call(Call { child, .. })) => {
                let child = Some(ChildOutcome { run: child.clone(), ..ChildOutcome::default() });
                (step, own(Verdict { child, ..Verdict::default() }))
            }
            _ => continue,
        };
        let (verdict, is_named) = (&mut inheritance.verdict, from_step == Some(step.id()));
        if is_named && matches!(key, Key::Verdict { .. }) {
            redo_since_ms = redo_since_ms.min(verdict.at_ms);
        }
        let is_redone = (is_named || verdict.reached_at_ms >= redo_since_ms) && !publishing.contains(step.id());
        verdict.fingerprint.take_if(|_| is_redone);
        match all.get_mut(step) {
            Some(earlier) if is_redone || verdict.fingerprint.is_some() || verdict.child.is_some() => {
                *earlier = Inheritance { effects: std::mem::take(&mut earlier.effects), ..inheritance }
            }
            Some(_) => {}
            None => _ = all.insert(step.clone(), inheritance),
        }
    }

    let (succeeded, made) = (old.outcome().is_some_and(|it| it.ending.status().has_result()), effects(&old.records));
    // What this run tried again, it knows more of than the run before it.
    let tried: HashSet<&str> = old.intents().map(|(.., intent)| &*intent.key).collect();
    all.values_mut().for_each(|it| it.effects.retain(|effect| !tried.contains(&*effect.intent.key)));
    let undone = old.undone();
    let awaits_reply: HashSet<&str> = plan
        .steps()
        .filter(|it| matches!(&it.action, Action::Tool(used) if used.callback.is_some()))
        .map(|it| &*it.id)
        .collect();
    for (step, mut effect) in made {
        let inheritance = all.entry(step.clone()).or_insert_with(|| own(Verdict::default()));
        // A job whose reply never came would send it to the old run.
        let is_abandoned =
            awaits_reply.contains(step.id()) && inheritance.verdict.fingerprint.is_none() && effect.receipt.is_some();
        if undone.contains(&*undo_hop(&step, &effect)) || is_abandoned {
            inheritance.verdict.fingerprint = None;
        } else {
            effect.intent.stands |= succeeded;
            inheritance.effects.push(effect);
        }
    }
    let is_of_use =
        |it: &Inheritance| it.verdict.fingerprint.is_some() || it.verdict.child.is_some() || !it.effects.is_empty();
    all.retain(|step, inheritance| step.id() != COMPENSATION && is_of_use(inheritance));
    all
}

impl Runtime {
    /// Copies the results that `heir` may take. It comes before the heir's admission, so no step of it can miss them.
    pub async fn bequeath(&self, old: &History, heir: &RunId, from_step: Option<&str>) -> Result<()> {
        let inheritances = inheritances(&*self.plan_of(&old.admission.run).await?, old, from_step);
        let copy = |(step, inheritance): (Instance, Inheritance)| async move {
            self.create(heir, &Key::Inheritance(step), inheritance).await
        };
        all(inheritances.into_iter().map(copy)).await.map(drop)
    }

    /// Makes an earlier run's write the first try of one of the heir's calls, under the key that it had.
    pub async fn adopt_effect(
        &self,
        heir: &RunId,
        step: &Instance,
        hop: &str,
        from: &RunId,
        effect: &Effect,
    ) -> Result<()> {
        let (slot, inherited_from) = (Slot::of_try(hop, 0), Some(from.clone()));
        let intent = Intent { inherited_from, sender: String::new(), ..effect.intent.clone() };
        let is_adopted =
            self.create(heir, &Part::Intent.key(step, &slot), intent).await?.record.key == effect.intent.key;
        if let Some(receipt) = effect.receipt.clone().filter(|_| is_adopted) {
            self.create(heir, &Part::Receipt.key(step, &slot), receipt).await?;
        }
        Ok(())
    }
}
