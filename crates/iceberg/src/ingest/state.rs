//! The tables of ingestions and of their queues.

use std::sync::Arc;

use bytes::Bytes;
use dolmen_compaction::executor::back_off_ms;
use dolmen_druid::{Error, Result};
use dolmen_proto::IcebergRead;
use dolmen_store::{Column, Query, Reader, Row, Table, TableSpec, Transaction, Type};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::SCHEMA;
use crate::resolve::{Reading, Spec};

const INGESTIONS: &str = "ingestions";
const QUEUE: &str = "ingestion_queue";

/// Where an ingestion goes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Checkpoint {
    /// With all that the table has.
    #[default]
    Start,
    /// With what comes after this snapshot.
    After(i64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Runner {
    Druid { is_accepted: bool },
    Worker { name: String, length_ms: i64, expires_ms: i64 },
}

/// A run of the first read of the queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Attempt {
    /// The task's id, and a worker's token.
    pub id: String,
    pub runner: Runner,
    pub started_ms: i64,
    /// A revision from before it could allocate any segment.
    pub revision: u64,
    /// Why it has ended, while it is not yet known whether it had published.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Status {
    pub table: String,
    pub poll_seconds: u32,
    pub checkpoint: Checkpoint,
    /// The table that the checkpoint is in, once it has been looked at.
    pub table_uuid: Option<String>,
    pub is_suspended: bool,
    /// Why it cannot go on without an operator.
    pub stop: Option<String>,
    /// What went wrong last, which is tried again.
    pub problem: Option<String>,
    pub attempt: Option<Attempt>,
    pub failures: u32,
    pub not_before_ms: i64,
    pub files_queued: u64,
    pub files_ingested: u64,
}

#[derive(Clone)]
pub(super) struct Ingestion {
    pub datasource: String,
    pub status: Status,
    /// The row that it was read from, unless it is new.
    pub row: Option<Row>,
}

pub(super) struct Tables {
    pub ingestions: Arc<Table>,
    pub queue: Arc<Table>,
}

impl Tables {
    /// Returns the tables, which the first write creates. A queue is changed only under its ingestion's lock.
    pub async fn open(transaction: &mut Transaction) -> Result<Tables> {
        let (datasource, payload) =
            (|| Column::new("datasource", Type::Text), |name| Column::new(name, Type::Bytes));
        let ingestions = vec![datasource(), Column::new("status", Type::Text), payload("task")];
        let queue = vec![datasource(), Column::new("number", Type::BigInt), payload("read")];
        Ok(Tables {
            ingestions: transaction
                .table_or_create(TableSpec::new(SCHEMA, INGESTIONS, ingestions, &["datasource"]))
                .await?,
            queue: transaction
                .table_or_create(TableSpec::new(SCHEMA, QUEUE, queue, &["datasource", "number"]))
                .await?,
        })
    }

    pub async fn find(&self, transaction: &mut Transaction, datasource: &str) -> Result<Option<Ingestion>> {
        transaction
            .get_for_update(&self.ingestions, &[datasource.into()])
            .await?
            .map(Ingestion::read)
            .transpose()
    }

    pub async fn lock(&self, transaction: &mut Transaction, datasource: &str) -> Result<Ingestion> {
        self.find(transaction, datasource)
            .await?
            .ok_or_else(|| Error::NotFound(format!("an ingestion into {datasource}")))
    }

    pub async fn save(
        &self,
        transaction: &mut Transaction,
        ingestion: &Ingestion,
        task: Option<Bytes>,
    ) -> Result<()> {
        let status = serde_json::to_string(&ingestion.status).expect("every key is text");
        let mut row = vec![("datasource", ingestion.datasource.as_str().into()), ("status", status.into())];
        row.extend(task.map(|task| ("task", task.into())));
        Ok(transaction.upsert(&self.ingestions, row).await?)
    }

    /// Fills a queue that is empty.
    pub async fn enqueue(
        &self,
        transaction: &mut Transaction,
        ingestion: &mut Ingestion,
        reads: Vec<Reading>,
    ) -> Result<()> {
        for (number, read) in (0_i64..).zip(reads) {
            ingestion.status.files_queued += read.files.len() as u64;
            let row = vec![
                ("datasource", ingestion.datasource.as_str().into()),
                ("number", number.into()),
                ("read", serde_json::to_vec(&read).expect("every key is text").into()),
            ];
            transaction.insert(&self.queue, row).await?;
        }
        Ok(())
    }

