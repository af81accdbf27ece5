//! The compaction supervisor.
//!
//! Specs, templates and jobs are rows of Dolmen's own tables, and every change to them takes one lock.
//! The leader runs two loops, neither of which keeps anything that matters in memory:
//!
//! - The [`Planner`] follows the change feed, and makes the stored jobs equal to the plan.
//! - The [`Dispatcher`] starts jobs on Druid, and notes when they end. Programs can also take jobs
//!   themselves, as [`workers`].
//!
//! Whoever runs a job only records how it ended. What follows from that is for the planner, which by then
//! has seen the job's output. So no job is started on a stale plan, or run twice.

mod druid;
mod explain;
mod jobs;
mod planning;
pub mod preview;
mod progress;
pub mod settings;
mod skips;
mod supervisors;
mod tables;
pub mod templates;
pub mod workers;

use std::time::Duration;

use dolmen_raft::Leadership;
use dolmen_store::Store;
pub use druid::{DRUID_CONFIG, Dispatcher};
pub use explain::explain;
pub use jobs::list_jobs;
pub use planning::Planner;
pub use progress::progress;
pub use supervisors::{PLANNING, list, plan_all_again, submit, suspend, suspend_all, terminate};
pub use tables::{JOBS, SCHEMA, SKIPS, SUPERVISORS};
use tokio::time::Instant;

/// What runs jobs, for supervisors of other kinds too.
pub mod executor {
    pub use crate::druid::attempt::{Attempt, News};
    pub use crate::druid::client::{Client, Fault};
    pub use crate::jobs::{Outcome, back_off_ms};
    pub use crate::workers::lease_ms;
}

const PLANNING_PAUSE: Duration = Duration::from_millis(200);
const DISPATCH_PAUSE: Duration = Duration::from_secs(1);
const FAILURE_PAUSE: Duration = Duration::from_secs(2);

/// After a round, a loop rests this many times as long as the round took, up to a limit.
const REST_FACTOR: u32 = 3;
const REST_MAX: Duration = Duration::from_secs(10);

/// Plans and runs jobs whenever this node leads. It never returns.
pub async fn run(store: Store) {
    store.while_leading(|leadership| lead(&store, leadership)).await
}

async fn lead(store: &Store, leadership: Leadership) {
    let mut planner = Planner::new(store.clone(), leadership);
    let mut dispatcher = Dispatcher::new(store.clone(), leadership);
    // Each loop has a task of its own, so that a long plan holds up no job. Dropping the set stops both.
    let mut loops = tokio::task::JoinSet::new();
    let store = store.clone();
    loops.spawn(async move {
        loop {
            let is_awaited = || supervisors::any_awaits_planning(&store.peek());
            paced("planning", PLANNING_PAUSE, planner.round(), is_awaited).await;
        }
    });
    loops.spawn(async move {
        loop {
            paced("dispatch", DISPATCH_PAUSE, dispatcher.round(), || false).await;
        }
    });
    loops.join_next().await;
}

/// Runs a round, and rests. Once the pause is over, the rest is cut short if someone awaits the next round.
async fn paced(
    what: &str,
    pause: Duration,
    round: impl Future<Output = dolmen_druid::Result<()>>,
    is_awaited: impl Fn() -> bool,
) {
    let started = Instant::now();
    let failure =
        round.await.inspect_err(|error| tracing::warn!(%error, "a round of compaction {what} failed")).err();
    let pause = if failure.is_some() { FAILURE_PAUSE } else { pause };
    let end = Instant::now() + (REST_FACTOR * started.elapsed()).clamp(pause, REST_MAX);
    loop {
        tokio::time::sleep_until(end.min(Instant::now() + pause)).await;
        if Instant::now() >= end || failure.is_none() && is_awaited() {
            return;
        }
    }
}
