//! What a person, or their notifier, is told of a wait.

use std::ops::Not;

use quorate_wire::{Data, Labels, Response, Wait, WaitId, WaitKind, schema_of_words, timestamp};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa::openapi::{RefOr, Schema};

#[derive(Serialize, ToSchema)]
pub struct ShownWait {
    pub id: String,
    pub run_id: String,
    pub workflow_id: String,
    pub step_id: String,
    pub correlation_id: String,
    /// Why it is asked or, for a question, its text.
    pub reason: String,
    /// Exactly what is decided on.
    pub input: Value,
    /// Of `input`.
    pub digest: String,
    /// Empty means anyone.
    pub approvers: Vec<String>,
    /// Who started the run, if they may not decide.
    pub excluded: Option<String>,
    pub requested_at: String,
    pub deadline: Option<String>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    /// Those who have approved this value already, if any have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approved_by: Vec<String>,
    /// How many people must approve, if more than one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub approvals_needed: Option<u32>,
    /// For a question, whether it is to the run's caller.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub is_for_caller: Option<bool>,
    /// Set if its step has failed, and is held for a person.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_hold: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    form: Option<Form>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    correction: Option<Correction>,
}

/// The `data` that may come with a yes.
#[derive(Serialize, ToSchema)]
struct Form {
    /// JSON Schemas, all of which the whole value must fit.
    #[schema(value_type = Vec<Object>)]
    schemas: Vec<Value>,
    is_required: bool,
    /// For a correction, the paths of the fields that may change, with dots.
    editable: Vec<String>,
    /// For a correction, the value as it is now. Otherwise null.
    value: Value,
}

/// What people have made of the value.
#[derive(Serialize, ToSchema)]
struct Correction {
    /// The last who changed it.
    by: String,
    original: Value,
    value: Value,
}

fn value_of(data: &Data) -> Value {
    data.value().clone()
}

impl ShownWait {
    pub fn of(id: &WaitId, wait: &Wait) -> Self {
        let run = &wait.token.run;
        let form = wait.form.as_ref().map(|form| Form {
            schemas: form.schemas.iter().map(value_of).collect(),
            is_required: form.is_required,
            editable: form.editable.clone(),
            value: Data::value_or_null(form.value.as_ref()),
        });
        let correction = wait.correction.as_ref().and_then(|it| {
            Some(Correction { by: it.by.clone()?, original: value_of(&it.original), value: value_of(&it.value) })
        });
        Self {
            id: id.to_string(),
            run_id: run.id.to_string(),
            workflow_id: run.workflow_id.clone(),
            step_id: id.step.to_string(),
            correlation_id: run.correlation_id.clone(),
            reason: wait.reason.clone(),
            input: value_of(&wait.subject),
            digest: wait.digest.clone(),
            approvers: wait.terms.approvers.clone(),
            excluded: run.initiator.clone().filter(|_| wait.terms.excludes_initiator),
            requested_at: timestamp(wait.at_ms),
            deadline: wait.deadline_ms().map(timestamp),
            labels: run.labels.clone(),
            approved_by: wait.terms.approved_by.clone(),
            approvals_needed: wait.terms.approvals_needed,
            is_for_caller: (wait.kind() == WaitKind::Question).then(|| wait.terms.is_for_caller()),
            is_hold: wait.is_hold(),
            form,
            correction,
        }
    }
}

/// How a wait ended.
#[derive(Serialize, ToSchema)]
pub struct Resolution {
    #[schema(schema_with = decisions)]
    decision: &'static str,
    by: String,
    reason: String,
    at: String,
    /// What was given with it. For a correction, the whole new value.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value)]
    data: Option<Value>,
}

fn decisions() -> RefOr<Schema> {
    schema_of_words(["approved", "rejected", "answered", "declined", "done", "not_done", "expired", "withdrawn"])
}

impl Resolution {
    pub fn of(response: &Response) -> Self {
        Self {
            decision: response.word(),
            by: response.by.clone(),
            reason: response.reason.clone(),
            at: timestamp(response.at_ms),
            data: response.data.as_ref().map(value_of),
        }
    }
}

/// Takes all that a step read or a person gave out of an event about a wait.
pub(super) fn keep_only_metadata(shown: &mut Value) {
    shown["input"] = Value::Null;
    shown["reason"] = Value::Null;
    for (holder, field) in [("", "form"), ("", "correction"), ("/decision", "data")] {
        if let Some(fields) = shown.pointer_mut(holder).and_then(Value::as_object_mut) {
            fields.shift_remove(field);
        }
    }
}
