//! Jobs on a mock of Druid. `tests/druid` runs native tasks on the real one.

use dolmen_proto::{SuspendCompactionRequest, TerminateCompactionRequest};
use serde_json::{Value, json};

use crate::mock_druid::MockDruid;
use crate::support::*;

async fn start(spec: Value, days: &[u32]) -> (World, MockDruid) {
    let (world, druid) = (World::new().await, MockDruid::start().await);
    world.set(druid.settings.clone()).await;
    world.publish(&hours("orders", days)).await;
    world.submit(&spec).await;
    (world, druid)
}

/// Publishes what a task for the first day would.
async fn publish_output(world: &World, task: &Value) {
    let mut output = segment("orders", "2020-01-01/P1D", "v2", 0);
    output["indexingStateFingerprint"] = task["context"]["indexingStateFingerprint"].clone();
    world.publish(&[output]).await;
}

fn by_sql(ending: &str) -> Value {
    let bounds = "__time >= TIMESTAMP '${startTimestamp}' AND __time < TIMESTAMP '${endTimestamp}'";
    let query = format!(
        "REPLACE INTO ${{dataSource}} OVERWRITE WHERE {bounds} SELECT * FROM ${{dataSource}} WHERE {bounds} {ending}"
    );
    let state = json!({"granularitySpec": {"segmentGranularity": "DAY"}});
    cascade("orders", json!({"type": "compactMsq", "targetState": state, "sqlTemplate": {"query": query}}))
}

#[tokio::test]
async fn a_job_is_sent_once_though_an_answer_and_a_leader_are_lost() {
    for spec in [daily("orders"), by_sql("PARTITIONED BY DAY")] {
        let (mut world, druid) = start(spec, &[1]).await;
        druid.state().loses_next_answer = true;
        world.round().await;
        world.change_leader().await;
        druid.state().is_behind_lost_proxy = true;
        world.round().await;
        druid.state().is_behind_lost_proxy = false;
        world.round().await;
        assert_eq!(world.states(), ["running"]);
        publish_output(&world, &druid.running()[0]).await;
        druid.end_all("SUCCESS");
        world.round().await;
        assert_eq!((world.jobs(), druid.state().submissions), (Vec::new(), 1));
    }
}

#[tokio::test]
async fn a_query_that_the_broker_refuses_fails_with_its_message() {
    let (mut world, _druid) = start(by_sql(""), &[1]).await;
    world.round().await;
    assert_eq!(world.states(), ["failing"]);
    assert!(world.jobs()[0].note.contains("REPLACE requires a PARTITIONED BY"));
}

#[tokio::test]
async fn a_failed_task_is_retried_under_a_new_id_and_a_useless_one_is_parked() {
    let (mut world, druid) = start(daily("orders"), &[1]).await;
    world.round().await;
    let id = world.jobs()[0].id.clone();
    druid.end_all("FAILED");
    world.round().await;
    assert!(world.jobs()[0].note.contains("disk full"));
    world.pass(10);
    world.round().await;
    assert_eq!(druid.running()[0]["id"], format!("{id}_2"));

    druid.end_all("SUCCESS");
    world.round().await;
    world.pass(86_400);
    world.round().await;
    assert_eq!((world.states(), druid.state().submissions), (vec!["parked".into()], 2));
    world.publish(&[segment("orders", "2020-01-01T09/PT1H", "v1", 0)]).await;
    world.round().await;
    assert_eq!(world.states(), ["waiting"]);
}

#[tokio::test]
async fn slots_count_other_peoples_tasks_and_locked_intervals_wait() {
    let (mut world, druid) = start(daily("orders"), &[1, 2, 3]).await;
    let mut msq = json!({"dataSource": "a", "engine": "msq", "skipOffsetFromLatest": "PT0S"});
    msq["granularitySpec"] = json!({"segmentGranularity": "DAY"});
    world.publish(&hours("a", &[9])).await;
    world.submit(&msq).await;
    let theirs =
        json!({"type": "compact", "compactionRunner": {"type": "msq"}, "context": {"maxNumTasks": 3}});
    druid.state().tasks.insert("theirs".into(), (theirs, "RUNNING"));
    druid.state().locks = json!({"orders": ["2020-01-03T10:00:00.000Z/2020-01-03T11:00:00.000Z"]});
    world.round().await;
    assert_eq!(world.states(), ["waiting", "waiting", "running", "waiting"]);

    druid.state().tasks.remove("theirs");
    world.round().await;
    assert_eq!(world.states(), ["running", "waiting", "running", "running"]);
    assert_eq!(druid.running()[0]["compactionRunner"]["type"], "msq");
}

#[tokio::test]
async fn tasks_are_stopped_when_their_spec_is_no_longer_wanted() {
    let (mut world, druid) = start(daily("orders"), &[1]).await;
    let settle = async |world: &mut World| {
        for _ in 0..3 {
            world.round().await;
        }
        Vec::from_iter(
            druid.running().iter().map(|task| task["granularitySpec"]["segmentGranularity"].clone()),
        )
    };
    assert_eq!(settle(&mut world).await, ["DAY"]);
    world.submit(&daily("orders")).await;
    assert_eq!((settle(&mut world).await.len(), druid.state().submissions), (1, 1));
    world.submit(&serde_json::from_str(&daily("orders").to_string().replace("DAY", "MONTH")).unwrap()).await;
    assert_eq!(settle(&mut world).await, ["MONTH"]);

    for suspended in [true, false] {
        let request =
            SuspendCompactionRequest { datasource: "orders".into(), suspended, ..Default::default() };
        write_with!(world, dolmen_compaction::suspend, request).unwrap();
        assert_eq!(settle(&mut world).await.is_empty(), suspended);
    }
    let request = TerminateCompactionRequest { datasource: "orders".into(), ..Default::default() };
    write_with!(world, dolmen_compaction::terminate, request).unwrap();
    assert_eq!((settle(&mut world).await, world.jobs()), (Vec::new(), Vec::new()));
}

#[tokio::test]
async fn a_wrong_password_or_an_unknown_certificate_is_shown() {
    let (mut world, druid) = start(daily("orders"), &[1]).await;
    let stranger = MockDruid::start().await.settings["ca_certificate"].take();
    for (change, cause) in
        [(json!({"password": "wrong"}), "401"), (json!({"ca_certificate": stranger}), "certificate")]
    {
        world.set(change).await;
        world.round().await;
        assert!(world.problems().contains(cause), "{}", world.problems());
    }
    world.set(druid.settings.clone()).await;
    world.round().await;
    assert_eq!((world.problems(), druid.running().len()), (String::new(), 1));
}

#[tokio::test]
async fn an_older_druid_gets_only_what_it_understands() {
    let bots = json!({"type": "selector", "dimension": "kind", "value": "bot"});
    let (mut world, druid) = start(json!({
        "type": "reindexCascade", "dataSource": "orders", "defaultSegmentGranularity": "DAY", "defaultPartitionsSpec": {"type": "dynamic"},
        "ruleProvider": {"type": "inline", "deletionRules": [{"id": "bots", "olderThan": "P1D", "deleteWhere": bots}]},
    }), &[1]).await;
    druid.state().version = "25.0.0";
    world.round().await;
    assert!(world.jobs()[0].note.contains("set engine to native"));
    world.set(json!({"engine": "native"})).await;
    world.round().await;
    assert_eq!(druid.running()[0]["transformSpec"]["filter"], json!({"type": "not", "field": bots}));
}
