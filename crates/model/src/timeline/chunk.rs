//! Works out which members of one chunk count, and whether it is complete.
//!
//! Usually every member counts. The exception comes from Druid's deprecated segment locks, under which a
//! *group* of segments overwrites a range of *root* partitions within their version, by having a higher
//! *minor version*. A group takes over once it is full. Until then it waits, unless some of the partitions
//! that it overwrites are gone already: then nothing can serve that range, and the chunk is incomplete.

use std::collections::BTreeMap;

use crate::{Segment, ShardSpec};

/// How [`arrange`] ordered a chunk's members: first the current ones, last the replaced ones, and between
/// them those that wait.
pub(super) struct Roles {
    pub current: usize,
    pub replaced: usize,
    pub complete: bool,
}

/// Identifies a group. An ordinary partition is a group of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    minor_version: u16,
    start: u32,
    end: u32,
}

impl Group {
    fn of(shard_spec: &ShardSpec) -> Group {
        match shard_spec {
            ShardSpec::Overwrite { roots, minor_version, .. } => {
                Group { minor_version: *minor_version, start: roots.start.into(), end: roots.end.into() }
            }
            other => Group { minor_version: 0, start: other.partition(), end: other.partition() + 1 },
        }
    }
}

/// Reorders the `positions` of a chunk's members, which come sorted by partition, as [`Roles`] describes.
pub(super) fn arrange(positions: &mut [usize], segments: &[&Segment]) -> Roles {
    let shard_spec = |position: &usize| segments[*position].shard_spec();
    if !positions.iter().map(shard_spec).any(ShardSpec::is_overwrite) {
        return Roles {
            current: positions.len(),
            replaced: 0,
            complete: is_unbroken(positions.iter().map(shard_spec)),
        };
    }

    let group_of = |position: &usize| Group::of(shard_spec(position));
    positions.sort_by_key(group_of);
    // The groups that count so far, by root range: their minor version, and whether they are full.
    let mut current: BTreeMap<(u32, u32), (u16, bool)> = BTreeMap::new();
    for members in positions.chunk_by(|a, b| group_of(a) == group_of(b)) {
        let group = group_of(&members[0]);
        let full = match shard_spec(&members[0]) {
            ShardSpec::Overwrite { group_size, .. } => usize::try_from(*group_size) == Ok(members.len()),
            _ => true,
        };
        let from_start = current.range((group.start, 0)..).map(|(&range, _)| range);
        let inside: Vec<(u32, u32)> = from_start
            .take_while(|&(start, _)| start < group.end)
            .filter(|&(_, end)| end <= group.end)
            .collect();
        let reach =
            inside.iter().try_fold(group.start, |reach, &(start, end)| (start == reach).then_some(end));
        if full || reach != Some(group.end) {
            for range in inside {
                current.remove(&range);
            }
            current.insert((group.start, group.end), (group.minor_version, full));
        }
    }

    let role = |position: &usize| {
        let group = group_of(position);
        if current.get(&(group.start, group.end)).is_some_and(|&(minor, _)| minor == group.minor_version) {
            return Role::Current;
        }
        match current.range(..=(group.start, u32::MAX)).next_back() {
            Some((&(_, end), &(minor, _))) if group.end <= end && group.minor_version < minor => {
                Role::Replaced
            }
            _ => Role::Waiting,
        }
    };
    positions.sort_by_cached_key(|position| (role(position), group_of(position).start));
    let count = |wanted| positions.iter().filter(|position| role(position) == wanted).count();
    let current_members = &positions[..count(Role::Current)];
    Roles {
        current: current_members.len(),
        replaced: count(Role::Replaced),
        complete: current.values().all(|&(_, full)| full)
            && is_unbroken(current_members.iter().map(shard_spec)),
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Current,
    Waiting,
    Replaced,
}

/// Returns whether the partitions run without a gap from a first to a last one. What follows that is
/// appended.
fn is_unbroken<'a>(shard_specs: impl Iterator<Item = &'a ShardSpec>) -> bool {
    let mut previous = None;
    for shard_spec in shard_specs {
        if !previous.map_or_else(|| is_first(shard_spec), |previous| follows(previous, shard_spec)) {
            return false;
        }
        if is_last(shard_spec) {
            return true;
        }
        previous = Some(shard_spec);
    }
    false
}

fn is_first(shard_spec: &ShardSpec) -> bool {
    match shard_spec {
        ShardSpec::Numbered { partition, core } => *core == 0 || *partition == 0,
        ShardSpec::Chained { bounds, .. } => bounds.start.is_none(),
        _ => true,
    }
}

fn is_last(shard_spec: &ShardSpec) -> bool {
    match shard_spec {
        ShardSpec::Numbered { partition, core } => *core == 0 || *partition == core - 1,
        ShardSpec::Chained { bounds, .. } => bounds.end.is_none(),
        _ => true,
    }
}

fn follows(previous: &ShardSpec, next: &ShardSpec) -> bool {
    match (previous, next) {
        (ShardSpec::Numbered { partition: before, .. }, ShardSpec::Numbered { partition, core }) => {
            partition >= core || *partition == before + 1
        }
        (ShardSpec::Chained { bounds: before, .. }, ShardSpec::Chained { bounds, .. }) => {
            before.end == bounds.start
        }
        _ => false,
    }
}
