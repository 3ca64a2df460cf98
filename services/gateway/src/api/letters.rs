//! Dead letters.

use std::collections::{BTreeMap, HashMap, HashSet};

use axum::Json;
use axum::http::StatusCode;
use quorate_runtime::{Admitted, Change, Letter, Runtime};
use quorate_wire::{DeadLetter, Error, RunId, has_labels};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::access::{Admin, Reader};
use super::actions::Did;
use super::parameters::LabelQuery;
use super::request::{Given, Id, Labelled, page, page_size, page_sizes};
use super::{ApiError, JsonReply, Result, Routes};
use crate::views;

const MOST_AT_ONCE: usize = 500;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list))
        .routes(routes!(show, close))
        .routes(routes!(replay))
        .routes(routes!(causes))
        .routes(routes!(act))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    workflow_id: Option<String>,
    /// The code of the cause.
    code: Option<String>,
    #[param(schema_with = page_sizes)]
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Page {
    dead_letters: Vec<DeadLetter>,
    /// `after` for the next page, or null at the end.
    next: Option<String>,
}

/// List the open dead letters, oldest first
#[utoipa::path(
    get, path = "/v1/dead-letters", operation_id = "listDeadLetters", extensions(("x-scope" = json!("read"))),
    params(Listing, LabelQuery),
    responses((status = 200, body = inline(Page))),
)]
async fn list(caller: Reader, Labelled(labels, mut query): Labelled<Listing>) -> JsonReply<Page> {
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
    Ok(Json(Page { dead_letters: letters, next }))
}

async fn find(runtime: &Runtime, id: &RunId) -> Result<Option<Letter>> {
    Ok(runtime.dead_letters.list().await?.into_iter().find(|letter| letter.content.id == id.value))
}

#[derive(Serialize, ToSchema)]
#[schema(as = DeadLetter)]
struct LetterDetail {
    #[serde(flatten)]
    #[schema(inline)]
    letter: DeadLetter,
    /// Of its run.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value)]
    input: Option<Value>,
    /// Of the refused message.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    headers: Option<BTreeMap<String, String>>,
    /// Of the refused message.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    body: Option<String>,
}

/// A letter, with its run's `input`, or the `headers` and `body` of the message that was refused
#[utoipa::path(
    get, path = "/v1/dead-letters/{id}", operation_id = "getDeadLetter", extensions(("x-scope" = json!("read"))),
    responses((status = 200, body = LetterDetail)),
)]
async fn show(caller: Reader, Id(id): Id) -> JsonReply<LetterDetail> {
    let runtime = &caller.runtime;
    let letter = find(runtime, &id).await?.filter(|letter| caller.sees(&letter.content.labels));
    let letter = letter.ok_or_else(|| views::unknown_letter(&id))?.content;
    if let Some(message) = runtime.dead_letters.refused_message(&letter).await? {
        let body = Some(String::from_utf8_lossy(&message.body).into_owned());
        let headers = Some(message.headers.into_iter().map(|(name, value)| (name.into_owned(), value)).collect());
        return Ok(Json(LetterDetail { letter, input: None, headers, body }));
    }
    let history = runtime.journal.history(&id).await?;
    let input = json!(history.as_ref().map(|history| history.admission.input.value()));
    Ok(Json(LetterDetail { letter, input: Some(input), headers: None, body: None }))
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

/// Close a letter without running it
#[utoipa::path(
    delete, path = "/v1/dead-letters/{id}", operation_id = "dropDeadLetter", extensions(("x-scope" = json!("admin"))),
    responses((status = 204)),
)]
async fn close(caller: Admin, Id(id): Id) -> Result<StatusCode> {
    caller.close(&find(&caller.runtime, &id).await?.ok_or_else(|| views::unknown_letter(&id))?).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Replay {
    /// A corrected input.
    input: Option<Value>,
    version: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Replayed {
    /// An unreadable message is only sent again, and has none.
    run_id: Option<String>,
    /// This request made the run.
    new: bool,
}

/// Start a letter's run again, from the step that failed. It may be repeated
#[utoipa::path(
    post, path = "/v1/dead-letters/{id}/replay", operation_id = "replayDeadLetter",
    extensions(("x-scope" = json!("admin"))),
    request_body = inline(Option<Replay>),
    responses((status = 202, body = inline(Replayed))),
)]
async fn replay(
    caller: Admin,
    Id(id): Id,
    Given(Replay { input, version }): Given<Replay>,
) -> Result<(StatusCode, Json<Replayed>)> {
    let run = match find(&caller.runtime, &id).await? {
        Some(letter) => caller.replay(&letter, &Change { input, version, dry_run: false }).await??,
        None => Some(caller.earlier_replay(&id).await??),
    };
    let new = run.as_ref().is_none_or(|run| run.is_new);
    Ok((StatusCode::ACCEPTED, Json(Replayed { run_id: run.map(|run| run.id.value), new })))
}

#[derive(Serialize, ToSchema)]
struct LetterCause {
    workflow_id: String,
    code: String,
    count: usize,
}

#[derive(Serialize, ToSchema)]
struct Causes {
    causes: Vec<LetterCause>,
}

/// Count the open dead letters by workflow and code, the commonest first
#[utoipa::path(
    get, path = "/v1/dead-letter-causes", operation_id = "listDeadLetterCauses",
    extensions(("x-scope" = json!("read"))),
    responses((status = 200, body = inline(Causes))),
)]
async fn causes(caller: Reader) -> JsonReply<Causes> {
    let mut letters = caller.runtime.dead_letters.list().await?;
    letters.retain(|letter| caller.sees(&letter.content.labels));
    let mut counts = BTreeMap::<(&str, &str), usize>::new();
    for Letter { content, .. } in &letters {
        *counts.entry((&content.workflow_id, content.code())).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let causes = counts.into_iter().map(|((workflow_id, code), count)| LetterCause {
        workflow_id: workflow_id.to_owned(),
        code: code.to_owned(),
        count,
    });
    Ok(Json(Causes { causes: causes.collect() }))
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Replay,
    Close,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Actions {
    #[schema(inline)]
    action: Action,
    #[schema(max_items = 500)]
    ids: Vec<String>,
    /// A corrected input, for the replay of one letter.
    input: Option<Value>,
    /// For a replay. By default, the current one.
    version: Option<String>,
    /// Make every check and change nothing.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, ToSchema)]
struct LetterResult {
    id: String,
    /// One that was replayed before is not, and gives that run.
    was_open: bool,
    /// The run that a replay started.
    run_id: Option<String>,
    /// This request made the run.
    new: bool,
    error: Option<Error>,
}

#[derive(Serialize, ToSchema)]
struct Results {
    /// One for each id, in their order.
    results: Vec<LetterResult>,
}

/// Replay or close several letters
///
/// One letter's refusal does not stop the others.
#[utoipa::path(
    post, path = "/v1/dead-letter-actions", operation_id = "actOnDeadLetters", extensions(("x-scope" = json!("admin"))),
    request_body = inline(Actions),
    responses((status = 200, body = inline(Results))),
)]
async fn act(caller: Admin, Given(actions): Given<Actions>) -> JsonReply<Results> {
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
        results.push(LetterResult {
            id: id.clone(),
            was_open: letter.is_some(),
            run_id: run.map(|run| run.id.to_string()),
            new: run.is_some_and(|run| run.is_new),
            error: done.err(),
        });
    }
    Ok(Json(Results { results }))
}
