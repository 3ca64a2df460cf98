//! Requests that bear a signature in place of a key: jobs' replies, and webhooks.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use hmac::{Hmac, Mac};
use quorate_plan::{Action, Callback, Step};
use quorate_runtime::{Origin, Runtime};
use quorate_wire::{Admission, Code, Data, Key, MAX_VALUE_BYTES, Run, RunId, Slot, WaitId, WaitKind};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::error::Refusal;
use super::parameters::{SignatureHeader, StandardWebhookHeaders};
use super::request::{history, parse, read, run_id, text_of};
use super::starting::{Started, started};
use super::{Api, ApiError, JsonReply, Result, Routes};

/// Anyone can make the gateway read this much before it can tell who they are.
const MAX_WEBHOOK_BYTES: usize = 4 << 20;
const SIGNATURE: &str = "Quorate-Signature";
const STANDARD_SIGNATURE: &str = "webhook-signature";
const MOST_SIGNATURES: usize = 8;
const TOLERANCE_S: u64 = 300;

pub fn routes() -> Routes {
    replies_of_jobs().routes(routes!(webhook))
}

pub fn replies_of_jobs() -> Routes {
    Routes::new().routes(routes!(callback)).routes(routes!(external))
}

/// Lets whoever holds a secret start a workflow.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub secret_env: String,
    /// Where the sender puts its signature, if not in `Quorate-Signature`.
    pub header: Option<String>,
}

pub(super) fn secret_in(variable: &str) -> Result<String> {
    std::env::var(variable).ok().filter(|secret| !secret.is_empty()).ok_or_else(|| {
        tracing::warn!("a request cannot be answered, since {variable} is not set");
        ApiError::again(Code::Unavailable, "the gateway lacks the key")
    })
}

/// It takes as long whichever byte is wrong.
pub(super) fn is_hmac_of(signature: &[u8], key: &[u8], signed: &[&[u8]]) -> bool {
    let hash = Hmac::<sha2::Sha256>::new_from_slice(key).expect("a key may have any length");
    signed.iter().fold(hash, Mac::chain_update).verify_slice(signature).is_ok()
}

/// The header's text, if it is a time in seconds that is near to now. A request that was recorded is then soon useless.
pub(super) fn recent_time<'a>(headers: &'a HeaderMap, header: &str, now_ms: u64) -> Result<&'a str> {
    let is_recent = |text: &&str| text.parse::<u64>().is_ok_and(|time| time.abs_diff(now_ms / 1000) <= TOLERANCE_S);
    let message = format!("{header} is not within {TOLERANCE_S} seconds of the gateway's time");
    text_of(headers, header).filter(is_recent).ok_or_else(|| ApiError::of(Code::SignatureInvalid, message))
}

/// The header holds the HMAC-SHA256 of `signed` in hex, perhaps after `sha256=`.
fn verify(secret_env: &str, headers: &HeaderMap, header: &str, signed: &[&[u8]], what: &str) -> Result<()> {
    let secret = secret_in(secret_env)?;
    let signature = text_of(headers, header).and_then(|it| hex::decode(it.trim_start_matches("sha256=")).ok());
    if is_hmac_of(&signature.unwrap_or_default(), secret.as_bytes(), signed) {
        return Ok(());
    }
    Err(ApiError::of(Code::SignatureInvalid, format!("{header} is not sha256= and the HMAC of {what}")))
}

