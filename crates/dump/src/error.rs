//! Errors that say where in the source the trouble is.

use std::io;
use std::path::Path;

use crate::{RECORD_BYTES_MAX, VALUE_BYTES_MAX};

/// The error for each of pg_dump's archive formats.
pub(crate) const ARCHIVE: &str = "this is a pg_dump archive in custom, tar or directory format; convert it \
                                  to a plain dump with `pg_restore --file=dump.sql ARCHIVE`";

/// What is wrong, in words. The reader that knows the file and line turns it into an [`Error`].
pub(crate) type Cause = String;

/// Why a source cannot be read. It displays as `FILE:LINE: cause`, or `FILE: cause` if no line is at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}{}: {cause}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Error {
    /// The file, folder or database.
    pub file: String,
    /// The line, counting from one, after decompression.
    pub line: Option<u64>,
    /// What is wrong, and the fix if there is one.
    pub cause: String,
}

impl Error {
    pub(crate) fn at(file: &str, line: u64, cause: impl Into<Cause>) -> Error {
        Error { file: file.to_owned(), line: Some(line), cause: cause.into() }
    }

    pub(crate) fn whole(path: impl AsRef<Path>, cause: impl Into<Cause>) -> Error {
        Error { file: path.as_ref().display().to_string(), line: None, cause: cause.into() }
    }

    pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Error {
        Error::whole(path, format!("cannot read it: {error}"))
    }
}

/// Returns the start of `text` in backticks, on one line and safe to print.
pub(crate) fn excerpt(text: impl AsRef<[u8]>) -> String {
    const BYTES_MAX: usize = 80;
    let text = text.as_ref();
    let start = String::from_utf8_lossy(&text[..text.len().min(BYTES_MAX)]);
    let printable = start.replace(char::is_control, " ");
    let ellipsis = if text.len() > BYTES_MAX { "..." } else { "" };
    format!("`{printable}{ellipsis}`")
}

/// The error for a line, row or statement that passes [`RECORD_BYTES_MAX`].
pub(crate) fn too_long(what: &str) -> Cause {
    format!(
        "the {what} is longer than {} MiB; a value may be at most {} MiB",
        RECORD_BYTES_MAX >> 20,
        VALUE_BYTES_MAX >> 20
    )
}
