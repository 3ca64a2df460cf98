//! `quorate tune`. Only the words of roles change, so the graph stays as it is.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use quorate_formats::{Family, Severity, Source};
use quorate_plan::{Plan, Step};
use quorate_scoring::{CaseTrials, Comparison, Conclusion, Summary};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::cases::{Case, CaseFiles, Live, Runner, Subject};
use super::eval::{Pace, in_words};
use crate::failure::{Failure, Result};
use crate::output::{counted, note, print};
use crate::settings::Settings;
use crate::{Context, files};

#[derive(clap::Args)]
pub struct Arguments {
    /// A contract, or a folder with one
    path: PathBuf,
    /// For each role, a list of other `instructions` or `prompt`s to try
    #[arg(long, value_name = "FILE")]
    variants: PathBuf,
    #[command(flatten)]
    files: CaseFiles,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    live: Live,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Variant {
    instructions: Option<String>,
    prompt: Option<String>,
}

struct Tuner<'a> {
    settings: &'a Settings,
    family: Family,
    roles: Vec<&'a str>,
    runner: Runner,
    pace: Pace,
}

fn has_role(step: &Step, role: &str) -> bool {
    step.agent().is_some_and(|agent| agent.role == role)
}

pub async fn tune(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let family = files::workflow(&arguments.path, Severity::Error)?;
    let path = files::root_file(&arguments.path, &family.plans);
    let original = Source::open(&path)?;
    let variants =
        read_variants(&arguments.variants, &original, family.plans.last().expect("a sound contract has a plan"))?;
    let cases = arguments.files.read(&path, &family.plans)?;
    let mut runner = Runner::new(arguments.live, family.plans.iter())?;
    runner.stops_at_setup_faults = true;
    runner.prepare_examiners(&context.settings, &cases, None).await?;
    let roles = variants.iter().map(|(role, _)| role.as_str()).collect();
    let tuner = Tuner { settings: &context.settings, family, roles, runner, pace: arguments.pace };
    tuner.runner.check_writes_are_stubbed(&tuner.subject(&original)?, &cases, true)?;

    // The best of several is partly the luckiest, so it must win again on cases that had no say.
    let for_choosing: Vec<Case> = cases.iter().step_by(2).cloned().collect();
    let for_confirming: Vec<Case> = cases.iter().skip(1).step_by(2).cloned().collect();
    let (best, mut found) = tuner.choose(&original, &variants, &for_choosing).await?;
    let mut diff = String::new();
    if best.text() == original.text() {
        note("no variant does better");
    } else {
        let trials = tuner.evaluate(&[&best, &original], &for_confirming).await?;
        let comparison = Comparison::of(&trials[0], &trials[1]);
        note(format_args!(
            "on the {} kept aside, the best is {}",
            counted(for_confirming.len(), "case"),
            in_words(&comparison)
        ));
        if comparison.conclusion == Conclusion::Better {
            diff = unified_diff(original.name(), original.text(), best.text());
        }
        found["confirmation"] = json!(comparison);
    }
    if context.json {
        found["diff"] = diff.into();
        print(found);
    } else if let Some(diff) = diff.strip_suffix('\n') {
        print(diff);
    }
    tuner.runner.findings.check_all_used()?;
    Ok(ExitCode::SUCCESS)
}

fn unified_diff(name: &str, before: &str, after: &str) -> String {
    let mut options = diffy::DiffOptions::new();
    options.set_original_filename(name.to_owned());
    options.set_modified_filename(name.to_owned());
    let patch = options.create_patch(before, after);
    diffy::PatchFormatter::new().suppress_blank_empty(false).fmt_patch(&patch).to_string()
}

