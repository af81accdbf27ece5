//! Programs that lease jobs and run them.

use dolmen_druid::segments::{self, of_datasource, overlap};
use dolmen_druid::{Error, Result, input, pending};
use dolmen_model::layout::SEGMENTS;
use dolmen_model::{Segment, SegmentPayload, Timeline};
use dolmen_proto::{
    CompleteJobRequest, CompleteJobResponse, FailJobRequest, FailJobResponse, LeaseJobRequest,
    LeaseJobResponse, NewSegment, PublishSegmentsRequest, RenewLeaseRequest, RenewLeaseResponse,
};
use dolmen_store::Transaction;

use crate::jobs::{self, Job, Lease, Outcome, Runner, Stage, queue};
use crate::planning::Survey;
use crate::settings::Settings;
use crate::tables::{self, Tables};

const LEASE_SECONDS_USUAL: u32 = 60;
const LEASE_SECONDS_MAX: u32 = 3600;

/// Returns how long a lease lasts for which a worker has asked.
pub fn lease_ms(seconds: u32) -> Result<i64> {
    match seconds {
        0 => Ok(1000 * i64::from(LEASE_SECONDS_USUAL)),
        1..=LEASE_SECONDS_MAX => Ok(1000 * i64::from(seconds)),
        _ => Err(Error::Invalid(format!("a lease lasts up to {LEASE_SECONDS_MAX} seconds"))),
    }
}

/// Takes the next job that can run.
pub async fn lease(transaction: &mut Transaction, request: &LeaseJobRequest) -> Result<LeaseJobResponse> {
    let worker = format!("{:.200}", input::required("worker", &request.worker)?);
    let length_ms = lease_ms(request.seconds)?;
    let tables = tables::lock(transaction).await?;
    let (reader, now_ms) = (transaction.reader().await?, transaction.now_ms());
    let leases = Job::running(&reader)?.into_iter().filter(is_leased).count();
    let is_full = Settings::read(&reader)?.slots.is_some_and(|slots| leases >= slots as usize);
    let Some(mut job) = queue::next(&reader, &request.datasource, now_ms, |_| !is_full)? else {
        return Ok(Default::default());
    };
    let survey = Survey::around(&reader, &job.datasource, job.interval)?;
    let inputs = visible(&survey.segments, &job);
    let token = reader.revision() + 1;
    let version = version_after(inputs.iter().map(|it| it.version()).max().unwrap_or_default(), token);
    let digest = jobs::digest(inputs.iter().copied());
    let lease = Lease {
        worker,
        token,
        length_ms,
        expires_ms: now_ms + length_ms,
        inputs: digest,
        version: version.clone(),
    };
    queue::start(transaction, &tables, &mut job, Runner::Worker(lease)).await?;
    Ok(LeaseJobResponse {
        job: Some(job.describe(inputs.iter().map(|it| it.id()).collect())),
        token,
        version,
        revision: 0,
    })
}

/// Returns a version just above another, so that whatever Druid writes later, by its clock, hides it.
fn version_after(version: &str, token: u64) -> String {
    let base = version.rsplit_once("-c").map_or(version, |(base, _)| base);
    let short = format!("{base}-c{token:012}");
    if *short > *version { short } else { format!("{version}-c{token:012}") }
}

fn visible<'a>(used: impl IntoIterator<Item = &'a Segment>, job: &Job) -> Vec<&'a Segment> {
    let timeline = Timeline::new(used);
    timeline.visible_in(job.interval).into_iter().map(|at| timeline.segment(at)).collect()
}

fn is_leased(job: &Job) -> bool {
    matches!(job.stage, Stage::Running { runner: Runner::Worker(_), .. })
}

