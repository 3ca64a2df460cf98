//! The registry.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use quorate_formats::{Source, Strictness, read_contract};
use quorate_plan::Plan;
use quorate_runtime::{CanaryTerms, RegistryEntry, Runtime};
use quorate_wire::Code;
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{Admin, Reader};
use super::actions::Did;
use super::request::Given;
use super::{ApiError, JsonReply, Result, canaries};
use crate::views;

/// As for a file.
const MAX_DEFINITION_BYTES: usize = 4 << 20;

/// Reading a definition can take a while, so it is kept off the threads that answer.
pub async fn read<T: Send + 'static>(text: String, reader: impl FnOnce(&Source) -> T + Send + 'static) -> Result<T> {
    if text.len() > MAX_DEFINITION_BYTES {
        return Err(ApiError::of(Code::ValueTooLarge, "a definition has at most 4 MiB"));
    }
    let reading = tokio::task::spawn_blocking(move || reader(&Source::new("the body", text)));
    reading.await.map_err(|_| ApiError::of(Code::Internal, "reading the definition failed"))
}

pub async fn list(caller: Reader) -> JsonReply {
    listing(&caller.runtime).await
}

async fn listing(runtime: &Runtime) -> JsonReply {
    let entries = runtime.registry.workflows().await?;
    Ok(Json(json!({"workflows": entries.iter().map(views::workflow).collect::<Value>()})))
}

pub async fn show(caller: Reader, Path(id): Path<String>) -> JsonReply {
    let entry = caller.runtime.registry.entry(&id).await??;
    let mut shown = views::workflow(&entry);
    shown["canary"] = canaries::shown(&caller.runtime, &entry).await?;
    Ok(Json(shown))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Version {
    pub version: Option<String>,
}

pub async fn graph(caller: Reader, Path(id): Path<String>, Query(Version { version }): Query<Version>) -> JsonReply {
    let plan = caller.runtime.registry.resolve(&id, version.as_deref()).await??.plan;
    Ok(Json(json!({
        "version": plan.workflow.version,
        "purpose": plan.purpose,
        "input_schema": plan.input,
        "is_conversation": plan.conversation().is_some(),
        "graph": plan.diagram(),
    })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deploy {
    #[serde(default)]
    draft: bool,
    alias: Option<String>,
    canary: Option<u8>,
    withdraw_on: Option<String>,
}

impl Admin {
    /// The workflows that they call must be among them, or deployed already. Returns what came of each.
    pub async fn deploy(
        &self,
        plans: &[Plan],
        draft: bool,
        aliases: &[String],
        canary: Option<CanaryTerms>,
    ) -> Result<Vec<Value>> {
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
            let percent = entry.live_canary().filter(|it| it.version == *version).map(|it| it.terms.percent);
            if percent.is_some() {
                details["canary_percent"] = percent.into();
            }
            self.record(Did::Deploy, &entry.workflow_id, details).await?;
            deployed.push(json!({
                "workflow_id": entry.workflow_id,
                "version": version,
                "released": released,
                "changed": changed,
                "current": entry.resolve(None)?.0,
                "canary_percent": percent,
            }));
        }
        Ok(deployed)
    }
}

pub async fn deploy(caller: Admin, Query(query): Query<Deploy>, body: axum::body::Body) -> JsonReply {
    let Deploy { draft, alias, canary, withdraw_on } = query;
    let terms = canaries::terms(canary, withdraw_on.as_deref())?;
    let body =
        String::from_utf8(super::request::read(body, MAX_DEFINITION_BYTES).await?.into()).map_err(ApiError::invalid)?;
    let strictness = if draft { Strictness::Draft } else { Strictness::Release };
    let reading = read(body, move |source| read_contract(source, strictness)).await?;
    let Some(plan) = reading.plan else { return Err(ApiError::of_faults(reading.faults)) };
    let mut deployed = caller.deploy(&[plan], draft, alias.as_slice(), terms).await?.remove(0);
    deployed["warnings"] = json!(reading.faults);
    Ok(Json(deployed))
}

fn pausing(is_paused: bool) -> Did {
    if is_paused { Did::Pause } else { Did::Resume }
}

pub async fn set_all_paused<const PAUSED: bool>(caller: Admin) -> JsonReply {
    caller.runtime.registry.set_all_paused(PAUSED).await?;
    caller.record(pausing(PAUSED), "*", json!({})).await?;
    listing(&caller.runtime).await
}

pub async fn set_paused<const PAUSED: bool>(caller: Admin, Path(id): Path<String>) -> JsonReply {
    let set = |entry: &mut RegistryEntry| {
        entry.paused = PAUSED;
        Ok(())
    };
    let entry = caller.runtime.registry.amend(&id, set).await??;
    caller.record(pausing(PAUSED), id, json!({})).await?;
    Ok(Json(views::workflow(&entry)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    to: Option<String>,
}

pub async fn roll_back(caller: Admin, Path(id): Path<String>, Given(Rollback { to }): Given<Rollback>) -> JsonReply {
    let runtime = &caller.runtime;
    let entry = runtime.registry.amend(&id, |entry| entry.roll_back(to.as_deref(), runtime.now_ms())).await??;
    caller.record(Did::Rollback, id, json!({"to": entry.current})).await?;
    Ok(Json(views::workflow(&entry)))
}

#[derive(Deserialize)]
pub struct Target {
    version: String,
}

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
