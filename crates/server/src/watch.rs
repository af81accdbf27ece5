//! What a node looks at every second: its certificates, its disk, its clock, and how it compares with the others.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use dolmen_proto::NodeCommits;
use dolmen_raft::{NodeId, Step, Tls, blocking, codec};
use dolmen_store::agreement::{self, Verdict};
use dolmen_store::{Clock, NodeReport, Store, SystemClock};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::clock::TOLERANCE_MS;
use crate::metrics;
use crate::node::Node;

/// The setting that names the zone that is to lead.
pub(crate) const LEADER_ZONE: &str = "leader_zone";

const SUBJECT: &str = "condition";
const INTERVAL: Duration = Duration::from_secs(1);

/// A disk is low below this much room or, if that is less, a fifth of its size.
const RESERVE_BYTES: u64 = 2 << 30;

/// A node of the preferred zone is given the lead once it has answered this many times in a row.
const STEADY_ROUNDS: u32 = 5;

type Reports = BTreeMap<NodeId, NodeReport>;

/// What a node tells the others of its surroundings.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Condition {
    pub zone: String,
    pub http_url: String,
    pub commits: NodeCommits,
    pub free_bytes: u64,
    pub is_disk_low: bool,
    /// What its own clock says, and how far that is ahead of the time that it uses.
    pub clock_ms: i64,
    pub skew_ms: i64,
    /// A revision, and the committed members at that one or later.
    members: (u64, Vec<NodeId>),
    /// The revision at which another node was last found to have other rows.
    pub disputed_at: Option<u64>,
}

impl Condition {
    pub fn of(report: &NodeReport) -> Option<Condition> {
        codec::decode(report.notes.get(SUBJECT)?).ok()
    }

    /// Returns what an operator should see to.
    pub fn problems(&self) -> String {
        let disk = self.is_disk_low.then(|| format!("its disk has only {} MiB free", self.free_bytes >> 20));
        let dispute =
            self.disputed_at.map(|revision| format!("another node had other rows at revision {revision}"));
        let clock = (self.skew_ms.abs() > TOLERANCE_MS)
            .then(|| format!("its clock is off by {} s", self.skew_ms / 1000));
        Vec::from_iter([disk, dispute, clock].into_iter().flatten()).join("; ")
    }
}

/// Takes up certificates whose files have been replaced.
pub(crate) async fn certificates(tls: Tls) {
    let mut last_error = None;
    loop {
        sleep(INTERVAL).await;
        let reloaded = tls.reload().map_err(|error| error.to_string());
        match &reloaded {
            Ok(true) => tracing::info!("new TLS files are in use"),
            Err(error) if last_error.as_ref() != Some(error) => {
                tracing::warn!(error, "the old TLS files stay in use")
            }
            _ => {}
        }
        last_error = reloaded.err();
    }
}

/// Runs for as long as the node's state can be trusted, and then returns why it cannot.
pub(crate) async fn cluster(node: Arc<Node>, store: Store) -> io::Result<String> {
    let replica = store.replica();
    let mut condition =
        Condition { zone: node.config.zone.clone(), http_url: node.config.http_url(), ..Default::default() };
    let mut identity = replica.identity().clone();
    let mut steady = BTreeMap::new();
    loop {
        measure_disk(&node, &mut condition)?;
        condition.clock_ms = SystemClock.now_ms();
        condition.skew_ms = condition.clock_ms - store.now_ms();
        condition.commits = metrics::commits(&store);
        let (revision, members) = replica.recorded_members();
        condition.members = (revision, members.keys().copied().collect());
        store.set_note(SUBJECT, codec::encode(&condition));

        if members.contains_key(&identity.node) && members != identity.members {
            identity.members = members;
            let directory = node.directory.lock().await;
            blocking::run(|| directory.record(&identity))?;
        }

        let reports: Reports =
            store.reports().await.into_iter().filter_map(|(id, it)| Some((id, it.ok()?))).collect();
        if identity.members.contains_key(&identity.node) && was_removed(&store, &reports)? {
            replica.dismiss();
        }
        let voters = replica.voters();
        let of_voters = Vec::from_iter(voters.iter().filter_map(|voter| Condition::of(reports.get(voter)?)));
        node.clock.adjust(&Vec::from_iter(of_voters.iter().map(|it| it.clock_ms)), voters.len());
        store.set_disk_full(is_full(&of_voters, voters.len()));
        match reports.get(&identity.node).map(|own| agreement::judge(own, &reports, &voters)) {
            Some(Verdict::Outvoted(revision)) => {
                return Ok(format!(
                    "at revision {revision} its rows differed from those of a majority of the cluster"
                ));
            }
            Some(Verdict::Disputed(revision)) => {
                if condition.disputed_at.replace(revision).is_none() {
                    tracing::error!(revision, "another node has other rows than this one");
                }
            }
            _ => condition.disputed_at = None,
        }
        yield_to_zone(&store, &condition.zone, &reports, &mut steady).await;
        // A node that has just started asks sooner than it could be elected.
        sleep(if node.clock.is_confirmed() { INTERVAL } else { INTERVAL / 10 }).await;
    }
}

/// Returns whether a node that once joined was removed while it was away: the peer that has come furthest is past the
/// end of its log, and has members without it.
fn was_removed(store: &Store, reports: &Reports) -> io::Result<bool> {
    let newest = reports.values().filter_map(Condition::of).map(|condition| condition.members).max();
    let (revision, members) = newest.unwrap_or_default();
    Ok(!members.is_empty()
        && !members.contains(&store.replica().id())
        && store.replica().has_missed(revision)?)
}

fn measure_disk(node: &Node, condition: &mut Condition) -> io::Result<()> {
    let volume = rustix::fs::statvfs(&node.config.data_dir)?;
    let reserve =
        node.config.disk_reserve.unwrap_or(RESERVE_BYTES.min(volume.f_blocks * volume.f_frsize / 5));
    condition.free_bytes = volume.f_bavail * volume.f_frsize;
    let was_low = std::mem::replace(&mut condition.is_disk_low, condition.free_bytes < reserve);
    if condition.is_disk_low && !was_low {
        tracing::warn!(free_bytes = condition.free_bytes, "the disk is nearly full");
    }
    Ok(())
}

/// Returns whether the cluster would stop if the disks that are low filled up. One of three that is low does not
/// hold Druid up, since the others can do without it.
fn is_full(conditions: &[Condition], voters: usize) -> bool {
    let roomy = conditions.iter().filter(|condition| !condition.is_disk_low).count();
    roomy < conditions.len() && 2 * roomy <= voters
}

/// If this node leads from outside the preferred zone, hands over to a voter in it that has been up for a while.
async fn yield_to_zone(store: &Store, own_zone: &str, reports: &Reports, steady: &mut BTreeMap<NodeId, u32>) {
    let replica = store.replica();
    let leads = replica.leadership().is_some_and(|leadership| leadership.node == replica.id());
    let zone = store.peek().setting(LEADER_ZONE).filter(|&zone| leads && zone != own_zone).map(str::to_owned);
    let is_candidate = |voter: &NodeId| {
        reports.get(voter).and_then(Condition::of).is_some_and(|it| !it.is_disk_low && Some(it.zone) == zone)
    };
    let candidates = replica.voters().into_iter().filter(is_candidate);
    *steady = candidates.map(|voter| (voter, steady.get(&voter).map_or(1, |rounds| rounds + 1))).collect();
    if let Some((&voter, _)) = steady.iter().find(|(_, rounds)| **rounds >= STEADY_ROUNDS) {
        _ = replica.take_step(Step::Lead(voter)).await;
        steady.remove(&voter);
    }
}
