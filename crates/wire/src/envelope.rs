//! The outcome envelope. It is derived from a stored record alone, so every reader sees the same one.

use chrono::{DateTime, SecondsFormat};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

use crate::{
    Ending, Error, Instance, Key, Labels, Message, Outcome, PolicyDecision, Run, Source, Status, Subjects, Usage,
    Verdict,
};

/// Leaves room, within the broker's default limit of 1 MiB, for the rest of the event.
const MAX_RESULT_BYTES_IN_EVENT: usize = 512 << 10;

pub fn timestamp(ms: u64) -> String {
    DateTime::from_timestamp_millis(ms as i64).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// The reverse of [`timestamp`].
pub fn time_of(timestamp: &str) -> Option<u64> {
    DateTime::parse_from_rfc3339(timestamp).ok()?.timestamp_millis().try_into().ok()
}

/// For a text that is one of these.
pub fn schema_of_words(words: impl IntoIterator<Item = &'static str>) -> RefOr<Schema> {
    ObjectBuilder::new().schema_type(Type::String).enum_values(Some(words)).into()
}

impl PartialSchema for Status {
    fn schema() -> RefOr<Schema> {
        schema_of_words(Self::ALL.map(Self::name))
    }
}

impl ToSchema for Status {}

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

/// The fields that hold nothing of what was read or written, except for the labels.
#[derive(Serialize, ToSchema)]
struct Metadata<'a> {
    outcome_id: String,
    #[schema(value_type = Status)]
    status: &'a str,
    correlation_id: &'a str,
    source: TypedSource<'a>,
    run_id: &'a str,
    usage: &'a Usage,
    stubbed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    step_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, String>)]
    labels: &'a Labels,
}

#[derive(Serialize, ToSchema)]
#[schema(as = OutcomeSource)]
struct TypedSource<'a> {
    #[schema(schema_with = kinds_of_source)]
    r#type: &'a str,
    id: &'a str,
    version: &'a str,
    domain: &'a Option<String>,
}

fn kinds_of_source() -> RefOr<Schema> {
    schema_of_words(["agent", "workflow"])
}

/// The outcome envelope.
#[derive(Serialize, ToSchema)]
#[schema(as = Outcome)]
pub struct Envelope<'a> {
    #[serde(flatten)]
    #[schema(inline)]
    metadata: Metadata<'a>,
    outcome_version: &'a str,
    causation_id: &'a str,
    #[schema(value_type = Value)]
    result: Option<&'a Value>,
    #[schema(value_type = Value)]
    quality: Option<&'a Value>,
    errors: &'a [Error],
    #[schema(value_type = Option<Object>)]
    escalation: Value,
    #[schema(value_type = Option<Object>)]
    policy: Value,
    timing: Timing,
    #[schema(value_type = Option<Object>)]
    execution_context: Value,
    /// Only an agent's has the field.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    model: Option<&'a Option<String>>,
    /// Only an event has the field.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    result_ref: Option<Value>,
    /// Set if the run has been erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    erased: Option<Erased<'a>>,
}

#[derive(Serialize, ToSchema)]
struct Erased<'a> {
    by: &'a str,
    at: String,
}

#[derive(Serialize, ToSchema)]
struct Timing {
    started_at: String,
    completed_at: String,
    duration_ms: u64,
}

#[derive(Serialize)]
struct EventData<'a, T> {
    /// The metadata, or an envelope.
    #[serde(flatten)]
    told: T,
    event_type: &'a str,
    duration_ms: u64,
    emitted_at: String,
    workflow_id: &'a str,
}

impl<'a> Summary<'a> {
    fn duration_ms(&self) -> u64 {
        self.span_ms.1.saturating_sub(self.span_ms.0)
    }

    fn metadata(&self) -> Metadata<'a> {
        let Self { run, source, .. } = self;
        Metadata {
            outcome_id: self.id.clone(),
            status: self.ending.status().name(),
            correlation_id: &run.correlation_id,
            source: TypedSource { r#type: self.kind, id: &source.id, version: &source.version, domain: &source.domain },
            run_id: &run.id.value,
            usage: self.usage,
            stubbed: self.stubbed,
            step_id: self.step_id,
            labels: &run.labels,
        }
    }

