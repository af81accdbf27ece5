//! Says where each interval of a datasource stands.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dolmen_druid::{Listing, Result, input};
use dolmen_model::{Instant, Interval};
use dolmen_planner::{Plan, Spec, timeline_of};
use dolmen_proto::{ExplainCompactionRequest, Explanation};
use dolmen_store::Reader;

use crate::druid;
use crate::jobs::{Job, Stage};
use crate::planning::{Survey, with_whole_plan};
use crate::settings::{self, Settings};
use crate::supervisors::{self, Supervisor};
use crate::tables::{self, JOBS};

/// Explains each interval that has data or a job, the newest first. Neighbours that have no job, and stand
/// alike, are one.
pub fn explain(
    reader: &Reader,
    request: &ExplainCompactionRequest,
    now: Instant,
) -> Result<Listing<Explanation>> {
    let datasource = input::required("datasource", &request.datasource)?;
    let supervisor = Supervisor::of(reader, datasource)?;
    let spec =
        supervisor.parse(&settings::context(reader)?).map_err(supervisors::invalid)?.with_suspended(false);
    with_whole_plan(reader, &spec, &supervisor.status.suspect, now, |plan, survey| {
        explain_plan(reader, &supervisor, &spec, plan, survey)
    })
}

fn explain_plan(
    reader: &Reader,
    supervisor: &Supervisor,
    spec: &Spec,
    plan: &Plan,
    survey: &Survey,
) -> Result<Listing<Explanation>> {
    let obstacle = obstacle(reader, supervisor)?;

    let mut lines = BTreeMap::new();
    let mut say = |interval: Interval, state: &str, reason: String, job_id: String| {
        lines.insert(
            Reverse(interval),
            Explanation { state: state.into(), reason, job_id, interval: String::new() },
        );
    };
    for slice in timeline_of(spec, &survey.segments).slices().iter().filter(|_| !plan.tiers.is_empty()) {
        if !plan.tiers.iter().any(|tier| tier.range.overlaps(slice.interval)) {
            say(
                slice.interval,
                "waiting",
                "it is too new for any rule, or within the skip offset".into(),
                String::new(),
            );
        }
    }
    plan.done.iter().for_each(|&interval| say(interval, "done", done(plan, interval), String::new()));
    plan.skipped.iter().for_each(|it| say(it.interval, "skipped", it.reason.to_string(), String::new()));
    survey
        .unreadable
        .iter()
        .for_each(|(interval, problem)| say(*interval, "skipped", problem.clone(), String::new()));
    plan.jobs
        .iter()
        .for_each(|job| say(job.interval, "waiting", format!("{}; {obstacle}", job.reason), String::new()));
    for row in tables::rows(reader, JOBS, |query| query.equals("datasource", &supervisor.datasource))? {
        let job = Job::read(&row?)?;
        let state = if job.stage == Stage::Parked { "failing" } else { job.state() };
        let reason = match (&job.stage, job.note()) {
            (Stage::Waiting, note) => {
                format!("{}; {}", job.reason(), input::given(&note).unwrap_or(&obstacle))
            }
            (_, note) => note,
        };
        say(job.interval, state, reason, job.id);
    }

    let mut merged: Vec<(Interval, Explanation)> = Vec::new();
    for (Reverse(interval), line) in lines {
        match merged.last_mut() {
            Some((span, last)) if *last == line => *span = span.span(interval),
            _ => merged.push((interval, line)),
        }
    }
    Ok(Box::new(
        merged.into_iter().map(|(interval, line)| Ok(Explanation { interval: interval.to_string(), ..line })),
    ))
}

fn done(plan: &Plan, interval: Interval) -> String {
    match plan.tiers.iter().find(|tier| tier.range.overlaps(interval)).filter(|tier| !tier.rules.is_empty()) {
        Some(tier) => format!("it is in the target state of {}", tier.rules.join(", ")),
        None => "it is in the target state".into(),
    }
}

/// Says what a job that could start is waiting for.
pub(crate) fn obstacle(reader: &Reader, supervisor: &Supervisor) -> Result<String> {
    if supervisor.status.is_suspended {
        return Ok("the supervisor is suspended".into());
    }
    let usual = match Settings::read(reader)?.overlords.is_empty() {
        true => "no worker has taken it, and no Druid is set (`dolmen compaction settings --overlord URL`)",
        false => "it waits for a free slot, and for any task that has locked its interval",
    };
    Ok(druid::rival(reader, &supervisor.datasource)?
        .or(supervisor.status.obstacle.clone())
        .unwrap_or(usual.into()))
}
