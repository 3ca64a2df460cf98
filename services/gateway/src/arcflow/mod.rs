//! Runs and errors as ArcFlow's clients expect to read them.

mod trace;

use std::collections::HashMap;

use quorate_formats::Fault;
use quorate_plan::{Action, Plan, Step};
use quorate_runtime::History;
use quorate_wire::{Body, Code, Data, Error, Key, Status, Verdict, WaitId, WaitKind, schema_of_words, timestamp};
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;
use utoipa::openapi::{RefOr, Schema};

pub(crate) use trace::trace;

/// A plan's steps, by their ids.
struct Steps<'a>(HashMap<&'a str, &'a Step>);

impl<'a> Steps<'a> {
    fn of(plan: &'a Plan) -> Self {
        Self(plan.own_steps().map(|step| (&*step.id, step)).collect())
    }

    fn get(&self, id: &str) -> Option<&'a Step> {
        self.0.get(id).copied()
    }

    /// The id of the definition's step that it does the work of.
    fn imported_id(&self, id: &'a str) -> &'a str {
        self.get(id).and_then(|step| step.imported.as_ref()).map_or(id, |imported| &imported.step_id)
    }

    /// Whether ArcFlow would call it a step. Waiting for a binding's job is part of the step before.
    fn is_step(&self, id: &str) -> bool {
        self.get(id).is_none_or(|step| !matches!(step.action, Action::Await(_) | Action::Review(_)))
    }

    /// Of a step that was visited several times, the last.
    fn outputs(&self, history: &History) -> Map<String, Value> {
        let mut outputs = Map::new();
        for verdict in verdicts(history).filter(|verdict| verdict.ending.status().has_result()) {
            let Some(output) = verdict.ending.output.as_ref().map(|output| output.value()) else { continue };
            let text = match (self.get(&verdict.step_id).map(|step| &step.action), output) {
                (Some(Action::Confirm { .. }), _) => json!({"approved": true, "data": output["data"]}).to_string(),
                (_, Value::String(text)) => text.clone(),
                _ => output.to_string(),
            };
            outputs.insert(self.imported_id(&verdict.step_id).to_owned(), text.into());
        }
        outputs
    }
}

/// ArcFlow's code for one of ours, if it has one.
pub(crate) fn code_of(error: &Error) -> Option<&'static str> {
    use Code::*;
    Some(match error.code()? {
        UnknownWorkflow | UnknownVersion => "WorkflowNotFound",
        MaxIterationsExceeded | InvalidDefinition => "InvalidWorkflowDefinition",
        ApprovalRejected => "HumanRejected",
        ApprovalTimeout | Expired => "HumanTimeout",
        AlreadyDecided => "AlreadyApproved",
        UnknownId | NoLongerWaiting => "ApprovalNotFound",
        Timeout | CallbackTimeout | ModelTimeout => "Timeout",
        ModelRateLimited => "RateLimited",
        NamespaceMissing => "MemoryError",
        Unavailable => "InternalError",
        ModelError | ModelNotConfigured | ModelQuotaExhausted | ModelRefused | ModelRequestRejected
        | ModelUnauthorised | ModelUnavailable => "ProviderError",
        ToolFailed | ToolLimitExceeded | ToolNotConfigured | ToolRefused | ToolTimeout | ToolUnavailable => {
            "ToolExecutionFailed"
        }
        _ => return None,
    })
}

/// For the error of a step or a run, which always has a code.
pub(crate) fn code_in_run(error: &Error) -> &'static str {
    code_of(error).unwrap_or("StepExecutionFailed")
}

fn verdicts(history: &History) -> impl DoubleEndedIterator<Item = &Verdict> {
    history.records.iter().filter_map(|(_, body)| match body {
        Body::Verdict(verdict) => Some(verdict),
        _ => None,
    })
}

fn status_of(history: &History) -> &'static str {
    match history.outcome().map(|outcome| outcome.ending.status()) {
        Some(Status::Success | Status::Partial) => "Completed",
        Some(Status::Cancelled) => "Cancelled",
        Some(_) => "Failed",
        None if history.open_waits().next().is_some() => "Interrupted",
        None if verdicts(history).next_back().is_some_and(|last| last.retry_at_ms.is_some()) => "Retrying",
        None if history.records.iter().any(|(_, body)| matches!(body, Body::Start(_))) => "Running",
        None => "Pending",
    }
}

