//! `dolmen compaction`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use clap::Subcommand;
use dolmen_model::{Instant, Interval, Segment, SegmentParser};
use dolmen_planner::{Input, Spec};
use dolmen_proto::{
    CompactionJob, ListCompactionJobsRequest, ListCompactionsRequest, ListIndexingStatesRequest,
    ListSegmentsRequest, SubmitCompactionRequest, TerminateCompactionRequest,
};
use futures::TryStreamExt;
use indicatif::DecimalBytes;
use serde::Serialize;
use serde_json::{Value, json};

use crate::output::{self, Format};
use crate::session::Reason;
use crate::{Session, Verb, files};

/// How long `submit` waits for the leader to plan the spec.
const PLANNING_TIMEOUT: Duration = Duration::from_secs(60);
const PLANNING_POLL: Duration = Duration::from_millis(50);

#[derive(Subcommand)]
pub enum Compaction {
    /// Show the jobs that a spec would get, and store nothing.
    Plan {
        /// The supervisor spec.
        #[arg(long, value_name = "FILE")]
        spec: PathBuf,
        /// A JSON array of segment payloads. With this, no cluster is needed [default: the cluster's].
        #[arg(long, value_name = "FILE")]
        segments: Option<PathBuf>,
        /// The time to plan for [default: now].
        #[arg(long, value_name = "TIME")]
        now: Option<Instant>,
    },
    /// Store a spec, in place of the datasource's earlier one, and wait for the leader to plan it.
    Submit {
        /// The supervisor spec.
        file: PathBuf,
        #[command(flatten)]
        reason: Reason,
    },
    /// List submitted specs.
    List,
    /// List the jobs that are planned.
    Jobs {
        /// Only this datasource's.
        #[arg(short, long)]
        datasource: Option<String>,
    },
    /// Remove a datasource's spec and its jobs.
    Terminate {
        /// The datasource.
        datasource: String,
        #[command(flatten)]
        reason: Reason,
    },
}

/// What `plan` and `jobs` print as JSON.
#[derive(Serialize)]
struct Report {
    jobs: Vec<CompactionJob>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tiers: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    skipped: Option<Vec<Value>>,
}

impl Verb for Compaction {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Compaction::Plan { spec, segments, now } => {
                print(session, plan(session, &spec, segments, now).await?)
            }
            Compaction::Submit { file, reason } => submit(session, &file, reason).await,
            Compaction::List => {
                session
                    .list(
                        ListCompactionsRequest::default(),
                        &["datasource", "state", "submitted", "problems"],
                    )
                    .await
            }
            Compaction::Jobs { datasource } => {
                let request = ListCompactionJobsRequest {
                    datasource: datasource.unwrap_or_default(),
                    ..Default::default()
                };
                print(
                    session,
                    Report {
                        jobs: session.stream(request)?.try_collect().await?,
                        tiers: None,
                        skipped: None,
                    },
                )
            }
            Compaction::Terminate { datasource, reason } => {
                let request =
                    TerminateCompactionRequest { datasource, audit: reason.info(), request_id: None };
                session
                    .write(request, |it| format!("Removed the spec and {}.", output::count(it.count, "job")))
                    .await
            }
        }
    }
}

fn print(session: &Session, report: Report) -> anyhow::Result<()> {
    if session.output == Format::Json {
        return output::json(&report);
    }
    let rows = report.jobs.iter().map(|job| {
        let size = DecimalBytes(job.bytes).to_string();
        json!({"id": job.id, "state": job.state, "interval": job.interval, "segments": job.segments.len(), "size": size, "reason": job.reason})
    });
    let Some((tiers, skipped)) = report.tiers.as_ref().zip(report.skipped.as_ref()) else {
        return output::table(rows, &[]);
    };
    output::line("Tiers:")?;
    output::table(tiers, &[])?;
    output::line("")?;
    output::line("Jobs:")?;
    output::table(rows, &["interval", "segments", "size", "reason"])?;
    if !skipped.is_empty() {
        output::line("")?;
        output::line("Skipped:")?;
        output::table(skipped, &[])?;
    }
    Ok(())
}

