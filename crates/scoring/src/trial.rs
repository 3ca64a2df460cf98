//! One scored run of a case, and the sums over many.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::check::shortened;
use crate::observation::duration_of;
use crate::statistics::{interval_of_share, mean};
use crate::{Interval, Observation, Score};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Passed,
    Failed,
    /// It gave no result, or was never run. That counts against the rate, as a failure does.
    Error,
    /// No scorer failed it, and one could not tell. It is left out of the rate.
    Unscored,
}

#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    pub verdict: Verdict,
    /// Why it did not pass.
    pub faults: Vec<String>,
    /// From the past run that it repeats.
    pub differences: Vec<String>,
    pub scores: Vec<Score>,
    /// The start of it, as JSON.
    pub result: String,
    /// `None` if a model has no prices. Judges are not counted.
    pub cost: Option<f64>,
    pub tokens: u64,
    pub duration_ms: Option<u64>,
    /// `false` if an outage or the budget kept it from passing, which says nothing of its version.
    pub is_comparable: bool,
}

impl Trial {
    pub fn of(run: &Observation, scores: Vec<Score>) -> Self {
        let reasons = |passed| scores.iter().filter(|it| it.passed == passed).map(|it| it.reason.clone()).collect();
        let failures: Vec<String> = reasons(Some(false));
        let doubts: Vec<String> = reasons(None);
        let (verdict, faults) = match (failures.is_empty(), doubts.is_empty()) {
            (false, _) if !run.has_result() => (Verdict::Error, [failures, vec![run.cause()]].concat()),
            (false, _) => (Verdict::Failed, failures),
            (true, false) => (Verdict::Unscored, doubts),
            (true, true) => (Verdict::Passed, Vec::new()),
        };
        Self {
            verdict,
            faults,
            differences: run.differences.clone(),
            scores,
            result: shortened(&run.envelope["result"]),
            cost: run.cost(),
            tokens: run.tokens(),
            duration_ms: Some(duration_of(&run.envelope)),
            is_comparable: true,
        }
    }

    /// For a run that there is nothing to score of.
    pub fn error_of(run: &Observation, faults: Vec<String>) -> Self {
        Self { verdict: Verdict::Error, faults, ..Self::of(run, Vec::new()) }
    }

    pub fn not_run(reason: &str) -> Self {
        Self {
            duration_ms: None,
            is_comparable: false,
            ..Self::error_of(&Observation::default(), vec![reason.to_owned()])
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct CaseTrials {
    pub name: String,
    /// Of those that were scored.
    pub pass_rate: Option<f64>,
    pub trials: Vec<Trial>,
}

impl CaseTrials {
    pub fn new(name: String, trials: Vec<Trial>) -> Self {
        Self { name, pass_rate: pass_rate(&trials), trials }
    }

    fn is_flaky(&self) -> bool {
        self.pass_rate.is_some_and(|rate| 0.0 < rate && rate < 1.0)
    }
}

fn pass_rate<'a>(trials: impl IntoIterator<Item = &'a Trial>) -> Option<f64> {
    let scored = trials.into_iter().filter(|trial| trial.verdict != Verdict::Unscored);
    mean(&scored.map(|trial| f64::from(trial.verdict == Verdict::Passed)).collect::<Vec<_>>())
}

#[derive(Clone, Debug, Serialize)]
pub struct ScorerSummary {
    pub name: String,
    pub passed: usize,
    pub scored: usize,
    pub mean_grade: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub passed: usize,
    pub failed: usize,
    pub errors: usize,
    pub unscored: usize,
    /// `None` if nothing was scored.
    pub pass_rate: Option<f64>,
    /// It is as wide as the number of cases makes it, since repeats of one case are not independent.
    pub interval: Option<Interval>,
    /// The cases that passed only some of their repeats.
    pub flaky: Vec<String>,
    pub cost: Option<f64>,
    pub tokens: u64,
    pub median_duration_ms: Option<u64>,
    pub scorers: Vec<ScorerSummary>,
}

fn by_scorer(trials: &[&Trial]) -> Vec<ScorerSummary> {
    let mut by_name = BTreeMap::<&str, Vec<&Score>>::new();
    for score in trials.iter().flat_map(|trial| &trial.scores) {
        by_name.entry(&score.scorer).or_default().push(score);
    }
    let summary = |(name, scores): (&str, Vec<&Score>)| ScorerSummary {
        name: name.to_owned(),
        passed: scores.iter().filter(|score| score.passed == Some(true)).count(),
        scored: scores.iter().filter(|score| score.passed.is_some()).count(),
        mean_grade: mean(&scores.iter().filter_map(|score| score.grade).collect::<Vec<_>>()),
    };
    by_name.into_iter().map(summary).collect()
}

impl Summary {
    pub fn of(cases: &[CaseTrials]) -> Self {
        let trials: Vec<&Trial> = cases.iter().flat_map(|case| &case.trials).collect();
        let count = |verdict| trials.iter().filter(|trial| trial.verdict == verdict).count();
        let pass_rate = pass_rate(trials.iter().copied());
        let scored_cases = cases.iter().filter(|case| case.pass_rate.is_some()).count();
        let mut durations: Vec<u64> = trials.iter().filter_map(|trial| trial.duration_ms).collect();
        durations.sort_unstable();
        Self {
            passed: count(Verdict::Passed),
            failed: count(Verdict::Failed),
            errors: count(Verdict::Error),
            unscored: count(Verdict::Unscored),
            pass_rate,
            interval: pass_rate.map(|rate| interval_of_share(rate, scored_cases)),
            flaky: cases.iter().filter(|case| case.is_flaky()).map(|case| case.name.clone()).collect(),
            // Each is a whole number of millionths, and so is their sum.
            cost: trials.iter().map(|trial| trial.cost).sum::<Option<f64>>().map(|sum| (sum * 1e6).round() / 1e6),
            tokens: trials.iter().map(|trial| trial.tokens).sum(),
            median_duration_ms: durations.get(durations.len() / 2).copied(),
            scorers: by_scorer(&trials),
        }
    }
}
