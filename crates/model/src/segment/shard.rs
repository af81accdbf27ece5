//! Shard specs: a segment's place among those of the same interval and version.

use std::borrow::Cow;
use std::ops::Range;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Error, Result};

const WHAT: &str = "shard spec";

/// The part of a shard spec that decides whether a chunk is complete. Payloads keep the rest.
///
/// The *core* partitions are those that a batch task wrote together. A chunk stays invisible until all of
/// them are there. Partitions beyond the core were appended later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShardSpec {
    /// Type `numbered`, `hashed` or `dim_value_set`; `range` or `single` with a core count; or a type that
    /// this release does not know but that has a `partitionNum` and a `partitions`.
    Numbered {
        /// The partition number.
        partition: u32,
        /// The number of core partitions. With 0, every partition is visible by itself.
        core: u32,
    },
    /// Type `range` or `single` from before Druid recorded a core count. Each starts where the previous ends.
    Chained {
        /// The partition number.
        partition: u32,
        /// The values that the partition holds.
        bounds: Box<Bounds>,
    },
    /// Type `linear`: every partition is visible by itself.
    Linear {
        /// The partition number.
        partition: u32,
    },
    /// Type `none`: the only partition.
    None,
    /// Type `tombstone`: partition 0, without rows.
    Tombstone,
    /// Type `numbered_overwrite`: replaces some partitions of its own version, under Druid's segment locks.
    Overwrite {
        /// The partition number, from 32,768 up. Ordinary partitions come before that.
        partition: u16,
        /// The ordinary partitions that it replaces.
        roots: Range<u16>,
        /// Orders overwrites of the same partitions. An ordinary partition has 0.
        minor_version: u16,
        /// How many segments make this overwrite together, or -1 if that is unknown.
        group_size: i16,
    },
}

/// The ends of a range partition, each with a value per partitioning column. `None` is unbounded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// The first values inside.
    pub start: Option<Vec<Option<String>>>,
    /// The first values after.
    pub end: Option<Vec<Option<String>>>,
}

/// The fields of every type together. Java reads an absent number as 0.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a shard spec object")]
pub(super) struct Fields<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    partition_num: Option<i32>,
    partitions: Option<i32>,
    num_core_partitions: Option<i32>,
    #[serde(borrow)]
    start: Option<&'a RawValue>,
    #[serde(borrow)]
    end: Option<&'a RawValue>,
    partition_id: Option<i32>,
    start_root_partition_id: Option<i32>,
    end_root_partition_id: Option<i32>,
    minor_version: Option<i32>,
    atomic_update_group_size: Option<i32>,
}

impl ShardSpec {
    /// What a payload without a shard spec means.
    pub(super) const SOLE: ShardSpec = ShardSpec::Numbered { partition: 0, core: 1 };

    /// Reads a shard spec.
    pub fn from_json(json: &Value) -> Result<ShardSpec> {
        if !json.is_object() {
            return Err(Error::payload(WHAT, format!("expected an object, found {json}")));
        }
        let text = json.to_string();
        ShardSpec::from_fields(serde_json::from_str(&text).map_err(|cause| Error::payload(WHAT, cause))?)
    }

    /// Returns the partition number.
    pub fn partition(&self) -> u32 {
        match self {
            ShardSpec::Numbered { partition, .. }
            | ShardSpec::Chained { partition, .. }
            | ShardSpec::Linear { partition } => *partition,
            ShardSpec::Overwrite { partition, .. } => u32::from(*partition),
            ShardSpec::None | ShardSpec::Tombstone => 0,
        }
    }

    /// Returns the number of core partitions, unless it is unknown.
    pub fn core(&self) -> Option<u32> {
        match self {
            ShardSpec::Numbered { core, .. } => Some(*core),
            ShardSpec::Chained { .. } => None,
            _ => Some(0),
        }
    }

    /// Returns whether this is of type `numbered_overwrite`.
    pub fn is_overwrite(&self) -> bool {
        matches!(self, ShardSpec::Overwrite { .. })
    }

    pub(super) fn from_fields(fields: Fields) -> Result<ShardSpec> {
        let count = |name, value| within::<u32>(name, value, 0, i32::MAX);
        let partition = || count("partitionNum", fields.partition_num);
        let numbered = || {
            Ok(ShardSpec::Numbered { partition: partition()?, core: count("partitions", fields.partitions)? })
        };
        match &*fields.kind {
            "numbered" | "hashed" | "dim_value_set" => numbered(),
            "range" | "single" => match fields.num_core_partitions {
                None | Some(-1) => {
                    let bounds = Bounds { start: bound(fields.start)?, end: bound(fields.end)? };
                    Ok(ShardSpec::Chained { partition: partition()?, bounds: Box::new(bounds) })
                }
                core => Ok(ShardSpec::Numbered {
                    partition: partition()?,
                    core: count("numCorePartitions", core)?,
                }),
            },
            "linear" if fields.partition_num.is_none() => {
                Err(Error::payload(WHAT, "linear needs a partitionNum"))
            }
            "linear" => Ok(ShardSpec::Linear { partition: partition()? }),
            "none" => Ok(ShardSpec::None),
            "tombstone" => Ok(ShardSpec::Tombstone),
            "numbered_overwrite" => {
                let root = |name, value| within::<u16>(name, value, 0, 32_766);
                Ok(ShardSpec::Overwrite {
                    partition: within("partitionId", fields.partition_id, 32_768, 65_535)?,
                    roots: root("startRootPartitionId", fields.start_root_partition_id)?
                        ..root("endRootPartitionId", fields.end_root_partition_id)?,
                    minor_version: within("minorVersion", fields.minor_version, 1, 32_767)?,
                    group_size: within("atomicUpdateGroupSize", fields.atomic_update_group_size, -1, 32_767)?,
                })
            }
            _ if fields.partition_num.is_some() && fields.partitions.is_some() => numbered(),
            kind => Err(Error::value("shard spec type", kind, "a published segment never has it")),
        }
    }
}

fn within<T: TryFrom<i32>>(name: &str, value: Option<i32>, min: i32, max: i32) -> Result<T> {
    let value = value.unwrap_or(0);
    let converted = T::try_from(value).ok().filter(|_| (min..=max).contains(&value));
    converted
        .ok_or_else(|| Error::payload(WHAT, format!("{name} is {value}, but must be from {min} to {max}")))
}

/// Reads the bound of a `single` partition, a string, or of a `range` partition, an array.
fn bound(json: Option<&RawValue>) -> Result<Option<Vec<Option<String>>>> {
    let Some(text) = json.map(RawValue::get) else { return Ok(None) };
    let values =
        serde_json::from_str(text).map(|value| vec![Some(value)]).or_else(|_| serde_json::from_str(text));
    values
        .map(Some)
        .map_err(|_| Error::value("partition bound", text, "expected a string or an array of strings"))
}
