//! Takes snapshots and purges the log.
//!
//! The log is purged up to the snapshot before the newest, so a node that was away for less than one
//! interval between snapshots catches up from the log.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use tokio::time::Instant;

use crate::types::{Raft, Types};
use crate::{Log, Settings};

const CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// A checkpoint pins files that the live state has replaced, so even a quiet node renews it.
const SNAPSHOT_AGE_MAX: Duration = Duration::from_secs(3600);

/// Runs until the Raft core stops.
pub(crate) async fn run(raft: Raft, log: Log, settings: Settings) -> Result<(), Fatal<Types>> {
    let metrics = raft.metrics();
    let indexes = || {
        let metrics = metrics.borrow_watched();
        metrics.running_state.clone()?;
        Ok::<_, Fatal<Types>>((
            metrics.last_applied.map_or(0, |id| id.index),
            metrics.snapshot.map_or(0, |id| id.index),
        ))
    };
    let mut known_snapshot = 0;
    let mut bytes_then = 0;
    let mut taken_at = Instant::now();
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let (applied, snapshot) = indexes()?;
        if snapshot > known_snapshot {
            if known_snapshot > 0 {
                raft.trigger().purge_log(known_snapshot).await?;
            }
            (known_snapshot, bytes_then, taken_at) = (snapshot, log.bytes_appended(), Instant::now());
        }
        let is_due = applied.saturating_sub(snapshot) >= settings.snapshot_entries
            || log.bytes_appended() - bytes_then >= settings.snapshot_bytes
            || taken_at.elapsed() >= SNAPSHOT_AGE_MAX;
        if is_due && applied > snapshot {
            raft.trigger().snapshot().await?;
        }
    }
}
