//! What planning returns.

use std::fmt;

use dolmen_model::{Conflict, Instant, Interval, Segment};
use serde_json::Value;

use crate::Tier;

/// What a spec asks to be done at one moment. It borrows the segments that it was made from.
#[derive(Clone, Debug, Default)]
pub struct Plan<'a> {
    /// A tier for each rule, newest first. There are none if they cannot be laid out; `skipped` then says
    /// why.
    pub tiers: Vec<Tier>,
    /// The jobs, newest first. Where segments cross bucket boundaries, jobs can overlap or even have the same
    /// interval. Those must not run at the same time, and the first may leave the others nothing to do.
    pub jobs: Vec<Job<'a>>,
    /// What gets no job although it may need one, newest first.
    pub skipped: Vec<Skipped>,
}

/// One compaction task to run.
#[derive(Clone, Debug)]
pub struct Job<'a> {
    /// The time that the task rewrites. It lies wholly within the job's tier.
    pub interval: Interval,
    /// The index of that tier in [`Plan::tiers`].
    pub tier: usize,
    /// The segments that called for the job. The task reads whatever is visible in its interval when it runs.
    pub segments: Vec<&'a Segment>,
    /// The total size of `segments`.
    pub bytes: u64,
    /// Why they are not in the target state.
    pub reason: Reason,
    /// The `compact` task as Druid's Overlord takes it, without an id. [`task_with_id`](crate::task_with_id)
    /// adds one.
    pub task: Value,
}

impl Job<'_> {
    /// Returns the ids of the job's segments, sorted.
    pub fn segment_ids(&self) -> Vec<String> {
        let mut ids: Vec<String> = self.segments.iter().map(|segment| segment.id()).collect();
        ids.sort_unstable();
        ids
    }
}

/// Why segments need compaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// A segment has never been compacted.
    NeverCompacted,
    /// A segment names a fingerprint whose state is not known, or has a state that cannot be read.
    UnknownState,
    /// A segment was compacted with other settings.
    Mismatch {
        /// The first setting that differs, such as `partitionsSpec`.
        field: &'static str,
        /// What the target has.
        required: String,
        /// What the segment has.
        current: String,
    },
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::NeverCompacted => write!(f, "not compacted yet"),
            Reason::UnknownState => write!(f, "compacted to a state that is not known"),
            Reason::Mismatch { field, required, current } => {
                write!(f, "'{field}' mismatch: required[{required}], current[{current}]")
            }
        }
    }
}

/// An interval that gets no job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    /// The interval.
    pub interval: Interval,
    /// Why it gets none.
    pub reason: SkipReason,
}

/// Why an interval gets no job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SkipReason {
    /// The supervisor is suspended.
    Suspended,
    /// A rule's range would end before it starts, so no rule gets jobs.
    Inverted {
        /// The index of the rule.
        rule: usize,
        /// How far back the rule reaches.
        start: Instant,
        /// How far back the rule before it reaches.
        end: Instant,
    },
    /// A visible segment reaches to an end of eternity.
    Unbounded {
        /// That segment's interval.
        segment: Interval,
    },
    /// The granularity's buckets cannot be worked out.
    Unbucketable(dolmen_model::Error),
    /// The job would rewrite data of another tier.
    CrossesTier {
        /// The interval that the job would need.
        job: Interval,
    },
    /// The job overlaps an interval that the caller holds back.
    HeldBack {
        /// That interval.
        by: Interval,
    },
    /// The job overlaps segments that no version orders.
    Conflict(Conflict),
    /// The job would read too much.
    TooLarge {
        /// The total size of its segments.
        bytes: u64,
        /// The limit.
        limit: u64,
    },
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            SkipReason::Suspended => write!(f, "the supervisor is suspended"),
            SkipReason::Inverted { rule, start, end } => write!(
                f,
                "rules[{rule}] reaches back to {start}, but the rule before it already reaches {end}; \
                 no rule gets jobs until that changes, and a longer period for rules[{rule}] prevents it"
            ),
            SkipReason::Unbounded { segment } => write!(f, "a segment has the unbounded interval {segment}"),
            SkipReason::Unbucketable(cause) => write!(f, "{cause}"),
            SkipReason::CrossesTier { job } => {
                write!(f, "its job would cover {job}, which reaches into another tier")
            }
            SkipReason::HeldBack { by } => write!(f, "it overlaps {by}, which is held back"),
            SkipReason::Conflict(conflict) => write!(f, "{conflict}"),
            SkipReason::TooLarge { bytes, limit } => {
                write!(f, "its {bytes} bytes exceed the limit of {limit} for one job")
            }
        }
    }
}
