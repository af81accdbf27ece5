//! The transactions that are open on a node: what operators see of them, and how one is ended.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::command::TransactionId;
use crate::leader::locks::{Held, Lock};
use crate::protocol::{Answer, Ask, Call};
use crate::store::REPORT_TIMEOUT;
use crate::{Actor, Error, Result, Store};

/// How many transactions one node may have open.
const TRANSACTIONS_MAX: usize = 16_384;

/// What a node knows of a transaction that is open on it.
pub(crate) struct Open {
    pub actor: Actor,
    pub began: Instant,
    pub held: Mutex<Held>,
    /// Cancelled if an admin ends it.
    pub ended: CancellationToken,
}

#[derive(Default)]
pub(crate) struct Activity(Mutex<HashMap<TransactionId, Arc<Open>>>);

/// An open transaction, as operators see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenTransaction {
    id: TransactionId,
    /// Who it acts for.
    pub actor: Actor,
    /// How long it has been open.
    pub age: Duration,
    /// How many locks it holds.
    pub locks: usize,
    /// Whether it waits for a lock.
    pub is_waiting: bool,
    /// How many transactions wait for one of its locks.
    pub blocks: usize,
}

impl OpenTransaction {
    /// Returns the node that it runs on.
    pub fn node(&self) -> u64 {
        self.id.node
    }

    /// Returns a name that no other transaction has, on any node or after a restart.
    pub fn name(&self) -> String {
        name(self.id)
    }
}

pub(crate) fn name(id: TransactionId) -> String {
    format!("{}-{:04x}-{}", id.node, id.seed as u16, id.sequence)
}

impl Activity {
    pub fn register(&self, id: TransactionId, actor: Actor) -> Result<Arc<Open>> {
        let open = Arc::new(Open {
            actor,
            began: Instant::now(),
            held: Mutex::default(),
            ended: CancellationToken::new(),
        });
        let mut all = self.0.lock();
        if all.len() >= TRANSACTIONS_MAX {
            return Err(Error::Overloaded(all.len()));
        }
        all.insert(id, open.clone());
        Ok(open)
    }

    pub fn unregister(&self, id: TransactionId) {
        self.0.lock().remove(&id);
    }

    /// Fails a transaction. Since the node then disowns it, the leader frees its locks whatever its client does.
    pub fn end(&self, id: TransactionId) -> bool {
        self.0.lock().remove(&id).inspect(|open| open.ended.cancel()).is_some()
    }

    pub fn ids(&self) -> Vec<TransactionId> {
        self.0.lock().keys().copied().collect()
    }

    pub fn holdings(&self) -> Vec<(TransactionId, Vec<Lock>)> {
        self.0.lock().iter().map(|(&id, open)| (id, open.held.lock().all())).collect()
    }

    pub fn describe(&self) -> Vec<OpenTransaction> {
        let describe = |(&id, open): (&TransactionId, &Arc<Open>)| OpenTransaction {
            id,
            actor: open.actor.clone(),
            age: open.began.elapsed(),
            locks: open.held.lock().count(),
            is_waiting: false,
            blocks: 0,
        };
        self.0.lock().iter().map(describe).collect()
    }
}

impl Store {
    /// Returns the open transactions of every node that answers, the oldest first.
    pub async fn transactions(&self) -> Result<Vec<OpenTransaction>> {
        let asks = self.replica().members().into_keys().map(|member| {
            timeout(REPORT_TIMEOUT, self.node.call::<Vec<OpenTransaction>>(member, &Call::Describe))
        });
        let mut all = Vec::from_iter(join_all(asks).await.into_iter().flatten().flatten().flatten());
        let (_, Answer::Waits(waits)) = self.node.ask_leader(|_| Ask::Waits).await.answer? else {
            unreachable!("the leader answers what it was asked")
        };
        let waits = HashMap::<_, _>::from_iter(waits);
        for open in &mut all {
            (open.is_waiting, open.blocks) = waits.get(&open.id).copied().unwrap_or_default();
        }
        all.sort_by_key(|open| std::cmp::Reverse(open.age));
        Ok(all)
    }

    /// Ends a transaction, and returns whether it was still open. A commit that it has already sent goes on.
    pub async fn end_transaction(&self, open: &OpenTransaction) -> bool {
        let ended = timeout(REPORT_TIMEOUT, self.node.call(open.id.node, &Call::End(open.id))).await;
        matches!(ended, Ok(Ok(true)))
    }
}
