//! Approvals, and writes in doubt.

use std::sync::Arc;

use axum::extract::{Path, Query};
use axum::routing::{get, post};
use axum::{Json, Router};
use quorate_flow::waits::{reply_schema, takes_data};
use quorate_runtime::describe_wait;
use quorate_wire::{Code, Data, Decided, Response, RunId, Wait, WaitId, WaitKind};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{Approver, ReaderOrApprover};
use super::request::{Given, page, page_size};
use super::{Api, ApiError, JsonReply, Result};

const MAX_NAME_BYTES: usize = 256;

pub fn routes() -> Router<Arc<Api>> {
    let listing = |kind| get(move |caller, query| list(kind, caller, query));
    let deciding = |kind, decision| post(move |caller, id, given| decide(kind, decision, caller, id, given));
    Router::new()
        .route("/v1/approvals", listing(WaitKind::Approval))
        .route("/v1/approvals/{id}/approve", deciding(WaitKind::Approval, Decided::Yes))
        .route("/v1/approvals/{id}/reject", deciding(WaitKind::Approval, Decided::No))
        .route("/v1/effects", listing(WaitKind::Reconciliation))
        .route("/v1/effects/{id}/done", deciding(WaitKind::Reconciliation, Decided::Yes))
        .route("/v1/effects/{id}/not-done", deciding(WaitKind::Reconciliation, Decided::No))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listing {
    workflow_id: Option<String>,
    run_id: Option<String>,
    limit: Option<usize>,
    after: Option<String>,
}

async fn list(kind: WaitKind, caller: ReaderOrApprover, Query(query): Query<Listing>) -> JsonReply {
    let runtime = &caller.runtime;
    let wanted = query.workflow_id.as_ref();
    let run = query.run_id.as_deref().map(|id| RunId::parse(id).ok_or_else(|| ApiError::invalid("`run_id` is a UUID")));
    let filter = runtime.waits.listings(kind, run.transpose()?.as_ref());
    let pick = |listing| async move {
        let wait = runtime.waits.listed_wait(kind, &listing).await?;
        let is_wanted = |wait: &Wait| wanted.is_none_or(|it| *it == wait.token.run.workflow_id);
        let Some((id, wait)) = wait.filter(|(_, wait)| is_wanted(wait)) else { return Ok(None) };
        let mut shown = describe_wait(&id, &wait);
        let plan = runtime.registry.plan_of(&wait.token.run).await?;
        shown["takes_data"] = takes_data(&plan, &wait).into();
        if let Some(schema) = reply_schema(&plan, &wait) {
            shown["reply_schema"] = schema.json().clone();
        }
        Ok(Some(shown))
    };
    let (waits, next) = page(runtime, &filter, (query.after.as_deref(), page_size(query.limit)?), pick).await?;
    Ok(Json(json!({format!("{}s", kind.name()): waits, "next": next})))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reply {
    pub reason: String,
    pub digest: String,
    pub by: Option<String>,
    pub data: Option<Value>,
}

impl Approver {
    pub async fn respond(&self, kind: WaitKind, id: &WaitId, decision: Decided, reply: Reply) -> Result<Response> {
        if self.key.is_some() && reply.by.is_some() && reply.by != self.owner {
            return Err(ApiError::of(Code::Forbidden, "a key decides only in its owner's name"));
        }
        let by = reply
            .by
            .or_else(|| self.owner.clone())
            .filter(|name| !name.trim().is_empty() && name.len() <= MAX_NAME_BYTES);
        let by = by
            .ok_or_else(|| ApiError::invalid(format!("say who decides, in `by`, in at most {MAX_NAME_BYTES} bytes")))?;
        let data = reply.data.map(Data::within_limits).transpose();
        let data = data.map_err(|excess| ApiError::of(Code::ValueTooLarge, format!("`data` {excess}")))?;
        let response = Response {
            decision: decision.into(),
            by,
            reason: reply.reason,
            data,
            digest: reply.digest,
            ..Response::default()
        };
        Ok(self.runtime.waits.respond(kind, id, response).await??)
    }
}

async fn decide(
    kind: WaitKind,
    decision: Decided,
    caller: Approver,
    Path(id): Path<String>,
    Given(reply): Given<Reply>,
) -> JsonReply {
    let id = WaitId::parse(&id)
        .ok_or_else(|| ApiError::of(Code::UnknownId, format!("that is no id of an {}", kind.name())))?;
    Ok(Json(crate::views::decision(&id, &caller.respond(kind, &id, decision, reply).await?)))
}
