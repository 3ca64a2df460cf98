//! The routes that ArcFlow's clients call. They only translate: its workflows run like any other.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use quorate_formats::{Fault, Strictness, read_arcflow, workflow_id_of};
use quorate_plan::Plan;
use quorate_runtime::Runtime;
use quorate_wire::{Code, Decided, Key, Part, RunId, WaitKind, timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::access::{Admin, Allowed, Approver, Reader, Starter, for_pages};
use super::parameters::{IdempotencyHeader, VisitorHeader};
use super::request::{Given, history, run_id, wait_limit, wait_limits};
use super::starting::NewRun;
use super::visitors::with_new_id;
use super::waits::Reply;
use super::{ApiError, JsonReply, Result, Routes, error, workflows};
use crate::arcflow::{ArcFlowRun, approval_keys, describe_run};
use crate::keys::Scope;

const POLL_EVERY: Duration = Duration::from_secs(2);

pub fn routes() -> Routes {
    Routes::new()
        .routes(for_pages(routes!(run)))
        .routes(routes!(approve))
        .routes(routes!(publish, version))
        .routes(routes!(resolve))
        .routes(routes!(workflows::set_alias))
        .layer(map_response(error::for_arcflow))
}

async fn compile(definition: &Value, strictness: Strictness, warnings: &mut Vec<Fault>) -> Result<Plan> {
    let read = move |source: &_| {
        let mut family = read_arcflow(source, strictness);
        (family.plans.pop(), family.faults)
    };
    let plan;
    (plan, *warnings) = workflows::read(format!("{definition:#}"), read).await?;
    plan.ok_or_else(|| ApiError::of_faults(std::mem::take(warnings)))
}

/// Returns once the run has ended, or waits for someone outside.
async fn come_to_rest(runtime: &Runtime, id: &RunId) -> quorate_runtime::Result<()> {
    let records = runtime.bus.broker.subscribe(&runtime.bus.subjects.journal(id, "*")).await?;
    let mut rests = records.filter(|record| {
        let key = runtime.bus.subjects.in_journal(&record.message.subject).and_then(|(_, key)| Key::parse(key));
        std::future::ready(matches!(key, Some(Key::Announcement | Key::Part(Part::Wait, ..))))
    });
    while runtime
        .journal
        .history(id)
        .await?
        .is_some_and(|it| it.get(&Key::Announcement).is_none() && it.open_waits().next().is_none())
    {
        if let Ok(None) = tokio::time::timeout(POLL_EVERY, rests.next()).await {
            break;
        }
    }
    Ok(())
}

impl<const ANY_OF: u8> Allowed<ANY_OF> {
    async fn at_rest(&self, id: &RunId, wait_limit: Duration) -> Result<ArcFlowRun> {
        self.waiting(wait_limit, come_to_rest(&self.runtime, id)).await?;
        let history = history(&self.runtime, id).await?;
        let run = describe_run(&history, &*self.runtime.registry.plan_of(&history.admission.run).await?);
        Ok(if self.token().is_some() { run.for_a_token() } else { run })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Waiting {
    #[param(schema_with = wait_limits)]
    timeout: Option<u64>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes a body that is read as a definition")]
struct RunRequest {
    input: String,
    #[schema(inline)]
    workflow_ref: Option<Reference>,
    #[schema(value_type = Option<Object>)]
    workflow: Option<Value>,
    agents: Option<Vec<Value>>,
    #[schema(value_type = Option<Object>)]
    exec_config: Option<Value>,
}

#[derive(Deserialize, ToSchema)]
struct Reference {
    name: String,
    version: String,
}

/// Every run can be recovered, and a run's state is part of its input.
fn changes_the_workflow(config: &Value) -> bool {
    let is_harmless = |(key, value): (&String, &Value)| match key.as_str() {
        "recovery_enabled" => true,
        "initial_state" if value.is_object() => true,
        "stream" if value["enabled"] == false => true,
        _ => value.is_null(),
    };
    config.as_object().is_none_or(|keys| !keys.iter().all(is_harmless))
}

/// Run a workflow until it ends or is interrupted
///
/// It takes `workflow_ref`, or `workflow` and `agents`. A definition in the request needs `admin`.
#[utoipa::path(
    post, path = "/v1/runs", operation_id = "arcflowRun", extensions(("x-scope" = json!("trigger"))), tag = "ArcFlow",
    params(Waiting, IdempotencyHeader, VisitorHeader),
    request_body = inline(RunRequest),
    responses((status = 201, body = ArcFlowRun)),
)]
async fn run(caller: Starter, Query(query): Query<Waiting>, headers: HeaderMap, body: Body) -> Result<Response> {
    let wait_limit = wait_limit(query.timeout)?;
    let mut request = caller.body::<serde_json::Map<String, Value>>(body).await?;
    request.retain(|_, value| !value.is_null());
    let input =
        request.shift_remove("input").filter(|input| input.as_str().is_some_and(|text| !text.trim().is_empty()));
    let mut input = input.ok_or_else(|| ApiError::invalid("`input` must be a text that is not blank"))?;
    let mut warnings = Vec::new();
    let deployed = match (request.shift_remove("workflow_ref"), request.contains_key("workflow")) {
        (Some(reference), false) if !request.contains_key("agents") => {
            let Reference { name, version } = serde_json::from_value(reference).map_err(ApiError::invalid)?;
            let deployed = caller.find(&workflow_id_of(&name), Some(&version)).await?;
            match request.get("exec_config").filter(|config| changes_the_workflow(config)) {
                None => {
                    let state = request.get("exec_config").and_then(|config| config["initial_state"].as_object());
                    if let Some(state) = state.filter(|state| !state.is_empty()) {
                        input = json!({"input": input, "initial_state": state});
                    }
                    deployed
                }
                Some(config) => {
                    // It can script the answers and lift the limits of a release.
                    caller.needs(&[Scope::Admin]).map_err(|_| {
                        ApiError::of(Code::Forbidden, "`exec_config` needs a key with the scope `admin`")
                    })?;
                    let kept = caller.runtime.registry.source(&deployed.hash).await?;
                    let (mut definition, _) = kept.ok_or_else(|| {
                        ApiError::invalid("`exec_config` needs a version that was published over HTTP")
                    })?;
                    definition["exec_config"] = config.clone();
                    definition["version"] = json!(deployed.plan.workflow.version);
                    caller
                        .runtime
                        .registry
                        .store_inline(compile(&definition, Strictness::Draft, &mut warnings).await?)
                        .await?
                }
            }
        }
        (None, true) => {
            caller.needs(&[Scope::Admin])?;
            caller
                .runtime
                .registry
                .store_inline(compile(&request.into(), Strictness::Draft, &mut warnings).await?)
                .await?
        }
        _ => return Err(ApiError::invalid("give `workflow` and `agents`, or `workflow_ref`, but not both")),
    };
    let NewRun { id, input, origin, visitor } = caller.new_run(&deployed, input, &headers, Default::default()).await?;
    let run = caller.runtime.dispatcher.admit(&deployed, id, input, origin).await??;
    let mut answer = caller.at_rest(&run.id, wait_limit).await?;
    answer.warnings = Some(warnings);
    Ok(with_new_id((StatusCode::CREATED, Json(answer)).into_response(), &run, visitor))
}

#[derive(Deserialize, ToSchema)]
struct Decision {
    approved: bool,
    data: Option<Value>,
}

#[derive(Serialize, ToSchema)]
struct AfterDecision {
    run_id: String,
    status: &'static str,
    message: String,
}

/// Answer a human gate, and wait until the run ends or is interrupted again
#[utoipa::path(
    post, path = "/v1/runs/{run_id}/approve/{approval_key}", operation_id = "arcflowApprove",
    extensions(("x-scope" = json!("approve"))), tag = "ArcFlow",
    params(Waiting),
    request_body = inline(Decision),
    responses((status = 200, body = inline(AfterDecision))),
)]
async fn approve(
    caller: Approver,
    Path((id, key)): Path<(String, String)>,
    Query(query): Query<Waiting>,
    Given(given): Given<Decision>,
) -> JsonReply<AfterDecision> {
    let wait_limit = wait_limit(query.timeout)?;
    let id = run_id(&id)?;
    let history = history(&caller.runtime, &id).await?;
    let Some((wait, _)) = approval_keys(&history).into_iter().find(|(_, known)| *known == key) else {
        return Err(ApiError::of(Code::UnknownId, "the run has asked for no approval under this key"));
    };
    // ArcFlow has no place for a name, and its gates name no approvers.
    let by = caller.owner.is_none().then(|| "an ArcFlow client".to_owned());
    let decision = if given.approved { Decided::Yes } else { Decided::No };
    let reply = Reply { data: given.data, by, ..Reply::default() };
    let response = caller.respond(WaitKind::Approval, &wait, decision, reply, &Default::default()).await?;
    let message = format!("{} by {}", response.word(), response.by);
    let status = caller.at_rest(&id, wait_limit).await?.status;
    Ok(Json(AfterDecision { run_id: id.value, status, message }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Publishing {
    /// A draft may be incomplete and may be replaced.
    #[serde(default)]
    draft: bool,
}

#[derive(Deserialize, ToSchema)]
struct Bundle {
    #[serde(alias = "definition")]
    #[schema(value_type = Object)]
    workflow: serde_json::Map<String, Value>,
    agents: Vec<Value>,
}

#[derive(Serialize, ToSchema)]
struct ArcFlowVersion {
    name: String,
    version: String,
    schema_hash: String,
    published_at: Option<String>,
    /// Null for one that was not published over HTTP.
    #[schema(value_type = Option<Object>)]
    definition: Option<Value>,
    /// Of a definition that came with the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    warnings: Option<Vec<Fault>>,
}

/// Publish an ArcFlow bundle
#[utoipa::path(
    put, path = "/v1/workflows/{workflow_id}/versions/{version}", operation_id = "arcflowPublish",
    extensions(("x-scope" = json!("admin"))), tag = "ArcFlow",
    params(Publishing),
    request_body = inline(Bundle),
    responses((status = 200, body = ArcFlowVersion)),
)]
async fn publish(
    caller: Admin,
    Path((name, version)): Path<(String, String)>,
    Query(Publishing { draft }): Query<Publishing>,
    Given(bundle): Given<Bundle>,
) -> JsonReply<ArcFlowVersion> {
    let version =
        semver::Version::parse(&version).map_err(|_| ApiError::invalid("a version is three numbers, such as 1.0.0"))?;
    let runtime = &caller.runtime;
    let definition = json!({"workflow": bundle.workflow, "agents": bundle.agents});
    let mut named = definition.clone();
    // The path says what it is published as, whatever the definition calls itself.
    named["workflow"]["name"] = name.as_str().into();
    named["version"] = json!(version);
    let mut warnings = Vec::new();
    let plan = compile(&named, if draft { Strictness::Draft } else { Strictness::Release }, &mut warnings).await?;
    runtime.registry.keep_source(&runtime.registry.store_unnamed(&plan, !draft).await?.hash, &definition).await?;
    caller.deploy(&[plan], draft, &[], None).await?;
    let mut answer = published(runtime, &name, &version.to_string()).await?;
    answer.warnings = Some(warnings);
    Ok(answer)
}

async fn published(runtime: &Runtime, name: &str, wanted: &str) -> JsonReply<ArcFlowVersion> {
    let deployed = runtime.registry.resolve(&workflow_id_of(name), Some(wanted)).await??;
    let (definition, at_ms) = runtime.registry.source(&deployed.hash).await?.unzip();
    let workflow = &deployed.plan.workflow;
    // It is kept with its keys in order.
    let hash = definition
        .as_ref()
        .map_or_else(|| workflow.source_digest.clone(), |it| hex::encode(Sha256::digest(it.to_string())));
    Ok(Json(ArcFlowVersion {
        name: name.to_owned(),
        version: workflow.version.to_string(),
        schema_hash: format!("sha256:{hash}"),
        published_at: at_ms.map(timestamp),
        definition,
        warnings: None,
    }))
}

/// A published bundle
#[utoipa::path(
    get, path = "/v1/workflows/{workflow_id}/versions/{version}", operation_id = "arcflowGetVersion",
    extensions(("x-scope" = json!("read"))), tag = "ArcFlow",
    responses((status = 200, body = ArcFlowVersion)),
)]
async fn version(caller: Reader, Path((name, version)): Path<(String, String)>) -> JsonReply<ArcFlowVersion> {
    let exact = semver::Version::parse(&version)
        .map_err(|_| ApiError::of(Code::UnknownVersion, "a version is three numbers"))?;
    published(&caller.runtime, &name, &exact.to_string()).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Range {
    /// `1.0.0` means `^1.0.0`.
    range: String,
}

/// The highest version in a range
#[utoipa::path(
    get, path = "/v1/workflows/{workflow_id}/resolve", operation_id = "arcflowResolve",
    extensions(("x-scope" = json!("read"))), tag = "ArcFlow",
    params(Range),
    responses((status = 200, body = ArcFlowVersion)),
)]
async fn resolve(
    caller: Reader,
    Path(name): Path<String>,
    Query(Range { range }): Query<Range>,
) -> JsonReply<ArcFlowVersion> {
    let range = semver::VersionReq::parse(&range).map_err(|error| ApiError::invalid(format!("`range`: {error}")))?;
    published(&caller.runtime, &name, &range.to_string()).await
}
