//! Worked examples of tiers, jobs and skips.

use dolmen_model::{Instant, Interval, Timeline};
use dolmen_planner::{Input, Plan, SkipReason, Skipped, name_task, plan};
use serde_json::json;

use crate::support::*;

const DAY_WEEK_MONTH: [(&str, &str); 3] = [("P3D", "DAY"), ("P45D", "WEEK"), ("PT0S", "MONTH")];

/// Asserts that the tiers cover all of time and meet at these boundaries.
fn assert_boundaries(plan: &Plan, boundaries: &[&str]) {
    let inner = boundaries.iter().map(|text| text.parse().unwrap());
    let edges: Vec<Instant> = [Instant::MAX].into_iter().chain(inner).chain([Instant::MIN]).collect();
    let expected: Vec<Interval> =
        edges.windows(2).map(|pair| Interval { start: pair[1], end: pair[0] }).collect();
    assert_eq!(plan.tiers.iter().map(|tier| tier.range).collect::<Vec<_>>(), expected);
}

fn skipped_intervals(plan: &Plan) -> Vec<Interval> {
    plan.skipped.iter().map(|skipped| skipped.interval).collect()
}

#[test]
fn boundaries_fall_on_the_older_rules_buckets() {
    let plan = plan_at(&cascade(&[("P2D", "HOUR"), ("P40D", "DAY"), ("PT0S", "MONTH")]), &[], NOW);
    assert_boundaries(&plan, &["2027-06-15", "2027-05-01"]);
    let names: Vec<String> = plan.tiers.iter().map(|tier| tier.granularity().unwrap().to_string()).collect();
    assert_eq!(names, ["HOUR", "DAY", "MONTH"]);
}

#[test]
fn days_between_the_last_month_and_the_first_week_wait() {
    let segments = fresh("DAY", "2027-03-01/2027-06-17");
    let plan = plan_at(&cascade(&DAY_WEEK_MONTH), &segments, NOW);
    assert_boundaries(&plan, &["2027-06-14", "2027-05-03"]);
    assert_eq!(plan.jobs.iter().map(|job| job.tier).collect::<Vec<_>>(), [0, 0, 0, 1, 1, 1, 1, 1, 1, 2, 2]);
    assert_eq!(
        job_intervals(&plan)[8..],
        ["2027-05-03/P1W", "2027-04-01/P1M", "2027-03-01/P1M"].map(interval)
    );
    let reason = SkipReason::CrossesTier { job: interval("2027-05-01/P1M") };
    assert_eq!(plan.skipped, [Skipped { interval: interval("2027-05-01/2027-05-03"), reason }]);
}

#[test]
fn a_thin_day_rule_fills_the_gap() {
    let spec = cascade(&[("P3D", "DAY"), ("P20D", "WEEK"), ("P21D", "DAY"), ("PT0S", "MONTH")]);
    let segments = fresh("DAY", "2027-03-01/2027-06-17");
    let plan = plan_at(&spec, &segments, NOW);
    assert_boundaries(&plan, &["2027-06-14", "2027-05-31", "2027-05-01"]);
    assert_eq!(plan.skipped, []);
    assert_eq!(plan.jobs.iter().map(|job| job.segments.len()).sum::<usize>(), segments.len());
}

#[test]
fn inverted_boundaries_give_no_jobs_and_say_why() {
    let spec = cascade(&[("P1D", "DAY"), ("P2D", "WEEK"), ("PT0S", "MONTH")]);
    let segments = fresh("DAY", "2027-03-01/2027-06-03");
    let plan = plan_at(&spec, &segments, "2027-06-03T09:40");
    assert!(plan.jobs.is_empty());
    let reason = SkipReason::Inverted {
        rule: "rules[1]".into(),
        start: "2027-06-07".parse().unwrap(),
        end: "2027-05-31".parse().unwrap(),
    };
    assert_eq!(plan.skipped, [Skipped { interval: Interval::ETERNITY, reason }]);

    let noons =
        fresh("DAY", "2027/2028").into_iter().map(|day| day.interval().start.plus("PT12H".parse().unwrap()));
    assert_eq!(noons.filter(|noon| plan_at(&spec, &[], &noon.to_string()).tiers.is_empty()).count(), 24);
}

#[test]
fn a_rule_without_granularity_leaves_its_boundary_unaligned() {
    let segments = fresh("DAY", "2027-06-14/2027-06-17");
    let plan = plan_at(&cascade(&[("P2D", ""), ("PT0S", "DAY")]), &segments, NOW);
    assert_boundaries(&plan, &["2027-06-15T09:40"]);
    assert_eq!(job_intervals(&plan), ["2027-06-16/P1D", "2027-06-14/P1D"].map(interval));
    assert_eq!(
        skipped_intervals(&plan),
        ["2027-06-15T09:40/2027-06-16", "2027-06-15/2027-06-15T09:40"].map(interval)
    );
}

