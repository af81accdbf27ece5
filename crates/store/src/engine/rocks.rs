//! The engine on RocksDB.
//!
//! The database lives in a numbered directory that the file `CURRENT` names. Installing a snapshot
//! fills the next one and moves that pointer, and the old one goes when its last reader does.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use dolmen_raft::{blocking, files};
use parking_lot::{Mutex, RwLock};
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{ColumnFamily, DB, DBRawIterator, ErrorKind, Options, ReadOptions, WriteBatch, WriteOptions};

use super::tuning::{Tuning, family_name};
use super::{Batch, Direction, Engine, KeyRange, Page, Snapshot, Space, Walk};
use crate::error::damaged;

const POINTER_FILE: &str = "CURRENT";
const FILES_DIRECTORY: &str = "checked";

const MEMORY_BYTES_DEFAULT: usize = 320 << 20;

/// Fewer deleted keys than this are not worth a flush.
const DELETIONS_MIN: usize = 50_000;

/// A page of a scan stops growing at this size.
const PAGE_BYTES_MAX: usize = 1 << 20;

/// A scan or a write of more keys than this may take a millisecond.
const KEYS_INLINE_MAX: usize = 512;

/// A seek costs about as much as stepping over this many keys, and more than a get.
const STEPS_PER_SEEK: usize = 4;

/// A step gives up after this many keys that are deleted or overwritten.
const DEAD_KEYS_PER_STEP: u64 = 64;

/// One numbered directory's database.
struct Database {
    db: DB,
    // Declared after `db`, so that the files are closed before they are removed.
    directory: Directory,
}

struct Directory {
    path: PathBuf,
    is_obsolete: AtomicBool,
}

impl Drop for Directory {
    fn drop(&mut self) {
        if *self.is_obsolete.get_mut() {
            blocking::run(|| files::discard(&self.path));
        }
    }
}

impl Database {
    fn open(path: PathBuf, tuning: &Tuning, create: bool) -> io::Result<Arc<Database>> {
        let db = DB::open_cf_descriptors(&tuning.database(create), &path, tuning.families());
        Database::new(db, path)
    }

    fn new(db: Result<DB, rocksdb::Error>, path: PathBuf) -> io::Result<Arc<Database>> {
        let db = db.map_err(|error| io::Error::other(format!("cannot open {}: {error}", path.display())))?;
        Ok(Arc::new(Database { db, directory: Directory { path, is_obsolete: AtomicBool::new(false) } }))
    }

    /// Makes the contents durable, links their files into a new directory, and opens that for reading.
    fn copy_to(&self, directory: &Path, tuning: &Tuning) -> io::Result<Arc<Database>> {
        Checkpoint::new(&self.db).and_then(|it| it.create_checkpoint(directory)).map_err(io::Error::other)?;
        let copy =
            DB::open_cf_descriptors_read_only(&Options::default(), directory, tuning.families(), false);
        Database::new(copy, directory.into())
    }

    fn family(&self, space: Space) -> &ColumnFamily {
        self.db.cf_handle(family_name(space)).expect("every space was opened")
    }

    fn write(&self, batch: &Batch) -> io::Result<()> {
        if batch.points.iter().map(|points| points.len()).sum::<usize>() <= KEYS_INLINE_MAX {
            match self.try_write(batch, false) {
                Err(error) if error.kind() == ErrorKind::Incomplete => {}
                written => return written.map_err(io::Error::other),
            }
        }
        blocking::run(|| self.try_write(batch, true)).map_err(io::Error::other)
    }

    fn try_write(&self, batch: &Batch, may_stall: bool) -> Result<(), rocksdb::Error> {
        let mut writes = WriteBatch::default();
        for (space, range) in &batch.ranges {
            writes.delete_range_cf(self.family(*space), &range.start, &range.end);
        }
        for (space, points) in Space::ALL.into_iter().zip(&batch.points) {
            let family = self.family(space);
            for (key, value) in points {
                match value {
                    Some(value) => writes.put_cf(family, key, value),
                    None => writes.delete_cf(family, key),
                }
            }
        }
        let mut options = WriteOptions::default();
        // The Raft log is this database's write-ahead log.
        options.disable_wal(true);
        options.set_no_slowdown(!may_stall);
        // The keys are sorted, so each insert can start from the one before.
        options.set_memtable_insert_hint_per_batch(true);
        self.db.write_opt(writes, &options)
    }
}

type BorrowedSnapshot<'a> = rocksdb::Snapshot<'a>;

self_cell::self_cell!(
    struct RocksSnapshot {
        owner: Arc<Database>,
        #[covariant]
        dependent: BorrowedSnapshot,
    }
);

fn snapshot_of(database: Arc<Database>) -> Arc<dyn Snapshot> {
    Arc::new(RocksSnapshot::new(database, |database| database.db.snapshot()))
}

