//! Finds out from the change feed what needs planning again.

use std::collections::BTreeMap;
use std::sync::Arc;

use dolmen_druid::Result;
use dolmen_druid::segments::interval_of;
use dolmen_model::Interval;
use dolmen_model::layout::{INDEXING_STATES, SEGMENTS};
use dolmen_store::{FeedPosition, Reader, Row, RowChange, Table};

use crate::jobs::{Job, RUNNING, Stage};
use crate::tables;

/// With more changed intervals than this, a datasource is planned from the first to the last.
const INTERVALS_MAX: usize = 100;

/// The intervals that have changed, by datasource.
pub(super) type Changes = BTreeMap<String, Vec<Interval>>;

/// Returns what has changed after a revision, or `None` if anything may have.
pub(super) fn since(reader: &Reader, revision: u64) -> Result<Option<Changes>> {
    if reader.catalog_changed_at() > revision {
        return Ok(None);
    }
    let segments = dolmen_druid::tables::find(reader, &SEGMENTS)?;
    let states = dolmen_druid::tables::find(reader, &INDEXING_STATES)?;
    let is = |table: &Table, wanted: &Option<Arc<Table>>| {
        wanted.as_ref().is_some_and(|it| (&it.schema, &it.name) == (&table.schema, &table.name))
    };
    let is_input = |table: &Table| is(table, &segments) || is(table, &states) || tables::is_jobs(table);
    let mut changes = Changes::new();
    let mut inputs = reader.tables().into_iter().filter(|table| is_input(table));
    if inputs.all(|table| reader.changed_at(&table).is_ok_and(|changed_at| changed_at <= revision)) {
        return Ok(Some(changes));
    }
    let Ok(events) = reader.changes(FeedPosition::after(revision)) else { return Ok(None) };
    for event in events {
        let Some(RowChange { table, before, after }) = event?.change.filter(|it| is_input(&it.table)) else {
            continue;
        };
        let mut note = |row: &Row, interval: Interval| {
            let intervals =
                changes.entry(row.optional_text("datasource").unwrap_or_default().into()).or_default();
            if !intervals.iter().any(|known| known.contains(interval)) {
                intervals.push(interval);
            }
            if intervals.len() > INTERVALS_MAX {
                *intervals = vec![intervals.iter().copied().fold(interval, Interval::span)];
            }
        };
        if is(&table, &segments) {
            for row in before.iter().chain(&after).filter(|row| row.boolean("used").unwrap_or(true)) {
                note(row, interval_of(row).unwrap_or(Interval::ETERNITY));
            }
        } else if is(&table, &states) {
            let [old, new] =
                [&before, &after].map(|row| row.as_ref().and_then(|row| row.bytes("payload").ok()));
            before.iter().chain(&after).filter(|_| old != new).for_each(|row| note(row, Interval::ETERNITY));
        } else if let Some(row) = after.filter(|row| row.optional_text("state") == Some(RUNNING))
            && let Job { stage: Stage::Ended(_), interval, .. } = Job::read(&row)?
        {
            note(&row, interval);
        }
    }
    Ok(Some(changes))
}
