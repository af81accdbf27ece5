//! A running Raft node, as the layer above sees it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, InitializeError, RaftError};
use openraft::impls::OneshotResponder;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::peer::link::Link;
use crate::peer::listener::Answerer;
use crate::peer::messages::Control;
use crate::peer::network::{self, Factory, Peers};
use crate::proposals::{self, Proposal};
use crate::silence::{self, Contact};
use crate::snapshots::Snapshots;
use crate::types::{COMMAND_BYTES_MAX, Leadership, NodeId, Raft, Vote, nodes_of};
use crate::{
    Checkpoint, Committed, Identity, Lane, Listener, Log, Machine, Refusal, Settings, StateMachine, Storage,
    Transport, barrier, blocking, upkeep,
};

/// How long a request waits for a leader before it fails. An election takes about a seventh of this.
pub const PATIENCE: Duration = Duration::from_secs(3);

/// The pause between attempts to reach a leader.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// Commands that are proposed and not yet applied may weigh this much. Further ones wait.
const PROPOSED_BYTES_MAX: usize = 4 * COMMAND_BYTES_MAX;

/// The layer above, as other nodes call it.
pub trait Application: Send + Sync + 'static {
    /// Answers a [`Replica::call`], or returns `None` if the request makes no sense. The future is
    /// dropped if the connection breaks.
    fn answer(self: Arc<Self>, request: Bytes) -> BoxFuture<'static, Option<Bytes>>;
}

/// Why a command or a call has no reply.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Undelivered {
    /// The command was not appended, because this node does not hold the leadership that it named.
    #[error("this node is not the leader")]
    NotLeader,
    /// The call was not sent.
    #[error("node {node} was not called: {refusal}")]
    Refused {
        /// The node that was to be called.
        node: NodeId,
        /// Why it was not.
        refusal: Refusal,
    },
    /// It may have taken effect, and may still do so.
    #[error("no reply came")]
    Unanswered,
}

/// Why a node cannot serve for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Unavailable {
    /// No leader answered in time.
    #[error("this node cannot reach a majority of the cluster")]
    NoMajority,
    /// The node has entries left to apply.
    #[error("this node is still catching up with the cluster")]
    Behind,
}

/// How far a node has come. Each field but `term` is a log index.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// The Raft term.
    pub term: u64,
    /// The last entry in the log.
    pub appended: u64,
    /// The last entry that is known to be committed.
    pub committed: u64,
    /// The last entry that has been applied.
    pub applied: u64,
    /// The last entry that the newest snapshot covers.
    pub snapshot: u64,
    /// The last entry that has been purged from the log.
    pub purged: u64,
}

/// This node's part in the cluster.
pub struct Replica {
    pub(crate) raft: Raft,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) peers: Arc<Peers>,
    log: Log,
    votes: watch::Receiver<Option<Vote>>,
    pub(crate) applied: watch::Receiver<u64>,
    /// Cancelled once the node is about to stop.
    pub(crate) stopping: CancellationToken,
    /// Cancelled once the leader has told the node to leave.
    pub(crate) dismissed: CancellationToken,
    /// The last leadership whose holder has told this node that it is handing over.
    pub(crate) handed_over: Mutex<Option<Leadership>>,
    reads: mpsc::Sender<oneshot::Sender<u64>>,
    proposals: mpsc::Sender<Proposal>,
    proposed_bytes: Semaphore,
    pub(crate) contact: Contact,
}

