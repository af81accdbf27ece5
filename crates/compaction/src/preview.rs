//! Shows what a spec would do.

use dolmen_druid::{Error, Listing, Result, input};
use dolmen_model::Instant;
use dolmen_planner::{Job, Plan, SkipReason, Spec};
use dolmen_proto::{PlanCompactionRequest, PlanDetail, PlanOutline, PlannedJob, SkippedInterval, Tier};
use dolmen_store::Reader;

use crate::planning::{last_end, with_whole_plan};
use crate::supervisors::invalid;
use crate::{druid, settings};

/// Plans a spec over its datasource's stored segments.
pub fn plan(
    reader: &Reader,
    request: &PlanCompactionRequest,
    now: Instant,
) -> Result<(PlanOutline, Listing<PlannedJob>)> {
    let now = input::parsed(&request.now)?.unwrap_or(now);
    let mut context = settings::context(reader)?;
    context.templates.extend(request.templates.iter().map(|it| (it.id.clone(), it.payload.to_vec())));
    let spec = Spec::parse(&request.spec, &context).map_err(invalid)?;
    let end = last_end(reader, spec.data_source())?;
    let rival = druid::rival(reader, spec.data_source())?;
    let describe = |plan: &Plan, mut warnings: Vec<String>| {
        warnings.extend(rival);
        let jobs = Vec::from_iter(plan.jobs.iter().map(|job| Ok(describe_job(job, request.detail()))));
        Ok((outline(&spec, plan, end.is_some(), warnings)?, Box::new(jobs.into_iter()) as Listing<_>))
    };
    if request.detail() == PlanDetail::Tiers {
        let tiers = spec.tiers(now, end).map_err(|reason| Error::Invalid(reason.to_string()))?;
        return describe(&Plan { tiers, ..Plan::default() }, Vec::new());
    }
    with_whole_plan(reader, &spec, &[], now, |plan, survey| {
        describe(plan, survey.unreadable.iter().map(|(_, problem)| problem.clone()).collect())
    })
}

/// Returns all of a plan but its jobs, unless the spec's rules contradict each other.
pub fn outline(
    spec: &Spec,
    plan: &Plan,
    has_segments: bool,
    mut warnings: Vec<String>,
) -> Result<PlanOutline> {
    if let Some(SkipReason::Invalid(cause)) = plan.skipped.first().map(|skipped| &skipped.reason) {
        return Err(invalid(cause.clone()));
    }
    let datasource = spec.data_source().to_owned();
    warnings.extend((!has_segments).then(|| format!("datasource {datasource} has no used segments")));
    let sizes = |tier: usize| plan.jobs.iter().filter(move |job| job.tier == tier).map(|job| job.bytes);
    let tiers = plan.tiers.iter().enumerate().map(|(index, tier)| describe_tier(tier, sizes(index)));
    let skipped = (plan.skipped.iter())
        .map(|it| SkippedInterval { interval: it.interval.to_string(), reason: it.reason.to_string() });
    Ok(PlanOutline { datasource, tiers: tiers.collect(), skipped: skipped.collect(), warnings })
}

/// Describes a tier whose jobs have these sizes.
pub(crate) fn describe_tier(tier: &dolmen_planner::Tier, sizes: impl Iterator<Item = u64>) -> Tier {
    let (jobs, bytes) = sizes.fold((0, 0u64), |(jobs, bytes), size| (jobs + 1, bytes.saturating_add(size)));
    Tier {
        interval: tier.range.to_string(),
        granularity: tier.granularity().map(ToString::to_string),
        rules: tier.rules.clone(),
        fingerprint: tier.fingerprint().into(),
        jobs,
        bytes,
    }
}

/// Describes a job of a plan.
pub fn describe_job(job: &Job, detail: PlanDetail) -> PlannedJob {
    let whole = (detail == PlanDetail::Tasks).then(|| (job.segment_ids(), job.task.to_string().into()));
    let (segments, task) = whole.unwrap_or_default();
    PlannedJob {
        interval: job.interval.to_string(),
        tier: job.tier as u32,
        bytes: job.bytes,
        reason: job.reason.to_string(),
        destroys: job.destroys.iter().map(|&loss| loss.into()).collect(),
        slots: job.slots,
        segment_count: job.segments.len() as u64,
        segments,
        task,
    }
}
