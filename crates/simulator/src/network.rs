//! The peers' transport, over turmoil's TCP.

use std::collections::BTreeMap;
use std::future::ready;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use dolmen_raft::{Frames, Hello, Listener, NodeId, Refusal, Transport, codec};
use futures::future::BoxFuture;
use futures::{FutureExt, SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use turmoil::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use turmoil::net::{TcpListener, TcpStream};

const PORT: u16 = 7500;
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);

pub fn host(node: NodeId) -> String {
    format!("node{node}")
}

/// turmoil never sends a lost packet again, so the connections of a link that has lost some must be broken. That is what
/// the real transport's pings come to.
#[derive(Clone, Default)]
pub struct Links(Arc<Mutex<BTreeMap<(NodeId, NodeId), CancellationToken>>>);

impl Links {
    pub fn break_connections(&self, a: NodeId, b: NodeId) {
        self.0.lock().remove(&(a.min(b), a.max(b))).inspect(|token| token.cancel());
    }

    fn token(&self, a: NodeId, b: NodeId) -> CancellationToken {
        self.0.lock().entry((a.min(b), a.max(b))).or_default().clone()
    }
}

fn framing() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(usize::MAX).new_codec()
}

fn receive(reader: OwnedReadHalf, broken: CancellationToken) -> Frames {
    let frames = FramedRead::new(reader, framing()).scan((), |(), frame| ready(frame.ok().map(Bytes::from)));
    frames.take_until(broken.cancelled_owned()).fuse().boxed()
}

async fn send(mut frames: Frames, writer: OwnedWriteHalf) -> io::Result<()> {
    let mut sink = FramedWrite::new(writer, framing());
    while let Some(frame) = frames.next().await {
        sink.send(frame).await?;
    }
    Ok(())
}

pub struct SimulatedTransport {
    pub from: NodeId,
    pub links: Links,
}

impl Transport for SimulatedTransport {
    fn connect(
        &self,
        address: &str,
        hello: Hello,
        outgoing: Frames,
    ) -> BoxFuture<'static, Result<Frames, Refusal>> {
        let (address, broken) = (format!("{address}:{PORT}"), self.links.token(self.from, hello.to));
        let greeting = futures::stream::once(ready(codec::encode(&hello)));
        async move {
            let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address))
                .await
                .map_err(io::Error::from)
                .flatten();
            let (reader, writer) =
                stream.map_err(|error| Refusal::Unreachable(error.to_string()))?.into_split();
            let sending =
                AbortOnDropHandle::new(tokio::spawn(send(greeting.chain(outgoing).boxed(), writer)));
            Ok(receive(reader, broken).inspect(move |_| _ = &sending).boxed())
        }
        .boxed()
    }
}

pub async fn serve(listener: Arc<dyn Listener>, links: Links) -> io::Result<()> {
    let port = TcpListener::bind(("0.0.0.0", PORT)).await?;
    loop {
        let (stream, source) = port.accept().await?;
        let from =
            (1..).find(|&node| turmoil::lookup(host(node)) == source.ip()).expect("only nodes connect");
        let (listener, broken) = (listener.clone(), links.token(from, listener.identity().node));
        tokio::spawn(broken.clone().run_until_cancelled_owned(async move {
            let (reader, writer) = stream.into_split();
            let mut incoming = receive(reader, broken);
            let hello: Hello = codec::decode(&incoming.next().await?).expect("a hello comes first");
            send(listener.accept(hello.lane, incoming), writer).await.ok()
        }));
    }
}
