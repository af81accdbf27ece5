//! Holds concurrent transactions to a map.
//!
//! Clients on all three nodes run random transactions at once, while the leader is sometimes cut off.
//! Those that committed are then replayed on a map, one at a time in the order of their revisions, and
//! each must have seen exactly what the map shows. Snapshots taken meanwhile, the change feed and the
//! final state of every node must agree with the map too.

use std::collections::BTreeMap;

use bytes::Bytes;
use dolmen_store::testing::TestCluster;
use futures::future::join_all;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;

const ROUNDS: usize = 12;

#[derive(Clone, Debug, PartialEq)]
struct Item {
    name: Option<u8>,
    shelf: i64,
    /// A byte, and how often the payload repeats it. A long one makes the transaction stage its writes.
    payload: (u8, usize),
}

type Model = BTreeMap<i64, Item>;

#[derive(Clone, Debug)]
enum Step {
    Read(i64),
    Insert(i64, Item),
    Replace(i64, Item),
    /// Moves the row to the next shelf, leaving its payload alone.
    Shift(i64),
    Renumber(i64, i64),
    Delete(i64),
    ListShelf(i64),
}

#[derive(Debug, PartialEq)]
enum Seen {
    Row(Option<Item>),
    Inserted,
    Ids(Vec<i64>),
}

fn program() -> impl Strategy<Value = (Vec<Step>, bool)> {
    let id = || 0..12i64;
    let length = prop_oneof![15 => 0..20usize, 1 => Just(1_100_000)];
    let item =
        (proptest::option::of(0..16u8), 0..3i64, (any::<u8>(), length)).prop_map(|(name, shelf, payload)| {
            Item { name, shelf, payload: if payload.1 == 0 { (0, 0) } else { payload } }
        });
    let step = prop_oneof![
        2 => id().prop_map(Step::Read),
        3 => (id(), item.clone()).prop_map(|(id, item)| Step::Insert(id, item)),
        3 => (id(), item).prop_map(|(id, item)| Step::Replace(id, item)),
        3 => id().prop_map(Step::Shift),
        1 => (id(), id()).prop_map(|(from, to)| Step::Renumber(from, to)),
        3 => id().prop_map(Step::Delete),
        1 => (0..3i64).prop_map(Step::ListShelf),
    ];
    (proptest::collection::vec(step, 1..5), proptest::bool::weighted(0.9))
}

fn values(id: i64, item: &Item) -> Values<'static> {
    vec![
        ("id", id.into()),
        ("name", item.name.map(|name| name.to_string()).into()),
        ("shelf", item.shelf.into()),
        ("payload", vec![item.payload.0; item.payload.1].into()),
    ]
}

fn item_of(row: &Row) -> (i64, Item) {
    let payload = row.bytes("payload").unwrap();
    let item = Item {
        name: row.optional_text("name").map(|name| name.parse().unwrap()),
        shelf: row.integer("shelf").unwrap(),
        payload: (payload.last().copied().unwrap_or(0), payload.len()),
    };
    (row.integer("id").unwrap(), item)
}

async fn run_step(transaction: &mut Transaction, table: &Arc<Table>, step: &Step) -> Result<Seen> {
    let id = match step {
        Step::Insert(id, item) => {
            return transaction.insert(table, values(*id, item)).await.map(|_| Seen::Inserted);
        }
        Step::ListShelf(shelf) => {
            let rows = transaction.scan_guarded(&Query::new(table).equals("shelf", *shelf)).await?;
            return rows.map(|row| row?.integer("id")).collect::<Result<_>>().map(Seen::Ids);
        }
        Step::Read(id)
        | Step::Replace(id, _)
        | Step::Shift(id)
        | Step::Renumber(id, _)
        | Step::Delete(id) => *id,
    };
    let Some(row) = transaction.get_for_update(table, &[id.into()]).await? else {
        return Ok(Seen::Row(None));
    };
    match step {
        Step::Replace(_, item) => transaction.update(&row, values(id, item)).await?,
        Step::Shift(_) => {
            transaction.update(&row, vec![("shelf", ((row.integer("shelf")? + 1) % 3).into())]).await?
        }
        Step::Renumber(_, to) => transaction.update(&row, vec![("id", (*to).into())]).await?,
        Step::Delete(_) => transaction.delete(&row).await?,
        _ => {}
    }
    Ok(Seen::Row(Some(item_of(&row).1)))
}

