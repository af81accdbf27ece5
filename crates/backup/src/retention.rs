//! Deletes what is not needed to restore any instant of the retention period.

use std::collections::HashSet;

use crate::layout::PIECES;
use crate::{Archive, Error, Result};

/// A piece that no base names may belong to one that is being written, until it is this old.
const UPLOAD_MS_MAX: i64 = 24 * 3_600_000;

/// Keeps the newest base from before a time, and all that follows it.
pub(crate) async fn expire(archive: &Archive, horizon_ms: i64, now_ms: i64) -> Result<()> {
    let bases = archive.bases().await?;
    let (expired, kept) =
        bases.split_at(bases.iter().rposition(|base| base.taken_ms <= horizon_ms).unwrap_or(0));
    let Some(oldest) = kept.first() else { return Ok(()) };
    let (mut needed, mut freed) = (HashSet::new(), HashSet::new());
    for (bases, pieces) in [(kept, &mut needed), (expired, &mut freed)] {
        for &base in bases {
            match archive.manifest(base).await {
                Ok(manifest) => pieces.extend(manifest.pieces().map(|piece| piece.to_string())),
                // Older bases are all that can stand in for a damaged one.
                Err(Error::Damaged(_)) if base != *oldest => {}
                Err(error) => return Err(error),
            }
        }
    }
    // Bases go first, so that none is ever left without its pieces or its log.
    archive.delete(expired.iter().map(ToString::to_string).collect()).await?;
    let mut unneeded = Vec::new();
    for piece in archive.list(PIECES).await? {
        let name = String::from(piece.location);
        // A piece that an expired base had is free at once, unless it has been sent again.
        let sent_before_ms = if freed.contains(&name) { oldest.taken_ms } else { now_ms - UPLOAD_MS_MAX };
        if !needed.contains(&name) && piece.last_modified.timestamp_millis() < sent_before_ms {
            unneeded.push(name);
        }
    }
    let runs = archive.runs_from(0).await?.into_iter().take_while(|run| run.last <= oldest.revision);
    unneeded.extend(runs.map(|run| run.to_string()));
    archive.delete(unneeded).await
}
