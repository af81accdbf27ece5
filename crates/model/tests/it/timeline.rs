//! Holds the timeline to a model that looks at one day at a time.

use dolmen_model::{Segment, Timeline, find_conflict};
use proptest::prelude::*;

use crate::support::{interval, numbered, payload, seeded};

#[derive(Debug)]
struct Chunk {
    days: std::ops::Range<u32>,
    version: u32,
    core: u32,
    partitions: std::collections::BTreeSet<u32>,
}

fn any_chunk() -> impl Strategy<Value = Chunk> {
    (1..12_u32, 1..8_u32, 0..10_u32, 0..3_u32, prop::collection::btree_set(0..3_u32, 1..=3)).prop_map(
        |(start, length, version, core, partitions)| Chunk {
            days: start..start + length,
            version,
            core,
            partitions,
        },
    )
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn agrees_with_the_model(mut chunks in prop::collection::vec(any_chunk(), 0..8)) {
        chunks.sort_by_key(|chunk| (chunk.days.start, chunk.days.end, chunk.version));
        chunks.dedup_by_key(|chunk| (chunk.days.clone(), chunk.version));
        let members: Vec<(&Chunk, Segment)> = (chunks.iter().rev())
            .flat_map(|chunk| chunk.partitions.iter().map(move |&partition| {
                let span = format!("2027-01-{}/2027-01-{}", chunk.days.start, chunk.days.end);
                (chunk, payload(&span, &chunk.version.to_string(), numbered(partition, chunk.core)).segment)
            }))
            .collect();
        let timeline = Timeline::new(members.iter().map(|(_, segment)| segment));

        let clash = |a: &Chunk, b: &Chunk| a.version == b.version && a.days != b.days && a.days.clone().any(|day| b.days.contains(&day));
        let has_conflict = chunks.iter().any(|a| chunks.iter().any(|b| clash(a, b)));
        prop_assert_eq!(!timeline.conflicts().is_empty(), has_conflict);
        let keys = members.iter().map(|(_, segment)| (segment.interval(), segment.version()));
        prop_assert_eq!(find_conflict(keys).is_some(), has_conflict);

        let is_complete = |chunk: &Chunk| (0..chunk.core).all(|partition| chunk.partitions.contains(&partition));
        let winner = |day| chunks.iter().filter(|chunk| is_complete(chunk) && chunk.days.contains(&day)).map(|chunk| chunk.version).max();
        let shows = |chunk: &Chunk, day| is_complete(chunk) && chunk.days.contains(&day) && winner(day) == Some(chunk.version);
        for (position, (chunk, _)) in members.iter().enumerate() {
            prop_assert_eq!(timeline.is_overshadowed(position), chunk.days.clone().all(|day| winner(day) > Some(chunk.version)));
        }
        if !has_conflict {
            let showing = |days: std::ops::Range<u32>| -> Vec<usize> {
                (0..members.len()).filter(|&position| days.clone().any(|day| shows(members[position].0, day))).collect()
            };
            prop_assert_eq!(timeline.visible().collect::<Vec<_>>(), showing(1..20));
            prop_assert_eq!(timeline.visible_in(interval("2027-01-05/2027-01-08")), showing(5..8));
            prop_assert_eq!(timeline.incomplete().len(), chunks.iter().filter(|chunk| !is_complete(chunk)).count());
        }
    }
}
