//! What can be done with the entries of a secondary index before any row is read.

use std::io;

use bytes::Bytes;

use super::plan::{Part, Plan};
use crate::error::damaged;
use crate::layers::Pages;
use crate::raw_cell::RawCell;
use crate::record::{Cell, Cells};
use crate::{Index, Table, Value, key};

/// A page that is one run of entries alike, or ends with this many, is taken for the start of many more.
const LONG_RUN: usize = 64;

/// An entry's key and its value.
pub(super) type Entry = (Bytes, Bytes);

fn split_value(encoded: &[u8]) -> io::Result<(&[u8], &[u8])> {
    key::split_value(encoded).ok_or_else(|| damaged("an index entry is cut short"))
}

/// The leading values of an entry, which those after it may share.
#[derive(Default)]
pub(super) struct Run<'a> {
    pub prefix: &'a [u8],
    /// Each column's position, and its value as it is encoded.
    values: Vec<(usize, &'a [u8])>,
}

impl<'a> Run<'a> {
    /// Moves on to the run that starts with an entry, and is told apart by these leading columns.
    pub fn start(&mut self, entry: &'a [u8], columns: &[usize]) -> io::Result<()> {
        let mut rest = &entry[key::PREFIX_BYTES..];
        self.values.clear();
        for &position in columns {
            let encoded;
            (encoded, rest) = split_value(rest)?;
            self.values.push((position, encoded));
        }
        self.prefix = &entry[..entry.len() - rest.len()];
        Ok(())
    }

    /// Returns whether its values leave any row a chance.
    pub fn passes(&self, part: &Part) -> bool {
        part.passes(|filter| {
            self.values
                .iter()
                .all(|&(position, encoded)| filter.position != position || filter.admits(encoded))
        })
    }

    /// Returns its text in a column, or nothing if it has none there.
    pub fn text(&self, position: usize) -> io::Result<&'a str> {
        let encoded = self.values.iter().find(|(own, _)| *own == position);
        match encoded.and_then(|(_, encoded)| key::read_value(encoded)) {
            Some(RawCell::Text(text)) => str::from_utf8(text).map_err(damaged),
            _ => Ok(""),
        }
    }
}

/// Keeps the entries of a page whose rows may be wanted. If the page ends in a run of entries that are
/// not, `pages` is moved past the rest of that run, which is what makes a skip scan.
pub(super) fn sift(
    plan: &Plan,
    part: &Part,
    index: &Index,
    page: &[Entry],
    pages: Option<&mut Pages>,
) -> io::Result<Vec<Entry>> {
    let (mut kept, mut run, mut run_length, mut is_wanted) = (Vec::new(), Run::default(), 0, false);
    for entry in page {
        if run_length > 0 && entry.0.starts_with(run.prefix) {
            run_length += 1;
        } else {
            run.start(&entry.0, &index.columns[..plan.deciding])?;
            (run_length, is_wanted) = (1, run.passes(part));
        }
        if is_wanted {
            kept.push(entry.clone());
            is_wanted = !plan.is_distinct;
        }
    }
    if let Some(pages) = pages.filter(|_| !is_wanted && run_length > 0) {
        pages.skip(run.prefix, run_length >= LONG_RUN.min(page.len()));
    }
    Ok(kept)
}

/// Returns the key of an entry's row.
pub(super) fn row_key(table: &Table, index: &Index, (entry, value): &Entry) -> io::Result<Bytes> {
    let mut rest = &entry[key::PREFIX_BYTES..];
    for _ in &index.columns {
        rest = split_value(rest)?.1;
    }
    Ok(key::row_from_encoded(table.id, if value.is_empty() { rest } else { value }))
}

/// Returns the wanted cells that an entry and its row's key have. The others are NULL.
pub(super) fn cells(
    table: &Table,
    index: &Index,
    entry: &[u8],
    row: &[u8],
    wanted: &[bool],
) -> io::Result<Cells> {
    let mut cells = vec![Cell::Inline(Value::Null); table.columns.len()];
    for (key, positions) in [(entry, &index.columns), (row, &table.primary_key)] {
        let mut rest = &key[key::PREFIX_BYTES..];
        for &position in positions {
            let encoded;
            (encoded, rest) = split_value(rest)?;
            if wanted[position] {
                let value = key::read_value(encoded).ok_or_else(|| damaged("a key cannot be read"))?;
                cells[position] = value.into_cell()?;
            }
        }
    }
    Ok(Cells(cells))
}