fn describe_error(error: &Error, steps: &Steps) -> Value {
    json!({
        "code": code_in_run(error),
        "message": error.message,
        "step_id": error.step_id.as_deref().map(|id| steps.imported_id(id)),
        "recoverable": error.recoverable,
    })
}

/// A run's approvals, each with the key that answers it alone. Where a key comes again, as in a cycle, it gets a number.
pub(crate) fn approval_keys(history: &History) -> Vec<(WaitId, String)> {
    let mut counts = HashMap::<&str, u32>::new();
    let mut keys = Vec::new();
    for record in &history.records {
        if let (Key::Part(_, step, slot), Body::Wait(wait)) = record
            && wait.kind() == WaitKind::Approval
        {
            let declared = wait.subject.value()["approval_key"].as_str().unwrap_or(step.id());
            let count = counts.entry(declared).or_default();
            *count += 1;
            let key = if *count == 1 { declared.to_owned() } else { format!("{declared}@{count}") };
            keys.push((WaitId { run: history.admission.run.id.clone(), step: step.clone(), slot: slot.clone() }, key));
        }
    }
    keys
}

#[derive(Serialize, ToSchema)]
pub struct ArcFlowRun {
    run_id: String,
    trace_id: String,
    #[schema(schema_with = statuses)]
    pub(crate) status: &'static str,
    #[schema(value_type = Option<Object>)]
    result: Option<Value>,
    #[schema(value_type = Option<Object>)]
    error: Option<Value>,
    #[schema(value_type = Option<Object>)]
    interrupt: Option<Value>,
    created_at: String,
    completed_at: Option<String>,
    /// Of a definition that came with the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub(crate) warnings: Option<Vec<Fault>>,
}

fn statuses() -> RefOr<Schema> {
    schema_of_words(["Pending", "Running", "Completed", "Failed", "Retrying", "Cancelled", "Interrupted"])
}

impl ArcFlowRun {
    /// A token is told the result and an error's code.
    pub(crate) fn for_a_token(mut self) -> Self {
        if let Some(result) = &mut self.result {
            result["step_outputs"] = json!({});
        }
        let error = self.error.map(|error| json!({"code": error["code"], "message": "the run failed"}));
        Self { error, interrupt: None, ..self }
    }
}

pub fn describe_run(history: &History, plan: &Plan) -> ArcFlowRun {
    let steps = Steps::of(plan);
    let run = &history.admission.run;
    let outcome = history.outcome();
    let step_count =
        verdicts(history).filter(|it| it.ending.status().has_result() && steps.is_step(&it.step_id)).count();
    let (output, error) = match outcome.map(|outcome| &outcome.ending) {
        Some(ending) if ending.status().has_result() => (ending.output.as_ref(), None),
        Some(ending) => (None, ending.errors.first()),
        None => (None, None),
    };
    let wait = history.open_waits().next().filter(|_| outcome.is_none());
    let interrupt = wait.map(|(id, wait)| {
        let key = approval_keys(history).into_iter().find(|(approval, _)| *approval == id).map(|(_, key)| key);
        json!({
            "approval_key": key.as_deref().unwrap_or(id.step.id()),
            "expires_at": wait.deadline_ms().map(timestamp),
            "step_id": steps.imported_id(id.step.id()),
            "step_index": step_count,
        })
    });
    let result = |output: &Data| json!({"output": output.value(), "step_count": step_count, "step_outputs": steps.outputs(history)});
    ArcFlowRun {
        run_id: run.id.to_string(),
        trace_id: run.id.to_string(),
        status: status_of(history),
        result: output.map(result),
        error: error.map(|error| describe_error(error, &steps)),
        interrupt,
        created_at: timestamp(run.started_at_ms),
        completed_at: outcome.map(|outcome| timestamp(outcome.at_ms)),
        warnings: None,
    }
}
