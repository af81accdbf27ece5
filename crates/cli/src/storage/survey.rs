//! Reads the rows and the files in an order that a running Druid cannot fool.
//!
//! A task writes files, then rows, and then lets go of its lock. A kill takes its lock, deletes rows, and then files.
//! So the segments are read first, the claims before and after the listing, and last all that has changed meanwhile.
//! No read is ever local, since a stale row would make a file look orphaned.

use std::time::Duration;

use anyhow::{Context, bail};
use dolmen_client::Client;
use dolmen_model::{Instant, Place};
use dolmen_objects::{File, Root};
use dolmen_paths::storage::{self, Census, Claims, Stray};
use dolmen_proto::{
    ListScansRequest, ListSegmentClaimsRequest, ListSegmentFilesRequest, SegmentFile, WalkPathsRequest,
};
use futures::TryStreamExt;
use serde::Serialize;

/// A used segment without its files.
#[derive(Serialize)]
pub struct Missing {
    pub id: String,
    datasource: String,
    path: String,
}

impl Missing {
    pub fn find(census: &Census, segment: &SegmentFile) -> Option<Missing> {
        let path = census.misses(segment)?.to_string();
        Some(Missing { id: segment.id.clone(), datasource: segment.datasource.clone(), path })
    }
}

pub(super) struct Survey<'a> {
    client: Client,
    pub root: &'a Root,
    pub census: Census<'a>,
    claims: Claims,
    /// The revision up to which changes are known.
    pub revision: u64,
}

impl<'a> Survey<'a> {
    /// Lists the storage itself, or else its index.
    pub async fn take(client: Client, root: &'a Root, uses_index: bool) -> anyhow::Result<Survey<'a>> {
        let indexed_revision = if uses_index { Some(last_scan(&client, &root.place).await?) } else { None };
        root.check_exists().await.or_else(|error| if uses_index { Ok(()) } else { Err(error) })?;
        let mut census = Census::new(root);
        let revision =
            each_segment(&client, Default::default(), |segment| census.add_segment(segment)).await?;
        let mut survey = Survey {
            client,
            root,
            census,
            claims: Claims::default(),
            revision: indexed_revision.unwrap_or(revision),
        };
        survey.read_claims().await?;
        if uses_index {
            survey.read_index().await?;
        } else {
            list_into(&mut survey.census, root).await?;
        }
        let advice = if uses_index {
            "cannot tell what has changed since the scan; scan again"
        } else {
            "cannot tell what has changed during the listing"
        };
        survey.catch_up().await.context(advice)?;
        Ok(survey)
    }

    async fn read_index(&mut self) -> anyhow::Result<()> {
        let request = WalkPathsRequest {
            store: dolmen_paths::INDEX.into(),
            path: self.root.place.to_string(),
            files_only: true,
            ..Default::default()
        };
        let mut entries = self.client.list(request);
        while let Some(entry) = entries.try_next().await? {
            let key = Place::parse(&entry.path)?.key().into();
            self.census.add_file(File {
                key,
                size: entry.length,
                modified_ms: entry.modified_ms,
                etag: entry.etag,
            });
        }
        Ok(())
    }

    async fn read_claims(&mut self) -> anyhow::Result<()> {
        let claims = self.client.collect(ListSegmentClaimsRequest::default()).await?;
        claims.into_iter().for_each(|claim| self.claims.add(claim));
        Ok(())
    }

    /// Spares what has been claimed or changed since the last call.
    pub async fn catch_up(&mut self) -> anyhow::Result<()> {
        self.read_claims().await?;
        let request = ListSegmentFilesRequest { changed_after: Some(self.revision), ..Default::default() };
        self.revision = each_segment(&self.client, request, |segment| self.census.spare(segment)).await?;
        Ok(())
    }

    /// Spares what an undo could bring back.
    pub async fn spare_revivable(&mut self) -> anyhow::Result<()> {
        let request = ListSegmentFilesRequest { revivable: true, ..Default::default() };
        each_segment(&self.client, request, |segment| self.census.spare(segment)).await.map(drop)
    }

    pub fn is_orphan(&self, file: &File, written_before: Instant) -> bool {
        file.modified_ms <= written_before.millis()
            && !self.census.is_spared(&file.key)
            && !self.claims.cover(&file.key)
    }

    /// Returns the orphans, and the other strays. While any loadSpec cannot be read, there are no orphans.
    pub fn orphans(&mut self, written_before: Instant) -> (Vec<Stray>, Vec<Stray>) {
        let (strays, is_sure) = (self.census.take_strays(), self.census.unreadable.is_empty());
        strays.into_iter().partition(|stray| is_sure && self.is_orphan(&stray.file, written_before))
    }

    /// Reads the segments again, if any may be missing, for those that are still used.
    pub async fn missing(&self) -> anyhow::Result<Vec<Missing>> {
        let mut missing = Vec::new();
        if self.census.may_miss_any() {
            each_segment(&self.client, Default::default(), |segment| {
                missing.extend(Missing::find(&self.census, segment))
            })
            .await?;
        }
        Ok(missing)
    }
}

/// Returns the latest time at which a file of an age was written. With no age, a clock that is ahead does not matter.
pub(super) fn written_before(age: Duration) -> Instant {
    let age_ms = age.as_millis().try_into().unwrap_or(i64::MAX);
    if age.is_zero() {
        Instant::MAX
    } else {
        Instant::from_millis(dolmen_druid::input::system_time().millis().saturating_sub(age_ms))
    }
}

pub(super) async fn list_into(census: &mut Census<'_>, root: &Root) -> anyhow::Result<()> {
    let (mut files, bar) = (storage::list(root), super::counter("Listed"));
    while let Some(file) = files
        .try_next()
        .await
        .with_context(|| format!("there is no verdict, as {} could not be listed to its end", root.place))?
    {
        census.add_file(file);
        bar.inc(1);
    }
    Ok(())
}

/// Returns the revision that was read.
async fn each_segment(
    client: &Client,
    request: ListSegmentFilesRequest,
    mut visit: impl FnMut(&SegmentFile),
) -> anyhow::Result<u64> {
    let (mut pages, mut revision) = (client.stream(request), 0);
    while let Some(page) = pages.try_next().await? {
        page.files.iter().for_each(&mut visit);
        revision = page.revision;
    }
    Ok(revision)
}

/// Returns the revision at which the latest whole scan of a place began.
async fn last_scan(client: &Client, place: &Place) -> anyhow::Result<u64> {
    let mut scans = client.collect(ListScansRequest::default()).await?;
    // A root is stored without its slash.
    scans.retain(|scan| {
        !scan.indexed_at.is_empty()
            && Place::parse(&format!("{}/", scan.url)).is_ok_and(|it| place.is_within(&it))
    });
    let Some(scan) = scans.into_iter().max_by_key(|scan| scan.indexed_revision) else {
        bail!("no scan of {place} has finished; run `dolmen storage scan` first")
    };
    eprintln!("The index is from {}. Segments that have changed since are not judged.", scan.indexed_at);
    Ok(scan.indexed_revision)
}
