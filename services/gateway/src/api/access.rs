//! Who may ask for what, and how often. A handler gets the runtime only through [`Allowed`], or for a signed body.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{ConnectInfo, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use quorate_flow::waits::Responder;
use quorate_runtime::Runtime;
use quorate_wire::{Code, Run};
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;
use utoipa_axum::router::{UtoipaMethodRouter, UtoipaMethodRouterExt};
use utoipa_axum::routes;

use super::request::{cookie, text_of};
use super::sign_in::SESSION_COOKIE;
use super::visitors::Visitor;
use super::{Api, ApiError, JsonReply, Result, Routes, error};
use crate::keys::{self, ApiKey, Scope};

const MOST_CALLERS: usize = 50_000;
const CHECK_KEY_EVERY: Duration = Duration::from_secs(5);

pub struct Rates(quick_cache::sync::Cache<String, Arc<DefaultDirectRateLimiter>>);

impl Default for Rates {
    fn default() -> Self {
        Self(quick_cache::sync::Cache::new(MOST_CALLERS))
    }
}

impl Rates {
    fn admit(&self, caller: &str, quota: Quota) -> Result<()> {
        let limiter = self.0.get_or_insert_with(caller, || Ok::<_, ApiError>(RateLimiter::direct(quota).into()))?;
        limiter.check().map_err(|until| {
            ApiError::again(Code::RateLimited, "there are too many requests")
                .after(until.wait_time_from(limiter.clock().now()))
        })
    }
}

/// Cancelled when the client has gone, or the gateway is stopping.
#[derive(Clone)]
struct Hangup(CancellationToken);

/// Whoever runs a command on the broker itself. Only they vouch for their name and their groups.
#[derive(Clone, Default)]
pub struct Operator {
    pub name: Option<String>,
    pub groups: Vec<String>,
}

pub async fn around(State(api): State<Arc<Api>>, mut request: Request, next: Next) -> Response {
    let hangup = api.options.stop.child_token();
    // A page must be able to read why its token was refused. No answer to it can hold anything else.
    let may_be_read = request.headers().contains_key(header::ORIGIN) && key_in(request.headers()).is_some();
    request.extensions_mut().insert(Hangup(hangup.clone()));
    let _hangs_up = hangup.drop_guard();
    let admitted = match request.extensions().get::<ConnectInfo<SocketAddr>>() {
        Some(peer) => api.rates.admit(&peer.ip().to_string(), Quota::per_second(api.options.requests_per_second)),
        None => Ok(()),
    };
    let mut response = match admitted {
        // A task of its own, so that a client who hangs up cannot leave a change half made.
        Ok(()) => match tokio::spawn(next.run(request)).await {
            Ok(response) => error::typed(response).await,
            Err(_) => ApiError::of(Code::Internal, "the gateway failed; its log says where").into_response(),
        },
        Err(refusal) => refusal.into_response(),
    };
    if may_be_read {
        let headers = response.headers_mut();
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("quorate-visitor, retry-after"));
    }
    response
}

/// Lets the pages of other sites call a route, with a token.
pub fn for_pages(route: UtoipaMethodRouter<Arc<Api>>) -> UtoipaMethodRouter<Arc<Api>> {
    route.map(|methods| methods.options(preflight))
}

/// It comes without the key, so the origin is checked in the request that follows. `CorsLayer` would answer it on every
/// route, and before there are keys.
async fn preflight(State(api): State<Arc<Api>>) -> Result<impl IntoResponse> {
    if !keys::are_in_use(api.runtime()?).await? {
        return Err(cross_site());
    }
    let allowed = [
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"),
        (
            header::ACCESS_CONTROL_ALLOW_HEADERS,
            "authorization, content-type, idempotency-key, last-event-id, quorate-visitor, traceparent, x-arcflow-api-key",
        ),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
    ];
    Ok((StatusCode::NO_CONTENT, allowed))
}

fn unauthenticated() -> ApiError {
    ApiError::of(Code::Unauthenticated, "send a valid key, as `Authorization: Bearer KEY`")
}

fn no_key_yet() -> ApiError {
    let message = "the API needs a key, and none has been made; run `quorate keys create NAME --scope admin`, and send \
        what it prints as `Authorization: Bearer KEY`";
    ApiError::of(Code::Unauthenticated, message)
}

fn cross_site() -> ApiError {
    ApiError::of(Code::Forbidden, "a page of another site needs a token that names its origin")
}

fn key_in(headers: &HeaderMap) -> Option<&str> {
    let bearer = text_of(headers, "authorization")
        .and_then(|it| it.split_once(' '))
        .filter(|(word, _)| word.eq_ignore_ascii_case("bearer"));
    bearer.map(|(_, secret)| secret.trim()).or(text_of(headers, "x-arcflow-api-key"))
}

