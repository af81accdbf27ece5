//! Making a cluster, and describing it.

use dolmen_druid::{Error, tables};
use dolmen_proto::{
    DescribeNodeRequest, DescribeNodeResponse, EnrolNodeRequest, EnrolNodeResponse, FoundClusterRequest,
    FoundClusterResponse, GetClusterStatusRequest, GetClusterStatusResponse, NodeStatus,
};
use dolmen_raft::Identity;
use dolmen_store::{Isolation, Request, Role, User};

use super::Failure;
use super::router::Call;
use crate::check_credential;

pub(super) async fn describe(call: Call, _: DescribeNodeRequest) -> Result<DescribeNodeResponse, Failure> {
    let cluster_id = call.store().map(|store| store.replica().identity().cluster.clone()).unwrap_or_default();
    Ok(DescribeNodeResponse { peer_address: call.node.config.advertise.clone(), cluster_id })
}

pub(super) async fn enrol(call: Call, request: EnrolNodeRequest) -> Result<EnrolNodeResponse, Failure> {
    let identity = Identity { cluster: request.cluster_id, node: request.node_id, members: request.members };
    // In a task of its own, so that a client that goes away does not leave the node half started.
    let enrolling = tokio::spawn(async move { call.node.enrol(identity).await });
    enrolling.await.map_err(|_| Failure::Stopping)??;
    Ok(EnrolNodeResponse {})
}

pub(super) async fn found(call: Call, request: FoundClusterRequest) -> Result<FoundClusterResponse, Failure> {
    for (what, credential) in
        [("the admin token", &request.admin_token), ("Druid's password", &request.druid_password)]
    {
        check_credential(what, credential).map_err(|error| Error::Invalid(error.to_string()))?;
    }
    let store = call.store()?;
    store.replica().found_cluster().await.map_err(dolmen_store::Error::from)?;
    let mut transaction = store.begin(call.actor("grpc"), Isolation::ReadCommitted).await?;
    transaction.raise_feature_level().await?;
    let reader = transaction.reader().await?;
    if reader.user_with_token(&request.admin_token).is_some() {
        return Ok(FoundClusterResponse {});
    }
    if reader.has_users() {
        return Err(Error::AlreadyExists(format!("cluster {}", store.replica().identity().cluster)).into());
    }
    // Druid has no use for a token, so nobody learns its.
    let unknown = format!("{:032x}", rand::random::<u128>());
    for (name, token, password) in
        [("admin", &request.admin_token, &request.admin_token), ("druid", &unknown, &request.druid_password)]
    {
        let user = User {
            name: name.into(),
            role: Role::Admin,
            scram_verifier: dolmen_sql::scram_verifier(password),
        };
        transaction.create_user(&user, token).await?;
    }
    tables::set_awaits_import(&mut transaction, request.awaits_import).await?;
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
    let addresses = replica.members();
    let reports = store.reports().await;
    let leader = replica.leadership().filter(|_| store.health().is_ok()).map(|leadership| leadership.node);
    let nodes = reports.into_iter().map(|(id, report)| {
        let node = NodeStatus {
            id,
            peer_address: addresses.get(&id).cloned().unwrap_or_default(),
            ..Default::default()
        };
        match report {
            Err(problem) => NodeStatus { role: "unreachable".into(), problem, ..node },
            Ok(report) => NodeStatus {
                role: if leader == Some(id) { "leader" } else { "follower" }.into(),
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
        revision: reader.revision(),
    })
}
