//! What clients do, what they have been told, and what must hold between the two.
//!
//! Each write takes the next number of one of a few counters, and stores a row with that number and its own name. A lost
//! update then shows as a duplicate key, a lost write as a missing name, and a repeated one as a name with two rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use bytes::Bytes;
use dolmen_store::{
    Actor, Column, Consistency, Error, Isolation, Query, Reader, Request, Store, Table, TableSpec,
    Transaction, Type,
};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::sleep;

const COUNTERS: i64 = 4;

/// A payload of this size is staged in pieces.
const LARGE_BYTES: usize = 1100 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Outcome {
    InDoubt,
    Refused,
    Acknowledged(u64),
}

#[derive(Default, Hash)]
pub struct Record {
    /// By the write's name. One whose client has crashed stays in doubt.
    pub outcomes: Vec<Outcome>,
    /// Writes that may be sent again under their request ids, by any node.
    repeatable: Vec<(usize, i64)>,
    /// The highest revision that any client has been told of.
    seen: u64,
    serials: BTreeSet<i64>,
}

#[derive(Clone)]
pub struct Client {
    pub store: Store,
    pub record: Arc<Mutex<Record>>,
}

fn actor() -> Actor {
    Actor { user: "simulator".into(), interface: "test".into() }
}

async fn tables(transaction: &mut Transaction) -> Result<[Arc<Table>; 2], Error> {
    let numbers = |names: &[&str]| Vec::from_iter(names.iter().map(|&name| Column::new(name, Type::BigInt)));
    let counters = TableSpec::new("public", "counters", numbers(&["id", "count"]), &["id"]);
    let columns =
        [numbers(&["counter", "number", "name"]), vec![Column::new("payload", Type::Bytes)]].concat();
    let writes = TableSpec::new("public", "writes", columns, &["counter", "number"]).index("name", &["name"]);
    Ok([transaction.table_or_create(counters).await?, transaction.table_or_create(writes).await?])
}

async fn write(transaction: &mut Transaction, &(name, counter): &(usize, i64)) -> Result<Bytes, Error> {
    let [counters, writes] = tables(transaction).await?;
    let row = transaction.get_for_update(&counters, &[counter.into()]).await?;
    let count = 1 + row.map_or(Ok(0), |row| row.integer("count"))?;
    transaction.upsert(&counters, vec![("id", counter.into()), ("count", count.into())]).await?;
    let payload = Bytes::from(vec![name as u8; if name % 200 == 50 { LARGE_BYTES } else { 1 }]);
    let values = [("counter", counter), ("number", count), ("name", name as i64)]
        .map(|(it, value)| (it, value.into()));
    transaction.insert(&writes, [&values[..], &[("payload", payload.into())]].concat()).await?;
    Ok(Bytes::new())
}

impl Client {
    pub async fn step(&self) -> anyhow::Result<()> {
        let result = match rand::random_range(0..10) {
            0..3 => self.write_once().await,
            3..5 => self.write_interactively().await,
            5 => self.take_serial().await,
            _ => self.read().await,
        };
        match result.as_ref().err().and_then(anyhow::Error::downcast_ref::<Error>) {
            Some(
                Error::Unavailable(_)
                | Error::OutcomeUnknown(_)
                | Error::LockTimeout
                | Error::ConcurrentUpdate,
            ) => Ok(()),
            Some(error) if error.is_race() => Ok(()),
            _ => result,
        }
    }

    fn new_write(&self) -> (usize, i64) {
        let outcomes = &mut self.record.lock().outcomes;
        outcomes.push(Outcome::InDoubt);
        (outcomes.len() - 1, rand::random_range(0..COUNTERS))
    }

    fn settle(&self, name: usize, result: Result<u64, Error>, is_only_attempt: bool) -> anyhow::Result<()> {
        let mut record = self.record.lock();
        match (&result, record.outcomes[name]) {
            (&Ok(revision), Outcome::Acknowledged(first)) => {
                ensure!(revision == first, "write {name} was acknowledged at both {first} and {revision}");
            }
            (&Ok(revision), _) => {
                (record.outcomes[name], record.seen) =
                    (Outcome::Acknowledged(revision), record.seen.max(revision))
            }
            (Err(Error::OutcomeUnknown(_)), _) => {}
            (Err(_), _) if is_only_attempt => record.outcomes[name] = Outcome::Refused,
            (Err(_), _) => {}
        }
        Ok(result.map(drop)?)
    }