fn replay_step(model: &mut Model, step: &Step) -> Seen {
    let add = |model: &mut Model, id: i64, item: Item| {
        assert!(
            item.name.is_none() || model.values().all(|other| other.name != item.name),
            "a name is taken"
        );
        assert!(model.insert(id, item).is_none(), "an id is taken");
    };
    match step {
        Step::Read(id) => Seen::Row(model.get(id).cloned()),
        Step::Delete(id) => Seen::Row(model.remove(id)),
        Step::ListShelf(shelf) => {
            Seen::Ids(model.keys().copied().filter(|id| model[id].shelf == *shelf).collect())
        }
        Step::Insert(id, item) => {
            add(model, *id, item.clone());
            Seen::Inserted
        }
        Step::Replace(id, item) => Seen::Row(model.remove(id).inspect(|_| add(model, *id, item.clone()))),
        Step::Renumber(from, to) => Seen::Row(model.remove(from).inspect(|old| add(model, *to, old.clone()))),
        Step::Shift(id) => Seen::Row(
            model
                .remove(id)
                .inspect(|old| add(model, *id, Item { shelf: (old.shelf + 1) % 3, ..old.clone() })),
        ),
    }
}

/// Reads the table in every way that it can be read, and checks that they agree.
fn contents(reader: &Reader, table: &Arc<Table>) -> Model {
    let read =
        |query: Query| reader.scan(&query).unwrap().map(|row| item_of(&row.unwrap())).collect::<Vec<_>>();
    let rows = read(Query::new(table));
    assert_eq!(reader.row_count(table).unwrap(), rows.len() as u64);
    let mut by_shelf = rows.clone();
    by_shelf.sort_by_key(|(id, item)| std::cmp::Reverse((item.shelf, *id)));
    assert_eq!(read(Query::new(table).ordered_by("shelf", Direction::Descending)), by_shelf);
    let mut by_name: Vec<_> = rows.iter().filter(|(_, item)| item.name.is_some()).cloned().collect();
    by_name.sort_by_key(|(_, item)| item.name.map(|name| name.to_string()));
    assert_eq!(read(Query::new(table).at_least("name", "")), by_name);
    rows.into_iter().collect()
}

/// A transaction that reached its commit, under a user name of its own.
struct Attempt {
    steps: Vec<(Step, Seen)>,
    result: Result<Receipt>,
}

async fn client(
    store: &Store,
    table: &Arc<Table>,
    number: usize,
    programs: Vec<(Vec<Step>, bool)>,
) -> (BTreeMap<String, Attempt>, Vec<(u64, Model)>) {
    let (mut attempts, mut snapshots) = (BTreeMap::new(), Vec::new());
    for (index, (steps, commits)) in programs.into_iter().enumerate() {
        let user = format!("{number}/{index}");
        let running = async {
            let actor = Actor { user: user.clone(), interface: "test".into() };
            let mut transaction = store.begin(actor, Isolation::ReadCommitted).await?;
            let mut seen = Vec::new();
            for step in steps {
                seen.push((step.clone(), run_step(&mut transaction, table, &step).await?));
            }
            Ok::<_, Error>((transaction, seen))
        };
        match running.await {
            Ok((transaction, steps)) if commits => {
                let result = transaction.commit(&Request::default(), Bytes::new()).await;
                attempts.insert(user, Attempt { steps, result });
            }
            Ok(_) | Err(Error::DuplicateKey { .. } | Error::Unavailable(_)) => {}
            Err(error) => assert!(error.is_race(), "{error}"),
        }
        let reader = store.peek();
        if reader.table(&table.schema, &table.name).is_some() {
            snapshots.push((reader.revision(), contents(&reader, table)));
        }
    }
    (attempts, snapshots)
}

