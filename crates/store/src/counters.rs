//! What a node's transactions have come to since it started.

use std::sync::atomic::AtomicU64;

use prometheus::{Histogram, HistogramOpts};

/// Counts and times of one node's transactions.
pub struct Counters {
    /// Commits that took effect.
    pub commits: AtomicU64,
    /// Commits that were refused. The attempt of a function that is then run again with locks is not one.
    pub failed_commits: AtomicU64,
    /// Commits whose outcome is unknown.
    pub unknown_commits: AtomicU64,
    /// Transactions that ended in a deadlock.
    pub deadlocks: AtomicU64,
    /// Transactions that were logged as slow.
    pub slow_transactions: AtomicU64,
    /// How long commits took.
    pub commit_seconds: Histogram,
}

impl Default for Counters {
    fn default() -> Counters {
        let bounds = vec![0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];
        let options = HistogramOpts::new("commit_seconds", "How long commits through this node took.");
        let [commits, failed_commits, unknown_commits, deadlocks, slow_transactions] = Default::default();
        let commit_seconds = Histogram::with_opts(options.buckets(bounds)).expect("the bounds ascend");
        Counters { commits, failed_commits, unknown_commits, deadlocks, slow_transactions, commit_seconds }
    }
}
