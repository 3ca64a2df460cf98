//! Tokens, calls and cost.

use axum::Json;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use quorate_wire::{Dimension, UsageQuestion};
use serde::Deserialize;
use serde_json::json;

use super::access::Reader;
use super::request::{Labelled, check_filters, time};
use super::{ApiError, Result};
use crate::views::UsageReport;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Csv,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Asked {
    by: Option<String>,
    workflow_id: Option<String>,
    since: Option<String>,
    until: Option<String>,
    format: Option<Format>,
}

pub async fn show(caller: Reader, Labelled(labels, asked): Labelled<Asked>) -> Result<Response> {
    check_filters([&asked.workflow_id])?;
    let by = Dimension::parse_all(asked.by.as_deref().unwrap_or("workflow").split(',')).map_err(ApiError::invalid)?;
    let question = UsageQuestion {
        workflow_id: caller.runtime.registry.id_meant_by(asked.workflow_id).await?,
        labels: caller.labels_to_find(labels)?,
        since_ms: time("since", asked.since)?,
        until_ms: time("until", asked.until)?,
        ..UsageQuestion::default()
    };
    let report = UsageReport::read(&caller.runtime, by, question).await?;
    Ok(match asked.format {
        Some(Format::Csv) => ([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], report.as_csv()).into_response(),
        Some(Format::Json) | None => {
            let by: Vec<String> = report.by.iter().map(Dimension::to_string).collect();
            Json(json!({"by": by, "rows": report.as_json(), "total": crate::views::sums(&report.total())}))
                .into_response()
        }
    })
}
