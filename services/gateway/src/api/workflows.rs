//! The registry.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use quorate_formats::{Fault, Source, Strictness, read_contract};
use quorate_plan::{Diagram, Plan};
use quorate_runtime::{CanaryTerms, RegistryEntry, Runtime};
use quorate_wire::Code;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::access::{Admin, Reader};
use super::actions::Did;
use super::canaries::{self, Canary};
use super::request::Given;
use super::{ApiError, JsonReply, Result, Routes};

/// As for a file.
const MAX_DEFINITION_BYTES: usize = 4 << 20;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list, deploy))
        .routes(routes!(show))
        .routes(routes!(graph))
        .routes(routes!(pause))
        .routes(routes!(resume))
        .routes(routes!(pause_all))
        .routes(routes!(resume_all))
        .routes(routes!(roll_back))
}

/// Reading a definition can take a while, so it is kept off the threads that answer.
pub async fn read<T: Send + 'static>(text: String, reader: impl FnOnce(&Source) -> T + Send + 'static) -> Result<T> {
    if text.len() > MAX_DEFINITION_BYTES {
        return Err(ApiError::of(Code::ValueTooLarge, "a definition has at most 4 MiB"));
    }
    let reading = tokio::task::spawn_blocking(move || reader(&Source::new("the body", text)));
    reading.await.map_err(|_| ApiError::of(Code::Internal, "reading the definition failed"))
}

#[derive(Serialize, ToSchema)]
#[schema(as = WorkflowSummary)]
struct Workflow {
    workflow_id: String,
    legacy_id: Option<String>,
    current: Option<String>,
    paused: bool,
    versions: Vec<DeployedVersion>,
    aliases: BTreeMap<String, String>,
    queues: BTreeSet<String>,
}

#[derive(Serialize, ToSchema)]
struct DeployedVersion {
    version: String,
    released: bool,
    withdrawn: bool,
    canary_percent: Option<u8>,
}

fn canary_percent(entry: &RegistryEntry, version: &semver::Version) -> Option<u8> {
    entry.live_canary().filter(|canary| canary.version == *version).map(|canary| canary.terms.percent)
}

