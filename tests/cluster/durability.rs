//! What is acknowledged stays, and is seen at once, whichever nodes die.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dolmen_client::proto::*;
use dolmen_client::{Client, Code, Error};
use futures::StreamExt;
use rustix::process::Signal;
use tokio::task::JoinSet;

use crate::support::{Cluster, eventually, get, set};

/// Clients that each add audit rows, which have no key of their own and so would show a repeat.
struct Writers {
    tasks: JoinSet<()>,
    acknowledged: Arc<Mutex<Vec<String>>>,
}

impl Writers {
    fn start(clients: impl IntoIterator<Item = Client>) -> Writers {
        let mut writers = Writers { tasks: JoinSet::new(), acknowledged: Arc::default() };
        for (writer, client) in clients.into_iter().enumerate() {
            let acknowledged = writers.acknowledged.clone();
            writers.tasks.spawn(async move {
                for key in (0..).map(|number: u64| format!("{writer}.{number}")) {
                    client.write(entry(&key)).await.unwrap();
                    acknowledged.lock().unwrap().push(key);
                }
            });
        }
        writers
    }

    /// Waits for fifty more writes, and checks that no writer has met an error.
    async fn make_progress(&mut self) {
        let goal = self.acknowledged.lock().unwrap().len() + 50;
        eventually(async || (self.acknowledged.lock().unwrap().len() >= goal).then_some(())).await;
        assert!(self.tasks.try_join_next().is_none(), "a writer failed");
    }

    async fn stop(mut self) -> Vec<String> {
        self.tasks.shutdown().await;
        self.acknowledged.lock().unwrap().clone()
    }
}

