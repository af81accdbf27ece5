//! The compare-and-swap of stream offsets.

use dolmen_model::offsets::{self, Swap};
use dolmen_model::sha1_hex;
use serde_json::{Value, json};

fn stream(kind: &str, name: &str, offsets: Value) -> Value {
    json!({"type": kind, "partitions": {"type": "end", "stream": name, "topic": name, "partitionSequenceNumberMap": offsets, "partitionOffsetMap": offsets}})
}

fn kafka(offsets: Value) -> Value {
    stream("kafka", "clicks", offsets)
}

fn swap(stored: &Value, start: &Value, end: &Value) -> Swap {
    let [stored, start, end] = [stored, start, end].map(|json| json.to_string().into_bytes());
    offsets::swap(Some(&stored), &start, &end).unwrap()
}

fn stores(json: &Value) -> Swap {
    Swap::Store(json.to_string().into_bytes())
}

#[test]
fn the_end_is_laid_over_the_stored_partitions() {
    let swapped = swap(
        &kafka(json!({"0": 5, "1": 7})),
        &kafka(json!({"1": 7, "2": 0})),
        &kafka(json!({"1": 9, "2": 3})),
    );
    assert_eq!(swapped, stores(&kafka(json!({"0": 5, "1": 9, "2": 3}))));
}

#[test]
fn the_first_offsets_get_both_names_of_each_field() {
    let short = br#"{"type":"kafka","partitions":{"stream":"clicks","partitionSequenceNumberMap":{"0":5}}}"#;
    assert_eq!(offsets::swap(None, short, short).unwrap(), stores(&kafka(json!({"0": 5}))));
    assert_eq!(offsets::normalize(short).unwrap(), kafka(json!({"0": 5})).to_string().into_bytes());
}

#[test]
fn only_a_start_that_is_ahead_may_retry() {
    let stored = kafka(json!({"0": 5, "1": 7}));
    let outcome = |start: Value| swap(&stored, &start, &start);
    assert!(matches!(outcome(kafka(json!({"0": 4, "1": 10}))), Swap::Ahead(_)));
    assert!(matches!(outcome(kafka(json!({"0": 4}))), Swap::Diverged(_)));
    assert!(matches!(outcome(stream("kafka", "views", json!({"0": 9}))), Swap::Diverged(_)));
    assert!(matches!(outcome(json!({"type": "object", "object": 1})), Swap::Diverged(_)));
    assert!(matches!(swap(&stored, &kafka(json!({"0": 0})), &stored), Swap::Diverged(_)));
}

#[test]
fn a_topic_pattern_may_widen_but_not_lose_a_topic() {
    let wide = |offsets| stream("kafka", "clicks|views", offsets);
    let (start, end) = (wide(json!({"clicks:0": 5})), wide(json!({"clicks:0": 6, "views:0": 1})));
    let merged = wide(json!({"clicks:0": 6, "clicks:1": 7, "views:0": 1}));
    assert_eq!(swap(&kafka(json!({"0": 5, "1": 7})), &start, &end), stores(&merged));
    assert!(matches!(swap(&merged, &kafka(json!({"0": 6})), &kafka(json!({"0": 8}))), Swap::Diverged(_)));
}

#[test]
fn kinesis_compares_long_numbers_and_exclusivity() {
    let number = "9".repeat(56);
    let stored = stream("kinesis", "s", json!({"shard-0": number}));
    let start = |number: &str, exclusive: Value| json!({"type": "kinesis", "partitions": {"type": "start", "stream": "s", "partitionSequenceNumberMap": {"shard-0": number}, "exclusivePartitions": exclusive}});
    let end = stream("kinesis", "s", json!({"shard-0": "EOS"}));
    assert_eq!(swap(&stored, &start(&number, json!(["shard-0"])), &end), stores(&end));
    assert!(matches!(swap(&stored, &start(&number, json!([])), &end), Swap::Diverged(_)));
    assert!(matches!(swap(&stored, &start(&format!("1{number}"), json!([])), &end), Swap::Ahead(_)));
}

#[test]
fn objects_compare_whole_and_hash_as_in_druid() {
    let object = |offset| json!({"type": "object", "object": {"0": offset}});
    let Swap::Store(bytes) = swap(&object(20), &object(20), &object(30)) else { panic!() };
    assert_eq!(sha1_hex(&bytes), "4F0C7880696EC847329EC433C50F3BF4265D8BD7");
    assert!(matches!(swap(&object(20), &object(25), &object(30)), Swap::Diverged(_)));
}

#[test]
fn offsets_that_druid_could_not_read_are_refused() {
    for json in [json!({}), json!({"type": "kafka"}), kafka(json!({"0": "5"})), kafka(json!({"x": 5}))] {
        assert!(offsets::normalize(json.to_string().as_bytes()).is_err(), "{json}");
    }
}
