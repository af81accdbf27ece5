//! The compaction supervisor.
//!
//! Specs and jobs are rows of two tables of Dolmen's own. The leader alone plans ([`run`]), and keeps
//! nothing that matters in memory: each round makes the stored jobs equal to the plan. A job's key is
//! its datasource and interval, so a new leader finds the same jobs, and leaves them and their ids alone.
//!
//! Nothing here runs a job.

mod jobs;
mod rounds;
mod specs;
mod tables;

pub use jobs::{describe, list_jobs};
pub use rounds::run;
pub use specs::{PLANNING, list, submit, terminate};
