//! Cuts a dump into comments, psql commands and parsed statements.

use pg_query::ParserOptions;
use pg_query::protobuf::RawStmt;

use super::lines::Lines;
use super::quoting::Quoting;
use crate::error::{excerpt, too_long};
use crate::{Error, RECORD_BYTES_MAX};

const NOT_TEXT: &str = "this is not UTF-8 text; unpack any compression but gzip first, and in PowerShell, \
                        whose `>` writes UTF-16, dump with `pg_dump --encoding=UTF8 --file=dump.sql`";
const MYSQL: &str = "this is a MySQL dump; import from the running server instead, by its mysql:// URL";

/// One piece of a dump.
pub(super) enum Piece {
    /// A line that starts with `--`, without that mark.
    Comment(String),
    /// A line that starts with a backslash.
    Command(String),
    /// Whole lines that hold whole statements: in pg_dump's output, one.
    Statements(Passage, Vec<RawStmt>),
    /// A `CREATE` statement, such as a view's, that is valid but nests too deeply to look into.
    Opaque(Passage),
}

/// The text of some statements, which maps the parser's byte offsets to lines.
pub(super) struct Passage {
    pub(super) text: String,
    /// The offset asked about last, and its line. Counting on from there keeps a long INSERT linear.
    offset: usize,
    line: u64,
}

impl Passage {
    /// Returns the line of an offset. Offsets must be asked about in ascending order.
    pub(super) fn line_at(&mut self, offset: i32) -> u64 {
        let offset = usize::try_from(offset).unwrap_or(0);
        if let Some(between) = self.text.as_bytes().get(self.offset..offset) {
            self.line += memchr::memchr_iter(b'\n', between).count() as u64;
            self.offset = offset;
        }
        self.line
    }

    /// Quotes the start of the line of text that begins at an offset.
    pub(super) fn excerpt_at(&self, offset: i32) -> String {
        let rest = self.text.get(usize::try_from(offset).unwrap_or(0)..).unwrap_or_default();
        excerpt(rest.trim_start().lines().next().unwrap_or_default())
    }
}

/// Reads the next piece. `standard_strings` is the setting `standard_conforming_strings`.
pub(super) fn next_piece(lines: &mut Lines, standard_strings: bool) -> Result<Option<Piece>, Error> {
    while lines.advance()? {
        let line = text(lines)?.trim();
        let mysql_marks = ["-- MySQL dump", "-- MariaDB dump", "/*!", "/*M!"];
        if mysql_marks.iter().any(|mark| line.starts_with(mark)) {
            return Err(lines.error(MYSQL));
        } else if line.starts_with("--") && line.contains('\r') {
            // Whatever follows the carriage return would pass for more of the comment.
            return Err(lines.error("the lines end in a bare CR; use the file as pg_dump wrote it"));
        } else if let Some(comment) = line.strip_prefix("--") {
            return Ok(Some(Piece::Comment(comment.trim_start().to_owned())));
        } else if line.starts_with('\\') {
            return Ok(Some(Piece::Command(line.to_owned())));
        } else if !line.is_empty() {
            return statements(lines, standard_strings).map(Some);
        }
    }
    Ok(None)
}

/// Reads on from the current line until the statements on it are complete.
fn statements(lines: &mut Lines, standard_strings: bool) -> Result<Piece, Error> {
    let mut options = ParserOptions::DISABLE_ESCAPE_STRING_WARNING;
    if !standard_strings {
        options |= ParserOptions::DISABLE_STANDARD_CONFORMING_STRINGS;
    }
    let mut passage = Passage { text: String::new(), offset: 0, line: lines.number };
    let mut quoting = Quoting::default();
    let cause = loop {
        if passage.text.len() + lines.line.len() > RECORD_BYTES_MAX {
            break too_long("statement");
        }
        passage.text.push_str(text(lines)?);
        quoting.scan(&lines.line, standard_strings);
        if quoting.is_closed() {
            match pg_query::parse(&passage.text, options) {
                Ok(parsed) => return Ok(Piece::Statements(passage, parsed.protobuf.stmts)),
                // The semicolon was within the body of a rule or a `BEGIN ATOMIC` function.
                Err(pg_query::Error::Parse(message)) if message.ends_with("at end of input") => {}
                Err(pg_query::Error::Parse(message)) => {
                    break format!("{} is not valid SQL: {}", passage.excerpt_at(0), excerpt(message));
                }
                Err(pg_query::Error::Decode(_)) if is_one_create(&passage.text) => {
                    return Ok(Piece::Opaque(passage));
                }
                Err(_) => break format!("{} nests too deeply", passage.excerpt_at(0)),
            }
        }
        if !lines.advance()? {
            break format!(
                "the file ends within the statement {}; it is cut short, or is not a plain pg_dump file",
                passage.excerpt_at(0)
            );
        }
    };
    Err(Error::at(&lines.file, passage.line, cause))
}

/// Returns whether the text is a single statement that defines something other than a table.
fn is_one_create(text: &str) -> bool {
    let kinds = ["VIEW", "OR REPLACE VIEW", "MATERIALIZED VIEW", "FUNCTION", "RULE", "INDEX", "POLICY"];
    text.strip_prefix("CREATE ").is_some_and(|rest| kinds.iter().any(|kind| rest.starts_with(kind)))
        && pg_query::split_with_parser(text).is_ok_and(|statements| statements.len() == 1)
}

fn text(lines: &Lines) -> Result<&str, Error> {
    str::from_utf8(&lines.line).ok().filter(|line| !line.contains('\0')).ok_or_else(|| lines.error(NOT_TEXT))
}
