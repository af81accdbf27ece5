use bytes::Bytes;
use dolmen_store::testing::TestCluster;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_value_of_64_mb_is_invisible_until_it_commits_and_reads_back_everywhere() {
    let cluster = TestCluster::start(3).await;
    let store = cluster.follower().await;
    let table = items(store, "items").await;
    let payload: Bytes = (0..16u32 << 20).flat_map(u32::to_le_bytes).collect();
    let mut transaction = begin(store).await;
    transaction.insert(&table, vec![("id", 1.into()), ("payload", payload.clone().into())]).await.unwrap();
    transaction.insert(&table, item(2, 2)).await.unwrap();
    let own = transaction.get_for_update(&table, &[1.into()]).await.unwrap().unwrap();
    assert!(own.bytes("payload").unwrap() == payload);
    transaction.update(&own, vec![("shelf", 2.into())]).await.unwrap();
    assert_eq!(ids(read(store).await.scan(&Query::new(&table))), [0; 0]);
    commit(transaction).await;

    for store in &cluster.stores {
        let reader = read(store).await;
        assert_eq!(ids(reader.scan(&Query::new(&table).equals("shelf", 2))), [1, 2]);
        assert!(reader.get(&table, &[1.into()]).unwrap().unwrap().bytes("payload").unwrap() == payload);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_feed_resumes_inside_a_large_commit_on_another_node() {
    let cluster = TestCluster::start(3).await;
    let table = items(&cluster.stores[0], "items").await;
    let mut transaction = begin(&cluster.stores[0]).await;
    for id in 0..50 {
        transaction
            .insert(&table, vec![("id", id.into()), ("payload", vec![0; 100_000].into())])
            .await
            .unwrap();
    }
    let revision = commit(transaction).await;

    let mut position = FeedPosition::after(revision - 1);
    let mut seen = Vec::new();
    for store in cluster.stores.iter().cycle() {
        let event = read(store).await.changes(position).unwrap().next().unwrap().unwrap();
        position = event.next;
        let Some(change) = event.change else { break };
        seen.push(change.after.unwrap().integer("id").unwrap());
    }
    assert_eq!((seen, position), (Vec::from_iter(0..50), FeedPosition::after(revision)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_that_reads_very_many_rows_takes_the_table() {
    let cluster = TestCluster::start(1).await;
    let store = &cluster.stores[0];
    let table = items(store, "items").await;
    let mut transaction = begin(store).await;
    transaction.lock_rows(&table, (0..300_000).map(|id| vec![id.into()])).await.unwrap();
    transaction.insert(&table, item(1, 1)).await.unwrap();
    let mut other = std::pin::pin!(put(store, &table, item(-1, 1)));
    assert_waits(&mut other).await;
    assert!(commit(transaction).await < other.await);
}
