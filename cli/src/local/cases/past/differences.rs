//! What a trial did otherwise than the past run.

use std::collections::HashSet;

use quorate_plan::canonical;
use quorate_scoring::{Observation, ToolCall, shortened};
use quorate_wire::{Body, Instance, Key, Status, Verdict, WaitKind};
use serde_json::Value;

use super::{PastRun, Run};

/// What it is made with or sent on, and its data.
type Write<'a> = (&'a str, Value);

impl Run {
    pub(super) fn verdicts(&self) -> impl Iterator<Item = (&Instance, &Verdict)> {
        self.history.records.iter().filter_map(|record| match record {
            (Key::Verdict { step, .. }, Body::Verdict(verdict)) => Some((step, verdict)),
            _ => None,
        })
    }

    /// Of one step, or of all.
    fn tool_writes(&self, step: Option<&Instance>) -> Vec<Write<'_>> {
        let writes = quorate_flow::effects(&self.history.records).into_iter();
        let own = writes.filter(|(its_step, write)| !write.is_of_child() && step.is_none_or(|step| step == its_step));
        let named = |name: &str| self.plan.tools.get_key_value(name).map(|(name, _)| name.as_str());
        own.filter_map(|(_, write)| Some((named(&write.intent.tool)?, write.intent.arguments.value().clone())))
            .collect()
    }

    fn writes(&self) -> Vec<Write<'_>> {
        let succeeded = self.verdicts().filter(|(_, verdict)| verdict.ending.status() == Status::Success);
        let events = succeeded.filter_map(|(step, verdict)| {
            Some((self.step(step.id())?.published_subject()?, verdict.ending.output.as_ref()?.value().clone()))
        });
        self.tool_writes(None).into_iter().chain(events).collect()
    }
}

/// Takes from both what they have in common.
fn without_shared<'a>(mut old: Vec<Write<'a>>, mut new: Vec<Write<'a>>) -> (Vec<Write<'a>>, Vec<Write<'a>>) {
    let mut keys: Vec<_> = old.iter().map(|(name, data)| (*name, canonical(data))).collect();
    new.retain(|(name, data)| {
        let key = (*name, canonical(data));
        let shared = keys.iter().position(|it| *it == key);
        shared.map(|at| (keys.remove(at), old.remove(at))).is_none()
    });
    (old, new)
}

impl PastRun {
    /// The run and the step whose result a step of the trial has inherited. In a map, it may have been another item.
    fn source_of(&self, step: &Instance, verdict: &Verdict) -> Option<(&Run, &Instance)> {
        let run = self.0.iter().find(|run| Some(run.id()) == verdict.inherited_from.as_ref())?;
        let equal = run.verdicts().filter(|(old, it)| old.id() == step.id() && it.fingerprint == verdict.fingerprint);
        Some((run, equal.map(|(old, _)| old).max_by_key(|old| *old == step)?))
    }

    fn changed_writes(&self, trial: &[Run]) -> Vec<String> {
        let inherited =
            trial.iter().flat_map(Run::verdicts).filter_map(|(step, verdict)| self.source_of(step, verdict));
        let new =
            trial.iter().flat_map(Run::writes).chain(inherited.flat_map(|(run, step)| run.tool_writes(Some(step))));
        let (mut gone, added) = without_shared(self.0.iter().flat_map(Run::writes).collect(), new.collect());
        let mut changes = Vec::new();
        for (name, data) in added {
            let replaced = gone.iter().position(|(old, _)| *old == name).map(|at| gone.remove(at).1);
            let instead = replaced.map(|old| format!(", not {}", shortened(&old))).unwrap_or_default();
            changes.push(format!("`{name}` would get {}{instead}", shortened(&data)));
        }
        changes.extend(gone.iter().map(|(name, data)| format!("`{name}` would no longer get {}", shortened(data))));
        changes
    }

    fn new_questions(&self, trial: &[Run]) -> Vec<String> {
        let waits = trial.iter().flat_map(Run::answered_waits);
        let of_people = waits.filter(|(_, wait, _)| [WaitKind::Approval, WaitKind::Question].contains(&wait.kind()));
        let new =
            of_people.filter(|(step, wait, _)| self.earlier_response(step, wait).is_none_or(|(_, is_same)| !is_same));
        new.map(|(step, wait, _)| format!("`{step}` would ask a person about {}", shortened(wait.subject.value())))
            .collect()
    }

    /// With the calls that inherited steps made in the past run.
    fn tool_calls(&self, trial: &Run) -> Vec<ToolCall> {
        let mut keys = HashSet::new();
        let mut calls = Vec::new();
        for record in &trial.history.records {
            let (step, intents) = match record {
                (Key::Part(_, step, _), Body::Intent(intent)) => (step, vec![intent]),
                (Key::Verdict { step, .. }, Body::Verdict(verdict)) => {
                    let Some((run, old)) = self.source_of(step, verdict) else { continue };
                    (step, run.history.intents().filter(|(its, ..)| *its == old).map(|(.., it)| it).collect())
                }
                _ => continue,
            };
            let first_tries = intents.into_iter().filter(|intent| keys.insert(&intent.key));
            calls.extend(first_tries.map(|intent| ToolCall { step: step.to_string(), tool: intent.tool.clone() }));
        }
        calls
    }

    pub(in crate::local::cases) fn observe_trial(&self, trial: &[Run]) -> Observation {
        let old = self.observe().envelope;
        let new = trial[0].history.observe();
        let changed = ["status", "result"].into_iter().filter(|it| canonical(&new.envelope[it]) != canonical(&old[it]));
        let mut differences: Vec<String> = changed
            .map(|it| format!("its {it} is {}, not {}", shortened(&new.envelope[it]), shortened(&old[it])))
            .collect();
        differences.extend(self.changed_writes(trial));
        differences.extend(self.new_questions(trial));
        Observation { differences, tool_calls: self.tool_calls(&trial[0]), ..new }
    }
}
