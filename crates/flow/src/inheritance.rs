//! What a replay takes over from the run before it: results by their step, and writes by their tool and arguments.
//!
//! A published event and a started child are inherited as writes too, since neither is to happen twice.

use std::collections::{BTreeMap, HashMap, HashSet};

use quorate_plan::{Action, COMPENSATION, NodeId, PREVIOUS, Plan, Step, canonical, digest};
use quorate_wire::{
    Admission, Body, ChildCall, Code, Data, Decided, EarlierWrite, Effect, EffectKind, EqualWrites, Error, Inheritance,
    Instance, Intent, Key, Opening, Part, ReceiptState, Response, RunId, Slot, Token, Verdict, WaitId,
};

use crate::barrier::each::ITEMS;
use crate::{Attempt, fingerprint, owned_writes, undo_call_id};

/// A run that has ended.
#[derive(Clone, Copy)]
pub struct EndedRun<'a> {
    pub plan: &'a Plan,
    pub admission: &'a Admission,
    /// Oldest first.
    pub records: &'a [(Key, Body)],
    /// The keys of those of its writes that an ancestor has undone.
    pub undone: &'a [String],
}

type Inheritances = BTreeMap<Instance, Inheritance>;

/// By step. `from_step`, and all that followed it, keep their writes and lose their results.
pub fn inheritances(old: EndedRun, from_step: Option<&str>) -> Inheritances {
    let steps: HashMap<&str, &Step> = old.plan.own_steps().map(|step| (&*step.id, step)).collect();
    let mut all = unused_inheritances(old, &steps);
    add_results(old, &steps, from_step, &mut all);
    add_writes(old, &steps, &mut all);
    all.retain(|step, it| step.id() != COMPENSATION && (it.verdict.fingerprint.is_some() || !it.effects.is_empty()));
    all
}

fn entry<'a>(all: &'a mut Inheritances, old: EndedRun, step: &Instance) -> &'a mut Inheritance {
    let empty = || Inheritance { from: old.admission.run.id.clone(), ..Inheritance::default() };
    all.entry(step.clone()).or_insert_with(empty)
}

/// What the old run itself inherited, less the writes that its own records say more of.
fn unused_inheritances(old: EndedRun, steps: &HashMap<&str, &Step>) -> Inheritances {
    let mut adopters = HashMap::<String, Instance>::new();
    let mut tried = HashSet::new();
    let mut callers = HashSet::new();
    for record in old.records {
        match record {
            (Key::Adoption(key), Body::Adoption(by)) => {
                adopters.extend(Instance::parse(&by.step).map(|step| (key.to_string(), step)));
            }
            (_, Body::Intent(intent)) => {
                tried.insert(&intent.key);
            }
            (Key::Call(step), _) => {
                callers.insert(step);
            }
            _ => {}
        }
    }
    let mut all = Inheritances::new();
    let mut moved = Vec::new();
    for record in old.records {
        let (Key::Inheritance(step), Body::Inheritance(stored)) = record else { continue };
        let mut inheritance = stored.clone();
        if let Some(definition) = steps.get(step.id()) {
            add_implied_writes(definition, step, &mut inheritance);
        }
        for effect in std::mem::take(&mut inheritance.effects) {
            let adopter = adopters.get(&effect.intent.key);
            if adopter.is_some_and(|adopter| adopter != step) {
                inheritance.verdict = Verdict::default();
            }
            let has_new_child = effect.kind() == EffectKind::Child && adopter.is_some_and(|it| callers.contains(it));
            if !has_new_child && !tried.contains(&effect.intent.key) {
                moved.push((adopter.unwrap_or(step), effect));
            }
        }
        all.insert(step.clone(), inheritance);
    }
    for (step, effect) in moved {
        entry(&mut all, old, step).effects.push(effect);
    }
    all
}

