//! Finds a *read index*: a log index at or past every write that was acknowledged before a read arrived.
//!
//! The leader's commit index is one, provided that a majority still followed that leader at some
//! moment after the read arrived, for then no later leader can have been elected before it. A round of
//! heartbeats proves this. But a follower that asks has just checked its own vote, and the leader checks its
//! own, so where those two are a majority the round is skipped. For its own reads, the leader of three asks one
//! follower for its vote, as a *witness*. No clock is involved in any case.
//!
//! One request is in flight at a time, and serves all reads that arrived before it was sent.

use std::sync::{Arc, Weak};
use std::time::Duration;

use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{mpsc, oneshot};

use crate::Replica;
use crate::peer::messages::Control;
use crate::replica::RETRY_PAUSE;
use crate::types::{Leadership, NodeId, Raft};

/// Reads that may wait for the next request.
pub(crate) const QUEUE_LENGTH: usize = 4096;

/// After this long without the witness's answer, all followers are asked.
const WITNESS_PATIENCE: Duration = Duration::from_millis(5);

/// Serves reads until the replica is dropped. A read that has waited too long goes away by itself.
pub(crate) async fn run(replica: Weak<Replica>, mut queued: mpsc::Receiver<oneshot::Sender<u64>>) {
    let (mut reads, mut turn) = (Vec::new(), 0);
    while queued.recv_many(&mut reads, QUEUE_LENGTH).await > 0 {
        let Some(replica) = replica.upgrade() else { return };
        while !reads.is_empty() {
            match ask_leader(&replica, &mut turn).await {
                Some(index) => reads.drain(..).for_each(|read| _ = read.send(index)),
                None => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    reads.retain(|read| !read.is_closed());
                }
            }
        }
    }
}

async fn ask_leader(replica: &Arc<Replica>, turn: &mut usize) -> Option<u64> {
    let leadership = replica.leadership()?;
    let asking = async {
        if leadership.node == replica.id() {
            return confirm_own(replica, leadership, turn).await;
        }
        let request = Control::ReadIndex { from: replica.id(), leadership };
        replica.control::<Option<u64>>(leadership.node, request).await.ok()?
    };
    tokio::select! {
        biased;
        index = asking => index,
        () = replica.ended(leadership) => None,
    }
}

/// Finds a read index on the leader. `turn` picks the witness, and moves on from one that is slow.
async fn confirm_own(replica: &Replica, leadership: Leadership, turn: &mut usize) -> Option<u64> {
    let membership = replica.raft.metrics().borrow_watched().membership_config.clone();
    let others = Vec::from_iter(membership.membership().voter_ids().filter(|&id| id != leadership.node));
    if !(1..=2).contains(&others.len()) {
        return confirm_with_heartbeats(&replica.raft, leadership).await;
    }
    let witness = others[*turn % others.len()];
    let asking = async {
        let follows: Option<Leadership> = replica.control(witness, Control::Witness).await.ok()?;
        follows.filter(|&follows| follows == leadership)?;
        read_index_for(&replica.raft, witness, leadership).await
    };
    let asking_all = async {
        tokio::time::sleep(WITNESS_PATIENCE).await;
        confirm_with_heartbeats(&replica.raft, leadership).await
    };
    tokio::select! {
        biased;
        Some(index) = asking => Some(index),
        index = asking_all => index.inspect(|_| *turn += 1),
    }
}

/// Answers a follower, or returns `None` if this node does not hold `leadership`.
pub(crate) async fn read_index_for(raft: &Raft, follower: NodeId, leadership: Leadership) -> Option<u64> {
    if leadership.node != *raft.node_id() {
        return None;
    }
    let shortcut = raft.with_raft_state(move |state| {
        let committed = state.local_committed()?;
        // Until a leader has committed an entry of its own, its commit index may be an old one.
        let is_current = state.server_state.is_leader()
            && Leadership::of(state.vote_ref()) == Some(leadership)
            && Leadership::from_id(committed.committed_leader_id()) == leadership;
        let is_majority =
            state.membership_state.effective().membership().get_joint_config().iter().all(|voters| {
                2 * voters.iter().filter(|&&voter| voter == follower || voter == leadership.node).count()
                    > voters.len()
            });
        (is_current && is_majority).then_some(committed.index)
    });
    match shortcut.await.ok()? {
        Some(index) => Some(index),
        None => confirm_with_heartbeats(raft, leadership).await,
    }
}

pub(crate) async fn confirm_with_heartbeats(raft: &Raft, leadership: Leadership) -> Option<u64> {
    let (read, _) = raft.get_read_log_id(ReadPolicy::ReadIndex).await.ok()?;
    (Leadership::from_id(read.committed_leader_id()) == leadership).then(|| read.index())
}
