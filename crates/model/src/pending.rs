//! Pending segments: ids that were handed to a task and are not published yet.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::fingerprint::SEPARATOR;
use crate::{Error, Interval, Result, SegmentId, ShardSpec, sha1_hex};

/// The payload of a pending segment: its id and its shard spec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingSegment {
    id: SegmentId,
    shard_spec: ShardSpec,
    shard_spec_json: Value,
}

impl PendingSegment {
    /// Returns the pending segment with these parts, unless the shard spec is invalid.
    pub fn new(
        data_source: &str,
        interval: Interval,
        version: &str,
        shard_spec: Value,
    ) -> Result<PendingSegment> {
        let parsed = ShardSpec::from_json(&shard_spec)?;
        let (data_source, version) = (data_source.to_owned(), version.to_owned());
        Ok(PendingSegment {
            id: SegmentId { data_source, interval, version, partition: parsed.partition() },
            shard_spec: parsed,
            shard_spec_json: shard_spec,
        })
    }

    /// Reads a stored payload.
    pub fn parse(payload: &[u8]) -> Result<PendingSegment> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", expecting = "a JSON object")]
        struct Fields {
            data_source: String,
            interval: Interval,
            version: String,
            shard_spec: Value,
        }
        let fields: Fields = serde_json::from_slice(payload)
            .map_err(|cause| Error::payload("pending segment payload", cause))?;
        PendingSegment::new(&fields.data_source, fields.interval, &fields.version, fields.shard_spec)
    }

    /// Returns the payload as Druid writes it.
    pub fn to_bytes(&self) -> Vec<u8> {
        let payload = json!({
            "dataSource": self.id.data_source,
            "interval": self.id.interval,
            "version": self.id.version,
            "shardSpec": self.shard_spec_json,
        });
        payload.to_string().into_bytes()
    }

    /// Returns the id that the segment will be published under.
    pub fn id(&self) -> &SegmentId {
        &self.id
    }

    /// Returns the segment's place in its chunk.
    pub fn shard_spec(&self) -> &ShardSpec {
        &self.shard_spec
    }

    /// Returns the whole shard spec, as the published payload must carry it.
    pub fn shard_spec_json(&self) -> &Value {
        &self.shard_spec_json
    }
}

/// A row of the pending segments table, but for its creation time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingRow {
    /// The `payload` column, which also gives `id`, `datasource`, `start` and `end`.
    pub segment: PendingSegment,
    /// The `sequence_name` column: the series of requests that this one belongs to.
    pub sequence_name: String,
    /// The `sequence_prev_id` column: the id allocated before this one in the sequence, or empty.
    pub previous_id: String,
    /// The `sequence_name_prev_id_sha1` column, which is unique.
    pub sequence_sha1: String,
    /// The `upgraded_from_segment_id` column: the pending segment that this one carries to a newer version.
    pub upgraded_from: Option<String>,
    /// The `task_allocator_id` column: the group of tasks that will publish the segment.
    pub allocator_id: Option<String>,
}

/// Hashes what identifies a request: its sequence, and the previous id or else the interval.
pub(crate) fn sequence_sha1(sequence_name: &str, previous_id: Option<&str>, id: &SegmentId) -> String {
    let ends = [id.interval.start, id.interval.end].map(|instant| instant.millis().to_le_bytes());
    let place = previous_id.map_or(ends.as_flattened(), str::as_bytes);
    sha1_hex(&[sequence_name.as_bytes(), place, id.version.as_bytes()].join(SEPARATOR))
}
