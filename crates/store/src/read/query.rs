//! Simple queries, and the choice of an index for them.
//!
//! Callers name columns and never an index, since operators add and drop indexes on Druid's tables. The
//! answer is the same with any index or none.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use crate::schema::{IndexId, PRIMARY};
use crate::{Direction, Error, KeyRange, Result, Table, Value, key};

/// The rows of one table that meet every one of some comparisons. NULL meets none.
#[derive(Clone)]
pub struct Query {
    pub(crate) table: Arc<Table>,
    comparisons: Vec<(String, Bound<Value>, Bound<Value>)>,
    order: Option<(String, Direction)>,
}

impl Query {
    /// Asks for every row, in no particular order.
    pub fn new(table: &Arc<Table>) -> Query {
        Query { table: table.clone(), comparisons: Vec::new(), order: None }
    }

    /// Keeps rows where a column equals a value.
    pub fn equals(self, column: &str, value: impl Into<Value>) -> Query {
        let value = value.into();
        self.compare(column, Bound::Included(value.clone()), Bound::Included(value))
    }

    /// Keeps rows where a column is greater than a value.
    pub fn above(self, column: &str, value: impl Into<Value>) -> Query {
        self.compare(column, Bound::Excluded(value.into()), Bound::Unbounded)
    }

    /// Keeps rows where a column is greater than or equal to a value.
    pub fn at_least(self, column: &str, value: impl Into<Value>) -> Query {
        self.compare(column, Bound::Included(value.into()), Bound::Unbounded)
    }

    /// Keeps rows where a column is less than a value.
    pub fn below(self, column: &str, value: impl Into<Value>) -> Query {
        self.compare(column, Bound::Unbounded, Bound::Excluded(value.into()))
    }

    /// Keeps rows where a column is less than or equal to a value.
    pub fn at_most(self, column: &str, value: impl Into<Value>) -> Query {
        self.compare(column, Bound::Unbounded, Bound::Included(value.into()))
    }

    /// Orders rows by a column. Unless an index has that order, they are sorted in memory, without
    /// their payloads.
    pub fn ordered_by(self, column: &str, direction: Direction) -> Query {
        Query { order: Some((column.into(), direction)), ..self }
    }

    fn compare(mut self, column: &str, low: Bound<Value>, high: Bound<Value>) -> Query {
        self.comparisons.push((column.into(), low, high));
        self
    }

    /// Chooses the index that fixes the most leading columns, then one that also has a range, then one
    /// that has the wanted order.
    pub(crate) fn plan(&self, table: &Table, usable: &BTreeSet<IndexId>) -> Result<Plan> {
        let filters = self.filters(table)?;
        let order = self
            .order
            .as_ref()
            .map(|(column, direction)| Ok::<_, Error>((table.position(column)?, *direction)));
        let order = order.transpose()?;
        let secondary = table.indexes.iter().filter(|index| usable.contains(&index.id));
        let candidates = [(PRIMARY, &table.primary_key, true)]
            .into_iter()
            .chain(secondary.map(|index| (index.id, &index.columns, index.unique)));
        let paths =
            candidates.map(|(id, columns, unique)| Path::new(table, id, columns, unique, &filters, order));
        let best = paths.reduce(|best, path| if path.score > best.score { path } else { best });
        let path = best.expect("every table has a primary key");
        Ok(Plan {
            index: path.index,
            range: path.range,
            direction: order.map_or(Direction::Ascending, |(_, direction)| direction),
            sort_by: order.filter(|_| !path.is_ordered).map(|(position, _)| position),
            filters,
        })
    }

    /// Returns one filter for each column that is compared.
    fn filters(&self, table: &Table) -> Result<Vec<Filter>> {
        let mut filters: Vec<Filter> = Vec::new();
        for (column, low, high) in &self.comparisons {
            let position = table.position(column)?;
            let start = match low {
                Bound::Included(value) => encode(value, false)?,
                Bound::Excluded(value) => encode(value, true)?,
                Bound::Unbounded => Vec::new(),
            };
            let end = match high {
                _ if [low, high].into_iter().any(is_null) => Vec::new(),
                Bound::Included(value) => encode(value, true)?,
                Bound::Excluded(value) => encode(value, false)?,
                Bound::Unbounded => vec![key::NULL],
            };
            match filters.iter_mut().find(|filter| filter.position == position) {
                Some(filter) => {
                    filter.start = start.max(std::mem::take(&mut filter.start));
                    filter.end = end.min(std::mem::take(&mut filter.end));
                }
                None => filters.push(Filter { position, start, end }),
            }
        }
        Ok(filters)
    }
}

fn is_null(bound: &Bound<Value>) -> bool {
    matches!(bound, Bound::Included(Value::Null) | Bound::Excluded(Value::Null))
}

/// Checks that a value can be looked for.
pub(crate) fn check_operand(value: &Value) -> Result<()> {
    match value {
        Value::Text(text) if text.contains('\0') => {
            Err(Error::Invalid("text may not contain a NUL character".into()))
        }
        Value::Bytes(_) => Err(Error::Invalid("a payload cannot be searched for".into())),
        _ => Ok(()),
    }
}

/// Returns the point in key order just before a value, or just after it.
fn encode(value: &Value, after: bool) -> Result<Vec<u8>> {
    check_operand(value)?;
    let mut encoded = Vec::new();
    key::push_value(&mut encoded, value);
    encoded.extend(after.then_some(key::AFTER));
    Ok(encoded)
}

/// The values that one column may have, as a range of their encodings.
pub(crate) struct Filter {
    pub position: usize,
    start: Vec<u8>,
    end: Vec<u8>,
}

impl Filter {
    pub fn admits(&self, encoded: &[u8]) -> bool {
        &self.start[..] <= encoded && encoded < &self.end[..]
    }

    fn is_one_value(&self) -> bool {
        self.end.split_last() == Some((&key::AFTER, &self.start[..]))
    }
}

/// How a query is run.
pub(crate) struct Plan {
    pub index: IndexId,
    pub range: KeyRange,
    pub direction: Direction,
    pub filters: Vec<Filter>,
    /// The column to sort by, if the index does not give the order.
    pub sort_by: Option<usize>,
}

/// What one index offers a query.
struct Path {
    index: IndexId,
    range: KeyRange,
    is_ordered: bool,
    score: (bool, usize, bool, bool),
}

impl Path {
    fn new(
        table: &Table,
        index: IndexId,
        columns: &[usize],
        unique: bool,
        filters: &[Filter],
        order: Option<(usize, Direction)>,
    ) -> Path {
        // The key of an entry that is not unique goes on with the primary key.
        let columns = if unique { columns.to_vec() } else { [columns, &table.primary_key].concat() };
        let filter_on = |position: &usize| filters.iter().find(|filter| filter.position == *position);
        let fixed: Vec<&Filter> =
            columns.iter().map_while(|it| filter_on(it).filter(|it| it.is_one_value())).collect();
        let mut prefix = key::in_index(table.id, index, []);
        fixed.iter().for_each(|filter| prefix.extend(&filter.start));
        let ranged = columns.get(fixed.len()).and_then(filter_on);
        let (start, end) = ranged.map_or((&[][..], &[key::AFTER][..]), |filter| (&filter.start, &filter.end));
        let is_one_row = fixed.len() == columns.len();
        let is_ordered =
            is_one_row || order.is_none_or(|(position, _)| columns[..=fixed.len()].contains(&position));
        Path {
            index,
            range: KeyRange::new([&prefix, start].concat(), [&prefix, end].concat()),
            is_ordered,
            score: (is_one_row, fixed.len(), ranged.is_some(), is_ordered),
        }
    }
}
