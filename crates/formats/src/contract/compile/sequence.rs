//! `sequential` and `pipeline`, and the ordering by `depends_on` that other patterns share.

use std::collections::HashMap;

use super::Compiler;
use super::tasks::TaskContext;
use crate::FaultCode;
use crate::contract::syntax::{Pattern, Task};
use crate::fault::suggest;
use crate::source::At;

impl Compiler<'_, '_> {
    pub(super) fn sequential(&mut self, pattern: &Pattern, at: &At) {
        let steps = self.list(&pattern.steps, at, "steps");
        self.sequence(steps, &at.join("steps"), TaskContext::Sequence, pattern.streaming == Some(true));
    }

    /// With `streams`, a step that maps over the result of the map before it becomes another stage of that one.
    pub(super) fn sequence(&mut self, steps: &[Task], at: &At, context: TaskContext, streams: bool) {
        let ids: Vec<String> =
            steps.iter().enumerate().map(|(index, step)| self.task_id(step, &at.join(index))).collect();
        let mut needs = self.dependencies(&ids, steps.iter().map(|step| &step.depends_on), at);
        for index in (1..steps.len()).filter(|index| steps[*index].depends_on.is_none()) {
            needs[index].push(index - 1);
        }
        let is_next_stage = |before: &usize, after: &usize| {
            let source = steps[*after]
                .for_each
                .as_deref()
                .filter(|_| steps[*before].for_each.is_some() && steps[*after].when.is_none());
            streams && source.is_some_and(|source| [&*ids[*before], quorate_plan::PREVIOUS].contains(&source.trim()))
        };
        let order = self.order(&ids, &needs, at);
        let mut parts = Vec::new();
        for group in order.chunk_by(is_next_stage) {
            let first = group[0];
            let last = group[group.len() - 1];
            let start = self.nodes.len();
            if first == last {
                self.task(&steps[first], &ids[first], &at.join(first), context, &None);
            } else {
                let stages: Vec<_> =
                    group.iter().map(|index| (&steps[*index], &*ids[*index], at.join(index))).collect();
                self.guarded(&steps[first], &ids[last], &at.join(first), context, |this| this.stages(&stages, context));
            }
            let after = parts.len().checked_sub(1).into_iter().collect();
            parts.push(super::advice::Part {
                id: &ids[last],
                at: at.join(first),
                nodes: start..self.nodes.len(),
                after,
                is_race: false,
            });
        }
        if streams && parts.len() == steps.len() {
            let remedy = "give a later step `for_each: previous`, or remove `streaming`";
            self.report.unfit_for_release(
                at,
                FaultCode::NoEffect,
                "no map follows another, so nothing streams",
                remedy,
            );
        }
        self.advise(&parts, context);
    }

    /// For each item, the places of the items that it depends on.
    pub(super) fn dependencies<'d>(
        &mut self,
        ids: &[String],
        declared: impl Iterator<Item = &'d Option<Vec<String>>>,
        at: &At,
    ) -> Vec<Vec<usize>> {
        let contexts: HashMap<&String, usize> = ids.iter().zip(0..).collect();
        let mut all = Vec::new();
        for (index, names) in declared.enumerate() {
            let mut needs = Vec::new();
            for (position, name) in names.iter().flatten().enumerate() {
                needs.extend(contexts.get(name));
                // A step of an outer pattern that came earlier has ended already.
                if !contexts.contains_key(name) && self.visible.get(name).is_none() {
                    let at = at.join(index).join("depends_on").join(position);
                    let remedy = suggest(name, ids.iter().map(String::as_str));
                    self.report.error(
                        &at,
                        FaultCode::UnknownStep,
                        format!("there is no `{name}` to depend on"),
                        remedy,
                    );
                }
            }
            all.push(needs);
        }
        all
    }

    /// The written order, changed only as far as the dependencies demand. Items in a cycle come last.
    pub(super) fn order(&mut self, ids: &[String], needs: &[Vec<usize>], at: &At) -> Vec<usize> {
        let (order, cycle) = crate::build::in_order(needs);
        if let Some(cycle) = cycle {
            let names: Vec<&str> = cycle.iter().map(|index| ids[*index].as_str()).collect();
            let remedy = "remove one dependency; in a sequence, a step without `depends_on` waits for the one above it";
            let message = format!("these wait for each other: {}", names.join(" -> "));
            self.report.error(&at.join(cycle[0]).join("depends_on"), FaultCode::Cycle, message, remedy);
        }
        order
    }
}
