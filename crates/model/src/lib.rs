//! Druid's model as pure functions.

pub mod layout;
