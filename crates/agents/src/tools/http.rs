//! Tools that are HTTP requests.

use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use quorate_plan::{ARGUMENTS, Expr, Piece, Tool, Transport, With};
use quorate_wire::{Code, Error, MAX_VALUE_BYTES};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Client, RequestBuilder, Response, Url};
use serde_json::Value;

use super::secrets::{Granted, Recipient};
use super::{Sent, Tools, done, not_configured, too_large};
use crate::model::{root_cause, wait_ms};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn invalid(message: impl AsRef<str>) -> Error {
    Error::fatal(Code::ArgumentsInvalid, message)
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn evaluate(expr: &Expr, arguments: &Value) -> Result<String, Error> {
    match expr.evaluate(&With(ARGUMENTS, arguments, &Value::Null)) {
        Ok(Value::Null) => Err(invalid(format!("`{expr}` is missing"))),
        Ok(value) => Ok(text_of(&value)),
        Err(error) => Err(Error::fatal(Code::ExpressionFailed, error.to_string())),
    }
}

pub(super) struct HttpCall {
    client: Client,
    tool: Arc<Tool>,
    /// The start of the URL, whose host the secrets were granted for.
    base: Url,
    secrets: Granted,
}

impl Tools {
    pub(super) fn prepare_http(
        &self,
        tool: &Arc<Tool>,
        url: &[Piece],
        headers: &[(String, Vec<Piece>)],
    ) -> Result<HttpCall, Error> {
        let base = match url.first() {
            Some(Piece::Literal(start)) => Url::parse(start).ok(),
            _ => None,
        };
        let base = base.ok_or_else(|| not_configured("the URL has no fixed host"))?;
        let pieces = url.iter().chain(headers.iter().flat_map(|(_, pieces)| pieces));
        let variables = pieces.filter_map(|piece| match piece {
            Piece::Secret(variable) => Some(variable),
            _ => None,
        });
        let secrets = self.environment.grant(variables, Recipient::Url(&base))?;
        // It follows no redirect, which would take the secrets to another host.
        let client = self.http.as_ref().map_err(not_configured)?.clone();
        Ok(HttpCall { client, tool: tool.clone(), base, secrets })
    }
}

impl HttpCall {
    fn url(&self, pieces: &[Piece], arguments: &Value) -> Result<Url, Error> {
        let mut text = String::new();
        for piece in pieces {
            match piece {
                Piece::Literal(literal) => text += literal,
                Piece::Secret(variable) => text += &encoded(&self.secrets.values[variable]),
                Piece::Value(expr) => {
                    let value = evaluate(expr, arguments)?;
                    // No encoding keeps these from leading to another path.
                    if !text.contains('?') && value.trim_matches('.').is_empty() {
                        return Err(invalid(format!("`{expr}` is empty or only dots, and cannot stand in a path")));
                    }
                    text += &encoded(&value);
                }
            }
        }
        let mut url = Url::parse(&text).map_err(|_| invalid("they make no URL"))?;
        if url.origin() != self.base.origin() {
            return Err(invalid("they lead to another host"));
        }
        for (name, value) in self.tool.query(arguments).map_err(|unsent| invalid(unsent.to_string()))? {
            url.query_pairs_mut().append_pair(name, &text_of(value));
        }
        Ok(url)
    }

    fn header(&self, name: &str, pieces: &[Piece], arguments: &Value) -> Result<HeaderValue, Error> {
        let mut text = String::new();
        for piece in pieces {
            match piece {
                Piece::Literal(literal) => text += literal,
                Piece::Secret(variable) => text += &self.secrets.values[variable],
                Piece::Value(expr) => text += &evaluate(expr, arguments)?,
            }
        }
        HeaderValue::from_bytes(text.as_bytes())
            .map_err(|_| invalid(format!("the header `{name}` would hold a control character")))
    }

    fn request(&self, arguments: &Value, key: Option<&str>) -> Result<RequestBuilder, Error> {
        let Transport::Http { method, url, headers, .. } = &self.tool.transport else {
            unreachable!("it was prepared as a request")
        };
        let method = method.parse().map_err(|_| not_configured("the method is malformed"))?;
        let mut request = self.client.request(method, self.url(url, arguments)?);
        for (name, pieces) in headers {
            request = request.header(name, self.header(name, pieces, arguments)?);
        }
        if !self.tool.takes_query() {
            if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
                request = request.header(CONTENT_TYPE, "application/json");
            }
            request = request.body(arguments.to_string());
        }
        if let Some(key) = key {
            request = request.header("Idempotency-Key", key);
        }
        Ok(request)
    }

    pub async fn send(self, arguments: &Value, key: Option<&str>) -> Result<Sent, Error> {
        let mut response = match self.request(arguments, key)?.send().await {
            Ok(response) => response,
            Err(error) => return Ok(self.broken(error)),
        };
        let mut body = Vec::new();
        loop {
            match response.chunk().await {
                Ok(Some(chunk)) if body.len() + chunk.len() > MAX_VALUE_BYTES => return Ok(too_large()),
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                Ok(None) => break,
                Err(error) => return Ok(self.broken(error)),
            }
        }
        if response.status().is_success() {
            return Ok(done(&body, &self.secrets.redactor).await);
        }
        Ok(self.failure(&response, &body))
    }

    fn broken(&self, error: reqwest::Error) -> Sent {
        let was_never_sent = error.is_connect() || error.is_builder();
        let cause = self.secrets.redactor.quote(&root_cause(error));
        let error = Error::transient(Code::ToolUnavailable, format!("the request failed: {cause}"));
        if was_never_sent { error.into() } else { Sent::Unknown(error) }
    }

    fn failure(&self, response: &Response, body: &[u8]) -> Sent {
        let status = response.status().as_u16();
        let quote = self.secrets.redactor.quote(&String::from_utf8_lossy(body));
        let message = format!("the tool answered {status}: {quote}");
        match status {
            408 | 429 => Sent::Refused {
                error: Error::transient(Code::ToolUnavailable, message),
                retry_after_ms: wait_ms(response.headers(), &Value::Null),
            },
            // With a key, this is how a server says that an earlier try is still under way.
            409 if self.tool.is_keyed => Sent::Unknown(Error::transient(Code::ToolUnavailable, message)),
            400..500 => Error::fatal(Code::ToolRefused, message).into(),
            // A redirect is not followed, and may come after the work was done.
            300..400 => Sent::Unknown(Error::fatal(Code::ToolFailed, message)),
            _ => Sent::Unknown(Error::transient(Code::ToolFailed, message)),
        }
    }
}
