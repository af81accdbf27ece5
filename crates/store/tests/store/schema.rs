use std::pin::pin;

use dolmen_store::testing::TestCluster;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_new_column_and_index_do_not_fail_an_open_transaction() {
    let cluster = TestCluster::start(3).await;
    let store = cluster.follower().await;
    let table = items(store, "items").await;
    let mut loading = begin(store).await;
    for id in 0..5000 {
        loading.insert(&table, item(id, 1)).await.unwrap();
    }
    commit(loading).await;

    // One writer is still in memory, and the other has staged a piece without the new index.
    let (mut small, mut large) = (begin(store).await, begin(store).await);
    small.insert(&table, item(5000, 1)).await.unwrap();
    large.insert(&table, vec![("id", 5001.into()), ("payload", vec![1; 3 << 20].into())]).await.unwrap();
    large.insert(&table, item(5002, 1)).await.unwrap();
    let mut altering = begin(cluster.leader().await).await;
    let colour = Column { default: "red".into(), ..Column::new("colour", Type::Text) };
    altering.add_column(&table, colour).await.unwrap();
    let table = altering.create_index(&table, "colour", &["colour", "shelf"]).await.unwrap();
    commit(altering).await;
    commit(small).await;
    commit(large).await;

    // Only the new index gives this order: the row without a shelf comes last.
    let red = Query::new(&table).equals("colour", "red");
    eventually(async || {
        let mut found = ids(read(store).await.scan(&red));
        let is_indexed = found.last() == Some(&5001);
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(0..=5002));
        is_indexed
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn truncate_waits_for_writers_and_keeps_serials_and_older_snapshots() {
    let cluster = TestCluster::start(3).await;
    let store = cluster.follower().await;
    let table = items(store, "items").await;
    let (mut writer, mut truncating) = (begin(store).await, begin(store).await);
    let first = writer.insert(&table, vec![]).await.unwrap();
    let emptied = {
        let mut waiting = pin!(truncating.truncate(&table));
        assert_waits(&mut waiting).await;
        commit(writer).await;
        waiting.await.unwrap()
    };
    let before = read(store).await;
    let second = truncating.insert(&emptied, vec![]).await.unwrap();
    commit(truncating).await;

    assert!(second > first);
    let after = read(store).await;
    assert_eq!(after.table("public", "items"), Some(emptied.clone()));
    assert_eq!((before.row_count(&table).unwrap(), ids(after.scan(&Query::new(&emptied))).len()), (1, 1));
    assert!(matches!(after.get(&table, &first), Err(Error::NoSuchTable(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn schema_changes_roll_back_and_a_unique_index_is_checked_at_once() {
    let cluster = TestCluster::start(1).await;
    let store = &cluster.stores[0];
    let table = items(store, "items").await;
    put(store, &table, item(1, 1)).await;
    put(store, &table, item(2, 1)).await;

    let mut transaction = begin(store).await;
    transaction.drop_table(&table).await.unwrap();
    assert!(transaction.table("public", "items").is_none());
    drop(transaction);
    let refused = begin(store).await.create_unique_index(&table, "one_each", &["shelf"]).await;
    assert!(matches!(refused, Err(Error::DuplicateKey { .. })));

    put(store, &table, vec![("id", 2.into()), ("shelf", 2.into()), ("payload", b"kept".to_vec().into())])
        .await;
    let mut transaction = begin(store).await;
    transaction.drop_index(&table, "shelf").await.unwrap();
    let table = transaction.create_unique_index(&table, "one_each", &["shelf"]).await.unwrap();
    commit(transaction).await;
    assert!(matches!(begin(store).await.insert(&table, item(3, 2)).await, Err(Error::DuplicateKey { .. })));
    let row =
        read(store).await.scan(&Query::new(&table).equals("shelf", 2)).unwrap().next().unwrap().unwrap();
    assert_eq!(row.bytes("payload").unwrap(), "kept");
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_that_race_to_create_a_table_get_the_same_one() {
    let cluster = TestCluster::start(3).await;
    let creations = cluster.stores.iter().map(async |store| {
        let mut transaction = begin(store).await;
        let spec = TableSpec::new("public", "t", vec![Column::new("id", Type::BigInt).serial()], &["id"]);
        let table = transaction.table_or_create(spec).await.unwrap();
        transaction.insert(&table, vec![]).await.unwrap();
        commit(transaction).await;
        table
    });
    let tables = futures::future::join_all(creations).await;
    assert_eq!(ids(read(&cluster.stores[0]).await.scan(&Query::new(&tables[2]))).len(), 3);
}
