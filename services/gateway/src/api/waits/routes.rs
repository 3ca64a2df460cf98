//! Each kind of wait has its own words for the same four operations.

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::HeaderMap;
use quorate_wire::Decided::{No, Yes};
use quorate_wire::WaitKind::{Approval, Question, Reconciliation};
use serde::Serialize;
use utoipa::{IntoResponses, ToSchema};
use utoipa_axum::routes;

use super::{Decision, Listing, Reply, WaitForCaller, decide, list, show};
use crate::api::access::{Approver, ReaderOrApprover, StarterOrApprover, for_pages};
use crate::api::error::Refusal;
use crate::api::parameters::{LabelQuery, VisitorHeader};
use crate::api::request::Labelled;
use crate::api::{JsonReply, Routes};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_approvals))
        .routes(routes!(show_approval))
        .routes(routes!(approve))
        .routes(routes!(reject))
        .routes(routes!(list_questions))
        .routes(routes!(show_question))
        .routes(for_pages(routes!(answer)))
        .routes(for_pages(routes!(decline)))
        .routes(routes!(list_effects))
        .routes(routes!(show_effect))
        .routes(routes!(done))
        .routes(routes!(not_done))
}

#[derive(IntoResponses)]
#[expect(dead_code, reason = "it describes the refusals that a person can mend")]
enum NotDecided {
    /// `NOT_AN_APPROVER` if neither the name nor a group is among `approvers`, the name is `excluded` or in `approved_by`,
    /// or the question is to another caller. `FORBIDDEN` if the key does not allow it.
    #[response(status = 403)]
    Forbidden(Refusal),
    /// `REPLY_INVALID` if the value is missing, does not fit its schema, or changes what is not editable. Nothing is
    /// stored, and another may be sent.
    #[response(status = 422)]
    Invalid(Refusal),
}

#[derive(Serialize, ToSchema)]
struct Approvals {
    approvals: Vec<WaitForCaller>,
    /// `after` for the next page, or null at the end.
    next: Option<String>,
}

/// List the open approvals, oldest first
#[utoipa::path(
    get, path = "/v1/approvals", operation_id = "listApprovals", extensions(("x-scope" = json!("read or approve"))),
    params(Listing, LabelQuery),
    responses((status = 200, body = inline(Approvals))),
)]
async fn list_approvals(
    caller: ReaderOrApprover,
    query: Labelled<Listing>,
    headers: HeaderMap,
) -> JsonReply<Approvals> {
    let (approvals, next) = list(Approval, caller, query, headers).await?;
    Ok(Json(Approvals { approvals, next }))
}

/// An approval, with its `decision` once it has one
#[utoipa::path(
    get, path = "/v1/approvals/{id}", operation_id = "getApproval", extensions(("x-scope" = json!("read or approve"))),
    responses((status = 200, body = WaitForCaller)),
)]
async fn show_approval(
    caller: ReaderOrApprover,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> JsonReply<WaitForCaller> {
    show(Approval, caller, id, headers).await
}

/// Approve, perhaps with a correction
///
/// Where the approval's `form` has `editable` fields, `data` holds those that are to change. The corrected value passes
/// the gates again. Where a gate needs several people, each is asked under a new id.
/// For a hold, this has the step tried again or, with `data`, takes that as its output.
#[utoipa::path(
    post, path = "/v1/approvals/{id}/approve", operation_id = "approve", extensions(("x-scope" = json!("approve"))),
    request_body = inline(Option<Reply>),
    responses((status = 200, body = Decision), NotDecided),
)]
async fn approve(caller: Approver, Path(id): Path<String>, headers: HeaderMap, body: Body) -> JsonReply<Decision> {
    decide(Approval, Yes, caller, id, headers, body).await
}

/// Reject. For a hold, give its step up
#[utoipa::path(
    post, path = "/v1/approvals/{id}/reject", operation_id = "reject", extensions(("x-scope" = json!("approve"))),
    request_body = inline(Option<Reply>),
    responses((status = 200, body = Decision), NotDecided),
)]
async fn reject(caller: Approver, Path(id): Path<String>, headers: HeaderMap, body: Body) -> JsonReply<Decision> {
    decide(Approval, No, caller, id, headers, body).await
}

#[derive(Serialize, ToSchema)]
struct Questions {
    questions: Vec<WaitForCaller>,
    /// `after` for the next page, or null at the end.
    next: Option<String>,
}

