//! What every spec comes down to: ranges of time, each with a state that its segments should be in.

use std::sync::Arc;

use dolmen_model::{Granularity, Interval};
use serde_json::Value;

use crate::state::State;

/// A range of time with one target state. The tiers of a plan never overlap.
#[derive(Clone, Debug)]
pub struct Tier {
    /// The time that the tier covers. It is empty if the neighbouring tiers meet.
    pub range: Interval,
    pub(crate) target: Arc<Target>,
}

impl Tier {
    /// Returns the segment granularity that the tier aims for. Without one, segments keep their intervals.
    pub fn granularity(&self) -> Option<&Granularity> {
        self.target.granularity()
    }
}

/// The state that segments should be in, and how to get them there.
#[derive(Debug)]
pub(crate) struct Target {
    /// The state as the spec has it. Tasks pass it on to Druid unchanged.
    pub json: Value,
    /// The state in the form that can be compared.
    pub state: State,
    /// The most that one job may read. A larger one is skipped, not split.
    pub input_bytes_max: u64,
    /// The priority of the task's locks.
    pub priority: u32,
}

impl Target {
    /// Returns a target with Druid's default limit, and its default priority, which yields to ingestion.
    pub fn new(json: Value, state: State) -> Target {
        Target { json, state, input_bytes_max: 100_000_000_000_000, priority: 25 }
    }

    pub fn granularity(&self) -> Option<&Granularity> {
        self.state.segment_granularity.as_ref()
    }
}
