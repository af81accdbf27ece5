//! The leader's loop. A datasource is planned again when its spec or its segments have changed, or when
//! time has moved its tiers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use dolmen_druid::segments::{interval_of, of_datasource};
use dolmen_druid::{Error, Result};
use dolmen_model::layout::{INDEXING_STATES, SEGMENTS};
use dolmen_model::{Instant, Interval, SegmentParser};
use dolmen_planner::{Input, SkipReason, Spec, plan};
use dolmen_proto::{CompactionJob, CompactionSupervisor, ListIndexingStatesRequest};
use dolmen_raft::{Leadership, blocking};
use dolmen_store::{Actor, FeedPosition, Isolation, Reader, Request, Store};

use crate::jobs;
use crate::specs::{self, PLANNING};
use crate::tables::{self, SPECS};

const ROUND_PAUSE: Duration = Duration::from_millis(200);
const FAILURE_PAUSE: Duration = Duration::from_secs(2);

/// How often tiers are checked against the time.
const TIER_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// After a round, the loop rests this many times as long as the round took.
const REST_FACTOR: u32 = 3;

const PROBLEMS_MAX: usize = 20;

/// Plans whenever this node leads. It never returns.
pub async fn run(store: Store) {
    loop {
        let leadership = store.leading().await;
        let mut planner = Planner { store: &store, leadership, seen: None, tiers: BTreeMap::new() };
        tokio::select! {
            () = planner.keep_planning() => {}
            () = store.replica().ended(leadership) => {}
        }
    }
}

struct Planner<'a> {
    store: &'a Store,
    leadership: Leadership,
    /// The revision that the last whole round read.
    seen: Option<u64>,
    /// The tiers that each datasource was last planned with.
    tiers: BTreeMap<String, Vec<Interval>>,
}

/// What planning one spec came to.
struct Outcome {
    state: &'static str,
    problems: Vec<String>,
    /// Absent if planning failed, which leaves the stored jobs as they are.
    jobs: Option<BTreeMap<Interval, CompactionJob>>,
}

impl Planner<'_> {
    async fn keep_planning(&mut self) {
        let mut tiers_checked = tokio::time::Instant::now();
        loop {
            let started = tokio::time::Instant::now();
            let check_tiers = tiers_checked.elapsed() >= TIER_CHECK_INTERVAL;
            if check_tiers {
                tiers_checked = started;
            }
            let pause = match self.round(check_tiers).await {
                Ok(()) => ROUND_PAUSE,
                Err(error) => {
                    tracing::warn!(%error, "a round of compaction planning failed");
                    FAILURE_PAUSE
                }
            };
            tokio::time::sleep(pause.max(REST_FACTOR * started.elapsed())).await;
        }
    }

    async fn round(&mut self, check_tiers: bool) -> Result<()> {
        // A leader has applied every commit, and `save` finds out if this node no longer leads.
        let reader = self.store.peek();
        if tables::find(&reader, SPECS).is_none() || (self.seen == Some(reader.revision()) && !check_tiers) {
            return Ok(());
        }
        let changed = blocking::run(|| self.changed_datasources(&reader))?;
        let now = Instant::from_millis(self.store.now_ms());
        for supervisor in specs::list(&reader, &Default::default())? {
            let supervisor = supervisor?;
            let tiers =
                || Spec::parse(&supervisor.spec).map_or_else(|_| Vec::new(), |spec| tiers_at(&spec, now));
            let is_due = supervisor.state == PLANNING
                || changed.as_ref().is_none_or(|changed| changed.contains(&supervisor.datasource))
                || (check_tiers && self.tiers.get(&supervisor.datasource) != Some(&tiers()));
            if is_due {
                let outcome = match blocking::run(|| plan_spec(&reader, &supervisor.spec, now)) {
                    Err(error @ Error::Store(dolmen_store::Error::Storage(_))) => return Err(error),
                    Err(error) => Outcome { state: "failing", problems: vec![error.to_string()], jobs: None },
                    Ok(outcome) => outcome,
                };
                blocking::run_async(self.save(&supervisor, outcome)).await?;
                self.tiers.insert(supervisor.datasource.clone(), tiers());
            }
        }
        self.seen = Some(reader.revision());
        Ok(())
    }

    /// Returns the datasources whose segments or states have changed, or `None` if any may have.
    fn changed_datasources(&self, reader: &Reader) -> Result<Option<BTreeSet<String>>> {
        let Some(seen) = self.seen.filter(|&seen| reader.catalog_changed_at() <= seen) else {
            return Ok(None);
        };
        let mut inputs = Vec::new();
        for layout in [&SEGMENTS, &INDEXING_STATES] {
            if let Some(table) = dolmen_druid::tables::find(reader, layout)?
                && reader.changed_at(&table)? > seen
            {
                inputs.push(table.name.clone());
            }
        }
        let mut changed = BTreeSet::new();
        if inputs.is_empty() {
            return Ok(Some(changed));
        }
        let Ok(events) = reader.changes(FeedPosition::after(seen)) else { return Ok(None) };
        for event in events {
            let Some(change) = event?.change.filter(|change| inputs.contains(&change.table.name)) else {
                continue;
            };
            let rows = change.before.iter().chain(&change.after);
            changed.extend(rows.filter_map(|row| row.optional_text("datasource")).map(str::to_owned));
        }
        Ok(Some(changed))
    }

    /// Stores an outcome, unless the spec or the leader has changed since it was planned.
    async fn save(&self, supervisor: &CompactionSupervisor, outcome: Outcome) -> Result<()> {
        let mut transaction =
            self.store.begin(Actor::internal("compaction"), Isolation::ReadCommitted).await?;
        let (specs, jobs) = tables::open(&mut transaction).await?;
        let Some(row) = transaction.get_for_update(&specs, &[supervisor.datasource.as_str().into()]).await?
        else {
            return Ok(());
        };
        if row.bytes("spec")? != supervisor.spec || self.store.replica().leadership() != Some(self.leadership)
        {
            return Ok(());
        }
        if let Some(planned) = outcome.jobs {
            jobs::store(&mut transaction, &jobs, &supervisor.datasource, planned).await?;
        }
        if row.text("state")? != outcome.state || tables::strings(&row, "problems")? != outcome.problems {
            let values =
                vec![("state", outcome.state.into()), ("problems", tables::strings_value(&outcome.problems))];
            transaction.update(&row, values).await?;
        }
        transaction.commit(&Request::default(), Bytes::new()).await?;
        Ok(())
    }
}

