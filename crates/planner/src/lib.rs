//! The compaction planner: a pure function from a spec, a datasource's segments and the time to a list of
//! jobs.
//!
//! Planning has four steps, each with its own module:
//!
//! 1. `tiers` cuts time into [`Tier`]s, each a range with a target state that `spec` has read.
//! 2. `candidates` groups the visible segments of a tier by the buckets that a task would write.
//! 3. `state` decides whether a group is in the target state already.
//! 4. `plan` turns each other group into a [`Job`], whose request `task` writes, or says why it must wait.
//!
//! The planner keeps no memory. A job's output records how it was compacted, and so drops out of the next
//! plan.
//!
//! ```
//! use dolmen_model::Segment;
//! use dolmen_planner::{Context, Input, Spec, plan};
//!
//! let spec = Spec::parse(br#"{"type": "compactCascade", "dataSource": "orders", "rules": [
//!     {"period": "PT0S", "template": {"type": "compactInline",
//!         "targetState": {"granularitySpec": {"segmentGranularity": "DAY"}}}}]}"#, &Context::default())?;
//! let segments = [Segment::parse(
//!     br#"{"dataSource": "orders", "interval": "2027-05-03T10/PT1H", "version": "1", "size": 100}"#,
//! )?];
//! let plan = plan(&spec, Input { segments: &segments, ..Input::default() }, "2027-06-17".parse()?);
//! assert_eq!(plan.jobs[0].interval, "2027-05-03/2027-05-04".parse()?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod candidates;
mod deletions;
mod error;
#[cfg(test)]
mod golden;
mod node;
mod outcome;
mod plan;
mod policy;
mod spec;
mod sql;
mod state;
mod target;
mod task;
mod tiers;

pub use error::SpecError;
pub use outcome::{Job, Plan, Reason, SkipReason, Skipped};
pub use plan::{Input, end_of_data, plan, plan_tiers, timeline_of, whole_buckets};
pub use policy::{Fragmentation, Policy};
pub use spec::{Context, Spec, check_template};
pub use target::Engine;
pub use task::{is_query, name_task, slots_of};
pub use tiers::{Tier, moved_between};