fn entry(key: &str) -> AddAuditEntryRequest {
    AddAuditEntryRequest { r#type: "test".into(), key: key.into(), ..Default::default() }
}

async fn stored_keys(client: &Client) -> Vec<String> {
    let entries = client.collect(ListAuditEntriesRequest::default()).await.unwrap();
    entries.into_iter().map(|entry| entry.key).collect()
}

async fn assert_each_stored_once(cluster: &Cluster, acknowledged: &[String]) {
    for id in 1..=3 {
        let stored = stored_keys(&cluster.client_of(&[id])).await;
        let distinct: BTreeSet<&String> = stored.iter().collect();
        assert_eq!(distinct.len(), stored.len(), "node {id} has a write twice");
        assert_eq!(acknowledged.iter().find(|key| !distinct.contains(key)), None, "node {id} lost a write");
    }
    cluster.assert_identical().await;
}

fn clients_of_every_node(cluster: &Cluster) -> impl Iterator<Item = Client> {
    [[1, 2, 3], [2, 3, 1], [3, 1, 2]].iter().cycle().take(9).map(|ids| cluster.client_of(ids))
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_in_flight_when_leaders_are_killed_are_applied_once() {
    let mut cluster = Cluster::new();
    let mut writers = Writers::start(clients_of_every_node(&cluster));
    for _ in 0..3 {
        writers.make_progress().await;
        let [leader, ..] = cluster.roles().await;
        cluster.kill(leader);
        writers.make_progress().await;
        cluster.start(leader);
    }
    assert_each_stored_once(&cluster, &writers.stop().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn acknowledged_writes_survive_the_killing_of_all_nodes() {
    // Frequent snapshots make a restart begin from one, with part of the log purged.
    let mut cluster = Cluster::with_flags(&["--snapshot-entries", "100"]);
    let mut writers = Writers::start(clients_of_every_node(&cluster));
    for _ in 0..3 {
        writers.make_progress().await;
        (1..=3).for_each(|id| cluster.signal(id, Signal::KILL));
        (1..=3).for_each(|id| cluster.kill(id));
        (1..=3).for_each(|id| cluster.start(id));
    }
    writers.make_progress().await;
    assert_each_stored_once(&cluster, &writers.stop().await).await;
}

#[tokio::test]
async fn a_request_sent_again_after_a_failover_gets_its_first_answer() {
    let mut cluster = Cluster::new();
    let [leader, follower, _] = cluster.roles().await;
    let request_id = Some(RequestId { id: "once".into(), ..Default::default() });
    let request = AddAuditEntryRequest { request_id: request_id.clone(), ..entry("first") };
    let first = cluster.client_of(&[leader]).write(request.clone()).await.unwrap();
    cluster.kill(leader);

    let client = cluster.client_of(&[follower]);
    assert_eq!(client.write(request).await.unwrap(), first);
    let other = client.write(AddAuditEntryRequest { request_id, ..entry("second") }).await.unwrap_err();
    assert!(other.to_string().contains("used for a different request"), "{other}");
    assert_eq!(stored_keys(&client).await, ["first"]);
}

#[tokio::test]
async fn a_refusal_does_not_speak_for_an_earlier_attempt_that_went_unanswered() {
    let cluster = Cluster::new();
    let [leader, follower, _] = cluster.roles().await;
    let client = cluster.client_of(&[follower, leader]);
    client.write(set("value", "other")).await.unwrap();
    cluster.signal(follower, Signal::STOP);
    let mut swap = set("value", "new");
    swap.writes[0].expected = Some(config_write::Expected::ExpectedPayload("old".into()));
    let error = client.write(swap).await.unwrap_err();
    assert!(
        matches!(error, Error::MayHaveHappened { .. }) && error.to_string().contains("expected"),
        "{error}"
    );
}

#[tokio::test]
async fn every_node_reads_a_write_the_moment_it_is_acknowledged() {
    let cluster = Cluster::new();
    let clients = [1, 2, 3].map(|id| cluster.client_of(&[id]));
    for number in 0..300 {
        clients[number % 3].write(set("counter", number.to_string())).await.unwrap();
        let reads = futures::future::try_join_all(clients.iter().map(|client| client.read(get("counter"))));
        assert!(reads.await.unwrap().iter().all(|read| read.payload == number.to_string()));
    }
}

#[tokio::test]
async fn a_node_that_was_paused_never_answers_from_its_old_state() {
    let cluster = Cluster::new();
    for (round, paused_role) in [0, 1].into_iter().enumerate() {
        let roles = cluster.roles().await;
        let (paused, writer) = (cluster.client_of(&[roles[paused_role]]), cluster.client_of(&[roles[2]]));
        paused.write(set("value", "old")).await.unwrap();
        cluster.signal(roles[paused_role], Signal::STOP);
        writer.write(set("value", round.to_string())).await.unwrap();
        // The read is already waiting in its socket when the node wakes.
        let (read, ()) = tokio::join!(paused.read(get("value")), async {
            tokio::time::sleep(Duration::from_millis(50)).await;
            cluster.signal(roles[paused_role], Signal::CONT);
        });
        assert_eq!(read.unwrap().payload, round.to_string());
    }
}

#[tokio::test]
async fn a_node_without_a_majority_fails_within_five_seconds() {
    for survivor_role in [0, 1] {
        let mut cluster = Cluster::new();
        let survivor = cluster.roles().await[survivor_role];
        let client = cluster.client_with(&[survivor], Duration::ZERO);
        cluster.client_of(&[survivor]).write(set("value", "kept")).await.unwrap();
        client.read(get("value")).await.unwrap();
        (1..=3).filter(|&id| id != survivor).for_each(|id| cluster.kill(id));

        let start = Instant::now();
        let (read, write) = tokio::join!(client.read(get("value")), client.write(set("other", "lost")));
        assert!(start.elapsed() < Duration::from_secs(5), "{:?}", start.elapsed());
        assert!(matches!(&read, Err(Error::NotHappened(status)) if status.code() == Code::Unavailable));
        assert!(read.unwrap_err().to_string().contains("majority"));
        // A leader has the entry in its log, from where it may yet be committed.
        let write = write.unwrap_err();
        if survivor_role == 0 {
            assert!(matches!(write, Error::MayHaveHappened { .. }), "{write}");
        }
        let request_id = Some(RequestId { id: "sent before".into(), ..Default::default() });
        let retry = client.write(SetConfigRequest { request_id, ..set("third", "lost") }).await;
        assert!(matches!(retry, Err(Error::MayHaveHappened { .. })));

        let local = GetConfigRequest { consistency: Consistency::Local.into(), ..get("value") };
        assert_eq!(client.read(local).await.unwrap().payload, "kept");
    }
}

#[tokio::test]
async fn a_node_that_was_down_past_the_purge_catches_up_by_snapshot() {
    let mut cluster = Cluster::with_flags(&["--snapshot-entries", "50"]);
    let [leader, absent, other] = cluster.roles().await;
    let client = cluster.client_of(&[leader]);
    let large: Vec<u8> = (0..5_000_000).map(|_| rand::random()).collect();
    cluster.kill(absent);
    let missed = client.write(set("large", large.clone())).await.unwrap().revision;
    let mut count = 0;
    eventually(async || {
        for _ in 0..20 {
            client.write(entry(&count.to_string())).await.unwrap();
            count += 1;
        }
        let nodes = client.read(GetClusterStatusRequest::default()).await.unwrap().nodes;
        nodes.iter().all(|node| node.id == absent || node.purged_revision > missed).then_some(())
    })
    .await;

    cluster.start(absent);
    let returned = cluster.client_of(&[absent]);
    assert!(returned.read(get("large")).await.unwrap().payload == large);
    cluster.assert_identical().await;
    // What it was sent is on its disk, and is enough for it to be part of the majority.
    cluster.kill(absent);
    cluster.kill(other);
    cluster.start(absent);
    returned.write(entry("after")).await.unwrap();
    assert_eq!(stored_keys(&returned).await.len(), count + 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_is_told_to_stop_hands_over_first() {
    let mut cluster = Cluster::with_flags(&["--heartbeat", "200ms"]);
    let [leader, follower, _] = cluster.roles().await;
    let mut writers = Writers::start(clients_of_every_node(&cluster));
    writers.make_progress().await;
    assert!(cluster.take(leader).terminate().success());
    // A local read waits for no election, and with these heartbeats none would have begun yet.
    let local = GetClusterStatusRequest { consistency: Consistency::Local.into() };
    let successor = cluster.client_of(&[follower]).read(local).await.unwrap().leader;
    assert!(successor.is_some_and(|successor| successor != leader), "{successor:?}");
    writers.make_progress().await;
    cluster.start(leader);
    assert_each_stored_once(&cluster, &writers.stop().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_feed_goes_on_through_a_failover_with_no_gap_or_repeat() {
    let mut cluster = Cluster::new();
    let roles = cluster.roles().await;
    let request = WatchChangesRequest { tables: vec!["druid_audit".into()], ..Default::default() };
    let mut feed = cluster.client_of(&roles).watch(request);
    assert!(feed.next().await.unwrap().unwrap().changes.is_empty());
    let mut writers = Writers::start(clients_of_every_node(&cluster));
    let mut seen = Vec::new();
    let mut revision = 0;
    while seen.last().is_none_or(|key| key != "last") {
        let message = feed.next().await.unwrap().unwrap();
        assert!(message.revision > std::mem::replace(&mut revision, message.revision));
        for change in message.changes {
            let Some(value::Kind::Text(key)) = change.after.unwrap().values["audit_key"].kind.clone() else {
                panic!("an audit key is text");
            };
            seen.push(key);
        }
        if seen.len() == 30 {
            cluster.kill(roles[0]);
            writers.make_progress().await;
            writers.tasks.shutdown().await;
            cluster.client().write(entry("last")).await.unwrap();
        }
    }
    let acknowledged = writers.stop().await;
    let distinct: BTreeSet<&String> = seen.iter().collect();
    assert_eq!(distinct.len(), seen.len());
    assert!(acknowledged.iter().all(|key| distinct.contains(key)));
}
