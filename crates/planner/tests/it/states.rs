//! What counts as compacted.

use std::collections::BTreeMap;

use dolmen_planner::{Input, Reason, plan};
use serde_json::{Value, json};

use crate::support::*;

/// Returns why one segment with the `extra` fields needs compaction to `target`. The fingerprint `F` is
/// known.
fn reason(target: Value, span: &str, extra: Value) -> Option<Reason> {
    let known = json!({"granularitySpec": {"type": "uniform", "segmentGranularity": "DAY"}});
    let indexing_states = BTreeMap::from([("F".to_owned(), known.to_string().into_bytes())]);
    let segments = [segment(interval(span), "1", extra)];
    let input = Input { segments: &segments, indexing_states: &indexing_states, ..Input::default() };
    plan(&parse(&spec_json(&[("PT0S", target)])), input, NOW.parse().unwrap())
        .jobs
        .pop()
        .map(|job| job.reason)
}

fn differing_field(target: Value, recorded: Value) -> Option<&'static str> {
    reason(target, "2027-01-01/P1D", json!({"lastCompactionState": recorded})).map(|reason| match reason {
        Reason::Mismatch { field, .. } => field,
        other => panic!("{other}"),
    })
}

#[test]
fn a_state_that_druid_wrote_is_compacted() {
    let recorded = json!({
        "partitionsSpec": {"type": "dynamic", "maxRowsPerSegment": 5_000_000, "maxTotalRows": i64::MAX},
        "dimensionsSpec": {
            "dimensions": [
                {"type": "string", "name": "page", "multiValueHandling": "ARRAY", "createBitmapIndex": true},
                {"type": "long", "name": "added", "multiValueHandling": "SORTED_ARRAY", "createBitmapIndex": false},
            ],
            "dimensionExclusions": [],
            "includeAllDimensions": false,
        },
        "metricsSpec": [],
        "transformSpec": null,
        "indexSpec": {
            "bitmap": {"type": "roaring"},
            "metadataCompression": "none",
            "dimensionCompression": "lz4",
            "stringDictionaryEncoding": {"type": "utf8"},
            "metricCompression": "lz4",
            "longEncoding": "longs",
        },
        "granularitySpec": {"type": "uniform", "segmentGranularity": "DAY", "queryGranularity": {"type": "none"}, "rollup": false},
    });
    let target = json!({
        "partitionsSpec": {"type": "dynamic"},
        "dimensionsSpec": {"dimensions": [{"name": "page", "multiValueHandling": "array"}, {"type": "long", "name": "added"}]},
        "metricsSpec": [],
        "transformSpec": {},
        "indexSpec": {"dimensionCompression": "LZ4"},
        "granularitySpec": {"segmentGranularity": "DAY", "queryGranularity": "none", "rollup": false},
        "projections": [],
    });
    assert_eq!(differing_field(target, recorded.clone()), None);
    assert_eq!(
        differing_field(json!({"dimensionsSpec": {"dimensions": ["page"]}}), recorded),
        Some("dimensionsSpec")
    );
}

#[test]
fn filters_and_aggregators_compare_by_meaning() {
    let filter = |filter: Value| json!({"transformSpec": {"filter": filter}});
    let metric = |metric: Value| json!({"metricsSpec": [metric]});
    let sum = json!({"type": "longSum", "name": "n", "fieldName": "n"});
    for (target, recorded, field) in [
        (
            filter(json!({"type": "bound", "dimension": "a", "lower": 1})),
            filter(
                json!({"type": "bound", "dimension": "a", "lower": "1", "upper": null, "lowerStrict": false, "ordering": {"type": "lexicographic"}}),
            ),
            None,
        ),
        (
            filter(json!({"type": "bound", "dimension": "a", "lower": "1", "lowerStrict": true})),
            filter(json!({"type": "bound", "dimension": "a", "lower": "1"})),
            Some("transformSpec"),
        ),
        (
            filter(json!({"type": "inType", "column": "a", "matchValueType": "double", "values": [2, 1]})),
            filter(
                json!({"type": "inType", "column": "a", "matchValueType": "DOUBLE", "sortedValues": [1.0, 2.0]}),
            ),
            None,
        ),
        (filter(json!({"type": "null", "column": "a"})), json!({}), Some("transformSpec")),
        (
            metric(json!({"type": "filtered", "aggregator": sum, "filter": {"type": "true"}})),
            metric(json!({"type": "filtered", "aggregator": sum, "filter": {"type": "true"}, "name": "n"})),
            None,
        ),
        (
            metric(json!({"type": "thetaSketch", "name": "u", "fieldName": "u"})),
            metric(json!({"type": "thetaSketch", "name": "u", "fieldName": "u", "size": 16384})),
            None,
        ),
        (
            metric(json!({"type": "thetaSketch", "name": "u", "fieldName": "u", "size": 1024})),
            metric(json!({"type": "thetaSketch", "name": "u", "fieldName": "u", "size": 16384})),
            Some("metricsSpec"),
        ),
    ] {
        assert_eq!(differing_field(target.clone(), recorded), field, "{target}");
    }
}

#[test]
fn a_fingerprint_takes_precedence_but_does_not_prove_the_granularity() {
    let days = || json!({"granularitySpec": {"segmentGranularity": "DAY"}});
    let marked =
        |fingerprint| json!({"indexingStateFingerprint": fingerprint, "lastCompactionState": days()});
    assert_eq!(reason(days(), "2027-01-01/P1D", marked("F")), None);
    assert_eq!(reason(days(), "2027-01-01/P1D", marked("G")), Some(Reason::UnknownState));
    assert_eq!(
        reason(days(), "2027-01-01/PT1H", marked("F")).unwrap().to_string(),
        "'segmentGranularity' mismatch: required[DAY], current[2027-01-01T00:00:00.000Z/2027-01-01T01:00:00.000Z]"
    );
}

#[test]
fn an_unreadable_state_is_compacted_again() {
    for state in [json!(7), json!({"partitionsSpec": {"type": "novel"}})] {
        assert_eq!(
            reason(json!({}), "2027-01-01/P1D", json!({"lastCompactionState": state})),
            Some(Reason::UnknownState)
        );
    }
}
