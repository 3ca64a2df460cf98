//! A canary's terms as people write them, and its standing as they are shown it.

use quorate_flow::canary::{Limits, Standing, Tally};
use quorate_runtime::{CanaryTerms, RegistryEntry, Runtime};
use quorate_wire::{from_millionths, timestamp, to_millionths};
use serde::Serialize;
use utoipa::ToSchema;

use super::{ApiError, Result};

/// Such as `failures,score,cost=0.05,time=30s`.
fn limits(text: &str) -> Option<Limits> {
    let mut limits = Limits::default();
    for limit in text.split(',') {
        let (name, value) = limit.split_once('=').unwrap_or((limit, ""));
        match (name.trim(), value.trim()) {
            ("failures", "") => limits.failures = true,
            ("score", "") => limits.score = true,
            ("cost", amount) => {
                let amount = amount.parse().ok().filter(|amount: &f64| (1e-6..1e9).contains(amount))?;
                limits.cost = Some(to_millionths(amount));
            }
            ("time", time) => {
                limits.time_ms = Some(u32::try_from(humantime::parse_duration(time).ok()?.as_millis()).ok()?.into())
            }
            _ => return None,
        }
    }
    Some(limits)
}

pub fn terms(percent: Option<u8>, withdraw_on: Option<&str>) -> Result<Option<CanaryTerms>> {
    let unreadable = || ApiError::invalid("a canary's limits are one or more of `failures,score,cost=0.05,time=30s`");
    match (percent, withdraw_on.map(|text| limits(text).ok_or_else(unreadable)).transpose()?) {
        (None, None) => Ok(None),
        (Some(percent @ 1..=99), limits) => Ok(Some(CanaryTerms { percent, limits: limits.unwrap_or_default() })),
        _ => Err(ApiError::invalid("a canary gets 1 to 99 per cent of the runs")),
    }
}

#[derive(Serialize, ToSchema)]
pub struct Canary {
    version: String,
    percent: u8,
    since: String,
    withdraw_on: CanaryLimits,
    withdrawn_because: Option<String>,
    canary: CanaryTally,
    current: CanaryTally,
}

#[derive(Serialize, ToSchema)]
struct CanaryLimits {
    failures: bool,
    score: bool,
    cost: Option<f64>,
    time_ms: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct CanaryTally {
    runs: u64,
    ended: u64,
    failed: u64,
    scored: u64,
    failed_a_scorer: u64,
    over_cost: Option<u64>,
    over_time: Option<u64>,
    mean_cost: Option<f64>,
    mean_duration_ms: Option<u64>,
}

impl CanaryTally {
    fn of(tally: Tally, limits: Limits) -> Self {
        Self {
            runs: tally.runs,
            ended: tally.ended,
            failed: tally.failed,
            scored: tally.scored,
            failed_a_scorer: tally.failed_a_scorer,
            over_cost: limits.cost.map(|_| tally.over_cost),
            over_time: limits.time_ms.map(|_| tally.over_time),
            mean_cost: tally.total_cost.checked_div(tally.ended).map(from_millionths),
            mean_duration_ms: tally.total_time_ms.checked_div(tally.ended),
        }
    }
}

pub async fn shown(runtime: &Runtime, entry: &RegistryEntry) -> Result<Option<Canary>> {
    let Some(canary) = &entry.canary else { return Ok(None) };
    let stored: Standing = runtime.state.read(&entry.standing_name()).await?;
    let standing = Some(stored).filter(|it| it.since_ms == canary.since_ms).unwrap_or_default();
    let CanaryTerms { percent, limits } = canary.terms;
    let Limits { failures, score, cost, time_ms } = limits;
    Ok(Some(Canary {
        version: canary.version.to_string(),
        percent,
        since: timestamp(canary.since_ms),
        withdraw_on: CanaryLimits { failures, score, cost: cost.map(from_millionths), time_ms },
        withdrawn_because: canary.withdrawal.as_ref().map(|withdrawal| withdrawal.reason.clone()),
        canary: CanaryTally::of(standing.canary, limits),
        current: CanaryTally::of(standing.current, limits),
    }))
}
