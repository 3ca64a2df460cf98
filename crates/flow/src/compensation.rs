//! Which writes are undone: all of a run that fails, with its children's, and those of a race's losers in any run.

use std::collections::{BTreeSet, HashMap, HashSet};

use quorate_plan::{ARGUMENTS, BarrierRule, COMPENSATION, Compensation, NodeId, OutputContract, Plan, Tool, With};
use quorate_wire::{Admission, Body, Code, Data, Effect, Ending, Error, Instance, Intent, Key, Outcome, RunId, Token};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::barrier::losing_branches;
use crate::{Mismatch, doubt_terms, effects, fork_at, passage, step_at};

/// Whether a token that is to end its run like this must first pass the compensation.
pub(crate) fn is_needed(plan: &Plan, token: &Token, ending: &Ending) -> bool {
    let may_have_writes = plan.undoes_own_writes() || token.notes.has_child_writes() || token.run.undoes.is_some();
    may_have_writes && (!ending.status().has_result() || token.notes.has_losers())
}

/// The writes that the run answers for, oldest first.
pub fn owned_writes(admission: &Admission, records: &[(Key, Body)]) -> Vec<(Instance, Effect)> {
    let mut accepted = HashSet::new();
    for record in records {
        if let (Key::Verdict { step, .. }, Body::Verdict(verdict)) = record
            && verdict.has_child_writes()
        {
            accepted.insert(step);
        }
    }
    // A child whose result came too late has handed its writes over in vain, and undoes them itself.
    let is_own = |step: &Instance, intent: &Intent| {
        intent.plan_hash.is_none() || accepted.contains(step) || admission.run.undoes.is_some()
    };
    effects(records).into_iter().filter(|(step, effect)| is_own(step, &effect.intent)).collect()
}

fn may_be_undone(plan: &Plan, step: &Instance, intent: &Intent) -> bool {
    let has_compensation = plan.tools.get(&intent.tool).is_some_and(|tool| tool.compensation.is_some());
    step.id() != COMPENSATION && !intent.stands && (has_compensation || intent.plan_hash.is_some())
}

/// What a run that is to end like this must undo, latest first.
pub fn writes_to_undo(
    plan: &Plan,
    admission: &Admission,
    records: &[(Key, Body)],
    ending: &Ending,
) -> Result<Vec<(Instance, Effect)>, Mismatch> {
    let mut writes = owned_writes(admission, records);
    writes.retain(|(step, effect)| may_be_undone(plan, step, &effect.intent));
    if ending.status().has_result() {
        let losers = losing_steps(plan, admission, records)?;
        writes.retain(|(step, _)| losers.contains(step));
    }
    writes.reverse();
    Ok(writes)
}

/// What a child with a result hands to its parent, oldest first. Each names its plan, and has its key as its call id.
pub fn writes_to_hand_over(
    plan: &Plan,
    admission: &Admission,
    records: &[(Key, Body)],
    outcome: &Outcome,
) -> Result<Vec<Effect>, Mismatch> {
    let run = &admission.run;
    let losers = if outcome.notes.has_losers() { losing_steps(plan, admission, records)? } else { HashSet::new() };
    let mut handed = Vec::new();
    for (step, mut effect) in owned_writes(admission, records) {
        if !may_be_undone(plan, &step, &effect.intent) || losers.contains(&step) {
            continue;
        }
        if !effect.is_of_child() {
            let tool = plan.tools.get(&effect.intent.tool).map(AsRef::as_ref);
            let of_parent = run.parent.as_ref().and_then(|parent| parent.doubt_terms.as_ref());
            effect.intent.doubt_terms = Some(doubt_terms(plan, step.id(), tool, of_parent));
            effect.intent.plan_hash = Some(run.plan_hash.clone());
        }
        if plan.idempotency_key.is_some() {
            effect.intent.keyed_runs.push(run.id.clone());
        }
        effect.call_id = effect.intent.key.clone();
        handed.push(effect);
    }
    Ok(handed)
}

/// What became of the result of a child that other runs can find by its key. Either another run takes it, or its parent
/// undoes its writes, and whichever comes first rules out the other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SharedChild {
    takers: BTreeSet<String>,
    is_undone: bool,
}

impl SharedChild {
    pub fn add(&mut self, other: &Self) {
        self.takers.extend(other.takers.iter().cloned());
        self.is_undone |= other.is_undone;
    }

    pub fn take_result(&mut self, child: &RunId, taker: &RunId) -> Result<(), Error> {
        if self.is_undone {
            let message = format!("its key made the run {child}, whose writes have been undone");
            return Err(Error::fatal(Code::Undone, message));
        }
        self.takers.insert(taker.to_string());
        Ok(())
    }

