//! Plans one datasource: all of it at first, and then the parts that have changed.

use std::collections::BTreeMap;

use dolmen_druid::Result;
use dolmen_model::{Instant, Interval};
use dolmen_planner::{
    Input, Plan, SkipReason, Spec, Tier, end_of_data, moved_between, plan_tiers, timeline_of, whole_buckets,
};
use dolmen_store::{Direction, Query, Reader};

use super::survey::{self, Survey};
use crate::jobs::{self, Work};
use crate::skips::Skips;
use crate::tables::{self, JOBS};

/// Where a segment is longer than this, or has no end, a part of time cannot be planned by itself.
const PART_SEGMENT_MS_MAX: i64 = 20 * 366 * 86_400_000;

const PROBLEMS_MAX: usize = 20;

/// The work that is planned for a part of time. A stored job there that it lacks is no longer needed.
pub(super) struct Part {
    pub interval: Interval,
    pub work: BTreeMap<Interval, Work>,
    pub skips: Skips,
}

impl Part {
    /// Returns the plan that has no work at any time.
    pub fn nothing() -> Part {
        Part { interval: Interval::ETERNITY, work: BTreeMap::new(), skips: BTreeMap::new() }
    }
}

/// What planning is done from.
#[derive(Clone, Copy)]
pub(super) struct Scene<'a> {
    pub reader: &'a Reader,
    pub now: Instant,
    pub suspect: &'a [Interval],
}

/// What is remembered of a datasource from one round to the next.
pub(super) struct Watch {
    spec: Spec,
    tiers: Result<Vec<Tier>, SkipReason>,
    end_of_data: Option<Instant>,
    /// No used segment is longer, and no stored job.
    longest_segment_ms: i64,
    longest_job_ms: i64,
    problems: Vec<(Interval, String)>,
}

impl Watch {
    pub fn new(spec: Spec) -> Watch {
        Watch {
            spec,
            tiers: Ok(Vec::new()),
            end_of_data: None,
            longest_segment_ms: 0,
            longest_job_ms: 0,
            problems: Vec::new(),
        }
    }

    pub fn problems(&self) -> Vec<String> {
        match &self.tiers {
            Err(reason) => vec![reason.to_string()],
            Ok(_) if self.end_of_data.is_none() && self.problems.is_empty() => {
                vec![format!("datasource {} has no used segments", self.spec.data_source())]
            }
            Ok(_) => self.problems.iter().take(PROBLEMS_MAX).map(|(_, problem)| problem.clone()).collect(),
        }
    }

    pub fn plan_all(&mut self, scene: Scene) -> Result<Vec<Part>> {
        // Whoever suspends a large datasource should not have to wait until all of it has been read.
        if self.spec.suspended() {
            self.end_of_data = survey::last_end(scene.reader, self.spec.data_source())?;
            self.tiers = self.spec.tiers(scene.now, self.end_of_data);
            return Ok(vec![Part::nothing()]);
        }
        let survey = Survey::around(scene.reader, self.spec.data_source(), Interval::ETERNITY)?;
        self.longest_segment_ms = survey.intervals().map(survey::length).max().unwrap_or(0);
        for row in
            tables::rows(scene.reader, JOBS, |query| query.equals("datasource", self.spec.data_source()))?
        {
            self.longest_job_ms = self.longest_job_ms.max(survey::length(jobs::interval_of(&row?)?));
        }
        Ok(vec![self.plan_part(scene, Interval::ETERNITY, &survey)?])
    }

    /// Plans the intervals that have changed, and those that time or new data has moved to another tier.
    pub fn plan_changes(&mut self, scene: Scene, changed: &[Interval]) -> Result<Vec<Part>> {
        if self.spec.suspended() {
            return if changed.is_empty() { Ok(Vec::new()) } else { self.plan_all(scene) };
        }
        self.longest_segment_ms =
            changed.iter().copied().map(survey::length).fold(self.longest_segment_ms, i64::max);
        if self.longest_segment_ms > PART_SEGMENT_MS_MAX && !changed.is_empty()
            || !self.follow_end_of_data(scene, changed)?
        {
            return self.plan_all(scene);
        }
        let tiers = self.spec.tiers(scene.now, self.end_of_data);
        let moved = match (&self.tiers, &tiers) {
            (Ok(before), Ok(after)) => moved_between(before, after),
            (Err(_), Err(_)) => Vec::new(),
            _ => return self.plan_all(scene),
        };
        if self.longest_segment_ms > PART_SEGMENT_MS_MAX && !moved.is_empty() {
            return self.plan_all(scene);
        }
        self.tiers = tiers;
        let mut parts: Vec<Part> = Vec::new();
        for &interval in moved.iter().chain(changed) {
            if !parts.iter().any(|part| part.interval.contains(interval)) {
                let widen = |part| self.widen(scene.reader, part);
                let (part, survey) =
                    Survey::enclosing(scene.reader, self.spec.data_source(), interval, widen)?;
                parts.push(self.plan_part(scene, part, &survey)?);
            }
        }
        Ok(parts)
    }

