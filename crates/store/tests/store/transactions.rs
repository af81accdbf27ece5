use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;
use dolmen_store::testing::{TestCluster, actor};
use futures::FutureExt;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn reads_its_own_writes_and_a_cursor_keeps_its_snapshot() {
    let cluster = TestCluster::start(3).await;
    let store = cluster.follower().await;
    let table = items(store, "items").await;
    for id in 1..=40 {
        put(store, &table, item(id, 1)).await;
    }
    let on_shelf = Query::new(&table).equals("shelf", 1);
    let mut transaction = begin(store).await;
    let before = transaction.reader().await.unwrap().scan(&on_shelf);
    let row = transaction.get_for_update(&table, &[2.into()]).await.unwrap().unwrap();
    transaction.update(&row, vec![("shelf", 2.into()), ("payload", b"own".to_vec().into())]).await.unwrap();
    transaction.insert(&table, item(0, 1)).await.unwrap();
    put(cluster.leader().await, &table, item(40, 3)).await;
    transaction.refresh(true).await.unwrap();

    let own = transaction.reader().await.unwrap();
    assert_eq!(ids(own.scan(&on_shelf)), Vec::from_iter([0, 1].into_iter().chain(3..40)));
    assert_eq!(own.get(&table, &[2.into()]).unwrap().unwrap().bytes("payload").unwrap(), "own");
    assert_eq!(ids(before), Vec::from_iter(1..=40));
    assert_eq!(shelf_of(store, &table, 2).await, Some(1));
    drop(transaction);
    assert_eq!(shelf_of(store, &table, 0).await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_writer_waits_and_then_sees_the_row_as_it_was_left() {
    let cluster = TestCluster::start(3).await;
    let table = items(&cluster.stores[0], "items").await;
    let (mut first, mut second) =
        (begin(cluster.leader().await).await, begin(cluster.follower().await).await);
    first.insert(&table, item(1, 7)).await.unwrap();
    let key = [1.into()];
    let mut waiting = pin!(second.get_for_update(&table, &key));
    assert_waits(&mut waiting).await;
    commit(first).await;
    assert_eq!(waiting.await.unwrap().unwrap().integer("shelf").unwrap(), 7);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_insert_waits_for_a_unique_value_and_fails_at_the_statement() {
    let cluster = TestCluster::start(3).await;
    let store = cluster.follower().await;
    let table = items(store, "items").await;
    let (mut first, mut second) = (begin(store).await, begin(store).await);
    first.insert(&table, vec![("name", "x".into())]).await.unwrap();
    {
        let mut waiting = pin!(second.insert(&table, vec![("name", "x".into())]));
        assert_waits(&mut waiting).await;
        commit(first).await;
        assert_eq!(
            waiting.await.unwrap_err().to_string(),
            r#"table items already has a row with name = "x""#
        );
    }
    second.insert(&table, vec![("name", "y".into())]).await.unwrap();
    commit(second).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_of_two_deadlocked_transactions_fails_and_the_other_commits() {
    let cluster = TestCluster::start(3).await;
    let table = items(&cluster.stores[0], "items").await;
    let (mut first, mut second) = (begin(&cluster.stores[0]).await, begin(&cluster.stores[1]).await);
    first.insert(&table, item(1, 1)).await.unwrap();
    second.insert(&table, item(2, 2)).await.unwrap();
    let finish = async |mut transaction: Transaction, values| {
        transaction.insert(&table, values).await?;
        Ok::<_, Error>(commit(transaction).await)
    };
    let shelf = match tokio::join!(finish(first, item(2, 1)), finish(second, item(1, 2))) {
        (Ok(_), Err(Error::Deadlock)) => 1,
        (Err(Error::Deadlock), Ok(_)) => 2,
        other => panic!("{other:?}"),
    };
    assert_eq!(ids(read(&cluster.stores[2]).await.scan(&Query::new(&table).equals("shelf", shelf))), [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn repeatable_read_keeps_its_snapshot_and_refuses_a_changed_row() {
    let cluster = TestCluster::start(1).await;
    let store = &cluster.stores[0];
    let table = items(store, "items").await;
    put(store, &table, item(1, 1)).await;
    let mut transaction = store.begin(actor(), Isolation::RepeatableRead).await.unwrap();
    put(store, &table, item(1, 2)).await;
    transaction.insert(&table, item(2, 1)).await.unwrap();
    transaction.refresh(true).await.unwrap();
    assert_eq!(ids(transaction.reader().await.unwrap().scan(&Query::new(&table).equals("shelf", 1))), [1, 2]);
    assert!(matches!(transaction.get_for_update(&table, &[1.into()]).await, Err(Error::ConcurrentUpdate)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guarded_scan_fails_the_commit_only_for_an_insert_into_its_range() {
    let cluster = TestCluster::start(1).await;
    let store = &cluster.stores[0];
    let table = items(store, "items").await;
    for (other_shelf, conflicts) in [(6, false), (5, true)] {
        let mut transaction = begin(store).await;
        transaction.scan_guarded(&Query::new(&table).equals("shelf", 5)).await.unwrap();
        transaction.insert(&table, vec![("shelf", 5.into())]).await.unwrap();
        put(store, &table, item(100 + other_shelf, other_shelf)).await;
        let committed = transaction.commit(&Request::default(), Bytes::new()).await;
        assert_eq!(matches!(committed, Err(Error::Conflict)), conflicts);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_values_are_refused_by_name_and_change_nothing() {
    let cluster = TestCluster::start(1).await;
    let table = items(&cluster.stores[0], "items").await;
    let mut transaction = begin(&cluster.stores[0]).await;
    for (column, value, cause) in [
        ("name", Value::from("ä".repeat(21)), "21 characters, and the limit is 20"),
        ("name", "a\0b".into(), "NUL"),
        ("shelf", (1i64 << 31).into(), "type integer cannot hold 2147483648"),
        ("id", Value::Null, "may not be NULL"),
        ("payload", vec![0; PAYLOAD_BYTES_MAX + 1].into(), "items.payload has 134217729 bytes"),
        ("colour", true.into(), "has no column colour"),
    ] {
        let error = transaction.insert(&table, vec![(column, value)]).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    transaction.insert(&table, vec![("name", "ä".repeat(20).into())]).await.unwrap();
    commit(transaction).await;
    assert_eq!(read(&cluster.stores[0]).await.row_count(&table).unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_runs_once_on_any_node_and_its_id_cannot_be_reused() {
    let cluster = TestCluster::start(3).await;
    let arguments = (items(&cluster.stores[0], "items").await, AtomicU32::new(0));
    let send = async |store: &Store, request: Request| {
        store
            .transact(&actor(), &request, &arguments, |transaction, (table, runs)| {
                async move {
                    transaction.insert(table, vec![("shelf", 1.into())]).await?;
                    Ok::<_, Error>(Bytes::from(runs.fetch_add(1, Ordering::Relaxed).to_string()))
                }
                .boxed()
            })
            .await
    };
    let request = Request::new("tester", "one", b"content", None);
    let receipts =
        futures::future::join_all(cluster.stores.iter().map(|store| send(store, request.clone()))).await;
    assert!(receipts.iter().all(|receipt| receipt.as_ref().unwrap() == receipts[0].as_ref().unwrap()));

    let store = &cluster.stores[0];
    let reused = send(store, Request::new("tester", "one", b"other", None)).await.unwrap_err();
    assert!(reused.to_string().contains("already been used for a different request"));
    let late = send(store, Request::new("tester", "two", b"", Some(store.now_ms() - 1000))).await;
    assert!(matches!(late, Err(Error::OutcomeUnknown(_))));
    assert_eq!(read(store).await.row_count(&arguments.0).unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn old_changes_are_trimmed_and_a_cursor_into_them_gets_an_error() {
    let cluster = TestCluster::start(1).await;
    let store = &cluster.stores[0];
    let table = items(store, "items").await;
    let old = put(store, &table, vec![("id", 1.into()), ("payload", b"old".to_vec().into())]).await;
    cluster.shift_clocks(2 * testing::HISTORY.as_millis() as i64);
    let new = put(store, &table, vec![("id", 1.into()), ("payload", b"new".to_vec().into())]).await;
    eventually(async || {
        matches!(read(store).await.changes(FeedPosition::after(old - 1)), Err(Error::Trimmed(_)))
    })
    .await;

    let event = read(store).await.changes(FeedPosition::after(old)).unwrap().next().unwrap().unwrap();
    let change = event.change.unwrap();
    assert_eq!((event.commit.revision, &event.commit.actor), (new, &actor()));
    assert_eq!(
        [change.before, change.after].map(|row| row.unwrap().bytes("payload").unwrap()),
        ["old", "new"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn history_over_its_budget_is_trimmed_but_for_its_last_day() {
    let cluster = TestCluster::start(1).await;
    let store = &cluster.stores[0];
    let table = items(store, "items").await;
    let half = || vec![0; testing::HISTORY_BYTES as usize / 2 + 1].into();
    let mut revisions = Vec::new();
    for hours in [0, 0, 12, 12, 12, 30] {
        assert_eq!(read(store).await.trimmed().0, 0);
        cluster.shift_clocks(hours * 3_600_000);
        revisions.push(put(store, &table, vec![("id", 1.into()), ("payload", half())]).await);
    }
    eventually(async || read(store).await.trimmed().0 >= revisions[1]).await;
    let reader = read(store).await;
    assert!(reader.history_bytes() > testing::HISTORY_BYTES && reader.trimmed().0 < revisions[2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_refuses_more_transactions_than_its_limit_until_one_ends() {
    let cluster = TestCluster::start(1).await;
    let store = cluster.leader().await;
    let table = items(store, "items").await;
    let opening = (0..16_384).map(|_| store.begin(actor(), Isolation::ReadCommitted));
    let mut open = futures::future::try_join_all(opening).await.unwrap();
    let refused = store.begin(actor(), Isolation::ReadCommitted).await;
    assert!(matches!(refused, Err(Error::Overloaded(_))));
    open.pop();
    put(store, &table, item(1, 1)).await;
    assert_eq!(shelf_of(store, &table, 1).await, Some(1));
}
