//! Whose memory a run has. A visitor's id is a secret of theirs, so only its digest is stored.

use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use quorate_runtime::Admitted;

use super::{ApiError, Result};

const HEADER: &str = "quorate-visitor";
const PREFIX: &str = "qv_";
/// Those of an HMAC-SHA256, so that a site's server can sign its own name for a user.
const DIGITS: usize = 64;

pub enum Visitor {
    /// The request named them.
    Known(String),
    /// The id was made for this request, and goes back with its answer.
    New(String),
}

impl Visitor {
    /// A token always has one, since the public chooses the input and so the namespace.
    pub fn of(headers: &HeaderMap, is_token: bool) -> Result<Option<Self>> {
        let Some(given) = headers.get(HEADER) else {
            let random = || uuid::Uuid::new_v4().simple();
            return Ok(is_token.then(|| Self::New(format!("{PREFIX}{}{}", random(), random()))));
        };
        let id = given.to_str().unwrap_or_default();
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        if id.strip_prefix(PREFIX).is_some_and(|digits| digits.len() == DIGITS && digits.bytes().all(is_digit)) {
            return Ok(Some(Self::Known(id.to_owned())));
        }
        Err(ApiError::invalid(format!(
            "a `Quorate-Visitor` is `{PREFIX}` and {DIGITS} lower-case hex digits; send the one that you were given"
        )))
    }

    pub fn digest(&self) -> String {
        let (Self::Known(id) | Self::New(id)) = self;
        quorate_plan::digest(id)
    }
}

/// A repeated request gets none, since its run has the id that the first was given.
pub fn with_new_id(mut response: Response, run: &Admitted, visitor: Option<Visitor>) -> Response {
    if let Some(Visitor::New(id)) = visitor.filter(|_| run.is_new) {
        response.headers_mut().insert(HEADER, HeaderValue::try_from(id).expect("it is ASCII"));
    }
    response
}
