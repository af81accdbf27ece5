//! Names a state by the hash that Druid 37 gives it, so that each knows the other's work as done.
//!
//! Druid hashes JSON whose order and defaults depend on its classes. For a type that is not known here the
//! hash may differ from Druid's. That costs nothing: the state is stored under it, and is compared by meaning.

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::{Partitions, State, normal};

pub(crate) fn of(data_source: &str, state: &str) -> String {
    hex::encode_upper(Sha256::digest([data_source.as_bytes(), &[0xFF], state.as_bytes(), &[0xFF]].concat()))
}

/// Returns the state that a target asks for, with Druid's defaults filled in.
pub(crate) fn requested(given: &Value, state: &State) -> Value {
    let mut filled = given.clone();
    filled["indexSpec"] = json!(state.index_spec);
    if let Some(Partitions::Dynamic { max_total_rows, .. }) = state.partitions
        && given["partitionsSpec"].get("maxTotalRows") != Some(&Value::Null)
    {
        filled["partitionsSpec"]["maxTotalRows"] = max_total_rows.into();
    }
    hashed(&filled, state)
}

/// Returns a state as Druid writes it for hashing.
pub(crate) fn hashed(given: &Value, state: &State) -> Value {
    let mut written = Map::new();
    let mut write = |name: &str, value: Value| {
        written.insert(name.into(), if given[name].is_null() { Value::Null } else { value })
    };
    write("dimensionsSpec", dimensions(&given["dimensionsSpec"]["dimensions"]));
    write(
        "granularitySpec",
        json!({
            "type": "uniform",
            "intervals": [],
            "queryGranularity": state.query_granularity.as_ref().map_or(json!({"type": "none"}), |it| json!(it)),
            "rollup": state.rollup.unwrap_or(true),
            "segmentGranularity": state.segment_granularity.as_ref().map_or(json!("DAY"), |it| json!(it)),
        }),
    );
    write("indexSpec", index_spec(&given["indexSpec"]));
    write("metricsSpec", ordered(&given["metricsSpec"]));
    write(
        "partitionsSpec",
        state.partitions.as_ref().map_or(Value::Null, |it| partitions(it, &given["partitionsSpec"])),
    );
    if let Some(projections) = given["projections"].as_array() {
        write("projections", projections.iter().map(projection).collect());
    }
    let mut transform = json!({"filter": ordered(&given["transformSpec"]["filter"])});
    if given["transformSpec"]["virtualColumns"].as_array().is_some_and(|columns| !columns.is_empty()) {
        transform["virtualColumns"] = ordered(&given["transformSpec"]["virtualColumns"]);
    }
    write("transformSpec", transform);
    written.into()
}

/// Returns a value without its defaults. In each object the type comes first, and then the rest by name.
fn ordered(json: &Value) -> Value {
    fn sort(json: &mut Value) {
        match json {
            Value::Array(items) => items.iter_mut().for_each(sort),
            Value::Object(fields) => {
                fields.values_mut().for_each(sort);
                fields.sort_keys();
                if let Some(kind) = fields.shift_remove("type") {
                    fields.shift_insert(0, "type".into(), kind);
                }
            }
            _ => {}
        }
    }
    let mut json = normal::value(json);
    sort(&mut json);
    json
}

fn index_spec(given: &Value) -> Value {
    let always =
        ["bitmap", "dimensionCompression", "longEncoding", "metricCompression", "stringDictionaryEncoding"];
    let mut spec: Map<String, Value> = always.into_iter().map(|name| (name.into(), Value::Null)).collect();
    spec.extend(ordered(given).as_object().cloned().unwrap_or_default());
    spec.sort_keys();
    spec.into()
}

fn partitions(partitions: &Partitions, given: &Value) -> Value {
    match partitions {
        Partitions::Dynamic { max_rows_per_segment, .. } => {
            json!({"type": "dynamic", "maxRowsPerSegment": max_rows_per_segment, "maxTotalRows": given["maxTotalRows"]})
        }
        Partitions::Hashed { max_rows_per_segment, num_shards, columns } => json!({
            "type": "hashed",
            "maxRowsPerSegment": max_rows_per_segment,
            "numShards": num_shards,
            "partitionDimensions": columns,
            "partitionFunction": "murmur3_32_abs",
        }),
        Partitions::Range { max_rows_per_segment, columns, assume_grouped } => json!({
            "type": "range",
            "assumeGrouped": assume_grouped,
            "maxRowsPerSegment": max_rows_per_segment,
            "partitionDimensions": columns,
            "targetRowsPerSegment": null,
        }),
    }
}

fn dimensions(given: &Value) -> Value {
    let Some(given) = given.as_array() else { return Value::Null };
    let dimensions: Value = given.iter().map(dimension).collect();
    json!({"dimensionExclusions": [], "dimensions": dimensions, "includeAllDimensions": false, "useSchemaDiscovery": false})
}

fn dimension(given: &Value) -> Value {
    let mut written = ordered(&normal::dimension(given));
    let kind = written["type"].as_str().unwrap_or_default().to_owned();
    if kind == "auto" {
        let mut format = json!({
            "dictionaryEncodedColumnCompression": "lz4",
            "doubleColumnCompression": "lz4",
            "doubleFieldBitmapIndexType": {"type": "dictionaryEncodedValueIndex"},
            "longColumnCompression": "lz4",
            "longColumnEncoding": "longs",
            "longFieldBitmapIndexType": {"type": "dictionaryEncodedValueIndex"},
            "objectFieldsDictionaryEncoding": {"type": "utf8"},
            "objectStorageCompression": "lz4",
            "objectStorageEncoding": "smile",
            "stringDictionaryEncoding": {"type": "utf8"},
        });
        for (name, value) in written["columnFormatSpec"].as_object().into_iter().flatten() {
            format[name] = value.clone();
        }
        written["columnFormatSpec"] = format;
        written = ordered(&written);
    }
    let is_number = ["long", "float", "double"].contains(&kind.as_str());
    let Value::Object(fields) = &mut written else { return written };
    fields.entry("createBitmapIndex").or_insert(json!(!is_number));
    fields.entry("multiValueHandling").or_insert(json!("SORTED_ARRAY"));
    // Only for a string are those two arguments of the constructor, which come before other fields.
    if kind == "string" {
        fields.sort_keys();
        fields.shift_insert(0, "type".into(), kind.into());
    }
    written
}

fn projection(given: &Value) -> Value {
    let mut written = ordered(&normal::projection(given));
    let columns = given["groupingColumns"].as_array().into_iter().flatten().map(dimension);
    let columns: Vec<Value> = columns.collect();
    let ordering = columns.iter().map(|column| json!({"columnName": column["name"], "order": "ascending"}));
    written["ordering"] = ordering.collect();
    written["groupingColumns"] = columns.into();
    written
}