impl Snapshot for RocksSnapshot {
    fn get(&self, space: Space, key: &[u8]) -> io::Result<Option<Bytes>> {
        let value = self.borrow_dependent().get_pinned_cf(self.borrow_owner().family(space), key);
        Ok(value.map_err(io::Error::other)?.map(|value| Bytes::copy_from_slice(&value)))
    }

    /// Walks from one key to the next for as long as most are near, and gets whichever the walk misses.
    fn get_all(&self, space: Space, keys: &[Bytes]) -> io::Result<Vec<Option<Bytes>>> {
        if keys.len() <= STEPS_PER_SEEK {
            return keys.iter().map(|key| self.get(space, key)).collect();
        }
        let mut sorted: Vec<(&[u8], usize)> = keys.iter().map(AsRef::as_ref).zip(0..).collect();
        sorted.sort();
        let mut options = ReadOptions::default();
        options.set_max_skippable_internal_keys(DEAD_KEYS_PER_STEP);
        let mut walk =
            self.borrow_dependent().raw_iterator_cf_opt(self.borrow_owner().family(space), options);
        let (mut values, mut seeks) = (vec![None; keys.len()], 0);
        for (done, (key, position)) in sorted.into_iter().enumerate() {
            if seeks <= 1 + done / 2 {
                let mut steps = 0;
                while steps < STEPS_PER_SEEK && walk.key().is_some_and(|at| at < key) {
                    walk.next();
                    steps += 1;
                }
                if walk.key().is_none_or(|at| at < key) {
                    walk.seek(key);
                    seeks += 1;
                }
            }
            values[position] = match walk.item() {
                Some((at, value)) if at == key => Some(Bytes::copy_from_slice(value)),
                _ => self.get(space, key)?,
            };
        }
        Ok(values)
    }

    fn scan(&self, space: Space, range: &KeyRange, direction: Direction, limit: usize) -> io::Result<Page> {
        blocking::run_if(limit > KEYS_INLINE_MAX, || {
            let mut iterator = self.iterator(space, range);
            match direction {
                Direction::Ascending => iterator.seek_to_first(),
                Direction::Descending => iterator.seek_to_last(),
            }
            // One buffer holds the whole page.
            let (mut buffer, mut lengths, mut cut_at) = (Vec::new(), Vec::new(), None);
            while let Some((key, value)) = iterator.item() {
                buffer.extend_from_slice(key);
                buffer.extend_from_slice(value);
                lengths.push((key.len(), value.len()));
                if lengths.len() >= limit || buffer.len() >= PAGE_BYTES_MAX {
                    cut_at = Some(Bytes::copy_from_slice(key));
                    break;
                }
                match direction {
                    Direction::Ascending => iterator.next(),
                    Direction::Descending => iterator.prev(),
                }
            }
            // An iterator also ends on an error, which would otherwise look like a short result.
            iterator.status().map_err(io::Error::other)?;
            let mut buffer = Bytes::from(buffer);
            let pairs =
                lengths.into_iter().map(|(key, value)| (buffer.split_to(key), buffer.split_to(value)));
            Ok(Page { pairs: pairs.collect(), cut_at })
        })
    }

    fn walk(&self, space: Space, range: &KeyRange) -> Box<dyn Walk + '_> {
        Box::new(self.iterator(space, range))
    }
}

impl RocksSnapshot {
    fn iterator(&self, space: Space, range: &KeyRange) -> DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(range.start.to_vec()..range.end.to_vec());
        self.borrow_dependent().raw_iterator_cf_opt(self.borrow_owner().family(space), options)
    }
}

impl Walk for DBRawIterator<'_> {
    fn seek(&mut self, key: &[u8]) {
        DBRawIterator::seek(self, key);
    }

    fn step(&mut self) {
        self.next();
    }

    fn pair(&self) -> io::Result<Option<(&[u8], &[u8])>> {
        match self.item() {
            None => self.status().map(|()| None).map_err(io::Error::other),
            pair => Ok(pair),
        }
    }
}

/// An engine's files at one moment, for checking them.
pub struct Files(Arc<Database>);

impl Files {
    /// Reads a page from `start` on, and returns where the next begins. A wrong checksum is `InvalidData`.
    pub fn check_page(&self, space: Space, start: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let mut iterator = self.0.db.raw_iterator_cf(self.0.family(space));
        iterator.seek(start);
        let mut bytes = 0;
        while let Some((key, value)) = iterator.item() {
            if bytes >= PAGE_BYTES_MAX {
                return Ok(Some(key.to_vec()));
            }
            bytes += key.len() + value.len();
            iterator.next();
        }
        iterator.status().map(|()| None).map_err(|error| match error.kind() {
            ErrorKind::Corruption => io::Error::new(io::ErrorKind::InvalidData, error),
            _ => io::Error::other(error),
        })
    }
}

