//! Sorts, unless an index has the order.

use std::cmp::Ordering;

use dolmen_store::Direction;

use super::scan::{Demand, Order};
use super::{Frame, Rows};
use crate::error::Result;
use crate::plan::{Plan, Scan, SortKey};
use crate::planner::key_column;
use crate::types::{Datum, Row};

/// With a limit, rows that cannot be among the first are dropped once there are this many too many.
const SURPLUS_ROWS: usize = 1000;

pub(super) fn compare(keys: &[SortKey], left: &[Datum], right: &[Datum]) -> Ordering {
    let mut orderings = keys.iter().zip(left.iter().zip(right)).map(|(key, (left, right))| {
        let is_reversed = if left.is_null() || right.is_null() { key.nulls_first } else { key.is_descending };
        if is_reversed { right.cmp(left) } else { left.cmp(right) }
    });
    orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}

/// Returns the scan under a sort, and the order of one of its columns that would make the sort needless.
pub(super) fn presorted<'p>(input: &'p Plan, keys: &[SortKey]) -> Option<(&'p Scan, Order)> {
    let first = keys.first().filter(|key| key.is_descending == key.nulls_first)?;
    let (scan, value) = match input {
        Plan::Scan(scan) => (scan, &first.value),
        Plan::Project(input, values) if let Plan::Scan(scan) = &**input => {
            (scan, &values[first.value.column()?])
        }
        _ => return None,
    };
    let column =
        key_column(scan, value).filter(|&column| keys.len() == 1 || scan.table.primary_key == [column])?;
    Some((
        scan,
        Some((column, if first.is_descending { Direction::Descending } else { Direction::Ascending })),
    ))
}

impl<'a> Frame<'a> {
    pub(super) fn sort(
        &self,
        input: &'a Plan,
        keys: &'a [SortKey],
        wanted: Option<usize>,
    ) -> Result<Rows<'a>> {
        let (mut rows, is_ordered) = match presorted(input, keys) {
            Some((scan, order)) if let Plan::Project(_, values) = input => {
                self.scan(scan, &Demand { order, ..Demand::of(scan, values) })?
            }
            Some((scan, order)) => self.scan(scan, &Demand { order, ..Demand::default() })?,
            None => return self.sort_rows(self.open(input)?, keys, wanted),
        };
        if let Plan::Project(_, values) = input {
            rows = self.project(rows, values);
        }
        if is_ordered { Ok(rows) } else { self.sort_rows(rows, keys, wanted) }
    }

    fn sort_rows(&self, rows: Rows<'a>, keys: &'a [SortKey], wanted: Option<usize>) -> Result<Rows<'a>> {
        let (mut keyed, mut held) = (Vec::<(Row, Row)>::new(), self.context.memory.hold());
        let add = |held: &mut super::memory::Held<'_>, (key, row): &(Row, Row)| {
            held.add_row(key).and_then(|()| held.add_row(row))
        };
        for row in rows {
            let row = row?;
            add(&mut held, keyed.push_mut((self.eval_all(keys.iter().map(|key| &key.value), &row)?, row)))?;
            if let Some(wanted) =
                wanted.filter(|wanted| keyed.len() / 2 > wanted.saturating_add(SURPLUS_ROWS))
            {
                keyed.sort_by(|a, b| compare(keys, &a.0, &b.0));
                keyed.truncate(wanted);
                held.release();
                keyed.iter().try_for_each(|pair| add(&mut held, pair))?;
            }
        }
        keyed.sort_by(|a, b| compare(keys, &a.0, &b.0));
        Ok(Box::new(keyed.into_iter().map(move |(_, row)| {
            let _ = &held;
            Ok(row)
        })))
    }
}
