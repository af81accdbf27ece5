//! Reads the change table.
//!
//! Every replica has the same changes in the same order, so a [`FeedPosition`] from one node resumes
//! on any other with no gap and no repeat, even in the middle of a commit.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::vec;

use bytes::Bytes;
use dolmen_raft::codec;

use super::View;
use crate::datasources::DatasourceCounts;
use crate::error::damaged;
use crate::layers::{Layer, Layers, Pages};
use crate::record::Cells;
use crate::schema::TableId;
use crate::state::{self, Change, CommitRecord, PieceRecord};
use crate::{
    Actor, Counts, Cursor, Direction, Error, KeyRange, Query, Reader, Result, Row, Space, Table, key, system,
};

/// How many pieces of a large commit make a sample.
const PIECES_SAMPLED: u32 = 8;

type TableCounts = BTreeMap<TableId, Counts>;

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
pub struct CommitInfo {
    /// The commit's revision.
    pub revision: u64,
    /// Its time by the leader's clock. It never decreases from one commit to the next.
    pub time_ms: i64,
    /// Who made it.
    pub actor: Actor,
    /// What its changes come to in each table, if not all are read. See [`Changes::sampled`] and [`Changes::counted`].
    pub counts: Option<Vec<(Arc<Table>, Counts)>>,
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
        Ok(self.defined_table()?.filter(|table| table.dropped))
    }

    /// Returns a table as this change leaves it, if it is a change to a definition.
    pub fn defined_table(&self) -> Result<Option<Table>> {
        let after = self.after.as_ref().filter(|_| self.table.id == system::TABLES.id);
        Ok(after.map(|after| system::definition(&after.cells.encode())).transpose()?)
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
    pieces: Pieces,
}

/// Which pieces of a large commit are read.
enum Pieces {
    All,
    Sample,
    /// Those that are not in the counts of this datasource.
    Uncounted(String),
}

struct OpenCommit {
    info: Arc<CommitInfo>,
    record: CommitRecord,
    /// The pieces that have yet to be read, and last their count, which stands for the commit's own changes.
    pieces: vec::IntoIter<u32>,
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
        Ok(self.events(from, Pages::new(key::commits_from(from.revision), Direction::Ascending)))
    }

    /// Reads those commits of a range that history still has, the newest first. The events of each are in order.
    pub fn changes_backwards(&self, revisions: Range<u64>) -> Changes {
        let range =
            KeyRange::new(key::commit(revisions.start.max(self.trimmed().0 + 1)), key::commit(revisions.end));
        self.events(FeedPosition::after(u64::MAX), Pages::new(range, Direction::Descending))
    }

    fn events(&self, position: FeedPosition, pages: Pages) -> Changes {
        Changes {
            view: self.view.clone(),
            position,
            pages,
            page: Default::default(),
            current: None,
            pieces: Pieces::All,
        }
    }

    /// Returns the revision and the time of the last commit that history no longer has, or zeros.
    pub fn trimmed(&self) -> (u64, i64) {
        (self.view.state.trimmed, self.view.state.trimmed_ms)
    }

    /// Returns the bytes that history keeps, before compression.
    pub fn history_bytes(&self) -> u64 {
        self.view.state.history_bytes
    }

    /// Returns a revision that parts history: commits before a time are below it, and the others are not.
    pub fn first_revision_at(&self, time_ms: i64) -> Result<u64> {
        let (mut low, mut high) = (self.trimmed().0 + 1, self.revision() + 1);
        while low < high {
            let middle = low.midpoint(high);
            let page = self.view.snapshot.scan(
                Space::Changes,
                &key::commits_from(middle),
                Direction::Ascending,
                1,
            )?;
            match page.pairs.first().map(|(_, value)| codec::decode::<CommitRecord>(value)).transpose()? {
                Some(commit) if commit.time_ms < time_ms => low = commit.revision + 1,
                _ => high = middle,
            }
        }
        Ok(low)
    }

    /// Returns every table that history can mention: dropped ones, and the store's own, too.
    pub fn tables_in_history(&self) -> Vec<Arc<Table>> {
        self.catalog().tables.values().cloned().collect()
    }

    /// Reads the rows that a table had when it was dropped or emptied.
    pub fn scan_dropped(&self, table: &Arc<Table>) -> Result<Cursor> {
        let plan = super::plan::choose(&[Query::new(table)], table, &Default::default(), None)?;
        Cursor::open(self.clone(), table.clone(), plan)
    }
}

