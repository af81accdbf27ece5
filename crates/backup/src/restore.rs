//! Rebuilds the state at one point of an archive. It only ever reads the archive.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use dolmen_model::Instant;
use dolmen_raft::{DataDirectory, Origin, blocking};
use dolmen_store::replay::{Replay, time_of};
use futures::{StreamExt, stream};

use crate::layout::{self, BaseName, LOG, RunName};
use crate::{Archive, Error, Result, base};

const RUNS_IN_FLIGHT: usize = 16;

/// Which state to restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    /// The newest.
    Latest,
    /// The one after this revision.
    Revision(u64),
    /// The one after the last commit at or before this time.
    Time(i64),
}

/// How many objects have been read, of how many. Clones share it.
#[derive(Clone, Default)]
pub struct Progress(Arc<(AtomicU64, AtomicU64)>);

impl Progress {
    /// Returns both numbers.
    pub fn get(&self) -> (u64, u64) {
        (self.0.0.load(Ordering::Relaxed), self.0.1.load(Ordering::Relaxed))
    }

    pub(crate) fn advance(&self) {
        self.0.0.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn expect(&self, more: usize) {
        self.0.1.fetch_add(more as u64, Ordering::Relaxed);
    }
}

/// The objects that lead to a point.
pub(crate) struct Route {
    pub base: BaseName,
    pub runs: Vec<RunName>,
    point: Point,
}

/// Makes an empty data directory a seed that holds the state at a point. It starts from the newest base that
/// will do, or else from the one whose revision is given.
pub async fn restore(
    archive: &Archive,
    point: Point,
    from_base: Option<u64>,
    directory: &DataDirectory,
    progress: &Progress,
) -> Result<Origin> {
    let route = Route::find(archive, point, from_base).await?;
    let draft = directory.draft_state()?;
    let origin = route.follow(archive, &draft, progress).await?;
    directory.plant(&draft.join("state"), &origin)?;
    Ok(origin)
}

impl Route {
    pub async fn find(archive: &Archive, point: Point, from_base: Option<u64>) -> Result<Route> {
        // Read first, so that a live cluster has written all that it promises by the time of the listing.
        let head = archive.head().await;
        let mut bases = archive.bases().await?;
        let Some(&oldest) = bases.first() else {
            return Err(Error::Missing(format!("every base, in {}/,", layout::BASES)));
        };
        bases.retain(|base| match point {
            _ if from_base.is_some_and(|revision| revision != base.revision) => false,
            Point::Latest => true,
            Point::Revision(revision) => base.revision <= revision,
            Point::Time(time_ms) => base.committed_ms <= time_ms,
        });
        let base = bases.pop().ok_or_else(|| {
            let (revision, time) = (oldest.revision, Instant::from_millis(oldest.committed_ms));
            Error::Refused(match from_base {
                Some(asked) => {
                    format!("no base at revision {asked} leads there; `dolmen backup list` shows them")
                }
                None => format!("the archive reaches back only to revision {revision}, of {time}"),
            })
        })?;
        let all = archive.runs_from(base.revision).await?;
        let span = layout::spans(&[base], &all, head.as_ref().ok()).remove(0);
        let last = span.last;
        let reach = format!("revision {last}, of {}", Instant::from_millis(span.until_ms));
        // Only the head tells the end of the log from a run that was lost.
        let promised = head.map(|head| head.revision);
        let promised =
            promised.map_err(|error| Error::Refused(format!("{error}; --to {last} restores what is left")));
        match point {
            Point::Revision(revision) if revision <= last => {}
            Point::Time(time_ms) if time_ms <= span.until_ms => {}
            _ if last < promised? => {
                return Err(Error::Refused(format!(
                    "the archive is incomplete: {LOG}/ lacks what follows {reach}, after an outage or because \
                     files were lost; --to {last} restores that far, and `dolmen backup list` shows the rest"
                )));
            }
            Point::Latest => {}
            _ => {
                return Err(Error::Refused(format!(
                    "the archive ends at {reach}; leave out --to to restore that"
                )));
            }
        }
        Ok(Route { base, runs: layout::chain(&all, base.revision), point })
    }

    /// Builds the state as `state`, in an empty directory.
    pub async fn follow(&self, archive: &Archive, directory: &Path, progress: &Progress) -> Result<Origin> {
        let manifest = archive.manifest(self.base).await?;
        progress.expect(manifest.pieces().count() + self.runs.len());
        let checkpoint = directory.join("checkpoint");
        base::fetch(archive, &manifest, &checkpoint, progress).await?;
        let replay = blocking::run(|| Replay::start(&checkpoint, &directory.join("state")))?;
        check_hash(&replay, Some(manifest.state_hash), &self.base.to_string())?;

        let mut runs = stream::iter(self.runs.clone())
            .map(|name| async move { (name, archive.run(name).await) })
            .buffered(RUNS_IN_FLIGHT);
        while self.point != Point::Revision(replay.reader().revision())
            && let Some((name, run)) = runs.next().await
        {
            let run = run?;
            let start = run.entries.partition_point(|entry| entry.index <= replay.reader().revision());
            let end = run.entries[start..].iter().position(|entry| match self.point {
                Point::Latest => false,
                Point::Revision(revision) => entry.index > revision,
                Point::Time(time_ms) => time_of(entry).is_some_and(|own| own > time_ms),
            });
            blocking::run(|| {
                replay.apply(&run.entries[start..end.map_or(run.entries.len(), |end| start + end)])
            })?;
            if end.is_some() {
                break;
            }
            check_hash(&replay, run.state_hash, &name.to_string())?;
            progress.advance();
        }
        Ok(blocking::run(|| replay.finish(archive.cluster()))?)
    }
}

fn check_hash(replay: &Replay, expected: Option<u128>, name: &str) -> Result<()> {
    if expected.is_some() && expected != Some(replay.reader().state_hash()?) {
        return Err(Error::Refused(format!(
            "after {name}, the restored rows are not those that the cluster had"
        )));
    }
    Ok(())
}
