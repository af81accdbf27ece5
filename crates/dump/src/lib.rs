//! Readers for pg_dump files and Druid's export-metadata folders.
//!
//! A [`Source`] turns either into one stream of [`Item`]s. It holds one row or one statement in memory at
//! a time. Every value is checked against Druid's table layouts as it is read, so that an error can name
//! the file and the line.
//!
//! A source is good only if its stream ends without an error: a dump that was cut short shows it at the
//! very end. Keys are not checked for duplicates here, and no value is filled in for a missing column.

mod columns;
mod error;
mod export;
mod input;
mod item;
mod names;
mod sql;
mod value;

use std::path::Path;

pub use self::sql::copy::unescape as decode_copy_field;
pub use self::value::{escaped as decode_escaped, hex as decode_hex};
pub use error::Error;
pub use item::{Column, Item, Row, Table, Value};
pub use names::Options;

use input::Progress;
use names::Names;

/// The size of the largest value that a source may hold, once decoded.
pub const VALUE_BYTES_MAX: usize = 128 << 20;

/// The size of the longest row or statement as written. It fits the largest value in hex, and half as much again.
pub const RECORD_BYTES_MAX: usize = 3 * VALUE_BYTES_MAX;

/// A dump or an export that is being read. The iterator ends after its first error.
pub struct Source {
    reader: Reader,
    progress: Progress,
    bytes_total: u64,
}

enum Reader {
    Dump(Box<sql::Reader>),
    Export(Box<export::Reader>),
    Finished,
}

impl Source {
    /// Opens a plain `pg_dump` file, gzipped or not, or a folder that `export-metadata` wrote.
    pub fn open(path: &Path, options: Options) -> Result<Source, Error> {
        let metadata = path.metadata().map_err(|error| Error::unreadable(path, &error))?;
        let names = Names::new(options);
        let progress = Progress::default();
        let (bytes_total, reader) = if metadata.is_dir() {
            let reader = export::Reader::open(path, names, progress.clone())?;
            (reader.bytes_total(), Reader::Export(Box::new(reader)))
        } else {
            (metadata.len(), Reader::Dump(Box::new(sql::Reader::open(path, names, progress.clone())?)))
        };
        Ok(Source { reader, progress, bytes_total })
    }

    /// Returns the size on disk of the files to read. It is zero for a pipe.
    pub fn bytes_total(&self) -> u64 {
        self.bytes_total
    }

    /// Returns how many bytes of those files have been read.
    pub fn bytes_read(&self) -> u64 {
        self.progress.bytes()
    }
}

impl Iterator for Source {
    type Item = Result<Item, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = match &mut self.reader {
            Reader::Dump(reader) => reader.next_item(),
            Reader::Export(reader) => reader.next_item(),
            Reader::Finished => Ok(None),
        };
        if !matches!(next, Ok(Some(_))) {
            self.reader = Reader::Finished;
        }
        next.transpose()
    }
}
