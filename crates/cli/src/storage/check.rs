//! `dolmen storage check` and `dolmen storage usage`.

use std::time::Duration;

use anyhow::{bail, ensure};
use clap::Args;
use dolmen_model::Instant;
use dolmen_objects::Root;
use dolmen_paths::storage::{Census, Stray, Usage};
use dolmen_proto::{RecordCheckRequest, StorageFindings};
use indicatif::HumanBytes;
use serde::Serialize;
use serde_json::json;

use super::Target;
use super::survey::{Missing, Survey, written_before};
use crate::output::{self, Format, count};
use crate::{Session, when};

/// How many missing segments, and how many orphans, the cluster keeps the names of.
const FINDINGS_NAMED: usize = 100;

#[derive(Args)]
#[group(skip)]
pub struct Check {
    #[command(flatten)]
    target: Target,
    /// A younger file is never an orphan.
    #[arg(long, default_value = "1d", value_name = "DURATION", value_parser = when::duration)]
    min_age: Duration,
    /// Use what the last scan found, and do not list the storage.
    #[arg(long)]
    use_index: bool,
}

#[derive(Serialize)]
pub(super) struct Orphan {
    path: String,
    size: u64,
    modified: String,
}

impl Orphan {
    pub fn of(root: &Root, Stray { file, .. }: &Stray) -> Orphan {
        let modified = Instant::from_millis(file.modified_ms).to_string();
        Orphan { path: root.place.with_key(&file.key).to_string(), size: file.size, modified }
    }
}

#[derive(Serialize)]
struct Unreadable<'a> {
    id: &'a str,
    problem: &'a str,
}

#[derive(Serialize)]
struct Verdict<'a> {
    missing: Vec<Missing>,
    orphans: Vec<Orphan>,
    unreadable: Vec<Unreadable<'a>>,
    segments: u64,
    segments_elsewhere: u64,
    owned_files: u64,
    unsettled_files: usize,
    other_files: u64,
    revision: u64,
}

pub(super) fn size_of(strays: &[Stray]) -> HumanBytes {
    HumanBytes(strays.iter().map(|stray| stray.file.size).sum())
}

/// Fails while a loadSpec cannot be read.
pub(super) fn check_readable(census: &Census) -> anyhow::Result<()> {
    let Some((id, problem)) = census.unreadable.first_key_value() else { return Ok(()) };
    let segments = count(census.unreadable.len(), "segment");
    bail!(
        "the verdict on orphans is withheld, as any file could belong to {segments} whose loadSpec cannot be read, such as {id}: {problem}"
    )
}

/// Fails if there are segments, and none is in this storage.
pub(super) fn check_is_known(census: &Census, root: &Root) -> anyhow::Result<()> {
    ensure!(
        census.segments > 0 || census.segments_elsewhere == 0,
        "every segment is somewhere else than {}, so this is the wrong storage or the wrong cluster",
        root.place
    );
    Ok(())
}

fn section(heading: &str, items: &[impl Serialize]) -> anyhow::Result<()> {
    if items.is_empty() {
        return Ok(());
    }
    output::line(heading)?;
    output::table(items, &[])?;
    output::line("")
}

impl Verdict<'_> {
    fn findings(&self) -> StorageFindings {
        StorageFindings {
            checked_at: dolmen_druid::input::system_time().to_string(),
            segments: self.segments,
            missing_count: self.missing.len() as u64,
            missing: self.missing.iter().take(FINDINGS_NAMED).map(|it| it.id.clone()).collect(),
            orphan_count: self.orphans.len() as u64,
            orphan_bytes: self.orphans.iter().map(|it| it.size).sum(),
            orphans: self.orphans.iter().take(FINDINGS_NAMED).map(|it| it.path.clone()).collect(),
            unreadable_count: self.unreadable.len() as u64,
        }
    }

    fn print(&self) -> anyhow::Result<()> {
        section("Used segments whose files are missing:", &self.missing)?;
        section("Orphans:", &self.orphans)?;
        section("Segments whose loadSpec cannot be read:", &self.unreadable)?;
        output::line(&format!(
            "Checked {}, with {}.",
            count(self.segments, "segment"),
            count(self.owned_files, "file")
        ))?;
        let left_out = [
            (self.segments_elsewhere, "segment", "in other storage"),
            (
                self.unsettled_files as u64,
                "file",
                "with no row here, but too young, being worked on, or named like one in other storage",
            ),
            (self.other_files, "file", "unlike a segment's, such as task logs"),
        ];
        let mut left_out = left_out.into_iter().filter(|(number, ..)| *number > 0);
        left_out.try_for_each(|(number, noun, why)| {
            output::line(&format!("Not judged: {} {why}.", count(number, noun)))
        })
    }
}

impl Check {
    pub async fn verdict(self, session: &Session, record: bool) -> anyhow::Result<()> {
        let (root, before) = (self.target.open()?, written_before(self.min_age));
        let mut survey = Survey::take(session.client()?, &root, self.use_index).await?;
        let (missing, (orphans, unsettled)) = (survey.missing().await?, survey.orphans(before));
        let census = &survey.census;
        let verdict = Verdict {
            missing,
            orphans: orphans.iter().map(|stray| Orphan::of(&root, stray)).collect(),
            unreadable: census.unreadable.iter().map(|(id, problem)| Unreadable { id, problem }).collect(),
            segments: census.segments,
            segments_elsewhere: census.segments_elsewhere,
            owned_files: census.owned_files,
            unsettled_files: unsettled.len(),
            other_files: census.other_files,
            revision: survey.revision,
        };
        match session.output {
            Format::Json => output::json(&verdict)?,
            Format::Table => verdict.print()?,
        }
        if record && check_is_known(census, &root).is_ok() {
            let (url, findings) = (root.place.to_string(), Some(verdict.findings()));
            session.client()?.write(RecordCheckRequest { url, findings, request_id: None }).await?;
        }
        check_readable(census)?;
        check_is_known(census, &root)?;
        ensure!(
            verdict.missing.is_empty() && orphans.is_empty(),
            "found {} without files, and {} of {}",
            count(verdict.missing.len(), "used segment"),
            count(orphans.len(), "orphan"),
            size_of(&orphans)
        );
        Ok(())
    }

    pub async fn usage(self, session: &Session) -> anyhow::Result<()> {
        let (root, before) = (self.target.open()?, written_before(self.min_age));
        let mut survey = Survey::take(session.client()?, &root, self.use_index).await?;
        let (orphans, unsettled) = survey.orphans(before);
        let usage = survey.census.usage(&orphans, &unsettled);
        let for_people = |it: Usage| {
            let [used, unused, orphaned, unsettled] =
                [it.used_bytes, it.unused_bytes, it.orphaned_bytes, it.unsettled_bytes]
                    .map(|bytes| HumanBytes(bytes).to_string());
            json!({"datasource": it.datasource, "used": used, "unused": unused, "orphaned": orphaned, "unsettled": unsettled})
        };
        match session.output {
            Format::Json => output::json(&usage)?,
            Format::Table => output::table(usage.into_iter().map(for_people), &[])?,
        }
        check_readable(&survey.census)?;
        check_is_known(&survey.census, &root)
    }
}
