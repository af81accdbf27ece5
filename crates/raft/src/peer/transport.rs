//! The one thing that replication needs of a network, and the handshake that guards it.

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::Identity;
use crate::types::NodeId;

/// The version of everything that nodes say to each other.
const PROTOCOL_VERSION: u32 = 1;

/// One direction of a connection. Frames arrive in order, and the stream ends if the connection breaks.
pub type Frames = BoxStream<'static, Bytes>;

/// What a connection is for. Each lane has its own, so that bulk traffic never delays a heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lane {
    /// Votes, heartbeats, read barriers and changes of members.
    Control,
    /// Log entries.
    Log,
    /// Requests of the layer above.
    Calls,
    /// One snapshot.
    Snapshot,
}

/// What a caller says as it connects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// The caller's protocol version.
    pub version: u32,
    /// The caller's cluster.
    pub cluster: String,
    /// The node that the caller means to reach. An address can lead to another.
    pub to: NodeId,
    /// What the connection is for.
    pub lane: Lane,
}

/// Why a connection was not opened. Nothing was sent over it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Refusal {
    /// The network or the process is down.
    #[error("it cannot be reached: {0}")]
    Unreachable(String),
    /// The node speaks another protocol version.
    #[error("it speaks peer protocol {0}, and this node {PROTOCOL_VERSION}")]
    OtherVersion(u32),
    /// The address leads to a node of another cluster.
    #[error("it belongs to another cluster, {0}")]
    OtherCluster(String),
    /// The address leads to another node of this cluster.
    #[error("its address leads to node {0}")]
    OtherNode(NodeId),
    /// The node is starting, or has no identity.
    #[error("it is starting, or its data directory is empty")]
    NotStarted,
    /// The node has another cluster secret.
    #[error("it has another cluster secret")]
    OtherSecret,
}

impl Hello {
    /// Returns the hello that a node sends to another.
    pub fn new(from: &Identity, to: NodeId, lane: Lane) -> Hello {
        Hello { version: PROTOCOL_VERSION, cluster: from.cluster.clone(), to, lane }
    }

    /// Checks that this hello has reached the node that it was meant for.
    pub fn check(&self, receiver: &Identity) -> Result<(), Refusal> {
        if self.version != PROTOCOL_VERSION {
            Err(Refusal::OtherVersion(PROTOCOL_VERSION))
        } else if self.cluster != receiver.cluster {
            Err(Refusal::OtherCluster(receiver.cluster.clone()))
        } else if self.to != receiver.node {
            Err(Refusal::OtherNode(receiver.node))
        } else {
            Ok(())
        }
    }
}

/// The calling side of a network.
pub trait Transport: Send + Sync + 'static {
    /// Connects, sends `outgoing`, and returns what the other node sends back.
    ///
    /// It must fail, or end the returned stream, in bounded time if the other node stops answering.
    /// Dropping the returned stream closes the connection and drops `outgoing`.
    fn connect(
        &self,
        address: &str,
        hello: Hello,
        outgoing: Frames,
    ) -> BoxFuture<'static, Result<Frames, Refusal>>;
}

/// The answering side, to which a network hands the connections that it accepts.
pub trait Listener: Send + Sync + 'static {
    /// Returns who is listening, to check a [`Hello`] against.
    fn identity(&self) -> &Identity;

    /// Serves a connection for as long as the returned stream is polled.
    fn accept(&self, lane: Lane, incoming: Frames) -> Frames;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(cluster: &str, node: NodeId) -> Identity {
        Identity { cluster: cluster.into(), node, members: Default::default() }
    }

    #[test]
    fn hello_has_golden_bytes() {
        let hello = Hello::new(&identity("c0ffee", 1), 2, Lane::Log);
        assert_eq!(
            serde_json::to_string(&hello).unwrap(),
            r#"{"version":1,"cluster":"c0ffee","to":2,"lane":"log"}"#
        );
    }

    #[test]
    fn hello_is_accepted_only_by_the_node_it_names() {
        let hello = Hello::new(&identity("a", 1), 2, Lane::Control);
        assert_eq!(hello.check(&identity("a", 2)), Ok(()));
        assert_eq!(hello.check(&identity("a", 3)), Err(Refusal::OtherNode(3)));
        assert_eq!(hello.check(&identity("b", 2)), Err(Refusal::OtherCluster("b".into())));
        assert_eq!(Hello { version: 2, ..hello }.check(&identity("a", 2)), Err(Refusal::OtherVersion(1)));
    }
}
