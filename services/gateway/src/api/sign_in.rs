//! Signing in to the console by OpenID Connect: the code flow with PKCE, which ends in a session.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreIdToken, CoreProviderMetadata};
use openidconnect::{
    AccessToken, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet,
    HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl,
    TokenResponse,
};
use quorate_wire::Code;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::access::Anyone;
use super::request::{cookie, text_of};
use super::signed::secret_in;
use super::{Api, ApiError, JsonReply, Result, Routes};
use crate::keys::{self, ApiKey, Scope};

pub const SESSION_COOKIE: &str = "quorate_session";
/// Ties the provider's answer to the browser that asked.
const ATTEMPT_COOKIE: &str = "quorate_sign_in";
const ATTEMPT_S: u64 = 600;
/// A working day. A change of someone's groups takes effect when they next sign in.
const SESSION_S: u64 = 12 * 3600;
const MAX_NAME_BYTES: usize = 256;

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OpenId {
    issuer: IssuerUrl,
    client_id: String,
    pub client_secret_env: Option<String>,
    /// Where people reach the console.
    console_url: url::Url,
    /// Those to ask for besides `openid`. By default, `email` and `profile`.
    scopes: Option<Vec<String>>,
    /// By default, `email`.
    name_claim: Option<String>,
    /// By default, `groups`.
    groups_claim: Option<String>,
    /// What the members of each group may do.
    groups: BTreeMap<String, BTreeSet<Scope>>,
}

fn provider_failed(error: impl std::error::Error) -> ApiError {
    tracing::warn!("signing in failed at the provider: {error}");
    ApiError::again(Code::Unavailable, "the provider of sign-ins cannot be reached, or refuses the gateway")
}

fn refused(reason: impl AsRef<str>) -> ApiError {
    ApiError::of(Code::Unauthenticated, reason)
}

async fn exchange(request: HttpRequest) -> std::result::Result<HttpResponse, reqwest::Error> {
    let answer = crate::http_client()?.execute(request.try_into()?).await?;
    let mut response = HttpResponse::default();
    *response.status_mut() = answer.status();
    *response.headers_mut() = answer.headers().clone();
    *response.body_mut() = answer.bytes().await?.into();
    Ok(response)
}

impl OpenId {
    /// The provider's keys are read each time, so a rotation needs no restart.
    async fn client(&self) -> Result<Client> {
        let metadata =
            CoreProviderMetadata::discover_async(self.issuer.clone(), &exchange).await.map_err(provider_failed)?;
        let secret = self.client_secret_env.as_deref().map(secret_in).transpose()?.map(ClientSecret::new);
        let callback = self.console_url.join("/v1/sign-in/callback").map_err(provider_failed)?;
        let client = CoreClient::from_provider_metadata(metadata, ClientId::new(self.client_id.clone()), secret);
        Ok(client.set_redirect_uri(RedirectUrl::from_url(callback)))
    }

    /// `Lax` lets a cookie come along when the provider sends the browser back.
    fn set_cookie(&self, name: &str, value: &str, seconds: u64) -> (header::HeaderName, String) {
        let same_site = if name == SESSION_COOKIE { "Strict" } else { "Lax" };
        let secure = if self.console_url.scheme() == "https" { "; Secure" } else { "" };
        (
            header::SET_COOKIE,
            format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite={same_site}{secure}"),
        )
    }

    fn name_claim(&self) -> &str {
        self.name_claim.as_deref().unwrap_or("email")
    }

    fn groups_claim(&self) -> &str {
        self.groups_claim.as_deref().unwrap_or("groups")
    }

