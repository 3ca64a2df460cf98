//! Dead letters.

use std::collections::HashSet;

use axum::Json;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use quorate_runtime::{Admitted, Change, Letter, Runtime};
use quorate_wire::{DeadLetter, RunId};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{Admin, Reader};
use super::request::{Given, Id, page, page_size};
use super::{JsonReply, Result};
use crate::views;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    workflow_id: Option<String>,
    code: Option<String>,
    limit: Option<usize>,
    after: Option<String>,
}

pub async fn list(Reader { runtime, .. }: Reader, Query(query): Query<Listing>) -> JsonReply {
    let is_wanted = |letter: &DeadLetter| {
        query.workflow_id.as_ref().is_none_or(|wanted| *wanted == letter.workflow_id)
            && query.code.as_ref().is_none_or(|code| code.eq_ignore_ascii_case(letter.code()))
    };
    let pick =
        |stored: quorate_bus::Stored| std::future::ready(Ok(DeadLetter::read(&stored.message).ok().filter(is_wanted)));
    let filter = runtime.bus.subjects.dead_letter(">");
    let position = (query.after.as_deref(), page_size(query.limit)?);
    let (mut letters, next) = page(&runtime, &filter, position, pick).await?;
    let mut seen = HashSet::new();
    letters.retain(|letter| seen.insert(letter.id.clone()));
    Ok(Json(json!({"dead_letters": letters, "next": next})))
}

async fn find(runtime: &Runtime, id: &RunId) -> Result<Option<Letter>> {
    Ok(runtime.dead_letters.list().await?.into_iter().find(|letter| letter.content.id == id.value))
}

pub async fn show(Reader { runtime, .. }: Reader, Id(id): Id) -> JsonReply {
    let letter = find(&runtime, &id).await?.ok_or_else(|| views::unknown_letter(&id))?;
    Ok(Json(views::letter(&runtime, &letter.content).await?))
}

pub async fn close(Admin { runtime, .. }: Admin, Id(id): Id) -> Result<StatusCode> {
    runtime.dead_letters.remove(&find(&runtime, &id).await?.ok_or_else(|| views::unknown_letter(&id))?).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    input: Option<Value>,
    version: Option<String>,
}

pub async fn replay(
    Admin { runtime, .. }: Admin,
    Id(id): Id,
    Given(Replay { input, version }): Given<Replay>,
) -> Result<impl IntoResponse> {
    let run = match find(&runtime, &id).await? {
        Some(letter) => runtime.replays.replay(&letter, &Change { input, version, dry_run: false }).await??,
        None => Some(Admitted {
            id: runtime.replays.replay_of(&id).await?.ok_or_else(|| views::unknown_letter(&id))?,
            is_new: false,
        }),
    };
    let answer =
        json!({"run_id": run.as_ref().map(|run| &run.id.value), "new": run.as_ref().is_none_or(|run| run.is_new)});
    Ok((StatusCode::ACCEPTED, Json(answer)))
}
