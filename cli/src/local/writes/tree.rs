//! A run with all its descendants, as it leaves one journal and enters another.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use quorate_flow::effects;
use quorate_plan::COMPENSATION;
use quorate_runtime::{History, Runtime, state_of_child};
use quorate_wire::{
    Announcement, Body, Code, Effect, EffectKind, Ending, Error, Instance, Key, Message, Outcome, Part, RunId, Status,
};

use super::repeat::Completion;
use crate::failure::Result;

pub struct RunTree {
    /// The root comes first, and each run before its children.
    runs: Vec<(RunId, History)>,
}

/// The stored form of a tree.
pub struct Records {
    pub messages: Vec<Message>,
    /// The chunks of each plan, by its hash. Many runs share one.
    pub plans: BTreeMap<String, Vec<Message>>,
}

/// The children that the run started, and those that it inherited and has not started again.
fn children(history: &History) -> Vec<RunId> {
    let callers =
        history.records.iter().filter_map(|(key, _)| if let Key::Call(step) = key { Some(step) } else { None });
    let callers: HashSet<String> = callers.map(Instance::to_string).collect();
    let mut started_again = HashSet::new();
    for record in &history.records {
        if let (Key::Adoption(earlier), Body::Adoption(adoption)) = record
            && callers.contains(&adoption.step)
        {
            started_again.insert(earlier.to_string());
        }
    }
    let mut children = Vec::new();
    for record in &history.records {
        match record {
            (_, Body::ChildCall(call)) => children.push(call.child.clone()),
            (_, Body::Inheritance(inheritance)) => {
                let starts = inheritance.effects.iter().filter(|it| it.kind() == EffectKind::Child);
                let ids = starts.map(|it| &it.intent.key).filter(|id| !started_again.contains(*id));
                children.extend(ids.filter_map(|id| RunId::parse(id)));
            }
            _ => {}
        }
    }
    children
}

/// The verdicts that stubs gave, and the calls that they answered.
fn stubbed_keys(history: &History) -> HashSet<Key> {
    let mut keys = HashSet::new();
    for (key, body) in &history.records {
        match (key, body) {
            (_, Body::Verdict(verdict)) if verdict.stubbed => keys.extend([key.clone()]),
            (Key::Part(_, step, slot), Body::Receipt(receipt)) if receipt.stubbed => {
                keys.extend([key.clone(), Part::Intent.key(step, slot)]);
            }
            _ => {}
        }
    }
    keys
}

fn has_stubbed_write(history: &History) -> bool {
    let stubbed = stubbed_keys(history);
    history.intents().any(|(step, slot, intent)| intent.is_write && stubbed.contains(&Part::Intent.key(step, slot)))
}

/// The writes that were really made or are in doubt, with those that a replay inherited and did not get to.
fn real_writes(history: &History) -> Vec<Effect> {
    let stubbed = stubbed_keys(history);
    let real: Vec<(Key, Body)> = history.records.iter().filter(|(key, _)| !stubbed.contains(key)).cloned().collect();
    let mut writes: Vec<Effect> = effects(&real).into_iter().map(|(_, effect)| effect).collect();
    let tried: HashSet<&str> = history.intents().map(|(.., intent)| &*intent.key).collect();
    for (_, body) in &history.records {
        if let Body::Inheritance(inheritance) = body {
            let untried = inheritance.effects.iter().filter(|it| !it.is_of_child() && !tried.contains(&*it.intent.key));
            writes.extend(untried.cloned());
        }
    }
    writes
}

fn status_of(history: &History) -> Option<Status> {
    history.outcome().map(|outcome| outcome.ending.status())
}

/// Whether the run could not finish its compensation, for not knowing whether a write, or its undoing, was made.
pub fn has_compensation_in_doubt(history: &History) -> bool {
    let Some(ending) = history.outcome().map(|outcome| &outcome.ending) else { return false };
    let has_failed = ending.errors.iter().any(|error| error.step_id.as_deref() == Some(COMPENSATION));
    // A replay settles the writes of a failed run as it comes to them. Nothing would come to a loser's.
    let counts = |step: &Instance| step.id() == COMPENSATION || (has_failed && ending.status().has_result());
    effects(&history.records).iter().any(|(step, effect)| effect.receipt.is_none() && counts(step))
}

impl RunTree {
    /// `None` if the journal has no such run.
    pub async fn read(runtime: &Runtime, root: &RunId) -> Result<Option<Self>> {
        let mut runs = Vec::new();
        let mut seen = HashSet::from([root.clone()]);
        let mut unread = vec![root.clone()];
        while let Some(id) = unread.pop() {
            let Some(history) = runtime.journal.history(&id).await? else { continue };
            // A child that succeeded too late is undone by a run of its own.
            let undoing = runtime.replays.replay_of(&id).await?;
            unread.extend(children(&history).into_iter().chain(undoing).filter(|child| seen.insert(child.clone())));
            runs.push((id, history));
        }
        Ok((!runs.is_empty()).then_some(Self { runs }))
    }

