//! What the leader has left to do for a datasource, from its stored jobs and skips.

use std::cmp::Reverse;

use dolmen_druid::{Result, input};
use dolmen_model::{Instant, Interval};
use dolmen_proto::{Backlog, GetCompactionProgressRequest, GetCompactionProgressResponse};
use dolmen_store::Reader;

use crate::jobs::Job;
use crate::planning::last_end;
use crate::supervisors::{self, Supervisor};
use crate::tables::{self, JOBS};
use crate::{explain, preview, settings, skips};

/// Returns a supervisor's tiers and its backlog.
pub fn progress(
    reader: &Reader,
    request: &GetCompactionProgressRequest,
    now: Instant,
) -> Result<GetCompactionProgressResponse> {
    let datasource = input::required("datasource", &request.datasource)?;
    let supervisor = Supervisor::of(reader, datasource)?;
    let spec = supervisor.parse(&settings::context(reader)?).map_err(supervisors::invalid)?;
    // Tiers that cannot be laid out are among the supervisor's problems.
    let tiers = spec.tiers(now, last_end(reader, datasource)?).unwrap_or_default();

    let skipped =
        |(interval, reason)| (interval, Backlog { state: "skipped".into(), reason, ..Backlog::default() });
    let mut items = Vec::from_iter(skips::of(reader, datasource)?.into_iter().map(skipped));
    for row in tables::rows(reader, JOBS, |query| query.equals("datasource", datasource))? {
        let job = Job::read(&row?)?;
        items.push((job.interval, job.backlog()));
    }
    let sizes = |range: Interval| {
        items
            .iter()
            .filter(move |(interval, it)| it.jobs > 0 && range.contains(*interval))
            .map(|(_, it)| it.bytes)
    };
    Ok(GetCompactionProgressResponse {
        obstacle: explain::obstacle(reader, &supervisor)?,
        state: supervisor.status.state,
        tiers: tiers.iter().map(|tier| preview::describe_tier(tier, sizes(tier.range))).collect(),
        backlog: merged(items),
        revision: 0,
    })
}

fn merged(mut items: Vec<(Interval, Backlog)>) -> Vec<Backlog> {
    items.sort_by_key(|&(interval, _)| Reverse(interval));
    items.dedup_by(|(interval, item), (span, kept)| {
        let joins = interval.end >= span.start && (&item.state, &item.reason) == (&kept.state, &kept.reason);
        if joins {
            *span = span.span(*interval);
            kept.jobs += item.jobs;
            kept.segments += item.segments;
            kept.bytes = kept.bytes.saturating_add(item.bytes);
        }
        joins
    });
    items.into_iter().map(|(interval, item)| Backlog { interval: interval.to_string(), ..item }).collect()
}
