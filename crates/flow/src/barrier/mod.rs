//! Barriers: branches arrive, a rule says when enough have, and one decision is made of them.
//!
//! The store that holds arrivals knows no rule. It only counts their marks, which is all that [`is_settled`] needs,
//! so an arrival costs the same whatever the width.

mod dependencies;
pub(crate) mod each;
pub(crate) mod graph;
mod join;
pub(crate) mod quorum;

use std::collections::BTreeMap;

use quorate_plan::{Action, BarrierRule, Each, Fork, Gather, Needs, NodeId, PREVIOUS, Plan, WaitFor};
use quorate_wire::{Arrival, Data, Decision, Ending, Frame, Key, Notes, Opening, Status, Token};

use crate::advance::{advance, end, escalate, go_on, wake};
use crate::{Mismatch, Next, fork_at};

/// The mark of a branch whose condition did not hold.
const SKIPPED: &str = "SKIPPED";

/// How many arrivals bear each mark.
pub type Tally = BTreeMap<String, u32>;

/// What a rule makes of the arrivals that it counted.
struct Resolution {
    ending: Ending,
    notes: Notes,
    /// The branches whose steps' outputs, and whose own notes, go on with the run.
    kept: Vec<u32>,
}

/// The arrivals that settled a barrier, by branch.
#[derive(Clone, Copy)]
struct Count<'a> {
    arrivals: &'a BTreeMap<u32, Arrival>,
    last: &'a Arrival,
    width: u32,
}

/// How many branches the barrier has.
pub fn width(fork: &Fork, opening: &Opening) -> u32 {
    match fork.rule {
        BarrierRule::Each(_) => opening.token.scope.get(each::ITEMS).map_or(0, each::count),
        _ => fork.branches.len() as u32,
    }
}

pub fn width_at(fork: &Fork, arrival: &Arrival) -> u32 {
    arrival.width.unwrap_or(fork.branches.len() as u32)
}

/// A branch's token carries only what the branch reads. `inputs` are for an item that depends on others.
fn start_of(plan: &Plan, opening: &Opening, index: u32, inputs: &BTreeMap<String, Data>) -> Result<Token, Mismatch> {
    let at_fork = &opening.token;
    let fork = fork_at(plan, &opening.token)?.0;
    let each = if let BarrierRule::Each(each) = &fork.rule { Some(each) } else { None };
    let branch = fork.own_branches().get(if each.is_some() { 0 } else { index as usize }).ok_or(Mismatch)?;
    let item = each.and(at_fork.scope.get(each::ITEMS)).map(|items| &items.value()[index as usize]);
    // A null item stays null, so what failed in one map costs nothing in the next.
    let entry = if item.is_some_and(serde_json::Value::is_null) { branch.end } else { branch.entry };
    let live = plan.node(entry).ok_or(Mismatch)?.live.iter();
    let mut scope: BTreeMap<_, _> =
        live.filter_map(|name| Some((name.clone(), at_fork.scope.get(name)?.clone()))).collect();
    if let Some((Each { item: name, .. }, item)) = each.zip(item) {
        let item = Data::new(dependencies::with_inputs(item.clone(), inputs));
        scope.extend([
            (name.clone(), item.clone()),
            (PREVIOUS.to_owned(), item),
            (Each::index_name(name), Data::new(index.into())),
        ]);
    }
    let frame = Frame { node: at_fork.node, index, is_loop: false, width: each.map(|_| width(fork, opening)) };
    Ok(Token {
        run: at_fork.run.clone(),
        node: entry.0,
        frames: [&at_fork.frames[..], &[frame]].concat(),
        scope,
        notes: Notes { partial: at_fork.notes.partial, ..Notes::default() },
        deadline_ms: opening.deadline_ms.into_iter().chain(at_fork.deadline_ms).min(),
        causation_id: at_fork.causation_id.clone(),
        failure: None,
        first_claim: None,
        held_for: Vec::new(),
        ..*at_fork
    })
}

/// Where a branch that starts with its barrier first comes to rest.
pub fn branch(plan: &Plan, opening: &Opening, index: u32) -> Result<Next, Mismatch> {
    advance(plan, start_of(plan, opening, index, &BTreeMap::new())?)
}

