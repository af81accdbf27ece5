//! New tables and views, and the names of metadata files.

use std::collections::HashMap;

use dolmen_store::Transaction;
use iceberg::spec::{
    FormatVersion, Schema, SortOrder, TableMetadataBuilder, TableProperties, UnboundPartitionSpec,
    ViewFormatVersion, ViewMetadata, ViewMetadataBuilder, ViewVersion,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{Refusal, Result};
use super::rows::{Ident, Kind, Namespace, Tables};
use super::writing::{Reply, Writing};
use crate::metadata::{Document, Table};
use crate::{Files, guarded};

type Properties = HashMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct CreateTable {
    name: String,
    location: Option<String>,
    schema: Schema,
    partition_spec: Option<UnboundPartitionSpec>,
    write_order: Option<SortOrder>,
    stage_create: Option<bool>,
    properties: Option<Properties>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct CreateView {
    name: String,
    location: Option<String>,
    schema: Schema,
    view_version: ViewVersion,
    properties: Option<Properties>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Register {
    name: String,
    metadata_location: String,
    overwrite: Option<bool>,
}

/// Returns where a table goes that names no location. A local one has no scheme, which Druid could not open.
pub(super) fn default_location(files: &Files, ident: &Ident) -> Result<String> {
    let cause = "this node has no warehouse; start it with --iceberg-warehouse";
    let warehouse = files.first_warehouse().ok_or_else(|| Refusal::bad(cause))?;
    let safe = |name: &String| {
        let name = name.replace(|it: char| !it.is_alphanumeric() && !"-_.".contains(it), "_");
        if name.starts_with('.') { format!("_{name}") } else { name }
    };
    Ok(warehouse
        .place
        .join(&Vec::from_iter(ident.namespace.0.iter().chain([&ident.name]).map(safe)).join("/"))
        .plain())
}

/// Returns where the metadata file after another goes.
fn next_location(
    files: &Files,
    location: &str,
    properties: &Properties,
    previous: Option<&str>,
) -> Result<String> {
    files.find(location)?;
    let directory =
        properties.get("write.metadata.path").cloned().unwrap_or_else(|| format!("{location}/metadata"));
    let number = previous.and_then(|it| it.rsplit('/').next()?.split('-').next()?.parse::<u32>().ok());
    let is_compressed =
        properties.get("write.metadata.compression-codec").is_some_and(|it| it.eq_ignore_ascii_case("gzip"));
    Ok(format!(
        "{}/{:05}-{}{}.metadata.json",
        directory.trim_end_matches('/'),
        number.map_or(0, |number| number.saturating_add(1)),
        uuid::Uuid::now_v7(),
        if is_compressed { ".gz" } else { "" }
    ))
}

pub(super) fn table_document(files: &Files, table: Table, previous: Option<&Document>) -> Result<Document> {
    let (metadata, bytes) = (&table.metadata, previous.map_or(0, |it| it.json.len()));
    let location =
        next_location(files, metadata.location(), metadata.properties(), previous.map(|it| &*it.location))?;
    Ok(guarded(bytes, || Document::of_table(location, table)).map_err(Refusal::bad)??)
}

pub(super) fn view_document(files: &Files, view: &ViewMetadata, previous: Option<&str>) -> Result<Document> {
    Ok(Document::of_view(next_location(files, view.location(), view.properties(), previous)?, view)?)
}

/// Locks a name that must be free.
async fn claim(transaction: &mut Transaction, tables: &Tables, kind: Kind, ident: &Ident) -> Result<()> {
    tables.claim(transaction, ident).await?.map_or(Ok(()), |row| Err(kind.taken(ident, &row)))
}

pub(super) async fn table(
    transaction: &mut Transaction,
    tables: &Tables,
    writing: &Writing<'_>,
    namespace: &Namespace,
) -> Result<Reply> {
    let request: CreateTable = writing.parse()?;
    let ident = Ident { namespace: namespace.clone(), name: request.name };
    claim(transaction, tables, Kind::Table, &ident).await?;
    let location = request.location.map_or_else(|| default_location(writing.files(), &ident), Ok)?;
    let mut properties = request.properties.unwrap_or_default();
    let version = properties.get("format-version").map(|it| serde_json::from_str(it)).transpose();
    let version =
        version.map_err(|_| Refusal::bad("format-version must be 1, 2 or 3"))?.unwrap_or(FormatVersion::V2);
    properties.retain(|name, _| !TableProperties::RESERVED_PROPERTIES.contains(&name.as_str()));
    // Iceberg gives every new table this, since a table without it means gzip.
    properties.entry("write.parquet.compression-codec".into()).or_insert("zstd".into());
    let (spec, order) = (
        request.partition_spec.unwrap_or_default(),
        request.write_order.unwrap_or_else(SortOrder::unsorted_order),
    );
    let build =
        || TableMetadataBuilder::new(request.schema, spec, order, location, version, properties)?.build();
    let table =
        Table { metadata: guarded(0, build).map_err(Refusal::bad)??.metadata, refs: Default::default() };
    let document = table_document(writing.files(), table, None)?;
    if request.stage_create == Some(true) {
        return Ok(Reply::Json(json!({"metadata": serde_json::from_slice::<Value>(&document.json)?})));
    }
    let location = writing.save(document).await?;
    tables.point(transaction, Kind::Table, &ident, &location).await.map(|()| Reply::Document(location))
}

pub(super) async fn view(
    transaction: &mut Transaction,
    tables: &Tables,
    writing: &Writing<'_>,
    namespace: &Namespace,
) -> Result<Reply> {
    let CreateView { name, location, schema, view_version, properties } = writing.parse()?;
    let ident = Ident { namespace: namespace.clone(), name };
    claim(transaction, tables, Kind::View, &ident).await?;
    let location = location.map_or_else(|| default_location(writing.files(), &ident), Ok)?;
    let build = || {
        ViewMetadataBuilder::new(
            location,
            schema,
            view_version,
            ViewFormatVersion::V1,
            properties.unwrap_or_default(),
        )?
        .build()
    };
    let view = guarded(0, build).map_err(Refusal::bad)??.metadata;
    let location = writing.save(view_document(writing.files(), &view, None)?).await?;
    tables.point(transaction, Kind::View, &ident, &location).await.map(|()| Reply::Document(location))
}

pub(super) async fn register(
    transaction: &mut Transaction,
    tables: &Tables,
    writing: &Writing<'_>,
    kind: Kind,
    namespace: &Namespace,
) -> Result<Reply> {
    let Register { name, metadata_location, overwrite } = writing.parse()?;
    let ident = Ident { namespace: namespace.clone(), name };
    if let Some(row) = tables
        .claim(transaction, &ident)
        .await?
        .filter(|row| Kind::of(row) != kind || overwrite != Some(true))
    {
        return Err(kind.taken(&ident, &row));
    }
    let document = writing.files().load(&metadata_location).await?;
    let location = match kind {
        Kind::Table => document.table().map(|table| table.metadata.location().to_owned()),
        Kind::View => document.view().map(|view| view.location().to_owned()),
    };
    writing.files().find(&location.map_err(Refusal::bad)?)?;
    tables
        .point(transaction, kind, &ident, &metadata_location)
        .await
        .map(|()| Reply::Document(metadata_location))
}

/// Returns the table on which the commit of a staged create is applied. It has the commit's first schema, spec
/// and order with their ids as they are, since data files already have those, and the library would number them anew.
pub(super) fn seed(updates: &[Value], location: String, now_ms: i64) -> Result<Table> {
    let first = |action: &str, field: &str| {
        updates.iter().find(|it| it["action"] == action).map(|it| it[field].clone())
    };
    let schema = first("add-schema", "schema").ok_or_else(|| Refusal::bad("a new table needs a schema"))?;
    let mut schema: Schema = serde_json::from_value(schema)?;
    schema = schema.into_builder().with_schema_id(0).build()?;
    let spec: UnboundPartitionSpec =
        serde_json::from_value(first("add-spec", "spec").unwrap_or(json!({"fields": []})))?;
    let spec = spec.with_spec_id(0).bind(schema.clone())?;
    let fields = first("add-sort-order", "sort-order").map_or(json!([]), |mut order| order["fields"].take());
    let order_id = i32::from(fields != json!([]));
    let metadata = json!({
        "format-version": first("upgrade-format-version", "format-version").unwrap_or(json!(2)),
        "table-uuid": uuid::Uuid::now_v7(),
        "location": location,
        "last-sequence-number": 0,
        "next-row-id": 0,
        "last-updated-ms": now_ms,
        "last-column-id": schema.highest_field_id(),
        "schemas": [schema],
        "current-schema-id": 0,
        "last-partition-id": spec.highest_field_id().unwrap_or(999),
        "partition-specs": [spec],
        "default-spec-id": 0,
        "sort-orders": [{"order-id": order_id, "fields": fields}],
        "default-sort-order-id": order_id,
    });
    Table::parse(metadata.to_string().as_bytes()).map_err(Refusal::bad)
}
