//! Finds relations by name, and shows the store's definitions as PostgreSQL's catalog.
//!
//! `tables.txt` has the columns of the catalog's tables, and `rows` fills those that Dolmen has anything
//! for. `views.sql` defines the views over them.

mod objects;
mod rows;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use dolmen_store::{Column, Query, Reader, SYSTEM_SCHEMA, Sequence, Table};
use pg_query::NodeEnum;
use pg_query::protobuf::{RangeVar, SelectStmt};

pub use self::objects::{Key, Object, Objects, default_of, indexes, reference, sequence_drawn_by};
use crate::error::Result;
use crate::plan::Heading;
use crate::session::Settings;
use crate::tree;
use crate::types::Type;

/// The one database.
pub const DATABASE: &str = "druid";

/// The one schema that users have tables in.
pub const PUBLIC: &str = dolmen_druid::tables::SCHEMA;

pub const CATALOG: &str = "pg_catalog";

pub const SCHEMAS: [(u32, &str); 3] = [(11, CATALOG), (2200, PUBLIC), (13_000, "information_schema")];

/// The oid of `pg_database_owner`.
pub const DATABASE_OWNER: u32 = 6171;

/// What a sequence has when it is read as a table.
pub const SEQUENCE_COLUMNS: [(&str, Type); 3] =
    [("last_value", Type::Int8), ("log_cnt", Type::Int8), ("is_called", Type::Bool)];

pub struct SystemTable {
    pub oid: u32,
    pub name: &'static str,
    pub headings: Vec<Heading>,
}

pub struct View {
    pub schema: String,
    pub name: String,
    pub query: SelectStmt,
}

static TABLES: LazyLock<Vec<SystemTable>> = LazyLock::new(|| {
    let table = |line: &'static str| {
        let mut words = line.split(' ');
        let (oid, name) = (words.next()?.parse().ok()?, words.next()?);
        let heading = |word: &str| {
            let (name, ty) = word.split_once(':')?;
            Some(Heading::new(name, Type::named(ty)?))
        };
        Some(SystemTable { oid, name, headings: words.map(heading).collect::<Option<_>>()? })
    };
    include_str!("tables.txt")
        .lines()
        .skip(1)
        .map(|line| table(line).expect("the file is well formed"))
        .collect()
});

static VIEWS: LazyLock<Vec<View>> = LazyLock::new(|| {
    let view = |statement| {
        let NodeEnum::ViewStmt(view) = statement else { return None };
        let (name, NodeEnum::SelectStmt(query)) = (view.view?, view.query?.node?) else { return None };
        Some(View { schema: name.schemaname, name: name.relname, query: *query })
    };
    let statements = tree::parse(include_str!("views.sql")).ok();
    statements.and_then(|it| it.into_iter().map(view).collect()).expect("the file is well formed")
});

