//! Tests of the planner through its public API.

mod cascades;
mod convergence;
mod reindexing;
mod specs;
mod states;
mod support;
mod templates;
