//! A run as ArcFlow's clients expect to read it.

use quorate_wire::{Body, Error, Status, WaitKind, timestamp};
use serde_json::{Value, json};

use crate::History;

/// ArcFlow's code for one of ours.
pub fn arcflow_code(error: &Error) -> &'static str {
    match &*error.code {
        "UNKNOWN_WORKFLOW" | "UNKNOWN_VERSION" => "WorkflowNotFound",
        "MAX_ITERATIONS_EXCEEDED" | "INVALID_DEFINITION" => "InvalidWorkflowDefinition",
        "APPROVAL_REJECTED" => "HumanRejected",
        "APPROVAL_TIMEOUT" | "EXPIRED" => "HumanTimeout",
        "ALREADY_DECIDED" => "AlreadyApproved",
        "UNKNOWN_ID" | "NO_LONGER_WAITING" => "ApprovalNotFound",
        "TIMEOUT" | "CALLBACK_TIMEOUT" | "MODEL_TIMEOUT" => "Timeout",
        "MODEL_RATE_LIMITED" => "RateLimited",
        "NAMESPACE_MISSING" => "MemoryError",
        "UNAVAILABLE" => "InternalError",
        code if code.starts_with("MODEL_") => "ProviderError",
        code if code.starts_with("TOOL_") => "ToolExecutionFailed",
        _ => "StepExecutionFailed",
    }
}

impl History {
    pub fn as_arcflow(&self) -> Value {
        let (run, outcome, wait) = (&self.admission.run, self.outcome(), self.open_waits().next());
        let verdicts =
            || self.records.iter().filter_map(|(_, body)| if let Body::Verdict(it) = body { Some(it) } else { None });
        let status = match outcome.map(|it| it.ending.status()) {
            Some(Status::Success | Status::Partial) => "Completed",
            Some(Status::Cancelled) => "Cancelled",
            Some(_) => "Failed",
            None if wait.is_some() => "Interrupted",
            None if verdicts().next_back().is_some_and(|it| it.retry_at_ms.is_some()) => "Retrying",
            None if self.records.iter().any(|(_, body)| matches!(body, Body::Start(_))) => "Running",
            None => "Pending",
        };
        let step_count = verdicts().filter(|it| it.ending.status().has_result()).count();
        let (output, error) = match outcome.map(|it| &it.ending) {
            Some(ending) if ending.status().has_result() => (ending.output.as_ref(), None),
            ending => (None, ending.and_then(|it| it.errors.first())),
        };
        let interrupt = wait.filter(|_| outcome.is_none()).map(|(id, wait)| {
            let key = wait.subject.value()["approval_key"].as_str().filter(|_| wait.kind() == WaitKind::Approval);
            json!({"approval_key": key.unwrap_or(id.step.id()), "expires_at": wait.deadline_ms().map(timestamp), "step_index": step_count})
        });
        json!({
            "run_id": run.id.value,
            "trace_id": run.id.value,
            "status": status,
            "result": output.map(|output| json!({"output": output.value(), "step_count": step_count})),
            "error": error.map(|it| json!({"code": arcflow_code(it), "message": it.message, "step_id": it.step_id, "recoverable": it.recoverable})),
            "interrupt": interrupt,
            "created_at": timestamp(run.started_at_ms),
            "completed_at": outcome.map(|it| timestamp(it.at_ms)),
        })
    }
}
