//! Transactions, run on whichever node was asked.
//!
//! A transaction keeps its writes to itself, in memory and then in a stage, and reads through them.
//! Each write is checked at once against types, limits and keys, so that the commit has almost no way
//! to fail. Dropping a transaction rolls it back.

mod commit;
mod locking;
mod rows;
mod schema;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use dolmen_raft::Leadership;
use tracing::{Instrument, Span, field, info_span};

pub use self::rows::Values;
use crate::activity::{self, Open};
use crate::command::{Condition, Staged, TransactionId};
use crate::node::Node;
use crate::read::{OwnWrites, View};
use crate::schema::{IndexId, TableId};
use crate::{Actor, Cursor, Error, Query, Reader, Result, Row, Table};

/// The `tracing` target of the spans that are sent to a collector.
pub const SPANS: &str = "dolmen_spans";

/// How long one request waits for locks, unless its transaction says otherwise.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// What a transaction sees of others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Each statement sees what was committed before it. A write waits for the row's lock, and then
    /// sees the row as its last writer left it.
    ReadCommitted,
    /// Every statement sees one snapshot. Writing a row that has changed since is an error.
    RepeatableRead,
}

/// An open transaction.
pub struct Transaction {
    node: Arc<Node>,
    id: TransactionId,
    /// Its actor and its locks, which the node also shows to operators and to a new leader.
    open: Arc<Open>,
    span: Span,
    /// The newest state that it has seen. It is at or past every grant.
    view: Arc<View>,
    /// Under repeatable read, the state that it reads.
    snapshot: Option<Arc<View>>,
    /// Whether it has yet to take a barrier, and puts off its locks until it commits.
    is_speculative: bool,
    /// The leadership of this very node under which it last took a barrier.
    confirmed: Option<Leadership>,
    lock_timeout: Duration,
    /// The error that ended it.
    failure: Option<Error>,

    /// The leader that granted its locks.
    granted_by: Option<Leadership>,
    /// Whether a leader may have locks of it that nothing else will free.
    needs_release: bool,
    tables: BTreeMap<TableId, TableUse>,
    conditions: Vec<Condition>,
    /// The row that it has just locked and read, which is most often the next to be written.
    just_read: Option<Row>,

    own: Arc<OwnWrites>,
    /// The rows written in memory, each with the version that it replaces.
    replaced: BTreeMap<Bytes, Option<u64>>,
    bytes_in_memory: usize,
    payloads_written: u64,
    /// How many more rows it may add even on a full disk. Its first write to a user's table decides.
    allowance: Option<u8>,
    stage: Option<Staged>,
    builds: Vec<(TableId, IndexId)>,
}

/// What a transaction has locked in one table.
#[derive(Default)]
struct TableUse {
    /// Whether it has the whole table, and so needs no row locks.
    is_exclusive: bool,
    row_locks: usize,
    /// The versions of rows that it has locked and read but not written.
    reads: BTreeMap<Bytes, Option<u64>>,
    read_bytes: usize,
}

impl Transaction {
    pub(crate) fn new(node: Arc<Node>, actor: Actor) -> Result<Transaction> {
        let id = node.new_transaction_id();
        let open = node.activity.register(id, actor)?;
        let Actor { user, interface } = &open.actor;
        let span = info_span!(target: SPANS, "transaction", id = activity::name(id), user, interface, tables = field::Empty);
        let view = node.view();
        Ok(Transaction {
            conditions: vec![Condition::Catalog { changed_at: view.state.catalog_changed_at }],
            node,
            id,
            open,
            span,
            view,
            snapshot: None,
            is_speculative: true,
            confirmed: None,
            lock_timeout: LOCK_TIMEOUT,
            failure: None,
            granted_by: None,
            needs_release: false,
            tables: BTreeMap::new(),
            just_read: None,
            own: Arc::default(),
            replaced: BTreeMap::new(),
            bytes_in_memory: 0,
            payloads_written: 0,
            allowance: None,
            stage: None,
            builds: Vec::new(),
        })
    }

    /// Makes a transaction that has done nothing yet an ordinary one.
    pub(crate) async fn lock_eagerly(&mut self, isolation: Isolation) -> Result<()> {
        self.take_barrier().await?;
        self.snapshot = (isolation == Isolation::RepeatableRead).then(|| self.view.clone());
        self.is_speculative = false;
        self.conditions.clear();
        Ok(())
    }

    /// Returns who the transaction acts for.
    pub fn actor(&self) -> &Actor {
        &self.open.actor
    }

    /// Returns the time by this node's clock, in milliseconds since 1970.
    pub fn now_ms(&self) -> i64 {
        self.node.clock.now_ms()
    }

    /// A leader has applied every commit, so after one barrier it needs no more. If it has been deposed
    /// without knowing, what it reads is still as new as the transaction.
    async fn take_barrier(&mut self) -> Result<()> {
        let own =
            self.node.replica.leadership().filter(|leadership| leadership.node == self.node.replica.id());
        self.view = if own.is_some() && own == self.confirmed {
            self.node.view()
        } else {
            self.node.barrier().instrument(info_span!(target: SPANS, parent: &self.span, "barrier")).await?
        };
        self.confirmed = own;
        Ok(())
    }

