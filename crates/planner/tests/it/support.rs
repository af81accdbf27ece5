//! Builders for specs and segments.

use dolmen_model::{Granularity, Instant, Interval, Segment};
use dolmen_planner::{Input, Plan, Spec, plan};
use serde_json::{Value, json};

/// A Thursday.
pub const NOW: &str = "2027-06-17T09:40Z";

pub fn interval(text: &str) -> Interval {
    text.parse().unwrap()
}

/// Returns a spec for `orders` from each rule's period and target state.
pub fn spec_json(rules: &[(&str, Value)]) -> Value {
    let rule = |(period, state): &(&str, Value)| json!({"period": period, "template": {"type": "compactInline", "targetState": state}});
    json!({"type": "autocompact", "spec": {"type": "compactCascade", "dataSource": "orders", "rules": rules.iter().map(rule).collect::<Value>()}})
}

pub fn parse(spec: &Value) -> Spec {
    Spec::parse(spec.to_string().as_bytes(), &Default::default()).unwrap()
}

/// Returns a spec from each rule's period and segment granularity, which may be empty.
pub fn cascade(rules: &[(&str, &str)]) -> Spec {
    let state =
        |name: &str| json!({"granularitySpec": {"segmentGranularity": (!name.is_empty()).then_some(name)}});
    parse(&spec_json(&rules.iter().map(|&(period, name)| (period, state(name))).collect::<Vec<_>>()))
}

/// Returns a segment of `orders`, with `extra` laid over its payload.
pub fn segment(interval: Interval, version: &str, extra: Value) -> Segment {
    let mut payload = json!({"dataSource": "orders", "interval": interval, "version": version, "size": 1000});
    payload.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    Segment::parse(payload.to_string().as_bytes()).unwrap()
}

/// Returns a segment that was never compacted for each bucket of `span`.
pub fn fresh(granularity: &str, span: &str) -> Vec<Segment> {
    let buckets = granularity.parse::<Granularity>().unwrap().buckets(interval(span)).unwrap();
    buckets.into_iter().map(|bucket| segment(bucket, "1", json!({}))).collect()
}

pub fn plan_at<'a>(spec: &Spec, segments: &'a [Segment], now: &str) -> Plan<'a> {
    plan(spec, Input { segments, ..Input::default() }, now.parse::<Instant>().unwrap())
}

pub fn job_intervals(plan: &Plan) -> Vec<Interval> {
    plan.jobs.iter().map(|job| job.interval).collect()
}

/// Returns what Druid publishes for a task if every bucket has rows, with the state that it records.
pub fn run(task: &Value, version: &str) -> Vec<Segment> {
    let or = |given: &Value, default: Value| if given.is_null() { default } else { given.clone() };
    let granularities = &task["granularitySpec"];
    let state = json!({
        "partitionsSpec": or(&task["tuningConfig"]["partitionsSpec"], json!({"type": "dynamic", "maxRowsPerSegment": 5_000_000, "maxTotalRows": i64::MAX})),
        "dimensionsSpec": or(&task["dimensionsSpec"], json!({"dimensions": ["shop"]})),
        "metricsSpec": or(&task["metricsSpec"], json!([])),
        "transformSpec": task["transformSpec"],
        "indexSpec": or(&task["tuningConfig"]["indexSpec"], json!({"bitmap": {"type": "roaring"}, "longEncoding": "longs"})),
        "granularitySpec": {
            "type": "uniform",
            "segmentGranularity": granularities["segmentGranularity"],
            "queryGranularity": or(&granularities["queryGranularity"], json!({"type": "none"})),
            "rollup": or(&granularities["rollup"], json!(false)),
        },
        "projections": task["projections"],
    });
    let granularity = Granularity::try_from(granularities["segmentGranularity"].clone()).unwrap();
    let buckets =
        granularity.buckets(interval(task["ioConfig"]["inputSpec"]["interval"].as_str().unwrap())).unwrap();
    buckets
        .into_iter()
        .map(|bucket| segment(bucket, version, json!({"lastCompactionState": state})))
        .collect()
}
