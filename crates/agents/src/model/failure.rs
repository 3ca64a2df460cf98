//! Telling what went wrong with a call, and whether another try can help.

use chrono::{DateTime, Utc};
use quorate_wire::{Code, Error};
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::Health;

/// No `Retry-After` holds a step for longer.
const LONGEST_WAIT_MS: f64 = 24.0 * 3_600_000.0;

// No wait ends these failures, whatever their status. Providers tell them by an error's type or code, or only in words.
const QUOTA_NAMES: [&str; 6] =
    ["insufficient_quota", "credit_balance_exhausted", "spend_limit", "PerDay", "billing_hard_limit", "billing_error"];
const QUOTA_WORDS: [&str; 5] =
    ["api usage limit", "spend limit", "spending limit", "spending cap", "credit balance is too low"];
const FILTER_NAMES: [&str; 3] = ["content_filter", "content_policy_violation", "ResponsibleAIPolicyViolation"];
const SIZE_NAMES: [&str; 3] = ["context_length_exceeded", "request_too_large", "exceed_context_size"];
const SIZE_WORDS: [&str; 5] =
    ["request too large", "prompt is too long", "context length", "context window", "available context size"];

#[derive(Debug)]
pub(crate) struct Failure {
    pub error: Error,
    pub retry_after_ms: Option<u64>,
    pub health: Health,
    /// The provider turned it away, and billed nothing.
    pub is_free: bool,
    /// The provider did not take the form of the request, and may take a plainer one.
    pub is_of_form: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, retry_after_ms: None, health: Health::Up, is_free: false, is_of_form: false }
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

    pub fn incomplete(reason: &str) -> Self {
        Error::transient(Code::OutputIncomplete, format!("the reply did not end as an answer does ({reason})")).into()
    }

    pub fn of_transport(error: reqwest::Error) -> Self {
        let is_free = error.is_connect();
        let message = format!("the provider cannot be reached: {}", root_cause(error));
        let health = if is_free { Health::Down } else { Health::Failing };
        Self { health, is_free, ..Self::outage(Code::ModelUnavailable, message) }
    }

    /// What went wrong although the status was 200.
    pub fn in_body(body: &Value) -> Option<Self> {
        let error = body.get("error").filter(|error| quorate_plan::is_truthy(error))?;
        let kind = format!("{} {}", error["type"], error["code"]);
        let status = match error["code"].as_u64().filter(|code| (400..600).contains(code)) {
            Some(status) => status as u16,
            None if kind.contains("rate_limit") => 429,
            None if kind.contains("overloaded") => 529,
            None if kind.contains("invalid_") || kind.contains("context_length") => 400,
            None => 502,
        };
        Some(Self::of_status(status, &HeaderMap::new(), body))
    }

    pub fn of_status(status: u16, headers: &HeaderMap, body: &Value) -> Self {
        // Gemini wraps the error of a stream in a list.
        let body = body.get(0).unwrap_or(body);
        let error = &body["error"];
        let said = [&error["message"], error, &body["message"], &body["detail"]].into_iter().find_map(Value::as_str);
        let said = said.unwrap_or_default();
        let message = match redirection(status, headers) {
            Some(target) => format!("the provider answered {status}: {target}"),
            None => format!("the provider answered {status}: {said}"),
        };
        let named = format!("{} {} {} {}", error["type"], error["code"], error["innererror"]["code"], error["details"]);
        let is_named = |signs: &[&str]| signs.iter().any(|sign| named.contains(sign));
        let is_said = |signs: &[&str]| signs.iter().any(|sign| said.to_lowercase().contains(sign));
        let is_client_error = (400..500).contains(&status);
        let lasting = if status == 402 || is_named(&QUOTA_NAMES) || (is_client_error && is_said(&QUOTA_WORDS)) {
            Some(Code::ModelQuotaExhausted)
        } else if is_named(&FILTER_NAMES) {
            Some(Code::ModelRefused)
        } else if status == 413 || is_named(&SIZE_NAMES) || (is_client_error && is_said(&SIZE_WORDS)) {
            Some(Code::ModelRequestRejected)
        } else {
            is_named(&["API_KEY_INVALID"]).then_some(Code::ModelUnauthorised)
        };
        if let Some(code) = lasting {
            return Error::fatal(code, message).into();
        }

        let is_transient = match headers.get("x-should-retry").and_then(|value| value.to_str().ok()) {
            Some("true") => true,
            Some("false") => false,
            _ => matches!(status, 408 | 409 | 429 | 500..),
        };
        let mut failure = match status {
            401 | 403 => Error::fatal(Code::ModelUnauthorised, message).into(),
            400 | 422 => Self { is_of_form: true, ..Error::fatal(Code::ModelRequestRejected, message).into() },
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

/// Says where a redirect leads. Its query is left out, since that often holds a token.
pub(crate) fn redirection(status: u16, headers: &HeaderMap) -> Option<String> {
    let target = headers.get("location").filter(|_| (300..400).contains(&status))?.to_str().ok()?;
    Some(format!("it redirects to {}, which is not followed", target.split(['?', '#']).next()?))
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