    /// `result` is left out, since a large one is dear to parse.
    fn envelope(&self, cause: &'a str, decisions: &[PolicyDecision]) -> Envelope<'a> {
        Envelope {
            metadata: self.metadata(),
            outcome_version: "1.0",
            causation_id: cause,
            result: None,
            quality: None,
            errors: &self.ending.errors,
            escalation: Value::Null,
            policy: policy(decisions),
            timing: Timing {
                started_at: timestamp(self.span_ms.0),
                completed_at: timestamp(self.span_ms.1),
                duration_ms: self.duration_ms(),
            },
            execution_context: Value::Null,
            model: None,
            result_ref: None,
            erased: None,
        }
    }

    fn result(&self) -> Option<&'a Value> {
        self.ending.output.as_ref().map(|output| output.value())
    }

    fn event(&self, subjects: &Subjects, cause: &str, told: impl Serialize) -> Message {
        let subject = subjects.outcome(self.ending.status());
        let at_ms = self.span_ms.1;
        let data = EventData {
            told,
            event_type: &subject,
            duration_ms: self.duration_ms(),
            emitted_at: timestamp(at_ms),
            workflow_id: &self.run.workflow_id,
        };
        Message::structured(subject.clone(), &subject, &self.id, &self.run.lineage(cause), at_ms, data)
    }
}

fn outcome_id(run: &Run, key: &Key) -> String {
    run.id.event_id(format_args!("outcome:{key}"))
}

fn policy(decisions: &[PolicyDecision]) -> Value {
    decisions.last().map_or(Value::Null, |last| json!({"decision": last.decision, "decisions": decisions}))
}

impl Verdict {
    /// An agent's last verdict has an envelope. Retries and deterministic steps have none.
    pub fn envelope<'a>(&'a self, run: &'a Run, step: &Instance) -> Option<impl Serialize + use<'a>> {
        let summary = self.summary(run, step)?;
        Some(Envelope {
            result: summary.result(),
            quality: summary.result().and_then(|result| result.get("quality")),
            model: Some(&self.model),
            ..summary.envelope(&self.causation_id, &self.policy)
        })
    }

    /// `None` if it has no event.
    pub fn event_id(&self, run: &Run, step: &Instance) -> Option<String> {
        self.summary(run, step).map(|summary| summary.id)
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
        let summary = self.summary();
        json!(Envelope { result: summary.result(), ..self.envelope_without_result(&summary) })
    }

    pub fn id(&self) -> String {
        outcome_id(&self.run, &Key::Outcome)
    }

    pub fn event(&self, subjects: &Subjects, metadata_only: bool) -> Message {
        let summary = self.summary();
        if metadata_only {
            return summary.event(subjects, &self.causation_id, summary.metadata());
        }
        let mut envelope = self.envelope_without_result(&summary);
        match self.ending.output.as_ref().map_or(0, |output| output.json().len()) {
            ..=MAX_RESULT_BYTES_IN_EVENT => envelope.result = summary.result(),
            size => envelope.result_ref = Some(json!({"run_id": self.run.id.value, "bytes": size})),
        }
        summary.event(subjects, &self.causation_id, envelope)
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

    fn envelope_without_result<'a>(&'a self, summary: &Summary<'a>) -> Envelope<'a> {
        let notes = &self.notes;
        let mut envelope = summary.envelope(&self.run.causation_id, &notes.policy);
        if self.ending.status() == Status::Escalated {
            let reason = self.ending.errors.first().map(|error| &error.code);
            let request = notes.policy.iter().rev().find_map(|decision| decision.approval_id.as_ref());
            envelope.escalation =
                json!({"reason": reason, "target": self.escalation_target, "hitl_request_id": request});
        }
        envelope.erased = self.erasure.as_ref().map(|it| Erased { by: &it.by, at: timestamp(it.at_ms) });
        let children = notes.sub_workflow_outcomes.iter().map(|child| {
            let status = child.status.map(|_| child.status().name());
            json!({"workflow_id": child.workflow_id, "run_id": child.run.value, "awaited": status.is_some(), "status": status})
        });
        envelope.execution_context = json!({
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
