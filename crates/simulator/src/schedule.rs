//! One seed's run: faults at random, then calm, and then the checks.

use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use dolmen_raft::{NodeId, Step};
use dolmen_store::Store;
use rand::seq::IndexedRandom;
use turmoil::Sim;
use xxhash_rust::xxh3::Xxh3;

use crate::network::host;
use crate::node::{Host, World};
use crate::work::{self, Outcome};

const TICK: Duration = Duration::from_millis(2);
const FAULTS: usize = 16;
const FAULT_GAP_MAX_MS: u64 = 700;

/// Once the faults are over, a write must succeed and the replicas meet within this time.
const RECOVERY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash(NodeId),
    CrashAll,
    FailDisk(NodeId),
    Isolate(NodeId),
    Cut {
        from: NodeId,
        to: NodeId,
    },
    /// Delays everything between a node and the others, as if it were paused.
    Hold(NodeId),
    BreakConnections(NodeId, NodeId),
    SkewClock(NodeId, i64),
    Lead(NodeId),
    Join,
    Remove(NodeId),
    Mend,
}

struct Run<'a> {
    sim: Sim<'a>,
    world: Arc<World>,
    hosts: Vec<Arc<Host>>,
    /// Links on which packets are being lost.
    cut: Vec<(NodeId, NodeId)>,
    held: Vec<(NodeId, NodeId)>,
    /// Whether the faults are over. A node may still stop then, at the next write to a disk that has failed.
    is_calm: bool,
}

/// Returns how many writes were acknowledged, and a digest of all that happened.
pub fn run(directory: &Path) -> anyhow::Result<(usize, u64)> {
    let pick = |choices: &[u64]| *choices.choose(&mut rand::rng()).expect("there are choices");
    let world = Arc::new(World {
        founders: pick(&[1, 3, 3, 3, 5]),
        snapshot_entries: pick(&[10, 50, 1000]),
        slowest_sync_ms: pick(&[1, 1, 10, 50]),
        directory: directory.into(),
        links: Default::default(),
        record: Arc::default(),
        steps: Default::default(),
        is_quiet: false.into(),
    });
    let mut builder = turmoil::Builder::new();
    builder
        .rng_seed(rand::random())
        .tick_duration(TICK)
        .simulation_duration(Duration::MAX)
        .tcp_capacity(1 << 16);
    builder.enable_random_order().max_message_latency(Duration::from_millis(pick(&[2, 10, 40])));
    let mut run = Run {
        sim: builder.build(),
        world: world.clone(),
        hosts: Vec::new(),
        cut: Vec::new(),
        held: Vec::new(),
        is_calm: false,
    };
    for id in run.nodes() {
        let (program, world) = (run.hosts.push_mut(Arc::default()).clone(), world.clone());
        run.sim.host(host(id), move || {
            let running = program.clone().run(id, world.clone());
            async { Ok(running.await?) }
        });
    }
    for _ in 0..FAULTS {
        let until = run.sim.elapsed() + Duration::from_millis(rand::random_range(0..FAULT_GAP_MAX_MS));
        run.until(|run| run.sim.elapsed() >= until)?;
        run.inflict(run.pick_fault());
    }
    run.finish()
}

