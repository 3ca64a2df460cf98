//! Reading a workflow's outcome back from its event, for a run whose records are lost.

use serde_json::Value;

use crate::{
    ChildOutcome, Code, Data, Ending, Error, Notes, Outcome, PolicyDecision, Run, RunId, Source, Status, Usage, time_of,
};

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn status(name: &Value) -> Option<Status> {
    Status::ALL.into_iter().find(|status| name == status.name())
}

fn usage(told: &Value) -> Usage {
    let count = |name: &str| told[name].as_u64();
    Usage {
        input_tokens: count("input_tokens").unwrap_or(0),
        output_tokens: count("output_tokens").unwrap_or(0),
        model_calls: count("model_calls").unwrap_or(0),
        cost: told["cost"].as_f64().map(crate::to_millionths),
        calls_with_unknown_tokens: count("calls_with_unknown_tokens"),
        cached_input_tokens: count("cached_input_tokens"),
        cache_write_tokens: count("cache_write_tokens"),
        reasoning_tokens: count("reasoning_tokens"),
    }
}

fn decision(told: &Value) -> Option<PolicyDecision> {
    Some(PolicyDecision {
        gate: text(&told["gate"])?,
        decision: text(&told["decision"])?,
        by: text(&told["by"])?,
        reason: text(&told["reason"])?,
        approval_id: text(&told["approval_id"]),
    })
}

fn child(told: &Value) -> Option<ChildOutcome> {
    Some(ChildOutcome {
        workflow_id: text(&told["workflow_id"])?,
        run: RunId::parse(told["run_id"].as_str()?)?,
        status: status(&told["status"]).map(Into::into),
    })
}

fn notes(data: &Value) -> Notes {
    let context = &data["execution_context"];
    let count = |name: &str| context[name].as_u64().map(|count| count as u32);
    Notes {
        stubbed: data["stubbed"] == true,
        usage: usage(&data["usage"]),
        parallel_task_count: count("parallel_task_count"),
        partial_failure_count: count("partial_failure_count"),
        iterations_used: count("iterations_used"),
        quorum_achieved: text(&context["quorum_achieved"]),
        branches_taken: list(&context["branches_taken"]).filter_map(text).collect(),
        sub_workflow_outcomes: list(&context["sub_workflow_outcomes"]).filter_map(child).collect(),
        policy: list(&data["policy"]["decisions"]).filter_map(decision).collect(),
        ..Notes::default()
    }
}

fn ending(data: &Value) -> Option<Ending> {
    let errors = list(&data["errors"]).filter_map(|error| serde_json::from_value(error.clone()).ok());
    let mut ending = Ending::of(status(&data["status"])?, errors);
    match data.get("result").filter(|_| data["result_ref"].is_null()) {
        Some(Value::Null) if !ending.status().has_result() => {}
        Some(result) => ending.output = Some(Data::unreferenced(result)),
        None => ending.errors.push(Error::fatal(Code::RecordsGone, "its result was lost with the ledger's database")),
    }
    Some(ending)
}

impl Outcome {
    /// `data` is that of an event. `None` unless it tells of a workflow's end.
    pub fn recovered_from(data: &Value) -> Option<Self> {
        let source = Some(&data["source"]).filter(|source| source["type"] == "workflow")?;
        let at_ms = time_of(data["emitted_at"].as_str()?)?;
        let id = RunId::parse(data["run_id"].as_str()?)?;
        let run = Run {
            workflow_id: text(&data["workflow_id"])?,
            correlation_id: text(&data["correlation_id"])?,
            causation_id: text(&data["causation_id"]).unwrap_or_default(),
            traceparent: id.traceparent(),
            started_at_ms: at_ms.saturating_sub(data["duration_ms"].as_u64()?),
            kept_until_ms: at_ms,
            labels: serde_json::from_value(data["labels"].clone()).unwrap_or_default(),
            id,
            ..Run::default()
        };
        Some(Self {
            run,
            workflow: Source {
                id: text(&source["id"])?,
                version: text(&source["version"])?,
                domain: text(&source["domain"]),
            },
            pattern: text(&data["execution_context"]["execution_pattern"]).unwrap_or_default(),
            ending: ending(data)?,
            notes: notes(data),
            at_ms,
            escalation_target: text(&data["escalation"]["target"]),
            is_recovered: Some(true),
            ..Self::default()
        })
    }

    /// Only the run's ending is known, and not the steps and writes that led to it.
    pub fn lacks_its_records(&self) -> bool {
        self.is_recovered() || self.erasure.is_some()
    }

    /// It had a result, which its event did not hold or which has been erased.
    pub fn has_lost_its_result(&self) -> bool {
        self.lacks_its_records() && self.ending.status().has_result() && self.ending.output.is_none()
    }
}
