//! What can go wrong. Only [`Error::OutcomeUnknown`] leaves open whether anything changed.

use std::io;
use std::sync::Arc;

use dolmen_raft::Unavailable;

/// A result whose error is the store's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a read or a transaction failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The commit may have happened. Sending it again with the same request id is safe.
    #[error("the change may or may not have been made: {0}")]
    OutcomeUnknown(String),
    /// This node cannot serve for now.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// This node has too many transactions open.
    #[error("this node has {0} transactions open, which is its limit")]
    Overloaded(usize),
    /// Too few voters have room for more rows.
    #[error(
        "the cluster's disks are nearly full, so only deletions and small updates are accepted; see `dolmen cluster status`"
    )]
    DiskFull,
    /// An admin has ended the transaction.
    #[error("an admin has ended the transaction")]
    Ended,
    /// Something that the transaction relied on was changed before it committed.
    #[error("a concurrent transaction changed what this one relied on")]
    Conflict,
    /// The transaction's locks went with a leader, and another transaction has used them.
    #[error("the transaction lost its locks in a change of leader")]
    LocksLost,
    /// A table was dropped, emptied or rewritten while the transaction waited to write it.
    #[error("a concurrent transaction replaced the table")]
    TableReplaced,
    /// A row was changed after a repeatable-read transaction took its snapshot.
    #[error("could not serialize access due to concurrent update")]
    ConcurrentUpdate,
    /// Waiting for a lock would never have ended.
    #[error("deadlock detected")]
    Deadlock,
    /// Another transaction held a lock for too long.
    #[error("gave up waiting for a lock that another transaction holds")]
    LockTimeout,
    /// A primary key or a unique index already has the value.
    #[error("table {table} already has a row with {key}")]
    DuplicateKey {
        /// The table's name.
        table: String,
        /// The name of the index or of the primary key.
        index: String,
        /// The columns and their values.
        key: String,
    },
    /// The table does not exist.
    #[error("table {0} does not exist")]
    NoSuchTable(String),
    /// The name of a new table, column or index is taken.
    #[error("{0} already exists")]
    AlreadyExists(String),
    /// The column does not exist.
    #[error("table {table} has no column {column}")]
    NoSuchColumn {
        /// The table's name.
        table: String,
        /// The column's name.
        column: String,
    },
    /// A value, a definition or a request is malformed.
    #[error("{0}")]
    Invalid(String),
    /// Something is past a stated limit.
    #[error("{what} has {bytes} bytes, and the limit is {limit}")]
    TooLarge {
        /// What is too large.
        what: String,
        /// Its size.
        bytes: usize,
        /// The limit.
        limit: usize,
    },
    /// The change feed no longer reaches back to where it was asked to start.
    #[error("changes up to revision {0} have been trimmed from history")]
    Trimmed(u64),
    /// The disk failed, or holds damaged data. The node stops.
    #[error("storage error: {0}")]
    Storage(Arc<io::Error>),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        Error::Storage(Arc::new(error))
    }
}

impl Error {
    /// Returns whether the transaction lost a race, so that running it again may succeed.
    pub fn is_race(&self) -> bool {
        matches!(self, Error::Conflict | Error::TableReplaced | Error::LocksLost | Error::Deadlock)
    }

    pub(crate) fn check_size(bytes: usize, limit: usize, what: impl FnOnce() -> String) -> Result<()> {
        if bytes > limit { Err(Error::TooLarge { what: what(), bytes, limit }) } else { Ok(()) }
    }
}

/// Returns the error for stored data that breaks an invariant.
pub(crate) fn damaged(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("damaged data: {what}"))
}
