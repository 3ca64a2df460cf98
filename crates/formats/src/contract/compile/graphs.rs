//! `graph`: steps that each start as soon as their own predecessors allow.

use std::collections::BTreeSet;
use std::num::{NonZeroU32, NonZeroU64};

use quorate_plan::{BarrierRule, Branch, Fork, Kind, Needs, NodeId, PREVIOUS};

use super::Compiler;
use super::advice::Part;
use super::tasks::TaskContext;
use crate::FaultCode;
use crate::build::Build;
use crate::contract::shape::Shape;
use crate::contract::syntax::{JoinRule, JoinWord, Pattern, Task};
use crate::source::At;

const MAX_STEPS: u64 = 1_000;

/// A step that has been compiled.
struct Vertex {
    ancestors: BTreeSet<usize>,
    bound: Vec<(String, Shape)>,
    output: Shape,
    may_be_skipped: bool,
    /// The steps whose `when` must hold for it to run.
    conditions: BTreeSet<usize>,
}

/// The conditions that a step takes over from its predecessors.
fn inherited_conditions(step: &Task, sources: &[&Vertex]) -> BTreeSet<usize> {
    let each = sources.iter().map(|source| source.conditions.clone());
    let inherited = match needs_of(step) {
        _ if step.expected_predecessors.is_some() => None,
        Needs::All => each.reduce(|all, more| &all | &more),
        _ => each.reduce(|all, more| &all & &more),
    };
    inherited.unwrap_or_default()
}

/// Whether two of them lie on different routes, so that each can be skipped while the other runs.
fn are_on_different_routes(sources: &[&Vertex]) -> bool {
    let mut routes: Vec<_> = sources.iter().map(|source| &source.conditions).collect();
    routes.sort_by_key(|conditions| conditions.len());
    routes.windows(2).any(|pair| !pair[0].is_subset(pair[1]))
}

fn needs_of(step: &Task) -> Needs {
    match &step.join {
        None | Some(JoinRule::Word(JoinWord::All)) => Needs::All,
        Some(JoinRule::Word(JoinWord::Any)) => Needs::AtLeast(1),
        Some(JoinRule::Word(JoinWord::Available)) => Needs::Available,
        Some(JoinRule::Quorum(it)) => Needs::AtLeast(it.quorum.get()),
    }
}

