//! Readers for pg_dump files, Druid's export-metadata folders, and live PostgreSQL and MySQL databases.
//!
//! A [`Source`] turns each into one stream of [`Item`]s. It holds a few rows or one statement in memory at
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
mod live;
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

/// A dump, an export or a database that is being read. The iterator ends after its first error.
pub struct Source {
    reader: Reader,
    progress: Progress,
    size: u64,
}

enum Reader {
    Dump(Box<sql::Reader>),
    Export(Box<export::Reader>),
    Live(std::sync::mpsc::Receiver<Result<Option<Item>, Error>>),
    Finished,
}

impl Source {
    /// Opens a plain `pg_dump` file, gzipped or not, or a folder that `export-metadata` wrote.
    pub fn open(path: &Path, options: Options) -> Result<Source, Error> {
        let metadata = path.metadata().map_err(|error| Error::unreadable(path, &error))?;
        let names = Names::new(options);
        let progress = Progress::default();
        let (size, reader) = if metadata.is_dir() {
            let reader = export::Reader::open(path, names, progress.clone())?;
            (reader.bytes_total(), Reader::Export(Box::new(reader)))
        } else {
            (metadata.len(), Reader::Dump(Box::new(sql::Reader::open(path, names, progress.clone())?)))
        };
        Ok(Source { reader, progress, size })
    }

    /// Reads the database at a `postgresql://` or `mysql://` URL, from one snapshot.
    pub fn connect(url: &str, options: Options) -> Result<Source, Error> {
        let progress = Progress::default();
        let (size, items) = live::start(url, Names::new(options), progress.clone())?;
        Ok(Source { reader: Reader::Live(items), progress, size })
    }

    /// Returns the bytes of the files, which is zero for a pipe, or a database's estimate of its rows.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Returns how much of that has been read.
    pub fn position(&self) -> u64 {
        self.progress.get()
    }
}

impl Iterator for Source {
    type Item = Result<Item, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = match &mut self.reader {
            Reader::Dump(reader) => reader.next_item(),
            Reader::Export(reader) => reader.next_item(),
            Reader::Live(items) => items.recv().expect("the reader sends its end or an error"),
            Reader::Finished => Ok(None),
        };
        if !matches!(next, Ok(Some(_))) {
            self.reader = Reader::Finished;
        }
        next.transpose()
    }
}
