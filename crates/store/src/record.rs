//! A row as it is stored: its version, then its cells.
//!
//! A payload is not in its row. The cell holds a token under which the payload's chunks are stored, and
//! those never change. So a scan of keys reads no payload, an update of a flag copies none, and the
//! change table refers to the very bytes that the row once did.

use std::io;

use bytes::Bytes;
use dolmen_raft::codec;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::error::damaged;
use crate::raw_cell::{self, RawCell};
use crate::{Index, Snapshot, Space, Table, Value, key};

/// The version of a row that its transaction has yet to commit.
pub(crate) const UNCOMMITTED: u64 = u64::MAX;

/// The largest row, not counting its payloads.
pub(crate) const ROW_BYTES_MAX: usize = 1 << 20;

const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Cell {
    Inline(Value),
    Payload(Payload),
}

/// Where a payload is, and what it should be.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Payload {
    pub token: u64,
    pub length: u32,
    pub checksum: u64,
}

impl Payload {
    pub fn new(token: u64, bytes: &[u8]) -> Payload {
        Payload { token, length: bytes.len() as u32, checksum: xxh3_64(bytes) }
    }

    /// Returns the key of each chunk. An empty payload has none.
    pub fn keys(self, row: &[u8]) -> impl Iterator<Item = Bytes> {
        (0..(self.length as usize).div_ceil(CHUNK_BYTES))
            .map(move |chunk| key::payload(row, self.token, chunk as u16))
    }

    pub fn chunks(self, row: &[u8], bytes: &Bytes) -> impl Iterator<Item = (Bytes, Bytes)> {
        self.keys(row).zip(bytes.chunks(CHUNK_BYTES).map(|chunk| bytes.slice_ref(chunk)))
    }

    pub fn load(self, row: &[u8], snapshot: &dyn Snapshot) -> io::Result<Bytes> {
        dolmen_raft::blocking::run_if(self.length as usize > CHUNK_BYTES, || {
            let mut chunks = Vec::new();
            for key in self.keys(row) {
                chunks.push(
                    snapshot.get(Space::Payloads, &key)?.ok_or_else(|| damaged("a payload is missing"))?,
                );
            }
            self.checked(if chunks.len() == 1 { chunks.remove(0) } else { chunks.concat().into() })
        })
    }

    /// Returns the key of its one chunk, unless it has none or several.
    pub fn only_key(self, row: &[u8]) -> Option<Bytes> {
        (1..=CHUNK_BYTES).contains(&(self.length as usize)).then(|| key::payload(row, self.token, 0))
    }

    pub fn checked(self, bytes: Bytes) -> io::Result<Bytes> {
        if Payload::new(self.token, &bytes) != self {
            return Err(damaged("a payload does not match its checksum"));
        }
        Ok(bytes)
    }
}

/// A row's cells, in the order of its table's columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cells(pub Vec<Cell>);

impl Cells {
    pub fn decode(encoded: &[u8]) -> io::Result<Cells> {
        codec::decode(encoded)
    }

    /// Decodes the cells that are wanted, by position, and leaves the others NULL.
    pub fn decode_only(encoded: &[u8], wanted: &[bool]) -> io::Result<Cells> {
        let raw = raw_cell::decode_all(encoded)?;
        let mut cells = Vec::with_capacity(raw.len());
        for (cell, &is_wanted) in raw.into_iter().zip(wanted) {
            cells.push(if is_wanted { cell.into_cell()? } else { Cell::Inline(Value::Null) });
        }
        Ok(Cells(cells))
    }

    pub fn encode(&self) -> Bytes {
        codec::encode(self)
    }

    /// Returns the value of a column that is not a payload.
    pub fn inline<'a>(&'a self, table: &'a Table, position: usize) -> &'a Value {
        match self.0.get(position) {
            Some(Cell::Inline(value)) => value,
            Some(Cell::Payload(_)) => &Value::Null,
            None => &table.columns[position].default,
        }
    }

    pub fn payloads(&self) -> impl Iterator<Item = Payload> {
        self.0.iter().filter_map(|cell| match cell {
            Cell::Payload(payload) => Some(*payload),
            Cell::Inline(_) => None,
        })
    }

