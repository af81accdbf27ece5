//! The tables of specs and of jobs.

use std::sync::Arc;

use dolmen_druid::{Listing, Result};
use dolmen_store::{Column, Query, Reader, Row, Table, TableSpec, Transaction, Type};

const SCHEMA: &str = "dolmen";
pub(crate) const SPECS: &str = "compaction_supervisors";
pub(crate) const JOBS: &str = "compaction_jobs";

/// Returns the table of specs and the table of jobs, which are created if need be.
pub(crate) async fn open(transaction: &mut Transaction) -> Result<(Arc<Table>, Arc<Table>)> {
    let text = |name| Column::new(name, Type::Text);
    let number = |name| Column::new(name, Type::BigInt);
    let json = |name| Column::new(name, Type::Bytes);
    let specs = vec![
        text("datasource"),
        text("id"),
        text("submitted"),
        text("state"),
        json("problems"),
        json("spec"),
    ];
    let jobs = vec![
        text("datasource"),
        number("start_ms"),
        number("end_ms"),
        number("number").serial(),
        text("state"),
        text("created"),
        text("reason"),
        number("bytes"),
        json("segments"),
        json("task"),
    ];
    Ok((
        transaction.table_or_create(TableSpec::new(SCHEMA, SPECS, specs, &["datasource"])).await?,
        transaction
            .table_or_create(TableSpec::new(SCHEMA, JOBS, jobs, &["datasource", "start_ms", "end_ms"]))
            .await?,
    ))
}

pub(crate) fn find(reader: &Reader, name: &str) -> Option<Arc<Table>> {
    reader.table(SCHEMA, name)
}

/// Lists the rows of one of these tables that a query picks.
pub(crate) fn rows(reader: &Reader, name: &str, narrow: impl FnOnce(Query) -> Query) -> Result<Listing<Row>> {
    let cursor = find(reader, name).map(|table| reader.scan(&narrow(Query::new(&table)))).transpose()?;
    Ok(Box::new(cursor.into_iter().flatten().map(|row| Ok(row?))))
}

/// Returns a column that holds a JSON array of strings.
pub(crate) fn strings(row: &Row, column: &str) -> Result<Vec<String>> {
    serde_json::from_slice(&row.bytes(column)?).map_err(|cause| dolmen_druid::Error::stored(column, cause))
}

pub(crate) fn strings_value(strings: &[String]) -> dolmen_store::Value {
    serde_json::json!(strings).to_string().into_bytes().into()
}
