//! `hierarchical`.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU64;

use quorate_plan::{
    Action, BarrierRule, ChildWorkflow, Expr, Join, Kind, PREVIOUS, RetryPolicy, Step, WaitFor, is_name,
};

use super::Compiler;
use crate::FaultCode;
use crate::build::Build;
use crate::build::quoted;
use crate::contract::shape::Shape;
use crate::contract::syntax::{ChildWait, Pattern, Phase, SubWorkflow};
use crate::source::At;

impl SubWorkflow {
    fn is_awaited(&self) -> bool {
        self.wait_for != Some(ChildWait::None)
    }

    fn phase_rank(&self) -> usize {
        self.phase.unwrap_or(Phase::Execution) as usize
    }
}

impl Compiler<'_, '_> {
    pub(super) fn hierarchical(&mut self, pattern: &Pattern, parent: &At) {
        let children = self.list(&pattern.sub_workflows, parent, "sub_workflows");
        let at = parent.join("sub_workflows");
        let ids: Vec<String> = children.iter().map(|child| self.derive_id(&child.workflow_id)).collect();
        let input = self.keep(Expr::name(PREVIOUS));
        let input_shape = self.previous();
        let call = |this: &mut Self, index: usize| {
            this.assign(PREVIOUS, input.clone());
            this.visible.bind(PREVIOUS, input_shape.clone());
            this.call(&children[index], &ids[index], &at.join(index));
        };
        for wave in self.waves(children, &at) {
            if let [only] = wave[..] {
                call(self, only);
                continue;
            }
            let rule = Join { wait_for: WaitFor::All, abort_on_failure: true, counts_tasks: false };
            let wave_ids: Vec<_> = wave.iter().map(|index| ids[*index].clone()).collect();
            self.fork("children", BarrierRule::Join(rule), None, &wave_ids, |this, position| {
                call(this, wave[position])
            });
        }
        let awaited = || children.iter().zip(&ids).filter(|(child, _)| child.is_awaited());
        let entries: Vec<_> = awaited().map(|(child, id)| format!("{}: `{id}`", quoted(&child.workflow_id))).collect();
        let results = self.composed(&format!("{{{}}}", entries.join(", ")), &at);
        self.assign(PREVIOUS, results);
        self.visible.bind(PREVIOUS, Shape::fields(awaited().map(|(child, _)| (&child.workflow_id, Shape::Unknown))));
    }

    /// The children that start together, in order: phase by phase, and within one by depth of dependency.
    fn waves(&mut self, children: &[SubWorkflow], at: &At) -> Vec<Vec<usize>> {
        let names: Vec<String> = children.iter().map(|child| child.workflow_id.clone()).collect();
        let needs = self.dependencies(&names, children.iter().map(|child| &child.depends_on), at);
        let mut depths = vec![0; children.len()];
        let mut seen = HashSet::new();
        let mut waves = BTreeMap::<_, Vec<usize>>::new();
        for index in self.order(&names, &needs, at) {
            let child = &children[index];
            let at = at.join(index);
            if !seen.insert(&child.workflow_id) {
                let message = format!("`{}` is listed twice", child.workflow_id);
                self.report.error(&at, FaultCode::Duplicate, message, "call it once, or from two patterns");
            }
            for &needed in &needs[index] {
                let other = &children[needed];
                if other.phase_rank() > child.phase_rank() {
                    let message = format!("`{}` runs in a later phase", other.workflow_id);
                    self.report.error(
                        &at.join("depends_on"),
                        FaultCode::Cycle,
                        message,
                        "change a phase, or the dependency",
                    );
                } else if !other.is_awaited() {
                    let message = format!("`{}` is not awaited, so nothing can depend on it", other.workflow_id);
                    self.report.error(
                        &at.join("depends_on"),
                        FaultCode::InvalidValue,
                        message,
                        "give it `wait_for: completion`",
                    );
                } else if other.phase_rank() == child.phase_rank() {
                    depths[index] = depths[index].max(depths[needed] + 1);
                }
            }
            waves.entry((child.phase_rank(), depths[index])).or_default().push(index);
        }
        waves.into_values().collect()
    }

    pub(super) fn call_step(&self, id: &str, call: ChildWorkflow) -> Step {
        // A child retries its own steps. Calling it again would only find the same run.
        Step {
            retry: RetryPolicy { max_attempts: 1, ..self.retry },
            ..self.plain_step(id.to_owned(), Action::Call(call))
        }
    }

    fn call(&mut self, child: &SubWorkflow, id: &str, at: &At) {
        self.check_name(&child.workflow_id, &at.join("workflow_id"));
        if let Some(version) =
            child.version.as_ref().filter(|it| !is_name(it) && semver::VersionReq::parse(it).is_err())
        {
            let remedy = "write a version, a range such as `^1.2`, or an alias";
            self.report.error(
                &at.join("version"),
                FaultCode::InvalidValue,
                format!("`{version}` names no version"),
                remedy,
            );
        }
        self.children.push((child.workflow_id.clone(), at.join("workflow_id")));
        self.reshape(&child.with, &at.join("with"));
        let call = ChildWorkflow {
            workflow_id: child.workflow_id.clone(),
            version: child.version.clone(),
            awaited: child.is_awaited(),
            inline: None,
        };
        let step = Step { timeout_ms: child.timeout_ms.map(NonZeroU64::get), ..self.call_step(id, call) };
        self.gated(id, |this| _ = this.add(Kind::Step(step)));
        self.visible.bind(id, Shape::Unknown);
    }
}
