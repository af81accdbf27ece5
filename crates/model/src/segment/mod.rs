//! Segments: the immutable files that hold a datasource's rows, as the metadata store describes them.
//!
//! A payload is read in two ways. [`Segment::parse`] is lenient and quick, for rows that are already stored,
//! whichever Druid wrote them. [`SegmentPayload::check`] is strict, for what a client wants to store: one
//! payload that Druid cannot read can stop it from polling any.

mod id;
mod payload;
mod raw_object;
mod shard;

use std::borrow::{Borrow, Cow};
use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

pub use id::{SegmentId, validate_data_source};
pub use payload::SegmentPayload;
pub use shard::{Bounds, ShardSpec};

use crate::{Error, Interval, Result};

const WHAT: &str = "segment payload";

/// What the timeline and the planner need to know of a segment.
///
/// It takes 72 bytes, plus strings that all segments from one [`SegmentParser`] share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    data_source: Text,
    interval: Interval,
    version: Text,
    shard_spec: ShardSpec,
    size: u64,
    last_compaction_state: Option<Text>,
    indexing_state_fingerprint: Option<Text>,
}

impl Segment {
    /// Reads a stored payload. To hold many segments in memory, use one [`SegmentParser`] for all of them.
    pub fn parse(payload: &[u8]) -> Result<Segment> {
        Segment::parse_with(payload, Text::new)
    }

    /// Returns the id, as the `id` column holds it.
    pub fn id(&self) -> String {
        id::format(self.data_source(), self.interval, self.version(), self.partition())
    }

    /// Returns the name of the datasource.
    pub fn data_source(&self) -> &str {
        &self.data_source.0
    }

    /// Returns the time that the segment covers.
    pub fn interval(&self) -> Interval {
        self.interval
    }

    /// Returns the version. Versions look like times, but compare as text.
    pub fn version(&self) -> &str {
        &self.version.0
    }

    /// Returns the segment's place among those of the same interval and version.
    pub fn shard_spec(&self) -> &ShardSpec {
        &self.shard_spec
    }

    /// Returns the partition number.
    pub fn partition(&self) -> u32 {
        self.shard_spec.partition()
    }

    /// Returns the size of the segment's files in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Returns whether the segment has no rows and exists only to hide older versions.
    pub fn is_tombstone(&self) -> bool {
        self.shard_spec == ShardSpec::Tombstone
    }

    /// Returns, as JSON text, the settings of the compaction that wrote the segment.
    pub fn last_compaction_state(&self) -> Option<&str> {
        self.last_compaction_state.as_ref().map(Borrow::borrow)
    }

    /// Returns the key, in the table of indexing states, of the settings that its compaction was asked for.
    pub fn indexing_state_fingerprint(&self) -> Option<&str> {
        self.indexing_state_fingerprint.as_ref().map(Borrow::borrow)
    }

    /// Returns whether a compaction task wrote the segment.
    pub fn was_compacted(&self) -> bool {
        self.last_compaction_state.is_some() || self.indexing_state_fingerprint.is_some()
    }

    fn parse_with(payload: &[u8], mut text: impl FnMut(&str) -> Text) -> Result<Segment> {
        let fields: Fields = serde_json::from_slice(payload).map_err(|cause| Error::payload(WHAT, cause))?;
        let size = fields.size.unwrap_or(0);
        Ok(Segment {
            data_source: text(&fields.data_source),
            interval: fields.interval.parse()?,
            version: text(&fields.version),
            shard_spec: fields.shard_spec.map_or(Ok(ShardSpec::SOLE), ShardSpec::from_fields)?,
            size: u64::try_from(size)
                .map_err(|_| Error::payload(WHAT, format!("size {size} is negative")))?,
            last_compaction_state: fields.last_compaction_state.map(|state| text(state.get())),
            indexing_state_fingerprint: fields.indexing_state_fingerprint.as_deref().map(text),
        })
    }
}

/// Reads many payloads, and keeps one copy of each distinct name, version and compaction state.
#[derive(Debug, Default)]
pub struct SegmentParser {
    texts: HashSet<Text>,
}

impl SegmentParser {
    /// Reads a stored payload, as [`Segment::parse`] does.
    pub fn parse(&mut self, payload: &[u8]) -> Result<Segment> {
        Segment::parse_with(payload, |text| {
            self.texts.get(text).cloned().unwrap_or_else(|| {
                let shared = Text::new(text);
                self.texts.insert(shared.clone());
                shared
            })
        })
    }
}

/// A shared string behind one pointer, half the size of an `Arc<str>`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Text(Arc<String>);

impl Text {
    fn new(text: &str) -> Text {
        Text(Arc::new(text.to_owned()))
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// The fields that are read. The rest of a payload is skipped without being copied.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a JSON object")]
struct Fields<'a> {
    #[serde(borrow)]
    data_source: Cow<'a, str>,
    #[serde(borrow)]
    interval: Cow<'a, str>,
    #[serde(borrow)]
    version: Cow<'a, str>,
    #[serde(borrow)]
    shard_spec: Option<shard::Fields<'a>>,
    size: Option<i64>,
    #[serde(borrow)]
    last_compaction_state: Option<&'a RawValue>,
    indexing_state_fingerprint: Option<String>,
}
