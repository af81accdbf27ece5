//! The calling side of Raft's own traffic.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::Instant;

use super::link::Link;
use super::messages::{AppendReply, Control};
use super::transport::{Frames, Hello, Lane, Refusal, Transport};
use super::{notices, snapshot};
use crate::snapshots::Checkpoint;
use crate::types::{Members, NodeId, Types, Vote};
use crate::{Identity, Undelivered, codec};

/// The pause before replication tries again to reach a node.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

/// The connections from this node to the others.
pub(crate) struct Peers {
    pub identity: Identity,
    transport: Arc<dyn Transport>,
    overrides: Members,
    links: Mutex<HashMap<(NodeId, Lane), Arc<Link>>>,
    last_reads: Mutex<HashMap<NodeId, watch::Sender<Option<Instant>>>>,
}

impl Peers {
    pub fn new(identity: Identity, transport: Arc<dyn Transport>, overrides: Members) -> Peers {
        Peers { identity, transport, overrides, links: Mutex::default(), last_reads: Mutex::default() }
    }

    /// Records that a follower has asked for a read index.
    pub fn note_read(&self, follower: NodeId) {
        self.last_reads.lock().entry(follower).or_default().send_replace(Some(Instant::now()));
    }

    /// Returns where to find a node whose address the cluster has recorded as `recorded`.
    pub fn address<'a>(&'a self, node: NodeId, recorded: &'a str) -> &'a str {
        self.overrides.get(&node).map_or(recorded, String::as_str)
    }

    pub fn link(&self, node: NodeId, recorded: &str, lane: Lane) -> Arc<Link> {
        let address = self.address(node, recorded);
        let mut links = self.links.lock();
        if let Some(link) = links.get(&(node, lane)).filter(|link| link.address() == address) {
            return link.clone();
        }
        let hello = Hello::new(&self.identity, node, lane);
        let link = Arc::new(Link::new(self.transport.clone(), address.into(), hello));
        links.insert((node, lane), link.clone());
        link
    }
}

/// Sends a request over a control link.
pub(crate) async fn control<T: DeserializeOwned>(link: &Link, request: &Control) -> Result<T, Undelivered> {
    codec::decode(&link.call(&codec::encode(request)).await?).map_err(|_| Undelivered::Unanswered)
}

pub(crate) struct Factory(pub Arc<Peers>);

impl RaftNetworkFactory<Types> for Factory {
    type Network = Network;

    async fn new_client(&mut self, target: NodeId, node: &BasicNode) -> Network {
        let control = self.0.link(target, &node.addr, Lane::Control);
        Network { peers: self.0.clone(), target, control, is_for_heartbeats: false }
    }

    async fn new_heartbeat_client(&mut self, target: NodeId, node: &BasicNode) -> Network {
        Network { is_for_heartbeats: true, ..self.new_client(target, node).await }
    }
}

/// openraft's way to one node. Its time limits are ignored, since a reply waits for an fsync that may
/// be slow. The transport ends a connection to a node that is really gone.
pub(crate) struct Network {
    peers: Arc<Peers>,
    target: NodeId,
    control: Arc<Link>,
    is_for_heartbeats: bool,
}

type RpcResult<T> = Result<T, RPCError<Types>>;

fn unreachable(error: impl std::error::Error + 'static) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl Network {
    async fn ask<T: DeserializeOwned>(&self, request: Control) -> RpcResult<T> {
        Ok(control(&self.control, &request).await.map_err(unreachable)?)
    }

    fn connect(&self, lane: Lane, outgoing: Frames) -> BoxFuture<'static, Result<Frames, Refusal>> {
        let hello = Hello::new(&self.peers.identity, self.target, lane);
        self.peers.transport.connect(self.control.address(), hello, outgoing)
    }

    /// Sends requests without waiting for the replies to earlier ones.
    async fn pipeline(
        &self,
        requests: impl Stream<Item = AppendEntriesRequest<Types>> + Send + 'static,
    ) -> RpcResult<BoxStream<'static, RpcResult<AppendResult<Types>>>> {
        let last_read = self.peers.last_reads.lock().entry(self.target).or_default().subscribe();
        let outgoing =
            notices::hold(requests.boxed(), last_read).map(|request| codec::encode(&request)).boxed();
        let replies = self.connect(Lane::Log, outgoing).await.map_err(unreachable)?;
        // The other node ends its replies with `None`. An end without it is a broken connection.
        Ok(stream::unfold(Some(replies), |replies| async move {
            let mut replies = replies?;
            match replies.next().await.map(|reply| codec::decode::<Option<AppendReply>>(&reply)) {
                Some(Ok(reply)) => Some((Ok(reply?.into_result()), Some(replies))),
                _ => Some((Err(unreachable(Undelivered::Unanswered).into()), None)),
            }
        })
        .boxed())
    }
}

impl RaftNetworkV2<Types> for Network {
    type SnapshotData = Arc<Checkpoint>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<AppendResult<Types>> {
        self.ask(Control::Heartbeat(request)).await.map(AppendReply::into_result)
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        if self.is_for_heartbeats {
            return openraft::network::stream_append_sequential(self, requests, option);
        }
        async move { Ok(self.pipeline(requests).await?.boxed()) }.boxed()
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        self.ask(Control::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.ask(Control::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        self.ask(Control::TransferLeader(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Arc<Checkpoint>>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let sending = snapshot::send(vote, snapshot, |outgoing| self.connect(Lane::Snapshot, outgoing));
        tokio::select! {
            closed = cancel => Err(closed.into()),
            reply = sending => Ok(reply.map_err(unreachable)?),
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(RECONNECT_PAUSE)))
    }
}
