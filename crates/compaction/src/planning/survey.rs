//! Reads the used segments of a datasource, or of a part of its time.

use std::collections::BTreeMap;
use std::sync::Mutex;

use dolmen_druid::segments::{interval_of, list_indexing_states, of_datasource, overlap};
use dolmen_druid::{Error, Listing, Result};
use dolmen_model::layout::SEGMENTS;
use dolmen_model::{Instant, Interval, Segment, SegmentParser};
use dolmen_planner::{Input, Plan, Spec};
use dolmen_proto::ListIndexingStatesRequest;
use dolmen_store::{Direction, Reader, Row};

/// Segments that have been read.
#[derive(Default)]
pub(crate) struct Survey {
    pub segments: Vec<Segment>,
    /// The interval of each row that cannot be read, and what is wrong with it.
    pub unreadable: Vec<(Interval, String)>,
    parser: SegmentParser,
}

pub(super) fn length(interval: Interval) -> i64 {
    interval.end.millis() - interval.start.millis()
}

impl Survey {
    /// Reads the segments that overlap an interval or, if some row's place in time is not known, all.
    pub fn around(reader: &Reader, datasource: &str, interval: Interval) -> Result<Survey> {
        let mut survey = Survey::default();
        match survey.add(rows(reader, datasource, interval)?, None) {
            Err(Error::Refused(_)) if interval != Interval::ETERNITY => {
                Survey::around(reader, datasource, Interval::ETERNITY)
            }
            added => added.and(Ok(survey)),
        }
    }

    /// Reads the segments in a part of time, which grows until `widen` leaves it as it is and no segment
    /// crosses its ends.
    pub fn enclosing(
        reader: &Reader,
        datasource: &str,
        mut part: Interval,
        widen: impl Fn(Interval) -> Result<Interval>,
    ) -> Result<(Interval, Survey)> {
        let mut survey = Survey::default();
        part = widen(part)?;
        survey.add(rows(reader, datasource, part)?, None)?;
        loop {
            let wider = widen(survey.intervals().fold(part, Interval::span))?;
            if wider == part {
                return Ok((part, survey));
            }
            for margin in [
                Interval { start: wider.start, end: part.start },
                Interval { start: part.end, end: wider.end },
            ] {
                if !margin.is_empty() {
                    survey.add(rows(reader, datasource, margin)?, Some(part))?;
                    part = part.span(margin);
                }
            }
        }
    }

    /// Adds rows, but for those that overlap a time that has been read.
    fn add(&mut self, rows: Listing<Row>, read: Option<Interval>) -> Result<()> {
        for row in rows {
            let row = row?;
            if let Some(read) = read
                && interval_of(&row)?.overlaps(read)
            {
                continue;
            }
            let id = row.text("id")?;
            let cause = match self.parser.parse(&row.bytes("payload")?) {
                Ok(segment) if segment.id() == id => {
                    self.segments.push(segment);
                    continue;
                }
                Ok(segment) => format!("its payload is that of {}", segment.id()),
                Err(cause) => cause.to_string(),
            };
            let problem = format!("segment {id} holds back its interval: {cause}");
            self.unreadable.push((interval_of(&row).unwrap_or(Interval::ETERNITY), problem));
        }
        Ok(())
    }

    pub fn held_back(&self) -> Vec<Interval> {
        self.unreadable.iter().map(|&(interval, _)| interval).collect()
    }

    pub fn intervals(&self) -> impl Iterator<Item = Interval> {
        self.segments.iter().map(Segment::interval).chain(self.held_back())
    }
}

fn rows(reader: &Reader, datasource: &str, interval: Interval) -> Result<Listing<Row>> {
    let Some(table) = dolmen_druid::tables::find(reader, &SEGMENTS)? else {
        return Ok(Box::new(std::iter::empty()));
    };
    overlap::list(reader, of_datasource(&table, datasource, true).with_payloads(), interval)
}

/// Returns the payloads of a datasource's indexing states, by fingerprint.
pub(super) fn indexing_states(reader: &Reader, datasource: &str) -> Result<BTreeMap<String, Vec<u8>>> {
    let request = ListIndexingStatesRequest { datasource: datasource.into(), ..Default::default() };
    list_indexing_states(reader, &request)?
        .map(|state| state.map(|it| (it.fingerprint, it.payload.into())))
        .collect()
}

/// Returns where the last used segment ends, by one look at the index.
pub(crate) fn last_end(reader: &Reader, datasource: &str) -> Result<Option<Instant>> {
    let Some(table) = dolmen_druid::tables::find(reader, &SEGMENTS)? else { return Ok(None) };
    let mut rows =
        reader.scan(&of_datasource(&table, datasource, true).ordered_by("end", Direction::Descending))?;
    Ok(rows.next().transpose()?.map(|row| interval_of(&row).unwrap_or(Interval::ETERNITY).end))
}

/// Plans all of a datasource for someone who asks. They take turns, since each holds every segment in memory.
pub(crate) fn with_whole_plan<T>(
    reader: &Reader,
    spec: &Spec,
    suspect: &[Interval],
    now: Instant,
    then: impl FnOnce(&Plan, &Survey) -> Result<T>,
) -> Result<T> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let survey = Survey::around(reader, spec.data_source(), Interval::ETERNITY)?;
    let input = Input {
        segments: &survey.segments,
        indexing_states: &indexing_states(reader, spec.data_source())?,
        held_back: &survey.held_back(),
        suspect,
    };
    then(&dolmen_planner::plan(spec, input, now), &survey)
}
