//! `/health` says that the process is alive, `/ready` that it can do its work, and `/metrics` what it has done.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::{MethodRouter, get};
use quorate_runtime::Runtime;
use quorate_telemetry::{Metrics, Telemetry};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Result};

/// For the gauges. A scrape must still give the counters while a server is away.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_millis(400);

/// Returns its own URL.
pub async fn answer_at(address: SocketAddr, routes: Router) -> Result<String> {
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener = listener.map_err(|error| Failure::Failed(format!("cannot listen on {address}: {error}")))?;
    let url = format!("http://{}", listener.local_addr().unwrap_or(address));
    let listener = axum::serve::ListenerExt::tap_io(listener, |connection| _ = connection.set_nodelay(true));
    tokio::spawn(
        async move { axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await },
    );
    Ok(url)
}

pub struct Health {
    /// Set once the service has all that it needs to begin.
    pub started: Arc<OnceLock<Runtime>>,
    pub telemetry: Arc<Telemetry>,
    pub is_gateway: bool,
    pub needs_barriers: bool,
    pub stop: CancellationToken,
}

impl Health {
    /// The probes, and what answers `/metrics`.
    pub fn routes(self) -> (Router, MethodRouter) {
        let health = Arc::new(self);
        let scraped = [(header::CONTENT_TYPE, Metrics::CONTENT_TYPE)];
        let measured = health.clone();
        let ready = async move || match health.obstacle().await {
            None => (StatusCode::OK, "ready\n".to_owned()),
            Some(obstacle) => (StatusCode::SERVICE_UNAVAILABLE, format!("{obstacle}\n")),
        };
        let metrics = async move || (scraped, measured.metrics().await);
        (Router::new().route("/health", get("ok\n")).route("/ready", get(ready)), get(metrics))
    }

    async fn metrics(&self) -> String {
        let backlog = async {
            let runtime = self.started.get().filter(|_| self.is_gateway)?;
            timeout(
                SCRAPE_TIMEOUT,
                futures::future::try_join(runtime.backlog.queues(), runtime.backlog.count_letters()),
            )
            .await
            .ok()?
            .ok()
        };
        let barriers = async {
            let runtime = self.started.get().filter(|_| self.needs_barriers)?;
            timeout(SCRAPE_TIMEOUT, runtime.bus.barriers.count_open()).await.ok()?.ok()
        };
        let (backlog, barriers) = tokio::join!(backlog, barriers);
        let (queues, letters) = backlog.unwrap_or_default();
        self.telemetry.metrics.render(&queues, letters, barriers)
    }

    async fn obstacle(&self) -> Option<&'static str> {
        let Some(runtime) = self.started.get() else { return Some("starting") };
        let bus = &runtime.bus;
        let has_barriers = async { matches!(timeout(PROBE_TIMEOUT, bus.barriers.epoch()).await, Ok(Ok(_))) };
        let has_journal = async {
            matches!(timeout(PROBE_TIMEOUT, bus.broker.last(&bus.subjects.of("journal.0.probe"))).await, Ok(Ok(_)))
        };
        if self.stop.is_cancelled() {
            Some("stopping")
        } else if !runtime.bus.broker.is_connected() {
            Some("NATS cannot be reached")
        } else if !has_journal.await {
            Some("JetStream does not answer")
        } else if self.needs_barriers && !has_barriers.await {
            Some("Redis cannot be reached, or refuses us")
        } else {
            None
        }
    }
}
