//! What the log carries, and what the machine answers.
//!
//! Commands hold finished row changes. Whatever decided on them ran before the log, so a new release
//! cannot make replicas replay differently. Even the size of an upkeep step travels in its command.

use std::io;

use bytes::Bytes;
use dolmen_raft::{NodeId, codec};
use serde::{Deserialize, Serialize};

use crate::KeyRange;
use crate::error::damaged;
use crate::schema::{IndexId, TableId};

/// Identifies a transaction across the cluster and across restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct TransactionId {
    pub node: NodeId,
    pub seed: u64,
    pub sequence: u64,
}

/// Who makes a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    /// The user's name.
    pub user: String,
    /// How the change arrived, such as `grpc`.
    pub interface: String,
}

impl Actor {
    /// Returns the actor for what a part of Dolmen does on its own.
    pub fn internal(part: &str) -> Actor {
        Actor { user: "dolmen".into(), interface: part.into() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    Commit(Commit),
    /// Opens a stage, in which a transaction too large for one entry gathers its writes. The stage's
    /// id is the index of this entry.
    OpenStage {
        owner: TransactionId,
    },
    Piece(Piece),
    /// Removes pieces of a stage that will never commit.
    Discard {
        stage: u64,
        pieces: u32,
    },
    /// Moves keys of the oldest committed stage into place.
    Fold {
        keys: u32,
    },
    /// Adds the entries of more rows to an index that is being built.
    Backfill {
        table: TableId,
        index: IndexId,
        rows: u32,
    },
    /// Removes the oldest commits from the change table, if they are from before a time.
    Trim {
        before_ms: i64,
        changes: u32,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub request: RequestTag,
    pub actor: Actor,
    /// What a retry of the request is to be told.
    pub reply: Bytes,
    pub stage: Option<Staged>,
    pub writes: Writes,
    pub conditions: Vec<Condition>,
    /// New indexes that must be filled from existing rows.
    pub builds: Vec<(TableId, IndexId)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RequestTag {
    pub id: u128,
    /// Tells a retry from another request that was given the same id.
    pub fingerprint: u64,
    pub deadline_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Staged {
    pub id: u64,
    pub pieces: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Piece {
    /// The stage, and how many pieces come before this one.
    pub after: Staged,
    /// The transaction's own, uncommitted rows of the table of tables.
    pub definitions: Vec<Bytes>,
    pub writes: Writes,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Writes {
    /// Sorted by key, so changes to definitions come first.
    pub rows: Vec<RowWrite>,
    /// Chunks of payloads, by key.
    pub chunks: Vec<(Bytes, Bytes)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RowWrite {
    pub key: Bytes,
    /// The version that this replaces, or `None` if the row must be absent.
    pub replaces: Option<u64>,
    /// The new cells, or `None` to delete the row.
    pub cells: Option<Bytes>,
}

/// Something that a transaction read and relied on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Condition {
    /// A row has this version, or is absent.
    Row { key: Bytes, version: Option<u64> },
    /// A table was last changed at this revision.
    Table { id: TableId, changed_at: u64 },
    /// A range of keys has this digest, as it had when its table was last changed at `changed_at`.
    Range { range: KeyRange, digest: u128, changed_at: u64 },
    /// Definitions, settings and users were last changed at this revision.
    Catalog { changed_at: u64 },
}

/// The machine's answer. Every replica comes to the same one.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Outcome {
    /// The command took effect at this revision.
    Applied(u64),
    /// The request was committed before.
    Repeated(Remembered),
    /// A version or a condition did not hold. Nothing changed.
    Conflict,
    /// The request's deadline has passed. This entry changed nothing, but an earlier one may have.
    TooLate,
}

/// What is kept of a committed request.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Remembered {
    pub revision: u64,
    pub fingerprint: u64,
    pub reply: Bytes,
}

/// Returns a log entry: the leader's time, then the encoded command.
pub(crate) fn stamp(time_ms: i64, command: &[u8]) -> Bytes {
    [&time_ms.to_be_bytes(), command].concat().into()
}

pub(crate) fn unstamp(entry: &[u8]) -> io::Result<(i64, Command)> {
    let (time, command) = entry.split_first_chunk().ok_or_else(|| damaged("a log entry has no time"))?;
    Ok((i64::from_be_bytes(*time), codec::decode(command)?))
}
