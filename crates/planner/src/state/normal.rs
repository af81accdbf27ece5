//! Compares dimensions, aggregators, filters and index specs by meaning.
//!
//! Druid parses these into objects and writes them back in its own way. If what it writes did not equal what
//! was asked for, a finished interval would be compacted again for ever. So a normal form leaves out every
//! default.
//!
//! Extensions add types whose defaults are not known here. Objects of such a type agree if they do on the
//! fields that both state.

use std::collections::BTreeMap;

use dolmen_model::Interval;
use serde_json::{Map, Value, json};

/// The types whose defaults are all either empty or in [`default_of`].
#[rustfmt::skip]
const KNOWN_TYPES: &[&str] = &[
    // Dimensions and projections.
    "string", "long", "float", "double", "aggregate",
    // Aggregators.
    "count", "longSum", "floatSum", "doubleSum", "longMin", "floatMin", "doubleMin", "longMax", "floatMax",
    "doubleMax", "filtered", "hyperUnique",
    // Filters.
    "and", "or", "not", "istrue", "isfalse", "selector", "equals", "null", "in", "inType", "range", "bound",
    "like", "regex", "interval", "expression",
];

/// Returns what an absent field means, where that is not null, false or an empty list.
fn default_of(kind: &str, field: &str) -> Option<Value> {
    Some(match (kind, field) {
        ("string", "multiValueHandling") => json!("SORTED_ARRAY"),
        ("string", "createBitmapIndex") => json!(true),
        ("bound", "ordering") => json!("lexicographic"),
        _ => return None,
    })
}

/// Returns the normal form of any value.
pub(super) fn value(json: &Value) -> Value {
    match json {
        Value::Array(items) => items.iter().map(value).collect(),
        Value::Object(fields) => Value::Object(object(fields)),
        other => other.clone(),
    }
}

fn object(fields: &Map<String, Value>) -> Map<String, Value> {
    let kind = fields.get("type").and_then(Value::as_str).unwrap_or_default();
    let mut normal = Map::new();
    for (name, given) in fields {
        let (name, given) = field(kind, name, value(given));
        let is_default = match default_of(kind, name) {
            Some(default) => given == default,
            None => given == json!([]) || (given == false && KNOWN_TYPES.contains(&kind)),
        };
        if !given.is_null() && !is_default {
            normal.insert(name.to_owned(), given);
        }
    }
    // A filtered aggregator takes the name of the one that it wraps.
    if kind == "filtered" && normal.get("name") == normal.get("aggregator").map(|inner| &inner["name"]) {
        normal.shift_remove("name");
    }
    normal
}

/// Returns the one spelling of a field that has several.
fn field<'a>(kind: &str, name: &'a str, given: Value) -> (&'a str, Value) {
    let as_text =
        |json: Value| if json.is_number() || json.is_boolean() { json!(json.to_string()) } else { json };
    match (kind, name, given) {
        ("in", "values", Value::Array(items)) => (name, as_set(items.into_iter().map(as_text))),
        ("inType", "values" | "sortedValues", Value::Array(items)) => ("values", as_set(items.into_iter())),
        ("selector", "value", given) | ("bound", "lower" | "upper", given) => (name, as_text(given)),
        ("bound", "ordering", Value::Object(ordering)) => {
            (name, ordering.get("type").cloned().unwrap_or_default())
        }
        ("bound", "alphaNumeric", Value::Bool(true)) => ("ordering", json!("alphanumeric")),
        ("interval", "intervals", Value::Array(items)) => {
            let respell = |item: Value| {
                serde_json::from_value::<Interval>(item.clone()).map_or(item, |parsed| json!(parsed))
            };
            (name, items.into_iter().map(respell).collect())
        }
        (_, "multiValueHandling" | "matchValueType" | "outputType" | "castToType", Value::String(text)) => {
            (name, json!(text.to_uppercase()))
        }
        (_, _, given) => (name, given),
    }
}

fn as_set(items: impl Iterator<Item = Value>) -> Value {
    // Keyed so that 1 and 1.0 sort alike.
    let key = |item: &Value| {
        item.as_f64().filter(|_| item.is_f64()).map_or_else(|| item.to_string(), |n| n.to_string())
    };
    items.map(|item| (key(&item), item)).collect::<BTreeMap<_, _>>().into_values().collect()
}

/// Returns the normal form of a dimension. A bare name is a string dimension.
pub(super) fn dimension(json: &Value) -> Value {
    match (json, json["type"].as_str()) {
        (Value::String(name), _) => json!({"type": "string", "name": name}),
        // Druid writes more fields for these, but reads none of them.
        (_, Some(kind @ ("long" | "float" | "double"))) => json!({"type": kind, "name": json["name"]}),
        (Value::Object(fields), None) => {
            let mut typed = fields.clone();
            typed.insert("type".to_owned(), json!("string"));
            Value::Object(object(&typed))
        }
        _ => value(json),
    }
}

/// Returns the normal form of a projection, without the fields that Druid derives from the others.
pub(super) fn projection(json: &Value) -> Value {
    let columns = json["groupingColumns"].as_array().into_iter().flatten();
    value(&json!({
        "type": "aggregate",
        "name": json["name"],
        "filter": json["filter"],
        "virtualColumns": json["virtualColumns"],
        "groupingColumns": columns.map(dimension).collect::<Value>(),
        "aggregators": json["aggregators"],
    }))
}

/// Returns the settings of an index spec, with those of a stock Druid filled in.
pub(super) fn index_spec(json: &Value) -> BTreeMap<String, Value> {
    let stock = [
        ("bitmap", json!({"type": "roaring"})),
        ("dimensionCompression", json!("lz4")),
        ("metricCompression", json!("lz4")),
        ("metadataCompression", json!("none")),
        ("longEncoding", json!("longs")),
        ("stringDictionaryEncoding", json!({"type": "utf8"})),
    ];
    let mut settings: BTreeMap<String, Value> =
        stock.map(|(name, setting)| (name.to_owned(), setting)).into();
    for (name, setting) in json.as_object().map(object).unwrap_or_default() {
        settings.insert(
            name,
            setting.as_str().map_or_else(|| setting.clone(), |text| json!(text.to_lowercase())),
        );
    }
    settings
}

/// Returns whether two values in normal form mean the same.
pub(super) fn agree(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Array(left), Value::Array(right)) => all_agree(left, right),
        (Value::Object(a), Value::Object(b)) => {
            let is_known = left["type"].as_str().is_some_and(|kind| KNOWN_TYPES.contains(&kind));
            (!is_known || a.len() == b.len())
                && a.iter().all(|(name, field)| b.get(name).map_or(!is_known, |other| agree(field, other)))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        _ => left == right,
    }
}

/// Returns whether two lists in normal form mean the same, item by item.
pub(super) fn all_agree(left: &[Value], right: &[Value]) -> bool {
    left.len() == right.len() && left.iter().zip(right).all(|(left, right)| agree(left, right))
}