/// All that start with the barrier.
pub fn first_branches(plan: &Plan, opening: &Opening) -> Result<Vec<Next>, Mismatch> {
    let fork = fork_at(plan, &opening.token)?.0;
    let count = match &fork.rule {
        BarrierRule::Each(_) => each::later_items(fork, opening).start,
        _ => fork.own_branches().len() as u32,
    };
    (0..count).map(|index| branch(plan, opening, index)).collect()
}

/// What the arrival counts as.
pub fn mark(fork: &Fork, arrival: &Arrival) -> String {
    match &fork.rule {
        BarrierRule::Join(_) | BarrierRule::Each(_) => join::mark(arrival).to_owned(),
        BarrierRule::Quorum(quorum) => quorum::mark(quorum, arrival),
        BarrierRule::Graph => graph::mark_at_graph(fork, arrival).to_owned(),
        BarrierRule::Gather(_) => graph::mark_at_gather(arrival).to_owned(),
    }
}

/// Whether no branch that is still out can change the decision.
pub fn is_settled(fork: &Fork, width: u32, tally: &Tally) -> bool {
    tally.values().sum::<u32>() >= width
        || match &fork.rule {
            BarrierRule::Join(rule) => join::is_settled(*rule, tally),
            BarrierRule::Each(rule) => join::is_settled(each::as_join(rule), tally),
            BarrierRule::Quorum(rule) => quorum::is_settled(rule, tally),
            rule @ (BarrierRule::Graph | BarrierRule::Gather(_)) => graph::is_settled(rule, tally),
        }
}

/// The decision to propose, or `None` if the arrivals do not settle it.
///
/// It counts arrivals in the order of their results' times, and stops as soon as the matter is settled. So it does
/// not depend on how many more had reached the store when it was asked.
pub fn decide(fork: &Fork, mut arrivals: Vec<Arrival>, now_ms: u64) -> Option<Decision> {
    arrivals.sort_by_key(|arrival| (arrival.at_ms, arrival.branch));
    let width = width_at(fork, arrivals.first()?);
    let mut tally = Tally::new();
    let last = arrivals.iter().position(|arrival| {
        *tally.entry(mark(fork, arrival)).or_default() += 1;
        is_settled(fork, width, &tally)
    })?;
    let causation_id = arrivals[last].causation_id.clone();
    let settling_branch = arrivals[last].branch;
    arrivals.truncate(last + 1);
    let mut counted: BTreeMap<u32, Arrival> = arrivals.into_iter().map(|arrival| (arrival.branch, arrival)).collect();
    let uncounted: Vec<u32> = (0..width).filter(|branch| !counted.contains_key(branch)).collect();
    let mut spent = Notes::default();
    for arrival in counted.values_mut() {
        spent.absorb(arrival.notes.take_spent());
    }
    if !losing_branches(fork, &uncounted, counted.values()).is_empty() {
        spent.has_losers = Some(true);
    }
    let count = Count { arrivals: &counted, last: &counted[&settling_branch], width };
    let by_id =
        || fork.branches.iter().zip(0..).map(|(it, index)| (&it.id, join::output_of(counted.get(&index)))).collect();
    let resolution = match &fork.rule {
        BarrierRule::Join(rule) => join::rule(*rule, true, count, by_id),
        BarrierRule::Each(rule) => each::rule(rule, count),
        BarrierRule::Quorum(rule) => quorum::rule(fork, rule, &counted, &tally),
        BarrierRule::Graph => graph::rule_graph(fork, count),
        BarrierRule::Gather(rule) => graph::rule_gather(fork, rule, count),
    };

    let mut exports = BTreeMap::new();
    let mut notes = Notes::default();
    // What a gate decided is told even of a branch that is left behind.
    for arrival in counted.values().filter(|arrival| resolution.kept.binary_search(&arrival.branch).is_err()) {
        notes.absorb(Notes { policy: arrival.notes.policy.clone(), ..Notes::default() });
    }
    for arrival in resolution.kept.iter().filter_map(|branch| counted.remove(branch)) {
        // In a graph, one predecessor may have a name's value where another has only its absence.
        exports.extend(arrival.exports.into_iter().filter(|(_, data)| data.json() != "null"));
        notes.absorb(arrival.notes);
    }
    // The counts of tasks are those of the outermost pattern that has any.
    if resolution.notes.parallel_task_count.is_some() {
        notes.parallel_task_count = None;
        notes.partial_failure_count = None;
    }
    notes.absorb(resolution.notes);
    notes.absorb(spent);
    Some(Decision { ending: resolution.ending, exports, notes, uncounted, at_ms: now_ms, causation_id })
}

