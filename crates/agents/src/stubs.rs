//! Answers that stand in for models, in tests, demos and benchmarks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use quorate_plan::{Action, COMPENSATION, EvalError, Expr, Names, Plan, Step, Tool, canonical};
use quorate_wire::{Code, Error};
use serde::Deserialize;
use serde_json::Value;

use crate::answer::{checked, reported_error};
use crate::call::over_budget;
use crate::prompt::check_templates;

const ANY_AGENT: &str = "*";
const APPROVAL: &str = "approval:";
const CALLBACK: &str = "callback:";
const QUESTION: &str = "question:";
const HOLD: &str = "hold:";

#[derive(Clone, Debug, Default)]
pub struct Stubs {
    /// One stub for each round of a loop, or item of a map.
    by_key: BTreeMap<String, Vec<Stub>>,
    /// The ids of steps that no stub answers.
    pub real: BTreeSet<String>,
    /// By tool. They answer the writes that no other stub does.
    refusals: BTreeMap<String, Stub>,
    /// By tool and arguments. They answer before any other.
    replies: BTreeMap<(String, String), Stub>,
}

#[derive(Clone, Debug, Default, Deserialize)]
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
    /// Its clones share it.
    #[serde(skip)]
    was_asked: Arc<AtomicBool>,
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
    fn evaluate(&self, names: &dyn Names) -> Result<Value, EvalError> {
        match self {
            Self::One(expr) => expr.evaluate(names),
            Self::Items(items) => items.iter().map(|it| it.evaluate(names)).collect(),
            Self::Fields(fields) => fields.iter().map(|(key, it)| Ok((key.clone(), it.evaluate(names)?))).collect(),
        }
    }
}

fn read_stub(written: Value) -> Result<Stub, String> {
    let answers = ["output", "then_output", "output_from"].iter().filter(|key| written.get(key).is_some()).count();
    let stub: Stub = serde_json::from_value(written).map_err(|error| error.to_string())?;
    let always_fails = stub.error.is_some() && stub.fail_times.is_none();
    if answers + usize::from(always_fails) != 1 {
        return Err("it needs exactly one of `output`, `then_output`, `output_from` and `error`".to_owned());
    }
    Ok(stub)
}

fn read_rounds(key: &str, written: Value) -> Result<Vec<Stub>, String> {
    let rounds: Vec<Stub> = match written {
        Value::Array(rounds) if rounds.is_empty() => return Err("the list is empty".to_owned()),
        Value::Array(rounds) => rounds.into_iter().map(read_stub).collect::<Result<_, _>>()?,
        single => vec![read_stub(single)?],
    };
    let is_one_of = |words: [&str; 2], with_value: &str| {
        let has_value = |stub: &Stub| stub.output.as_object().is_some_and(|it| it.keys().eq([with_value]));
        rounds.iter().all(|stub| words.iter().any(|word| stub.output == *word) || has_value(stub))
    };
    if key.starts_with(APPROVAL) && !is_one_of(["approve", "reject"], "approve") {
        return Err("its `output` is approve, reject or {approve: DATA}".to_owned());
    }
    if key.starts_with(HOLD) && !is_one_of(["retry", "give-up"], "supply") {
        return Err("its `output` is retry, give-up or {supply: OUTPUT}".to_owned());
    }
    Ok(rounds)
}

impl Stubs {
    pub fn read(file: Value) -> Result<Self, String> {
        let keys = match file {
            Value::Object(keys) => keys,
            Value::Null => return Ok(Self::default()),
            _ => return Err("stubs are a map from a step id, task class, role or \"*\" to an answer".to_owned()),
        };
        let mut stubs = Self::default();
        for (key, written) in keys {
            let rounds = read_rounds(&key, written).map_err(|fault| format!("the stub `{key}`: {fault}"))?;
            stubs.by_key.insert(key, rounds);
        }
        Ok(stubs)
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
        let mut refusal = None;
        for key in keys {
            let is_barred = self.real.contains(&step.id) && is_own(key);
            if let Some(rounds) = self.by_key.get(key).filter(|_| !is_barred) {
                return rounds.get(round as usize).or(rounds.last());
            }
            // Only an agent's own answer is looked up under this key, and its id or role may also be a tool's name.
            if key == ANY_AGENT {
                return None;
            }
            refusal = refusal.or_else(|| self.refusal_of(step, key));
        }
        refusal
    }

    fn refusal_of(&self, step: &Step, tool: &str) -> Option<&Stub> {
        let refusal = self.refusals.get(tool)?;
        let writes_with_it = step.tools().iter().any(|it| it.name == tool && it.is_write());
        (writes_with_it || matches!(step.action, Action::Compensate)).then_some(refusal)
    }

    /// A call with these very arguments gets this reply.
    pub fn record_reply(&mut self, tool: &str, arguments: &Value, output: Value) {
        self.replies.entry((tool.to_owned(), canonical(arguments))).or_insert(Stub { output, ..Stub::default() });
    }

    pub fn recorded_reply(&self, tool: &str, arguments: &Value) -> Option<&Stub> {
        // On a fleet there is none, and the arguments may be large.
        if self.replies.is_empty() {
            return None;
        }
        self.replies.get(&(tool.to_owned(), canonical(arguments)))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.by_key.keys().map(String::as_str)
    }

