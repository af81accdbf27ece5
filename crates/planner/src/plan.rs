//! Decides, for each candidate of each tier, between a job, a skip and nothing to do.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use dolmen_model::{Instant, Interval, Segment, Timeline};

use crate::candidates::{Candidate, Finder};
use crate::policy::bytes_of;
use crate::state::Judge;
use crate::task::{Order, slots_of};
use crate::{Engine, Job, Plan, Reason, SkipReason, Skipped, Spec, Tier, deletions};

/// What the planner needs to know of the metadata store.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// The used segments. Those of other datasources than the spec's are ignored.
    pub segments: &'a [Segment],
    /// The payloads of the indexing states table, by fingerprint.
    pub indexing_states: &'a BTreeMap<String, Vec<u8>>,
    /// Intervals that no job may overlap, such as those of segments whose payload cannot be read.
    pub held_back: &'a [Interval],
    /// Intervals whose segments may not be in the state that they claim.
    pub suspect: &'a [Interval],
}

impl Default for Input<'_> {
    fn default() -> Self {
        static NO_STATES: BTreeMap<String, Vec<u8>> = BTreeMap::new();
        Input { segments: &[], indexing_states: &NO_STATES, held_back: &[], suspect: &[] }
    }
}

/// Returns the jobs that bring a datasource closer to what its spec asks for at `now`.
///
/// It never fails: whatever stands in the way of a job is reported in [`Plan::skipped`].
pub fn plan<'a>(spec: &Spec, input: Input<'a>, now: Instant) -> Plan<'a> {
    let timeline = timeline_of(spec, input.segments);
    match spec.tiers(now, end_of_data(&timeline)) {
        Ok(tiers) => plan_tiers(spec, tiers, &timeline, input),
        Err(reason) => {
            Plan { skipped: vec![Skipped { interval: Interval::ETERNITY, reason }], ..Plan::default() }
        }
    }
}

/// Returns the timeline of those segments that are of a spec's datasource.
pub fn timeline_of<'a>(spec: &Spec, segments: &'a [Segment]) -> Timeline<'a> {
    Timeline::new(segments.iter().filter(|segment| segment.data_source() == spec.data_source()))
}

/// Returns where the last visible segment ends, which skip offsets count from.
pub fn end_of_data(timeline: &Timeline<'_>) -> Option<Instant> {
    timeline.slices().last().map(|slice| slice.chunk_interval.end)
}

/// Widens a part of time to whole buckets of the tiers that it overlaps.
///
/// A part that this leaves as it is, and whose ends no segment crosses, has the same jobs whether it is
/// planned by itself or with all the rest.
pub fn whole_buckets(tiers: &[Tier], part: Interval) -> Interval {
    let widened = tiers.iter().filter(|tier| tier.range.overlaps(part)).map(|tier| {
        let shared = part.intersection(tier.range);
        tier.granularity()
            .map_or(Ok(shared), |granularity| granularity.widen(shared))
            .unwrap_or(Interval::ETERNITY)
    });
    widened.fold(part, Interval::span)
}

/// Plans tiers that have been laid out, on the timeline of `input`.
pub fn plan_tiers<'a>(spec: &Spec, tiers: Vec<Tier>, timeline: &Timeline<'a>, input: Input<'a>) -> Plan<'a> {
    if spec.suspended() {
        let skipped = vec![Skipped { interval: Interval::ETERNITY, reason: SkipReason::Suspended }];
        return Plan { tiers, skipped, ..Plan::default() };
    }
    let held_back = input.held_back.iter().map(|&by| (by, SkipReason::HeldBack { by }));
    let excluded = spec.skip_intervals.iter().map(|&by| (by, SkipReason::Excluded { by }));
    let conflicts = (timeline.conflicts().iter())
        .map(|conflict| (conflict.first.span(conflict.second), SkipReason::Conflict(conflict.clone())));
    let barriers: Vec<_> = held_back.chain(excluded).chain(conflicts).collect();

    let (finder, mut plan, mut jobs) = (Finder::new(timeline), Plan::default(), Vec::new());
    for (index, tier) in tiers.iter().enumerate().filter(|(_, tier)| !tier.range.is_empty()) {
        let judge = Judge::new(&tier.target, input.indexing_states);
        let mut search = Search { spec, tier, timeline, barriers: &barriers, suspect: input.suspect, judge };
        let mut umbrellas = HashSet::new();
        let searched = finder.for_each(tier, |candidate| {
            let (umbrella, interval) = (candidate.umbrella, candidate.interval.intersection(tier.range));
            if !umbrellas.contains(&umbrella) {
                match search.decide(candidate, index) {
                    Ok(None) => plan.done.push(interval),
                    Ok(Some(job)) => {
                        umbrellas.insert(umbrella);
                        jobs.push((umbrella, job));
                    }
                    Err(reason) => plan.skipped.push(Skipped { interval, reason }),
                }
            }
        });
        plan.skipped.extend(searched.err().map(|reason| Skipped { interval: tier.range, reason }));
    }
    jobs.sort_by_key(|(umbrella, job)| Reverse((job.urgency, *umbrella)));
    plan.skipped.sort_by_key(|skipped| Reverse(skipped.interval));
    plan.skipped.dedup_by_key(|skipped| skipped.interval);
    Plan { tiers, jobs: jobs.into_iter().map(|(_, job)| job).collect(), ..plan }
}