    /// Some providers keep all but the subject out of the ID token, and give it at their UserInfo endpoint.
    async fn complete(&self, claims: &mut Value, client: &Client, access_token: &AccessToken) -> Result<()> {
        let is_whole = [self.name_claim(), self.groups_claim()].iter().all(|claim| claims.get(claim).is_some());
        let Some(url) = client.user_info_url().filter(|_| !is_whole) else { return Ok(()) };
        let request = crate::http_client().map_err(provider_failed)?.get(url.as_str());
        let answer = request.bearer_auth(access_token.secret()).send().await;
        let answer = answer.and_then(reqwest::Response::error_for_status).map_err(provider_failed)?;
        let body = answer.bytes().await.map_err(provider_failed)?;
        let mut more: Map<String, Value> = serde_json::from_slice(&body).map_err(provider_failed)?;
        if more.get("sub") != claims.get("sub") {
            return Err(refused("the provider's UserInfo is about someone else"));
        }
        more.extend(claims.as_object().cloned().unwrap_or_default());
        *claims = more.into();
        Ok(())
    }

    /// The session for someone of whom the provider says this.
    fn session(&self, claims: &Value, now_ms: u64) -> Result<ApiKey> {
        let name_claim = self.name_claim();
        let owner = claims[name_claim].as_str().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.trim().len()));
        let owner = owner.ok_or_else(|| refused(format!("the provider gives no `{name_claim}`")))?;
        // Some providers let anyone claim any address.
        if name_claim == "email" && [json!(false), json!("false")].contains(&claims["email_verified"]) {
            return Err(refused("the provider has not verified your address"));
        }
        let groups: Vec<String> = match &claims[self.groups_claim()] {
            Value::Array(groups) => groups.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
            one => one.as_str().map(str::to_owned).into_iter().collect(),
        };
        let scopes: BTreeSet<Scope> =
            groups.iter().filter_map(|group| self.groups.get(group)).flatten().copied().collect();
        if scopes.is_empty() {
            return Err(ApiError::of(
                Code::Forbidden,
                format!("{owner} is in no group that the gateway's settings list"),
            ));
        }
        Ok(ApiKey {
            owner: owner.to_owned(),
            scopes,
            groups,
            expires_at_ms: Some(now_ms + SESSION_S * 1000),
            ..ApiKey::default()
        })
    }
}

/// For a token that has been verified. The library's types hold only the standard claims.
fn all_claims(token: &CoreIdToken) -> Value {
    let payload = token.to_string().split('.').nth(1).and_then(|part| URL_SAFE_NO_PAD.decode(part).ok());
    serde_json::from_slice(&payload.unwrap_or_default()).unwrap_or_default()
}

fn settings(api: &Api) -> Result<&OpenId> {
    api.options
        .openid
        .as_ref()
        .ok_or_else(|| ApiError::of(Code::UnknownRoute, "the gateway's settings have no `[openid]`"))
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(methods)).routes(routes!(begin)).routes(routes!(finish)).routes(routes!(sign_out))
}

#[derive(Serialize, ToSchema)]
struct Methods {
    /// The gateway's settings have `[openid]`.
    openid: bool,
}

/// How people can sign in, besides with a key
#[utoipa::path(
    get, path = "/v1/sign-in/methods", operation_id = "listSignInMethods", security(()),
    responses((status = 200, body = inline(Methods))),
)]
async fn methods(State(api): State<Arc<Api>>) -> JsonReply<Methods> {
    Ok(Json(Methods { openid: api.options.openid.is_some() }))
}

/// A person is sent back to the console, which says what went wrong.
fn for_a_browser(answer: Result<Response>, headers: &HeaderMap) -> Result<Response> {
    let is_browser = text_of(headers, "accept").is_some_and(|accepted| accepted.contains("text/html"));
    match answer {
        Err(error) if is_browser => {
            tracing::info!("a sign-in failed: {}", error.cause().message);
            Ok(Redirect::to(&format!("/?sign_in_failed={}", error.cause().code)).into_response())
        }
        answer => answer,
    }
}

/// Send a browser to the OpenID provider
///
/// Without `[openid]` in the gateway's settings, the answer is 404. Here and at the callback, a request that fails and
/// whose `Accept` has `text/html` is sent to `/?sign_in_failed=CODE` instead.
#[utoipa::path(
    get, path = "/v1/sign-in", operation_id = "beginSignIn", security(()),
    responses(
        (status = 303, description = "To the provider. A cookie ties its answer to this browser, for ten minutes"),
    ),
)]
async fn begin(State(api): State<Arc<Api>>, headers: HeaderMap) -> Result<Response> {
    for_a_browser(send_to_provider(&api).await, &headers)
}

