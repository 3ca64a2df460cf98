//! The outcome envelope. It is derived from a stored record alone, so every reader sees the same one.

use chrono::{DateTime, SecondsFormat};
use serde_json::{Value, json};

use crate::{Ending, Instance, Key, Message, Outcome, PolicyDecision, Run, Source, Status, Subjects, Usage, Verdict};

/// Leaves room, within the broker's default limit of 1 MiB, for the rest of the event.
const MAX_RESULT_BYTES_IN_EVENT: usize = 512 << 10;

pub fn timestamp(ms: u64) -> String {
    DateTime::from_timestamp_millis(ms as i64).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// What agents' and workflows' envelopes share.
struct Summary<'a> {
    run: &'a Run,
    id: String,
    kind: &'static str,
    source: &'a Source,
    step_id: Option<&'a str>,
    ending: &'a Ending,
    span_ms: (u64, u64),
    usage: &'a Usage,
    stubbed: bool,
}

impl Summary<'_> {
    fn duration_ms(&self) -> u64 {
        self.span_ms.1.saturating_sub(self.span_ms.0)
    }

    /// The fields that hold nothing of what was read or written.
    fn metadata(&self) -> Value {
        let Self { run, source, .. } = self;
        let mut metadata = json!({
            "outcome_id": self.id,
            "status": self.ending.status().name(),
            "correlation_id": run.correlation_id,
            "source": {"type": self.kind, "id": source.id, "version": source.version, "domain": source.domain},
            "run_id": run.id.value,
            "usage": self.usage,
            "stubbed": self.stubbed,
        });
        if let Some(step_id) = self.step_id {
            metadata["step_id"] = step_id.into();
        }
        metadata
    }

    /// `result` is left null.
    fn envelope(&self, cause: &str, decisions: &[PolicyDecision]) -> Value {
        let mut envelope = self.metadata();
        envelope["outcome_version"] = "1.0".into();
        envelope["causation_id"] = cause.into();
        envelope["result"] = Value::Null;
        envelope["quality"] = Value::Null;
        envelope["errors"] = json!(self.ending.errors);
        envelope["escalation"] = Value::Null;
        envelope["policy"] = policy(decisions);
        envelope["timing"] = json!({
            "started_at": timestamp(self.span_ms.0),
            "completed_at": timestamp(self.span_ms.1),
            "duration_ms": self.duration_ms(),
        });
        envelope["execution_context"] = Value::Null;
        envelope
    }

    /// `data` is the metadata, or an envelope.
    fn event(&self, subjects: &Subjects, cause: &str, mut data: Value) -> Message {
        let (subject, at_ms) = (subjects.outcome(self.ending.status()), self.span_ms.1);
        data["event_type"] = subject.as_str().into();
        data["duration_ms"] = self.duration_ms().into();
        data["emitted_at"] = timestamp(at_ms).into();
        data["workflow_id"] = self.run.workflow_id.as_str().into();
        Message::structured(subject.clone(), &subject, &self.id, &self.run.lineage(cause), at_ms, data)
    }
}

fn outcome_id(run: &Run, key: &Key) -> String {
    run.id.event_id(format_args!("outcome:{key}"))
}

fn policy(decisions: &[PolicyDecision]) -> Value {
    decisions.last().map_or(Value::Null, |last| json!({"decision": last.decision, "decisions": decisions}))
}

fn with_result(mut envelope: Value, ending: &Ending) -> Value {
    envelope["result"] = ending.output.as_ref().map_or(Value::Null, |output| output.value().clone());
    envelope
}

impl Verdict {
    /// An agent's last verdict has an envelope. Retries and deterministic steps have none.
    pub fn envelope(&self, run: &Run, step: &Instance) -> Option<Value> {
        let envelope = self.summary(run, step)?.envelope(&self.causation_id, &self.policy);
        let mut envelope = with_result(envelope, &self.ending);
        envelope["quality"] = envelope["result"]["quality"].clone();
        envelope["model"] = json!(self.model);
        Some(envelope)
    }

    pub fn event(&self, subjects: &Subjects, run: &Run, step: &Instance) -> Option<Message> {
        self.summary(run, step).map(|summary| summary.event(subjects, &self.causation_id, summary.metadata()))
    }

    fn summary<'a>(&'a self, run: &'a Run, step: &Instance) -> Option<Summary<'a>> {
        Some(Summary {
            run,
            source: self.agent.as_ref().filter(|_| self.retry_at_ms.is_none())?,
            id: outcome_id(run, &Key::Verdict { step: step.clone(), attempt: self.attempt }),
            kind: "agent",
            step_id: Some(&self.step_id),
            ending: &self.ending,
            span_ms: (self.reached_at_ms, self.at_ms),
            usage: &self.usage,
            stubbed: self.stubbed,
        })
    }
}

impl Outcome {
    pub fn envelope(&self) -> Value {
        with_result(self.envelope_without_result(), &self.ending)
    }

    pub fn id(&self) -> String {
        outcome_id(&self.run, &Key::Outcome)
    }

    pub fn event(&self, subjects: &Subjects, metadata_only: bool) -> Message {
        let summary = self.summary();
        let data = match self.ending.output.as_ref().map_or(0, |output| output.json().len()) {
            _ if metadata_only => summary.metadata(),
            ..=MAX_RESULT_BYTES_IN_EVENT => self.envelope(),
            size => {
                let mut envelope = self.envelope_without_result();
                envelope["result_ref"] = json!({"run_id": self.run.id.value, "bytes": size});
                envelope
            }
        };
        summary.event(subjects, &self.causation_id, data)
    }

    fn summary(&self) -> Summary<'_> {
        Summary {
            run: &self.run,
            id: self.id(),
            kind: "workflow",
            source: &self.workflow,
            step_id: None,
            ending: &self.ending,
            span_ms: (self.run.started_at_ms, self.at_ms),
            usage: &self.notes.usage,
            stubbed: self.notes.stubbed,
        }
    }

    fn envelope_without_result(&self) -> Value {
        let notes = &self.notes;
        let mut envelope = self.summary().envelope(&self.run.causation_id, &notes.policy);
        if self.ending.status() == Status::Escalated {
            let reason = self.ending.errors.first().map(|error| &error.code);
            let request = notes.policy.iter().rev().find_map(|decision| decision.approval_id.as_ref());
            envelope["escalation"] =
                json!({"reason": reason, "target": self.escalation_target, "hitl_request_id": request});
        }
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
        envelope
    }
}
