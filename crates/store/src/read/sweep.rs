//! Reads most of a table, as Druid's polls do, without making a [`crate::Row`] of each.
//!
//! A sweep goes through the rows themselves, and lends out their values. It turns to its query's index only to
//! jump over a stretch that the caller does not want.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use crate::error::damaged;
use crate::raw_cell::{self, RawCell};
use crate::record::{self, Cell, Payload};
use crate::schema::PRIMARY;
use crate::{Error, KeyRange, Query, Reader, Result, Snapshot, Space, Table, Value, Walk, key};

/// A jump costs about as much as this many rows.
const ROWS_PER_JUMP: usize = 6;

/// So many payloads that nobody wants are stepped over, before a seek.
const PAYLOADS_PER_SEEK: usize = 3;

/// A sweep in progress. It keeps its snapshot.
pub struct Sweep {
    snapshot: Arc<dyn Snapshot>,
    table: Arc<Table>,
    /// The index entries of the wanted rows. They share the range's start, which the primary key follows.
    entries: Option<KeyRange>,
    /// No key before this one is left.
    next: Vec<u8>,
    skipped: usize,
}

/// What the caller makes of a row.
#[derive(PartialEq)]
pub enum Visit {
    /// It does not meet the query.
    Skipped,
    /// It does.
    Taken,
    /// It does, and it is the last for now.
    Enough,
}

/// A value that is borrowed from the storage, unless it is a payload.
pub enum Lent<'a> {
    /// Text.
    Text(&'a str),
    /// Anything else.
    Other(Value),
}

/// The row that a sweep is at.
pub struct SweptRow<'a, 's> {
    table: &'a Table,
    key: &'a [u8],
    cells: Vec<RawCell<'a>>,
    payloads: &'a mut Payloads<'s>,
}

/// Reads payloads that are asked for in the order of their rows.
struct Payloads<'s> {
    snapshot: &'s dyn Snapshot,
    walk: Option<Box<dyn Walk + 's>>,
}

impl Reader {
    /// Starts a sweep, if that suits a query. It also visits rows that do not meet the query.
    pub fn sweep(&self, query: &Query) -> Result<Option<Sweep>> {
        let table = self.current(&query.table)?;
        if query.is_ordered() || self.layers(table.id).0.len() > 1 {
            return Ok(None);
        }
        let plan =
            super::plan::choose(std::slice::from_ref(query), &table, &self.usable_indexes(table.id), None)?;
        Ok((plan.is_broad(&table) && !plan.is_covered).then(|| Sweep {
            snapshot: self.view.snapshot.clone(),
            entries: (plan.index != PRIMARY).then(|| plan.parts[0].range.clone()),
            next: key::in_index(table.id, PRIMARY, []),
            skipped: ROWS_PER_JUMP,
            table,
        }))
    }
}

impl Sweep {
    /// Visits rows until the caller has had enough, and returns whether there may be more. After an error, the next
    /// call starts with the same row.
    pub fn visit<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(&mut SweptRow) -> Result<Visit, E>,
    ) -> Result<bool, E> {
        let snapshot = self.snapshot.as_ref();
        let mut rows = snapshot.walk(Space::Rows, &key::whole_index(self.table.id, PRIMARY));
        let (mut payloads, mut index, mut is_placed) = (Payloads { snapshot, walk: None }, None, false);
        loop {
            if let Some(entries) = self.entries.as_ref().filter(|_| self.skipped >= ROWS_PER_JUMP) {
                let index = index.get_or_insert_with(|| snapshot.walk(Space::Rows, entries));
                index.seek(&[&entries.start, &self.next[key::PREFIX_BYTES..]].concat());
                let Some((entry, _)) = index.pair().map_err(Error::from)? else { return Ok(false) };
                self.next.splice(key::PREFIX_BYTES.., entry[entries.start.len()..].iter().copied());
                (self.skipped, is_placed) = (0, false);
            }
            if std::mem::replace(&mut is_placed, true) {
                rows.step()
            } else {
                rows.seek(&self.next)
            }
            let Some((key, stored)) = rows.pair().map_err(Error::from)? else { return Ok(false) };
            let cells = record::split_borrowed(stored)
                .and_then(|(_, cells)| raw_cell::decode_all(cells))
                .map_err(Error::from)?;
            let visited = visit(&mut SweptRow { table: &self.table, key, cells, payloads: &mut payloads })?;
            self.next.clear();
            self.next.extend_from_slice(key);
            self.next.push(0);
            self.skipped = if visited == Visit::Skipped { self.skipped + 1 } else { 0 };
            if visited == Visit::Enough {
                return Ok(true);
            }
        }
    }
}

impl<'a> SweptRow<'a, '_> {
    /// Returns the value of the column at a position.
    #[inline]
    pub fn value_at(&mut self, position: usize) -> Result<Lent<'a>> {
        Ok(Lent::Other(match self.cells.get(position) {
            Some(RawCell::Text(text)) => return Ok(Lent::Text(str::from_utf8(text).map_err(damaged)?)),
            Some(cell) => match cell.into_cell()? {
                Cell::Inline(value) => value,
                Cell::Payload(payload) => Value::Bytes(self.payloads.load(self.key, payload)?),
            },
            None => self.table.columns[position].default.clone(),
        }))
    }
}

impl Payloads<'_> {
    fn load(&mut self, row: &[u8], payload: Payload) -> io::Result<Bytes> {
        let Some(wanted) = payload.only_key(row) else { return payload.load(row, self.snapshot) };
        let walk = self.walk.get_or_insert_with(|| {
            self.snapshot.walk(Space::Payloads, &key::whole_table(key::table_of(row)))
        });
        for steps in 0.. {
            match walk.pair()? {
                Some((at, chunk)) if at == wanted => return payload.checked(Bytes::copy_from_slice(chunk)),
                Some((at, _)) if at < &wanted[..] && steps <= PAYLOADS_PER_SEEK => walk.step(),
                _ => break,
            }
        }
        walk.seek(&wanted);
        let chunk =
            walk.pair()?.filter(|(at, _)| *at == wanted).ok_or_else(|| damaged("a payload is missing"))?.1;
        payload.checked(Bytes::copy_from_slice(chunk))
    }
}
