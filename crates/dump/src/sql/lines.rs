//! The lines of a dump file, decompressed and numbered.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use crate::error::{ARCHIVE, too_long};
use crate::input::{BUFFER_BYTES, CountedFile, Progress};
use crate::{Error, RECORD_BYTES_MAX};

type Stream = Box<dyn Read + Send>;

pub(super) struct Lines {
    input: BufReader<Stream>,
    pub(super) file: String,
    /// The number of the current line.
    pub(super) number: u64,
    /// The current line with its line break, which the last line may lack.
    pub(super) line: Vec<u8>,
}

impl Lines {
    pub(super) fn open(path: &Path, progress: Progress) -> Result<Lines, Error> {
        let unreadable = |error| Error::unreadable(path, &error);
        let mut stream: Stream = Box::new(CountedFile::open(path, progress)?);
        let mut start = read_start(&mut stream).map_err(unreadable)?;
        if start.starts_with(b"\x1f\x8b") {
            stream = Box::new(MultiGzDecoder::new(Cursor::new(start).chain(stream)));
            start = read_start(&mut stream).map_err(|error| Error::whole(path, describe(&error)))?;
        }
        if start.is_empty() {
            return Err(Error::whole(path, "the file is empty"));
        }
        if start.starts_with(b"PGDMP") || start.starts_with(b"toc.dat\0") {
            return Err(Error::whole(path, ARCHIVE));
        }
        let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start).to_vec();
        let stream: Stream = Box::new(Cursor::new(start).chain(stream));
        let input = BufReader::with_capacity(BUFFER_BYTES, stream);
        Ok(Lines { input, file: path.display().to_string(), number: 0, line: Vec::new() })
    }

    /// Moves to the next line, and returns false if there is none.
    pub(super) fn advance(&mut self) -> Result<bool, Error> {
        self.line.clear();
        let mut limited = (&mut self.input).take(RECORD_BYTES_MAX as u64 + 1);
        match limited.read_until(b'\n', &mut self.line) {
            Ok(0) => Ok(false),
            Ok(length) if length > RECORD_BYTES_MAX => {
                Err(Error::at(&self.file, self.number + 1, too_long("line")))
            }
            Ok(_) => {
                self.number += 1;
                Ok(true)
            }
            Err(error) => Err(Error::at(&self.file, self.number + 1, describe(&error))),
        }
    }

    /// Returns an error at the current line.
    pub(super) fn error(&self, cause: impl Into<String>) -> Error {
        Error::at(&self.file, self.number, cause)
    }
}

/// Reads enough to recognize a format. It does not seek, so the stream may be a pipe.
fn read_start(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    stream.take(8).read_to_end(&mut start)?;
    Ok(start)
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the gzip stream is cut short; copy or dump it again".to_owned(),
        _ => format!("cannot read it: {error}"),
    }
}
