//! Hands commands to Raft in batches.
//!
//! A round of replication costs every node several thread switches and an fsync, however few entries it
//! carries. So commands that arrive during a round wait for its end, and share the next. A lone writer
//! never waits.

use std::time::Duration;

use bytes::Bytes;
use openraft::impls::OneshotResponder;
use tokio::sync::{mpsc, watch};

use crate::types::{Command, Leadership, Raft, Types};

/// Commands that may wait for the next round.
pub(crate) const QUEUE_LENGTH: usize = 4096;

/// A round that takes longer than this is waiting for a slow disk or network, and the next overlaps it.
const ROUND_WAIT_MAX: Duration = Duration::from_millis(2);

pub(crate) struct Proposal {
    pub leadership: Leadership,
    pub command: Bytes,
    pub responder: OneshotResponder<Types, openraft::raft::ClientWriteResult<Types>>,
}

/// Runs until the replica is dropped.
pub(crate) async fn run(raft: Raft, mut applied: watch::Receiver<u64>, mut queued: mpsc::Receiver<Proposal>) {
    let mut batch = Vec::new();
    while queued.recv_many(&mut batch, QUEUE_LENGTH).await > 0 {
        applied.mark_unchanged();
        for Proposal { leadership, command, responder } in batch.drain(..) {
            // If Raft has stopped, the responder is dropped, which its caller sees.
            _ = raft.write(Command(command)).with_leader(leadership.id()).responder(responder).await;
        }
        _ = tokio::time::timeout(ROUND_WAIT_MAX, applied.changed()).await;
    }
}