    pub fn raw(&self) -> RawCells<'_> {
        let cells = self.0.iter().map(|cell| match cell {
            Cell::Inline(value) => value.into(),
            Cell::Payload(payload) => RawCell::Payload(*payload),
        });
        RawCells(cells.collect())
    }

    pub fn row_key(&self, table: &Table) -> Bytes {
        key::row(table.id, table.primary_key.iter().map(|&position| self.inline(table, position)))
    }
}

/// [`Cells`] that borrow from their row, which is all that applying a write needs.
pub(crate) struct RawCells<'a>(Vec<RawCell<'a>>);

impl<'a> RawCells<'a> {
    pub fn decode(encoded: &'a [u8]) -> io::Result<RawCells<'a>> {
        raw_cell::decode_all(encoded).map(RawCells)
    }

    pub fn at(&self, table: &'a Table, position: usize) -> RawCell<'a> {
        self.0.get(position).copied().unwrap_or_else(|| (&table.columns[position].default).into())
    }

    pub fn payloads(&self) -> impl Iterator<Item = Payload> {
        self.0
            .iter()
            .filter_map(|cell| if let RawCell::Payload(payload) = cell { Some(*payload) } else { None })
    }

    /// Returns the payloads that these cells have and `later` ones do not.
    pub fn payloads_dropped_by(&self, later: Option<&RawCells>) -> Vec<Payload> {
        let is_kept =
            |payload: &Payload| later.is_some_and(|later| later.payloads().any(|kept| kept == *payload));
        self.payloads().filter(|payload| !is_kept(payload)).collect()
    }

    /// Returns the row's entry in an index.
    pub fn entry(&self, table: &'a Table, index: &Index, row: &Bytes) -> IndexEntry {
        let values = Vec::from_iter(index.columns.iter().map(|&position| self.at(table, position)));
        let key = |rest| key::joined(table.id, index.id, &values, rest).into();
        if index.unique && !values.contains(&RawCell::Null) {
            return IndexEntry { key: key(&[]), value: row.slice(key::PREFIX_BYTES..) };
        }
        IndexEntry { key: key(&row[key::PREFIX_BYTES..]), value: Bytes::new() }
    }
}

pub(crate) struct IndexEntry {
    pub key: Bytes,
    pub value: Bytes,
}

impl IndexEntry {
    /// Returns whether no other row may have an entry with this key.
    pub fn is_unique(&self) -> bool {
        !self.value.is_empty()
    }
}

/// What changing rows does to their indexes.
#[derive(Default)]
pub(crate) struct IndexChanges {
    pub removed: Vec<IndexEntry>,
    pub added: Vec<IndexEntry>,
}

impl IndexChanges {
    pub fn push<'a>(
        &mut self,
        table: &'a Table,
        row: &Bytes,
        before: Option<&RawCells<'a>>,
        after: Option<&RawCells<'a>>,
    ) {
        for index in &table.indexes {
            let is_same = before.zip(after).is_some_and(|(old, new)| {
                index.columns.iter().all(|&position| old.at(table, position) == new.at(table, position))
            });
            if !is_same {
                self.removed.extend(before.map(|cells| cells.entry(table, index, row)));
                self.added.extend(after.map(|cells| cells.entry(table, index, row)));
            }
        }
    }
}

pub(crate) fn bytes_of(payloads: impl Iterator<Item = Payload>) -> u64 {
    payloads.map(|payload| u64::from(payload.length)).sum()
}

/// Returns a stored row.
pub(crate) fn join(version: u64, cells: &[u8]) -> Bytes {
    [&version.to_be_bytes(), cells].concat().into()
}

/// Returns a stored row's version and its encoded cells.
pub(crate) fn split(stored: &Bytes) -> io::Result<(u64, Bytes)> {
    split_borrowed(stored).map(|(version, cells)| (version, stored.slice_ref(cells)))
}

pub(crate) fn split_borrowed(stored: &[u8]) -> io::Result<(u64, &[u8])> {
    let (version, cells) = stored.split_first_chunk().ok_or_else(|| damaged("a row has no version"))?;
    Ok((u64::from_be_bytes(*version), cells))
}

/// Returns what a pair adds to the hash of a set of pairs, which is the wrapping sum.
pub(crate) fn hash(key: &[u8], value: &[u8]) -> u128 {
    xxh3_128_with_seed(value, xxh3_64(key))
}
