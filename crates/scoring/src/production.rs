//! A contract's own scorers, as one small workflow: a step for each examiner, and a last one that gives all the scores.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Examiner, Observation, Score, Scorer};

const MOST_SCORERS: usize = 32;
const LONGEST_NAME: usize = 200;
const LONGEST_REASON: usize = 2000;

pub struct Scorers(Vec<Scorer>);

/// The result of the workflow.
#[derive(Serialize, Deserialize)]
pub struct RunScores {
    pub run_id: String,
    pub scores: Vec<Score>,
}

/// The input of its last step.
#[derive(Deserialize)]
struct Gathered {
    run: Observation,
    /// The output of each step before, or null.
    outputs: Map<String, Value>,
}

fn step_id(index: usize) -> String {
    format!("scorer-{}", index + 1)
}

/// It passes its input on.
fn plain_step(id: &str, with: Value) -> Value {
    let settings = json!({"schema": {"type": "object"}});
    json!({"step_id": id, "step_type": "deterministic", "transform": "schema-validate", "settings": settings, "with": with})
}

impl Scorers {
    /// The step that is to call [`Self::scores`], which no contract can spell.
    pub const LAST_STEP: &str = "scores";

    /// The error has the place of the scorer that is at fault.
    pub fn read(written: &[Value]) -> Result<Self, (usize, String)> {
        let mut names = BTreeSet::new();
        let mut scorers = Vec::new();
        for (index, scorer) in written.iter().enumerate() {
            let scorer = Scorer::read(scorer.clone()).map_err(|fault| (index, fault))?;
            let name = &scorer.name;
            if index == MOST_SCORERS {
                return Err((index, format!("a contract has at most {MOST_SCORERS} scorers")));
            }
            if !(1..=LONGEST_NAME).contains(&name.len()) || name.contains(char::is_control) {
                return Err((index, format!("a scorer's `name` is one line of 1 to {LONGEST_NAME} bytes")));
            }
            if !names.insert(name.clone()) {
                return Err((index, format!("another scorer is called `{name}` too; give each a `name`")));
            }
            scorers.push(scorer);
        }
        Ok(Self(scorers))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Scorer> {
        self.0.iter()
    }

    fn examiners(&self) -> impl Iterator<Item = (String, &Examiner)> {
        self.0.iter().enumerate().filter_map(|(index, scorer)| Some((step_id(index), scorer.examiner()?)))
    }

    /// An examiner that fails leaves its own score unscored, and the others stand.
    pub fn contract(&self) -> Value {
        let mut roles = Map::new();
        let mut steps = Vec::new();
        let mut outputs = Map::new();
        for (id, examiner) in self.examiners() {
            let (own_roles, pattern) = examiner.roles_and_pattern(&id);
            outputs.extend(own_roles.keys().chain([&id]).map(|step| (step.clone(), format!("`{step}`").into())));
            roles.extend(own_roles);
            let question = format!("input.questions['{id}']");
            let when = format!("exists({question})");
            steps.push(json!({"step_id": id, "when": when, "with": question, "execution_pattern": pattern}));
        }
        let mut last = plain_step(Self::LAST_STEP, json!({"run": "input.run", "outputs": outputs}));
        if !steps.is_empty() {
            // The join needs one predecessor that cannot fail.
            steps.push(plain_step("begin", json!({})));
            last["depends_on"] = steps.iter().map(|step| step["step_id"].clone()).collect();
            last["join"] = "available".into();
        }
        let primary = if steps.is_empty() { "sequential" } else { "graph" };
        steps.push(last);
        json!({"agent_roles": roles, "execution_pattern": {"primary": primary, "steps": steps}})
    }

    /// The workflow's input, for one run.
    pub fn input(&self, mut run: Observation) -> Value {
        let asked = self.0.iter().enumerate();
        let questions: Value = asked.filter_map(|(index, it)| Some((step_id(index), it.question(&run)?))).collect();
        if !self.0.iter().any(Scorer::reads_steps) {
            run.steps.clear();
        }
        json!({"run": run, "questions": questions})
    }

    /// The last step's output, given its input.
    pub fn scores(&self, input: &Value) -> serde_json::Result<RunScores> {
        let Gathered { run, outputs } = Gathered::deserialize(input)?;
        let score = |(index, scorer): (usize, &Scorer)| {
            let mut score = scorer.score(&run, &answer_of(&step_id(index), &outputs));
            score.reason = score.reason.chars().take(LONGEST_REASON).collect();
            score
        };
        let run_id = run.envelope["run_id"].as_str().unwrap_or_default().to_owned();
        Ok(RunScores { run_id, scores: self.0.iter().enumerate().map(score).collect() })
    }
}

/// As if the examiner had been a run of its own.
fn answer_of(id: &str, outputs: &Map<String, Value>) -> Observation {
    let result = outputs.get(id).unwrap_or(&Value::Null);
    let status = if result.is_null() { "failure" } else { "success" };
    let prefix = format!("{id}-");
    let own = outputs.iter().filter(|(step, _)| step.starts_with(&prefix));
    Observation {
        envelope: json!({"status": status, "result": result}),
        steps: own.map(|(step, output)| (step.clone(), json!({"result": output}))).collect(),
        ..Observation::default()
    }
}
