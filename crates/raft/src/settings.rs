//! What an operator can tune, and the openraft configuration that follows from it.

use std::time::Duration;

use openraft::{Config, SnapshotPolicy};

use crate::types::Members;

/// Tuning for one node.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The time between heartbeats. An election starts after about eight are missed.
    pub heartbeat: Duration,
    /// A snapshot is taken after this many entries.
    pub snapshot_entries: u64,
    /// A snapshot is taken after this many bytes of commands.
    pub snapshot_bytes: u64,
    /// Peer addresses to use in place of the ones that the cluster has recorded.
    pub addresses: Members,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            heartbeat: Duration::from_millis(50),
            snapshot_entries: 500_000,
            snapshot_bytes: 256 << 20,
            addresses: Members::new(),
        }
    }
}

impl Settings {
    pub(crate) fn to_config(&self) -> Config {
        let heartbeat_ms = self.heartbeat.as_millis() as u64;
        // A follower waits out the leader's lease, which is this long, and then its election timeout.
        let election_timeout_max = 9 * heartbeat_ms / 2;
        Config {
            heartbeat_interval: heartbeat_ms,
            election_timeout_min: 3 * heartbeat_ms,
            election_timeout_max,
            // Without pre-vote, a node that returns from a partition deposes a healthy leader.
            enable_pre_vote: Some(true),
            // With it, a restarted leader campaigns without a pre-vote and can depose its successor.
            enable_leader_restore: Some(false),
            // Lets the others elect when a leader reaches some nodes but no majority.
            quorum_loss_probe_interval: Some(2 * election_timeout_max),
            // A follower whose disk has lost the end of its log is sent that again. Otherwise it would stay behind.
            allow_log_reversion: Some(true),
            // Replication overlaps the leader's own fsync.
            broadcast_submitted_on_append: Some(true),
            // The log reader caps an append by bytes as well.
            max_payload_entries: 1024,
            // `upkeep` takes snapshots and purges by size, which openraft cannot measure.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            ..Config::default()
        }
    }
}
