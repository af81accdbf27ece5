//! Druid's operations, from the command line down to the rows.

use std::collections::BTreeSet;

use dolmen_client::proto::{AllocateSegmentsRequest, Allocation};
use serde_json::{Value, json};

use crate::support::{Cluster, get, segment, set};

const DAY: &str = "2020-01-01/2020-01-02";
const FIRST: &str = "orders_2020-01-01T00:00:00.000Z_2020-01-02T00:00:00.000Z_2020-02-01T00:00:00.000Z";
const NEWER: &str = "2020-03-01T00:00:00.000Z";

fn with(mut payload: Value, field: &str, value: impl Into<Value>) -> Value {
    payload[field] = value.into();
    payload
}

fn column(cluster: &Cluster, arguments: &[&str], field: &str) -> Vec<Value> {
    cluster.json(arguments).as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

fn count(cluster: &Cluster, filters: &[&str]) -> usize {
    column(cluster, &[&["segment", "list"], filters].concat(), "id").len()
}

fn publish(cluster: &Cluster, segments: Value) {
    cluster.file("segments.json", segments);
    cluster.ok(&["segment", "publish", "segments.json"]);
}

fn offsets(offset: u64) -> Value {
    let partitions = json!({"type": "end", "stream": "s", "partitionSequenceNumberMap": {"0": offset}});
    json!({"type": "kafka", "partitions": partitions})
}

#[test]
fn segments_are_listed_marked_and_deleted() {
    let cluster = Cluster::new();
    assert_eq!(count(&cluster, &[]), 0);
    let eternity = "-146136543-09-08T08:23:32.096Z/146140482-04-24T15:36:27.903Z";
    publish(&cluster, json!([segment(1, 0), segment(1, 1), segment(2, 0)]));
    publish(&cluster, with(segment(1, 0), "version", NEWER));
    publish(&cluster, with(with(segment(1, 0), "dataSource", "lookup"), "interval", eternity));
    assert_eq!(count(&cluster, &[]), 5);
    assert_eq!(count(&cluster, &["-d", "orders", "--visible"]), 2);
    assert_eq!(count(&cluster, &["-i", "2020-01-02/2021"]), 2);
    assert_eq!(count(&cluster, &["-i", "2020-01-02/2021", "--contained"]), 1);

    cluster.refuses(&["segment", "delete", FIRST], "mark it unused first");
    let by_day = ["-d", "orders", "-i", DAY];
    let mark = |verb| cluster.json(&[&["segment", verb], &by_day[..]].concat())["count"].clone();
    assert_eq!([mark("mark-unused"), mark("mark-unused")], [3, 0]);
    // The older version would be overshadowed, so it stays unused.
    assert_eq!(mark("mark-used"), 1);
    assert_eq!(count(&cluster, &["--unused"]), 2);
    assert_eq!(mark("delete"), 2);
    assert_eq!(count(&cluster, &["--all"]), 3);
    let audited = ["segment.markUnused", "segment.markUsed", "segment.delete"];
    assert_eq!(column(&cluster, &["audit", "list"], "type"), audited);
}

#[test]
fn a_publish_and_its_offsets_happen_together_or_not_at_all() {
    let cluster = Cluster::new();
    let command = ["segment", "publish", "new.json", "--start-offsets", "start", "--end-offsets", "end"];
    let prepare = |payload: Value, start, end| {
        cluster.file("new.json", payload);
        cluster.file("start", offsets(start));
        cluster.file("end", offsets(end));
    };
    prepare(segment(1, 0), 0, 10);
    cluster.ok(&command);
    prepare(segment(1, 1), 0, 20);
    cluster.refuses(&command, "do not match");
    prepare(segment(1, 1), 15, 20);
    cluster.refuses(&command, "not come this far");
    prepare(with(segment(1, 1), "interval", "2020-01-01/2020-01-03"), 10, 20);
    cluster.refuses(&command, "overlap");
    let stored =
        || column(&cluster, &["offsets", "list"], "payload")[0]["partitions"]["partitionOffsetMap"].clone();
    assert_eq!((count(&cluster, &[]), stored()), (1, json!({"0": 10})));

    prepare(segment(1, 1), 10, 20);
    cluster.ok(&command);
    assert_eq!((count(&cluster, &[]), stored()), (2, json!({"0": 20})));
    cluster.ok(&["offsets", "reset", "orders", "start"]);
    assert_eq!(stored(), json!({"0": 10}));
    cluster.ok(&["offsets", "delete", "orders"]);
    assert_eq!(cluster.json(&["offsets", "list"]), json!([]));
}

#[tokio::test]
async fn concurrent_allocations_through_every_node_never_share_an_id() {
    let cluster = Cluster::new();
    let allocate = async |number: u64| {
        let allocations = vec![Allocation { sequence_name: number.to_string(), ..Default::default() }];
        let (datasource, interval) = ("orders".into(), DAY.into());
        let request = AllocateSegmentsRequest { datasource, interval, allocations, ..Default::default() };
        cluster.client_of(&[number % 3 + 1]).write(request).await.unwrap().segments.remove(0).id
    };
    let ids = futures::future::join_all((0..30).map(&allocate)).await;
    assert_eq!(BTreeSet::from_iter(&ids).len(), 30);
    assert_eq!(allocate(7).await, ids[7]);
}

#[test]
fn what_is_appended_during_a_replace_is_carried_over() {
    let cluster = Cluster::new();
    publish(&cluster, segment(1, 0));
    let allocate = |sequence| {
        cluster.json(&[
            "pending",
            "allocate",
            "orders",
            DAY,
            "--sequence",
            sequence,
            "--allocator",
            "appender",
        ])
    };
    assert_eq!([&allocate("a")["id"], &allocate("b")["id"]], [&format!("{FIRST}_1"), &format!("{FIRST}_2")]);
    let append = ["segment", "append", "new.json", "--allocator", "appender"];
    cluster.file("new.json", segment(1, 1));
    cluster.ok(&[&append[..], &["--replace-lock", &format!("replacer,{DAY},{NEWER}")]].concat());
    cluster.file("new.json", with(segment(1, 0), "version", NEWER));
    cluster.ok(&["segment", "replace", "new.json", "--task", "replacer"]);
    cluster.file("new.json", segment(1, 2));
    cluster.ok(&append);

    let origins = column(&cluster, &["segment", "list", "--visible"], "upgraded_from_segment_id");
    assert_eq!(origins, [json!(null), json!(format!("{FIRST}_1")), json!(format!("{FIRST}_2"))]);
    assert_eq!(cluster.json(&["pending", "list"]), json!([]));
    assert_eq!(cluster.json(&["pending", "delete-upgrades", "replacer"])["count"], 1);
}

#[tokio::test]
async fn bad_input_names_its_cause_and_changes_nothing() {
    let cluster = Cluster::new();
    publish(&cluster, segment(1, 0));
    let before = cluster.json(&["table", "list"]);
    for (interval, cause) in
        [("2020-02-01/2020-01-01", "ends before it starts"), ("soon", "expected START/END")]
    {
        let output =
            cluster.command(&["segment", "mark-unused", "-d", "orders", "-i", interval]).output().unwrap();
        assert!(output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(cause));
    }
    for (bad, cause) in [
        (with(segment(3, 0), "interval", "2020-01-32/2020-02-01"), "2020-01-32"),
        (with(segment(3, 0), "identifier", FIRST), FIRST),
        (with(segment(3, 0), "dataSource", "other"), "cannot be published together"),
        (with(segment(3, 0), "version", "v".repeat(300)), "255"),
    ] {
        cluster.file("bad.json", json!([segment(2, 0), bad]));
        cluster.refuses(&["segment", "publish", "bad.json"], cause);
    }
    let refusal = cluster.client().write(set("huge", vec![0; (128 << 20) + 1])).await.unwrap_err();
    assert!(refusal.to_string().contains("the limit is 134217728"), "{refusal}");
    assert_eq!(cluster.json(&["table", "list"]), before);
}

#[tokio::test]
async fn a_value_of_64_megabytes_causes_no_election() {
    let cluster = Cluster::with_flags(&["--heartbeat", "200ms"]);
    let [_, follower, other] = cluster.roles().await;
    let term = cluster.status().await.term;
    let large: Vec<u8> = (0..16 << 20).flat_map(u32::to_le_bytes).collect();
    cluster.client_of(&[follower]).write(set("large", large.clone())).await.unwrap();
    assert!(cluster.client_of(&[other]).read(get("large")).await.unwrap().payload == large);
    assert_eq!(cluster.status().await.term, term);
}

#[test]
fn rules_have_a_history_and_fall_back_to_the_default() {
    let cluster = Cluster::new();
    publish(&cluster, segment(1, 0));
    let set = |rules: Value| {
        cluster.file("rules.json", rules);
        cluster.json(&["rule", "set", "orders", "rules.json", "--comment", "why"])["changed"].clone()
    };
    let drop_old = json!([{"type": "dropBeforeByPeriod", "period": "P1Y"}]);
    assert_eq!([set(json!([])), set(drop_old.clone()), set(drop_old.clone())], [true, true, false]);
    assert_eq!(column(&cluster, &["rule", "history", "orders"], "payload"), [drop_old, json!([])]);
    let verdict = |now| {
        let found = cluster.json(&["rule", "match", FIRST, "--now", now]);
        json!([found["datasource"], found["action"]])
    };
    assert_eq!(verdict("2021-01-02"), json!(["orders", "drop"]));
    assert_eq!(verdict("2021-01-01"), json!(["_default", "load"]));
    assert_eq!(column(&cluster, &["audit", "list", "--type", "rules"], "comment"), ["why", "why"]);
}

#[test]
fn config_is_swapped_by_its_bytes_and_audited_only_if_it_changes() {
    let cluster = Cluster::new();
    cluster.file("one", "{ \"a\": 1 }\n");
    cluster.file("two", "{\"a\":1}");
    cluster.ok(&["config", "set", "key", "one", "--expect-absent"]);
    cluster.refuses(&["config", "set", "key", "two", "--expect-absent"], "expected value");
    cluster.refuses(&["config", "set", "key", "two", "--expect", "two"], "expected value");
    assert_eq!(cluster.ok(&["config", "get", "key"]), "{ \"a\": 1 }\n");
    cluster.ok(&["config", "set", "key", "two", "--expect", "one"]);
    assert_eq!(column(&cluster, &["audit", "list"], "key"), ["key", "key"]);
}

#[test]
fn tasks_locks_supervisors_and_table_definitions_go_through_their_lives() {
    let cluster = Cluster::new();
    cluster.file("task.json", json!({"type": "noop", "id": "t", "dataSource": "orders"}));
    cluster.file("status.json", json!({"id": "t", "status": "SUCCESS"}));
    cluster.ok(&["task", "insert", "task.json"]);
    cluster.refuses(&["task", "insert", "task.json"], "already exists");
    assert_eq!(column(&cluster, &["task", "list"], "id"), ["t"]);
    cluster.ok(&["task", "update", "t", "--status", "status.json"]);
    cluster.refuses(&["task", "update", "t", "--status", "status.json"], "final");
    assert_eq!(column(&cluster, &["task", "list", "--finished", "-d", "orders"], "id"), ["t"]);

    cluster.file("lock.json", json!({"type": "EXCLUSIVE"}));
    let first = cluster.json(&["lock", "add", "t", "lock.json"])["id"].to_string();
    let second = cluster.json(&["lock", "add", "t", "lock.json", "--replaces", &first])["id"].clone();
    assert_eq!(column(&cluster, &["lock", "list", "t"], "id"), [second]);

    cluster.file("spec.json", json!({"type": "kafka", "spec": {"dataSchema": {"dataSource": "orders"}}}));
    cluster.ok(&["supervisor", "put", "orders", "spec.json"]);
    assert_eq!(column(&cluster, &["supervisor", "list"], "id"), ["orders"]);
    cluster.ok(&["supervisor", "terminate", "orders"]);
    assert_eq!(cluster.json(&["supervisor", "list"]), json!([]));
    assert_eq!(column(&cluster, &["supervisor", "history", "orders"], "terminated"), [true, false]);

    cluster.ok(&["catalog", "create", "druid", "orders"]);
    cluster.refuses(&["catalog", "create", "druid", "orders"], "already exists");
    assert_eq!(column(&cluster, &["catalog", "list"], "name"), ["orders"]);
    cluster.ok(&["catalog", "delete", "druid", "orders"]);
    assert_eq!(cluster.json(&["catalog", "list"]), json!([]));
}
