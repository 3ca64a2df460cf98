//! The broker on NATS JetStream. It uses nothing that nats-server 2.9 lacks.

mod cursor;
mod pull;
mod queues;
mod signals;
mod store;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy, Info, RetentionPolicy, StorageType};
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{
    Client, ConnectOptions, Event, HeaderMap, HeaderName, HeaderValue, Request, RequestErrorKind, ServerAddr,
};
use bytes::Bytes;
use quorate_wire::{FORMAT, Message, Subjects};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::retry::retry;
use crate::streams::{Retention, STREAMS, TRIGGERS, stream_of};
use crate::{Error, Result};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// For messages between services. The server holds every id of the window in memory, and by default for two minutes.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(30);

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
    pub retry_timeout: Duration,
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
            retry_timeout: Duration::from_secs(60),
        }
    }
}

#[derive(Clone)]
pub struct Nats {
    client: Client,
    /// Only for reading deliveries. Requests go through [`Nats::exchange`], which repeats them.
    jetstream: jetstream::Context,
    subjects: Subjects,
    options: Arc<NatsOptions>,
}

/// What JetStream answered: the result, or its own account of why it did not do something.
type ApiReply<T> = std::result::Result<T, jetstream::Error>;

impl From<jetstream::Error> for Error {
    fn from(error: jetstream::Error) -> Self {
        let may_pass = match error.error_code() {
            ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED => false,
            // A cluster that is still forming says so too.
            ErrorCode::CLUSTER_NO_PEERS => true,
            _ => error.code() >= 500 || error.code() == 409,
        };
        let reason = format!("JetStream: {error}");
        if may_pass { Self::Unavailable(reason) } else { Self::Refused(reason) }
    }
}

fn unavailable(error: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("NATS: {error}"))
}

impl Nats {
    /// Connects, and creates the streams that are missing. Those that exist are left as their operator has set them.
    pub async fn connect(subjects: Subjects, options: NatsOptions) -> Result<Self> {
        let client = connect(&options).await?;
        let nats = Self { jetstream: jetstream::new(client.clone()), client, subjects, options: Arc::new(options) };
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
        match self.api::<Info>(&format!("STREAM.INFO.{name}"), &json!({})).await? {
            Err(error) if error.error_code() == ErrorCode::STREAM_NOT_FOUND => {}
            found => {
                let kept = found?.config.num_replicas;
                let wanted = self.options.replicas;
                if kept < wanted {
                    tracing::warn!(
                        "the stream {name} has {kept} replicas, not {wanted}; `nats stream edit` changes that"
                    );
                }
                return Ok(());
            }
        }
        let max_age = if retention == Retention::Events { self.options.event_retention } else { Duration::ZERO };
        let is_work = matches!(retention, Retention::QueuePerSubject | Retention::OneQueue(_));
        let window = if is_work && name != self.stream_name(TRIGGERS) { DUPLICATE_WINDOW } else { Duration::ZERO };
        let config = Config {
            name: name.to_owned(),
            // A restore from backup keeps this, but not the time of creation.
            description: Some(format!("Quorate, format {FORMAT}, incarnation {}", uuid::Uuid::new_v4())),
            subjects,
            storage: StorageType::File,
            retention: match retention {
                Retention::QueuePerSubject | Retention::OneQueue(_) => RetentionPolicy::WorkQueue,
                Retention::Records | Retention::Events | Retention::Latest(_) => RetentionPolicy::Limits,
                Retention::Sourced => RetentionPolicy::Interest,
            },
            // A full stream refuses new messages rather than dropping accepted ones.
            discard: if retention == Retention::Events { DiscardPolicy::Old } else { DiscardPolicy::New },
            max_age,
            duplicate_window: window,
            max_messages_per_subject: if let Retention::Latest(count) = retention { count as i64 } else { -1 },
            num_replicas: self.options.replicas,
            ..Config::default()
        };
        match self.api::<IgnoredAny>(&format!("STREAM.CREATE.{name}"), &config).await? {
            Err(error) if error.error_code() != ErrorCode::STREAM_NAME_EXIST => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn stream_name(&self, name: &str) -> String {
        format!("{}_{name}", self.subjects.prefix().to_uppercase())
    }

    fn stream_of(&self, filter: &str) -> Result<String> {
        Ok(self.stream_name(stream_of(&self.subjects, filter)?.name))
    }

    async fn api<T: DeserializeOwned>(&self, call: &str, body: &impl Serialize) -> Result<ApiReply<T>> {
        self.exchange(&api_request(call, body)).await
    }

    /// A request to JetStream, repeated while the broker is away or busy.
    async fn exchange<T: DeserializeOwned>(&self, message: &Message) -> Result<ApiReply<T>> {
        retry(self.options.retry_timeout, || self.exchange_once(message)).await
    }

    async fn exchange_once<T: DeserializeOwned>(&self, message: &Message) -> Result<ApiReply<T>> {
        // The client's own `Response` is untagged, and would buffer every acknowledgement to tell the two apart.
        #[derive(Deserialize)]
        struct Reply {
            error: Option<jetstream::Error>,
        }
        let mut request = Request::new().payload(message.body.clone());
        if !message.headers.is_empty() {
            request = request.headers(header_map(message));
        }
        let reply = self.client.send_request(message.subject.clone(), request).await;
        let reply = reply.map_err(|error| match error.kind() {
            RequestErrorKind::MaxPayloadExceeded | RequestErrorKind::InvalidSubject => {
                Error::Refused(format!("NATS: {error}"))
            }
            RequestErrorKind::NoResponders => unavailable("JetStream does not answer; is it enabled?"),
            _ => unavailable(error),
        })?;
        match serde_json::from_slice::<Reply>(&reply.payload).map_err(unavailable)?.error {
            Some(error) if error.code() == 503 || error.code() == 409 => Err(error.into()),
            Some(error) => Ok(Err(error)),
            None => serde_json::from_slice(&reply.payload).map(Ok).map_err(unavailable),
        }
    }
}

fn api_request(call: &str, body: &impl Serialize) -> Message {
    Message::bare(format!("$JS.API.{call}"), serde_json::to_vec(body).expect("a request has only text keys"))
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
        let hosts: Vec<String> = addresses.iter().map(|it| format!("{}:{}", it.host(), it.port())).collect();
        let reason = format!("NATS at {}: {error}", hosts.join(", "));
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
