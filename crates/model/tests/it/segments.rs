//! Segment payloads, ids and schema fingerprints.

use dolmen_model::{Segment, SegmentId, SegmentParser, SegmentPayload, ShardSpec, schema_fingerprint};
use serde_json::{Value, json};

use crate::support::{interval, numbered};

const ID: &str = "web_logs_2024-01-01T00:00:00.000Z_2024-01-02T00:00:00.000Z_v_a_1";
const PAYLOAD: &str = r#"{"dataSource":"web_logs","interval":"2024-01-01T00:00:00.000Z/2024-01-02T00:00:00.000Z","version":"v_a","loadSpec":{"type":"local", "n":1.0E30},"dimensions":"page,städte","metrics":"","shardSpec":{"type":"numbered","partitionNum":1,"partitions":1},"binaryVersion":9,"size":1533,"identifier":"web_logs_2024-01-01T00:00:00.000Z_2024-01-02T00:00:00.000Z_v_a_1"}"#;

fn with(field: &str, value: Value) -> Vec<u8> {
    let mut payload: Value = serde_json::from_str(PAYLOAD).unwrap();
    payload["identifier"] = Value::Null;
    payload[field] = value;
    payload.to_string().into_bytes()
}

#[test]
fn a_payload_is_stored_byte_for_byte() {
    let checked = SegmentPayload::check(PAYLOAD.as_bytes()).unwrap();
    assert_eq!(checked.bytes, PAYLOAD.as_bytes());
    assert_eq!(checked.segment.id(), ID);
    assert_eq!(SegmentParser::default().parse(PAYLOAD.as_bytes()), Ok(checked.segment));
    assert!(size_of::<Segment>() <= 48);
}

#[test]
fn arrays_of_names_are_joined_and_nothing_else_changes() {
    let arrays = PAYLOAD
        .replace(r#""page,städte""#, r#"["page","städte"]"#)
        .replace(r#""metrics":"""#, r#""metrics":[]"#);
    assert_eq!(SegmentPayload::check(arrays.as_bytes()).unwrap().bytes, PAYLOAD.as_bytes());
}

#[test]
fn a_publish_is_refused_with_its_cause() {
    for (field, value, cause) in [
        ("identifier", json!("other"), "other fields make it"),
        ("dataSource", json!(""), "it is empty"),
        ("dataSource", json!("../x"), "starts with a dot"),
        ("dataSource", json!("a\tb"), "contains '\\t'"),
        ("dataSource", json!("a😀"), "contains '😀'"),
        ("interval", json!("2024/2024"), "it is empty"),
        ("interval", json!("2025/2024"), "ends before it starts"),
        ("version", json!(""), "it is empty"),
        ("size", json!(-1), "size -1 is negative"),
        ("totalRows", json!(1_u64 << 31), "totalRows must be"),
        ("loadSpec", json!("s3://x"), "loadSpec must be"),
        ("dimensions", json!(["a,b"]), "without a comma"),
        ("metrics", json!({}), "metrics must be"),
        ("shardSpec", json!({"type": "building_numbered", "bucketId": 0}), "never has it"),
        ("shardSpec", json!({"type": "novel", "partitionNum": 0, "partitions": 1}), "Druid cannot read it"),
        ("shardSpec", json!({"type": "numbered", "partitionNum": -1}), "partitionNum is -1"),
        ("shardSpec", json!({"type": "linear"}), "needs a partitionNum"),
        ("shardSpec", json!({"type": "range", "dimensions": []}), "shardSpec.dimensions"),
        ("shardSpec", json!({"type": "numbered_overwrite", "partitionId": 3}), "partitionId is 3"),
        ("lastCompactionState", json!({"granularitySpec": {"segmentGranularity": "DAILY"}}), "a granularity"),
    ] {
        let error = SegmentPayload::check(&with(field, value)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    for text in ["", "[]", "{}", &PAYLOAD.replace(r#""metrics""#, r#""dimensions""#)] {
        assert!(SegmentPayload::check(text.as_bytes()).is_err(), "{text}");
    }
}

#[test]
fn stored_payloads_may_have_a_newer_shard_type_or_none() {
    let shard_spec = |json| Segment::parse(&with("shardSpec", json)).unwrap().shard_spec().clone();
    assert_eq!(
        shard_spec(json!({"type": "novel", "partitionNum": 2, "partitions": 3})),
        ShardSpec::Numbered { partition: 2, core: 3 }
    );
    assert_eq!(shard_spec(Value::Null), ShardSpec::Numbered { partition: 0, core: 1 });
}

#[test]
fn a_rewrite_changes_only_the_identity() {
    let original = SegmentPayload::stored(PAYLOAD.into()).unwrap();
    let copy = original.rewrite(interval("2024-01-01/P1M"), "w", &numbered(1, 7)).unwrap();
    let expected = PAYLOAD
        .replace("01-02T", "02-01T")
        .replace("v_a", "w")
        .replace(r#""partitions":1"#, r#""partitions":7"#);
    assert_eq!(String::from_utf8(copy.bytes).unwrap(), expected);
}

#[test]
fn ids_split_around_underscores() {
    let id = SegmentId::parse("web_logs", ID).unwrap();
    assert_eq!((id.version.as_str(), id.partition, id.to_string()), ("v_a", 1, ID.to_owned()));
    assert_eq!(SegmentId::parse("web_logs", &ID.replace("a_1", "a_0")).unwrap().version, "v_a_0");
    for (data_source, id) in [("web", ID), ("other", ID), ("a", "a_2024_2025_v"), ("a", "a_")] {
        assert!(SegmentId::parse(data_source, id).is_err(), "{id}");
    }
}

#[test]
fn a_schema_has_the_fingerprint_that_druid_gave_it() {
    let payload = r#"{"rowSignature":[{"name":"__time","type":"LONG"},{"name":"page","type":"STRING"},{"name":"städte","type":"STRING"},{"name":"added","type":"LONG"}],"aggregatorFactories":{}}"#;
    assert_eq!(
        schema_fingerprint(payload.as_bytes(), "events", 1).unwrap(),
        "5E03BDB5D2AA639CC94EE68542ABC3B514306BFB2DFF3CA259852DB4CE059A69"
    );
    assert!(schema_fingerprint(b"{}", "events", 1).is_err());
}
