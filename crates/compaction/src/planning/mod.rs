//! The leader's planning loop.

mod changes;
mod survey;
mod watch;

use std::collections::BTreeMap;

use dolmen_druid::{Error, Result};
use dolmen_model::{Instant, Interval};
use dolmen_raft::{Leadership, blocking};
use dolmen_store::{Query, Store, Transaction};

pub(crate) use self::survey::{Survey, last_end, with_whole_plan};
use self::watch::{Part, Scene, Watch};
use crate::jobs::{Job, Round, Stage};
use crate::settings::{self, Settings};
use crate::skips;
use crate::supervisors::{FAILING, PLANNED, PLANNING, SUSPENDED, Supervisor};
use crate::tables::{self, Tables, Term};

/// How often tiers are checked against the time.
const TIER_CHECK_MS: i64 = 30_000;

/// Keeps the stored jobs equal to the plan, for one leadership.
pub struct Planner {
    term: Term,
    /// The revision that the last round read.
    seen: u64,
    tiers_checked_ms: i64,
    /// The datasources whose jobs are right as of that revision.
    watches: BTreeMap<String, Watch>,
}

impl Planner {
    /// Returns a planner whose first round plans everything.
    pub fn new(store: Store, leadership: Leadership) -> Planner {
        Planner { term: Term { store, leadership }, seen: 0, tiers_checked_ms: 0, watches: BTreeMap::new() }
    }

    /// Plans what has changed since the last round.
    pub async fn round(&mut self) -> Result<()> {
        // A leader has applied every commit, and saving finds out if this node no longer leads.
        let (reader, now_ms) = (self.term.store.peek(), self.term.store.now_ms());
        let checks_tiers = now_ms.abs_diff(self.tiers_checked_ms) >= TIER_CHECK_MS.unsigned_abs();
        if self.seen == reader.revision() && !checks_tiers {
            return Ok(());
        }
        let supervisors = blocking::run(|| Supervisor::all(&reader, ""))?;
        let quiet_ms = 1000 * i64::from(Settings::read(&reader)?.quiet_seconds);
        // If this round fails, the next plans whole each datasource that this one has not got to.
        let mut watches = std::mem::take(&mut self.watches);
        let changes =
            if watches.is_empty() { None } else { blocking::run(|| changes::since(&reader, self.seen))? };
        let mut context = None;

        for supervisor in supervisors {
            let scene = Scene {
                reader: &reader,
                now: Instant::from_millis(now_ms),
                suspect: &supervisor.status.suspect,
            };
            let started = tokio::time::Instant::now();
            let is_fresh_start = supervisor.status.state == PLANNING;
            let watch =
                watches.remove(&supervisor.datasource).filter(|_| !is_fresh_start).zip(changes.as_ref());
            let planned = blocking::run(|| match watch {
                Some((mut watch, changes)) => match changes.get(&supervisor.datasource) {
                    None if !checks_tiers => Ok((Vec::new(), watch)),
                    changed => Ok((watch.plan_changes(scene, changed.map_or(&[], Vec::as_slice))?, watch)),
                },
                None => {
                    let context = match &context {
                        Some(context) => context,
                        None => context.insert(settings::context(&reader)?),
                    };
                    let mut watch =
                        Watch::new(supervisor.parse(context).map_err(crate::supervisors::invalid)?);
                    Ok((watch.plan_all(scene)?, watch))
                }
            });
            let round = Round { revision: reader.revision(), now_ms, quiet_ms, is_fresh_start };
            match planned {
                Ok((parts, watch)) => {
                    let state = if supervisor.status.is_suspended { SUSPENDED } else { PLANNED };
                    let span = parts.iter().map(|part| part.interval).reduce(Interval::span);
                    blocking::run_async(self.save(&supervisor, &round, parts, state, watch.problems()))
                        .await?;
                    if let Some(span) = span {
                        let micros = started.elapsed().as_micros();
                        tracing::info!(datasource = supervisor.datasource, %span, micros, "planned compaction");
                    }
                    self.watches.insert(supervisor.datasource, watch);
                }
                Err(error @ Error::Store(dolmen_store::Error::Storage(_))) => return Err(error),
                Err(error) => {
                    let nothing = Vec::from_iter(is_fresh_start.then(Part::nothing));
                    self.save(&supervisor, &round, nothing, FAILING, vec![error.to_string()]).await?;
                }
            }
        }
        self.seen = reader.revision();
        if checks_tiers {
            self.tiers_checked_ms = now_ms;
        }
        Ok(())
    }

    /// Stores a plan, unless its supervisor has been changed meanwhile.
    async fn save(
        &self,
        planned: &Supervisor,
        round: &Round,
        parts: Vec<Part>,
        state: &str,
        problems: Vec<String>,
    ) -> Result<()> {
        let is_as_stored = planned.status.state == state && planned.status.problems == problems;
        if parts.is_empty() && is_as_stored {
            return Ok(());
        }
        let (mut transaction, tables) = self.term.begin().await?;
        let current = Supervisor::lock(&mut transaction, &tables, &planned.datasource).await?;
        let Some(mut supervisor) = current.filter(|it| it.status.generation == planned.status.generation)
        else {
            return Ok(());
        };
        for part in parts {
            save_part(&mut transaction, &tables, &planned.datasource, round, part).await?;
        }
        if !is_as_stored {
            (supervisor.status.state, supervisor.status.problems) = (state.into(), problems);
            supervisor.save(&mut transaction, &tables).await?;
        }
        self.term.commit(transaction).await
    }
}

async fn save_part(
    transaction: &mut Transaction,
    tables: &Tables,
    datasource: &str,
    round: &Round,
    mut part: Part,
) -> Result<()> {
    skips::replace(transaction, tables, datasource, part.interval, part.skips).await?;
    let query = tables::starting_in(Query::new(&tables.jobs), datasource, part.interval);
    for row in transaction.scan_guarded(&query).await? {
        let row = row?;
        let job = Job::read(&row)?;
        let work = part.work.remove(&job.interval);
        // This plan is from before the job's end, and knows nothing of its output.
        if matches!(job.stage, Stage::Ended(_)) && row.version() > round.revision {
            continue;
        }
        match round.advance(job.clone(), work) {
            None => job.delete(transaction, tables).await?,
            Some(advanced) if advanced != job => advanced.save(transaction, tables).await?,
            Some(_) => {}
        }
    }
    for (interval, work) in part.work {
        round.create(datasource, interval, work).save(transaction, tables).await?;
    }
    Ok(())
}
