//! The forms in which steps and barriers are shown.

use quorate_wire::{Error, PolicyDecision, Status, Usage, schema_of_words};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa::openapi::{RefOr, Schema};

use crate::views::{State, StepState};

#[derive(Serialize, ToSchema)]
pub struct RunSteps {
    #[schema(value_type = State)]
    pub status: &'static str,
    /// In the order in which they were reached.
    pub steps: Vec<ShownStep>,
    /// How many steps match.
    pub total: usize,
    /// One for each `step_id` and state, in the order in which they were first reached.
    pub groups: Vec<StepGroup>,
    /// Of all attempts that have ended.
    pub usage: Usage,
    pub barriers: Vec<Barrier>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Step)]
pub struct ShownStep {
    /// Its id, then its round or item, as in `draft@2`.
    pub step: String,
    pub step_id: String,
    #[schema(value_type = StepState)]
    pub state: &'static str,
    pub reached_at: String,
    pub ended_at: Option<String>,
    /// Those that have ended.
    pub attempts: Vec<Attempt>,
    pub usage: Usage,
    pub model: Option<String>,
    pub stubbed: bool,
    /// The run that it started.
    pub child: Option<String>,
    /// The run whose result it took.
    pub inherited_from: Option<String>,
    /// How many exchanges of its memory the model was not shown.
    pub exchanges_left_out: u32,
    /// What its gates and approvers decided.
    pub policy: Vec<PolicyDecision>,
}

#[derive(Serialize, ToSchema)]
pub struct Attempt {
    pub attempt: u32,
    #[schema(value_type = Status)]
    pub status: &'static str,
    pub ended_at: String,
    pub errors: Vec<Error>,
    pub usage: Usage,
}

#[derive(Serialize, ToSchema)]
pub struct StepGroup {
    pub step_id: String,
    #[schema(value_type = StepState)]
    pub state: &'static str,
    /// Of its rounds and items.
    pub count: usize,
    /// The last of them.
    pub step: String,
    /// The run whose result that one took.
    pub inherited_from: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct StepDetail {
    #[serde(flatten)]
    #[schema(inline)]
    pub summary: ShownStep,
    /// The round or item before it, of the same `step_id`.
    pub previous: Option<String>,
    /// The one after it.
    pub next: Option<String>,
    /// What the step read, as an object by name. `previous` is its input.
    pub input: Value,
    /// For an agent.
    pub prompt: Option<String>,
    pub output: Value,
    pub tool_calls: Vec<ToolCall>,
}

#[derive(Serialize, ToSchema)]
pub struct ToolCall {
    pub tool: String,
    pub arguments: Value,
    #[schema(schema_with = states_of_calls)]
    pub state: String,
    pub output: Value,
    pub error: Option<Error>,
}

fn states_of_calls() -> RefOr<Schema> {
    schema_of_words(["sent", "done", "refused", "unknown"])
}

#[derive(Serialize, ToSchema)]
pub struct Barrier {
    pub step: String,
    pub step_id: String,
    #[schema(value_type = State)]
    pub state: &'static str,
    pub width: u32,
    /// The branches that have ended or, once it has decided, were counted.
    pub arrived: usize,
    /// For a vote.
    pub tally: Option<Tally>,
}

#[derive(Serialize, ToSchema)]
pub struct Tally {
    pub required: f64,
    /// Null until there is one.
    pub decision: Value,
    pub votes: Vec<Vote>,
}

#[derive(Serialize, ToSchema)]
pub struct Vote {
    pub voter: String,
    /// Null unless it is counted.
    pub vote: Value,
    pub weight: f64,
}
