//! The calls to path stores, each of which waits for its turn at its store's rate limit.

use dolmen_paths::rates::{self, Rated};
use dolmen_paths::{reads, scans, stores, writes};
use dolmen_proto::{
    GetPathRequest, GetPathResponse, ListPathChildrenRequest, ListPathChildrenResponse, WalkPathsRequest,
    WalkPathsResponse, WriteRequest,
};
use dolmen_raft::blocking;
use dolmen_store::Role;
use futures::{FutureExt, StreamExt, TryStreamExt};

use super::Failure;
use super::router::{Call, Messages, Router, Write, pages, transact};

pub(super) fn add_to(router: &mut Router) {
    router.open_to(Role::ReadOnly);
    router.list(stores::list).unary(get).unary(children).stream(walk).list(scans::list);
    router.open_to(Role::ReadWrite);
    writes!(router: stores::create, stores::set_capacity, stores::destroy, scans::record, scans::record_check);
    write(router, |transaction, request| writes::put(transaction, request).boxed());
    write(router, |transaction, request| writes::put_listing(transaction, request).boxed());
    write(router, |transaction, request| writes::delete(transaction, request).boxed());
    write(router, |transaction, request| writes::relocate(transaction, request).boxed());
    write(router, |transaction, request| writes::prune(transaction, request).boxed());
    // It has the leader list any place, with the node's own credentials.
    router.open_to(Role::Admin);
    writes!(router: scans::schedule);
}

fn write<R: WriteRequest + Rated>(router: &mut Router, write: Write<R, R::Response>) {
    router.unary(move |call: Call, request: R| async move {
        let (store, paths) = request.usage();
        rates::wait_to_write(call.store()?, store, paths).await?;
        blocking::run_async(transact(call, "grpc", request, write)).boxed().await
    });
}

async fn get(call: Call, mut request: GetPathRequest) -> Result<GetPathResponse, Failure> {
    rates::wait_to_read(call.store()?, &request.store, 1).await?;
    Ok(reads::get(&call.reader(&mut request).await?, &request)?)
}

async fn children(
    call: Call,
    mut request: ListPathChildrenRequest,
) -> Result<ListPathChildrenResponse, Failure> {
    let reader = call.reader(&mut request).await?;
    let page = blocking::run(|| reads::children(&reader, &request))?;
    rates::wait_to_read(call.store()?, &request.store, page.children.len()).await?;
    Ok(page)
}

async fn walk(call: Call, mut request: WalkPathsRequest) -> Result<Messages<WalkPathsResponse>, Failure> {
    let reader = call.reader(&mut request).await?;
    let pages = pages::<WalkPathsRequest>(reads::walk(&reader, &request)?, reader.revision());
    let store = call.store()?.clone();
    let in_turn = move |page: WalkPathsResponse| {
        let (store, name) = (store.clone(), request.store.clone());
        async move { Ok(rates::wait_to_read(&store, &name, page.entries.len()).await.map(|()| page)?) }
    };
    Ok(pages.and_then(in_turn).boxed())
}
