//! Runs a query, a batch of rows at a time.

use std::sync::Arc;
use std::vec;

use bytes::Bytes;

use super::entries::{self, Entry};
use super::plan::Plan;
use crate::error::damaged;
use crate::layers::Pages;
use crate::record::UNCOMMITTED;
use crate::{Direction, Error, Index, Reader, Result, Row, Space, Table, key};

/// Batches start at one row, since many callers want no more, and grow to this.
const BATCH_ROWS_MAX: usize = 128;

/// A larger payload is not read ahead.
const READ_AHEAD_BYTES_MAX: u32 = 16 << 10;

/// The rows of a query, read as they are asked for. It keeps its snapshot, so it sees neither later
/// commits nor later writes of its own transaction.
pub struct Cursor {
    reader: Reader,
    table: Arc<Table>,
    pub(crate) plan: Plan,
    /// How many of the plan's parts have been begun.
    begun: usize,
    pages: Option<Pages>,
    /// Rows or index entries of the current part, which have yet to be looked at.
    page: vec::IntoIter<(Bytes, Bytes)>,
    batch_rows: usize,
    ready: vec::IntoIter<Row>,
    keys_read: u64,
}

impl Cursor {
    pub(super) fn open(reader: Reader, table: Arc<Table>, plan: Plan) -> Result<Cursor> {
        let (page, ready) = Default::default();
        let mut cursor =
            Cursor { reader, table, plan, begun: 0, pages: None, page, batch_rows: 1, ready, keys_read: 0 };
        if let Some(position) = cursor.plan.sort_by {
            let mut rows = cursor.by_ref().collect::<Result<Vec<Row>>>()?;
            rows.sort_by(|a, b| (a.inline(position), &a.key).cmp(&(b.inline(position), &b.key)));
            if cursor.plan.direction == Direction::Descending {
                rows.reverse();
            }
            cursor.ready = rows.into_iter();
        }
        Ok(cursor)
    }

    /// Returns how many rows or index entries have been read, wanted or not.
    pub fn keys_read(&self) -> u64 {
        self.keys_read
    }

    /// Reads on until a row is ready or none is left.
    fn fill(&mut self) -> Result<()> {
        while self.ready.len() == 0 && (self.page.len() > 0 || self.turn_page()?) {
            let pairs = self.page.by_ref().take(self.batch_rows).collect();
            self.batch_rows = BATCH_ROWS_MAX.min(4 * self.batch_rows);
            let mut rows = match self.table.index(self.plan.index) {
                Some(index) if self.plan.is_covered => self.rows_of_entries(index, pairs)?,
                Some(index) => self.decode(self.follow(index, pairs)?)?,
                None => self.decode(pairs)?,
            };
            self.keep_admitted(&mut rows);
            if self.plan.reads_payloads {
                self.read_payloads(&mut rows)?;
            }
            self.ready = rows.into_iter();
        }
        Ok(())
    }

    /// Returns whether there is another page. It can be empty.
    fn turn_page(&mut self) -> Result<bool> {
        let layers = self.reader.layers(self.table.id);
        let pairs = match self.pages.as_mut().map(|pages| pages.next(&layers)).transpose()?.flatten() {
            Some(pairs) => pairs,
            None => {
                let Some(part) = self.plan.parts.get(self.begun) else { return Ok(false) };
                self.begun += 1;
                self.pages = (!part.is_one_key).then(|| Pages::new(part.range.clone(), self.plan.direction));
                let value = if part.is_one_key { layers.get(&part.range.start)? } else { None };
                value.map(|value| (part.range.start.clone(), value)).into_iter().collect()
            }
        };
        self.keys_read += pairs.len() as u64;
        let part = &self.plan.parts[self.begun - 1];
        self.page = match self.table.index(self.plan.index) {
            Some(index) => entries::sift(&self.plan, part, index, &pairs, self.pages.as_mut())?.into_iter(),
            None => pairs.into_iter(),
        };
        Ok(true)
    }

    fn rows_of_entries(&self, index: &Index, entries: Vec<Entry>) -> Result<Vec<Row>> {
        let (table, wanted) = (&self.table, self.plan.wanted.as_deref().unwrap_or_default());
        let row = |entry: &Entry| {
            let key = entries::row_key(table, index, entry)?;
            let cells = entries::cells(table, index, &entry.0, &key, wanted)?;
            Ok(Row::new(table.clone(), key, cells, self.reader.view.snapshot.clone()))
        };
        entries.iter().map(row).collect()
    }

    /// Reads the rows of index entries.
    fn follow(&self, index: &Index, entries: Vec<Entry>) -> Result<Vec<(Bytes, Bytes)>> {
        let keys = entries.iter().map(|entry| entries::row_key(&self.table, index, entry));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let rows = self.reader.layers(self.table.id).get_all(&keys)?;
        let found = keys.into_iter().zip(rows).map(|(key, row)| match row {
            Some(row) => Ok((key, row)),
            // A transaction that lost its locks can have written over a row that another has changed
            // since, and then sees that one's entries. It will not commit.
            None if self.reader.own.is_some() => Err(Error::LocksLost),
            None => Err(damaged(format!("index {} has an entry without a row", index.name)).into()),
        });
        found.collect()
    }

    fn decode(&self, stored: Vec<(Bytes, Bytes)>) -> Result<Vec<Row>> {
        // A row that is kept must not keep the whole page that its key is part of.
        let row = |(key, value): (Bytes, Bytes)| {
            self.reader.decode(&self.table, Bytes::copy_from_slice(&key), &value, self.plan.wanted.as_deref())
        };
        stored.into_iter().map(row).collect()
    }

    fn keep_admitted(&self, rows: &mut Vec<Row>) {
        let (part, mut encoded) = (&self.plan.parts[self.begun - 1], Vec::new());
        rows.retain(|row| {
            part.passes(|filter| {
                encoded.clear();
                key::push_value(&mut encoded, row.inline(filter.position).into());
                filter.admits(&encoded)
            })
        });
    }

    /// Reads the small payloads of committed rows in one pass. Each of those is a single chunk.
    fn read_payloads(&self, rows: &mut [Row]) -> Result<()> {
        let (mut keys, mut owners) = (Vec::with_capacity(rows.len()), Vec::with_capacity(rows.len()));
        for (position, row) in rows.iter().enumerate().filter(|(_, row)| row.version != UNCOMMITTED) {
            for payload in row.cells.payloads().filter(|it| (1..=READ_AHEAD_BYTES_MAX).contains(&it.length)) {
                keys.extend(payload.keys(&row.key));
                owners.push((position, payload));
            }
        }
        let chunks = self.reader.view.snapshot.get_all(Space::Payloads, &keys)?;
        for ((position, payload), chunk) in owners.into_iter().zip(chunks) {
            // A damaged payload fails only whoever asks for it.
            if let Some(Ok(bytes)) = chunk.map(|chunk| payload.checked(chunk)) {
                rows[position].in_memory.push((payload.token, bytes));
            }
        }
        Ok(())
    }
}

impl Iterator for Cursor {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        self.fill().map(|()| self.ready.next()).transpose()
    }
}
