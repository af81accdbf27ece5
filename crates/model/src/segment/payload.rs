//! Checks a payload before it is stored, and derives the payload of a copy.

use serde_json::{Value, json};

use super::raw_object::RawObject;
use super::{WHAT, id};
use crate::{Error, Granularity, Interval, Result, Segment, ShardSpec, validate_data_source};

/// A segment together with the bytes of its `payload` column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SegmentPayload {
    /// What the bytes say.
    pub segment: Segment,
    /// The bytes to store.
    pub bytes: Vec<u8>,
}

impl SegmentPayload {
    /// Reads a payload that is already stored, as leniently as [`Segment::parse`].
    pub fn stored(bytes: Vec<u8>) -> Result<SegmentPayload> {
        Ok(SegmentPayload { segment: Segment::parse(&bytes)?, bytes })
    }

    /// Checks a payload that a client wants to publish, and refuses what Druid could not read back.
    ///
    /// The bytes stay exactly as they are, unless `dimensions`, `metrics` or `projections` is an array. Druid
    /// reads only a comma-joined string there, so that is what is stored.
    ///
    /// Aggregators, filters and load specs are not looked into: their types depend on Druid's extensions.
    pub fn check(payload: &[u8]) -> Result<SegmentPayload> {
        let mut object = RawObject::parse(payload)?;
        let segment = Segment::parse(payload)?;
        check_identity(&segment, &object.get("identifier")?)?;
        check_shard_spec(&object.get("shardSpec")?, segment.shard_spec())?;
        check_compaction_state(&object.get("lastCompactionState")?)?;
        expect("loadSpec", &object.get("loadSpec")?, Value::is_object, "an object")?;
        for name in ["binaryVersion", "totalRows"] {
            expect(name, &object.get(name)?, is_int, "a 32-bit integer")?;
        }

        let mut joined_any = false;
        for name in ["dimensions", "metrics", "projections"] {
            match object.get(name)? {
                Value::Array(names) => {
                    object.set(name, &join_names(name, &names)?);
                    joined_any = true;
                }
                other => expect(name, &other, Value::is_string, "a string or an array of strings")?,
            }
        }
        Ok(SegmentPayload { segment, bytes: if joined_any { object.into_bytes() } else { payload.to_vec() } })
    }

    /// Returns the payload of a segment with the same files under another interval, version and shard spec.
    /// Its `identifier` follows, and every other field keeps its text.
    pub fn rewrite(&self, interval: Interval, version: &str, shard_spec: &Value) -> Result<SegmentPayload> {
        let partition = ShardSpec::from_json(shard_spec)?.partition();
        let mut object = RawObject::parse(&self.bytes)?;
        object.set("interval", &json!(interval));
        object.set("version", &json!(version));
        object.set("shardSpec", shard_spec);
        object
            .set("identifier", &json!(id::format(self.segment.data_source(), interval, version, partition)));
        SegmentPayload::stored(object.into_bytes())
    }

    /// Returns the same payload, marked as compacted to the state with this fingerprint.
    pub fn with_fingerprint(&self, fingerprint: &str) -> Result<SegmentPayload> {
        let mut object = RawObject::parse(&self.bytes)?;
        object.set("indexingStateFingerprint", &json!(fingerprint));
        SegmentPayload::stored(object.into_bytes())
    }

    /// Returns the whole shard spec, with the fields that [`ShardSpec`] leaves out.
    pub fn shard_spec_json(&self) -> Result<Value> {
        Ok(match RawObject::parse(&self.bytes)?.get("shardSpec")? {
            Value::Null => json!({"type": "numbered", "partitionNum": 0, "partitions": 1}),
            shard_spec => shard_spec,
        })
    }
}

/// Refuses a value that is neither null nor accepted by `test`.
fn expect(name: &str, value: &Value, test: impl Fn(&Value) -> bool, expected: &str) -> Result<()> {
    if value.is_null() || test(value) {
        return Ok(());
    }
    Err(Error::payload(WHAT, format!("{name} must be {expected}, not {:.100}", value.to_string())))
}

fn require(name: &str, value: &Value, test: impl Fn(&Value) -> bool, expected: &str) -> Result<()> {
    if value.is_null() {
        return Err(Error::payload(WHAT, format!("{name} is missing")));
    }
    expect(name, value, test, expected)
}

fn is_int(value: &Value) -> bool {
    value.as_i64().is_some_and(|number| i32::try_from(number).is_ok())
}

fn is_array_of(test: fn(&Value) -> bool) -> impl Fn(&Value) -> bool {
    move |value| value.as_array().is_some_and(|items| items.iter().all(test))
}

