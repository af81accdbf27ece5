//! One node: its four ports, its services and its life from start to stop.
//!
//! Handlers here translate and call. What an operation means is decided in the crates below.

#[cfg(feature = "iceberg")]
mod catalog;
mod clock;
mod config;
mod grpc;
mod http;
mod metrics;
mod node;
mod port;
mod scrub;
mod telemetry;
mod watch;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use dolmen_raft::server_builder;
use tokio::net::TcpListener;

pub use self::config::{Config, Retention, check_credential};
use self::node::Node;
use self::port::Port;
pub use self::telemetry::Telemetry;

/// How long a node that is stopping lets calls and transactions finish.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// What the runtime must allow. Each session and call can block a thread, and if they took them all, none would be
/// left to run the network and the timers that they wait for.
pub const BLOCKING_THREADS_MAX: usize = port::CONNECTIONS_MAX + grpc::CALLS_MAX + 512;

/// Why a node has ended, if it has not failed.
#[derive(PartialEq, Eq)]
pub enum Ending {
    /// It was told to stop.
    Stopped,
    /// It has left its cluster, and is to be started again in a new process.
    Retired,
}

/// Runs a node until `stop` ends, or until it fails.
pub async fn serve(config: Config, stop: impl Future<Output = ()>) -> anyhow::Result<Ending> {
    config.check()?;
    let node = Arc::new(Node::open(config)?);
    let config = &node.config;
    let (grpc, peer, http) =
        (bind(config.listen).await?, bind(config.peer_listen).await?, bind(config.http_listen).await?);
    let sql = bind(config.sql_listen).await?;
    let (tls, room) = (|| config.tls.clone(), port::connections_max());
    tls().map(|tls| tokio::spawn(watch::certificates(tls)));

    let peer = Port::new(peer, room, tls(), |keys| &keys.peer).incoming();
    let mut peers =
        tokio::spawn(server_builder().serve_with_incoming(node.peer_endpoint.routes().prepare(), peer));
    node.resume().await?;
    let grpc = Port::new(grpc, room, tls(), |keys| &keys.grpc).incoming();
    let services = grpc::services(node.clone()).await?;
    let stopping = node.stopping.clone().cancelled_owned();
    let mut clients =
        tokio::spawn(server_builder().serve_with_incoming_shutdown(services.clone(), grpc, stopping));
    let mut pages =
        tokio::spawn(http::serve(node.clone(), services, Port::new(http, room, tls(), |keys| &keys.plain)));
    let mut sessions = tokio::spawn(node.sql(room).serve(sql));
    tracing::info!(sql = %config.sql_listen, grpc = %config.listen, peer = %config.peer_listen, http = %config.http_listen, "listening");

    let ending = tokio::select! {
        () = stop => Ending::Stopped,
        () = node.retired.cancelled() => Ending::Retired,
        dismissed = node.dismissed() => dismissed.map(|()| Ending::Retired)?,
        failure = node.clone().failure() => return Err(anyhow!("the node has stopped, to keep its data safe: {failure}")),
        ended = &mut peers => return Err(anyhow!("the peer port has failed: {ended:?}")),
        ended = &mut clients => return Err(anyhow!("the gRPC port has failed: {ended:?}")),
        ended = &mut sessions => return Err(anyhow!("the SQL port has failed: {ended:?}")),
        ended = &mut pages => return Err(anyhow!("the HTTP port has failed: {ended:?}")),
    };
    tracing::info!("stopping");
    // Raft runs until the calls in progress have ended, as they may still need it.
    if let Ok(store) = node.store() {
        store.replica().hand_over().await;
    }
    node.stopping.cancel();
    _ = tokio::time::timeout(DRAIN_TIMEOUT, futures::future::join(clients, sessions)).await;
    node.close().await?;
    Ok(ending)
}

async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}
