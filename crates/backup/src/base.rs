//! Writes a base, and reads one back. The engine never changes a table file, so most pieces of a base are
//! those of the one before, and are not sent again.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use dolmen_raft::{blocking, files};
use dolmen_store::{Consistency, Store};
use futures::{StreamExt, TryStreamExt, stream};
use xxhash_rust::xxh3::xxh3_128;

use crate::layout::{BaseName, Manifest, Piece};
use crate::{Archive, Error, Progress, Result};

const PIECE_BYTES: u64 = 8 << 20;
const PIECES_IN_FLIGHT: usize = 4;

/// A base that has been written.
#[derive(Clone, Copy)]
pub(crate) struct Taken {
    pub name: BaseName,
    pub bytes: u64,
    pub sent_bytes: u64,
}

/// Writes all that has been acknowledged as a base. A full one relies on no piece that is there already.
pub(crate) async fn take(store: &Store, archive: &Archive, is_full: bool) -> Result<Taken> {
    let restorable_before = archive.head().await.map_or(0, |head| head.restorable());
    let known = if is_full { HashSet::new() } else { known_pieces(archive).await? };
    let taken_ms = store.now_ms();
    store.read(Consistency::Linearizable).await?;
    let scratch = store.replica().scratch()?;
    let directory = scratch.files_path();
    let (name, state_hash) = blocking::run(|| {
        let copy = store.checkpoint(&directory)?;
        Result::<_>::Ok((
            BaseName { revision: copy.revision(), committed_ms: copy.time_ms(), taken_ms },
            copy.state_hash()?,
        ))
    })?;

    let mut manifest = Manifest { state_hash, restorable_before, files: Vec::new() };
    let mut parts = Vec::new();
    for file in files::names(&directory)? {
        let length = directory.join(&file).metadata()?.len();
        let offsets = (0..length).step_by(PIECE_BYTES as usize);
        parts.extend(offsets.map(|offset| {
            (manifest.files.len(), directory.join(&file), offset, PIECE_BYTES.min(length - offset))
        }));
        manifest.files.push((file, Vec::new()));
    }
    let known = &known;
    let sends = stream::iter(parts).map(|(file, path, offset, length)| async move {
        let (piece, body) = blocking::run(|| read_piece(&path, offset, length))?;
        if !known.contains(&piece) {
            archive.put(&piece.to_string(), body).await?;
        }
        Result::<_>::Ok((file, piece))
    });
    for (file, piece) in sends.buffered(PIECES_IN_FLIGHT).try_collect::<Vec<_>>().await? {
        manifest.files[file].1.push(piece);
    }
    archive.save(&name.to_string(), &manifest).await?;
    let sent_bytes = manifest.pieces().filter(|piece| !known.contains(piece)).map(|piece| piece.length).sum();
    Ok(Taken { name, bytes: manifest.bytes(), sent_bytes })
}

/// Returns the pieces of the newest base that are still there. Retention never deletes those.
async fn known_pieces(archive: &Archive) -> Result<HashSet<Piece>> {
    let Some(newest) = archive.bases().await?.pop() else { return Ok(HashSet::new()) };
    let present = archive.pieces().await?;
    let manifest = archive.manifest(newest).await;
    Ok(manifest
        .iter()
        .flat_map(Manifest::pieces)
        .filter(|piece| present.contains(&piece.to_string()))
        .collect())
}

fn read_piece(path: &Path, offset: u64, length: u64) -> Result<(Piece, Vec<u8>)> {
    let mut body = vec![0; length as usize];
    File::open(path)?.read_exact_at(&mut body, offset)?;
    Ok((Piece { hash: xxh3_128(&body), length }, body))
}

/// Writes a base's files, durably, into a new directory.
pub(crate) async fn fetch(
    archive: &Archive,
    manifest: &Manifest,
    directory: &Path,
    progress: &Progress,
) -> Result<()> {
    fs::create_dir(directory)?;
    let mut parts = Vec::new();
    for (file, pieces) in &manifest.files {
        if Path::new(file).file_name().is_none_or(|plain| plain != file.as_str()) {
            return Err(Error::Refused(format!("the base names {file:?}, which is not a plain file name")));
        }
        File::create_new(directory.join(file))?;
        parts.extend(
            pieces
                .iter()
                .zip(0..)
                .map(|(&piece, number)| (directory.join(file), number * PIECE_BYTES, piece)),
        );
    }
    let writes = stream::iter(parts).map(|(path, offset, piece)| async move {
        let body = archive.get(&piece.to_string()).await?;
        let writing = tokio::task::spawn_blocking(move || {
            let file = File::options().write(true).open(path)?;
            file.write_all_at(&body, offset)?;
            file.sync_all()
        });
        writing.await.map_err(std::io::Error::other)??;
        progress.advance();
        Result::<_>::Ok(())
    });
    writes.buffer_unordered(PIECES_IN_FLIGHT).try_collect().await
}
