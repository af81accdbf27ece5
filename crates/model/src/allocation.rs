//! Chooses the id of a segment that a task is about to append.
//!
//! An appended segment joins the chunk that is visible in its interval, with the next free partition number.
//! Replicas of a task ask with the same sequence name and must get the same id, so answers are remembered as
//! pending rows, and a repeated request finds its row again.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::pending::sequence_sha1;
use crate::{Error, Interval, PendingRow, PendingSegment, Result, Segment, SegmentId, ShardSpec, Timeline};

/// The version of an append lock. It is lower than that of any replace.
pub const APPEND_VERSION: &str = "1970-01-01T00:00:00.000Z";

/// How many versions, counting [`APPEND_VERSION`] itself, an append may try.
const APPEND_VERSIONS_MAX: usize = 10;

/// A request for a segment id.
#[derive(Clone, Debug)]
pub struct Request {
    /// The name of the datasource.
    pub data_source: String,
    /// The interval of the new segment.
    pub interval: Interval,
    /// The series of requests that this one belongs to.
    pub sequence_name: String,
    /// The id that the sequence got last, or empty for its first request.
    pub previous_id: String,
    /// Identifies the request by its interval instead of `previous_id`, as streaming tasks do.
    pub skip_lineage_check: bool,
    /// The version of the task's lock, which is used if the interval has no chunk yet.
    pub lock_version: String,
    /// The type of shard spec to give the segment.
    pub shard_type: ShardType,
    /// The group of tasks that will publish the segment.
    pub allocator_id: Option<String>,
}

/// A shard spec that still lacks its partition number and core count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShardType {
    /// Type `numbered`.
    Numbered,
    /// Type `linear`.
    Linear,
    /// Type `hashed`.
    Hashed {
        /// The hash bucket that the segment holds.
        bucket: u32,
        /// The number of hash buckets.
        buckets: u32,
        /// The columns that are hashed. An empty list means all of them.
        dimensions: Vec<String>,
        /// The name of the hash function, if queries may rely on it.
        function: Option<String>,
    },
}

/// The rows of the request's datasource that the decision depends on. Further rows do no harm, except in
/// `unused`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Existing<'a> {
    /// The used segments that overlap the interval.
    pub used: &'a [Segment],
    /// The pending rows that overlap the interval, and those with the request's sequence name.
    pub pending: &'a [PendingRow],
    /// The version and partition of each unused segment with exactly the requested interval.
    pub unused: &'a [(String, u32)],
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Allocation {
    /// The request was answered before. There is nothing to write.
    Existing(PendingSegment),
    /// This row must be inserted.
    New(PendingRow),
}

/// Answers a request, or refuses it with [`Error::Allocation`].
pub fn allocate(request: &Request, existing: Existing) -> Result<Allocation> {
    request.validate()?;
    let timeline = Timeline::new(existing.used);
    let chunk = match timeline.lookup(request.interval) {
        [] => None,
        [slice] => Some((slice.chunk_interval, slice.version)),
        slices => return Err(request.refusal(format!("it spans {} visible chunks", slices.len()))),
    };
    // Once a chunk is visible, pending rows of any other version are obsolete.
    let pending: Vec<&PendingRow> = (existing.pending.iter())
        .filter(|row| chunk.is_none_or(|(_, version)| row.segment.id().version == version))
        .collect();
    if let Some(row) = pending.iter().find(|row| request.was_answered_by(row)) {
        let id = row.segment.id();
        if id.interval != request.interval {
            return Err(request.refusal(format!("the same request was already answered with {id}")));
        }
        return Ok(Allocation::Existing(row.segment.clone()));
    }

    let highest_pending = (pending.iter().map(|row| &row.segment))
        .filter(|segment| {
            segment.id().interval.overlaps(request.interval) && !segment.shard_spec().is_overwrite()
        })
        .map(PendingSegment::id)
        .max_by_key(|id| (&id.version, id.partition));
    let (version, partition, core) = match (chunk, highest_pending) {
        (Some((interval, version)), _) => {
            let (next, core) = join_chunk(request, existing.used, interval, version)?;
            let after_pending = highest_pending.map_or(Ok(0), |id| partition_after(request, id))?;
            (version.to_owned(), next.max(after_pending), core)
        }
        (None, Some(id)) => (id.version.clone(), partition_after(request, id)?, 0),
        (None, None) => (first_version(request, existing.unused)?, 0, 0),
    };

    let partition = skip_taken(request, existing, &version, partition);
    let shard_spec = request.shard_type.complete(partition, core);
    let segment = PendingSegment::new(&request.data_source, request.interval, &version, shard_spec)?;
    let previous_id = (!request.skip_lineage_check).then_some(request.previous_id.as_str());
    Ok(Allocation::New(PendingRow {
        sequence_name: request.sequence_name.clone(),
        previous_id: previous_id.unwrap_or_default().to_owned(),
        sequence_sha1: sequence_sha1(&request.sequence_name, previous_id, segment.id()),
        upgraded_from: None,
        allocator_id: request.allocator_id.clone(),
        segment,
    }))
}

