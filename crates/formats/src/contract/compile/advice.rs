//! Warnings of waits that buy nothing: fake edges and needless barriers. A path's length is its number of steps, with
//! one round of each loop and one item of each map.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use quorate_plan::{Action, BarrierRule, Branch, FINDING, Fork, Kind, Node, NodeId, PREVIOUS, Step, WaitFor};

use super::Compiler;
use super::tasks::TaskContext;
use crate::FaultCode;
use crate::contract::shape::Visible;
use crate::source::At;

/// Each takes a pass over its pattern.
const MOST_PER_PATTERN: usize = 20;

/// A step of a sequence or a graph. Those that it comes after are before it in their list.
pub(super) struct Part<'a> {
    pub id: &'a str,
    pub at: At,
    pub nodes: Range<usize>,
    pub after: Vec<usize>,
    /// Which of its predecessors ended, and how, matters to it.
    pub is_race: bool,
}

#[derive(Clone)]
struct Span<'a> {
    all: &'a [Node],
    range: Range<usize>,
}

impl<'a> Span<'a> {
    fn nodes(&self) -> &'a [Node] {
        &self.all[self.range.clone()]
    }

    fn of_branch(&self, branch: &Branch) -> Self {
        Self { all: self.all, range: branch.entry.0 as usize..branch.end.0 as usize }
    }

    fn reads(&self) -> BTreeSet<String> {
        self.nodes().iter().flat_map(Node::names_read).filter(|name| name != PREVIOUS).collect()
    }

    fn writes(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.nodes().iter().flat_map(Node::writes)
    }

    /// Whether it does something that its place in the order matters for, whatever it reads: it writes, guards or checks.
    fn is_ordered(&self) -> bool {
        let is_free = |step: &Step| match &step.action {
            Action::Agent(agent) => agent.memory.is_none(),
            Action::Transform(transform) => !matches!(**transform, quorate_plan::Transform::Validate { .. }),
            other => matches!(other, Action::Tool(_)),
        };
        self.nodes().iter().any(|node| match &node.kind {
            Kind::Step(step) => step.may_write() || step.is_anchor || !is_free(step),
            Kind::Fork(fork) => matches!(fork.rule, BarrierRule::Quorum(_)),
            other => matches!(other, Kind::Halt { .. }),
        })
    }

    /// Whether it reads `previous`, or can pass it on, before it is replaced.
    fn uses_input(&self) -> bool {
        let mut unseen = vec![self.range.start];
        let mut seen = HashSet::new();
        while let Some(index) = unseen.pop() {
            let Some(node) = self.all.get(index).filter(|_| self.range.contains(&index)) else { return true };
            let onward: Vec<NodeId> = match &node.kind {
                _ if !seen.insert(index) => continue,
                _ if node.names_read().contains(PREVIOUS) => return true,
                Kind::Step(step) if step.sees_input() => return true,
                Kind::Arrive { .. } => return true,
                _ if node.writes().contains(&PREVIOUS) => continue,
                Kind::Fork(Fork { rule: BarrierRule::Each(_), .. }) | Kind::Halt { .. } => continue,
                Kind::Fork(fork) => fork.own_branches().iter().map(|branch| branch.entry).collect(),
                _ if node.next.is_none() => return true,
                _ => node.successors(),
            };
            unseen.extend(onward.into_iter().map(|id| id.0 as usize));
        }
        false
    }

    /// Whether a step gets its input, or one of the names, as they are or as `with` has passed them on.
    fn shows_any(&self, mut names: BTreeSet<String>) -> bool {
        names.insert(PREVIOUS.to_owned());
        for index in self.range.clone() {
            let node = &self.all[index];
            match &node.kind {
                Kind::Assign { name, .. } if node.names_read().is_disjoint(&names) => _ = names.remove(name),
                Kind::Assign { name, .. } => _ = names.insert(name.clone()),
                Kind::Check { .. } | Kind::Step(Step { action: Action::Checkpoint(_), .. }) => {}
                _ => {
                    let rest = Span { all: self.all, range: index..self.range.end };
                    return (names.contains(PREVIOUS) && rest.uses_input()) || !rest.reads().is_disjoint(&names);
                }
            }
        }
        false
    }

    fn has_tools(&self) -> bool {
        self.nodes().iter().any(|node| matches!(&node.kind, Kind::Step(step) if !step.tools().is_empty()))
    }

    fn length(&self) -> usize {
        let start = self.range.start;
        let mut from = vec![0; self.range.len()];
        for index in self.range.clone().rev() {
            let node = &self.all[index];
            let at = |id: NodeId| from.get((id.0 as usize).wrapping_sub(start)).copied().unwrap_or(0);
            from[index - start] = match &node.kind {
                Kind::Fork(fork) => {
                    // When a step of a graph is done, counted from the fork. Predecessors come first.
                    let mut done = HashMap::<u32, usize>::new();
                    for branch in fork.own_branches() {
                        let sources = match &self.all[branch.entry.0 as usize].kind {
                            Kind::Fork(gather) if gather.own_branches().is_empty() => &gather.branches[..],
                            _ => &[],
                        };
                        let ready = sources.iter().filter_map(|source| done.get(&source.entry.0)).max().copied();
                        done.insert(branch.entry.0, ready.unwrap_or(0) + at(branch.entry));
                    }
                    done.into_values().max().unwrap_or(0) + node.next.map_or(0, at)
                }
                kind => {
                    usize::from(matches!(kind, Kind::Step(_)))
                        + node.successors().into_iter().map(at).max().unwrap_or(0)
                }
            };
        }
        from.first().copied().unwrap_or(0)
    }

    /// Its fork, if it is nothing but one.
    fn only_fork(&self) -> Option<&'a Fork> {
        let Kind::Fork(fork) = &self.nodes().first()?.kind else { return None };
        let rest = &self.all[fork.branches.last()?.end.0 as usize + 1..self.range.end];
        rest.iter().all(|node| matches!(node.kind, Kind::Assign { .. })).then_some(fork)
    }
}