/// As Standard Webhooks sign. Returns the id of the message, which is the same in each of its deliveries.
fn verify_standard<'a>(secret_env: &str, headers: &'a HeaderMap, body: &[u8], now_ms: u64) -> Result<&'a str> {
    let invalid = |message: &str| ApiError::of(Code::SignatureInvalid, message);
    let secret = secret_in(secret_env)?;
    let key = BASE64.decode(secret.trim_start_matches("whsec_").trim_end_matches('='));
    let key = key
        .ok()
        .filter(|key| !key.is_empty())
        .ok_or_else(|| invalid("the gateway's key is not `whsec_` and base64"))?;
    let id =
        text_of(headers, "webhook-id").filter(|id| !id.is_empty()).ok_or_else(|| invalid("webhook-id is missing"))?;
    let time = recent_time(headers, "webhook-timestamp", now_ms)?;
    let signed = [id.as_bytes(), b".", time.as_bytes(), b".", body];
    // A sender that is changing its key signs with both.
    let listed = text_of(headers, STANDARD_SIGNATURE).unwrap_or_default().split_whitespace().take(MOST_SIGNATURES);
    let mut signatures = listed.filter_map(|it| BASE64.decode(it.strip_prefix("v1,")?.trim_end_matches('=')).ok());
    if signatures.any(|signature| is_hmac_of(&signature, &key, &signed)) {
        return Ok(id);
    }
    Err(invalid("webhook-signature has no v1 signature of the id, the time and the body"))
}

/// A contract names the variable, and must not be able to have just any of the gateway's tried against its guesses.
fn check_key_is_listed(api: &Api, step: &Step, callback: &Callback) -> Result<()> {
    let variable = &callback.secret_env;
    // The variable of an ArcFlow binding is always the same one.
    let is_fixed = matches!(step.action, Action::Await(_));
    if is_fixed || api.options.callback_keys.as_ref().is_none_or(|listed| listed.contains(variable)) {
        return Ok(());
    }
    tracing::warn!("a signature cannot be checked, since the setting `secrets` does not list {variable}");
    Err(ApiError::again(Code::Unavailable, "the gateway's setting `secrets` does not list the key"))
}

fn reply_in(body: &[u8], callback: &Callback) -> Result<Data> {
    let invalid = |fault: String| ApiError::of(Code::ReplyInvalid, fault);
    let text = quorate_plan::decode_text(body).ok_or_else(|| invalid("it is not UTF-8".to_owned()))?;
    let reply = quorate_plan::parse_json(&text).map_err(|error| invalid(format!("it is not JSON: {error}")))?;
    callback.schema.as_ref().map_or(Ok(()), |schema| schema.check("reply", &reply)).map_err(invalid)?;
    Data::within_limits(reply).map_err(|excess| invalid(format!("it {excess}")))
}

fn unknown_job() -> ApiError {
    ApiError::of(Code::UnknownId, "no job was submitted under this id")
}

async fn step_of(runtime: &Runtime, id: &RunId, step_id: &str) -> Result<(Run, Step)> {
    let Admission { run, .. } = runtime.journal.read_archived(id, &Key::Admission).await?.ok_or_else(unknown_job)?;
    let step = runtime.registry.plan_of(&run).await?.steps().find(|step| step.id == step_id).cloned();
    Ok((run, step.ok_or_else(unknown_job)?))
}

#[derive(Serialize, ToSchema)]
struct Accepted {
    accepted: bool,
}

