//! `--dry-run`: a trial in which every agent answers as it did before, to learn which of them would be called.

use std::collections::{BTreeMap, HashSet};

use quorate_plan::Plan;
use quorate_wire::{Instance, Usage, from_millionths};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{PastRun, Run};
use crate::Context;
use crate::failure::Result;
use crate::local::cases::{Case, Subject};
use crate::local::engine::root_of;
use crate::output::{counted, print, say, table};

#[derive(Default, Serialize)]
struct Calls {
    model_calls: u64,
    tokens: u64,
    /// Of the calls to models that have prices.
    cost: f64,
}

impl Calls {
    fn add(&mut self, usage: Usage, cost: Option<u64>) {
        self.model_calls += usage.model_calls;
        self.tokens += usage.input_tokens + usage.output_tokens;
        self.cost += from_millionths(cost.unwrap_or(0));
    }

    fn row(&self, title: &str) -> [String; 4] {
        [title.to_owned(), self.model_calls.to_string(), self.tokens.to_string(), format!("{:.4}", self.cost)]
    }
}

impl PastRun {
    fn earlier_answers(&self, plans: &[Plan]) -> Map<String, Value> {
        let mut answers = Map::new();
        for step in plans.iter().flat_map(Plan::steps_and_guards).filter(|step| step.agent().is_some()) {
            let verdicts = self.0.iter().flat_map(Run::verdicts).filter(|(old, _)| old.id() == step.id);
            let mut outputs: Vec<_> =
                verdicts.filter_map(|(old, it)| Some((old.to_string(), it.ending.output.as_ref()?))).collect();
            outputs
                .sort_by_key(|(instance, _)| instance.rsplit('@').next().and_then(|round| round.parse::<u32>().ok()));
            let rounds: Vec<Value> = outputs.iter().map(|(_, output)| json!({"output": output.value()})).collect();
            answers.insert(step.id.clone(), if rounds.is_empty() { json!({"output": null}) } else { rounds.into() });
        }
        answers
    }

    /// A step that the past run did not have counts as one call, of unknown size.
    fn usage_of(&self, workflow_id: &str, step: &Instance) -> Usage {
        let runs = self.0.iter().filter(|run| run.plan.workflow.id == workflow_id);
        let verdicts =
            runs.flat_map(Run::verdicts).filter(|(old, it)| old.id() == step.id() && it.usage.model_calls > 0);
        let closest = verdicts.max_by_key(|(old, _)| *old == step);
        closest.map_or(Usage { model_calls: 1, ..Usage::default() }, |(_, verdict)| verdict.usage)
    }
}

pub async fn estimate(context: &Context, subject: &Subject, cases: &[Case], repeats: usize) -> Result<()> {
    let plans = &subject.family.plans;
    let models = subject.models()?;
    let mut changed = BTreeMap::<String, Calls>::new();
    let mut all = Calls::default();
    for (case, past) in cases.iter().filter_map(|case| Some((case, case.past.as_deref()?))) {
        let Ok((input, _)) = root_of(plans).accept(case.input.clone()) else { continue };
        let tools = plans.iter().flat_map(Plan::steps).flat_map(|step| {
            let searches = step.agent().and_then(|agent| agent.knowledge.as_ref()).map(|search| &search.tool);
            step.tools().iter().chain(searches)
        });
        let declared = plans.iter().flat_map(Plan::with_inline).flat_map(|plan| plan.tools.values());
        let stubs = past.stubs(tools.chain(declared).map(|tool| tool.name.clone()), &past.earlier_answers(plans))?;
        for run in past.run_again(&subject.settings, &subject.family, stubs, input).await? {
            let mut seen = HashSet::new();
            for (step, verdict) in run.verdicts().filter(|(step, _)| seen.insert(*step)) {
                let agent = run.step(step.id()).and_then(|step| step.agent());
                let Some(agent) = agent.filter(|agent| agent.function.is_none()) else { continue };
                let usage = past.usage_of(&run.plan.workflow.id, step);
                let cost = models.get(&agent.model).and_then(|model| model.cost(usage));
                for _ in 0..repeats {
                    all.add(usage, cost);
                    if verdict.inherited_from.is_none() {
                        changed.entry(step.id().to_owned()).or_default().add(usage, cost);
                    }
                }
            }
        }
    }
    if context.json {
        print(json!({"runs": cases.len(), "changed": changed, "all": all}));
        return Ok(());
    }
    say(format_args!("For {}, by the tokens that they used, and with nothing called:", counted(cases.len(), "run")));
    let rows = changed.iter().map(|(step, calls)| calls.row(step)).chain([all.row("if nothing were inherited")]);
    table(["CHANGED STEP", "CALLS", "TOKENS", "COST"], rows);
    say("A later step is called too where one of these now gives it other input.");
    Ok(())
}
