//! A client for Dolmen that finds a live node, retries safely, and keeps a write's three outcomes apart.
//!
//! Every method takes a request from [`proto`], whose type says which gRPC method it is for.
//!
//! ```no_run
//! use dolmen_client::proto::{ConfigWrite, ListSegmentsRequest, SetConfigRequest};
//! use dolmen_client::{Client, Error};
//!
//! # async fn example() -> Result<(), Error> {
//! let client = Client::new(["http://10.0.0.1:7460", "http://10.0.0.2:7460"], "the token")?;
//! let write = ConfigWrite { name: "greeting".into(), payload: "hello".into(), expected: None };
//! match client.write(SetConfigRequest { writes: vec![write], ..Default::default() }).await {
//!     Ok(response) => println!("it happened, at revision {}", response.revision),
//!     Err(Error::NotHappened(status)) => println!("it did not happen: {}", status.message()),
//!     Err(Error::MayHaveHappened { request_id, .. }) => println!("send it again with {request_id:?} to find out"),
//! }
//! let segments = client.collect(ListSegmentsRequest::default()).await?;
//! # Ok(())
//! # }
//! ```

mod attempts;
mod error;
mod nodes;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use dolmen_proto as proto;
use dolmen_proto::{
    ListRequest, Method, REQUEST_BYTES_MAX, ReadRequest, RequestId, WatchChangesRequest,
    WatchChangesResponse, WriteRequest,
};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
pub use tonic::{Code, Status};

use self::attempts::Attempts;
pub use self::error::Error;
use self::nodes::Nodes;

/// How far ahead a write's deadline is. It leaves room for a long transaction, and for clocks that differ.
const WRITE_DEADLINE: Duration = Duration::from_secs(15 * 60);

/// How a client connects and retries.
#[derive(Clone, Debug)]
pub struct Options {
    /// Once every node has been tried, a call that keeps failing is given up this long after it began.
    pub patience: Duration,
    /// The certificate, in PEM, of the authority that signed the nodes' certificates. `https` needs it.
    pub authority: Option<Vec<u8>>,
}

impl Default for Options {
    fn default() -> Options {
        Options { patience: Duration::from_secs(4), authority: None }
    }
}

/// A connection to a cluster. It uses one node until that fails. Clones share the connection.
#[derive(Clone)]
pub struct Client {
    nodes: Arc<Nodes>,
    patience: Duration,
}

impl Client {
    /// Returns a client for nodes at addresses such as `http://host:7460`. It connects when it is used.
    pub fn new(endpoints: impl IntoIterator<Item = impl AsRef<str>>, token: &str) -> Result<Client, Error> {
        Client::with_options(endpoints, token, Options::default())
    }

    /// Like [`Client::new`], with options.
    pub fn with_options(
        endpoints: impl IntoIterator<Item = impl AsRef<str>>,
        token: &str,
        options: Options,
    ) -> Result<Client, Error> {
        let nodes = Nodes::new(endpoints, token, options.authority.as_deref());
        Ok(Client { nodes: Arc::new(nodes.map_err(Error::invalid)?), patience: options.patience })
    }

    /// Makes a write, once. It gets a random request id unless it has one.
    ///
    /// A request with an id of its own may have been sent before. So if no node can look that id up, the
    /// outcome is unknown.
    pub async fn write<R: WriteRequest>(&self, mut request: R) -> Result<R::Response, Error> {
        let has_own_id = request.request_id().is_some();
        let id = request.request_id().get_or_insert_with(|| RequestId {
            id: hex::encode(rand::random::<[u8; 16]>()),
            ..RequestId::default()
        });
        if id.deadline_ms == 0 {
            let deadline =
                (SystemTime::now() + WRITE_DEADLINE).duration_since(UNIX_EPOCH).unwrap_or_default();
            id.deadline_ms = deadline.as_millis() as i64;
        }
        let request_id = Some(id.clone());
        self.repeat(request).await.map_err(|error| match error {
            Error::MayHaveHappened { status, .. } => Error::MayHaveHappened { status, request_id },
            Error::NotHappened(status) if has_own_id && status.code() == Code::Unavailable => {
                Error::MayHaveHappened { status, request_id }
            }
            other => other,
        })
    }

