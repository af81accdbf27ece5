//! What the layer above implements, and its adapter to openraft's state machine.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use openraft::storage::{ApplyResponder, EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::snapshots::{Checkpoint, Snapshots};
use crate::types::{Entry, LogId, Types, command_of, inherited_id, weight_of};
use crate::{blocking, codec};

/// One call to [`Machine::apply`] stops growing at this size.
const BATCH_BYTES_MAX: usize = 1 << 20;

/// A committed log entry.
#[derive(Serialize, Deserialize)]
pub struct Committed {
    /// Its place in the log.
    pub index: u64,
    /// Its command, or `None` for one of Raft's own entries.
    pub command: Option<Bytes>,
}

/// The replicated state.
///
/// A *position* is an opaque record of how much of the log has been applied. The machine stores it
/// atomically with the effects that it describes. The machine need not sync: the log is replayed from
/// the last position that reached the disk. Any error stops the node.
pub trait Machine: Send + Sync + 'static {
    /// Returns the stored position, or `None` if nothing was ever applied.
    fn position(&self) -> io::Result<Option<Bytes>>;

    /// Applies entries, makes their effects visible, and returns a reply for each.
    ///
    /// The result must depend only on the state and the entries, and not on how they are grouped.
    fn apply(&self, entries: &[Committed], position: Bytes) -> io::Result<Vec<Bytes>>;

    /// Writes the state to a new directory of plain files, durably, and returns the position of that
    /// copy. It runs while entries are applied.
    fn checkpoint(&self, directory: &Path) -> io::Result<Option<Bytes>>;

    /// Replaces the state with a copy of a checkpoint, durably.
    fn install(&self, directory: &Path) -> io::Result<()>;
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    pub applied: Option<LogId>,
    pub membership: StoredMembershipOf<Types>,
}

impl Position {
    fn decode(stored: Option<Bytes>) -> io::Result<Position> {
        stored.map_or_else(|| Ok(Position::default()), |bytes| codec::decode(&bytes))
    }

    pub fn index(&self) -> u64 {
        self.applied.map_or(0, |id| id.index)
    }
}

/// Returns the position to store in a seed that has applied another cluster's log up to an index.
pub fn seed_position(index: u64) -> Bytes {
    codec::encode(&Position { applied: Some(inherited_id(index)), membership: Default::default() })
}

/// A [`Machine`] as openraft wants it.
pub struct StateMachine {
    machine: Arc<dyn Machine>,
    snapshots: Arc<Snapshots>,
    position: Position,
    applied: watch::Sender<u64>,
}

impl StateMachine {
    /// Wraps a machine whose snapshots are kept in a directory.
    pub fn open(machine: Arc<dyn Machine>, snapshots: &Path) -> io::Result<StateMachine> {
        let position = Position::decode(machine.position()?)?;
        let applied = watch::Sender::new(position.index());
        Ok(StateMachine { machine, snapshots: Arc::new(Snapshots::open(snapshots)?), position, applied })
    }

    /// Follows the index of the last entry whose effects are visible.
    pub(crate) fn applied(&self) -> watch::Receiver<u64> {
        self.applied.subscribe()
    }

    pub(crate) fn snapshots(&self) -> Arc<Snapshots> {
        self.snapshots.clone()
    }

    fn apply_batch(&mut self, batch: &mut Vec<(Entry, Option<ApplyResponder<Types>>)>) -> io::Result<()> {
        let mut committed = Vec::with_capacity(batch.len());
        for (entry, _) in batch.iter() {
            self.position.applied = Some(entry.log_id);
            if let EntryPayload::Membership(membership) = &entry.payload {
                self.position.membership = StoredMembership::new(Some(entry.log_id), membership.clone());
            }
            committed.push(Committed { index: entry.log_id.index, command: command_of(entry).cloned() });
        }
        let replies = self.machine.apply(&committed, codec::encode(&self.position))?;
        assert_eq!(replies.len(), batch.len(), "the machine replies to every entry");
        self.applied.send_replace(self.position.index());
        for ((_, responder), reply) in batch.drain(..).zip(replies) {
            if let Some(responder) = responder {
                responder.send(reply);
            }
        }
        Ok(())
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Arc<Checkpoint>;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.position.applied, self.position.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while let Some((entry, responder)) = entries.next().await.transpose()? {
            bytes += weight_of(&entry);
            batch.push((entry, responder));
            if bytes >= BATCH_BYTES_MAX {
                self.apply_batch(&mut batch)?;
                bytes = 0;
            }
        }
        if batch.is_empty() { Ok(()) } else { self.apply_batch(&mut batch) }
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder { machine: self.machine.clone(), snapshots: self.snapshots.clone() }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        data: Arc<Checkpoint>,
    ) -> io::Result<()> {
        let position = Position { applied: meta.last_log_id, membership: meta.last_membership.clone() };
        blocking::run(|| {
            let checkpoint = self.snapshots.keep(&data, position.clone())?;
            self.machine.install(&checkpoint.files_path())
        })?;
        self.position = position;
        self.applied.send_replace(self.position.index());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Arc<Checkpoint>>>> {
        Ok(self.snapshots.current().map(|(position, checkpoint)| snapshot(position, checkpoint)))
    }
}

/// Takes snapshots beside the task that applies entries.
pub struct SnapshotBuilder {
    machine: Arc<dyn Machine>,
    snapshots: Arc<Snapshots>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Arc<Checkpoint>;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Arc<Checkpoint>>> {
        blocking::run(|| {
            let draft = self.snapshots.draft()?;
            let position = Position::decode(self.machine.checkpoint(&draft.files_path())?)?;
            let checkpoint = self.snapshots.keep(&draft, position.clone())?;
            Ok(snapshot(position, checkpoint))
        })
    }
}

pub(crate) fn snapshot(position: Position, data: Arc<Checkpoint>) -> SnapshotOf<Types, Arc<Checkpoint>> {
    let meta = openraft::SnapshotMeta { last_log_id: position.applied, last_membership: position.membership };
    openraft::Snapshot { meta, snapshot: data }
}
