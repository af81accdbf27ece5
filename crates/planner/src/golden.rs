//! Holds the planner to the answers of Druid 37.0.0's own classes.
//!
//! Each line of `tests/data/druid-37.jsonl.gz` has a case and Druid's `answer`. Where that answer is a bug,
//! `differs` has the reason and, if a list of jobs can say it, the right answer.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};

use dolmen_model::{Granularity, Interval, Segment};
use flate2::read::GzDecoder;
use serde_json::{Value, from_value, json};

use crate::node::Node;
use crate::state::{State, fingerprint};
use crate::{Context, Input, Job, Plan, SkipReason, Spec, deletions, plan};

/// Checks every case of a kind, and names all that fail.
fn check_all(kind: &str, count: usize, check: fn(&Value)) {
    let lines =
        BufReader::new(GzDecoder::new(&include_bytes!("../tests/data/druid-37.jsonl.gz")[..])).lines();
    let cases = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let cases: Vec<Value> = cases.filter(|case| case["kind"] == kind).collect();
    assert_eq!(cases.len(), count);
    let failed = cases.iter().filter(|case| std::panic::catch_unwind(|| check(case)).is_err());
    assert_eq!(failed.map(|case| case["name"].to_string()).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn fingerprints_match_druids() {
    check_all("fingerprint", 13, |case| {
        let (name, answer) = (case["dataSource"].as_str().unwrap(), &case["answer"]);
        let json = match case.get("state") {
            Some(state) => fingerprint::hashed(state, &State::read(&Node::root(state)).unwrap()).to_string(),
            None => {
                crate::spec::plain::target(&Node::root(&case["config"]), Default::default())
                    .unwrap()
                    .requested
            }
        };
        assert_eq!(json, answer["json"].as_str().unwrap());
        assert_eq!(fingerprint::of(name, &json), answer["fingerprint"]);
    });
}

#[test]
fn plans_match_druids() {
    check_all("plan", 127, check_plan);
}

fn check_plan(case: &Value) {
    let answer = case["differs"].get("answer").unwrap_or(&case["answer"]);
    let is_refused = answer.get("error").is_some() || case["name"] == "a rule unfit for MSQ is accepted";
    let policy = from_value::<Option<_>>(case["cluster"]["compactionPolicy"].clone()).unwrap();
    let context = Context { policy: policy.unwrap_or_default(), ..Context::default() };
    let spec = match Spec::parse(case["spec"].to_string().as_bytes(), &context) {
        Ok(spec) => spec,
        Err(error) => return assert!(is_refused, "{error}"),
    };
    let payloads = case["segments"].as_array().unwrap().iter();
    let segments: Vec<Segment> =
        payloads.map(|json| Segment::parse(json.to_string().as_bytes()).unwrap()).collect();
    let states = case["indexingStates"].as_object().into_iter().flatten();
    let states: BTreeMap<_, _> =
        states.map(|(key, state)| (key.clone(), state.to_string().into_bytes())).collect();
    let input = Input { segments: &segments, indexing_states: &states, ..Input::default() };
    let plan = plan(&spec, input, case["now"].as_str().unwrap().parse().unwrap());
    assert_eq!(plan.skipped.iter().any(|it| matches!(it.reason, SkipReason::Invalid(_))), is_refused);

    let expected = answer["jobs"].as_array().cloned().unwrap_or_default();
    assert_eq!(
        plan.jobs.iter().map(|job| json!([job.interval, job.segment_ids()])).collect::<Vec<_>>(),
        expected.iter().map(|job| json!([job["interval"], job["segments"]])).collect::<Vec<_>>(),
    );
    if case["spec"]["spec"]["type"] == "reindexCascade" {
        check_ranges(&plan, answer);
    }
    for (job, expected) in plan.jobs.iter().zip(&expected).filter(|(_, it)| it.get("task").is_some()) {
        check_task(case, job, expected);
    }
}

/// Druid lists ranges before it applies the skip offset, and marks those that it then searches.
fn check_ranges(plan: &Plan, answer: &Value) {
    for range in answer["ranges"].as_array().into_iter().flatten().filter(|range| range["searched"] == true) {
        let interval: Interval = from_value(range["interval"].clone()).unwrap();
        let tier = plan.tiers.iter().find(|tier| tier.range == interval).expect("a tier has the range");
        assert_eq!(tier.fingerprint(), range["fingerprint"], "{} {}", tier.state(), range["config"]);
    }
}

fn check_task(case: &Value, job: &Job, expected: &Value) {
    let (ours, druids) = (&job.task, &expected["task"]);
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
        "/context/indexingStateFingerprint",
    ];
    if case["name"] == "engine native is ignored" {
        assert_eq!(ours["compactionRunner"]["type"], "native");
    } else {
        pointers.extend(["/compactionRunner", "/ioConfig/dropExisting"]);
        assert_eq!(job.slots, expected["slots"]);
    }
    for pointer in pointers {
        assert_eq!(ours.pointer(pointer), druids.pointer(pointer), "{pointer}");
    }
    let input = |task: &Value| {
        let input = &task["ioConfig"]["inputSpec"];
        (
            from_value::<Interval>(input["interval"].clone()).unwrap(),
            input["segments"].as_array().map(Vec::len),
        )
    };
    assert_eq!(input(ours), input(druids));
    let field_of = |task: &Value| {
        task["context"]["compactionReason"].as_str().unwrap().split('\'').nth(1).map(str::to_owned)
    };
    if let Some(field) = field_of(druids) {
        assert_eq!(field_of(ours), Some(field));
    }

    let deletes = case["spec"]["spec"]["type"] == "reindexCascade";
    if deletes && !ours["transformSpec"]["filter"].is_null() {
        assert_eq!(ours["transformSpec"]["filter"]["field"]["type"], "istrue");
    }
    let [mut ours, druids] = [ours, druids].map(|task| settings_of(task, deletes));
    let granularity = ours.segment_granularity.as_ref().unwrap();
    assert_eq!(granularity.widen(job.interval).unwrap(), job.interval);
    // For an interval that is not one named bucket, Druid guesses a granularity from its length.
    let is_inferred = !deletes && case["spec"]["spec"]["granularitySpec"]["segmentGranularity"].is_null();
    if is_inferred && Granularity::of_bucket(job.interval).is_none() {
        ours.segment_granularity = druids.segment_granularity.clone();
    }
    assert_eq!(ours, druids);
}

/// Druid spells out defaults, and gives deletion clauses in any order, so settings are compared in normal form.
fn settings_of(task: &Value, deletes: bool) -> State {
    let mut settings = task.clone();
    settings["partitionsSpec"] = task["tuningConfig"]["partitionsSpec"].clone();
    settings["indexSpec"] = task["tuningConfig"]["indexSpec"].clone();
    if deletes {
        let mut clauses: Vec<Value> =
            deletions::clauses(&task["transformSpec"]["filter"]).into_iter().cloned().collect();
        clauses.sort_by_key(|clause| clause["type"].to_string());
        settings["transformSpec"]["filter"] = deletions::keeping_all_but(clauses);
    }
    State::read(&Node::root(&settings)).unwrap()
}
