//! Writes the `compact` task, or the query, that carries out a job.

use dolmen_model::{Granularity, Interval, Segment};
use serde_json::{Map, Value, json};

use crate::node::without_nulls;
use crate::state::Partitions;
use crate::target::{Engine, Target};
use crate::{Reason, sql};

/// Druid names the task of a query by this and the query's id.
const QUERY_PREFIX: &str = "query-";

/// Returns whether a job's task is a query for a Broker, and not a task for the Overlord.
pub fn is_query(task: &Value) -> bool {
    task.get("query").is_some()
}

/// Gives a task a name, and returns the id that Druid will know it by. Druid refuses an id that it has
/// seen, so that makes a submission repeatable.
pub fn name_task(task: &mut Value, name: &str) -> String {
    if is_query(task) {
        task["context"]["sqlQueryId"] = name.into();
        return [QUERY_PREFIX, name].concat();
    }
    task["id"] = name.into();
    name.into()
}

/// Returns how many of Druid's task slots a `compact` task or a query takes.
pub fn slots_of(task: &Value) -> u32 {
    let tuning = &task["tuningConfig"];
    if is_query(task) || task["compactionRunner"]["type"] == "msq" {
        return count(&task["context"]["maxNumTasks"]).unwrap_or(2);
    }
    let is_range =
        matches!(tuning["partitionsSpec"]["type"].as_str(), Some("range" | "single_dim" | "dimension"));
    match count(&tuning["maxNumConcurrentSubTasks"]) {
        Some(subtasks) if subtasks > 1 || is_range => subtasks.saturating_add(1),
        _ => 1,
    }
}

/// Reads a number that Druid also takes as a string.
pub(crate) fn count(value: &Value) -> Option<u32> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())?.try_into().ok()
}

/// What a task is written from.
pub(crate) struct Order<'a> {
    pub data_source: &'a str,
    pub interval: Interval,
    pub target: &'a Target,
    pub reason: &'a Reason,
    pub transform: Value,
    /// The segments that are visible in the interval, and whether all lie wholly inside it.
    pub read: &'a [&'a Segment],
    pub is_enclosed: bool,
    /// For a minor compaction, the only segments to rewrite.
    pub minor: Option<&'a [&'a Segment]>,
}

impl Order<'_> {
    pub fn task(&self) -> Value {
        let Target { json: given, state, engine, .. } = self.target;
        if let Some(template) = &self.target.sql {
            let mut query = template.clone();
            query["query"] = sql::fill(&template["query"], self.data_source, self.interval).into();
            query["context"] = self.context().into();
            return query;
        }
        let granularity = self.target.granularity().map_or_else(|| one_bucket(self.interval), |it| json!(it));
        json!({
            "type": "compact",
            "dataSource": self.data_source,
            "ioConfig": {"type": "compact", "inputSpec": self.input(), "dropExisting": self.drops_existing()},
            "granularitySpec": {
                "segmentGranularity": granularity,
                "queryGranularity": state.query_granularity,
                "rollup": state.rollup,
            },
            "tuningConfig": self.tuning(),
            "dimensionsSpec": given["dimensionsSpec"],
            "metricsSpec": given["metricsSpec"],
            "transformSpec": self.transform,
            "projections": given["projections"],
            "compactionRunner": {"type": engine},
            "context": self.context(),
        })
    }

    /// Returns what the task may throw away for good.
    pub fn destroys(&self) -> Vec<&'static str> {
        let Target { json: given, state, sql, .. } = self.target;
        let losses = [
            (!self.transform["filter"].is_null(), "deletes rows"),
            (
                state.query_granularity.as_ref().is_some_and(|it| *it != Granularity::NONE),
                "coarsens timestamps",
            ),
            (state.rollup == Some(true), "rolls up rows"),
            (
                !given["dimensionsSpec"]["dimensions"].is_null() || !given["metricsSpec"].is_null(),
                "drops unlisted columns",
            ),
            (sql.is_some(), "drops what its query omits"),
        ];
        losses.into_iter().filter(|(is_so, _)| *is_so).map(|(_, loss)| loss).collect()
    }

    fn input(&self) -> Value {
        let Some(segments) = self.minor else {
            return json!({"type": "interval", "interval": self.interval});
        };
        let describe =
            |it: &&Segment| json!({"itvl": it.interval(), "ver": it.version(), "part": it.partition()});
        json!({"type": "minor", "interval": self.interval, "segments": Value::from_iter(segments.iter().map(describe))})
    }

    /// Without tombstones, old rows stay visible in a bucket that ends up empty, and its job never ends.
    fn drops_existing(&self) -> bool {
        let is_split = |it: &&Segment| {
            self.target.granularity().is_some_and(|granularity| {
                granularity.widen(it.interval()).is_ok_and(|buckets| !granularity.is_aligned(buckets))
            })
        };
        let may_end_up_empty = || !self.transform["filter"].is_null() || self.read.iter().any(is_split);
        // A native task claims the span of its inputs, so it could put tombstones over time that it has not read.
        self.target.engine == Engine::Msq
            || (self.is_enclosed
                && (self.read.iter().all(|segment| segment.is_tombstone())
                    || self.target.drops_existing.unwrap_or_else(may_end_up_empty)))
    }

    fn tuning(&self) -> Value {
        let Target { json: given, state, .. } = self.target;
        let mut tuning = without_nulls(&self.target.tuning.clone().into());
        tuning["type"] = "index_parallel".into();
        tuning["partitionsSpec"] = given["partitionsSpec"].clone();
        tuning["indexSpec"] = given["indexSpec"].clone();
        tuning["forceGuaranteedRollup"] =
            (!matches!(state.partitions, None | Some(Partitions::Dynamic { .. }))).into();
        if tuning["appendableIndexSpec"].is_null() {
            // Rows that were aggregated before have the metrics, and no longer the columns that they came from.
            let has_metrics = !given["metricsSpec"].is_null();
            tuning["appendableIndexSpec"] = json!({"type": "onheap", "preserveExistingMetrics": has_metrics});
        }
        // These are shorthands for a partitionsSpec, which Druid refuses beside one.
        if let Value::Object(fields) = &mut tuning {
            fields.retain(|name, _| name != "maxRowsPerSegment" && name != "maxTotalRows");
        }
        tuning
    }

    fn context(&self) -> Map<String, Value> {
        let mut context = self.target.context.clone();
        if self.target.sql.is_none() || !context.contains_key("priority") {
            context.insert("priority".into(), self.target.priority.into());
        }
        let mode = if self.minor.is_some() { "UNCOMPACTED_SEGMENTS_ONLY" } else { "ALL_SEGMENTS" };
        let own: [(&str, Value); 4] = [
            // Without the state on its output, the job would be planned again for ever.
            ("storeCompactionState", true.into()),
            ("indexingStateFingerprint", self.target.fingerprint.as_str().into()),
            ("compactionReason", self.reason.to_string().into()),
            ("compactionMode", mode.into()),
        ];
        context.extend(own.map(|(name, value)| (name.into(), value)));
        context.extend(self.minor.map(|_| ("useConcurrentLocks".into(), true.into())));
        context
    }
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
