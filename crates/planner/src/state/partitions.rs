//! Reduces a `partitionsSpec`, which can be written in several ways, to what it means.

use serde::Serialize;

use crate::node::{Node, Result};

const ROWS_PER_SEGMENT_DEFAULT: i64 = 5_000_000;
const INT_MAX: i64 = i32::MAX as i64;

/// How a task splits a bucket's rows into segments.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Partitions {
    Dynamic { max_rows_per_segment: i64, max_total_rows: i64 },
    Hashed { max_rows_per_segment: Option<i64>, num_shards: Option<i64>, columns: Vec<String> },
    Range { max_rows_per_segment: i64, columns: Vec<String>, assume_grouped: bool },
}

impl Partitions {
    /// Returns the fields that a spec of this one's type may have.
    pub fn fields_of(spec: &Node) -> Result<&'static [&'static str]> {
        Ok(match spec.kind()?.as_str() {
            "dynamic" => &["type", "maxRowsPerSegment", "maxTotalRows"],
            "hashed" => &[
                "type",
                "numShards",
                "targetRowsPerSegment",
                "maxRowsPerSegment",
                "targetPartitionSize",
                "partitionDimensions",
                "partitionFunction",
            ],
            "range" => {
                &["type", "partitionDimensions", "targetRowsPerSegment", "maxRowsPerSegment", "assumeGrouped"]
            }
            "single_dim" | "dimension" => &[
                "type",
                "partitionDimension",
                "targetRowsPerSegment",
                "maxRowsPerSegment",
                "targetPartitionSize",
                "maxPartitionSize",
                "assumeGrouped",
            ],
            other => return Err(unknown_type(spec, other)),
        })
    }

    pub fn read(spec: &Node) -> Result<Partitions> {
        match spec.kind()?.as_str() {
            "dynamic" => Ok(Partitions::Dynamic {
                max_rows_per_segment: count(&spec.field("maxRowsPerSegment"), INT_MAX)?
                    .unwrap_or(ROWS_PER_SEGMENT_DEFAULT),
                max_total_rows: count(&spec.field("maxTotalRows"), i64::MAX)?.unwrap_or(i64::MAX),
            }),
            "hashed" => read_hashed(spec),
            "range" => {
                let node = spec.field("partitionDimensions");
                let columns: Vec<String> = node.required()?;
                if columns.is_empty() {
                    return Err(node.invalid("expected at least one column"));
                }
                read_range(spec, columns)
            }
            "single_dim" | "dimension" => {
                read_range(spec, spec.field("partitionDimension").optional()?.into_iter().collect())
            }
            other => Err(unknown_type(spec, other)),
        }
    }
}

fn unknown_type(spec: &Node, kind: &str) -> crate::SpecError {
    spec.field("type").invalid(format!("expected one of dynamic, hashed, range, single_dim, found {kind:?}"))
}

fn read_hashed(spec: &Node) -> Result<Partitions> {
    let function = spec.field("partitionFunction");
    if function.optional::<String>()?.is_some_and(|name| !name.eq_ignore_ascii_case("murmur3_32_abs")) {
        return Err(function.invalid("Druid knows only murmur3_32_abs"));
    }
    let sizes = ["numShards", "targetRowsPerSegment", "maxRowsPerSegment", "targetPartitionSize"];
    let (max_rows_per_segment, num_shards) = match at_most_one(spec, &sizes)? {
        Some(("numShards", shards)) => (None, Some(shards)),
        Some((_, rows)) => (Some(rows), None),
        None => (Some(ROWS_PER_SEGMENT_DEFAULT), None),
    };
    let columns = spec.field("partitionDimensions").optional()?.unwrap_or_default();
    Ok(Partitions::Hashed { max_rows_per_segment, num_shards, columns })
}

fn read_range(spec: &Node, columns: Vec<String>) -> Result<Partitions> {
    let sizes = ["targetRowsPerSegment", "maxRowsPerSegment", "targetPartitionSize", "maxPartitionSize"];
    let max_rows_per_segment = match at_most_one(spec, &sizes)? {
        // Druid lets a segment exceed its target by half.
        Some((name @ ("targetRowsPerSegment" | "targetPartitionSize"), rows)) => Some(rows + rows / 2)
            .filter(|&rows| rows <= INT_MAX)
            .ok_or_else(|| spec.field(name).invalid(format!("{rows} is too large")))?,
        Some((_, rows)) => rows,
        None => return Err(spec.invalid("give either targetRowsPerSegment or maxRowsPerSegment")),
    };
    let assume_grouped = spec.field("assumeGrouped").optional()?.unwrap_or(false);
    Ok(Partitions::Range { max_rows_per_segment, columns, assume_grouped })
}

/// Returns the one of these counts that is given, with its name.
fn at_most_one(spec: &Node, names: &[&'static str]) -> Result<Option<(&'static str, i64)>> {
    let mut given = None;
    for &name in names {
        if let Some(value) = count(&spec.field(name), INT_MAX)?
            && let Some((other, _)) = given.replace((name, value))
        {
            return Err(spec.field(name).invalid(format!("give either this or {other}, not both")));
        }
    }
    Ok(given)
}

/// Reads a positive number. Older Druids write -1 for none.
fn count(node: &Node, max: i64) -> Result<Option<i64>> {
    match node.optional()? {
        None | Some(-1) => Ok(None),
        Some(value) if (1..=max).contains(&value) => Ok(Some(value)),
        Some(value) => Err(node.invalid(format!("expected a number from 1 to {max}, found {value}"))),
    }
}
