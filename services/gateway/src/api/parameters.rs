//! Describes the parameters that several routes share, and that no one struct is read from.
#![expect(dead_code, reason = "only their descriptions are used")]

use utoipa::{IntoParams, ToSchema};

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LabelQuery {
    /// `NAME=VALUE`, once for each label. A key that is bound to a tenant always has that one, and a token gives none.
    #[param(max_items = 16, inline)]
    label: Option<Vec<Label>>,
}

#[derive(ToSchema)]
#[schema(pattern = "^[A-Za-z0-9_-]+=.+$")]
struct Label(String);

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct IdempotencyHeader {
    /// One key makes one run of a workflow. A contract's own `idempotency_strategy` goes before it.
    #[param(rename = "Idempotency-Key", nullable = false, min_length = 1, max_length = 512)]
    key: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct VisitorHeader {
    /// Whose memory, conversations and questions these are. A token that starts a run without one is given a new id, in
    /// the answer's header of this name.
    #[param(rename = "Quorate-Visitor", nullable = false, pattern = "^qv_[0-9a-f]{64}$")]
    visitor: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct LastEventHeader {
    /// Go on after this event. An id beyond the end counts as the latest.
    #[param(rename = "Last-Event-ID", nullable = false)]
    id: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct TraceHeader {
    /// The run joins this trace.
    #[param(nullable = false)]
    traceparent: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct SignatureHeader {
    /// `sha256=` and an HMAC-SHA256 in hex.
    #[param(rename = "Quorate-Signature", nullable = false)]
    signature: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header, rename_all = "kebab-case")]
pub struct StandardWebhookHeaders {
    /// The same in each delivery of a message.
    #[param(nullable = false)]
    webhook_id: Option<String>,
    /// Seconds since 1970, within five minutes of the gateway's time.
    #[param(nullable = false)]
    webhook_timestamp: Option<String>,
    /// `v1,` and an HMAC-SHA256 in Base64. Several are parted by spaces.
    #[param(nullable = false)]
    webhook_signature: Option<String>,
}
