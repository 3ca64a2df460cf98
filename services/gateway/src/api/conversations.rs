//! A conversation's turns, for a page that is loaded anew.

use axum::Json;
use axum::extract::Path;
use axum::http::HeaderMap;
use quorate_flow::conversation::{Item, holder};
use quorate_plan::CONVERSATION_ID;
use quorate_runtime::{Origin, Runtime};
use quorate_wire::{Admission, Code, Key, timestamp};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::access::{Reader, StarterOrReader, for_pages};
use super::parameters::{LabelQuery, VisitorHeader};
use super::request::{Id, Labelled};
use super::workflows::Version;
use super::{ApiError, JsonReply, Routes};
use crate::keys::Scope;
use crate::views::{self, State};

pub fn routes() -> Routes {
    Routes::new().routes(for_pages(routes!(show))).routes(routes!(of_run))
}

#[derive(Serialize, ToSchema)]
struct Conversation {
    /// Oldest first.
    turns: Vec<Turn>,
    /// It has been handed to people, who answer in the agent's place.
    is_with_person: bool,
}

/// One message of a conversation, and what its run has made of it.
#[derive(Serialize, ToSchema)]
struct Turn {
    run_id: String,
    #[schema(value_type = State)]
    status: String,
    started_at: String,
    items: Vec<Item>,
}

/// Calls to tools hold what a contract's systems answer, which is not for whoever may only chat.
pub fn is_shown(item: &Item, may_read: bool) -> bool {
    may_read || !matches!(item, Item::ToolCall { .. })
}

async fn turns(runtime: &Runtime, conversation: Option<String>, may_read: bool) -> JsonReply<Conversation> {
    let conversation = conversation.ok_or_else(|| ApiError::of(Code::UnknownId, "there is no such conversation"))?;
    let turns = runtime.conversations.turns(&conversation).await?;
    let is_with_person = holder(&turns).is_some_and(quorate_plan::Handoff::is_to_people);
    let shown = turns.into_iter().map(|turn| Turn {
        run_id: turn.run_id,
        status: turn.status,
        started_at: timestamp(turn.started_at_ms),
        items: turn.items.into_iter().filter(|item| is_shown(item, may_read)).collect(),
    });
    Ok(Json(Conversation { turns: shown.collect(), is_with_person }))
}

/// A conversation's turns, with those that are open
///
/// Each visitor has conversations of their own, and so have a workflow's drafts. A tenant's keys share those that have
/// no visitor. An id that has not been used has no turns. Calls to tools are shown only to a caller with the scope
/// `read`.
#[utoipa::path(
    get, path = "/v1/workflows/{workflow_id}/conversations/{conversation_id}", operation_id = "getConversation",
    extensions(("x-scope" = json!("trigger or read"))),
    params(Version, VisitorHeader, LabelQuery),
    responses((status = 200, body = Conversation)),
)]
async fn show(
    caller: StarterOrReader,
    Path((workflow_id, id)): Path<(String, String)>,
    Labelled(labels, Version { version }): Labelled<Version>,
    headers: HeaderMap,
) -> JsonReply<Conversation> {
    let deployed = caller.find(&workflow_id, version.as_deref()).await?;
    let labels = caller.labels_to_find(labels)?;
    let origin = Origin { visitor: caller.responder(&headers)?.visitor, labels, ..Origin::default() };
    let conversation = deployed.conversation_of(&json!({CONVERSATION_ID: id}), &origin);
    turns(&caller.runtime, conversation, caller.has(Scope::Read)).await
}

/// The whole conversation that a run is a turn of, whoever its visitor is
#[utoipa::path(
    get, path = "/v1/runs/{run_id}/conversation", operation_id = "getConversationOfRun",
    extensions(("x-scope" = json!("read"))),
    responses((status = 200, body = Conversation)),
)]
async fn of_run(Reader { runtime, .. }: Reader, Id(id): Id) -> JsonReply<Conversation> {
    let admission = runtime.journal.read_archived::<Admission>(&id, &Key::Admission).await?;
    turns(&runtime, admission.ok_or_else(|| views::unknown_run(&id))?.run.conversation, true).await
}
