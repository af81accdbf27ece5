//! Ships the log.
//!
//! Each round starts from the archive's head and from nothing in memory, so a new leader carries on where
//! the last one stopped. Entries are read from the Raft log after they are committed, so no write waits.

use dolmen_raft::{Committed, blocking};
use dolmen_store::replay::time_of;
use dolmen_store::{Consistency, Reader, Store};
use xxhash_rust::xxh3::xxh3_64;

use crate::base::Taken;
use crate::layout::{HEAD, Head, Run, RunName};
use crate::{Archive, Error, Result};

/// A run stops growing at this size.
const RUN_BYTES: u64 = 8 << 20;

/// Ships all that has been acknowledged, records a base that has been taken, and returns the new head.
pub(crate) async fn ship(store: &Store, archive: &Archive, taken: Option<Taken>) -> Result<Head> {
    let mut head = match archive.head().await {
        // What is there may still be good, so it stays, as behind a gap.
        Err(Error::Missing(_) | Error::Damaged(_)) => {
            archive.check_marker().await.map(|()| Head::default())?
        }
        head => head?,
    };
    let until_ms = store.now_ms();
    let reader = store.read(Consistency::Linearizable).await?;
    check_lineage(store, &reader, &head)?;
    if let Some(taken) = taken.filter(|taken| head.lacks(taken.name)) {
        (head.base, head.log_bytes) = (Some((taken.name, taken.bytes)), 0);
    }
    while head.revision < reader.revision() {
        let entries = blocking::run(|| next_entries(store, head.revision + 1, reader.revision()))?;
        // The first base makes the log before it needless.
        let Some(last) = entries.last().map(|entry| entry.index).filter(|_| head.revision > 0) else {
            head.restorable_before = head.restorable();
            (head.revision, head.unbroken_from) = (reader.revision(), reader.revision());
            break;
        };
        let is_last = last == reader.revision();
        head.until_ms =
            if is_last { until_ms } else { entries.iter().find_map(time_of).unwrap_or(head.until_ms) };
        head.last_command = entries.iter().rev().find_map(mark).or(head.last_command);
        head.log_bytes += bytes_of(&entries);
        let name = RunName { last, first: head.revision + 1, until_ms: head.until_ms };
        let state_hash = is_last.then(|| reader.state_hash()).transpose()?;
        archive.save_run(name, &Run { entries, state_hash }).await?;
        head.revision = last;
        if !is_last {
            archive.save(HEAD, &head).await?;
        }
    }
    head.until_ms = until_ms;
    archive.save(HEAD, &head).await?;
    Ok(head)
}

/// Returns one run's worth of entries, or none if the first has been purged.
fn next_entries(store: &Store, first: u64, last: u64) -> Result<Vec<Committed>> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    while bytes < RUN_BYTES
        && let Some(more) = store.replica().entries(first + entries.len() as u64..last + 1)?
    {
        bytes += bytes_of(&more);
        entries.extend(more);
    }
    Ok(entries)
}

fn bytes_of(entries: &[Committed]) -> u64 {
    entries.iter().filter_map(|entry| entry.command.as_ref()).map(|command| command.len() as u64).sum()
}

fn mark(entry: &Committed) -> Option<(u64, u64)> {
    Some((entry.index, xxh3_64(entry.command.as_ref()?)))
}

/// Refuses an archive with entries that this cluster never had. Copies of data directories share an id.
pub(crate) fn check_lineage(store: &Store, reader: &Reader, head: &Head) -> Result<()> {
    let own = match head.last_command {
        Some((index, _)) => store.replica().entries(index..index + 1)?,
        None => None,
    };
    if head.revision > reader.revision() || own.is_some_and(|own| mark(&own[0]) != head.last_command) {
        return Err(Error::Refused(
            "the archive has changes that this cluster never made, so one of the two is a copy; back up to \
             another place"
                .into(),
        ));
    }
    Ok(())
}
