//! Druid's metadata operations, as transactions.
//!
//! Each operation is a function of a [`Transaction`](dolmen_store::Transaction) or a
//! [`Reader`](dolmen_store::Reader), and a request from `proto/`. It reads rows, asks `dolmen-model` what
//! they mean, and writes rows exactly as Druid would. It neither commits nor retries: its caller does.
//!
//! There is one copy of the data, in Druid's own layout, which Druid may be writing too. So these
//! functions assume no index, put up with columns that are missing, and guard each range that they
//! decide from.

pub mod audit;
pub mod batches;
pub mod catalog;
pub mod compare;
pub mod config;
mod error;
pub mod import;
pub mod input;
pub mod offsets;
pub mod pending;
pub mod rules;
pub mod segments;
mod source;
pub mod supervisors;
pub mod tables;
pub mod tasks;
pub mod values;

pub use error::{Error, Result};
pub use tables::Listing;
