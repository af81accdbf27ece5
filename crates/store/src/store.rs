//! The store as the layers above use it.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use dolmen_raft::{Identity, Leadership, Listener, NodeId, PATIENCE, Replica, Storage, Unavailable};
use futures::future::{BoxFuture, join_all};
use tokio_util::task::AbortOnDropHandle;

use crate::node::Node;
use crate::protocol::{Answer, Ask, Call};
use crate::read::View;
use crate::system::{
    CLUSTER_SETTING, FEATURE_LEVEL, FEATURE_LEVEL_SETTING, RESTORED_SETTING, SERIALS, SETTINGS,
};
use crate::{
    Actor, Counters, Engine, Environment, Error, Isolation, NodeReport, Reader, Receipt, Request, Result,
    TableMachine, Transaction, Usage, leader, request,
};

/// How often [`Store::transact`] runs a function that keeps losing races.
const ATTEMPTS_MAX: u32 = 16;

pub(crate) const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

/// How fresh a read must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consistency {
    /// It sees every write that was acknowledged before it began.
    Linearizable,
    /// It sees what this node has applied, and works without a majority.
    Local,
}

/// A node's store. Clones share it.
#[derive(Clone)]
pub struct Store {
    pub(crate) node: Arc<Node>,
    engine: Arc<dyn Engine>,
    _tasks: Arc<[AbortOnDropHandle<()>; 2]>,
}

impl Store {
    /// Starts a node's store.
    pub async fn start(storage: Storage, identity: Identity, environment: Environment) -> io::Result<Store> {
        let Environment { engine, transport, clock, seed, raft, history, client_address, slow } = environment;
        let machine = Arc::new(TableMachine::open(engine.clone())?);
        let replica = Replica::start(storage, identity, raft, machine.clone(), transport).await?;
        let node = Arc::new(Node::new(replica, machine, clock, seed, client_address, slow));
        let tasks = [tokio::spawn(leader::run(node.clone(), history)), tokio::spawn(catch_up(node.clone()))];
        Ok(Store { node, engine, _tasks: Arc::new(tasks.map(AbortOnDropHandle::new)) })
    }

    /// Returns what answers other nodes.
    pub fn listener(&self) -> Arc<dyn Listener> {
        self.node.replica.listener(self.node.clone())
    }

    /// Returns this node's part in Raft.
    pub fn replica(&self) -> &Replica {
        &self.node.replica
    }

    /// Returns this node's counters.
    pub fn counters(&self) -> &Counters {
        &self.node.counters
    }

    /// Returns the time in milliseconds since 1970.
    pub fn now_ms(&self) -> i64 {
        self.node.clock.now_ms()
    }

    /// Checks, without asking anyone, that this node has caught up and has lately heard from a majority.
    pub fn health(&self) -> Result<(), Unavailable> {
        if self.node.replica.silence() > PATIENCE {
            Err(Unavailable::NoMajority)
        } else if !self.node.has_caught_up.load(Ordering::Relaxed) {
            Err(Unavailable::Behind)
        } else {
            Ok(())
        }
    }

    /// Returns a reader over one snapshot.
    pub async fn read(&self, consistency: Consistency) -> Result<Reader> {
        if consistency == Consistency::Local && self.node.has_caught_up.load(Ordering::Relaxed) {
            return Ok(self.peek());
        }
        Ok(Reader::new(self.node.barrier().await?))
    }

    /// Returns what this node has applied, which just after a start can be very old. It is for guesses
    /// that are checked later, never for answers.
    pub fn peek(&self) -> Reader {
        Reader::new(self.node.view())
    }

    /// Waits until this node has applied something after a revision. It fails if the node is cut off,
    /// as there may then be changes that it will not hear of.
    pub async fn read_after(&self, revision: u64) -> Result<Reader> {
        let mut views = self.node.views.clone();
        tokio::select! {
            biased;
            Ok(view) = views.wait_for(|view| view.state.revision > revision) => Ok(Reader::new(view.clone())),
            () = self.node.replica.cut_off() => Err(Unavailable::NoMajority.into()),
        }
    }

