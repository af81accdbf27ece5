//! Finds Druid's tables through the replicated name map, and creates them when they are first written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dolmen_model::layout::{self, DEFAULT_BASE, SqlType, TableLayout};
use dolmen_proto::{SetTableNamesRequest, SetTableNamesResponse};
use dolmen_store::{Column, Query, Reader, Row, Table, TableSpec, Transaction, Type, Value};

use crate::{Error, Result, input};

/// The schema of Druid's tables.
pub const SCHEMA: &str = "public";

/// The setting that closes Druid's tables. Druid unloads every segment if it finds them empty.
const AWAITS_IMPORT: &str = "druid.awaits_import";

/// Tables that only some releases and extensions have. They are created only when they are written.
const OPTIONAL: [&TableLayout; 3] = [&layout::TASK_LOGS, &layout::SEGMENT_SCHEMAS, &layout::TABLE_DEFS];

/// Items that are read from one snapshot as they are asked for.
pub type Listing<T> = Box<dyn Iterator<Item = Result<T>> + Send>;

/// Returns whether Druid's tables are closed until an import has finished.
pub fn awaits_import(reader: &Reader) -> bool {
    reader.setting(AWAITS_IMPORT).is_some()
}

/// Closes Druid's tables until an import has finished, or opens them.
pub async fn set_awaits_import(transaction: &mut Transaction, awaits: bool) -> Result<()> {
    Ok(transaction.set_setting(AWAITS_IMPORT, awaits.then_some("true")).await?)
}

fn check_open(awaits_import: Option<&str>) -> Result<()> {
    match awaits_import {
        Some(_) => {
            Err(Error::Refused("the cluster is waiting for its import; run `dolmen import SOURCE`".into()))
        }
        None => Ok(()),
    }
}

fn name_setting(layout: &TableLayout) -> String {
    ["druid.table.", layout.suffix].concat()
}

fn default_name(layout: &TableLayout) -> String {
    [DEFAULT_BASE, "_", layout.suffix].concat()
}

/// Returns the committed name of one of Druid's tables.
pub(crate) fn name(transaction: &Transaction, layout: &TableLayout) -> String {
    transaction.setting(&name_setting(layout)).map_or_else(|| default_name(layout), str::to_owned)
}

pub(crate) async fn set_name(transaction: &mut Transaction, layout: &TableLayout, name: &str) -> Result<()> {
    Ok(transaction.set_setting(&name_setting(layout), (name != default_name(layout)).then_some(name)).await?)
}

/// Returns the layout of one of Druid's tables, by what follows the base in its default name.
pub fn layout_with_suffix(suffix: &str) -> Result<&'static TableLayout> {
    TableLayout::with_suffix(suffix).ok_or_else(|| {
        let known = layout::TABLES.map(|layout| layout.suffix).join(", ");
        Error::Invalid(format!("{suffix:?} is not one of Druid's tables, which are {known}"))
    })
}

/// Sets the names under which Druid's tables are looked for.
pub async fn set_names(
    transaction: &mut Transaction,
    request: &SetTableNamesRequest,
) -> Result<SetTableNamesResponse> {
    let base = input::required("base", &request.base)?;
    let mut names: BTreeMap<_, _> =
        layout::TABLES.map(|it| (it.suffix, format!("{base}_{}", it.suffix))).into();
    for (suffix, name) in &request.names {
        names.insert(layout_with_suffix(suffix)?.suffix, input::required("a table's name", name)?.into());
    }
    // Druid does not quote names, so PostgreSQL folds them.
    names.values_mut().for_each(|name| name.make_ascii_lowercase());
    if names.values().collect::<BTreeSet<_>>().len() < names.len() {
        return Err(Error::Invalid("two of Druid's tables cannot have one name".into()));
    }
    for layout in layout::TABLES {
        let (old, new) = (name(transaction, layout), &names[layout.suffix]);
        let table = transaction.table(SCHEMA, new);
        let required =
            layout.columns.iter().take_while(|column| !column.nullable).take(layout.primary_key.len() + 2);
        if let Some(table) =
            table.as_ref().filter(|table| !required.clone().all(|it| table.has_column(it.name)))
        {
            return Err(Error::Invalid(format!(
                "{} lacks the columns of Druid's {}",
                table.name, layout.suffix
            )));
        }
        if table.is_none() && has_rows(transaction, &old).await? {
            return Err(Error::Refused(format!(
                "{old} has rows, and there is no table {new} to take its place"
            )));
        }
        set_name(transaction, layout, new).await?;
    }
    Ok(Default::default())
}

/// Locks a table, and returns whether it exists and has rows.
pub(crate) async fn has_rows(transaction: &mut Transaction, name: &str) -> Result<bool> {
    let Some(table) = transaction.table(SCHEMA, name) else { return Ok(false) };
    transaction.lock_table(&table).await?;
    Ok(transaction.reader().await?.scan(&Query::new(&table))?.next().is_some())
}

