//! `quorate tune`. Only the words of roles change, so the graph stays as it is.

use std::collections::BTreeSet;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use quorate_agents::Stubs;
use quorate_formats::{Family, Severity, Source, Strictness, read_contract};
use quorate_plan::{Plan, Step};
use quorate_wire::Code;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::cases::{self, Case, Live, Runner};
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
    #[command(flatten)]
    live: Live,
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
    runner: Runner<'a>,
    /// The steps of the tuned roles, and the anchors. A stub in their place would make every score a lie.
    real: BTreeSet<String>,
}

fn has_role(step: &Step, role: &str) -> bool {
    step.agent().is_some_and(|agent| agent.role == role)
}

pub async fn tune(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let family = files::workflow(&arguments.path, Severity::Error)?;
    let plans = &family.plans;
    let beside = quorate_formats::find_contracts(&arguments.path);
    let in_folder = beside.into_iter().find(|(id, _)| plans.last().is_some_and(|root| root.workflow.id == *id));
    let path = in_folder.map_or(arguments.path, |(_, path)| path);
    let original = Source::open(&path)?;
    let variants = read_variants(&arguments.variants, &original, plans.last().expect("a sound contract has a plan"))?;
    let cases_file = arguments.cases.or_else(|| cases::file_of(&path));
    let cases_file = cases_file.ok_or_else(|| Failure::of_file(&path, "it has no cases; give --cases"))?;
    let mut cases = cases::read_cases(&cases_file, plans)?;
    let is_real = |step: &&Step| step.is_anchor || variants.iter().any(|(role, _)| has_role(step, role));
    let real: BTreeSet<String> = plans.iter().flat_map(Plan::steps).filter(is_real).map(|it| it.id.clone()).collect();
    let runner = Runner::new(context, arguments.live, plans.iter())?;
    for case in &mut cases {
        case.stubs.real.clone_from(&real);
        // Any variant may lead a run to any step, and finding that out midway would waste all the calls before it.
        let mut writes = plans.iter().flat_map(Plan::steps).flat_map(|step| case.stubs.unstubbed_writes_of(step));
        if let Some(tool) = writes.find(|tool| !runner.live.contains(&tool.name)) {
            return Err(refuse_write(case, &tool.name));
        }
    }
    let cases = std::iter::repeat_n(cases, arguments.repeat.get().into()).flatten().collect();
    let mut trial = Trial { context, family, cases, runner, real };

    let total = trial.cases.len();
    let baseline = trial.score(&original).await?;
    let mut best = Source::new(original.name(), original.text());
    let mut best_score = baseline;
    let mut scores = Vec::new();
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
                best = candidate;
                best_score = score;
            }
        }
    }
    let diff = similar::TextDiff::from_lines(original.text(), best.text());
    let diff = diff.unified_diff().header(original.name(), original.name()).to_string();
    if context.json {
        print(json!({"cases": total, "baseline": baseline, "best": best_score, "variants": scores, "diff": diff}));
    } else if let Some(diff) = diff.strip_suffix('\n') {
        print(diff);
    } else {
        note("no variant does better");
    }
    trial.runner.findings.check_all_used()?;
    Ok(ExitCode::SUCCESS)
}

fn refuse_write(case: &Case, tool: &str) -> Failure {
    Failure::Invalid(format!("the case `{}`: {}", case.name, cases::would_write(tool)))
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
        let models = self.context.settings.embedded_worker(Stubs::default(), &self.family.project)?.models;
        let steps = self.family.plans.iter().flat_map(Plan::steps);
        for agent in steps.filter(|step| self.real.contains(&step.id)).filter_map(Step::agent) {
            models.for_agent(agent)?;
        }
        let mut passed = 0;
        for case in &self.cases {
            let tried = self.runner.try_case(&self.family, case).await?;
            if let Some(tool) = tried.refused_writes.first() {
                return Err(refuse_write(case, tool));
            }
            if case.faults(&tried).is_empty() {
                passed += 1;
            } else if let Some(error) = tried.errors().iter().find(|error| is_of_setup(error)) {
                return Err(Failure::Failed(format!("a case cannot be scored: {error}")));
            }
        }
        Ok(passed)
    }
}

/// Such an error says nothing of the prompt.
fn is_of_setup(error: &Value) -> bool {
    use Code::*;
    let code = error["code"].as_str().and_then(|code| code.parse().ok());
    matches!(
        code,
        Some(
            ModelNotConfigured
                | ModelQuotaExhausted
                | ModelRateLimited
                | ModelUnauthorised
                | ModelUnavailable
                | ToolNotConfigured
                | ToolUnavailable
                | TransformNotConfigured
                | SandboxUnavailable
                | EffectUnknown
        )
    )
}
