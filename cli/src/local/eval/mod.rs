//! `quorate eval`.

mod report;

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use quorate_formats::Severity;
use quorate_plan::Plan;

use super::cases::{Budget, Case, CaseFiles, PastRun, Runner, Subject, estimate};
use crate::failure::{Failure, Result, exit_status};
use crate::fleet::choosing::Filter;
use crate::fleet::client::Client;
use crate::fleet::runs::Ended;
use crate::output::{counted, note, print};
use crate::settings::Settings;
use crate::{Context, files};
pub use report::in_words;
use report::{Report, ReportFile, Side};

#[derive(clap::Args)]
#[command(mut_group("Filter", |group| group.requires("runs")), mut_group("Ended", |group| group.requires("runs")))]
pub struct Arguments {
    /// A contract, or a folder with one
    path: PathBuf,
    #[command(flatten)]
    files: CaseFiles,
    /// Compare it with this other version of the contract
    #[arg(long, value_name = "PATH")]
    against: Option<PathBuf>,
    /// Compare it with this in place of the `default` model: a name from quorate.toml, or provider/model
    #[arg(long, value_name = "MODEL")]
    against_model: Option<String>,
    #[command(flatten)]
    pace: Pace,
    /// Start no run that could take the cost past this, in the unit of the models' prices
    #[arg(long, value_name = "COST", value_parser = positive)]
    budget: Option<f64>,
    /// Likewise, in tokens
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    budget_tokens: Option<u64>,
    /// Exit with 1 if a smaller share passes, such as 0.8
    #[arg(long, value_name = "SHARE", value_parser = share, default_value = "0")]
    min_pass: f64,
    /// Write a report: .html, .json, or .xml for JUnit. It may be given several times
    #[arg(long, value_name = "FILE")]
    report: Vec<PathBuf>,
    /// Run every case again, and take nothing from earlier evaluations
    #[arg(long)]
    fresh: bool,
    /// Take a fleet's past runs as cases, and call only the steps that have changed
    #[arg(long, conflicts_with_all = ["cases", "against", "against_model"], help_heading = "Past runs")]
    runs: bool,
    /// Say what that would cost, and call nothing
    #[arg(long, requires = "runs", conflicts_with = "report", help_heading = "Past runs")]
    dry_run: bool,
    #[command(flatten, next_help_heading = "Past runs")]
    filter: Filter,
    #[command(flatten)]
    ended: Ended,
}

#[derive(clap::Args)]
pub struct Pace {
    /// How often each case is run, since models do not repeat themselves
    #[arg(long, default_value = "1", value_name = "COUNT")]
    pub repeat: NonZeroU16,
    /// How many cases run at once
    #[arg(long, default_value = "8", value_name = "COUNT")]
    pub parallel: NonZeroU16,
}

fn positive(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0).ok_or("give a number above 0")
}

fn share(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("give a share from 0 to 1, such as 0.8")
}

impl Arguments {
    async fn cases(&self, settings: &Settings, plans: &[Plan]) -> Result<Vec<Case>> {
        let contract = files::root_file(&self.path, plans);
        if !self.runs {
            return self.files.read(&contract, plans);
        }
        let own_id = plans.last().map(|plan| plan.workflow.id.clone());
        let filter = Filter { workflow: self.filter.workflow.clone().or(own_id), ..self.filter.clone() };
        let client = Client::connect(settings).await?;
        PastRun::as_cases(&client, &self.ended.find(&client, &filter).await?, &contract, &self.files, plans).await
    }

    /// The candidate, and then any baseline, each with what the report calls it.
    fn subjects(&self, settings: &Settings) -> Result<Vec<(String, Subject)>> {
        let subject = |path: &PathBuf, settings: &Settings| {
            let subject = Subject::with_real_models(settings, files::workflow(path, Severity::Error)?)?;
            let model = settings.default_model().filter(|_| self.against_model.is_some());
            let label =
                model.map_or_else(|| path.display().to_string(), |model| format!("{} on {model}", path.display()));
            Ok::<_, Failure>((label, subject))
        };
        let mut subjects = vec![subject(&self.path, settings)?];
        let other_path = self.against.as_ref().unwrap_or(&self.path);
        if let Some(model) = &self.against_model {
            let baseline = subject(other_path, &settings.with_default_model(model))?;
            if !baseline.1.model_names().any(|name| name == "default") {
                return Err(Failure::Invalid(
                    "--against-model replaces the `default` model, which no role has".to_owned(),
                ));
            }
            subjects.push(baseline);
        } else if self.against.is_some() {
            subjects.push(subject(other_path, settings)?);
        }
        Ok(subjects)
    }
}

pub async fn eval(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let settings = &context.settings;
    let (labels, mut subjects): (Vec<String>, Vec<Subject>) = arguments.subjects(settings)?.into_iter().unzip();
    let cases = arguments.cases(settings, &subjects[0].family.plans).await?;
    let Pace { repeat, parallel } = arguments.pace;
    if arguments.dry_run {
        return estimate(context, &subjects[0], &cases, repeat.get().into()).await.map(|()| ExitCode::SUCCESS);
    }
    let reports =
        arguments.report.iter().map(|path| ReportFile::at(path, &cases[0].file)).collect::<Result<Vec<_>>>()?;
    let mut runner = Runner::default();
    runner.budget = Budget::new(arguments.budget, arguments.budget_tokens);
    for subject in &mut subjects {
        runner.check_writes_are_stubbed(subject, &cases, false)?;
        runner.check_fits_budget(subject)?;
        subject.keep_runs(arguments.fresh).await?;
    }
    runner.prepare_examiners(settings, &cases, Some(arguments.fresh)).await?;

    let subjects: Vec<&Subject> = subjects.iter().collect();
    let trials = runner.evaluate(&subjects, &cases, repeat.get().into(), parallel.get().into()).await?;
    let mut sides: Vec<Side> = labels.into_iter().zip(trials).map(|(label, cases)| Side::new(label, cases)).collect();
    if arguments.runs && arguments.files.has_scorers() {
        sides.push(Side::new("the past runs".to_owned(), runner.score_past(&cases, parallel.get().into()).await?));
    }
    let report = Report::of(sides);
    if context.json {
        print(serde_json::json!(report))
    } else {
        report.show()
    }
    for file in reports {
        file.write(&report)?;
    }

    if let reused @ 1.. = runner.reused.load(Ordering::Relaxed) {
        note(format_args!("{} taken from earlier evaluations; --fresh would make all again", counted(reused, "run")));
    }
    if let (cost, tokens @ 1..) = runner.budget.spent() {
        let cost = if cost > 0.0 { format!(", at a cost of {cost:.4}") } else { String::new() };
        note(format_args!("this command used {tokens} tokens{cost}"));
    }
    Ok(exit_status(report.candidate.summary.pass_rate.is_some_and(|rate| rate >= arguments.min_pass)))
}
