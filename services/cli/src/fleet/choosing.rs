//! The arguments by which runs, outcomes and dead letters are chosen.

use chrono::{DateTime, NaiveDate, Utc};
use quorate_wire::RunId;

pub fn run_id(text: &str) -> Result<RunId, String> {
    RunId::parse(text).ok_or_else(|| "an id is a UUID".to_owned())
}

/// Milliseconds since 1970.
pub fn time(text: &str) -> Result<u64, String> {
    let exact = || DateTime::parse_from_rfc3339(text).ok().map(|time| time.to_utc());
    let day = || Some(text.parse::<NaiveDate>().ok()?.and_hms_opt(0, 0, 0)?.and_utc());
    let ago = || Utc::now().checked_sub_signed(chrono::Duration::from_std(humantime::parse_duration(text).ok()?).ok()?);
    let time = exact()
        .or_else(day)
        .or_else(ago)
        .ok_or("give a time such as 2026-01-31T09:00:00Z, 2026-01-31 (UTC), or 2h for ago")?;
    Ok(time.timestamp_millis().max(0) as u64)
}

/// What runs and dead letters are chosen by.
#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct Filter {
    #[arg(long, value_name = "WORKFLOW_ID")]
    pub workflow: Option<String>,
    /// The exact version that ran
    #[arg(long)]
    pub version: Option<String>,
    #[arg(long, value_name = "ID")]
    pub correlation_id: Option<String>,
    /// A time, a date, or how long ago, such as 2h
    #[arg(long, value_parser = time, value_name = "TIME")]
    pub since: Option<u64>,
    #[arg(long, value_parser = time, value_name = "TIME")]
    pub until: Option<u64>,
}
