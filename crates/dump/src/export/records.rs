//! The records of one CSV file, with the line on which each starts.

use std::io::{self, Chain, Read};
use std::path::Path;

use csv::{ByteRecord, Terminator};

use crate::error::too_long;
use crate::input::{BUFFER_BYTES, CountedFile, Progress};
use crate::{Error, RECORD_BYTES_MAX};

pub(super) struct Records {
    reader: csv::Reader<Watched>,
    record: ByteRecord,
    pub(super) file: String,
    /// The line on which the current record starts.
    pub(super) line: u64,
}

/// The file with one more line break, so that only an unclosed quote makes a record run into the end.
struct Watched {
    input: Chain<CountedFile, &'static [u8]>,
    reached_end: bool,
    record_bytes: usize,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.record_bytes > RECORD_BYTES_MAX {
            return Err(io::Error::other(too_long("row")));
        }
        let count = self.input.read(buffer)?;
        self.record_bytes += count;
        self.reached_end = count == 0;
        Ok(count)
    }
}

impl Records {
    pub(super) fn open(path: &Path, progress: Progress) -> Result<Records, Error> {
        let input = CountedFile::open(path, progress)?.chain(&b"\n"[..]);
        let reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            // Druid 37 does not quote a carriage return within a name, so one cannot end a record.
            .terminator(Terminator::Any(b'\n'))
            .buffer_capacity(BUFFER_BYTES)
            .from_reader(Watched { input, reached_end: false, record_bytes: 0 });
        Ok(Records { reader, record: ByteRecord::new(), file: path.display().to_string(), line: 0 })
    }

    /// Moves to the next record that is not blank, and returns false if there is none.
    pub(super) fn advance(&mut self) -> Result<bool, Error> {
        loop {
            self.line = self.reader.position().line();
            self.reader.get_mut().record_bytes = 0;
            let found = self.reader.read_byte_record(&mut self.record);
            if !found.map_err(|error| self.error(error.to_string()))? {
                return Ok(false);
            }
            // The reader passes over empty lines in silence, so count back from the record's end.
            let unclosed = self.reader.get_ref().reached_end;
            let breaks = memchr::memchr_iter(b'\n', self.record.as_slice()).count() + usize::from(!unclosed);
            self.line = self.reader.position().line().saturating_sub(breaks as u64);
            if self.record.as_slice().contains(&0) {
                return Err(self.error("this is not UTF-8 text; use the file as export-metadata wrote it"));
            }
            if unclosed {
                return Err(self.error("a quote is never closed; the file may be cut short"));
            }
            if !self.record.as_slice().trim_ascii().is_empty() {
                return Ok(true);
            }
        }
    }

    /// Returns the fields of the current record.
    pub(super) fn fields(&self) -> Vec<&[u8]> {
        let mut fields: Vec<&[u8]> = self.record.iter().collect();
        if let Some(last) = fields.last_mut() {
            *last = last.strip_suffix(b"\r").unwrap_or(last);
        }
        fields
    }

    /// Returns an error at the current record.
    pub(super) fn error(&self, cause: impl Into<String>) -> Error {
        Error::at(&self.file, self.line, cause)
    }
}
