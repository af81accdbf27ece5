//! Starts, stops and describes the backup.

use std::collections::BTreeMap;

use dolmen_model::Instant;
use dolmen_proto::{BackupStatus, CreateBackupRequest, CreateBackupResponse, StartBackupRequest};
use dolmen_raft::{NodeId, codec};
use dolmen_store::{Consistency, NodeReport, Reader, Store, Transaction};
use serde::{Deserialize, Serialize};

use crate::layout::{HEAD, Head};
use crate::service::{Note, SUBJECT};
use crate::{Archive, Error, Key, Result, base, ship};

const SETTING: &str = "backup";
const HOUR_MS: u64 = 3_600_000;
const RETENTION_MS: u64 = 14 * 24 * HOUR_MS;
const BASE_EVERY_MS: u64 = 6 * HOUR_MS;

/// A backup that is further behind than this is not keeping up.
const LAG_SECONDS_MAX: f64 = 2.0;

/// The state of a backup that keeps up.
pub const RUNNING: &str = "running";

/// The state of one that has met an error.
pub const FAILING: &str = "failing";

/// What the operator has asked for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub url: String,
    /// The cluster that asked. One that is restored from it inherits the plan, and leaves it alone.
    pub cluster: String,
    pub started_ms: i64,
    pub is_encrypted: bool,
    pub retention_ms: u64,
    pub base_every_ms: u64,
    pub verify_every_ms: u64,
}

impl Plan {
    pub fn read(reader: &Reader) -> Option<Plan> {
        serde_json::from_str(reader.setting(SETTING)?).ok()
    }

    pub fn is_for(&self, store: &Store) -> bool {
        self.cluster == store.replica().identity().cluster
    }
}

/// Returns where the cluster backs up to, if anywhere.
pub fn url(store: &Store, reader: &Reader) -> Option<String> {
    Plan::read(reader).filter(|plan| plan.is_for(store)).map(|plan| plan.url)
}

/// Claims a place for the cluster, and returns its head, if it has one.
async fn claim(store: &Store, url: &str, key: Option<&Key>) -> Result<(Archive, Option<Head>)> {
    store.read(Consistency::Linearizable).await?;
    let archive = Archive::claim(url, &store.replica().identity().cluster, key).await?;
    let head = archive.head().await.ok();
    if let Some(head) = &head {
        ship::check_lineage(store, &store.read(Consistency::Linearizable).await?, head)?;
    }
    Ok((archive, head))
}

/// Has the leader back up to a place from now on, once the transaction commits.
pub async fn start(
    store: &Store,
    transaction: &mut Transaction,
    key: Option<&Key>,
    request: &StartBackupRequest,
) -> Result<()> {
    if key.is_none() && Plan::read(&transaction.reader().await?).is_some_and(|plan| plan.is_encrypted) {
        return Err(Error::Refused(
            "the last backup was encrypted, and this node has no --backup-key-file; to go on without encryption, run \
             `dolmen backup stop` first"
                .into(),
        ));
    }
    claim(store, &request.url, key).await?;
    let period = |seconds: u32, default_ms| if seconds == 0 { default_ms } else { 1000 * u64::from(seconds) };
    let plan = Plan {
        url: request.url.clone(),
        cluster: store.replica().identity().cluster.clone(),
        started_ms: store.now_ms(),
        is_encrypted: key.is_some(),
        retention_ms: period(request.retention_seconds, RETENTION_MS),
        base_every_ms: period(request.base_every_seconds, BASE_EVERY_MS),
        verify_every_ms: period(request.verify_every_seconds, 0),
    };
    let plan = serde_json::to_string(&plan).expect("a plan is plain data");
    Ok(transaction.set_setting(SETTING, Some(&plan)).await?)
}

/// Stops backing up, and returns where to, if anywhere. The archive stays.
pub async fn stop(transaction: &mut Transaction) -> dolmen_store::Result<Option<String>> {
    let plan = Plan::read(&transaction.reader().await?);
    transaction.set_setting(SETTING, None).await?;
    Ok(plan.map(|plan| plan.url))
}

/// Takes a base on this node, now.
pub async fn create(
    store: &Store,
    key: Option<&Key>,
    request: &CreateBackupRequest,
) -> Result<CreateBackupResponse> {
    let reader = store.read(Consistency::Linearizable).await?;
    let continuous = url(store, &reader);
    let url = Some(&request.url).filter(|url| !url.is_empty()).or(continuous.as_ref());
    let url = url.ok_or_else(|| {
        Error::Refused("this cluster has no continuous backup, so a URL is required".into())
    })?;
    let (archive, head) = claim(store, url, key).await?;
    let taken = base::take(store, &archive, request.full).await?;
    if Some(url) == continuous.as_ref() {
        // The leader writes the head of the archive that it ships to.
    } else if continuous.is_some() && head.as_ref().is_some_and(|head| head.last_command.is_some()) {
        // This may be that archive under another name, whose log must not be skipped.
        ship::ship(store, &archive, Some(taken)).await?;
    } else {
        let revision = taken.name.revision;
        let head = Head {
            revision,
            until_ms: taken.name.taken_ms,
            unbroken_from: revision,
            restorable_before: head.map_or(0, |head| head.restorable()),
            base: Some((taken.name, taken.bytes)),
            ..Head::default()
        };
        archive.save(HEAD, &head).await?;
    }
    Ok(CreateBackupResponse {
        url: url.clone(),
        bytes: taken.bytes,
        sent_bytes: taken.sent_bytes,
        encrypted: archive.is_encrypted(),
        revision: taken.name.revision,
    })
}

/// Describes the backup from what the nodes report.
pub fn status(
    store: &Store,
    reader: &Reader,
    reports: &BTreeMap<NodeId, Result<NodeReport, String>>,
) -> BackupStatus {
    let Some(plan) = Plan::read(reader) else {
        return BackupStatus { state: "none".into(), ..Default::default() };
    };
    let mut status = BackupStatus {
        url: plan.url.clone(),
        encrypted: plan.is_encrypted,
        retention_seconds: (plan.retention_ms / 1000) as u32,
        ..Default::default()
    };
    if !plan.is_for(store) {
        return BackupStatus { state: "suspended".into(), ..status };
    }
    let time = |time_ms| Instant::from_millis(time_ms).to_string();
    for (id, report) in reports {
        let note =
            report.as_ref().ok().and_then(|report| codec::decode::<Note>(report.notes.get(SUBJECT)?).ok());
        let Some(note) = note.filter(|note| note.started_ms == plan.started_ms) else { continue };
        status.problems.extend(note.problems.iter().flatten().map(|problem| format!("node {id}: {problem}")));
        let Some(head) = note.head.filter(|head| head.restorable() >= status.restorable_revision) else {
            continue;
        };
        status.restorable_revision = head.restorable();
        status.lag_seconds = head.is_whole().then(|| (store.now_ms() - head.until_ms).max(0) as f64 / 1000.0);
        status.last_base = head.base.map(|(base, _)| time(base.taken_ms));
        status.last_verified = note.verified_ms.filter(|_| plan.verify_every_ms > 0).map(time);
    }
    status.state = match status.lag_seconds {
        _ if !status.problems.is_empty() => FAILING,
        Some(lag) if lag <= LAG_SECONDS_MAX => RUNNING,
        Some(_) => "lagging",
        None => "starting",
    }
    .into();
    status
}
