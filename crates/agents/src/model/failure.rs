//! Telling what went wrong with a call, and whether another try can help.

use chrono::{DateTime, Utc};
use genai::webc;
use quorate_wire::{Code, Error};
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::Health;

/// No `Retry-After` holds a step for longer.
const LONGEST_WAIT_MS: f64 = 24.0 * 3_600_000.0;

#[derive(Debug)]
pub(crate) struct Failure {
    pub error: Error,
    pub retry_after_ms: Option<u64>,
    pub health: Health,
    /// The provider turned it away, and billed nothing.
    pub is_free: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, retry_after_ms: None, health: Health::Up, is_free: false }
    }
}

impl Failure {
    pub fn outage(code: Code, message: impl AsRef<str>) -> Self {
        Self { health: Health::Failing, ..Error::transient(code, message).into() }
    }

    pub fn truncated() -> Self {
        Error::fatal(Code::OutputTruncated, "the answer was cut off; raise `max_output_tokens` or shorten the input")
            .into()
    }

    pub fn refused(reason: &str) -> Self {
        Error::fatal(Code::ModelRefused, format!("the model declined to answer ({reason})")).into()
    }

    pub fn empty() -> Self {
        Error::transient(Code::OutputEmpty, "the provider's reply holds no answer").into()
    }

    /// The library's own messages quote the request, so none of them is passed on.
    pub fn of(error: genai::Error) -> Self {
        match error {
            genai::Error::WebModelCall { webc_error, .. } | genai::Error::WebAdapterCall { webc_error, .. } => {
                match webc_error {
                    webc::Error::ResponseFailedStatus { status, body, headers } => {
                        let failure = Self::of_status(
                            status.as_u16(),
                            &headers,
                            &serde_json::from_str(&body).unwrap_or_default(),
                        );
                        Self { is_free: true, ..failure }
                    }
                    webc::Error::Reqwest(error) => {
                        let is_free = error.is_connect();
                        let message = format!("the provider cannot be reached: {}", root_cause(error));
                        let health = if is_free { Health::Down } else { Health::Failing };
                        Self { health, is_free, ..Self::outage(Code::ModelUnavailable, message) }
                    }
                    _ => Self::outage(Code::ModelUnavailable, "the reply is not JSON; is the base URL right?"),
                }
            }
            genai::Error::ChatResponseGeneration { response_body, .. } => {
                Self::in_body(&response_body).unwrap_or_else(Self::empty)
            }
            _ => {
                Error::fatal(Code::ModelRequestRejected, "the request cannot be put in the provider's protocol").into()
            }
        }
    }

    /// What went wrong although the status was 200.
    pub fn in_body(body: &Value) -> Option<Self> {
        if !body["error"].is_null() {
            let status = body["error"]["code"].as_u64().filter(|code| (400..600).contains(code)).unwrap_or(502);
            return Some(Self::of_status(status as u16, &HeaderMap::new(), body));
        }
        if body["choices"][0]["message"]["refusal"].as_str().is_some_and(|text| !text.is_empty()) {
            return Some(Self::refused("refusal"));
        }
        if let Some(reason) = body["promptFeedback"]["blockReason"].as_str() {
            return Some(Self::refused(reason));
        }
        match body["candidates"][0]["finishReason"].as_str()?.to_owned().into() {
            genai::chat::StopReason::MaxTokens(_) => Some(Self::truncated()),
            genai::chat::StopReason::ContentFilter(reason) => Some(Self::refused(&reason)),
            _ => None,
        }
    }

    fn of_status(status: u16, headers: &HeaderMap, body: &Value) -> Self {
        let error = &body["error"];
        let said: String = [&error["message"], error, &body["message"], &body["detail"]]
            .into_iter()
            .find_map(Value::as_str)
            .unwrap_or_default()
            .chars()
            .take(500)
            .collect();
        let message = format!("the provider answered {status}: {said}");
        let is_transient = match headers.get("x-should-retry").and_then(|value| value.to_str().ok()) {
            Some("true") => true,
            Some("false") => false,
            _ => matches!(status, 408 | 409 | 429 | 500..),
        };
        let mut failure = match status {
            _ if status == 402 || is_out_of_quota(error) => {
                return Error::fatal(Code::ModelQuotaExhausted, message).into();
            }
            401 | 403 => Error::fatal(Code::ModelUnauthorised, message).into(),
            400 | 422 => Error::fatal(Code::ModelRequestRejected, message).into(),
            429 => Self::outage(Code::ModelRateLimited, message),
            408 | 409 | 500.. => Self::outage(Code::ModelUnavailable, message),
            _ => Self::from(Error::fatal(Code::ModelError, message)),
        };
        failure.error.recoverable = is_transient;
        failure.health = match status {
            _ if !is_transient => Health::Up,
            429 | 503 | 529 => Health::Down,
            _ => failure.health,
        };
        failure.retry_after_ms = wait_ms(headers, error);
        failure
    }
}

/// These come as a 429 too, but waiting a minute does not end them.
fn is_out_of_quota(error: &Value) -> bool {
    const SIGNS: [&str; 4] = ["insufficient_quota", "credit_balance_exhausted", "spend_limit", "PerDay"];
    let named = format!("{} {} {}", error["type"], error["code"], error["details"]);
    SIGNS.iter().any(|sign| named.contains(sign))
}

/// Without the URL, which may hold a secret.
pub(crate) fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

pub(crate) fn wait_ms(headers: &HeaderMap, error: &Value) -> Option<u64> {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let seconds = |text: &str| text.parse::<f64>().ok().map(|seconds| seconds * 1000.0);
    let date = |text| Some((DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now()).num_milliseconds() as f64);
    let in_body =
        || error["details"].as_array()?.iter().find_map(|it| seconds(it["retryDelay"].as_str()?.strip_suffix('s')?));
    let exact = header("retry-after-ms").and_then(|text| text.parse().ok());
    let wait = exact
        .or_else(|| header("retry-after").and_then(|text| seconds(text).or_else(|| date(text))))
        .or_else(in_body)?;
    Some(wait.clamp(0.0, LONGEST_WAIT_MS).ceil() as u64)
}