#[test]
fn a_week_across_the_tiers_last_month_stays_in_use() {
    let spec = cascade(&DAY_WEEK_MONTH);
    let weeks = fresh("WEEK", "2027-03-22/2027-05-03");
    let plan = plan_at(&spec, &weeks, NOW);
    assert_eq!(job_intervals(&plan), [interval("2027-03-01/2027-05-01")]);

    let after = [weeks.clone(), run(&plan.jobs[0].task, "2")].concat();
    let timeline = Timeline::new(&after);
    assert_eq!(timeline.overshadowed().collect::<Vec<_>>(), [0, 1, 2, 3, 4]);
    assert_eq!(timeline.slices().last().unwrap().interval, interval("2027-05-01/2027-05-03"));
    assert!(plan_at(&spec, &after, NOW).jobs.is_empty());
}

#[test]
fn the_task_is_what_the_overlord_takes() {
    let partitions =
        json!({"type": "range", "partitionDimensions": ["shop"], "maxRowsPerSegment": 3_000_000});
    let state = json!({"granularitySpec": {"segmentGranularity": "day"}, "partitionsSpec": partitions});
    let segments = fresh("HOUR", "2027-05-03/PT2H");
    let plan = plan_at(&parse(&spec_json(&[("PT0S", state)])), &segments, NOW);
    assert_eq!(plan.jobs[0].bytes, 2000);
    assert_eq!(plan.jobs[0].task.get("id"), None);
    let mut task = plan.jobs[0].task.clone();
    assert_eq!(name_task(&mut task, "job_42"), "job_42");
    assert_eq!(
        task,
        json!({
            "type": "compact",
            "id": "job_42",
            "dataSource": "orders",
            "ioConfig": {
                "type": "compact",
                "inputSpec": {"type": "interval", "interval": "2027-05-03T00:00:00.000Z/2027-05-04T00:00:00.000Z"},
                "dropExisting": false,
            },
            "granularitySpec": {"segmentGranularity": "DAY", "queryGranularity": null, "rollup": null},
            "tuningConfig": {
                "type": "index_parallel",
                "partitionsSpec": partitions,
                "indexSpec": null,
                "forceGuaranteedRollup": true,
                "appendableIndexSpec": {"type": "onheap", "preserveExistingMetrics": false},
            },
            "dimensionsSpec": null,
            "metricsSpec": null,
            "transformSpec": null,
            "projections": null,
            "compactionRunner": {"type": "native"},
            "context": {"priority": 25, "storeCompactionState": true, "indexingStateFingerprint": plan.tiers[0].fingerprint(), "compactionReason": "not compacted yet", "compactionMode": "ALL_SEGMENTS"},
        })
    );
}

#[test]
fn trouble_in_one_interval_holds_back_only_its_jobs() {
    let mut segments = fresh("DAY", "2027-06-01/2027-06-05");
    segments.push(segment(interval("2027-06-04T12/PT1H"), "1", json!({})));
    segments.push(segment(Interval::ETERNITY, "9", json!({"dataSource": "other"})));
    let input =
        Input { segments: &segments, held_back: &[interval("2027-06-02T10/PT1H")], ..Input::default() };
    let plan = plan(&cascade(&[("PT0S", "DAY")]), input, NOW.parse().unwrap());
    assert_eq!(job_intervals(&plan), ["2027-06-03/P1D", "2027-06-01/P1D"].map(interval));
    assert_eq!(skipped_intervals(&plan), ["2027-06-04/P1D", "2027-06-02/P1D"].map(interval));
    assert!(matches!(plan.skipped[0].reason, SkipReason::Conflict(_)));
    assert!(matches!(plan.skipped[1].reason, SkipReason::HeldBack { .. }));
}

#[test]
fn a_suspended_supervisor_has_tiers_but_no_jobs() {
    let mut spec = spec_json(&[("PT0S", json!({}))]);
    spec["suspended"] = json!(true);
    let segments = fresh("DAY", "2027-06-01/P1D");
    let plan = plan_at(&parse(&spec), &segments, NOW);
    assert_eq!((plan.tiers.len(), plan.jobs.len()), (1, 0));
    assert_eq!(plan.skipped[0].reason, SkipReason::Suspended);
}

#[test]
fn extreme_intervals_and_periods_take_bounded_work() {
    let ages = [segment(interval("-100000000-01-01/100000000-01-01"), "1", json!({"size": i64::MAX}))];
    let plan = plan_at(&cascade(&[("P2000000000Y", "SECOND"), ("PT0S", "YEAR")]), &ages, NOW);
    assert!(matches!(plan.skipped[..], [Skipped { reason: SkipReason::TooLarge { .. }, .. }]));

    let eternity = [segment(Interval::ETERNITY, "1", json!({}))];
    for granularity in ["DAY", ""] {
        let plan = plan_at(&cascade(&[("PT0S", granularity)]), &eternity, NOW);
        assert!(plan.jobs.is_empty());
        assert_eq!(plan.skipped[0].reason, SkipReason::Unbounded { segment: Interval::ETERNITY });
    }
}
