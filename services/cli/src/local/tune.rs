//! `quorate tune`. Only the words of roles change, so the graph stays as it is.

use std::collections::BTreeSet;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use quorate_agents::Stubs;
use quorate_formats::{Family, Severity, Source, Strictness, read_contract};
use quorate_plan::{Plan, Step};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::cases::{self, Case};
use crate::failure::{Failure, Result};
use crate::output::{note, print};
use crate::{Context, files};

#[derive(clap::Args)]
pub struct Arguments {
    /// A contract, or a folder with one
    path: PathBuf,
    /// For each role, a list of other `instructions` or `prompt`s to try
    #[arg(long, value_name = "FILE")]
    variants: PathBuf,
    /// By default, those beside the contract
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// How often each case is run for each variant, since models do not repeat themselves
    #[arg(long, default_value = "1", value_name = "COUNT")]
    repeat: NonZeroU16,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Variant {
    instructions: Option<String>,
    prompt: Option<String>,
}

struct Trial<'a> {
    context: &'a Context,
    family: Family,
    cases: Vec<Case>,
    cases_file: PathBuf,
    /// The steps of the tuned roles, and the anchors. A stub in their place would make every score a lie.
    real: BTreeSet<String>,
}

fn has_role(step: &Step, role: &str) -> bool {
    step.agent().is_some_and(|agent| agent.role == role)
}

pub async fn tune(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let family = files::workflow(&arguments.path, Severity::Error)?;
    let (plans, beside) = (&family.plans, quorate_formats::find_contracts(&arguments.path));
    let in_folder = beside.into_iter().find(|(id, _)| plans.last().is_some_and(|root| root.workflow.id == *id));
    let path = in_folder.map_or(arguments.path, |(_, path)| path);
    let original = Source::open(&path)?;
    let variants = read_variants(&arguments.variants, &original, plans.last().expect("a sound contract has a plan"))?;
    let cases_file = arguments.cases.or_else(|| cases::file_of(&path));
    let cases_file = cases_file.ok_or_else(|| Failure::of_file(&path, "it has no cases; give --cases"))?;
    let cases: Vec<Case> = Source::open(&cases_file)?.parse()?;
    let is_real = |step: &&Step| step.is_anchor || variants.iter().any(|(role, _)| has_role(step, role));
    let real = plans.iter().flat_map(Plan::steps).filter(is_real).map(|step| step.id.clone()).collect();
    let cases = std::iter::repeat_n(cases, arguments.repeat.get().into()).flatten().collect();
    let mut trial = Trial { context, family, cases, cases_file, real };

    let (mut best, mut best_score) = (Source::new(original.name(), original.text()), trial.score(&original).await?);
    let (total, baseline, mut scores) = (trial.cases.len(), best_score, Vec::new());
    note(format_args!("as it is: {baseline} of {total}"));
    // Role by role, each on top of the winners so far. A tie changes nothing.
    for (role, variants) in &variants {
        let base = Source::new(best.name(), best.text());
        for (variant, number) in variants.iter().zip(1..) {
            let candidate = apply(&base, role, variant)?;
            let score = trial.score(&candidate).await?;
            note(format_args!("{role}, variant {number}: {score} of {total}"));
            scores.push(json!({"role": role, "variant": number, "passed": score}));
            if score > best_score {
                (best, best_score) = (candidate, score);
            }
        }
    }
    let diff = similar::TextDiff::from_lines(original.text(), best.text());
    let diff = diff.unified_diff().header(original.name(), original.name()).to_string();
    match (context.json, diff.strip_suffix('\n')) {
        (true, _) => {
            print(json!({"cases": total, "baseline": baseline, "best": best_score, "variants": scores, "diff": diff}))
        }
        (false, Some(diff)) => print(diff),
        (false, None) => note("no variant does better"),
    }
    Ok(ExitCode::SUCCESS)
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
            compile(&apply(contract, &role, variant)?)?;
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

fn compile(contract: &Source) -> Result<Vec<Plan>> {
    let mut reading = read_contract(contract, Strictness::Draft);
    reading.faults.retain(|fault| fault.severity == Severity::Error);
    files::sound(Family { plans: reading.plan.into_iter().collect(), faults: reading.faults, ..Family::default() })
        .map(|family| family.plans)
}

impl Trial<'_> {
    async fn score(&mut self, contract: &Source) -> Result<usize> {
        self.family.plans.pop();
        self.family.plans.extend(compile(contract)?);
        let (models, mut passed) = (self.context.settings.worker(Stubs::default(), &self.family.project)?.models, 0);
        let steps = || self.family.plans.iter().flat_map(Plan::steps);
        for agent in steps().filter(|step| self.real.contains(&step.id)).filter_map(Step::agent) {
            models.for_agent(agent)?;
        }
        let prepare = |stubs: &mut Stubs| {
            stubs.real.clone_from(&self.real);
            match steps().find(|step| would_write(step, stubs)) {
                Some(step) => {
                    Err(Failure::Invalid(format!("`{}` would write for every variant; stub its tool", step.id)))
                }
                None => Ok(()),
            }
        };
        for case in &self.cases {
            let faults = case.faults(self.context, &self.family, &self.cases_file, &prepare).await?;
            // Such a failure says nothing of the prompt.
            let is_of_setup = |fault: &&String| {
                ["_NOT_CONFIGURED", "_UNAVAILABLE", "MODEL_UNAUTHORISED", "MODEL_QUOTA", "MODEL_RATE"]
                    .iter()
                    .any(|code| fault.contains(code))
            };
            if let Some(fault) = faults.iter().find(is_of_setup) {
                return Err(Failure::Failed(format!("a case cannot be scored: {fault}")));
            }
            passed += usize::from(faults.is_empty());
        }
        Ok(passed)
    }
}

fn would_write(step: &Step, stubs: &Stubs) -> bool {
    let is_stubbed = |tool: &str| stubs.answering(step, [tool], 0).is_some();
    stubs.answering(step, Stubs::keys_of(step), 0).is_none()
        && step.tools().iter().any(|it| it.is_write() && !is_stubbed(&it.name))
}
