//! What is built into the binary: the console, and the API's description. They hold no data, and take no key.

use std::sync::LazyLock;

use axum::Json;
use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use include_dir::{Dir, include_dir};
use quorate_wire::Code;
use serde_json::Value;

use super::{ApiError, Result, Routes};

static CONSOLE: Dir = include_dir!("$CARGO_MANIFEST_DIR/console");
static OPENAPI: LazyLock<Value> = LazyLock::new(super::openapi);

pub fn routes() -> Routes {
    Routes::new().route("/", get(index)).route("/console/{*path}", get(file)).route("/openapi.json", get(openapi))
}

async fn index() -> Result<impl IntoResponse> {
    file(Path("index.html".to_owned())).await
}

async fn file(Path(path): Path<String>) -> Result<impl IntoResponse> {
    let file =
        CONSOLE.get_file(&path).ok_or_else(|| ApiError::of(Code::UnknownRoute, "the console has no such file"))?;
    let kind = mime_guess::from_path(&path).first_or_text_plain();
    Ok(([(header::CONTENT_TYPE, format!("{kind}; charset=utf-8"))], file.contents()))
}

async fn openapi() -> Json<&'static Value> {
    Json(&OPENAPI)
}
