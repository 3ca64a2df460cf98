//! A canary's terms as people write them, and its standing as they are shown it.

use quorate_flow::canary::{Limits, Standing, Tally};
use quorate_runtime::{CanaryTerms, RegistryEntry, Runtime};
use quorate_wire::{from_millionths, timestamp, to_millionths};
use serde_json::{Value, json};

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

fn shown_tally(tally: Tally, limits: Limits) -> Value {
    json!({
        "runs": tally.runs,
        "ended": tally.ended,
        "failed": tally.failed,
        "scored": tally.scored,
        "failed_a_scorer": tally.failed_a_scorer,
        "over_cost": limits.cost.map(|_| tally.over_cost),
        "over_time": limits.time_ms.map(|_| tally.over_time),
        "mean_cost": tally.total_cost.checked_div(tally.ended).map(from_millionths),
        "mean_duration_ms": tally.total_time_ms.checked_div(tally.ended),
    })
}

/// Null if the workflow has none.
pub async fn shown(runtime: &Runtime, entry: &RegistryEntry) -> Result<Value> {
    let Some(canary) = &entry.canary else { return Ok(Value::Null) };
    let stored: Standing = runtime.state.read(&entry.standing_name()).await?;
    let standing = Some(stored).filter(|it| it.since_ms == canary.since_ms).unwrap_or_default();
    let CanaryTerms { percent, limits } = canary.terms;
    Ok(json!({
        "version": canary.version,
        "percent": percent,
        "since": timestamp(canary.since_ms),
        "withdraw_on": {
            "failures": limits.failures,
            "score": limits.score,
            "cost": limits.cost.map(from_millionths),
            "time_ms": limits.time_ms,
        },
        "withdrawn_because": canary.withdrawal.as_ref().map(|withdrawal| &withdrawal.reason),
        "canary": shown_tally(standing.canary, limits),
        "current": shown_tally(standing.current, limits),
    }))
}
