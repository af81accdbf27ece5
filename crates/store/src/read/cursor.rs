//! Runs a query, a page at a time.

use std::sync::Arc;
use std::vec;

use bytes::Bytes;

use super::query::Plan;
use crate::error::damaged;
use crate::layers::Pages;
use crate::schema::PRIMARY;
use crate::{Direction, Query, Reader, Result, Row, Table, key};

/// The rows of a query, read as they are asked for. It keeps its snapshot, so it sees neither later
/// commits nor later writes of its own transaction.
pub struct Cursor {
    reader: Reader,
    table: Arc<Table>,
    pub(crate) plan: Plan,
    pages: Pages,
    page: vec::IntoIter<(Bytes, Bytes)>,
    sorted: vec::IntoIter<Row>,
}

impl Cursor {
    pub(super) fn open(reader: Reader, query: &Query) -> Result<Cursor> {
        let table = reader.current(&query.table)?;
        let mut usable = reader.usable_indexes(table.id);
        usable.retain(|&index| table.index(index).is_some());
        let plan = query.plan(&table, &usable)?;
        let pages = Pages::new(plan.range.clone(), plan.direction);
        let mut cursor =
            Cursor { reader, table, plan, pages, page: Default::default(), sorted: Default::default() };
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
            match self.pages.next(&self.reader.layers(self.table.id))? {
                Some(pairs) => self.page = pairs.into_iter(),
                None => return Ok(self.sorted.next()),
            }
        }
    }

    /// Reads the row of an index entry, unless the entry alone rules it out.
    fn follow(&self, entry: &[u8], value: &[u8]) -> Result<Option<Row>> {
        let index = self.table.index(self.plan.index).expect("the plan was made from this definition");
        let mut rest = &entry[key::PREFIX_BYTES..];
        for &position in &index.columns {
            let encoded;
            (encoded, rest) = key::split_value(rest).ok_or_else(|| damaged("an index entry is cut short"))?;
            if self.plan.filters.iter().any(|filter| filter.position == position && !filter.admits(encoded)) {
                return Ok(None);
            }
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
        self.plan.filters.iter().all(|filter| {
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
