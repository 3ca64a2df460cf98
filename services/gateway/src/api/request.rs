//! The parts that several requests share.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use quorate_bus::{Since, Stored};
use quorate_runtime::{History, Runtime};
use quorate_wire::{Code, Labels, MAX_VALUE_BYTES, RunId, collect_labels, parse_label};
use serde::de::DeserializeOwned;
use url::form_urlencoded;
use utoipa::openapi::{ObjectBuilder, Type};

use super::access::Allowed;
use super::{ApiError, Result};
use crate::views;

const TOKEN_BODY_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(120);
const MOST_FILTER_BYTES: usize = 512;
const USUAL_PAGE: usize = 50;
const LARGEST_PAGE: usize = 500;
const USUAL_WAIT_S: u64 = 300;
const LONGEST_WAIT_S: u64 = 3600;

pub fn text_of<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    std::str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let pairs =
        headers.get_all("cookie").into_iter().filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(';'));
    pairs.filter_map(|pair| pair.trim().split_once('=')).find(|(known, _)| *known == name).map(|(_, value)| value)
}

/// Whatever the `Content-Type`, since `curl -d` calls everything a form. An empty body is `{}`.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let text = std::str::from_utf8(body)
        .map_err(|_| ApiError::invalid("the body is not UTF-8"))?
        .trim_start_matches('\u{feff}');
    serde_json::from_str(&quorate_plan::with_long_ids_quoted(if text.trim().is_empty() { "{}" } else { text }))
        .map_err(|error| ApiError::invalid(format!("the body is not the JSON that this takes: {error}")))
}

pub struct Given<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Given<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        fields(parse(&read(request.into_body(), MAX_VALUE_BYTES).await?)?).map(Self)
    }
}

/// A struct would also be read from a list, and `[]` would approve.
pub fn fields<T: DeserializeOwned>(fields: serde_json::Map<String, serde_json::Value>) -> Result<T> {
    T::deserialize(serde_json::Value::Object(fields))
        .map_err(|error| ApiError::invalid(format!("in the body: {error}")))
}

pub async fn read(body: Body, most_bytes: usize) -> Result<Bytes> {
    let too_large =
        |_| ApiError::of(Code::ValueTooLarge, format!("the body broke off, or has more than {} MiB", most_bytes >> 20));
    let reading = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, most_bytes));
    reading.await.map_err(|_| ApiError::invalid("the body took too long to arrive"))?.map_err(too_large)
}

impl<const ANY_OF: u8> Allowed<ANY_OF> {
    /// Anyone may hold a token, so it may send less.
    pub fn most_body_bytes(&self) -> usize {
        if self.token().is_some() { TOKEN_BODY_BYTES } else { MAX_VALUE_BYTES }
    }

    pub async fn body<T: DeserializeOwned>(&self, body: Body) -> Result<T> {
        parse(&read(body, self.most_body_bytes()).await?)
    }
}

pub fn run_id(text: &str) -> Result<RunId> {
    RunId::parse(text).ok_or_else(|| ApiError::of(Code::UnknownRun, "a run's id is a UUID"))
}

/// A query's `label`s, of which there may be several, and the rest of it.
pub struct Labelled<T>(pub Labels, pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Labelled<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let (labels, others): (Vec<_>, Vec<_>) = pairs.partition(|(name, _)| name == "label");
        let labels: std::result::Result<Vec<_>, _> = labels.iter().map(|(_, label)| parse_label(label)).collect();
        let labels = labels.and_then(collect_labels).map_err(ApiError::invalid)?;
        let others = form_urlencoded::Serializer::new(String::new()).extend_pairs(others).finish();
        let uri = format!("/?{others}").parse().map_err(ApiError::invalid)?;
        let Query(rest) = Query::try_from_uri(&uri).map_err(|refusal| ApiError::invalid(refusal.body_text()))?;
        Ok(Self(labels, rest))
    }
}

/// Neither database can be asked for more.
pub fn check_filters<'a>(filters: impl IntoIterator<Item = &'a Option<String>>) -> Result<()> {
    if filters.into_iter().flatten().any(|text| text.len() > MOST_FILTER_BYTES || text.contains('\0')) {
        return Err(ApiError::invalid(format!("a filter has at most {MOST_FILTER_BYTES} bytes, and no NUL")));
    }
    Ok(())
}

/// The one id in a path.
pub struct Id(pub RunId);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        run_id(&Path::<String>::from_request_parts(parts, state).await.map_err(ApiError::invalid)?).map(Self)
    }
}

pub async fn history(runtime: &Runtime, id: &RunId) -> Result<History> {
    Ok(runtime.journal.history_to_show(id).await?.ok_or_else(|| views::unknown_run(id))?)
}

pub fn time(name: &str, text: Option<String>) -> Result<Option<u64>> {
    text.map(|text| views::time(&text)).transpose().map_err(|remedy| ApiError::invalid(format!("`{name}`: {remedy}")))
}

pub fn wait_limit(timeout_s: Option<u64>) -> Result<Duration> {
    let seconds = Some(timeout_s.unwrap_or(USUAL_WAIT_S)).filter(|seconds| *seconds <= LONGEST_WAIT_S);
    seconds
        .map(Duration::from_secs)
        .ok_or_else(|| ApiError::invalid(format!("`timeout` is at most {LONGEST_WAIT_S} seconds")))
}

pub fn wait_limits() -> ObjectBuilder {
    let seconds = ObjectBuilder::new().schema_type(Type::Integer).description(Some("The most seconds to wait."));
    seconds.minimum(Some(0)).maximum(Some(LONGEST_WAIT_S)).default(Some(USUAL_WAIT_S.into()))
}

pub fn page_sizes() -> ObjectBuilder {
    let sizes = ObjectBuilder::new().schema_type(Type::Integer);
    sizes.minimum(Some(1)).maximum(Some(LARGEST_PAGE)).default(Some(USUAL_PAGE.into()))
}

pub fn page_size(limit: Option<usize>) -> Result<usize> {
    let size = Some(limit.unwrap_or(USUAL_PAGE)).filter(|size| (1..=LARGEST_PAGE).contains(size));
    size.ok_or_else(|| ApiError::invalid(format!("`limit` is from 1 to {LARGEST_PAGE}")))
}

/// A place in a stream that an earlier answer gave.
pub fn place(position: &str) -> Result<u64> {
    let sequence = position.parse::<u64>().ok().filter(|it| *it < 1 << 62);
    sequence.ok_or_else(|| ApiError::invalid("that is no place which an earlier answer gave"))
}

/// Up to `size` of what `pick` makes of a stream's messages, and the place to go on from if there are more.
pub async fn page<T, F: Future<Output = quorate_runtime::Result<Option<T>>>>(
    runtime: &Runtime,
    filter: &str,
    (after, size): (Option<&str>, usize),
    pick: impl Fn(Stored) -> F,
) -> Result<(Vec<T>, Option<String>)> {
    let mut cursor = runtime.bus.broker.cursor(filter, Since::Sequence(place(after.unwrap_or("0"))? + 1)).await?;
    let mut picked = Vec::new();
    let mut position = 0;
    loop {
        let batch = cursor.read().await?;
        if batch.is_empty() {
            return Ok((picked, None));
        }
        for some in batch.chunks(quorate_runtime::FAN) {
            let found = quorate_runtime::all(some.iter().cloned().map(&pick)).await?;
            for (item, stored) in found.into_iter().zip(some).filter_map(|(item, stored)| Some((item?, stored))) {
                if picked.len() == size {
                    return Ok((picked, Some(position.to_string())));
                }
                picked.push(item);
                position = stored.sequence;
            }
        }
    }
}
