//! Worked examples of `reindexCascade` as it was proposed, which Druid cannot answer for.

use dolmen_model::{Instant, Interval};
use dolmen_planner::{Input, SkipReason, plan};
use serde_json::{Value, json};

use crate::support::*;

fn spec(mut lists: Value) -> dolmen_planner::Spec {
    lists["type"] = "inline".into();
    parse(&json!({"type": "reindexCascade", "dataSource": "orders", "ruleProvider": lists}))
}

fn granularity(period: &str, name: &str) -> Value {
    json!({"id": name, "period": period, "description": null, "granularityConfig": {"segmentGranularity": name}})
}

#[test]
fn unaligned_ranges_never_delete_early() {
    let trials = json!({"type": "selector", "dimension": "plan", "value": "trial"});
    let spec = spec(json!({
        "reindexingGranularityRules": [granularity("P10D", "DAY"), granularity("P2M", "MONTH")],
        "reindexingFilterRules": [{"id": "F", "period": "P25D", "filter": trials}],
        "reindexingMetricsRules": [],
    }));
    let segments = fresh("DAY", "2027-03-01/2027-06-17");
    let plan = plan_at(&spec, &segments, NOW);
    let oldest = Interval { start: Instant::MIN, end: "2027-04-17T09:40".parse().unwrap() };
    assert_eq!(
        Vec::from_iter(plan.tiers.iter().map(|tier| (tier.range, tier.rules.join(" ")))),
        [
            (interval("2027-05-23T09:40/2027-06-07T09:40"), "DAY".into()),
            (interval("2027-04-17T09:40/2027-05-23T09:40"), "F DAY".into()),
            (oldest, "F MONTH".into()),
        ]
    );
    let deleting = Vec::from_iter(plan.jobs.iter().filter(|job| job.destroys == ["deletes rows"]));
    assert_eq!(deleting[0].interval, interval("2027-05-22/P1D"));
    assert_eq!(
        deleting[0].task["transformSpec"]["filter"],
        json!({"type": "not", "field": {"type": "istrue", "field": trials}})
    );
    assert!(!job_intervals(&plan).contains(&interval("2027-05-23/P1D")));
}

#[test]
fn periods_whose_order_flips_give_no_jobs_and_say_why() {
    let spec = spec(
        json!({"reindexingGranularityRules": [granularity("P30D", "DAY"), granularity("P1M", "MONTH")]}),
    );
    let segments = fresh("DAY", "2027-01-01/P10D");
    let plan = plan_at(&spec, &segments, "2027-03-15T10:00");
    assert!(plan.jobs.is_empty());
    let SkipReason::Inverted { start, end, .. } = plan.skipped[0].reason else {
        panic!("{:?}", plan.skipped)
    };
    assert_eq!([start, end], ["2027-02-15T10:00", "2027-02-13T10:00"].map(|it| it.parse().unwrap()));
}

#[test]
fn projections_add_up_and_other_kinds_do_not() {
    let projection = |name: &str| json!({"type": "aggregate", "name": name, "groupingColumns": [{"type": "string", "name": "shop"}]});
    let metric = |name: &str| json!([{"type": "longSum", "name": name, "fieldName": name}]);
    let spec = spec(json!({
        "reindexingProjectionRules": [
            {"id": "a", "period": "P1D", "projections": [projection("a")]},
            {"id": "b", "period": "P9D", "projections": [projection("b")]},
        ],
        "reindexingMetricsRules": [
            {"id": "new", "period": "P1D", "metricsSpec": metric("new")},
            {"id": "old", "period": "P9D", "metricsSpec": metric("old")},
        ],
    }));
    let segments = fresh("DAY", "2027-01-01/P1D");
    let task = &plan_at(&spec, &segments, NOW).jobs[0].task;
    assert_eq!(task["projections"], json!([projection("a"), projection("b")]));
    assert_eq!(task["metricsSpec"], metric("old"));
}

#[test]
fn a_lock_holds_back_its_whole_bucket() {
    let spec = parse(&json!({"dataSource": "orders", "granularitySpec": {"segmentGranularity": "DAY"}}));
    let segments = fresh("HOUR", "2027-06-14/2027-06-17T09");
    let input =
        Input { segments: &segments, held_back: &[interval("2027-06-15T10/PT1H")], ..Input::default() };
    assert_eq!(
        job_intervals(&plan(&spec, input, NOW.parse().unwrap())),
        ["2027-06-16/P1D", "2027-06-14/P1D"].map(interval)
    );
}

#[test]
fn a_deletion_is_refused_if_another_rule_would_change_what_it_matches() {
    let parse_with = |filter: Value| {
        let provider = json!({
            "type": "inline",
            "reindexingFilterRules": [{"id": "f", "period": "P30D", "filter": filter}],
            "reindexingDimensionsRules": [{"id": "d", "period": "P90D", "dimensionsSpec": {"dimensions": ["shop"]}}],
            "reindexingMetricsRules": [{"id": "m", "period": "P90D", "metricsSpec": [{"type": "longSum", "name": "amount", "fieldName": "amount"}]}],
        });
        let spec = json!({"type": "reindexCascade", "dataSource": "orders", "ruleProvider": provider});
        dolmen_planner::Spec::parse(spec.to_string().as_bytes(), &Default::default()).map(drop)
    };
    let is = |column: &str| json!({"type": "selector", "dimension": column, "value": "1"});
    for filter in
        [json!({"type": "null", "column": "user"}), json!({"type": "not", "field": is("user")}), is("amount")]
    {
        assert!(parse_with(filter).unwrap_err().to_string().contains("reindexingFilterRules[0]"));
    }
    assert_eq!([is("user"), json!({"type": "null", "column": "shop"})].map(parse_with), [Ok(()), Ok(())]);
}

#[test]
fn a_deletion_is_sent_again_when_its_virtual_column_changes() {
    let spec = |expression: &str| {
        let column = json!({"type": "expression", "name": "v0", "expression": expression});
        let filter = json!({"type": "selector", "dimension": "v0", "value": "1"});
        let rules = json!([{"id": "f", "period": "P1D", "filter": filter, "virtualColumns": [column]}]);
        parse(
            &json!({"type": "reindexCascade", "dataSource": "orders", "engine": "msq", "ruleProvider": {"type": "inline", "reindexingFilterRules": rules}}),
        )
    };
    let old = plan_at(&spec("plan == 'trial'"), &[], NOW).tiers.remove(0);
    let segments =
        [segment(interval("2027-01-01/P1D"), "1", json!({"indexingStateFingerprint": old.fingerprint()}))];
    let indexing_states = &[(old.fingerprint().into(), old.state().into())].into();
    let input = Input { segments: &segments, indexing_states, ..Input::default() };
    assert_eq!(plan(&spec("plan != 'paid'"), input, NOW.parse().unwrap()).jobs[0].destroys, ["deletes rows"]);
}
