//! The connection to each node, and one attempt at a call over it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use dolmen_proto::Method;
use futures::Stream;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// A node that is frozen answers no pings, which is how a call to it ends.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(2);

const WINDOW_BYTES: u32 = 4 << 20;

pub(crate) struct Nodes {
    nodes: Vec<Node>,
    preferred: AtomicUsize,
}

pub(crate) struct Node {
    pub endpoint: String,
    channel: Channel,
    authorization: AsciiMetadataValue,
}

impl Nodes {
    pub fn new(
        endpoints: impl IntoIterator<Item = impl AsRef<str>>,
        token: &str,
        authority: Option<&[u8]>,
    ) -> Result<Nodes, String> {
        let authorization = format!("Bearer {}", token.trim()).parse();
        let authorization: AsciiMetadataValue =
            authorization.map_err(|_| "the token has characters that no token has")?;
        let mut nodes = Vec::new();
        for endpoint in endpoints {
            let endpoint = match endpoint.as_ref().trim() {
                "" => continue,
                url if url.contains("://") => url.to_owned(),
                address => format!("{}://{address}", if authority.is_some() { "https" } else { "http" }),
            };
            let channel =
                connect(&endpoint, authority).map_err(|cause| format!("endpoint {endpoint}: {cause}"))?;
            nodes.push(Node { endpoint, channel, authorization: authorization.clone() });
        }
        if nodes.is_empty() {
            return Err("at least one endpoint is required".into());
        }
        Ok(Nodes { nodes, preferred: AtomicUsize::new(0) })
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn get(&self, index: usize) -> &Node {
        &self.nodes[index]
    }

    pub fn preferred(&self) -> usize {
        self.preferred.load(Ordering::Relaxed)
    }

    /// Returns the node after one that has failed, which later calls then try first.
    pub fn move_on_from(&self, failed: usize) -> usize {
        let next = (failed + 1) % self.nodes.len();
        _ = self.preferred.compare_exchange(failed, next, Ordering::Relaxed, Ordering::Relaxed);
        next
    }
}

fn connect(url: &str, authority: Option<&[u8]>) -> Result<Channel, Box<dyn std::error::Error>> {
    let endpoint = Endpoint::from_shared(url.to_owned())?;
    let endpoint = match (endpoint.uri().scheme_str(), authority) {
        (Some("http"), _) => endpoint,
        (Some("https"), Some(pem)) => endpoint.tls_config(
            ClientTlsConfig::new().timeout(CONNECT_TIMEOUT).ca_certificate(Certificate::from_pem(pem)),
        )?,
        (Some("https"), None) => {
            return Err(
                "https needs the certificate of the authority that signed the node's (--tls-ca)".into()
            );
        }
        _ => return Err("it must start with http:// or https://".into()),
    };
    Ok(endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES)
        .connect_lazy())
}

impl Node {
    async fn prepare<T>(&self, body: T) -> Result<(Grpc<Channel>, Request<T>), Status> {
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let mut request = Request::new(body);
        request.metadata_mut().insert("authorization", self.authorization.clone());
        Ok((grpc, request))
    }

    pub async fn unary<R: Method>(&self, request: R) -> Result<R::Response, Status> {
        let (mut grpc, request) = self.prepare(request).await?;
        Ok(grpc.unary(request, PathAndQuery::from_static(R::PATH), ProstCodec::default()).await?.into_inner())
    }

    /// Starts a stream, and returns its first message with the rest.
    pub async fn open<R: Method>(
        &self,
        request: R,
    ) -> Result<(Option<R::Response>, Streaming<R::Response>), Status> {
        let (mut grpc, request) = self.prepare(request).await?;
        let response =
            grpc.server_streaming(request, PathAndQuery::from_static(R::PATH), ProstCodec::default()).await?;
        let mut messages = response.into_inner();
        Ok((messages.message().await?, messages))
    }

    pub async fn upload<R: Method>(
        &self,
        requests: impl Stream<Item = R> + Send + 'static,
    ) -> Result<R::Response, Status> {
        let (mut grpc, request) = self.prepare(requests).await?;
        Ok(grpc
            .client_streaming(request, PathAndQuery::from_static(R::PATH), ProstCodec::default())
            .await?
            .into_inner())
    }
}