/// What [`RocksEngine::settle`] has yet to deal with.
#[derive(Default)]
struct Unsettled {
    ranges: Vec<(Space, KeyRange)>,
    deletions: usize,
}

/// The [`Engine`] that Dolmen runs on.
pub struct RocksEngine {
    path: PathBuf,
    tuning: Tuning,
    current: RwLock<(u64, Arc<Database>)>,
    unsettled: Mutex<Unsettled>,
}

impl RocksEngine {
    /// Opens the engine in a directory, which is created if it is absent.
    pub fn open(path: &Path) -> io::Result<RocksEngine> {
        RocksEngine::open_within(path, MEMORY_BYTES_DEFAULT)
    }

    /// Like [`RocksEngine::open`], for an engine whose cache and write buffers take this many bytes.
    pub fn open_within(path: &Path, memory_bytes: usize) -> io::Result<RocksEngine> {
        fs::create_dir_all(path)?;
        let pointer = files::read_if_present(&path.join(POINTER_FILE))?;
        let number = pointer.as_deref().map_or(Ok(0), |text| text.trim().parse::<u64>());
        let number = number.map_err(|_| damaged(path.join(POINTER_FILE).display()))?;
        let tuning = Tuning::new(memory_bytes);
        let database = Database::open(path.join(number.to_string()), &tuning, pointer.is_none())?;
        let engine = RocksEngine {
            path: path.into(),
            tuning,
            current: RwLock::new((number, database)),
            unsettled: Mutex::default(),
        };
        engine.point_to(number)?;
        for name in files::names(path)? {
            if name == FILES_DIRECTORY || name.parse::<u64>().is_ok_and(|other| other != number) {
                files::discard(&path.join(name));
            }
        }
        Ok(engine)
    }

    /// Returns the files as they are now. Only one such view can be open.
    pub fn files(&self) -> io::Result<Files> {
        let path = self.path.join(FILES_DIRECTORY);
        files::discard(&path);
        // The engine's own cache would answer for the blocks that are read most.
        let copy = self.database().copy_to(&path, &Tuning::new(0))?;
        copy.directory.is_obsolete.store(true, Ordering::Relaxed);
        Ok(Files(copy))
    }

    /// Frees the room of what has been deleted. RocksDB would wait for more writes, which may never come.
    pub fn settle(&self) -> io::Result<()> {
        let Unsettled { ranges, .. } = {
            let mut unsettled = self.unsettled.lock();
            if unsettled.ranges.is_empty() && unsettled.deletions < DELETIONS_MIN {
                return Ok(());
            }
            std::mem::take(&mut *unsettled)
        };
        // A file that is mostly deletions is compacted as soon as it is written.
        self.flush()?;
        let database = self.database();
        for (space, range) in ranges {
            database.db.compact_range_cf(database.family(space), Some(range.start), Some(range.end));
        }
        Ok(())
    }

    /// Makes the contents durable, so that the next start has no log to apply.
    pub fn flush(&self) -> io::Result<()> {
        let database = self.database();
        let families = Space::ALL.map(|space| database.family(space));
        database.db.flush_cfs_opt(&families, &Default::default()).map_err(io::Error::other)
    }

    fn database(&self) -> Arc<Database> {
        self.current.read().1.clone()
    }

    fn point_to(&self, number: u64) -> io::Result<()> {
        files::replace(&self.path.join(POINTER_FILE), format!("{number}\n").as_bytes())
    }
}

impl Engine for RocksEngine {
    fn snapshot(&self) -> Arc<dyn Snapshot> {
        snapshot_of(self.database())
    }

    fn write(&self, batch: &Batch) -> io::Result<()> {
        self.database().write(batch)?;
        let mut unsettled = self.unsettled.lock();
        unsettled.ranges.extend_from_slice(&batch.ranges);
        unsettled.deletions +=
            batch.points.iter().flat_map(|it| it.values()).filter(|it| it.is_none()).count();
        Ok(())
    }

    fn checkpoint(&self, directory: &Path) -> io::Result<Arc<dyn Snapshot>> {
        self.database().copy_to(directory, &self.tuning).map(snapshot_of)
    }

    fn install(&self, directory: &Path) -> io::Result<()> {
        let number = self.current.read().0 + 1;
        let path = self.path.join(number.to_string());
        fs::create_dir(&path)?;
        for name in files::names(directory)? {
            // Table files never change, so they can be shared. RocksDB may write to the others.
            if name.ends_with(".sst") {
                fs::hard_link(directory.join(&name), path.join(&name))?;
            } else {
                fs::copy(directory.join(&name), path.join(&name))?;
                files::sync(&path.join(&name))?;
            }
        }
        files::sync(&path)?;
        let database = Database::open(path, &self.tuning, false)?;
        self.point_to(number)?;
        let (_, old) = std::mem::replace(&mut *self.current.write(), (number, database));
        old.directory.is_obsolete.store(true, Ordering::Relaxed);
        Ok(())
    }
}
