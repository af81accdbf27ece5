//! Matches a row from a copy of Druid's database with the one that is stored, for imports and comparisons.

use std::sync::Arc;

use dolmen_model::layout::TableLayout;
use dolmen_proto::ImportRow;
use dolmen_store::{Query, Reader, Row, Table, Value, Values};

use crate::{Error, Result, values};

/// Pairs a row's values with their columns.
pub(crate) fn named<'a>(
    columns: impl IntoIterator<Item = &'a String, IntoIter: ExactSizeIterator>,
    row: ImportRow,
) -> Result<Values<'a>> {
    let columns = columns.into_iter();
    if row.values.len() != columns.len() {
        return Err(Error::Invalid(format!(
            "the row has {} values for {} columns",
            row.values.len(),
            columns.len()
        )));
    }
    Ok(columns.map(String::as_str).zip(row.values.into_iter().map(values::from_message)).collect())
}

pub(crate) fn value_of<'a>(values: &'a Values<'_>, column: &str) -> Option<&'a Value> {
    values.iter().find(|(name, _)| *name == column).map(|(_, value)| value)
}

/// Finds the stored row with the same primary key or, if the source has no ids, the same unique value.
pub(crate) fn find(
    reader: &Reader,
    layout: &TableLayout,
    table: &Arc<Table>,
    values: &Values<'_>,
) -> Result<Option<Row>> {
    let primary_key: Option<Vec<Value>> =
        layout.primary_key.iter().map(|it| value_of(values, it).cloned()).collect();
    if let Some(primary_key) = primary_key {
        return Ok(reader.get(table, &primary_key)?);
    }
    let unique = layout.unique.iter().find_map(|column| Some((column, value_of(values, column)?)));
    let Some((column, value)) = unique else { return Ok(None) };
    Ok(reader.scan(&Query::new(table).equals(column, value.clone()))?.next().transpose()?)
}

pub(crate) fn describe(row: &Row) -> String {
    let key: Vec<String> = row.primary_key().iter().map(Value::to_string).collect();
    format!("row {} of {}", key.join(", "), row.table().name)
}

/// Returns the first of the source's columns that a stored row lacks, or has another value in.
pub(crate) fn first_difference(row: &Row, values: &Values<'_>) -> Result<Option<String>> {
    for (column, value) in values {
        if !row.table().has_column(column) || row.value(column)? != *value {
            return Ok(Some((*column).into()));
        }
    }
    Ok(None)
}
