//! Checks segments, one by one and as timelines.

use std::collections::{BTreeMap, BTreeSet};

use dolmen_druid::Result;
use dolmen_druid::segments::{check_columns, touched};
use dolmen_model::layout::SEGMENTS;
use dolmen_model::{Segment, SegmentParser, Timeline};

use super::{CONFLICTING_SET, Examination, Fix, ID_MISMATCH, INCOMPLETE_SET, RUNAWAY, UNPARSABLE};

/// Druid cannot allocate past 32,767 partitions of one interval, and slows down long before.
const PARTITIONS_MAX: usize = 1000;
const USED_MAX: usize = 100_000;
const UNUSED_MAX: usize = 1_000_000;

/// Returns every datasource that has a segment, used or not.
pub(super) fn check(examination: &mut Examination) -> Result<BTreeSet<String>> {
    let mut parser = SegmentParser::default();
    let mut datasources: BTreeMap<String, (Vec<Segment>, usize)> = BTreeMap::new();
    for row in examination.rows(&SEGMENTS)? {
        let row = row?;
        let is_used = row.boolean("used")?;
        let (used, unused) = datasources.entry(row.text("datasource")?.into()).or_default();
        *unused += usize::from(!is_used);
        match parser.parse(&row.bytes("payload")?) {
            Ok(segment) => match check_columns(&segment, |column| row.optional_text(column)) {
                Ok(()) => used.extend(is_used.then_some(segment)),
                Err(cause) => _ = examination.find_in(ID_MISMATCH, &row, cause, None),
            },
            // Druid cannot serve it either way, and one that is used can stop it from polling any.
            Err(cause) if is_used => {
                let values = [("used", false.into())].into_iter().chain(touched(&row, examination.now));
                let fix = Fix::Update(row.clone(), "mark it unused", values.collect());
                examination.find_in(UNPARSABLE, &row, cause, Some(fix));
            }
            Err(cause) => {
                _ = examination.find_in(super::LEFTOVER, &row, format!("it is unused, and {cause}"), None)
            }
        }
    }
    for (name, (used, unused)) in &datasources {
        check_timeline(examination, name, used);
        for (count, most, what) in [
            (used.len(), USED_MAX, "used segments; compact them"),
            (*unused, UNUSED_MAX, "unused segments; kill them"),
        ] {
            if count > most {
                examination.find(RUNAWAY, name.clone(), format!("it has {count} {what}"), None);
            }
        }
    }
    Ok(datasources.into_keys().collect())
}

fn check_timeline(examination: &mut Examination, name: &str, used: &[Segment]) {
    let timeline = Timeline::new(used);
    for conflict in timeline.conflicts() {
        examination.find(CONFLICTING_SET, name.into(), format!("{conflict}; mark one set unused"), None);
    }
    // What is being retired loses its partitions one by one.
    let needed = used.iter().enumerate().filter(|(position, _)| !timeline.is_overshadowed(*position));
    let mut chunks = BTreeMap::new();
    needed.for_each(|(_, segment)| *chunks.entry((segment.interval(), segment.version())).or_insert(0) += 1);
    for (interval, version) in timeline.incomplete().iter().filter(|chunk| chunks.contains_key(chunk)) {
        let detail = format!("version {version} of {interval} lacks a partition, so no query sees any of it");
        examination.find(INCOMPLETE_SET, name.into(), detail, None);
    }
    for ((interval, _), count) in chunks.into_iter().filter(|(_, count)| *count > PARTITIONS_MAX) {
        examination.find(
            RUNAWAY,
            name.into(),
            format!("{interval} has {count} partitions; compact it"),
            None,
        );
    }
}
