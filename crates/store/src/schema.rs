//! Definitions of tables.
//!
//! Columns are only ever appended, so a row's cells are found by position, and the newest definition
//! reads every older row. A row that ends early has the defaults of the columns added since.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, PAYLOAD_BYTES_MAX, Result, Value, spans};

/// A table's number. It is never used again, so `TRUNCATE` gives a table a new one.
pub(crate) type TableId = u32;

/// An index's number within its table.
pub(crate) type IndexId = u16;

/// The number that stands for the primary key, under which the rows themselves are stored.
pub(crate) const PRIMARY: IndexId = 0;

const COLUMNS_MAX: usize = 1600;

/// A column's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    /// True or false.
    Boolean,
    /// A 32-bit integer.
    Integer,
    /// A 64-bit integer.
    BigInt,
    /// Text of any length that fits the row.
    Text,
    /// Text of at most this many characters.
    Varchar(u32),
    /// Text of at most this many characters, which SQL shows padded.
    Char(u32),
    /// A payload.
    Bytes,
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Boolean => f.write_str("boolean"),
            Type::Integer => f.write_str("integer"),
            Type::BigInt => f.write_str("bigint"),
            Type::Text => f.write_str("text"),
            Type::Varchar(length) => write!(f, "varchar({length})"),
            Type::Char(length) => write!(f, "char({length})"),
            Type::Bytes => f.write_str("bytea"),
        }
    }
}

impl FromStr for Type {
    type Err = Error;

    /// Reads a type as it is displayed.
    fn from_str(text: &str) -> Result<Type> {
        let length = text.split(['(', ')']).nth(1).and_then(|length| length.parse().ok()).unwrap_or(0);
        let unsized_types = [Type::Boolean, Type::Integer, Type::BigInt, Type::Text, Type::Bytes];
        let mut types = unsized_types.into_iter().chain([Type::Varchar(length), Type::Char(length)]);
        types
            .find(|it| it.to_string() == text)
            .ok_or_else(|| Error::Invalid(format!("there is no type {text:?}")))
    }
}

/// A column's definition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// Its type.
    pub r#type: Type,
    /// Whether it may be NULL.
    pub nullable: bool,
    /// What it holds when an insert leaves it out.
    pub default: Value,
    /// Whether an insert that leaves it out takes the next number of its sequence.
    pub serial: bool,
    /// The counter that belongs to it. A new serial column is given one.
    pub sequence: Option<Sequence>,
    /// The SQL type that its values stand for, where that says more than the store's.
    pub declared: Option<Declared>,
    /// A default that SQL computes for each row.
    pub default_expression: Option<String>,
    /// Whether it only numbers the rows of a table that was given no primary key.
    pub is_hidden: bool,
}

/// A counter with a name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequence {
    /// Its name.
    pub name: String,
    /// What [`crate::Store::take_serials`] knows it by.
    pub counter: i64,
}

/// A type as PostgreSQL's catalog names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declared {
    /// The type's oid.
    pub oid: u32,
    /// Its length or precision.
    pub modifier: i32,
}

impl Column {
    /// Returns a column that is never NULL and has no default.
    pub fn new(name: impl Into<String>, r#type: Type) -> Column {
        Column {
            name: name.into(),
            r#type,
            nullable: false,
            default: Value::Null,
            serial: false,
            sequence: None,
            declared: None,
            default_expression: None,
            is_hidden: false,
        }
    }

    /// Lets the column be NULL.
    pub fn nullable(self) -> Column {
        Column { nullable: true, ..self }
    }

    /// Makes the column a serial.
    pub fn serial(self) -> Column {
        Column { serial: true, ..self }
    }

