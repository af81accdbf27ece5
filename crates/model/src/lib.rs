//! Druid's model as pure functions.
//!
//! Nothing here reads a clock, a file or a table. Callers read rows, ask this crate what they mean or what
//! to write, and write it in their own transaction.
//!
//! | Question | Where |
//! |---|---|
//! | What do Druid's tables look like? | [`layout`] |
//! | What time does this mean? | [`Instant`], [`Interval`], [`Period`], [`Granularity`] |
//! | What is in this segment payload, and may it be published? | [`Segment`], [`SegmentPayload`] |
//! | Where are its files? | [`Place`] |
//! | Which segments answer queries? | [`Timeline`] |
//! | Which retention rule applies? | [`rules`] |
//! | May these stream offsets be committed? | [`offsets`] |
//! | Which id does a new segment get? | [`allocation`] |
//! | What else must an append or a replace write? | [`upgrade`] |
//!
//! Druid parses what Dolmen stores, so ids, times and hashes are written exactly as Druid writes them.

pub mod allocation;
mod error;
mod fingerprint;
pub mod layout;
pub mod offsets;
mod pending;
mod place;
pub mod rules;
mod segment;
mod time;
mod timeline;
pub mod upgrade;

pub use error::{Error, Result};
pub use fingerprint::{schema_fingerprint, sha1_hex};
pub use pending::{PendingRow, PendingSegment};
pub use place::Place;
pub use rules::{Rule, Rules};
pub use segment::{
    Bounds, Segment, SegmentId, SegmentParser, SegmentPayload, ShardSpec, validate_data_source,
};
pub use time::{Granularity, Instant, Interval, Period};
pub use timeline::{Conflict, Slice, Timeline, find_conflict};