/// What the candidates of one tier are decided by.
struct Search<'s, 'a> {
    spec: &'s Spec,
    tier: &'s Tier,
    timeline: &'s Timeline<'a>,
    barriers: &'s [(Interval, SkipReason)],
    suspect: &'s [Interval],
    judge: Judge<'s, 'a>,
}

impl<'a> Search<'_, 'a> {
    /// Returns a job, nothing if none is needed, or why one that is needed cannot run.
    fn decide(&mut self, candidate: Candidate<'a>, tier: usize) -> Result<Option<Job<'a>>, SkipReason> {
        let Candidate { segments, span, interval, .. } = candidate;
        let (target, is_suspect) = (&*self.tier.target, self.suspect.iter().any(|it| it.overlaps(interval)));
        let (reason, uncompacted) = match self.judge.reason_to_compact(&segments) {
            _ if matches!(segments[..], [only] if only.is_tombstone()) => return Ok(None),
            _ if is_suspect => (Reason::LateRows, segments.clone()),
            Some(found) => found,
            None => return Ok(None),
        };
        let bytes = bytes_of(&segments);
        self.check_obstacles(interval, bytes)?;
        let rating = self.spec.policy.rate(&uncompacted, bytes)?;

        // The task reads all that is visible in its interval, which can be more than called for it.
        let read: Vec<&Segment> =
            self.timeline.visible_in(interval).into_iter().map(|at| self.timeline.segment(at)).collect();
        let (transform, is_pruned) = if target.deletes {
            let applied = if is_suspect { Vec::new() } else { self.judge.deletions_applied(&read) };
            deletions::for_task(&target.json, |clause| Judge::is_among(clause, &applied))
        } else {
            (target.json["transformSpec"].clone(), false)
        };
        let is_enclosed = read.iter().all(|segment| interval.contains(segment.interval()));
        let is_minor = rating.is_minor && is_enclosed && target.engine == Engine::Msq && target.sql.is_none();
        let minor = is_minor.then_some(&uncompacted[..]);
        let order = Order {
            data_source: self.spec.data_source(),
            interval,
            target,
            reason: &reason,
            transform,
            read: &read,
            is_enclosed,
            minor,
        };
        let (task, destroys) = (order.task(), order.destroys());
        Ok(Some(Job {
            interval,
            span,
            tier,
            bytes: minor.map_or(bytes, bytes_of),
            slots: slots_of(&task),
            task,
            destroys,
            is_pruned,
            urgency: rating.urgency,
            segments: if is_minor { uncompacted } else { segments },
            reason,
        }))
    }

    fn check_obstacles(&self, interval: Interval, bytes: u64) -> Result<(), SkipReason> {
        let limit = self.tier.target.input_bytes_max;
        // A job that left its tier would roll up or filter rows that the tier's rule is not about.
        if !self.tier.range.contains(interval) {
            return Err(SkipReason::CrossesTier { job: interval });
        }
        if bytes > limit {
            return Err(SkipReason::TooLarge { bytes, limit });
        }
        let barrier = self.barriers.iter().find(|(barrier, _)| barrier.overlaps(interval));
        barrier.map_or(Ok(()), |(_, reason)| Err(reason.clone()))
    }
}
