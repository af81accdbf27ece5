//! Leases, and what the planner makes of how jobs end.

use dolmen_compaction::workers;
use dolmen_model::Instant;
use dolmen_proto::*;
use serde_json::json;

use crate::support::*;

const DAY: &str = "2020-01-01/P1D";

async fn with_one_job() -> World {
    let mut world = World::new().await;
    world.publish(&hours("orders", &[1])).await;
    world.submit(&daily("orders")).await;
    world.round().await;
    world
}

#[tokio::test]
async fn a_lease_that_ran_out_is_fenced_off() {
    let mut world = with_one_job().await;
    let stale = world.lease().await.unwrap();
    assert!(world.lease().await.is_none());
    let renewal =
        RenewLeaseRequest { job_id: stale.job.clone().unwrap().id, token: stale.token, request_id: None };
    world.pass(50);
    write_with!(world, workers::renew, renewal).unwrap();
    world.pass(50);
    world.round().await;
    assert_eq!(world.states(), ["running"]);

    world.pass(11);
    world.round().await;
    assert!(world.jobs()[0].note.contains("the lease of worker w1 ran out"));
    world.pass(11);
    let fresh = world.lease().await.unwrap();
    assert!(fresh.token > stale.token);
    assert!(write_with!(world, workers::renew, renewal).is_err());
    let refusal = world.complete(&stale, &[segment("orders", DAY, &stale.version, 0)]).await.unwrap_err();
    assert!(refusal.contains("holds no lease"), "{refusal}");
    world.complete(&fresh, &[segment("orders", DAY, &fresh.version, 0)]).await.unwrap();
    world.round().await;
    assert_eq!(world.jobs(), []);
}

#[tokio::test]
async fn a_result_that_could_lose_rows_is_refused() {
    let world = with_one_job().await;
    let lease = world.lease().await.unwrap();
    let refused = async |interval: &str, version: &str, cause: &str| {
        let refusal = world.complete(&lease, &[segment("orders", interval, version, 0)]).await.unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    };
    refused("2020-01-01/P2D", &lease.version, "within").await;
    refused(DAY, "v9", "of version").await;
    refused("2020-01-01T05/PT1H", &lease.version, "would stay visible").await;
    world.publish(&[segment("orders", "2020-01-01T07/PT1H", "v1", 0)]).await;
    refused(DAY, &lease.version, "have changed").await;
}

#[tokio::test]
async fn failures_back_off_and_hold_up_no_other_job() {
    let mut world = with_one_job().await;
    for pause in [10, 20, 40] {
        world.fail(&world.lease().await.unwrap()).await;
        world.round().await;
        world.pass(pause - 5);
        assert!(world.lease().await.is_none());
        world.pass(5);
    }
    world.fail(&world.lease().await.unwrap()).await;
    world.round().await;
    world.pass(-600);
    world.publish(&[segment("orders", "2019-12-01/PT1H", "v1", 0)]).await;
    world.round().await;
    assert!(world.lease().await.is_none());
    world.pass(601);
    assert!(world.lease().await.unwrap().job.unwrap().interval.starts_with("2019-12-01"));

    let request = ExplainCompactionRequest { datasource: "orders".into(), ..Default::default() };
    let now = Instant::from_millis(world.store.now_ms());
    let lines = Vec::from_iter(
        dolmen_compaction::explain(&world.reader(), &request, now).unwrap().map(Result::unwrap),
    );
    assert_eq!(Vec::from_iter(lines.iter().map(|line| &line.state)), ["failing", "running"]);
    assert!(lines[0].reason.contains("attempt 4 failed") && lines[0].reason.contains("out of memory"));
}

#[tokio::test]
async fn datasources_take_turns() {
    let mut world = World::new().await;
    for name in ["a", "b"] {
        world.publish(&hours(name, &[1, 2, 3])).await;
        world.submit(&daily(name)).await;
    }
    world.round().await;
    let mut order = Vec::new();
    while let Some(LeaseJobResponse { job: Some(job), .. }) = world.lease().await {
        order.push(format!("{}{}", job.datasource, &job.interval[9..10]));
        world.pass(1);
    }
    assert_eq!(order, ["a3", "b3", "a2", "b2", "a1", "b1"]);
}

#[tokio::test]
async fn late_data_waits_until_it_is_quiet_but_not_for_ever() {
    let mut world = with_one_job().await;
    let lease = world.lease().await.unwrap();
    world.complete(&lease, &[segment("orders", DAY, &lease.version, 0)]).await.unwrap();
    world.round().await;
    for partition in 1..=14 {
        world.publish(&[segment("orders", DAY, &lease.version, partition)]).await;
        world.round().await;
        world.pass(550);
        assert_eq!(world.lease().await.is_some(), partition == 14, "{partition}");
    }
}

#[tokio::test]
async fn an_unreadable_segment_holds_back_only_its_interval() {
    let mut world = World::new().await;
    world.publish(&hours("orders", &[1, 2])).await;
    world.submit(&daily("orders")).await;
    world.round().await;
    let table = world.reader().table("public", "druid_segments").unwrap();
    let row = world.reader().scan(&dolmen_store::Query::new(&table)).unwrap().next().unwrap().unwrap();
    let mut transaction = dolmen_store::testing::begin(&world.store).await;
    transaction.update(&row, vec![("payload", b"{".to_vec().into())]).await.unwrap();
    dolmen_store::testing::commit(transaction).await;
    world.round().await;
    assert_eq!(Vec::from_iter(world.jobs().iter().map(|job| &job.interval[..10])), ["2020-01-02"]);
    assert!(world.problems().contains(row.text("id").unwrap()));
}

#[tokio::test]
async fn no_job_starts_while_druid_compacts_the_datasource_itself() {
    let world = with_one_job().await;
    let set = async |datasource: &str| {
        let payload = json!({"compactionConfigs": [{"dataSource": datasource}]}).to_string().into();
        let writes =
            vec![ConfigWrite { name: "coordinator.compaction.config".into(), payload, expected: None }];
        write_with!(world, dolmen_druid::config::set, SetConfigRequest { writes, ..Default::default() })
            .unwrap();
    };
    set("orders").await;
    assert!(world.lease().await.is_none());
    assert!(world.problems().contains("compaction config of its own"));
    set("other").await;
    assert!(world.lease().await.is_some());
}
