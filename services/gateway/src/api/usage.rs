//! Tokens, calls and cost.

use axum::Json;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use quorate_wire::{Dimension, UsageQuestion};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::access::Reader;
use super::parameters::LabelQuery;
use super::request::{Labelled, check_filters, time};
use super::{ApiError, Result, Routes};
use crate::views::{ShownReport, UsageReport};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(show))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Csv,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Asked {
    /// Any of `workflow`, `root`, `version`, `model`, `step`, `day`, `tenant` and `label:NAME`, with commas between.
    #[param(default = "workflow", example = "tenant,day")]
    by: Option<String>,
    workflow_id: Option<String>,
    /// A time, a date, or how long ago, such as `2h`.
    since: Option<String>,
    until: Option<String>,
    #[param(inline)]
    format: Option<Format>,
}

/// Tokens, calls and cost
#[utoipa::path(
    get, path = "/v1/usage", operation_id = "getUsage", extensions(("x-scope" = json!("read"))),
    params(Asked, LabelQuery),
    responses((status = 200, content((ShownReport = "application/json"), ("text/csv")))),
)]
async fn show(caller: Reader, Labelled(labels, asked): Labelled<Asked>) -> Result<Response> {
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
        Some(Format::Json) | None => Json(report.shown()).into_response(),
    })
}
