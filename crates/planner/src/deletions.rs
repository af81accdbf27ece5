//! Turns deletion rules, which name rows to remove, into the filter of a task, which names rows to keep.
//!
//! A target state has Druid's own form, `not(or(X, Y))`, so that its fingerprint is Druid's. But filters are
//! three-valued, and that form also drops the rows for which a clause is unknown. So a task gets
//! `not(istrue(or(X, Y)))`, and a recorded state may have either.

use serde_json::{Value, json};

/// Returns Druid's form of the filter that removes the rows which match any clause.
pub(crate) fn keeping_all_but(mut clauses: Vec<Value>) -> Value {
    match clauses.len() {
        0 => Value::Null,
        1 => json!({"type": "not", "field": clauses.remove(0)}),
        _ => json!({"type": "not", "field": {"type": "or", "fields": clauses}}),
    }
}

/// Returns what a filter of either form removes. Any other filter has no clauses.
pub(crate) fn clauses(filter: &Value) -> Vec<&Value> {
    fn flattened(removed: &Value) -> Vec<&Value> {
        match (removed["type"].as_str(), &removed["fields"]) {
            (Some("istrue"), _) => flattened(&removed["field"]),
            (Some("or"), Value::Array(clauses)) => clauses.iter().flat_map(flattened).collect(),
            _ => vec![removed],
        }
    }
    if filter["type"] == "not" { flattened(&filter["field"]) } else { Vec::new() }
}

/// Returns the task's `transformSpec`, without the clauses that every segment has had, and whether there
/// were any such.
pub(crate) fn for_task(state: &Value, has_had: impl Fn(&Value) -> bool) -> (Value, bool) {
    let transform = &state["transformSpec"];
    let (dropped, kept): (Vec<&Value>, Vec<&Value>) =
        clauses(&transform["filter"]).into_iter().partition(|it| has_had(it));
    let mut filter = keeping_all_but(kept.into_iter().cloned().collect());
    if let Some(removed) = filter.get_mut("field") {
        *removed = json!({"type": "istrue", "field": removed.take()});
    }
    // A column goes if a dropped clause may have used it, and nothing that stays can.
    let mut columns = transform["virtualColumns"].as_array().cloned().unwrap_or_default();
    let expressions: Vec<&Value> = columns.iter().map(|column| &column["expression"]).collect();
    let (dropped_text, kept_text) =
        (json!(dropped).to_string(), json!([filter, state["partitionsSpec"], expressions]).to_string());
    columns.retain(|column| {
        let name = column["name"].to_string();
        !dropped_text.contains(&name) || kept_text.contains(name.trim_matches('"'))
    });
    let transform = match (filter.is_null(), columns.is_empty()) {
        (true, true) => Value::Null,
        (_, true) => json!({"filter": filter}),
        (_, false) => json!({"filter": filter, "virtualColumns": columns}),
    };
    (transform, !dropped.is_empty())
}

/// Returns a column that makes a clause unsafe to apply to the output of `config`, as a later job may have
/// to. The config has changed the column's values, or has dropped it and the clause may match its absence.
pub(crate) fn unrepeatable_column<'a>(
    clause: &'a Value,
    config: &Value,
    is_negated: bool,
) -> Option<&'a str> {
    let within = |inner, negates: bool| unrepeatable_column(inner, config, is_negated || negates);
    let kind = clause["type"].as_str()?;
    match kind {
        "and" | "or" => return clause["fields"].as_array()?.iter().find_map(|inner| within(inner, false)),
        "not" | "isfalse" | "istrue" => return within(&clause["field"], kind != "istrue"),
        _ => {}
    }
    let column = clause["dimension"].as_str().or(clause["column"].as_str())?;
    let lists =
        |list: &Value| list.as_array().into_iter().flatten().any(|it| it == column || it["name"] == column);
    let is_value = |value: &Value| !value.is_null() && value != "";
    let needs_a_value = match kind {
        "selector" => is_value(&clause["value"]),
        "equals" => is_value(&clause["matchValue"]),
        "in" => clause["values"].as_array()?.iter().all(is_value),
        _ => false,
    };
    let dimensions = &config["dimensionsSpec"]["dimensions"];
    let is_unsafe = match column {
        "__time" => !config["granularitySpec"]["queryGranularity"].is_null(),
        _ if lists(&config["metricsSpec"]) => true,
        _ if dimensions[0].is_null()
            || lists(dimensions)
            || lists(&config["transformSpec"]["virtualColumns"]) =>
        {
            false
        }
        _ => is_negated || !needs_a_value || !clause["extractionFn"].is_null(),
    };
    is_unsafe.then_some(column)
}
