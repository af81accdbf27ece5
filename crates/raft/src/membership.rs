//! Changes who is in the cluster, and who leads it, one safe step at a time.
//!
//! The leader takes each step, and first asks the nodes that the cluster would then depend on whether they keep up.
//! A step changes at most one voter, so it is one log entry and never leaves a joint configuration. Taking a step
//! again does nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::Precondition;
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{BasicNode, ChangeMembers, Instant as _};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use crate::peer::messages::Control;
use crate::replica::RETRY_PAUSE;
use crate::types::{Leadership, Members, NodeId, Types};
use crate::{PATIENCE, Replica, Unavailable};

/// A node keeps up if it applies all that is committed within this time.
const KEEP_UP_TIMEOUT: Duration = Duration::from_secs(1);

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a leader waits for its successor.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(1);

/// One change to the cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// Makes a learner of a node whose id has never been used.
    Admit {
        /// Its id.
        node: NodeId,
        /// Its peer address.
        address: String,
    },
    /// Gives a learner a vote.
    Promote(NodeId),
    /// Takes a node's vote, tells it to leave and, once it has, forgets it.
    Remove(NodeId),
    /// Makes a voter the leader.
    Lead(NodeId),
}

/// Why a step is not done.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Obstacle {
    /// The id is not a member's.
    #[error("node {0} is not a member")]
    NotMember(NodeId),
    /// A member has the address.
    #[error("node {0} has that address; replace or remove it")]
    AddressTaken(NodeId),
    /// The step needs a voter.
    #[error("node {0} is a learner, so it cannot lead")]
    Learner(NodeId),
    /// The step needs the node to be up.
    #[error("node {0} does not answer the leader, or is stopping; check its log and its peer port")]
    Silent(NodeId),
    /// A cluster needs a voter.
    #[error("node {0} is the last voter")]
    LastVoter(NodeId),
    /// The cluster would stop.
    #[error("that would leave {voters} voters of which {fit} keep up, and that is no majority")]
    LosesMajority {
        /// How many voters there would be.
        voters: usize,
        /// How many of them answer and keep up.
        fit: usize,
    },
    /// The node has entries left to apply. This passes.
    #[error("node {node} is at revision {applied} of {committed}")]
    Behind {
        /// The node.
        node: NodeId,
        /// How far it has come.
        applied: u64,
        /// How far it must come.
        committed: u64,
    },
    /// The node has lost its vote, and is stopping. This passes.
    #[error("node {0} is letting its sessions finish")]
    Leaving(NodeId),
    /// The leader or the members changed meanwhile. This passes.
    #[error("the leader or the members are changing")]
    Unsettled,
    /// No leader answers.
    #[error(transparent)]
    Unavailable(Unavailable),
}

impl Replica {
    /// Returns the cluster's nodes, and where this node looks for them.
    pub fn members(&self) -> Members {
        let membership = self.raft.metrics().borrow_watched().membership_config.clone();
        let nodes = membership.membership().nodes();
        nodes.map(|(&id, node)| (id, self.peers.address(id, &node.addr).to_owned())).collect()
    }

    /// Returns the members that are known to be committed, at the addresses that the cluster has recorded, and a
    /// revision that they are at least as new as.
    pub fn recorded_members(&self) -> (u64, Members) {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let nodes = metrics.committed_membership_config.membership().nodes();
        (
            metrics.last_applied.map_or(0, |id| id.index),
            nodes.map(|(&id, node)| (id, node.addr.clone())).collect(),
        )
    }

    /// Returns the members that vote. The others are learners.
    pub fn voters(&self) -> BTreeSet<NodeId> {
        self.raft.metrics().borrow_watched().membership_config.voter_ids().collect()
    }

