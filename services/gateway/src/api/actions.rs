//! The record of who has done what to the fleet.

use axum::Json;
use axum::extract::Query;
use quorate_wire::{About, Action, ActionsQuestion, Answer, Record, timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::access::{Admin, Allowed};
use super::request::{check_filters, page_size, page_sizes, time};
use super::{JsonReply, Result, Routes};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list))
}

#[derive(Clone, Copy, Deserialize, strum::Display, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[schema(as = ActionKind)]
pub enum Did {
    Deploy,
    SetAlias,
    Pause,
    Resume,
    Rollback,
    Cancel,
    Rerun,
    Replay,
    DropLetter,
    Erase,
    Forget,
    CreateKey,
    RevokeKey,
    SetCap,
    UnsetCap,
    SetSetting,
    UnsetSetting,
    AddKnowledge,
    RemoveKnowledge,
}

impl<const ANY_OF: u8> Allowed<ANY_OF> {
    /// For what has been done. An erasure does not reach the details, so they hold nothing that a run read or wrote.
    pub async fn record(&self, did: Did, target: impl ToString, details: Value) -> Result<()> {
        let bus = &self.runtime.bus;
        let at_ms = bus.now_ms();
        let action = Action {
            id: format!("{at_ms:012x}{}", uuid::Uuid::new_v4().simple()),
            at_ms,
            by: self.owner.clone().unwrap_or_default(),
            key_id: self.key.as_ref().map(|key| key.id.clone()),
            kind: did.to_string(),
            target: target.to_string(),
            details: details.to_string(),
        };
        Ok(bus.broker.append(&Record::message(bus.subjects.actions(), action)).await?)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    by: Option<String>,
    action: Option<Did>,
    target: Option<String>,
    /// A time, a date, or how long ago, such as `2h`.
    since: Option<String>,
    until: Option<String>,
    #[param(schema_with = page_sizes)]
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Action)]
struct ShownAction {
    at: String,
    by: Option<String>,
    /// Without one, the name is only what the caller claimed.
    key_id: Option<String>,
    #[schema(value_type = Did)]
    action: String,
    target: String,
    #[schema(value_type = Object)]
    details: Value,
}

fn shown(action: Action) -> ShownAction {
    ShownAction {
        at: timestamp(action.at_ms),
        by: Some(action.by).filter(|name| !name.is_empty()),
        key_id: action.key_id,
        action: action.kind,
        target: action.target,
        details: serde_json::from_str(&action.details).unwrap_or_default(),
    }
}

#[derive(Serialize, ToSchema)]
struct Page {
    actions: Vec<ShownAction>,
    /// `after` for the next page, or null at the end.
    next: Option<String>,
}

/// Who has done what to the fleet, newest first
#[utoipa::path(
    get, path = "/v1/actions", operation_id = "listActions", extensions(("x-scope" = json!("admin"))),
    params(Listing),
    responses((status = 200, body = inline(Page))),
)]
async fn list(caller: Admin, Query(query): Query<Listing>) -> JsonReply<Page> {
    check_filters([&query.by, &query.target, &query.after])?;
    let size = page_size(query.limit)?;
    let question = ActionsQuestion {
        by: query.by,
        kind: query.action.map(|did| did.to_string()),
        target: query.target,
        since_ms: time("since", query.since)?,
        until_ms: time("until", query.until)?,
        after: query.after,
        limit: size as u32,
    };
    let Answer { actions, position, .. } = caller.runtime.archive.ask_ledger(About::Actions(question)).await?;
    let next = actions.last().filter(|_| actions.len() == size || position.is_some()).map(|action| action.id.clone());
    Ok(Json(Page { actions: actions.into_iter().map(shown).collect(), next }))
}
