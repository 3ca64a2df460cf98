//! Taking the signed reply of a job that a step has submitted.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::post;
use hmac::{Hmac, Mac};
use quorate_plan::{Callback, Step};
use quorate_runtime::{Refusable, Runtime};
use quorate_wire::{Admission, Data, Error, Key, MAX_VALUE_BYTES, Slot, WaitId};
use serde_json::json;

const SIGNATURE: &str = "quorate-signature";

/// They answer 503 until the runtime is there.
pub fn routes(runtime: Arc<OnceLock<Runtime>>) -> Router {
    Router::new()
        .route("/v1/callbacks/{id}", post(answer))
        .layer(DefaultBodyLimit::max(MAX_VALUE_BYTES))
        .with_state(runtime)
}

async fn answer(
    State(runtime): State<Arc<OnceLock<Runtime>>>,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> impl IntoResponse {
    let signature =
        headers.get(SIGNATURE).and_then(|value| hex::decode(value.as_bytes().strip_prefix(b"sha256=")?).ok());
    let taken = match runtime.get() {
        Some(runtime) => take(runtime, &id, &signature.unwrap_or_default(), &body)
            .await
            .inspect_err(|error| tracing::warn!("a callback: {error}"))
            .ok(),
        None => None,
    };
    let (status, reply) = match taken.unwrap_or_else(|| Err(Error::transient("UNAVAILABLE", "send it again later"))) {
        Ok(()) => (StatusCode::OK, json!({"accepted": true})),
        Err(error) => {
            let status = match &*error.code {
                "UNKNOWN_ID" => StatusCode::NOT_FOUND,
                "SIGNATURE_INVALID" => StatusCode::UNAUTHORIZED,
                "REPLY_INVALID" => StatusCode::UNPROCESSABLE_ENTITY,
                "UNAVAILABLE" => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::CONFLICT,
            };
            (status, json!({"error": {"code": error.code, "message": error.message}}))
        }
    };
    (status, [(header::CONTENT_TYPE, "application/json")], reply.to_string())
}

/// The id is signed too, so that one job's reply cannot be passed off as another's.
fn check(callback: &Callback, id: &str, signature: &[u8], body: &[u8]) -> Result<Data, Error> {
    let Some(secret) = std::env::var(&callback.secret_env).ok().filter(|secret| !secret.is_empty()) else {
        tracing::warn!("a callback cannot be checked, since {} is not set", callback.secret_env);
        return Err(Error::transient("UNAVAILABLE", "the gateway lacks the key"));
    };
    let signed = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).expect("a key may have any length");
    let verified = signed.chain_update(id).chain_update(".").chain_update(body).verify_slice(signature);
    verified.map_err(|_| {
        Error::fatal("SIGNATURE_INVALID", "Quorate-Signature is not sha256= and the HMAC of the id, a dot and the body")
    })?;
    let invalid = |fault: String| Error::fatal("REPLY_INVALID", fault);
    let reply = serde_json::from_slice(body).map_err(|error| invalid(format!("it is not JSON: {error}")))?;
    callback.schema.as_ref().map_or(Ok(()), |schema| schema.check("reply", &reply)).map_err(invalid)?;
    Data::within_limits(reply).map_err(|excess| invalid(format!("it {excess}")))
}

async fn take(runtime: &Runtime, text: &str, signature: &[u8], body: &[u8]) -> Refusable<()> {
    let unknown = || Ok(Err(Error::fatal("UNKNOWN_ID", "no job was submitted under this id")));
    let Some(id) = WaitId::parse(text).filter(|id| id.slot == Slot::new("callback")) else { return unknown() };
    let Some(Admission { run, .. }) = runtime.recollect(&id.run, &Key::Admission).await? else { return unknown() };
    let plan = runtime.plan_of(&run).await?;
    let callback = plan.steps().find(|step| step.id == id.step.id()).and_then(Step::callback);
    let data = match callback.map(|callback| check(callback, text, signature, body)) {
        None => return unknown(),
        Some(Err(refusal)) => return Ok(Err(refusal)),
        Some(Ok(data)) => data,
    };
    runtime.reply_to_job(&run, &id.step, data).await
}