    /// A run that is `failing` as a whole has no more use for the result, even if several of its steps took it.
    pub fn begin_undoing(&mut self, failing: Option<&RunId>) -> Result<(), Error> {
        if let Some(taker) = self.takers.iter().find(|taker| failing.is_none_or(|run| run.value != **taker)) {
            let message = format!("the run {taker} has taken the result of the same child, by its key");
            return Err(Error::fatal(Code::CompensationFailed, message));
        }
        self.is_undone = true;
        Ok(())
    }
}

/// The steps inside branches that lost a race.
fn losing_steps(plan: &Plan, admission: &Admission, records: &[(Key, Body)]) -> Result<HashSet<Instance>, Mismatch> {
    let journal: HashMap<Key, Body> = records.iter().cloned().collect();
    let passage = passage(plan, admission, &journal)?;
    let mut lost = HashSet::<(Instance, u32)>::new();
    for barrier in &passage.barriers {
        if let Some(Body::Decision(decision)) = journal.get(&Key::Decision(barrier.instance.clone())) {
            let fork = fork_at(plan, &barrier.opening.token)?.0;
            let branches = losing_branches(fork, &decision.uncounted, &barrier.arrivals);
            lost.extend(branches.into_iter().map(|branch| (barrier.instance.clone(), branch)));
        }
    }
    for barrier in &passage.barriers {
        add_losers_of_graph(plan, &barrier.opening.token, &mut lost)?;
    }
    let mut steps = HashSet::new();
    for token in &passage.attempts {
        let is_lost = token.frames.iter().enumerate().any(|(depth, frame)| {
            let fork = plan.fork(NodeId(frame.node));
            fork.is_some_and(|fork| lost.contains(&(Instance::new(&fork.id, &token.frames[..depth]), frame.index)))
        });
        if is_lost {
            steps.insert(step_at(plan, token)?.1);
        }
    }
    Ok(steps)
}

/// A step of a graph has lost if every step that depends on it went on without it, or has lost too.
fn add_losers_of_graph(plan: &Plan, at_fork: &Token, lost: &mut HashSet<(Instance, u32)>) -> Result<(), Mismatch> {
    let (graph, instance) = fork_at(plan, at_fork)?;
    if !matches!(graph.rule, BarrierRule::Graph) {
        return Ok(());
    }
    let mut lost_entries = HashSet::new();
    for (index, branch) in graph.branches.iter().enumerate().rev() {
        let is_in_vain = |feed: &quorate_plan::Feed| {
            let gather = plan.fork(feed.gather).map(|gather| instance.beside(&gather.id));
            lost_entries.contains(&feed.gather.0) || gather.is_some_and(|gather| lost.contains(&(gather, feed.index)))
        };
        if !branch.feeds.is_empty() && branch.feeds.iter().all(is_in_vain) {
            lost_entries.insert(branch.entry.0);
            lost.insert((instance.clone(), index as u32));
        }
    }
    Ok(())
}

/// The arguments of the call that undoes a write with this result.
pub fn undo_arguments(undo: &Compensation, undoing: &Tool, write: &Intent, result: &Value) -> Result<Data, Error> {
    let of_call = With(ARGUMENTS, write.arguments.value(), &Value::Null);
    let arguments = crate::evaluate(&undo.with, &With(OutputContract::RESULT, result, &of_call))?;
    if let Some(schema) = &undoing.input_schema {
        schema.check(ARGUMENTS, &arguments).map_err(|fault| Error::fatal(Code::ArgumentsInvalid, fault))?;
    }
    Ok(Data::new(arguments))
}

#[cfg(test)]
mod tests {
    use quorate_wire::{ReceiptState, Status, Verdict};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{calls, instance, plan_with_writes, write};

    #[test]
    fn a_failed_run_undoes_what_it_may_have_written_latest_first() {
        let plan = plan_with_writes(json!([calls("a", "pay")]), json!([]));
        let done = Some(ReceiptState::Done);
        let altered = |change: fn(&mut Intent)| {
            let mut records = write("a", "1", "pay", done);
            let Body::Intent(intent) = &mut records[0].1 else { unreachable!() };
            change(intent);
            records
        };
        let handed = altered(|intent| intent.plan_hash = Some("child".into()));
        let accepted = Verdict { has_child_writes: Some(true), ..Verdict::default() };
        let accepted = vec![(Key::Verdict { step: instance("a"), attempt: 1 }, accepted.into())];
        let cases = [
            ([write("a", "1", "pay", done), write("b", "1", "pay", None)].concat(), "b-1 a-1"),
            (write("a", "1", "pay", Some(ReceiptState::Refused)), ""),
            (write("a", "1", "ship", done), ""),
            (altered(|intent| intent.stands = true), ""),
            (handed.clone(), ""),
            ([handed, accepted].concat(), "a-1"),
        ];
        for (records, wanted) in cases {
            let writes =
                writes_to_undo(&plan, &Admission::default(), &records, &Ending::of(Status::Failure, [])).unwrap();
            let keys: Vec<&str> = writes.iter().map(|(_, effect)| &*effect.intent.key).collect();
            assert_eq!(keys.join(" "), wanted, "{records:?}");
        }
    }
}