/// A job's reply, signed over the id, a dot and the body
///
/// The gateway's setting `secrets` must list the callback's `secret_env`, or else the answer is 503.
/// A replay does not submit again a job whose step stopped waiting; it asks about it as a write in doubt. The job's
/// late reply settles that question, and is answered with 200. If no replay is asking, the answer is 409, and a reply
/// of up to 256 KiB is kept for one that asks later.
#[utoipa::path(
    post, path = "/v1/callbacks/{id}", operation_id = "callback", security(()),
    params(SignatureHeader),
    request_body(content = Value, content_type = "application/json"),
    responses(
        (status = 200, body = inline(Accepted)),
        (status = 422, description = "`REPLY_INVALID`. Nothing is stored, and another may be sent", body = Refusal),
    ),
)]
async fn callback(
    State(api): State<Arc<Api>>,
    Path(text): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> JsonReply<Accepted> {
    let id = WaitId::parse(&text).filter(|id| id.slot == Slot::new("callback")).ok_or_else(unknown_job)?;
    let (run, step) = step_of(api.runtime()?, &id.run, id.step.id()).await?;
    let callback = step.callback().ok_or_else(unknown_job)?;
    check_key_is_listed(&api, &step, callback)?;
    let body = read(body, MAX_VALUE_BYTES).await?;
    // The id is signed too, so that one job's reply cannot be passed off as another's.
    verify(&callback.secret_env, &headers, SIGNATURE, &[text.as_bytes(), b".", &body], "the id, a dot and the body")?;
    api.runtime()?.jobs.reply(&run, &id.step, reply_in(&body, callback)?).await??;
    Ok(Json(Accepted { accepted: true }))
}

/// The reply to an external binding
///
/// ArcFlow signs only the body, so this takes no reply but that to one of its bindings.
#[utoipa::path(
    post, path = "/v1/runs/{run_id}/external/{binding_id}", operation_id = "arcflowExternal",
    security(()), tag = "ArcFlow",
    params(("X-ArcFlow-Signature" = String, Header, description = "The body's HMAC-SHA256, in hex")),
    request_body = Object,
    responses((status = 202, body = inline(Accepted))),
)]
async fn external(
    State(api): State<Arc<Api>>,
    Path((id, binding)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Accepted>)> {
    let runtime = api.runtime()?;
    let id = run_id(&id)?;
    let (run, step) = step_of(runtime, &id, &quorate_formats::as_name(&binding)).await?;
    let Action::Await(callback) = &step.action else { return Err(unknown_job()) };
    let body = read(body, MAX_VALUE_BYTES).await?;
    verify(&callback.secret_env, &headers, "X-ArcFlow-Signature", &[&body], "the body")?;
    let data = reply_in(&body, callback)?;
    let history = history(runtime, &id).await?;
    if data.value().get("binding_id").is_some_and(|named| *named != *binding) {
        return Err(ApiError::of(Code::ReplyInvalid, "its `binding_id` is not that of the path"));
    }
    let open = history.open_waits().find(|(id, wait)| wait.kind() == WaitKind::Callback && id.step.id() == step.id);
    let (wait, _) =
        open.ok_or_else(|| ApiError::of(Code::NoLongerWaiting, "the run is not waiting for this binding"))?;
    runtime.jobs.reply(&run, &wait.step, data).await??;
    Ok((StatusCode::ACCEPTED, Json(Accepted { accepted: true })))
}

/// Start a run with a signed body
///
/// For workflows under `[webhooks]` in the gateway's settings. With `Quorate-Signature`, one body makes one run. With
/// the three headers of Standard Webhooks in its place, one `webhook-id` does.
#[utoipa::path(
    post, path = "/v1/webhooks/{workflow_id}", operation_id = "webhook", security(()),
    params(SignatureHeader, StandardWebhookHeaders),
    request_body(content = Option<Value>, content_type = "application/json"),
    responses((status = 202, body = Started)),
)]
async fn webhook(
    State(api): State<Arc<Api>>,
    Path(workflow_id): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let unknown = || {
        ApiError::of(Code::UnknownWorkflow, "no workflow of this id is under `[webhooks]` in the gateway's settings")
    };
    let runtime = api.runtime()?;
    let hook = api.options.webhooks.get(&workflow_id).ok_or_else(unknown)?;
    let body = read(body, MAX_WEBHOOK_BYTES).await?;
    let is_standard = match &hook.header {
        Some(header) => header.eq_ignore_ascii_case(STANDARD_SIGNATURE),
        None => headers.contains_key(STANDARD_SIGNATURE) && !headers.contains_key(SIGNATURE),
    };
    // So a delivery that is repeated, by its sender or by anyone, starts nothing.
    let key = if is_standard {
        format!("id {}", verify_standard(&hook.secret_env, &headers, &body, runtime.now_ms())?)
    } else {
        verify(&hook.secret_env, &headers, hook.header.as_deref().unwrap_or(SIGNATURE), &[&body], "the body")?;
        Data::digest(&body)
    };
    let deployed = runtime.registry.resolve(&workflow_id, None).await??;
    let (input, keyed) = deployed.accept(parse(&body)?)?;
    let id = keyed.unwrap_or_else(|| RunId::derive("webhook", &workflow_id, &key));
    let id = runtime.admissions.id_within_tenant(&deployed.plan, id, &input, &Default::default()).await?;
    Ok(started(&runtime.dispatcher.admit(&deployed, id, input, Origin::default()).await??))
}
