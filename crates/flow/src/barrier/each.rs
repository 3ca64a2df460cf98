//! Maps. The items run in chains: the end of one starts the next of its chain, so the cap needs no shared counter.

use quorate_plan::{BarrierRule, Each, Fork, Join, OnItemFailure, Plan, WaitFor};
use quorate_wire::{Arrival, Code, Data, Ending, Error, Opening, Status, Token};

use super::{Count, Resolution, join, start_of};
use crate::advance::{advance, value_of};
use crate::{Mismatch, Next};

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

/// The item that this arrival starts.
pub fn successor(fork: &Fork, arrival: &Arrival) -> Option<u32> {
    let BarrierRule::Each(rule) = &fork.rule else { return None };
    let goes_on = !join::settles_alone(as_join(rule), join::mark(arrival));
    arrival.branch.checked_add(rule.at_once).filter(|next| goes_on && Some(*next) < arrival.width)
}

pub fn next_in_chain(plan: &Plan, opening: &Opening, arrival: &Arrival) -> Result<Option<Next>, Mismatch> {
    let Some(index) = successor(crate::fork_at(plan, &opening.token)?.0, arrival) else { return Ok(None) };
    let token = Token {
        reached_at_ms: arrival.at_ms,
        causation_id: arrival.causation_id.clone(),
        is_first: false,
        ..start_of(plan, opening, index)?
    };
    advance(plan, token).map(Some)
}
