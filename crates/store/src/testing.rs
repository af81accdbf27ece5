//! A cluster in one process: the real Raft, log and engine, over a network in memory that can be cut.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use dolmen_raft::{DataDirectory, Frames, Hello, Identity, Listener, NodeId, Refusal, Settings, Transport};
use futures::future::{BoxFuture, ready, select_all};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{Actor, Clock, Environment, Isolation, Retention, RocksEngine, Store, SystemClock, Transaction};

/// Each node's listener, and a token that is cancelled while the node is isolated.
type Network = Arc<Mutex<BTreeMap<NodeId, (Arc<dyn Listener>, CancellationToken)>>>;

struct MemoryTransport {
    from: NodeId,
    network: Network,
}

impl Transport for MemoryTransport {
    fn connect(
        &self,
        _: &str,
        hello: Hello,
        outgoing: Frames,
    ) -> BoxFuture<'static, Result<Frames, Refusal>> {
        let network = self.network.lock();
        let ends = network.get(&self.from).zip(network.get(&hello.to));
        let Some(((_, here), (listener, there))) =
            ends.filter(|(a, b)| !a.1.is_cancelled() && !b.1.is_cancelled())
        else {
            return ready(Err(Refusal::Unreachable("the network is cut".into()))).boxed();
        };
        let cut = || select_all([here, there].map(|end| end.clone().cancelled_owned().boxed()));
        let replies = listener.accept(hello.lane, outgoing.take_until(cut()).boxed());
        ready(Ok(replies.take_until(cut()).boxed())).boxed()
    }
}

#[derive(Default)]
struct ShiftedClock(AtomicI64);

impl Clock for ShiftedClock {
    fn now_ms(&self) -> i64 {
        SystemClock.now_ms() + self.0.load(Ordering::Relaxed)
    }
}

/// How long a test cluster keeps history.
pub const HISTORY: Duration = Duration::from_secs(7 * 24 * 3600);

/// How many bytes of it.
pub const HISTORY_BYTES: u64 = 32 << 20;

/// Nodes numbered from 1. They run until the test's runtime ends.
pub struct TestCluster {
    /// The nodes' stores, in the order of their ids.
    pub stores: Vec<Store>,
    network: Network,
    clock: Arc<ShiftedClock>,
    _directory: tempfile::TempDir,
}

impl TestCluster {
    /// Starts a cluster and waits for its leader.
    pub async fn start(nodes: NodeId) -> TestCluster {
        let root = tempfile::tempdir().expect("a temporary directory");
        let (network, clock) = (Network::default(), Arc::<ShiftedClock>::default());
        let mut stores = Vec::new();
        for node in 1..=nodes {
            let members = (1..=nodes).map(|id| (id, format!("node{id}"))).collect();
            let identity = Identity { cluster: "test".into(), node, members };
            let directory =
                DataDirectory::open(&root.path().join(node.to_string())).expect("a data directory");
            directory.enrol(&identity).expect("an identity");
            let environment = Environment {
                engine: Arc::new(RocksEngine::open(&directory.state_path()).expect("an engine")),
                transport: Arc::new(MemoryTransport { from: node, network: network.clone() }),
                clock: clock.clone(),
                seed: node,
                raft: Settings::default(),
                history: Retention { age: HISTORY, bytes: HISTORY_BYTES },
                client_address: String::new(),
                slow: Duration::MAX,
            };
            let store = Store::start(directory.storage().expect("a log"), identity, environment)
                .await
                .expect("a store");
            network.lock().insert(node, (store.listener(), CancellationToken::new()));
            stores.push(store);
        }
        stores[0].replica().found_cluster().await.expect("a cluster");
        let cluster = TestCluster { stores, network, clock, _directory: root };
        cluster.leader().await;
        cluster
    }

    /// Waits for a leader among the nodes that are not isolated.
    pub async fn leader(&self) -> &Store {
        let connected = self.stores.iter().filter(|store| !self.is_isolated(store));
        select_all(connected.map(|store| store.leading().map(move |_| store).boxed())).await.0
    }

    /// Returns a node that does not lead and is not isolated.
    pub async fn follower(&self) -> &Store {
        let leader = self.leader().await.replica().id();
        let mut others = self.stores.iter().filter(|store| store.replica().id() != leader);
        others.find(|store| !self.is_isolated(store)).expect("a follower")
    }

    fn is_isolated(&self, store: &Store) -> bool {
        self.network.lock()[&store.replica().id()].1.is_cancelled()
    }

    /// Cuts a node off from all others.
    pub fn isolate(&self, store: &Store) {
        self.network.lock()[&store.replica().id()].1.cancel();
    }

    /// Connects every node again.
    pub fn heal(&self) {
        let mut network = self.network.lock();
        for (_, token) in network.values_mut().filter(|(_, token)| token.is_cancelled()) {
            *token = CancellationToken::new();
        }
    }

    /// Sets every node's clock this many milliseconds from the true time.
    pub fn shift_clocks(&self, by_ms: i64) {
        self.clock.0.store(by_ms, Ordering::Relaxed);
    }
}

/// Returns an actor for tests.
pub fn actor() -> Actor {
    Actor { user: "tester".into(), interface: "test".into() }
}

/// Begins a read-committed transaction.
pub async fn begin(store: &Store) -> Transaction {
    store.begin(actor(), Isolation::ReadCommitted).await.expect("a transaction")
}

/// Commits a transaction, and returns its revision.
pub async fn commit(transaction: Transaction) -> u64 {
    transaction.commit(&Default::default(), Default::default()).await.expect("a commit").revision
}
