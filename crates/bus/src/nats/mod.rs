//! The broker on NATS JetStream. It needs nothing that nats-server 2.9 lacks.

mod backup;
mod batches;
mod checks;
mod cursor;
mod layout;
mod pull;
mod queues;
mod quorum;
mod rebuild;
mod reserve;
mod signals;
mod store;
mod upgrade;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_nats::jetstream::{self, ErrorCode};
use async_nats::{
    Client, ConnectOptions, Event, HeaderMap, HeaderName, HeaderValue, Request, RequestErrorKind, ServerAddr,
};
use bytes::Bytes;
use quorate_wire::{Message, Subjects};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use crate::retry::retry;
use crate::streams::stream_of;
use crate::{Error, Result};

pub use checks::{StreamFault, StreamSettings};
pub use rebuild::Rebuilt;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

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
    /// For a journal that does not exist yet. Other streams get as many as the journal has.
    pub replicas: usize,
    /// For a journal that does not exist yet.
    pub journal_streams: u32,
    /// How long outcomes and other events are kept, in streams that do not exist yet.
    pub event_retention: Duration,
    /// Until [`Nats::set_lease`] gives another.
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
            journal_streams: 4,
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
    /// If their stream takes batches.
    outcomes: Option<Arc<batches::Outcomes>>,
    lease_ms: Arc<AtomicU64>,
    reserve: Arc<reserve::Reserve>,
    turns_to_make_consumers: Arc<tokio::sync::Semaphore>,
    /// They watch the quorum and the room. Their own copies of this lack them, so they end with the last of the others.
    watchers: Vec<Arc<AbortOnDropHandle<()>>>,
}

/// What JetStream answered: the result, or its own account of why it did not do something.
type ApiReply<T> = std::result::Result<T, jetstream::Error>;

impl From<jetstream::Error> for Error {
    fn from(error: jetstream::Error) -> Self {
        let may_pass = match error.error_code() {
            ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED => false,
            // A cluster that is still forming says so too.
            ErrorCode::CLUSTER_NO_PEERS => true,
            ErrorCode::ACCOUNT_RESOURCES_EXCEEDED | ErrorCode::MAXIMUM_CONSUMERS_LIMIT => true,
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
        let jetstream = jetstream::new(client.clone());
        let mut nats = Self {
            lease_ms: Arc::new((options.lease.as_millis() as u64).into()),
            options: Arc::new(options),
            outcomes: None,
            reserve: Arc::default(),
            turns_to_make_consumers: tokio::sync::Semaphore::new(cursor::CONSUMERS_MADE_AT_ONCE).into(),
            watchers: Vec::new(),
            jetstream,
            client,
            subjects,
        };
        let quorum = AbortOnDropHandle::new(tokio::spawn(nats.clone().stay_with_quorum()));
        let former = nats.seal_former_journal().await?;
        // It may be a command that upgrades the fleet, without the services' settings.
        if let Some(replicas) = former.as_ref().and_then(|config| config["num_replicas"].as_u64()) {
            let options = Arc::make_mut(&mut nats.options);
            options.replicas = options.replicas.max(replicas as usize);
        }
        let former_journal = former.as_ref().map(layout::description_of);
        let (count, replicas) = nats.open_journal(former_journal).await?;
        Arc::make_mut(&mut nats.options).replicas = replicas;
        nats.subjects = nats.subjects.with_partitions(count);
        nats.create_streams(former_journal).await?;
        if former_journal.is_some() {
            nats.divide_former_journal().await?;
        }
        nats.outcomes = nats.gather_outcomes().await?.map(Arc::new);
        nats.read_reserve().await?;
        let room = AbortOnDropHandle::new(tokio::spawn(nats.clone().watch_room()));
        nats.watchers = vec![quorum.into(), room.into()];
        Ok(nats)
    }

    /// Queues take it on at their next pull.
    pub fn set_lease(&self, lease: Duration) {
        self.lease_ms.store(lease.as_millis() as u64, Ordering::Relaxed);
    }

    /// Those of the journal, when this connected.
    pub fn replicas(&self) -> usize {
        self.options.replicas
    }

    fn is_in_cluster(&self) -> bool {
        self.client.server_info().cluster.is_some()
    }

    /// With as many partitions as the fleet's journal has.
    pub fn subjects(&self) -> &Subjects {
        &self.subjects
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
            Some(error) if reserve::lacks_room(&error) => Ok(Err(error)),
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
