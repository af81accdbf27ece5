//! What is noted of each storage's scans: the last whole one, the one under way, the schedule, and the last check.

use std::sync::Arc;

use dolmen_druid::{Error, Listing, Result, input};
use dolmen_objects::Root;
use dolmen_proto::{
    CreatePathStoreRequest, ListScansRequest, RecordCheckRequest, RecordCheckResponse, RecordScanRequest,
    RecordScanResponse, ScheduleScanRequest, ScheduleScanResponse, StorageFindings, StorageScan,
};
use dolmen_store::{Column, Query, Reader, Row, Table, TableSpec, Transaction, Type};
use serde::{Deserialize, Serialize};

use crate::path::Path;
use crate::{INDEX, SCHEMA, stores};

const SCANS: &str = "scans";

/// When a scan began. No file that was there by then can have escaped it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Start {
    pub time: String,
    revision: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Status {
    pub indexed: Option<Start>,
    started: Option<Start>,
    finished_parts: Vec<String>,
    pub every_seconds: u32,
    /// What the leader opens, with its options.
    pub scheduled_url: String,
    pub problem: String,
    findings: Option<StorageFindings>,
}

fn read(row: &Row) -> Result<(String, Status)> {
    let status = serde_json::from_str(row.text("status")?).map_err(|cause| Error::stored(SCANS, cause))?;
    Ok((row.text("url")?.into(), status))
}

pub(crate) fn all(reader: &Reader) -> Result<Vec<(String, Status)>> {
    let rows = reader.table(SCHEMA, SCANS).map(|table| reader.scan(&Query::new(&table))).transpose()?;
    rows.into_iter().flatten().map(|row| read(&row?)).collect()
}

async fn open(transaction: &mut Transaction) -> Result<Arc<Table>> {
    let columns = ["url", "status"].map(|name| Column::new(name, Type::Text));
    Ok(transaction.table_or_create(TableSpec::new(SCHEMA, SCANS, columns.into(), &["url"])).await?)
}

pub(crate) async fn change(
    transaction: &mut Transaction,
    url: &str,
    edit: impl FnOnce(&mut Status),
) -> Result<StorageScan> {
    let (table, url) = (open(transaction).await?, Path::parse(url)?.to_string());
    let stored = transaction.get_for_update(&table, &[url.as_str().into()]).await?;
    let (_, mut status) = stored.as_ref().map(read).transpose()?.unwrap_or_default();
    edit(&mut status);
    let json = serde_json::to_string(&status).expect("every key is text");
    transaction.upsert(&table, vec![("url", url.as_str().into()), ("status", json.into())]).await?;
    Ok(describe((url, status)))
}

fn describe((url, status): (String, Status)) -> StorageScan {
    let (indexed, started) = (status.indexed.unwrap_or_default(), status.started.unwrap_or_default());
    StorageScan {
        url,
        indexed_at: indexed.time,
        indexed_revision: indexed.revision,
        started_at: started.time,
        finished_parts: status.finished_parts,
        every_seconds: status.every_seconds,
        problem: status.problem,
        findings: status.findings,
    }
}

/// Lists the storages that have been scanned, or are to be.
pub fn list(reader: &Reader, _: &ListScansRequest) -> Result<Listing<StorageScan>> {
    Ok(Box::new(all(reader)?.into_iter().map(describe).map(Ok)))
}

/// Notes how far a scan has come.
pub async fn record(
    transaction: &mut Transaction,
    request: &RecordScanRequest,
) -> Result<RecordScanResponse> {
    let now =
        Start { time: input::now(transaction).to_string(), revision: transaction.reader().await?.revision() };
    let begins = request.started_at.is_empty();
    if begins {
        stores::create(transaction, &CreatePathStoreRequest { store: INDEX.into(), ..Default::default() })
            .await?;
    }
    let step = |status: &mut Status| match status.started.as_ref().filter(|it| it.time == request.started_at)
    {
        None if begins => _ = status.started.get_or_insert(now),
        // Another scanner has finished it.
        None => {}
        Some(_) if request.is_finished => {
            (status.indexed, status.finished_parts, status.problem) =
                (status.started.take(), Vec::new(), String::new());
        }
        Some(_) => status.finished_parts.extend(input::given(&request.finished_part).map(String::from)),
    };
    Ok(RecordScanResponse { scan: Some(change(transaction, &request.url, step).await?), revision: 0 })
}

/// Notes what a check has found.
pub async fn record_check(
    transaction: &mut Transaction,
    request: &RecordCheckRequest,
) -> Result<RecordCheckResponse> {
    change(transaction, &request.url, |status| status.findings.clone_from(&request.findings)).await?;
    Ok(Default::default())
}

/// Has the leader scan a storage regularly, or no longer.
pub async fn schedule(
    transaction: &mut Transaction,
    request: &ScheduleScanRequest,
) -> Result<ScheduleScanResponse> {
    let root = Root::open(&request.url)?;
    let url = Path::parse(&root.place.to_string())?.to_string();
    if request.every_seconds > 0 {
        root.check_exists().await?;
    } else if !all(&transaction.reader().await?)?.iter().any(|(known, _)| *known == url) {
        return Err(Error::NotFound(format!("a scan of {url}")));
    }
    let set = |status: &mut Status| {
        (status.every_seconds, status.scheduled_url, status.problem) =
            (request.every_seconds, request.url.clone(), String::new());
    };
    change(transaction, &url, set).await.map(|_| Default::default())
}

/// Notes that nothing is indexed any more. Schedules stay.
pub(crate) async fn forget_all(transaction: &mut Transaction) -> Result<()> {
    for (url, _) in all(&transaction.reader().await?)? {
        change(transaction, &url, |it| {
            (it.indexed, it.started, it.finished_parts) = (None, None, Vec::new())
        })
        .await?;
    }
    Ok(())
}
