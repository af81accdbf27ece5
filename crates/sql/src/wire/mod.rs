//! PostgreSQL's wire protocol.

mod conversation;
mod socket;
mod startup;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use dolmen_raft::Tls;
use dolmen_store::Store;
use parking_lot::Mutex;
use pgwire::api::auth::sasl::scram::ScramServerAuth;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, SetOnce};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::{TlsAcceptor, rustls};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::startup::{is_scram_verifier, scram_verifier};
use crate::session::Shared;

const CONNECTIONS_MAX: usize = 4096;

/// What the server needs of its node.
pub struct Host {
    /// Empty until the node belongs to a cluster.
    pub store: Arc<SetOnce<Store>>,
    /// Set when a statement meets a storage error, at which the node must stop.
    pub storage_error: Arc<SetOnce<String>>,
    /// Cancelled when the node is told to stop.
    pub stopping: CancellationToken,
}

/// The SQL port.
pub struct Server {
    host: Host,
    tls: Option<TlsAcceptor>,
    scram: ScramServerAuth,
    room: Semaphore,
    /// Sessions by the process id and the secret with which their statements can be cancelled.
    sessions: Mutex<HashMap<(i32, i32), Arc<Shared>>>,
}

impl Server {
    /// Returns a server. With TLS, it refuses clients that do not use it.
    pub fn new(host: Host, tls: Option<&Tls>) -> io::Result<Server> {
        let mut scram = ScramServerAuth::new();
        // Channel binding is not defined for every kind of certificate, and is then not offered.
        tls.inspect(|tls| _ = scram.configure_certificate(&tls.certificate));
        let tls = tls.map(acceptor).transpose().map_err(io::Error::other)?;
        Ok(Server { host, tls, scram, room: Semaphore::new(CONNECTIONS_MAX), sessions: Mutex::default() })
    }

    /// Serves until the node is told to stop and every session has ended.
    pub async fn serve(self, listener: TcpListener) {
        let (server, connections) = (Arc::new(self), TaskTracker::new());
        while let Some(accepted) = server.host.stopping.run_until_cancelled(listener.accept()).await {
            match accepted {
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

fn acceptor(tls: &Tls) -> Result<TlsAcceptor, Box<dyn std::error::Error + Send + Sync>> {
    let chain = CertificateDer::pem_slice_iter(&tls.certificate).collect::<Result<_, _>>()?;
    #[expect(deprecated, reason = "all ports use ring, which needs no more to build than a C compiler")]
    let builder =
        rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
    Ok(Arc::new(config.with_single_cert(chain, PrivateKeyDer::from_pem_slice(&tls.key)?)?).into())
}