    /// Every key under which a stub could answer something in the plans.
    pub fn known_keys(plans: &[Plan]) -> BTreeSet<String> {
        let mut keys =
            BTreeSet::from(["", APPROVAL, CALLBACK, QUESTION, HOLD].map(|kind| format!("{kind}{ANY_AGENT}")));
        keys.extend(
            plans
                .iter()
                .flat_map(Plan::with_inline)
                .flat_map(|plan| plan.tools.values())
                .filter(|tool| !tool.is_built_in())
                .map(|tool| tool.name.clone()),
        );
        for step in plans.iter().flat_map(Plan::steps_and_guards) {
            if matches!(step.action, Action::Agent(_) | Action::Tool(_) | Action::Transform(_) | Action::Compensate) {
                keys.extend(Self::keys_of(step).map(str::to_owned));
            }
            keys.extend(step.tools().iter().filter(|tool| !tool.is_built_in()).map(|tool| tool.name.clone()));
            keys.extend(step.agent().and_then(|agent| agent.knowledge.as_ref()).map(|search| search.tool.name.clone()));
            keys.insert(format!("{APPROVAL}{}", step.id));
            if let Action::Checkpoint(checkpoint) = &step.action {
                keys.extend(checkpoint.gates.iter().map(|gate| format!("{APPROVAL}{}", gate.before)));
            }
            if matches!(step.action, Action::Ask(_) | Action::Takeover(_))
                || step.tools().iter().any(|it| it.asking().is_some())
            {
                keys.insert(format!("{QUESTION}{}", step.id));
            }
            if step.hold.is_some() {
                keys.insert(format!("{HOLD}{}", step.id));
            }
            if step.callback().is_some() {
                keys.insert(format!("{CALLBACK}{}", step.id));
            }
        }
        keys
    }

    /// The tools that the step would really write with. A stubbed agent calls none.
    pub fn unstubbed_writes_of<'s>(&self, step: &'s Step) -> Vec<&'s Tool> {
        if self.answering(step, Self::keys_of(step), 0).is_some() {
            return Vec::new();
        }
        let writers = step.tools().iter().map(|tool| &**tool).filter(|tool| tool.is_write());
        writers.filter(|tool| self.answering(step, [&*tool.name], 0).is_none()).collect()
    }

    /// The tools that the plans could really write with, in steps and in compensations.
    pub fn unstubbed_writes(&self, plans: &[Plan]) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for plan in plans.iter().flat_map(Plan::with_inline) {
            names.extend(plan.steps().flat_map(|step| self.unstubbed_writes_of(step)).map(|tool| tool.name.clone()));
            for undo in plan.tools.values().filter_map(|tool| tool.compensation.as_ref()) {
                let is_stubbed = [&*undo.tool, COMPENSATION].iter().any(|key| self.by_key.contains_key(*key));
                if !is_stubbed && plan.tools.get(&undo.tool).is_some_and(|tool| tool.is_write()) {
                    names.insert(undo.tool.clone());
                }
            }
        }
        names
    }

    /// From now on, a write with one of the tools fails unless a stub answers it.
    pub fn refuse_writes(&mut self, tools: impl IntoIterator<Item = String>) {
        for tool in tools {
            // An agent is not told of an error with this code, so it does not try other ways to write.
            let code = Code::ToolNotConfigured.to_string();
            let error = StubError { code, message: format!("`{tool}` writes, and has no stub"), recoverable: false };
            self.refusals.insert(tool, Stub { error: Some(error), ..Stub::default() });
        }
    }

    /// The tools whose writes were refused, by these stubs or by a clone of them.
    pub fn refused_writes(&self) -> Vec<String> {
        let asked = self.refusals.iter().filter(|(_, stub)| stub.was_asked.load(Ordering::Relaxed));
        asked.map(|(tool, _)| tool.clone()).collect()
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
            return Ok(checked(planner, output, names)?);
        }
        if let Some(error) = agent.and_then(|agent| reported_error(agent, &output)) {
            return Err(error);
        }
        match agent.and_then(|agent| agent.output_schema.as_ref()).map(|schema| schema.check("output", &output)) {
            Some(Err(fault)) => Err(Error::transient(Code::OutputInvalid, fault)),
            _ => Ok(output),
        }
    }

    pub async fn give(&self, attempt: u32, names: &dyn Names) -> Result<Value, Error> {
        self.was_asked.store(true, Ordering::Relaxed);
        if self.delay_ms > 0 {
            tokio::time::sleep(Duration::from_millis(self.delay_ms)).await;
        }
        let fails_for_now = self.fail_times.is_some_and(|times| attempt <= times);
        match &self.error {
            Some(error) if fails_for_now || self.fail_times.is_none() => {
                return Err(Error {
                    recoverable: error.recoverable || fails_for_now,
                    ..Error::named(&error.code, &error.message)
                });
            }
            None if fails_for_now => {
                return Err(Error::transient(Code::StubFailure, format!("attempt {attempt} fails, as stubbed")));
            }
            _ => {}
        }
        let Some(computed) = &self.output_from else { return Ok(self.output.clone()) };
        computed.evaluate(names).map_err(|error| Error::fatal(Code::ExpressionFailed, error.to_string()))
    }
}
