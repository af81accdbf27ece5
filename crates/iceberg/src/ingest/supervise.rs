//! The leader's loop, which looks at tables and runs tasks. It keeps nothing that matters in memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use dolmen_compaction::executor::{self, Client, News, Outcome};
use dolmen_druid::Result;
use dolmen_model::Instant;
use dolmen_raft::blocking;
use dolmen_store::{Actor, Isolation, Reader, Request, Store};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::state::{Attempt, Ingestion, Runner, Status, Tables};
use super::{appends, published};
use crate::Files;
use crate::resolve::{Reading, Spec};

const PAUSE: Duration = Duration::from_millis(500);

/// Druid sends a task through ZooKeeper, which limits its size.
const FILES_PER_TASK: usize = 1000;

const IN_DOUBT: &str = "history no longer shows whether segments were published by the failed task";

/// Supervises every ingestion whenever this node leads. It never returns.
pub async fn run(store: Store, files: Arc<Files>) {
    store.while_leading(|_| lead(&store, &files)).await
}

/// Gives each ingestion a task of its own, so that a catalog which does not answer holds up no other.
async fn lead(store: &Store, files: &Arc<Files>) {
    let (mut tasks, mut handles) = (JoinSet::new(), HashMap::new());
    loop {
        while tasks.try_join_next().is_some() {}
        handles.retain(|_, handle: &mut tokio::task::AbortHandle| !handle.is_finished());
        for Ingestion { datasource, .. } in Ingestion::all(&store.peek(), "").unwrap_or_default() {
            let supervisor =
                || Supervisor { store: store.clone(), files: files.clone(), client: None, looked: None };
            handles.entry(datasource.clone()).or_insert_with(|| tasks.spawn(supervisor().run(datasource)));
        }
        sleep(PAUSE).await;
    }
}

struct Supervisor {
    store: Store,
    files: Arc<Files>,
    client: Option<Client>,
    /// When the table was last looked at, and the version that the ingestion's row had then.
    looked: Option<(i64, Option<u64>)>,
}

/// What a step comes to, besides the ingestion's new status.
enum Queue {
    Same,
    Fill(Vec<Reading>),
    Advance,
}

impl Supervisor {
    async fn run(mut self, datasource: String) {
        loop {
            let reader = self.store.peek();
            let Some(seen) = Ingestion::all(&reader, &datasource).ok().and_then(|mut all| all.pop()) else {
                return;
            };
            let mut next = seen.clone();
            let queue = self.step(reader, &mut next).await.unwrap_or_else(|error| {
                next.status =
                    Status { problem: Some(format!("{:.2000}", error.to_string())), ..seen.status.clone() };
                Queue::Same
            });
            match self.commit(&seen, next, queue).await {
                Ok(true) => {}
                Ok(false) => sleep(PAUSE).await,
                Err(error) => {
                    tracing::warn!(%error, datasource, "cannot record the progress of an ingestion");
                    sleep(PAUSE).await;
                }
            }
        }
    }

    /// Stores a step, unless the ingestion has changed meanwhile. Returns whether there was progress.
    async fn commit(&self, seen: &Ingestion, mut next: Ingestion, queue: Queue) -> Result<bool> {
        if next.status == seen.status && matches!(queue, Queue::Same) {
            return Ok(false);
        }
        let mut transaction =
            self.store.begin(Actor::internal("ingestion"), Isolation::ReadCommitted).await?;
        let tables = Tables::open(&mut transaction).await?;
        if tables
            .find(&mut transaction, &seen.datasource)
            .await?
            .is_none_or(|now| now.version() != seen.version())
        {
            return Ok(false);
        }
        match queue {
            Queue::Same => {}
            Queue::Fill(reads) => {
                blocking::run_async(tables.enqueue(&mut transaction, &mut next, reads)).await?
            }
            Queue::Advance => tables.dequeue(&mut transaction, &mut next).await?,
        }
        if let Some(cause) = next.status.stop.as_ref().filter(|_| seen.status.stop.is_none()) {
            tracing::warn!(datasource = next.datasource, cause, "an ingestion has stopped");
        }
        tables.save(&mut transaction, &next, None).await?;
        transaction.commit(&Request::default(), Default::default()).await?;
        Ok(next.status.problem.is_none())
    }