    /// Makes a new write with a request id, or repeats a recent one, which may be in progress on another node.
    async fn write_once(&self) -> anyhow::Result<()> {
        let recent = self.record.lock().repeatable.iter().rev().nth(rand::random_range(0..16)).copied();
        let arguments = recent.filter(|_| rand::random_bool(0.3)).unwrap_or_else(|| {
            let arguments = self.new_write();
            self.record.lock().repeatable.push(arguments);
            arguments
        });
        let (actor, request) = (actor(), Request::new("simulator", &arguments.0.to_string(), &[], None));
        let receipt =
            self.store.transact(&actor, &request, &arguments, |it, arguments| write(it, arguments).boxed());
        self.settle(arguments.0, receipt.await.map(|receipt| receipt.revision), false)
    }

    /// Holds locks for a while as an SQL session does, and takes them in an order that can deadlock.
    async fn write_interactively(&self) -> anyhow::Result<()> {
        let arguments = self.new_write();
        let writing = async {
            let isolation =
                if rand::random_bool(0.8) { Isolation::ReadCommitted } else { Isolation::RepeatableRead };
            let mut transaction = self.store.begin(actor(), isolation).await?;
            write(&mut transaction, &arguments).await?;
            sleep(Duration::from_millis(rand::random_range(0..30))).await;
            transaction.refresh(true).await?;
            let [counters, _] = tables(&mut transaction).await?;
            transaction.get_for_update(&counters, &[rand::random_range(0..4 * COUNTERS).into()]).await?;
            Ok(transaction.commit(&Request::default(), Bytes::new()).await?.revision)
        };
        self.settle(arguments.0, writing.await, true)
    }

    async fn take_serial(&self) -> anyhow::Result<()> {
        let highest = self.record.lock().serials.last().copied().unwrap_or(0);
        let _transaction = self.store.begin(actor(), Isolation::ReadCommitted).await?;
        let serial = self.store.take_serials(1, 1).await?;
        ensure!(self.record.lock().serials.insert(serial), "serial {serial} was given twice");
        ensure!(serial > highest, "serial {serial} was given after {highest}");
        Ok(())
    }

    /// Revisions order all writes, so a read is linearizable if it is at or past all that was known when it began.
    async fn read(&self) -> anyhow::Result<()> {
        let seen = self.record.lock().seen;
        let reader = self.store.read(Consistency::Linearizable).await?;
        ensure!(
            reader.revision() >= seen,
            "a read is at revision {}, after {seen} was seen",
            reader.revision()
        );
        let record = &mut self.record.lock();
        record.seen = record.seen.max(reader.revision());
        let [Some(counters), Some(writes)] = ["counters", "writes"].map(|name| reader.table("public", name))
        else {
            return Ok(());
        };
        let counted =
            reader.scan(&Query::new(&counters))?.map(|row| row?.integer("count")).sum::<Result<i64, _>>()?;
        ensure!(counted as u64 == reader.row_count(&writes)?, "a read sees part of a transaction");
        Ok(())
    }
}

/// Holds the last state against what clients were told.
pub fn check(reader: &Reader, record: &Record) -> anyhow::Result<()> {
    let Some(writes) = reader.table("public", "writes") else { bail!("nothing was ever written") };
    let mut stored = BTreeMap::new();
    for row in reader.scan(&Query::new(&writes))? {
        let row = row?;
        let name = row.integer("name")? as usize;
        ensure!(stored.insert(name, row.version()).is_none(), "write {name} has happened twice");
        ensure!(row.bytes("payload")?.last() == Some(&(name as u8)), "write {name} has another payload");
    }
    for (name, outcome) in record.outcomes.iter().enumerate() {
        match (outcome, stored.get(&name)) {
            (Outcome::Acknowledged(told), revision) => {
                ensure!(revision == Some(told), "write {name} is lost")
            }
            (Outcome::Refused, revision) => {
                ensure!(revision.is_none(), "write {name} was refused, and has happened")
            }
            (Outcome::InDoubt, _) => {}
        }
    }
    Ok(())
}
