//! Searches by time in an index that ends in `end` and `start`.

use dolmen_model::Instant;
use dolmen_store::testing::TestCluster;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;

const INDEX: [&str; 3] = ["source", "end", "start"];

fn hour(number: i64) -> Value {
    Instant::from_millis(1_700_000_000_000 + number * 3_600_000).to_string().into()
}

fn interval(id: i64, start: Value, end: Value) -> Values<'static> {
    vec![("id", id.into()), ("source", "a".into()), ("start", start), ("end", end)]
}

async fn intervals(store: &Store, name: &str, is_indexed: bool) -> Arc<Table> {
    let texts = INDEX.map(|name| Column::new(name, Type::Text).nullable());
    let spec =
        TableSpec::new("public", name, [&[Column::new("id", Type::BigInt)], &texts[..]].concat(), &["id"]);
    let mut transaction = begin(store).await;
    let table = transaction.create_table(if is_indexed { spec.index("times", &INDEX) } else { spec }).await;
    commit(transaction).await;
    table.unwrap()
}

async fn hours(store: &Store, count: i64) -> Arc<Table> {
    let table = intervals(store, "hours", true).await;
    let mut transaction = begin(store).await;
    for id in 0..count {
        transaction.insert(&table, interval(id, hour(id), hour(id + 1))).await.unwrap();
    }
    commit(transaction).await;
    table
}

fn overlapping(table: &Arc<Table>, start: i64, end: i64) -> Query {
    Query::new(table).equals("source", "a").above("end", hour(start)).below("start", hour(end))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_search_reads_only_entries_near_its_time() {
    let cluster = TestCluster::start(1).await;
    let store = &cluster.stores[0];
    let table = hours(store, 20_000).await;
    put(store, &table, interval(-1, Instant::MIN.to_string().into(), hour(15_000))).await;
    put(store, &table, interval(-2, hour(3), Instant::MAX.to_string().into())).await;
    let inside =
        Query::new(&table).equals("source", "a").at_least("start", hour(19_000)).at_most("end", hour(19_002));
    for (query, expected) in [(overlapping(&table, 7, 9), vec![7, 8, -1]), (inside, vec![19_000, 19_001])] {
        let mut cursor = read(store).await.scan(&query).unwrap();
        let found = Vec::from_iter(cursor.by_ref().map(|row| row.unwrap().integer("id").unwrap()));
        assert_eq!(found, expected);
        assert!(cursor.keys_read() < 10, "{}", cursor.keys_read());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guard_fails_for_a_longer_interval_and_not_for_a_later_one() {
    let cluster = TestCluster::start(1).await;
    let store = &cluster.stores[0];
    let table = hours(store, 100).await;
    for (id, start, end, conflicts) in
        [(-1, 200, 201, false), (-2, 8, 9, true), (-3, 0, 90, true), (-4, 0, 90_000, true)]
    {
        let mut transaction = begin(store).await;
        transaction.scan_guarded(&overlapping(&table, 7, 9)).await.unwrap();
        transaction.insert(&table, vec![("id", (1000 - id).into())]).await.unwrap();
        put(store, &table, interval(id, hour(start), hour(end))).await;
        assert_eq!(
            matches!(transaction.commit(&Default::default(), Default::default()).await, Err(Error::Conflict)),
            conflicts,
            "{start} to {end}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_finds_its_own_longer_interval() {
    let cluster = TestCluster::start(1).await;
    let table = hours(&cluster.stores[0], 100).await;
    let mut transaction = begin(&cluster.stores[0]).await;
    transaction.insert(&table, interval(-1, hour(0), hour(90))).await.unwrap();
    assert_eq!(ids(transaction.reader().await.unwrap().scan(&overlapping(&table, 7, 8))), [7, -1]);
}

fn time() -> impl Strategy<Value = Value> {
    let odd = [
        "",
        "2023",
        "2023-11-15",
        "2023-11-15T10:00:00Z",
        "9999-12-31T23:00:00.000Z",
        "0000-01-01T00:00:00.000Z",
        "x",
    ];
    let ends = [Instant::MIN, Instant::MAX].map(|it| it.to_string().into());
    let odd = [&odd.map(Value::from)[..], &ends, &[Value::Null, hour(50_000)]].concat();
    prop_oneof![4 => (0..60i64).prop_map(hour), 1 => prop::sample::select(odd)]
}

/// The rows come one at a time to an index, and all at once to one that is built later. In the end there are
/// too many odd ones to keep track of.
#[tokio::test(flavor = "multi_thread")]
async fn every_search_finds_what_it_does_without_an_index() {
    let cluster = TestCluster::start(1).await;
    let (store, mut runner) = (&cluster.stores[0], TestRunner::deterministic());
    let mut tables = Vec::new();
    for (name, is_indexed) in [("plain", false), ("indexed", true), ("built", false)] {
        tables.push(intervals(store, name, is_indexed).await);
    }
    let short = (0..60i64, 0..4i64).prop_map(|(start, length)| (hour(start), hour(start + length)));
    let row = prop_oneof![2 => short, 1 => (time(), time())];
    let comparisons = prop::collection::vec((1..3usize, 0..5usize, time()), 1..4);
    let search = (prop::collection::vec(comparisons, 1..3), any::<bool>());
    for id in 0..400 {
        let (start, end) = row.new_tree(&mut runner).unwrap().current();
        let mut transaction = begin(store).await;
        for table in &tables {
            transaction.insert(table, interval(id, start.clone(), end.clone())).await.unwrap();
        }
        commit(transaction).await;
        if id == 20 {
            let mut transaction = begin(store).await;
            transaction.create_index(&tables[2], "later", &INDEX).await.unwrap();
            commit(transaction).await;
        }
        let reader = read(store).await;
        for _ in 0..10 {
            let (branches, is_backwards) = search.new_tree(&mut runner).unwrap().current();
            let direction = if is_backwards { Direction::Descending } else { Direction::Ascending };
            let found = Vec::from_iter(tables.iter().map(|table| {
                let compare = [Query::equals, Query::above, Query::at_least, Query::below, Query::at_most];
                let queries = Vec::from_iter(branches.iter().cloned().map(|comparisons| {
                    let all = Query::new(table).equals("source", "a").ordered_by("end", direction);
                    comparisons
                        .into_iter()
                        .fold(all, |it, (column, how, value)| compare[how](it, INDEX[column], value))
                }));
                let mut tallied = 0;
                reader.tally(&queries[0], ["start", "end"], |_, rows| tallied += rows).unwrap();
                let rows = Vec::from_iter(reader.scan_any(&queries).unwrap().map(Result::unwrap));
                let ends = Vec::from_iter(rows.iter().map(|row| row.optional_text("end").map(str::to_owned)));
                let mut ids = Vec::from_iter(rows.iter().map(|row| row.integer("id").unwrap()));
                ids.sort();
                (ids, ends, tallied)
            }));
            assert!(found.iter().all(|it| *it == found[0]), "{branches:?}: {found:?}");
        }
    }
}
