//! Bounded steps that fill a new index and trim the change table.

use std::io;

use dolmen_raft::codec;

use super::Applier;
use crate::record::{self, RawCells};
use crate::schema::{IndexId, PRIMARY, TableId};
use crate::spans::NewSpans;
use crate::state::{Change, CommitRecord, Summary};
use crate::system::{self, TABLES};
use crate::{Direction, KeyRange, Snapshot, Space, key};

/// How many commits a trim reads at a time.
const COMMITS_PER_PAGE: usize = 16;

impl Applier<'_> {
    pub(super) fn backfill(&mut self, table_id: TableId, index_id: IndexId, rows: u32) -> io::Result<()> {
        let id = (table_id, index_id);
        let Some(build) = self.state.builds.get(&id).filter(|build| self.state.may_backfill(table_id, build))
        else {
            return Ok(());
        };
        let table = self.catalog.tables[&table_id].clone();
        let index = table.index(index_id).expect("a build ends when its index is dropped");
        let whole = key::whole_index(table_id, PRIMARY);
        let range = KeyRange::new(whole.start.max(build.filled_to.clone()), whole.end);
        let page = self.layers(table_id, None).scan(&range, Direction::Ascending, rows as usize)?;
        let mut spans = NewSpans::default();
        for (row, stored) in page.pairs {
            let entry = RawCells::decode(&record::split(&stored)?.1)?.entry(&table, index, &row);
            spans.add(index, &entry.key)?;
            self.set_committed(entry.key, Some(entry.value));
        }
        self.widen_spans(spans)?;
        match page.cut_at.zip(self.state.builds.get_mut(&id)) {
            Some((last, build)) => build.filled_to = range.past(&last, Direction::Ascending).start,
            None => _ = self.state.builds.remove(&id),
        }
        Ok(())
    }

    pub(super) fn trim(&mut self, before_ms: i64, changes: u32) -> io::Result<()> {
        let mut budget = changes as usize;
        loop {
            // It starts at the last revision trimmed, as pieces of that one may be left.
            let range = key::commits_from(self.state.trimmed);
            let page = self.store.scan(Space::Changes, &range, Direction::Ascending, COMMITS_PER_PAGE)?;
            for (key, value) in page.pairs {
                let commit: CommitRecord = codec::decode(&value)?;
                if commit.time_ms >= before_ms || budget == 0 {
                    return Ok(());
                }
                (self.state.trimmed, self.state.trimmed_ms) = (commit.revision, commit.time_ms);
                while let Some(stage) = commit.stage.filter(|stage| self.state.trimmed_pieces < stage.pieces)
                {
                    if budget == 0 {
                        return Ok(());
                    }
                    let piece = self.take_piece(stage.id, self.state.trimmed_pieces)?;
                    self.state.trimmed_pieces += 1;
                    self.forget(piece.changes, &mut budget)?;
                }
                self.state.trimmed_pieces = 0;
                self.state.history_bytes -= commit.bytes;
                self.delete(Space::Changes, key);
                self.forget(commit.changes, &mut budget)?;
            }
            if page.cut_at.is_none() {
                return Ok(());
            }
        }
    }

    /// Removes what only these changes still referred to: replaced payloads and dropped tables.
    fn forget(&mut self, changes: Vec<Change>, budget: &mut usize) -> io::Result<()> {
        *budget = budget.saturating_sub(changes.len().max(1));
        for change in changes {
            if let Some(before) = &change.before {
                let after = change.after.as_deref().map(RawCells::decode).transpose()?;
                for payload in RawCells::decode(before)?.payloads_dropped_by(after.as_ref()) {
                    payload.keys(&change.key).for_each(|chunk| self.delete(Space::Payloads, chunk));
                }
            }
            if let Some(cells) = change.after.filter(|_| key::table_of(&change.key) == TABLES.id) {
                let table = system::definition(&cells)?;
                if table.dropped
                    && self.catalog.tables.get(&table.id).is_some_and(|current| **current == table)
                {
                    self.delete(
                        Space::Rows,
                        RawCells::decode(&cells)?.entry(&TABLES, &TABLES.indexes[0], &change.key).key,
                    );
                    let hash = record::hash(&change.key, &cells).wrapping_neg();
                    let bytes = -(cells.len() as i64);
                    self.add_to_summary(TABLES.id, Summary { rows: -1, bytes, hash, ..Summary::default() })?;
                    self.delete(Space::Rows, change.key);
                    self.purge(table.id)?;
                }
            }
        }
        Ok(())
    }

    fn purge(&mut self, table: TableId) -> io::Result<()> {
        self.store.batch.delete_range(Space::Rows, key::whole_table(table));
        self.store.batch.delete_range(Space::Payloads, key::whole_table(table));
        self.delete(Space::Meta, key::summary(table));
        self.change_catalog(&[(table, None)], Vec::new())
    }
}
