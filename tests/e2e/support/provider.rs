//! A model provider, or the service behind a tool, that a test answers for, call by call or by a rule.

use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, StatusCode, Uri};
use axum::response::IntoResponse;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::{Place, soon};

#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Value,
    /// Sent in place of `body`.
    raw: Option<Vec<u8>>,
    /// Likewise, piece by piece.
    pieces: Option<Arc<Mutex<mpsc::Receiver<String>>>>,
}

/// The rest of a reply that has begun. Dropping it ends the body.
pub struct OpenStream(mpsc::Sender<String>);

impl OpenStream {
    /// Returns whether the caller is still reading.
    pub async fn send(&self, bytes: impl ToString) -> bool {
        self.0.send(bytes.to_string()).await.is_ok()
    }

    pub async fn write(&self, text: &str) {
        self.send(chunk(json!({"delta": {"content": text}}))).await;
    }

    pub async fn finish(self) {
        self.send(chunk(json!({"delta": {}, "finish_reason": "stop"})) + "data: [DONE]\n\n").await;
    }
}

/// An event of a stream in OpenAI's protocol.
pub fn chunk(choice: Value) -> String {
    format!("data: {}\n\n", json!({"choices": [choice]}))
}

impl Reply {
    pub fn of(status: u16, body: Value) -> Self {
        Self { status, headers: Vec::new(), body, raw: None, pieces: None }
    }

    /// With a body that is exactly these bytes.
    pub fn raw(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { raw: Some(body.into()), ..Self::of(status, Value::Null) }
    }

    /// An answer in OpenAI's protocol.
    pub fn text(text: impl ToString) -> Self {
        let choice = json!({"message": {"role": "assistant", "content": text.to_string()}, "finish_reason": "stop"});
        Self::of(200, json!({"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}))
    }

    pub fn calling(tool: &str, arguments: Value) -> Self {
        let call =
            json!({"id": "c1", "type": "function", "function": {"name": tool, "arguments": arguments.to_string()}});
        let mut reply = Self::text("");
        reply.body["choices"][0] =
            json!({"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"});
        reply
    }

    pub fn error(status: u16) -> Self {
        Self::of(status, json!({"error": {"message": "as the test wishes"}}))
    }

    pub fn with(mut self, header: &'static str, value: impl ToString) -> Self {
        self.headers.push((header, value.to_string()));
        self
    }
}

#[derive(Clone)]
pub struct Request {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Request {
    pub fn role(&self) -> &str {
        self.body["messages"][0]["content"].as_str().unwrap().lines().next().unwrap()
    }

    pub fn input(&self) -> Value {
        serde_json::from_str(self.body["messages"][1]["content"].as_str().unwrap()).unwrap()
    }
}

pub struct PendingCall {
    pub request: Request,
    reply: oneshot::Sender<Reply>,
}

impl PendingCall {
    pub fn answer(self, reply: Reply) {
        let _ = self.reply.send(reply);
    }

    pub fn say(self, output: Value) {
        self.answer(Reply::text(output));
    }

    pub fn stream(self) -> OpenStream {
        let (sender, pieces) = mpsc::channel(1);
        let reply = Reply { pieces: Some(Arc::new(pieces.into())), ..Reply::of(200, Value::Null) };
        self.answer(reply.with("content-type", "text/event-stream"));
        OpenStream(sender)
    }

    pub async fn hung_up(mut self) {
        soon("the caller to hang up", self.reply.closed()).await
    }
}

type Rule = Box<dyn FnMut(&Request) -> Option<Reply> + Send>;

pub struct Provider {
    pub url: String,
    calls: tokio::sync::Mutex<mpsc::UnboundedReceiver<PendingCall>>,
    seen: Arc<Mutex<(Vec<Request>, Rule)>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Provider {
    /// Makes itself the `default` model of the place.
    pub async fn serve(place: &mut Place) -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        let seen = Arc::new(Mutex::new((Vec::new(), Box::new(|_: &Request| None) as Rule)));
        let shared = seen.clone();
        let handle = async move |uri: Uri, headers: HeaderMap, body: axum::body::Bytes| {
            let request =
                Request { path: uri.to_string(), headers, body: serde_json::from_slice(&body).unwrap_or_default() };
            let (reply, replied) = oneshot::channel();
            let ruled = {
                let mut seen = shared.lock().unwrap();
                seen.0.push(request.clone());
                seen.1(&request)
            };
            let call = PendingCall { request, reply };
            match ruled {
                Some(reply) => call.answer(reply),
                None => drop(sender.send(call)),
            }
            let reply = replied.await.unwrap_or_else(|_| Reply::error(500));
            let mut headers = HeaderMap::new();
            for (name, value) in [("content-type", "application/json".to_owned())].into_iter().chain(reply.headers) {
                headers.insert(HeaderName::from_static(name), value.parse().unwrap());
            }
            let body = match reply.pieces {
                Some(pieces) => {
                    let pieces = futures::stream::poll_fn(move |task| pieces.lock().unwrap().poll_recv(task));
                    Body::from_stream(pieces.map(Ok::<_, std::convert::Infallible>))
                }
                None => reply.raw.unwrap_or_else(|| reply.body.to_string().into_bytes()).into(),
            };
            (StatusCode::from_u16(reply.status).unwrap(), headers, body).into_response()
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        place.set("QUORATE_MODEL", "openai-compatible/mock");
        place.set("QUORATE_MODEL_BASE_URL", &url);
        let routes = axum::Router::new().fallback(handle).layer(axum::extract::DefaultBodyLimit::disable());
        let server = tokio::spawn(async { axum::serve(listener, routes).await });
        Self { url, calls: calls.into(), seen, _server: AbortOnDropHandle::new(server) }
    }

    /// The calls for which the rule has no reply wait for [`Self::next`].
    pub fn rule(&self, rule: impl FnMut(&Request) -> Option<Reply> + Send + 'static) {
        self.seen.lock().unwrap().1 = Box::new(rule);
    }

    /// Gives these in turn, and the last one from then on.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        let mut replies: std::collections::VecDeque<Reply> = replies.into_iter().collect();
        self.seen.lock().unwrap().0.clear();
        self.rule(move |_| if replies.len() > 1 { replies.pop_front() } else { replies.front().cloned() });
    }

    pub async fn next(&self) -> PendingCall {
        soon("a call to the model", self.calls.lock().await.recv()).await.unwrap()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.lock().unwrap().0.clone()
    }

    pub fn bodies(&self) -> Vec<Value> {
        self.requests().into_iter().map(|request| request.body).collect()
    }

    /// The idempotency keys that the requests for a path bore.
    pub fn keys(&self, path: &str) -> std::collections::HashSet<axum::http::HeaderValue> {
        self.requests()
            .iter()
            .filter(|it| it.path == path)
            .filter_map(|it| it.headers.get("idempotency-key").cloned())
            .collect()
    }

    /// A tool that posts to this server.
    pub fn write_tool(&self, path: &str, is_keyed: bool) -> Value {
        json!({"http": {"url": format!("{}/{path}", self.url)}, "effect": "write", "idempotent": is_keyed})
    }

    pub fn roles(&self) -> Vec<String> {
        self.requests().iter().map(|request| request.role().to_owned()).collect()
    }
}
