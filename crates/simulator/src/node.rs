//! One simulated host: what survives its crashes, and the program that it runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use anyhow::{bail, ensure};
use dolmen_raft::{Identity, Log, NodeId, Settings, Step, Storage};
use dolmen_store::{Clock, Environment, Retention, Store};
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::disk::{INJECTED, MemoryEngine, MemoryLog};
use crate::network::{self, Links, SimulatedTransport};
use crate::work::{Client, Record};

const CLIENTS: usize = 2;

/// What all hosts share.
pub struct World {
    /// Nodes 1 to this one found the cluster. The next one may join it.
    pub founders: NodeId,
    pub snapshot_entries: u64,
    pub slowest_sync_ms: u64,
    pub directory: PathBuf,
    pub links: Links,
    pub record: Arc<Mutex<Record>>,
    /// Changes of the cluster that wait for a node to ask for them.
    pub steps: Mutex<Vec<Step>>,
    pub is_quiet: AtomicBool,
}

#[derive(Default)]
pub struct Host {
    pub log: Arc<MemoryLog>,
    engine: Arc<MemoryEngine>,
    pub clock: Arc<SkewedClock>,
    /// Set while it runs.
    pub store: Mutex<Option<Store>>,
    pub has_left: AtomicBool,
}

#[derive(Default)]
pub struct SkewedClock(pub AtomicI64);

impl Clock for SkewedClock {
    fn now_ms(&self) -> i64 {
        1_800_000_000_000
            + turmoil::sim_elapsed().unwrap_or_default().as_millis() as i64
            + self.0.load(Ordering::Relaxed)
    }
}

impl Host {
    /// Runs until the host crashes, its disk fails, or it leaves the cluster.
    pub async fn run(self: Arc<Self>, id: NodeId, world: Arc<World>) -> anyhow::Result<()> {
        let store = match self.start(id, &world).await {
            Err(error) if error.to_string().contains(INJECTED) => return Ok(()),
            started => started?,
        };
        *self.store.lock() = Some(store.clone());
        let replica = store.replica();
        let work = async |_| -> anyhow::Result<()> {
            let client = Client { store: store.clone(), record: world.record.clone() };
            loop {
                sleep(Duration::from_millis(rand::random_range(1..60))).await;
                if !world.is_quiet.load(Ordering::Relaxed) {
                    client.step().await?;
                }
            }
        };
        let operate = async {
            if id <= world.founders {
                // This fails only if the disk does.
                _ = replica.found_cluster().await;
            }
            loop {
                sleep(Duration::from_millis(50)).await;
                let step = world.steps.lock().pop();
                if let Some(step) = step {
                    let taken = replica.take_step(step.clone()).await;
                    tracing::info!(?step, ?taken);
                }
            }
        };
        tokio::select! {
            biased;
            failure = replica.failure() => ensure!(failure.contains(INJECTED), "node {id} has stopped: {failure}"),
            () = replica.dismissed() => self.has_left.store(true, Ordering::Relaxed),
            failure = try_join_all((0..CLIENTS).map(work)) => drop(failure?),
            failure = network::serve(store.listener(), world.links.clone()) => bail!("the port has failed: {failure:?}"),
            () = operate => {}
        }
        *self.store.lock() = None;
        Ok(())
    }

    async fn start(&self, id: NodeId, world: &World) -> anyhow::Result<Store> {
        self.engine.lose_unflushed();
        self.log.fail_next(false);
        let slowest_ms = world.slowest_sync_ms;
        let log = Log::simulated(self.log.clone(), move || {
            Duration::from_millis(rand::random_range(0..=slowest_ms))
        })?;
        let storage = Storage { log, snapshots: world.directory.join(id.to_string()) };
        let members = (1..=world.founders).map(|id| (id, network::host(id))).collect();
        let environment = Environment {
            engine: self.engine.clone(),
            transport: Arc::new(SimulatedTransport { from: id, links: world.links.clone() }),
            clock: self.clock.clone(),
            seed: rand::random(),
            raft: Settings { snapshot_entries: world.snapshot_entries, ..Settings::default() },
            history: Retention { age: Duration::from_secs(1), bytes: u64::MAX },
            client_address: String::new(),
            slow: Duration::MAX,
        };
        Ok(Store::start(storage, Identity { cluster: "simulated".into(), node: id, members }, environment)
            .await?)
    }
}