    /// Begins an interactive transaction, which sees every write acknowledged before this call.
    pub async fn begin(&self, actor: Actor, isolation: Isolation) -> Result<Transaction> {
        let mut transaction = Transaction::new(self.node.clone(), actor)?;
        transaction.lock_eagerly(isolation).await?;
        Ok(transaction)
    }

    /// Runs a function in a transaction and commits it with the reply that the function returns.
    ///
    /// If the request has been committed before, the first reply is returned and nothing is run. The
    /// function is run again if it loses a race, so it must have no other effects.
    ///
    /// The first attempt is speculative: it takes no barrier and defers its locks to the commit, which
    /// makes a write by key one trip to the leader. It turns into an ordinary transaction as soon as it
    /// reads anything that the commit will not check.
    pub async fn transact<A, E>(
        &self,
        actor: &Actor,
        request: &Request,
        arguments: &A,
        work: impl for<'a> Fn(&'a mut Transaction, &'a A) -> BoxFuture<'a, Result<Bytes, E>>,
    ) -> Result<Receipt, E>
    where
        E: From<Error>,
    {
        request.check_horizon(self.now_ms())?;
        let mut attempt = 0;
        loop {
            let mut transaction = Transaction::new(self.node.clone(), actor.clone())?;
            if attempt > 0 || request.is_dry_run {
                transaction.lock_eagerly(Isolation::ReadCommitted).await?;
            }
            attempt += 1;
            if let Some(receipt) = self.recall(request)? {
                return Ok(receipt);
            }
            let result = work(&mut transaction, arguments).await;
            match transaction.failure() {
                Some(failure) if failure.is_race() && attempt < ATTEMPTS_MAX => continue,
                Some(failure) => return Err(failure.into()),
                None => {}
            }
            if result.is_err() || !transaction.has_writes() {
                // Without a commit nothing checks what was read, so it must have been fresh.
                if transaction.is_speculative() {
                    continue;
                }
                // The function may have met the effects of this very request, sent before.
                if let Some(receipt) = self.recall(request)? {
                    return Ok(receipt);
                }
                if request.deadline_ms.is_some_and(|deadline_ms| deadline_ms < self.now_ms()) {
                    return Err(request::too_late().into());
                }
            }
            match transaction.commit(request, result?).await {
                Err(error) if error.is_race() && attempt < ATTEMPTS_MAX => {}
                committed => return Ok(committed?),
            }
        }
    }

    fn recall(&self, request: &Request) -> Result<Option<Receipt>> {
        let Some(id) = request.id() else { return Ok(None) };
        let view = self.node.view();
        view.state
            .recall(view.snapshot.as_ref(), id)?
            .map(|remembered| request.repeat(remembered))
            .transpose()
    }

    /// Takes consecutive numbers from a counter, and returns the first. A rollback does not return them.
    ///
    /// They are above all that were taken before the caller's last barrier. Without one they may come from a
    /// deposed leader, so this is for use inside a transaction or after a linearizable read.
    pub async fn take_serials(&self, counter: i64, count: usize) -> Result<i64> {
        self.node.ask_counter(Ask::Serial { id: counter, at_least: 1, count: count as i64 }).await
    }

    /// Sets the number that a counter last gave or, unless `is_called`, will give next.
    pub async fn set_serial(&self, counter: i64, value: i64, is_called: bool) -> Result<()> {
        let next = value.saturating_add(is_called.into());
        self.node.ask_counter(Ask::SetSerial { id: counter, next, is_called }).await.map(drop)
    }

    /// Returns what would set a counter to where it is now.
    pub async fn serial(&self, counter: i64) -> Result<(i64, bool)> {
        let next = self.take_serials(counter, 0).await?;
        let row = self.read(Consistency::Linearizable).await?.get(&SERIALS, &[counter.into()])?;
        let is_called = row.map_or(Ok(false), |row| row.boolean("is_called"))? && next > 1;
        Ok((next - i64::from(is_called), is_called))
    }

    /// Waits for a turn at a rate limit that all nodes share. Returns false at once if too many are waiting.
    pub async fn take_turn(&self, usage: Usage) -> Result<bool> {
        let (_, Answer::Reserved(Some(wait))) =
            self.node.ask_leader(|_| Ask::Reserve(usage.clone())).await.answer?
        else {
            return Ok(false);
        };
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        Ok(true)
    }

