//! A node's log and state, in memory that outlives its crashes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;
use dolmen_raft::{Change, Disk, Entry, LogId, Vote, codec};
use dolmen_store::{Batch, Direction, Engine, KeyRange, Page, Snapshot, Space, Walk};
use parking_lot::Mutex;
use rpds::RedBlackTreeMapSync;

/// The text of an error that was caused on purpose.
pub const INJECTED: &str = "the simulated disk has failed";

const CHECKPOINT_FILE: &str = "contents";

/// How often a write to the state happens to make all of it durable.
const FLUSH_CHANCE: f64 = 0.02;

#[derive(Default)]
pub struct MemoryLog(Mutex<LogContents>);

#[derive(Default)]
struct LogContents {
    entries: BTreeMap<u64, Entry>,
    vote: Option<Vote>,
    purged: Option<LogId>,
    fails_next: bool,
}

impl MemoryLog {
    /// Makes the next write fail, whether or not it has reached the disk.
    pub fn fail_next(&self, fails: bool) {
        self.0.lock().fails_next = fails;
    }
}

impl Disk for MemoryLog {
    fn write(&self, changes: &[Change]) -> io::Result<()> {
        let mut log = self.0.lock();
        let is_lost = log.fails_next && rand::random();
        for change in changes.iter().filter(|_| !is_lost) {
            match change {
                Change::Append(entries) => {
                    log.entries.extend(entries.iter().map(|it| (it.log_id.index, it.clone())))
                }
                Change::Vote(vote) => log.vote = Some(*vote),
                Change::TruncateFrom(start) => _ = log.entries.split_off(start),
                Change::Purge(last) => {
                    (log.entries, log.purged) = (log.entries.split_off(&(last.index + 1)), Some(*last))
                }
            }
        }
        if log.fails_next { Err(io::Error::other(INJECTED)) } else { Ok(()) }
    }

    fn vote(&self) -> io::Result<Option<Vote>> {
        Ok(self.0.lock().vote)
    }

    fn purged(&self) -> io::Result<Option<LogId>> {
        Ok(self.0.lock().purged)
    }

    fn last_id(&self) -> io::Result<Option<LogId>> {
        Ok(self.0.lock().entries.values().next_back().map(|entry| entry.log_id))
    }

    fn read(&self, range: Range<u64>, _: usize) -> io::Result<Vec<Entry>> {
        Ok(self.0.lock().entries.range(range).map(|(_, entry)| entry.clone()).collect())
    }
}

type Map = RedBlackTreeMapSync<Bytes, Bytes>;

#[derive(Clone, Default)]
struct Contents([Map; 6]);

#[derive(Default)]
pub struct MemoryEngine {
    current: Mutex<Contents>,
    durable: Mutex<Contents>,
}

impl MemoryEngine {
    pub fn lose_unflushed(&self) {
        *self.current.lock() = self.durable.lock().clone();
    }

    fn flush(&self) {
        *self.durable.lock() = self.current.lock().clone();
    }
}

impl Engine for MemoryEngine {
    fn snapshot(&self) -> Arc<dyn Snapshot> {
        Arc::new(self.current.lock().clone())
    }

    fn write(&self, batch: &Batch) -> io::Result<()> {
        let mut contents = self.current.lock();
        for (space, range) in &batch.ranges {
            let map = &mut contents.0[*space as usize];
            for (key, _) in map.clone().range(range.start.clone()..range.end.clone()) {
                map.remove_mut(key);
            }
        }
        for (map, points) in contents.0.iter_mut().zip(&batch.points) {
            for (key, value) in points {
                match value {
                    Some(value) => map.insert_mut(key.clone(), value.clone()),
                    None => _ = map.remove_mut(key),
                }
            }
        }
        drop(contents);
        if rand::random_bool(FLUSH_CHANCE) {
            self.flush();
        }
        Ok(())
    }

    fn checkpoint(&self, directory: &Path) -> io::Result<Arc<dyn Snapshot>> {
        self.flush();
        let contents = self.current.lock().clone();
        fs::create_dir(directory)?;
        fs::write(
            directory.join(CHECKPOINT_FILE),
            codec::encode(&contents.0.each_ref().map(Vec::from_iter)),
        )?;
        Ok(Arc::new(contents))
    }

    fn install(&self, directory: &Path) -> io::Result<()> {
        let spaces: [Vec<(Bytes, Bytes)>; 6] = codec::decode(&fs::read(directory.join(CHECKPOINT_FILE))?)?;
        *self.current.lock() = Contents(spaces.map(Map::from_iter));
        self.flush();
        Ok(())
    }
}

impl Snapshot for Contents {
    fn get(&self, space: Space, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.0[space as usize].get(key).cloned())
    }

    fn scan(&self, space: Space, range: &KeyRange, direction: Direction, limit: usize) -> io::Result<Page> {
        let pairs = self.0[space as usize].range(range.start.clone()..range.end.clone());
        let pairs = pairs.map(|(key, value)| (key.clone(), value.clone()));
        let pairs: Vec<_> = match direction {
            Direction::Ascending => pairs.take(limit).collect(),
            Direction::Descending => pairs.rev().take(limit).collect(),
        };
        Ok(Page { cut_at: pairs.last().filter(|_| pairs.len() == limit).map(|(key, _)| key.clone()), pairs })
    }

    fn walk(&self, space: Space, range: &KeyRange) -> Box<dyn Walk + '_> {
        let pairs = self.0[space as usize].range(range.start.clone()..range.end.clone()).collect();
        Box::new(Walker { pairs, at: usize::MAX })
    }
}

struct Walker<'a> {
    pairs: Vec<(&'a Bytes, &'a Bytes)>,
    at: usize,
}

impl Walk for Walker<'_> {
    fn seek(&mut self, key: &[u8]) {
        self.at = self.pairs.partition_point(|(at, _)| &at[..] < key);
    }

    fn step(&mut self) {
        self.at += 1;
    }

    fn pair(&self) -> io::Result<Option<(&[u8], &[u8])>> {
        Ok(self.pairs.get(self.at).map(|(key, value)| (&key[..], &value[..])))
    }
}
