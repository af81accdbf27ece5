//! Runs random cascades over random segments, one job at a time, until nothing is planned.

use dolmen_model::{Granularity, Instant};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::support::*;

fn targets() -> Vec<Value> {
    let berlin_day = json!({"type": "period", "period": "P1D", "timeZone": "Europe/Berlin"});
    vec![
        json!({}),
        json!({"granularitySpec": {"segmentGranularity": "DAY", "queryGranularity": "HOUR"}}),
        json!({"granularitySpec": {"segmentGranularity": berlin_day}}),
        json!({
            "granularitySpec": {"segmentGranularity": "WEEK"},
            "partitionsSpec": {"type": "range", "partitionDimensions": ["shop"], "targetRowsPerSegment": 10},
            "dimensionsSpec": {"dimensions": ["plan", "shop"]},
        }),
        json!({
            "granularitySpec": {"segmentGranularity": "MONTH", "rollup": true},
            "metricsSpec": [{"type": "count", "name": "rows"}],
            "indexSpec": {"metricCompression": "zstd"},
            "transformSpec": {"filter": {"type": "null", "column": "plan"}},
        }),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn jobs_stay_in_their_tier_and_come_to_an_end(
        targets in [select(targets()), select(targets()), select(targets())],
        data in prop::collection::vec((select(vec!["HOUR", "DAY", "WEEK", "MONTH"]), 0..150_i64), 1..10),
    ) {
        let spec = parse(&spec_json(&["P10D", "P60D", "PT0S"].into_iter().zip(targets).collect::<Vec<_>>()));
        let now: Instant = NOW.parse().unwrap();
        let mut segments = Vec::new();
        for (version, (name, days_old)) in data.into_iter().enumerate() {
            let start = Instant::from_millis(now.millis() - days_old * 86_400_000);
            let bucket = name.parse::<Granularity>().unwrap().widen(interval(&format!("{start}/PT1S"))).unwrap();
            segments.push(segment(bucket, &format!("a{version}"), json!({})));
        }

        for round in 0.. {
            prop_assert!(round < 100, "the cascade does not converge");
            let plan = plan_at(&spec, &segments, NOW);
            prop_assert!(plan.jobs.iter().all(|job| plan.tiers[job.tier].range.contains(job.interval)));
            let Some(job) = plan.jobs.first() else { break };
            let output = run(&job.task, &format!("b{round:03}"));
            prop_assert_eq!(output[0].interval().span(output[output.len() - 1].interval()), job.interval);
            prop_assert!(plan_at(&spec, &output, NOW).jobs.is_empty());
            segments.extend(output);
        }
    }
}
