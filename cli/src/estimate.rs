//! `--estimate`: what the records would cost, from a rehearsal in the simulator. Nothing is called.

use std::collections::BTreeSet;
use std::process::ExitCode;

use quorate_agents::{Estimate, Models};
use quorate_plan::{Assuming, Plan, most_model_calls};
use quorate_simulator::{Rehearsal, RehearsedCall, Simulation};
use serde_json::{Value, json};

use crate::Context;
use crate::failure::Result;
use crate::inputs::Inputs;
use crate::output::{counted, note, print, say, table};

/// More are spread evenly over the records, and scaled up.
const MOST_REHEARSED: usize = 500;

/// `None` is for what has no bound, or no price.
struct Totals {
    calls: f64,
    input_tokens: f64,
    output_tokens: Option<f64>,
    cost: Option<f64>,
}

fn cost_of(models: &Models, name: &str, tokens: Estimate, is_batched: bool) -> Option<f64> {
    let model = models.get(name)?;
    let online = model.cost(tokens.as_usage())?;
    Some(quorate_wire::from_millionths(if is_batched { model.at_batch_price(online) } else { online }))
}

fn likely_tokens(call: &RehearsedCall) -> Estimate {
    let cap = if call.most.output == 0 { u64::MAX } else { call.most.output };
    Estimate { input: call.most.input / Rehearsal::BYTES_IN_A_TOKEN, output: cap.min(Rehearsal::USUAL_OUTPUT_TOKENS) }
}

fn likely(calls: &[RehearsedCall], models: &Models, scale: f64) -> Totals {
    let sum =
        |part: fn(Estimate) -> u64| calls.iter().map(|call| part(likely_tokens(call))).sum::<u64>() as f64 * scale;
    let costs = calls.iter().map(|call| cost_of(models, &call.model, likely_tokens(call), call.is_batched));
    Totals {
        calls: calls.len() as f64 * scale,
        input_tokens: sum(|tokens| tokens.input),
        output_tokens: Some(sum(|tokens| tokens.output)),
        cost: costs.sum::<Option<f64>>().map(|cost| cost * scale),
    }
}

/// Every attempt, re-ask and round is used. Each call is as large as the largest that was rehearsed, at a token a byte,
/// with an earlier answer in its prompt, and goes online to the dearest model.
fn at_worst(calls: &[RehearsedCall], plans: &[Plan], models: &Models, records: usize) -> Totals {
    let count = most_model_calls(plans, Assuming::EverythingFails) as f64 * records as f64;
    let agents: Vec<_> = plans.iter().flat_map(Plan::steps_and_guards).filter_map(|step| step.agent()).collect();
    let is_capped = calls.iter().all(|call| call.most.output > 0);
    let caps = calls.iter().map(|call| call.most.output);
    let cap = caps.chain(agents.iter().filter_map(|agent| agent.max_output_tokens.map(u64::from))).max().unwrap_or(0);
    let largest = Estimate { input: calls.iter().map(|call| call.most.input).max().unwrap_or(0) + cap, output: cap };
    let mut names = agents.iter().flat_map(|agent| [Some(&agent.model), agent.fallback_model.as_ref()]).flatten();
    let dearest = names.try_fold(0.0, |most: f64, name| Some(most.max(cost_of(models, name, largest, false)?)));
    Totals {
        calls: count,
        input_tokens: count * largest.input as f64,
        output_tokens: is_capped.then_some(count * cap as f64),
        cost: dearest.filter(|_| is_capped).map(|cost| count * cost),
    }
}

impl Totals {
    fn as_json(&self) -> Value {
        json!({
            "model_calls": self.calls.round() as u64,
            "input_tokens": self.input_tokens.round() as u64,
            "output_tokens": self.output_tokens.map(|tokens| tokens.round() as u64),
            "cost": self.cost.map(|cost| (cost * 1e6).round() / 1e6),
        })
    }

    fn as_row(&self, title: &str) -> [String; 5] {
        let shown = |value: Option<f64>, decimals: usize| value.map_or("?".to_owned(), |it| format!("{it:.decimals$}"));
        let [calls, input, output] =
            [Some(self.calls), Some(self.input_tokens), self.output_tokens].map(|it| shown(it, 0));
        [title.to_owned(), calls, input, output, shown(self.cost, 4)]
    }
}

/// Children come before their parents in `plans`.
pub fn estimate(
    context: &Context,
    plans: &[Plan],
    inputs: &Inputs,
    models: &Models,
    is_batched: bool,
) -> Result<ExitCode> {
    let mut simulation = Simulation::of(plans.to_vec());
    for input in inputs.iter()?.step_by(inputs.count.div_ceil(MOST_REHEARSED).max(1)) {
        simulation.inputs.push(input?.data.value().clone());
    }
    let scale = inputs.count as f64 / simulation.inputs.len().max(1) as f64;
    let calls = simulation.rehearse(is_batched).calls;
    let likely = likely(&calls, models, scale);
    let worst = at_worst(&calls, plans, models, inputs.count);
    if context.json {
        print(json!({"records": inputs.count, "likely": likely.as_json(), "worst": worst.as_json()}));
    } else {
        say(format_args!("For {}, with nothing called:", counted(inputs.count, "record")));
        let rows = [likely.as_row("likely"), worst.as_row("at worst")];
        table(["", "CALLS", "INPUT TOKENS", "OUTPUT TOKENS", "COST"], rows);
    }
    let has_prices = |name: &str| models.get(name).is_some_and(|model| model.prices().is_some());
    for name in calls.iter().map(|call| &*call.model).filter(|name| !has_prices(name)).collect::<BTreeSet<_>>() {
        note(format_args!("for a cost, give [models.{name}] an `input_price` and an `output_price` in quorate.toml"));
    }
    if worst.output_tokens.is_none() {
        note("the worst case has no bound until every role has `max_output_tokens`");
    }
    Ok(ExitCode::SUCCESS)
}
