//! Intervals of 95% confidence, and the sign test.

use serde::Serialize;
use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, Normal, StudentsT};
use utoipa::ToSchema;

const UPPER_QUANTILE: f64 = 0.975;

/// Of 95% confidence.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// That of the share which `some` are of `all`. `None` if there are none at all.
    pub fn of_count(some: u64, all: u64) -> Option<Self> {
        (all > 0).then(|| interval_of_share(some as f64 / all as f64, all as usize))
    }
}

pub(crate) fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

/// Wilson's, for a share of so many cases.
pub(crate) fn interval_of_share(share: f64, count: usize) -> Interval {
    let z = Normal::standard().inverse_cdf(UPPER_QUANTILE);
    let count = count as f64;
    let pull = z * z / count;
    let middle = (share + pull / 2.0) / (1.0 + pull);
    let reach = z * (share * (1.0 - share) / count + pull / (4.0 * count)).sqrt() / (1.0 + pull);
    Interval { low: (middle - reach).max(0.0), high: (middle + reach).min(1.0) }
}

/// Student's. It takes two values.
pub(crate) fn interval_of_mean(values: &[f64]) -> Option<Interval> {
    let count = values.len() as f64;
    let middle = mean(values)?;
    let t = StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf(UPPER_QUANTILE);
    let variance = values.iter().map(|value| (value - middle).powi(2)).sum::<f64>() / (count - 1.0);
    let reach = t * (variance / count).sqrt();
    Some(Interval { low: middle - reach, high: middle + reach })
}

/// The chance of a split at least this uneven, were each case as likely to go one way as the other.
pub(crate) fn sign_test(one_way: usize, other_way: usize) -> f64 {
    let tosses = Binomial::new(0.5, (one_way + other_way) as u64).expect("a half is a probability");
    (2.0 * tosses.cdf(one_way.min(other_way) as u64)).min(1.0)
}

/// The expected figures are SciPy's: `binomtest`, its `proportion_ci(method="wilson")`, and `ttest_rel`'s `confidence_interval`.
#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_near(found: &[f64], wanted: &[f64]) {
        assert!(found.iter().zip(wanted).all(|(one, other)| (one - other).abs() < 1e-8), "{found:?} {wanted:?}");
    }

    #[test]
    fn the_interval_of_a_share_is_scipys() {
        for (passed, count, wanted) in [
            (8.0, 10, [0.4901624715, 0.9433178485]),
            (0.0, 5, [0.0000000000, 0.4344824648]),
            (5.0, 5, [0.5655175352, 1.0000000000]),
            (173.0, 200, [0.8107086163, 0.9055342955]),
        ] {
            let Interval { low, high } = interval_of_share(passed / count as f64, count);
            assert_near(&[low, high], &wanted);
        }
    }

    #[test]
    fn paired_differences_have_scipys_interval_and_sign_test() {
        let third = 1.0 / 3.0;
        let pairs: [(&[f64], [f64; 3]); 3] = [
            (&[1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0], [0.3538322581, 0.9795010752, 0.0078125000]),
            (&[0.0, 1.0, -1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0], [-0.2524314326, 0.6524314326, 0.6250000000]),
            (
                &[-1.0, -2.0 * third, -third, 0.0, -1.0, third, -1.0, 0.0, -third],
                [-0.8287784670, -0.0601104219, 0.1250000000],
            ),
        ];
        for (differences, wanted) in pairs {
            let Interval { low, high } = interval_of_mean(differences).unwrap();
            let count = |sign: f64| differences.iter().filter(|it| **it * sign > 0.0).count();
            assert_near(&[low, high, sign_test(count(1.0), count(-1.0))], &wanted);
        }
        assert_eq!((interval_of_mean(&[1.0]), sign_test(0, 0)), (None, 1.0));
    }
}
