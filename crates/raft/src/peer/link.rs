//! Many concurrent requests over one connection, each frame starting with its request's number.
//!
//! A request costs a frame each way and no new HTTP/2 stream, and requests that are ready together
//! share a system call.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use super::transport::{Frames, Hello, Refusal, Transport};
use crate::Undelivered;

/// Frames that may wait to be written.
const QUEUE_LENGTH: usize = 1024;

/// Requests that one connection may have in progress. Some wait for locks that a later request on the
/// same connection releases, so this must exceed the number of transactions that a node can have open.
const CONCURRENT_REQUESTS_MAX: usize = 65_536;

/// The calling end. It connects when first used, and again after the connection breaks.
pub(crate) struct Link {
    transport: Arc<dyn Transport>,
    address: String,
    hello: Hello,
    session: tokio::sync::Mutex<Option<Arc<Session>>>,
}

struct Session {
    outgoing: mpsc::Sender<Bytes>,
    waiting: Arc<Mutex<Waiting>>,
    _reader: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Waiting {
    is_closed: bool,
    next_number: u64,
    callers: HashMap<u64, oneshot::Sender<Bytes>>,
}

/// Forgets a request whose caller has stopped waiting.
struct Ticket<'a>(&'a Mutex<Waiting>, u64);

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.lock().callers.remove(&self.1);
    }
}

impl Link {
    pub fn new(transport: Arc<dyn Transport>, address: String, hello: Hello) -> Link {
        Link { transport, address, hello, session: tokio::sync::Mutex::default() }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// Sends a request and waits for its reply.
    pub async fn call(&self, request: &[u8]) -> Result<Bytes, Undelivered> {
        let node = self.hello.to;
        let session = self.session().await.map_err(|refusal| Undelivered::Refused { node, refusal })?;
        let (caller, reply) = oneshot::channel();
        let ticket = {
            let mut waiting = session.waiting.lock();
            if waiting.is_closed {
                return Err(Undelivered::Unanswered);
            }
            waiting.next_number += 1;
            let number = waiting.next_number;
            waiting.callers.insert(number, caller);
            Ticket(&session.waiting, number)
        };
        session.outgoing.send(numbered(ticket.1, request)).await.map_err(|_| Undelivered::Unanswered)?;
        reply.await.map_err(|_| Undelivered::Unanswered)
    }

    async fn session(&self) -> Result<Arc<Session>, Refusal> {
        let mut current = self.session.lock().await;
        if let Some(session) = current.as_ref().filter(|session| !session.waiting.lock().is_closed) {
            return Ok(session.clone());
        }
        let (outgoing, queued) = mpsc::channel(QUEUE_LENGTH);
        let replies = self
            .transport
            .connect(&self.address, self.hello.clone(), ReceiverStream::new(queued).boxed())
            .await?;
        let waiting = Arc::<Mutex<Waiting>>::default();
        let reader = AbortOnDropHandle::new(tokio::spawn(deliver(replies, waiting.clone())));
        Ok(current.insert(Arc::new(Session { outgoing, waiting, _reader: reader })).clone())
    }
}

async fn deliver(mut replies: Frames, waiting: Arc<Mutex<Waiting>>) {
    while let Some(mut reply) = replies.next().await {
        let Ok(number) = reply.try_get_u64() else { break };
        let caller = waiting.lock().callers.remove(&number);
        if let Some(caller) = caller {
            _ = caller.send(reply);
        }
    }
    let mut waiting = waiting.lock();
    waiting.is_closed = true;
    waiting.callers.clear();
}

/// The answering end. A request that `answer` cannot serve closes the connection.
pub(crate) fn serve<F>(requests: Frames, answer: impl Fn(Bytes) -> F + Send + 'static) -> Frames
where
    F: Future<Output = Option<Bytes>> + Send + 'static,
{
    requests
        .map(move |mut request| {
            let number = request.try_get_u64();
            let reply = answer(request);
            async move { Some(numbered(number.ok()?, &reply.await?)) }
        })
        .buffer_unordered(CONCURRENT_REQUESTS_MAX)
        .scan((), |(), reply| std::future::ready(reply))
        .boxed()
}

fn numbered(number: u64, body: &[u8]) -> Bytes {
    [&number.to_be_bytes()[..], body].concat().into()
}
