//! The arguments by which runs, outcomes and dead letters are chosen.

pub use quorate_gateway::views::time;
use quorate_wire::RunId;

pub fn run_id(text: &str) -> Result<RunId, String> {
    RunId::parse(text).ok_or_else(|| "an id is a UUID".to_owned())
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
