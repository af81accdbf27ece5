//! The tables and the points in history that an operator names.

use std::collections::BTreeSet;
use std::sync::Arc;

use dolmen_druid::{Error, Result, input, tables};
use dolmen_model::Instant;
use dolmen_store::{Reader, Table};

use crate::edits::name_of;

/// Tables as an operator has named them.
pub(crate) struct Names(BTreeSet<String>);

impl Names {
    /// Refuses a name that no table has had, so that a slip is not taken for a table without changes.
    pub fn new(reader: &Reader, names: &[String]) -> Result<Names> {
        let known = reader.tables_in_history();
        let mut found = BTreeSet::new();
        for name in names {
            let is_it = |table: &&Arc<Table>| {
                [&table.name, &format!("{}.{}", table.schema, table.name)]
                    .iter()
                    .any(|it| it.eq_ignore_ascii_case(name))
                    || tables::layout_of(reader, table)
                        .is_some_and(|layout| layout.suffix.eq_ignore_ascii_case(name))
            };
            let mut matching = known.iter().filter(is_it).peekable();
            matching.peek().ok_or_else(|| Error::NotFound(format!("table {name}")))?;
            found.extend(matching.map(|table| name_of(table)));
        }
        Ok(Names(found))
    }

    pub fn has(&self, table: &Table) -> bool {
        !self.0.is_empty() && self.0.contains(&name_of(table))
    }

    pub fn admits(&self, table: &Table) -> bool {
        self.0.is_empty() || self.has(table)
    }
}

/// A client's clock may be this far ahead.
const CLOCK_SKEW_MS: i64 = 60_000;

/// Refuses a time that has not come, which is usually one in another zone.
pub(crate) fn check_past(time: Instant, reader: &Reader) -> Result<()> {
    if time.millis() > input::system_time().millis().max(reader.time_ms()) + CLOCK_SKEW_MS {
        return Err(Error::Invalid(format!(
            "{time} is in the future; a time is in UTC unless it has an offset"
        )));
    }
    Ok(())
}

/// A point in history.
#[derive(Clone, Copy)]
pub(crate) enum Point {
    Revision(u64),
    Time(i64),
}

impl Point {
    pub fn parse(text: &str) -> Result<Option<Point>> {
        let point = |text: &str| {
            text.parse()
                .map(Point::Revision)
                .or_else(|_| text.parse().map(|it: Instant| Point::Time(it.millis())))
        };
        Ok(input::given(text).map(point).transpose()?)
    }

    /// Returns the lowest revision at this point or later.
    pub fn start(self, reader: &Reader) -> Result<u64> {
        match self {
            Point::Revision(revision) if revision > reader.revision() + 1 => Err(Error::Invalid(format!(
                "the last revision is {}, not {revision}; an age needs a unit, as in 30m",
                reader.revision()
            ))),
            Point::Revision(revision) => Ok(revision),
            Point::Time(time_ms) => {
                check_past(Instant::from_millis(time_ms), reader)?;
                Ok(reader.first_revision_at(time_ms)?)
            }
        }
    }

    /// Returns the lowest revision after this point.
    pub fn end(self, reader: &Reader) -> Result<u64> {
        match self {
            Point::Revision(revision) => Ok(revision.saturating_add(1)),
            Point::Time(time_ms) => Ok(reader.first_revision_at(time_ms + 1)?),
        }
    }
}
