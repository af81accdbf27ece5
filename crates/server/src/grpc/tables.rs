//! Tables as rows and columns.

use dolmen_druid::{Error, Listing, Result, input, tables, values};
use dolmen_proto::{
    Column, ListRowsRequest, ListTablesRequest, Row, RunQueryRequest, RunQueryResponse, Table,
};
use dolmen_store::{Consistency, Query, Reader, SYSTEM_SCHEMA};

use super::Failure;
use super::router::Call;

pub(super) fn list_tables(reader: &Reader, _: &ListTablesRequest) -> Result<Listing<Table>> {
    let reader = reader.clone();
    Ok(Box::new(reader.tables().into_iter().map(move |table| {
        let columns =
            table.columns.iter().map(|it| Column { name: it.name.clone(), r#type: it.r#type.to_string() });
        Ok(Table {
            schema: table.schema.clone(),
            name: table.name.clone(),
            rows: reader.row_count(&table)?,
            columns: columns.collect(),
        })
    })))
}

pub(super) fn list_rows(reader: &Reader, request: &ListRowsRequest) -> Result<Listing<Row>> {
    let schema = input::given(&request.schema).unwrap_or(tables::SCHEMA);
    let table = reader.table(schema, &request.table);
    // The store's own tables hold credentials.
    let table = table.filter(|_| schema != SYSTEM_SCHEMA);
    let table = table.ok_or_else(|| Error::NotFound(format!("table {schema}.{}", request.table)))?;
    let rows = reader.scan(&Query::new(&table))?.take(input::limit(request.limit));
    Ok(Box::new(rows.map(|row| Ok(values::row_message(&row?, false)?))))
}

pub(super) async fn query(call: Call, request: RunQueryRequest) -> Result<RunQueryResponse, Failure> {
    let store = call.store()?;
    let user = call.user(&store.read(Consistency::Linearizable).await?)?;
    Ok(dolmen_sql::query(store, &user, request).await?)
}
