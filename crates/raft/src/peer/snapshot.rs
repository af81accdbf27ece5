//! Moves a checkpoint to another node: a manifest, then each file in chunks with a checksum.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use openraft::raft::SnapshotResponse;
use openraft::type_config::alias::SnapshotOf;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use xxhash_rust::xxh3::xxh3_64;

use super::transport::{Frames, Refusal};
use crate::machine::{self, Position};
use crate::snapshots::{Checkpoint, Snapshots};
use crate::types::{Raft, Types, Vote};
use crate::{blocking, codec, files};

const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Manifest {
    vote: Vote,
    position: Position,
    /// Each file's name and length, in the order that they are sent.
    files: Vec<(String, u64)>,
}

#[derive(Serialize, Deserialize)]
struct Chunk {
    checksum: u64,
    data: Bytes,
}

/// What the receiver answers: Raft's reply, or why it could not take the snapshot.
pub(super) type Reply = Result<SnapshotResponse<Types>, String>;

pub(super) async fn send<F>(
    vote: Vote,
    snapshot: SnapshotOf<Types, Arc<Checkpoint>>,
    connect: impl FnOnce(Frames) -> F,
) -> io::Result<SnapshotResponse<Types>>
where
    F: Future<Output = Result<Frames, Refusal>>,
{
    let position = Position { applied: snapshot.meta.last_log_id, membership: snapshot.meta.last_membership };
    let (outgoing, queued) = mpsc::channel(2);
    let mut replies = connect(ReceiverStream::new(queued).boxed()).await.map_err(io::Error::other)?;
    let directory = snapshot.snapshot.files_path();
    let (_, reply) = tokio::try_join!(send_files(vote, position, &directory, outgoing), async {
        next::<Reply>(&mut replies).await?.map_err(io::Error::other)
    })?;
    Ok(reply)
}

async fn send_files(
    vote: Vote,
    position: Position,
    directory: &Path,
    outgoing: mpsc::Sender<Bytes>,
) -> io::Result<()> {
    let files = files::names(directory)?
        .into_iter()
        .map(|name| Ok((name.clone(), directory.join(name).metadata()?.len())))
        .collect::<io::Result<_>>()?;
    let manifest = Manifest { vote, position, files };
    outgoing.send(codec::encode(&manifest)).await.map_err(|_| broken())?;
    for (name, length) in &manifest.files {
        let mut file = File::open(directory.join(name))?;
        for offset in (0..*length).step_by(CHUNK_BYTES as usize) {
            let mut data = vec![0; CHUNK_BYTES.min(length - offset) as usize];
            blocking::run(|| file.read_exact(&mut data))?;
            let chunk = Chunk { checksum: xxh3_64(&data), data: data.into() };
            outgoing.send(codec::encode(&chunk)).await.map_err(|_| broken())?;
        }
    }
    Ok(())
}

/// Writes, verifies and syncs a checkpoint, and only then hands it to Raft.
pub(super) async fn receive(
    raft: &Raft,
    snapshots: &Snapshots,
    mut incoming: Frames,
) -> io::Result<SnapshotResponse<Types>> {
    let manifest: Manifest = next(&mut incoming).await?;
    let draft = snapshots.draft()?;
    let directory = draft.files_path();
    std::fs::create_dir(&directory)?;
    for (name, length) in &manifest.files {
        if Path::new(name).file_name().is_none_or(|plain| plain != name.as_str()) {
            return Err(io::Error::other(format!("{name:?} is not a plain file name")));
        }
        let mut file = File::create_new(directory.join(name))?;
        let mut received = 0;
        while received < *length {
            let chunk: Chunk = next(&mut incoming).await?;
            received += chunk.data.len() as u64;
            if xxh3_64(&chunk.data) != chunk.checksum || received > *length {
                return Err(io::Error::other(format!("a chunk of {name} was damaged on the way")));
            }
            blocking::run(|| file.write_all(&chunk.data))?;
        }
        blocking::run(|| file.sync_all())?;
    }
    blocking::run(|| files::sync(&directory))?;
    tracing::info!(index = manifest.position.index(), "received a snapshot");
    let snapshot = machine::snapshot(manifest.position, draft);
    raft.install_full_snapshot(manifest.vote, snapshot).await.map_err(io::Error::other)
}

async fn next<T: DeserializeOwned>(frames: &mut Frames) -> io::Result<T> {
    codec::decode(&frames.next().await.ok_or_else(broken)?)
}

fn broken() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection broke during a snapshot")
}
