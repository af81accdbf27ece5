//! Tests of the planner through its public API.

mod cascades;
mod convergence;
mod specs;
mod states;
mod support;
