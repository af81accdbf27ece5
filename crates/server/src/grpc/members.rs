//! Adding and removing nodes, and choosing the leader.

use dolmen_druid::Error;
use dolmen_proto::{
    AdmitNodeRequest, AdmitNodeResponse, PreferZoneRequest, PreferZoneResponse, PromoteNodeRequest,
    RemoveNodeRequest, StepResponse, TransferLeaderRequest,
};
use dolmen_raft::{NodeId, Obstacle, Step};
use dolmen_store::{Isolation, Request, Transaction};

use super::Failure;
use super::router::Call;
use crate::config::check_peer_address;
use crate::watch::LEADER_ZONE;

/// The setting with the highest id that a node of this cluster has ever had.
pub(super) const LAST_NODE_ID: &str = "last_node_id";

const ZONE_BYTES_MAX: usize = 255;

pub(super) async fn admit(call: Call, request: AdmitNodeRequest) -> Result<AdmitNodeResponse, Failure> {
    check_peer_address(&request.peer_address).map_err(|error| Error::Invalid(error.to_string()))?;
    let node_id = take_node_id(&call).await?;
    let step = Step::Admit { node: node_id, address: request.peer_address };
    call.store()?.replica().take_step(step).await.map_err(refusal)?;
    Ok(AdmitNodeResponse { node_id })
}

async fn take_node_id(call: &Call) -> Result<NodeId, Failure> {
    let mut transaction = call.store()?.begin(call.actor("grpc"), Isolation::ReadCommitted).await?;
    transaction.lock_name(LAST_NODE_ID).await?;
    let last = transaction.setting(LAST_NODE_ID).unwrap_or_default().parse::<NodeId>();
    let id = 1 + last.map_err(|cause| Error::stored(LAST_NODE_ID, cause))?;
    transaction.set_setting(LAST_NODE_ID, Some(&id.to_string())).await?;
    transaction.commit(&Request::default(), Default::default()).await?;
    Ok(id)
}

pub(super) async fn promote(call: Call, request: PromoteNodeRequest) -> Result<StepResponse, Failure> {
    take(call, Step::Promote(request.node_id)).await
}

pub(super) async fn remove(call: Call, request: RemoveNodeRequest) -> Result<StepResponse, Failure> {
    take(call, Step::Remove(request.node_id)).await
}

pub(super) async fn transfer_leader(
    call: Call,
    request: TransferLeaderRequest,
) -> Result<StepResponse, Failure> {
    take(call, Step::Lead(request.node_id)).await
}

async fn take(call: Call, step: Step) -> Result<StepResponse, Failure> {
    match call.store()?.replica().take_step(step).await {
        Ok(()) => Ok(StepResponse::default()),
        Err(passing @ (Obstacle::Behind { .. } | Obstacle::Leaving(_) | Obstacle::Unsettled)) => {
            Ok(StepResponse { pending: passing.to_string() })
        }
        Err(obstacle) => Err(refusal(obstacle)),
    }
}

fn refusal(obstacle: Obstacle) -> Failure {
    match obstacle {
        Obstacle::Unavailable(_) | Obstacle::Unsettled => {
            dolmen_store::Error::OutcomeUnknown(obstacle.to_string()).into()
        }
        _ => Error::Refused(obstacle.to_string()).into(),
    }
}

pub(super) async fn prefer_zone(
    transaction: &mut Transaction,
    request: &PreferZoneRequest,
) -> dolmen_druid::Result<PreferZoneResponse> {
    if request.zone.len() > ZONE_BYTES_MAX {
        return Err(Error::Invalid(format!("a zone's name has at most {ZONE_BYTES_MAX} bytes")));
    }
    transaction.set_setting(LEADER_ZONE, dolmen_druid::input::given(&request.zone)).await?;
    Ok(Default::default())
}
