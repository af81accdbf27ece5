//! Counts a datasource's segments along time.

use dolmen_model::layout::SEGMENTS;
use dolmen_model::{Instant, Interval};
use dolmen_proto::{GetTimelineRequest, GetTimelineResponse, TimelineBucket};
use dolmen_store::{Query, Reader};

use super::{of_datasource, overlap};
use crate::{Error, Result, input, tables};

const BUCKETS_DEFAULT: u32 = 30;
const BUCKETS_MAX: u32 = 2000;

const DAY_SECONDS: i64 = 86_400;

/// The lengths that a bucket may have. A longer one is a whole number of days.
const ROUND_SECONDS: [i64; 11] = [1, 5, 15, 60, 300, 900, 3600, 2 * 3600, 3 * 3600, 6 * 3600, 12 * 3600];

/// The years 1 to 9999, in milliseconds since 1970.
const CALENDAR: (i64, i64) = (-62_135_596_800_000, 253_402_300_799_999);

/// Intervals, each with a number of segments that have it.
type Chunks = Vec<(Interval, u64)>;

/// Buckets of one length.
struct Scale {
    start_ms: i64,
    length_ms: i64,
    count: usize,
}

impl Scale {
    /// Buckets of a round length hold the same number of hourly or daily segments each, and so show no false pattern.
    fn over(interval: Interval, buckets: u32) -> Scale {
        let [start, end] = [interval.start, interval.end].map(|it| it.millis().clamp(CALENDAR.0, CALENDAR.1));
        let least = ((end - start) as u64).div_ceil(1000 * u64::from(buckets)) as i64;
        let days = || (least as u64).div_ceil(DAY_SECONDS as u64) as i64 * DAY_SECONDS;
        let length_ms = 1000 * ROUND_SECONDS.into_iter().find(|&it| it >= least).unwrap_or_else(days);
        let start_ms = start - start.rem_euclid(length_ms);
        Scale { start_ms, length_ms, count: ((end - start_ms) as u64).div_ceil(length_ms as u64) as usize }
    }

    /// Returns the time of so many buckets from one on.
    fn interval(&self, first: usize, count: usize) -> Interval {
        let edge = |bucket: usize| {
            Instant::from_millis(
                (self.start_ms + bucket as i64 * self.length_ms).clamp(CALENDAR.0, CALENDAR.1),
            )
        };
        Interval { start: edge(first), end: edge(first + count) }
    }

    /// Returns how many segments overlap each bucket, and how many overlap any.
    fn spread(&self, chunks: &Chunks) -> (Vec<u64>, u64) {
        let whole = self.interval(0, self.count);
        let bucket = |time_ms: i64| ((time_ms - self.start_ms) / self.length_ms) as usize;
        let (mut starting, mut ending, mut total) = (vec![0; self.count], vec![0; self.count], 0);
        for (chunk, segments) in chunks.iter().filter(|(it, _)| !it.is_empty() && it.overlaps(whole)) {
            starting[bucket(chunk.start.max(whole.start).millis())] += segments;
            ending[bucket(chunk.end.min(whole.end).millis() - 1)] += segments;
            total += segments;
        }
        let counts = starting.into_iter().zip(ending).scan(0, |carried, (starting, ending)| {
            let count = *carried + starting;
            *carried = count - ending;
            Some(count)
        });
        (counts.collect(), total)
    }
}

/// Returns at least the chunks that overlap an interval. A row whose times cannot be read overlaps all.
pub(crate) fn chunks(reader: &Reader, base: Query, interval: Interval) -> Result<Chunks> {
    let mut chunks = Vec::new();
    for query in overlap::candidates(reader, base, interval)? {
        reader.tally(&query, ["start", "end"], |[start, end], segments| {
            let parse = || Interval::new(start.parse()?, end.parse()?);
            chunks.push((parse().unwrap_or(Interval::ETERNITY), segments));
        })?;
    }
    Ok(chunks)
}

/// Counts a datasource's segments in each bucket of a time.
pub fn timeline(reader: &Reader, request: &GetTimelineRequest) -> Result<GetTimelineResponse> {
    let datasource = input::required("datasource", &request.datasource)?;
    let buckets = if request.buckets == 0 { BUCKETS_DEFAULT } else { request.buckets };
    if buckets > BUCKETS_MAX {
        return Err(Error::Invalid(format!("a timeline has at most {BUCKETS_MAX} buckets")));
    }
    let missing = || Error::NotFound(format!("datasource {datasource}"));
    let table = tables::find(reader, &SEGMENTS)?.ok_or_else(missing)?;
    let asked = input::parsed(&request.interval)?.map(|interval| Scale::over(interval, buckets));
    let within = asked.as_ref().map_or(Interval::ETERNITY, |scale| scale.interval(0, scale.count));
    let used = chunks(reader, of_datasource(&table, datasource, true), within)?;
    let unused = chunks(reader, of_datasource(&table, datasource, false), within)?;
    let scale = match asked {
        Some(scale) => scale,
        None if used.is_empty() && unused.is_empty() => return Err(missing()),
        None => {
            let bounded = used.iter().chain(&unused).map(|&(chunk, _)| chunk).filter(|it| !it.is_unbounded());
            Scale::over(super::span(bounded), buckets)
        }
    };
    if scale.interval(0, scale.count).is_empty() {
        return Ok(GetTimelineResponse::default());
    }
    let ((used_counts, used), (unused_counts, unused)) = (scale.spread(&used), scale.spread(&unused));
    let buckets = used_counts.into_iter().zip(unused_counts).enumerate().map(|(bucket, (used, unused))| {
        TimelineBucket { interval: scale.interval(bucket, 1).to_string(), used, unused }
    });
    Ok(GetTimelineResponse { buckets: buckets.collect(), used, unused, revision: 0 })
}