impl Replica {
    /// Starts Raft.
    pub async fn start(
        Storage { log, snapshots }: Storage,
        identity: Identity,
        settings: Settings,
        machine: Arc<dyn Machine>,
        transport: Arc<dyn Transport>,
    ) -> io::Result<Arc<Replica>> {
        let machine = blocking::run(|| StateMachine::open(machine, &snapshots))?;
        let (votes, applied, snapshots) = (log.votes(), machine.applied(), machine.snapshots());
        let id = identity.node;
        let peers = Arc::new(Peers::new(identity, transport, settings.addresses.clone()));
        let config = Arc::new(settings.to_config());
        let raft = Raft::new(id, config, Factory(peers.clone()), log.clone(), machine)
            .await
            .map_err(io::Error::other)?;
        let (reads, queued_reads) = mpsc::channel(barrier::QUEUE_LENGTH);
        let (proposals, queued_proposals) = mpsc::channel(proposals::QUEUE_LENGTH);
        tokio::spawn(proposals::run(raft.clone(), applied.clone(), queued_proposals));
        let replica = Arc::new(Replica {
            raft: raft.clone(),
            snapshots,
            peers,
            log: log.clone(),
            votes,
            applied,
            stopping: CancellationToken::new(),
            dismissed: CancellationToken::new(),
            handed_over: Mutex::default(),
            reads,
            proposals,
            proposed_bytes: Semaphore::new(PROPOSED_BYTES_MAX),
            contact: Contact::new(),
        });
        tokio::spawn(barrier::run(Arc::downgrade(&replica), queued_reads));
        tokio::spawn(silence::watch(Arc::downgrade(&replica)));
        tokio::spawn(upkeep::run(raft, log, replica.snapshots.clone(), settings));
        Ok(replica)
    }

    /// Returns what answers other nodes' connections.
    pub fn listener(self: &Arc<Self>, application: Arc<dyn Application>) -> Arc<dyn Listener> {
        Arc::new(Answerer { replica: self.clone(), application })
    }

    /// Starts the cluster's first election, among the members that this node was enrolled with. It
    /// does nothing if the cluster has been started before.
    pub async fn found_cluster(&self) -> io::Result<()> {
        match self.raft.initialize(nodes_of(&self.identity().members)).await {
            Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => Ok(()),
            Err(error) => Err(io::Error::other(error)),
        }
    }

    /// Returns which node of which cluster this is.
    pub fn identity(&self) -> &Identity {
        &self.peers.identity
    }

    /// Returns this node's id.
    pub fn id(&self) -> NodeId {
        self.identity().node
    }

    /// Returns the leadership that this node follows or holds, or `None` during an election.
    ///
    /// It may have ended without this node knowing, so it never authorises a read.
    pub fn leadership(&self) -> Option<Leadership> {
        self.votes.borrow().as_ref().and_then(Leadership::of)
    }

    /// Waits until this node knows of a leader.
    pub async fn next_leadership(&self) -> Leadership {
        self.vote_where(|leadership| leadership).await
    }

    /// Waits until this node learns that a leadership is over.
    pub async fn ended(&self, leadership: Leadership) {
        self.vote_where(|current| (current != Some(leadership)).then_some(())).await;
    }

    /// Returns whether a leadership that is over was handed over. If not, its holder fell silent.
    pub fn was_handed_over(&self, leadership: Leadership) -> bool {
        *self.handed_over.lock() == Some(leadership)
    }

