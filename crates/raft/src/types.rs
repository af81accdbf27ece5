//! The types that openraft is instantiated with.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use openraft::BasicNode;
use openraft::impls::OneshotResponder;
use openraft::type_config::alias::{EntryOf, LeaderIdOf, LogIdOf, VoteOf};
use serde::{Deserialize, Serialize};

/// A node's number within its cluster. It is never given to another disk.
pub type NodeId = u64;

/// Each node's peer address, as `host:port`.
pub type Members = BTreeMap<NodeId, String>;

/// The largest command that fits one log entry.
pub const COMMAND_BYTES_MAX: usize = 8 << 20;

/// What a log entry asks of the [`Machine`](crate::Machine).
#[derive(Clone, Serialize, Deserialize)]
pub struct Command(pub Bytes);

// Commands hold users' data, secrets included, and openraft logs entries.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a command of {} bytes", self.0.len())
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

openraft::declare_raft_types!(
    /// Dolmen's choice of openraft's type parameters.
    pub Types:
        D = Command,
        R = Bytes,
        Responder<T> = OneshotResponder<Self, T>,
);

pub(crate) type Raft = openraft::Raft<Types, crate::StateMachine>;

/// An entry of the log.
pub type Entry = EntryOf<Types>;

/// Which leader wrote an entry, and at which index.
pub type LogId = LogIdOf<Types>;

/// Whom a node has voted for, or follows.
pub type Vote = VoteOf<Types>;

/// One node's unbroken spell as leader. A later spell compares greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Leadership {
    /// The Raft term.
    pub term: u64,
    /// The node that leads.
    pub node: NodeId,
}

impl Leadership {
    /// Returns the leadership that a vote acknowledges, or `None` if it only backs a candidate.
    pub(crate) fn of(vote: &Vote) -> Option<Leadership> {
        vote.is_committed().then(|| Leadership::from_id(vote.leader_id()))
    }

    pub(crate) fn from_id(id: &LeaderIdOf<Types>) -> Leadership {
        Leadership { term: id.term, node: id.node_id }
    }

    pub(crate) fn id(self) -> LeaderIdOf<Types> {
        *Vote::new_committed(self.term, self.node).leader_id()
    }
}

/// Returns the id of an entry that a cluster has from before its first election.
pub(crate) fn inherited_id(index: u64) -> LogId {
    LogId::new(Leadership { term: 0, node: 0 }.id(), index)
}

pub(crate) fn nodes_of(members: &Members) -> BTreeMap<NodeId, BasicNode> {
    members.iter().map(|(&id, address)| (id, BasicNode::new(address))).collect()
}

/// Returns the command that an entry carries, unless it is one of Raft's own.
pub(crate) fn command_of(entry: &Entry) -> Option<&Bytes> {
    match &entry.payload {
        openraft::EntryPayload::Normal(command) => Some(&command.0),
        _ => None,
    }
}

/// Returns roughly how much memory an entry takes.
pub(crate) fn weight_of(entry: &Entry) -> usize {
    size_of::<Entry>() + command_of(entry).map_or(0, Bytes::len)
}
