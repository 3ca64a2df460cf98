//! A run's calls to models, in pages.

use axum::Json;
use axum::extract::Query;
use quorate_flow::transcript::{are_kept, model_calls};
use serde::Deserialize;
use serde_json::json;

use super::access::Reader;
use super::request::{Id, page_size};
use super::{ApiError, JsonReply};
use crate::views::model_call;

/// Each request holds its whole conversation, so a page ends early once its bodies come to this.
const PAGE_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    step: Option<String>,
    limit: Option<usize>,
    after: Option<String>,
}

pub async fn list(Reader { runtime, api, .. }: Reader, Id(id): Id, Query(query): Query<Listing>) -> JsonReply {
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
    Ok(Json(json!({"kept": is_kept, "calls": page, "next": next})))
}
