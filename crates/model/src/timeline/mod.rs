//! Decides which segments of a datasource answer queries.
//!
//! Segments with the same interval and version form a *chunk*. A chunk is *complete* once all its core
//! partitions are there. At each instant, the complete chunk with the highest version is *visible*. A newer
//! chunk may hide only part of an older one, which then shows in *slices*:
//!
//! ```text
//! version 2            [day)
//! version 1   [-------- month --------)
//! slices      [   1   )[ 2 )[    1    )
//! ```
//!
//! A segment is *overshadowed*, and safe to retire, only when higher versions hide all of its interval. So
//! the month above is still needed. A member of an incomplete chunk may be neither visible nor overshadowed.

mod chunk;
mod conflict;

use std::collections::BinaryHeap;
use std::ops::Range;

pub use conflict::{Conflict, find_conflict};

use crate::{Interval, Segment};

/// The visible part of a set of segments, which must all be of one datasource.
///
/// Segments are named by their *position* in the input, so that callers can find their own rows again.
/// Building takes O(n log n) time and 17 bytes for each segment.
#[derive(Debug)]
pub struct Timeline<'a> {
    segments: Vec<&'a Segment>,
    standing: Vec<Standing>,
    /// Positions, grouped by chunk.
    members: Vec<usize>,
    slices: Vec<Slice<'a>>,
    incomplete: Vec<(Interval, &'a str)>,
    conflicts: Vec<Conflict>,
}

/// A stretch of time in which one chunk is visible.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice<'a> {
    /// The stretch of time.
    pub interval: Interval,
    /// The whole interval of the chunk's segments, hidden parts included.
    pub chunk_interval: Interval,
    /// The chunk's version.
    pub version: &'a str,
    members: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Visible,
    Overshadowed,
    Waiting,
}

struct Chunk<'a> {
    interval: Interval,
    version: &'a str,
    /// Where the chunk is in [`Timeline::members`].
    members: Range<usize>,
    roles: chunk::Roles,
}

impl<'a> Timeline<'a> {
    /// Builds the timeline. It accepts any segments: see [`Timeline::conflicts`] for those that Druid would
    /// not. If an id occurs twice, the later one is neither visible nor overshadowed.
    pub fn new(segments: impl IntoIterator<Item = &'a Segment>) -> Timeline<'a> {
        let segments: Vec<&Segment> = segments.into_iter().collect();
        let chunk_key = |position: usize| (segments[position].interval(), segments[position].version());
        let identity = |position: usize| (chunk_key(position), segments[position].partition());
        let mut members: Vec<usize> = (0..segments.len()).collect();
        members.sort_unstable_by_key(|&position| (identity(position), position));
        members.dedup_by_key(|position| identity(*position));

        let mut chunks = Vec::new();
        let mut start = 0;
        for positions in members.chunk_by_mut(|&a, &b| chunk_key(a) == chunk_key(b)) {
            let (interval, version) = chunk_key(positions[0]);
            let roles = chunk::arrange(positions, &segments);
            chunks.push(Chunk { interval, version, members: start..start + positions.len(), roles });
            start += positions.len();
        }

        let (slices, exposed) = sweep(&chunks);
        let mut standing = vec![Standing::Waiting; segments.len()];
        let mut mark =
            |range: Range<usize>, value| members[range].iter().for_each(|&at| standing[at] = value);
        for (chunk, exposed) in chunks.iter().zip(exposed) {
            if !exposed {
                mark(chunk.members.clone(), Standing::Overshadowed);
            } else if chunk.roles.complete {
                mark(chunk.members.end - chunk.roles.replaced..chunk.members.end, Standing::Overshadowed);
            }
        }
        let mut shown: Vec<Range<usize>> = slices.iter().map(|slice| slice.members.clone()).collect();
        shown.sort_unstable_by_key(|range| range.start);
        shown.dedup();
        shown.into_iter().for_each(|range| mark(range, Standing::Visible));

        let key = |chunk: &Chunk<'a>| (chunk.interval, chunk.version);
        let incomplete = chunks.iter().filter(|chunk| !chunk.roles.complete).map(key).collect();
        let conflicts = conflict::find_all(chunks.iter().map(key));
        Timeline { segments, standing, members, slices, incomplete, conflicts }
    }

    /// Returns the segment at a position that this timeline gave out.
    pub fn segment(&self, position: usize) -> &'a Segment {
        self.segments[position]
    }