impl Run<'_> {
    fn nodes(&self) -> std::ops::RangeInclusive<NodeId> {
        1..=self.world.founders + 1
    }

    fn host(&self, node: NodeId) -> &Host {
        &self.hosts[node as usize - 1]
    }

    fn stores(&self) -> impl Iterator<Item = Store> {
        self.hosts.iter().filter_map(|host| host.store.lock().clone())
    }

    fn leader(&self) -> Option<NodeId> {
        self.stores().filter_map(|store| store.replica().leadership()).max().map(|leadership| leadership.node)
    }

    fn until(&mut self, is_done: impl Fn(&Self) -> bool) -> anyhow::Result<()> {
        let start = self.sim.elapsed();
        while !is_done(self) {
            ensure!(self.sim.elapsed() < start + RECOVERY, "it has not happened in {RECOVERY:?}");
            self.sim.step().map_err(|error| anyhow!("at {:?}: {error}", self.sim.elapsed()))?;
            if self.is_calm {
                self.restart_the_stopped();
            }
        }
        Ok(())
    }

    fn pick_fault(&self) -> Fault {
        let any = || rand::random_range(self.nodes());
        let node = self.leader().filter(|_| rand::random()).unwrap_or_else(any);
        let other =
            self.nodes().cycle().skip(any() as usize).find(|&it| it != node).expect("there are two hosts");
        match rand::random_range(0..24) {
            0..3 => Fault::Crash(node),
            3 => Fault::CrashAll,
            4 => Fault::FailDisk(node),
            5..7 => Fault::Isolate(node),
            7 => Fault::Cut { from: node, to: other },
            8 => Fault::Cut { from: other, to: node },
            9 => Fault::Hold(node),
            10 => Fault::BreakConnections(node, other),
            11 => Fault::SkewClock(node, rand::random_range(-60_000..60_000)),
            12 => Fault::Lead(other),
            13..15 => Fault::Join,
            15 => Fault::Remove(node),
            _ => Fault::Mend,
        }
    }

    fn inflict(&mut self, fault: Fault) {
        tracing::info!(at = ?self.sim.elapsed(), ?fault);
        let (nodes, newcomer) = (self.nodes(), self.world.founders + 1);
        let others = |node| nodes.clone().filter(move |&other| other != node);
        match fault {
            Fault::Crash(node) => {
                self.sim.crash(host(node));
                *self.host(node).store.lock() = None;
            }
            Fault::CrashAll => {
                self.nodes().for_each(|node| self.inflict(Fault::Crash(node)));
                self.inflict(Fault::Mend);
            }
            Fault::FailDisk(node) => self.host(node).log.fail_next(true),
            Fault::Isolate(node) => {
                for (from, to) in others(node).flat_map(|other| [(node, other), (other, node)]) {
                    self.inflict(Fault::Cut { from, to });
                }
            }
            Fault::Cut { from, to } => {
                self.sim.partition_oneway(host(from), host(to));
                self.cut.push((from, to));
            }
            Fault::Hold(node) => {
                for other in others(node) {
                    self.sim.hold(host(node), host(other));
                    self.held.push((node, other));
                }
            }
            Fault::BreakConnections(a, b) => self.world.links.break_connections(a, b),
            Fault::SkewClock(node, ms) => self.host(node).clock.0.store(ms, Ordering::Relaxed),
            Fault::Lead(node) => self.world.steps.lock().push(Step::Lead(node)),
            Fault::Join => {
                self.world.steps.lock().extend([
                    Step::Promote(newcomer),
                    Step::Admit { node: newcomer, address: host(newcomer) },
                ]);
            }
            Fault::Remove(node) => self.world.steps.lock().push(Step::Remove(node)),
            Fault::Mend => self.mend(),
        }
    }

    fn mend(&mut self) {
        for (a, b) in self.held.drain(..) {
            self.sim.release(host(a), host(b));
        }
        for (from, to) in self.cut.drain(..) {
            self.sim.repair_oneway(host(from), host(to));
            self.world.links.break_connections(from, to);
        }
        self.restart_the_stopped();
    }

    fn restart_the_stopped(&mut self) {
        for node in self.nodes() {
            if !self.host(node).has_left.load(Ordering::Relaxed) && !self.sim.is_host_running(host(node)) {
                self.nodes().for_each(|other| self.world.links.break_connections(node, other));
                self.sim.bounce(host(node));
            }
        }
    }

    fn acknowledged(&self) -> usize {
        self.world.record.lock().outcomes.iter().filter(|it| matches!(it, Outcome::Acknowledged(_))).count()
    }

    /// Returns the stores of the members that run, if all have applied the leader's whole log.
    fn settled(&self) -> Option<Vec<Store>> {
        let leader = self.host(self.leader()?).store.lock().clone()?;
        let (members, end) = (leader.replica().members(), leader.replica().progress().appended);
        let stores =
            Vec::from_iter(self.stores().filter(|store| members.contains_key(&store.replica().id())));
        stores.iter().all(|store| store.peek().revision() == end).then_some(stores)
    }

    fn finish(mut self) -> anyhow::Result<(usize, u64)> {
        self.world.steps.lock().clear();
        self.hosts.iter().for_each(|host| host.log.fail_next(false));
        let calm = self.sim.elapsed() + Duration::from_millis(300);
        self.until(|run| run.sim.elapsed() >= calm)?;
        self.mend();
        self.is_calm = true;
        let before = self.acknowledged();
        self.until(|run| run.acknowledged() >= before + 10).context("writes do not go on")?;
        self.world.is_quiet.store(true, Ordering::Relaxed);
        self.until(|run| run.settled().is_some()).context("the replicas do not meet")?;

        let readers = Vec::from_iter(self.settled().into_iter().flatten().map(|store| store.peek()));
        let (acknowledged, record) = (self.acknowledged(), self.world.record.lock());
        for reader in &readers {
            work::check(reader, &record)?;
            ensure!(reader.state_hash()? == readers[0].state_hash()?, "the replicas differ");
        }
        let mut digest = Xxh3::new();
        (&*record, readers[0].state_hash()?, self.sim.elapsed()).hash(&mut digest);
        Ok((acknowledged, digest.finish()))
    }
}
