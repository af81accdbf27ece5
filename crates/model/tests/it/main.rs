//! Tests of the model through its public API.

mod golden;
mod offsets;
mod pending;
mod rules;
mod segments;
mod support;
mod time;
mod timeline;
