//! A run's calls to models, in pages.

use axum::Json;
use axum::extract::Query;
use quorate_flow::transcript::{are_kept, model_calls};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::access::Reader;
use super::request::{Id, page_size, page_sizes};
use super::{ApiError, JsonReply, Routes};
use crate::views::{ShownCall, model_call};

/// Each request holds its whole conversation, so a page ends early once its bodies come to this.
const PAGE_BYTES: usize = 4 << 20;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    /// A step's id, then its round or item, as in `draft@2`.
    step: Option<String>,
    #[param(schema_with = page_sizes)]
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Page {
    /// False if the contract has `transcripts: false`.
    kept: bool,
    calls: Vec<ShownCall>,
    /// `after` for the next page, or null at the end.
    next: Option<String>,
}

/// A run's calls to models, in the order in which they were made
///
/// A page ends before `limit` once its requests and responses come to 4 MiB.
#[utoipa::path(
    get, path = "/v1/runs/{run_id}/transcript", operation_id = "getTranscript", extensions(("x-scope" = json!("read"))),
    params(Listing),
    responses((status = 200, body = inline(Page))),
)]
async fn list(Reader { runtime, api, .. }: Reader, Id(id): Id, Query(query): Query<Listing>) -> JsonReply<Page> {
    let size = page_size(query.limit)?;
    let skipped: usize = query
        .after
        .as_deref()
        .unwrap_or("0")
        .parse()
        .map_err(|_| ApiError::invalid("`after` is the `next` of an earlier page"))?;
    let history = api.histories.read(&runtime, &id).await?;
    let run = &history.admission.run;
    let is_kept = match runtime.registry.plan_of(run).await {
        // The broker has lost the plan, and the ledger still has the calls.
        Err(quorate_runtime::Error::Unreadable(_)) => true,
        plan => are_kept(&*plan?, run),
    };
    let wanted =
        model_calls(&history.records).filter(|call| query.step.as_ref().is_none_or(|it| *it == call.step.to_string()));
    let mut page = Vec::new();
    let mut bytes = 0;
    let mut next = None;
    for call in wanted.skip(skipped) {
        if page.len() == size || bytes > PAGE_BYTES {
            next = Some((skipped + page.len()).to_string());
            break;
        }
        bytes += call.body.len() + call.reply.map_or(0, |reply| reply.body.json().len());
        page.push(model_call(run, call));
    }
    Ok(Json(Page { kept: is_kept, calls: page, next }))
}
