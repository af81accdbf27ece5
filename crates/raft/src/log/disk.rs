//! What the log needs of a disk, and its layout in RocksDB: entries under `e` and a big-endian index, and two single keys.

use std::io;
use std::ops::Range;
use std::path::Path;

use rocksdb::{DB, DBCompressionType, DBRecoveryMode, Options, ReadOptions, WriteBatch, WriteOptions};
use serde::de::DeserializeOwned;

use crate::codec;
use crate::types::{Entry, LogId, Vote, weight_of};

const PURGED_KEY: &[u8] = b"p";
const VOTE_KEY: &[u8] = b"v";

fn entry_key(index: u64) -> [u8; 9] {
    let mut key = [b'e'; 9];
    key[1..].copy_from_slice(&index.to_be_bytes());
    key
}

/// One change to the log.
pub enum Change {
    /// Adds entries at the end.
    Append(Vec<Entry>),
    /// Replaces the vote.
    Vote(Vote),
    /// Removes the entries from an index on.
    TruncateFrom(u64),
    /// Removes the entries up to and with this one.
    Purge(LogId),
}

/// Where the log is kept.
pub trait Disk: Send + Sync + 'static {
    /// Writes changes in order, atomically and durably.
    fn write(&self, changes: &[Change]) -> io::Result<()>;

    /// Returns the last vote that was written.
    fn vote(&self) -> io::Result<Option<Vote>>;

    /// Returns the id of the last entry that was purged.
    fn purged(&self) -> io::Result<Option<LogId>>;

    /// Returns the id of the last entry that is there.
    fn last_id(&self) -> io::Result<Option<LogId>>;

    /// Reads entries from the start of a range. It may stop once they weigh `bytes_max`.
    fn read(&self, range: Range<u64>, bytes_max: usize) -> io::Result<Vec<Entry>>;
}

impl Change {
    pub(super) fn entries_appended(&self) -> usize {
        match self {
            Change::Append(entries) => entries.len(),
            _ => 0,
        }
    }
}

pub(super) struct RocksDisk {
    db: DB,
    synced: WriteOptions,
}

impl RocksDisk {
    pub fn open(path: &Path, create: bool) -> io::Result<RocksDisk> {
        let mut options = Options::default();
        options.create_if_missing(create);
        // The default mode stops at the first bad record and opens anyway, which would silently drop
        // entries that this node has acknowledged.
        options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
        options.set_track_and_verify_wals_in_manifest(true);
        // Uncompressed, the log would take more room than a million segments do.
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_write_buffer_size(16 << 20);
        // The two single keys sort after the entries, so the last file is rewritten whenever entries are added.
        options.set_target_file_size_base(4 << 20);
        options.set_keep_log_file_num(4);
        options.set_max_log_file_size(4 << 20);
        let db = DB::open(&options, path).map_err(|error| {
            io::Error::other(format!("cannot open the Raft log in {}: {error}", path.display()))
        })?;
        let mut synced = WriteOptions::default();
        synced.set_sync(true);
        synced.set_memtable_insert_hint_per_batch(true);
        Ok(RocksDisk { db, synced })
    }

    fn get<T: DeserializeOwned>(&self, key: &[u8]) -> io::Result<Option<T>> {
        self.db.get_pinned(key).map_err(io::Error::other)?.map(|bytes| codec::decode(&bytes)).transpose()
    }

    fn entries(&self, range: Range<u64>) -> rocksdb::DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(entry_key(range.start)..entry_key(range.end));
        options.fill_cache(false);
        self.db.raw_iterator_opt(options)
    }
}

impl Disk for RocksDisk {
    fn write(&self, changes: &[Change]) -> io::Result<()> {
        let mut batch = WriteBatch::default();
        let mut buffer = Vec::new();
        let mut purged = None;
        for change in changes {
            match change {
                Change::Append(entries) => {
                    for entry in entries {
                        buffer.clear();
                        codec::encode_into(entry, &mut buffer);
                        batch.put(entry_key(entry.log_id.index), &buffer);
                    }
                }
                Change::Vote(vote) => batch.put(VOTE_KEY, codec::encode(vote)),
                Change::TruncateFrom(start) => batch.delete_range(entry_key(*start), entry_key(u64::MAX)),
                Change::Purge(last) => {
                    batch.put(PURGED_KEY, codec::encode(last));
                    batch.delete_range(entry_key(0), entry_key(last.index + 1));
                    purged = Some(last.index);
                }
            }
        }
        self.db.write_opt(batch, &self.synced).map_err(io::Error::other)?;
        if let Some(last) = purged {
            // Frees whole files now, without waiting for a compaction to meet the range's tombstone.
            self.db.delete_file_in_range(entry_key(0), entry_key(last)).map_err(io::Error::other)?;
        }
        Ok(())
    }

    fn vote(&self) -> io::Result<Option<Vote>> {
        self.get(VOTE_KEY)
    }

    fn purged(&self) -> io::Result<Option<LogId>> {
        self.get(PURGED_KEY)
    }

    fn last_id(&self) -> io::Result<Option<LogId>> {
        let mut iterator = self.entries(0..u64::MAX);
        iterator.seek_to_last();
        iterator.status().map_err(io::Error::other)?;
        iterator.value().map(|bytes| Ok(codec::decode::<Entry>(bytes)?.log_id)).transpose()
    }

    fn read(&self, range: Range<u64>, bytes_max: usize) -> io::Result<Vec<Entry>> {
        let mut iterator = self.entries(range);
        iterator.seek_to_first();
        let mut entries = Vec::new();
        let mut bytes = 0;
        while let Some(value) = iterator.value().filter(|_| bytes < bytes_max) {
            let entry = codec::decode(value)?;
            bytes += weight_of(&entry);
            entries.push(entry);
            iterator.next();
        }
        iterator.status().map_err(io::Error::other)?;
        Ok(entries)
    }
}
