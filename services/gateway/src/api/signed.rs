//! Requests that bear a signature in place of a key: jobs' replies, and webhooks.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use hmac::{Hmac, Mac};
use quorate_plan::{Action, Callback, Step};
use quorate_runtime::{Origin, Runtime};
use quorate_wire::{Admission, Code, Data, Key, MAX_VALUE_BYTES, Run, RunId, Slot, WaitId, WaitKind};
use serde::Deserialize;
use serde_json::json;

use super::request::{history, parse, read, run_id, text_of};
use super::{Api, ApiError, JsonReply, Result};

/// Anyone can make the gateway read this much before it can tell who they are.
const MAX_WEBHOOK_BYTES: usize = 4 << 20;
const SIGNATURE: &str = "Quorate-Signature";

/// Lets whoever holds a secret start a workflow.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub secret_env: String,
    /// Where the sender puts its signature, if not in `Quorate-Signature`.
    pub header: Option<String>,
}

/// The header holds the HMAC-SHA256 of `signed` in hex, perhaps after `sha256=`.
fn verify(secret_env: &str, headers: &HeaderMap, header: &str, signed: &[&[u8]], what: &str) -> Result<()> {
    let Some(secret) = std::env::var(secret_env).ok().filter(|secret| !secret.is_empty()) else {
        tracing::warn!("a signature cannot be checked, since {secret_env} is not set");
        return Err(ApiError::again(Code::Unavailable, "the gateway lacks the key"));
    };
    let signature = text_of(headers, header).and_then(|it| hex::decode(it.trim_start_matches("sha256=")).ok());
    let hash = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).expect("a key may have any length");
    let verified = signed.iter().fold(hash, Mac::chain_update).verify_slice(&signature.unwrap_or_default());
    verified
        .map_err(|_| ApiError::of(Code::SignatureInvalid, format!("{header} is not sha256= and the HMAC of {what}")))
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

pub async fn callback(
    State(api): State<Arc<Api>>,
    Path(text): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> JsonReply {
    let id = WaitId::parse(&text).filter(|id| id.slot == Slot::new("callback")).ok_or_else(unknown_job)?;
    let (run, step) = step_of(api.runtime()?, &id.run, id.step.id()).await?;
    let callback = step.callback().ok_or_else(unknown_job)?;
    check_key_is_listed(&api, &step, callback)?;
    let body = read(body, MAX_VALUE_BYTES).await?;
    // The id is signed too, so that one job's reply cannot be passed off as another's.
    verify(&callback.secret_env, &headers, SIGNATURE, &[text.as_bytes(), b".", &body], "the id, a dot and the body")?;
    api.runtime()?.jobs.reply(&run, &id.step, reply_in(&body, callback)?).await??;
    Ok(Json(json!({"accepted": true})))
}

/// ArcFlow signs only the body, so this takes no reply but that to one of its bindings.
pub async fn external(
    State(api): State<Arc<Api>>,
    Path((id, binding)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse> {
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
    Ok((StatusCode::ACCEPTED, Json(json!({"accepted": true}))))
}

/// The body is the run's key, so a delivery that is repeated, by its sender or by anyone, starts nothing.
pub async fn webhook(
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
    verify(&hook.secret_env, &headers, hook.header.as_deref().unwrap_or(SIGNATURE), &[&body], "the body")?;
    let deployed = runtime.registry.resolve(&workflow_id, None).await??;
    let (input, keyed) = deployed.accept(parse(&body)?)?;
    let id = keyed.unwrap_or_else(|| RunId::derive("webhook", &workflow_id, &Data::digest(&body)));
    Ok(super::runs::started(&runtime.dispatcher.admit(&deployed, id, input, Origin::default()).await??))
}