impl Workflow {
    fn of(entry: &RegistryEntry) -> Self {
        let versions = entry.versions.iter().map(|(version, it)| DeployedVersion {
            version: version.to_string(),
            released: it.released,
            withdrawn: it.withdrawn,
            canary_percent: canary_percent(entry, version),
        });
        Self {
            workflow_id: entry.workflow_id.clone(),
            legacy_id: entry.legacy_id.clone(),
            current: entry.current.as_ref().map(ToString::to_string),
            paused: entry.paused,
            versions: versions.collect(),
            aliases: entry.aliases.iter().map(|(alias, version)| (alias.clone(), version.to_string())).collect(),
            queues: entry.queues.clone(),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct Workflows {
    workflows: Vec<Workflow>,
}

/// List what is deployed
#[utoipa::path(
    get, path = "/v1/workflows", operation_id = "listWorkflows", extensions(("x-scope" = json!("read"))),
    responses((status = 200, body = inline(Workflows))),
)]
async fn list(caller: Reader) -> JsonReply<Workflows> {
    listing(&caller.runtime).await
}

async fn listing(runtime: &Runtime) -> JsonReply<Workflows> {
    let entries = runtime.registry.workflows().await?;
    Ok(Json(Workflows { workflows: entries.iter().map(Workflow::of).collect() }))
}

#[derive(Serialize, ToSchema)]
#[schema(as = Workflow)]
struct WorkflowDetail {
    #[serde(flatten)]
    #[schema(inline)]
    summary: Workflow,
    /// It stays after its withdrawal, until the current version changes.
    canary: Option<Canary>,
}

/// One workflow's versions
#[utoipa::path(
    get, path = "/v1/workflows/{workflow_id}", operation_id = "getWorkflow", extensions(("x-scope" = json!("read"))),
    responses((status = 200, body = WorkflowDetail)),
)]
async fn show(caller: Reader, Path(id): Path<String>) -> JsonReply<WorkflowDetail> {
    let entry = caller.runtime.registry.entry(&id).await??;
    Ok(Json(WorkflowDetail { summary: Workflow::of(&entry), canary: canaries::shown(&caller.runtime, &entry).await? }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Version {
    /// A version, a range or an alias. By default, the current version.
    pub version: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct WorkflowGraph {
    version: String,
    purpose: Option<String>,
    /// A JSON Schema.
    #[schema(value_type = Option<Object>)]
    input_schema: Value,
    is_conversation: bool,
    graph: Diagram,
}

/// A version's graph, and what it takes to start it
#[utoipa::path(
    get, path = "/v1/workflows/{workflow_id}/graph", operation_id = "getWorkflowGraph",
    extensions(("x-scope" = json!("read"))),
    params(Version),
    responses((status = 200, body = WorkflowGraph)),
)]
async fn graph(
    caller: Reader,
    Path(id): Path<String>,
    Query(Version { version }): Query<Version>,
) -> JsonReply<WorkflowGraph> {
    let plan = caller.runtime.registry.resolve(&id, version.as_deref()).await??.plan;
    Ok(Json(WorkflowGraph {
        version: plan.workflow.version.to_string(),
        purpose: plan.purpose.clone(),
        input_schema: json!(plan.input),
        is_conversation: plan.conversation().is_some(),
        graph: plan.diagram(),
    }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Deploy {
    /// A draft may be incomplete and may be replaced.
    #[serde(default)]
    draft: bool,
    /// A name to point at this version.
    alias: Option<String>,
    /// Give it only this share, in per cent, of the runs that ask for no version.
    #[param(minimum = 1, maximum = 99)]
    canary: Option<u8>,
    /// With `canary`: its limits, such as `failures,score,cost=0.05,time=30s`.
    withdraw_on: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Deployed {
    workflow_id: String,
    version: String,
    released: bool,
    changed: bool,
    /// The version that new runs get.
    current: String,
    canary_percent: Option<u8>,
}

#[derive(Serialize, ToSchema)]
struct Deployment {
    #[serde(flatten)]
    #[schema(inline)]
    deployed: Deployed,
    warnings: Vec<Fault>,
}

impl Admin {
    /// The workflows that they call must be among them, or deployed already. Returns what came of each.
    pub async fn deploy(
        &self,
        plans: &[Plan],
        draft: bool,
        aliases: &[String],
        canary: Option<CanaryTerms>,
    ) -> Result<Vec<Deployed>> {
        let registry = &self.runtime.registry;
        for call in plans.iter().flat_map(Plan::calls) {
            if plans.iter().all(|plan| plan.workflow.id != call.workflow_id) {
                registry.resolve(&call.workflow_id, call.version.as_deref()).await??;
            }
        }
        let mut deployed = Vec::new();
        for plan in plans {
            let (entry, changed) = registry.deploy(plan, !draft, aliases, canary).await??;
            let version = &plan.workflow.version;
            let released = entry.versions[version].released;
            let mut details = json!({"version": version, "released": released, "changed": changed, "aliases": aliases});
            let percent = canary_percent(&entry, version);
            if percent.is_some() {
                details["canary_percent"] = percent.into();
            }
            self.record(Did::Deploy, &entry.workflow_id, details).await?;
            deployed.push(Deployed {
                workflow_id: entry.workflow_id.clone(),
                version: version.to_string(),
                released,
                changed,
                current: entry.resolve(None)?.0.to_string(),
                canary_percent: percent,
            });
        }
        Ok(deployed)
    }
}

/// Deploy a contract
///
/// Its sub-workflows must be deployed already. A contract with errors is `INVALID_DEFINITION`, with `faults`.
#[utoipa::path(
    post, path = "/v1/workflows", operation_id = "deploy", extensions(("x-scope" = json!("admin"))),
    params(Deploy),
    request_body(content((Object = "application/json"), (Object = "application/yaml"))),
    responses((status = 200, body = Deployment)),
)]
async fn deploy(caller: Admin, Query(query): Query<Deploy>, body: axum::body::Body) -> JsonReply<Deployment> {
    let Deploy { draft, alias, canary, withdraw_on } = query;
    let terms = canaries::terms(canary, withdraw_on.as_deref())?;
    let body =
        String::from_utf8(super::request::read(body, MAX_DEFINITION_BYTES).await?.into()).map_err(ApiError::invalid)?;
    let strictness = if draft { Strictness::Draft } else { Strictness::Release };
    let reading = read(body, move |source| read_contract(source, strictness)).await?;
    let Some(plan) = reading.plan else { return Err(ApiError::of_faults(reading.faults)) };
    let deployed = caller.deploy(&[plan], draft, alias.as_slice(), terms).await?.remove(0);
    Ok(Json(Deployment { deployed, warnings: reading.faults }))
}

fn pausing(is_paused: bool) -> Did {
    if is_paused { Did::Pause } else { Did::Resume }
}

/// Hold every workflow's steps
#[utoipa::path(
    post, path = "/v1/fleet/pause", operation_id = "pauseAll", extensions(("x-scope" = json!("admin"))),
    responses((status = 200, body = inline(Workflows))),
)]
async fn pause_all(caller: Admin) -> JsonReply<Workflows> {
    set_all_paused(caller, true).await
}

/// Let every workflow go on
#[utoipa::path(
    post, path = "/v1/fleet/resume", operation_id = "resumeAll", extensions(("x-scope" = json!("admin"))),
    responses((status = 200, body = inline(Workflows))),
)]
async fn resume_all(caller: Admin) -> JsonReply<Workflows> {
    set_all_paused(caller, false).await
}

