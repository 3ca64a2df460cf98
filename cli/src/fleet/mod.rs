//! The commands that work with a fleet.

pub mod actions;
mod again;
mod archive;
pub mod backup;
pub mod canary;
pub mod caps;
pub mod chat;
pub mod choosing;
pub mod client;
pub mod dev;
pub mod dlq;
pub mod doctor;
mod durability;
pub mod erase;
pub mod health;
pub mod keys;
pub mod ledger;
pub mod listener;
pub mod registry;
pub mod runs;
pub mod scores;
pub mod serve;
pub mod shared;
pub mod streams;
mod timeline;
pub mod trigger;
pub mod usage;
pub mod waits;
pub mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use quorate_bus::{Bus, Clock, Nats, NatsOptions, Redis, RedisOptions};
use quorate_runtime::{Observer, Runtime};

use crate::failure::{Failure, Result};
use crate::settings::Settings;

/// How long a command waits for a broker that has gone away. Services wait longer, and then try again.
const COMMAND_RETRY_TIMEOUT: Duration = Duration::from_secs(10);

fn certificate(of: &str, certificate: &Option<PathBuf>, key: &Option<PathBuf>) -> Result<Option<(PathBuf, PathBuf)>> {
    if certificate.is_some() != key.is_some() {
        return Err(Failure::Invalid(format!("--{of}-cert-file and --{of}-key-file go together")));
    }
    Ok(certificate.clone().zip(key.clone()))
}

fn nats_options(settings: &Settings) -> Result<NatsOptions> {
    let read = |path: &PathBuf| std::fs::read_to_string(path).map_err(|error| Failure::of_file(path, error));
    let usual = NatsOptions::at(&settings.nats_url);
    Ok(NatsOptions {
        credentials_file: settings.nats_credentials_file.clone(),
        nkey_seed: settings.nats_nkey_file.as_ref().map(read).transpose()?.map(|seed| seed.trim().to_owned()),
        ca_file: settings.nats_ca_file.clone(),
        client_certificate: certificate("nats", &settings.nats_cert_file, &settings.nats_key_file)?,
        tls_first: settings.nats_tls_first,
        replicas: settings.replicas.map_or(usual.replicas, usize::from),
        journal_streams: settings.journal_streams,
        event_retention: settings.event_retention.unwrap_or(usual.event_retention),
        ..usual
    })
}

fn redis(settings: &Settings) -> Result<Arc<Redis>> {
    let client_certificate = certificate("redis", &settings.redis_cert_file, &settings.redis_key_file)?;
    let options = RedisOptions {
        url: settings.redis_url.clone(),
        sentinels: settings.redis_sentinels.clone(),
        ca_file: settings.redis_ca_file.clone(),
        client_certificate,
    };
    Redis::new(&settings.prefix, &options).map(Arc::new).map_err(|error| Failure::Invalid(error.to_string()))
}

/// Without Redis, barriers and limits are this process's own.
fn runtime(nats: &Nats, redis: Option<Arc<Redis>>, observer: Option<Arc<dyn Observer>>) -> Runtime {
    let mut bus = Bus::in_one_process(nats.subjects().clone(), Arc::new(nats.clone()), Clock::System);
    if let Some(redis) = redis {
        bus.barriers = redis.clone();
        bus.limits = redis;
    }
    Runtime::observed(bus, Default::default(), observer)
}

/// For the commands that work on the broker itself. None of them touches a barrier or a limit.
pub async fn connect(settings: &Settings) -> Result<Runtime> {
    let nats = connect_to_broker(settings).await?;
    let runtime = runtime(&nats, None, None);
    shared::adopt_in_command(settings, &nats, &runtime).await?;
    Ok(runtime)
}

async fn connect_to_broker(settings: &Settings) -> Result<Nats> {
    let nats = Nats::connect(
        settings.prefix.clone(),
        NatsOptions { retry_timeout: COMMAND_RETRY_TIMEOUT, ..nats_options(settings)? },
    )
    .await;
    let hint = |error| match error {
        quorate_bus::Error::Unavailable(_) => {
            Failure::Failed(format!("{error}; check QUORATE_NATS_URL, or start `quorate dev`"))
        }
        refusal => refusal.into(),
    };
    nats.map_err(hint)
}
