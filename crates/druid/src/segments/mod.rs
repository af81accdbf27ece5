//! Published segments.

mod list;
mod mark;
pub mod overlap;
mod publish;
mod states;
mod timeline;

use std::collections::BTreeSet;

use dolmen_model::{Instant, Interval, Segment, SegmentParser, find_conflict};
use dolmen_store::{Query, Row, Table, Transaction, Value};
use std::sync::Arc;

pub(crate) use self::list::datasource_names;
pub use self::list::{get, list, list_datasources};
pub use self::mark::{delete, mark_unused, mark_used};
pub use self::overlap::interval_of;
pub use self::publish::{append, publish, replace};
pub use self::states::{list_indexing_states, list_schemas, put_indexing_state};
pub(crate) use self::timeline::chunks;
pub use self::timeline::timeline;
use crate::{Error, Result, input};

/// Waits for other operations that decide from a datasource's segments. They would otherwise keep
/// failing each other's guards.
pub async fn lock_datasource(transaction: &mut Transaction, datasource: &str) -> Result<()> {
    Ok(transaction.lock_name(&["druid.segments.", datasource].concat()).await?)
}

/// Returns the query for a datasource's used or unused segments.
pub fn of_datasource(table: &Arc<Table>, datasource: &str, used: bool) -> Query {
    Query::new(table).equals("datasource", datasource).equals("used", used)
}

/// Reads the payloads of segment rows.
pub fn parse_all(rows: &[Row]) -> Result<Vec<Segment>> {
    let mut parser = SegmentParser::default();
    rows.iter().map(|row| parse(&mut parser, row)).collect()
}

fn parse(parser: &mut SegmentParser, row: &Row) -> Result<Segment> {
    let (id, payload) = (row.text("id")?, row.bytes("payload")?);
    parser.parse(&payload).map_err(|cause| Error::stored(format!("segment {id}"), cause))
}

/// Checks that a row's columns describe the segment that its payload does.
pub fn check_columns<'a>(segment: &Segment, text: impl Fn(&str) -> Option<&'a str>) -> Result<(), String> {
    for (column, expected) in
        [("id", &*segment.id()), ("datasource", segment.data_source()), ("version", segment.version())]
    {
        if let Some(text) = text(column).filter(|&text| text != expected) {
            return Err(format!("the segment's {column} is {text:?}, but its payload says {expected:?}"));
        }
    }
    for (column, expected) in [("start", segment.interval().start), ("end", segment.interval().end)] {
        if let Some(text) = text(column).filter(|text| text.parse().ok() != Some(expected)) {
            return Err(format!("the segment's {column} is {text:?}, but its payload says {expected}"));
        }
    }
    Ok(())
}

/// The column by which Druid's cache finds out that a row has changed.
pub const LAST_UPDATED: &str = "used_status_last_updated";

/// Returns the value for [`LAST_UPDATED`] that makes Druid read a row again, unless its table has no such column.
pub fn touched(row: &Row, now: Instant) -> Option<(&'static str, Value)> {
    let updated = input::later_than(row.optional_text(LAST_UPDATED), now);
    row.table().has_column(LAST_UPDATED).then(|| (LAST_UPDATED, updated.to_string().into()))
}

/// Refuses segments that are about to be used if one has the version of another used segment, and an
/// interval that overlaps that one's without being the same. Druid stops polling when it meets that.
fn check_versions(new: &[&Segment], used: &[Row]) -> Result<()> {
    let refusal = |version: &str, first: Interval, second: Interval| {
        format!(
            "segments of version {version} would cover both {first} and {second}, which overlap; Druid cannot load that"
        )
    };
    let chunks: BTreeSet<(&str, Interval)> =
        new.iter().map(|segment| (segment.version(), segment.interval())).collect();
    if let Some(conflict) = find_conflict(chunks.iter().map(|&(version, interval)| (interval, version))) {
        return Err(Error::Invalid(refusal(&conflict.version, conflict.first, conflict.second)));
    }
    for row in used {
        let (version, interval) = (row.text("version")?, interval_of(row)?);
        // The new chunks of one version do not overlap, so only the last that starts in time can.
        let last = chunks.range(..(version, Interval { start: interval.end, end: interval.end })).next_back();
        if let Some(&(_, other)) =
            last.filter(|&&(of, other)| of == version && other != interval && other.overlaps(interval))
        {
            return Err(Error::Refused(refusal(version, interval, other)));
        }
    }
    Ok(())
}

/// Returns the interval from the first start to the last end, or eternity if there are none.
pub(crate) fn span(intervals: impl IntoIterator<Item = Interval>) -> Interval {
    intervals.into_iter().reduce(Interval::span).unwrap_or(Interval::ETERNITY)
}
