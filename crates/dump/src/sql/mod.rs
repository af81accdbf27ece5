//! Reads a plain `pg_dump` file the way psql would run it, without a server.
//!
//! [`lines`] decompresses, [`script`] cuts the lines into statements and has PostgreSQL's parser read
//! them, and the [`Reader`] acts on each. [`copy`] and [`insert`] decode rows, [`definition`] sorts the
//! other statements, and the [`catalog`] remembers the tables.

mod catalog;
pub(crate) mod copy;
mod definition;
mod insert;
mod lines;
mod quoting;
mod script;
mod tree;

use std::path::Path;

use pg_query::NodeEnum;
use pg_query::protobuf::{CopyStmt, InsertStmt, RawStmt, SelectStmt};

use crate::error::{Cause, excerpt};
use crate::input::Progress;
use crate::names::{self, Names, Qualified, Role};
use crate::{Error, Item, Row, Table, value};
use catalog::{Catalog, ColumnList};
use definition::Outcome;
use lines::Lines;
use script::{Passage, Piece};

/// What PostgreSQL calls UTF-8.
const UTF8_NAMES: [&str; 3] = ["utf8", "utf-8", "unicode"];

/// Where the lines of a COPY go.
enum CopyTarget {
    Table(Table),
    Skipped,
    Foreign(Qualified),
}

pub(crate) struct Reader {
    lines: Lines,
    catalog: Catalog,
    /// The COPY whose data comes next.
    copy: Option<CopyTarget>,
    /// The setting `standard_conforming_strings`.
    standard_strings: bool,
    /// How many of pg_dump's opening comments still lack their closing one. pg_dumpall nests them.
    open_dumps: u32,
    has_large_objects: bool,
    finished: bool,
}

