//! What only the command line asks for, since it compiles contracts and reads files itself. These routes carry internal
//! forms, so they are not part of the API that stays the same.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::{get, post};
use quorate_knowledge::Request;
use quorate_plan::Plan;
use quorate_wire::{Batch, Code, Data, Key, Priority, RunId};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{Admin, Reader, Starter};
use super::actions::Did;
use super::request::{self, Given, Id, Labelled, run_id};
use super::starting::{RunOptions, started};
use super::workflows::Version;
use super::{ApiError, JsonReply, Result, Routes, canaries};
use crate::keys::Scope;
use crate::past::{PackedRun, check_is_past};
use crate::views::unknown_run;

const MOST_KNOWLEDGE_BYTES: usize = 512 << 20;

pub fn routes() -> Routes {
    Routes::new()
        .route("/cli/plans", post(deploy))
        .route("/cli/workflows/{workflow_id}/plan", get(plan))
        .route("/cli/workflows/{workflow_id}/rows", post(start_row))
        .route("/cli/workflows/{workflow_id}/batches", post(record_batch))
        .route("/cli/runs/{run_id}", get(packed_run))
        .route("/cli/knowledge", post(knowledge))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Deployment {
    /// Each is JSON, as text.
    plans: Vec<String>,
    draft: bool,
    aliases: Vec<String>,
    canary: Option<u8>,
    withdraw_on: Option<String>,
}

async fn deploy(caller: Admin, Given(deployment): Given<Deployment>) -> JsonReply {
    let Deployment { plans, draft, aliases, canary, withdraw_on } = deployment;
    let terms = canaries::terms(canary, withdraw_on.as_deref())?;
    let unreadable = |fault| ApiError::invalid(format!("the gateway cannot read the plan; is it older? {fault}"));
    let plans: Vec<Plan> =
        plans.iter().map(|text| Plan::from_bytes(text.as_bytes()).map_err(unreadable)).collect::<Result<_>>()?;
    Ok(Json(json!({"deployed": caller.deploy(&plans, draft, &aliases, terms).await?})))
}

async fn plan(caller: Reader, Path(id): Path<String>, Query(Version { version }): Query<Version>) -> JsonReply {
    let deployed = caller.find(&id, version.as_deref()).await?;
    Ok(Json(json!({"plan": String::from_utf8_lossy(&deployed.plan.to_bytes()), "released": deployed.released})))
}

impl Starter {
    fn check_is_no_token(&self) -> Result<()> {
        match self.token() {
            Some(_) => Err(ApiError::of(Code::Forbidden, "a token is not for the command line")),
            None => Ok(()),
        }
    }

    /// It is derived here, so that no caller can name another's run or budget.
    fn batch_id(&self, workflow_id: &str, digest: &str) -> RunId {
        RunId::derive("batch", workflow_id, &format!("{digest} {}", self.tenant().unwrap_or_default()))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    /// The one that the rows were read for, and whether the user has named it.
    version: String,
    is_named: bool,
    correlation_id: Option<String>,
    priority: Option<Priority>,
    is_batched: bool,
    /// Both are set where a file has several records. The first tells them apart, and the second is the digest of them all.
    row: Option<String>,
    batch: Option<String>,
}

async fn start_row(
    caller: Starter,
    Path(workflow_id): Path<String>,
    Labelled(labels, query): Labelled<Row>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    caller.check_is_no_token()?;
    let mut deployed = caller.find(&workflow_id, Some(query.version.as_str()).filter(|_| query.is_named)).await?;
    if deployed.plan.workflow.version.to_string() != query.version {
        deployed = caller.find(&workflow_id, Some(&query.version)).await?;
    }
    let batch = query.batch.map(|digest| caller.batch_id(&workflow_id, &digest));
    let correlation_id = query.correlation_id.or_else(|| batch.as_ref().map(RunId::to_string));
    let options = RunOptions { correlation_id, labels, priority: query.priority, row: query.row };
    let mut run = caller.new_run(&deployed, caller.body(body).await?, &headers, options).await?;
    run.origin.batch = batch;
    run.origin.is_batched = query.is_batched;
    Ok(started(&caller.runtime.dispatcher.admit(&deployed, run.id, run.input, run.origin).await??))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StartedBatch {
    batch: String,
    name: String,
    run_ids: Vec<String>,
}

async fn record_batch(
    caller: Starter,
    Path(workflow_id): Path<String>,
    Given(batch): Given<StartedBatch>,
) -> JsonReply {
    caller.check_is_no_token()?;
    let runtime = &caller.runtime;
    runtime.registry.entry(&workflow_id).await??;
    for id in &batch.run_ids {
        let id = run_id(id)?;
        if !caller.sees_run(&id).await? {
            return Err(unknown_run(&id).into());
        }
    }
    let id = caller.batch_id(&workflow_id, &batch.batch);
    let runs = Data::new(batch.run_ids.into());
    runtime
        .journal
        .create(&id, &Key::Batch, Batch { name: batch.name, workflow_id, runs, at_ms: runtime.now_ms() })
        .await?;
    Ok(Json(json!({"batch_id": id.value})))
}

async fn packed_run(Reader { runtime, .. }: Reader, Id(id): Id) -> Result<Json<PackedRun>> {
    let history = request::history(&runtime, &id).await?;
    check_is_past(&history)?;
    Ok(Json(PackedRun::of(&*runtime.registry.plan_of(&history.admission.run).await?, &history)))
}

async fn knowledge(caller: Reader, body: Body) -> JsonReply {
    caller.check_is_unbound()?;
    let most_bytes = if caller.has(Scope::Admin) { MOST_KNOWLEDGE_BYTES } else { caller.most_body_bytes() };
    let request: Request =
        serde_json::from_slice(&request::read(body, most_bytes).await?).map_err(ApiError::invalid)?;
    let change = match &request {
        Request::Put { collection, documents, .. } => Some((Did::AddKnowledge, collection, Some(documents.len()))),
        Request::Remove { collection, sources } => {
            Some((Did::RemoveKnowledge, collection, sources.as_ref().map(Vec::len)))
        }
        _ => None,
    };
    if change.is_some() {
        caller.needs(&[Scope::Admin])?;
    }
    let answer: Value = caller.runtime.knowledge.ask(&request).await??;
    if let Some((did, collection, documents)) = change {
        caller.record(did, collection, json!({"documents": documents})).await?;
    }
    Ok(Json(answer))
}