/// Returns the partition after the visible chunk's highest, and the chunk's core count.
fn join_chunk(request: &Request, used: &[Segment], interval: Interval, version: &str) -> Result<(u32, u32)> {
    if interval != request.interval {
        return Err(request.refusal(format!("the visible chunk there covers {interval}")));
    }
    let highest =
        (used.iter().filter(|segment| segment.interval() == interval && segment.version() == version))
            .map(Segment::shard_spec)
            .filter(|shard_spec| !shard_spec.is_overwrite())
            .max_by_key(|shard_spec| shard_spec.partition());
    match highest.map(|shard_spec| (shard_spec, shard_spec.core())) {
        None => Ok((0, 0)),
        Some((ShardSpec::None, _)) => {
            Err(request.refusal("the visible chunk has shard spec none, so it cannot grow"))
        }
        Some((_, None)) => {
            Err(request.refusal("the visible chunk does not record its number of core partitions"))
        }
        Some((shard_spec, Some(core))) => Ok((shard_spec.partition() + 1, core)),
    }
}

fn partition_after(request: &Request, pending: &SegmentId) -> Result<u32> {
    if pending.interval != request.interval {
        return Err(request.refusal(format!("it overlaps pending segment {pending}")));
    }
    Ok(pending.partition + 1)
}

/// Returns the version of a new chunk. It may not be one that unused segments have: they could be marked
/// used.
fn first_version(request: &Request, unused: &[(String, u32)]) -> Result<String> {
    let taken: HashSet<&str> = unused.iter().map(|(version, _)| version.as_str()).collect();
    let candidates = if request.lock_version == APPEND_VERSION { APPEND_VERSIONS_MAX } else { 1 };
    (0..candidates)
        .map(|suffixes| request.lock_version.clone() + &"S".repeat(suffixes))
        .find(|version| !taken.contains(version.as_str()))
        .ok_or_else(|| {
            request.refusal(format!("unused segments already have version {}", request.lock_version))
        })
}

/// Returns `partition` if no segment row has that id, and otherwise one past the highest that has a row.
fn skip_taken(request: &Request, existing: Existing, version: &str, partition: u32) -> u32 {
    let used = (existing.used.iter().filter(|segment| segment.interval() == request.interval))
        .map(|segment| (segment.version(), segment.partition()));
    let unused = existing.unused.iter().map(|(version, partition)| (version.as_str(), *partition));
    let taken: HashSet<u32> =
        used.chain(unused).filter(|&(of, _)| of == version).map(|(_, taken)| taken).collect();
    match taken.iter().max() {
        Some(highest) if taken.contains(&partition) => highest.saturating_add(1),
        _ => partition,
    }
}

impl Request {
    fn validate(&self) -> Result<()> {
        crate::validate_data_source(&self.data_source)?;
        if self.interval.is_empty() {
            return Err(Error::value("segment interval", &self.interval.to_string(), "it is empty"));
        }
        for (what, value) in [("sequence name", &self.sequence_name), ("lock version", &self.lock_version)] {
            if value.is_empty() {
                return Err(Error::value(what, value, "it is empty"));
            }
        }
        if let ShardType::Hashed { bucket, buckets, function, .. } = &self.shard_type {
            if bucket >= buckets || i32::try_from(*buckets).is_err() {
                return Err(Error::payload(
                    "shard spec",
                    format!("there is no hash bucket {bucket} of {buckets}"),
                ));
            }
            if let Some(function) = function.as_deref().filter(|&function| function != "murmur3_32_abs") {
                return Err(Error::value("hash function", function, "Druid knows only murmur3_32_abs"));
            }
        }
        Ok(())
    }

    fn was_answered_by(&self, row: &PendingRow) -> bool {
        let same_place = match self.skip_lineage_check {
            true => row.segment.id().interval == self.interval,
            false => row.previous_id == self.previous_id,
        };
        same_place && row.sequence_name == self.sequence_name
    }

    fn refusal(&self, cause: impl Into<String>) -> Error {
        Error::Allocation { interval: self.interval, cause: cause.into() }
    }
}

impl ShardType {
    pub(crate) fn complete(&self, partition: u32, core: u32) -> Value {
        match self {
            ShardType::Numbered => json!({"type": "numbered", "partitionNum": partition, "partitions": core}),
            ShardType::Linear => json!({"type": "linear", "partitionNum": partition}),
            ShardType::Hashed { bucket, buckets, dimensions, function } => json!({
                "type": "hashed",
                "partitionNum": partition,
                "partitions": core,
                "bucketId": bucket,
                "numBuckets": buckets,
                "partitionDimensions": dimensions,
                "partitionFunction": function,
            }),
        }
    }
}
