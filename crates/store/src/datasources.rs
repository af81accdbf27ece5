//! What the pieces of a large commit come to in each datasource, so that its history need not read them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;
use crate::raw_cell::RawCell;
use crate::record::RawCells;
use crate::schema::TableId;
use crate::state::Change;
use crate::{Counts, Table, key};

const COLUMN: &str = "datasource";

/// Once a stage has this many counts, its further pieces are left uncounted. So is a piece with a longer name.
const COUNTS_MAX: usize = 10_000;
const NAME_BYTES_MAX: usize = 255;

/// The record of one stage.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct DatasourceCounts {
    pub counts: BTreeMap<(Vec<u8>, TableId), Counts>,
    /// The pieces that are not in the counts, since some row of theirs does not name one datasource.
    pub uncounted: Vec<Range<u32>>,
    /// The tables in the counts, each with the position of the column that was counted.
    columns: BTreeSet<(TableId, usize)>,
}

impl DatasourceCounts {
    pub fn add_piece<'t>(
        &mut self,
        number: u32,
        changes: &[Change],
        table: impl Fn(TableId) -> Option<&'t Arc<Table>>,
    ) -> io::Result<()> {
        let name = |change| table(table_of(change)).map_or(Ok(None), |table| datasource_of(table, change));
        let names = changes.iter().map(name).collect::<io::Result<Option<Vec<_>>>>()?;
        let Some(names) = names.filter(|_| self.counts.len() < COUNTS_MAX) else {
            match self.uncounted.last_mut().filter(|last| last.end == number) {
                Some(last) => last.end += 1,
                None => self.uncounted.push(number..number + 1),
            }
            return Ok(());
        };
        for ((position, name), change) in names.into_iter().zip(changes) {
            self.columns.insert((table_of(change), position));
            let counts = self.counts.entry((name, table_of(change))).or_default();
            counts.add(change.before.is_some(), change.after.is_some());
        }
        Ok(())
    }

    /// Returns whether no column that was counted has been renamed since.
    pub fn holds_for(&self, catalog: &Catalog) -> bool {
        let position = |id| catalog.tables.get(id)?.position(COLUMN).ok();
        self.columns.iter().all(|(id, counted)| position(id) == Some(*counted))
    }
}

fn table_of(change: &Change) -> TableId {
    key::table_of(&change.key)
}

/// Returns the column's position, and the datasource that a row names there both before and after a change.
fn datasource_of(table: &Table, change: &Change) -> io::Result<Option<(usize, Vec<u8>)>> {
    let Ok(position) = table.position(COLUMN) else { return Ok(None) };
    let mut name = None;
    for cells in change.before.iter().chain(&change.after) {
        match RawCells::decode(cells)?.at(table, position) {
            RawCell::Text(own) if name.is_none_or(|name| name == own) => name = Some(own),
            _ => return Ok(None),
        }
    }
    Ok(name.filter(|name| name.len() <= NAME_BYTES_MAX).map(|name| (position, name.to_vec())))
}