    pub async fn clear_queue(&self, transaction: &mut Transaction, ingestion: &mut Ingestion) -> Result<()> {
        let rows = transaction
            .reader()
            .await?
            .scan(&Query::new(&self.queue).equals("datasource", &ingestion.datasource))?;
        ingestion.status.files_queued = 0;
        dolmen_druid::batches::delete_all(transaction, rows).await.map(drop)
    }

    /// Ends the attempt as a success.
    pub async fn dequeue(&self, transaction: &mut Transaction, ingestion: &mut Ingestion) -> Result<()> {
        let (row, read) = ingestion.first_queued(&transaction.reader().await?)?;
        let (status, files) = (&mut ingestion.status, read.files.len() as u64);
        (status.attempt, status.problem, status.failures) = (None, None, 0);
        (status.files_queued, status.files_ingested) =
            (status.files_queued.saturating_sub(files), status.files_ingested + files);
        Ok(transaction.delete(&row).await?)
    }
}

impl Ingestion {
    fn read(row: Row) -> Result<Ingestion> {
        let status =
            serde_json::from_str(row.text("status")?).map_err(|cause| Error::stored(INGESTIONS, cause))?;
        Ok(Ingestion { datasource: row.text("datasource")?.into(), status, row: Some(row) })
    }

    /// Returns one datasource's ingestion or, given no name, all.
    pub fn all(reader: &Reader, datasource: &str) -> Result<Vec<Ingestion>> {
        let Some(table) = reader.table(SCHEMA, INGESTIONS) else { return Ok(Vec::new()) };
        let query = dolmen_druid::tables::matching(Query::new(&table), "datasource", datasource);
        reader.scan(&query)?.map(|row| Ingestion::read(row?)).collect()
    }

    /// Returns what changes with each commit of its row.
    pub fn version(&self) -> Option<u64> {
        self.row.as_ref().map(Row::version)
    }

    pub fn task(&self) -> Result<Bytes> {
        Ok(self.row.as_ref().map(|row| row.bytes("task")).transpose()?.unwrap_or_default())
    }

    fn first_queued(&self, reader: &Reader) -> Result<(Row, Reading)> {
        let missing = || Error::stored(QUEUE, "it is gone; submit the ingestion again with --from");
        let table = reader.table(SCHEMA, QUEUE).ok_or_else(missing)?;
        let row = reader
            .scan(&Query::new(&table).equals("datasource", &self.datasource))?
            .next()
            .ok_or_else(missing)??;
        let read =
            serde_json::from_slice(&row.bytes("read")?).map_err(|cause| Error::stored(QUEUE, cause))?;
        Ok((row, read))
    }

    /// Returns the read that an attempt runs, in the task as it now is, with the attempt's id.
    pub fn read_of(&self, reader: &Reader, attempt: &Attempt) -> Result<(IcebergRead, Value)> {
        let read = self.first_queued(reader)?.1.describe(&Spec::parse(&self.task()?)?, true)?;
        let mut task: Value =
            serde_json::from_slice(&read.task).map_err(|cause| Error::stored(QUEUE, cause))?;
        task["id"] = attempt.id.as_str().into();
        Ok((IcebergRead { task: task.to_string().into(), ..read }, task))
    }

    pub fn is_ready(&self, now_ms: i64) -> bool {
        let status = &self.status;
        status.files_queued > 0
            && status.attempt.is_none()
            && !status.is_suspended
            && status.not_before_ms <= now_ms
    }

    /// Begins an attempt. Its id differs from every other, even those of a cluster that this one was restored from.
    pub fn begin(&mut self, runner: Runner, revision: u64, now_ms: i64) -> &Attempt {
        let unique = xxh3_64(format!("{} {revision} {now_ms}", self.datasource).as_bytes());
        let id = format!("dolmen_ingest_{:.100}_{unique:016x}", self.datasource);
        self.status.attempt.insert(Attempt { id, runner, started_ms: now_ms, revision, failure: None })
    }

    /// Ends an attempt that is known not to have published.
    pub fn retry_later(&mut self, cause: String, now_ms: i64) {
        let status = &mut self.status;
        status.not_before_ms = now_ms + back_off_ms(status.failures);
        (status.attempt, status.problem, status.failures) = (None, Some(cause), status.failures + 1);
    }
}
