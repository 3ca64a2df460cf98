//! Runs, steps and usage as the API shows them.

mod families;
mod steps;
mod timeline;
mod transcript;
mod usage;
mod workers;

use chrono::{DateTime, NaiveDate, Utc};
use quorate_wire::{Code, Error, Labels, RunId, RunSummary, Status, schema_of_words, timestamp};
use serde::Serialize;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

pub(crate) use families::families;
pub(crate) use steps::{RunSteps, ShownStep, StepDetail, StepFilter, Steps};
pub(crate) use timeline::{ShownRun, StepState, happening, run, timeline_length};
pub use transcript::{ShownCall, model_call};
pub(crate) use usage::{ShownReport, UsageReport};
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

/// How a run has ended, or that it has not.
pub(crate) struct State;

impl State {
    pub fn names() -> Vec<&'static str> {
        ["open", "lost"].into_iter().chain(Status::ALL.map(Status::name)).collect()
    }
}

impl PartialSchema for State {
    fn schema() -> RefOr<Schema> {
        schema_of_words(Self::names())
    }
}

impl ToSchema for State {}

#[derive(Serialize, ToSchema)]
#[schema(as = RunSummary)]
pub(crate) struct ListedRun {
    run_id: String,
    workflow_id: String,
    version: String,
    #[schema(value_type = State)]
    status: String,
    correlation_id: String,
    started_at: String,
    completed_at: Option<String>,
    #[schema(value_type = BTreeMap<String, String>)]
    labels: Labels,
    parent: Option<String>,
    replay_of: Option<String>,
}

impl ListedRun {
    pub fn of(run: RunSummary) -> Self {
        Self {
            run_id: run.id.value,
            workflow_id: run.workflow_id,
            version: run.version,
            status: run.state,
            correlation_id: run.correlation_id,
            started_at: timestamp(run.started_at_ms),
            completed_at: run.ended_at_ms.map(timestamp),
            labels: run.labels,
            parent: run.parent.map(|id| id.value),
            replay_of: run.replay_of.map(|id| id.value),
        }
    }
}