fn is_cross_site(headers: &HeaderMap) -> bool {
    match (text_of(headers, "sec-fetch-site"), headers.get(header::ORIGIN)) {
        (Some(site), _) => !["same-origin", "none"].contains(&site),
        (None, Some(origin)) => origin
            .to_str()
            .ok()
            .and_then(|it| it.split_once("://"))
            .is_none_or(|(_, host)| Some(host) != text_of(headers, "host")),
        (None, None) => false,
    }
}

/// The name counts too, since another site's name can be made to resolve to this machine, and a proxy is a local peer.
fn is_from_this_machine(request: &Parts) -> bool {
    let peer = request.extensions.get::<ConnectInfo<SocketAddr>>();
    let headers = &request.headers;
    let is_local = |name: &str| {
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback())
        && text_of(headers, "host")
            .and_then(|host| host.parse::<Authority>().ok())
            .is_some_and(|it| is_local(it.host()))
        && !["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|name| headers.contains_key(*name))
}

/// A proxy that adds no header looks like a caller on this machine. So only the operator can say that there is none.
async fn admit_without_key(api: &Api, request: &Parts) -> Result<()> {
    if api.options.openid.is_some() || keys::are_in_use(api.runtime()?).await? {
        return Err(unauthenticated());
    }
    if !api.options.is_keyless {
        return Err(no_key_yet());
    }
    if !is_from_this_machine(request) {
        let message = "with no keys, the API answers only on loopback; make one with `quorate keys create`";
        return Err(ApiError::of(Code::Forbidden, message));
    }
    Ok(())
}

/// A caller whose key has one of the scopes in the set `ANY_OF`.
pub struct Allowed<const ANY_OF: u8> {
    pub runtime: Runtime,
    /// `None` for a caller of a keyless gateway, and for an operator.
    pub key: Option<ApiKey>,
    pub owner: Option<String>,
    pub api: Arc<Api>,
    hangup: CancellationToken,
    pub secret: String,
}

// A `const fn` in these types makes the compiler find a cycle when it optimises.
const TRIGGER: u8 = 1 << Scope::Trigger as u8;
const READ: u8 = 1 << Scope::Read as u8;
const APPROVE: u8 = 1 << Scope::Approve as u8;
const ADMIN: u8 = 1 << Scope::Admin as u8;

pub type Anyone = Allowed<{ u8::MAX }>;
pub type Starter = Allowed<TRIGGER>;
pub type Reader = Allowed<READ>;
pub type Approver = Allowed<APPROVE>;
pub type ReaderOrApprover = Allowed<{ READ | APPROVE }>;
pub type StarterOrReader = Allowed<{ TRIGGER | READ }>;
pub type StarterOrApprover = Allowed<{ TRIGGER | APPROVE }>;
pub type Admin = Allowed<ADMIN>;

impl<const ANY_OF: u8> FromRequestParts<Arc<Api>> for Allowed<ANY_OF> {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let runtime = api.runtime()?.clone();
        let hangup = request.extensions.get::<Hangup>().map(|it| it.0.clone()).unwrap_or_default();
        if let Some(Operator { name, .. }) = &api.operator {
            return Ok(Self {
                runtime,
                key: None,
                owner: name.clone(),
                api: api.clone(),
                hangup,
                secret: String::new(),
            });
        }
        let headers = &request.headers;
        let secret = key_in(headers).or(cookie(headers, SESSION_COOKIE)).unwrap_or_default().to_owned();
        let key = if secret.is_empty() { None } else { keys::find(&runtime, &secret).await? };
        if key.is_none() {
            admit_without_key(api, request).await?;
        }
        let is_listed = |origin| key.as_ref().is_some_and(|key| key.origins.contains(origin));
        if is_cross_site(headers) && !text_of(headers, "origin").is_some_and(is_listed) {
            return Err(cross_site());
        }
        if let Some((key, rate)) = key.as_ref().and_then(|key| Some((key, key.requests_per_minute?))) {
            api.rates.admit(&key.id, Quota::per_minute(rate))?;
        }
        let owner = key.as_ref().map(|key| key.owner.clone()).or_else(|| api.options.user.clone());
        let caller = Self { runtime, key, owner, api: api.clone(), hangup, secret };
        let wanted: Vec<Scope> = Scope::ALL.into_iter().filter(|scope| ANY_OF & (1 << *scope as u8) != 0).collect();
        caller.needs(&wanted)?;
        caller.check_run_in_path(request).await?;
        Ok(caller)
    }
}

impl<const ANY_OF: u8> Allowed<ANY_OF> {
    pub fn has(&self, scope: Scope) -> bool {
        self.key.as_ref().is_none_or(|key| key.has(scope))
    }

