//! Stored jobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use dolmen_druid::tables::{delete_all, matching};
use dolmen_druid::{Error, Listing, Result, input};
use dolmen_model::{Instant, Interval, Segment};
use dolmen_planner::{Plan, task_with_id};
use dolmen_proto::{CompactionJob, ListCompactionJobsRequest};
use dolmen_store::{Direction, Query, Reader, Row, Table, Transaction, Value};

use crate::tables::{self, JOBS, SPECS};

const WAITING: &str = "waiting";

/// Returns a plan's jobs by interval, without ids. Jobs for one interval would run the same task, so
/// they become one.
pub fn describe(datasource: &str, plan: &Plan<'_>) -> BTreeMap<Interval, CompactionJob> {
    let mut merged: BTreeMap<Interval, (_, BTreeMap<String, &Segment>)> = BTreeMap::new();
    for job in &plan.jobs {
        let (_, segments) = merged.entry(job.interval).or_insert((job, BTreeMap::new()));
        segments.extend(job.segments.iter().map(|&segment| (segment.id(), segment)));
    }
    let jobs = merged.into_iter().map(|(interval, (job, segments))| {
        let job = CompactionJob {
            datasource: datasource.into(),
            interval: interval.to_string(),
            reason: job.reason.to_string(),
            bytes: segments.values().map(|segment| segment.size()).fold(0, u64::saturating_add),
            segments: segments.into_keys().collect(),
            task: job.task.to_string().into(),
            ..Default::default()
        };
        (interval, job)
    });
    jobs.collect()
}

fn interval_of(row: &Row) -> Result<Interval> {
    Ok(Interval {
        start: Instant::from_millis(row.integer("start_ms")?),
        end: Instant::from_millis(row.integer("end_ms")?),
    })
}

/// Makes a datasource's stored jobs equal to those planned. The caller holds the lock on its spec.
pub(crate) async fn store(
    transaction: &mut Transaction,
    table: &Arc<Table>,
    datasource: &str,
    planned: BTreeMap<Interval, CompactionJob>,
) -> Result<()> {
    let mut stored = BTreeMap::new();
    for row in transaction.scan_guarded(&Query::new(table).equals("datasource", datasource)).await? {
        let row = row?;
        stored.insert(interval_of(&row)?, row);
    }
    for (interval, job) in planned.into_iter().rev() {
        let mut values = vec![
            ("reason", Value::from(job.reason)),
            ("bytes", i64::try_from(job.bytes).unwrap_or(i64::MAX).into()),
            ("segments", tables::strings_value(&job.segments)),
            ("task", job.task.into()),
        ];
        if let Some(row) = stored.remove(&interval) {
            values.retain(|(column, value)| !row.value(column).is_ok_and(|old| old == *value));
            if !values.is_empty() {
                transaction.update(&row, values).await?;
            }
            continue;
        }
        values.extend([
            ("datasource", datasource.into()),
            ("start_ms", interval.start.millis().into()),
            ("end_ms", interval.end.millis().into()),
            ("state", WAITING.into()),
            ("created", input::now(transaction).to_string().into()),
        ]);
        transaction.insert(table, values).await?;
    }
    delete_all(transaction, stored.into_values().map(Ok)).await?;
    Ok(())
}

fn job(row: Row) -> Result<CompactionJob> {
    let datasource = row.text("datasource")?;
    // Druid's task ids have at most 255 characters.
    let id = format!("dolmen_compact_{datasource:.200}_{}", row.integer("number")?);
    let task = serde_json::from_slice(&row.bytes("task")?)
        .map_err(|cause| Error::stored(format!("job {id}"), cause))?;
    Ok(CompactionJob {
        datasource: datasource.into(),
        interval: interval_of(&row)?.to_string(),
        state: row.text("state")?.into(),
        created: row.text("created")?.into(),
        reason: row.text("reason")?.into(),
        bytes: row.integer("bytes")? as u64,
        segments: tables::strings(&row, "segments")?,
        task: task_with_id(&task, &id).to_string().into(),
        id,
    })
}

/// Lists jobs by datasource, the newest data first.
pub fn list_jobs(reader: &Reader, request: &ListCompactionJobsRequest) -> Result<Listing<CompactionJob>> {
    let mut listings = Vec::new();
    for spec in tables::rows(reader, SPECS, |query| matching(query, "datasource", &request.datasource))? {
        let datasource = spec?.value("datasource")?;
        let newest_first = |query: Query| {
            query.equals("datasource", datasource).ordered_by("start_ms", Direction::Descending)
        };
        listings.push(tables::rows(reader, JOBS, newest_first)?);
    }
    Ok(Box::new(listings.into_iter().flatten().map(|row| job(row?))))
}
