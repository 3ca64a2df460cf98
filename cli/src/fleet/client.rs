//! How commands reach a fleet: through its HTTP API. Without `url`, that API runs in this process, on the broker itself.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{HeaderValue, Method, Request, Response, StatusCode, header};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use quorate_bus::Nats;
use quorate_gateway::Operator;
use quorate_runtime::Runtime;
use quorate_wire::{Code, Error, Labels, timestamp};
use serde::Deserialize;
use serde_json::Value;
use sse_stream::SseStream;
use tower::ServiceExt;

use super::shared;
use crate::failure::{Failure, Result};
use crate::output::Envelope;
use crate::settings::Settings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than any wait that a command asks for. A stream that is quiet still sends comments.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);
const PAUSE: Duration = Duration::from_secs(1);
/// How often a wait or a stream is taken up again, one pause apart, before a gateway counts as gone.
const TRIES_IN_A_ROW: u32 = 30;
const WAIT_S: u32 = 25;
const LARGEST_PAGE: usize = 500;
const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// The inner error is the fleet's refusal.
pub type Refusable<T> = Result<std::result::Result<T, Error>>;

/// Makes any text one part of a path.
pub fn segment(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, IN_A_PATH)
}

enum Transport {
    Gateway { http: reqwest::Client, url: String, key: Option<HeaderValue> },
    InProcess(Router),
}

pub struct Client(Transport);

impl Client {
    pub async fn connect(settings: &Settings) -> Result<Self> {
        Self::connect_as(settings, Vec::new()).await
    }

    /// For someone who decides as a member of these groups.
    pub async fn connect_as(settings: &Settings, groups: Vec<String>) -> Result<Self> {
        if let Some(url) = settings.url() {
            return Self::of_gateway(settings, url, &groups);
        }
        let nats = super::connect_to_broker(settings).await?;
        let runtime = super::runtime(&nats, None, None);
        shared::adopt_in_command(settings, &nats, &runtime).await?;
        Ok(Self::in_process(settings, runtime, Some(nats), groups))
    }

    /// Without `nats`, the fleet's settings cannot be asked for.
    pub fn in_process(settings: &Settings, runtime: Runtime, nats: Option<Nats>, groups: Vec<String>) -> Self {
        let options = settings.api_options(Arc::new(OnceLock::from(runtime.clone())), Default::default());
        if let Some(nats) = nats {
            options.settings.get_or_init(|| Box::new(shared::OnBroker { nats, runtime }));
        }
        Self(Transport::InProcess(quorate_gateway::operator_routes(
            options,
            Operator { name: settings.user(), groups },
        )))
    }

    fn of_gateway(settings: &Settings, url: &str, groups: &[String]) -> Result<Self> {
        let invalid = |fault: &str| Failure::Invalid(fault.to_owned());
        let is_plain = |url: url::Url| ["http", "https"].contains(&url.scheme()) && url.query().is_none();
        if !url.parse().is_ok_and(is_plain) {
            return Err(invalid("`url` is a gateway's address, such as https://quorate.example.com"));
        }
        if !groups.is_empty() {
            return Err(invalid("--group does not go with `url`: a key has the groups that it was made with"));
        }
        let key = settings.api_key().map(|key| HeaderValue::try_from(format!("Bearer {key}"))).transpose();
        let key = key.map_err(|_| invalid("`api_key` holds characters that no key has"))?;
        if key.is_some() && settings.claimed_user().is_some() {
            return Err(invalid("--as does not go with a key, which acts in its owner's name"));
        }
        // A redirect would take the key to another host.
        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let http = builder.connect_timeout(CONNECT_TIMEOUT).read_timeout(SILENCE_TIMEOUT).build();
        let http = http.map_err(|error| Failure::Failed(error.to_string()))?;
        Ok(Self(Transport::Gateway { http, url: url.trim_end_matches('/').to_owned(), key }))
    }