    pub(crate) async fn vote_where<T>(&self, test: impl Fn(Option<Leadership>) -> Option<T>) -> T {
        let mut votes = self.votes.clone();
        loop {
            if let Some(found) = test(votes.borrow_and_update().as_ref().and_then(Leadership::of)) {
                return found;
            }
            if votes.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// Returns the term and the index of the last entry in the log. The node with the highest knows most.
    pub fn last_entry(&self) -> io::Result<(u64, u64)> {
        Ok(self.log.last_id()?.map_or((0, 0), |id| (id.leader_id.term, id.index)))
    }

    /// Returns whether a revision is past all that this node has heard of.
    pub fn has_missed(&self, revision: u64) -> io::Result<bool> {
        // Raft knows of a snapshot before the log does, and at a start the log knows first.
        let known = self.raft.metrics().borrow_watched().last_log_index;
        Ok(revision > self.last_entry()?.1.max(known.unwrap_or(0)))
    }

    /// Waits until this node has applied every write that was acknowledged before the call.
    pub async fn barrier(&self) -> Result<(), Unavailable> {
        let asking = async {
            let (read, index) = oneshot::channel();
            self.reads.send(read).await.ok()?;
            index.await.ok()
        };
        let index = tokio::select! {
            biased;
            Some(index) = asking => index,
            () = self.out_of_patience() => return Err(Unavailable::NoMajority),
        };
        self.wait_applied(index).await
    }

    /// Waits until this node has applied an entry. It fails once apply has made no progress for
    /// [`PATIENCE`], or after three times that in any case.
    pub async fn wait_applied(&self, index: u64) -> Result<(), Unavailable> {
        for _ in 0..3 {
            let before = *self.applied.borrow();
            if before >= index {
                return Ok(());
            }
            let mut applied = self.applied.clone();
            self.wait_at_most(PATIENCE, applied.wait_for(|&applied| applied >= index)).await;
            if *applied.borrow() == before {
                break;
            }
        }
        if *self.applied.borrow() >= index { Ok(()) } else { Err(Unavailable::Behind) }
    }

    /// Returns whether this node holds a leadership and has applied all entries of earlier ones.
    pub async fn confirm(&self, leadership: Leadership) -> bool {
        match barrier::confirm_with_heartbeats(&self.raft, leadership).await {
            Some(index) => self.wait_applied(index).await.is_ok(),
            None => false,
        }
    }

    /// Appends a command if this node holds `leadership`, and returns the machine's reply to it.
    ///
    /// A leader that is cut off never returns, so callers also watch [`Replica::cut_off`].
    pub async fn propose(&self, leadership: Leadership, command: Bytes) -> Result<Bytes, Undelivered> {
        assert!(command.len() <= COMMAND_BYTES_MAX, "a command fits one entry");
        let _room = self.proposed_bytes.acquire_many(command.len() as u32).await;
        let (responder, reply) = OneshotResponder::new_pair();
        let proposal = Proposal { leadership, command, responder };
        self.proposals.send(proposal).await.map_err(|_| Undelivered::NotLeader)?;
        match reply.await {
            Ok(Ok(response)) => Ok(response.data),
            Ok(Err(ClientWriteError::ForwardToLeader(_) | ClientWriteError::PreconditionFailed(_))) => {
                Err(Undelivered::NotLeader)
            }
            _ => Err(Undelivered::Unanswered),
        }
    }

    /// Sends a request to another node's [`Application`].
    pub async fn call(&self, node: NodeId, request: &[u8]) -> Result<Bytes, Undelivered> {
        self.link(node, Lane::Calls)?.call(request).await
    }

    /// Sends one of this crate's own requests to another node.
    pub(crate) async fn control<T: DeserializeOwned>(
        &self,
        node: NodeId,
        request: Control,
    ) -> Result<T, Undelivered> {
        let link = self.link(node, Lane::Control)?;
        network::control(&link, &request).await
    }

    fn link(&self, node: NodeId, lane: Lane) -> Result<Arc<Link>, Undelivered> {
        let membership = self.raft.metrics().borrow_watched().membership_config.clone();
        let address = membership.membership().get_node(&node).map(|member| &member.addr);
        let address = address.or(self.identity().members.get(&node)).ok_or_else(|| Undelivered::Refused {
            node,
            refusal: Refusal::Unreachable("it is not a member".into()),
        })?;
        Ok(self.peers.link(node, address, lane))
    }

    /// Reads the first entries of a range, or returns `None` if they have been purged. Only those that this node has
    /// applied are sure to be committed.
    pub fn entries(&self, range: std::ops::Range<u64>) -> io::Result<Option<Vec<Committed>>> {
        self.log.commands(range)
    }

    /// Returns room beside the state. It is freed when it is dropped, or else at the next start.
    pub fn scratch(&self) -> io::Result<Arc<Checkpoint>> {
        self.snapshots.draft()
    }

    /// Returns how far this node has come.
    pub fn progress(&self) -> Progress {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let index = |id: Option<crate::types::LogId>| id.map_or(0, |id| id.index);
        Progress {
            term: metrics.current_term,
            appended: metrics.last_log_index.unwrap_or(0),
            committed: index(metrics.cluster_committed),
            applied: index(metrics.last_applied),
            snapshot: index(metrics.snapshot),
            purged: index(metrics.purged),
        }
    }

    /// Waits until Raft stops, as it does on any storage error, and returns why.
    pub async fn failure(&self) -> String {
        let mut metrics = self.raft.metrics();
        loop {
            if let Err(fatal) = metrics.borrow_watched().running_state.clone() {
                return fatal.to_string();
            }
            // Metrics change with every write, which is far more often than this needs to look.
            tokio::time::sleep(10 * RETRY_PAUSE).await;
            if metrics.changed().await.is_err() {
                return "the Raft core has ended".into();
            }
        }
    }

    /// Stops Raft.
    pub async fn stop(&self) {
        _ = self.raft.shutdown().await;
    }
}
