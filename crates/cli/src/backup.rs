//! `dolmen backup`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand};
use dolmen_backup::control::{FAILING, RUNNING};
use dolmen_backup::{Archive, Key, Progress};
use dolmen_model::Instant;
use dolmen_proto::{
    BackupStatus, CreateBackupRequest, GetClusterStatusRequest, StartBackupRequest, StopBackupRequest,
    StopBackupResponse,
};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use serde_json::json;

use crate::consent::Consent;
use crate::output::{self, Format, count, waiting};
use crate::{Session, Verb, files};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Subcommand)]
pub enum Backup {
    /// Back up continuously, in place of any earlier backup.
    Start {
        /// file:///PATH, s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH. Every node must reach it, with
        /// credentials from its environment.
        #[arg(value_parser = url)]
        url: String,
        /// Return only when all that was written before can be restored.
        #[arg(long)]
        wait: bool,
        /// Any instant this far back can be restored [default: 14d].
        #[arg(long, value_name = "DURATION", value_parser = crate::when::seconds)]
        retention: Option<u32>,
        /// The longest time between bases [default: 6h].
        #[arg(long, value_name = "DURATION", value_parser = crate::when::seconds)]
        base_every: Option<u32>,
        /// Have the leader make a trial restore this often [default: never].
        #[arg(long, value_name = "DURATION", value_parser = crate::when::seconds)]
        verify_every: Option<u32>,
    },
    /// Stop backing up. The archive stays.
    Stop(Consent),
    /// Write one base now, and wait for it.
    Create {
        /// Where [default: the place of the continuous backup].
        #[arg(value_parser = url)]
        url: Option<String>,
        /// Send every piece, even those that the archive has. That mends damaged ones.
        #[arg(long)]
        full: bool,
    },
    /// Show which revisions and times an archive can restore. With a URL, this needs no cluster.
    List(Place),
    /// Read every file of an archive, and restore it for a trial. With a URL, this needs no cluster.
    Verify {
        #[command(flatten)]
        place: Place,
        /// A directory with room for the trial [default: the system's temporary one].
        #[arg(long, value_name = "DIR")]
        scratch: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct Place {
    /// The archive [default: that of the continuous backup].
    #[arg(value_parser = url)]
    url: Option<String>,
    #[command(flatten)]
    key: KeyFile,
}

/// The key that backups are encrypted with.
#[derive(Args)]
pub struct KeyFile {
    /// A file with the key of encrypted backups, of at least 32 random characters. Keep a copy outside the cluster.
    #[arg(long, env = "DOLMEN_BACKUP_KEY_FILE", value_name = "FILE")]
    pub backup_key_file: Option<PathBuf>,
}

impl KeyFile {
    pub fn read(&self) -> anyhow::Result<Option<Key>> {
        self.backup_key_file.as_deref().map(|path| Ok(Key::new(&files::text(path)?)?)).transpose()
    }
}

/// Reads a URL, or a path of this machine.
pub fn url(text: &str) -> anyhow::Result<String> {
    if text.contains(":/") {
        return Ok(text.into());
    }
    let url = url::Url::from_file_path(std::path::absolute(Path::new(text))?);
    Ok(url.ok().context("expected a URL or a path")?.into())
}

impl Verb for Backup {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Backup::Start { url, wait, retention, base_every, verify_every } => {
                let [retention_seconds, base_every_seconds, verify_every_seconds] =
                    [retention, base_every, verify_every].map(Option::unwrap_or_default);
                start(
                    session,
                    StartBackupRequest { url, retention_seconds, base_every_seconds, verify_every_seconds },
                    wait,
                )
                .await
            }
            Backup::Stop(consent) => {
                let object = |it: &StopBackupResponse| match &it.url {
                    Some(url) => format!("the backup. The archive at {url} stays"),
                    None => "nothing, as there is no backup".into(),
                };
                consent.remove(session, StopBackupRequest::default(), ["stop", "Stopped"], object).await
            }
            Backup::Create { url, full } => {
                let request = CreateBackupRequest { url: url.unwrap_or_default(), full };
                let base = waiting(session.client()?.repeat(request)).await?;
                let (bytes, sent) = (HumanBytes(base.bytes), HumanBytes(base.sent_bytes));
                session.conclude(
                    &base,
                    &format!(
                        "Revision {} is at {}: {bytes}, of which {sent} were new.",
                        base.revision, base.url
                    ),
                )
            }
            Backup::List(place) => list(session, &place.open(session).await?).await,
            Backup::Verify { place, scratch } => {
                verify(session, &place.open(session).await?, &scratch.unwrap_or_else(std::env::temp_dir))
                    .await
            }
        }
    }
}

