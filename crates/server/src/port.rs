//! Accepts a port's connections, each with the TLS keys that are in use at that moment.

use std::io;
use std::time::Duration;

use dolmen_raft::{Keys, Tls};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tonic::transport::server::Connected;

const HANDSHAKES_MAX: usize = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Accepting fails while the process has no file descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

impl Connected for Box<dyn Io> {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

/// The connections of a port that have finished their handshake.
pub(crate) struct Port(BoxStream<'static, Box<dyn Io>>);

impl Port {
    pub fn new(listener: TcpListener, tls: Option<Tls>, pick: fn(&Keys) -> &TlsAcceptor) -> Port {
        let accepted =
            stream::unfold(listener, |listener| async { Some((accept(&listener).await, listener)) });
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

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

async fn shake_hands(stream: TcpStream, acceptor: Option<TlsAcceptor>) -> Option<Box<dyn Io>> {
    _ = stream.set_nodelay(true);
    Some(match acceptor {
        Some(acceptor) => {
            Box::new(tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await.ok()?.ok()?)
        }
        None => Box::new(stream),
    })
}
