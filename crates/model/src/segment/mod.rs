//! Segments: the immutable files that hold a datasource's rows, as the metadata store describes them.
//!
//! A payload is read in two ways. [`Segment::parse`] is lenient and quick, for rows that are already stored,
//! whichever Druid wrote them. [`SegmentPayload::check`] is strict, for what a client wants to store: one
//! payload that Druid cannot read can stop it from polling any.

mod id;
mod load_spec;
mod payload;
mod raw_object;
mod shard;

use std::borrow::{Borrow, Cow};
use std::collections::HashSet;
use std::hash::Hash;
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
/// It takes 48 bytes, plus strings that all segments from one [`SegmentParser`] share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    origin: Arc<Origin>,
    interval: Interval,
    shard_spec: ShardSpec,
    size: u64,
}

/// What the segments that one task writes have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Origin {
    data_source: Text,
    version: Text,
    last_compaction_state: Option<Text>,
    indexing_state_fingerprint: Option<Text>,
}

impl Segment {
    /// Reads a stored payload. To hold many segments in memory, use one [`SegmentParser`] for all of them.
    pub fn parse(payload: &[u8]) -> Result<Segment> {
        SegmentParser::default().parse(payload)
    }

    /// Returns the id, as the `id` column holds it.
    pub fn id(&self) -> String {
        id::format(self.data_source(), self.interval, self.version(), self.partition())
    }

    /// Returns the name of the datasource.
    pub fn data_source(&self) -> &str {
        &self.origin.data_source.0
    }

    /// Returns the time that the segment covers.
    pub fn interval(&self) -> Interval {
        self.interval
    }

    /// Returns the version. Versions look like times, but compare as text.
    pub fn version(&self) -> &str {
        &self.origin.version.0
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
        self.origin.last_compaction_state.as_ref().map(Borrow::borrow)
    }

    /// Returns the key, in the table of indexing states, of the settings that its compaction was asked for.
    pub fn indexing_state_fingerprint(&self) -> Option<&str> {
        self.origin.indexing_state_fingerprint.as_ref().map(Borrow::borrow)
    }

    /// Returns whether a compaction task wrote the segment.
    pub fn was_compacted(&self) -> bool {
        self.origin.last_compaction_state.is_some() || self.origin.indexing_state_fingerprint.is_some()
    }
}

/// Reads many payloads, and keeps one copy of each distinct name, version and compaction state.
#[derive(Debug, Default)]
pub struct SegmentParser {
    texts: HashSet<Text>,
    origins: HashSet<Arc<Origin>>,
    /// The last segment's interval as text, and that segment. The next is often of the same chunk.
    last: Option<(String, Segment)>,
}

impl SegmentParser {
    /// Reads a stored payload, as [`Segment::parse`] does.
    pub fn parse(&mut self, payload: &[u8]) -> Result<Segment> {
        let fields: Fields = serde_json::from_slice(payload).map_err(|cause| Error::payload(WHAT, cause))?;
        let (state, fingerprint) =
            (fields.last_compaction_state.map(RawValue::get), fields.indexing_state_fingerprint.as_deref());
        let alike = self.last.as_ref().filter(|(interval, last)| {
            (interval.as_str(), last.version(), last.data_source())
                == (&*fields.interval, &*fields.version, &*fields.data_source)
                && (last.last_compaction_state(), last.indexing_state_fingerprint()) == (state, fingerprint)
        });
        let is_alike = alike.is_some();
        let (interval, origin) = match alike {
            Some((_, last)) => (last.interval, last.origin.clone()),
            None => (
                fields.interval.parse()?,
                self.origin(&fields.data_source, &fields.version, state, fingerprint),
            ),
        };
        let size = fields.size.unwrap_or(0);
        let segment = Segment {
            origin,
            interval,
            shard_spec: fields.shard_spec.map_or(Ok(ShardSpec::SOLE), ShardSpec::from_fields)?,
            size: u64::try_from(size)
                .map_err(|_| Error::payload(WHAT, format!("size {size} is negative")))?,
        };
        if !is_alike {
            self.last = Some((fields.interval.into_owned(), segment.clone()));
        }
        Ok(segment)
    }

    fn origin(
        &mut self,
        data_source: &str,
        version: &str,
        state: Option<&str>,
        fingerprint: Option<&str>,
    ) -> Arc<Origin> {
        let mut text = |text: &str| shared(&mut self.texts, text, || Text::new(text));
        let origin = Arc::new(Origin {
            data_source: text(data_source),
            version: text(version),
            last_compaction_state: state.map(&mut text),
            indexing_state_fingerprint: fingerprint.map(&mut text),
        });
        shared(&mut self.origins, &*origin, || origin.clone())
    }
}

/// Returns a set's own copy of a value, which is made and added if there is none.
fn shared<T: Borrow<K> + Clone + Eq + Hash, K: Eq + Hash + ?Sized>(
    set: &mut HashSet<T>,
    key: &K,
    make: impl FnOnce() -> T,
) -> T {
    set.get(key).cloned().unwrap_or_else(|| {
        let value = make();
        set.insert(value.clone());
        value
    })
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
