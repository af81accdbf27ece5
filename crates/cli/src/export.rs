//! `dolmen export`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use dolmen_proto::ExportTablesRequest;
use futures::TryStreamExt;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use serde_json::json;

use crate::Session;

#[derive(Args)]
#[command(after_help = "To load it: psql --set ON_ERROR_STOP=1 --file FILE DATABASE")]
pub struct Export {
    /// The file to write. It appears only when it is whole [default: standard output].
    file: Option<PathBuf>,
    /// Replace the file if it exists.
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    session: Session,
}

impl Export {
    pub async fn run(self) -> anyhow::Result<()> {
        let Some(path) = self.file.as_ref().filter(|path| *path != Path::new("-")) else {
            return self.write(&mut io::stdout()).await.map(drop);
        };
        let shown = path.display();
        ensure!(self.overwrite || !path.exists(), "{shown} exists; pass --overwrite to replace it");
        let directory = std::path::absolute(path)?.with_file_name("");
        let mut file =
            tempfile::NamedTempFile::new_in(directory).with_context(|| format!("cannot write {shown}"))?;
        let (revision, bytes) = self.write(&mut file).await?;
        file.as_file().sync_all()?;
        file.persist(path).map_err(io::Error::from).with_context(|| format!("cannot write {shown}"))?;
        let sentence = format!("Wrote revision {revision} to {shown}: {}.", HumanBytes(bytes));
        self.session.conclude(&json!({"revision": revision, "bytes": bytes}), &sentence)
    }

    /// Returns the revision that was written, and its size.
    async fn write(&self, out: &mut impl Write) -> anyhow::Result<(u64, u64)> {
        let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template("{bytes}")?);
        let mut parts =
            self.session.client()?.stream(self.session.with_consistency(ExportTablesRequest::default()));
        let mut revision = 0;
        while let Some(part) = parts.try_next().await? {
            out.write_all(&part.script)?;
            bar.inc(part.script.len() as u64);
            revision = part.revision;
        }
        bar.finish_and_clear();
        Ok((revision, bar.position()))
    }
}
