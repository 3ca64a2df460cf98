//! `/health` says that the process is alive, and `/ready` that it can do its work.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use quorate_runtime::Runtime;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Result};

pub struct Health {
    /// Set once the service has all that it needs to begin.
    pub started: Arc<OnceLock<Runtime>>,
    pub needs_barriers: bool,
    pub stop: CancellationToken,
}

impl Health {
    /// Returns its own URL.
    pub async fn answer_at(self: Arc<Self>, address: SocketAddr, is_gateway: bool) -> Result<String> {
        let more = if is_gateway { quorate_gateway::routes(self.started.clone()) } else { Router::new() };
        let listener = tokio::net::TcpListener::bind(address).await;
        let listener = listener.map_err(|error| Failure::Failed(format!("cannot listen on {address}: {error}")))?;
        let ready = async move || match self.obstacle().await {
            None => (StatusCode::OK, "ready\n".to_owned()),
            Some(obstacle) => (StatusCode::SERVICE_UNAVAILABLE, format!("{obstacle}\n")),
        };
        let routes = Router::new().route("/health", get("ok\n")).route("/ready", get(ready)).merge(more);
        let url = format!("http://{}", listener.local_addr().unwrap_or(address));
        tokio::spawn(async move { axum::serve(listener, routes).await });
        Ok(url)
    }

    async fn obstacle(&self) -> Option<&'static str> {
        let Some(runtime) = self.started.get() else { return Some("starting") };
        let (bus, patience) = (&runtime.bus, Duration::from_millis(400));
        let has_barriers = async { matches!(timeout(patience, bus.barriers.epoch()).await, Ok(Ok(_))) };
        let has_journal =
            async { matches!(timeout(patience, bus.broker.last(&bus.subjects.of("journal.probe"))).await, Ok(Ok(_))) };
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
