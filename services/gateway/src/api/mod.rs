//! The HTTP API, as `openapi.yaml` describes it, and the console.

mod access;
mod actions;
mod ag_ui;
mod arcflow;
mod canaries;
mod caps;
mod command_line;
mod conversations;
mod erasures;
mod error;
mod events;
mod fleet;
mod histories;
mod keys;
mod letters;
mod mcp;
mod pages;
mod request;
mod runs;
mod scores;
mod settings;
mod sign_in;
mod signed;
mod slack;
mod tenants;
mod transcripts;
mod usage;
mod visitors;
mod waits;
mod workflows;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use axum::http::{HeaderName, HeaderValue, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{MethodRouter, any, delete, get, post, put};
use axum::{Json, Router};
use quorate_runtime::Runtime;
use tokio_util::sync::CancellationToken;
use tower_http::set_header::SetResponseHeaderLayer;

pub use access::Operator;
use error::{ApiError, Result};
use quorate_wire::Code;
pub use settings::FleetSettings;
pub use sign_in::OpenId;
pub use signed::Webhook;

const CONTENT_POLICY: &str = "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

type JsonReply = Result<Json<serde_json::Value>>;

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

fn replies_of_jobs() -> Router<Arc<Api>> {
    Router::new()
        .route("/v1/callbacks/{id}", post(signed::callback))
        .route("/v1/runs/{run_id}/external/{binding_id}", post(signed::external))
}

fn always(name: HeaderName, value: &'static str) -> SetResponseHeaderLayer<HeaderValue> {
    SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value))
}

/// They must be served with each peer's address.
fn finish(routes: Router<Arc<Api>>, options: ApiOptions, operator: Option<Operator>) -> Router {
    let api = Arc::new(Api { options, operator, rates: Default::default(), histories: Default::default() });
    routes
        .fallback(async || ApiError::of(Code::UnknownRoute, "there is no such route; /openapi.json lists them"))
        .layer(from_fn_with_state(api.clone(), access::around))
        .layer(always(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY))
        .layer(always(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .layer(always(header::CACHE_CONTROL, "no-store"))
        .with_state(api)
}

/// For an embedded run, which only takes the replies of its jobs. Its user chose the contract, and so its variables.
pub fn job_routes(options: ApiOptions) -> Router {
    finish(replies_of_jobs(), ApiOptions { callback_keys: None, ..options }, None)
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

fn all_routes() -> Router<Arc<Api>> {
    let of_arcflow = Router::new()
        .route("/v1/runs", post(arcflow::run).options(access::preflight))
        .route("/v1/runs/{run_id}/approve/{approval_key}", post(arcflow::approve))
        .route("/v1/workflows/{workflow_id}/versions/{version}", put(arcflow::publish).get(arcflow::version))
        .route("/v1/workflows/{workflow_id}/resolve", get(arcflow::resolve))
        .route("/v1/workflows/{workflow_id}/aliases/{alias}", post(workflows::set_alias));
    let own = Router::new()
        .route("/", get(pages::index))
        .route("/console/{*path}", get(pages::file))
        .route("/openapi.json", get(pages::openapi))
        .route("/v1/me", get(access::me))
        .route("/v1/sign-in", get(sign_in::begin))
        .route("/v1/sign-in/methods", get(sign_in::methods))
        .route("/v1/sign-in/callback", get(sign_in::finish))
        .route("/v1/sign-out", post(sign_in::sign_out))
        .route("/v1/slack", post(slack::interact))
        .route("/mcp", any(mcp::serve))
        .route("/v1/workflows", get(workflows::list).post(workflows::deploy))
        .route("/v1/workflows/{workflow_id}", get(workflows::show))
        .route("/v1/workflows/{workflow_id}/runs", post(runs::start).options(access::preflight))
        .route("/v1/workflows/{workflow_id}/graph", get(workflows::graph))
        .route("/v1/workflows/{workflow_id}/scores", get(scores::of_workflow))
        .route("/v1/workflows/{workflow_id}/ag-ui", post(ag_ui::run).options(access::preflight))
        .route(
            "/v1/workflows/{workflow_id}/conversations/{conversation_id}",
            get(conversations::show).options(access::preflight),
        )
        .route("/v1/workflows/{workflow_id}/pause", post(workflows::set_paused::<true>))
        .route("/v1/workflows/{workflow_id}/resume", post(workflows::set_paused::<false>))
        .route("/v1/workflows/{workflow_id}/rollback", post(workflows::roll_back))
        .route("/v1/webhooks/{workflow_id}", post(signed::webhook))
        .route("/v1/runs", get(runs::list))
        .route("/v1/runs/{run_id}", get(runs::show))
        .route("/v1/runs/{run_id}/outcome", get(runs::outcome))
        .route("/v1/runs/{run_id}/graph", get(runs::graph))
        .route("/v1/runs/{run_id}/steps", get(runs::steps))
        .route("/v1/runs/{run_id}/steps/{step}", get(runs::step))
        .route("/v1/runs/{run_id}/trace", get(runs::trace))
        .route("/v1/runs/{run_id}/events", get(events::of_run))
        .route("/v1/runs/{run_id}/stream", get(events::text).options(access::preflight))
        .route("/v1/runs/{run_id}/conversation", get(conversations::of_run))
        .route("/v1/runs/{run_id}/transcript", get(transcripts::list))
        .route("/v1/runs/{run_id}/case", get(runs::as_case))
        .route("/v1/runs/{run_id}/scores", get(scores::of_run))
        .route("/v1/runs/{run_id}/families", get(scores::families))
        .route("/v1/runs/{run_id}/feedback", post(scores::give_feedback).options(access::preflight))
        .route("/v1/runs/{run_id}/review", post(scores::review))
        .route("/v1/runs/{run_id}/cancel", post(runs::cancel))
        .route("/v1/runs/{run_id}/rerun", post(runs::rerun))
        .route("/v1/runs/{run_id}/promote", post(runs::promote))
        .route("/v1/events", get(events::outcomes))
        .merge(waits::routes())
        .route("/v1/dead-letters", get(letters::list))
        .route("/v1/dead-letter-causes", get(letters::causes))
        .route("/v1/dead-letter-actions", post(letters::act))
        .route("/v1/dead-letters/{id}", get(letters::show).delete(letters::close))
        .route("/v1/dead-letters/{id}/replay", post(letters::replay))
        .route("/v1/usage", get(usage::show))
        .route("/v1/caps", get(caps::list).put(caps::set).delete(caps::unset))
        .route("/v1/keys", get(keys::list).post(keys::create))
        .route("/v1/keys/{id}", delete(keys::revoke))
        .route("/v1/settings", get(settings::list))
        .route("/v1/settings/{name}", put(settings::set).delete(settings::unset))
        .route("/v1/erasures", post(erasures::erase))
        .route("/v1/memory/forget", post(erasures::forget))
        .route("/v1/actions", get(actions::list))
        .route("/v1/fleet", get(fleet::show))
        .route("/v1/fleet/pause", post(workflows::set_all_paused::<true>))
        .route("/v1/fleet/resume", post(workflows::set_all_paused::<false>))
        .merge(command_line::routes());
    own.merge(of_arcflow.layer(map_response(error::for_arcflow))).merge(replies_of_jobs())
}
