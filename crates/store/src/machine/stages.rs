//! The life of a stage: opened, given pieces, and then either folded into place or discarded.
//!
//! A piece's rows and index entries go under the stage's own prefix, where only their transaction
//! looks. Its payloads go straight to their final keys, as nothing finds a payload but through a row.
//! The commit only changes the stage's status, after which readers lay the stage over the tables.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use dolmen_raft::codec;

use super::{Applier, rows};
use crate::command::{Outcome, Piece, TransactionId};
use crate::datasources::DatasourceCounts;
use crate::error::damaged;
use crate::layers::{self, Layer};
use crate::state::{self, PieceRecord, Stage, StageStatus};
use crate::{Direction, KeyRange, Space, key};

impl Applier<'_> {
    pub(super) fn open_stage(&mut self, owner: TransactionId) {
        let (tables, counts) = (BTreeMap::new(), BTreeMap::new());
        let stage = Stage { owner, pieces: 0, tables, history_bytes: 0, counts, status: StageStatus::Open };
        self.state.stages.insert(self.state.revision, stage);
    }

    pub(super) fn add_piece(&mut self, piece: Piece) -> io::Result<Outcome> {
        let Piece { after, definitions, writes } = piece;
        let applied = Outcome::Applied(self.state.revision);
        match self.state.stages.get(&after.id).filter(|stage| stage.status == StageStatus::Open) {
            Some(stage) if stage.pieces == after.pieces => {}
            // It was sent again after a change of leader.
            Some(stage) if stage.pieces > after.pieces => return Ok(applied),
            _ => return Ok(Outcome::Conflict),
        }
        let definitions = rows::definitions(&definitions)?;
        let Some(effects) = self.effects(writes.rows, &definitions, Some(after.id))? else {
            return Ok(Outcome::Conflict);
        };
        for (key, value) in effects.keys {
            self.fail_stages_with(&key, Some(after.id))?;
            self.put(Space::Staged, key::staged(after.id, &key), layers::to_staged(value.as_deref()));
        }
        self.widen_spans(effects.spans)?;
        let key = key::datasource_counts(after.id);
        let mut counts: DatasourceCounts =
            state::load(&self.store, Space::Changes, &key)?.unwrap_or_default();
        counts
            .add_piece(after.pieces, &effects.changes, |id| definitions.get(&id).or(self.catalog.live(id)))?;
        self.put(Space::Changes, key, codec::encode(&counts));
        let mut record = PieceRecord { changes: effects.changes, chunks: Vec::new() };
        for (key, chunk) in writes.chunks {
            record.chunks.push(key.clone());
            self.put(Space::Payloads, key, chunk);
        }
        self.put(Space::Changes, key::piece(after.id, after.pieces), codec::encode(&record));
        let stage = self.state.stages.get_mut(&after.id).expect("the stage was found above");
        stage.pieces += 1;
        stage.count(&record.changes);
        stage.history_bytes += effects.history_bytes;
        for (table, change) in effects.summaries {
            stage.tables.entry(table).or_default().add(change);
        }
        Ok(applied)
    }

    pub(super) fn discard(&mut self, id: u64, pieces: u32) -> io::Result<()> {
        let Some(stage) = self.state.stages.get_mut(&id) else { return Ok(()) };
        if matches!(stage.status, StageStatus::Committed { .. }) {
            return Ok(());
        }
        stage.status = StageStatus::Failed;
        let numbers = stage.pieces.saturating_sub(pieces)..stage.pieces;
        stage.pieces = numbers.start;
        if numbers.start == 0 {
            // A table that its transaction made has nothing in place but its spans.
            for &table in stage.tables.keys().filter(|table| !self.catalog.tables.contains_key(table)) {
                self.store.batch.delete_range(Space::Rows, key::whole_table(table));
            }
            self.remove_stage(id);
        }
        for number in numbers {
            for chunk in self.take_piece(id, number)?.chunks {
                self.delete(Space::Payloads, chunk);
            }
        }
        Ok(())
    }

    /// Removes a piece from the change table.
    pub(super) fn take_piece(&mut self, stage: u64, number: u32) -> io::Result<PieceRecord> {
        let key = key::piece(stage, number);
        let record =
            state::load(&self.store, Space::Changes, &key)?.ok_or_else(|| damaged("a piece is missing"))?;
        self.delete(Space::Changes, key);
        if number == 0 {
            self.delete(Space::Changes, key::datasource_counts(stage));
        }
        Ok(record)
    }

    pub(super) fn fold(&mut self, keys: u32) -> io::Result<()> {
        // The oldest goes first, so that a newer stage's value for the same key ends up on top.
        let Some((revision, id, start)) = self.state.committed_stages().pop() else { return Ok(()) };
        let everything = KeyRange::new(Bytes::new(), vec![key::AFTER; key::PREFIX_BYTES]);
        let layer = Layer::Stage { snapshot: &self.store, id, start, revision };
        let page = layer.scan(&everything, Direction::Ascending, keys as usize)?;
        for (key, value) in page.pairs.into_iter().filter(|(key, _)| self.catalog.covers(key)) {
            self.store.batch.set(Space::Rows, key, value);
        }
        match page.cut_at.zip(self.state.stages.get_mut(&id)) {
            Some((last, stage)) => {
                let folded_to = everything.past(&last, Direction::Ascending).start;
                stage.status = StageStatus::Committed { revision, folded_to };
            }
            None => self.remove_stage(id),
        }
        Ok(())
    }

    fn remove_stage(&mut self, id: u64) {
        self.state.stages.remove(&id);
        self.store.batch.delete_range(Space::Staged, key::whole_stage(id));
    }
}
