//! Maps. The first items start with the barrier, and each item that ends leaves its slot to the first that has none. An
//! item that depends on others keeps its slot until they have ended.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use quorate_plan::{BarrierRule, Each, Fork, Join, OnItemFailure, Plan, WaitFor};
use quorate_wire::{Arrival, Body, ChildCall, Code, Data, Ending, Error, ItemStart, Key, Opening, Status, Token};

use super::dependencies::Dependencies;
use super::{Count, Resolution, branch, join, start_of, width};
use crate::advance::{advance, end, value_of};
use crate::{Attempt, Mismatch, Next, fork_at, step_at, verdict_key};

/// The list, in an opening. No contract can spell it.
pub(crate) const ITEMS: &str = "$items";

pub(crate) fn count(items: &Data) -> u32 {
    items.value().as_array().map_or(0, |items| items.len() as u32)
}

pub(crate) fn items(rule: &Each, token: &Token) -> Result<Data, Ending> {
    let items = value_of(&rule.over, token)?;
    let refuse = |code, message: String| Err(Ending::of(Status::Failure, [Error::fatal(code, message)]));
    match count(&items) {
        _ if !items.value().is_array() && rule.over.as_name() == Some(quorate_plan::PREVIOUS) => {
            refuse(Code::NotAList, "the map's input is not a list; name one with `for_each`".to_owned())
        }
        _ if !items.value().is_array() => refuse(Code::NotAList, format!("`{}` is not a list", rule.over)),
        count if count > rule.max_items => {
            refuse(Code::TooManyItems, format!("the list has {count} items, and `max_items` is {}", rule.max_items))
        }
        _ => Ok(items),
    }
}

pub(super) fn as_join(rule: &Each) -> Join {
    let abort_on_failure = rule.on_failure == OnItemFailure::Abort;
    Join { wait_for: WaitFor::All, abort_on_failure, counts_tasks: rule.counts_tasks }
}

pub(super) fn rule(rule: &Each, count: Count) -> Resolution {
    let outputs = || count.arrivals.values().map(|arrival| join::output_of(Some(arrival))).collect();
    join::rule(as_join(rule), rule.on_failure != OnItemFailure::NullEvenIfAll, count, outputs)
}

/// How many of the first items have a slot, once so many have ended.
fn slot_count(fork: &Fork, width: u32, ended: u32) -> u32 {
    match &fork.rule {
        BarrierRule::Each(rule) => rule.at_once.saturating_add(ended).min(width),
        _ => width,
    }
}

/// The items that do not start with the barrier. Empty for a barrier that is no map.
pub fn later_items(fork: &Fork, opening: &Opening) -> Range<u32> {
    let width = width(fork, opening);
    let first_dependant = Dependencies::of(fork, opening).first_dependant().unwrap_or(width);
    slot_count(fork, width, 0).min(first_dependant)..width
}

/// The item that gains a slot when this many have ended. Each arrival finds another count, and so another item.
pub fn item_given_slot(fork: &Fork, width: u32, ended: u32) -> Option<u32> {
    (slot_count(fork, width, ended.saturating_sub(1))..slot_count(fork, width, ended)).next()
}

/// The items that depend on this one.
pub fn dependants(fork: &Fork, opening: &Opening, index: u32) -> Vec<u32> {
    let dependencies = Dependencies::of(fork, opening);
    let depends = |later: &u32| dependencies.of_item(*later).any(|(_, needed)| needed == index);
    (index + 1..width(fork, opening)).filter(depends).collect()
}

/// Those of the candidates that may start once so many have ended, each with what it is given. The arrivals are needed
/// only if the map has dependencies.
pub fn due_items(
    fork: &Fork,
    opening: &Opening,
    candidates: impl IntoIterator<Item = u32>,
    ended: u32,
    arrivals: &[Arrival],
) -> Vec<(u32, ItemStart)> {
    let dependencies = Dependencies::of(fork, opening);
    let arrivals: HashMap<u32, &Arrival> = arrivals.iter().map(|arrival| (arrival.branch, arrival)).collect();
    let start_of = |index| {
        let mut start = ItemStart::default();
        for (id, needed) in dependencies.of_item(index) {
            let arrival = arrivals.get(&needed)?;
            let result = arrival.ending.output.clone().filter(|_| arrival.ending.status().has_result());
            start.inputs.insert(id.to_owned(), result.unwrap_or_else(crate::null));
            if arrival.notes.partial {
                start.is_partial = Some(true);
            }
        }
        Some((index, start))
    };
    let slots = slot_count(fork, width(fork, opening), ended);
    candidates.into_iter().take_while(|index| *index < slots).filter_map(start_of).collect()
}

/// Tells which of a map's outstanding items may have started, as it learns of the ends of others.
pub struct Slots<'a> {
    fork: &'a Fork,
    width: u32,
    outstanding: BTreeSet<u32>,
    ended: u32,
    /// Format 1 gave an item's slot to the one this far after it.
    former_stride: Option<u32>,
    former_successors: Vec<u32>,
}

impl<'a> Slots<'a> {
    /// All other items than the outstanding ones have ended.
    pub fn new(plan: &Plan, fork: &'a Fork, width: u32, outstanding: &[u32]) -> Self {
        let outstanding: BTreeSet<u32> = outstanding.iter().copied().collect();
        let former_stride = (plan.format == 1).then(|| slot_count(fork, width, 0));
        let ended = (0..width).filter(|index| !outstanding.contains(index));
        let former_successors = ended.filter_map(|index| Some(index + former_stride?)).collect();
        Self { fork, width, ended: width - outstanding.len() as u32, outstanding, former_stride, former_successors }
    }