/// Returns how many transactions changed something.
async fn round(cluster: &TestCluster, round: usize, clients: Vec<Vec<(Vec<Step>, bool)>>) -> usize {
    let table = items(cluster.leader().await, &format!("items{round}")).await;
    let start = read(cluster.leader().await).await.revision();
    let clients = clients.into_iter().enumerate();
    let running =
        join_all(clients.map(|(number, it)| client(&cluster.stores[number % 3], &table, number, it)));
    let (results, ()) = tokio::join!(running, async {
        if round % 3 == 2 {
            tokio::time::sleep(Duration::from_millis(50)).await;
            cluster.isolate(cluster.leader().await);
            cluster.leader().await;
            tokio::time::sleep(Duration::from_millis(100)).await;
            cluster.heal();
        }
    });
    let (attempts, snapshots): (Vec<_>, Vec<_>) = results.into_iter().unzip();
    let mut attempts: BTreeMap<String, Attempt> = attempts.into_iter().flatten().collect();

    let (mut model, mut mirror) = (Model::new(), Model::new());
    let mut history = BTreeMap::from([(0, Model::new())]);
    for event in read(cluster.leader().await).await.changes(FeedPosition::after(start)).unwrap() {
        let Event { commit, change, .. } = event.unwrap();
        if let Some(change) = change {
            if let Some((id, item)) = change.before.as_ref().map(item_of) {
                assert_eq!(mirror.remove(&id), Some(item), "the feed's before-image");
            }
            mirror.extend(change.after.as_ref().map(item_of));
            continue;
        }
        let attempt = attempts.remove(&commit.actor.user).expect("a transaction commits at most once");
        match attempt.result {
            Ok(receipt) => assert_eq!(receipt.revision, commit.revision),
            Err(error) => {
                assert!(matches!(error, Error::OutcomeUnknown(_)), "{error} said that it did not happen")
            }
        }
        for (step, seen) in attempt.steps {
            assert_eq!(replay_step(&mut model, &step), seen, "{step:?} at revision {}", commit.revision);
        }
        assert_eq!(mirror, model, "the feed at revision {}", commit.revision);
        history.insert(commit.revision, model.clone());
    }
    for attempt in attempts.values().filter(|attempt| attempt.result.is_ok()) {
        let wrote = |(step, seen): &(Step, Seen)| {
            !matches!(step, Step::Read(_) | Step::ListShelf(_)) && *seen != Seen::Row(None)
        };
        assert!(!attempt.steps.iter().any(wrote), "an acknowledged write is missing: {:?}", attempt.steps);
    }
    for (revision, snapshot) in snapshots.into_iter().flatten() {
        assert_eq!(&snapshot, history.range(..=revision).next_back().unwrap().1, "a snapshot at {revision}");
    }
    let mut hashes = Vec::new();
    for store in &cluster.stores {
        let reader = read(store).await;
        assert_eq!(contents(&reader, &table), model);
        hashes.push(reader.state_hash().unwrap());
    }
    assert_eq!(hashes, [hashes[0]; 3]);
    history.len() - 1
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_transactions_are_equivalent_to_one_at_a_time() {
    let cluster = TestCluster::start(3).await;
    let mut runner = TestRunner::deterministic();
    let clients = proptest::collection::vec(proptest::collection::vec(program(), 20), 6);
    let mut commits = 0;
    for number in 0..ROUNDS {
        commits += round(&cluster, number, clients.new_tree(&mut runner).unwrap().current()).await;
    }
    assert!(commits > 10 * ROUNDS, "only {commits} transactions committed, which proves too little");
}
