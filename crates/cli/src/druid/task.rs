//! `dolmen task` and `dolmen lock`.

use std::path::PathBuf;

use clap::{ArgGroup, Subcommand};
use dolmen_proto::*;
use futures::TryStreamExt;
use serde_json::json;

use super::{Datasource, Limit};
use crate::consent::{Consent, DELETE};
use crate::output::{self, Format};
use crate::session::Reason;
use crate::{Session, Verb, files};

#[derive(Subcommand)]
pub enum Task {
    /// List active tasks, oldest first.
    List {
        #[command(flatten)]
        datasource: Datasource,
        /// List finished tasks instead, newest first.
        #[arg(long)]
        finished: bool,
        /// Only those stored at or after this time.
        #[arg(long, value_name = "TIME", value_parser = crate::when::time_field)]
        since: Option<String>,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show one task.
    Get {
        /// Its id.
        id: String,
    },
    /// Store a task's row. This does not run the task.
    Insert {
        /// Druid's Task JSON, with an id.
        file: PathBuf,
        /// Druid's TaskStatus JSON [default: RUNNING].
        #[arg(long, value_name = "FILE")]
        status: Option<PathBuf>,
        #[command(flatten)]
        reason: Reason,
    },
    /// Change a task's status, its payload or both. A finished task's status is final.
    #[command(group(ArgGroup::new("what").required(true).multiple(true)))]
    Update {
        /// Its id.
        id: String,
        /// Druid's TaskStatus JSON.
        #[arg(long, value_name = "FILE", group = "what")]
        status: Option<PathBuf>,
        /// Druid's Task JSON.
        #[arg(long, value_name = "FILE", group = "what")]
        payload: Option<PathBuf>,
    },
    /// List the actions that Druid 28 and earlier record for tasks.
    Logs {
        /// Only this task's.
        task: Option<String>,
    },
    /// Record an action of a task.
    AddLog {
        /// The task's id.
        task: String,
        /// Druid's TaskAction JSON.
        file: PathBuf,
    },
}

impl Verb for Task {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        let request_id = None;
        match self {
            Task::List { datasource, finished, since, limit } => {
                let request = ListTasksRequest {
                    datasource: datasource.name(),
                    finished,
                    created_since: since.unwrap_or_default(),
                    omit_payloads: session.output == Format::Table,
                    limit: limit.count(),
                    ..Default::default()
                };
                if session.output == Format::Json {
                    return session.list(request, &[]).await;
                }
                let line = |task: dolmen_proto::Task| {
                    let mut fields = json!(task);
                    fields["status"] = fields["status"].get("status").cloned().unwrap_or_default();
                    fields
                };
                let columns = ["id", "datasource", "type", "status", "created_date"];
                output::list(session.output, session.stream(request)?.map_ok(line), &columns).await
            }
            Task::Get { id } => {
                session.show(&session.read(GetTaskRequest { id, ..Default::default() }).await?.task)
            }
            Task::Insert { file, status, reason } => {
                let (payload, status) = (files::json(&file)?, files::optional_json(status)?);
                let request = InsertTaskRequest { payload, status, audit: reason.info(), request_id };
                session.write(request, |it| format!("Stored task {}.", it.id)).await
            }
            Task::Update { id, status, payload } => {
                let (status, payload) = (files::optional_json(status)?, files::optional_json(payload)?);
                session
                    .write(UpdateTaskRequest { id, status, payload, request_id }, |_| {
                        "The task is changed.".into()
                    })
                    .await
            }
            Task::Logs { task } => {
                session
                    .list(
                        ListTaskLogsRequest { task_id: task.unwrap_or_default(), ..Default::default() },
                        &[],
                    )
                    .await
            }
            Task::AddLog { task, file } => {
                let request = AddTaskLogRequest { task_id: task, payload: files::json(&file)?, request_id };
                session.write(request, |_| "The action is recorded.".into()).await
            }
        }
    }
}

#[derive(Subcommand)]
pub enum Lock {
    /// List locks.
    List {
        /// Only this task's.
        task: Option<String>,
    },
    /// Add a lock.
    Add {
        /// The task's id.
        task: String,
        /// Druid's TaskLock JSON.
        file: PathBuf,
        /// The id of a lock to remove in the same transaction.
        #[arg(long, value_name = "ID")]
        replaces: Option<i64>,
    },
    /// Delete a lock. A running Overlord keeps it in memory until it loses leadership.
    Delete {
        /// The lock's id.
        id: i64,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Verb for Lock {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        let request_id = None;
        match self {
            Lock::List { task } => {
                session
                    .list(
                        ListTaskLocksRequest { task_id: task.unwrap_or_default(), ..Default::default() },
                        &[],
                    )
                    .await
            }
            Lock::Add { task, file, replaces } => {
                let request =
                    AddTaskLockRequest { task_id: task, payload: files::json(&file)?, replaces, request_id };
                session.write(request, |it| format!("Added lock {}.", it.id)).await
            }
            Lock::Delete { id, consent } => {
                consent
                    .remove(session, DeleteTaskLockRequest { id, request_id }, DELETE, |_| {
                        format!("lock {id}")
                    })
                    .await
            }
        }
    }
}
