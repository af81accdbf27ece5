//! Builders that the tests share.

use dolmen_model::{Interval, SegmentPayload};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

/// Makes a property test try the same cases on every run.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn interval(text: &str) -> Interval {
    text.parse().unwrap()
}

pub fn numbered(partition: u32, core: u32) -> Value {
    json!({"type": "numbered", "partitionNum": partition, "partitions": core})
}

/// Returns a segment of the datasource `events`.
pub fn payload(span: &str, version: &str, shard_spec: Value) -> SegmentPayload {
    let json = json!({"dataSource": "events", "interval": interval(span), "version": version, "shardSpec": shard_spec, "size": 1});
    SegmentPayload::check(json.to_string().as_bytes()).unwrap()
}