impl Place {
    async fn open(self, session: &Session) -> anyhow::Result<Archive> {
        let url = match self.url {
            Some(url) => url,
            None => status(session).await.context("without a URL, the cluster is asked for it")?.url,
        };
        ensure!(!url.is_empty(), "no backup is running, so a URL is required");
        Ok(Archive::open(&url, self.key.read()?.as_ref()).await?)
    }
}

async fn status(session: &Session) -> anyhow::Result<BackupStatus> {
    Ok(session.read(GetClusterStatusRequest::default()).await?.backup.unwrap_or_default())
}

async fn start(session: &Session, request: StartBackupRequest, waits: bool) -> anyhow::Result<()> {
    let started = session.client()?.repeat(request.clone()).await?;
    loop {
        let status = status(session).await?;
        let is_restorable = status.state == RUNNING && status.restorable_revision >= started.revision;
        if !waits || is_restorable {
            return session.conclude(&status, &describe(&status).join(" "));
        } else if status.url != request.url {
            bail!("the backup has been stopped, or started at another place");
        } else if status.state == FAILING {
            bail!(
                "the backup has started, and will keep trying, but it fails: {}",
                status.problems.join("; ")
            );
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Returns a few sentences about a backup.
pub fn describe(status: &BackupStatus) -> Vec<String> {
    let BackupStatus { state, url, restorable_revision: revision, .. } = status;
    let mut lines = vec![match state.as_str() {
        "none" => "There is no backup. `dolmen backup start URL` begins one.".into(),
        "suspended" => format!(
            "There is no backup. The restore suspended the one to {url}. `dolmen backup start URL` begins one in another place."
        ),
        _ => format!(
            "The backup to {url} is {state}, and {}.",
            if status.encrypted { "encrypted" } else { "not encrypted" }
        ),
    }];
    lines.extend(
        status.lag_seconds.map(|lag| format!("It reaches revision {revision}, and is {lag:.1} s behind.")),
    );
    let retention = crate::when::describe_seconds(status.retention_seconds);
    lines.extend(status.lag_seconds.map(|_| format!("It is kept for {retention}.")));
    lines.extend(status.last_verified.iter().map(|time| format!("A trial restore passed at {time}.")));
    lines.extend(status.problems.iter().cloned());
    lines
}

async fn list(session: &Session, archive: &Archive) -> anyhow::Result<()> {
    let time = |time_ms| Instant::from_millis(time_ms).to_string();
    let mut spans = Vec::new();
    for (number, span) in archive.spans().await?.into_iter().enumerate() {
        let mut bases = Vec::new();
        for &base in &span.bases {
            bases.push(json!({"revision": base.revision, "taken": time(base.taken_ms), "bytes": archive.bytes_of(base).await.ok()}));
        }
        spans.push(json!({
            "first_revision": span.bases[0].revision,
            "last_revision": span.last,
            "from": time(span.bases[0].committed_ms),
            "until": time(span.until_ms),
            "after_gap": number > 0,
            "bases": bases,
        }));
    }
    if session.output == Format::Json {
        return output::json(&spans);
    }
    let encrypted = if archive.is_encrypted() { "encrypted" } else { "not encrypted" };
    output::line(&format!(
        "This is the backup of cluster {}, {encrypted}. It can restore:",
        archive.cluster()
    ))?;
    output::table(&spans, &["first_revision", "last_revision", "from", "until", "after_gap"])?;
    output::line("Its bases:")?;
    output::table(spans.iter().filter_map(|span| span["bases"].as_array()).flatten(), &[])
}

async fn verify(session: &Session, archive: &Archive, scratch: &Path) -> anyhow::Result<()> {
    let directory = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir_in(scratch)?;
    let progress = Progress::default();
    let verified = with_bar(&progress, dolmen_backup::verify(archive, directory.path(), &progress)).await?;
    let (revision, time) = (verified.origin.revision, Instant::from_millis(verified.origin.time_ms));
    session.conclude(
        &json!({"files": verified.objects, "revision": revision, "time": time.to_string()}),
        &format!(
            "The archive is sound: {} read, and revision {revision}, of {time}, restored.",
            count(verified.objects, "file")
        ),
    )
}

/// Draws progress on a terminal while work goes on.
pub async fn with_bar<T>(progress: &Progress, work: impl Future<Output = T>) -> T {
    let style =
        ProgressStyle::with_template("{wide_bar} {pos} of {len} files").expect("the template is valid");
    let bar = ProgressBar::new(0).with_style(style);
    let mut work = std::pin::pin!(work);
    loop {
        if let Ok(result) = tokio::time::timeout(POLL_INTERVAL, &mut work).await {
            bar.finish_and_clear();
            return result;
        }
        let (done, total) = progress.get();
        bar.set_length(total);
        bar.set_position(done);
    }
}
