//! What is accepted as a spec, and how the rest is refused.

use dolmen_planner::{Spec, SpecError};
use serde_json::{Value, json};

use crate::support::*;

fn refusal(spec: &Value) -> SpecError {
    Spec::parse(spec.to_string().as_bytes(), &Default::default()).unwrap_err()
}

fn invalid_path(spec: &Value) -> String {
    match refusal(spec) {
        SpecError::Invalid { path, .. } => path,
        other => panic!("{other}"),
    }
}

#[test]
fn takes_a_bare_spec_a_byte_order_mark_and_the_older_name() {
    let text = "\u{feff}".to_owned() + &spec_json(&[("P1D", json!({}))])["spec"].to_string();
    let spec =
        Spec::parse(text.replace("targetState", "stateMatcher").as_bytes(), &Default::default()).unwrap();
    assert_eq!(
        (spec.id().as_str(), spec.data_source(), spec.suspended()),
        ("autocompact__orders", "orders", false)
    );
}

#[test]
fn takes_the_manuals_examples() {
    let manual = [
        include_str!("../../../../docs/compaction.md"),
        include_str!("../../../../docs/reference/compaction-specs.md"),
    ]
    .concat();
    let mut context = dolmen_planner::Context::default();
    let examples =
        Vec::from_iter(manual.split("```json").skip(1).map(|rest| rest.split_once("```").unwrap().0));
    let (specs, templates): (Vec<&str>, Vec<&str>) =
        examples.iter().partition(|it| it.contains(r#""dataSource":"#));
    for template in templates.iter().filter(|it| it.contains("targetState")) {
        dolmen_planner::check_template(template.as_bytes(), &context).unwrap();
        context.templates.insert("monthly".into(), template.as_bytes().into());
    }
    assert!(specs.len() >= 4);
    for spec in specs {
        Spec::parse(spec.as_bytes(), &context).unwrap();
    }
}

#[test]
fn names_the_path_of_a_bad_target_state() {
    let range = |rows: Value| json!({"partitionsSpec": {"type": "range", "partitionDimensions": ["a"], "targetRowsPerSegment": rows}});
    for (state, path) in [
        (json!({"granularitySpc": {}}), "granularitySpc"),
        (json!({"granularitySpec": "DAY"}), "granularitySpec"),
        (json!({"granularitySpec": {"segmentGranularty": "DAY"}}), "granularitySpec.segmentGranularty"),
        (json!({"granularitySpec": {"segmentGranularity": "DAILY"}}), "granularitySpec.segmentGranularity"),
        (json!({"granularitySpec": {"segmentGranularity": "ALL"}}), "granularitySpec.segmentGranularity"),
        (
            json!({"granularitySpec": {"queryGranularity": {"type": "period", "period": "P1D", "timezone": "UTC"}}}),
            "granularitySpec.queryGranularity",
        ),
        (json!({"granularitySpec": {"rollup": "yes"}}), "granularitySpec.rollup"),
        (json!({"partitionsSpec": {"type": "dynamic", "maxRows": 1}}), "partitionsSpec.maxRows"),
        (json!({"partitionsSpec": {"type": "ranged"}}), "partitionsSpec.type"),
        (range(json!(0)), "partitionsSpec.targetRowsPerSegment"),
        (range(json!(i32::MAX)), "partitionsSpec.targetRowsPerSegment"),
        (range(json!(null)), "partitionsSpec"),
        (json!({"indexSpec": {"metricCompression": "zip"}}), "indexSpec.metricCompression"),
        (json!({"dimensionsSpec": {"dimensions": ["a", {"nme": "b"}]}}), "dimensionsSpec.dimensions[1].nme"),
        (json!({"metricsSpec": [{"type": "count"}]}), "metricsSpec[0].name"),
        (
            json!({"metricsSpec": [{"type": "longSum", "name": "a", "fieldname": "a"}]}),
            "metricsSpec[0].fieldname",
        ),
        (json!({"metricsSpec": [{"type": "longSum", "name": "a"}]}), "metricsSpec[0].fieldName"),
        (json!({"metricsSpec": [{"type": "longsum", "name": "a", "fieldName": "a"}]}), "metricsSpec[0].type"),
        (
            json!({"metricsSpec": [{"type": "filtered", "filter": {"type": "null", "colum": "a"}, "aggregator": {}}]}),
            "metricsSpec[0].filter.colum",
        ),
        (json!({"transformSpec": {"filter": {"type": "selecter"}}}), "transformSpec.filter.type"),
        (json!({"transformSpec": {"filter": {}}}), "transformSpec.filter.type"),
        (
            json!({"transformSpec": {"virtualColumns": [{"type": "expression"}]}}),
            "transformSpec.virtualColumns",
        ),
        (json!({"projections": [{"name": "p", "groupingColumn": []}]}), "projections[0].groupingColumn"),
    ] {
        let spec = spec_json(&[("P1D", json!({})), ("PT0S", state)]);
        assert_eq!(invalid_path(&spec), format!("$.spec.rules[1].template.targetState.{path}"));
    }
}

#[test]
fn names_the_path_of_a_bad_outline() {
    let valid = spec_json(&[("P1D", json!({}))]).to_string();
    for (from, to, path) in [
        ("P1D", "1 day", "$.spec.rules[0].period"),
        ("P1D", "P-1D", "$.spec.rules[0].period"),
        ("period", "perod", "$.spec.rules[0].perod"),
        ("orders", "a/b", "$.spec.dataSource"),
        ("dataSource", "datasource", "$.spec.datasource"),
        ("\"spec\"", "\"suspend\":true,\"spec\"", "$.suspend"),
        ("\"spec\"", "\"id\":\"mine\",\"spec\"", "$.id"),
        ("\"targetState\"", "\"stateMatcher\":{},\"targetState\"", "$.spec.rules[0].template.stateMatcher"),
        ("\"targetState\":{}", "\"targetState\":null", "$.spec.rules[0].template.targetState"),
    ] {
        assert_eq!(invalid_path(&serde_json::from_str(&valid.replace(from, to)).unwrap()), path);
    }
    assert_eq!(invalid_path(&spec_json(&[])), "$.spec.rules");
    assert_eq!(invalid_path(&json!([])), "$");
    assert!(matches!(Spec::parse(b"{", &Default::default()), Err(SpecError::Syntax(_))));
}

#[test]
fn refuses_other_types_by_name() {
    let valid = spec_json(&[("P1D", json!({}))]).to_string();
    for (from, to) in
        [("autocompact", "kafka"), ("compactCascade", "catalog"), ("compactInline", "compactSql")]
    {
        let error = refusal(&serde_json::from_str(&valid.replace(from, to)).unwrap());
        assert!(matches!(&error, SpecError::Unsupported { name, .. } if name == to), "{error}");
    }
}
