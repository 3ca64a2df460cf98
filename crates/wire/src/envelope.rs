//! The outcome envelope. It is derived from a stored record alone, so every reader sees the same one.

use chrono::{DateTime, SecondsFormat};
use serde_json::{Value, json};

use crate::{Ending, Instance, Key, Message, Outcome, PolicyDecision, Run, Source, Status, Subjects, Verdict};

/// Leaves room, within the broker's default limit of 1 MiB, for the rest of the event.
const MAX_RESULT_BYTES_IN_EVENT: usize = 512 << 10;
const METADATA: [&str; 8] =
    ["correlation_id", "outcome_id", "source", "status", "run_id", "step_id", "usage", "stubbed"];

pub fn timestamp(ms: u64) -> String {
    DateTime::from_timestamp_millis(ms as i64).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// The fields that agents' and workflows' envelopes share. `result` is left null.
fn envelope(run: &Run, key: &Key, kind: &str, source: &Source, ending: &Ending, span_ms: (u64, u64)) -> Value {
    json!({
        "outcome_id": run.id.event_id(format_args!("outcome:{key}")),
        "outcome_version": "1.0",
        "status": ending.status().name(),
        "correlation_id": run.correlation_id,
        "causation_id": run.causation_id,
        "source": {"type": kind, "id": source.id, "version": source.version, "domain": source.domain},
        "result": null,
        "quality": null,
        "errors": ending.errors,
        "escalation": null,
        "policy": null,
        "timing": {
            "started_at": timestamp(span_ms.0),
            "completed_at": timestamp(span_ms.1),
            "duration_ms": span_ms.1.saturating_sub(span_ms.0),
        },
        "execution_context": null,
        "run_id": run.id.value,
    })
}

fn policy(decisions: &[PolicyDecision]) -> Value {
    decisions.last().map_or(Value::Null, |last| json!({"decision": last.decision, "decisions": decisions}))
}

fn with_result(mut envelope: Value, ending: &Ending) -> Value {
    envelope["result"] = ending.output.as_ref().map_or(Value::Null, |output| output.value().clone());
    envelope
}

/// The event of an envelope: a few fields of it, or all.
fn event(
    subjects: &Subjects,
    run: &Run,
    status: Status,
    cause: &str,
    at_ms: u64,
    mut data: Value,
    whole: bool,
) -> Message {
    let (subject, duration_ms) = (subjects.outcome(status), data["timing"]["duration_ms"].clone());
    if let Some(fields) = data.as_object_mut().filter(|_| !whole) {
        fields.retain(|name, _| METADATA.contains(&name.as_str()));
    }
    data["event_type"] = subject.as_str().into();
    data["duration_ms"] = duration_ms;
    data["emitted_at"] = timestamp(at_ms).into();
    data["workflow_id"] = run.workflow_id.as_str().into();
    let id = data["outcome_id"].as_str().unwrap_or_default().to_owned();
    Message::structured(subject.clone(), &subject, &id, &run.lineage(cause), at_ms, data)
}

impl Verdict {
    /// An agent's last verdict has an envelope. Retries and deterministic steps have none.
    pub fn envelope(&self, run: &Run, step: &Instance) -> Option<Value> {
        let mut envelope = with_result(self.envelope_without_result(run, step)?, &self.ending);
        envelope["quality"] = envelope["result"]["quality"].clone();
        Some(envelope)
    }

    pub fn event(&self, subjects: &Subjects, run: &Run, step: &Instance) -> Option<Message> {
        let envelope = self.envelope_without_result(run, step)?;
        Some(event(subjects, run, self.ending.status(), &self.causation_id, self.at_ms, envelope, false))
    }

    fn envelope_without_result(&self, run: &Run, step: &Instance) -> Option<Value> {
        let agent = self.agent.as_ref().filter(|_| self.retry_at_ms.is_none())?;
        let key = Key::Verdict { step: step.clone(), attempt: self.attempt };
        let mut envelope = envelope(run, &key, "agent", agent, &self.ending, (self.reached_at_ms, self.at_ms));
        envelope["causation_id"] = self.causation_id.as_str().into();
        envelope["step_id"] = self.step_id.as_str().into();
        envelope["model"] = json!(self.model);
        envelope["policy"] = policy(&self.policy);
        envelope["usage"] = json!(self.usage);
        envelope["stubbed"] = self.stubbed.into();
        Some(envelope)
    }
}

impl Outcome {
    pub fn envelope(&self) -> Value {
        with_result(self.envelope_without_result(), &self.ending)
    }

    pub fn id(&self) -> String {
        self.run.id.event_id(format_args!("outcome:{}", Key::Outcome))
    }

    pub fn event(&self, subjects: &Subjects, metadata_only: bool) -> Message {
        let size = self.ending.output.as_ref().map_or(0, |output| output.json().len());
        let mut envelope = self.envelope_without_result();
        if size > MAX_RESULT_BYTES_IN_EVENT {
            envelope["result_ref"] = json!({"run_id": self.run.id.value, "bytes": size});
        } else if !metadata_only {
            envelope = with_result(envelope, &self.ending);
        }
        event(subjects, &self.run, self.ending.status(), &self.causation_id, self.at_ms, envelope, !metadata_only)
    }

    fn envelope_without_result(&self) -> Value {
        let (run, notes) = (&self.run, &self.notes);
        let mut envelope =
            envelope(run, &Key::Outcome, "workflow", &self.workflow, &self.ending, (run.started_at_ms, self.at_ms));
        if self.ending.status() == Status::Escalated {
            let reason = self.ending.errors.first().map(|error| &error.code);
            let request = notes.policy.iter().rev().find_map(|decision| decision.approval_id.as_ref());
            envelope["escalation"] =
                json!({"reason": reason, "target": self.escalation_target, "hitl_request_id": request});
        }
        envelope["policy"] = policy(&notes.policy);
        let children = notes.sub_workflow_outcomes.iter().map(|child| {
            let status = child.status.map(|_| child.status().name());
            json!({"workflow_id": child.workflow_id, "run_id": child.run.value, "awaited": status.is_some(), "status": status})
        });
        envelope["execution_context"] = json!({
            "execution_pattern": self.pattern,
            "parallel_task_count": notes.parallel_task_count,
            "partial_failure_count": notes.partial_failure_count,
            "sub_workflow_outcomes": Some(children.collect::<Vec<_>>()).filter(|all| !all.is_empty()),
            "quorum_achieved": notes.quorum_achieved,
            "branches_taken": Some(&notes.branches_taken).filter(|all| !all.is_empty()),
            "iterations_used": notes.iterations_used,
        });
        envelope["usage"] = json!(notes.usage);
        envelope["stubbed"] = notes.stubbed.into();
        envelope
    }
}
