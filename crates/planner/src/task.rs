//! Writes the `compact` task that carries out a job on Druid's native engine.

use dolmen_model::{Granularity, Interval};
use serde_json::{Value, json};

use crate::Reason;
use crate::candidates::Candidate;
use crate::state::Partitions;
use crate::target::Target;

/// Returns a job's task with an `id`. Druid refuses an id that it has seen, so that makes a submission
/// repeatable.
pub fn task_with_id(task: &Value, id: &str) -> Value {
    let mut task = task.clone();
    if let Value::Object(fields) = &mut task {
        fields.insert("id".to_owned(), json!(id));
    }
    task
}

pub(crate) fn build(data_source: &str, candidate: &Candidate, target: &Target, reason: &Reason) -> Value {
    let Target { json: given, state, priority, .. } = target;
    let segment_granularity =
        target.granularity().map_or_else(|| one_bucket(candidate.interval), |given| json!(given));
    let has_metrics = !given["metricsSpec"].is_null();
    json!({
        "type": "compact",
        "dataSource": data_source,
        "ioConfig": {
            "type": "compact",
            "inputSpec": {"type": "interval", "interval": candidate.interval},
            // Tombstones have no rows, so without this the task would write nothing.
            "dropExisting": candidate.segments.iter().all(|segment| segment.is_tombstone()),
        },
        "granularitySpec": {
            "segmentGranularity": segment_granularity,
            "queryGranularity": state.query_granularity,
            "rollup": state.rollup,
        },
        "tuningConfig": {
            "type": "index_parallel",
            "partitionsSpec": given["partitionsSpec"],
            "indexSpec": given["indexSpec"],
            "forceGuaranteedRollup": !matches!(state.partitions, None | Some(Partitions::Dynamic { .. })),
            // Rows that were aggregated before have the metrics, and no longer the columns that they came
            // from.
            "appendableIndexSpec": {"type": "onheap", "preserveExistingMetrics": has_metrics},
        },
        "dimensionsSpec": given["dimensionsSpec"],
        "metricsSpec": given["metricsSpec"],
        "transformSpec": given["transformSpec"],
        "projections": given["projections"],
        "compactionRunner": {"type": "native"},
        "context": {
            "priority": priority,
            // Without the state on its output, the job would be planned again for ever.
            "storeCompactionState": true,
            "compactionReason": reason.to_string(),
            "compactionMode": "ALL_SEGMENTS",
        },
    })
}

/// Returns a granularity of which `interval` is exactly one bucket.
///
/// Left to itself, Druid goes by the length alone. It takes seven days from a Thursday for a `WEEK`, whose
/// buckets reach beyond the data that was read.
fn one_bucket(interval: Interval) -> Value {
    match Granularity::of_bucket(interval) {
        Some(named) => json!(named),
        None => {
            let length = interval.end.millis() - interval.start.millis();
            json!({"type": "duration", "duration": length, "origin": interval.start})
        }
    }
}
