//! Serving HTTP, with bounds on the connections that clients can hold.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::failure::{Failure, Result};

/// For a request's headers, counted from the start of the connection or the end of the response before. So it ends idle ones too.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_CONNECTIONS: u64 = 50_000;
/// A client that does not read must not keep the process from ending.
const LONGEST_CLOSING: Duration = Duration::from_secs(2);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Half of the process's descriptors stay for its servers, its models and its files.
fn most_connections() -> usize {
    getrlimit(Resource::Nofile).current.map_or(MOST_CONNECTIONS, |files| (files / 2).min(MOST_CONNECTIONS)) as usize
}

#[derive(Clone, Default)]
pub struct Connections {
    tasks: TaskTracker,
    closing: CancellationToken,
}

impl Connections {
    /// Lets the responses that are under way be sent, such as the last event of a stream.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        let _ = tokio::time::timeout(LONGEST_CLOSING, self.tasks.wait()).await;
    }
}

/// Returns its own URL.
pub async fn answer_at(address: SocketAddr, routes: Router, connections: Connections) -> Result<String> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| Failure::Failed(format!("cannot listen on {address}: {error}")))?;
    let url = format!("http://{}", listener.local_addr().unwrap_or(address));
    tokio::spawn(accept(listener, routes.with_state(()), connections));
    Ok(url)
}

async fn accept(listener: TcpListener, routes: Router, connections: Connections) {
    let places = Arc::new(Semaphore::new(most_connections()));
    // Further clients wait in the system's queue.
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((connection, peer)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        let routes = routes.clone();
        let closing = connections.closing.clone();
        connections.tasks.spawn(async move {
            serve(connection, peer, routes, closing).await;
            drop(place);
        });
    }
}

async fn serve(connection: TcpStream, peer: SocketAddr, routes: Router, closing: CancellationToken) {
    let _ = connection.set_nodelay(true);
    let routes = TowerToHyperService::new(routes);
    let answer = service_fn(|mut request| {
        request.extensions_mut().insert(ConnectInfo(peer));
        routes.call(request)
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let mut serving = pin!(server.serve_connection(TokioIo::new(connection), answer));
    // What goes wrong here is the client's doing.
    if closing.run_until_cancelled(serving.as_mut()).await.is_none() {
        serving.as_mut().graceful_shutdown();
        let _ = serving.await;
    }
}