    pub fn call(&self, method: Method, path: impl ToString) -> Call<'_> {
        Call {
            client: self,
            method,
            path: path.to_string(),
            query: Vec::new(),
            headers: Vec::new(),
            body: Bytes::new(),
        }
    }

    pub fn get(&self, path: impl ToString) -> Call<'_> {
        self.call(Method::GET, path)
    }

    pub fn post(&self, path: impl ToString, body: &Value) -> Call<'_> {
        self.call(Method::POST, path).body(body.to_string())
    }

    /// Waits for it, however long that takes.
    pub async fn outcome(&self, run: &str) -> Result<Envelope> {
        let call = self.get(format_args!("/v1/runs/{run}/outcome")).with("wait", true).with("timeout", WAIT_S);
        loop {
            let answer = call.persistently(Call::json).await?;
            if answer.get("outcome_id").is_some() {
                return Ok(Envelope(answer));
            }
        }
    }

    async fn exchange(&self, request: Request<Bytes>) -> Result<Response<Body>> {
        let (http, url, key) = match &self.0 {
            Transport::InProcess(routes) => {
                let Ok(response) = routes.clone().oneshot(request.map(Body::from)).await;
                return Ok(response);
            }
            Transport::Gateway { http, url, key } => (http, url, key),
        };
        let (mut parts, body) = request.into_parts();
        parts.headers.extend(key.clone().map(|key| (header::AUTHORIZATION, key)));
        let sent = http.request(parts.method, format!("{url}{}", parts.uri)).headers(parts.headers).body(body).send();
        // The URL may hold a password.
        let response = sent.await.map_err(|error| unreachable(&error.without_url()))?;
        Ok(Response::from(response).map(Body::new))
    }
}

fn unreachable(error: &dyn std::error::Error) -> Failure {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    Failure::Unavailable(format!("the gateway at `url` cannot be reached: {cause}"))
}

async fn bytes_of(response: Response<Body>) -> Result<Bytes> {
    axum::body::to_bytes(response.into_body(), usize::MAX).await.map_err(|error| unreachable(&error))
}

fn is_no_gateway() -> Failure {
    Failure::Failed("what answers at `url` is not a Quorate gateway".to_owned())
}

/// Why the request has failed, unless the fleet has simply refused it.
async fn refusal_in(response: Response<Body>) -> Result<Error> {
    #[derive(Deserialize)]
    struct Refusal {
        error: Error,
    }
    let status = response.status();
    let Ok(Refusal { error }) = serde_json::from_slice(&bytes_of(response).await?) else {
        let fault = format!("what answers at `url` is not a Quorate gateway, or is a proxy without one: {status}");
        return Err(if status.is_server_error() { Failure::Unavailable(fault) } else { Failure::Failed(fault) });
    };
    match error.code() {
        Some(Code::Unavailable) => Err(Failure::Unavailable(error.message)),
        Some(Code::Internal) => Err(Failure::Failed(error.message)),
        Some(Code::Unauthenticated) => {
            Err(Failure::Failed("the gateway needs a valid key; give one in QUORATE_API_KEY".to_owned()))
        }
        Some(Code::UnknownRoute) => Err(Failure::Failed("the gateway is older than this command".to_owned())),
        _ => Ok(error),
    }
}

pub struct Event {
    pub kind: String,
    pub data: Value,
}

