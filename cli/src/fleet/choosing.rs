//! The arguments by which runs, outcomes and dead letters are chosen.

pub use quorate_gateway::views::time;
use quorate_wire::{Labels, RunId, collect_labels, parse_label};

use crate::failure::Failure;

pub fn run_id(text: &str) -> Result<RunId, String> {
    RunId::parse(text).ok_or_else(|| "an id is a UUID".to_owned())
}

#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct LabelArguments {
    /// A label that the runs have. It may be given several times
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_label)]
    label: Vec<(String, String)>,
}

pub fn tenant(text: &str) -> Result<String, String> {
    quorate_wire::check_label(quorate_wire::TENANT, text.trim()).map(|()| text.trim().to_owned())
}

pub fn labels(pairs: &[(String, String)]) -> Result<Labels, Failure> {
    collect_labels(pairs.iter().cloned()).map_err(Failure::Invalid)
}

impl LabelArguments {
    pub fn read(&self) -> Result<Labels, Failure> {
        labels(&self.label)
    }
}

/// What runs and dead letters are chosen by.
#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct Filter {
    /// Only those of this workflow
    #[arg(long, value_name = "WORKFLOW_ID")]
    pub workflow: Option<String>,
    /// The exact version that ran
    #[arg(long)]
    pub version: Option<String>,
    /// Only those with this correlation id
    #[arg(long, value_name = "ID")]
    pub correlation_id: Option<String>,
    /// A label that the runs have. It may be given several times
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_label)]
    pub label: Vec<(String, String)>,
    /// A time, a date, or how long ago, such as 2h
    #[arg(long, value_parser = time, value_name = "TIME")]
    pub since: Option<u64>,
    /// Only what came before this time. A date stands for its start
    #[arg(long, value_parser = time, value_name = "TIME")]
    pub until: Option<u64>,
}