/// The branches that lost, if the barrier is a race: those that it did not wait for, and those that it got over.
pub(crate) fn losing_branches<'a>(
    fork: &Fork,
    uncounted: &[u32],
    arrivals: impl IntoIterator<Item = &'a Arrival>,
) -> Vec<u32> {
    let failed =
        arrivals.into_iter().filter(|arrival| join::mark(arrival) == join::FAILED).map(|arrival| arrival.branch);
    match &fork.rule {
        BarrierRule::Join(rule) if rule.wait_for == WaitFor::All => Vec::new(),
        BarrierRule::Join(_) | BarrierRule::Gather(Gather { needs: Needs::AtLeast(_), .. }) => {
            uncounted.iter().copied().chain(failed).collect()
        }
        BarrierRule::Quorum(_) => uncounted.to_vec(),
        BarrierRule::Each(_) | BarrierRule::Graph | BarrierRule::Gather(_) => Vec::new(),
    }
}

/// Whether a proposed decision must be committed as a cutoff first. It must if a branch may still be running, since
/// what that has spent is known only once it is halted. It must too if a branch was halted, since a cutoff may be why.
pub fn needs_cutoff(fork: &Fork, width: u32, arrivals: &[Arrival]) -> bool {
    // What a gather's predecessors spend is counted at their graph.
    if matches!(fork.rule, BarrierRule::Gather(_)) {
        return false;
    }
    let was_halted = |it: &Arrival| it.ending.status() == Status::Cancelled && graph::mark_at_gather(it) != SKIPPED;
    arrivals.len() < width as usize || arrivals.iter().any(was_halted)
}

/// Adds what the branches that a decision leaves out have spent and written.
pub fn with_uncounted(mut decision: Decision, arrivals: Vec<Arrival>) -> Decision {
    for mut arrival in arrivals {
        if decision.uncounted.binary_search(&arrival.branch).is_ok() {
            decision.notes.absorb(arrival.notes.take_spent());
        }
    }
    decision
}

/// Whether any step inside the barrier's branches, or before a gather, could write.
fn may_write(plan: &Plan, fork: &Fork) -> bool {
    let nodes = fork.branches.iter().flat_map(|branch| branch.entry.0..branch.end.0);
    let mut steps = nodes.filter_map(|node| plan.step(NodeId(node)));
    matches!(fork.rule, BarrierRule::Gather(_))
        || steps.any(|step| step.may_write() || matches!(step.action, Action::Call(_)))
}

/// The decision to propose for a barrier that is ended from outside, by a cancellation or an outer deadline.
pub fn halted_decision(fork: &Fork, opening: &Opening, ending: Ending, now_ms: u64) -> Decision {
    let uncounted = (0..width(fork, opening)).collect();
    Decision {
        ending,
        uncounted,
        at_ms: now_ms,
        causation_id: opening.token.causation_id.clone(),
        ..Decision::default()
    }
}

pub fn after_decision(plan: &Plan, opening: &Opening, decision: &Decision) -> Result<Next, Mismatch> {
    let mut token = opening.token.clone();
    let (fork, barrier) = fork_at(plan, &token)?;
    wake(&mut token, &Key::Decision(barrier), decision.at_ms);
    let has_losers = decision.notes.has_losers.filter(|_| plan.compensation.is_some() && may_write(plan, fork));
    token.notes.absorb(Notes { has_losers, ..decision.notes.clone() });
    let is_for_review = matches!(fork.rule, BarrierRule::Quorum(_)) && decision.ending.status() == Status::Escalated;
    if is_for_review {
        escalate(&mut token, &decision.ending.errors);
    }
    // The steps of a branch that has no result are null, whatever they gave in an earlier round.
    let null = Data::new(Default::default());
    for branch_end in fork.branches.iter().filter_map(|branch| plan.node(branch.end)) {
        for name in &branch_end.live {
            token.scope.insert(name.clone(), null.clone());
        }
    }
    token.scope.extend(decision.exports.clone());
    let Some(output) =
        decision.ending.output.clone().filter(|_| is_for_review || decision.ending.status().has_result())
    else {
        return end(plan, token, decision.ending.clone());
    };
    token.scope.insert(PREVIOUS.to_owned(), output);
    go_on(plan, token)
}