    /// Sets how long each later request waits for locks. `None` is the default of a minute.
    pub fn set_lock_timeout(&mut self, timeout: Option<Duration>) {
        self.lock_timeout = timeout.unwrap_or(LOCK_TIMEOUT);
    }

    /// Lets the transaction go on after [`Error::LockTimeout`] or [`Error::TableReplaced`], neither of
    /// which has changed anything.
    pub fn forgive(&mut self) {
        self.failure.take_if(|failure| matches!(failure, Error::LockTimeout | Error::TableReplaced));
    }

    /// Returns a reader that may be stale. It is for finding a row that is then locked, or the write
    /// of which the commit checks.
    pub fn guess(&self) -> Reader {
        self.reading()
    }

    /// Starts a statement: under read committed, moves on to what has been committed by now. It fails
    /// if the transaction's locks were lost, so that this is found before the commit.
    ///
    /// A statement that had arrived before the last one's barrier needs none of its own.
    pub async fn refresh(&mut self, needs_barrier: bool) -> Result<()> {
        self.check_alive()?;
        if needs_barrier && self.snapshot.is_none() {
            let taken = self.take_barrier().await;
            self.fail_on(taken)?;
        } else {
            self.view = self.node.view();
        }
        if self.granted_by.is_some() && self.granted_by != self.node.replica.leadership() {
            self.acquire(Vec::new()).await?;
        }
        Ok(())
    }

    /// Returns a reader that sees the transaction's writes so far. It locks nothing.
    pub async fn reader(&mut self) -> Result<Reader> {
        self.stop_speculating().await?;
        Ok(self.reading())
    }

    /// Runs a query, and makes the commit depend on its result: if another transaction changes the part
    /// of the index that it read, by an insert too, the commit fails with [`Error::Conflict`].
    ///
    /// The other transaction never waits for this. Callers that would otherwise keep failing each other
    /// should first take the same [`Transaction::lock_name`].
    pub async fn scan_guarded(&mut self, query: &Query) -> Result<Cursor> {
        let reader = self.reader().await?;
        let cursor = reader.scan(query)?;
        let table = query.table.id;
        // No other transaction can write a table that this one has created.
        if reader.catalog().tables.contains_key(&table) {
            let changed_at = reader.view.summary(table)?.changed_at;
            for range in cursor.plan.ranges_read() {
                let digest = reader.view.layers(table).digest(&range)?;
                self.conditions.push(Condition::Range { range, digest, changed_at });
            }
        }
        Ok(cursor)
    }

    /// Returns a table.
    pub fn table(&self, schema: &str, name: &str) -> Option<Arc<Table>> {
        self.latest().table(schema, name)
    }

    /// Returns a committed setting.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.view.catalog.settings.get(name).map(String::as_str)
    }

    pub(crate) fn is_speculative(&self) -> bool {
        self.is_speculative
    }

    /// Returns whether there is anything to commit.
    pub fn has_writes(&self) -> bool {
        !self.replaced.is_empty() || self.stage.is_some()
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.failure.clone()
    }

    /// Returns what statements read.
    fn reading(&self) -> Reader {
        Reader { view: self.snapshot.as_ref().unwrap_or(&self.view).clone(), own: Some(self.own.clone()) }
    }

    /// Returns what writes are checked against, which under repeatable read is newer than what is read.
    pub fn latest(&self) -> Reader {
        Reader { view: self.view.clone(), own: Some(self.own.clone()) }
    }

    /// Returns whether an admin has ended the transaction.
    pub fn is_ended(&self) -> bool {
        self.open.ended.is_cancelled()
    }

    /// Returns the names of the tables in which it has locks.
    fn names_of_tables(&self) -> Vec<String> {
        let latest = self.latest();
        self.tables.keys().filter_map(|&id| Some(latest.definition(id)?.name.clone())).collect()
    }

    fn check_alive(&self) -> Result<()> {
        if self.is_ended() {
            return Err(Error::Ended);
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Ends the transaction if a result is an error.
    fn fail_on<T>(&mut self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.failure = Some(error.clone()))
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.node.activity.unregister(self.id);
        let (age, locks) = (self.open.began.elapsed(), self.open.held.lock().count());
        if age >= self.node.slow && locks > 0 {
            self.node.counters.slow_transactions.fetch_add(1, Ordering::Relaxed);
            let Actor { user, interface } = &self.open.actor;
            tracing::warn!(
                id = activity::name(self.id),
                ms = age.as_millis() as u64,
                user,
                interface,
                locks,
                tables = ?self.names_of_tables(),
                "a slow transaction has ended"
            );
        }
        if !self.span.is_disabled() {
            self.span.record("tables", self.names_of_tables().join(", "));
        }
        if self.needs_release {
            self.node.release(self.id);
        }
    }
}
