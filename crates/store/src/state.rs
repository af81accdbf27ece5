//! The machine's own state, and the records of the change table.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use dolmen_raft::codec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;
use crate::command::{Actor, Remembered, Staged, TransactionId};
use crate::layers::{Layer, Layers};
use crate::record::UNCOMMITTED;
use crate::schema::{IndexId, TableId};
use crate::{Snapshot, Space, key};

/// Reads and decodes one key.
pub(crate) fn load<T: DeserializeOwned>(
    snapshot: &dyn Snapshot,
    space: Space,
    key: &[u8],
) -> io::Result<Option<T>> {
    snapshot.get(space, key)?.map(|bytes| codec::decode(&bytes)).transpose()
}

/// What the machine keeps besides rows. It is small, and is written with every batch.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// Raft's record of what has been applied.
    pub position: Option<Bytes>,
    /// The index of the last entry applied.
    pub revision: u64,
    /// The time of the last commit. It never decreases, whatever the leaders' clocks do.
    pub time_ms: i64,
    /// The last revision that changed definitions, settings or users.
    pub catalog_changed_at: u64,
    /// The last revision that is no longer in the change table.
    pub trimmed: u64,
    /// How many pieces of that revision's commit are gone.
    pub trimmed_pieces: u32,
    /// The time of that commit.
    pub trimmed_ms: i64,
    /// What the commits in the change table weigh together.
    pub history_bytes: u64,
    /// Each bucket of remembered requests, with the latest deadline in it.
    pub request_buckets: BTreeMap<u64, i64>,
    /// The latest deadline of any request that has been forgotten.
    pub forgotten_deadline_ms: i64,
    pub stages: BTreeMap<u64, Stage>,
    /// Indexes that are being filled, and cannot be read yet.
    pub builds: BTreeMap<(TableId, IndexId), Build>,
}

/// The writes of a large transaction.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stage {
    pub owner: TransactionId,
    pub pieces: u32,
    /// The tables that it writes, and what it adds to their summaries.
    pub tables: BTreeMap<TableId, Summary>,
    /// What its pieces will add to history.
    pub history_bytes: u64,
    pub counts: BTreeMap<TableId, Counts>,
    pub status: StageStatus,
}

/// What has been done to the rows of one table.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    /// How many were inserted.
    pub inserted: u64,
    /// How many were updated.
    pub updated: u64,
    /// How many were deleted.
    pub deleted: u64,
}

impl Counts {
    /// Counts a change to a row that was there before it, after it, or both.
    pub fn add(&mut self, was_there: bool, is_there: bool) {
        match (was_there, is_there) {
            (false, _) => self.inserted += 1,
            (_, true) => self.updated += 1,
            (_, false) => self.deleted += 1,
        }
    }
}

impl Stage {
    pub fn count(&mut self, changes: &[Change]) {
        for Change { key, before, after } in changes {
            self.counts.entry(key::table_of(key)).or_default().add(before.is_some(), after.is_some());
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum StageStatus {
    /// Only its own transaction sees it.
    Open,
    /// It can never commit, and waits to be discarded.
    Failed,
    /// Everyone sees it. Its keys below `folded_to` have been moved into place.
    Committed { revision: u64, folded_to: Bytes },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Build {
    /// The revision that created the index.
    pub since: u64,
    /// The rows below this key have their entries.
    pub filled_to: Bytes,
}

/// A table's row count and hash, kept up as rows change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub rows: i64,
    /// The bytes of the rows' cells and payloads.
    pub bytes: i64,
    /// The wrapping sum of the rows' hashes.
    pub hash: u128,
    pub changed_at: u64,
}

impl Summary {
    pub fn load(snapshot: &dyn Snapshot, table: TableId) -> io::Result<Summary> {
        Ok(load(snapshot, Space::Meta, &key::summary(table))?.unwrap_or_default())
    }

    pub fn add(&mut self, change: Summary) {
        self.rows += change.rows;
        self.bytes += change.bytes;
        self.hash = self.hash.wrapping_add(change.hash);
    }
}

/// Returns the hash of all rows.
pub(crate) fn hash(snapshot: &dyn Snapshot, catalog: &Catalog) -> io::Result<u128> {
    catalog
        .tables
        .keys()
        .try_fold(0u128, |sum, &table| Ok(sum.wrapping_add(Summary::load(snapshot, table)?.hash)))
}

/// One commit in the change table.
#[derive(Serialize, Deserialize)]
pub(crate) struct CommitRecord {
    pub revision: u64,
    pub time_ms: i64,
    pub actor: Actor,
    /// The bytes that trimming it frees: its changes, the payloads that it replaced and the tables that it dropped.
    pub bytes: u64,
    /// The pieces whose changes come before these.
    pub stage: Option<Staged>,
    /// If it has pieces, what all of its changes come to, so that a summary need not read them.
    pub counts: BTreeMap<TableId, Counts>,
    pub changes: Vec<Change>,
}

/// One piece of a large commit in the change table.
#[derive(Serialize, Deserialize)]
pub(crate) struct PieceRecord {
    pub changes: Vec<Change>,
    /// The keys of the payload chunks that it wrote, to be removed if the stage is discarded.
    pub chunks: Vec<Bytes>,
}

/// One row's encoded cells before and after a commit.
#[derive(Serialize, Deserialize)]
pub(crate) struct Change {
    pub key: Bytes,
    pub before: Option<Bytes>,
    pub after: Option<Bytes>,
}

impl State {
    pub fn load(snapshot: &dyn Snapshot) -> io::Result<State> {
        Ok(load(snapshot, Space::Meta, key::STATE)?.unwrap_or_default())
    }

    /// Returns the stages that have committed and are still to be folded, the newest first.
    pub fn committed_stages(&self) -> Vec<(u64, u64, &Bytes)> {
        let mut committed = Vec::new();
        for (&id, stage) in &self.stages {
            if let StageStatus::Committed { revision, folded_to } = &stage.status {
                committed.push((*revision, id, folded_to));
            }
        }
        committed.sort_by(|a, b| b.cmp(a));
        committed
    }

    /// Returns the layers that make up a table's committed rows and index entries.
    pub fn layers<'a>(&'a self, snapshot: &'a dyn Snapshot, table: TableId) -> Layers<'a> {
        let stages = self
            .committed_stages()
            .into_iter()
            .filter(|(_, id, _)| self.stages[id].tables.contains_key(&table));
        let mut layers: Vec<_> =
            stages.map(|(revision, id, start)| Layer::Stage { snapshot, id, start, revision }).collect();
        layers.push(Layer::Stored(snapshot, Space::Rows));
        Layers(layers)
    }

    /// Looks for a request that has been committed.
    pub fn recall(&self, snapshot: &dyn Snapshot, request: u128) -> io::Result<Option<Remembered>> {
        for &bucket in self.request_buckets.keys() {
            if let Some(remembered) = load(snapshot, Space::Requests, &key::request(bucket, request))? {
                return Ok(Some(remembered));
            }
        }
        Ok(None)
    }

    /// Returns whether an index may be filled: no stage is open whose pieces were written without it.
    pub fn may_backfill(&self, table: TableId, build: &Build) -> bool {
        let is_older = |stage: &Stage| stage.status == StageStatus::Open && stage.tables.contains_key(&table);
        !self.stages.range(..build.since).any(|(_, stage)| is_older(stage))
    }
}

/// Returns the layer in which a transaction sees its own open stage.
pub(crate) fn open_stage(snapshot: &dyn Snapshot, id: u64) -> Layer<'_> {
    Layer::Stage { snapshot, id, start: &[], revision: UNCOMMITTED }
}
