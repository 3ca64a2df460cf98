//! Erasing runs, and forgetting what agents remember.

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use quorate_plan::{canonical, digest};
use quorate_wire::{Labels, RunId, collect_labels};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::Admin;
use super::actions::Did;
use super::request::{Given, run_id, wait_limit};
use super::{ApiError, JsonReply, Result};
use crate::erasure::Choice;
use crate::views;

const MOST_IDS: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Asked {
    labels: Labels,
    run_ids: Vec<String>,
    confirm: bool,
    timeout: Option<u64>,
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

pub async fn erase(caller: Admin, Given(asked): Given<Asked>) -> Result<impl IntoResponse> {
    let runtime = &caller.runtime;
    let wait_limit = wait_limit(asked.timeout)?;
    let choice = asked.choice()?;
    let mut found = choice.find(runtime).await?;
    let ids: &[RunId] = if let Choice::Ids(ids) = &choice { ids } else { &[] };
    if let Some(unknown) = ids.iter().find(|id| !found.holds(id)) {
        return Err(views::unknown_run(unknown).into());
    }
    let mut state = "listed";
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
        state = if is_done { "erased" } else { "erasing" };
    }
    let body = json!({
        "state": state,
        "runs": found.runs.values().map(views::summary).collect::<Value>(),
        "dead_letters": found.letters.iter().map(|letter| letter.id.as_str()).collect::<Value>(),
        "doubtful_dead_letters": found.doubtful_letters.iter().map(|letter| letter.id.as_str()).collect::<Value>(),
    });
    Ok((if state == "erasing" { StatusCode::ACCEPTED } else { StatusCode::OK }, Json(body)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Forget {
    namespace: Value,
}

pub async fn forget(caller: Admin, Given(Forget { namespace }): Given<Forget>) -> JsonReply {
    let forgotten = caller.runtime.memories.forget(&namespace).await?;
    // A namespace may be a name or an address.
    caller.record(Did::Forget, digest(canonical(&namespace)), json!({"forgotten": forgotten})).await?;
    Ok(Json(json!({"forgotten": forgotten})))
}
