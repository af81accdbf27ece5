//! The transport over gRPC, with one HTTP/2 connection for each peer and lane.

use std::collections::HashMap;
use std::error::Error;
use std::future::ready;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;
use tonic::metadata::MetadataValue;
use tonic::service::Routes;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Server};
use tonic::{Code, Request, Response, Status, Streaming};

use self::generated::Frame;
use self::generated::peer_client::PeerClient;
use self::generated::peer_server::{Peer, PeerServer};
use super::transport::{Frames, Hello, Lane, Listener, Refusal, Transport};
use crate::{COMMAND_BYTES_MAX, Keys, Tls};

mod generated {
    tonic::include_proto!("dolmen.peer");
}

const HELLO_HEADER: &str = "dolmen-hello";
const SECRET_HEADER: &str = "dolmen-secret-bin";

const FRAME_BYTES_MAX: usize = 8 * COMMAND_BYTES_MAX;
const WINDOW_BYTES: u32 = 8 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);

/// Returns a gRPC server with wide flow-control windows, which drops connections that go silent.
pub fn server_builder() -> Server {
    Server::builder()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(2 * WINDOW_BYTES)
        .max_frame_size(1 << 20)
        .http2_keepalive_interval(Some(10 * PING_INTERVAL))
        .http2_keepalive_timeout(Some(10 * PING_TIMEOUT))
}

/// A channel, and the keys with which it connects.
type Route = (Channel, Option<Arc<Keys>>);

/// Connects to peers over gRPC.
pub struct GrpcTransport {
    secret: String,
    tls: Option<Tls>,
    channels: Mutex<HashMap<(String, Lane), Route>>,
}

impl GrpcTransport {
    /// Returns a transport that presents the cluster secret.
    pub fn new(secret: String, tls: Option<Tls>) -> GrpcTransport {
        GrpcTransport { secret, tls, channels: Mutex::default() }
    }

    fn channel(&self, address: &str, lane: Lane) -> Result<Channel, tonic::transport::Error> {
        let mut channels = self.channels.lock();
        let keys = self.tls.as_ref().map(Tls::current);
        if let Some((channel, earlier)) = channels.get(&(address.to_owned(), lane))
            && earlier.as_ref().map(Arc::as_ptr) == keys.as_ref().map(Arc::as_ptr)
        {
            return Ok(channel.clone());
        }
        let endpoint = match &keys {
            Some(keys) => Endpoint::from_shared(format!("https://{address}"))?.tls_config(
                ClientTlsConfig::new()
                    .timeout(CONNECT_TIMEOUT)
                    .identity(Identity::from_pem(&keys.certificate, &keys.key))
                    .ca_certificate(Certificate::from_pem(&keys.authority)),
            )?,
            None => Endpoint::from_shared(format!("http://{address}"))?,
        };
        let channel = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(2 * WINDOW_BYTES)
            .connect_lazy();
        channels.insert((address.to_owned(), lane), (channel.clone(), keys));
        Ok(channel)
    }
}

impl Transport for GrpcTransport {
    fn connect(
        &self,
        address: &str,
        hello: Hello,
        outgoing: Frames,
    ) -> BoxFuture<'static, Result<Frames, Refusal>> {
        let channel = self.channel(address, hello.lane);
        // hyper polls the request's body in a task of its own, which would outlive the response.
        let closed = CancellationToken::new();
        let mut request =
            Request::new(Wrapped(outgoing.take_until(closed.clone().cancelled_owned()).boxed()));
        let close_on_drop = closed.drop_guard();
        request.metadata_mut().insert_bin(SECRET_HEADER, MetadataValue::from_bytes(self.secret.as_bytes()));
        async move {
            let hello = serde_json::to_string(&hello).map_err(|error| unreachable(&error))?;
            request.metadata_mut().insert(HELLO_HEADER, hello.parse().map_err(|error| unreachable(&error))?);
            let mut client = PeerClient::new(channel.map_err(|error| unreachable(&error))?)
                .max_decoding_message_size(FRAME_BYTES_MAX);
            let response = tokio::time::timeout(CONNECT_TIMEOUT, client.open(request))
                .await
                .map_err(|_| Refusal::Unreachable("it does not answer".into()))?
                .map_err(|status| {
                    serde_json::from_slice(status.details()).unwrap_or_else(|_| unreachable(&status))
                })?;
            Ok(unwrap(response.into_inner()).inspect(move |_| _ = &close_on_drop).boxed())
        }
        .boxed()
    }
}

/// Describes a failure by its root cause, as the layers around it say only "transport error".
fn unreachable(error: &(dyn Error + 'static)) -> Refusal {
    let root = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    Refusal::Unreachable(root.to_string())
}

/// Frames as gRPC messages. A named type, as rustc cannot prove a call `Send` that is given a boxed stream.
struct Wrapped(Frames);

impl Stream for Wrapped {
    type Item = Frame;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Frame>> {
        self.0.poll_next_unpin(context).map(|body| body.map(|body| Frame { body }))
    }
}

fn unwrap(frames: Streaming<Frame>) -> Frames {
    frames.scan((), |(), frame| ready(frame.ok().map(|frame| frame.body))).boxed()
}

/// The service on a node's peer port. It refuses everyone until it is given a listener.
#[derive(Clone)]
pub struct PeerEndpoint {
    secret: Arc<str>,
    listener: Arc<OnceLock<Arc<dyn Listener>>>,
}

impl PeerEndpoint {
    /// Returns an endpoint that asks for the cluster secret.
    pub fn new(secret: &str) -> PeerEndpoint {
        PeerEndpoint { secret: secret.into(), listener: Arc::default() }
    }

    /// Starts accepting connections.
    pub fn listen(&self, listener: Arc<dyn Listener>) {
        assert!(self.listener.set(listener).is_ok(), "a process is one node");
    }

    /// Returns the routes to serve.
    pub fn routes(&self) -> Routes {
        Routes::new(PeerServer::new(self.clone()).max_decoding_message_size(FRAME_BYTES_MAX))
    }

    fn admit(&self, hello: &Hello, secret: &[u8]) -> Result<&dyn Listener, Refusal> {
        let listener = self.listener.get().ok_or(Refusal::NotStarted)?;
        // Ids are no secret, and a node that was given the wrong directory deserves to be told so.
        hello.check(listener.identity())?;
        if !bool::from(secret.ct_eq(self.secret.as_bytes())) {
            return Err(Refusal::OtherSecret);
        }
        Ok(listener.as_ref())
    }
}

#[tonic::async_trait]
impl Peer for PeerEndpoint {
    type OpenStream = BoxStream<'static, Result<Frame, Status>>;

    async fn open(&self, request: Request<Streaming<Frame>>) -> Result<Response<Self::OpenStream>, Status> {
        let metadata = request.metadata();
        let hello: Hello = metadata
            .get(HELLO_HEADER)
            .and_then(|hello| serde_json::from_slice(hello.as_bytes()).ok())
            .ok_or_else(|| {
                Status::unauthenticated("this port is for Dolmen's nodes, and the call has no hello")
            })?;
        let secret =
            metadata.get_bin(SECRET_HEADER).and_then(|secret| secret.to_bytes().ok()).unwrap_or_default();
        let listener = self.admit(&hello, &secret).map_err(|refusal| {
            let details = serde_json::to_vec(&refusal).unwrap_or_default();
            Status::with_details(Code::PermissionDenied, refusal.to_string(), details.into())
        })?;
        let replies = listener.accept(hello.lane, unwrap(request.into_inner()));
        Ok(Response::new(Wrapped(replies).map(Ok).boxed()))
    }
}
