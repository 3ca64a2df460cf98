//! The most calls to models that one run can make, worked out from its plan.

use std::collections::HashMap;

use crate::{Action, Agent, BarrierRule, Gate, Kind, NodeId, Plan, Step};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Assuming {
    /// Every loop uses all its rounds and every agent all its tool calls, but no call fails.
    NothingFails,
    /// Besides, every attempt, re-ask and fallback is used.
    EverythingFails,
}

/// For the last of the plans, with its children, which come before their parents. A call that is made again because
/// its worker was lost, or its provider was down, is not counted.
pub fn most_model_calls(plans: &[Plan], assuming: Assuming) -> u64 {
    let mut children = HashMap::new();
    let mut last = 0;
    for plan in plans {
        let budget = plan.budget.as_ref().filter(|budget| budget.approval.is_none());
        let cap = budget.and_then(|budget| budget.invocations).unwrap_or(u64::MAX);
        last = Counter { plan, assuming, children: &children }.all().min(cap);
        children.insert(&*plan.workflow.id, last);
    }
    last
}

struct Counter<'a> {
    plan: &'a Plan,
    assuming: Assuming,
    children: &'a HashMap<&'a str, u64>,
}

fn sum(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}

impl Counter<'_> {
    fn all(&self) -> u64 {
        // From each node to the end of its branch, or of the run. A loop's earlier rounds count at its `Repeat`.
        let mut from: Vec<Option<u64>> = vec![None; self.plan.nodes.len()];
        self.until(NodeId(0), None, &mut from)
    }

    /// The costliest way from a node to `end`, or else to wherever its token ends.
    fn until(&self, start: NodeId, end: Option<NodeId>, from: &mut [Option<u64>]) -> u64 {
        let mut unsettled = vec![start];
        while let Some(&id) = unsettled.last() {
            let node = &self.plan.nodes[id.0 as usize];
            let ahead: Vec<NodeId> = match &node.kind {
                _ if Some(id) == end => vec![],
                Kind::Route { .. } | Kind::Step(_) => node.successors(),
                _ => node.next.into_iter().collect(),
            };
            if let Some(unknown) = ahead.iter().find(|next| from[next.0 as usize].is_none()) {
                unsettled.push(*unknown);
                continue;
            }
            let own = match &node.kind {
                _ if Some(id) == end => 0,
                Kind::Step(step) => self.of_step(step),
                Kind::Fork(fork) => {
                    let times = if let BarrierRule::Each(each) = &fork.rule { each.max_items.into() } else { 1 };
                    sum(fork.own_branches().iter().map(|branch| self.until(branch.entry, None, from)))
                        .saturating_mul(times)
                }
                Kind::Repeat(repeat) => {
                    let round = self.until(repeat.body, Some(id), &mut vec![None; from.len()]);
                    round.saturating_mul(u64::from(repeat.max_rounds) - 1)
                }
                _ => 0,
            };
            let after = ahead.iter().filter_map(|next| from[next.0 as usize]).max().unwrap_or(0);
            from[id.0 as usize] = Some(own.saturating_add(after));
            unsettled.pop();
        }
        from[start.0 as usize].unwrap_or(0)
    }

    fn of_step(&self, step: &Step) -> u64 {
        let attempts = if self.assuming == Assuming::NothingFails { 1 } else { step.retry.max_attempts.into() };
        let guards =
            |gates: &[Gate]| sum(gates.iter().filter_map(|gate| gate.guard()?.agent()).map(|it| self.to_answer(it)));
        let before_a_call = step.tools().iter().map(|tool| guards(&tool.gates)).max().unwrap_or(0);
        // Turns and rulings are recorded, so a retry repeats only the call that failed.
        let (recorded, in_each_attempt) = match &step.action {
            Action::Agent(agent) if !agent.tools.is_empty() => {
                (u64::from(agent.max_tool_calls) * (1 + before_a_call), self.to_answer(agent).max(before_a_call))
            }
            Action::Agent(agent) => (0, self.to_answer(agent)),
            Action::Checkpoint(checkpoint) => (0, guards(&checkpoint.gates)),
            Action::Call(_) if let Some(plan) = step.inline_plan() => (Counter { plan, ..*self }.all(), 0),
            Action::Call(call) => (self.children.get(&*call.workflow_id).copied().unwrap_or(0), 0),
            _ => (0, before_a_call),
        };
        recorded.saturating_add(attempts * in_each_attempt)
    }

    fn to_answer(&self, agent: &Agent) -> u64 {
        let embedding = u64::from(agent.memory.as_ref().is_some_and(|memory| memory.recall.is_some()));
        let asks = 1 + agent.answer_schema().map_or(0, |_| u64::from(agent.max_reasks));
        let models = 1 + u64::from(agent.fallback_model.is_some());
        embedding + if self.assuming == Assuming::NothingFails { 1 } else { asks * models }
    }
}