async fn plan(
    session: &Session,
    spec: &Path,
    file: Option<PathBuf>,
    now: Option<Instant>,
) -> anyhow::Result<Report> {
    let spec = Spec::parse(&files::json(spec)?).with_context(|| spec.display().to_string())?;
    let now =
        now.unwrap_or(Instant::from_millis(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64));
    let mut parser = SegmentParser::default();
    let mut segments: Vec<Segment> = Vec::new();
    let mut held_back: Vec<Interval> = Vec::new();
    let mut indexing_states = BTreeMap::new();
    if let Some(path) = file {
        for (segment, number) in files::segments(&path)?.0.into_iter().zip(1..) {
            segments.push(
                parser
                    .parse(&segment.payload)
                    .with_context(|| format!("{}: segment {number}", path.display()))?,
            );
        }
    } else {
        let datasource = || spec.data_source().to_owned();
        let mut rows =
            session.stream(ListSegmentsRequest { datasource: datasource(), ..Default::default() })?;
        while let Some(row) = rows.try_next().await? {
            match parser.parse(&row.payload).ok().filter(|segment| segment.id() == row.id) {
                Some(segment) => segments.push(segment),
                None => held_back.push(row.interval.parse().unwrap_or(Interval::ETERNITY)),
            }
        }
        let states =
            session.stream(ListIndexingStatesRequest { datasource: datasource(), ..Default::default() })?;
        indexing_states =
            states.map_ok(|state| (state.fingerprint, state.payload.into())).try_collect().await?;
    }
    if held_back.is_empty() && segments.iter().all(|segment| segment.data_source() != spec.data_source()) {
        eprintln!("warning: datasource {} has no used segments", output::printable(spec.data_source()));
    }
    let plan = dolmen_planner::plan(
        &spec,
        Input { segments: &segments, indexing_states: &indexing_states, held_back: &held_back },
        now,
    );
    let tiers = plan.tiers.iter().map(
        |tier| json!({"interval": tier.range, "granularity": tier.granularity().map(ToString::to_string)}),
    );
    let skipped = plan
        .skipped
        .iter()
        .map(|skipped| json!({"interval": skipped.interval, "reason": skipped.reason.to_string()}));
    Ok(Report {
        jobs: dolmen_compaction::describe(spec.data_source(), &plan).into_values().rev().collect(),
        tiers: Some(tiers.collect()),
        skipped: Some(skipped.collect()),
    })
}

async fn submit(session: &Session, file: &Path, reason: Reason) -> anyhow::Result<()> {
    let request =
        SubmitCompactionRequest { spec: files::json(file)?, audit: reason.info(), request_id: None };
    let submitted = session.send(request).await?;
    let client = session.client()?;
    let request = ListCompactionsRequest { datasource: submitted.datasource.clone(), ..Default::default() };
    // The spec is stored by now, so a failure to see it planned is not the command's.
    let planned = tokio::time::timeout(PLANNING_TIMEOUT, async {
        loop {
            match client.collect(request.clone()).await.ok()?.pop()? {
                supervisor if supervisor.state == dolmen_compaction::PLANNING => {
                    tokio::time::sleep(PLANNING_POLL).await
                }
                supervisor => return Some(supervisor),
            }
        }
    });
    let supervisor = planned.await.ok().flatten();
    for problem in supervisor.iter().flat_map(|supervisor| &supervisor.problems) {
        eprintln!("warning: {}", output::printable(problem));
    }
    if session.output == Format::Json {
        return output::json(&submitted);
    }
    let state = supervisor.map_or(dolmen_compaction::PLANNING.into(), |supervisor| supervisor.state);
    output::line(&format!("Submitted {} ({state}). `dolmen compaction jobs` lists its jobs.", submitted.id))
}
