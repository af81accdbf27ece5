//! The leader plans a cascade, and the next leader carries on with the same jobs.

use serde_json::{Value, json};

use crate::support::{Cluster, eventually, sample, segment};

fn spec(granularity: &str) -> Value {
    let target = json!({"granularitySpec": {"segmentGranularity": granularity}});
    let rule = json!({"period": "PT0S", "template": {"type": "compactInline", "targetState": target}});
    json!({"type": "compactCascade", "dataSource": "orders", "rules": [rule]})
}

fn jobs(cluster: &Cluster) -> Vec<Value> {
    cluster.json(&["compaction", "jobs"])["jobs"].as_array().unwrap().clone()
}

async fn wait_for_jobs(cluster: &Cluster, count: usize) -> Vec<Value> {
    eventually(async || Some(jobs(cluster)).filter(|jobs| jobs.len() == count)).await
}

#[tokio::test]
async fn jobs_keep_their_ids_through_a_failover_and_follow_the_segments() {
    let mut cluster = Cluster::new();
    cluster.file("segments.json", json!([segment(1, 0), segment(1, 1), segment(2, 0)]));
    cluster.ok(&["segment", "publish", "segments.json"]);
    cluster.file("spec.json", spec("DAY"));
    cluster.ok(&["compaction", "submit", "spec.json"]);
    let before = jobs(&cluster);
    assert_eq!(
        before.iter().map(|job| job["segments"].as_array().unwrap().len()).collect::<Vec<_>>(),
        [1, 2]
    );

    cluster.kill(cluster.roles().await[0]);
    cluster.file("segments.json", segment(9, 0));
    cluster.ok(&["segment", "publish", "segments.json"]);
    assert_eq!(wait_for_jobs(&cluster, 3).await[1..], before);

    cluster.ok(&["segment", "mark-unused", "-d", "orders", "-i", "2020-01-09/2020-01-10"]);
    assert_eq!(wait_for_jobs(&cluster, 2).await, before);
    cluster.file("spec.json", spec("MONTH"));
    cluster.ok(&["compaction", "submit", "spec.json"]);
    assert_eq!(
        wait_for_jobs(&cluster, 1).await[0]["interval"],
        "2020-01-01T00:00:00.000Z/2020-02-01T00:00:00.000Z"
    );
    cluster.ok(&["compaction", "terminate", "orders"]);
    assert!(jobs(&cluster).is_empty());
}

#[test]
fn the_leader_plans_the_sample_as_the_offline_planner_does() {
    let cluster = Cluster::new();
    let spec = sample("cascade.json");
    cluster.ok(&["import", &sample("pg_dump-37.sql.gz")]);
    cluster.ok(&["compaction", "submit", &spec]);
    cluster.file("segments.json", cluster.json(&["segment", "list", "-d", "events"]));
    let planned = cluster.json(&["compaction", "plan", "--spec", &spec, "--segments", "segments.json"]);
    let essence =
        |jobs: &[Value]| jobs.iter().map(|job| json!([job["interval"], job["segments"]])).collect::<Vec<_>>();
    assert!(!jobs(&cluster).is_empty());
    assert_eq!(essence(&jobs(&cluster)), essence(planned["jobs"].as_array().unwrap()));

    cluster.file("spec.json", self::spec("FORTNIGHT"));
    cluster.refuses(&["compaction", "submit", "spec.json"], "segmentGranularity");
}
