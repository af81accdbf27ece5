//! Reads segments.

use std::sync::Arc;

use bytes::Bytes;
use dolmen_model::layout::SEGMENTS;
use dolmen_model::{Instant, Interval, SegmentParser, Timeline};
use dolmen_proto::{
    Datasource, GetSegmentRequest, GetSegmentResponse, ListDatasourcesRequest, ListSegmentsRequest, Segment,
    SegmentState,
};
use dolmen_store::{Direction, Query, Reader, Row, Table};

use super::{interval_of, of_datasource, overlap, parse};
use crate::{Error, Listing, Result, input, tables};

fn segment(row: &Row, omit_payload: bool) -> Result<Segment> {
    let optional = |column| row.optional_text(column).map(str::to_owned);
    Ok(Segment {
        id: row.text("id")?.into(),
        datasource: row.text("datasource")?.into(),
        interval: [row.text("start")?, "/", row.text("end")?].concat(),
        version: row.text("version")?.into(),
        used: row.boolean("used")?,
        created_date: row.text("created_date")?.into(),
        used_status_last_updated: optional("used_status_last_updated"),
        payload: if omit_payload { Bytes::new() } else { row.bytes("payload")? },
        upgraded_from_segment_id: optional("upgraded_from_segment_id"),
        indexing_state_fingerprint: optional("indexing_state_fingerprint"),
        schema_fingerprint: optional("schema_fingerprint"),
        num_rows: row.optional_integer("num_rows"),
    })
}

/// Returns one segment.
pub fn get(reader: &Reader, request: &GetSegmentRequest) -> Result<GetSegmentResponse> {
    let row = tables::get(reader, &SEGMENTS, &[request.id.as_str().into()])?;
    let row = row.ok_or_else(|| Error::NotFound(format!("segment {}", request.id)))?;
    Ok(GetSegmentResponse { segment: Some(segment(&row, false)?), ..Default::default() })
}

/// Lists segments.
pub fn list(reader: &Reader, request: &ListSegmentsRequest) -> Result<Listing<Segment>> {
    let state =
        SegmentState::try_from(request.state).map_err(|error| Error::Invalid(format!("state: {error}")))?;
    let interval = input::parsed(&request.interval)?.unwrap_or(Interval::ETERNITY);
    let updated_before: Option<Instant> = input::parsed(&request.updated_before)?;
    let Some(table) = tables::find(reader, &SEGMENTS)? else { return Ok(Box::new(std::iter::empty())) };

    let names: Vec<String> = match input::given(&request.datasource) {
        Some(name) => vec![name.into()],
        None => datasource_names(reader, &table).collect::<Result<_>>()?,
    };
    let (reader, request) = (reader.clone(), request.clone());
    let limit = input::limit(request.limit);
    let is_narrowed = !request.versions.is_empty() || !request.upgraded_from_segment_id.is_empty();
    let reads_payloads = !request.omit_payloads && !is_narrowed;
    let rows = names.into_iter().flat_map(move |name| {
        in_state(&reader, &table, &name, state, interval, reads_payloads)
            .unwrap_or_else(|error| Box::new([Err(error)].into_iter()))
    });
    let convert = move |row: Row| {
        let updated = || row.optional_text("used_status_last_updated")?.parse::<Instant>().ok();
        let is_wanted = (request.versions.is_empty()
            || request.versions.iter().any(|it| Some(&**it) == row.optional_text("version")))
            && updated_before.is_none_or(|before| updated().is_some_and(|updated| updated <= before))
            && input::given(&request.upgraded_from_segment_id)
                .is_none_or(|id| row.optional_text("upgraded_from_segment_id") == Some(id))
            && (!request.contained || interval.contains(interval_of(&row)?));
        is_wanted.then(|| segment(&row, request.omit_payloads)).transpose()
    };
    Ok(Box::new(rows.filter_map(move |row| row.and_then(&convert).transpose()).take(limit)))
}

fn in_state(
    reader: &Reader,
    table: &Arc<Table>,
    name: &str,
    state: SegmentState,
    interval: Interval,
    reads_payloads: bool,
) -> Result<Listing<Row>> {
    let rows = |used, reads_payloads| {
        let query = of_datasource(table, name, used);
        overlap::list(reader, if reads_payloads { query.with_payloads() } else { query }, interval)
    };
    let overlapping = |used| rows(used, reads_payloads);
    match state {
        SegmentState::Used => overlapping(true),
        SegmentState::Unused => overlapping(false),
        SegmentState::Any => Ok(Box::new(overlapping(true)?.chain(overlapping(false)?))),
        SegmentState::Visible => {
            // A row is many times the size of its parsed segment, so the rows are read twice rather than held.
            let mut parser = SegmentParser::default();
            let segments =
                rows(true, true)?.map(|row| parse(&mut parser, &row?)).collect::<Result<Vec<_>>>()?;
            let visible = Timeline::new(&segments).visible_in(interval);
            let rows = overlapping(true)?.enumerate();
            let kept =
                rows.filter(move |(position, row)| row.is_err() || visible.binary_search(position).is_ok());
            Ok(Box::new(kept.map(|(_, row)| row)))
        }
    }
}

/// Finds each name with one look-up, however many segments it has.
pub(crate) fn datasource_names(reader: &Reader, table: &Arc<Table>) -> Listing<String> {
    let (reader, all) = (reader.clone(), Query::new(table).ordered_by("datasource", Direction::Ascending));
    let mut next = Some(all.clone());
    let mut advance = move || {
        let Some(query) = next.take() else { return Ok(None) };
        let Some(row) = reader.scan(&query)?.next().transpose()? else { return Ok(None) };
        let name = row.text("datasource")?.to_owned();
        next = Some(all.clone().above("datasource", &name));
        Ok(Some(name))
    };
    Box::new(std::iter::from_fn(move || advance().transpose()))
}

/// Lists the datasources that have segments.
pub fn list_datasources(reader: &Reader, request: &ListDatasourcesRequest) -> Result<Listing<Datasource>> {
    let Some(table) = tables::find(reader, &SEGMENTS)? else { return Ok(Box::new(std::iter::empty())) };
    let (reader, counts) = (reader.clone(), request.count);
    Ok(Box::new(datasource_names(&reader, &table).map(move |name| {
        let name = name?;
        let has_used_segments =
            reader.scan(&of_datasource(&table, &name, true))?.next().transpose()?.is_some();
        let count = |used| {
            let mut total = 0;
            reader.tally(&of_datasource(&table, &name, used), [], |[], rows| total += rows).map(|()| total)
        };
        let [used, unused] = [true, false].map(|used| counts.then(|| count(used)).transpose());
        Ok(Datasource { name, has_used_segments, used: used?, unused: unused? })
    })))
}
