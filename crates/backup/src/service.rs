//! What each node does about the backup. The leader ships the log in one task, and takes bases and
//! verifies in another. The others only check that they could.

use std::sync::Arc;
use std::time::Duration;

use dolmen_raft::codec;
use dolmen_store::Store;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::base::{self, Taken};
use crate::control::Plan;
use crate::layout::{Head, VERIFIED};
use crate::{Archive, Key, Progress, Result, retention, ship, verify};

pub(crate) const SUBJECT: &str = "backup";

const SHIP_INTERVAL: Duration = Duration::from_millis(500);

/// Even with nothing to ship, the head is written this often, since it says up to which instant the archive is whole.
const IDLE_INTERVAL: Duration = Duration::from_millis(1500);

/// How often a follower checks that it could take over.
const STAND_BY_INTERVAL: Duration = Duration::from_secs(10);

const PLAN_CHECK_INTERVAL: Duration = Duration::from_millis(50);
const FAILURE_PAUSE: Duration = Duration::from_secs(5);
const FAILED_TRIAL_PAUSE: Duration = Duration::from_secs(600);

/// A base is taken early once the log since the last is this long, and longer than that base. A restore then
/// never spends much longer on the log than on the base.
const LOG_BYTES_MIN: u64 = 256 << 20;

/// What a node reports.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Note {
    /// The plan that this is about.
    pub started_ms: i64,
    pub head: Option<Head>,
    pub verified_ms: Option<i64>,
    /// What has failed, by [`Work`].
    pub problems: [Option<String>; 3],
}

#[derive(Clone, Copy)]
enum Work {
    Shipping,
    Bases,
    Trials,
}

/// One node's work on one plan, in one role.
struct Service {
    store: Store,
    key: Option<Key>,
    plan: Plan,
    note: Mutex<Note>,
    taken: watch::Sender<Option<Taken>>,
}

/// Backs up whenever this node leads and a backup has been started. It never returns.
pub async fn run(store: Store, key: Option<Key>) {
    let situation = || {
        let plan = Plan::read(&store.peek()).filter(|plan| plan.is_for(&store));
        (plan, store.replica().leadership().is_some_and(|leadership| leadership.node == store.replica().id()))
    };
    loop {
        let (plan, leads) = situation();
        // Dropping the set stops its tasks.
        let mut tasks = JoinSet::new();
        let service = plan.clone().map(|plan| {
            let note = Mutex::new(Note { started_ms: plan.started_ms, ..Note::default() });
            Arc::new(Service {
                store: store.clone(),
                key: key.clone(),
                plan,
                note,
                taken: watch::Sender::new(None),
            })
        });
        if let Some(service) = &service {
            service.change_note(|_| {});
            match leads {
                true => tasks.spawn(service.clone().lead()),
                false => tasks.spawn(service.clone().stand_by()),
            };
        }
        while situation() == (plan.clone(), leads) {
            sleep(PLAN_CHECK_INTERVAL).await;
        }
        drop(tasks);
        // What was acknowledged before a backup was stopped still belongs in it.
        if let Some(service) = service.filter(|_| leads && situation() == (None, true)) {
            tokio::spawn(async move { ship::ship(&service.store, &service.open().await?, None).await });
        }
    }
}

impl Service {
    fn change_note(&self, change: impl FnOnce(&mut Note)) {
        let mut note = self.note.lock();
        change(&mut note);
        self.store.set_note(SUBJECT, codec::encode(&*note));
    }

    fn report<T>(&self, work: Work, result: Result<T>) -> Option<T> {
        let problem = result.as_ref().err().map(|error| match work {
            Work::Shipping => error.to_string(),
            Work::Bases => format!("cannot take a base or delete an old one: {error}"),
            Work::Trials => format!("the trial restore failed: {error}"),
        });
        self.change_note(|note| {
            if let Some(problem) = problem.as_ref().filter(|_| note.problems[work as usize].is_none()) {
                tracing::warn!(problem, "the backup is failing");
            }
            note.problems[work as usize] = problem;
        });
        result.ok()
    }

    fn head(&self) -> Option<Head> {
        self.note.lock().head.clone()
    }

    async fn open(&self) -> Result<Archive> {
        Archive::open_own(&self.plan.url, &self.plan.cluster, self.key.as_ref()).await
    }