/// Locks the job that a lease is for, unless the lease has been lost.
async fn held(transaction: &mut Transaction, job_id: &str, token: u64) -> Result<(Tables, Job, Lease)> {
    let tables = tables::lock(transaction).await?;
    if let Some(job) = Job::running(&transaction.reader().await?)?.iter().find(|job| job.id == job_id)
        && let Some(job) = job.relock(transaction, &tables).await?
        && let Stage::Running { runner: Runner::Worker(lease), is_cancelled: false, .. } = job.stage.clone()
        && lease.token == token
    {
        return Ok((tables, job, lease));
    }
    Err(Error::Refused(format!(
        "token {token} holds no lease on job {job_id:.255}; it has run out, or the job has been stopped"
    )))
}

/// Renews a lease.
pub async fn renew(transaction: &mut Transaction, request: &RenewLeaseRequest) -> Result<RenewLeaseResponse> {
    let (tables, mut job, _) = held(transaction, &request.job_id, request.token).await?;
    if let Stage::Running { runner: Runner::Worker(lease), .. } = &mut job.stage {
        lease.expires_ms = transaction.now_ms() + lease.length_ms;
    }
    job.save(transaction, &tables).await?;
    Ok(Default::default())
}

/// Gives a job up.
pub async fn fail(transaction: &mut Transaction, request: &FailJobRequest) -> Result<FailJobResponse> {
    let (tables, job, lease) = held(transaction, &request.job_id, request.token).await?;
    let cause = format!("worker {} gave up: {:.1000}", lease.worker, request.cause);
    queue::end(transaction, &tables, job, Outcome::Failed(cause)).await?;
    Ok(Default::default())
}

/// Publishes a job's result, and ends it.
pub async fn complete(
    transaction: &mut Transaction,
    request: &CompleteJobRequest,
) -> Result<CompleteJobResponse> {
    let (tables, job, lease) = held(transaction, &request.job_id, request.token).await?;
    let (mut output, mut stamped) = (Vec::new(), Vec::new());
    for given in &request.segments {
        let SegmentPayload { segment, bytes } =
            SegmentPayload::check(&given.payload)?.with_fingerprint(job.work.fingerprint())?;
        if segment.data_source() != job.datasource
            || segment.version() != lease.version
            || !job.interval.contains(segment.interval())
        {
            let Job { datasource, interval, .. } = job;
            let id = segment.id();
            return Err(Error::Invalid(format!(
                "segment {id} must be of {datasource}, within {interval}, and of version {}",
                lease.version
            )));
        }
        output.push(segment);
        stamped.push(NewSegment { payload: bytes.into(), ..given.clone() });
    }
    segments::lock_datasource(transaction, &job.datasource).await?;
    check_nothing_is_lost(transaction, &job, &lease, &output).await?;
    segments::publish(transaction, &PublishSegmentsRequest { segments: stamped, ..Default::default() })
        .await?;
    queue::end(transaction, &tables, job, Outcome::Succeeded).await?;
    Ok(Default::default())
}

/// Refuses output that would hide rows which the worker has not read, or leave some of those that it has.
async fn check_nothing_is_lost(
    transaction: &mut Transaction,
    job: &Job,
    lease: &Lease,
    output: &[Segment],
) -> Result<()> {
    let table = dolmen_druid::tables::open(transaction, &SEGMENTS).await?;
    let used =
        overlap::guarded(transaction, of_datasource(&table, &job.datasource, true), job.interval).await?;
    let used = segments::parse_all(&used)?;
    if jobs::digest(visible(&used, job)) != lease.inputs {
        return Err(Error::Refused(format!(
            "the segments in {} have changed since the job was leased",
            job.interval
        )));
    }
    for row in pending::overlapping(transaction, &job.datasource, job.interval).await? {
        let id = row.segment.id();
        if transaction.get_for_update(&table, &[id.to_string().into()]).await?.is_none() {
            return Err(Error::Refused(format!(
                "segment {id} is allocated and not yet published, so it and the result could hide each other; if its task is dead, use `dolmen pending delete`"
            )));
        }
    }
    match visible(used.iter().chain(output), job).into_iter().find(|it| it.version() != lease.version) {
        Some(left) => Err(Error::Invalid(format!(
            "segment {} would stay visible; a partition or a tombstone is missing",
            left.id()
        ))),
        None => Ok(()),
    }
}
