//! `scoring`: the scorers become a contract of their own, which is compiled like any other.

use quorate_plan::{Action, Kind, Plan, Scoring, Transform};
use quorate_scoring::{Scorer, Scorers};
use serde_json::{Value, json};

use super::Compiler;
use crate::source::At;
use crate::{FaultCode, Severity, Source, Strictness, read_contract};

impl Compiler<'_, '_> {
    pub(super) fn scoring(&mut self, scored: &Plan) -> Option<Scoring> {
        let written = self.contract.scoring.as_ref()?;
        let at = At::default().join("scoring");
        let sample_rate = self.report.require(&written.sample_rate, &at, "sample_rate").copied();
        if sample_rate.is_some_and(|rate| !(0.0..=1.0).contains(&rate)) {
            let message = "the rate is no share of the runs";
            self.report.error(&at.join("sample_rate"), FaultCode::InvalidValue, message, "use 0 to 1, such as 0.1");
        }
        let listed = self.list(&written.scorers, &at, "scorers");
        let at = at.join("scorers");
        let scorers = match Scorers::read(listed) {
            Ok(scorers) => scorers,
            Err((index, fault)) => {
                self.report.error(&at.join(index), FaultCode::InvalidValue, fault, "see docs/evaluations.md#scorers");
                return None;
            }
        };
        for (index, scorer) in scorers.iter().enumerate() {
            self.check_scorer(scorer, scored, &at.join(index));
        }
        let plan = self.scoring_plan(&scorers, listed, scored, &at)?;
        Some(Scoring { sample_rate: sample_rate?, scorers: listed.to_vec(), plan: Box::new(plan) })
    }

    fn check_scorer(&mut self, scorer: &Scorer, scored: &Plan, at: &At) {
        let steps = || scored.own_steps().map(|step| step.id.as_str());
        if let Some(id) = scorer.step_id().filter(|id| !steps().any(|step| step == *id)) {
            let remedy = crate::fault::suggest(id, steps());
            self.report.error(&at.join("step"), FaultCode::InvalidValue, format!("there is no step `{id}`"), remedy);
        }
        for tool in scorer.tools() {
            self.check_tool_is_declared(tool, &at.join("tools"));
        }
    }

    fn scoring_plan(&mut self, scorers: &Scorers, listed: &[Value], scored: &Plan, at: &At) -> Option<Plan> {
        let functions = || scorers.iter().filter_map(|scorer| scorer.examiner()?.function()).collect();
        let mut contract = scorers.contract();
        // Under the workflow's own id, its steps get the queue that its workers serve.
        contract["workflow_id"] = json!(scored.workflow.id);
        contract["version"] = json!(scored.workflow.version);
        contract["security_scope"] = scored.security_scope.as_ref().map_or_else(functions, |scope| json!(scope));
        contract["transcripts"] = json!(!scored.omits_transcripts);
        let reading = read_contract(&Source::new("scoring", contract.to_string()), Strictness::Draft);
        // A fault of the workflow's id is told already.
        let faults = reading.faults.into_iter().filter(|_| quorate_plan::is_name(&scored.workflow.id));
        for fault in faults.filter(|fault| fault.severity == Severity::Error) {
            self.report.error(at, fault.code, fault.message, fault.remedy);
        }
        let mut plan = reading.plan?;
        plan.workflow.id = format!("{:.120}-scoring", scored.workflow.id);
        for node in &mut plan.nodes {
            if let Kind::Step(step) = &mut node.kind
                && step.id == Scorers::LAST_STEP
            {
                step.action = Action::Transform(Box::new(Transform::Score(listed.to_vec())));
            }
        }
        Some(plan)
    }
}
