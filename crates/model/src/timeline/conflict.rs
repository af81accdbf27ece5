//! Finds chunks that no version can order.

use crate::Interval;

/// Two chunks with one version, whose intervals differ but overlap.
///
/// Druid cannot build a timeline from them and stops polling segments, so they must never both be in use.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("version {version:?} has segments for both {first} and {second}, which overlap")]
pub struct Conflict {
    /// The version that they share.
    pub version: String,
    /// The interval that sorts first.
    pub first: Interval,
    /// The other interval.
    pub second: Interval,
}

/// Returns a conflict among the intervals and versions of one datasource's segments, if there is any.
pub fn find_conflict<'a>(chunks: impl IntoIterator<Item = (Interval, &'a str)>) -> Option<Conflict> {
    find_all(chunks).into_iter().next()
}

/// Returns a conflict for each chunk that overlaps an earlier one of its version.
pub(super) fn find_all<'a>(chunks: impl IntoIterator<Item = (Interval, &'a str)>) -> Vec<Conflict> {
    let mut chunks: Vec<(&str, Interval)> =
        chunks.into_iter().map(|(interval, version)| (version, interval)).collect();
    chunks.sort_unstable();
    chunks.dedup();

    let mut conflicts = Vec::new();
    for same_version in chunks.chunk_by(|a, b| a.0 == b.0) {
        let (version, mut furthest) = same_version[0];
        for &(_, interval) in &same_version[1..] {
            if furthest.overlaps(interval) {
                conflicts.push(Conflict { version: version.to_owned(), first: furthest, second: interval });
            }
            if interval.end > furthest.end {
                furthest = interval;
            }
        }
    }
    conflicts
}