    pub fn add(&mut self, arrival: &Arrival) {
        if let BarrierRule::Each(rule) = &self.fork.rule
            && !join::settles_alone(as_join(rule), join::mark(arrival))
        {
            self.ended += 1;
            self.former_successors.extend(self.former_stride.map(|stride| arrival.branch + stride));
        }
    }

    /// Those that have a slot by now, each once.
    pub fn take_items(&mut self) -> Vec<u32> {
        let first_without_slot = slot_count(self.fork, self.width, self.ended);
        let mut items: Vec<u32> = self.outstanding.extract_if(..first_without_slot, |_| true).collect();
        items.extend(self.former_successors.drain(..).filter(|index| self.outstanding.remove(index)));
        items
    }
}

/// Where one of the [`later_items`] first comes to rest.
pub fn later_item(plan: &Plan, opening: &Opening, index: u32, start: &ItemStart) -> Result<Next, Mismatch> {
    let mut token = Token {
        reached_at_ms: start.at_ms,
        causation_id: start.causation_id.clone(),
        is_first: false,
        ..start_of(plan, opening, index, &start.inputs)?
    };
    token.notes.partial |= start.is_partial();
    let dependencies = Dependencies::of(fork_at(plan, &opening.token)?.0, opening);
    if start.inputs.is_empty() && dependencies.of_item(index).next().is_some() {
        return end(plan, token, Attempt::cancelled("it was halted before its turn").ending);
    }
    advance(plan, token)
}

/// Those of the [`later_items`] that have started, each with its index.
pub fn started_items(
    plan: &Plan,
    opening: &Opening,
    journal: &HashMap<Key, Body>,
) -> Result<Vec<(u32, Next)>, Mismatch> {
    let (fork, barrier) = fork_at(plan, &opening.token)?;
    let mut started = Vec::new();
    for index in later_items(fork, opening) {
        let start = match journal.get(&Key::Item(barrier.clone(), index)) {
            Some(Body::ItemStart(start)) => Some(start.clone()),
            _ if plan.format == 1 => unrecorded_start(plan, opening, index, journal)?,
            _ => None,
        };
        if let Some(start) = start {
            started.push((index, later_item(plan, opening, index, &start)?));
        }
    }
    Ok(started)
}

/// Format 1 recorded no item's start, so the item's own first record tells of it.
fn unrecorded_start(
    plan: &Plan,
    opening: &Opening,
    index: u32,
    journal: &HashMap<Key, Body>,
) -> Result<Option<ItemStart>, Mismatch> {
    let keys = match branch(plan, opening, index)? {
        Next::Step(token) => {
            let step = step_at(plan, &token)?.1;
            let claim = Key::Start { step: step.clone(), attempt: 1, claim: 0 };
            vec![verdict_key(plan, &token)?, Key::Call(step), claim]
        }
        Next::Fork(inner) => vec![Key::Opening(fork_at(plan, &inner.token)?.1)],
        Next::Arrive(_) | Next::Finish(_) => Vec::new(),
    };
    let at_ms = match keys.iter().find_map(|key| journal.get(key)) {
        Some(Body::Verdict(verdict)) => verdict.reached_at_ms,
        Some(Body::Start(claim)) => claim.at_ms,
        Some(Body::ChildCall(ChildCall { token, .. }) | Body::Opening(Opening { token, .. })) => token.reached_at_ms,
        _ => return Ok(None),
    };
    Ok(Some(ItemStart { at_ms, causation_id: opening.token.causation_id.clone(), ..ItemStart::default() }))
}

#[cfg(test)]
mod tests {
    use quorate_wire::{Admission, Instance, Verdict};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{calls, plan_with_writes};

    /// Of nine items, two at once.
    fn map(format: u32) -> (Plan, Opening) {
        let mut step = calls("send", "ship");
        step["for_each"] = "input".into();
        step["max_concurrency"] = 2.into();
        let plan = Plan { format, ..plan_with_writes(json!([step]), json!([])) };
        let admission = Admission { input: Data::new(json!([1, 1, 1, 1, 1, 1, 1, 1, 1])), ..Admission::default() };
        let Ok(Next::Fork(opening)) = crate::start(&plan, &admission) else { panic!("no map") };
        (plan, opening)
    }

    #[test]
    fn a_halt_reaches_each_item_that_may_have_started_under_either_format() {
        for (format, first, then) in [(2, vec![0, 2, 4], vec![]), (1, vec![0, 2, 4, 7], vec![6])] {
            let (plan, opening) = map(format);
            let mut slots = Slots::new(&plan, fork_at(&plan, &opening.token).unwrap().0, 9, &[0, 2, 4, 6, 7, 8]);
            assert_eq!(slots.take_items(), first);
            slots.add(&Arrival { branch: 0, ending: Ending::of(Status::Cancelled, []), ..Arrival::default() });
            slots.add(&Arrival { branch: 4, ending: Ending::of(Status::Success, []), ..Arrival::default() });
            assert_eq!(slots.take_items(), then);
        }
    }

    #[test]
    fn an_item_of_format_1_has_started_if_it_has_a_record() {
        let (plan, opening) = map(1);
        let key = Key::Verdict { step: Instance::parse("send@6").unwrap(), attempt: 1 };
        let journal = [(key, Verdict { reached_at_ms: 77, ..Verdict::default() }.into())].into();
        let started = started_items(&plan, &opening, &journal).unwrap();
        assert!(matches!(&started[..], [(5, Next::Step(token))] if token.reached_at_ms == 77));
    }
}
