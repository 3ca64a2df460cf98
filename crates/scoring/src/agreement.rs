//! How well a scorer agrees with people's reviews of the same runs.

use serde::Serialize;
use utoipa::ToSchema;

use crate::Interval;

/// The runs that both have judged, by the scorer's verdict and then the reviewer's.
#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct Verdicts {
    pub passed_and_good: u64,
    pub passed_but_bad: u64,
    pub failed_but_good: u64,
    pub failed_and_bad: u64,
}

/// Of a scorer with the reviews of the same runs.
#[derive(Debug, Serialize, ToSchema)]
pub struct Agreement {
    pub runs: u64,
    pub rate: f64,
    pub interval: Interval,
    /// Cohen's: 1 if they always agree, and 0 if only as often as by chance. Null if neither has ever said otherwise.
    pub kappa: Option<f64>,
    #[serde(flatten)]
    #[schema(inline)]
    pub verdicts: Verdicts,
}

impl Verdicts {
    /// `None` if there is no such run.
    pub fn agreement(self) -> Option<Agreement> {
        let Self { passed_and_good, passed_but_bad, failed_but_good, failed_and_bad } = self;
        let runs = passed_and_good + passed_but_bad + failed_but_good + failed_and_bad;
        let agreed = passed_and_good + failed_and_bad;
        let interval = Interval::of_count(agreed, runs)?;
        let share = |count: u64| count as f64 / runs as f64;
        let passed = share(passed_and_good + passed_but_bad);
        let good = share(passed_and_good + failed_but_good);
        let by_chance = passed * good + (1.0 - passed) * (1.0 - good);
        let kappa = (by_chance < 1.0).then(|| (share(agreed) - by_chance) / (1.0 - by_chance));
        Some(Agreement { runs, rate: share(agreed), interval, kappa, verdicts: self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agreement([passed_and_good, passed_but_bad, failed_but_good, failed_and_bad]: [u64; 4]) -> Option<Agreement> {
        Verdicts { passed_and_good, passed_but_bad, failed_but_good, failed_and_bad }.agreement()
    }

    #[test]
    fn a_judge_that_passes_everything_agrees_only_by_chance() {
        let lenient = agreement([90, 10, 0, 0]).unwrap();
        assert_eq!((lenient.rate, lenient.kappa), (0.9, Some(0.0)));
        assert!((agreement([20, 5, 10, 15]).unwrap().kappa.unwrap() - 0.4).abs() < 1e-12);
        assert_eq!(agreement([7, 0, 0, 0]).unwrap().kappa, None);
        assert!(agreement([0; 4]).is_none());
    }
}
