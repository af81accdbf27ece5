//! Decides, for each candidate of each tier, between a job, a skip and nothing to do.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use dolmen_model::{Instant, Interval, Segment, Timeline};

use crate::candidates::{Candidate, Finder, common};
use crate::state::Judge;
use crate::{Job, Plan, SkipReason, Skipped, Spec, Tier, cascade, task};

/// What the planner needs to know of the metadata store.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// The used segments. Those of other datasources than the spec's are ignored.
    pub segments: &'a [Segment],
    /// The payloads of the indexing states table, by fingerprint.
    pub indexing_states: &'a BTreeMap<String, Vec<u8>>,
    /// Intervals that no job may overlap, such as those of segments whose payload cannot be read.
    pub held_back: &'a [Interval],
}

impl Default for Input<'_> {
    fn default() -> Self {
        static NO_STATES: BTreeMap<String, Vec<u8>> = BTreeMap::new();
        Input { segments: &[], indexing_states: &NO_STATES, held_back: &[] }
    }
}

/// Returns the jobs that bring a datasource closer to what its spec asks for at `now`.
///
/// It never fails: whatever stands in the way of a job is reported in [`Plan::skipped`].
pub fn plan<'a>(spec: &Spec, input: Input<'a>, now: Instant) -> Plan<'a> {
    let skip_all = |reason| vec![Skipped { interval: Interval::ETERNITY, reason }];
    match cascade::tiers(&spec.rules, now) {
        Err(reason) => Plan { skipped: skip_all(reason), ..Plan::default() },
        Ok(tiers) if spec.suspended() => {
            Plan { tiers, skipped: skip_all(SkipReason::Suspended), ..Plan::default() }
        }
        Ok(tiers) => plan_tiers(spec.data_source(), tiers, input),
    }
}

/// Plans `tiers`, which come newest first.
pub(crate) fn plan_tiers<'a>(data_source: &str, tiers: Vec<Tier>, input: Input<'a>) -> Plan<'a> {
    let timeline =
        Timeline::new(input.segments.iter().filter(|segment| segment.data_source() == data_source));
    let finder = Finder::new(&timeline);
    let held_back = input.held_back.iter().map(|&by| (by, SkipReason::HeldBack { by }));
    let conflicts = (timeline.conflicts().iter())
        .map(|conflict| (conflict.first.span(conflict.second), SkipReason::Conflict(conflict.clone())));
    let barriers: Vec<(Interval, SkipReason)> = held_back.chain(conflicts).collect();

    let mut jobs = Vec::new();
    let mut skipped = Vec::new();
    for (index, tier) in tiers.iter().enumerate().filter(|(_, tier)| !tier.range.is_empty()) {
        let mut judge = Judge::new(&tier.target.state, input.indexing_states);
        let mut umbrellas = HashSet::new();
        let searched = finder.for_each(tier, |candidate| {
            let is_lone_tombstone = matches!(candidate.segments[..], [only] if only.is_tombstone());
            if is_lone_tombstone || umbrellas.contains(&candidate.umbrella) {
                return;
            }
            let Some(reason) = judge.reason_to_compact(&candidate.segments) else { return };
            let bytes = candidate.segments.iter().map(|segment| segment.size()).fold(0, u64::saturating_add);
            if let Some(reason) = find_obstacle(&candidate, bytes, tier, &barriers) {
                skipped.push(Skipped { interval: common(candidate.interval, tier.range), reason });
                return;
            }
            let task = task::build(data_source, &candidate, &tier.target, &reason);
            let Candidate { segments, umbrella, interval } = candidate;
            umbrellas.insert(umbrella);
            jobs.push((umbrella, Job { interval, tier: index, segments, bytes, reason, task }));
        });
        if let Err(reason) = searched {
            skipped.push(Skipped { interval: tier.range, reason });
        }
    }

    jobs.sort_by_key(|&(umbrella, _)| Reverse(umbrella));
    skipped.sort_by_key(|skipped| Reverse(skipped.interval));
    skipped.dedup_by_key(|skipped| skipped.interval);
    Plan { tiers, jobs: jobs.into_iter().map(|(_, job)| job).collect(), skipped }
}

fn find_obstacle(
    candidate: &Candidate,
    bytes: u64,
    tier: &Tier,
    barriers: &[(Interval, SkipReason)],
) -> Option<SkipReason> {
    let limit = tier.target.input_bytes_max;
    // A job that left its tier would roll up or filter rows that the tier's rule is not about.
    if !tier.range.contains(candidate.interval) {
        Some(SkipReason::CrossesTier { job: candidate.interval })
    } else if bytes > limit {
        Some(SkipReason::TooLarge { bytes, limit })
    } else {
        barriers
            .iter()
            .find(|(barrier, _)| barrier.overlaps(candidate.interval))
            .map(|(_, reason)| reason.clone())
    }
}
