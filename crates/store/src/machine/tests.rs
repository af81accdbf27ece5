//! openraft's suites on the real log and machine, the stored format, and what only a log can provoke.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use dolmen_raft::{Committed, Log, Machine, StateMachine, Types, codec};
use openraft::testing::log::{ApplicationStoreBuilder, ApplicationSuite, StoreBuilder, Suite};
use openraft::type_config::alias::EntryOf;
use openraft::{EntryPayload, StorageError};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::TableMachine;
use crate::command::*;
use crate::record::{Cell, Cells, Payload};
use crate::*;

const TABLE: u32 = 64;

fn table() -> Arc<Table> {
    let columns = vec![
        Column::new("id", Type::BigInt),
        Column::new("name", Type::Text),
        Column::new("payload", Type::Bytes).nullable(),
    ];
    Arc::new(
        TableSpec::new("public", "t", columns, &["id"]).unique("t_name", &["name"]).build(TABLE).unwrap(),
    )
}

fn define(dropped: bool, replaces: Option<u64>) -> Writes {
    define_as(&Table { dropped, ..Table::clone(&table()) }, replaces)
}

fn define_as(table: &Table, replaces: Option<u64>) -> Writes {
    let (definition, dropped) = (serde_json::to_string(table).unwrap(), table.dropped);
    let values =
        [Value::Integer(TABLE.into()), "public".into(), (!dropped).then_some("t").into(), definition.into()];
    let cells = Cells(values.map(Cell::Inline).to_vec());
    let row = RowWrite { key: cells.row_key(&system::TABLES), replaces, cells: Some(cells.encode()) };
    Writes { rows: vec![row], chunks: Vec::new() }
}

/// Writes a row whose payload is its name.
fn put(id: i64, name: &'static str, replaces: Option<u64>) -> Writes {
    let bytes = Bytes::from(name);
    let payload = Payload::new(name.len() as u64, &bytes);
    let cells = Cells(vec![Cell::Inline(id.into()), Cell::Inline(name.into()), Cell::Payload(payload)]);
    let key = cells.row_key(&table());
    let chunks = payload.chunks(&key, &bytes).collect();
    Writes { rows: vec![RowWrite { key, replaces, cells: Some(cells.encode()) }], chunks }
}

fn commit_with(request: u128, stage: Option<Staged>, writes: Writes) -> Command {
    Command::Commit(Commit {
        request: RequestTag { id: request, fingerprint: 5, deadline_ms: 2000 },
        actor: Actor { user: "u".into(), interface: "i".into() },
        reply: "ok".into(),
        stage,
        writes,
        conditions: Vec::new(),
        builds: Vec::new(),
    })
}

fn commit(request: u128, writes: Writes) -> Command {
    commit_with(request, None, writes)
}

fn open_stage() -> Command {
    Command::OpenStage { owner: TransactionId { node: 1, seed: 2, sequence: 3 } }
}

fn piece(id: u64, pieces: u32, writes: Writes) -> Command {
    Command::Piece(Piece { after: Staged { id, pieces }, definitions: Vec::new(), writes })
}

fn entry(time_ms: i64, command: &Command) -> Bytes {
    stamp(time_ms, &codec::encode(command))
}

/// Commands for the log from index 1 on, with the outcome of each.
fn workload() -> Vec<(Command, Outcome)> {
    use Outcome::*;
    vec![
        (commit(1, define(false, None)), Applied(1)),
        (commit(2, put(1, "a", None)), Applied(2)),
        (
            commit(2, put(1, "a", None)),
            Repeated(Remembered { revision: 2, fingerprint: 5, reply: "ok".into() }),
        ),
        (commit(4, put(1, "stale", None)), Conflict),
        (commit(5, put(2, "a", None)), Conflict),
        (open_stage(), Applied(6)),
        (piece(6, 0, put(1, "bb", Some(2))), Applied(7)),
        (piece(6, 0, put(1, "bb", Some(2))), Applied(8)),
        (commit_with(9, Some(Staged { id: 6, pieces: 1 }), put(2, "a", None)), Applied(9)),
        (Command::Fold { keys: 1 }, Applied(10)),
        (commit(11, put(1, "ccc", Some(9))), Applied(11)),
        (Command::Fold { keys: 100 }, Applied(12)),
        // A stage whose row another commit writes can no longer commit.
        (open_stage(), Applied(13)),
        (piece(13, 0, put(3, "lost", None)), Applied(14)),
        (commit(15, put(3, "winner", None)), Applied(15)),
        (commit_with(16, Some(Staged { id: 13, pieces: 1 }), Writes::default()), Conflict),
        (Command::Discard { stage: 13, pieces: 9 }, Applied(17)),
        (Command::Trim { before_ms: 1001, changes: 100 }, Applied(18)),
    ]
}

