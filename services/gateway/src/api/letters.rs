//! Dead letters.

use std::collections::{BTreeMap, HashMap, HashSet};

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use quorate_runtime::{Admitted, Change, Letter, Runtime};
use quorate_wire::{DeadLetter, Error, RunId, has_labels};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{Admin, Reader};
use super::actions::Did;
use super::request::{Given, Id, Labelled, page, page_size};
use super::{ApiError, JsonReply, Result};
use crate::views;

const MOST_AT_ONCE: usize = 500;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    workflow_id: Option<String>,
    code: Option<String>,
    limit: Option<usize>,
    after: Option<String>,
}

pub async fn list(caller: Reader, Labelled(labels, mut query): Labelled<Listing>) -> JsonReply {
    query.workflow_id = caller.runtime.registry.id_meant_by(query.workflow_id).await?;
    let labels = caller.labels_to_find(labels)?;
    let runtime = caller.runtime;
    let is_wanted = |letter: &DeadLetter| {
        query.workflow_id.as_ref().is_none_or(|wanted| *wanted == letter.workflow_id)
            && query.code.as_ref().is_none_or(|code| code.eq_ignore_ascii_case(letter.code()))
            && has_labels(&letter.labels, &labels)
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

pub async fn show(caller: Reader, Id(id): Id) -> JsonReply {
    let letter = find(&caller.runtime, &id).await?.filter(|letter| caller.sees(&letter.content.labels));
    let letter = letter.ok_or_else(|| views::unknown_letter(&id))?;
    Ok(Json(views::letter(&caller.runtime, &letter.content).await?))
}

impl Admin {
    async fn close(&self, letter: &Letter) -> Result<()> {
        self.runtime.dead_letters.remove(letter).await?;
        self.record(Did::DropLetter, &letter.content.id, json!({"workflow_id": letter.content.workflow_id})).await
    }

    async fn replay(&self, letter: &Letter, change: &Change) -> Result<std::result::Result<Option<Admitted>, Error>> {
        let replayed = self.runtime.replays.replay(letter, change).await?;
        if let Ok(run) = &replayed
            && !change.dry_run
        {
            let details = json!({
                "workflow_id": letter.content.workflow_id,
                "run_id": run.as_ref().map(|run| &run.id.value),
                "is_corrected": change.input.is_some(),
            });
            self.record(Did::Replay, &letter.content.id, details).await?;
        }
        Ok(replayed)
    }

    /// For a letter that is no longer open.
    async fn earlier_replay(&self, id: &RunId) -> Result<std::result::Result<Admitted, Error>> {
        let run = self.runtime.replays.replay_of(id).await?;
        Ok(run.map(|id| Admitted { id, is_new: false }).ok_or_else(|| views::unknown_letter(id)))
    }
}

pub async fn close(caller: Admin, Id(id): Id) -> Result<StatusCode> {
    caller.close(&find(&caller.runtime, &id).await?.ok_or_else(|| views::unknown_letter(&id))?).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    input: Option<Value>,
    version: Option<String>,
}

pub async fn replay(
    caller: Admin,
    Id(id): Id,
    Given(Replay { input, version }): Given<Replay>,
) -> Result<impl IntoResponse> {
    let run = match find(&caller.runtime, &id).await? {
        Some(letter) => caller.replay(&letter, &Change { input, version, dry_run: false }).await??,
        None => Some(caller.earlier_replay(&id).await??),
    };
    let answer =
        json!({"run_id": run.as_ref().map(|run| &run.id.value), "new": run.as_ref().is_none_or(|run| run.is_new)});
    Ok((StatusCode::ACCEPTED, Json(answer)))
}

/// The commonest first.
pub async fn causes(caller: Reader) -> JsonReply {
    let mut letters = caller.runtime.dead_letters.list().await?;
    letters.retain(|letter| caller.sees(&letter.content.labels));
    let mut counts = BTreeMap::<(&str, &str), usize>::new();
    for Letter { content, .. } in &letters {
        *counts.entry((&content.workflow_id, content.code())).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let cause = |((workflow_id, code), count)| json!({"workflow_id": workflow_id, "code": code, "count": count});
    Ok(Json(json!({"causes": counts.into_iter().map(cause).collect::<Value>()})))
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Replay,
    Close,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Actions {
    action: Action,
    ids: Vec<String>,
    input: Option<Value>,
    version: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

/// In their order. One letter's refusal does not keep the others from their turn.
pub async fn act(caller: Admin, Given(actions): Given<Actions>) -> JsonReply {
    let Actions { action, ids, input, version, dry_run } = actions;
    if ids.len() > MOST_AT_ONCE || (input.is_some() && ids.len() > 1) {
        return Err(ApiError::invalid(format!("give at most {MOST_AT_ONCE} ids at once, and only one with an input")));
    }
    if matches!(action, Action::Close) && (input.is_some() || version.is_some()) {
        return Err(ApiError::invalid("`input` and `version` are for a replay"));
    }
    let change = Change { input, version, dry_run };
    let open = caller.runtime.dead_letters.list().await?;
    let by_id: HashMap<&str, &Letter> = open.iter().map(|letter| (&*letter.content.id, letter)).collect();
    let mut results = Vec::new();
    for id in &ids {
        let letter = by_id.get(id.as_str());
        let done = match (letter, action, RunId::parse(id)) {
            (Some(letter), Action::Replay, _) => caller.replay(letter, &change).await?,
            (Some(_), Action::Close, _) if dry_run => Ok(None),
            (Some(letter), Action::Close, _) => caller.close(letter).await.map(|()| Ok(None))?,
            (None, _, Some(id)) => caller.earlier_replay(&id).await?.map(Some),
            (None, _, None) => Err(views::unknown_letter(&RunId { value: id.clone() })),
        };
        let run = done.as_ref().ok().and_then(Option::as_ref);
        results.push(json!({
            "id": id,
            "was_open": letter.is_some(),
            "run_id": run.map(|run| &run.id.value),
            "new": run.is_some_and(|run| run.is_new),
            "error": done.as_ref().err(),
        }));
    }
    Ok(Json(json!({"results": results})))
}
