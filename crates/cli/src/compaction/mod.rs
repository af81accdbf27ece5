//! `dolmen compaction`.

mod preview;
mod settings;
mod template;

use std::path::PathBuf;
use std::time::Duration;

use clap::Subcommand;
use dolmen_proto::{
    CompactionJob, ExplainCompactionRequest, GetCompactionProgressRequest, ListCompactionJobsRequest,
    ListCompactionsRequest, SubmitCompactionRequest, SuspendCompactionRequest, TerminateCompactionRequest,
};
use futures::TryStreamExt;
use indicatif::DecimalBytes;
use serde::Serialize;
use serde_json::json;

use crate::consent::{Consent, TERMINATE};
use crate::output::{self, Format};
use crate::session::Reason;
use crate::{Session, Verb, files};

/// How long a change to a supervisor waits for the leader to plan it.
const PLANNING_TIMEOUT: Duration = Duration::from_secs(60);
const PLANNING_POLL: Duration = Duration::from_millis(50);

#[derive(Subcommand)]
pub enum Compaction {
    /// Show the tiers and jobs that a spec would get, and store nothing.
    Plan(preview::Preview),
    /// Store a spec, in place of the datasource's earlier one, and wait for the leader to plan it.
    Submit {
        /// The supervisor spec.
        file: PathBuf,
        #[command(flatten)]
        reason: Reason,
        #[command(flatten)]
        consent: Consent,
    },
    /// List supervisors.
    List,
    /// List the jobs that wait or run.
    Jobs {
        /// Only this datasource's.
        #[arg(short, long)]
        datasource: Option<String>,
    },
    /// Show a datasource's tiers, and what the leader has left to do or has skipped.
    Progress {
        /// The datasource.
        datasource: String,
    },
    /// Plan a datasource afresh, and say why each interval is done, waiting, running, skipped or failing.
    Explain {
        /// The datasource.
        datasource: String,
    },
    /// Stop a datasource's jobs, running ones too, until it is resumed.
    Suspend(Supervisor),
    /// Plan a datasource again, and retry its failing and parked jobs at once.
    Resume(Supervisor),
    /// Remove a datasource's spec, and stop its jobs.
    Terminate {
        #[command(flatten)]
        supervisor: Supervisor,
        #[command(flatten)]
        consent: Consent,
    },
    /// Show or change where Druid is, and how much may run.
    Settings(settings::Settings),
    /// Manage the templates that supervisors share.
    #[command(subcommand)]
    Template(template::Template),
}

#[derive(clap::Args)]
pub struct Supervisor {
    /// The datasource.
    datasource: String,
    #[command(flatten)]
    reason: Reason,
}

impl Verb for Compaction {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Compaction::Plan(preview) => preview.run(session).await,
            Compaction::Submit { file, reason, consent } => {
                let spec = files::json(&file)?;
                if consent.wants_preview() && !preview::confirm(session, spec.clone(), &consent).await? {
                    return Ok(());
                }
                let request = SubmitCompactionRequest { spec, audit: reason.info(), request_id: None };
                let submitted = session.send(request).await?;
                let done = format!("Submitted {}", submitted.id);
                report_when_planned(session, &submitted.datasource, &submitted, &done).await
            }
            Compaction::List => {
                session
                    .list(
                        ListCompactionsRequest::default(),
                        &["datasource", "state", "submitted", "problems"],
                    )
                    .await
            }
            Compaction::Jobs { datasource } => jobs(session, datasource.unwrap_or_default()).await,
            Compaction::Progress { datasource } => progress(session, datasource).await,
            Compaction::Explain { datasource } => {
                let request = ExplainCompactionRequest { datasource, ..Default::default() };
                session.list(request, &["interval", "state", "reason"]).await
            }
            Compaction::Suspend(supervisor) => supervisor.suspend(session, true).await,
            Compaction::Resume(supervisor) => supervisor.suspend(session, false).await,
            Compaction::Terminate { supervisor: Supervisor { datasource, reason }, consent } => {
                let object = format!("the supervisor of {datasource}");
                let request =
                    TerminateCompactionRequest { datasource, audit: reason.info(), request_id: None };
                consent
                    .remove(session, request, TERMINATE, |it| {
                        format!("{object}, and {}", output::count(it.count, "job"))
                    })
                    .await
            }
            Compaction::Settings(settings) => settings.run(session).await,
            Compaction::Template(template) => template.run(session).await,
        }
    }
}

impl Supervisor {
    async fn suspend(self, session: &Session, suspended: bool) -> anyhow::Result<()> {
        let Supervisor { datasource, reason } = self;
        let request = SuspendCompactionRequest {
            datasource: datasource.clone(),
            suspended,
            audit: reason.info(),
            request_id: None,
        };
        let done = format!("Changed the supervisor of {datasource}");
        report_when_planned(session, &datasource, &session.send(request).await?, &done).await
    }
}

async fn jobs(session: &Session, datasource: String) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Report {
        jobs: Vec<CompactionJob>,
    }

    let is_json = session.output == Format::Json;
    let request = ListCompactionJobsRequest { datasource, omit_segments: !is_json, ..Default::default() };
    let jobs: Vec<CompactionJob> = session.stream(request)?.try_collect().await?;
    if is_json {
        return output::json(&Report { jobs });
    }
    let rows = jobs.iter().map(|job| {
        let (size, why) = (DecimalBytes(job.bytes).to_string(), if job.note.is_empty() { &job.reason } else { &job.note });
        json!({"id": job.id, "state": job.state, "interval": job.interval, "segments": job.segment_count, "size": size, "reason": why})
    });
    output::table(rows, &[])
}

async fn progress(session: &Session, datasource: String) -> anyhow::Result<()> {
    let progress = session.read(GetCompactionProgressRequest { datasource, ..Default::default() }).await?;
    if session.output == Format::Json {
        return output::json(&progress);
    }
    output::line(&format!("The supervisor is {}.", progress.state))?;
    if progress.backlog.iter().any(|it| it.state == "waiting") {
        output::line(&format!("If a job waits, that is because {}.", progress.obstacle))?;
    }
    preview::print_tiers(&progress.tiers)?;
    output::line("")?;
    output::line("Left to do, or skipped:")?;
    output::table(
        progress.backlog.iter().map(preview::sized),
        &["interval", "state", "jobs", "size", "reason"],
    )
}

async fn report_when_planned(
    session: &Session,
    datasource: &str,
    response: &impl Serialize,
    done: &str,
) -> anyhow::Result<()> {
    let client = session.client()?;
    let request = ListCompactionsRequest { datasource: datasource.into(), ..Default::default() };
    // The change is stored by now, so a failure to see it planned is not the command's.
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
    let supervisor = output::waiting(planned).await.ok().flatten();
    for problem in supervisor.iter().flat_map(|supervisor| &supervisor.problems) {
        eprintln!("warning: {}", output::printable(problem));
    }
    if session.output == Format::Json {
        return output::json(response);
    }
    let state = supervisor.map_or(dolmen_compaction::PLANNING.into(), |supervisor| supervisor.state);
    output::line(&format!("{done} ({state}). `dolmen compaction jobs` lists its jobs."))
}
