//! The tables of supervisors, jobs, skips and templates.

use std::sync::Arc;

use bytes::Bytes;
use dolmen_druid::{Error, Listing, Result};
use dolmen_model::Interval;
use dolmen_raft::Leadership;
use dolmen_store::{
    Actor, Column, Isolation, Query, Reader, Request, Row, Store, Table, TableSpec, Transaction, Type, Value,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The schema of these tables.
pub const SCHEMA: &str = "dolmen";
/// The table of supervisors. The leader keeps changing its column `status`.
pub const SUPERVISORS: &str = "compaction_supervisors";
/// The table of jobs, which follow from the other tables.
pub const JOBS: &str = "compaction_jobs";
/// The table of skipped intervals, which do too.
pub const SKIPS: &str = "compaction_skips";
pub(crate) const TEMPLATES: &str = "index_templates";

pub(crate) struct Tables {
    pub supervisors: Arc<Table>,
    pub jobs: Arc<Table>,
    pub skips: Arc<Table>,
    pub templates: Arc<Table>,
}

/// Waits for other writers of these tables, and returns them. They are created if need be.
pub(crate) async fn lock(transaction: &mut Transaction) -> Result<Tables> {
    let text = |name| Column::new(name, Type::Text);
    let number = |name| Column::new(name, Type::BigInt);
    let json = |name| Column::new(name, Type::Bytes);
    let supervisors = vec![text("datasource"), json("status"), json("spec")];
    let supervisors = TableSpec::new(SCHEMA, SUPERVISORS, supervisors, &["datasource"]);
    let jobs = vec![
        text("datasource"),
        number("start_ms"),
        number("end_ms"),
        text("state"),
        number("urgency"),
        number("not_before_ms"),
        json("job"),
    ];
    let jobs = TableSpec::new(SCHEMA, JOBS, jobs, &["datasource", "start_ms", "end_ms"])
        .index("compaction_jobs_state", &["state"])
        .index("compaction_jobs_queue", &["datasource", "urgency", "start_ms", "end_ms"]);
    let skips = vec![text("datasource"), number("start_ms"), number("end_ms"), text("reason")];
    let skips = TableSpec::new(SCHEMA, SKIPS, skips, &["datasource", "start_ms", "end_ms"]);
    let templates =
        TableSpec::new(SCHEMA, TEMPLATES, vec![text("id"), text("type"), json("payload")], &["id"]);

    transaction.lock_name("compaction").await?;
    Ok(Tables {
        supervisors: transaction.table_or_create(supervisors).await?,
        jobs: transaction.table_or_create(jobs).await?,
        skips: transaction.table_or_create(skips).await?,
        templates: transaction.table_or_create(templates).await?,
    })
}

/// Lists the rows of one of these tables that a query picks.
pub(crate) fn rows(reader: &Reader, name: &str, narrow: impl FnOnce(Query) -> Query) -> Result<Listing<Row>> {
    let cursor =
        reader.table(SCHEMA, name).map(|table| reader.scan(&narrow(Query::new(&table)))).transpose()?;
    Ok(Box::new(cursor.into_iter().flatten().map(|row| Ok(row?))))
}

/// Narrows a query to a datasource's jobs or skips that start in a part of time.
pub(crate) fn starting_in(query: Query, datasource: &str, part: Interval) -> Query {
    query
        .equals("datasource", datasource)
        .at_least("start_ms", part.start.millis())
        .below("start_ms", part.end.millis())
}

pub(crate) fn is_jobs(table: &Table) -> bool {
    table.schema == SCHEMA && table.name == JOBS
}

pub(crate) fn from_json<T: DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    serde_json::from_slice(&row.bytes(column)?).map_err(|cause| Error::stored(&row.table().name, cause))
}

pub(crate) fn to_json(value: &impl Serialize) -> Value {
    serde_json::to_vec(value).expect("every key is text").into()
}

/// One node's time as the leader.
pub(crate) struct Term {
    pub store: Store,
    pub leadership: Leadership,
}

impl Term {
    pub async fn begin(&self) -> Result<(Transaction, Tables)> {
        let mut transaction =
            self.store.begin(Actor::internal("compaction"), Isolation::ReadCommitted).await?;
        let tables = lock(&mut transaction).await?;
        Ok((transaction, tables))
    }

    /// Commits, unless another node has led since the term began.
    pub async fn commit(&self, transaction: Transaction) -> Result<()> {
        if self.store.replica().leadership() != Some(self.leadership) {
            return Err(Error::Refused("this node no longer leads".into()));
        }
        transaction.commit(&Request::default(), Bytes::new()).await?;
        Ok(())
    }
}
