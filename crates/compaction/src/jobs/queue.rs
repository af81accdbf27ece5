//! Which job is next, and its start and end.

use dolmen_druid::segments::{of_datasource, overlap, put_indexing_state};
use dolmen_druid::{Listing, Result};
use dolmen_model::layout::SEGMENTS;
use dolmen_model::{Interval, Segment};
use dolmen_proto::PutIndexingStateRequest;
use dolmen_store::{Direction, Query, Reader, Transaction};

use super::{Job, Outcome, RUNNING, Runner, Stage, interval_of};
use crate::druid;
use crate::supervisors::{PLANNED, Supervisor};
use crate::tables::{self, JOBS, Tables};

/// Returns the jobs that may start, for each datasource that has any. The datasource with the fewest
/// running jobs comes first and, of two with as many, the one that has waited longer.
pub(crate) fn ready(reader: &Reader, datasource: &str, now_ms: i64) -> Result<Vec<(Job, Listing<Job>)>> {
    let running = Job::running(reader)?;
    let taken = |supervisor: &Supervisor| {
        Vec::from_iter(
            running.iter().filter(|job| job.datasource == supervisor.datasource).map(|job| job.interval),
        )
    };
    let mut supervisors = Supervisor::all(reader, datasource)?;
    supervisors.retain(|supervisor| supervisor.status.state == PLANNED);
    supervisors.sort_by_cached_key(|supervisor| (taken(supervisor).len(), supervisor.status.last_started_ms));
    let mut queues = Vec::new();
    for supervisor in supervisors {
        let taken = taken(&supervisor);
        let in_order = |query: Query| {
            query.equals("datasource", &supervisor.datasource).ordered_by("urgency", Direction::Descending)
        };
        let if_ready = move |row: dolmen_store::Row| {
            let interval = interval_of(&row)?;
            let is_ready =
                row.integer("not_before_ms")? <= now_ms && !taken.iter().any(|it| it.overlaps(interval));
            is_ready.then(|| Job::read(&row)).transpose()
        };
        let mut jobs =
            tables::rows(reader, JOBS, in_order)?.filter_map(move |row| row.and_then(&if_ready).transpose());
        if let Some(first) = jobs.next().transpose()?
            && druid::rival(reader, &supervisor.datasource)?.is_none()
        {
            queues.push((first, Box::new(jobs) as Listing<Job>));
        }
    }
    Ok(queues)
}

/// Returns the first of the ready jobs that `admits` lets through.
pub(crate) fn next(
    reader: &Reader,
    datasource: &str,
    now_ms: i64,
    admits: impl Fn(&Job) -> bool,
) -> Result<Option<Job>> {
    let queues = ready(reader, datasource, now_ms)?.into_iter();
    let mut jobs = queues.flat_map(|(first, rest)| std::iter::once(Ok(first)).chain(rest));
    jobs.find(|job| job.as_ref().map_or(true, &admits)).transpose()
}

/// Starts a job that [`next`] has found in this transaction.
pub(crate) async fn start(
    transaction: &mut Transaction,
    tables: &Tables,
    job: &mut Job,
    runner: Runner,
) -> Result<()> {
    // The lock can be lost with a leader. These reads make the commit fail if that let another writer in.
    transaction.scan_guarded(&Query::new(&tables.jobs).equals("state", RUNNING)).await?;
    if let Some(mut supervisor) = Supervisor::lock(transaction, tables, &job.datasource).await? {
        supervisor.status.last_started_ms = transaction.now_ms();
        supervisor.save(transaction, tables).await?;
    }
    // The output will name its state by this fingerprint, which Druid must be able to look up too.
    let state = PutIndexingStateRequest {
        fingerprint: job.work.fingerprint.clone(),
        datasource: job.datasource.clone(),
        payload: job.work.state.clone().into(),
        ..Default::default()
    };
    put_indexing_state(transaction, &state).await?;
    job.attempts += 1;
    job.stage = Stage::Running { runner, started_ms: transaction.now_ms(), is_cancelled: false };
    job.save(transaction, tables).await
}

/// Records how a running job, which is locked, has ended.
pub(crate) async fn end(
    transaction: &mut Transaction,
    tables: &Tables,
    mut job: Job,
    outcome: Outcome,
) -> Result<()> {
    tracing::info!(job = job.id, ?outcome, "a compaction job has ended");
    let Some(mut supervisor) = Supervisor::lock(transaction, tables, &job.datasource).await? else {
        return job.delete(transaction, tables).await;
    };
    let before = supervisor.status.suspect.clone();
    if job.work.is_pruned && met_late_rows(&transaction.reader().await?, &job)? {
        supervisor.status.suspect = without(&before, job.interval).chain([job.interval]).collect();
    } else if !job.work.is_pruned && outcome == Outcome::Succeeded {
        supervisor.status.suspect = without(&before, job.interval).collect();
    }
    if supervisor.status.suspect != before {
        supervisor.save(transaction, tables).await?;
    }
    job.stage = Stage::Ended(outcome);
    job.save(transaction, tables).await
}

fn without(intervals: &[Interval], hole: Interval) -> impl Iterator<Item = Interval> {
    let sides = move |it: &Interval| {
        [Interval { end: it.end.min(hole.start), ..*it }, Interval { start: it.start.max(hole.end), ..*it }]
    };
    intervals.iter().flat_map(sides).filter(|side| side.start < side.end)
}

/// Returns whether a segment that no compaction wrote has come to a job's interval since it was planned.
fn met_late_rows(reader: &Reader, job: &Job) -> Result<bool> {
    let Some(table) = dolmen_druid::tables::find(reader, &SEGMENTS)? else { return Ok(false) };
    for used in [true, false] {
        for row in overlap::list(reader, of_datasource(&table, &job.datasource, used), job.interval)? {
            // A row whose interval cannot be read may be anywhere.
            let Ok(row) = row else { return Ok(true) };
            if row.version() > job.planned_at
                && !Segment::parse(&row.bytes("payload")?).is_ok_and(|it| it.was_compacted())
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
