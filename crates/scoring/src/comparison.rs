//! Whether one version does better than another on the same cases.

use serde::Serialize;

use crate::statistics::{interval_of_mean, mean, sign_test};
use crate::{CaseTrials, Interval};

/// With fewer, nothing is called better or worse.
pub const FEWEST_CASES: usize = 10;
const SIGNIFICANCE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Conclusion {
    Better,
    Worse,
    Inconclusive,
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub conclusion: Conclusion,
    /// Those that both were run on and have a score for.
    pub cases: usize,
    /// The mean of the candidate's rate less the baseline's, case by case.
    pub difference: Option<f64>,
    pub interval: Option<Interval>,
    /// Of the sign test on the cases that changed.
    pub p_value: f64,
    pub improved: Vec<String>,
    pub regressed: Vec<String>,
}

fn rate_to_compare(case: &CaseTrials) -> Option<f64> {
    case.pass_rate.filter(|_| case.trials.iter().all(|trial| trial.is_comparable))
}

impl Comparison {
    /// Both have the same cases, in the same order.
    pub fn of(candidate: &[CaseTrials], baseline: &[CaseTrials]) -> Self {
        let change = |(new, old): (&CaseTrials, &CaseTrials)| {
            Some((new.name.clone(), rate_to_compare(new)? - rate_to_compare(old)?))
        };
        let (names, changes): (Vec<String>, Vec<f64>) = candidate.iter().zip(baseline).filter_map(change).unzip();
        let moved = |sign: f64| -> Vec<String> {
            names
                .iter()
                .zip(&changes)
                .filter(|(_, change)| **change * sign > 0.0)
                .map(|(name, _)| name.clone())
                .collect()
        };
        let improved = moved(1.0);
        let regressed = moved(-1.0);
        let interval = interval_of_mean(&changes);
        // Student's interval is too narrow where only a few cases have changed, and the sign test is exact there.
        let p_value = sign_test(improved.len(), regressed.len());
        let conclusion = match interval.filter(|_| changes.len() >= FEWEST_CASES && p_value < SIGNIFICANCE) {
            Some(interval) if interval.low > 0.0 => Conclusion::Better,
            Some(interval) if interval.high < 0.0 => Conclusion::Worse,
            _ => Conclusion::Inconclusive,
        };
        Self { conclusion, cases: changes.len(), difference: mean(&changes), interval, p_value, improved, regressed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Observation, Trial, Verdict};

    fn cases(marks: &str) -> Vec<CaseTrials> {
        let trial = |mark| match mark {
            '+' => Trial::of(&Observation::default(), Vec::new()),
            '?' => Trial { verdict: Verdict::Unscored, ..Trial::of(&Observation::default(), Vec::new()) },
            '_' => Trial::not_run("the budget"),
            _ => Trial::error_of(&Observation::default(), Vec::new()),
        };
        marks.chars().map(|mark| CaseTrials::new(String::new(), vec![trial(mark)])).collect()
    }

    #[test]
    fn it_takes_enough_cases_and_enough_that_changed() {
        use Conclusion::*;
        for (candidate, baseline, wanted) in [
            ("+++++++++", "---------", Inconclusive),
            ("++++++++++", "----------", Better),
            ("----------", "++++++++++", Worse),
            ("++++++++++", "-----+++++", Inconclusive),
            ("++++++++++", "------++++", Better),
            ("+++++++++?", "----------", Inconclusive),
            ("++++++++++", "__________", Inconclusive),
        ] {
            assert_eq!(
                Comparison::of(&cases(candidate), &cases(baseline)).conclusion,
                wanted,
                "{candidate} {baseline}"
            );
        }
    }
}
