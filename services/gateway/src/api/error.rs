//! Refusals. The codes are those of the command line and of events; only the status is HTTP's own.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use quorate_formats::{Fault, Severity};
use quorate_wire::{Code, Error};
use serde::Serialize;
use utoipa::ToSchema;

pub type Result<T> = std::result::Result<T, ApiError>;

#[derive(Clone, Serialize)]
pub struct ApiError(Box<Refusal>);

#[derive(Clone, Serialize, ToSchema)]
pub struct Refusal {
    error: Error,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    faults: Vec<Fault>,
    /// On the routes of ArcFlow, its name for the error.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    arcflow_code: Option<&'static str>,
    #[serde(skip)]
    retry_after_s: u64,
}

impl ApiError {
    pub fn of(code: Code, message: impl AsRef<str>) -> Self {
        Error::fatal(code, message).into()
    }

    pub fn again(code: Code, message: impl AsRef<str>) -> Self {
        Error::transient(code, message).into()
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::of(Code::RequestInvalid, message.to_string())
    }

    pub fn cause(&self) -> &Error {
        &self.0.error
    }

    pub fn after(mut self, wait: std::time::Duration) -> Self {
        self.0.retry_after_s = wait.as_secs() + 1;
        self
    }

    pub fn of_faults(faults: Vec<Fault>) -> Self {
        let first = faults.iter().find(|fault| fault.severity == Severity::Error);
        let message = first.map_or("it holds no workflow".to_owned(), |it| format!("{}; {}", it.message, it.remedy));
        let mut refusal = Self::of(Code::InvalidDefinition, message);
        refusal.0.faults = faults;
        refusal
    }

    fn status(&self) -> StatusCode {
        use Code::*;
        let Some(code) = self.0.error.code() else { return StatusCode::UNPROCESSABLE_ENTITY };
        match code {
            RequestInvalid => StatusCode::BAD_REQUEST,
            Unauthenticated | SignatureInvalid => StatusCode::UNAUTHORIZED,
            Forbidden | NotAnApprover => StatusCode::FORBIDDEN,
            UnknownId | UnknownLetter | UnknownRoute | UnknownRun | UnknownStep | UnknownVersion | UnknownWorkflow => {
                StatusCode::NOT_FOUND
            }
            MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            IdempotencyConflict | AlreadyDecided | NoLongerWaiting | DigestMismatch | RunOpen => StatusCode::CONFLICT,
            VersionImmutable | IncompatibleChange | IncompatibleVersion => StatusCode::CONFLICT,
            Expired | RecordsGone => StatusCode::GONE,
            ValueTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            RateLimited => StatusCode::TOO_MANY_REQUESTS,
            Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(Refusal { error, faults: Vec::new(), arcflow_code: None, retry_after_s: 1 }.into())
    }
}

impl From<quorate_runtime::Error> for ApiError {
    fn from(error: quorate_runtime::Error) -> Self {
        match error {
            quorate_runtime::Error::Retired => Self::of(Code::RecordsGone, error.to_string()),
            quorate_runtime::Error::Bus(_) => Self::again(Code::Unavailable, error.to_string()),
            quorate_runtime::Error::Unreadable(_) => {
                tracing::warn!("a request met a record that cannot be read");
                Self::of(Code::Internal, error.to_string())
            }
        }
    }
}

impl From<quorate_bus::Error> for ApiError {
    fn from(error: quorate_bus::Error) -> Self {
        quorate_runtime::Error::from(error).into()
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status(), Json(&self)).into_response();
        if self.0.error.recoverable {
            response.headers_mut().insert(header::RETRY_AFTER, self.0.retry_after_s.into());
        }
        if self.0.error.is(Code::Unauthenticated) {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response.extensions_mut().insert(self);
        response
    }
}

pub async fn for_arcflow(mut response: Response) -> Response {
    let Some(mut refusal) = response.extensions_mut().remove::<ApiError>() else { return response };
    refusal.0.arcflow_code = crate::arcflow::code_of(&refusal.0.error);
    refusal.into_response()
}

/// The router and the extractors refuse in plain text. A refusal in JSON is the gateway's own, or belongs to MCP.
pub async fn typed(response: Response) -> Response {
    let content_type = super::request::text_of(response.headers(), "content-type").unwrap_or_default();
    if !response.status().is_client_error() || content_type.starts_with("application/json") {
        return response;
    }
    let (parts, body) = response.into_parts();
    let refusal = match parts.status {
        StatusCode::METHOD_NOT_ALLOWED => ApiError::of(Code::MethodNotAllowed, "the route takes other methods"),
        _ => ApiError::invalid(String::from_utf8_lossy(&axum::body::to_bytes(body, 4096).await.unwrap_or_default())),
    };
    let mut response = refusal.into_response();
    response.headers_mut().extend(parts.headers.get(header::ALLOW).map(|methods| (header::ALLOW, methods.clone())));
    response
}