    async fn step(&mut self, reader: Reader, ingestion: &mut Ingestion) -> Result<Queue> {
        let (now_ms, status) = (self.store.now_ms(), &ingestion.status);
        Client::renew(&mut self.client, &reader).map_err(dolmen_druid::Error::Refused)?;
        if let Some(attempt) = status.attempt.clone() {
            return self.follow(&reader, ingestion, attempt).await;
        }
        if ingestion.is_ready(now_ms) && self.client.is_some() {
            ingestion.begin(Runner::Druid { is_accepted: false }, reader.revision(), now_ms);
            return Ok(Queue::Same);
        }
        let is_due = self.looked.is_none_or(|(then_ms, version)| {
            now_ms.abs_diff(then_ms) >= 1000 * u64::from(status.poll_seconds)
                || (version != ingestion.version() && status.problem.is_none())
        });
        if status.files_queued > 0 || status.is_suspended || status.stop.is_some() || !is_due {
            return Ok(Queue::Same);
        }
        self.looked = Some((now_ms, ingestion.version()));
        self.look(&reader, ingestion).await
    }

    /// Queues what has been appended.
    async fn look(&self, reader: &Reader, ingestion: &mut Ingestion) -> Result<Queue> {
        let spec = Spec::parse(&ingestion.task()?)?;
        let (table, files) = spec.source.load(Some((reader, &self.files))).await?;
        let (metadata, status, now) =
            (&table.metadata, &mut ingestion.status, Instant::from_millis(self.store.now_ms()));
        let step = appends::next(metadata, status);
        let reads = spec
            .readings(&files, metadata, &step.range, metadata.current_schema(), now, FILES_PER_TASK)
            .await?;
        reads.iter().try_for_each(|read| read.describe(&spec, true).map(drop))?;
        if step.stop.is_none() {
            status.table_uuid = Some(metadata.uuid().to_string());
        }
        (status.checkpoint, status.stop, status.problem) = (step.checkpoint, step.stop, None);
        Ok(if reads.is_empty() { Queue::Same } else { Queue::Fill(reads) })
    }

    async fn follow(
        &self,
        reader: &Reader,
        ingestion: &mut Ingestion,
        mut attempt: Attempt,
    ) -> Result<Queue> {
        let now_ms = self.store.now_ms();
        match (attempt.failure.clone(), &attempt.runner) {
            (Some(cause), _) => match blocking::run(|| published::check(reader, &attempt))? {
                Some(true) => return Ok(Queue::Advance),
                Some(false) => ingestion.retry_later(cause, now_ms),
                None => {
                    ingestion.status.stop = Some(format!(
                        "{IN_DOUBT} {}. Mark the datasource's segments unused, and submit the task with `--from start`.",
                        attempt.id
                    ))
                }
            },
            (None, Runner::Worker { name, expires_ms, .. }) if *expires_ms < now_ms => {
                ingestion.retry_later(format!("the lease of worker {name} ran out"), now_ms);
            }
            (None, Runner::Worker { .. }) => {}
            (None, &Runner::Druid { is_accepted }) => {
                let refusal =
                    |cause: &str| dolmen_druid::Error::Refused(format!("Druid cannot be used: {cause}"));
                let client = self
                    .client
                    .as_ref()
                    .ok_or_else(|| refusal("a task is running there, and no Overlord is set"))?;
                let ((_, task), id) = (ingestion.read_of(reader, &attempt)?, attempt.id.clone());
                let running = executor::Attempt {
                    task,
                    id,
                    is_accepted,
                    is_cancelled: false,
                    age_ms: now_ms - attempt.started_ms,
                };
                match client.follow(running).await.map_err(|fault| refusal(&fault.cause))? {
                    Some(News::Ended(Outcome::Succeeded)) => return Ok(Queue::Advance),
                    Some(News::Ended(Outcome::Failed(cause))) => attempt.failure = Some(cause),
                    Some(News::Ended(Outcome::Cancelled)) => attempt.failure = Some("it was stopped".into()),
                    Some(News::Accepted) => attempt.runner = Runner::Druid { is_accepted: true },
                    None => {}
                }
                (ingestion.status.attempt, ingestion.status.problem) = (Some(attempt), None);
            }
        }
        Ok(Queue::Same)
    }
}
