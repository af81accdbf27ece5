//! The Raft log and vote, in a RocksDB of their own.
//!
//! openraft's core task awaits every call here, so none of the frequent ones touches the disk. An
//! append goes into the in-memory tail, where readers find it at once, and into the queue of one
//! writer thread. That thread writes whatever has queued up with a single fsync, and only then tells
//! openraft that the entries are durable.
//!
//! The commit index is not stored. A restarted node learns it from the leader, and serves nothing
//! until it has.

mod disk;
mod tail;
mod writer;

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, Membership, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::watch;

use self::disk::RocksDisk;
pub use self::disk::{Change, Disk};
use self::tail::Tail;
use self::writer::Writer;
use crate::types::{Entry, LogId, Members, Types, Vote, command_of, inherited_id, nodes_of, weight_of};
use crate::{Committed, blocking};

/// One append to a follower stops growing at this size.
const APPEND_BYTES_MAX: usize = 1 << 20;

/// The log. Clones share it.
#[derive(Clone)]
pub struct Log {
    tail: Arc<Mutex<Tail>>,
    vote: watch::Sender<Option<Vote>>,
    writer: Arc<Writer>,
    disk: Arc<dyn Disk>,
}

impl Log {
    /// Creates an empty log, unless there is one.
    pub fn create(path: &Path) -> io::Result<()> {
        RocksDisk::open(path, true).map(drop)
    }

    /// Creates the log of a seed: entries up to `revision` count as purged, and the next names the members.
    pub(crate) fn create_after(path: &Path, revision: u64, members: &Members) -> io::Result<()> {
        let membership = Membership::new(vec![members.keys().copied().collect()], nodes_of(members));
        let payload = EntryPayload::Membership(membership.map_err(io::Error::other)?);
        let first = Entry { log_id: inherited_id(revision + 1), payload };
        RocksDisk::open(path, true)?
            .write(&[Change::Purge(inherited_id(revision)), Change::Append(vec![first])])
    }

    /// Opens a log that [`Log::create`] made.
    pub fn open(path: &Path) -> io::Result<Log> {
        Log::over(Arc::new(RocksDisk::open(path, false)?), Writer::in_thread)
    }

    /// Opens a log on a disk that takes no real time. Each sync takes as much of tokio's as `sync_time` says.
    pub fn simulated(
        disk: Arc<dyn Disk>,
        sync_time: impl Fn() -> Duration + Send + 'static,
    ) -> io::Result<Log> {
        Log::over(disk, |disk, tail| Ok(Writer::in_task(disk, tail, sync_time)))
    }

    fn over(
        disk: Arc<dyn Disk>,
        start: impl FnOnce(Arc<dyn Disk>, Arc<Mutex<Tail>>) -> io::Result<Writer>,
    ) -> io::Result<Log> {
        let tail = Arc::new(Mutex::new(Tail::new(disk.purged()?)));
        let vote = watch::Sender::new(disk.vote()?);
        let writer = Arc::new(start(disk.clone(), tail.clone())?);
        Ok(Log { tail, vote, writer, disk })
    }

    /// Follows this node's vote. It changes before any other node can learn of the change.
    pub(crate) fn votes(&self) -> watch::Receiver<Option<Vote>> {
        self.vote.subscribe()
    }

    /// Returns the weight of all entries appended since the log was opened.
    pub(crate) fn bytes_appended(&self) -> u64 {
        self.tail.lock().bytes_appended()
    }

    /// Returns the id of the last entry that has been written.
    pub(crate) fn last_id(&self) -> io::Result<Option<LogId>> {
        Ok(self.disk.last_id()?.or(self.disk.purged()?))
    }

    /// Reads the first entries of a range, or returns `None` if the log does not have its start.
    pub(crate) fn commands(&self, range: Range<u64>) -> io::Result<Option<Vec<Committed>>> {
        let entries = self.read(range.clone(), APPEND_BYTES_MAX)?;
        // A purge during the read can leave a hole.
        let unbroken = entries.iter().zip(range).take_while(|(entry, index)| entry.log_id.index == *index);
        let commands =
            unbroken.map(|(entry, index)| Committed { index, command: command_of(entry).cloned() });
        Ok(Some(Vec::from_iter(commands)).filter(|commands| !commands.is_empty()))
    }