impl Reader {
    pub(crate) fn open(path: &Path, names: Names, progress: Progress) -> Result<Reader, Error> {
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv")) {
            return Err(Error::whole(path, "this is one CSV file; give the folder that holds the export"));
        }
        let lines = Lines::open(path, progress)?;
        Ok(Reader {
            catalog: Catalog::new(lines.file.clone(), names),
            lines,
            copy: None,
            standard_strings: true,
            open_dumps: 0,
            has_large_objects: false,
            finished: false,
        })
    }

    pub(crate) fn next_item(&mut self) -> Result<Option<Item>, Error> {
        while self.catalog.items.is_empty() && !self.finished {
            if self.copy.is_some() {
                self.copy_line()?;
                continue;
            }
            match script::next_piece(&mut self.lines, self.standard_strings)? {
                Some(Piece::Comment(text)) => self.comment(&text).map_err(|cause| self.lines.error(cause))?,
                Some(Piece::Command(text)) => self.command(&text).map_err(|cause| self.lines.error(cause))?,
                Some(Piece::Statements(mut passage, statements)) => {
                    statements.iter().try_for_each(|statement| self.statement(&mut passage, statement))?;
                }
                Some(Piece::Opaque(passage)) => self.leave_out(&passage, 0),
                None => self.finish()?,
            }
        }
        Ok(self.catalog.items.pop_front())
    }

    fn finish(&mut self) -> Result<(), Error> {
        self.finished = true;
        if self.open_dumps > 0 {
            return Err(self.lines.error(
                "the dump is cut short: it lacks the closing comment `PostgreSQL database dump complete`",
            ));
        }
        self.catalog.finish().map_err(|cause| Error::whole(&self.lines.file, cause))
    }

    fn copy_line(&mut self) -> Result<(), Error> {
        self.lines.advance()?;
        let line = self.lines.line.strip_suffix(b"\n").unwrap_or(&self.lines.line);
        // COPY escapes a carriage return within a value, so a bare one belongs to the line break.
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line == b"\\." {
            self.copy = None;
            return Ok(());
        }
        if !self.lines.line.ends_with(b"\n") {
            return Err(self
                .lines
                .error("the dump is cut short: the data of a COPY lacks its closing `\\.`"));
        }
        match &self.copy {
            Some(CopyTarget::Table(table)) => {
                let values = copy::row(table, line).map_err(|cause| self.lines.error(cause))?;
                self.catalog.items.push_back(Item::Row(Row { line: self.lines.number, values }));
                Ok(())
            }
            Some(CopyTarget::Foreign(table)) => Err(self.lines.error(names::foreign_rows(table))),
            Some(CopyTarget::Skipped) | None => Ok(()),
        }
    }

    fn comment(&mut self, text: &str) -> Result<(), Cause> {
        match text {
            "PostgreSQL database dump" | "PostgreSQL database cluster dump" => {
                self.open_dumps = self.open_dumps.saturating_add(1);
            }
            "PostgreSQL database dump complete" | "PostgreSQL database cluster dump complete" => {
                self.open_dumps = self.open_dumps.saturating_sub(1);
            }
            _ => {}
        }
        // In a dump of INSERTs alone, this heading is the only trace of a table with no rows.
        if let Some(heading) = text.strip_prefix("Data for Name: ")
            && let Some((name, rest)) = heading.split_once("; Type: TABLE DATA; Schema: ")
            && let Some((schema, _)) = rest.split_once("; Owner:")
        {
            self.catalog.meet(&Qualified { schema: Some(schema.to_owned()), name: name.to_owned() })?;
        }
        Ok(())
    }

    fn command(&mut self, text: &str) -> Result<(), Cause> {
        match text.split_whitespace().next() {
            Some("\\connect" | "\\c") => self.catalog.connect(),
            // pg_dump writes `\encoding` only to spell the name of a database in `\connect`.
            Some("\\restrict" | "\\unrestrict" | "\\encoding" | "\\set" | "\\echo") => {}
            _ => return Err(format!("the psql command {} is not supported", excerpt(text))),
        }
        Ok(())
    }

    fn statement(&mut self, passage: &mut Passage, statement: &RawStmt) -> Result<(), Error> {
        let offset = statement.stmt_location;
        let line = passage.line_at(offset);
        let outcome = match statement.stmt.as_ref().and_then(|statement| statement.node.as_ref()) {
            _ if self.copy.is_some() => Err("a COPY must be the last statement on its line".to_owned()),
            Some(NodeEnum::CopyStmt(copy)) => self.start_copy(copy),
            Some(NodeEnum::InsertStmt(insert)) => self.insert(passage, insert),
            Some(NodeEnum::SelectStmt(select)) => self.call(select),
            Some(NodeEnum::VariableSetStmt(set)) => {
                self.set(&set.name, set.args.first().and_then(tree::constant_text).as_deref())
            }
            Some(other) => definition::apply(&mut self.catalog, other),
            None => Ok(Outcome::Refused),
        };
        match outcome {
            Ok(Outcome::Done) => {}
            Ok(Outcome::LeftOut) => self.leave_out(passage, offset),
            Ok(Outcome::Refused) => {
                let cause = format!(
                    "the statement {} may change data and is not supported; load the file into PostgreSQL \
                     and dump it again",
                    passage.excerpt_at(offset)
                );
                return Err(Error::at(&self.lines.file, line, cause));
            }
            // By now the passage has moved on to the row at fault, if there is one.
            Err(cause) => return Err(Error::at(&self.lines.file, passage.line_at(offset), cause)),
        }
        Ok(())
    }

    fn leave_out(&mut self, passage: &Passage, offset: i32) {
        self.catalog.notice(format!("{} is left out", passage.excerpt_at(offset)));
    }

    fn start_copy(&mut self, copy: &CopyStmt) -> Result<Outcome, Cause> {
        let plain = copy.is_from
            && copy.filename.is_empty()
            && copy.options.is_empty()
            && copy.where_clause.is_none();
        let (true, Some(relation), Some(names)) = (plain, &copy.relation, tree::names(&copy.attlist)) else {
            return Ok(Outcome::Refused);
        };
        let table = self.catalog.qualify(relation);
        self.copy = Some(match self.catalog.meet(&table)? {
            Role::Druid(layout) => {
                let list =
                    if names.is_empty() { ColumnList::Unnamed(None) } else { ColumnList::Named(&names) };
                CopyTarget::Table(self.catalog.start_rows(&table, layout, list)?)
            }
            Role::Skipped => CopyTarget::Skipped,
            Role::Foreign => CopyTarget::Foreign(table),
        });
        Ok(Outcome::Done)
    }

    fn insert(&mut self, passage: &mut Passage, insert: &InsertStmt) -> Result<Outcome, Cause> {
        let (Some(relation), None) = (&insert.relation, &insert.with_clause) else {
            return Ok(Outcome::Refused);
        };
        let table = self.catalog.qualify(relation);
        let layout = match self.catalog.meet(&table)? {
            Role::Druid(layout) => layout,
            Role::Skipped => return Ok(Outcome::Done),
            Role::Foreign => return Err(names::foreign_rows(&table)),
        };
        let (Some(rows), Some(names)) = (insert::rows(insert), tree::names(&insert.cols)) else {
            return Ok(Outcome::Refused);
        };
        let count = rows.first().map(|row| row.len());
        let list = if names.is_empty() { ColumnList::Unnamed(count) } else { ColumnList::Named(&names) };
        let table = self.catalog.start_rows(&table, layout, list)?;
        let crlf = passage.text.ends_with("\r\n");
        for row in rows {
            let line = passage.line_at(insert::offset(row));
            self.catalog.items.push_back(Item::Row(Row { line, values: insert::row(&table, row, crlf)? }));
        }
        Ok(Outcome::Done)
    }

    /// Follows the functions that pg_dump calls.
    fn call(&mut self, select: &SelectStmt) -> Result<Outcome, Cause> {
        let Some(call) = tree::sole_call(select) else { return Ok(Outcome::Refused) };
        let name = tree::names(&call.funcname).unwrap_or_default();
        let (["pg_catalog", function] | [function]) = name[..] else { return Ok(Outcome::Refused) };
        let arguments: Option<Vec<String>> = call.args.iter().map(tree::constant_text).collect();
        match (function, arguments.as_deref()) {
            ("set_config", Some([name, setting, _])) => return self.set(name, Some(setting)),
            ("setval", Some([sequence, number])) => self.setval(sequence, number, "true")?,
            ("setval", Some([sequence, number, is_called])) => self.setval(sequence, number, is_called)?,
            ("pg_restore_relation_stats" | "pg_restore_attribute_stats" | "lo_unlink", _) => {}
            ("lo_create" | "lo_open" | "lowrite" | "lo_close", _) => {
                if !std::mem::replace(&mut self.has_large_objects, true) {
                    self.catalog.notice("large objects are left out".to_owned());
                }
            }
            _ => return Ok(Outcome::Refused),
        }
        Ok(Outcome::Done)
    }

    fn setval(&mut self, sequence: &str, number: &str, is_called: &str) -> Result<(), Cause> {
        let relation = tree::relation_named(sequence)
            .ok_or_else(|| format!("{} is not the name of a sequence", excerpt(sequence)))?;
        let number: i64 = number.parse().map_err(|_| format!("{} is not an integer", excerpt(number)))?;
        // A sequence that is not called hands out this very number next.
        let last_value =
            if value::boolean(is_called.as_bytes())? { number } else { number.saturating_sub(1) };
        self.catalog.set_sequence(&self.catalog.qualify(&relation), last_value);
        Ok(())
    }

    /// Follows the settings that change how the rest of the file reads. `None` resets one.
    fn set(&mut self, name: &str, setting: Option<&str>) -> Result<Outcome, Cause> {
        match (name, setting) {
            ("client_encoding", Some(encoding))
                if !UTF8_NAMES.contains(&encoding.to_lowercase().as_str()) =>
            {
                return Err(format!(
                    "the dump's encoding is {}; dump it again with `pg_dump --encoding=UTF8`",
                    excerpt(encoding)
                ));
            }
            ("standard_conforming_strings", _) => {
                self.standard_strings = value::boolean(setting.unwrap_or("on").as_bytes())?;
            }
            ("search_path", _) => {
                self.catalog.schema =
                    setting.filter(|schema| !schema.is_empty()).unwrap_or("public").to_owned();
            }
            _ => {}
        }
        Ok(Outcome::Done)
    }
}
