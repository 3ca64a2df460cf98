//! Which runs a canary gets, and when it is worse than the current version.

use quorate_plan::digest;
use serde::{Deserialize, Serialize};

/// The label of every run that was drawn for either version. Only those are compared.
pub const LABEL: &str = "canary-test";
/// The chance that a canary which is no worse is ever withdrawn, however often it is judged.
const FALSE_ALARMS: f64 = 0.02;
/// How many times as often a canary's runs may be going wrong. The test is a mixture of these.
const RATIOS: [f64; 6] = [1.25, 1.5, 2.0, 3.0, 10.0, 100.0];

/// What counts as going wrong. With none, only a person withdraws the canary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub failures: bool,
    /// A scorer of the contract fails the run.
    #[serde(default)]
    pub score: bool,
    /// Of one run, in millionths.
    pub cost: Option<u64>,
    pub time_ms: Option<u64>,
}

/// Of the runs that one version has drawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub runs: u64,
    pub ended: u64,
    pub failed: u64,
    #[serde(default)]
    pub scored: u64,
    #[serde(default)]
    pub failed_a_scorer: u64,
    pub over_cost: u64,
    /// Open runs count as soon as they are late.
    pub over_time: u64,
    /// Of the runs that have ended. The cost is in millionths.
    pub total_cost: u64,
    pub total_time_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// When the canary began that it is of.
    pub since_ms: u64,
    pub canary: Tally,
    pub current: Tally,
}

/// `key` is a run's id, or its conversation's. A higher share keeps all that a lower one drew.
pub fn is_drawn(canary_name: &str, key: &str, percent: u8) -> bool {
    let hash = digest(format!("{canary_name} {key}"));
    u64::from_str_radix(&hash[..12], 16).is_ok_and(|number| number % 100 < u64::from(percent))
}

/// If the versions are alike, a run that goes wrong is the canary's with the chance `share`. This likelihood ratio against that is a
/// martingale, so by Ville's inequality it ever reaches `x` with a chance of at most `1 / x`.
fn evidence(share: f64, of_canary: u64, of_current: u64) -> f64 {
    let at_ratio = |ratio: f64| {
        let scale = ratio * share + 1.0 - share;
        (of_canary as f64 * (ratio / scale).ln() - of_current as f64 * scale.ln()).exp()
    };
    RATIOS.map(at_ratio).iter().sum::<f64>() / RATIOS.len() as f64
}

impl Standing {
    /// Why the canary is to be withdrawn, if it is.
    pub fn verdict(&self, percent: u8, limits: Limits) -> Option<String> {
        let Self { canary, current, .. } = self;
        let kinds = [
            (limits.failures, "failed", canary.failed, current.failed),
            (limits.score, "failed a scorer", canary.failed_a_scorer, current.failed_a_scorer),
            (limits.cost.is_some(), "cost more than the limit", canary.over_cost, current.over_cost),
            (limits.time_ms.is_some(), "took longer than the limit", canary.over_time, current.over_time),
        ];
        let watched: Vec<_> = kinds.into_iter().filter(|(is_watched, ..)| *is_watched).collect();
        let threshold = watched.len() as f64 / FALSE_ALARMS;
        let share = f64::from(percent) / 100.0;
        let (_, what, own, other) =
            watched.into_iter().find(|(.., own, other)| evidence(share, *own, *other) >= threshold)?;
        Some(format!(
            "{own} of its {} runs {what}, against {other} of the current version's {}",
            canary.runs, current.runs
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The current version fails 5 runs in 100. The canary has a fifth of 2,000, and is judged after every one.
    fn withdrawals_in_100(canary_fails_in_100: u8) -> usize {
        let is_withdrawn = |seed: &u32| {
            let mut standing = Standing::default();
            (0..2000).any(|run| {
                let key = format!("{seed} {run}");
                let is_canary = is_drawn("w@2", &key, 20);
                let has_failed = is_drawn("luck", &key, if is_canary { canary_fails_in_100 } else { 5 });
                let tally = if is_canary { &mut standing.canary } else { &mut standing.current };
                tally.failed += u64::from(has_failed);
                standing.verdict(20, Limits { failures: true, ..Limits::default() }).is_some()
            })
        };
        (0..100).filter(is_withdrawn).count()
    }

    #[test]
    fn a_worse_canary_is_withdrawn_and_an_equal_one_stays() {
        let [worse, equal] = [15, 5].map(withdrawals_in_100);
        println!("withdrawn: {worse} of the worse, {equal} of the equal");
        assert!(worse >= 95 && equal <= 5);
    }

    #[test]
    fn only_what_has_a_limit_counts() {
        let standing = Standing { canary: Tally { runs: 9, over_time: 9, ..Tally::default() }, ..Standing::default() };
        assert_eq!(standing.verdict(20, Limits { failures: true, ..Limits::default() }), None);
        let reason = standing.verdict(20, Limits { time_ms: Some(1), ..Limits::default() }).unwrap();
        assert!(reason.starts_with("9 of its 9 runs took longer"));
    }
}