#[derive(Clone)]
pub struct Call<'a> {
    client: &'a Client,
    method: Method,
    path: String,
    query: Vec<(&'static str, String)>,
    headers: Vec<(&'static str, String)>,
    body: Bytes,
}

impl<'a> Call<'a> {
    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    pub fn with_any(self, name: &'static str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |call, value| call.with(name, value))
    }

    pub fn with_labels(self, labels: &Labels) -> Self {
        labels.iter().fold(self, |call, (name, value)| call.with("label", format_args!("{name}={value}")))
    }

    pub fn with_times(self, since_ms: Option<u64>, until_ms: Option<u64>) -> Self {
        self.with_any("since", since_ms.map(timestamp)).with_any("until", until_ms.map(timestamp))
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    fn request(&self) -> Result<Request<Bytes>> {
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish();
        let mut request = Request::builder().method(&self.method).uri(format!("{}?{query}", self.path));
        for (name, value) in &self.headers {
            request = request.header(*name, value.as_bytes());
        }
        request
            .body(self.body.clone())
            .map_err(|error| Failure::Invalid(format!("an argument cannot be sent: {error}")))
    }

    /// A request that is over a limit of rate has done nothing, and is sent again.
    async fn send(&self) -> Refusable<Response<Body>> {
        loop {
            let response = self.client.exchange(self.request()?).await?;
            if response.status().is_success() {
                return Ok(Ok(response));
            }
            // In this process there is no such limit, and the status means that a conversation is full.
            if response.status() != StatusCode::TOO_MANY_REQUESTS || matches!(self.client.0, Transport::InProcess(_)) {
                return refusal_in(response).await.map(Err);
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    pub async fn answer(&self) -> Refusable<Value> {
        Ok(match self.send().await? {
            Ok(response) => Ok(serde_json::from_slice(&bytes_of(response).await?).map_err(|_| is_no_gateway())?),
            Err(refusal) => Err(refusal),
        })
    }

    pub async fn json(&self) -> Result<Value> {
        Ok(self.answer().await??)
    }

    pub async fn text(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&bytes_of(self.send().await??).await?).into_owned())
    }

    /// The list in a field of the answer.
    pub async fn list(&self, field: &str) -> Result<Vec<Value>> {
        list_in(&mut self.json().await?, field)
    }

    /// That list, from as many pages as it takes.
    pub async fn pages(&self, field: &str, most: usize) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        let mut after = None;
        while all.len() < most {
            let size = LARGEST_PAGE.min(most - all.len());
            let mut page = self.clone().with("limit", size).with_any("after", after).json().await?;
            all.extend(list_in(&mut page, field)?);
            after = page["next"].as_str().map(str::to_owned);
            if after.is_none() {
                break;
            }
        }
        Ok(all)
    }

    /// For a request that can be repeated, and that should outlast a gateway's restart.
    async fn persistently<T>(&self, act: impl AsyncFn(&Self) -> Result<T>) -> Result<T> {
        for _ in 1..TRIES_IN_A_ROW {
            match act(self).await {
                Err(Failure::Unavailable(_)) if matches!(self.client.0, Transport::Gateway { .. }) => {}
                settled => return settled,
            }
            tokio::time::sleep(PAUSE).await;
        }
        act(self).await
    }

    async fn open_stream(&self) -> Result<BoxStream<'static, sse_stream::Sse>> {
        let events = SseStream::new(self.send().await??.into_body());
        Ok(events.take_while(|event| std::future::ready(event.is_ok())).flat_map(futures::stream::iter).boxed())
    }

    /// It returns once the gateway is listening. A stream that breaks off is taken up again where it was, so it never ends.
    pub async fn events(self) -> Result<impl Stream<Item = Result<Event>> + use<'a>> {
        let first = self.open_stream().await?;
        let next =
            async |(call, mut events, mut last_id): (Self, BoxStream<'static, sse_stream::Sse>, Option<String>)| loop {
                let Some(event) = events.next().await else {
                    tokio::time::sleep(PAUSE).await;
                    let again = last_id.iter().fold(call.clone(), |call, id| call.header("last-event-id", id));
                    events = again.persistently(Self::open_stream).await?;
                    continue;
                };
                last_id = event.id.or(last_id);
                let Some((kind, data)) = event.event.zip(event.data) else { continue };
                let data = serde_json::from_str(&data).map_err(|_| is_no_gateway())?;
                return Result::Ok(Some((Event { kind, data }, (call, events, last_id))));
            };
        Ok(futures::stream::try_unfold((self, first, None), next).into_stream())
    }
}

fn list_in(answer: &mut Value, field: &str) -> Result<Vec<Value>> {
    match answer.get_mut(field).map(Value::take) {
        Some(Value::Array(items)) => Ok(items),
        _ => Err(is_no_gateway()),
    }
}