    /// Has the leader take a step.
    pub async fn take_step(&self, step: Step) -> Result<(), Obstacle> {
        let asking = async {
            let start = Instant::now();
            loop {
                let leadership = self.next_leadership().await;
                let taken = tokio::select! {
                    biased;
                    taken = self.ask_to_step(leadership, step.clone()) => taken,
                    () = self.ended(leadership) => Err(Obstacle::Unsettled),
                };
                if taken != Err(Obstacle::Unsettled) || start.elapsed() > PATIENCE {
                    return taken;
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        tokio::select! {
            taken = asking => taken,
            () = self.cut_off() => Err(Obstacle::Unavailable(Unavailable::NoMajority)),
        }
    }

    async fn ask_to_step(&self, leadership: Leadership, step: Step) -> Result<(), Obstacle> {
        if leadership.node == self.id() {
            return self.step_as_leader(leadership, step).await;
        }
        self.control(leadership.node, Control::Step(leadership, step))
            .await
            .unwrap_or(Err(Obstacle::Unsettled))
    }

    pub(crate) async fn step_as_leader(&self, leadership: Leadership, step: Step) -> Result<(), Obstacle> {
        let is_leader = self.confirm(leadership).await;
        let metrics = self.raft.metrics().borrow_watched().clone();
        let before = metrics.membership_config.as_ref();
        if !is_leader || before.log_id() != metrics.committed_membership_config.log_id() {
            return Err(Obstacle::Unsettled);
        }
        let (members, mut voters) = (self.members(), BTreeSet::from_iter(before.voter_ids()));
        match step {
            Step::Admit { node, .. } if members.contains_key(&node) => Ok(()),
            Step::Admit { node, address } => {
                if let Some((&other, _)) = members.iter().find(|(_, taken)| **taken == address) {
                    return Err(Obstacle::AddressTaken(other));
                }
                self.change(before, ChangeMembers::AddNodes([(node, BasicNode::new(address))].into())).await
            }
            Step::Remove(node) if !members.contains_key(&node) => Ok(()),
            Step::Promote(node) | Step::Lead(node) if !members.contains_key(&node) => {
                Err(Obstacle::NotMember(node))
            }
            Step::Promote(node) if voters.contains(&node) => Ok(()),
            Step::Promote(node) => {
                self.check_keeps_up(node).await?;
                voters.insert(node);
                self.fit_majority(&voters).await?;
                self.change(before, ChangeMembers::AddVoterIds([node].into())).await
            }
            Step::Remove(node) if !voters.contains(&node) => {
                if self.ask::<()>(node, Control::Leave).await.is_some() {
                    return Err(Obstacle::Leaving(node));
                }
                self.change(before, ChangeMembers::RemoveNodes([node].into())).await
            }
            Step::Remove(node) if voters.len() == 1 => Err(Obstacle::LastVoter(node)),
            Step::Remove(node) => {
                voters.remove(&node);
                let fit = self.fit_majority(&voters).await?;
                if node == self.id() {
                    self.pass_lead(leadership, fit[0]).await;
                } else {
                    self.change(before, ChangeMembers::RemoveVoters([node].into())).await?;
                }
                // The rest of the step starts from the new leader or the new members.
                Err(Obstacle::Unsettled)
            }
            Step::Lead(node) if node == self.id() => Ok(()),
            Step::Lead(node) if !voters.contains(&node) => Err(Obstacle::Learner(node)),
            Step::Lead(node) => {
                self.check_keeps_up(node).await?;
                self.pass_lead(leadership, node).await;
                Err(Obstacle::Unsettled)
            }
        }
    }

    /// Commits a change, unless the members are no longer those that it was decided from. A voter that is
    /// removed stays as a learner.
    async fn change(
        &self,
        before: &StoredMembershipOf<Types>,
        change: ChangeMembers<NodeId, BasicNode>,
    ) -> Result<(), Obstacle> {
        tracing::info!(?change, "changing the members");
        let unchanged = Precondition::LastMembershipLogId { last_membership_log_id: *before.log_id() };
        let changed = self.raft.change_membership_if(change, true, [unchanged]).await;
        changed.map(drop).map_err(|_| Obstacle::Unsettled)
    }

    /// Returns those of the voters that keep up, if they are a majority.
    async fn fit_majority(&self, voters: &BTreeSet<NodeId>) -> Result<Vec<NodeId>, Obstacle> {
        let checks = join_all(voters.iter().map(|&voter| self.check_keeps_up(voter))).await;
        let fit =
            Vec::from_iter(voters.iter().zip(checks).filter_map(|(&id, check)| check.ok().and(Some(id))));
        if 2 * fit.len() <= voters.len() {
            return Err(Obstacle::LosesMajority { voters: voters.len(), fit: fit.len() });
        }
        Ok(fit)
    }

    async fn check_keeps_up(&self, node: NodeId) -> Result<(), Obstacle> {
        if node == self.id() {
            return Ok(());
        }
        let committed = self.progress().committed;
        match self.ask::<Option<u64>>(node, Control::Reach(committed)).await.flatten() {
            None => Err(Obstacle::Silent(node)),
            Some(applied) if applied < committed => Err(Obstacle::Behind { node, applied, committed }),
            Some(_) => Ok(()),
        }
    }

    /// Answers [`Control::Reach`].
    pub(crate) async fn reach(&self, index: u64) -> Option<u64> {
        _ = timeout(KEEP_UP_TIMEOUT, self.wait_applied(index)).await;
        (!self.stopping.is_cancelled() && !self.dismissed.is_cancelled()).then(|| *self.applied.borrow())
    }

    async fn ask<T: DeserializeOwned>(&self, node: NodeId, request: Control) -> Option<T> {
        timeout(ANSWER_TIMEOUT, self.control::<T>(node, request)).await.ok()?.ok()
    }

    /// Has this node leave the cluster, in which it no longer has a vote.
    pub fn dismiss(&self) {
        self.dismissed.cancel();
    }

    /// Waits until this node is to leave.
    pub async fn dismissed(&self) {
        self.dismissed.cancelled().await;
    }

    /// Prepares for a stop. If this node leads, it hands over to the live voter with the longest log.
    pub async fn hand_over(&self) {
        // The node must not win an election, or be given the lead, in the meantime.
        self.raft.runtime_config().elect(false);
        self.stopping.cancel();
        if let Some((leadership, successor)) = self.leadership().zip(self.successor()) {
            self.pass_lead(leadership, successor).await;
        }
    }

    async fn pass_lead(&self, leadership: Leadership, successor: NodeId) {
        tracing::info!(successor, "handing over leadership");
        if self.raft.trigger().transfer_leader(successor).await.is_ok() {
            let succeeded = self.vote_where(|current| current.filter(|&current| current != leadership));
            _ = timeout(HAND_OVER_TIMEOUT, succeeded).await;
        }
    }

    fn successor(&self) -> Option<NodeId> {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let (matched, heard) = metrics.replication.zip(metrics.heartbeat)?;
        let lease = Duration::from_millis(self.raft.config().election_timeout_max);
        let is_live =
            |voter: &NodeId| heard.get(voter).copied().flatten().is_some_and(|at| at.elapsed() < lease);
        let others = metrics.membership_config.voter_ids().filter(|&voter| voter != self.id());
        others.filter(is_live).max_by_key(|voter| (matched.get(voter).copied(), heard.get(voter).copied()))
    }
}