async fn set_all_paused(caller: Admin, is_paused: bool) -> JsonReply<Workflows> {
    caller.runtime.registry.set_all_paused(is_paused).await?;
    caller.record(pausing(is_paused), "*", json!({})).await?;
    listing(&caller.runtime).await
}

/// Hold a workflow's steps
#[utoipa::path(
    post, path = "/v1/workflows/{workflow_id}/pause", operation_id = "pause", extensions(("x-scope" = json!("admin"))),
    responses((status = 200, body = Workflow)),
)]
async fn pause(caller: Admin, Path(id): Path<String>) -> JsonReply<Workflow> {
    set_paused(caller, id, true).await
}

/// Let a workflow go on
#[utoipa::path(
    post, path = "/v1/workflows/{workflow_id}/resume", operation_id = "resume",
    extensions(("x-scope" = json!("admin"))),
    responses((status = 200, body = Workflow)),
)]
async fn resume(caller: Admin, Path(id): Path<String>) -> JsonReply<Workflow> {
    set_paused(caller, id, false).await
}

async fn set_paused(caller: Admin, id: String, is_paused: bool) -> JsonReply<Workflow> {
    let set = |entry: &mut RegistryEntry| {
        entry.paused = is_paused;
        Ok(())
    };
    let entry = caller.runtime.registry.amend(&id, set).await??;
    caller.record(pausing(is_paused), id, json!({})).await?;
    Ok(Json(Workflow::of(&entry)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rollback {
    /// By default, the version before the current one.
    to: Option<String>,
}

/// Point new runs at an earlier version
#[utoipa::path(
    post, path = "/v1/workflows/{workflow_id}/rollback", operation_id = "rollBack",
    extensions(("x-scope" = json!("admin"))),
    request_body = inline(Option<Rollback>),
    responses((status = 200, body = Workflow)),
)]
async fn roll_back(
    caller: Admin,
    Path(id): Path<String>,
    Given(Rollback { to }): Given<Rollback>,
) -> JsonReply<Workflow> {
    let runtime = &caller.runtime;
    let entry = runtime.registry.amend(&id, |entry| entry.roll_back(to.as_deref(), runtime.now_ms())).await??;
    caller.record(Did::Rollback, id, json!({"to": entry.current})).await?;
    Ok(Json(Workflow::of(&entry)))
}

#[derive(Deserialize, ToSchema)]
pub struct Target {
    version: String,
}

/// Point a name at a version
#[utoipa::path(
    post, path = "/v1/workflows/{workflow_id}/aliases/{alias}", operation_id = "setAlias",
    extensions(("x-scope" = json!("admin"))),
    request_body = inline(Target),
    responses((status = 204)),
)]
pub async fn set_alias(
    caller: Admin,
    Path((id, alias)): Path<(String, String)>,
    Given(target): Given<Target>,
) -> Result<StatusCode> {
    let point = |entry: &mut RegistryEntry| {
        let version = entry.resolve(Some(&target.version))?.0.clone();
        // ArcFlow's clients set it like any other. Here it is the current version.
        if alias == "latest" {
            entry.make_current(version, caller.runtime.now_ms());
            return Ok(());
        }
        entry.set_alias(&alias, &version)
    };
    let entry = caller.runtime.registry.amend(&quorate_formats::workflow_id_of(&id), point).await??;
    let details = json!({"alias": alias, "version": entry.resolve(Some(&alias))?.0});
    caller.record(Did::SetAlias, &entry.workflow_id, details).await?;
    Ok(StatusCode::NO_CONTENT)
}