    /// Checks that the column can hold a value.
    pub(crate) fn check(&self, table: &Table, value: &Value) -> Result<()> {
        let cause = match (self.r#type, value) {
            (_, Value::Null) if self.nullable => return Ok(()),
            (_, Value::Null) => "it may not be NULL".to_owned(),
            (Type::Boolean, Value::Boolean(_)) | (Type::BigInt, Value::Integer(_)) => return Ok(()),
            (Type::Integer, Value::Integer(number)) if i32::try_from(*number).is_ok() => return Ok(()),
            (Type::Bytes, Value::Bytes(bytes)) => {
                let what = || format!("the value of {}.{}", table.name, self.name);
                return Error::check_size(bytes.len(), PAYLOAD_BYTES_MAX, what);
            }
            (_, Value::Text(text)) if text.contains('\0') => {
                "text may not contain a NUL character".to_owned()
            }
            (Type::Text, Value::Text(_)) => return Ok(()),
            (Type::Varchar(limit) | Type::Char(limit), Value::Text(text)) => match text.chars().count() {
                length if length <= limit as usize => return Ok(()),
                length => format!("the value has {length} characters, and the limit is {limit}"),
            },
            (expected, _) => format!("a column of type {expected} cannot hold {:.80}", value.to_string()),
        };
        Err(Error::Invalid(format!("column {} of {}: {cause}", self.name, table.name)))
    }
}

/// A secondary index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    pub(crate) id: IndexId,
    /// Its name.
    pub name: String,
    /// The positions of its columns.
    pub columns: Vec<usize>,
    /// Whether no two rows may have the same values in those columns, NULL aside.
    pub unique: bool,
    /// Whether SQL shows it as a constraint.
    pub is_constraint: bool,
    /// Which of its columns were declared descending. Any index can be read both ways.
    pub descending: Vec<bool>,
    /// Whether the machine keeps its [`spans::Spans`].
    pub(crate) has_spans: bool,
}

/// A table's definition at one revision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    pub(crate) id: TableId,
    /// The id that the table was created with.
    pub(crate) first_id: TableId,
    /// The namespace that it is in.
    pub schema: String,
    /// Its name.
    pub name: String,
    /// Its columns.
    pub columns: Vec<Column>,
    /// The positions of the primary key's columns.
    pub primary_key: Vec<usize>,
    /// The primary key's name.
    pub primary_key_name: String,
    /// Whether it has no rows, and only holds a sequence that belongs to no other table.
    pub is_sequence: bool,
    /// Its secondary indexes.
    pub indexes: Vec<Index>,
    pub(crate) last_index_id: IndexId,
    /// A dropped table keeps its definition and its rows for as long as history can bring it back.
    pub(crate) dropped: bool,
}

impl Table {
    /// Returns a number that no other table has had, and that stays when this one is emptied or rewritten.
    pub fn number(&self) -> u32 {
        self.first_id
    }

    /// Returns a number that grows each time the table is emptied or rewritten.
    pub fn generation(&self) -> u32 {
        self.id
    }

    /// Returns whether it has been dropped, or has given way to a later generation.
    pub fn is_dropped(&self) -> bool {
        self.dropped
    }

    /// Returns the name of an index, or of the primary key.
    pub(crate) fn index_name(&self, id: IndexId) -> &str {
        self.index(id).map_or(&self.primary_key_name, |index| &index.name)
    }

    /// Gives a counter to each serial column that has none.
    pub(crate) fn add_sequences(&mut self) {
        for (position, column) in self.columns.iter_mut().enumerate().filter(|(_, column)| column.serial) {
            let name = format!("{}_{}_seq", self.name, column.name);
            column.sequence.get_or_insert(Sequence { name, counter: counter(self.id, position) });
        }
    }

    /// Returns whether the table has a column.
    pub fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    /// Returns a column's position.
    pub fn position(&self, name: &str) -> Result<usize> {
        let position = self.columns.iter().position(|column| column.name == name);
        position.ok_or_else(|| Error::NoSuchColumn { table: self.name.clone(), column: name.into() })
    }

    pub(crate) fn index(&self, id: IndexId) -> Option<&Index> {
        self.indexes.iter().find(|index| index.id == id)
    }