    async fn stand_by(self: Arc<Self>) {
        loop {
            self.report(Work::Shipping, self.open().await);
            sleep(STAND_BY_INTERVAL).await;
        }
    }

    async fn lead(self: Arc<Self>) {
        let archive = loop {
            match self.report(Work::Shipping, self.open().await) {
                Some(archive) => break archive,
                None => sleep(SHIP_INTERVAL).await,
            }
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(self.clone().keep_bases(archive.clone()));
        self.keep_shipping(archive).await;
    }

    async fn keep_shipping(&self, archive: Archive) {
        let mut bases = self.taken.subscribe();
        let mut shipped_at: Option<Instant> = None;
        loop {
            let (started, now_ms, taken) = (Instant::now(), self.store.now_ms(), *bases.borrow_and_update());
            let is_idle = self.head().is_some_and(|head| {
                head.revision == self.store.peek().revision()
                    && taken.is_none_or(|taken| !head.lacks(taken.name))
            });
            if is_idle
                && self.store.health().is_ok()
                && shipped_at.is_some_and(|at| at.elapsed() < IDLE_INTERVAL - SHIP_INTERVAL / 2)
            {
                self.change_note(|note| note.head.iter_mut().for_each(|head| head.until_ms = now_ms));
            } else {
                let head = self.report(Work::Shipping, ship::ship(&self.store, &archive, taken).await);
                shipped_at = head.is_some().then_some(started);
                self.change_note(|note| note.head = head.or(note.head.take()));
            }
            tokio::select! {
                () = sleep_until(started + SHIP_INTERVAL) => {}
                _ = bases.changed() => {}
            }
        }
    }

    /// Trials share this task, so that nothing expires while one reads it.
    async fn keep_bases(self: Arc<Self>, archive: Archive) {
        let verified_ms = archive.load(VERIFIED).await.ok();
        self.change_note(|note| note.verified_ms = verified_ms);
        let mut next_trial = Instant::now();
        loop {
            sleep(PLAN_CHECK_INTERVAL).await;
            let Some(head) = self.head() else { continue };
            if self.is_base_due(&head) {
                if self.report(Work::Bases, self.renew_base(&archive).await).is_none() {
                    sleep(FAILURE_PAUSE).await;
                }
            } else if head.is_whole() && self.is_trial_due() && next_trial <= Instant::now() {
                let passed = self.report(Work::Trials, self.try_restore(&archive).await);
                let pause = FAILED_TRIAL_PAUSE.min(Duration::from_millis(self.plan.verify_every_ms));
                next_trial = Instant::now() + if passed.is_some() { Duration::ZERO } else { pause };
            }
        }
    }

    fn has_passed(&self, since_ms: i64, period_ms: u64) -> bool {
        self.store.now_ms().saturating_sub(since_ms) >= period_ms as i64
    }

    fn is_base_due(&self, head: &Head) -> bool {
        if self.taken.borrow().is_some_and(|taken| head.lacks(taken.name)) {
            return false;
        }
        head.base.filter(|_| head.is_whole()).is_none_or(|(base, bytes)| {
            head.log_bytes > bytes.max(LOG_BYTES_MIN)
                || head.revision > base.revision && self.has_passed(base.taken_ms, self.plan.base_every_ms)
        })
    }

    fn is_trial_due(&self) -> bool {
        let period_ms = self.plan.verify_every_ms;
        period_ms > 0 && self.note.lock().verified_ms.is_none_or(|at| self.has_passed(at, period_ms))
    }

    async fn renew_base(&self, archive: &Archive) -> Result<()> {
        archive.check_marker().await?;
        let taken = base::take(&self.store, archive, false).await?;
        tracing::info!(revision = taken.name.revision, taken.bytes, taken.sent_bytes, "backed up a base");
        self.taken.send_replace(Some(taken));
        let now_ms = self.store.now_ms();
        retention::expire(archive, now_ms.saturating_sub(self.plan.retention_ms as i64), now_ms).await
    }

    async fn try_restore(&self, archive: &Archive) -> Result<()> {
        let scratch = self.store.replica().scratch()?;
        std::fs::create_dir(scratch.files_path())?;
        verify::verify(archive, &scratch.files_path(), &Progress::default()).await?;
        let now_ms = self.store.now_ms();
        archive.save(VERIFIED, &now_ms).await?;
        self.change_note(|note| note.verified_ms = Some(now_ms));
        Ok(())
    }
}
