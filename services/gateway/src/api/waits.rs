//! Approvals, questions, and writes in doubt.

use std::sync::Arc;

use axum::extract::Path;
use axum::http::HeaderMap;
use axum::routing::{get, post};
use axum::{Json, Router};
use quorate_flow::forms::read_typed;
use quorate_flow::step_at;
use quorate_flow::waits::{Responder, check_responder, expiry, reply_schema, takes_data, withdrawal};
use quorate_plan::Action;
use quorate_runtime::{describe_response, describe_wait};
use quorate_wire::{Code, Data, Decided, Part, Response, RunId, Wait, WaitId, WaitKind, has_labels};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{self, Allowed, Approver, ReaderOrApprover, StarterOrApprover};
use super::request::{Labelled, fields, page, page_size};
use super::{Api, ApiError, JsonReply, Result};
use crate::keys::Scope;

const MAX_NAME_BYTES: usize = 256;

pub fn routes() -> Router<Arc<Api>> {
    let listing = |kind| get(move |caller, query, headers| list(kind, caller, query, headers));
    let showing = |kind| get(move |caller, id, headers| show(kind, caller, id, headers));
    let deciding = |kind, decision| {
        post(move |caller: Approver, id, headers, given| decide(kind, decision, caller, id, headers, given))
    };
    let answering = |decision| {
        let answer = move |caller: StarterOrApprover, id, headers, given| {
            decide(WaitKind::Question, decision, caller, id, headers, given)
        };
        post(answer).options(access::preflight)
    };
    Router::new()
        .route("/v1/approvals", listing(WaitKind::Approval))
        .route("/v1/approvals/{id}", showing(WaitKind::Approval))
        .route("/v1/approvals/{id}/approve", deciding(WaitKind::Approval, Decided::Yes))
        .route("/v1/approvals/{id}/reject", deciding(WaitKind::Approval, Decided::No))
        .route("/v1/questions", listing(WaitKind::Question))
        .route("/v1/questions/{id}", showing(WaitKind::Question))
        .route("/v1/questions/{id}/answer", answering(Decided::Yes))
        .route("/v1/questions/{id}/decline", answering(Decided::No))
        .route("/v1/effects", listing(WaitKind::Reconciliation))
        .route("/v1/effects/{id}", showing(WaitKind::Reconciliation))
        .route("/v1/effects/{id}/done", deciding(WaitKind::Reconciliation, Decided::Yes))
        .route("/v1/effects/{id}/not-done", deciding(WaitKind::Reconciliation, Decided::No))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listing {
    workflow_id: Option<String>,
    run_id: Option<String>,
    /// Words that must all be in it, in any letter case.
    search: Option<String>,
    /// Only those that the caller may decide.
    #[serde(default)]
    mine: bool,
    limit: Option<usize>,
    after: Option<String>,
}

/// In its texts and numbers. The names of fields would match every request of a kind.
fn mentions(value: &Value, word: &str) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(|field| mentions(field, word)),
        Value::Array(items) => items.iter().any(|item| mentions(item, word)),
        Value::String(text) => text.to_lowercase().contains(word),
        Value::Number(number) => number.to_string().contains(word),
        Value::Bool(_) | Value::Null => false,
    }
}

impl Listing {
    fn takes(&self, shown: &Value) -> bool {
        let searched =
            ["workflow_id", "legacy_id", "step_id", "reason", "input", "approvers"].map(|field| &shown[field]);
        let is_found = |word: &str| {
            let is_its_id = ["run_id", "correlation_id"]
                .iter()
                .any(|id| shown[id].as_str().is_some_and(|id| id.to_lowercase() == word));
            is_its_id || searched.iter().any(|value| mentions(value, word))
        };
        let search = self.search.as_deref().unwrap_or_default().to_lowercase();
        self.workflow_id.as_ref().is_none_or(|wanted| shown["workflow_id"] == *wanted)
            && (!self.mine || shown["may_decide"] == true)
            && search.split_whitespace().all(is_found)
    }
}

fn wait_id(kind: WaitKind, text: &str) -> Result<WaitId> {
    WaitId::parse(text).ok_or_else(|| unknown(kind))
}

fn unknown(kind: WaitKind) -> ApiError {
    ApiError::of(Code::UnknownId, format!("no {} has that id", kind.name()))
}

impl<const ANY_OF: u8> Allowed<ANY_OF> {
    /// A run's caller needs no more than they needed to start it.
    pub fn check_may_decide(&self, wait: &Wait, responder: &Responder) -> std::result::Result<(), quorate_wire::Error> {
        let is_answer_of_caller = wait.terms.is_for_caller() && self.has(Scope::Trigger);
        if !is_answer_of_caller && !self.has(Scope::Approve) {
            return Err(quorate_wire::Error::fatal(Code::Forbidden, "this needs a key with the scope `approve`"));
        }
        check_responder(wait, responder)
    }

    async fn describe(&self, id: &WaitId, wait: &Wait, responder: &Responder) -> quorate_runtime::Result<Value> {
        let mut shown = describe_wait(id, wait);
        let plan = self.runtime.registry.plan_of(&wait.token.run).await?;
        if let Some(id) = &plan.legacy_id {
            shown["legacy_id"] = id.as_str().into();
        }
        shown["takes_data"] = takes_data(&plan, wait).into();
        if let Some(schema) = reply_schema(&plan, wait) {
            shown["reply_schema"] = schema.json().clone();
        }
        if matches!(step_at(&plan, &wait.token)?.0.action, Action::Takeover(_)) && wait.kind() == WaitKind::Question {
            shown["is_handoff"] = true.into();
        }
        let refusal = self.check_may_decide(wait, responder).err();
        shown["may_decide"] = refusal.is_none().into();
        shown["why_not"] = json!(refusal.map(|refusal| refusal.message));
        Ok(shown)
    }
}

