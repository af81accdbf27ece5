//! Jobs as users see them.

use dolmen_druid::tables::matching;
use dolmen_druid::{Listing, Result};
use dolmen_model::{Instant, Interval, Timeline};
use dolmen_proto::{Backlog, CompactionJob, ListCompactionJobsRequest};
use dolmen_store::Reader;

use super::{Job, Runner, Stage};
use crate::planning::Survey;
use crate::tables::{self, JOBS};

impl Job {
    /// Says why the job is in its state. One that may start at once has no note.
    pub(crate) fn note(&self) -> String {
        let due = Instant::from_millis(self.not_before_ms);
        match &self.stage {
            Stage::Waiting if self.not_before_ms > 0 => {
                format!("data has arrived lately, so it starts no sooner than {due}")
            }
            Stage::Waiting => String::new(),
            Stage::Running { is_cancelled: true, .. } => "it is being stopped".into(),
            Stage::Running { runner: Runner::Druid { .. }, .. } => {
                format!("Druid has it as task {}", self.task().1)
            }
            Stage::Running { runner: Runner::Worker(lease), .. } => format!("worker {} has it", lease.worker),
            Stage::Ended(_) => "it has just ended".into(),
            Stage::Failing { cause } => {
                format!("attempt {} failed, and the next is due at {due}: {cause}", self.attempts)
            }
            Stage::Parked => format!(
                "its task succeeded, and yet the interval is {}; it runs again when its data changes, or on `compaction resume`",
                if self.work.is_fresh {
                    self.work.reason.clone()
                } else {
                    format!("not in the target state ({})", self.work.reason)
                }
            ),
        }
    }

    pub(crate) fn reason(&self) -> &str {
        &self.work.reason
    }

    /// Describes the job as a backlog of its own, without the interval.
    pub(crate) fn backlog(&self) -> Backlog {
        let note = self.note();
        Backlog {
            interval: String::new(),
            state: self.state().into(),
            reason: if note.is_empty() { self.work.reason.clone() } else { note },
            jobs: 1,
            segments: self.work.segment_count,
            bytes: self.work.bytes,
        }
    }

    pub(crate) fn describe(self, segments: Vec<String>) -> CompactionJob {
        CompactionJob {
            note: self.note(),
            task: self.task().0.to_string().into(),
            state: self.state().into(),
            id: self.id,
            datasource: self.datasource,
            interval: self.interval.to_string(),
            created: Instant::from_millis(self.created_ms).to_string(),
            reason: self.work.reason,
            bytes: self.work.bytes,
            segments,
            segment_count: self.work.segment_count,
            attempts: self.attempts,
            destroys: self.work.destroys,
        }
    }
}

/// Lists jobs by datasource, the newest data first.
pub fn list_jobs(reader: &Reader, request: &ListCompactionJobsRequest) -> Result<Listing<CompactionJob>> {
    let rows = tables::rows(reader, JOBS, |query| matching(query, "datasource", &request.datasource))?;
    let mut jobs = rows.map(|row| Job::read(&row?)).collect::<Result<Vec<_>>>()?;
    jobs.sort_by(|a, b| (&a.datasource, b.interval).cmp(&(&b.datasource, a.interval)));
    let mut described = Vec::with_capacity(jobs.len());
    for jobs in jobs.chunk_by(|a, b| a.datasource == b.datasource) {
        // Rows hold no ids, or each new segment would rewrite thousands of them.
        let mut survey = Survey::default();
        if let Some(span) =
            jobs.iter().map(|job| job.work.span).reduce(Interval::span).filter(|_| !request.omit_segments)
        {
            survey = Survey::around(reader, &jobs[0].datasource, span)?;
        }
        let timeline = Timeline::new(&survey.segments);
        for job in jobs {
            let mut ids = Vec::from_iter(
                timeline.visible_in(job.work.span).into_iter().map(|at| timeline.segment(at).id()),
            );
            ids.sort_unstable();
            described.push(job.clone().describe(ids));
        }
    }
    Ok(Box::new(described.into_iter().map(Ok)))
}
