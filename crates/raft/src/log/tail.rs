//! The newest entries, kept in memory for replication and apply.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::types::{Entry, LogId, weight_of};

/// Entries leave memory once they are on disk and the tail weighs more than this.
const BYTES_MAX: usize = 16 << 20;

pub(super) struct Tail {
    entries: BTreeMap<u64, Entry>,
    bytes: usize,
    bytes_appended: u64,
    /// How many of the newest entries the writer has yet to write.
    unwritten: usize,
    /// The first index that has not been purged.
    start: u64,
}

impl Tail {
    pub fn new(purged: Option<LogId>) -> Tail {
        let start = purged.map_or(0, |id| id.index + 1);
        Tail { entries: BTreeMap::new(), bytes: 0, bytes_appended: 0, unwritten: 0, start }
    }

    pub fn bytes_appended(&self) -> u64 {
        self.bytes_appended
    }

    pub fn append(&mut self, entries: &[Entry]) {
        for entry in entries {
            self.bytes += weight_of(entry);
            self.bytes_appended += weight_of(entry) as u64;
            self.entries.insert(entry.log_id.index, entry.clone());
        }
        self.unwritten += entries.len();
        while self.bytes > BYTES_MAX && self.entries.len() > self.unwritten {
            self.bytes -= self.entries.pop_first().map_or(0, |(_, entry)| weight_of(&entry));
        }
    }

    pub fn mark_written(&mut self, count: usize) {
        self.unwritten -= count;
    }

    pub fn truncate_from(&mut self, start: u64) {
        self.bytes -= self.entries.split_off(&start).values().map(weight_of).sum::<usize>();
    }

    pub fn purge(&mut self, last_purged: LogId) {
        self.start = last_purged.index + 1;
        self.entries = self.entries.split_off(&self.start);
        self.bytes = self.entries.values().map(weight_of).sum();
    }

    /// Splits a read into the part that only the disk has, and the entries in memory that follow it.
    pub fn read(&self, range: Range<u64>, bytes_max: usize) -> (Range<u64>, Vec<Entry>) {
        let start = range.start.max(self.start).min(range.end);
        let first_in_memory = self.entries.keys().next().map_or(range.end, |&index| index.min(range.end));
        let mut entries = Vec::new();
        let mut bytes = 0;
        for (_, entry) in self.entries.range(start..range.end) {
            entries.push(entry.clone());
            bytes += weight_of(entry);
            if bytes >= bytes_max {
                break;
            }
        }
        (start..first_in_memory, entries)
    }
}
