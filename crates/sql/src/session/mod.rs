//! One connection's state, and its transaction.
//!
//! The store's transaction begins with the first statement that reads or writes a table, so `SELECT 1`,
//! `SHOW` and an empty `BEGIN` and `COMMIT` cost no trip to another node.

mod batch;
mod execute;
mod names;
mod portal;
mod prepared;
mod settings;
mod shared;
mod utility;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use dolmen_store::{Actor, Reader, Request, Transaction};

pub use self::batch::{Write, is_alike};
pub use self::execute::Outcome;
pub use self::portal::{Portal, Results};
pub use self::prepared::Prepared;
pub use self::settings::{PARAMETERS, REPORTED, Settings, VERSION};
pub use self::shared::Shared;
use crate::error::Result;

/// What `lock_timeout = 0` waits.
const LOCK_TIMEOUT_MAX: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, PartialEq)]
pub enum Block {
    /// Statements up to the next Sync, or those of one simple query, commit together.
    Implicit,
    Open,
    Failed,
}

pub struct Session {
    pub shared: Arc<Shared>,
    pub block: Block,
    transaction: Option<Transaction>,
    /// Whether the transaction has run a query, after which its isolation level is settled.
    has_queried: bool,
    /// Whether input has arrived since the last barrier. Statements that were there before it share it.
    pub has_new_input: bool,
    pub statements: HashMap<String, Arc<Prepared>>,
    pub portals: HashMap<String, Portal>,
    /// Statements by their text, for clients that send the same again and again.
    recent: HashMap<String, Arc<[Arc<Prepared>]>>,
}

impl Session {
    pub fn new(shared: Arc<Shared>) -> Session {
        let (statements, portals, recent) = Default::default();
        Session {
            shared,
            block: Block::Implicit,
            transaction: None,
            has_queried: false,
            has_new_input: true,
            statements,
            portals,
            recent,
        }
    }

    fn actor(&self) -> Actor {
        Actor { user: self.shared.user.name.clone(), interface: "sql".into() }
    }

    /// Returns the transaction, begun or brought up to date for a statement.
    async fn transaction(&mut self) -> Result<&mut Transaction> {
        let (settings, needs_barrier) = (self.shared.settings(), std::mem::take(&mut self.has_new_input));
        match &mut self.transaction {
            Some(transaction) => transaction.refresh(needs_barrier).await?,
            None => {
                self.transaction = Some(self.shared.store.begin(self.actor(), settings.isolation()).await?)
            }
        }
        self.has_queried = true;
        let transaction = self.transaction.as_mut().expect("it has just been begun");
        transaction.set_lock_timeout(Some(settings.lock_timeout.unwrap_or(LOCK_TIMEOUT_MAX)));
        Ok(transaction)
    }

    /// Returns what this node has now, without a barrier.
    pub fn guess(&self) -> Reader {
        self.transaction.as_ref().map_or_else(|| self.shared.store.peek(), Transaction::guess)
    }

    /// Returns whether a transaction has begun, even one that has touched no table.
    pub fn is_in_transaction(&self) -> bool {
        self.block != Block::Implicit || self.transaction.is_some()
    }

    /// Fails if an admin has removed the user, or ended the transaction.
    pub fn check_welcome(&self) -> Result<()> {
        if self.transaction.as_ref().is_some_and(Transaction::is_ended) {
            return Err(dolmen_store::Error::Ended.into());
        }
        self.shared.role().map(drop)
    }

    /// Returns whether another transaction waits for this one's locks.
    pub async fn is_in_the_way(&mut self) -> bool {
        match &mut self.transaction {
            Some(transaction) => transaction.is_in_the_way().await,
            None => false,
        }
    }

    /// Commits, unless a block is open.
    pub async fn finish_implicit(&mut self) -> Result<()> {
        if self.block == Block::Implicit { self.commit().await } else { Ok(()) }
    }

    async fn commit(&mut self) -> Result<()> {
        let transaction = self.transaction.take().filter(Transaction::has_writes);
        let mut committed = Ok(());
        if let Some(transaction) = transaction {
            committed = Box::pin(transaction.commit(&Request::default(), Default::default())).await.map(drop);
            // The commit is acknowledged before this node has applied it.
            self.has_new_input = true;
        }
        self.end(committed.is_ok());
        Ok(committed?)
    }

    fn end(&mut self, is_committed: bool) {
        (self.block, self.transaction, self.has_queried) = (Block::Implicit, None, false);
        self.portals.retain(|_, portal| portal.outlives(is_committed));
        self.shared.end_transaction(is_committed);
    }

    /// Rolls back after an error. Locks are freed at once, even while the block stays open.
    pub fn abort(&mut self) {
        let block = if self.block == Block::Implicit { Block::Implicit } else { Block::Failed };
        self.end(false);
        self.block = block;
    }
}