async fn send_to_provider(api: &Api) -> Result<Response> {
    let openid = settings(api)?;
    let client = openid.client().await?;
    let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
    let scopes = openid.scopes.clone().unwrap_or_else(|| vec!["email".to_owned(), "profile".to_owned()]);
    let (url, state, nonce) = client
        .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random)
        .add_scopes(scopes.into_iter().map(openidconnect::Scope::new))
        .set_pkce_challenge(challenge)
        .url();
    let attempt = format!("{}.{}.{}", state.secret(), nonce.secret(), verifier.secret());
    Ok(([openid.set_cookie(ATTEMPT_COOKIE, &attempt, ATTEMPT_S)], Redirect::to(url.as_str())).into_response())
}

/// Providers add parameters of their own.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Callback {
    code: Option<String>,
    state: Option<String>,
}

/// Where the OpenID provider sends the browser back to
#[utoipa::path(
    get, path = "/v1/sign-in/callback", operation_id = "finishSignIn", security(()),
    params(Callback),
    responses(
        (status = 303, description = "To the console, with the cookie `quorate_session`, which lasts twelve hours"),
    ),
)]
async fn finish(State(api): State<Arc<Api>>, Query(callback): Query<Callback>, headers: HeaderMap) -> Result<Response> {
    for_a_browser(open_session(&api, callback, &headers).await, &headers)
}

async fn open_session(api: &Api, callback: Callback, headers: &HeaderMap) -> Result<Response> {
    let openid = settings(api)?;
    let runtime = api.runtime()?;
    let attempt: Vec<&str> = cookie(headers, ATTEMPT_COOKIE).unwrap_or_default().split('.').collect();
    let (nonce, verifier) = match attempt[..] {
        [state, nonce, verifier] if callback.state.as_deref() == Some(state) => (nonce, verifier),
        _ => {
            return Err(refused(
                "this browser did not begin that sign-in, or took too long; begin again at the console",
            ));
        }
    };
    let code = callback.code.ok_or_else(|| refused("the provider did not let you in"))?;
    let client = openid.client().await?;
    let request = client.exchange_code(AuthorizationCode::new(code)).map_err(provider_failed)?;
    let request = request.set_pkce_verifier(PkceCodeVerifier::new(verifier.to_owned()));
    let tokens = request.request_async(&exchange).await.map_err(|error| match error {
        openidconnect::RequestTokenError::ServerResponse(answer) => {
            refused(format!("the provider refused the code: {}", answer.error()))
        }
        other => provider_failed(other),
    })?;
    let token = tokens.id_token().ok_or_else(|| refused("the provider gave no ID token"))?;
    let verified = token.claims(&client.id_token_verifier(), &Nonce::new(nonce.to_owned()));
    verified.map_err(|error| refused(format!("the provider's ID token is not valid: {error}")))?;

    let mut claims = all_claims(token);
    openid.complete(&mut claims, &client, tokens.access_token()).await?;
    let session = openid.session(&claims, runtime.now_ms())?;
    keys::remove_expired_sessions(runtime).await?;
    let secret = keys::create(runtime, session).await?.1;
    let cookies = [openid.set_cookie(SESSION_COOKIE, &secret, SESSION_S), openid.set_cookie(ATTEMPT_COOKIE, "", 0)];
    Ok((AppendHeaders(cookies), Redirect::to("/")).into_response())
}

/// End the caller's session. A key stays valid
#[utoipa::path(
    post, path = "/v1/sign-out", operation_id = "signOut",
    responses((status = 204)),
)]
async fn sign_out(caller: Anyone) -> Result<Response> {
    keys::end_session(&caller.runtime, &caller.secret).await?;
    let cookie = caller.api.options.openid.as_ref().map(|openid| openid.set_cookie(SESSION_COOKIE, "", 0));
    Ok((StatusCode::NO_CONTENT, AppendHeaders(cookie)).into_response())
}
