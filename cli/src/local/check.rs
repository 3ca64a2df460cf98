//! `quorate validate`, `graph` and `schema`.

use std::path::PathBuf;
use std::process::ExitCode;

use quorate_formats::{Severity, Strictness, contract_schema};
use serde_json::json;

use crate::failure::{INVALID, Result};
use crate::output::{counted, note, print, say};
use crate::{Context, files};

#[derive(clap::Args)]
pub struct Validate {
    /// Contracts, or folders of them
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// Demand all that a release needs
    #[arg(long)]
    strict: bool,
}

#[derive(clap::Args)]
pub struct Graph {
    /// A contract, or a folder with one
    path: PathBuf,
}

pub fn validate(context: &Context, Validate { paths, strict }: Validate) -> Result<ExitCode> {
    let family =
        files::families(&paths, if strict { Strictness::Release } else { Strictness::Draft }, Severity::Warning)?;
    for fault in &family.faults {
        if context.json { print(json!(fault)) } else { say(fault) }
    }
    let errors = family.faults.iter().filter(|fault| fault.severity == Severity::Error).count();
    let warnings = counted(family.faults.len() - errors, "warning");
    note(format_args!("{}, {}, {warnings}", counted(family.plans.len(), "valid contract"), counted(errors, "error")));
    Ok(if errors == 0 { ExitCode::SUCCESS } else { INVALID.into() })
}

pub fn graph(context: &Context, Graph { path }: Graph) -> Result<ExitCode> {
    let chart =
        files::workflow(&path, Severity::Warning)?.plans.pop().expect("a sound contract has a plan").to_mermaid();
    if context.json {
        print(json!({"mermaid": chart}))
    } else {
        say(chart.trim_end())
    }
    Ok(ExitCode::SUCCESS)
}

pub fn schema() -> Result<ExitCode> {
    print(format_args!("{:#}", contract_schema()));
    Ok(ExitCode::SUCCESS)
}