fn critical_path(lengths: &[usize], after: impl Fn(usize) -> Vec<usize>) -> usize {
    let mut done: Vec<usize> = Vec::new();
    for (index, length) in lengths.iter().enumerate() {
        done.push(length + after(index).into_iter().map(|earlier| done[earlier]).max().unwrap_or(0));
    }
    done.into_iter().max().unwrap_or(0)
}

fn effect(now: usize, then: usize) -> String {
    match then < now {
        true => format!("the critical path would go from {now} steps to {then}"),
        false => format!("the critical path would stay at {now} steps"),
    }
}

/// Why the barrier between the two is needless, and the remedy.
fn needless_barrier(before: (&str, &Span), span: &Span) -> Option<(String, &'static str)> {
    let (id, earlier) = before;
    let first = before.1.only_fork()?;
    let second = span.only_fork()?;
    let branches: Vec<Span> = second.branches.iter().map(|branch| span.of_branch(branch)).collect();
    if branches.iter().any(|branch| branch.reads().contains(id)) {
        return None;
    }
    match (&first.rule, &second.rule) {
        (BarrierRule::Each(_), BarrierRule::Each(each))
            if each.over.as_name().is_some_and(|it| it == id || it == PREVIOUS) =>
        {
            let gain = "the critical path would be the slowest single item, not the slowest of each stage added up";
            Some((
                format!("each item waits for all of `{id}`, but needs only its own; {gain}"),
                "make them stages of a `map`, or of a `pipeline` with `streaming: true`",
            ))
        }
        (BarrierRule::Join(one), BarrierRule::Join(other))
            if [one, other].iter().all(|it| it.wait_for == WaitFor::All)
                && !earlier.is_ordered()
                && !branches.iter().any(Span::uses_input) =>
        {
            let tasks: Vec<Span> = first.branches.iter().map(|branch| earlier.of_branch(branch)).collect();
            let writers: HashMap<&str, usize> =
                tasks.iter().zip(0..).flat_map(|(task, context)| task.writes().map(move |it| (it, context))).collect();
            let lengths = tasks.iter().map(Span::length).collect::<Vec<_>>();
            let mut then = earlier.length();
            for branch in &branches {
                let needed: BTreeSet<usize> =
                    branch.reads().iter().filter_map(|name| writers.get(&**name).copied()).collect();
                if needed.len() == tasks.len() {
                    return None;
                }
                then = then.max(needed.into_iter().map(|it| lengths[it]).max().unwrap_or(0) + branch.length());
            }
            let gain = effect(earlier.length() + span.length(), then);
            Some((
                format!(
                    "no task here needs all of `{id}`; without the barrier none would wait for the slowest, and {gain}"
                ),
                "make the tasks of both the steps of one `graph`",
            ))
        }
        _ => None,
    }
}

