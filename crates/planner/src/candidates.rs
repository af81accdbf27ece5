//! Groups visible segments into candidates for compaction.
//!
//! Without a target granularity, each visible chunk is a candidate. With one, a task writes whole buckets,
//! and what it writes hides everything older there, so a candidate grows in three steps:
//!
//! 1. Take the chunks that touch a bucket with any part, hidden or not.
//! 2. Add every chunk that is visible within their span. The span of all these is the *umbrella*.
//! 3. Widen the umbrella to whole buckets. That is the interval of the task.
//!
//! So a week that crosses the end of a month ties two months into one job, and jobs can overlap.
//!
//! The work depends on the number of chunks, not of buckets: buckets that the same chunks touch are taken
//! together.

use dolmen_model::{Granularity, Instant, Interval, Segment, Slice, Timeline};

use crate::{SkipReason, Tier};

/// Segments that one task would compact.
pub(crate) struct Candidate<'a> {
    pub segments: Vec<&'a Segment>,
    /// The time in which exactly these are visible.
    pub span: Interval,
    /// The span of the segments.
    pub umbrella: Interval,
    /// The interval that the task would get.
    pub interval: Interval,
}

/// Finds the candidates of any tier in one timeline.
pub(crate) struct Finder<'t, 'a> {
    timeline: &'t Timeline<'a>,
    /// The whole interval of each visible chunk, sorted, and whether the chunk has any bytes.
    chunks: Vec<(Interval, bool)>,
}

impl<'t, 'a> Finder<'t, 'a> {
    pub fn new(timeline: &'t Timeline<'a>) -> Finder<'t, 'a> {
        let slices = one_per_chunk(timeline.slices());
        let has_bytes = |positions: &[usize]| positions.iter().any(|&at| timeline.segment(at).size() > 0);
        let chunks =
            slices.iter().map(|slice| (slice.chunk_interval, has_bytes(timeline.members(slice)))).collect();
        Finder { timeline, chunks }
    }

    /// Passes each candidate that has data in the tier to `visit`, newest first. It may reach beyond the
    /// tier.
    pub fn for_each(&self, tier: &Tier, mut visit: impl FnMut(Candidate<'a>)) -> Result<(), SkipReason> {
        self.refuse_unbounded(tier)?;
        let segments =
            |positions: &[usize]| positions.iter().map(|&at| self.timeline.segment(at)).collect::<Vec<_>>();
        let Some(granularity) = tier.granularity() else {
            for slice in one_per_chunk(self.timeline.lookup(tier.range)).into_iter().rev() {
                let segments = segments(self.timeline.members(slice));
                if segments.iter().any(|segment| segment.size() > 0) {
                    visit(Candidate {
                        segments,
                        span: slice.interval,
                        umbrella: slice.chunk_interval,
                        interval: slice.chunk_interval,
                    });
                }
            }
            return Ok(());
        };
        for span in self.spans(granularity, tier.range)?.into_iter().rev() {
            let segments = segments(&self.timeline.visible_in(span));
            let umbrella = segments.iter().map(|segment| segment.interval()).fold(span, Interval::span);
            let interval = granularity.widen(umbrella)?;
            visit(Candidate { segments, span, umbrella, interval });
        }
        Ok(())
    }

    /// A segment without an end touches endless buckets, so it stops every tier that has a granularity. As in
    /// Druid, it stops any other tier only if that tier shares the open end.
    fn refuse_unbounded(&self, tier: &Tier) -> Result<(), SkipReason> {
        let stops_tier = |chunk: &Interval| {
            chunk.is_unbounded()
                && (tier.granularity().is_some() || chunk.intersection(tier.range).is_unbounded())
        };
        match self.chunks.iter().map(|&(interval, _)| interval).find(stops_tier) {
            Some(segment) => Err(SkipReason::Unbounded { segment }),
            None => Ok(()),
        }
    }

    /// Returns, oldest first, the span of the chunks that touch each bucket in `range` that has any bytes.
    fn spans(&self, granularity: &Granularity, range: Interval) -> dolmen_model::Result<Vec<Interval>> {
        let widened = self.chunks.iter().map(|&(interval, _)| granularity.widen(interval));
        let widened = widened.collect::<dolmen_model::Result<Vec<Interval>>>()?;
        let mut spans = Vec::new();
        // Of the chunks before `started`, `oldest` is the first that still touches the current buckets.
        let (mut oldest, mut started) = (0, 0);
        let (mut data_end, mut bytes_end) = (Instant::MIN, Instant::MIN);
        // Within one piece, the same chunks touch every bucket.
        for buckets in Interval::pieces(widened.iter().copied()) {
            while widened.get(started).is_some_and(|next| next.start <= buckets.start) {
                let (interval, has_bytes) = self.chunks[started];
                data_end = data_end.max(interval.end);
                if has_bytes {
                    bytes_end = bytes_end.max(widened[started].end);
                }
                started += 1;
            }
            while oldest < started && widened[oldest].end <= buckets.start {
                oldest += 1;
            }
            if bytes_end > buckets.start && buckets.overlaps(range) {
                spans.push(Interval { start: self.chunks[oldest].0.start, end: data_end });
            }
        }
        spans.dedup();
        Ok(spans)
    }
}

/// Returns the first slice of each chunk, sorted by the chunks' intervals.
fn one_per_chunk<'t, 'a>(slices: &'t [Slice<'a>]) -> Vec<&'t Slice<'a>> {
    let mut slices: Vec<_> = slices.iter().collect();
    slices.sort_by_key(|slice| slice.chunk_interval);
    slices.dedup_by_key(|slice| slice.chunk_interval);
    slices
}