    /// Returns whether the segment at `position` answers queries for at least one instant.
    pub fn is_visible(&self, position: usize) -> bool {
        self.standing.get(position) == Some(&Standing::Visible)
    }

    /// Returns whether the segment at `position` is wholly replaced by visible ones.
    pub fn is_overshadowed(&self, position: usize) -> bool {
        self.standing.get(position) == Some(&Standing::Overshadowed)
    }

    /// Returns the positions of the visible segments, in ascending order.
    pub fn visible(&self) -> impl Iterator<Item = usize> {
        (0..self.segments.len()).filter(|&position| self.is_visible(position))
    }

    /// Returns the positions of the overshadowed segments, in ascending order.
    pub fn overshadowed(&self) -> impl Iterator<Item = usize> {
        (0..self.segments.len()).filter(|&position| self.is_overshadowed(position))
    }

    /// Returns the positions of the segments that are visible somewhere in `interval`, in ascending order.
    pub fn visible_in(&self, interval: Interval) -> Vec<usize> {
        let mut slices: Vec<&Slice> = self.lookup(interval).iter().collect();
        slices.sort_unstable_by_key(|slice| slice.members.start);
        slices.dedup_by_key(|slice| slice.members.start);
        let mut positions: Vec<usize> =
            slices.into_iter().flat_map(|slice| self.members(slice)).copied().collect();
        positions.sort_unstable();
        positions
    }

    /// Returns every slice, oldest first. They never overlap.
    pub fn slices(&self) -> &[Slice<'a>] {
        &self.slices
    }

    /// Returns the slices that overlap `interval`, oldest first. They are not cut to fit it.
    pub fn lookup(&self, interval: Interval) -> &[Slice<'a>] {
        let from = &self.slices[self.slices.partition_point(|slice| slice.interval.end <= interval.start)..];
        &from[..from.partition_point(|slice| slice.interval.start < interval.end)]
    }

    /// Returns the positions of the segments that are visible in one of this timeline's slices.
    pub fn members(&self, slice: &Slice) -> &[usize] {
        &self.members[slice.members.clone()]
    }

    /// Returns the interval and version of each chunk that lacks a partition.
    pub fn incomplete(&self) -> &[(Interval, &'a str)] {
        &self.incomplete
    }

    /// Returns chunks that overlap and have the same version. Druid fails on such data. Here the chunk with
    /// the later interval shows where they overlap, and neither overshadows the other.
    pub fn conflicts(&self) -> &[Conflict] {
        &self.conflicts
    }
}

/// Walks through time from one chunk boundary to the next. `chunks` must be sorted by start.
///
/// Returns the slices, and for each chunk whether it is *exposed*: at some instant, no higher version hides
/// it.
fn sweep<'a>(chunks: &[Chunk<'a>]) -> (Vec<Slice<'a>>, Vec<bool>) {
    let mut slices: Vec<Slice> = Vec::new();
    let mut exposed: Vec<bool> = chunks.iter().map(|chunk| chunk.interval.is_empty()).collect();
    let mut upcoming = chunks.iter().enumerate().peekable();
    // Both heaps hold chunks that have started, highest version on top. One that has ended leaves when it is
    // on top.
    let mut complete: BinaryHeap<(&str, usize)> = BinaryHeap::new();
    let mut hidden: BinaryHeap<(&str, usize)> = BinaryHeap::new();

    for interval in Interval::pieces(chunks.iter().map(|chunk| chunk.interval)) {
        let has_ended = |index: usize| chunks[index].interval.end <= interval.start;
        while let Some((index, chunk)) = upcoming.next_if(|(_, chunk)| chunk.interval.start <= interval.start)
        {
            hidden.push((chunk.version, index));
            if chunk.roles.complete {
                complete.push((chunk.version, index));
            }
        }
        while complete.peek().is_some_and(|&(_, index)| has_ended(index)) {
            complete.pop();
        }
        let winner = complete.peek().map(|&(_, index)| &chunks[index]);
        while let Some(&(version, index)) = hidden.peek()
            && winner.is_none_or(|winner| version >= winner.version)
        {
            exposed[index] |= !has_ended(index);
            hidden.pop();
        }

        let Some(winner) = winner else { continue };
        let members = winner.members.start..winner.members.start + winner.roles.current;
        match slices.last_mut() {
            Some(last) if last.members == members => last.interval.end = interval.end,
            _ => slices.push(Slice {
                interval,
                chunk_interval: winner.interval,
                version: winner.version,
                members,
            }),
        }
    }
    (slices, exposed)
}
