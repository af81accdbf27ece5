//! Runs a query, a page at a time.

use std::sync::Arc;
use std::vec;

use bytes::Bytes;

use super::query::{Filter, Plan};
use crate::error::damaged;
use crate::layers::Pages;
use crate::schema::PRIMARY;
use crate::{Direction, Reader, Result, Row, Table, key};

/// The rows of a query, read as they are asked for. It keeps its snapshot, so it sees neither later
/// commits nor later writes of its own transaction.
pub struct Cursor {
    reader: Reader,
    table: Arc<Table>,
    pub(crate) plan: Plan,
    /// How many of the plan's parts have been begun.
    begun: usize,
    pages: Option<Pages>,
    page: vec::IntoIter<(Bytes, Bytes)>,
    sorted: vec::IntoIter<Row>,
    keys_read: u64,
}

impl Cursor {
    pub(super) fn open(reader: Reader, table: Arc<Table>, plan: Plan) -> Result<Cursor> {
        let (page, sorted) = Default::default();
        let mut cursor = Cursor { reader, table, plan, begun: 0, pages: None, page, sorted, keys_read: 0 };
        if let Some(position) = cursor.plan.sort_by {
            let mut rows = cursor.by_ref().collect::<Result<Vec<Row>>>()?;
            rows.sort_by(|a, b| (a.inline(position), &a.key).cmp(&(b.inline(position), &b.key)));
            if cursor.plan.direction == Direction::Descending {
                rows.reverse();
            }
            cursor.sorted = rows.into_iter();
        }
        Ok(cursor)
    }

    fn advance(&mut self) -> Result<Option<Row>> {
        loop {
            while let Some((key, value)) = self.page.next() {
                let row = match self.plan.index {
                    PRIMARY => Some(self.reader.decode(&self.table, key, &value)?),
                    _ => self.follow(&key, &value)?,
                };
                if let Some(row) = row.filter(|row| self.admits(row)) {
                    return Ok(Some(row));
                }
            }
            let layers = self.reader.layers(self.table.id);
            let pairs = match self.pages.as_mut().map(|pages| pages.next(&layers)).transpose()?.flatten() {
                Some(pairs) => pairs,
                None => {
                    let Some(part) = self.plan.parts.get(self.begun) else { return Ok(self.sorted.next()) };
                    self.begun += 1;
                    self.pages =
                        (!part.is_one_key).then(|| Pages::new(part.range.clone(), self.plan.direction));
                    let value = if part.is_one_key { layers.get(&part.range.start)? } else { None };
                    value.map(|value| (part.range.start.clone(), value)).into_iter().collect()
                }
            };
            self.keys_read += pairs.len() as u64;
            self.page = pairs.into_iter();
        }
    }

    /// Returns how many rows or index entries have been read, wanted or not.
    pub fn keys_read(&self) -> u64 {
        self.keys_read
    }

    fn passes(&self, mut test: impl FnMut(&Filter) -> bool) -> bool {
        self.plan.parts[self.begun - 1].branches.iter().any(|filters| filters.iter().all(&mut test))
    }

    /// Reads the row of an index entry, unless the entry alone rules it out.
    fn follow(&self, entry: &[u8], value: &[u8]) -> Result<Option<Row>> {
        let index = self.table.index(self.plan.index).expect("the plan was made from this definition");
        let mut rest = &entry[key::PREFIX_BYTES..];
        let mut values = Vec::with_capacity(index.columns.len());
        for &position in &index.columns {
            let encoded;
            (encoded, rest) = key::split_value(rest).ok_or_else(|| damaged("an index entry is cut short"))?;
            values.push((position, encoded));
        }
        if !self.passes(|filter| {
            values.iter().all(|&(at, encoded)| filter.position != at || filter.admits(encoded))
        }) {
            return Ok(None);
        }
        let primary_key = if value.is_empty() { rest } else { value };
        let row = self.reader.row_at(&self.table, key::row_from_encoded(self.table.id, primary_key))?;
        match row {
            // A transaction that lost its locks can have written over a row that another has changed
            // since, and then sees that one's entries. It will not commit.
            None if self.reader.own.is_some() => Err(crate::Error::LocksLost),
            None => Err(damaged(format!("index {} has an entry without a row", index.name)).into()),
            row => Ok(row),
        }
    }

    fn admits(&self, row: &Row) -> bool {
        let mut encoded = Vec::new();
        self.passes(|filter| {
            encoded.clear();
            key::push_value(&mut encoded, row.inline(filter.position));
            filter.admits(&encoded)
        })
    }
}

impl Iterator for Cursor {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        self.advance().transpose()
    }
}
