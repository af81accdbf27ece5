//! Starting and stopping the backup, and taking a base.

use dolmen_backup::control;
use dolmen_proto::{
    CreateBackupRequest, CreateBackupResponse, StartBackupRequest, StartBackupResponse, StopBackupRequest,
    StopBackupResponse,
};
use dolmen_store::{Isolation, Request, Transaction};

use super::Failure;
use super::router::Call;

pub(super) async fn start(call: Call, request: StartBackupRequest) -> Result<StartBackupResponse, Failure> {
    let store = call.store()?;
    let mut transaction = store.begin(call.actor("grpc"), Isolation::ReadCommitted).await?;
    control::start(store, &mut transaction, call.node.config.backup_key.as_ref(), &request).await?;
    let receipt = transaction.commit(&Request::default(), Default::default()).await?;
    Ok(StartBackupResponse { revision: receipt.revision })
}

pub(super) async fn stop(
    transaction: &mut Transaction,
    _: &StopBackupRequest,
) -> dolmen_druid::Result<StopBackupResponse> {
    Ok(StopBackupResponse { url: control::stop(transaction).await?, revision: 0 })
}

pub(super) async fn create(
    call: Call,
    request: CreateBackupRequest,
) -> Result<CreateBackupResponse, Failure> {
    Ok(control::create(call.store()?, call.node.config.backup_key.as_ref(), &request).await?)
}
