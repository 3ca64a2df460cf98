//! Runs, workflows and dead letters as JSON.

mod families;
mod steps;
mod timeline;
mod transcript;
mod usage;
mod workers;

use chrono::{DateTime, NaiveDate, Utc};
use quorate_runtime::{RegistryEntry, Result, Runtime};
use quorate_wire::{Code, DeadLetter, Error, Response, RunId, RunSummary, WaitId, timestamp};
use serde_json::{Value, json};

pub(crate) use families::families;
pub(crate) use steps::{StepFilter, Steps};
pub use timeline::run;
pub(crate) use timeline::{happening, timeline_length};
pub use transcript::model_call;
pub use usage::{UsageReport, sums};
pub use workers::workers;

pub fn describe(error: &Error) -> String {
    let step = error.step_id.as_ref().map(|step| format!(" at {step}")).unwrap_or_default();
    format!("{}{step}: {}", error.code, error.message)
}

pub fn unknown_run(id: &RunId) -> Error {
    Error::fatal(Code::UnknownRun, format!("there is no run {id}, or it is no longer kept"))
}

pub fn unknown_letter(id: &RunId) -> Error {
    Error::fatal(
        Code::UnknownLetter,
        format!("no open dead letter has the id {id}; it may have been replayed or dropped"),
    )
}

/// A time as people give it in a filter, in milliseconds since 1970.
pub fn time(text: &str) -> std::result::Result<u64, String> {
    let exact = || DateTime::parse_from_rfc3339(text).ok().map(|time| time.to_utc());
    let day = || Some(text.parse::<NaiveDate>().ok()?.and_hms_opt(0, 0, 0)?.and_utc());
    let ago = || Utc::now().checked_sub_signed(chrono::Duration::from_std(humantime::parse_duration(text).ok()?).ok()?);
    let time = exact()
        .or_else(day)
        .or_else(ago)
        .ok_or("give a time such as 2026-01-31T09:00:00Z, 2026-01-31 (UTC), or 2h for ago")?;
    Ok(time.timestamp_millis().max(0) as u64)
}

pub fn summary(run: &RunSummary) -> Value {
    json!({
        "run_id": run.id.value,
        "workflow_id": run.workflow_id,
        "version": run.version,
        "status": run.state,
        "correlation_id": run.correlation_id,
        "started_at": timestamp(run.started_at_ms),
        "completed_at": run.ended_at_ms.map(timestamp),
        "labels": run.labels,
        "parent": run.parent.as_ref().map(RunId::to_string),
        "replay_of": run.replay_of.as_ref().map(RunId::to_string),
    })
}

pub fn workflow(entry: &RegistryEntry) -> Value {
    let versions = entry.versions.iter().map(|(version, it)| {
        let percent =
            entry.live_canary().filter(|canary| canary.version == *version).map(|canary| canary.terms.percent);
        json!({"version": version, "released": it.released, "withdrawn": it.withdrawn, "canary_percent": percent})
    });
    json!({
        "workflow_id": entry.workflow_id,
        "legacy_id": entry.legacy_id,
        "current": entry.current,
        "paused": entry.paused,
        "versions": versions.collect::<Value>(),
        "aliases": entry.aliases,
        "queues": entry.queues,
    })
}

pub fn decision(id: &WaitId, response: &Response) -> Value {
    json!({"id": id.to_string(), "decision": response.word(), "by": response.by, "at": timestamp(response.at_ms)})
}

/// With its run's input, or the message that was refused.
pub async fn letter(runtime: &Runtime, letter: &DeadLetter) -> Result<Value> {
    let mut shown = json!(letter);
    match runtime.dead_letters.refused_message(letter).await? {
        Some(message) => {
            shown["headers"] = message.headers.into_iter().collect();
            shown["body"] = String::from_utf8_lossy(&message.body).into();
        }
        None => {
            let history = runtime.journal.history(&letter.run_id()?).await?;
            shown["input"] = json!(history.as_ref().map(|history| history.admission.input.value()))
        }
    }
    Ok(shown)
}
