//! Checks the outline of an aggregator.
//!
//! Druid ignores a field that it does not know. So a sketch with a misspelt `size` would be rebuilt coarser,
//! for good.

use super::filter;
use crate::node::{Node, Result};

/// Types, and the fields that they have besides `type` and `name`. Extensions add others.
const TYPES: [(&[&str], &[&str]); 13] = [
    (&["count"], &[]),
    (&["filtered"], &["filter", "aggregator"]),
    (
        &[
            "longSum",
            "longMin",
            "longMax",
            "doubleSum",
            "doubleMin",
            "doubleMax",
            "floatSum",
            "floatMin",
            "floatMax",
        ],
        &["fieldName", "expression"],
    ),
    (
        &["longFirst", "longLast", "doubleFirst", "doubleLast", "floatFirst", "floatLast"],
        &["fieldName", "timeColumn"],
    ),
    (&["stringFirst", "stringLast"], &["fieldName", "timeColumn", "maxStringBytes"]),
    (&["longAny", "doubleAny", "floatAny", "doubleMean"], &["fieldName"]),
    (&["stringAny"], &["fieldName", "maxStringBytes", "aggregateMultipleValues"]),
    (&["hyperUnique"], &["fieldName", "isInputHyperUnique", "round"]),
    (&["cardinality"], &["fields", "fieldNames", "byRow", "round"]),
    (
        &["thetaSketch"],
        &["fieldName", "size", "shouldFinalize", "isInputThetaSketch", "errorBoundsStdDev", "processAsArray"],
    ),
    (
        &["HLLSketchBuild", "HLLSketchMerge"],
        &["fieldName", "lgK", "tgtHllType", "stringEncoding", "shouldFinalize", "round", "processAsArray"],
    ),
    (
        &["quantilesDoublesSketch", "quantilesDoublesSketchMerge"],
        &["fieldName", "k", "maxStreamLength", "shouldFinalize"],
    ),
    (
        &["KllDoublesSketch", "KllDoublesSketchMerge", "KllFloatsSketch", "KllFloatsSketchMerge"],
        &["fieldName", "k", "maxStreamLength"],
    ),
];

pub(super) fn check(aggregator: &Node) -> Result<()> {
    let kind = aggregator.kind()?;
    let Some((_, fields)) = TYPES.iter().find(|(kinds, _)| kinds.contains(&kind.as_str())) else {
        aggregator
            .field("type")
            .refuse_near_miss(&kind, TYPES.iter().flat_map(|(kinds, _)| kinds.iter().copied()))?;
        return aggregator.field("name").required::<String>().map(drop);
    };
    aggregator.allow_only(&[&["type", "name"], *fields].concat())?;
    if kind == "filtered" {
        filter::check(&aggregator.field("filter"))?;
        return check(&aggregator.field("aggregator"));
    }
    if fields.contains(&"fieldName") && aggregator.field("expression").is_absent() {
        aggregator.field("fieldName").required::<String>()?;
    }
    aggregator.field("name").required::<String>().map(drop)
}
