//! Published segments.

mod list;
mod mark;
pub mod overlap;
mod publish;
mod states;

use std::collections::BTreeSet;

use dolmen_model::{Interval, Segment, SegmentParser, find_conflict};
use dolmen_store::{Query, Row, Table, Transaction};
use std::sync::Arc;

pub use self::list::{get, list, list_datasources};
pub use self::mark::{delete, mark_unused, mark_used};
pub use self::overlap::interval_of;
pub use self::publish::{append, publish, replace};
pub use self::states::{list_indexing_states, list_schemas, put_indexing_state};
use crate::{Error, Result};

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
    let parse = |row: &Row| {
        let (id, payload) = (row.text("id")?, row.bytes("payload")?);
        parser.parse(&payload).map_err(|cause| Error::stored(format!("segment {id}"), cause))
    };
    rows.iter().map(parse).collect()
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