    pub fn needs(&self, any_of: &[Scope]) -> Result<()> {
        if any_of.iter().any(|scope| self.has(*scope)) {
            return Ok(());
        }
        let names: Vec<String> = any_of.iter().map(|scope| format!("`{}`", scope.name())).collect();
        Err(ApiError::of(Code::Forbidden, format!("this needs a key with the scope {}", names.join(" or "))))
    }

    pub fn token(&self) -> Option<&ApiKey> {
        self.key.as_ref().filter(|key| key.is_token())
    }

    pub fn responder(&self, headers: &HeaderMap) -> Result<Responder> {
        let groups = self.key.as_ref().map(|key| &key.groups).or(self.api.operator.as_ref().map(|it| &it.groups));
        Ok(Responder {
            name: self.owner.clone().unwrap_or_default(),
            groups: groups.cloned().unwrap_or_default(),
            visitor: Visitor::of(headers, self.token().is_some())?.as_ref().map(Visitor::digest),
        })
    }

    /// Without the scope `read`, a key is shown only the runs that it has started, and a token only its visitor's.
    pub fn check_may_follow(&self, run: &Run, headers: &HeaderMap) -> Result<()> {
        if !self.sees(&run.labels) {
            return Err(crate::views::unknown_run(&run.id).into());
        }
        let is_own = (run.initiator.is_some() || run.visitor.is_some()) && self.responder(headers)?.is_caller_of(run);
        let is_named = self.token().is_none_or(|token| token.workflows.contains(&run.workflow_id));
        if is_own && is_named { Ok(()) } else { self.needs(&[Scope::Read]) }
    }

    /// For answers that last. It returns when the caller would no longer be let in.
    pub async fn until_barred(&self) {
        loop {
            tokio::time::sleep(CHECK_KEY_EVERY).await;
            let is_barred = match self.key {
                Some(_) => keys::find(&self.runtime, &self.secret).await.map(|key| key.is_none()),
                None if self.api.operator.is_some() => Ok(false),
                None => keys::are_in_use(&self.runtime).await,
            };
            if is_barred.unwrap_or(false) {
                return;
            }
        }
    }

    /// `None` if the time is up, the client has gone, or the gateway is stopping.
    pub async fn waiting<T>(
        &self,
        most: Duration,
        awaited: impl Future<Output = quorate_runtime::Result<T>>,
    ) -> Result<Option<T>> {
        tokio::select! {
            ended = tokio::time::timeout(most, awaited) => Ok(ended.ok().transpose()?),
            () = self.hangup.cancelled() => Ok(None),
            () = self.until_barred() => Err(unauthenticated()),
        }
    }
}

/// Metrics name workflows and show what they cost. A gateway may be public, so there they take a key.
pub struct Scraper;

impl FromRequestParts<Arc<Api>> for Scraper {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let is_open =
            api.options.is_keyless && (is_from_this_machine(request) || !keys::are_in_use(api.runtime()?).await?);
        if !is_open {
            Reader::from_request_parts(request, api).await?.check_is_unbound()?;
        }
        Ok(Self)
    }
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(me))
}

#[derive(Serialize, ToSchema)]
struct Caller {
    /// With no keys, whoever started the gateway.
    owner: Option<String>,
    scopes: Vec<Scope>,
    has_key: bool,
    /// The caller counts as each of these among approvers.
    groups: Vec<String>,
    /// The caller has a session in place of a key.
    is_signed_in: bool,
    /// The one that the key is bound to.
    tenant: Option<String>,
}

/// Whose key this is, and what it allows
#[utoipa::path(
    get, path = "/v1/me", operation_id = "me",
    responses((status = 200, body = Caller)),
)]
async fn me(caller: Anyone) -> JsonReply<Caller> {
    let key = caller.key.as_ref();
    Ok(Json(Caller {
        owner: caller.owner.clone(),
        scopes: Scope::ALL.into_iter().filter(|scope| caller.has(*scope)).collect(),
        has_key: key.is_some(),
        groups: key.map(|key| key.groups.clone()).unwrap_or_default(),
        is_signed_in: key.is_some_and(|key| key.expires_at_ms.is_some()),
        tenant: caller.tenant().map(str::to_owned),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loopback_peer_that_asks_for_a_loopback_name_is_local() {
        for (peer, host, is_local) in [
            ("127.0.0.1", "localhost:8080", true),
            ("::ffff:127.0.0.1", "[::1]:8080", true),
            ("192.0.2.1", "localhost", false),
            ("127.0.0.1", "localhost.example.com", false),
        ] {
            let peer = ConnectInfo(SocketAddr::new(peer.parse().unwrap(), 1));
            let request = Request::builder().header("host", host).extension(peer).body(()).unwrap();
            assert_eq!(is_from_this_machine(&request.into_parts().0), is_local, "{} {host}", peer.0);
        }
    }
}
