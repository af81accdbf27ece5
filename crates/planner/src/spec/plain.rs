//! Reads a plain compaction config.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{Context, data_source, engine, target_state};
use crate::node::{Node, Result};
use crate::target::{Engine, Target};
use crate::tiers::Layout;

/// The settings that a `reindexCascade` has too.
pub(super) const COMMON: [&str; 6] =
    ["dataSource", "engine", "taskPriority", "inputSegmentSizeBytes", "taskContext", "tuningConfig"];

const STATE: [&str; 5] = ["granularitySpec", "dimensionsSpec", "metricsSpec", "transformSpec", "projections"];

#[rustfmt::skip]
const TUNING: &[&str] = &[
    "type", "partitionsSpec", "indexSpec", "indexSpecForIntermediatePersists", "appendableIndexSpec",
    "maxRowsInMemory", "maxBytesInMemory", "maxRowsPerSegment", "maxTotalRows", "splitHintSpec",
    "maxPendingPersists", "pushTimeout", "segmentWriteOutMediumFactory", "maxNumConcurrentSubTasks", "maxRetry",
    "taskStatusCheckPeriodMs", "chatHandlerTimeout", "chatHandlerNumRetries", "maxNumSegmentsToMerge",
    "totalNumMergeTasks", "maxColumnsToMerge", "forceGuaranteedRollup",
];

pub(super) fn parse(config: &Node, context: &Context) -> Result<Layout> {
    let own = ["type", "skipOffsetFromLatest", "skipIntervals", "maxRowsPerSegment", "ioConfig"];
    config.allow_only(&[&COMMON[..], &STATE, &own].concat())?;
    let mut target = target(config, context.engine.unwrap_or_default())?;
    target.drops_existing = Some(config.json["ioConfig"]["dropExisting"] == true);
    Ok(Layout::Plain(Arc::new(target)))
}

pub(super) fn check_tuning(tuning: &Node) -> Result<()> {
    tuning.allow_only(TUNING)?;
    tuning.field("maxNumConcurrentSubTasks").optional::<std::num::NonZeroU16>()?;
    target_state::check_fields(tuning, &["partitionsSpec", "indexSpec"])
}

pub(super) fn check_io(io: &Node) -> Result<()> {
    io.allow_only(&["dropExisting"])?;
    io.field("dropExisting").optional::<bool>().map(drop)
}

/// Reads what a config aims for, and how. `engine` is for one that names none.
pub(crate) fn target(config: &Node, engine: Engine) -> Result<Target> {
    let tuning = config.field("tuningConfig");
    tuning.if_present(check_tuning)?;
    config.field("ioConfig").if_present(check_io)?;
    target_state::check_fields(config, &STATE)?;

    let mut state: Map<String, Value> =
        STATE.iter().map(|&name| (name.into(), config.json[name].clone())).collect();
    state.insert("indexSpec".into(), tuning.json["indexSpec"].clone());
    state.insert("partitionsSpec".into(), partitions(config)?);
    let engine = config.field("engine").optional()?.unwrap_or(engine);
    let mut target = target_state::parse(&data_source(config)?, &config.with(&state.into()), engine)?;
    target.tuning = tuning.optional()?.unwrap_or_default();
    target.context = config.field("taskContext").optional()?.unwrap_or_default();
    target.priority = config.field("taskPriority").optional()?.unwrap_or(target.priority);
    target.input_bytes_max =
        config.field("inputSegmentSizeBytes").optional()?.unwrap_or(target.input_bytes_max);
    engine::check(&target, config, &tuning, &config.field("taskContext"))?;
    Ok(target)
}

/// Returns the `partitionsSpec`, for which there is an older shorthand.
fn partitions(config: &Node) -> Result<Value> {
    let tuning = config.field("tuningConfig");
    let count = |node: Node| node.optional::<std::num::NonZeroU64>();
    let rows = count(config.field("maxRowsPerSegment"))?.or(count(tuning.field("maxRowsPerSegment"))?);
    Ok(match (&tuning.json["partitionsSpec"], rows, count(tuning.field("maxTotalRows"))?) {
        (Value::Null, None, None) => Value::Null,
        (Value::Null, rows, total) => {
            json!({"type": "dynamic", "maxRowsPerSegment": rows, "maxTotalRows": total})
        }
        (given, ..) => crate::node::without_nulls(given),
    })
}
