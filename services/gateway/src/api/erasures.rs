//! Erasing runs, and forgetting what agents remember.

use axum::Json;
use axum::http::StatusCode;
use quorate_plan::{canonical, digest};
use quorate_wire::{Labels, RunId, collect_labels, schema_of_words};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa::openapi::{RefOr, Schema};
use utoipa_axum::routes;

use super::access::Admin;
use super::actions::Did;
use super::request::{Given, run_id, wait_limit, wait_limits};
use super::{ApiError, JsonReply, Result, Routes};
use crate::erasure::Choice;
use crate::views::{self, ListedRun, State};

const MOST_IDS: usize = 1000;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(erase)).routes(routes!(forget))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Asked {
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    labels: Labels,
    #[serde(default)]
    #[schema(max_items = 1000)]
    run_ids: Vec<String>,
    /// Without it, nothing is changed.
    #[serde(default)]
    confirm: bool,
    #[schema(schema_with = wait_limits)]
    timeout: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct Erasure {
    state: ErasureState,
    /// One that is still `open` after an erasure is undoing its writes, and has not been erased.
    #[schema(value_type = Vec<FoundRun>)]
    runs: Vec<ListedRun>,
    dead_letters: Vec<String>,
    /// Refused triggers that hold the labels' values, but whose labels cannot be worked out. They are not erased.
    doubtful_dead_letters: Vec<String>,
}

/// With `erasing`, a ledger has yet to finish, and does so by itself.
#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum ErasureState {
    Listed,
    Erased,
    Erasing,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes a run of which the ledger may keep nothing but its audit")]
struct FoundRun {
    run_id: String,
    #[schema(schema_with = states_of_found_runs)]
    status: String,
    started_at: String,
}

fn states_of_found_runs() -> RefOr<Schema> {
    schema_of_words(State::names().into_iter().chain(["expired"]))
}

impl Asked {
    fn choice(&self) -> Result<Choice> {
        match (self.labels.len(), self.run_ids.len()) {
            (1.., 0) => Ok(Choice::Labels(collect_labels(self.labels.clone()).map_err(ApiError::invalid)?)),
            (0, 1..=MOST_IDS) => Ok(Choice::Ids(self.run_ids.iter().map(|id| run_id(id)).collect::<Result<_>>()?)),
            _ => Err(ApiError::invalid(format!("give either labels, or 1 to {MOST_IDS} ids of runs"))),
        }
    }
}

/// List or erase the runs that have some labels, or some ids
#[utoipa::path(
    post, path = "/v1/erasures", operation_id = "erase", extensions(("x-scope" = json!("admin"))),
    request_body = inline(Asked),
    responses(
        (status = 200, body = Erasure),
        (status = 202, description = "A ledger has yet to finish", body = Erasure),
    ),
)]
async fn erase(caller: Admin, Given(asked): Given<Asked>) -> Result<(StatusCode, Json<Erasure>)> {
    let runtime = &caller.runtime;
    let wait_limit = wait_limit(asked.timeout)?;
    let choice = asked.choice()?;
    let mut found = choice.find(runtime).await?;
    let ids: &[RunId] = if let Choice::Ids(ids) = &choice { ids } else { &[] };
    if let Some(unknown) = ids.iter().find(|id| !found.holds(id)) {
        return Err(views::unknown_run(unknown).into());
    }
    let mut state = ErasureState::Listed;
    if asked.confirm {
        found = choice.cancel_open(runtime, found).await?;
        found.request_erasure(runtime, caller.owner.as_deref().unwrap_or_default()).await?;
        let counts = json!({"runs": found.runs.len() - found.open().count(), "dead_letters": found.letters.len()});
        for id in ids {
            caller.record(Did::Erase, id, counts.clone()).await?;
        }
        if ids.is_empty() {
            let labels: Vec<String> = asked.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
            caller.record(Did::Erase, labels.join(","), counts.clone()).await?;
        }
        let is_done = caller.waiting(wait_limit, runtime.erasures.carried_out()).await?.is_some();
        state = if is_done { ErasureState::Erased } else { ErasureState::Erasing };
    }
    let body = Erasure {
        state,
        runs: found.runs.into_values().map(ListedRun::of).collect(),
        dead_letters: found.letters.into_iter().map(|letter| letter.id).collect(),
        doubtful_dead_letters: found.doubtful_letters.into_iter().map(|letter| letter.id).collect(),
    };
    Ok((if state == ErasureState::Erasing { StatusCode::ACCEPTED } else { StatusCode::OK }, Json(body)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Forget {
    namespace: Value,
}

#[derive(Serialize, ToSchema)]
struct Forgotten {
    forgotten: usize,
}

/// Erase all that agents remember under a namespace
#[utoipa::path(
    post, path = "/v1/memory/forget", operation_id = "forget", extensions(("x-scope" = json!("admin"))),
    request_body = inline(Forget),
    responses((status = 200, body = inline(Forgotten))),
)]
async fn forget(caller: Admin, Given(Forget { namespace }): Given<Forget>) -> JsonReply<Forgotten> {
    let forgotten = caller.runtime.memories.forget(&namespace).await?;
    // A namespace may be a name or an address.
    caller.record(Did::Forget, digest(canonical(&namespace)), json!({"forgotten": forgotten})).await?;
    Ok(Json(Forgotten { forgotten }))
}
