//! A plan as a Mermaid flowchart.

use std::fmt::Write;

use crate::{Action, BarrierRule, Halt, Kind, NodeId, Plan, WaitFor};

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
                Kind::Assign { .. } | Kind::Loop | Kind::Arrive { .. } => continue,
                _ if unreachable == Some(index) => continue,
                Kind::Step(step) => line(match &step.action {
                    Action::Agent(agent) if agent.role == step.id => format!("{from}[\"{}\"]", step.id),
                    Action::Agent(agent) => format!("{from}[\"{}<br/>{}\"]", step.id, text(&agent.role)),
                    Action::Tool(used) => format!("{from}[/\"{}<br/>{}\"/]", step.id, used.tool.name),
                    Action::Checkpoint(_) | Action::Review(_) => format!("{from}{{{{\"{}\"}}}}", step.id),
                    Action::Compensate => format!("{from}[\"on failure: {}\"]", step.id),
                    Action::Transform(_) => format!("{from}[/\"{}\"/]", step.id),
                    Action::Call(call) if call.awaited => format!("{from}[[\"{}\"]]", step.id),
                    Action::Call(_) => format!("{from}[[\"{}<br/>not awaited\"]]", step.id),
                }),
                Kind::Route { title, arms } => {
                    line(format!("{from}{{\"{}\"}}", text(title)));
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
                    line(format!("{from}((\"fork\"))"));
                    fork.branches.iter().for_each(|branch| line(format!("{from} --> {}", self.shown(branch.entry))));
                    let rule = match &fork.rule {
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
                Kind::Finish => line(format!("{from}([\"outcome\"])")),
            }
            match (node.next, onward) {
                (Some(next), Some(label)) => line(format!("{from} -- \"{label}\" --> {}", self.shown(next))),
                (Some(next), None) => line(format!("{from} --> {}", self.shown(next))),
                (None, _) => {}
            }
        }
        chart
    }

    /// The box that an edge to this node ends at. Bookkeeping nodes have none of their own.
    fn shown(&self, mut id: NodeId) -> String {
        loop {
            let node = &self.nodes[id.0 as usize];
            match (&node.kind, node.next) {
                (Kind::Assign { .. } | Kind::Loop, Some(next)) => id = next,
                (Kind::Arrive { fork }, _) => return format!("j{}", fork.0),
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
