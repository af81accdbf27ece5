//! Druid's own supervisors. Every change adds a row, and a supervisor's highest row id is current.

use std::collections::BTreeMap;

use bytes::Bytes;
use dolmen_model::layout::SUPERVISORS;
use dolmen_proto::{
    AuditInfo, ListSupervisorHistoryRequest, ListSupervisorsRequest, PutSupervisorRequest,
    PutSupervisorResponse, Supervisor, TerminateSupervisorRequest, TerminateSupervisorResponse,
};
use dolmen_store::{Direction, Query, Reader, Row, Transaction};
use serde_json::{Value, json};

use crate::audit::{self, Subject};
use crate::{Error, Listing, Result, input, tables};

fn newest_first(query: Query, id: &str) -> Query {
    query.equals("spec_id", id).ordered_by("id", Direction::Descending)
}

fn supervisor(row: Row) -> Result<Supervisor> {
    let payload = row.bytes("payload")?;
    // Druid writes a tombstone with two `type` fields, and a parser may keep either.
    let is_tombstone = |spec: Value| {
        matches!(spec["type"].as_str(), Some("NoopSupervisorSpec" | "noop")) && spec["id"].is_null()
    };
    Ok(Supervisor {
        id: row.text("spec_id")?.into(),
        version: row.text("created_date")?.into(),
        row_id: row.integer("id")?,
        terminated: serde_json::from_slice(&payload).is_ok_and(is_tombstone),
        payload,
    })
}

/// Adds a version of a supervisor's spec.
pub async fn put(
    transaction: &mut Transaction,
    request: &PutSupervisorRequest,
) -> Result<PutSupervisorResponse> {
    let spec = input::json_object("the spec", &request.payload)?;
    let r#type = input::json_text("the spec", &spec, "type")?;
    if spec.get("spec").is_some_and(|inner| inner["type"] == "compactCascade") {
        return Err(Error::Invalid(
            "Druid cannot run a compactCascade; use `dolmen compaction submit`".into(),
        ));
    }
    let id = input::required("id", &request.id)?;
    transaction.lock_name(&format!("druid.supervisor.{id}")).await?;
    // A spec can hold credentials, so the audit row only names it.
    append(
        transaction,
        id,
        request.payload.clone(),
        &request.audit,
        &format!("stored a spec of type {type}"),
    )
    .await?;
    Ok(Default::default())
}

/// Adds a tombstone.
pub async fn terminate(
    transaction: &mut Transaction,
    request: &TerminateSupervisorRequest,
) -> Result<TerminateSupervisorResponse> {
    let id = input::required("id", &request.id)?;
    let table = tables::open(transaction, &SUPERVISORS).await?;
    transaction.lock_name(&format!("druid.supervisor.{id}")).await?;
    let current = transaction.scan_guarded(&newest_first(Query::new(&table), id)).await?.next();
    let current = current.transpose()?.map(supervisor).transpose()?.filter(|current| !current.terminated);
    let current = current.ok_or_else(|| Error::NotFound(format!("a live supervisor {id}")))?;
    let spec = serde_json::from_slice(&current.payload).unwrap_or_default();
    let datasources = json!(Vec::from_iter(input::datasource_in(&spec)));
    let tombstone = format!(
        r#"{{"type":"NoopSupervisorSpec","id":null,"dataSources":{datasources},"suspended":false,"type":"noop","source":"noop"}}"#
    );
    append(transaction, id, tombstone.into(), &request.audit, "terminated").await?;
    Ok(Default::default())
}

async fn append(
    transaction: &mut Transaction,
    id: &str,
    payload: Bytes,
    info: &Option<AuditInfo>,
    what: &str,
) -> Result<()> {
    let table = tables::open(transaction, &SUPERVISORS).await?;
    let now = input::now(transaction).to_string();
    transaction
        .insert(
            &table,
            vec![("spec_id", id.into()), ("created_date", now.into()), ("payload", payload.into())],
        )
        .await?;
    audit::record(transaction, info, Subject { r#type: "supervisor", key: id }, what.as_bytes()).await
}

/// Lists the current version of each supervisor.
pub fn list(reader: &Reader, request: &ListSupervisorsRequest) -> Result<Listing<Supervisor>> {
    let mut current: BTreeMap<String, Row> = BTreeMap::new();
    for row in tables::list(reader, &SUPERVISORS, |query| query.ordered_by("id", Direction::Ascending), Ok)? {
        let row = row?;
        current.insert(row.text("spec_id")?.into(), row);
    }
    let include_terminated = request.include_terminated;
    let is_hidden = move |supervisor: &Supervisor| supervisor.terminated && !include_terminated;
    Ok(Box::new(current.into_values().map(supervisor).filter(move |it| !it.as_ref().is_ok_and(is_hidden))))
}

/// Lists every version of one supervisor.
pub fn history(reader: &Reader, request: &ListSupervisorHistoryRequest) -> Result<Listing<Supervisor>> {
    let id = input::required("id", &request.id)?;
    let versions = tables::list(reader, &SUPERVISORS, |query| newest_first(query, id), supervisor)?;
    Ok(Box::new(versions.take(input::limit(request.limit))))
}