fn tiers_at(spec: &Spec, now: Instant) -> Vec<Interval> {
    plan(spec, Input::default(), now).tiers.iter().map(|tier| tier.range).collect()
}

fn plan_spec(reader: &Reader, spec: &[u8], now: Instant) -> Result<Outcome> {
    let spec = Spec::parse(spec).map_err(|error| Error::Invalid(error.to_string()))?;
    let (mut segments, mut held_back, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    let mut parser = SegmentParser::default();
    if let Some(table) = dolmen_druid::tables::find(reader, &SEGMENTS)? {
        for row in reader.scan(&of_datasource(&table, spec.data_source(), true))? {
            let row = row?;
            let id = row.text("id")?;
            let cause = match parser.parse(&row.bytes("payload")?) {
                Ok(segment) if segment.id() == id => {
                    segments.push(segment);
                    continue;
                }
                Ok(segment) => format!("its payload is that of {}", segment.id()),
                Err(cause) => cause.to_string(),
            };
            held_back.push(interval_of(&row).unwrap_or(Interval::ETERNITY));
            problems.push(format!("segment {id} holds back its interval: {cause}"));
        }
    }
    if segments.is_empty() && held_back.is_empty() {
        problems.push(format!("datasource {} has no used segments", spec.data_source()));
    }
    let request = ListIndexingStatesRequest { datasource: spec.data_source().into(), ..Default::default() };
    let states = dolmen_druid::segments::list_indexing_states(reader, &request)?;
    let indexing_states =
        states.map(|state| state.map(|it| (it.fingerprint, it.payload.into()))).collect::<Result<_>>()?;

    let plan = plan(
        &spec,
        Input { segments: &segments, indexing_states: &indexing_states, held_back: &held_back },
        now,
    );
    // Waiting at the edge of a tier is how a cascade works, and the other two have been said.
    let is_problem = |reason: &SkipReason| {
        !matches!(
            reason,
            SkipReason::CrossesTier { .. } | SkipReason::HeldBack { .. } | SkipReason::Suspended
        )
    };
    let skips = plan.skipped.iter().filter(|skipped| is_problem(&skipped.reason));
    problems.extend(skips.map(|skipped| format!("{} is skipped: {}", skipped.interval, skipped.reason)));
    problems.truncate(PROBLEMS_MAX);
    let state = if spec.suspended() { "suspended" } else { "planned" };
    Ok(Outcome { state, problems, jobs: Some(jobs::describe(spec.data_source(), &plan)) })
}
