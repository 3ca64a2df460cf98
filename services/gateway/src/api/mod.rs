//! The HTTP API, which describes itself in OpenAPI, and the console.

mod access;
mod actions;
mod ag_ui;
mod arcflow;
mod canaries;
mod caps;
mod command_line;
mod conversations;
mod document;
mod erasures;
mod error;
mod events;
mod fleet;
mod histories;
mod keys;
mod letters;
mod mcp;
mod pages;
mod parameters;
mod request;
mod runs;
mod scores;
mod settings;
mod sign_in;
mod signed;
mod slack;
mod starting;
mod tenants;
mod traces;
mod transcripts;
mod usage;
mod visitors;
mod waits;
mod workflows;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use axum::http::{HeaderName, HeaderValue, header};
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use quorate_runtime::Runtime;
use tokio_util::sync::CancellationToken;
use tower_http::set_header::SetResponseHeaderLayer;
use utoipa_axum::router::OpenApiRouter;

pub use access::Operator;
pub use document::openapi;
use error::{ApiError, Result};
use quorate_wire::Code;
pub use settings::FleetSettings;
pub use sign_in::OpenId;
pub use signed::Webhook;

const CONTENT_POLICY: &str = "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

type JsonReply<T = serde_json::Value> = Result<Json<T>>;
type Routes = OpenApiRouter<Arc<Api>>;

/// What the routes need.
pub struct ApiOptions {
    /// They answer 503 until it is there.
    pub runtime: Arc<OnceLock<Runtime>>,
    pub settings: Arc<OnceLock<Box<dyn FleetSettings>>>,
    /// Whether callers on this machine are admins until the first key is made.
    pub is_keyless: bool,
    /// Who such callers are taken for.
    pub user: Option<String>,
    /// For each address.
    pub requests_per_second: NonZeroU32,
    /// By workflow.
    pub webhooks: BTreeMap<String, Webhook>,
    /// The variables that a callback's `secret_env` may name. `None` means any.
    pub callback_keys: Option<BTreeSet<String>>,
    /// The workflows that are served as MCP tools.
    pub mcp_workflows: Vec<String>,
    pub openid: Option<OpenId>,
    pub slack: Option<crate::Slack>,
    pub stop: CancellationToken,
}

struct Api {
    options: ApiOptions,
    /// Set where the routes are called within a command's own process, and never served.
    operator: Option<Operator>,
    rates: access::Rates,
    histories: histories::Histories,
}

impl Api {
    fn runtime(&self) -> Result<&Runtime> {
        // A service's calls wait out an outage. A client should not have to, and requests must not pile up.
        let can_serve = |runtime: &&Runtime| self.operator.is_some() || runtime.bus.broker.is_connected();
        let runtime = self.options.runtime.get().filter(can_serve);
        runtime.ok_or_else(|| ApiError::again(Code::Unavailable, "the gateway cannot reach the broker"))
    }
}

fn always(name: HeaderName, value: &'static str) -> SetResponseHeaderLayer<HeaderValue> {
    SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value))
}

/// They must be served with each peer's address.
fn finish(routes: Routes, options: ApiOptions, operator: Option<Operator>) -> Router {
    let api = Arc::new(Api { options, operator, rates: Default::default(), histories: Default::default() });
    Router::from(routes)
        .fallback(async || ApiError::of(Code::UnknownRoute, "there is no such route; /openapi.json lists them"))
        .layer(from_fn_with_state(api.clone(), access::around))
        .layer(always(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY))
        .layer(always(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .layer(always(header::CACHE_CONTROL, "no-store"))
        .with_state(api)
}

/// For an embedded run, which only takes the replies of its jobs. Its user chose the contract, and so its variables.
pub fn job_routes(options: ApiOptions) -> Router {
    finish(signed::replies_of_jobs(), ApiOptions { callback_keys: None, ..options }, None)
}

/// `metrics` answers `/metrics` for whoever may read it.
pub fn routes(options: ApiOptions, metrics: MethodRouter) -> Router {
    let metrics = move |_: access::Scraper, request| axum::handler::Handler::call(metrics, request, ());
    finish(all_routes().route("/metrics", get(metrics)), options, None)
}

/// For a command that has reached the broker itself. It needs no key, since it could do anything there.
pub fn operator_routes(options: ApiOptions, operator: Operator) -> Router {
    finish(all_routes(), options, Some(operator))
}

fn all_routes() -> Routes {
    Routes::new()
        .merge(pages::routes())
        .merge(access::routes())
        .merge(sign_in::routes())
        .merge(slack::routes())
        .merge(mcp::routes())
        .merge(workflows::routes())
        .merge(starting::routes())
        .merge(ag_ui::routes())
        .merge(conversations::routes())
        .merge(runs::routes())
        .merge(traces::routes())
        .merge(events::routes())
        .merge(transcripts::routes())
        .merge(scores::routes())
        .merge(waits::routes())
        .merge(signed::routes())
        .merge(letters::routes())
        .merge(usage::routes())
        .merge(caps::routes())
        .merge(keys::routes())
        .merge(settings::routes())
        .merge(erasures::routes())
        .merge(actions::routes())
        .merge(fleet::routes())
        .merge(arcflow::routes())
        .merge(command_line::routes())
}
