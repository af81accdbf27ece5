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
