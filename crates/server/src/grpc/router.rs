//! Serves each shape of method with one piece of code: credentials, barriers, request ids and pages.
//!
//! The credential is checked before the body is read, so a stranger cannot make a node buffer anything.

use std::collections::HashMap;
use std::sync::Arc;

use dolmen_druid::{Error, Listing};
use dolmen_proto::{ListRequest, Method, REQUEST_BYTES_MAX, ReadRequest, WriteRequest};
use dolmen_raft::blocking;
use dolmen_store::{Actor, Consistency, Reader, Role, Store, Transaction, User};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use prost::Message;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::server::Grpc;
use tonic::{Request, Response, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;
use tracing::Instrument;

use super::users::CLUSTER_USER;
use super::{Answer, Failure};
use crate::node::{Node, check_role};
use crate::telemetry::span_of_call;

/// A page of a list, or a message of the change feed, stops growing at this size.
pub(super) const PAGE_BYTES: usize = 512 << 10;

/// Checking and writing a request of more bytes than this may take a millisecond.
const REQUEST_BYTES_INLINE_MAX: usize = 32 << 10;

type List<R, Item> = fn(&Reader, &R) -> Result<Listing<Item>, Error>;
pub(super) type Write<R, Response> =
    for<'a> fn(&'a mut Transaction, &'a R) -> BoxFuture<'a, Result<Response, Error>>;
type Handler = Box<dyn Fn(Arc<Node>, http::Request<Body>) -> Answer + Send + Sync>;

/// The messages of a streamed answer.
pub(super) type Messages<T> = BoxStream<'static, Result<T, Failure>>;

/// A call whose credential has been checked.
#[derive(Clone)]
pub(super) struct Call {
    pub node: Arc<Node>,
    /// The user and the role that the method needs, unless the caller gave the cluster secret.
    user: Option<(User, Role)>,
}

impl Call {
    pub fn store(&self) -> Result<&Store, Failure> {
        self.node.store()
    }

    /// Returns the user whose token was given, with the role that they have in a state.
    pub fn user(&self, reader: &Reader) -> Result<User, Failure> {
        let user = self.user.as_ref().and_then(|(user, _)| reader.user(&user.name));
        self.check(reader)?;
        user.cloned().ok_or(Failure::Unauthenticated("a user's token is required"))
    }

    pub fn actor(&self, interface: &str) -> Actor {
        let user = self.user.as_ref().map_or(CLUSTER_USER, |(user, _)| &user.name);
        Actor { user: user.into(), interface: interface.into() }
    }

    /// Checks that the caller may still make this call, in a state that is newer than the one that let them in.
    pub fn check(&self, reader: &Reader) -> Result<(), Failure> {
        self.user.iter().try_for_each(|(user, needed)| check_role(reader, user, *needed))
    }

    /// Returns a reader that is as fresh as a request asks.
    pub async fn reader(&self, request: &mut impl ReadRequest) -> Result<Reader, Failure> {
        let is_local = *request.consistency_field() == dolmen_proto::Consistency::Local as i32;
        let reader =
            self.store()?.read(if is_local { Consistency::Local } else { Consistency::Linearizable }).await?;
        self.check(&reader).map(|()| reader)
    }
}

#[derive(Clone, Copy)]
enum Credential {
    /// The token of a user with at least this role.
    Token(Role),
    ClusterSecret,
}

pub(crate) fn bearer_token(headers: &http::HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(http::header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn grpc<R: Method>() -> Grpc<ProstCodec<R::Response, R>> {
    Grpc::new(ProstCodec::default()).max_decoding_message_size(REQUEST_BYTES_MAX)
}

/// Gives a handler's result the form that tonic wants.
fn respond<T>(
    node: Arc<Node>,
    result: impl Future<Output = Result<T, Failure>>,
) -> impl Future<Output = tonic::Result<Response<T>>> {
    result.map_ok(Response::new).map_err(move |failure| failure.into_status(&node))
}

/// Serves a call, if its credential is right and the node has room for it.
async fn admit_and_serve<F: Future<Output = http::Response<Body>>>(
    node: Arc<Node>,
    credential: Credential,
    request: http::Request<Body>,
    serve: impl Fn(Call, http::Request<Body>) -> F,
) -> Result<http::Response<Body>, Failure> {
    let (head, mut body) = request.into_parts();
    let mut ticket = None;
    // An admin must get through to a node that is overloaded.
    if matches!(credential, Credential::Token(needed) if needed < Role::Admin) {
        let admitted = node.admission.admit(body)?;
        (ticket, body) = (Some(admitted.0), admitted.1);
    }
    let token = bearer_token(&head.headers);
    let user = match credential {
        Credential::Token(needed) => Some((node.authenticate(token, needed).await?, needed)),
        Credential::ClusterSecret => node.check_secret(token).map(|()| None)?,
    };
    let response = serve(Call { node, user }, http::Request::from_parts(head, body)).await;
    Ok(response.map(|body| ticket.into_iter().fold(body, |body, ticket| ticket.keep_with(body))))
}

pub(super) struct Router {
    handlers: HashMap<&'static str, Handler>,
    /// What the methods that are added next need.
    role: Role,
}

impl Router {
    pub fn new() -> Router {
        Router { handlers: HashMap::new(), role: Role::Admin }
    }

    /// Opens the methods that are added next to users with at least this role.
    pub fn open_to(&mut self, role: Role) {
        self.role = role;
    }

    pub fn handler(&self, path: &str) -> Option<&Handler> {
        self.handlers.get(path)
    }

    fn add<F>(
        &mut self,
        path: &'static str,
        credential: Credential,
        serve: impl Fn(Call, http::Request<Body>) -> F + Copy + Send + Sync + 'static,
    ) -> &mut Router
    where
        F: Future<Output = http::Response<Body>> + Send + 'static,
    {
        let handler = move |node: Arc<Node>, request: http::Request<Body>| {
            let span = span_of_call(path, request.headers());
            let answering = admit_and_serve(node.clone(), credential, request, serve).instrument(span);
            answering
                .map(move |it| Ok(it.unwrap_or_else(|failure| failure.into_status(&node).into_http())))
                .boxed()
        };
        self.handlers.insert(path, Box::new(handler));
        self
    }

    fn add_unary<R: Method, F>(
        &mut self,
        credential: Credential,
        answer: impl Fn(Call, R) -> F + Copy + Send + Sync + 'static,
    ) -> &mut Router
    where
        F: Future<Output = Result<R::Response, Failure>> + Send + 'static,
    {
        self.add(R::PATH, credential, move |call, request| async move {
            let service = service_fn(|request: Request<R>| {
                respond(call.node.clone(), answer(call.clone(), request.into_inner()))
            });
            grpc::<R>().unary(service, request).await
        })
    }

    /// Serves a method with one answer.
    pub fn unary<R: Method, F>(
        &mut self,
        answer: impl Fn(Call, R) -> F + Copy + Send + Sync + 'static,
    ) -> &mut Router
    where
        F: Future<Output = Result<R::Response, Failure>> + Send + 'static,
    {
        self.add_unary(Credential::Token(self.role), answer)
    }

    /// Serves a method that is called before there are users.
    pub fn setup<R: Method, F>(
        &mut self,
        answer: impl Fn(Call, R) -> F + Copy + Send + Sync + 'static,
    ) -> &mut Router
    where
        F: Future<Output = Result<R::Response, Failure>> + Send + 'static,
    {
        self.add_unary(Credential::ClusterSecret, answer)
    }

    /// Serves a method whose answer is a stream.
    pub fn stream<R: Method, F>(
        &mut self,
        answer: impl Fn(Call, R) -> F + Copy + Send + Sync + 'static,
    ) -> &mut Router
    where
        F: Future<Output = Result<Messages<R::Response>, Failure>> + Send + 'static,
    {
        self.add(R::PATH, Credential::Token(self.role), move |call, request| async move {
            let service = service_fn(|request: Request<R>| {
                let node = call.node.clone();
                let messages = answer(call.clone(), request.into_inner());
                respond(
                    node.clone(),
                    messages.map_ok(|it| it.map_err(move |failure| failure.into_status(&node))),
                )
            });
            grpc::<R>().server_streaming(service, request).await
        })
    }

    /// Serves a method whose request is a stream.
    pub fn upload<R: Method, F>(
        &mut self,
        answer: impl Fn(Call, Streaming<R>) -> F + Copy + Send + Sync + 'static,
    ) -> &mut Router
    where
        F: Future<Output = Result<R::Response, Failure>> + Send + 'static,
    {
        self.add(R::PATH, Credential::Token(self.role), move |call, request| async move {
            let service = service_fn(|it: Request<Streaming<R>>| {
                respond(call.node.clone(), answer(call.clone(), it.into_inner()))
            });
            grpc::<R>().client_streaming(service, request).await
        })
    }

    /// Serves a read of one snapshot.
    pub fn read<R: ReadRequest>(
        &mut self,
        read: fn(&Reader, &R) -> Result<R::Response, Error>,
    ) -> &mut Router {
        self.unary(move |call: Call, mut request: R| async move {
            let reader = call.reader(&mut request).await?;
            let mut response = read(&reader, &request)?;
            R::stamp(&mut response, reader.revision());
            Ok(response)
        })
    }

    /// Serves a list, each page of which is read when the client is ready for it.
    pub fn list<R: ListRequest>(&mut self, list: List<R, R::Item>) -> &mut Router {
        self.stream(move |call: Call, mut request: R| async move {
            let reader = call.reader(&mut request).await?;
            Ok(pages::<R>(blocking::run(|| list(&reader, &request))?, reader.revision()))
        })
    }

    /// Serves a write: one transaction, which happens once however often it is sent.
    pub fn write<R: WriteRequest>(&mut self, write: Write<R, R::Response>) -> &mut Router {
        assert!(self.role >= Role::ReadWrite, "{} writes", R::PATH);
        self.unary(move |call: Call, request: R| async move {
            let is_large = request.encoded_len() > REQUEST_BYTES_INLINE_MAX;
            let running = transact(call, "grpc", request, write);
            if is_large { blocking::run_async(running).boxed().await } else { running.await }
        })
    }

    /// Serves a write that may read whole tables, and that history shows under an interface of its own.
    pub fn long_write<R: WriteRequest>(
        &mut self,
        interface: &'static str,
        write: Write<R, R::Response>,
    ) -> &mut Router {
        self.unary(move |call: Call, request: R| {
            blocking::run_async(transact(call, interface, request, write)).boxed()
        })
    }
}

/// Returns the pages of a list. There is always one.
pub(super) fn pages<R: ListRequest>(items: Listing<R::Item>, revision: u64) -> Messages<R::Response> {
    let mut rest = Some(items);
    let pages = std::iter::from_fn(move || {
        let mut items = rest.take()?;
        let page = blocking::run(|| next_page::<R>(&mut items, revision));
        rest = matches!(page, Ok((_, true))).then_some(items);
        Some(page.map(|(page, _)| page))
    });
    futures::stream::iter(pages).boxed()
}

/// Returns a page, and whether more may follow.
fn next_page<R: ListRequest>(
    items: &mut Listing<R::Item>,
    revision: u64,
) -> Result<(R::Response, bool), Failure> {
    let mut page = R::Response::default();
    <R as ReadRequest>::stamp(&mut page, revision);
    let mut bytes = 0;
    for item in items {
        bytes += R::items(&mut page).push_mut(item?).encoded_len();
        if bytes >= PAGE_BYTES {
            return Ok((page, true));
        }
    }
    Ok((page, false))
}

pub(super) async fn transact<R: WriteRequest>(
    call: Call,
    interface: &str,
    mut request: R,
    write: impl for<'a> Fn(&'a mut Transaction, &'a R) -> BoxFuture<'a, Result<R::Response, Error>>
    + Copy
    + Send
    + 'static,
) -> Result<R::Response, Failure> {
    let actor = call.actor(interface);
    let once = match request.request_id().take() {
        Some(id) if id.dry_run => dolmen_store::Request::dry_run(),
        Some(id) if id.id.is_empty() => return Err(Error::Invalid("request_id has no id".into()).into()),
        Some(id) => {
            let mut content = Vec::with_capacity(R::PATH.len() + request.encoded_len());
            content.extend(R::PATH.as_bytes());
            request.encode(&mut content).expect("a vector has room");
            dolmen_store::Request::new(
                &actor.user,
                &id.id,
                &content,
                Some(id.deadline_ms).filter(|&ms| ms != 0),
            )
        }
        None => dolmen_store::Request::default(),
    };
    let running = call.store()?.transact(&actor, &once, &request, |transaction, request| {
        // A commit whose transaction began on an old state fails if any user has changed since.
        let checked = call.check(&transaction.latest());
        async move {
            checked?;
            Ok::<_, Failure>(write(transaction, request).await?.encode_to_vec().into())
        }
        .boxed()
    });
    let receipt = running.await?;
    let mut response = R::Response::decode(receipt.reply)
        .map_err(|error| dolmen_store::Error::OutcomeUnknown(error.to_string()))?;
    R::stamp(&mut response, receipt.revision);
    Ok(response)
}
