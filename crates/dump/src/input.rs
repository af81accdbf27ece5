//! Files whose reading is counted, for a progress bar.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Error;

/// How much the readers ask of a file at a time.
pub(crate) const BUFFER_BYTES: usize = 128 << 10;

/// A count of bytes read from disk, or of rows from a database. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Progress(Arc<AtomicU64>);

impl Progress {
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) fn add(&self, count: u64) {
        self.0.fetch_add(count, Ordering::Relaxed);
    }
}

/// A file that adds what is read from it to a [`Progress`].
pub(crate) struct CountedFile {
    file: File,
    progress: Progress,
}

impl CountedFile {
    pub(crate) fn open(path: &Path, progress: Progress) -> Result<CountedFile, Error> {
        let file = File::open(path).map_err(|error| Error::unreadable(path, &error))?;
        Ok(CountedFile { file, progress })
    }
}

impl Read for CountedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.progress.add(count as u64);
        Ok(count)
    }
}
