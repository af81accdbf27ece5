//! What planning returns.

use std::fmt;

use dolmen_model::{Conflict, Instant, Interval, Segment};
use serde_json::Value;

use crate::{SpecError, Tier};

/// What a spec asks to be done at one moment. It borrows the segments that it was made from.
#[derive(Clone, Debug, Default)]
pub struct Plan<'a> {
    /// The tiers, newest first. There are none if they cannot be laid out; `skipped` then says
    /// why.
    pub tiers: Vec<Tier>,
    /// The jobs, in the policy's order. Where segments cross bucket boundaries, jobs can overlap or even have the same
    /// interval. Those must not run at the same time, and the first may leave the others nothing to do.
    pub jobs: Vec<Job<'a>>,
    /// What gets no job although it may need one, newest first.
    pub skipped: Vec<Skipped>,
    /// What is in its target state.
    pub done: Vec<Interval>,
}

/// One compaction task to run.
#[derive(Clone, Debug)]
pub struct Job<'a> {
    /// The time that the task rewrites. It lies wholly within the job's tier.
    pub interval: Interval,
    /// The time in which its segments were found.
    pub span: Interval,
    /// The index of its tier in [`Plan::tiers`].
    pub tier: usize,
    /// The segments that called for the job. The task reads whatever is visible in its interval when it runs.
    pub segments: Vec<&'a Segment>,
    /// The total size of `segments`.
    pub bytes: u64,
    /// Why they are not in the target state.
    pub reason: Reason,
    /// The task or the query as Druid takes it, without an id. [`name_task`](crate::name_task) adds one.
    pub task: Value,
    /// What the task may throw away for good, such as `deletes rows`.
    pub destroys: Vec<&'static str>,
    /// Whether its filter leaves out deletions that the segments have had. Rows that arrive before the task
    /// has its lock would miss those.
    pub is_pruned: bool,
    /// How many of Druid's task slots it takes.
    pub slots: u32,
    /// A job with more of this comes first. Of two with the same, the newer does.
    pub urgency: u64,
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
    /// Rows arrived while a job ran, and may have missed a deletion.
    LateRows,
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
            Reason::LateRows => write!(f, "rows that arrived during the last job may have missed a deletion"),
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
        /// The rule's name.
        rule: String,
        /// Where its range would start.
        start: Instant,
        /// Where it would end.
        end: Instant,
    },
    /// The rules contradict each other at this time.
    Invalid(SpecError),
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
    /// The job overlaps one of the spec's `skipIntervals`.
    Excluded {
        /// That interval.
        by: Interval,
    },
    /// The policy wants more, or smaller, segments.
    NotFragmented {
        /// How many are not compacted.
        count: u64,
        /// Their total size.
        bytes: u64,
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
                "the range of {rule} would start at {start} and end at {end}; no rule gets jobs until that \
                 changes, and periods that are further apart prevent it"
            ),
            SkipReason::Invalid(cause) => write!(f, "{cause}"),
            SkipReason::Excluded { by } => write!(f, "it overlaps {by}, which is in skipIntervals"),
            SkipReason::NotFragmented { count, bytes } => {
                write!(
                    f,
                    "its {count} uncompacted segments of {bytes} bytes are not fragmented enough for the policy"
                )
            }
            SkipReason::Unbounded { segment } => write!(f, "a segment has the unbounded interval {segment}"),
            SkipReason::Unbucketable(cause) => write!(f, "{cause}"),
            SkipReason::CrossesTier { job } => {
                write!(f, "its job would cover {job}, which reaches beyond its tier")
            }
            SkipReason::HeldBack { by } => write!(f, "it overlaps {by}, where a segment cannot be read"),
            SkipReason::Conflict(conflict) => write!(f, "{conflict}"),
            SkipReason::TooLarge { bytes, limit } => {
                write!(f, "its {bytes} bytes exceed the limit of {limit} for one job")
            }
        }
    }
}

impl From<dolmen_model::Error> for SkipReason {
    fn from(cause: dolmen_model::Error) -> SkipReason {
        SkipReason::Unbucketable(cause)
    }
}
