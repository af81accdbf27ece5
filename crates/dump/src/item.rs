//! What a source yields.

use dolmen_model::layout::{SqlType, TableLayout};

/// One step of a source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    /// The table that the following rows belong to. Tables with no rows appear too, and a table appears
    /// again if its rows resume or its column list changes.
    Table(Table),
    /// A row of the latest table.
    Row(Row),
    /// The state of a table's serial.
    Serial {
        /// The table whose `id` column the serial feeds.
        layout: &'static TableLayout,
        /// The last id that was handed out, or zero if none was.
        last_value: i64,
    },
    /// Something in the source that is not carried over, in words for the operator.
    Notice(String),
}

/// One of Druid's tables, as the source has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    /// Which table it is.
    pub layout: &'static TableLayout,
    /// Its name in the source, in lower case and without a schema.
    pub name: String,
    /// The file that holds its rows, or for a live source the database and the table.
    pub file: String,
    /// Its columns, in the order of each row's values. They may include columns that the layout lacks, and
    /// leave out those that are nullable, serial or have a default.
    pub columns: Vec<Column>,
}

/// A column of a [`Table`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    /// The column's name.
    pub name: String,
    /// The layout's type, or the source's for a column that the layout lacks.
    pub sql_type: SqlType,
}

/// A row whose values fit their columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The line on which the row starts, counting from one, after decompression. For a live source, the
    /// row's number.
    pub line: u64,
    /// One value for each column of the table.
    pub values: Vec<Value>,
}

/// A decoded value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// NULL.
    Null,
    /// A `BOOLEAN`.
    Boolean(bool),
    /// An `INTEGER`, `BIGINT` or `BIGSERIAL`.
    Integer(i64),
    /// A `VARCHAR`, `CHAR` or `TEXT`.
    Text(String),
    /// A `BYTEA`.
    Bytes(Vec<u8>),
}