/// List the open questions, oldest first
///
/// A question's text is its `reason`.
#[utoipa::path(
    get, path = "/v1/questions", operation_id = "listQuestions", extensions(("x-scope" = json!("read or approve"))),
    params(Listing, LabelQuery),
    responses((status = 200, body = inline(Questions))),
)]
async fn list_questions(
    caller: ReaderOrApprover,
    query: Labelled<Listing>,
    headers: HeaderMap,
) -> JsonReply<Questions> {
    let (questions, next) = list(Question, caller, query, headers).await?;
    Ok(Json(Questions { questions, next }))
}

/// A question, with its `decision` once it has one
#[utoipa::path(
    get, path = "/v1/questions/{id}", operation_id = "getQuestion", extensions(("x-scope" = json!("read or approve"))),
    responses((status = 200, body = WaitForCaller)),
)]
async fn show_question(
    caller: ReaderOrApprover,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> JsonReply<WaitForCaller> {
    show(Question, caller, id, headers).await
}

/// Answer, with the value in `data`
///
/// A question to reviewers needs the scope `approve`. One to the run's caller takes an answer only from whoever started
/// the run: the owner of that key or, if the run has a visitor, that visitor.
#[utoipa::path(
    post, path = "/v1/questions/{id}/answer", operation_id = "answer",
    extensions(("x-scope" = json!("trigger or approve"))),
    params(VisitorHeader),
    request_body = inline(Option<Reply>),
    responses((status = 200, body = Decision), NotDecided),
)]
async fn answer(
    caller: StarterOrApprover,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> JsonReply<Decision> {
    decide(Question, Yes, caller, id, headers, body).await
}

/// Decline, on the terms of `answer`
///
/// An agent that asked is told so, and a conversation that was handed to a person goes back to its agent.
#[utoipa::path(
    post, path = "/v1/questions/{id}/decline", operation_id = "decline",
    extensions(("x-scope" = json!("trigger or approve"))),
    params(VisitorHeader),
    request_body = inline(Option<Reply>),
    responses((status = 200, body = Decision), NotDecided),
)]
async fn decline(
    caller: StarterOrApprover,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> JsonReply<Decision> {
    decide(Question, No, caller, id, headers, body).await
}

#[derive(Serialize, ToSchema)]
struct Effects {
    effects: Vec<WaitForCaller>,
    /// `after` for the next page, or null at the end.
    next: Option<String>,
}

/// List the writes whose result is unknown, oldest first
///
/// A write's `approvers` are those that its tool names, or else those of the gates before it.
#[utoipa::path(
    get, path = "/v1/effects", operation_id = "listEffects", extensions(("x-scope" = json!("read or approve"))),
    params(Listing, LabelQuery),
    responses((status = 200, body = inline(Effects))),
)]
async fn list_effects(caller: ReaderOrApprover, query: Labelled<Listing>, headers: HeaderMap) -> JsonReply<Effects> {
    let (effects, next) = list(Reconciliation, caller, query, headers).await?;
    Ok(Json(Effects { effects, next }))
}

/// A write in doubt, with its `decision` once it has one
#[utoipa::path(
    get, path = "/v1/effects/{id}", operation_id = "getEffect", extensions(("x-scope" = json!("read or approve"))),
    responses((status = 200, body = WaitForCaller)),
)]
async fn show_effect(caller: ReaderOrApprover, Path(id): Path<String>, headers: HeaderMap) -> JsonReply<WaitForCaller> {
    show(Reconciliation, caller, id, headers).await
}

/// The write was made. `data` is what the tool would have answered
///
/// Where the write has a `reply_schema`, `data` must fit it. Absent `data` counts as null.
#[utoipa::path(
    post, path = "/v1/effects/{id}/done", operation_id = "effectDone", extensions(("x-scope" = json!("approve"))),
    request_body = inline(Option<Reply>),
    responses((status = 200, body = Decision), NotDecided),
)]
async fn done(caller: Approver, Path(id): Path<String>, headers: HeaderMap, body: Body) -> JsonReply<Decision> {
    decide(Reconciliation, Yes, caller, id, headers, body).await
}

/// The write was not made, and may be sent again
#[utoipa::path(
    post, path = "/v1/effects/{id}/not-done", operation_id = "effectNotDone",
    extensions(("x-scope" = json!("approve"))),
    request_body = inline(Option<Reply>),
    responses((status = 200, body = Decision), NotDecided),
)]
async fn not_done(caller: Approver, Path(id): Path<String>, headers: HeaderMap, body: Body) -> JsonReply<Decision> {
    decide(Reconciliation, No, caller, id, headers, body).await
}
