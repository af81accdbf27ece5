//! How long a node has been out of touch with the majority, and so when its requests are given up.

use std::sync::Weak;
use std::time::Duration;

use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use openraft::metrics::SerdeInstant;
use openraft::type_config::alias::InstantOf;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::pause::LastPause;
use crate::replica::RETRY_PAUSE;
use crate::types::Types;
use crate::{PATIENCE, Replica};

/// Even a node that has long been cut off waits this long, in case the others have only just come back.
const PATIENCE_MIN: Duration = Duration::from_millis(300);

const SILENCE_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// The instants that a silence is measured from.
pub(crate) struct Contact {
    started_at: Instant,
    /// openraft forgets its last contact whenever its vote changes, which is just when that is needed.
    heard_at: Mutex<Option<InstantOf<Types>>>,
    last_pause: Mutex<LastPause>,
}

impl Contact {
    pub fn new() -> Contact {
        Contact {
            started_at: Instant::now(),
            heard_at: Mutex::default(),
            last_pause: Mutex::new(LastPause::new()),
        }
    }
}

impl Replica {
    /// Returns how long ago this node heard from a leader or, if it leads, from a majority.
    pub fn last_contact(&self) -> Option<Duration> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let is_alone = metrics.membership_config.membership().voter_ids().count() == 1;
        let known = match metrics.state.is_leader() {
            true if is_alone => Some(InstantOf::<Types>::now()),
            true => metrics.last_quorum_acked.map(SerdeInstant::into_inner),
            false => metrics.last_leader_contact.map(SerdeInstant::into_inner),
        };
        let mut heard_at = self.contact.heard_at.lock();
        *heard_at = known.max(*heard_at);
        heard_at.map(|instant| instant.elapsed())
    }

    /// Like [`Replica::last_contact`], counting the node's start as one, and leaving out a pause of its own.
    pub fn silence(&self) -> Duration {
        let elapsed = self.last_contact().unwrap_or_else(|| self.contact.started_at.elapsed());
        self.contact.last_pause.lock().leave_out(elapsed)
    }

    /// Returns the time since an instant, leaving out a pause of this process.
    pub fn waited_since(&self, start: Instant) -> Duration {
        self.contact.last_pause.lock().leave_out(start.elapsed())
    }

    /// Like [`tokio::time::timeout`], for a time that a pause of this process does not use up.
    pub(crate) async fn wait_at_most(&self, patience: Duration, work: impl Future) {
        let (start, mut left, mut work) = (Instant::now(), patience, std::pin::pin!(work));
        while !left.is_zero() && tokio::time::timeout(left, &mut work).await.is_err() {
            left = patience.saturating_sub(self.waited_since(start));
        }
    }

    /// Waits until this node has been out of touch with the majority for [`PATIENCE`].
    pub async fn cut_off(&self) {
        tokio::time::sleep(PATIENCE_MIN).await;
        self.silent_too_long().await;
    }

    /// Like [`Replica::cut_off`], but waits no longer than [`PATIENCE`] even if the node stays in touch.
    pub(crate) async fn out_of_patience(&self) {
        tokio::time::sleep(PATIENCE_MIN).await;
        self.wait_at_most(PATIENCE - PATIENCE_MIN, self.silent_too_long()).await;
    }

    async fn silent_too_long(&self) {
        while let Some(left) = PATIENCE.checked_sub(self.silence()) {
            tokio::time::sleep(left.max(RETRY_PAUSE)).await;
        }
    }
}

/// Contacts and pauses are noted when the silence is asked for, so this asks while nobody else does.
pub(crate) async fn watch(replica: Weak<Replica>) {
    while replica.upgrade().map(|replica| replica.silence()).is_some() {
        tokio::time::sleep(SILENCE_CHECK_INTERVAL).await;
    }
}
