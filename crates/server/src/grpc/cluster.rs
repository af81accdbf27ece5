//! Making a cluster, and describing it.

use dolmen_druid::{Error, tables};
use dolmen_model::Instant;
use dolmen_proto::{
    DescribeNodeRequest, DescribeNodeResponse, EnrolNodeRequest, EnrolNodeResponse, FoundClusterRequest,
    FoundClusterResponse, GetClusterStatusRequest, GetClusterStatusResponse, NodeStatus, RetireNodeRequest,
    RetireNodeResponse,
};
use dolmen_raft::Identity;
use dolmen_store::{Isolation, Request, Role, replay};

use super::members::LAST_NODE_ID;
use super::router::Call;
use super::{Failure, users};
use crate::check_credential;
use crate::watch::{Condition, LEADER_ZONE};

/// A log can end with a few entries of elections, which have no time.
const LOOK_BACK: u64 = 16;

pub(super) async fn describe(call: Call, _: DescribeNodeRequest) -> Result<DescribeNodeResponse, Failure> {
    let node = &call.node;
    let empty = DescribeNodeResponse {
        peer_address: node.config.advertise.clone(),
        restored_from: node.origin.as_ref().map(|origin| origin.cluster.clone()).unwrap_or_default(),
        required_cluster_id: node.config.cluster_id.clone().unwrap_or_default(),
        ..Default::default()
    };
    let Ok(store) = call.store() else { return Ok(empty) };
    let (replica, reader) = (store.replica(), store.peek());
    let (last_term, last_revision) = replica.last_entry().map_err(dolmen_store::Error::from)?;
    // A node that has restarted without a majority has applied none of its log.
    let last_entries = replica
        .entries(last_revision.saturating_sub(LOOK_BACK).max(reader.revision()) + 1..last_revision + 1);
    let logged_ms =
        last_entries.map_err(dolmen_store::Error::from)?.iter().flatten().filter_map(replay::time_of).max();
    Ok(DescribeNodeResponse {
        cluster_id: replica.identity().cluster.clone(),
        node_id: replica.id(),
        last_term,
        last_revision,
        last_commit: Instant::from_millis(reader.time_ms().max(logged_ms.unwrap_or(0))).to_string(),
        silent_seconds: replica.last_contact().map(|silence| silence.as_secs_f64()),
        has_majority: node.has_majority(),
        backup_url: dolmen_backup::control::url(store, &reader).unwrap_or_default(),
        ..empty
    })
}

pub(super) async fn retire(call: Call, request: RetireNodeRequest) -> Result<RetireNodeResponse, Failure> {
    call.node.retire(&request.cluster_id, request.keeps_state).await?;
    Ok(RetireNodeResponse {})
}

pub(super) async fn enrol(call: Call, request: EnrolNodeRequest) -> Result<EnrolNodeResponse, Failure> {
    let identity = Identity { cluster: request.cluster_id, node: request.node_id, members: request.members };
    // In a task of its own, so that a client that goes away does not leave the node half started.
    let enrolling = tokio::spawn(async move { call.node.enrol(identity).await });
    enrolling.await.map_err(|_| Failure::Stopping)??;
    Ok(EnrolNodeResponse {})
}