fn check_identity(segment: &Segment, identifier: &Value) -> Result<()> {
    validate_data_source(segment.data_source())?;
    if segment.interval().is_empty() {
        return Err(Error::value("segment interval", &segment.interval().to_string(), "it is empty"));
    }
    if segment.version().is_empty() {
        return Err(Error::value("segment version", "", "it is empty"));
    }
    if segment.version().contains(char::is_control) {
        return Err(Error::value("segment version", segment.version(), "it contains a control character"));
    }
    let id = segment.id();
    match identifier {
        Value::String(given) if *given != id => Err(Error::value(
            "segment identifier",
            given,
            format!("the payload's other fields make it {id:?}"),
        )),
        _ => expect("identifier", identifier, Value::is_string, "a string"),
    }
}

fn check_shard_spec(json: &Value, parsed: &ShardSpec) -> Result<()> {
    if json.is_null() {
        return Ok(());
    }
    expect("shardSpec", json, Value::is_object, "an object")?;
    let names = is_array_of(Value::is_string);
    match json["type"].as_str().unwrap_or_default() {
        "numbered" | "linear" | "none" | "dim_value_set" => Ok(()),
        "tombstone" => {
            expect("partitionNum of a tombstone", &json["partitionNum"], |number| number == 0, "0")
        }
        "hashed" => {
            expect("shardSpec.bucketId", &json["bucketId"], is_int, "a 32-bit integer")?;
            expect("shardSpec.numBuckets", &json["numBuckets"], is_int, "a 32-bit integer")?;
            expect(
                "shardSpec.partitionDimensions",
                &json["partitionDimensions"],
                names,
                "an array of strings",
            )?;
            let known =
                |name: &Value| name.as_str().is_some_and(|name| name.eq_ignore_ascii_case("murmur3_32_abs"));
            expect("shardSpec.partitionFunction", &json["partitionFunction"], known, "murmur3_32_abs")
        }
        "single" => {
            require("shardSpec.dimension", &json["dimension"], Value::is_string, "a string")?;
            expect("shardSpec.start", &json["start"], Value::is_string, "a string")?;
            expect("shardSpec.end", &json["end"], Value::is_string, "a string")
        }
        "range" => {
            let some_names = |value: &Value| names(value) && value.get(0).is_some();
            let tuple = is_array_of(|value| value.is_string() || value.is_null());
            require("shardSpec.dimensions", &json["dimensions"], some_names, "one or more strings")?;
            expect("shardSpec.start", &json["start"], &tuple, "an array of strings")?;
            expect("shardSpec.end", &json["end"], &tuple, "an array of strings")
        }
        "numbered_overwrite" => match parsed {
            ShardSpec::Overwrite { roots, group_size: 1.., .. } if !roots.is_empty() => Ok(()),
            _ => Err(Error::payload(WHAT, "an overwrite needs root partitions and an atomicUpdateGroupSize")),
        },
        kind => Err(Error::value("shard spec type", kind, "Druid cannot read it")),
    }
}

fn check_compaction_state(state: &Value) -> Result<()> {
    expect("lastCompactionState", state, Value::is_object, "an object")?;
    let path = |name| format!("lastCompactionState.{name}");
    for name in ["partitionsSpec", "dimensionsSpec", "transformSpec", "indexSpec", "granularitySpec"] {
        expect(&path(name), &state[name], Value::is_object, "an object")?;
    }
    for name in ["metricsSpec", "projections"] {
        expect(&path(name), &state[name], is_array_of(Value::is_object), "an array of objects")?;
    }
    let known = |kind: &Value| {
        matches!(kind.as_str(), Some("dynamic" | "hashed" | "range" | "single_dim" | "dimension"))
    };
    expect(&path("partitionsSpec.type"), &state["partitionsSpec"]["type"], known, "a known type")?;
    for name in ["segmentGranularity", "queryGranularity"] {
        let parses = |json: &Value| Granularity::try_from(json.clone()).is_ok();
        expect(
            &format!("{}.{name}", path("granularitySpec")),
            &state["granularitySpec"][name],
            parses,
            "a granularity",
        )?;
    }
    Ok(())
}

fn join_names(field: &str, names: &[Value]) -> Result<Value> {
    let mut texts = Vec::with_capacity(names.len());
    for name in names {
        match name.as_str() {
            Some(text) if !text.is_empty() && !text.contains(',') => texts.push(text),
            _ => {
                let cause =
                    format!("{field} has {name}, but Druid stores only non-empty names without a comma");
                return Err(Error::payload(WHAT, cause));
            }
        }
    }
    Ok(Value::String(texts.join(",")))
}
