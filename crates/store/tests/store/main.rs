//! The store through its public interface, on three nodes in one process.

mod failover;
mod large;
mod model;
mod schema;
mod spans;
mod transactions;

use std::sync::Arc;
use std::time::Duration;

use dolmen_store::testing::{begin, commit};
use dolmen_store::*;

/// Creates `items(id, name unique, shelf indexed, payload)`.
async fn items(store: &Store, name: &str) -> Arc<Table> {
    let columns = vec![
        Column::new("id", Type::BigInt).serial(),
        Column::new("name", Type::Varchar(20)).nullable(),
        Column::new("shelf", Type::Integer).nullable(),
        Column::new("payload", Type::Bytes).nullable(),
    ];
    let spec =
        TableSpec::new("public", name, columns, &["id"]).unique("name", &["name"]).index("shelf", &["shelf"]);
    let mut transaction = begin(store).await;
    let table = transaction.create_table(spec).await.unwrap();
    commit(transaction).await;
    table
}

fn item(id: i64, shelf: i64) -> Values<'static> {
    vec![("id", id.into()), ("shelf", shelf.into())]
}

async fn put(store: &Store, table: &Table, values: Values<'_>) -> u64 {
    let mut transaction = begin(store).await;
    transaction.upsert(table, values).await.unwrap();
    commit(transaction).await
}

async fn read(store: &Store) -> Reader {
    store.read(Consistency::Linearizable).await.unwrap()
}

fn ids(cursor: Result<Cursor>) -> Vec<i64> {
    cursor.unwrap().map(|row| row.unwrap().integer("id").unwrap()).collect()
}

async fn shelf_of(store: &Store, table: &Table, id: i64) -> Option<i64> {
    read(store).await.get(table, &[id.into()]).unwrap()?.optional_integer("shelf")
}

/// Polls a future for a while, and fails if it ends.
async fn assert_waits<T>(future: impl Future<Output = T>) {
    assert!(tokio::time::timeout(Duration::from_millis(200), future).await.is_err(), "it should wait");
}

async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), polling).await.expect("the condition should come true");
}
