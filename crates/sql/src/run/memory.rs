//! The budget for rows that sorts, joins and groups hold.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Error, Result};
use crate::types::{Datum, Row};

/// Statements that hold less than this may go a quarter past the budget, so that a large one does not fail them.
const SMALL_BYTES: usize = 16 << 20;

/// A statement that holds less than this is never refused for what others hold.
const TINY_BYTES: usize = 1 << 20;

/// What the allocator, and a hash table or a list, add to a row.
const ROW_OVERHEAD: usize = 96;

static NODE_BYTES: AtomicUsize = AtomicUsize::new(0);
static NODE_BYTES_MAX: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Sets what all statements of this process may hold together.
pub fn limit_memory(bytes: usize) {
    NODE_BYTES_MAX.store(bytes, Ordering::Relaxed);
}

/// What one statement holds.
#[derive(Default)]
pub struct Memory(AtomicUsize);

/// Part of that, which is given back when this is dropped.
pub struct Held<'a> {
    memory: &'a Memory,
    bytes: usize,
}

impl Memory {
    pub fn hold(&self) -> Held<'_> {
        Held { memory: self, bytes: 0 }
    }

    /// Collects rows that are kept until the statement ends.
    pub fn keep(&self, rows: impl Iterator<Item = Result<Row>>) -> Result<Vec<Row>> {
        let mut held = self.hold();
        held.collect(rows).inspect(|_| held.forget())
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        NODE_BYTES.fetch_sub(*self.0.get_mut(), Ordering::Relaxed);
    }
}

impl Held<'_> {
    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        let statement = self.memory.0.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let node = NODE_BYTES.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let budget = NODE_BYTES_MAX.load(Ordering::Relaxed);
        let limit = if statement > SMALL_BYTES { budget } else { budget.saturating_add(budget / 4) };
        if statement > TINY_BYTES && node > limit {
            return Err(self.refusal());
        }
        Ok(())
    }

    pub fn refusal(&self) -> Error {
        let limit = NODE_BYTES_MAX.load(Ordering::Relaxed) >> 20;
        error!(OUT_OF_MEMORY, "out of memory")
            .with_detail(format!("The sorts, joins and groups on this node may hold {limit} MiB together."))
            .with_hint("Select fewer rows or columns, add a LIMIT, or raise the node's --memory-mib.")
    }

    pub fn add_row(&mut self, row: &[Datum]) -> Result<()> {
        self.add(ROW_OVERHEAD + row.iter().map(Datum::weight).sum::<usize>())
    }

    pub fn collect(&mut self, rows: impl Iterator<Item = Result<Row>>) -> Result<Vec<Row>> {
        rows.map(|row| row.and_then(|row| self.add_row(&row).map(|()| row))).collect()
    }

    pub fn release(&mut self) {
        self.memory.0.fetch_sub(self.bytes, Ordering::Relaxed);
        NODE_BYTES.fetch_sub(std::mem::take(&mut self.bytes), Ordering::Relaxed);
    }

    /// Leaves the bytes counted until the statement ends.
    pub fn forget(&mut self) {
        self.bytes = 0;
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
