//! Scoring a case's run. A judge or a function is run like a case of its own.

use futures::{StreamExt, TryStreamExt};
use quorate_agents::Stubs;
use quorate_formats::Source;
use quorate_plan::digest;
use quorate_scoring::{CaseTrials, Examiner, Observation, Trial};
use quorate_wire::Code;
use serde_json::Value;

use super::{OUT_OF_BUDGET, Request, Runner};
use crate::failure::{Failure, Result};
use crate::files;
use crate::local::cases::{Case, PastRun, Subject};
use crate::settings::Settings;

impl Runner {
    /// Must come before the cases are scored. With `is_fresh`, judges' verdicts are kept, and it says whether to drop earlier ones.
    pub async fn prepare_examiners(
        &mut self,
        settings: &Settings,
        cases: &[Case],
        is_fresh: Option<bool>,
    ) -> Result<()> {
        for examiner in cases.iter().flat_map(|case| &case.scorers).filter_map(|scorer| scorer.examiner()) {
            let contract = examiner.contract().to_string();
            if self.examiners.contains_key(&contract) {
                continue;
            }
            let family = files::draft(&Source::new("a scorer", &contract))?;
            let mut subject = Subject::with_real_models(settings, family)?;
            self.check_fits_budget(&subject)?;
            // A function is what people change between two scorings, and costs nothing to call again.
            if let (Examiner::Judge(_), Some(is_fresh)) = (examiner, is_fresh) {
                subject.keep_runs(is_fresh).await?;
            }
            self.examiners.insert(contract, subject);
        }
        Ok(())
    }

    /// What the past runs of a trial's cases did.
    pub async fn score_past(&self, cases: &[Case], at_once: usize) -> Result<Vec<CaseTrials>> {
        let score = async |(case, past): (&Case, &PastRun)| {
            let trial = self.score(case, &past.observe(), &format!("{}-past", case.name)).await?;
            Ok(CaseTrials::new(case.name.clone(), vec![trial]))
        };
        let pasts = cases.iter().filter_map(|case| Some((case, case.past.as_deref()?)));
        futures::stream::iter(pasts).map(score).buffered(at_once).try_collect().await
    }

    pub(super) async fn score(&self, case: &Case, run: &Observation, key: &str) -> Result<Trial> {
        if case.needs_result && !run.has_result() {
            return Ok(Trial::error_of(run, vec![run.cause()]));
        }
        let mut scores = Vec::new();
        for scorer in &case.scorers {
            let mut answer = Observation::default();
            if let Some((examiner, question)) = scorer.examiner().zip(scorer.question(run)) {
                let Some(given) = self.examine(examiner, question, key).await? else {
                    return Ok(Trial::not_run(OUT_OF_BUDGET));
                };
                answer = given;
            }
            scores.push(scorer.score(run, &answer));
        }
        Ok(Trial::of(run, scores))
    }

    /// `None` if the budget is used up.
    async fn examine(&self, examiner: &Examiner, input: Value, trial: &str) -> Result<Option<Observation>> {
        let subject = &self.examiners[&examiner.contract().to_string()];
        let key = digest(format!("{trial} {input}"));
        let request = Request {
            name: "a scorer",
            input: &input,
            stubs: &Stubs::default(),
            digest: &key,
            key: key.clone(),
            past: None,
        };
        let Some((run, _)) = Box::pin(self.take_or_run(subject, request)).await? else { return Ok(None) };
        // Every other case would go unscored too.
        let is_lasting = |error: &Value| {
            [Code::ToolNotConfigured, Code::ModelUnauthorised].iter().any(|it| error["code"] == it.to_string())
        };
        if !run.has_result() && run.errors().iter().any(is_lasting) {
            return Err(Failure::Invalid(format!("a scorer cannot be run: {}", run.cause())));
        }
        Ok(Some(run))
    }
}
