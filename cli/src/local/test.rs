//! `quorate test`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use quorate_formats::Severity;
use quorate_scoring::{Trial, Verdict};
use serde_json::json;

use super::cases::{Case, CaseFiles, Live, Runner, Subject, file_of, read_cases};
use crate::failure::{Failure, Result, exit_status};
use crate::output::{note, print, say};
use crate::{Context, files};

#[derive(clap::Args)]
pub struct Arguments {
    /// Contracts, or folders of them
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// Only the cases of this name. It may be given several times
    #[arg(long = "case", value_name = "NAME")]
    names: Vec<String>,
    /// Print the cases' names, and run none
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    live: Live,
}

pub async fn test(context: &Context, Arguments { paths, names, list, live }: Arguments) -> Result<ExitCode> {
    // All are read first, so that no case runs if one is invalid.
    let mut suites = Vec::new();
    for contract in files::contracts(&paths)? {
        let Some(file) = file_of(&contract) else { continue };
        let family = files::workflow(&contract, Severity::Error)?;
        let mut cases = read_cases(&file, &CaseFiles::default(), &family.plans)?;
        cases.retain(|case| names.is_empty() || names.contains(&case.name));
        suites.push((contract, Subject::stubbed(&context.settings, family), cases));
    }
    let all = || suites.iter().flat_map(|(contract, _, cases)| cases.iter().map(move |case| (contract, case)));
    if let Some(unknown) = names.iter().find(|name| !all().any(|(_, case)| case.name == **name)) {
        return Err(Failure::Invalid(format!("there is no case `{unknown}`; --list names them")));
    }
    if suites.iter().all(|(.., cases)| cases.is_empty()) {
        return Err(Failure::Invalid("there are no cases; those of NAME.yaml go in NAME.cases.yaml".to_owned()));
    }
    if list {
        for (contract, case) in all() {
            match context.json {
                true => print(json!({"contract": contract.display().to_string(), "case": case.name})),
                false => say(format_args!("{}: {}", contract.display(), case.name)),
            }
        }
        return Ok(ExitCode::SUCCESS);
    }
    let mut runner = Runner::new(live, suites.iter().flat_map(|(_, subject, _)| &subject.family.plans))?;
    for (.., cases) in &suites {
        runner.prepare_examiners(&context.settings, cases, None).await?;
    }
    let [mut passed, mut failed, mut unscored] = [0; 3];
    for (contract, subject, cases) in &suites {
        for case in cases {
            let trial = runner.try_case(subject, case, 0).await?;
            report(context, contract, case, &trial);
            match trial.verdict {
                Verdict::Passed => passed += 1,
                Verdict::Failed | Verdict::Error => failed += 1,
                Verdict::Unscored => unscored += 1,
            }
        }
    }
    let aside = if unscored > 0 { format!(", {unscored} unscored") } else { String::new() };
    note(format_args!("{passed} passed, {failed} failed{aside}"));
    runner.findings.check_all_used()?;
    Ok(exit_status(failed == 0 && passed > 0))
}

fn report(context: &Context, contract: &Path, case: &Case, trial: &Trial) {
    let (passed, word) = match trial.verdict {
        Verdict::Passed => (Some(true), "ok  "),
        Verdict::Failed | Verdict::Error => (Some(false), "FAIL"),
        Verdict::Unscored => (None, "??  "),
    };
    if context.json {
        let file = case.file.display().to_string();
        return print(json!({"file": file, "case": case.name, "passed": passed, "faults": trial.faults}));
    }
    say(format_args!("{word} {}: {}", contract.display(), case.name));
    for fault in &trial.faults {
        say(format_args!("       {fault}"));
    }
}