impl Compiler<'_, '_> {
    /// For the nodes from `first` on, which are handed something as `previous` and under the other names.
    pub(super) fn check_is_used(&mut self, first: usize, names: &[&str], what: &str, at: &At) {
        let span = Span { all: &self.nodes, range: first..self.nodes.len() };
        if !span.uses_input() && !span.reads().iter().any(|name| names.contains(&name.as_str())) {
            let remedy = format!("read `{}` in the prompt, or remove the prompt", names[0]);
            self.report.warning(at, FaultCode::NoEffect, format!("nothing here is ever shown {what}"), remedy);
        }
    }

    /// For the voter whose nodes begin at `first`. Unless it judges a finding, it may look things up with a tool.
    pub(super) fn check_voter_is_shown(&mut self, first: usize, in_reach: &Visible, has_finding: bool, at: &At) {
        let span = Span { all: &self.nodes, range: first..self.nodes.len() };
        let names = span.reads().into_iter().filter(|name| in_reach.get(name).is_some()).collect();
        let is_faulty_already = span.range.is_empty();
        if is_faulty_already || span.shows_any(names) || (span.has_tools() && !has_finding) {
            return;
        }
        let name = if has_finding { FINDING } else { PREVIOUS };
        let remedy = format!("read `{name}` in its prompt, or remove the prompt");
        self.report.error(at, FaultCode::NoEffect, "the voter is never shown what it votes on", remedy);
    }

    pub(super) fn advise(&mut self, parts: &[Part], context: TaskContext) {
        let spans: Vec<Span> = parts.iter().map(|part| Span { all: &self.nodes, range: part.nodes.clone() }).collect();
        let mut writers = HashMap::new();
        let mut needs = Vec::<BTreeSet<usize>>::new();
        for (index, (part, span)) in parts.iter().zip(&spans).enumerate() {
            let by_name = span.reads().into_iter().filter_map(|name| writers.get(&*name).copied());
            let needs_all = part.is_race || span.is_ordered() || span.uses_input();
            let by_order = part.after.iter().copied().filter(|earlier| needs_all || spans[*earlier].is_ordered());
            needs.push(by_name.chain(by_order).collect());
            writers.extend(span.writes().map(|name| (name, index)));
        }
        let lengths: Vec<usize> = spans.iter().map(Span::length).collect();
        let path_without = |cut: (usize, usize)| {
            let kept =
                |index: usize| parts[index].after.iter().copied().filter(move |earlier| (*earlier, index) != cut);
            critical_path(&lengths, |index| kept(index).chain(needs[index].iter().copied()).collect())
        };
        let edges =
            parts.iter().enumerate().flat_map(|(index, part)| part.after.iter().map(move |earlier| (*earlier, index)));
        for (earlier, index) in
            edges.clone().filter(|(earlier, index)| !needs[*index].contains(earlier)).take(MOST_PER_PATTERN)
        {
            let Part { id, at, .. } = &parts[index];
            let other = parts[earlier].id;
            let gain = effect(path_without((0, 0)), path_without((earlier, index)));
            let remedy = match context {
                TaskContext::Graph => format!("in `depends_on`, name what it reads in place of `{other}`"),
                _ => "use `primary: graph`, and give each step only the `depends_on` that it reads".to_owned(),
            };
            self.report.warning(
                at,
                FaultCode::FakeEdge,
                format!("`{id}` waits for `{other}`, whose output it never reads; without that {gain}"),
                remedy,
            );
        }
        for (earlier, index) in edges.filter(|(_, index)| parts[*index].after.len() == 1) {
            let id = parts[earlier].id;
            let is_shared = |other: usize| other != index && needs[other].contains(&earlier);
            if let Some((message, remedy)) = needless_barrier((id, &spans[earlier]), &spans[index])
                && !(0..parts.len()).any(is_shared)
            {
                self.report.warning(&parts[index].at, FaultCode::NeedlessBarrier, message, remedy);
            }
        }
    }
}
