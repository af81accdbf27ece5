//! Keeps appended rows visible when a replace runs at the same time.
//!
//! A replace publishes a higher version, which would hide whatever was appended after it read its input. So
//! each such segment is *upgraded*: a second row points at the same files from within the new version.
//!
//! - If the append publishes first, it notes its segments in the `upgradeSegments` table, and the replace
//!   copies them ([`for_replace`]).
//! - If the replace publishes first, it reserves an id in its version for each pending segment
//!   ([`for_replace`] again), and the append publishes under both ids ([`for_append`]).

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value, json};

use crate::allocation::ShardType;
use crate::pending::sequence_sha1;
use crate::{Error, Interval, PendingRow, PendingSegment, Result, Segment, SegmentPayload, ShardSpec};

/// Starts the sequence name of a pending row that a replace reserved. The version follows.
const SEQUENCE_PREFIX: &str = "upgraded_to_version__";

/// A new segment row for the files of an appended segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upgraded {
    /// The new row's segment and payload.
    pub payload: SegmentPayload,
    /// The index of the original among the appended segments. The new row takes its schema and indexing
    /// state.
    pub source: usize,
    /// The new row's `upgraded_from_segment_id`.
    pub upgraded_from: String,
}

/// A segment that was appended under a replace's lock, as a row of `upgradeSegments` names it.
#[derive(Clone, Debug)]
pub struct Appended {
    /// The segment.
    pub payload: SegmentPayload,
    /// The segment's own `upgraded_from_segment_id`.
    pub upgraded_from: Option<String>,
    /// The `lock_version` of the `upgradeSegments` row.
    pub lock_version: String,
}

/// Everything that a replace inserts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replacement {
    /// The replace's own segments, in their given order. Their core count now includes the upgraded ones.
    pub segments: Vec<SegmentPayload>,
    /// The appended segments, carried over to the new version.
    pub upgraded: Vec<Upgraded>,
    /// The ids reserved in the new version for segments that are still pending.
    pub pending: Vec<PendingRow>,
}

/// Returns the copies that an append must publish with its `segments`, given its allocator's `pending` rows.
pub fn for_append(segments: &[SegmentPayload], pending: &[PendingRow]) -> Result<Vec<Upgraded>> {
    let indexes: HashMap<String, usize> =
        segments.iter().map(|payload| payload.segment.id()).zip(0..).collect();
    let mut upgraded = Vec::new();
    for row in pending {
        let Some((original, &source)) = row.upgraded_from.as_ref().and_then(|id| indexes.get_key_value(id))
        else {
            continue;
        };
        let id = row.segment.id();
        let payload = segments[source].rewrite(id.interval, &id.version, row.segment.shard_spec_json())?;
        upgraded.push(Upgraded { payload, source, upgraded_from: original.clone() });
    }
    Ok(upgraded)
}

/// Returns what a replace must insert for its `segments`, or refuses with [`Error::Upgrade`].
///
/// `pending` holds the datasource's pending rows: at least those that overlap `segments` or `appended`.
pub fn for_replace(
    segments: &[SegmentPayload],
    appended: &[Appended],
    pending: &[PendingRow],
) -> Result<Replacement> {
    let mut segments = segments.to_vec();
    let mut upgraded = copy_appended(&segments, appended)?;
    let mut all: Vec<&mut SegmentPayload> =
        segments.iter_mut().chain(upgraded.iter_mut().map(|copy| &mut copy.payload)).collect();
    if !appended.is_empty() {
        widen_cores(&mut all)?;
    }
    let mut reserved = Vec::new();
    for highest in highest_by_interval(all.iter().map(|payload| &payload.segment)).into_values() {
        reserved.extend(reserve_ids(highest, pending)?);
    }
    Ok(Replacement { segments, upgraded, pending: reserved })
}

fn highest_by_interval<'a>(segments: impl Iterator<Item = &'a Segment>) -> BTreeMap<Interval, &'a Segment> {
    let mut highest = BTreeMap::new();
    for segment in segments {
        let entry = highest.entry(segment.interval()).or_insert(segment);
        if segment.partition() > entry.partition() {
            *entry = segment;
        }
    }
    highest
}

fn copy_appended(segments: &[SegmentPayload], appended: &[Appended]) -> Result<Vec<Upgraded>> {
    let highest = highest_by_interval(segments.iter().map(|payload| &payload.segment));
    let mut next_partition: BTreeMap<Interval, u32> =
        highest.into_iter().map(|(interval, segment)| (interval, segment.partition() + 1)).collect();
    // Going by id gives a repeated call the same answer. A segment may be noted twice, but is copied once.
    let by_id: BTreeMap<String, usize> =
        appended.iter().map(|row| row.payload.segment.id()).zip(0..).collect();

    let mut upgraded = Vec::new();
    for (id, source) in by_id {
        let Appended { payload, upgraded_from, lock_version } = &appended[source];
        let own = payload.segment.interval();
        let interval = next_partition.keys().copied().find(|interval| interval.overlaps(own)).unwrap_or(own);
        if !interval.contains(own) {
            return Err(too_fine(id, interval));
        }
        if matches!(
            payload.segment.shard_spec(),
            ShardSpec::None | ShardSpec::Tombstone | ShardSpec::Overwrite { .. }
        ) {
            return Err(Error::Upgrade {
                id,
                cause: "its shard spec cannot take another partition number".to_owned(),
            });
        }
        let partition = next_partition.entry(interval).or_insert(0);
        let mut shard_spec = renumberable_shard_spec(payload)?;
        shard_spec["partitionNum"] = json!(*partition);
        let payload = payload.rewrite(interval, lock_version, &shard_spec)?;
        *partition += 1;
        upgraded.push(Upgraded { payload, source, upgraded_from: upgraded_from.clone().unwrap_or(id) });
    }
    Ok(upgraded)
}

