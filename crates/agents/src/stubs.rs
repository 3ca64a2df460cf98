//! Answers that stand in for models, in tests, demos and benchmarks.

use std::collections::BTreeMap;
use std::time::Duration;

use quorate_plan::{Expr, Names, Plan, Step};
use quorate_wire::Error;
use serde::Deserialize;
use serde_json::Value;

use crate::agent::{check_templates, over_budget};

const ANY_AGENT: &str = "*";

#[derive(Clone, Debug, Default)]
pub struct Stubs {
    /// One stub for each round of a loop, or item of a map.
    by_key: BTreeMap<String, Vec<Stub>>,
    /// The ids of steps that no stub answers.
    pub real: std::collections::BTreeSet<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stub {
    #[serde(default, alias = "then_output")]
    output: Value,
    /// An expression, or a map of them.
    output_from: Option<Computed>,
    #[serde(default)]
    delay_ms: u64,
    /// With `error`, that is the error of these first attempts.
    fail_times: Option<u32>,
    error: Option<StubError>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
enum Computed {
    One(Expr),
    Items(Vec<Computed>),
    Fields(Vec<(String, Computed)>),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct StubError {
    code: String,
    #[serde(default)]
    message: String,
    #[serde(default)]
    recoverable: bool,
}

impl TryFrom<Value> for Computed {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::Object(fields) => fields
                .into_iter()
                .map(|(key, it)| Ok((key, it.try_into()?)))
                .collect::<Result<_, _>>()
                .map(Self::Fields),
            Value::Array(items) => items.into_iter().map(Self::try_from).collect::<Result<_, _>>().map(Self::Items),
            Value::String(source) => {
                let expr = Expr::parse(&source).map_err(|error| format!("`{source}`: {error}"))?;
                match expr.reads().into_iter().find(|read| read.name != quorate_plan::PREVIOUS) {
                    Some(read) => Err(format!("`{source}` reads `{}`; the step's input is `previous`", read.name)),
                    None => Ok(Self::One(expr)),
                }
            }
            literal => literal.to_string().try_into().map(Self::One).map_err(|error| format!("{error}")),
        }
    }
}

impl Computed {
    fn value(&self, names: &dyn Names) -> Value {
        match self {
            Self::One(expr) => expr.value(names),
            Self::Items(items) => items.iter().map(|it| it.value(names)).collect(),
            Self::Fields(fields) => fields.iter().map(|(key, it)| (key.clone(), it.value(names))).collect(),
        }
    }
}

impl Stubs {
    pub fn read(file: Value) -> Result<Self, String> {
        let one = |written: Value| {
            let answers =
                ["output", "then_output", "output_from"].iter().filter(|key| written.get(key).is_some()).count();
            let stub: Stub = serde_json::from_value(written).map_err(|error| error.to_string())?;
            let always_fails = stub.error.is_some() && stub.fail_times.is_none();
            match answers + usize::from(always_fails) {
                1 => Ok(stub),
                _ => Err("it needs exactly one of `output`, `then_output`, `output_from` and `error`".to_owned()),
            }
        };
        let rounds = |(key, written): (String, Value)| {
            let stubs = match written {
                Value::Array(rounds) if rounds.is_empty() => Err("the list is empty".to_owned()),
                Value::Array(rounds) => rounds.into_iter().map(one).collect(),
                single => one(single).map(|stub| vec![stub]),
            };
            let is_decision = |stub: &Stub| stub.output == "approve" || stub.output == "reject";
            let stubs = stubs.and_then(|stubs: Vec<Stub>| {
                match key.starts_with("approval:") && !stubs.iter().all(is_decision) {
                    true => Err("its `output` is approve or reject".to_owned()),
                    false => Ok(stubs),
                }
            });
            stubs.map_err(|fault| format!("the stub `{key}`: {fault}")).map(|stubs| (key, stubs))
        };
        match file {
            Value::Object(keys) => {
                Ok(Self { by_key: keys.into_iter().map(rounds).collect::<Result<_, _>>()?, ..Self::default() })
            }
            Value::Null => Ok(Self::default()),
            _ => Err("stubs are a map from a step id, task class, role or \"*\" to an answer".to_owned()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    /// The keys that answer a step, most specific first.
    pub fn keys_of(step: &Step) -> impl Iterator<Item = &str> {
        let of_agent =
            step.agent().into_iter().flat_map(|it| it.task_class.as_deref().into_iter().chain([&it.role, ANY_AGENT]));
        [step.id.as_str()].into_iter().chain(of_agent)
    }

    /// `round` counts from 0, in the innermost loop or map around the step.
    pub fn answering<'k>(&self, step: &Step, keys: impl IntoIterator<Item = &'k str>, round: u32) -> Option<&Stub> {
        // The tools of a real agent may still be stubbed.
        let is_own = |key: &str| step.agent().is_none() || Self::keys_of(step).any(|own| own == key);
        let is_barred = |key: &&str| self.real.contains(&step.id) && is_own(key);
        let rounds = keys.into_iter().filter(|key| !is_barred(key)).find_map(|key| self.by_key.get(key))?;
        rounds.get(round as usize).or(rounds.last())
    }

    /// The keys that answer none of the steps, which are most likely misspelt.
    pub fn unused(&self, plans: &[Plan]) -> Vec<&str> {
        let tools = plans.iter().flat_map(|plan| plan.tools.keys().map(String::as_str));
        let of_steps = plans.iter().flat_map(Plan::steps_and_guards).flat_map(Self::keys_of);
        let used: std::collections::HashSet<&str> = of_steps.chain(tools).chain([ANY_AGENT]).collect();
        let name = |key: &'_ str| {
            ["approval:", "callback:"].iter().fold(key, |key, kind| key.trim_start_matches(kind)).to_owned()
        };
        self.by_key.keys().map(String::as_str).filter(|key| !used.contains(&*name(key))).collect()
    }
}

impl Stub {
    /// The templates are rendered and the output is checked, as they would be for a model.
    pub async fn answer(&self, step: &Step, attempt: u32, names: &dyn Names) -> Result<Value, Error> {
        let agent = step.agent();
        agent.map(|agent| check_templates(agent, names)).transpose()?;
        let budget_ms = agent.and_then(|agent| agent.latency_budget_ms).unwrap_or(u64::MAX);
        if self.delay_ms > budget_ms {
            tokio::time::sleep(Duration::from_millis(budget_ms)).await;
            return Err(over_budget());
        }
        let output = self.give(attempt, names).await?;
        if let Some(planner) = agent.filter(|agent| agent.plans_within.is_some()) {
            return crate::answer::answer_of(planner, &output.to_string(), names);
        }
        match agent.and_then(|agent| agent.output_schema.as_ref()).map(|schema| schema.check("output", &output)) {
            Some(Err(fault)) => Err(Error::transient("OUTPUT_INVALID", fault)),
            _ => Ok(output),
        }
    }

    pub async fn give(&self, attempt: u32, names: &dyn Names) -> Result<Value, Error> {
        if self.delay_ms > 0 {
            tokio::time::sleep(Duration::from_millis(self.delay_ms)).await;
        }
        let fails_for_now = self.fail_times.is_some_and(|times| attempt <= times);
        match &self.error {
            Some(error) if fails_for_now || self.fail_times.is_none() => {
                return Err(Error {
                    recoverable: error.recoverable || fails_for_now,
                    ..Error::fatal(&error.code, &error.message)
                });
            }
            None if fails_for_now => {
                return Err(Error::transient("STUB_FAILURE", format!("attempt {attempt} fails, as stubbed")));
            }
            _ => {}
        }
        Ok(self.output_from.as_ref().map_or_else(|| self.output.clone(), |computed| computed.value(names)))
    }
}
