//! The calls of compaction's supervisors and workers.

use dolmen_compaction::{self as compaction, preview, settings, templates, workers};
use dolmen_druid::input::system_time;
use dolmen_proto::{PlanCompactionRequest, PlanCompactionResponse};
use dolmen_raft::blocking;
use dolmen_store::Role;
use futures::{FutureExt, StreamExt, TryStreamExt};

use super::Failure;
use super::router::{Call, Messages, Router, pages};

pub(super) fn add_to(router: &mut Router) {
    router.open_to(Role::ReadOnly);
    router.list(compaction::list).list(compaction::list_jobs).read(settings::get).list(templates::list);
    router.list(|reader, request| compaction::explain(reader, request, system_time()));
    router.read(|reader, request| blocking::run(|| compaction::progress(reader, request, system_time())));
    router.stream(plan);

    router.open_to(Role::ReadWrite);
    writes!(router: compaction::submit, compaction::suspend, compaction::terminate);
    writes!(router: templates::put, templates::delete);
    writes!(router: workers::lease, workers::renew, workers::complete, workers::fail);

    router.open_to(Role::Admin);
    writes!(router: settings::set);
}

async fn plan(
    call: Call,
    mut request: PlanCompactionRequest,
) -> Result<Messages<PlanCompactionResponse>, Failure> {
    let reader = call.reader(&mut request).await?;
    let (outline, jobs) = blocking::run(|| preview::plan(&reader, &request, system_time()))?;
    let mut outline = Some(outline);
    let pages = pages::<PlanCompactionRequest>(jobs, reader.revision());
    Ok(pages.map_ok(move |page| PlanCompactionResponse { outline: outline.take(), ..page }).boxed())
}