struct Harness {
    machine: Arc<TableMachine>,
    directory: TempDir,
}

impl Harness {
    fn new() -> Harness {
        let directory = tempfile::tempdir().unwrap();
        let engine = Arc::new(RocksEngine::open(&directory.path().join("state")).unwrap());
        Harness { machine: Arc::new(TableMachine::open(engine).unwrap()), directory }
    }

    fn apply(&self, time_ms: i64, command: Command) -> Outcome {
        let index = self.machine.views().borrow().state.revision + 1;
        let entries = [Committed { index, command: Some(entry(time_ms, &command)) }];
        codec::decode(&self.machine.apply(&entries, Bytes::new()).unwrap()[0]).unwrap()
    }

    fn dump(&self, space: Space) -> Vec<(Bytes, Bytes)> {
        let everything = KeyRange::new(Bytes::new(), vec![0xff; 64]);
        self.machine
            .views()
            .borrow()
            .snapshot
            .scan(space, &everything, Direction::Ascending, 1000)
            .unwrap()
            .pairs
    }
}

#[derive(Default)]
struct Builder(Mutex<Option<Arc<TableMachine>>>);

impl StoreBuilder<Types, Log, StateMachine, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, Log, StateMachine), StorageError<Types>> {
        let Harness { machine, directory } = Harness::new();
        *self.0.lock() = Some(machine.clone());
        Log::create(&directory.path().join("log")).unwrap();
        let log = Log::open(&directory.path().join("log")).unwrap();
        let machine = StateMachine::open(machine, &directory.path().join("snapshots")).unwrap();
        Ok((directory, log, machine))
    }
}

impl ApplicationStoreBuilder<Types, Log, StateMachine, TempDir> for Builder {
    type State = BTreeMap<i64, Bytes>;

    fn entries(&self) -> Vec<EntryOf<Types>> {
        let commands = workload().into_iter().map(|(command, _)| dolmen_raft::Command(entry(1000, &command)));
        let entry = |(index, command)| EntryOf::<Types> {
            log_id: openraft::testing::log_id::<Types>(1, 1, index),
            payload: EntryPayload::Normal(command),
        };
        (1..).zip(commands).map(entry).collect()
    }

    fn expected_responses(&self) -> Vec<Bytes> {
        workload().iter().map(|(_, outcome)| codec::encode(outcome)).collect()
    }

    fn expected_state(&self) -> Self::State {
        [(1, "ccc".into()), (2, "a".into()), (3, "winner".into())].into()
    }

    async fn read_state(&self, _: &mut StateMachine) -> io::Result<Self::State> {
        let reader = Reader::new(self.0.lock().as_ref().unwrap().views().borrow().clone());
        let rows = reader.scan(&Query::new(&table()).at_least("name", "")).unwrap().map(Result::unwrap);
        Ok(rows.map(|row| (row.integer("id").unwrap(), row.bytes("payload").unwrap())).collect())
    }
}

#[tokio::test]
async fn passes_openrafts_storage_suite() {
    Suite::test_all(Builder::default()).await.unwrap();
}

#[tokio::test]
async fn passes_openrafts_application_suite() {
    ApplicationSuite::test_all(&Builder::default()).await.unwrap();
}

