//! Which jobs are worth running, and which come first.

use dolmen_model::Segment;
use serde::{Deserialize, Serialize};

use crate::SkipReason;

/// Druid's `compactionPolicy`. It orders the jobs of one datasource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", deny_unknown_fields)]
pub enum Policy {
    /// Every job runs, that of the newest data first.
    NewestSegmentFirst {},
    /// Only jobs with many small segments that are not compacted run, the one with the most first.
    MostFragmentedFirst(Fragmentation),
}

impl Default for Policy {
    fn default() -> Policy {
        Policy::NewestSegmentFirst {}
    }
}

/// What a job's uncompacted segments must come to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Fragmentation {
    min_uncompacted_count: u64,
    min_uncompacted_bytes: u64,
    max_average_uncompacted_bytes_per_segment: u64,
    /// Below this share of a job's bytes, only they are rewritten.
    min_uncompacted_bytes_percent_for_full_compaction: u8,
}

impl Default for Fragmentation {
    fn default() -> Fragmentation {
        Fragmentation {
            min_uncompacted_count: 100,
            min_uncompacted_bytes: 10 << 20,
            max_average_uncompacted_bytes_per_segment: 2 << 30,
            min_uncompacted_bytes_percent_for_full_compaction: 0,
        }
    }
}

/// What a policy makes of a job.
#[derive(Default)]
pub(crate) struct Rating {
    pub urgency: u64,
    pub is_minor: bool,
}

pub(crate) fn bytes_of(segments: &[&Segment]) -> u64 {
    segments.iter().map(|segment| segment.size()).fold(0, u64::saturating_add)
}

impl Policy {
    pub(crate) fn rate(&self, uncompacted: &[&Segment], all_bytes: u64) -> Result<Rating, SkipReason> {
        let Policy::MostFragmentedFirst(limits) = self else { return Ok(Rating::default()) };
        let (count, bytes) = (uncompacted.len() as u64, bytes_of(uncompacted));
        let (average, average_max) = (bytes / count, limits.max_average_uncompacted_bytes_per_segment);
        if count < limits.min_uncompacted_count
            || bytes < limits.min_uncompacted_bytes
            || average > average_max
        {
            return Err(SkipReason::NotFragmented { count, bytes });
        }
        let share =
            u128::from(limits.min_uncompacted_bytes_percent_for_full_compaction) * u128::from(all_bytes);
        Ok(Rating {
            urgency: (limits.min_uncompacted_count.saturating_mul(average_max) / average.max(1))
                .saturating_add(count),
            is_minor: 100 * u128::from(bytes) < share,
        })
    }
}