/// Returns one of Druid's tables, unless nothing has created it yet.
pub fn find(reader: &Reader, layout: &TableLayout) -> Result<Option<Arc<Table>>> {
    check_open(reader.setting(AWAITS_IMPORT))?;
    Ok(match reader.setting(&name_setting(layout)) {
        Some(name) => reader.table(SCHEMA, name),
        None => reader.table(SCHEMA, &default_name(layout)),
    })
}

/// Returns which of Druid's tables goes by a table's name, if any.
pub fn layout_of(reader: &Reader, table: &Table) -> Option<&'static TableLayout> {
    let name =
        |layout| reader.setting(&name_setting(layout)).map_or_else(|| default_name(layout), str::to_owned);
    layout::TABLES.into_iter().find(|layout| table.schema == SCHEMA && table.name == name(layout))
}

/// Returns one of Druid's tables for writing. If it is missing, all the usual tables are created.
pub async fn open(transaction: &mut Transaction, layout: &TableLayout) -> Result<Arc<Table>> {
    check_open(transaction.setting(AWAITS_IMPORT))?;
    let name = name(transaction, layout);
    if transaction.table(SCHEMA, &name).is_none() {
        for usual in layout::TABLES.into_iter().filter(|layout| !OPTIONAL.contains(layout)) {
            transaction.table_or_create(spec(usual, &self::name(transaction, usual))).await?;
        }
    }
    open_named(transaction, layout, &name).await
}

/// Returns a table, which is created, or given the columns that an older Druid made it without.
pub(crate) async fn open_named(
    transaction: &mut Transaction,
    layout: &TableLayout,
    name: &str,
) -> Result<Arc<Table>> {
    let mut table = match transaction.table(SCHEMA, name) {
        Some(table) => table,
        None => transaction.table_or_create(spec(layout, name)).await?,
    };
    for column in layout.columns {
        if column.nullable && !table.has_column(column.name) {
            table = add_column(transaction, &table, column.name, column_type(column.sql_type)).await?;
        }
    }
    Ok(table)
}

/// Adds a nullable column, unless another transaction just has.
pub(crate) async fn add_column(
    transaction: &mut Transaction,
    table: &Table,
    name: &str,
    r#type: Type,
) -> Result<Arc<Table>> {
    match transaction.add_column(table, Column::new(name, r#type).nullable()).await {
        Err(dolmen_store::Error::AlreadyExists(_)) => transaction
            .table(&table.schema, &table.name)
            .ok_or_else(|| Error::NotFound(format!("table {}", table.name))),
        added => Ok(added?),
    }
}

/// Returns the store's type for a column of Druid's.
pub fn column_type(sql_type: SqlType) -> Type {
    match sql_type {
        SqlType::Varchar(length) => Type::Varchar(length),
        SqlType::Char(length) => Type::Char(length),
        SqlType::Text => Type::Text,
        SqlType::Boolean => Type::Boolean,
        SqlType::Integer => Type::Integer,
        SqlType::BigInt | SqlType::BigSerial => Type::BigInt,
        SqlType::Bytea => Type::Bytes,
    }
}

/// Describes a table with the index names that Druid would give it, so that Druid adds none again.
fn spec(layout: &TableLayout, name: &str) -> TableSpec {
    let columns = layout.columns.iter().map(|column| Column {
        nullable: column.nullable,
        serial: column.sql_type == SqlType::BigSerial,
        default: column.defaults_to_false.then_some(false).into(),
        ..Column::new(column.name, column_type(column.sql_type))
    });
    let mut spec = TableSpec::new(SCHEMA, name, columns.collect(), layout.primary_key);
    for column in layout.unique {
        spec = spec.unique(&format!("{name}_{column}_key"), &[column]);
    }
    for (suffix, columns) in layout.indexes {
        spec = spec.index(&format!("idx_{name}_{suffix}"), columns);
    }
    spec
}

/// Returns the row of one of Druid's tables with a primary key.
pub(crate) fn get(reader: &Reader, layout: &TableLayout, primary_key: &[Value]) -> Result<Option<Row>> {
    find(reader, layout)?.map_or(Ok(None), |table| Ok(reader.get(&table, primary_key)?))
}

/// Lists the rows of one of Druid's tables that a query picks. A table that is missing has none.
pub fn list<T: 'static>(
    reader: &Reader,
    layout: &TableLayout,
    narrow: impl FnOnce(Query) -> Query,
    convert: impl Fn(Row) -> Result<T> + Send + 'static,
) -> Result<Listing<T>> {
    let Some(table) = find(reader, layout)? else { return Ok(Box::new(std::iter::empty())) };
    Ok(Box::new(reader.scan(&narrow(Query::new(&table)))?.map(move |row| convert(row?))))
}

/// Narrows a query by a field of a request, unless that is empty.
pub fn matching(query: Query, column: &str, field: &str) -> Query {
    if field.is_empty() { query } else { query.equals(column, field) }
}
