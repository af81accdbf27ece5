//! Checks a source's columns and their types against the layout.

use dolmen_model::layout::{SqlType, TableLayout};

use crate::error::Cause;
use crate::{Column, Table};

/// Builds a table whose columns are `names`. `own_type` gives the type of a column that the layout lacks.
pub(crate) fn bind(
    layout: &'static TableLayout,
    name: &str,
    file: &str,
    names: &[impl AsRef<str>],
    mut own_type: impl FnMut(&str) -> SqlType,
) -> Result<Table, Cause> {
    const COLUMNS_MAX: usize = 1600;
    if names.len() > COLUMNS_MAX {
        return Err(format!("table {name} has more than {COLUMNS_MAX} columns"));
    }
    let mut columns: Vec<Column> = Vec::new();
    for column in names.iter().map(AsRef::as_ref) {
        if columns.iter().any(|earlier| earlier.name == column) {
            return Err(format!("column {column} of table {name} is listed twice"));
        }
        let sql_type = layout.column(column).map_or_else(|| own_type(column), |known| known.sql_type);
        columns.push(Column { name: column.to_owned(), sql_type });
    }
    for known in layout.columns {
        let optional = known.nullable || known.defaults_to_false || known.sql_type == SqlType::BigSerial;
        if !optional && !columns.iter().any(|column| column.name == known.name) {
            return Err(format!(
                "table {name} lacks column {}, which Druid's {} table needs; if the table is not Druid's, \
                 pass --skip-table {name}",
                known.name, layout.suffix
            ));
        }
    }
    Ok(Table { layout, name: name.to_lowercase(), file: file.to_owned(), columns })
}

/// Checks that a row has one value for each column.
pub(crate) fn check_count(table: &Table, values: usize) -> Result<(), Cause> {
    if values == table.columns.len() {
        return Ok(());
    }
    let names: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
    Err(format!(
        "a row of {} needs {} values ({}), and this one has {values}",
        table.name,
        names.len(),
        names.join(", ")
    ))
}

/// The notice for a column that the layout lacks and whose type is unknown or not supported.
pub(crate) fn read_as_text(table: &str, column: &str) -> String {
    format!("the type of column {table}.{column} is not carried over; its values are read as text")
}

/// Returns whether a serial feeds the table's `id` column.
pub(crate) fn has_serial(layout: &TableLayout) -> bool {
    layout.column("id").is_some_and(|id| id.sql_type == SqlType::BigSerial)
}

/// Returns the stored type that holds every value of one of PostgreSQL's, given by its name in the catalog.
pub(crate) fn type_named(name: &str, length: Option<u32>) -> Option<SqlType> {
    match name {
        "varchar" => Some(length.map_or(SqlType::Text, SqlType::Varchar)),
        "bpchar" => Some(length.map_or(SqlType::Text, SqlType::Char)),
        "text" => Some(SqlType::Text),
        "bool" => Some(SqlType::Boolean),
        "int2" | "int4" | "serial" => Some(SqlType::Integer),
        "int8" | "bigserial" => Some(SqlType::BigInt),
        "bytea" => Some(SqlType::Bytea),
        _ => None,
    }
}

/// Returns whether two types differ at most in their size.
pub(crate) fn same_family(left: SqlType, right: SqlType) -> bool {
    let family = |sql_type| match sql_type {
        SqlType::Varchar(_) | SqlType::Char(_) | SqlType::Text => SqlType::Text,
        SqlType::Integer | SqlType::BigInt | SqlType::BigSerial => SqlType::BigInt,
        SqlType::Boolean | SqlType::Bytea => sql_type,
    };
    family(left) == family(right)
}