fn add_results(old: EndedRun, steps: &HashMap<&str, &Step>, from_step: Option<&str>, all: &mut Inheritances) {
    let run = &old.admission.run.id;
    let mut adopters = HashSet::new();
    let mut redo_since_ms = u64::MAX;
    for record in old.records {
        match record {
            (_, Body::Adoption(adoption)) => {
                adopters.insert(adoption.step.clone());
            }
            (Key::Inheritance(step), _) if from_step == Some(step.id()) => {
                entry(all, old, step).verdict.fingerprint = None;
            }
            (Key::Call(step), Body::ChildCall(call)) => {
                entry(all, old, step).effects.extend(started_child(old.plan, call));
            }
            (Key::Verdict { step, .. }, Body::Verdict(verdict)) => {
                let is_named = from_step == Some(step.id());
                if is_named {
                    redo_since_ms = redo_since_ms.min(verdict.at_ms);
                }
                let inheritance = entry(all, old, step);
                if verdict.inherited_from.is_none() && !adopters.contains(&step.to_string()) {
                    let event = steps.get(step.id()).and_then(|it| published_event(it, step, run, verdict));
                    inheritance.effects.extend(event);
                }
                if verdict.fingerprint.is_some() {
                    inheritance.from = run.clone();
                    inheritance.verdict = verdict.clone();
                }
                if is_named || verdict.reached_at_ms >= redo_since_ms {
                    inheritance.verdict.fingerprint = None;
                }
            }
            _ => {}
        }
    }
}

fn add_writes(old: EndedRun, steps: &HashMap<&str, &Step>, all: &mut Inheritances) {
    let mut undone_calls = HashSet::new();
    let mut responses = HashMap::<&Key, &Response>::new();
    let mut succeeded = false;
    for (key, record) in old.records {
        match (key, record) {
            (Key::Part(_, step, slot), Body::Receipt(it))
                if step.id() == COMPENSATION && it.state() == ReceiptState::Done =>
            {
                undone_calls.extend(slot.call_and_try().map(|(call_id, _)| call_id));
            }
            (_, Body::Response(response)) => {
                responses.insert(key, response);
            }
            (_, Body::Outcome(outcome)) => succeeded = outcome.ending.status().has_result(),
            _ => {}
        }
    }
    let undone_keys: HashSet<&String> = old.undone.iter().collect();
    for (step, mut effect) in owned_writes(old.admission, old.records) {
        let inheritance = entry(all, old, &step);
        let is_of_child = effect.intent.plan_hash.is_some();
        if undone_calls.contains(&*undo_call_id(&step, &effect)) || undone_keys.contains(&effect.intent.key) {
            inheritance.verdict.fingerprint = None;
            for child in inheritance.effects.iter_mut().filter(|it| is_of_child && it.kind() == EffectKind::Child) {
                child.undone.push(effect.intent.key.clone());
            }
            continue;
        }
        // A child's own records pass its writes on.
        if is_of_child {
            continue;
        }
        if steps.get(step.id()).is_some_and(|it| it.callback().is_some()) {
            let callback = WaitId::of_callback(&old.admission.run.id, &step);
            let finding = responses.get(&Part::Response.key(&step, &job_slot(&effect.call_id)));
            if finding.is_some_and(|it| it.decision() == Decided::No) {
                continue;
            }
            let answers = finding.into_iter().chain(responses.get(&callback.key(Part::Response)));
            match answers.into_iter().find(|it| it.decision() == Decided::Yes) {
                Some(answer) => effect.job_reply = Some(answer.data.clone().unwrap_or_else(crate::null)),
                None => {
                    effect.intent.unanswered_job.get_or_insert(callback.to_string());
                }
            }
        }
        effect.intent.stands |= succeeded;
        inheritance.effects.push(effect);
    }
}

/// The slot of the question about a job that an earlier run submitted.
pub fn job_slot(call_id: &str) -> Slot {
    Slot::new(format_args!("job-{call_id}"))
}

fn as_write(kind: EffectKind, name: &str, arguments: Data, key: String, by: &RunId) -> Effect {
    let intent =
        Intent { tool: name.to_owned(), arguments, key, inherited_from: Some(by.clone()), ..Intent::default() };
    Effect { call_id: crate::FIRST_CALL.to_owned(), kind: Some(kind.into()), intent, ..Effect::default() }
}

