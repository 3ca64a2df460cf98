//! What an evaluation found: as a table, as JSON, for JUnit, and as one page.

use std::path::{Path, PathBuf};

use quorate_scoring::{CaseTrials, Comparison, Conclusion, FEWEST_CASES, Interval, Scorer, Summary, Trial, Verdict};
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::output::{aligned, counted, duration, say};

const MOST_FAULTS_SHOWN: usize = 20;

#[derive(Serialize)]
pub struct Side {
    label: String,
    pub summary: Summary,
    cases: Vec<CaseTrials>,
}

#[derive(Serialize)]
pub struct Report {
    pub candidate: Side,
    baseline: Option<Side>,
    comparison: Option<Comparison>,
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn points(difference: f64) -> String {
    format!("{:+.1}", difference * 100.0)
}

pub fn in_words(comparison: &Comparison) -> String {
    let cases = counted(comparison.cases, "case");
    let conclusion = match comparison.conclusion {
        Conclusion::Better => "better",
        Conclusion::Worse => "worse",
        Conclusion::Inconclusive if comparison.cases < FEWEST_CASES => {
            return format!("inconclusive: {cases} can be compared, and it takes {FEWEST_CASES}");
        }
        Conclusion::Inconclusive => "inconclusive",
    };
    let Some((difference, Interval { low, high })) = comparison.difference.zip(comparison.interval) else {
        return conclusion.to_owned();
    };
    format!(
        "{conclusion}: {} points on {cases} (95% interval {} to {}; {} improved, {} regressed)",
        points(difference),
        points(low),
        points(high),
        comparison.improved.len(),
        comparison.regressed.len()
    )
}

impl Side {
    pub fn new(label: String, cases: Vec<CaseTrials>) -> Self {
        Self { label, summary: Summary::of(&cases), cases }
    }

    fn row(&self) -> Vec<String> {
        let it = &self.summary;
        let unknown = || "-".to_owned();
        let interval = it.interval.map(|it| format!("{} to {}", percent(it.low), percent(it.high)));
        let mut row =
            vec![self.label.clone(), it.pass_rate.map_or_else(unknown, percent), interval.unwrap_or_else(unknown)];
        row.extend([it.passed, it.failed, it.errors, it.unscored].map(|count| count.to_string()));
        row.push(it.tokens.to_string());
        row.push(it.cost.map_or_else(unknown, |cost| format!("{cost:.4}")));
        row.push(it.median_duration_ms.map_or_else(unknown, duration));
        row
    }

    fn show_differences(&self) {
        for case in &self.cases {
            for difference in case.trials.iter().flat_map(|trial| &trial.differences) {
                say(format_args!("CHANGED  {}: {difference}", case.name));
            }
        }
    }

    /// The first trial of each case that did not pass, unless it has only changed.
    fn show_faults(&self) {
        let is_faulty = |trial: &&Trial| trial.verdict != Verdict::Passed && trial.faults != [Scorer::CHANGED];
        let faulty = self.cases.iter().filter_map(|case| Some((case, case.trials.iter().find(is_faulty)?)));
        for (case, trial) in faulty.clone().take(MOST_FAULTS_SHOWN) {
            let word = format!("{:?}", trial.verdict).to_uppercase();
            say(format_args!("{word:<8} {}: {}", case.name, trial.faults.join("; ")));
        }
        if let more @ 1.. = faulty.count().saturating_sub(MOST_FAULTS_SHOWN) {
            say(format_args!("and {more} more; --report writes them all"));
        }
    }
}

fn show_names(what: &str, names: &[String]) {
    if !names.is_empty() {
        let more = if names.len() > MOST_FAULTS_SHOWN { ", …" } else { "" };
        say(format_args!("{what}: {}{more}", names[..names.len().min(MOST_FAULTS_SHOWN)].join(", ")));
    }
}

impl Report {
    /// The candidate comes first.
    pub fn of(mut sides: Vec<Side>) -> Self {
        let candidate = sides.remove(0);
        let baseline = sides.pop();
        let comparison = baseline.as_ref().map(|baseline| Comparison::of(&candidate.cases, &baseline.cases));
        Self { candidate, baseline, comparison }
    }

    fn sides(&self) -> impl Iterator<Item = &Side> {
        [&self.candidate].into_iter().chain(&self.baseline)
    }

    pub fn show(&self) {
        self.candidate.show_differences();
        self.candidate.show_faults();
        let header = [
            "",
            "PASS RATE",
            "95% INTERVAL",
            "PASSED",
            "FAILED",
            "ERRORS",
            "UNSCORED",
            "TOKENS",
            "COST",
            "MEDIAN TIME",
        ];
        aligned([header.map(str::to_owned).into()].into_iter().chain(self.sides().map(Side::row)).collect());
        for side in self.sides() {
            show_names(&format!("flaky in {}", side.label), &side.summary.flaky);
        }
        if let Some(comparison) = &self.comparison {
            show_names("improved", &comparison.improved);
            show_names("regressed", &comparison.regressed);
            say(in_words(comparison));
        }
    }

    /// The name's extension has every value escaped.
    fn render(&self, name: &str, template: &str) -> std::result::Result<String, minijinja::Error> {
        let sides: Vec<&Side> = self.sides().collect();
        let words = self.comparison.as_ref().map(in_words);
        let context = serde_json::json!({"sides": sides, "comparison": self.comparison, "words": words});
        let mut environment = minijinja::Environment::new();
        environment.add_filter("percent", percent);
        environment.add_filter("duration", duration);
        let text = environment.render_named_str(name, template, minijinja::value::Serde(context))?;
        // XML has no way to write control characters.
        Ok(crate::output::plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
    }
}

enum Format {
    Html,
    Json,
    JUnit,
}

pub struct ReportFile {
    path: PathBuf,
    format: Format,
}

impl ReportFile {
    /// Finds out before anything runs whether it can be written.
    pub fn at(path: &Path, cases: &Path) -> Result<Self> {
        let format = match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "html" | "htm" => Format::Html,
            "json" => Format::Json,
            "xml" => Format::JUnit,
            _ => return Err(Failure::of_file(path, "a report's name ends in .html, .json or .xml")),
        };
        if path.exists() && path.canonicalize().ok() == cases.canonicalize().ok() {
            return Err(Failure::of_file(path, "the report would replace the cases"));
        }
        std::fs::File::options().append(true).create(true).open(path).map_err(|error| Failure::of_file(path, error))?;
        Ok(Self { path: path.to_owned(), format })
    }

    pub fn write(self, report: &Report) -> Result<()> {
        let failed = |error: &dyn std::fmt::Display| Failure::Failed(format!("{}: {error}", self.path.display()));
        let text = match self.format {
            Format::Html => report.render("report.html", include_str!("report.html")),
            Format::JUnit => report.render("junit.xml", include_str!("junit.xml")),
            Format::Json => Ok(format!("{:#}", serde_json::json!(report))),
        };
        std::fs::write(&self.path, text.map_err(|error| failed(&error))? + "\n").map_err(|error| failed(&error))
    }
}
