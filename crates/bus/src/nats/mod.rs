//! The broker on NATS JetStream. It uses nothing that nats-server 2.9 lacks.

mod cursor;
mod pull;
mod queues;
mod signals;
mod store;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{
    Client, ConnectOptions, Event, HeaderMap, HeaderName, HeaderValue, Request, RequestErrorKind, ServerAddr,
};
use bytes::Bytes;
use quorate_wire::{FORMAT, Message, Subjects};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::retry::patiently;
use crate::streams::{Retention, STREAMS, TRIGGERS, stream_of};
use crate::{Error, Result};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// For messages between services. The server holds every id of the window in memory, and by default for two minutes.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(30);
const STREAM_NOT_FOUND: u32 = 10059;

#[derive(Clone)]
pub struct NatsOptions {
    /// One URL or several, with commas between. A URL may hold `user:password@` or `token@`.
    pub url: String,
    pub credentials_file: Option<PathBuf>,
    pub nkey_seed: Option<String>,
    pub ca_file: Option<PathBuf>,
    /// A certificate and its key.
    pub client_certificate: Option<(PathBuf, PathBuf)>,
    pub tls_first: bool,
    /// For streams that do not exist yet.
    pub replicas: usize,
    /// How long outcomes and other events are kept, in streams that do not exist yet.
    pub event_retention: Duration,
    pub lease: Duration,
    /// How long a call waits for a broker that is away.
    pub patience: Duration,
}

impl NatsOptions {
    pub fn at(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            credentials_file: None,
            nkey_seed: None,
            ca_file: None,
            client_certificate: None,
            tls_first: false,
            replicas: 1,
            event_retention: Duration::from_secs(7 * 24 * 3600),
            lease: Duration::from_secs(10),
            patience: Duration::from_secs(60),
        }
    }
}

#[derive(Clone)]
pub struct Nats {
    client: Client,
    subjects: Subjects,
    options: Arc<NatsOptions>,
}

/// JetStream's own account of why it did not do something.
#[derive(Deserialize)]
struct Refusal {
    code: u32,
    #[serde(default)]
    err_code: u32,
    #[serde(default)]
    description: String,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let reason = format!("JetStream: {} ({})", refusal.description, refusal.err_code);
        const NO_CLUSTER_FOR_REPLICAS: u32 = 10074;
        // A cluster that is still forming says so too.
        const TOO_FEW_PEERS: u32 = 10005;
        let may_pass = refusal.code >= 500 || refusal.code == 409 || refusal.err_code == TOO_FEW_PEERS;
        if may_pass && refusal.err_code != NO_CLUSTER_FOR_REPLICAS {
            Self::Unavailable(reason)
        } else {
            Self::Refused(reason)
        }
    }
}

fn unavailable(error: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("NATS: {error}"))
}

impl Nats {
    /// Connects, and creates the streams that are missing. Those that exist are left as their operator has set them.
    pub async fn connect(subjects: Subjects, options: NatsOptions) -> Result<Self> {
        let nats = Self { client: connect(&options).await?, subjects, options: Arc::new(options) };
        nats.create_streams().await?;
        Ok(nats)
    }

    async fn create_streams(&self) -> Result<()> {
        for stream in &STREAMS {
            let subjects = stream.subjects.iter().map(|subject| self.subjects.of(subject)).collect();
            self.create_stream(&self.stream_name(stream.name), subjects, stream.retention).await?;
        }
        Ok(())
    }

    async fn create_stream(&self, name: &str, subjects: Vec<String>, retention: Retention) -> Result<()> {
        const NAME_IN_USE: u32 = 10058;
        match self.api::<Value>(&format!("STREAM.INFO.{name}"), &json!({})).await? {
            Err(refusal) if refusal.err_code == STREAM_NOT_FOUND => {}
            found => {
                let (kept, wanted) = (found?["config"]["num_replicas"].as_u64().unwrap_or(1), self.options.replicas);
                if kept < wanted as u64 {
                    tracing::warn!(
                        "the stream {name} has {kept} replicas, not {wanted}; `nats stream edit` changes that"
                    );
                }
                return Ok(());
            }
        }
        let max_age = if retention == Retention::Events { self.options.event_retention } else { Duration::ZERO };
        let is_work = matches!(retention, Retention::LanePerSubject | Retention::OneLane(_));
        let window = if is_work && name != self.stream_name(TRIGGERS) { DUPLICATE_WINDOW } else { Duration::ZERO };
        let config = json!({
            "name": name,
            // A restore from backup keeps this, but not the time of creation.
            "description": format!("Quorate, format {FORMAT}, incarnation {}", uuid::Uuid::new_v4()),
            "subjects": subjects,
            "storage": "file",
            "retention": match retention {
                Retention::LanePerSubject | Retention::OneLane(_) => "workqueue",
                Retention::Records | Retention::Events | Retention::Latest(_) => "limits",
                Retention::Sourced => "interest",
            },
            // A full stream refuses new messages rather than dropping accepted ones.
            "discard": if retention == Retention::Events { "old" } else { "new" },
            "max_age": max_age.as_nanos() as u64,
            "duplicate_window": window.as_nanos() as u64,
            "max_msgs_per_subject": if let Retention::Latest(count) = retention { count as i64 } else { -1 },
            "num_replicas": self.options.replicas,
        });
        match self.api::<Value>(&format!("STREAM.CREATE.{name}"), &config).await? {
            Err(refusal) if refusal.err_code != NAME_IN_USE => Err(refusal.into()),
            _ => Ok(()),
        }
    }