pub fn published_event_id(run: &RunId, step: &Instance) -> String {
    run.event_id(format_args!("published:{step}"))
}

fn published_event(definition: &Step, step: &Instance, run: &RunId, verdict: &Verdict) -> Option<Effect> {
    let subject = definition.published_subject().filter(|_| verdict.fingerprint.is_some() && !verdict.stubbed)?;
    Some(as_write(EffectKind::Event, subject, verdict.ending.output.clone()?, published_event_id(run, step), run))
}

fn started_child(plan: &Plan, call: &ChildCall) -> Option<Effect> {
    let Action::Call(definition) = &plan.step(NodeId(call.token.node))?.action else { return None };
    let input = call.token.scope.get(PREVIOUS).cloned().unwrap_or_else(crate::null);
    Some(as_write(EffectKind::Child, &definition.workflow_id, input, call.child.to_string(), &call.token.run.id))
}

/// An inheritance of format 1 has its event or its child only in its verdict.
pub fn add_implied_writes(definition: &Step, step: &Instance, inheritance: &mut Inheritance) {
    let Inheritance { from, verdict, effects } = inheritance;
    if !effects.is_empty() {
        return;
    }
    effects.extend(published_event(definition, step, from, verdict));
    if let (Action::Call(call), Some(child)) = (&definition.action, &verdict.child) {
        effects.push(as_write(EffectKind::Child, &call.workflow_id, crate::null(), child.run.to_string(), from));
    }
}

/// Equal for two writes of which one may stand in for the other.
pub fn write_digest(kind: EffectKind, name: &str, arguments: &Data) -> Slot {
    Slot::new(digest(format!("{} {name} {}", kind.as_str_name(), canonical(arguments.value()))))
}

/// The writes of all steps, by their digest.
pub fn equal_writes(all: &Inheritances) -> BTreeMap<Slot, EqualWrites> {
    let mut by_digest = BTreeMap::<Slot, EqualWrites>::new();
    for inheritance in all.values() {
        for effect in &inheritance.effects {
            let digest = write_digest(effect.kind(), &effect.intent.tool, &effect.intent.arguments);
            let write = EarlierWrite { from: inheritance.from.clone(), effect: effect.clone() };
            by_digest.entry(digest).or_default().writes.push(write);
        }
    }
    by_digest
}

/// What a stub answered in a draft is nothing to a release.
pub fn counts_for(effect: &Effect, token: &Token) -> bool {
    !(token.run.released && effect.receipt.as_ref().is_some_and(|receipt| receipt.stubbed))
}

/// The earlier run's result, if the step would be asked the very same thing.
pub fn inherited_result(inheritance: &Inheritance, step: &Step, token: &Token) -> Option<Attempt> {
    let verdict = &inheritance.verdict;
    let earlier = verdict.fingerprint.as_ref()?;
    if (verdict.stubbed && token.run.released) || *earlier != fingerprint(step, token) {
        return None;
    }
    Some(Attempt {
        stubbed: verdict.stubbed,
        model: verdict.model.clone(),
        child: verdict.child.clone(),
        policy: verdict.policy.clone(),
        inherited_from: Some(inheritance.from.clone()),
        ..verdict.ending.clone().into()
    })
}

/// Whether a place in a map holds another item because items were added, dropped or moved, and not because its own was
/// corrected.
pub fn has_moved(old: &Opening, new: &Opening, index: u32) -> bool {
    fn items(opening: &Opening) -> &[serde_json::Value] {
        opening.token.scope.get(ITEMS).and_then(|items| items.value().as_array()).map_or(&[], Vec::as_slice)
    }
    let old_items = items(old);
    let new_items = items(new);
    let Some((before, now)) = old_items.get(index as usize).zip(new_items.get(index as usize)) else { return false };
    before != now && (new_items.contains(before) || old_items.contains(now))
}