/// Makes every partition of an interval a core partition, so that the new version shows all at once or not at
/// all. An interval with a shard type that has no core count is left alone.
fn widen_cores(payloads: &mut [&mut SegmentPayload]) -> Result<()> {
    let segments = || payloads.iter().map(|payload| &payload.segment);
    let mut cores: HashMap<Interval, u32> = (highest_by_interval(segments()).into_iter())
        .map(|(interval, segment)| (interval, segment.partition() + 1))
        .collect();
    for segment in segments() {
        if !matches!(segment.shard_spec(), ShardSpec::Numbered { .. } | ShardSpec::Tombstone) {
            cores.remove(&segment.interval());
        }
    }
    for payload in payloads {
        let segment = &payload.segment;
        let Some(&core) = cores.get(&segment.interval()) else { continue };
        if segment.is_tombstone() || segment.shard_spec().core() == Some(core) {
            continue;
        }
        let mut shard_spec = renumberable_shard_spec(payload)?;
        let is_range = matches!(shard_spec["type"].as_str(), Some("range" | "single"));
        shard_spec[if is_range { "numCorePartitions" } else { "partitions" }] = json!(core);
        **payload = payload.rewrite(segment.interval(), segment.version(), &shard_spec)?;
    }
    Ok(())
}

/// Returns the shard spec as an object whose partition number and core count can change.
///
/// An old hashed spec leaves its bucket to be inferred from those two, so the bucket is spelled out first.
fn renumberable_shard_spec(payload: &SegmentPayload) -> Result<Value> {
    let mut json = payload.shard_spec_json()?;
    let parsed = ShardSpec::from_json(&json)?;
    if json["type"] == "hashed" {
        for (name, inferred) in [("bucketId", Some(parsed.partition())), ("numBuckets", parsed.core())] {
            if json[name].is_null() {
                json[name] = json!(inferred);
            }
        }
    }
    Ok(json)
}

/// Reserves an id, after the `highest` segment of an interval, for each older pending segment in it.
fn reserve_ids(highest: &Segment, pending: &[PendingRow]) -> Result<Vec<PendingRow>> {
    let (interval, version) = (highest.interval(), highest.version());
    let sequence_name = format!("{SEQUENCE_PREFIX}{version}");
    let mut rows: Vec<&PendingRow> =
        pending.iter().filter(|row| row.segment.id().interval.overlaps(interval)).collect();
    rows.sort_by_key(|row| row.segment.id());

    // A replace that is published twice finds its own reservations, and repeats none of them.
    let in_version = || rows.iter().filter(|row| row.segment.id().version == version);
    let done: HashSet<&str> = in_version().filter_map(|row| row.upgraded_from.as_deref()).collect();
    let mut partition =
        in_version().map(|row| row.segment.id().partition).fold(highest.partition(), u32::max);

    let mut reserved = Vec::new();
    for row in &rows {
        let old = row.segment.id();
        if row.allocator_id.is_none() || old.version.as_str() >= version {
            continue;
        }
        let old_id = old.to_string();
        if !interval.contains(old.interval) {
            return Err(too_fine(old_id, interval));
        }
        if row.sequence_name.starts_with(SEQUENCE_PREFIX) || done.contains(old_id.as_str()) {
            continue;
        }
        let Some(core) = highest.shard_spec().core() else {
            let cause = format!("{} does not record its number of core partitions", highest.id());
            return Err(Error::Upgrade { id: old_id, cause });
        };
        partition += 1;
        let shard_spec = ShardType::Numbered.complete(partition, core);
        let segment = PendingSegment::new(highest.data_source(), interval, version, shard_spec)?;
        reserved.push(PendingRow {
            sequence_name: sequence_name.clone(),
            sequence_sha1: sequence_sha1(&sequence_name, Some(&old_id), segment.id()),
            previous_id: old_id.clone(),
            upgraded_from: Some(old_id),
            allocator_id: row.allocator_id.clone(),
            segment,
        });
    }
    Ok(reserved)
}

fn too_fine(id: String, replaced: Interval) -> Error {
    let cause =
        format!("the replace writes {replaced}, which covers only part of it, and a segment cannot be split");
    Error::Upgrade { id, cause }
}