/// Every variant is checked before any model is paid.
fn read_variants(file: &Path, contract: &Source, plan: &Plan) -> Result<Vec<(String, Vec<Variant>)>> {
    let mut all = Vec::new();
    for (role, written) in Source::open(file)?.parse::<Map<String, Value>>()? {
        let refuse = |fault: &dyn std::fmt::Display| Failure::of_file(file, format_args!("the role `{role}`: {fault}"));
        let variants = Vec::<Variant>::deserialize(written).map_err(|error| refuse(&error))?;
        if let Some(anchor) = plan.steps().find(|step| step.is_anchor && has_role(step, &role)) {
            return Err(refuse(&format_args!("the anchor `{}` has it, so it cannot be changed", anchor.id)));
        }
        if plan.steps().flat_map(Step::gates).filter_map(|gate| gate.guard()).any(|guard| has_role(guard, &role)) {
            return Err(refuse(&"it guards a gate, so it cannot be changed"));
        }
        if !plan.steps().any(|step| has_role(step, &role)) {
            return Err(refuse(&"no step has it"));
        }
        for variant in &variants {
            if variant.instructions.is_none() && variant.prompt.is_none() {
                return Err(refuse(&"a variant needs `instructions` or `prompt`"));
            }
            files::draft(&apply(contract, &role, variant)?)?;
        }
        all.push((role, variants));
    }
    Ok(all)
}

fn apply(contract: &Source, role: &str, Variant { instructions, prompt }: &Variant) -> Result<Source> {
    let mut changed = Source::new(contract.name(), contract.text());
    for (key, text) in [("instructions", instructions), ("prompt", prompt)] {
        let Some(text) = text else { continue };
        let fault = || format!("{}: to be tuned, `{role}` needs a map of its own under `agent_roles`", contract.name());
        changed = changed.with_text(&["agent_roles", role], key, text).ok_or_else(|| Failure::Invalid(fault()))?;
    }
    Ok(changed)
}

impl Tuner<'_> {
    /// The steps of the tuned roles and the anchors really run. A stub in their place would make every score a lie.
    fn subject(&self, contract: &Source) -> Result<Subject> {
        let children = &self.family.plans[..self.family.plans.len() - 1];
        let plans = [children, &files::draft(contract)?.plans].concat();
        let family = Family { plans, project: self.family.project.clone(), faults: Vec::new() };
        let is_real = |step: &Step| step.is_anchor || self.roles.iter().any(|role| has_role(step, role));
        Subject::with_real(self.settings, family, is_real)
    }

    async fn evaluate(&self, contracts: &[&Source], cases: &[Case]) -> Result<Vec<Vec<CaseTrials>>> {
        let subjects: Vec<Subject> = contracts.iter().map(|contract| self.subject(contract)).collect::<Result<_>>()?;
        // The cases that write share one store, and its lock.
        let at_once = if self.runner.has_live_tools() { 1 } else { self.pace.parallel.get().into() };
        self.runner.evaluate(&subjects.iter().collect::<Vec<_>>(), cases, self.pace.repeat.get().into(), at_once).await
    }

    async fn passes(&self, contract: &Source, cases: &[Case]) -> Result<usize> {
        Ok(Summary::of(&self.evaluate(&[contract], cases).await?[0]).passed)
    }

    /// Role by role, each on top of the winners so far. A tie changes nothing. Returns the best, with every score.
    async fn choose(
        &self,
        original: &Source,
        variants: &[(String, Vec<Variant>)],
        cases: &[Case],
    ) -> Result<(Source, Value)> {
        let total = cases.len() * usize::from(self.pace.repeat.get());
        let baseline = self.passes(original, cases).await?;
        let mut best = Source::new(original.name(), original.text());
        let mut best_score = baseline;
        let mut scores = Vec::new();
        note(format_args!("as it is: {baseline} of {total}"));
        for (role, variants) in variants {
            let base = Source::new(best.name(), best.text());
            for (variant, number) in variants.iter().zip(1..) {
                let candidate = apply(&base, role, variant)?;
                let score = self.passes(&candidate, cases).await?;
                note(format_args!("{role}, variant {number}: {score} of {total}"));
                scores.push(json!({"role": role, "variant": number, "passed": score}));
                if score > best_score {
                    best = candidate;
                    best_score = score;
                }
            }
        }
        Ok((best, json!({"cases": total, "baseline": baseline, "best": best_score, "variants": scores})))
    }
}