    pub fn root(&self) -> &History {
        &self.runs[0].1
    }

    pub fn descendants(&self) -> &[(RunId, History)] {
        &self.runs[1..]
    }

    fn histories(&self) -> impl Iterator<Item = &History> {
        self.runs.iter().map(|(_, history)| history)
    }

    pub fn has_written(&self) -> bool {
        self.histories().any(|history| !real_writes(history).is_empty())
    }

    pub fn has_ended(&self) -> bool {
        self.histories().all(|history| history.get(&Key::Announcement).is_some())
    }

    pub fn has_doubt(&self) -> bool {
        self.histories().flat_map(real_writes).any(|write| write.receipt.is_none())
    }

    /// The children that no parent waited for, and that gave no result.
    fn failed_on_their_own(&self) -> HashSet<&RunId> {
        let is_unawaited = |history: &History| history.admission.run.parent.as_ref().is_some_and(|it| !it.awaited);
        let has_result = |history: &History| status_of(history).is_some_and(|status| status.has_result());
        let failed = self.descendants().iter().filter(|(_, history)| is_unawaited(history) && !has_result(history));
        failed.map(|(id, _)| id).collect()
    }

    pub fn progress(&self) -> Completion {
        let has_work_left = self.histories().any(has_stubbed_write) || !self.failed_on_their_own().is_empty();
        match status_of(self.root()) {
            _ if has_compensation_in_doubt(self.root()) => Completion::InDoubt,
            // A write that is still in doubt is then one of a branch that lost its race, and has no compensation.
            Some(Status::Success) if !has_work_left => Completion::Finished,
            _ if self.has_doubt() => Completion::InDoubt,
            Some(Status::Partial) if !has_work_left => Completion::Finished,
            _ => Completion::Unfinished,
        }
    }

    /// Ends the runs that a dead command left open, and undoes nothing. A replay inherits only from runs that ended.
    pub async fn end_open_runs(&self, runtime: &Runtime) -> Result<()> {
        for (id, history) in &self.runs {
            let at_ms = runtime.now_ms();
            let ending = Ending::of(Status::Cancelled, [Error::fatal(Code::Cancelled, "its command was interrupted")]);
            let outcome = Outcome { run: history.admission.run.clone(), ending, at_ms, ..Outcome::default() };
            runtime.journal.create(id, &Key::Outcome, outcome).await?;
            runtime.journal.create(id, &Key::Announcement, Announcement { at_ms }).await?;
        }
        Ok(())
    }

    /// What a replay must not inherit: the answers of stubs, and the start of a child that then failed on its own.
    fn keys_to_redo(&self, history: &History) -> HashSet<Key> {
        let failed = self.failed_on_their_own();
        let mut keys = stubbed_keys(history);
        for (key, body) in &history.records {
            if matches!(body, Body::Verdict(it) if it.child.as_ref().is_some_and(|it| failed.contains(&it.run))) {
                keys.insert(key.clone());
            }
        }
        keys
    }

    pub async fn records(&self, runtime: &Runtime) -> Result<Records> {
        let bus = &runtime.bus;
        let is_replayed = self.progress() != Completion::Finished;
        let mut messages = Vec::new();
        let mut admissions = Vec::new();
        for (id, history) in self.runs.iter().rev() {
            let shared = bus.broker.last(&bus.subjects.of(format_args!("state.{}", state_of_child(id)))).await?;
            messages.extend(shared.map(|stored| stored.message));
            let left_out = if is_replayed { self.keys_to_redo(history) } else { HashSet::new() };
            for stored in bus.broker.scan(&bus.subjects.journal(id, ">")).await? {
                match bus.subjects.in_journal(&stored.message.subject).and_then(|(_, key)| Key::parse(key)) {
                    Some(Key::Admission) => admissions.push(stored.message),
                    Some(key) if left_out.contains(&key) => {}
                    _ => messages.push(stored.message),
                }
            }
        }
        // They come last, so that a run which was restored in part is never taken for an open one and resumed.
        messages.extend(admissions);

        let hashes: BTreeSet<&String> = self.histories().map(|history| &history.admission.run.plan_hash).collect();
        let mut plans = BTreeMap::new();
        for hash in hashes {
            let chunks = bus.broker.scan(&bus.subjects.of(format_args!("registry.plan.{hash}.*"))).await?;
            plans.insert(hash.clone(), chunks.into_iter().map(|stored| stored.message).collect());
        }
        Ok(Records { messages, plans })
    }
}

impl Records {
    /// What the journal holds already stays as it is.
    pub async fn restore(&self, runtime: &Runtime) -> Result<()> {
        for message in self.plans.values().flatten().chain(&self.messages) {
            runtime.bus.broker.create(message).await?;
        }
        Ok(())
    }
}
