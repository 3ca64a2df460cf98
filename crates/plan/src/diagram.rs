//! A plan as boxes and arrows, without its bookkeeping.

use serde::Serialize;
use utoipa::ToSchema;

use crate::{Action, BarrierRule, Fork, Halt, Kind, Needs, NodeId, Plan, Step, WaitFor};

#[derive(Default, Serialize, ToSchema)]
#[schema(as = Graph)]
pub struct Diagram {
    pub nodes: Vec<Figure>,
    pub edges: Vec<Arrow>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = GraphNode)]
pub struct Figure {
    pub id: String,
    pub kind: Shape,
    pub label: String,
    /// A second line.
    pub detail: Option<String>,
    /// Of the step or barrier that it stands for.
    pub step_id: Option<String>,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = NodeKind)]
pub enum Shape {
    Start,
    Agent,
    Tool,
    Gate,
    Call,
    Route,
    Fork,
    Join,
    Barrier,
    End,
}

#[derive(Serialize, ToSchema)]
#[schema(as = GraphEdge)]
pub struct Arrow {
    pub from: String,
    pub to: String,
    pub label: Option<String>,
    pub dashed: bool,
}

impl Diagram {
    fn figure(&mut self, id: &str, kind: Shape, label: impl Into<String>) -> &mut Figure {
        self.nodes.push_mut(Figure { id: id.to_owned(), kind, label: label.into(), detail: None, step_id: None })
    }

    fn arrow(&mut self, from: &str, to: String, label: Option<&str>) -> &mut Arrow {
        self.edges.push_mut(Arrow { from: from.to_owned(), to, label: label.map(str::to_owned), dashed: false })
    }

    fn step(&mut self, id: &str, step: &Step) {
        let (shape, detail) = match &step.action {
            Action::Agent(agent) => (Shape::Agent, Some(&*agent.role)),
            Action::Scripted { .. } => (Shape::Agent, Some("scripted")),
            Action::Tool(used) => (Shape::Tool, Some(&*used.tool.name)),
            Action::Transform(_) => (Shape::Tool, None),
            Action::Compensate => (Shape::Tool, Some("on failure")),
            Action::Checkpoint(_) | Action::Review(_) | Action::Confirm { .. } | Action::Await(_) => {
                (Shape::Gate, None)
            }
            Action::Ask(_) | Action::Takeover(_) => (Shape::Gate, Some("a person answers")),
            Action::TakeTurn(_) => (Shape::Gate, Some("one turn at a time")),
            Action::Call(call) => (Shape::Call, (!call.awaited).then_some("not awaited")),
        };
        let figure = self.figure(id, shape, &step.id);
        figure.detail = detail.filter(|detail| *detail != step.id).map(str::to_owned);
        figure.step_id = Some(step.id.clone());
    }
}

fn rule_in_words(fork: &Fork) -> String {
    match &fork.rule {
        BarrierRule::Each(_) | BarrierRule::Graph => "all".to_owned(),
        BarrierRule::Gather(gather) => match gather.needs {
            Needs::All => "all".to_owned(),
            Needs::Available => "available".to_owned(),
            Needs::AtLeast(count) => format!("{count} of {}", fork.branches.len()),
        },
        BarrierRule::Quorum(quorum) => format!("quorum {} of {}", quorum.required, fork.branches.len()),
        BarrierRule::Join(join) => match join.wait_for {
            WaitFor::All => "all",
            WaitFor::FirstSuccess => "first success",
            WaitFor::FirstCompletion => "first to finish",
        }
        .to_owned(),
    }
}

impl Plan {
    pub fn diagram(&self) -> Diagram {
        let mut diagram = Diagram::default();
        let mut unreachable = None;
        diagram.figure("start", Shape::Start, &self.workflow.id);
        diagram.arrow("start", self.shown(NodeId(0)), None);
        for (index, node) in self.nodes.iter().enumerate() {
            let mut from = format!("n{index}");
            let mut onward = None;
            match &node.kind {
                Kind::Assign { .. } | Kind::Compute { .. } | Kind::Check { .. } | Kind::Loop | Kind::Arrive { .. } => {
                    continue;
                }
                _ if unreachable == Some(index) => continue,
                Kind::Step(step) => {
                    diagram.step(&from, step);
                    if let Some(rescue) = step.rescue {
                        diagram.arrow(&from, self.shown(rescue), Some("on failure")).dashed = true;
                    }
                }
                Kind::Route { title, arms } => {
                    diagram.figure(&from, Shape::Route, title.replace(['`', '$'], ""));
                    for arm in arms {
                        diagram.arrow(&from, self.shown(arm.to), arm.label.as_deref().or(Some("yes")));
                    }
                    if arms.iter().any(|arm| arm.label.as_deref() == Some("default")) {
                        unreachable = node.next.map(|next| next.0 as usize);
                        continue;
                    }
                    onward = Some("otherwise");
                }
                Kind::Fork(fork) => from = self.draw_fork(&mut diagram, index, fork),
                Kind::Repeat(repeat) => {
                    diagram.figure(&from, Shape::Route, format!("at most {} rounds", repeat.max_rounds));
                    diagram.arrow(&from, self.shown(repeat.body), Some("again")).dashed = true;
                    onward = Some("done");
                }
                Kind::Halt { halt: Halt::Fail, .. } => _ = diagram.figure(&from, Shape::End, "failure"),
                Kind::Halt { halt: Halt::Block, .. } => _ = diagram.figure(&from, Shape::End, "blocked"),
                Kind::Halt { halt: Halt::Skip, .. } => _ = diagram.figure(&from, Shape::End, "skipped"),
                Kind::Finish => _ = diagram.figure(&from, Shape::End, "outcome"),
            }
            if let Some(next) = node.next {
                diagram.arrow(&from, self.shown(next), onward);
            }
        }
        diagram
    }

    /// Returns the id of its barrier's figure.
    fn draw_fork(&self, diagram: &mut Diagram, index: usize, fork: &Fork) -> String {
        let start = format!("n{index}");
        let barrier = format!("j{index}");
        match &fork.rule {
            BarrierRule::Gather(_) => fork
                .branches
                .iter()
                .for_each(|branch| _ = diagram.arrow(&format!("n{}", branch.end.0), barrier.clone(), None)),
            BarrierRule::Each(each) => _ = diagram.figure(&start, Shape::Fork, format!("for each {}", each.item)),
            _ => _ = diagram.figure(&start, Shape::Fork, "fork"),
        }
        for branch in fork.own_branches() {
            if self.fork(branch.entry).is_none_or(|inner| !inner.own_branches().is_empty()) {
                diagram.arrow(&start, self.shown(branch.entry), None);
            }
            if !branch.feeds.is_empty() {
                diagram.figure(&format!("n{}", branch.end.0), Shape::Join, "");
            }
        }
        let figure = diagram.figure(&barrier, Shape::Barrier, rule_in_words(fork));
        figure.detail = fork.timeout_ms.map(|ms| format!("within {ms} ms"));
        figure.step_id = Some(fork.id.clone());
        barrier
    }

    fn feeds_a_gather(&self, fork: NodeId, end: NodeId) -> bool {
        let graph = self.fork(fork).filter(|fork| matches!(fork.rule, BarrierRule::Graph));
        graph.is_some_and(|graph| graph.branches.iter().any(|branch| branch.end == end && !branch.feeds.is_empty()))
    }

    /// The figure that an arrow to this node ends at. Bookkeeping nodes have none of their own.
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
