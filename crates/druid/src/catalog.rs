//! Table definitions of Druid's catalog extension. A definition's update time is its version.

use bytes::Bytes;
use dolmen_model::layout::TABLE_DEFS;
use dolmen_proto::{
    CreateTableDefRequest, CreateTableDefResponse, DeleteTableDefRequest, DeleteTableDefResponse,
    ListTableDefsRequest, TableDef, UpdateTableDefRequest, UpdateTableDefResponse,
};
use dolmen_store::{Query, Reader, Row, Transaction, Values};
use serde::de::IgnoredAny;

use crate::tables::{self, matching};
use crate::{Error, Listing, Result, input};

const ACTIVE: &str = "A";
const DELETING: &str = "D";

async fn lock(transaction: &mut Transaction, schema: &str, name: &str) -> Result<Option<Row>> {
    let key = [input::required("schema", schema)?.into(), input::required("name", name)?.into()];
    let table = tables::open(transaction, &TABLE_DEFS).await?;
    Ok(transaction.get_for_update(&table, &key).await?)
}

fn describe(schema: &str, name: &str) -> String {
    format!("the definition of {schema}.{name}")
}

/// Returns the columns for the parts of a definition that are given.
fn parts(r#type: &str, properties: &Bytes, columns: &Bytes) -> Result<Values<'static>> {
    let mut values = Vec::from_iter(input::given(r#type).map(|it| ("tabletype", it.into())));
    if !properties.is_empty() {
        input::json_object("properties", properties)?;
        values.push(("properties", properties.clone().into()));
    }
    if !columns.is_empty() {
        serde_json::from_slice::<Vec<IgnoredAny>>(columns)
            .map_err(|error| Error::Invalid(format!("columns is not a JSON array: {error}")))?;
        values.push(("columns", columns.clone().into()));
    }
    Ok(values)
}

/// Stores a new definition.
pub async fn create(
    transaction: &mut Transaction,
    request: &CreateTableDefRequest,
) -> Result<CreateTableDefResponse> {
    let (schema, name) = (&request.schema, &request.name);
    let mut values = parts(input::required("type", &request.r#type)?, &request.properties, &request.columns)?;
    if lock(transaction, schema, name).await?.is_some() {
        return Err(Error::AlreadyExists(describe(schema, name)));
    }
    let now = transaction.now_ms();
    values.extend([("schemaname", schema.into()), ("name", name.into()), ("state", ACTIVE.into())]);
    values.extend([("creationtime", now.into()), ("updatetime", now.into())]);
    let table = tables::open(transaction, &TABLE_DEFS).await?;
    transaction.insert(&table, values).await?;
    Ok(CreateTableDefResponse { update_time: now, ..Default::default() })
}

/// Changes the parts of an active definition that are given.
pub async fn update(
    transaction: &mut Transaction,
    request: &UpdateTableDefRequest,
) -> Result<UpdateTableDefResponse> {
    let what = describe(&request.schema, &request.name);
    let mut values = parts(&request.r#type, &request.properties, &request.columns)?;
    let Some(row) = lock(transaction, &request.schema, &request.name).await? else {
        return Err(Error::NotFound(what));
    };
    let version = row.integer("updatetime")?;
    if row.text("state")? != ACTIVE {
        return Err(Error::Refused(format!("{what} is being deleted")));
    }
    if let Some(expected) = request.expected_update_time.filter(|&expected| expected != version) {
        return Err(Error::Refused(format!("{what} has version {version}, not {expected}")));
    }
    let update_time = transaction.now_ms().max(version.saturating_add(1));
    values.push(("updatetime", update_time.into()));
    values.extend(request.deleting.then(|| ("state", DELETING.into())));
    transaction.update(&row, values).await?;
    Ok(UpdateTableDefResponse { update_time, ..Default::default() })
}

/// Removes a definition.
pub async fn delete(
    transaction: &mut Transaction,
    request: &DeleteTableDefRequest,
) -> Result<DeleteTableDefResponse> {
    let row = lock(transaction, &request.schema, &request.name).await?;
    transaction
        .delete(&row.ok_or_else(|| Error::NotFound(describe(&request.schema, &request.name)))?)
        .await?;
    Ok(Default::default())
}

/// Lists definitions.
pub fn list(reader: &Reader, request: &ListTableDefsRequest) -> Result<Listing<TableDef>> {
    let narrow =
        |query: Query| matching(matching(query, "schemaname", &request.schema), "name", &request.name);
    tables::list(reader, &TABLE_DEFS, narrow, |row| {
        Ok(TableDef {
            schema: row.text("schemaname")?.into(),
            name: row.text("name")?.into(),
            r#type: row.text("tabletype")?.into(),
            creation_time: row.integer("creationtime")?,
            update_time: row.integer("updatetime")?,
            deleting: row.text("state")? == DELETING,
            properties: row.optional_bytes("properties")?.unwrap_or_default(),
            columns: row.optional_bytes("columns")?.unwrap_or_default(),
        })
    })
}
