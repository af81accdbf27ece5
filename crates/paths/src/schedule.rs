//! The leader's scans.

use std::collections::HashMap;
use std::time::Duration;

use dolmen_druid::{Error, Result};
use dolmen_model::Instant;
use dolmen_objects::Root;
use dolmen_proto::{
    DeletePathsRequest, ListPathChildrenRequest, ListPathChildrenResponse, PathEntry, PutPathsRequest,
    PutPathsResponse, RecordScanRequest, RecordScanResponse, WalkPathsRequest,
};
use dolmen_raft::blocking;
use dolmen_store::{Actor, Consistency, Isolation, Request, Store, Transaction};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt};

use crate::scan::{self, Index, Progress};
use crate::{INDEX, rates, reads, scans, writes};

const PAUSE: Duration = Duration::from_secs(1);

/// A scan that has failed is tried again after this long, or when the next is due.
const RETRY_MS: i64 = 60_000;

/// Runs the scans that are due, whenever this node leads. It never returns.
pub async fn run(store: Store) {
    store.while_leading(|_| lead(Leader(store.clone()))).await
}

async fn lead(leader: Leader) {
    let mut failed_ms: HashMap<String, i64> = HashMap::new();
    loop {
        tokio::time::sleep(PAUSE).await;
        for (url, status) in scans::all(&leader.0.peek()).unwrap_or_default() {
            let (now_ms, every_ms) = (leader.0.now_ms(), i64::from(status.every_seconds) * 1000);
            let last = status.indexed.and_then(|start| start.time.parse::<Instant>().ok());
            let is_resting = failed_ms.get(&url).is_some_and(|then| now_ms < then + every_ms.min(RETRY_MS));
            if every_ms == 0 || is_resting || last.is_some_and(|last| now_ms < last.millis() + every_ms) {
                continue;
            }
            let scanning =
                async { scan::run(&leader, &Root::open(&status.scheduled_url)?, &Progress::default()).await };
            let Err(error) = scanning.await else { continue };
            tracing::warn!(%error, url, "cannot scan deep storage");
            failed_ms.insert(url.clone(), leader.0.now_ms());
            let problem = (url, format!("{:.2000}", error.to_string()));
            // If this fails too, the log has it.
            _ = leader
                .write(&problem, |it, (url, problem)| {
                    scans::change(it, url, |status| status.problem.clone_from(problem)).boxed()
                })
                .await;
        }
    }
}

struct Leader(Store);

impl Leader {
    async fn write<R: Sync, T: Send>(
        &self,
        request: &R,
        write: for<'a> fn(&'a mut Transaction, &'a R) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let writing = async {
            let mut transaction = self.0.begin(Actor::internal("scan"), Isolation::ReadCommitted).await?;
            let response = write(&mut transaction, request).await?;
            transaction.commit(&Request::default(), Default::default()).await?;
            Ok(response)
        };
        blocking::run_async(writing).boxed().await
    }
}

impl Index for Leader {
    type Error = Error;

    async fn children(&self, request: ListPathChildrenRequest) -> Result<ListPathChildrenResponse> {
        reads::children(&self.0.read(Consistency::Linearizable).await?, &request)
    }

    fn walk(&self, request: WalkPathsRequest) -> BoxStream<'_, Result<PathEntry>> {
        let opening = async move {
            let mut entries = reads::walk(&self.0.read(Consistency::Linearizable).await?, &request)?;
            let page = move || {
                Some(blocking::run(|| Vec::from_iter(entries.by_ref().take(10_000))))
                    .filter(|page| !page.is_empty())
            };
            Ok(futures::stream::iter(std::iter::from_fn(page).flatten()))
        };
        opening.try_flatten_stream().boxed()
    }

    async fn put(&self, request: PutPathsRequest) -> Result<PutPathsResponse> {
        rates::wait_to_write(&self.0, INDEX, request.entries.len()).await?;
        self.write(&request, |transaction, request| writes::put(transaction, request).boxed()).await
    }

    async fn delete(&self, request: DeletePathsRequest) -> Result<()> {
        rates::wait_to_write(&self.0, INDEX, request.paths.len()).await?;
        self.write(&request, |transaction, request| writes::delete(transaction, request).boxed())
            .await
            .map(drop)
    }

    async fn record(&self, request: RecordScanRequest) -> Result<RecordScanResponse> {
        self.write(&request, |transaction, request| scans::record(transaction, request).boxed()).await
    }
}