#[test]
fn leaves_nothing_of_stages_replaced_payloads_and_dropped_tables() {
    let harness = Harness::new();
    workload().into_iter().for_each(|(command, outcome)| assert_eq!(harness.apply(1000, command), outcome));
    let payloads: Vec<Bytes> = harness.dump(Space::Payloads).into_iter().map(|(_, value)| value).collect();
    assert_eq!(payloads, ["ccc", "a", "winner"]);
    assert_eq!((harness.dump(Space::Staged), harness.dump(Space::Changes)), (vec![], vec![]));

    assert_eq!(harness.apply(1500, commit(20, define(true, Some(1)))), Outcome::Applied(19));
    harness.apply(1500, Command::Trim { before_ms: 1500, changes: 100 });
    assert_eq!(harness.dump(Space::Payloads).len(), 3, "history can still bring the table back");
    harness.apply(1501, Command::Trim { before_ms: 1501, changes: 100 });
    assert_eq!((harness.dump(Space::Rows), harness.dump(Space::Payloads)), (vec![], vec![]));
    assert_eq!(Reader::new(harness.machine.views().borrow().clone()).state_hash().unwrap(), 0);
}

#[test]
fn leaves_no_spans_of_a_table_that_was_never_committed() {
    let mut timed = Table::clone(&table());
    ["end", "start"]
        .into_iter()
        .for_each(|name| timed.push_column(Column::new(name, Type::Text).nullable()).unwrap());
    timed.push_index("times", &["end", "start"], false).unwrap();
    let definitions = Vec::from_iter(define_as(&timed, None).rows.remove(0).cells);
    let harness = Harness::new();
    harness.apply(1000, open_stage());
    let piece = Piece { after: Staged { id: 1, pieces: 0 }, definitions, writes: put(1, "a", None) };
    assert_eq!(harness.apply(1000, Command::Piece(piece)), Outcome::Applied(2));
    assert_eq!(harness.dump(Space::Rows).len(), 1);
    harness.apply(1000, Command::Discard { stage: 1, pieces: 1 });
    assert_eq!((harness.dump(Space::Rows), harness.dump(Space::Changes)), (vec![], vec![]));
}

#[test]
fn a_forgotten_request_is_never_applied_again_even_if_the_clock_goes_back() {
    let harness = Harness::new();
    harness.apply(1000, commit(1, define(false, None)));
    assert!(matches!(harness.apply(9000, commit(1, Writes::default())), Outcome::Repeated(_)));
    assert_eq!(harness.apply(9000, commit(2, Writes::default())), Outcome::TooLate);

    let with_deadline = |request, deadline_ms| match commit(request, Writes::default()) {
        Command::Commit(it) => {
            Command::Commit(Commit { request: RequestTag { deadline_ms, ..it.request }, ..it })
        }
        _ => unreachable!(),
    };
    assert_eq!(harness.apply(100_000_000, with_deadline(3, 100_000_001)), Outcome::Applied(4));
    assert_eq!(harness.dump(Space::Requests).len(), 1);
    assert_eq!(harness.apply(1000, commit(1, Writes::default())), Outcome::TooLate);
    assert_eq!(harness.apply(1000, with_deadline(4, 2001)), Outcome::Applied(6));
    assert_eq!(harness.machine.views().borrow().state.time_ms, 100_000_000);
}

/// A change to these bytes makes stored data unreadable, and needs a new format version.
#[test]
fn commands_and_stored_state_have_golden_bytes() {
    let harness = Harness::new();
    let mut text = String::new();
    for (command, _) in workload() {
        text += &format!("command {}\n", hex::encode(entry(1000, &command)));
    }
    // Stops while a stage is half folded, so that every space holds something.
    workload().into_iter().take(10).for_each(|(command, _)| drop(harness.apply(1000, command)));
    for space in Space::ALL {
        for (key, value) in harness.dump(space) {
            text += &format!("{space:?} {} {}\n", hex::encode(key), hex::encode(value));
        }
    }
    assert!(text == include_str!("format-1.txt"), "the format has changed to:\n{text}");
}