impl Compiler<'_, '_> {
    pub(super) fn graph(&mut self, pattern: &Pattern, parent: &At) {
        let steps = self.list(&pattern.steps, parent, "steps");
        let at = parent.join("steps");
        if !self.at_most(Some(steps.len() as u64), MAX_STEPS, parent, "steps") {
            return;
        }
        let ids: Vec<String> =
            steps.iter().enumerate().map(|(index, step)| self.task_id(step, &at.join(index))).collect();
        let declared = self.dependencies(&ids, steps.iter().map(|step| &step.depends_on), &at);
        let order = self.order(&ids, &declared, &at);
        // From here on a step is known by its place in that order. In a cycle, edges that lead back are left out.
        let sources_of =
            |context: usize| (0..context).filter(|source| declared[order[context]].contains(&order[*source])).collect();
        let sources: Vec<Vec<usize>> = (0..order.len()).map(sources_of).collect();
        let dispensable = (0..order.len()).filter(|context| needs_of(&steps[order[*context]]) != Needs::All);
        let mut dispensable: BTreeSet<usize> = dispensable.flat_map(|context| sources[context].clone()).collect();
        for context in (0..order.len()).rev() {
            if dispensable.contains(&context) {
                dispensable.extend(&sources[context]);
            }
        }

        let graph_id = self.derive_id(&format!("graph-of-{}", ids.first().map_or("none", String::as_str)));
        let graph = self.add_last(Kind::Loop);
        let outside = self.visible.clone();
        let mut branches = Vec::<Branch>::new();
        let mut vertices = Vec::<Vertex>::new();
        let mut parts = Vec::new();
        for (context, (&index, sources)) in order.iter().zip(&sources).enumerate() {
            let step = &steps[index];
            let id = &ids[index];
            let at = at.join(index);
            let entry = self.next_id();
            let ancestors: BTreeSet<usize> =
                sources.iter().flat_map(|it| vertices[*it].ancestors.iter().chain([it])).copied().collect();
            let needs = self.gather(step, id, &at, graph, sources, &mut branches);
            let input = match &sources[..] {
                [] => self.previous(),
                [only] => vertices[*only].output.clone(),
                _ if needs == Needs::AtLeast(1) => Shape::Unknown,
                many => Shape::fields(many.iter().map(|it| (&branches[*it].id, vertices[*it].output.or_null()))),
            };
            self.reveal(ancestors.iter().flat_map(|it| vertices[*it].bound.clone()).collect(), input);
            let follows_a_skip =
                sources.iter().any(|it| vertices[*it].may_be_skipped) && step.expected_predecessors.is_none();
            let predecessors: Vec<&Vertex> = sources.iter().map(|it| &vertices[*it]).collect();
            let with_when = sources.iter().filter(|it| steps[order[**it]].when.is_some()).count();
            let routes_meet = with_when > 1 || are_on_different_routes(&predecessors);
            if routes_meet && step.join.is_none() && step.expected_predecessors.is_none() {
                let message = format!("routes meet at `{id}`, which would be skipped whenever one of them is");
                let remedy = "write `join: available` if they are alternatives, or else `join: all`";
                self.report.error(&at.join("join"), FaultCode::MissingKey, message, remedy);
            }
            let mut conditions = inherited_conditions(step, &predecessors);
            if step.when.is_some() {
                conditions.insert(context);
            }
            let start = self.nodes.len();
            let mut output = Shape::Unknown;
            let bound = self.apart(|this| {
                this.skippable(follows_a_skip || dispensable.contains(&context), |this| {
                    this.task(step, id, &at, TaskContext::Graph, &None)
                });
                output = this.visible.get(id).unwrap_or_default();
            });
            self.visible = outside.clone();
            parts.push(Part {
                id,
                at,
                nodes: start..self.nodes.len(),
                after: sources.clone(),
                is_race: needs != Needs::All || step.expected_predecessors.is_some(),
            });
            branches.push(Branch {
                id: id.clone(),
                entry,
                end: self.add_last(Kind::Arrive { fork: graph }),
                feeds: Vec::new(),
            });
            let may_be_skipped = follows_a_skip || step.when.is_some();
            vertices.push(Vertex { ancestors, bound, output, may_be_skipped, conditions });
        }
        self.advise(&parts, TaskContext::Graph);

        let sinks = branches.iter().zip(&vertices).filter(|(branch, _)| branch.feeds.is_empty());
        let mut sinks: Vec<_> = sinks.map(|(branch, vertex)| (branch.id.clone(), vertex.output.or_null())).collect();
        let result = if sinks.len() == 1 { sinks.remove(0).1 } else { Shape::fields(sinks) };
        let timeout_ms = pattern.timeout_ms.map(NonZeroU64::get);
        self.nodes[graph.0 as usize].kind =
            Kind::Fork(Fork { id: graph_id, branches, rule: BarrierRule::Graph, timeout_ms });
        self.open_ends.push(graph);
        self.reveal(
            vertices.into_iter().flat_map(|vertex| vertex.bound).filter(|it| it.0 != PREVIOUS).collect(),
            result,
        );
    }

    /// Adds the barrier at which a step waits for its predecessors, if it has any.
    fn gather(
        &mut self,
        step: &Task,
        id: &str,
        at: &At,
        graph: NodeId,
        sources: &[usize],
        branches: &mut [Branch],
    ) -> Needs {
        let needs = needs_of(step);
        let expected = step.expected_predecessors.map(NonZeroU32::get);
        let count = sources.len() as u32;
        let mut refuse =
            |key, code, message: String| self.report.error(&at.join(key), code, message, "change it, or `depends_on`");
        match needs {
            _ if step.join.is_some() && count < 2 => {
                refuse("join", FaultCode::NoEffect, "a join needs two predecessors in its graph".to_owned())
            }
            Needs::AtLeast(needed) if needed > count => {
                refuse("join", FaultCode::UnreachableQuorum, format!("it needs {needed} predecessors, and has {count}"))
            }
            _ => {}
        }
        match (expected, needs) {
            (Some(_), Needs::AtLeast(_)) => refuse(
                "expected_predecessors",
                FaultCode::NoEffect,
                "this join goes on before all have ended".to_owned(),
            ),
            (Some(expected), _) if expected > count || (needs == Needs::All && expected < count) => refuse(
                "expected_predecessors",
                FaultCode::InvalidValue,
                format!("it expects {expected} predecessors, and has {count}"),
            ),
            _ => {}
        }
        let id = self.derive_id(&format!("before-{id}"));
        self.add_gather(id, graph, sources, (needs, expected), branches);
        needs
    }
}