async fn list(
    kind: WaitKind,
    caller: ReaderOrApprover,
    Labelled(labels, mut query): Labelled<Listing>,
    headers: HeaderMap,
) -> JsonReply {
    query.workflow_id = caller.runtime.registry.id_meant_by(query.workflow_id).await?;
    let labels = &caller.labels_to_find(labels)?;
    let caller = &caller;
    let query = &query;
    let runtime = &caller.runtime;
    let responder = &caller.responder(&headers)?;
    let run = query.run_id.as_deref().map(|id| RunId::parse(id).ok_or_else(|| ApiError::invalid("`run_id` is a UUID")));
    let filter = runtime.waits.listings(kind, run.transpose()?.as_ref());
    let pick = |listing| async move {
        let Some((id, wait)) = runtime.waits.listed_wait(kind, &listing).await? else { return Ok(None) };
        if !has_labels(&wait.token.run.labels, labels) {
            return Ok(None);
        }
        Ok(Some(caller.describe(&id, &wait, responder).await?).filter(|shown| query.takes(shown)))
    };
    let (waits, next) = page(runtime, &filter, (query.after.as_deref(), page_size(query.limit)?), pick).await?;
    Ok(Json(json!({format!("{}s", kind.name()): waits, "next": next})))
}

/// With what has become of it, if it is no longer open.
async fn show(kind: WaitKind, caller: ReaderOrApprover, Path(id): Path<String>, headers: HeaderMap) -> JsonReply {
    let runtime = &caller.runtime;
    let id = wait_id(kind, &id)?;
    let wait = runtime.journal.read_archived::<Wait>(&id.run, &id.key(Part::Wait)).await?;
    let wait =
        wait.filter(|wait| wait.kind() == kind && caller.sees(&wait.token.run.labels)).ok_or_else(|| unknown(kind))?;
    let mut shown = caller.describe(&id, &wait, &caller.responder(&headers)?).await?;
    shown["decision"] = Value::Null;
    if let Err(refusal) = runtime.waits.find_open(kind, &id).await? {
        let stored = runtime.journal.read_archived::<Response>(&id.run, &id.key(Part::Response)).await?;
        let response =
            stored.or_else(|| expiry(&wait, runtime.now_ms())).or_else(|| withdrawal(&wait, runtime.now_ms()));
        shown["decision"] = json!(response.as_ref().map(describe_response));
        shown["may_decide"] = false.into();
        shown["why_not"] = refusal.message.into();
    }
    Ok(Json(shown))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reply {
    pub reason: String,
    pub digest: String,
    pub by: Option<String>,
    pub data: Option<Value>,
    /// In place of `data`: the value as a person would type it.
    pub text: Option<String>,
}

impl<const ANY_OF: u8> Allowed<ANY_OF> {
    pub async fn respond(
        &self,
        kind: WaitKind,
        id: &WaitId,
        decision: Decided,
        reply: Reply,
        headers: &HeaderMap,
    ) -> Result<Response> {
        if !self.sees_run(&id.run).await? {
            return Err(unknown(kind));
        }
        if self.key.is_some() && reply.by.is_some() && reply.by != self.owner {
            return Err(ApiError::of(Code::Forbidden, "a key decides only in its owner's name"));
        }
        let mut responder = self.responder(headers)?;
        responder.name = reply.by.unwrap_or(responder.name);
        if responder.name.trim().is_empty() || responder.name.len() > MAX_NAME_BYTES {
            return Err(ApiError::invalid(format!("say who decides, in `by`, in at most {MAX_NAME_BYTES} bytes")));
        }
        // Before all else, since a refusal tells who has decided.
        if !self.has(Scope::Approve) {
            let wait = self.runtime.journal.read_archived::<Wait>(&id.run, &id.key(Part::Wait)).await?;
            self.check_may_decide(&wait.ok_or_else(|| unknown(kind))?, &responder)?;
        }
        let value = match (reply.data, reply.text) {
            (Some(_), Some(_)) => return Err(ApiError::invalid("give `data` or `text`, not both")),
            (None, Some(text)) => {
                let wait = self.runtime.waits.find_open(kind, id).await??;
                Some(read_typed(&wait.form.unwrap_or_default(), &text))
            }
            (data, None) => data,
        };
        let data = value.map(Data::within_limits).transpose();
        let data = data.map_err(|excess| ApiError::of(Code::ValueTooLarge, format!("`data` {excess}")))?;
        let response = Response {
            decision: decision.into(),
            reason: reply.reason,
            data,
            digest: reply.digest,
            ..Response::default()
        };
        Ok(self.runtime.waits.respond(kind, id, &responder, response).await??)
    }
}

async fn decide<const ANY_OF: u8>(
    kind: WaitKind,
    decision: Decided,
    caller: Allowed<ANY_OF>,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: axum::body::Body,
) -> JsonReply {
    let id = wait_id(kind, &id)?;
    let reply = fields(caller.body(body).await?)?;
    Ok(Json(crate::views::decision(&id, &caller.respond(kind, &id, decision, reply, &headers).await?)))
}
