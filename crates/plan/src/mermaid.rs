//! A plan as a Mermaid flowchart.

use std::fmt::Write;

use crate::{Action, BarrierRule, Halt, Kind, Needs, NodeId, Plan, WaitFor};

impl Plan {
    pub fn to_mermaid(&self) -> String {
        let mut chart =
            format!("flowchart LR\n  start([\"{}\"]) --> {}\n", text(&self.workflow.id), self.shown(NodeId(0)));
        let mut unreachable = None;
        for (index, node) in self.nodes.iter().enumerate() {
            let mut from = format!("n{index}");
            let mut line = |line: String| writeln!(chart, "  {line}").expect("a string takes any text");
            let mut onward = None;
            match &node.kind {
                Kind::Assign { .. } | Kind::Compute { .. } | Kind::Check { .. } | Kind::Loop | Kind::Arrive { .. } => {
                    continue;
                }
                _ if unreachable == Some(index) => continue,
                Kind::Step(step) => line(match &step.action {
                    Action::Agent(agent) if agent.role == step.id => format!("{from}[\"{}\"]", step.id),
                    Action::Agent(agent) => format!("{from}[\"{}<br/>{}\"]", step.id, text(&agent.role)),
                    Action::Tool(used) => format!("{from}[/\"{}<br/>{}\"/]", step.id, used.tool.name),
                    Action::Scripted { .. } => format!("{from}[\"{}<br/>scripted\"]", step.id),
                    Action::Checkpoint(_) | Action::Review(_) | Action::Question { .. } | Action::Await(_) => {
                        format!("{from}{{{{\"{}\"}}}}", step.id)
                    }
                    Action::Compensate => format!("{from}[\"on failure: {}\"]", step.id),
                    Action::Transform(_) => format!("{from}[/\"{}\"/]", step.id),
                    Action::Call(call) if call.awaited => format!("{from}[[\"{}\"]]", step.id),
                    Action::Call(_) => format!("{from}[[\"{}<br/>not awaited\"]]", step.id),
                }),
                Kind::Route { title, arms } => {
                    line(format!("{from}{{\"{}\"}}", text(&title.replace(['`', '$'], ""))));
                    for arm in arms {
                        let label = text(arm.label.as_deref().unwrap_or("yes"));
                        line(format!("{from} -- \"{label}\" --> {}", self.shown(arm.to)));
                    }
                    if arms.iter().any(|arm| arm.label.as_deref() == Some("default")) {
                        unreachable = node.next.map(|next| next.0 as usize);
                        continue;
                    }
                    onward = Some("otherwise");
                }
                Kind::Fork(fork) => {
                    let title = if let BarrierRule::Each(each) = &fork.rule {
                        format!("for each {}", text(&each.item))
                    } else {
                        "fork".to_owned()
                    };
                    if !fork.own_branches().is_empty() {
                        line(format!("{from}((\"{title}\"))"));
                    }
                    let is_first = |branch: &&crate::Branch| {
                        self.fork(branch.entry).is_none_or(|it| !it.own_branches().is_empty())
                    };
                    for branch in fork.own_branches().iter().filter(is_first) {
                        line(format!("{from} --> {}", self.shown(branch.entry)));
                    }
                    for branch in fork.branches.iter().filter(|_| fork.own_branches().is_empty()) {
                        line(format!("n{} --> j{index}", branch.end.0));
                    }
                    for branch in fork.branches.iter().filter(|branch| !branch.feeds.is_empty()) {
                        line(format!("n{}(( ))", branch.end.0));
                    }
                    let rule = match &fork.rule {
                        BarrierRule::Each(_) | BarrierRule::Graph => "all".to_owned(),
                        BarrierRule::Gather(gather) => match gather.needs {
                            Needs::All => "all".to_owned(),
                            Needs::Available => "available".to_owned(),
                            Needs::AtLeast(count) => format!("{count} of {}", fork.branches.len()),
                        },
                        BarrierRule::Quorum(quorum) => format!("quorum {} of {}", quorum.required, fork.branches.len()),
                        BarrierRule::Join(join) if join.wait_for == WaitFor::All => "all".to_owned(),
                        BarrierRule::Join(join) if join.wait_for == WaitFor::FirstSuccess => "first success".to_owned(),
                        BarrierRule::Join(_) => "first to finish".to_owned(),
                    };
                    let within = fork.timeout_ms.map_or(String::new(), |ms| format!("<br/>within {ms} ms"));
                    from = format!("j{index}");
                    line(format!("{from}{{{{\"{rule}{within}\"}}}}"));
                }
                Kind::Repeat(repeat) => {
                    line(format!("{from}{{\"at most {} rounds\"}}", repeat.max_rounds));
                    line(format!("{from} -. \"again\" .-> {}", self.shown(repeat.body)));
                    onward = Some("done");
                }
                Kind::Halt { halt: Halt::Fail, .. } => line(format!("{from}([\"failure\"])")),
                Kind::Halt { halt: Halt::Block, .. } => line(format!("{from}([\"blocked\"])")),
                Kind::Halt { halt: Halt::Skip, .. } => line(format!("{from}([\"skipped\"])")),
                Kind::Finish => line(format!("{from}([\"outcome\"])")),
            }
            if let Kind::Step(crate::Step { rescue: Some(rescue), .. }) = &node.kind {
                line(format!("{from} -. \"on failure\" .-> {}", self.shown(*rescue)));
            }
            match (node.next, onward) {
                (Some(next), Some(label)) => line(format!("{from} -- \"{label}\" --> {}", self.shown(next))),
                (Some(next), None) => line(format!("{from} --> {}", self.shown(next))),
                (None, _) => {}
            }
        }
        chart
    }

    fn feeds_a_gather(&self, fork: NodeId, end: NodeId) -> bool {
        let graph = self.fork(fork).filter(|fork| matches!(fork.rule, BarrierRule::Graph));
        graph.is_some_and(|graph| graph.branches.iter().any(|branch| branch.end == end && !branch.feeds.is_empty()))
    }

    /// The box that an edge to this node ends at. Bookkeeping nodes have none of their own.
    fn shown(&self, mut id: NodeId) -> String {
        loop {
            let node = &self.nodes[id.0 as usize];
            match (&node.kind, node.next) {
                (Kind::Assign { .. } | Kind::Compute { .. } | Kind::Check { .. } | Kind::Loop, Some(next)) => id = next,
                (Kind::Arrive { fork }, _) if !self.feeds_a_gather(*fork, id) => return format!("j{}", fork.0),
                _ => return format!("n{}", id.0),
            }
        }
    }
}

/// Writes as an entity whatever Mermaid could read as markup.
fn text(label: &str) -> String {
    let plain = |character: char| character.is_alphanumeric() || " -_.,=".contains(character);
    label.chars().map(|it| if plain(it) { it.to_string() } else { format!("#{};", u32::from(it)) }).collect()
}
