//! Accepts a port's connections, each with the TLS keys that are in use at that moment.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use dolmen_raft::{Keys, Tls};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::io::InspectReader;
use tonic::transport::server::Connected;

/// The most that one port takes.
pub(crate) const CONNECTIONS_MAX: usize = 4096;

/// A port gets this share of the open files. The rest are for RocksDB, which would stop the node if it ran out.
const FILES_PER_CONNECTION: u64 = 8;

const HANDSHAKES_MAX: usize = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Accepting fails while the process has no file descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Raises the process's limit of open files, and returns how many connections each port may then have.
pub(crate) fn connections_max() -> usize {
    let (limit, wanted) = (getrlimit(Resource::Nofile), FILES_PER_CONNECTION * CONNECTIONS_MAX as u64);
    let mut files = limit.current.unwrap_or(wanted);
    let raised = limit.maximum.map_or(wanted, |maximum| maximum.min(wanted));
    if raised > files && setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit }).is_ok() {
        files = raised;
    }
    let connections = (files.min(wanted) / FILES_PER_CONNECTION) as usize;
    if files < wanted {
        tracing::warn!("with a limit of {files} open files, each port takes only {connections} connections");
    }
    connections
}

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

impl Connected for Box<dyn Io> {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

/// The connections of a port that have finished their handshake.
pub(crate) struct Port(BoxStream<'static, Box<dyn Io>>);

impl Port {
    pub fn new(
        listener: TcpListener,
        connections_max: usize,
        tls: Option<Tls>,
        pick: fn(&Keys) -> &TlsAcceptor,
    ) -> Port {
        let room = Arc::new(Semaphore::new(connections_max));
        let accepted = stream::unfold((listener, room), |(listener, room)| async {
            Some((accept(&listener, &room).await, (listener, room)))
        });
        let shaken = accepted
            .map(move |stream| shake_hands(stream, tls.as_ref().map(|tls| pick(&tls.current()).clone())));
        Port(shaken.buffer_unordered(HANDSHAKES_MAX).filter_map(std::future::ready).boxed())
    }

    /// Returns them as tonic takes them.
    pub fn incoming(self) -> BoxStream<'static, io::Result<Box<dyn Io>>> {
        self.0.map(Ok).boxed()
    }
}

impl axum::serve::Listener for Port {
    type Io = Box<dyn Io>;
    type Addr = ();

    async fn accept(&mut self) -> (Box<dyn Io>, ()) {
        (self.0.next().await.expect("a port accepts for ever"), ())
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns a connection that takes up room until it is dropped. One for which there is none is closed.
async fn accept(listener: &TcpListener, room: &Arc<Semaphore>) -> impl Io + use<> {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let Ok(place) = room.clone().try_acquire_owned() else { continue };
                _ = stream.set_nodelay(true);
                return InspectReader::new(stream, move |_: &[u8]| _ = &place);
            }
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

async fn shake_hands(stream: impl Io + 'static, acceptor: Option<TlsAcceptor>) -> Option<Box<dyn Io>> {
    Some(match acceptor {
        Some(acceptor) => {
            Box::new(tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await.ok()?.ok()?)
        }
        None => Box::new(stream),
    })
}
