//! A half-open span of time.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Instant, Result};

/// The time from `start` up to, but not including, `end`. Intervals order by start, then by end.
///
/// It prints as `start/end`, and parses from that, from `start/period` and from `period/end`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Interval {
    /// The first instant inside.
    pub start: Instant,
    /// The first instant after. Parsing and [`Interval::new`] refuse one before `start`.
    pub end: Instant,
}

impl Interval {
    /// All of time.
    pub const ETERNITY: Interval = Interval { start: Instant::MIN, end: Instant::MAX };

    /// Returns the interval, which may be empty, unless it ends before it starts.
    pub fn new(start: Instant, end: Instant) -> Result<Interval> {
        if end < start {
            return Err(Error::value("interval", &format!("{start}/{end}"), "it ends before it starts"));
        }
        Ok(Interval { start, end })
    }

    /// Returns whether no instant lies inside.
    pub fn is_empty(self) -> bool {
        self.end <= self.start
    }

    /// Returns whether it reaches either end of eternity.
    pub fn is_unbounded(self) -> bool {
        self.start == Instant::MIN || self.end == Instant::MAX
    }

    /// Returns whether each interval starts before the other ends. Intervals that only touch do not overlap.
    pub fn overlaps(self, other: Interval) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// Returns whether all of `other` lies inside. As in Druid, an empty interval at the very end does not.
    pub fn contains(self, other: Interval) -> bool {
        self.contains_instant(other.start) && other.end <= self.end
    }

    /// Returns whether `instant` lies inside.
    pub fn contains_instant(self, instant: Instant) -> bool {
        self.start <= instant && instant < self.end
    }

    /// Returns the smallest interval that covers both.
    pub fn span(self, other: Interval) -> Interval {
        Interval { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// Returns the time that two overlapping intervals share.
    pub fn intersection(self, other: Interval) -> Interval {
        Interval { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    /// Cuts time at both ends of every interval, and returns the pieces between the cuts, oldest first.
    pub fn pieces(intervals: impl Iterator<Item = Interval>) -> impl Iterator<Item = Interval> {
        let mut cuts: Vec<Instant> = intervals.flat_map(|interval| [interval.start, interval.end]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        (1..cuts.len()).map(move |at| Interval { start: cuts[at - 1], end: cuts[at] })
    }

    /// Returns whether the text of both ends sorts in time order.
    pub fn compares_as_text(self) -> bool {
        self.start.compares_as_text() && self.end.compares_as_text()
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.start, self.end)
    }
}

impl fmt::Debug for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Interval {
    type Err = Error;

    fn from_str(text: &str) -> Result<Interval> {
        let Some((left, right)) = text.split_once('/') else {
            return Err(Error::value("interval", text, "expected start/end, such as 2024-01-01/2024-02-01"));
        };
        let (start, end) = parse_ends(left, right).map_err(|cause| Error::value("interval", text, cause))?;
        Interval::new(start, end)
    }
}

fn parse_ends(left: &str, right: &str) -> Result<(Instant, Instant)> {
    if left.starts_with(['P', 'p']) {
        let end: Instant = right.parse()?;
        Ok((end.minus(left.parse()?), end))
    } else if right.starts_with(['P', 'p']) {
        let start: Instant = left.parse()?;
        Ok((start, start.plus(right.parse()?)))
    } else {
        Ok((left.parse()?, right.parse()?))
    }
}
