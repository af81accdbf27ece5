//! PostgreSQL's wire protocol.

mod conversation;
mod drain;
mod parameters;
mod scram;
mod socket;
mod startup;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use dolmen_raft::Tls;
use dolmen_store::Store;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, SetOnce};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::scram::{is_scram_verifier, scram_verifier};
use crate::session::Shared;

/// What the server needs of its node.
pub struct Host {
    /// Empty until the node belongs to a cluster.
    pub store: Arc<SetOnce<Store>>,
    /// Set when a statement meets a storage error, at which the node must stop.
    pub storage_error: Arc<SetOnce<String>>,
    /// Cancelled when the node is told to stop.
    pub stopping: CancellationToken,
    /// The bytes that all sorts, joins and groups may hold together.
    pub memory: usize,
}

/// The SQL port.
pub struct Server {
    host: Host,
    tls: Option<Tls>,
    room: Semaphore,
    /// Sessions by the process id and the secret with which their statements can be cancelled.
    sessions: Mutex<HashMap<(i32, i32), Arc<Shared>>>,
}

impl Server {
    /// Returns a server. With TLS, it refuses clients that do not use it.
    pub fn new(host: Host, tls: Option<Tls>, connections_max: usize) -> Server {
        crate::run::limit_memory(host.memory);
        Server { host, tls, room: Semaphore::new(connections_max), sessions: Mutex::default() }
    }

    /// Serves until the node is told to stop and every session has ended.
    pub async fn serve(self, listener: TcpListener) {
        let (server, connections) = (Arc::new(self), TaskTracker::new());
        let sockets_max = 2 * server.room.available_permits();
        while let Some(accepted) = server.host.stopping.run_until_cancelled(listener.accept()).await {
            match accepted {
                // Even telling a client that there is no room takes a file descriptor.
                Ok(_) if connections.len() >= sockets_max => {}
                Ok((stream, _)) => _ = connections.spawn(startup::serve(server.clone(), stream)),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept an SQL connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(listener);
        connections.close();
        connections.wait().await;
    }
}
