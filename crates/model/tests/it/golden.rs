//! Holds the model to answers that Druid 37.0.0's own classes gave.
//!
//! Each line of `data/druid-37.jsonl.gz` has a case's input and Druid's `answer`. Where that answer is a bug,
//! `differs` has the reason and the right answer.

use std::io::{BufRead, BufReader};

use dolmen_model::{Granularity, Instant, Interval, Period, Rules, Segment, Timeline};
use flate2::read::GzDecoder;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Runs the `count` cases of one kind. `answer` returns `None` to refuse the input.
fn check(kind: &str, count: usize, answer: impl Fn(&Value) -> Option<Value>) {
    let lines = BufReader::new(GzDecoder::new(&include_bytes!("../data/druid-37.jsonl.gz")[..])).lines();
    let all = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let cases: Vec<Value> = all.filter(|case| case["kind"] == kind).collect();
    assert_eq!(cases.len(), count);
    for case in cases {
        let expected = case["differs"].get("answer").unwrap_or(&case["answer"]);
        let expected = expected.get("error").is_none().then_some(expected);
        assert_eq!(answer(&case).as_ref(), expected, "{}", case["name"]);
    }
}

fn field<T: DeserializeOwned>(case: &Value, name: &str) -> T {
    serde_json::from_value(case[name].clone()).unwrap()
}

#[test]
fn timelines() {
    check("timeline", 30, |case| {
        let payloads: Vec<Value> = field(case, "segments");
        let segments: Vec<Segment> =
            payloads.iter().map(|payload| Segment::parse(payload.to_string().as_bytes()).unwrap()).collect();
        let timeline = Timeline::new(&segments);
        let ids = |positions: Vec<usize>| {
            let mut ids: Vec<String> =
                positions.into_iter().map(|position| segments[position].id()).collect();
            ids.sort();
            ids
        };
        let slices = timeline
            .slices()
            .iter()
            .map(|slice| json!({"interval": slice.interval, "version": slice.version}));
        timeline.conflicts().is_empty().then_some(json!({
            "visible": ids(timeline.visible().collect()),
            "overshadowed": ids(timeline.overshadowed().collect()),
            "slices": slices.collect::<Value>(),
        }))
    });
}

#[test]
fn buckets() {
    check("buckets", 27, |case| {
        let granularity = Granularity::try_from(case["granularity"].clone()).ok()?;
        let interval = field(case, "interval");
        Some(
            json!({"buckets": granularity.buckets(interval).unwrap(), "aligned": granularity.is_aligned(interval)}),
        )
    });
}

#[test]
fn period_subtraction() {
    check("minus", 6, |case| {
        let (period, instants): (Period, Vec<Instant>) = (field(case, "period"), field(case, "instants"));
        Some(json!({"instants": instants.iter().map(|instant| instant.minus(period)).collect::<Vec<_>>()}))
    });
}

#[test]
fn retention() {
    check("retention", 7, |case| {
        let rules = Rules::parse(case["rules"].to_string().as_bytes()).unwrap();
        let (now, intervals): (Instant, Vec<Interval>) = (field(case, "now"), field(case, "intervals"));
        Some(
            json!({"matches": intervals.iter().map(|&interval| rules.first_match(interval, now)).collect::<Vec<_>>()}),
        )
    });
}