    /// Finds where the data now ends, and returns whether the changes were enough to tell.
    fn follow_end_of_data(&mut self, scene: Scene, changed: &[Interval]) -> Result<bool> {
        let at_end = changed.iter().copied().filter(|it| self.end_of_data.is_none_or(|end| it.end >= end));
        let Some(tail) = at_end.reduce(Interval::span) else { return Ok(true) };
        let (_, survey) = Survey::enclosing(scene.reader, self.spec.data_source(), tail, Ok)?;
        let end = end_of_data(&timeline_of(&self.spec, &survey.segments));
        let before = std::mem::replace(&mut self.end_of_data, end);
        Ok(end >= before)
    }

    /// Widens a part of time to whole buckets, and to the stored jobs that overlap it.
    fn widen(&self, reader: &Reader, part: Interval) -> Result<Interval> {
        let mut wider = whole_buckets(self.tiers.as_deref().unwrap_or_default(), part);
        let near = |query: Query| {
            let query = query
                .equals("datasource", self.spec.data_source())
                .ordered_by("start_ms", Direction::Ascending);
            query
                .above("start_ms", part.start.millis().saturating_sub(self.longest_job_ms))
                .below("start_ms", part.end.millis())
        };
        for row in tables::rows(reader, JOBS, near)? {
            wider = Some(jobs::interval_of(&row?)?)
                .filter(|job| job.overlaps(part))
                .map_or(wider, |job| wider.span(job));
        }
        Ok(wider)
    }

    fn plan_part(&mut self, scene: Scene, interval: Interval, survey: &Survey) -> Result<Part> {
        let timeline = timeline_of(&self.spec, &survey.segments);
        if interval == Interval::ETERNITY {
            self.end_of_data = end_of_data(&timeline);
            self.tiers = self.spec.tiers(scene.now, self.end_of_data);
        }
        let input = Input {
            segments: &survey.segments,
            indexing_states: &survey::indexing_states(scene.reader, self.spec.data_source())?,
            held_back: &survey.held_back(),
            suspect: scene.suspect,
        };
        let plan = plan_tiers(&self.spec, self.tiers.clone().unwrap_or_default(), &timeline, input);

        self.problems.retain(|(place, _)| !place.overlaps(interval));
        self.problems.extend(survey.unreadable.iter().cloned());
        let skipped = plan.skipped.iter().filter(|skipped| is_problem(&skipped.reason));
        self.problems
            .extend(skipped.map(|it| (it.interval, format!("{} is skipped: {}", it.interval, it.reason))));
        self.problems.sort();

        let work = work_of(&plan);
        self.longest_job_ms = work.keys().copied().map(survey::length).fold(self.longest_job_ms, i64::max);
        let skipped = plan.skipped.iter().map(|it| (it.interval, it.reason.to_string()));
        let skips = skipped.chain(survey.unreadable.iter().cloned());
        Ok(Part { interval, work, skips: skips.filter(|&(skipped, _)| interval.contains(skipped)).collect() })
    }
}

/// The other reasons are what the spec asks for, or have been reported already.
fn is_problem(reason: &SkipReason) -> bool {
    matches!(
        reason,
        SkipReason::Unbounded { .. }
            | SkipReason::Unbucketable(_)
            | SkipReason::Conflict(_)
            | SkipReason::TooLarge { .. }
    )
}

fn work_of(plan: &Plan) -> BTreeMap<Interval, Work> {
    let mut jobs = Vec::from_iter(&plan.jobs);
    jobs.sort_by_key(|job| job.interval);
    let alike = jobs.chunk_by(|a, b| a.interval == b.interval);
    alike.map(|jobs| (jobs[0].interval, Work::of(jobs, &plan.tiers[jobs[0].tier]))).collect()
}
