//! Anchors: steps that every successful run passes, and that no planner can reach.

use quorate_plan::{Plan, Step};

use super::Compiler;
use crate::FaultCode;
use crate::source::At;

impl Compiler<'_, '_> {
    /// Compiles a part that, if `is_so`, a run can succeed without.
    pub(super) fn skippable(&mut self, is_so: bool, part: impl FnOnce(&mut Self)) {
        let outside = self.is_skippable;
        self.is_skippable |= is_so;
        part(self);
        self.is_skippable = outside;
    }

    pub(super) fn check_anchor(&mut self, step: &Step, at: &At) {
        if step.is_anchor && self.is_skippable {
            let remedy = "move it out from behind any `when`, branch, map, vote, or join that gets over a failure";
            self.report.error(
                &at.join("anchor"),
                FaultCode::AnchorBypassed,
                "a run can succeed without this anchor",
                remedy,
            );
        }
    }

    pub(super) fn check_anchors_are_not_offered(&mut self, plan: &Plan) {
        for anchor in plan.steps().filter(|step| step.is_anchor) {
            let is_its_tool = |name: &String| anchor.tools().iter().any(|tool| tool.name == *name);
            for (rules, at) in &self.offers {
                let roles = rules.roles.iter().filter(|it| anchor.agent().is_some_and(|agent| agent.role == it.name));
                for offer in roles.chain(rules.tools.iter().filter(|it| is_its_tool(&it.name))) {
                    let message =
                        format!("a planner could use `{}` in place of the anchor `{}`", offer.name, anchor.id);
                    self.report.error(at, FaultCode::AnchorBypassed, message, "take it out of `roles` or `tools`");
                }
            }
        }
    }
}
