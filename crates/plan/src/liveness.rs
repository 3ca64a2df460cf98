//! What each node needs to be handed, so that a token carries nothing else.

use std::collections::BTreeSet;

use crate::{BarrierRule, Branch, ESCALATION, FINDING, Kind, Node, NodeId, OUTPUT, PREVIOUS};

/// What the end of a branch may hand on, and to where.
#[derive(Clone, Default)]
struct Exports {
    own: BTreeSet<String>,
    /// In a graph: its own names with those of all its predecessors, for the gathers that it feeds.
    passed_on: BTreeSet<String>,
    gathers: Vec<NodeId>,
}

fn written_in(nodes: &[Node], branch: &Branch) -> BTreeSet<String> {
    let mut written = BTreeSet::new();
    let mut index = branch.entry.0;
    while index < branch.end.0 {
        let node = &nodes[index as usize];
        written.extend(
            node.writes().into_iter().filter(|name| ![OUTPUT, FINDING, ESCALATION].contains(name)).map(str::to_owned),
        );
        index = match &node.kind {
            // What an item writes is its own.
            Kind::Fork(fork) if matches!(fork.rule, BarrierRule::Each(_)) => fork.branches[0].end.0,
            _ => index + 1,
        };
    }
    written
}

/// By the place of each `Arrive`.
fn exports(nodes: &[Node]) -> Vec<Exports> {
    let mut all = vec![Exports::default(); nodes.len()];
    for node in nodes {
        let Kind::Fork(fork) = &node.kind else { continue };
        for branch in fork.own_branches().iter().filter(|_| !matches!(fork.rule, BarrierRule::Each(_))) {
            let own = written_in(nodes, branch);
            let mut passed_on = if branch.feeds.is_empty() { BTreeSet::new() } else { own.clone() };
            if let Kind::Fork(first) = &nodes[branch.entry.0 as usize].kind
                && matches!(first.rule, BarrierRule::Gather(_))
            {
                passed_on
                    .extend(first.branches.iter().flat_map(|source| &all[source.end.0 as usize].passed_on).cloned());
            }
            let gathers = branch.feeds.iter().map(|feed| feed.gather).collect();
            all[branch.end.0 as usize] = Exports { own, passed_on, gathers };
        }
    }
    all
}

/// Fills in `live`, working backwards until nothing changes. `at_finish` is what the output contract reads.
pub(crate) fn find_live_names(nodes: &mut [Node], at_finish: &BTreeSet<String>) {
    let exports = exports(nodes);
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for index in (0..nodes.len()).rev() {
            let node = &nodes[index];
            let live_at = |id: NodeId| &nodes[id.0 as usize].live;
            let mut live = BTreeSet::new();
            node.successors().into_iter().for_each(|id| live.extend(live_at(id).iter().cloned()));
            for name in node.writes() {
                live.remove(name);
            }
            live.extend(node.names_read());
            match &node.kind {
                Kind::Step(_) => live.extend([PREVIOUS.to_owned()]),
                Kind::Arrive { fork } => {
                    let Exports { own, passed_on, gathers } = &exports[index];
                    for (barrier, names) in gathers.iter().map(|gather| (gather, passed_on)).chain([(fork, own)]) {
                        let after = nodes[barrier.0 as usize].next.map(live_at);
                        live.extend(after.into_iter().flat_map(|after| names.intersection(after)).cloned());
                    }
                    live.insert(PREVIOUS.to_owned());
                }
                Kind::Finish => live.extend(at_finish.iter().cloned().chain([PREVIOUS.to_owned()])),
                _ => {}
            }
            changed |= live != node.live;
            nodes[index].live = live;
        }
    }
    for (node, Exports { own, passed_on, .. }) in nodes.iter_mut().zip(&exports) {
        node.inherited = &(passed_on & &node.live) - own;
    }
}
