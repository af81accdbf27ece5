//! Decides whether segments are in a target state.
//!
//! A compaction task records its settings on each segment that it writes: in full, as `lastCompactionState`,
//! or as a fingerprint that names a row of the indexing states table. A fingerprint takes precedence. Sizes
//! and counts of segments play no part, since judging by them picks some intervals for ever.
//!
//! Druid records settings with its defaults filled in, so both sides are first reduced to a [`State`].

pub(crate) mod fingerprint;
mod judge;
mod normal;
mod partitions;

use std::collections::BTreeMap;

use dolmen_model::Granularity;
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use judge::Judge;
pub(crate) use partitions::Partitions;

use crate::node::{Node, Result};
use crate::{Reason, deletions};

/// Compaction settings, wanted or recorded, in a form that can be compared.
#[derive(Debug, PartialEq)]
pub(crate) struct State {
    pub partitions: Option<Partitions>,
    pub segment_granularity: Option<Granularity>,
    pub query_granularity: Option<Granularity>,
    pub rollup: Option<bool>,
    index_spec: BTreeMap<String, Value>,
    dimensions: Option<Vec<Value>>,
    metrics: Option<Vec<Value>>,
    /// The filter and the virtual columns.
    transform: Option<Vec<Value>>,
    projections: Option<Vec<Value>>,
}

/// The comparisons, in the order in which they give the reason for a job.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Check {
    Ever,
    Known,
    Partitions,
    IndexSpec,
    SegmentGranularity,
    QueryGranularity,
    Rollup,
    Dimensions,
    Metrics,
    Transform,
    Projections,
}

type Failure = (Check, Reason);

impl State {
    /// Reads the fields that are compared, and ignores any others.
    pub fn read(state: &Node) -> Result<State> {
        let list = |node: Node, normalize: fn(&Value) -> Value| {
            node.if_present(|node| node.items(|item| Ok(normalize(item.json))))
        };
        let partitions = state.field("partitionsSpec").if_present(Partitions::read)?;
        let mut dimensions = list(state.field("dimensionsSpec").field("dimensions"), normal::dimension)?;
        // Druid may move the columns of a range partitioning to the front, so their place says nothing.
        if let (Some(dimensions), Some(Partitions::Range { columns, .. })) = (&mut dimensions, &partitions) {
            dimensions.retain(|dimension| !columns.iter().any(|column| dimension["name"] == *column));
        }
        let transform = normal::value(state.field("transformSpec").json);
        let transform = vec![transform["filter"].clone(), transform["virtualColumns"].clone()];
        let granularities = state.field("granularitySpec");
        Ok(State {
            partitions,
            segment_granularity: granularities.field("segmentGranularity").optional()?,
            query_granularity: granularities.field("queryGranularity").optional()?,
            rollup: granularities.field("rollup").optional()?,
            index_spec: normal::index_spec(state.field("indexSpec").json),
            dimensions,
            metrics: list(state.field("metricsSpec"), normal::value)?.filter(|metrics| !metrics.is_empty()),
            transform: Some(transform).filter(|parts| !parts.iter().all(Value::is_null)),
            projections: list(state.field("projections"), normal::projection)?,
        })
    }

    fn deletion_clauses(&self) -> Vec<Value> {
        self.transform.iter().flat_map(|parts| deletions::clauses(&parts[0])).cloned().collect()
    }

    /// Returns whether a virtual column now means something else, and with it perhaps any clause.
    fn redefines_column_of(&self, recorded: &State) -> bool {
        let columns = |state: &State| {
            state.transform.as_ref().and_then(|parts| parts[1].as_array().cloned()).unwrap_or_default()
        };
        let old = columns(recorded);
        columns(self)
            .iter()
            .any(|new| old.iter().any(|old| old["name"] == new["name"] && !normal::agree(new, old)))
    }

    /// Returns whether a recorded state has the same virtual columns, and a filter that deletes the same.
    fn deletes_as(&self, recorded: &State) -> bool {
        let columns = |state: &State| state.transform.as_ref().map_or(Value::Null, |parts| parts[1].clone());
        normal::all_agree(&self.deletion_clauses(), &recorded.deletion_clauses())
            && normal::agree(&columns(self), &columns(recorded))
    }

    /// Returns the first comparison that a `recorded` state fails. What this target leaves unset passes,
    /// except for the index spec, where that means Druid's defaults.
    fn first_failure(&self, recorded: &State, deletes: bool) -> Option<Failure> {
        let lists = |check, field, wanted: &Option<Vec<Value>>, found: &Option<Vec<Value>>| {
            let agree = normal::all_agree(wanted.as_ref()?, found.as_deref().unwrap_or_default());
            (!agree).then(|| mismatch(check, field, wanted, found))
        };
        let index_spec = || {
            let (wanted, found) = (&self.index_spec, &recorded.index_spec);
            let agree = wanted.keys().eq(found.keys())
                && wanted.values().zip(found.values()).all(|(a, b)| normal::agree(a, b));
            (!agree).then(|| mismatch(Check::IndexSpec, "indexSpec", wanted, found))
        };
        // With none recorded, the segment's own interval decides: see `Verdict::must_be_one_bucket`.
        let segment_granularity = || {
            let found = Some(recorded.segment_granularity.clone()?);
            compare(Check::SegmentGranularity, "segmentGranularity", &self.segment_granularity, &found)
        };
        compare(Check::Partitions, "partitionsSpec", &self.partitions, &recorded.partitions)
            .or_else(index_spec)
            .or_else(segment_granularity)
            .or_else(|| {
                compare(
                    Check::QueryGranularity,
                    "queryGranularity",
                    &self.query_granularity,
                    &recorded.query_granularity,
                )
            })
            .or_else(|| compare(Check::Rollup, "rollup", &self.rollup, &recorded.rollup))
            .or_else(|| lists(Check::Dimensions, "dimensionsSpec", &self.dimensions, &recorded.dimensions))
            .or_else(|| lists(Check::Metrics, "metricsSpec", &self.metrics, &recorded.metrics))
            .or_else(|| {
                let failure = lists(Check::Transform, "transformSpec", &self.transform, &recorded.transform);
                failure.filter(|_| !(deletes && self.deletes_as(recorded)))
            })
            .or_else(|| lists(Check::Projections, "projections", &self.projections, &recorded.projections))
    }
}

fn compare<T: PartialEq + Serialize>(
    check: Check,
    field: &'static str,
    wanted: &Option<T>,
    found: &Option<T>,
) -> Option<Failure> {
    (wanted.is_some() && wanted != found).then(|| mismatch(check, field, wanted, found))
}

fn mismatch(check: Check, field: &'static str, wanted: &impl Serialize, found: &impl Serialize) -> Failure {
    let text = |json: Value| json.as_str().map_or_else(|| json.to_string(), str::to_owned);
    (check, Reason::Mismatch { field, required: text(json!(wanted)), current: text(json!(found)) })
}