impl Changes {
    /// Leaves out all but a few evenly spread pieces of each large commit. Its counts are then of all its changes.
    pub fn sampled(self) -> Changes {
        Changes { pieces: Pieces::Sample, ..self }
    }

    /// Leaves out the pieces in which every row names its datasource. A commit's counts are then of what those
    /// pieces did to one datasource.
    pub fn counted(self, datasource: &str) -> Changes {
        Changes { pieces: Pieces::Uncounted(datasource.into()), ..self }
    }

    fn advance(&mut self) -> Result<Option<Event>> {
        let Some(mut commit) =
            self.current.take().map_or_else(|| self.open_next(), |commit| Ok(Some(commit)))?
        else {
            return Ok(None);
        };
        while commit.changes.is_empty()
            && let Some(piece) = commit.pieces.next()
        {
            if piece != self.position.piece {
                self.position = FeedPosition { piece, change: 0, ..self.position };
            }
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
        let record: CommitRecord = loop {
            if let Some((_, value)) = self.page.next() {
                break codec::decode(&value)?;
            }
            let Some(pairs) = self.pages.next(&layers)? else { return Ok(None) };
            self.page = pairs.into_iter();
        };
        if record.revision != self.position.revision {
            self.position = FeedPosition { revision: record.revision, piece: 0, change: 0 };
        }
        let (mut pieces, counts) = self.choose_pieces(&record)?;
        pieces.push(record.stage.map_or(0, |stage| stage.pieces));
        // Definitions are not rows to anyone who reads this, and are never in a piece.
        let with_tables = |counts: TableCounts| {
            let counts = counts.into_iter().filter(|(id, _)| *id != system::TABLES.id);
            counts.map(|(id, counts)| Ok((self.table(id)?.clone(), counts))).collect::<Result<_>>()
        };
        let info = CommitInfo {
            revision: record.revision,
            time_ms: record.time_ms,
            actor: record.actor.clone(),
            counts: counts.map(with_tables).transpose()?,
        };
        Ok(Some(OpenCommit {
            info: Arc::new(info),
            record,
            pieces: pieces.into_iter(),
            changes: VecDeque::new(),
        }))
    }

    /// Returns the pieces of a commit to read, and its counts if those are not all.
    fn choose_pieces(&self, record: &CommitRecord) -> Result<(Vec<u32>, Option<TableCounts>)> {
        let Some(stage) = record.stage else { return Ok((Vec::new(), None)) };
        Ok(match &self.pieces {
            Pieces::Sample if stage.pieces > PIECES_SAMPLED => {
                let stride = stage.pieces.div_ceil(PIECES_SAMPLED) as usize;
                ((0..stage.pieces).step_by(stride).collect(), Some(record.counts.clone()))
            }
            Pieces::Uncounted(datasource)
                if let Some(DatasourceCounts { counts, uncounted, .. }) =
                    self.datasource_counts(stage.id)? =>
            {
                let own = counts.into_iter().filter(|((name, _), _)| name == datasource.as_bytes());
                (uncounted.into_iter().flatten().collect(), Some(own.map(|((_, id), it)| (id, it)).collect()))
            }
            _ => ((self.position.piece..stage.pieces).collect(), None),
        })
    }

    fn datasource_counts(&self, stage: u64) -> Result<Option<DatasourceCounts>> {
        let counts =
            state::load(self.view.snapshot.as_ref(), Space::Changes, &key::datasource_counts(stage))?;
        Ok(counts.filter(|counts: &DatasourceCounts| counts.holds_for(&self.view.catalog)))
    }

    fn table(&self, id: TableId) -> Result<&Arc<Table>> {
        Ok(self.view.catalog.tables.get(&id).ok_or_else(|| damaged("a change is of an unknown table"))?)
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
        let table = self.table(key::table_of(&change.key))?;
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