    /// Reads entries from the start of a range until they weigh `bytes_max`.
    fn read(&self, range: Range<u64>, bytes_max: usize) -> io::Result<Vec<Entry>> {
        let (on_disk, in_memory) = self.tail.lock().read(range, bytes_max);
        if on_disk.is_empty() {
            return Ok(in_memory);
        }
        let mut entries = blocking::run(|| self.disk.read(on_disk, bytes_max))?;
        if entries.iter().map(weight_of).sum::<usize>() < bytes_max {
            entries.extend(in_memory);
        }
        Ok(entries)
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, APPEND_BYTES_MAX)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(*self.vote.borrow())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.writer.write_and_wait(Change::Append(Vec::new())).await?;
        Ok(LogState { last_purged_log_id: self.disk.purged()?, last_log_id: self.last_id()? })
    }

    async fn get_log_reader(&mut self) -> Log {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.writer.write_and_wait(Change::Vote(*vote)).await?;
        self.vote.send_replace(Some(*vote));
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<Entry> = entries.into_iter().collect();
        self.tail.lock().append(&entries);
        self.writer.write(Change::Append(entries), move |result| callback.io_completed(result)).await
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        let start = last_kept.map_or(0, |id| id.index + 1);
        self.writer.write_and_wait(Change::TruncateFrom(start)).await?;
        self.tail.lock().truncate_from(start);
        Ok(())
    }

    async fn purge(&mut self, last_purged: LogId) -> io::Result<()> {
        self.tail.lock().purge(last_purged);
        // A failure stops the writer, so the next append reports it.
        self.writer.write(Change::Purge(last_purged), drop).await
    }
}

#[cfg(test)]
mod tests {
    use openraft::storage::RaftLogStorageExt;

    use super::*;
    use crate::types::{Command, Leadership};

    fn entry(index: u64, bytes: usize) -> Entry {
        Entry {
            log_id: LogId::new(Leadership { term: 3, node: 2 }.id(), index),
            payload: EntryPayload::Normal(Command(vec![index as u8; bytes].into())),
        }
    }

    fn indexes(entries: Vec<Entry>) -> Vec<u64> {
        entries.iter().map(|entry| entry.log_id.index).collect()
    }

    #[test]
    fn entries_and_votes_have_golden_bytes() {
        assert_eq!(crate::codec::encode(&entry(7, 2))[..], [3, 2, 7, 1, 2, 7, 7]);
        assert_eq!(crate::codec::encode(&Vote::new_committed(3, 2))[..], [3, 2, 1]);
    }

    #[tokio::test]
    async fn reopens_with_its_vote_and_without_what_was_purged_or_truncated() {
        let directory = tempfile::tempdir().unwrap();
        Log::create(directory.path()).unwrap();
        let mut log = Log::open(directory.path()).unwrap();
        log.save_vote(&Vote::new(3, 2)).await.unwrap();
        log.blocking_append((0..10).map(|index| entry(index, 10))).await.unwrap();
        log.purge(entry(2, 0).log_id).await.unwrap();
        log.truncate_after(Some(entry(6, 0).log_id)).await.unwrap();
        drop(log);

        let mut log = Log::open(directory.path()).unwrap();
        assert_eq!(log.read_vote().await.unwrap(), Some(Vote::new(3, 2)));
        assert_eq!(indexes(log.try_get_log_entries(..).await.unwrap()), [3, 4, 5, 6]);
        assert_eq!(log.get_log_state().await.unwrap().last_purged_log_id.unwrap().index, 2);
    }

    #[tokio::test]
    async fn reads_across_the_edge_of_the_tail_without_a_gap() {
        let directory = tempfile::tempdir().unwrap();
        Log::create(directory.path()).unwrap();
        let mut log = Log::open(directory.path()).unwrap();
        for index in 0..100 {
            log.blocking_append([entry(index, 400_000)]).await.unwrap();
        }
        assert_eq!(indexes(log.try_get_log_entries(0..100).await.unwrap()), Vec::from_iter(0..100));
        for start in 0..100 {
            let read = indexes(log.limited_get_log_entries(start, 100).await.unwrap());
            assert!((1..=5).contains(&read.len()));
            assert_eq!(read, Vec::from_iter(start..start + read.len() as u64));
        }
    }

    #[test]
    fn a_lost_log_is_not_made_anew() {
        let directory = tempfile::tempdir().unwrap();
        assert!(Log::open(&directory.path().join("log")).is_err());
    }
}
