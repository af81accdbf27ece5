//! The compaction planner.
