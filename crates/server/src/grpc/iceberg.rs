//! The calls that feed Druid from Iceberg.

use dolmen_druid::input::system_time;
use dolmen_iceberg::catalog;
use dolmen_iceberg::ingest::{self, workers};
use dolmen_iceberg::resolve::Spec;
use dolmen_proto::{
    ResolveIcebergRequest, ResolveIcebergResponse, SubmitIngestionRequest, SubmitIngestionResponse,
};
use dolmen_store::{Consistency, Role};
use futures::{FutureExt, StreamExt};

use super::Failure;
use super::router::{Call, Messages, Router, transact};

pub(super) fn add_to(router: &mut Router) {
    router.open_to(Role::ReadOnly);
    router.list(catalog::list_tables).list(ingest::list).stream(resolve);
    router.open_to(Role::ReadWrite);
    router.unary(submit);
    writes!(router: ingest::suspend, ingest::terminate);
    writes!(router: workers::lease, workers::renew, workers::complete, workers::fail);
}

async fn submit(call: Call, request: SubmitIngestionRequest) -> Result<SubmitIngestionResponse, Failure> {
    let reader = call.store()?.read(Consistency::Linearizable).await?;
    let from = ingest::examine(&reader, &call.node.warehouses, call.user(&reader)?.role, &request).await?;
    transact(call, "grpc", request, move |transaction, request| {
        ingest::submit(transaction, request, from).boxed()
    })
    .await
}

async fn resolve(
    call: Call,
    mut request: ResolveIcebergRequest,
) -> Result<Messages<ResolveIcebergResponse>, Failure> {
    let (spec, reader) = (Spec::parse(&request.spec)?, call.reader(&mut request).await?);
    spec.check_role(call.user(&reader)?.role)?;
    let resolved = spec.resolve(Some((&reader, &call.node.warehouses)), system_time()).await?;
    let (snapshot_id, revision) = (resolved.snapshot_id, reader.revision());
    let mut pages = Vec::from_iter(resolved.reads.into_iter().map(|read| vec![read]));
    pages.resize(pages.len().max(1), Vec::new());
    Ok(futures::stream::iter(pages)
        .map(move |reads| Ok(ResolveIcebergResponse { reads, snapshot_id, revision }))
        .boxed())
}
