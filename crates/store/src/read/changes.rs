//! Reads the change table.
//!
//! Every replica has the same changes in the same order, so a [`FeedPosition`] from one node resumes
//! on any other with no gap and no repeat, even in the middle of a commit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::vec;

use bytes::Bytes;
use dolmen_raft::codec;

use super::View;
use crate::error::damaged;
use crate::layers::{Layer, Layers, Pages};
use crate::record::Cells;
use crate::state::{self, Change, CommitRecord, PieceRecord};
use crate::{Actor, Direction, Error, Reader, Result, Row, Space, Table, key, system};

/// The next thing to read in the change table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FeedPosition {
    /// The first revision that has not been read to its end.
    pub revision: u64,
    /// How many whole pieces of it have been read. Only a large commit has pieces.
    pub piece: u32,
    /// How many changes after those have been read.
    pub change: u32,
}

impl FeedPosition {
    /// Returns the position just after a revision.
    pub fn after(revision: u64) -> FeedPosition {
        FeedPosition { revision: revision.saturating_add(1), piece: 0, change: 0 }
    }
}

/// Who committed, and when.
#[derive(Debug)]
pub struct CommitInfo {
    /// The commit's revision.
    pub revision: u64,
    /// Its time by the leader's clock. It never decreases from one commit to the next.
    pub time_ms: i64,
    /// Who made it.
    pub actor: Actor,
}

/// What a commit did to one row. A large commit can have several changes to one row, in order.
pub struct RowChange {
    /// The row's table, which may have been dropped since.
    pub table: Arc<Table>,
    /// The row before, unless it was inserted.
    pub before: Option<Row>,
    /// The row after, unless it was deleted.
    pub after: Option<Row>,
}

impl RowChange {
    /// Returns the table that this change drops or truncates, if it is such a change to a definition.
    pub fn dropped_table(&self) -> Result<Option<Table>> {
        let Some(after) = self.after.as_ref().filter(|_| self.table.id == system::TABLES.id) else {
            return Ok(None);
        };
        Ok(Some(system::definition(&after.cells.encode())?).filter(|table| table.dropped))
    }
}

/// One step through the change table.
pub struct Event {
    /// The commit that it is part of.
    pub commit: Arc<CommitInfo>,
    /// A change, or `None` to mark the end of the commit.
    pub change: Option<RowChange>,
    /// Where to resume after this event.
    pub next: FeedPosition,
}

/// The events from a position up to a reader's revision.
pub struct Changes {
    view: Arc<View>,
    position: FeedPosition,
    pages: Pages,
    page: vec::IntoIter<(Bytes, Bytes)>,
    current: Option<OpenCommit>,
}

struct OpenCommit {
    info: Arc<CommitInfo>,
    record: CommitRecord,
    /// What is left of the piece at the position, or of the commit's own changes.
    changes: VecDeque<Change>,
}

impl Reader {
    /// Reads the change table from a position.
    pub fn changes(&self, from: FeedPosition) -> Result<Changes> {
        let trimmed = self.view.state.trimmed;
        if trimmed > 0 && from.revision <= trimmed {
            return Err(Error::Trimmed(trimmed));
        }
        let pages = Pages::new(key::commits_from(from.revision), Direction::Ascending);
        Ok(Changes {
            view: self.view.clone(),
            position: from,
            pages,
            page: Default::default(),
            current: None,
        })
    }
}

impl Changes {
    fn advance(&mut self) -> Result<Option<Event>> {
        let Some(mut commit) =
            self.current.take().map_or_else(|| self.open_next(), |commit| Ok(Some(commit)))?
        else {
            return Ok(None);
        };
        while commit.changes.is_empty()
            && commit.record.stage.is_some_and(|stage| self.position.piece < stage.pieces)
        {
            self.position = FeedPosition { piece: self.position.piece + 1, change: 0, ..self.position };
            commit.changes = self.load(&mut commit.record)?;
        }
        let info = commit.info.clone();
        let change = commit.changes.pop_front().map(|change| self.decode(change)).transpose()?;
        if change.is_some() {
            self.position.change += 1;
            self.current = Some(commit);
        } else {
            self.position = FeedPosition::after(info.revision);
        }
        Ok(Some(Event { commit: info, change, next: self.position }))
    }

    fn open_next(&mut self) -> Result<Option<OpenCommit>> {
        let layers = Layers(vec![Layer::Stored(self.view.snapshot.as_ref(), Space::Changes)]);
        let mut record: CommitRecord = loop {
            if let Some((_, value)) = self.page.next() {
                break codec::decode(&value)?;
            }
            let Some(pairs) = self.pages.next(&layers)? else { return Ok(None) };
            self.page = pairs.into_iter();
        };
        if record.revision != self.position.revision {
            self.position = FeedPosition { revision: record.revision, piece: 0, change: 0 };
        }
        let info =
            CommitInfo { revision: record.revision, time_ms: record.time_ms, actor: record.actor.clone() };
        Ok(Some(OpenCommit { info: Arc::new(info), changes: self.load(&mut record)?, record }))
    }

    /// Returns the changes from the position to the end of its piece.
    fn load(&self, record: &mut CommitRecord) -> Result<VecDeque<Change>> {
        let changes = match record.stage.filter(|stage| self.position.piece < stage.pieces) {
            Some(stage) => {
                let key = key::piece(stage.id, self.position.piece);
                let piece: Option<PieceRecord> =
                    state::load(self.view.snapshot.as_ref(), Space::Changes, &key)?;
                piece.ok_or_else(|| damaged("a piece is missing"))?.changes
            }
            None => std::mem::take(&mut record.changes),
        };
        Ok(changes.into_iter().skip(self.position.change as usize).collect())
    }

    fn decode(&self, change: Change) -> Result<RowChange> {
        let table = self.view.catalog.tables.get(&key::table_of(&change.key));
        let table = table.ok_or_else(|| damaged("a change is of an unknown table"))?;
        let row = |cells: Bytes| {
            Cells::decode(&cells)
                .map(|cells| Row::new(table.clone(), change.key.clone(), cells, self.view.snapshot.clone()))
        };
        Ok(RowChange {
            table: table.clone(),
            before: change.before.map(row).transpose()?,
            after: change.after.map(row).transpose()?,
        })
    }
}

impl Iterator for Changes {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Result<Event>> {
        self.advance().transpose()
    }
}
