//! Approvals, questions, and writes in doubt.

mod routes;

use std::ops::Not;

use axum::Json;
use axum::body::Body;
use axum::http::HeaderMap;
use quorate_flow::forms::read_typed;
use quorate_flow::step_at;
use quorate_flow::waits::{Responder, check_responder, expiry, reply_schema, takes_data, withdrawal};
use quorate_plan::Action;
use quorate_runtime::{Resolution, ShownWait};
use quorate_wire::{Code, Data, Decided, Part, Response, RunId, Wait, WaitId, WaitKind, has_labels, timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

pub use self::routes::routes;
use super::access::{Allowed, ReaderOrApprover};
use super::request::{Labelled, fields, page, page_size, page_sizes};
use super::{ApiError, JsonReply, Result};
use crate::keys::Scope;

const MAX_NAME_BYTES: usize = 256;

/// An approval, a question or a write in doubt.
#[derive(Serialize, ToSchema)]
#[schema(as = Wait)]
struct WaitForCaller {
    #[serde(flatten)]
    #[schema(inline)]
    wait: ShownWait,
    /// Of its workflow, if that has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    legacy_id: Option<String>,
    /// An answer may have `data`.
    takes_data: bool,
    /// For a write in doubt whose reply has a JSON Schema. To say that it was made, give `data` that fits.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Object)]
    reply_schema: Option<Value>,
    /// Set if it asks for a conversation's next reply, in an agent's place.
    #[serde(skip_serializing_if = "Not::not")]
    is_handoff: bool,
    /// Whether this caller may decide it now.
    may_decide: bool,
    /// Why they may not.
    why_not: Option<String>,
    /// Null while it is open.
    decision: Option<Resolution>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    workflow_id: Option<String>,
    #[param(format = "uuid")]
    run_id: Option<String>,
    /// Words that must all be found, in any letter case: within the workflow's or the step's id, the reason, the approvers
    /// or the input's texts and numbers, or as the whole run id or correlation id.
    search: Option<String>,
    /// Only those that the caller may decide.
    #[serde(default)]
    mine: bool,
    #[param(schema_with = page_sizes)]
    limit: Option<usize>,
    /// The `next` of the page before.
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
    fn takes(&self, shown: &WaitForCaller) -> bool {
        let wait = &shown.wait;
        let is_found = |word: &str| {
            let is_its_id = [&wait.run_id, &wait.correlation_id].iter().any(|id| id.to_lowercase() == word);
            let own_texts = [&wait.workflow_id, &wait.step_id, &wait.reason];
            let mut texts = own_texts.into_iter().chain(&shown.legacy_id).chain(&wait.approvers);
            is_its_id || texts.any(|text| text.to_lowercase().contains(word)) || mentions(&wait.input, word)
        };
        let search = self.search.as_deref().unwrap_or_default().to_lowercase();
        self.workflow_id.as_ref().is_none_or(|wanted| wait.workflow_id == *wanted)
            && (!self.mine || shown.may_decide)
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

    async fn describe(
        &self,
        id: &WaitId,
        wait: &Wait,
        responder: &Responder,
    ) -> quorate_runtime::Result<WaitForCaller> {
        let plan = self.runtime.registry.plan_of(&wait.token.run).await?;
        let is_takeover = matches!(step_at(&plan, &wait.token)?.0.action, Action::Takeover(_));
        let refusal = self.check_may_decide(wait, responder).err();
        Ok(WaitForCaller {
            wait: ShownWait::of(id, wait),
            legacy_id: plan.legacy_id.clone(),
            takes_data: takes_data(&plan, wait),
            reply_schema: reply_schema(&plan, wait).map(|schema| schema.json().clone()),
            is_handoff: is_takeover && wait.kind() == WaitKind::Question,
            may_decide: refusal.is_none(),
            why_not: refusal.map(|refusal| refusal.message),
            decision: None,
        })
    }
}

/// A page, and the place to go on from.
async fn list(
    kind: WaitKind,
    caller: ReaderOrApprover,
    Labelled(labels, mut query): Labelled<Listing>,
    headers: HeaderMap,
) -> Result<(Vec<WaitForCaller>, Option<String>)> {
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
    page(runtime, &filter, (query.after.as_deref(), page_size(query.limit)?), pick).await
}

/// With what has become of it, if it is no longer open.
async fn show(kind: WaitKind, caller: ReaderOrApprover, id: String, headers: HeaderMap) -> JsonReply<WaitForCaller> {
    let runtime = &caller.runtime;
    let id = wait_id(kind, &id)?;
    let wait = runtime.journal.read_archived::<Wait>(&id.run, &id.key(Part::Wait)).await?;
    let wait =
        wait.filter(|wait| wait.kind() == kind && caller.sees(&wait.token.run.labels)).ok_or_else(|| unknown(kind))?;
    let mut shown = caller.describe(&id, &wait, &caller.responder(&headers)?).await?;
    if let Err(refusal) = runtime.waits.find_open(kind, &id).await? {
        let stored = runtime.journal.read_archived::<Response>(&id.run, &id.key(Part::Response)).await?;
        let response =
            stored.or_else(|| expiry(&wait, runtime.now_ms())).or_else(|| withdrawal(&wait, runtime.now_ms()));
        shown.decision = response.as_ref().map(Resolution::of);
        shown.may_decide = false;
        shown.why_not = Some(refusal.message);
    }
    Ok(Json(shown))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reply {
    #[serde(default)]
    #[schema(max_length = 1000)]
    pub reason: String,
    /// Refuse unless it is about the input of this digest.
    #[serde(default)]
    pub digest: String,
    /// Who decides, where there are no keys. With a key it can only be the key's owner.
    #[schema(min_length = 1, max_length = 256)]
    pub by: Option<String>,
    /// A question's answer, the fields that a correction changes, a held step's output, or the reply to a write.
    pub data: Option<Value>,
    /// In place of `data`: the value as a person would type it.
    pub text: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Decision {
    id: String,
    decision: &'static str,
    by: String,
    at: String,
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
    id: String,
    headers: HeaderMap,
    body: Body,
) -> JsonReply<Decision> {
    let id = wait_id(kind, &id)?;
    let reply = fields(caller.body(body).await?)?;
    let response = caller.respond(kind, &id, decision, reply, &headers).await?;
    Ok(Json(Decision { id: id.to_string(), decision: response.word(), by: response.by, at: timestamp(response.at_ms) }))
}
