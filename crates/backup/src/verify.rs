//! Reads every object of an archive, and restores it for a trial.

use std::path::Path;

use dolmen_raft::Origin;
use futures::{StreamExt, TryStreamExt, stream};

use crate::layout::{self, BASES, HEAD, LOG, PIECES, VERIFIED};
use crate::restore::Route;
use crate::{Archive, Error, Point, Progress, Result};

const OBJECTS_IN_FLIGHT: usize = 8;

/// What a verification found to be sound.
pub struct Verified {
    /// How many objects were read.
    pub objects: usize,
    /// The state that the trial restored.
    pub origin: Origin,
}

/// Fails on the first object that is damaged or missing. The trial needs an empty directory with room for the state.
pub async fn verify(archive: &Archive, scratch: &Path, progress: &Progress) -> Result<Verified> {
    archive.check_marker().await?;
    check_complete(archive).await?;
    let mut names = vec![HEAD.to_owned(), VERIFIED.to_owned()];
    for folder in [BASES, PIECES, LOG] {
        names.extend(archive.list(folder).await?.into_iter().map(|object| String::from(object.location)));
    }
    progress.expect(names.len());
    let reads = stream::iter(names).map(|name| async move {
        progress.advance();
        match archive.get(&name).await {
            // It has just expired, or is one that an archive need not have.
            Err(Error::Missing(_)) => Ok(0),
            read => read.map(|_| 1),
        }
    });
    let counts: Vec<usize> = reads.buffer_unordered(OBJECTS_IN_FLIGHT).try_collect().await?;
    let origin = Route::find(archive, Point::Latest, None).await?.follow(archive, scratch, progress).await?;
    Ok(Verified { objects: counts.into_iter().sum(), origin })
}

/// Checks that each base has its pieces, and that the log breaks off only where an outage was recorded.
async fn check_complete(archive: &Archive) -> Result<()> {
    let head = archive.head().await?;
    let bases = archive.bases().await?;
    let pieces = archive.pieces().await?;
    let spans = layout::spans(&bases, &archive.runs_from(0).await?, Some(&head));
    if let Some((newest, _)) = head.base.filter(|(newest, _)| bases.last().is_none_or(|last| last < newest)) {
        return Err(Error::Missing(newest.to_string()));
    }
    for (number, span) in spans.iter().enumerate() {
        for &base in &span.bases {
            let manifest = archive.manifest(base).await?;
            if let Some(piece) =
                manifest.pieces().map(|piece| piece.to_string()).find(|it| !pieces.contains(it))
            {
                return Err(Error::Missing(piece));
            }
            let earlier = spans[..number].last().filter(|_| base == span.bases[0]);
            if let Some(earlier) = earlier.filter(|earlier| earlier.last < manifest.restorable_before) {
                return Err(Error::Missing(format!(
                    "the file in {LOG}/ that follows revision {}",
                    earlier.last
                )));
            }
        }
    }
    Ok(())
}
