//! `dolmen supervisor`.

use std::path::PathBuf;

use clap::Subcommand;
use dolmen_proto::*;

use super::Limit;
use crate::consent::{Consent, TERMINATE};
use crate::session::Reason;
use crate::{Session, Verb, files};

#[derive(Subcommand)]
pub enum Supervisor {
    /// List the current version of each supervisor.
    List {
        /// List terminated ones too.
        #[arg(long)]
        all: bool,
    },
    /// Store a new version of a spec. An Overlord reads it when it next becomes leader.
    Put {
        /// The supervisor's id.
        id: String,
        /// Druid's SupervisorSpec JSON.
        file: PathBuf,
        #[command(flatten)]
        reason: Reason,
    },
    /// Store a tombstone.
    Terminate {
        /// The supervisor's id.
        id: String,
        #[command(flatten)]
        reason: Reason,
        #[command(flatten)]
        consent: Consent,
    },
    /// List every version of one supervisor, newest first.
    History {
        /// The supervisor's id.
        id: String,
        #[command(flatten)]
        limit: Limit,
    },
}

const COLUMNS: &[&str] = &["id", "version", "terminated", "payload"];

impl Verb for Supervisor {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        let request_id = None;
        match self {
            Supervisor::List { all } => {
                session
                    .list(ListSupervisorsRequest { include_terminated: all, ..Default::default() }, COLUMNS)
                    .await
            }
            Supervisor::Put { id, file, reason } => {
                let request = PutSupervisorRequest {
                    id,
                    payload: files::json(&file)?,
                    audit: reason.info(),
                    request_id,
                };
                session.write(request, |_| "The spec is stored.".into()).await
            }
            Supervisor::Terminate { id, reason, consent } => {
                let object = format!("supervisor {id}");
                let request = TerminateSupervisorRequest { id, audit: reason.info(), request_id };
                consent.remove(session, request, TERMINATE, |_| object.clone()).await
            }
            Supervisor::History { id, limit } => {
                session
                    .list(
                        ListSupervisorHistoryRequest { id, limit: limit.count(), ..Default::default() },
                        COLUMNS,
                    )
                    .await
            }
        }
    }
}
