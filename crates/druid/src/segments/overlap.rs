//! Finds rows by the instants that their `start` and `end` stand for.
//!
//! Those columns are text, which sorts as time does only for years of four digits. The end of eternity
//! is in the year 146140482, and sorts before 2024. So besides the rows whose end sorts late enough,
//! the few places where longer years sort are searched too, and every row is then tested by its instants.

use std::collections::BTreeSet;

use dolmen_model::{Instant, Interval};
use dolmen_store::{Direction, Query, Reader, Row, Transaction};

use crate::{Error, Listing, Result};

/// Returns the interval of a segment row or a pending one.
pub fn interval_of(row: &Row) -> Result<Interval> {
    let (id, start, end) = (row.text("id")?, row.text("start")?, row.text("end")?);
    let parse = || Interval::new(start.parse()?, end.parse()?);
    parse().map_err(|cause| Error::stored(format!("segment {id}"), cause))
}

/// Returns queries that between them find, once each, all rows of `base` that may overlap an interval.
pub(super) fn candidates(reader: &Reader, mut base: Query, interval: Interval) -> Result<Vec<Query>> {
    if interval.end.compares_as_text() {
        base = base.below("start", interval.end.to_string());
    }
    if !interval.start.compares_as_text() {
        return Ok(vec![base]);
    }
    let start = interval.start.to_string();
    let early = base.clone().at_most("end", &start);
    // A longer year sorts right after the year that its first four digits make, and before a colon.
    let first_four = |end: &str| end.chars().take(4).collect::<String>();
    let mut years = BTreeSet::from([first_four(&Instant::MAX.to_string())]);
    let mut from = String::new();
    while let Some(row) =
        reader.scan(&early.clone().above("end", from).ordered_by("end", Direction::Ascending))?.next()
    {
        let row = row?;
        let year = first_four(row.text("end")?);
        from = format!("{year}:").max(row.text("end")?.into());
        years.insert(year);
    }
    let longer = years
        .into_iter()
        .map(|year| early.clone().at_least("end", format!("{year}0")).below("end", format!("{year}:")));
    Ok(longer.chain([base.above("end", start)]).collect())
}

fn keep_overlapping(
    rows: impl Iterator<Item = dolmen_store::Result<Row>>,
    interval: Interval,
) -> impl Iterator<Item = Result<Row>> {
    rows.filter_map(move |row| {
        let test = |row: Row| {
            Ok((interval == Interval::ETERNITY || interval_of(&row)?.overlaps(interval)).then_some(row))
        };
        row.map_err(Error::from).and_then(test).transpose()
    })
}

/// Lists the rows of a query that overlap an interval.
pub fn list(reader: &Reader, base: Query, interval: Interval) -> Result<Listing<Row>> {
    let cursors = candidates(reader, base, interval)?
        .iter()
        .map(|query| reader.scan(query))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(Box::new(keep_overlapping(cursors.into_iter().flatten(), interval)))
}

/// Returns the rows of a query that overlap an interval, and makes the commit depend on them.
pub async fn guarded(transaction: &mut Transaction, base: Query, interval: Interval) -> Result<Vec<Row>> {
    let queries = candidates(&transaction.reader().await?, base, interval)?;
    let mut rows = Vec::new();
    for query in queries {
        for row in keep_overlapping(transaction.scan_guarded(&query).await?, interval) {
            rows.push(row?);
        }
    }
    Ok(rows)
}