    /// Makes a read with one answer.
    pub async fn read<R: ReadRequest>(&self, request: R) -> Result<R::Response, Error> {
        self.repeat(request).await.map_err(Error::of_read)
    }

    /// Makes a call that is safe to repeat as it is, such as a step of making a cluster.
    pub async fn repeat<R: Method>(&self, request: R) -> Result<R::Response, Error> {
        let bytes = request.encoded_len();
        if bytes > REQUEST_BYTES_MAX {
            return Err(Error::invalid(format!(
                "the request has {bytes} bytes, and the limit is {REQUEST_BYTES_MAX}"
            )));
        }
        let mut attempts = self.attempts();
        loop {
            match attempts.node().unary(request.clone()).await {
                Ok(response) => return Ok(response),
                Err(status) => attempts.fail(status).await?,
            }
        }
    }

    /// Lists items as they arrive. All come from one snapshot, so once the first has been returned, a
    /// node that fails ends the list with an error.
    pub fn list<R: ListRequest>(&self, request: R) -> BoxStream<'static, Result<R::Item, Error>> {
        let items = |mut page| futures::stream::iter(std::mem::take(R::items(&mut page))).map(Ok);
        self.stream(request).map_ok(items).try_flatten().boxed()
    }

    /// Makes a read whose answer is a stream of messages. It fails as a list does.
    pub fn stream<R: ReadRequest>(&self, request: R) -> BoxStream<'static, Result<R::Response, Error>> {
        let mut attempts = self.attempts();
        let messages = async_stream::try_stream! {
            let (mut next, mut rest) = loop {
                match attempts.node().open(request.clone()).await {
                    Ok(opened) => break opened,
                    Err(status) => attempts.fail(status).await?,
                }
            };
            while let Some(message) = next {
                yield message;
                next = rest.message().await.map_err(|status| attempts.give_up(status))?;
            }
        };
        messages.map_err(Error::of_read).boxed()
    }

    /// Returns a whole list.
    pub async fn collect<R: ListRequest>(&self, request: R) -> Result<Vec<R::Item>, Error> {
        self.list(request).try_collect().await
    }

    /// Follows the change feed. If its node fails, it goes on at another with no gap and no repeat.
    ///
    /// The first message has no changes, and tells where the feed starts.
    pub fn watch(
        &self,
        mut request: WatchChangesRequest,
    ) -> BoxStream<'static, Result<WatchChangesResponse, Error>> {
        let client = self.clone();
        let messages = async_stream::try_stream! {
            let mut attempts = client.attempts();
            let mut has_started = false;
            loop {
                let failure = match attempts.node().open(request.clone()).await {
                    Err(status) => status,
                    Ok((start, mut messages)) => {
                        let mut next = Ok(start);
                        while let Ok(Some(message)) = next {
                            request.from = message.next;
                            if !std::mem::replace(&mut has_started, true) || message.revision > 0 {
                                yield message;
                            }
                            next = messages.message().await;
                        }
                        attempts.start_over();
                        next.err().unwrap_or_else(|| Status::unavailable("the feed ended"))
                    }
                };
                attempts.fail(failure).await?;
            }
        };
        messages.map_err(Error::of_read).boxed()
    }

    /// Sends a stream of requests to a node that has a majority. It is not sent again if that node fails.
    pub async fn upload<R: Method>(
        &self,
        requests: impl Stream<Item = R> + Send + 'static,
    ) -> Result<R::Response, Error> {
        self.read(proto::GetClusterStatusRequest::default()).await?;
        let mut attempts = self.attempts();
        attempts.node().upload(requests).await.map_err(|status| attempts.give_up(status))
    }

    fn attempts(&self) -> Attempts {
        Attempts::new(self.nodes.clone(), self.patience)
    }
}
