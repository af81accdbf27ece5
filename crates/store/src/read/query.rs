//! Simple queries.
//!
//! Callers name columns and never an index, since operators add and drop indexes on Druid's tables. The
//! answer is the same with any index or none.

use std::ops::Bound;
use std::sync::Arc;

use crate::{Direction, Error, Result, Table, Value, key};

/// The rows of one table that meet every one of some comparisons. NULL meets none.
#[derive(Clone)]
pub struct Query {
    pub(crate) table: Arc<Table>,
    comparisons: Vec<(String, Bound<Value>, Bound<Value>)>,
    pub(super) order: Option<(String, Direction)>,
    pub(super) columns: Option<Arc<[usize]>>,
    pub(super) is_distinct: bool,
    pub(super) reads_payloads: bool,
}

impl Query {
    /// Asks for every row, in no particular order.
    pub fn new(table: &Arc<Table>) -> Query {
        Query {
            table: table.clone(),
            comparisons: Vec::new(),
            order: None,
            columns: None,
            is_distinct: false,
            reads_payloads: false,
        }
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

    /// Asks only for the primary key and the columns at these positions. The others may come as NULL, and
    /// the version as 0, since an index that has all of these is read in place of the rows.
    pub fn only(self, columns: Arc<[usize]>) -> Query {
        Query { columns: Some(columns), ..self }
    }

    /// Says that a row may be left out if an earlier one has the same values in the columns of [`Query::only`].
    pub fn distinct(self) -> Query {
        Query { is_distinct: true, ..self }
    }

    /// Says that nearly every row's payloads will be asked for, so that they are read ahead.
    pub fn with_payloads(self) -> Query {
        Query { reads_payloads: true, ..self }
    }

    /// Returns whether an order has been asked for.
    pub fn is_ordered(&self) -> bool {
        self.order.is_some()
    }

    fn compare(mut self, column: &str, low: Bound<Value>, high: Bound<Value>) -> Query {
        self.comparisons.push((column.into(), low, high));
        self
    }

    /// Returns one filter for each column that is compared.
    pub(super) fn filters(&self, table: &Table) -> Result<Vec<Filter>> {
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
    key::push_value(&mut encoded, value.into());
    encoded.extend(after.then_some(key::AFTER));
    Ok(encoded)
}

/// The values that one column may have, as a range of their encodings.
#[derive(Clone)]
pub(crate) struct Filter {
    pub position: usize,
    pub start: Vec<u8>,
    pub end: Vec<u8>,
}

impl Filter {
    pub fn admits(&self, encoded: &[u8]) -> bool {
        &self.start[..] <= encoded && encoded < &self.end[..]
    }

    pub fn is_one_value(&self) -> bool {
        self.end.split_last() == Some((&key::AFTER, &self.start[..]))
    }
}
