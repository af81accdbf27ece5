//! `dolmen offsets`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use dolmen_proto::*;

use crate::consent::{Consent, DELETE};
use crate::session::Reason;
use crate::{Session, Verb, files};

#[derive(Subcommand)]
pub enum Offsets {
    /// List stored offsets.
    List {
        /// Only this supervisor's.
        supervisor: Option<String>,
    },
    /// Move offsets on, if they stand where expected.
    Swap {
        /// The supervisor's id, which is usually its datasource's name.
        supervisor: String,
        /// A file with where they must stand, as Druid's DataSourceMetadata JSON.
        start: PathBuf,
        /// A file with where to move them.
        end: PathBuf,
    },
    /// Replace offsets, whatever they are. Rows can be skipped or ingested twice as a result.
    Reset {
        /// The supervisor's id.
        supervisor: String,
        /// Druid's DataSourceMetadata JSON.
        file: PathBuf,
        #[command(flatten)]
        reason: Reason,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete offsets.
    Delete {
        /// The supervisor's id.
        supervisor: String,
        #[command(flatten)]
        reason: Reason,
        #[command(flatten)]
        consent: Consent,
    },
}

/// Offsets to swap together with a publish.
#[derive(Args)]
pub struct Swap {
    /// Publish only if the stored offsets match this DataSourceMetadata JSON.
    #[arg(long, value_name = "FILE", requires = "end_offsets")]
    start_offsets: Option<PathBuf>,
    /// The offsets to store with the segments.
    #[arg(long, value_name = "FILE", requires = "start_offsets")]
    end_offsets: Option<PathBuf>,
    /// Whose offsets they are [default: the datasource's name].
    #[arg(long, value_name = "ID", requires = "start_offsets")]
    supervisor: Option<String>,
}

impl Swap {
    pub fn read(self) -> anyhow::Result<Option<OffsetsSwap>> {
        let Some((start, end)) = self.start_offsets.zip(self.end_offsets) else { return Ok(None) };
        let supervisor_id = self.supervisor.unwrap_or_default();
        Ok(Some(OffsetsSwap { supervisor_id, start: files::json(&start)?, end: files::json(&end)? }))
    }
}

impl Verb for Offsets {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        let request_id = None;
        match self {
            Offsets::List { supervisor } => {
                let request = ListOffsetsRequest {
                    supervisor_id: supervisor.unwrap_or_default(),
                    ..Default::default()
                };
                session.list(request, &["supervisor_id", "payload"]).await
            }
            Offsets::Swap { supervisor, start, end } => {
                let swap =
                    Swap { start_offsets: Some(start), end_offsets: Some(end), supervisor: Some(supervisor) };
                session
                    .write(SwapOffsetsRequest { offsets: swap.read()?, request_id }, |_| {
                        "The offsets have moved.".into()
                    })
                    .await
            }
            Offsets::Reset { supervisor, file, reason, consent } => {
                let object = format!("the offsets of {supervisor}");
                let payload = files::json(&file)?;
                let request = ResetOffsetsRequest {
                    supervisor_id: supervisor,
                    payload,
                    audit: reason.info(),
                    request_id,
                };
                consent.remove(session, request, ["replace", "Replaced"], |_| object.clone()).await
            }
            Offsets::Delete { supervisor, reason, consent } => {
                let object = format!("the offsets of {supervisor}");
                let request =
                    DeleteOffsetsRequest { supervisor_id: supervisor, audit: reason.info(), request_id };
                consent.remove(session, request, DELETE, |_| object.clone()).await
            }
        }
    }
}
