//! Holds the candidate search, the state checks and the task to the plans of Druid 37.0.0's own classes.
//!
//! Each line of `tests/data/druid-37.jsonl.gz` has a plain compaction config, segments, and Druid's `answer`.
//! Where that answer is a bug, `differs` has the reason and the right answer. A plain config is one tier for
//! all of time, with the intervals that it skips held back.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::sync::Arc;

use dolmen_model::{Granularity, Interval, Period, Segment, Timeline};
use flate2::read::GzDecoder;
use serde_json::{Value, from_value, json};

use crate::node::Node;
use crate::plan::plan_tiers;
use crate::spec::target_state;
use crate::state::State;
use crate::target::Target;
use crate::{Input, Job, Reason, SpecError, Tier};

#[test]
fn plans_match_druids() {
    let lines =
        BufReader::new(GzDecoder::new(&include_bytes!("../tests/data/druid-37.jsonl.gz")[..])).lines();
    let cases: Vec<Value> = lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
    assert_eq!(cases.len(), 53);
    cases.iter().for_each(check_case);
}

fn check_case(case: &Value) {
    let (name, config) = (&case["name"], &case["spec"]["spec"]);
    let answer = case["differs"].get("answer").unwrap_or(&case["answer"]);
    let target = lower(config);
    assert_eq!(target.is_err(), answer.get("error").is_some(), "{name}: {target:?}");
    let Ok(target) = target else { return };

    let payloads = case["segments"].as_array().unwrap();
    let segments: Vec<Segment> =
        payloads.iter().map(|json| Segment::parse(json.to_string().as_bytes()).unwrap()).collect();
    let states = case["indexingStates"].as_object().into_iter().flatten();
    let indexing_states: BTreeMap<_, _> =
        states.map(|(key, state)| (key.clone(), state.to_string().into_bytes())).collect();
    let mut held_back: Vec<Interval> =
        from_value::<Option<_>>(config["skipIntervals"].clone()).unwrap().unwrap_or_default();
    held_back.push(skipped_tail(config, &segments, target.granularity()));

    let tiers = vec![Tier { range: Interval::ETERNITY, target: Arc::new(target) }];
    let input = Input { segments: &segments, indexing_states: &indexing_states, held_back: &held_back };
    let plan = plan_tiers(config["dataSource"].as_str().unwrap(), tiers, input);

    let expected = answer["jobs"].as_array().unwrap();
    let outline = |job: &Job| json!([job.interval, job.segment_ids()]);
    assert_eq!(
        plan.jobs.iter().map(outline).collect::<Vec<_>>(),
        expected.iter().map(|job| json!([job["interval"], job["segments"]])).collect::<Vec<_>>(),
        "{name}"
    );
    for (job, expected) in plan.jobs.iter().zip(expected) {
        check_task(case, job, &expected["task"]);
    }
}

fn lower(config: &Value) -> Result<Target, SpecError> {
    let mut state = json!({
        "partitionsSpec": config["tuningConfig"]["partitionsSpec"],
        "indexSpec": config["tuningConfig"]["indexSpec"],
    });
    for name in ["granularitySpec", "dimensionsSpec", "metricsSpec", "transformSpec", "projections"] {
        state[name] = config[name].clone();
    }
    if let Some(rows) = config.get("maxRowsPerSegment") {
        state["partitionsSpec"] = json!({"type": "dynamic", "maxRowsPerSegment": rows});
    }
    let target = target_state::parse(&Node::root(&state))?;
    let input_bytes_max = config["inputSegmentSizeBytes"].as_u64().unwrap_or(target.input_bytes_max);
    Ok(Target { input_bytes_max, ..target })
}

/// Returns the newest data, which `skipOffsetFromLatest` leaves alone.
fn skipped_tail(config: &Value, segments: &[Segment], granularity: Option<&Granularity>) -> Interval {
    let granularity = granularity.unwrap_or(&Granularity::NONE);
    let offset: Period = config["skipOffsetFromLatest"].as_str().unwrap_or("P1D").parse().unwrap();
    let end = granularity.ceil(Timeline::new(segments).slices().last().unwrap().chunk_interval.end).unwrap();
    Interval { start: granularity.floor(end.minus(offset)).unwrap(), end }
}

fn check_task(case: &Value, job: &Job, druids: &Value) {
    let (name, ours) = (&case["name"], &job.task);
    let mut pointers = vec![
        "/type",
        "/dataSource",
        "/ioConfig/type",
        "/ioConfig/inputSpec/type",
        "/tuningConfig/type",
        "/tuningConfig/forceGuaranteedRollup",
        "/tuningConfig/appendableIndexSpec",
        "/context/priority",
        "/context/storeCompactionState",
        "/context/compactionMode",
    ];
    if druids["compactionRunner"]["type"] == "native" {
        pointers.extend(["/compactionRunner", "/ioConfig/dropExisting"]);
    }
    for pointer in pointers {
        assert_eq!(ours.pointer(pointer), druids.pointer(pointer), "{name}: {pointer}");
    }
    let interval_of =
        |task: &Value| from_value::<Interval>(task["ioConfig"]["inputSpec"]["interval"].clone());
    assert_eq!(interval_of(ours).unwrap(), interval_of(druids).unwrap(), "{name}");
    let field_of = |task: &Value| {
        task["context"]["compactionReason"].as_str().unwrap().split('\'').nth(1).map(str::to_owned)
    };
    // Druid also knows the state behind its target's own fingerprint, which is not part of a case.
    if let Some(field) = field_of(druids).filter(|_| job.reason != Reason::UnknownState) {
        assert_eq!(field_of(ours), Some(field), "{name}");
    }

    // Druid spells out defaults, so the settings are compared in normal form.
    let [mut ours, druids] = [ours, druids].map(|task| {
        let mut settings = task.clone();
        settings["partitionsSpec"] = task["tuningConfig"]["partitionsSpec"].clone();
        settings["indexSpec"] = task["tuningConfig"]["indexSpec"].clone();
        State::read(&Node::root(&settings)).unwrap()
    });
    let granularity = ours.segment_granularity.as_ref().unwrap();
    assert_eq!(granularity.widen(job.interval).unwrap(), job.interval, "{name}");
    // For an interval that is not one named bucket, Druid guesses a granularity from its length.
    let is_inferred = case["spec"]["spec"]["granularitySpec"]["segmentGranularity"].is_null();
    if is_inferred && Granularity::of_bucket(job.interval).is_none() {
        ours.segment_granularity = druids.segment_granularity.clone();
    }
    assert_eq!(ours, druids, "{name}");
}
