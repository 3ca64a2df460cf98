//! Tools that are HTTP requests.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use quorate_plan::{ARGUMENTS, Piece, With};
use quorate_wire::{Error, MAX_VALUE_BYTES};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use serde_json::Value;

use super::{Secrets, Sent, Tools, not_configured, too_large};
use crate::model::{root_cause, wait_ms};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn invalid(message: impl AsRef<str>) -> Error {
    Error::fatal("ARGUMENTS_INVALID", message)
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Tools {
    fn fill(&self, pieces: &[Piece], in_url: bool, arguments: &Value, secrets: &mut Secrets) -> Result<String, Error> {
        let mut text = String::new();
        for piece in pieces {
            let value = match piece {
                Piece::Literal(literal) => {
                    text += literal;
                    continue;
                }
                Piece::Secret(variable) => self.secret(variable, secrets)?,
                Piece::Value(expr) => match expr.value(&With(ARGUMENTS, arguments, &Value::Null)) {
                    Value::Null => return Err(invalid(format!("`{expr}` is missing"))),
                    // No encoding keeps these from leading to another path.
                    value if in_url && !text.contains('?') && text_of(&value).trim_matches('.').is_empty() => {
                        return Err(invalid(format!("`{expr}` is empty or only dots, and cannot stand in a path")));
                    }
                    value => text_of(&value),
                },
            };
            text += &if in_url { encoded(&value) } else { value };
        }
        Ok(text)
    }

    pub(super) async fn request(
        &self,
        method: &str,
        url_pieces: &[Piece],
        headers: &[(String, Vec<Piece>)],
        arguments: &Value,
        key: Option<&str>,
    ) -> Result<Sent, Error> {
        let (secrets, has_body) = (&mut Secrets::default(), !["GET", "DELETE"].contains(&method));
        let mut url: reqwest::Url =
            self.fill(url_pieces, true, arguments, secrets)?.parse().map_err(|_| invalid("they make no URL"))?;
        if !has_body && !url_pieces.iter().any(|piece| matches!(piece, Piece::Value(_))) {
            for (name, value) in arguments.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
                url.query_pairs_mut().append_pair(name, &text_of(value));
            }
        }
        let client = self.http.as_ref().map_err(not_configured)?;
        let mut request = client.request(method.parse().map_err(|_| not_configured("the method is malformed"))?, url);
        for (name, pieces) in headers {
            let value = HeaderValue::from_bytes(self.fill(pieces, false, arguments, secrets)?.as_bytes());
            request = request.header(
                name,
                value.map_err(|_| invalid(format!("the header `{name}` would hold a control character")))?,
            );
        }
        if has_body && !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        request = if has_body { request.body(arguments.to_string()) } else { request };
        request = key.into_iter().fold(request, |request, key| request.header("Idempotency-Key", key));

        let broken = |error: reqwest::Error| {
            let was_never_sent = error.is_connect() || error.is_builder();
            let error = Error::transient("TOOL_UNAVAILABLE", format!("the request failed: {}", root_cause(error)));
            if was_never_sent { error.into() } else { Sent::Unknown(error) }
        };
        let (mut response, mut body) = match request.send().await {
            Ok(response) => (response, Vec::new()),
            Err(error) => return Ok(broken(error)),
        };
        loop {
            match response.chunk().await {
                Ok(Some(chunk)) if body.len() + chunk.len() > MAX_VALUE_BYTES => return Ok(too_large()),
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                Ok(None) => break,
                Err(error) => return Ok(broken(error)),
            }
        }
        let status = response.status().as_u16();
        let message = || format!("the tool answered {status}: {}", secrets.quote(&body));
        Ok(match status {
            200..300 => Sent::Done(secrets.output(&body)),
            408 | 429 => Sent::Refused {
                error: Error::transient("TOOL_UNAVAILABLE", message()),
                retry_after_ms: wait_ms(response.headers(), &Value::Null),
            },
            // With a key, this is how a server says that an earlier try is still under way.
            409 if key.is_some() => Sent::Unknown(Error::transient("TOOL_UNAVAILABLE", message())),
            400..500 => Error::fatal("TOOL_REFUSED", message()).into(),
            // A redirect is not followed, and may come after the work was done.
            300..400 => Sent::Unknown(Error::fatal("TOOL_FAILED", message())),
            _ => Sent::Unknown(Error::transient("TOOL_FAILED", message())),
        })
    }
}
