//! `dolmen storage`.

mod check;
mod orphans;
pub mod revived;
mod scan;
mod survey;

use std::time::Duration;

use clap::{Args, Subcommand};
use dolmen_objects::Root;
use dolmen_proto::ListScansRequest;
use indicatif::{ProgressBar, ProgressStyle};

pub use self::survey::Missing;
use crate::{Session, Verb};

#[derive(Args)]
pub struct Target {
    /// Deep storage: a directory, s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH.
    ///
    /// A URL may end in ?endpoint=URL&region=NAME. Credentials come from the environment.
    #[arg(value_parser = absolute)]
    url: String,
}

#[derive(Subcommand)]
pub enum Storage {
    /// Fill the index of paths from deep storage. A scan that was interrupted goes on where it was.
    Scan(scan::Scan),
    /// List the storages that have been scanned, and their schedules.
    Scans,
    /// Name used segments whose files are missing, and files that no segment has. It exits with 1 if there are any.
    Check {
        #[command(flatten)]
        check: check::Check,
        /// Keep the findings in the cluster, for the console to show.
        #[arg(long)]
        record: bool,
    },
    /// Show the bytes of each datasource: used, unused and orphaned.
    Usage(check::Check),
    /// Delete files that no segment has or could have again.
    DeleteOrphans(orphans::DeleteOrphans),
}

impl Verb for Storage {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Storage::Scan(scan) => scan.run(session).await,
            Storage::Scans => {
                session
                    .list(
                        ListScansRequest::default(),
                        &["url", "indexed_at", "started_at", "every_seconds", "problem"],
                    )
                    .await
            }
            Storage::Check { check, record } => check.verdict(session, record).await,
            Storage::Usage(check) => check.usage(session).await,
            Storage::DeleteOrphans(delete) => delete.run(session).await,
        }
    }
}

/// Reads a URL, or a path of this machine.
pub fn absolute(text: &str) -> anyhow::Result<String> {
    if text.contains(":/") && !text.starts_with(['/', '.']) {
        return Ok(text.into());
    }
    let path = std::path::absolute(text)?;
    let path =
        if path.components().any(|part| part.as_os_str() == "..") { path.canonicalize()? } else { path };
    path.into_os_string().into_string().map_err(|_| anyhow::anyhow!("the path is not UTF-8"))
}

impl Target {
    fn open(&self) -> anyhow::Result<Root> {
        Ok(Root::open(&self.url)?)
    }
}

/// Returns a count of files that is drawn on a terminal, until it is dropped.
fn counter(verb: &'static str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {msg} {human_pos} files").expect("the template is valid");
    let bar = ProgressBar::no_length()
        .with_style(style)
        .with_message(verb)
        .with_finish(indicatif::ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}