    /// Adds a column to this copy of the definition.
    pub fn push_column(&mut self, column: Column) -> Result<()> {
        if self.has_column(&column.name) {
            return Err(Error::AlreadyExists(format!("column {} of {}", column.name, self.name)));
        }
        let cause = if self.columns.len() == COLUMNS_MAX {
            format!("a table has at most {COLUMNS_MAX} columns")
        } else if column.serial && !matches!(column.r#type, Type::Integer | Type::BigInt) {
            "a serial must be an integer".into()
        } else if column.r#type == Type::Bytes && column.default != Value::Null {
            "a bytea column cannot have a default".into()
        } else {
            if column.default != Value::Null {
                column.check(self, &column.default)?;
            }
            self.columns.push(column);
            return Ok(());
        };
        Err(Error::Invalid(format!("column {} of {}: {cause}", column.name, self.name)))
    }

    /// Adds an index to this copy of the definition.
    pub fn push_index(&mut self, name: &str, columns: &[impl AsRef<str>], unique: bool) -> Result<IndexId> {
        if self.indexes.iter().any(|index| index.name == name) {
            return Err(Error::AlreadyExists(format!("index {name}")));
        }
        let has_spans = Vec::from_iter(columns.iter().map(AsRef::as_ref)).ends_with(&spans::COLUMNS);
        let columns = self.key_positions(columns)?;
        let id = self.last_index_id.checked_add(1).filter(|&id| id < IndexId::MAX);
        let id = id.ok_or_else(|| Error::Invalid(format!("table {} has had too many indexes", self.name)))?;
        self.last_index_id = id;
        self.indexes.push(Index {
            id,
            name: name.into(),
            columns,
            unique,
            is_constraint: false,
            descending: Vec::new(),
            has_spans,
        });
        Ok(id)
    }

    fn key_positions(&self, names: &[impl AsRef<str>]) -> Result<Vec<usize>> {
        let positions = names.iter().map(|name| self.position(name.as_ref())).collect::<Result<Vec<_>>>()?;
        if positions.is_empty()
            || positions.iter().any(|&position| self.columns[position].r#type == Type::Bytes)
        {
            return Err(Error::Invalid(format!(
                "a key of {} needs columns, and none of type bytea",
                self.name
            )));
        }
        Ok(positions)
    }
}

/// Returns the counter for a column of a table that has just been given its id.
pub(crate) fn counter(table: TableId, position: usize) -> i64 {
    i64::from(table) << 16 | position as i64
}

/// A table to be created.
#[derive(Clone, Debug)]
pub struct TableSpec {
    schema: String,
    name: String,
    columns: Vec<Column>,
    primary_key: Vec<String>,
    indexes: Vec<(String, Vec<String>, bool)>,
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

impl TableSpec {
    /// Describes a table without secondary indexes.
    pub fn new(schema: &str, name: &str, columns: Vec<Column>, primary_key: &[&str]) -> TableSpec {
        let primary_key = owned(primary_key);
        TableSpec { schema: schema.into(), name: name.into(), columns, primary_key, indexes: Vec::new() }
    }

    /// Adds an index.
    pub fn index(mut self, name: &str, columns: &[&str]) -> TableSpec {
        self.indexes.push((name.into(), owned(columns), false));
        self
    }

    /// Adds a unique index.
    pub fn unique(mut self, name: &str, columns: &[&str]) -> TableSpec {
        self.indexes.push((name.into(), owned(columns), true));
        self
    }

    pub(crate) fn names(&self) -> (&str, &str) {
        (&self.schema, &self.name)
    }

    pub(crate) fn build(self, id: TableId) -> Result<Table> {
        let mut table = Table {
            id,
            first_id: id,
            schema: self.schema,
            primary_key_name: format!("{}_pkey", self.name),
            is_sequence: false,
            name: self.name,
            columns: Vec::new(),
            primary_key: Vec::new(),
            indexes: Vec::new(),
            last_index_id: PRIMARY,
            dropped: false,
        };
        for mut column in self.columns {
            column.nullable &= !self.primary_key.contains(&column.name);
            table.push_column(column)?;
        }
        table.primary_key = table.key_positions(&self.primary_key)?;
        for (name, columns, unique) in &self.indexes {
            table.push_index(name, columns, *unique)?;
        }
        table.indexes.iter_mut().for_each(|index| index.is_constraint = index.unique);
        table.add_sequences();
        Ok(table)
    }
}