    fn stream_name(&self, name: &str) -> String {
        format!("{}_{name}", self.subjects.prefix().to_uppercase())
    }

    fn stream_of(&self, filter: &str) -> Result<String> {
        Ok(self.stream_name(stream_of(&self.subjects, filter)?.name))
    }

    async fn api<T: DeserializeOwned>(&self, call: &str, body: &Value) -> Result<std::result::Result<T, Refusal>> {
        self.exchange(&Message::bare(format!("$JS.API.{call}"), body.to_string())).await
    }

    /// A request to JetStream, repeated while the broker is away or busy.
    async fn exchange<T: DeserializeOwned>(&self, message: &Message) -> Result<std::result::Result<T, Refusal>> {
        #[derive(Deserialize)]
        struct Reply {
            error: Option<Refusal>,
        }
        patiently(self.options.patience, || async {
            let request = Request::new().payload(message.body.clone());
            let request = if message.headers.is_empty() { request } else { request.headers(header_map(message)) };
            let reply =
                self.client.send_request(message.subject.clone(), request).await.map_err(|error| {
                    match error.kind() {
                        RequestErrorKind::MaxPayloadExceeded | RequestErrorKind::InvalidSubject => {
                            Error::Refused(format!("NATS: {error}"))
                        }
                        RequestErrorKind::NoResponders => unavailable("JetStream does not answer; is it enabled?"),
                        _ => unavailable(error),
                    }
                })?;
            match serde_json::from_slice::<Reply>(&reply.payload).map_err(unavailable)?.error {
                Some(refusal) if refusal.code == 503 || refusal.code == 409 => Err(refusal.into()),
                Some(refusal) => Ok(Err(refusal)),
                None => serde_json::from_slice(&reply.payload).map(Ok).map_err(unavailable),
            }
        })
        .await
    }
}

async fn connect(options: &NatsOptions) -> Result<Client> {
    // The URL is kept out of messages, since it may hold a password.
    let addresses =
        options.url.split(',').map(|url| url.trim().parse::<ServerAddr>()).collect::<std::io::Result<Vec<_>>>();
    let addresses = addresses.map_err(|_| Error::Refused("the NATS URL is malformed".to_owned()))?;
    let mut connecting = ConnectOptions::new()
        .name("quorate")
        .event_callback(async |event| match event {
            Event::Connected | Event::Closed | Event::Draining => tracing::debug!("NATS: {event}"),
            trouble => tracing::warn!("NATS: {trouble}"),
        })
        .ping_interval(Duration::from_secs(5))
        .request_timeout(Some(REQUEST_TIMEOUT))
        .reconnect_delay_callback(|tries| Duration::from_millis((tries.saturating_sub(1) as u64 * 50).min(1000)));
    let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    connecting = match (addresses[0].username(), addresses[0].password()) {
        (Some(user), Some(password)) => connecting.user_and_password(decoded(user), decoded(password)),
        (Some(token), None) => connecting.token(decoded(token)),
        _ => connecting,
    };
    if let Some(path) = &options.credentials_file {
        let loaded = connecting.credentials_file(path).await;
        connecting = loaded.map_err(|error| Error::Refused(format!("{}: {error}", path.display())))?;
    }
    if let Some(seed) = &options.nkey_seed {
        connecting = connecting.nkey(seed.clone());
    }
    for path in
        options.client_certificate.iter().flat_map(|(certificate, key)| [certificate, key]).chain(&options.ca_file)
    {
        let text =
            std::fs::read_to_string(path).map_err(|error| Error::Refused(format!("{}: {error}", path.display())))?;
        if !text.contains("-----BEGIN") {
            return Err(Error::Refused(format!("{}: it is no PEM file", path.display())));
        }
    }
    if let Some(path) = &options.ca_file {
        connecting = connecting.add_root_certificates(path.clone());
    }
    if let Some((certificate, key)) = &options.client_certificate {
        connecting = connecting.add_client_certificate(certificate.clone(), key.clone());
    }
    if options.tls_first {
        connecting = connecting.tls_first();
    }
    connecting.connect(&addresses[..]).await.map_err(|error| {
        use async_nats::ConnectErrorKind::{Authentication, AuthorizationViolation, Tls};
        let places: Vec<String> = addresses.iter().map(|it| format!("{}:{}", it.host(), it.port())).collect();
        let reason = format!("NATS at {}: {error}", places.join(", "));
        match error.kind() {
            Authentication | AuthorizationViolation | Tls => Error::Refused(reason),
            _ => Error::Unavailable(reason),
        }
    })
}

fn header_map(message: &Message) -> HeaderMap {
    let headers = message.headers.iter();
    headers.filter_map(|(name, it)| Some((name.parse::<HeaderName>().ok()?, it.parse::<HeaderValue>().ok()?))).collect()
}

fn received(subject: &str, headers: Option<&HeaderMap>, body: Bytes) -> Message {
    let headers = headers.into_iter().flat_map(HeaderMap::iter);
    let headers = headers.filter_map(|(name, values)| {
        Some((AsRef::<str>::as_ref(name).to_owned().into(), values.first()?.as_str().to_owned()))
    });
    Message { subject: subject.to_owned(), headers: headers.collect(), body }
}
