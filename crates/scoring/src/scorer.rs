//! A scorer as people write it, and its score.

use quorate_plan::{Expr, INPUT, Schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::check::{Check, EXPRESSION_NAMES, Order};
use crate::examiner::Judge;
use crate::observation::find;
use crate::{Examiner, Observation};

const RESULT: &str = "result";
const KINDS: [&str; 15] = [
    "equals",
    "json_path_equals",
    "contains",
    "matches",
    "near",
    "schema",
    "expression",
    "tools",
    "max_cost",
    "max_duration_ms",
    "verdict_complete",
    "verifier_passed",
    "graded",
    "function",
    "judge",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    pub scorer: String,
    /// `None` if the scorer could not tell.
    pub passed: Option<bool>,
    /// From 0 to 1, for a scorer that grades.
    pub grade: Option<f64>,
    pub reason: String,
}

/// A score, before it has its scorer's name.
pub(crate) struct Finding {
    pub passed: Option<bool>,
    pub grade: Option<f64>,
    pub reason: String,
}

impl Finding {
    pub fn unless(is_well: bool, fault: impl FnOnce() -> String) -> Self {
        Self { passed: Some(is_well), grade: None, reason: if is_well { String::new() } else { fault() } }
    }

    pub fn failed(reason: String) -> Self {
        Self::unless(false, || reason)
    }

    pub fn unscored(reason: String) -> Self {
        Self { passed: None, grade: None, reason }
    }
}

#[derive(Clone, Debug)]
enum Rule {
    Check(Check),
    Examiner(Examiner),
}

#[derive(Clone, Debug)]
pub struct Scorer {
    pub(crate) name: String,
    /// Without one, it looks at the run.
    pub step: Option<String>,
    /// In the envelope of the run or the step.
    path: String,
    rule: Rule,
}

/// The keys of a scorer that have yet to be read.
struct Keys(Map<String, Value>);

impl Keys {
    fn optional<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, String> {
        let read = |value| serde_json::from_value(value).map_err(|error| format!("`{key}`: {error}"));
        self.0.shift_remove(key).map(read).transpose()
    }

    fn required<T: DeserializeOwned>(&mut self, key: &str) -> Result<T, String> {
        self.optional(key)?.ok_or_else(|| format!("it needs `{key}`"))
    }

    fn at_least_zero(&mut self, key: &str) -> Result<f64, String> {
        Some(self.required(key)?).filter(|number| *number >= 0.0).ok_or_else(|| format!("`{key}` is not below 0"))
    }

    fn share(&mut self, key: &str) -> Result<Option<f64>, String> {
        match self.optional(key)? {
            Some(share) if !(0.0..=1.0).contains(&share) => Err(format!("`{key}` is from 0 to 1")),
            share => Ok(share),
        }
    }

    fn rule(&mut self, kind: &str) -> Result<Rule, String> {
        let check = match kind {
            "equals" | "json_path_equals" => Check::Equals(self.required(kind)?),
            "contains" => Check::Contains(self.required(kind)?),
            "matches" => Check::Matches(self.required::<String>(kind)?.parse().map_err(|it| format!("{it}"))?),
            "near" => Check::Near { wanted: self.required(kind)?, within: self.at_least_zero("within")? },
            "schema" => Check::Schema(Schema::parse(self.required(kind)?)?.into()),
            "expression" => Check::Expression(expression(&self.required::<String>(kind)?)?),
            "tools" => {
                Check::Tools { wanted: self.required(kind)?, order: self.optional("order")?.unwrap_or(Order::Exact) }
            }
            "max_cost" => Check::MaxCost(self.at_least_zero(kind)?),
            "max_duration_ms" => Check::MaxDuration(self.required(kind)?),
            "graded" => Check::Graded { least: self.share(kind)?.unwrap_or_default() },
            "function" => {
                let name = self.required(kind)?;
                return Ok(Rule::Examiner(Examiner::Function { name, least: self.share("min")? }));
            }
            "judge" => return Ok(Rule::Examiner(Examiner::Judge(self.judge()?))),
            _ if !self.required::<bool>(kind)? => return Err(format!("`{kind}` can only be true")),
            "verdict_complete" => Check::VerdictComplete,
            _ => Check::VerifierPassed,
        };
        Ok(Rule::Check(check))
    }

    fn judge(&mut self) -> Result<Judge, String> {
        let rubric: String = self.required("judge")?;
        let models = match (self.optional::<Vec<String>>("models")?, self.optional("model")?, self.optional("votes")?) {
            (Some(models), None, None) => models,
            (Some(_), ..) => {
                return Err("`models` has a vote for each, and goes with neither `model` nor `votes`".to_owned());
            }
            (None, model, votes) => {
                vec![model.unwrap_or_else(|| "default".to_owned()); usize::from(votes.unwrap_or(1u8))]
            }
        };
        if rubric.trim().is_empty() || !(1..=Judge::MOST_VOTES).contains(&models.len()) {
            return Err(format!("a judge has a rubric, and 1 to {} votes", Judge::MOST_VOTES));
        }
        Ok(Judge { rubric, models })
    }
}

fn expression(source: &str) -> Result<Expr, String> {
    let expression = Expr::parse(source).map_err(|error| format!("`{source}`: {error}"))?;
    match expression.reads().into_iter().find(|read| !EXPRESSION_NAMES.contains(&read.name.as_str())) {
        Some(read) => Err(format!("`{source}` reads `{}`; it can read {}", read.name, EXPRESSION_NAMES.join(", "))),
        None => Ok(expression),
    }
}

impl Scorer {
    /// Why [`Self::unchanged`] fails a run.
    pub const CHANGED: &str = "it has changed";

    /// It is a map with the key of one kind, or only the name of a kind that takes no value.
    pub fn read(written: Value) -> Result<Self, String> {
        let mut keys = match written {
            Value::Object(keys) => Keys(keys),
            Value::String(kind) => Keys([(kind, true.into())].into_iter().collect()),
            _ => return Err("a scorer is a map, such as {contains: refund}".to_owned()),
        };
        let [kind] = KINDS.into_iter().filter(|kind| keys.0.contains_key(*kind)).collect::<Vec<_>>()[..] else {
            return Err(format!("a scorer has exactly one of the keys {}", KINDS.join(", ")));
        };
        let rule = keys.rule(kind)?;
        let step: Option<String> = keys.optional("step")?;
        let reads_value = !matches!(&rule, Rule::Check(check) if !check.reads_value());
        let path: Option<String> = if reads_value { keys.optional("path")? } else { None };
        let name = keys.optional("name")?.unwrap_or_else(|| {
            let places = step.iter().chain(&path).map(String::as_str);
            [kind].into_iter().chain(places).collect::<Vec<_>>().join(" ")
        });
        if let Some(other) = keys.0.keys().next() {
            return Err(format!("`{kind}` takes no `{other}`"));
        }
        Ok(Self { name, step, path: path.unwrap_or_else(|| RESULT.to_owned()), rule })
    }

    fn of_run(name: &str, path: &str, check: Check) -> Self {
        Self { name: name.to_owned(), step: None, path: path.to_owned(), rule: Rule::Check(check) }
    }

    /// An entry of a case's `expect`.
    pub fn expecting(path: &str, wanted: Value) -> Self {
        Self::of_run(path, path, Check::Equals(wanted))
    }

    /// Likewise, but from a table, whose cells have no types.
    pub fn expecting_cell(path: &str, cell: String) -> Self {
        Self::of_run(path, path, Check::IsWrittenAs(cell))
    }

    pub fn expecting_error(code: String) -> Self {
        Self::of_run("error", "errors", Check::HasError(code))
    }

    /// For a trial that has no other.
    pub fn unchanged() -> Self {
        Self::of_run("unchanged", RESULT, Check::Unchanged)
    }

    pub fn reads_cost_or_time(&self) -> bool {
        matches!(self.rule, Rule::Check(Check::MaxCost(_) | Check::MaxDuration(_)))
    }

    /// Whether it says how the run is to end, so that a run without a result may be what is wanted.
    pub fn judges_ending(&self) -> bool {
        self.step.is_none() && ["status", "errors"].contains(&self.path.split('.').next().unwrap_or_default())
    }

    /// Its step, without a round or an item.
    pub fn step_id(&self) -> Option<&str> {
        self.step.as_ref()?.split('@').next()
    }

    pub(crate) fn reads_steps(&self) -> bool {
        self.step.is_some() || matches!(self.rule, Rule::Check(Check::Expression(_)))
    }

    /// The tools that it names.
    pub fn tools(&self) -> &[String] {
        if let Rule::Check(Check::Tools { wanted, .. }) = &self.rule { wanted } else { &[] }
    }

    pub fn examiner(&self) -> Option<&Examiner> {
        if let Rule::Examiner(examiner) = &self.rule { Some(examiner) } else { None }
    }

    fn named(&self, Finding { passed, grade, reason }: Finding) -> Score {
        Score { scorer: self.name.clone(), passed, grade, reason }
    }

    fn envelope<'a>(&self, run: &'a Observation) -> Result<&'a Value, Finding> {
        let Some(step) = &self.step else { return Ok(&run.envelope) };
        run.steps.get(step).ok_or_else(|| Finding::failed(format!("the step {step} did not run")))
    }

    fn value<'a>(&self, envelope: &'a Value) -> Result<&'a Value, Finding> {
        find(envelope, &self.path).ok_or_else(|| Finding::failed(format!("there is no {}", self.place())))
    }

    fn place(&self) -> String {
        match &self.step {
            Some(step) => format!("{} of {step}", self.path),
            None => self.path.clone(),
        }
    }

    /// The input for its examiner's workflow, if it has one and the run has the value.
    pub fn question(&self, run: &Observation) -> Option<Value> {
        let value = self.envelope(run).and_then(|envelope| self.value(envelope)).ok()?;
        Some(self.examiner()?.input(serde_json::json!({INPUT: run.input, RESULT: value})))
    }

    /// `answer` is what came of its [question](Self::question), if there was one.
    pub fn score(&self, run: &Observation, answer: &Observation) -> Score {
        let envelope = match self.envelope(run) {
            Ok(envelope) => envelope,
            Err(finding) => return self.named(finding),
        };
        self.named(match (&self.rule, self.value(envelope)) {
            (Rule::Check(check), _) if !check.reads_value() => check.on_run(run, self.step.as_deref(), envelope),
            (_, Err(finding)) => finding,
            (Rule::Check(check), Ok(value)) => check.on_value(&self.place(), value),
            (Rule::Examiner(examiner), Ok(_)) => examiner.finding(answer),
        })
    }
}