pub fn would_alter(earlier: &RunId) -> Error {
    let message = format!("the run {earlier} made this write with other data, and a replay does not alter a write");
    Error::fatal(Code::EffectCompleted, message)
}

#[cfg(test)]
mod tests {
    use quorate_wire::Adoption;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{calls, instance, plan_with_writes, write};

    fn succeeded(step: &str, at_ms: u64) -> Vec<(Key, Body)> {
        let verdict = Verdict { fingerprint: Some("f".into()), reached_at_ms: at_ms, at_ms, ..Verdict::default() };
        vec![(Key::Verdict { step: instance(step), attempt: 1 }, verdict.into())]
    }

    #[test]
    fn what_is_inherited_follows_from_the_records() {
        let mut job = calls("job", "ship");
        job["callback"] = json!({"timeout_ms": 1, "secret_env": "KEY"});
        let plan = plan_with_writes(json!([calls("a", "pay"), calls("b", "pay"), job]), json!([]));
        let done = Some(ReceiptState::Done);
        let paid = [write("a", "1", "pay", done), succeeded("a", 1)].concat();
        let answer = |slot: &str, decision: Decided| {
            let response = Response { decision: decision.into(), ..Response::default() };
            let key = Part::Response.key(&instance("job"), &Slot::new(slot));
            [write("job", "1", "ship", done), vec![(key, response.into())]].concat()
        };
        let admission = Admission::default();
        let ended = |records| EndedRun { plan: &plan, admission: &admission, records, undone: &[] };
        let inherited: Vec<(Key, Body)> = inheritances(ended(&paid), None)
            .into_iter()
            .map(|(step, it)| (Key::Inheritance(step), it.into()))
            .collect();
        let taken_by_b = (Key::Adoption(Slot::new("a-1")), Adoption { step: "b".into(), call_id: "1".into() }.into());
        let cases = [
            (paid.clone(), None, "a: result write"),
            ([paid.clone(), succeeded("b", 2)].concat(), Some("a"), "a: write"),
            ([paid.clone(), succeeded("b", 2)].concat(), Some("b"), "a: result write"),
            (write("a", "1", "pay", None), None, "a: doubt"),
            (write("a", "1", "pay", Some(ReceiptState::Refused)), None, ""),
            ([paid.clone(), write(COMPENSATION, "a-1", "refund", done)].concat(), None, ""),
            (inherited.clone(), None, "a: result write"),
            ([inherited, vec![taken_by_b]].concat(), None, "b: write"),
            (answer("callback", Decided::Expired), None, "job: unanswered"),
            (answer("callback", Decided::Yes), None, "job: answered"),
            (answer("job-1", Decided::Yes), None, "job: answered"),
            (answer("job-1", Decided::No), None, ""),
        ];
        for (records, from_step, wanted) in &cases {
            let mut words = Vec::new();
            for (step, inheritance) in inheritances(ended(records), *from_step) {
                words.push(format!("{step}:"));
                words.extend(inheritance.verdict.fingerprint.map(|_| "result".to_owned()));
                words.extend(inheritance.effects.iter().map(|effect| {
                    let word = match effect {
                        Effect { job_reply: Some(_), .. } => "answered",
                        Effect { intent: Intent { unanswered_job: Some(_), .. }, .. } => "unanswered",
                        Effect { receipt: Some(_), .. } => "write",
                        _ => "doubt",
                    };
                    word.to_owned()
                }));
            }
            assert_eq!(words.join(" "), *wanted, "{records:?}");
        }
    }

    #[test]
    fn an_item_has_moved_unless_it_is_the_same_or_was_corrected() {
        let opening = |items: &str| {
            let mut opening = Opening::default();
            opening.token.scope.insert(ITEMS.to_owned(), Data::new(items.chars().map(String::from).collect()));
            opening
        };
        for (new, wanted) in [("abc", false), ("axc", false), ("ac", true), ("axb", true), ("a", false)] {
            assert_eq!(has_moved(&opening("abc"), &opening(new), 1), wanted, "{new}");
        }
    }
}