pub(super) async fn found(call: Call, request: FoundClusterRequest) -> Result<FoundClusterResponse, Failure> {
    let invalid = |error: anyhow::Error| Error::Invalid(error.to_string());
    check_credential("the admin token", &request.admin_token).map_err(invalid)?;
    let keeps_password = request.restored && request.druid_password.is_empty();
    if !keeps_password {
        check_credential("Druid's password", &request.druid_password).map_err(invalid)?;
    }
    let store = call.store()?;
    if !store.replica().identity().members.contains_key(&store.replica().id()) {
        return Err(Error::Refused("this node is joining a cluster that runs".into()).into());
    }
    match (request.restored, &call.node.origin) {
        (false, None) => store.replica().found_cluster().await.map_err(dolmen_store::Error::from)?,
        // Its log already names the members.
        (true, Some(_)) => {}
        (true, None) => return Err(Error::Refused("this node holds no restored state".into()).into()),
        (false, Some(_)) => return Err(Error::Refused("this node holds a restored state".into()).into()),
    }
    let cluster = &store.replica().identity().cluster;
    let mut transaction = store.begin(call.actor("grpc"), Isolation::ReadCommitted).await?;
    transaction.found(cluster).await?;
    if store.is_founded() {
        return match store.peek().user_with_token(&request.admin_token) {
            Some(_) => Ok(FoundClusterResponse {}),
            None => Err(Error::AlreadyExists(format!("cluster {cluster}")).into()),
        };
    }
    let last_node_id = store.replica().members().into_keys().max().unwrap_or_default();
    transaction.set_setting(LAST_NODE_ID, Some(&last_node_id.to_string())).await?;
    users::put(&mut transaction, "admin", Role::Admin, &request.admin_token, &request.admin_token).await?;
    if !keeps_password {
        // Druid has no use for a token, so nobody learns its.
        let unknown = format!("{:032x}", rand::random::<u128>());
        users::put(&mut transaction, "druid", Role::ReadWrite, &unknown, &request.druid_password).await?;
    }
    match request.restored {
        true => {
            dolmen_compaction::suspend_all(&mut transaction).await?;
            #[cfg(feature = "iceberg")]
            dolmen_iceberg::ingest::suspend_all(&mut transaction).await?;
        }
        false => tables::set_awaits_import(&mut transaction, request.awaits_import).await?,
    }
    transaction.commit(&Request::default(), Default::default()).await?;
    Ok(FoundClusterResponse {})
}

pub(super) async fn status(
    call: Call,
    mut request: GetClusterStatusRequest,
) -> Result<GetClusterStatusResponse, Failure> {
    let reader = call.reader(&mut request).await?;
    let store = call.store()?;
    let replica = store.replica();
    let (addresses, voters) = (replica.members(), replica.voters());
    let reports = store.reports().await;
    let backup = dolmen_backup::control::status(store, &reader, &reports);
    let leader = replica.leadership().filter(|_| store.health().is_ok()).map(|leadership| leadership.node);
    let nodes = reports.into_iter().map(|(id, report)| {
        let node = NodeStatus {
            id,
            is_voter: voters.contains(&id),
            peer_address: addresses.get(&id).cloned().unwrap_or_default(),
            ..Default::default()
        };
        let condition = report.as_ref().ok().and_then(Condition::of).unwrap_or_default();
        let follows = if node.is_voter { "follower" } else { "learner" };
        match report {
            Err(problem) => NodeStatus { role: "unreachable".into(), problem, ..node },
            Ok(report) => NodeStatus {
                role: if leader == Some(id) { "leader" } else { follows }.into(),
                problem: condition.problems(),
                zone: condition.zone,
                free_bytes: condition.free_bytes,
                http_url: condition.http_url,
                commits: Some(condition.commits),
                version: report.version,
                sql_address: report.client_address,
                feature_level: report.feature_level,
                revision: report.revision,
                state_hash: format!("{:032x}", report.state_hash),
                snapshot_revision: report.progress.snapshot,
                purged_revision: report.progress.purged,
                ..node
            },
        }
    });
    Ok(GetClusterStatusResponse {
        cluster_id: replica.identity().cluster.clone(),
        leader,
        term: replica.progress().term,
        answered_by: replica.id(),
        feature_level: reader.feature_level().unwrap_or_default(),
        awaits_import: tables::awaits_import(&reader),
        nodes: nodes.collect(),
        backup: Some(backup),
        leader_zone: reader.setting(LEADER_ZONE).unwrap_or_default().into(),
        is_disk_full: store.is_disk_full(),
        revision: reader.revision(),
    })
}