    /// Waits until this node leads and has applied all that earlier leaders committed.
    pub async fn leading(&self) -> Leadership {
        let mut leaders = self.node.leader.subscribe();
        loop {
            let leadership = leaders.borrow_and_update().as_ref().map(|leader| leader.leadership);
            match leadership.filter(|&leadership| self.node.replica.leadership() == Some(leadership)) {
                Some(leadership) => return leadership,
                None => leaders.changed().await.expect("the node outlives this call"),
            }
        }
    }

    /// Starts some work each time that this node takes the lead, and drops it when that ends. It never returns.
    pub async fn while_leading<F: Future<Output = ()>>(&self, work: impl Fn(Leadership) -> F) {
        loop {
            let leadership = self.leading().await;
            tokio::select! {
                () = work(leadership) => {}
                () = self.replica().ended(leadership) => {}
            }
        }
    }

    /// Returns whether the cluster has made its first transaction. A restored state is not served until then.
    pub fn is_founded(&self) -> bool {
        self.peek().setting(CLUSTER_SETTING) == Some(&self.node.replica.identity().cluster)
    }

    /// Waits until [`Store::is_founded`].
    pub async fn founded(&self) {
        let mut views = self.node.views.clone();
        while !self.is_founded() {
            views.changed().await.expect("the node outlives this call");
        }
    }

    /// Copies the state to a new directory, and returns a reader of that copy.
    pub fn checkpoint(&self, directory: &std::path::Path) -> io::Result<Reader> {
        Ok(Reader::new(Arc::new(View::load(self.engine.checkpoint(directory)?)?)))
    }

    /// Sets whether this node refuses writes that add data.
    pub fn set_disk_full(&self, is_full: bool) {
        self.node.is_disk_full.store(is_full, Ordering::Relaxed);
    }

    /// Returns whether it does.
    pub fn is_disk_full(&self) -> bool {
        self.node.is_disk_full.load(Ordering::Relaxed)
    }

    /// Sets what this node's report says about a subject.
    pub fn set_note(&self, subject: &str, note: Bytes) {
        self.node.notes.lock().insert(subject.into(), note);
    }

    /// Asks every member for its report. One that gives none has the reason in its place.
    pub async fn reports(&self) -> BTreeMap<NodeId, Result<NodeReport, String>> {
        let asks = self.node.replica.members().into_keys().map(async |member| {
            let report =
                match tokio::time::timeout(REPORT_TIMEOUT, self.node.call(member, &Call::Report)).await {
                    Ok(Err(dolmen_raft::Undelivered::Refused { refusal, .. })) => Err(refusal.to_string()),
                    Ok(Ok(report)) => Ok(report),
                    _ => Err("it does not answer".into()),
                };
            (member, report)
        });
        join_all(asks).await.into_iter().collect()
    }
}

/// Takes the first barrier without waiting for a client to need it.
async fn catch_up(node: Arc<Node>) {
    while node.barrier().await.is_err() {}
}

impl Reader {
    /// Returns the revision at which a restored state became this cluster's own, or 0 if it was not restored.
    pub fn restored_at(&self) -> Result<u64> {
        Ok(self.get(&SETTINGS, &[RESTORED_SETTING.into()])?.map_or(0, |row| row.version()))
    }

    /// Returns the cluster's feature level, or `None` before its first transaction.
    pub fn feature_level(&self) -> Option<u32> {
        self.setting(FEATURE_LEVEL_SETTING)?.parse().ok()
    }
}

impl Transaction {
    /// Makes the state this cluster's own, at this release's feature level.
    pub async fn found(&mut self, cluster: &str) -> Result<()> {
        if let Some(earlier) = self.setting(CLUSTER_SETTING).filter(|&it| it != cluster).map(str::to_owned) {
            self.set_setting(RESTORED_SETTING, Some(&earlier)).await?;
        }
        self.set_setting(CLUSTER_SETTING, Some(cluster)).await?;
        self.set_setting(FEATURE_LEVEL_SETTING, Some(&FEATURE_LEVEL.to_string())).await
    }
}