#[expect(clippy::large_enum_variant, reason = "it is matched as soon as it is made")]
pub enum Found {
    Table(Arc<Table>),
    /// A sequence, and the table and the column that hold it.
    Sequence(Sequence, Arc<Table>, usize),
    /// The table of an index.
    Index(Arc<Table>),
    System(&'static SystemTable),
    View(Cow<'static, SelectStmt>),
}

/// Finds a table, an index or a sequence among those of users, whose names are all of one set.
pub fn find_public(reader: &Reader, name: &str) -> Option<Found> {
    if let Some(table) = reader.table(PUBLIC, name).filter(|table| !table.is_sequence) {
        return Some(Found::Table(table));
    }
    reader.tables().into_iter().filter(|table| table.schema == PUBLIC).find_map(|table| {
        let sequence = columns(&table)
            .find_map(|(position, it)| Some((it.sequence.clone().filter(|it| it.name == name)?, position)));
        match sequence {
            Some((sequence, position)) => Some(Found::Sequence(sequence, table, position)),
            None if indexes(&table).any(|index| index.name == name) => Some(Found::Index(table)),
            None => None,
        }
    })
}

pub fn try_find(reader: &Reader, settings: &Settings, name: &RangeVar) -> Result<Option<Found>> {
    let (schema, relation) = (name.schemaname.as_str(), name.relname.as_str());
    if !["", DATABASE].contains(&name.catalogname.as_str()) {
        unsupported!("a reference to another database");
    }
    let system_schema = if schema.is_empty() { CATALOG } else { schema };
    if relation.starts_with("pg_") || schema == "information_schema" {
        let table =
            TABLES.iter().find(|table| system_schema == CATALOG && table.name == relation).map(Found::System);
        let view = || {
            VIEWS
                .iter()
                .find(|view| view.schema == system_schema && view.name == relation)
                .map(|view| Found::View(Cow::Borrowed(&view.query)))
        };
        match table.or_else(view) {
            None if schema != PUBLIC && crate::functions::exists_in_postgresql(relation) => {
                unsupported!("the catalog relation {relation}")
            }
            None => {}
            found => return Ok(found),
        }
    }
    Ok(match schema {
        "" if !settings.searches_public() => None,
        "" | PUBLIC => find_public(reader, relation),
        SYSTEM_SCHEMA => None,
        "index_template" => template(reader, relation)?,
        _ => reader.table(schema, relation).map(Found::Table),
    })
}

/// Shows a stored compaction template as a view of one row.
fn template(reader: &Reader, name: &str) -> Result<Option<Found>> {
    let Some(table) = reader.table("dolmen", "index_templates") else { return Ok(None) };
    let mut ids = Vec::new();
    for row in reader.scan(&Query::new(&table))? {
        // Druid's SQL does not fold names, so its users do not quote one that has capitals.
        ids.extend(
            row?.optional_text("id")
                .filter(|id| *id == name || id.to_ascii_lowercase() == name)
                .map(str::to_owned),
        );
    }
    let id = match &ids[..] {
        [only] => only,
        ids if ids.iter().any(|id| id == name) => name,
        _ => return Ok(None),
    };
    let columns = "type, convert_from(payload, 'UTF8')::json AS payload";
    let query =
        format!("SELECT {columns} FROM dolmen.index_templates WHERE id = '{}'", id.replace('\'', "''"));
    Ok(match tree::parse(&query)?.pop() {
        Some(NodeEnum::SelectStmt(query)) => Some(Found::View(Cow::Owned(*query))),
        _ => None,
    })
}

pub fn find(reader: &Reader, settings: &Settings, name: &RangeVar) -> Result<Found> {
    let dot = if name.schemaname.is_empty() { "" } else { "." };
    let missing =
        || error!(UNDEFINED_TABLE, "relation \"{}{dot}{}\" does not exist", name.schemaname, name.relname);
    try_find(reader, settings, name)?.ok_or_else(missing)
}

/// Finds a table that SQL may change.
pub fn writable(reader: &Reader, settings: &Settings, name: &RangeVar) -> Result<Arc<Table>> {
    match find(reader, settings, name)? {
        Found::Table(table) if table.schema == PUBLIC => Ok(table),
        Found::Sequence(..) | Found::Index(_) => {
            fail!(WRONG_OBJECT_TYPE, "\"{}\" is not a table", name.relname)
        }
        _ => fail!(
            INSUFFICIENT_PRIVILEGE,
            "permission denied for table {}, which only Dolmen changes",
            name.relname
        ),
    }
}

/// Returns the columns that SQL shows, with their positions.
pub fn columns(table: &Table) -> impl Iterator<Item = (usize, &Column)> {
    table.columns.iter().enumerate().filter(|(_, column)| !column.is_hidden)
}

pub fn position(table: &Table, name: &str) -> Result<usize> {
    let found = columns(table).find(|(_, column)| column.name == name).map(|(position, _)| position);
    found.ok_or_else(|| {
        error!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", table.name)
    })
}

/// Returns the columns that `INSERT` or `COPY` has values for: those that it names, or else all.
pub fn given_columns(table: &Table, mut named: Vec<usize>) -> Result<Vec<usize>> {
    if let Some((_, &twice)) = named.iter().enumerate().find(|(number, it)| named[..*number].contains(it)) {
        fail!(DUPLICATE_COLUMN, "column \"{}\" specified more than once", table.columns[twice].name);
    }
    if named.is_empty() {
        named.extend(columns(table).map(|(position, _)| position));
    }
    Ok(named)
}
