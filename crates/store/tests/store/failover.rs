use std::pin::pin;

use bytes::Bytes;
use dolmen_store::testing::TestCluster;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_on_a_follower_keeps_its_locks_and_stage_through_a_failover() {
    let cluster = TestCluster::start(3).await;
    let store = cluster.follower().await;
    let table = items(store, "items").await;
    let mut transaction = begin(store).await;
    let first = transaction.insert(&table, vec![("payload", vec![7; 3 << 20].into())]).await.unwrap();
    transaction.insert(&table, item(-1, 1)).await.unwrap();

    cluster.isolate(cluster.leader().await);
    transaction.refresh(true).await.unwrap();
    let mut rival = pin!(put(cluster.leader().await, &table, item(-1, 2)));
    assert_waits(&mut rival).await;
    assert!(transaction.insert(&table, vec![]).await.unwrap() > first, "serials grow across leaders");
    assert!(commit(transaction).await < rival.await);
    assert_eq!(read(store).await.row_count(&table).unwrap(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_whose_locks_were_used_fails_and_one_whose_were_not_commits() {
    let cluster = TestCluster::start(3).await;
    let store = cluster.leader().await;
    let table = items(store, "items").await;
    let (mut at_statement, mut at_commit, mut untouched) =
        (begin(store).await, begin(store).await, begin(store).await);
    at_statement.insert(&table, item(1, 1)).await.unwrap();
    at_commit.insert(&table, item(2, 1)).await.unwrap();
    untouched.insert(&table, item(3, 1)).await.unwrap();

    cluster.isolate(store);
    put(cluster.leader().await, &table, item(1, 2)).await;
    put(cluster.leader().await, &table, item(2, 2)).await;
    cluster.heal();
    eventually(async || store.read(Consistency::Linearizable).await.is_ok()).await;

    assert!(matches!(at_statement.refresh(true).await, Err(Error::LocksLost)));
    assert!(matches!(at_commit.commit(&Request::default(), Bytes::new()).await, Err(Error::Conflict)));
    commit(untouched).await;
    assert_eq!(ids(read(store).await.scan(&Query::new(&table).equals("shelf", 1))), [3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_lock_is_not_reported_as_a_duplicate_key() {
    let cluster = TestCluster::start(3).await;
    let store = cluster.leader().await;
    let table = items(store, "items").await;
    let mut transaction = begin(store).await;
    assert!(transaction.get_for_update(&table, &[1.into()]).await.unwrap().is_none());
    transaction.lock_rows(&table, [vec![2.into()]]).await.unwrap();
    transaction.insert(&table, vec![("id", 3.into()), ("payload", vec![7; 2 << 20].into())]).await.unwrap();

    cluster.isolate(store);
    put(cluster.leader().await, &table, item(1, 2)).await;
    put(cluster.leader().await, &table, item(2, 2)).await;
    cluster.heal();
    eventually(async || store.read(Consistency::Linearizable).await.is_ok()).await;

    // This stages the payload, which moves the transaction on to the new leader's state without a lock being taken.
    assert!(matches!(transaction.insert(&table, item(2, 1)).await, Err(Error::LocksLost)));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_locks_of_a_node_that_has_gone_are_freed() {
    let cluster = TestCluster::start(3).await;
    let table = items(cluster.leader().await, "items").await;
    let follower = cluster.follower().await;
    let mut stranded = begin(follower).await;
    stranded.insert(&table, item(1, 1)).await.unwrap();
    cluster.isolate(follower);
    put(cluster.leader().await, &table, item(1, 2)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_is_cut_off_never_answers_from_old_state() {
    let cluster = TestCluster::start(3).await;
    let old = cluster.leader().await;
    let table = items(old, "items").await;
    put(old, &table, item(1, 1)).await;
    let mut transaction = begin(old).await;
    transaction.insert(&table, item(2, 1)).await.unwrap();
    cluster.isolate(old);

    let request = Request::default();
    let (committed, stale) = tokio::join!(transaction.commit(&request, Bytes::new()), async {
        put(cluster.leader().await, &table, item(1, 2)).await;
        old.read(Consistency::Linearizable).await
    });
    assert!(matches!(committed, Err(Error::OutcomeUnknown(_) | Error::Unavailable(_))));
    assert!(matches!(stale, Err(Error::Unavailable(_))));
    assert!(old.health().is_err());
    assert_eq!(
        ids(old.read(Consistency::Local).await.unwrap().scan(&Query::new(&table).equals("shelf", 1))),
        [1]
    );
}
