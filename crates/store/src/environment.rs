//! What the store takes from the outside world. A test or a simulator can pass its own.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dolmen_raft::Transport;

use crate::Engine;

/// The time of day. It stamps commits and bounds retries; no read or lock depends on it.
pub trait Clock: Send + Sync + 'static {
    /// Returns the milliseconds since 1970.
    fn now_ms(&self) -> i64;

    /// Returns whether the time is sure enough to trim history by.
    fn is_confirmed(&self) -> bool {
        true
    }
}

/// The machine's clock.
pub struct SystemClock;

impl Clock for SystemClock {
    fn now_ms(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }
}

/// How much history is kept.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// A commit is trimmed at this age.
    pub age: Duration,
    /// While history has more bytes than this, a commit is trimmed at the age of a day.
    pub bytes: u64,
}

/// Everything that a store is started with, besides what Raft keeps.
pub struct Environment {
    /// Where rows are kept.
    pub engine: Arc<dyn Engine>,
    /// How other nodes are reached.
    pub transport: Arc<dyn Transport>,
    /// The time of day.
    pub clock: Arc<dyn Clock>,
    /// A random number, new at every start. Ids of transactions and payloads derive from it.
    pub seed: u64,
    /// Raft's tuning.
    pub raft: dolmen_raft::Settings,
    /// How much the change table keeps.
    pub history: Retention,
    /// Where clients reach this node. It is only passed on, in the node's report.
    pub client_address: String,
    /// A transaction that locks or writes, and lasts this long, is logged.
    pub slow: Duration,
}
