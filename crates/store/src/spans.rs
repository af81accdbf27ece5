//! Bounds a search by time in an index that ends in the columns `end` and `start`, as Druid's does.
//!
//! Such an index is sorted by end, so a condition on the start would have to look at every later entry. But an
//! interval ends no sooner than it starts, and no later than the longest one allows. So for each value of the
//! index's earlier columns, the machine keeps how long its intervals get. That never shrinks, and so holds
//! whatever is deleted or rolled back.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::Bytes;
use dolmen_model::Instant;
use serde::{Deserialize, Serialize};

use crate::error::damaged;
use crate::raw_cell::RawCell;
use crate::{Index, KeyRange, key};

/// The columns that such an index ends in.
pub(crate) const COLUMNS: [&str; 2] = ["end", "start"];

/// A longer interval is odd, so that one which lasts for ages does not loosen the bound for all others.
const LENGTH_MS_MAX: i64 = 366 * 86_400_000;

/// With more odd ends than this, nothing is bounded.
const ODD_ENDS_MAX: usize = 32;

/// What is known of the intervals under one prefix of an index.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spans {
    /// No interval is longer, but for the odd ones.
    longest_ms: i64,
    /// The encoded ends of the intervals that are very long, backwards, or not written as Druid writes times.
    odd_ends: BTreeSet<Vec<u8>>,
}

/// Returns the time of an encoded value, if it is written in the one way that sorts as time does. What else
/// [`Instant`] learns to read makes no difference to what is stored.
fn time_of(encoded: &[u8]) -> Option<Instant> {
    let RawCell::Text(text) = key::read_value(encoded)? else { return None };
    let time: Instant = str::from_utf8(text).ok()?.parse().ok()?;
    (time.compares_as_text() && time.to_string().as_bytes() == text).then_some(time)
}

fn encode(time: Instant) -> Vec<u8> {
    let mut encoded = Vec::new();
    key::push_value(&mut encoded, RawCell::Text(time.to_string().as_bytes()));
    encoded
}

impl Spans {
    fn add(&mut self, end: &[u8], start: &[u8]) {
        let length = time_of(end).zip(time_of(start)).map(|(end, start)| end.millis() - start.millis());
        match length {
            Some(length @ 0..=LENGTH_MS_MAX) => self.longest_ms = self.longest_ms.max(length),
            _ => self.add_odd_end(end.to_vec()),
        }
    }

    fn add_odd_end(&mut self, end: Vec<u8>) {
        if self.odd_ends.len() <= ODD_ENDS_MAX {
            self.odd_ends.insert(end);
        }
    }

    /// Makes these hold for the intervals of others too.
    pub fn include(&mut self, others: Spans) {
        self.longest_ms = self.longest_ms.max(others.longest_ms);
        others.odd_ends.into_iter().for_each(|end| self.add_odd_end(end));
    }

    /// Returns ranges of encoded ends that hold every interval whose encoded start is in a range, if there are such.
    pub fn ends_for(&self, starts: &KeyRange) -> Option<Vec<KeyRange>> {
        let through = |value: &[u8]| [value, &[key::AFTER]].concat();
        let last_end = time_of(starts.end.strip_suffix(&[key::AFTER]).unwrap_or(&starts.end))
            .map(|last_start| Instant::from_millis(last_start.millis() + self.longest_ms))
            .filter(|end| end.compares_as_text());
        let limit = match last_end {
            Some(end) => through(&encode(end)),
            // Only odd intervals start before the year 0.
            None if starts.end[..] < encode("0000-01-01T00:00:00.000Z".parse().ok()?)[..] => Vec::new(),
            None => vec![key::AFTER],
        };
        let odd = self.odd_ends.iter().map(|end| KeyRange::new(end.clone(), through(end)));
        (self.odd_ends.len() <= ODD_ENDS_MAX)
            .then(|| [KeyRange::new(starts.start.clone(), limit)].into_iter().chain(odd).collect())
    }
}

/// The spans of some new index entries, by the keys under which spans are stored.
#[derive(Default)]
pub(crate) struct NewSpans {
    pub by_key: BTreeMap<Bytes, Spans>,
    /// The indexed values of the last entry, which the partitions of an interval share.
    last: Bytes,
}

impl NewSpans {
    pub fn add(&mut self, index: &Index, entry: &Bytes) -> io::Result<()> {
        if !index.has_spans || !self.last.is_empty() && entry.starts_with(&self.last) {
            return Ok(());
        }
        let (mut rest, mut end, mut start) = (&entry[key::PREFIX_BYTES..], &[][..], &[][..]);
        for _ in &index.columns {
            end = start;
            (start, rest) = key::split_value(rest).ok_or_else(|| damaged("an index entry is cut short"))?;
        }
        self.last = entry.slice(..entry.len() - rest.len());
        let prefix = &self.last[..self.last.len() - end.len() - start.len()];
        self.by_key.entry(key::spans(prefix)).or_default().add(end, start);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A change to these bytes makes stored data unreadable, and needs a new format version.
    #[test]
    fn spans_have_golden_bytes() {
        let mut spans = Spans::default();
        spans.add(&encode(Instant::from_millis(7)), &encode(Instant::from_millis(2)));
        spans.add(&[key::NULL], &[key::NULL]);
        assert_eq!(hex::encode(key::spans(&key::in_index(64, 2, [&true.into()]))), "000000400002ff02");
        assert_eq!(hex::encode(dolmen_raft::codec::encode(&spans)), "0a0101fe");
    }
}
