//! The leader's background work. Whatever changes replicated state does so through the log, in small
//! steps, between which other commits flow.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use dolmen_raft::{NodeId, codec};
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::Leader;
use crate::command::{Command, TransactionId};
use crate::node::Node;
use crate::protocol::{Answer, Call};
use crate::read::View;
use crate::state::{CommitRecord, StageStatus};
use crate::{Clock, Direction, Retention, Space, key};

const IDLE_PAUSE: Duration = Duration::from_millis(100);
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// The transactions of a node that has not answered for this long lose their locks.
const LOCK_SILENCE_MAX: Duration = Duration::from_secs(2);

/// And after this long, what they have staged.
const STAGE_SILENCE_MAX: Duration = Duration::from_secs(30);

/// History is trimmed once it is this much, or a tenth, longer than it need be.
const TRIM_SLACK: Duration = Duration::from_secs(60);

/// Its size never cuts history shorter than this.
const HISTORY_MIN: Duration = Duration::from_secs(24 * 3600);

/// How many keys, rows or changes one step handles.
const STEP_SIZE: u32 = 4096;

/// How many pieces one step discards.
const STEP_PIECES: u32 = 4;

pub(super) async fn run(node: &Arc<Node>, leader: &Leader, history: Retention) {
    tokio::join!(take_steps(node, leader, history), sweep(node, leader), finish_releases(leader));
}

async fn finish_releases(leader: &Leader) {
    let has_releasing = leader.locks.lock().has_releasing.clone();
    loop {
        has_releasing.notified().await;
        for transaction in std::iter::from_fn(|| leader.locks.lock().next_releasing()) {
            leader.finish_release(transaction).await;
        }
    }
}

async fn take_steps(node: &Node, leader: &Leader, history: Retention) {
    loop {
        let view = node.view();
        let step = next_step(&view, node.clock.as_ref(), history).unwrap_or_else(|error| {
            tracing::error!(%error, "cannot read the change table");
            None
        });
        drop(view);
        let has_stepped = match step {
            Some(step) => matches!(leader.propose(node, &codec::encode(&step)).await, Answer::Applied(_)),
            None => false,
        };
        if !has_stepped {
            sleep(IDLE_PAUSE).await;
        }
    }
}

fn next_step(view: &View, clock: &dyn Clock, history: Retention) -> io::Result<Option<Command>> {
    let state = &view.state;
    if !state.committed_stages().is_empty() {
        return Ok(Some(Command::Fold { keys: STEP_SIZE }));
    }
    if let Some((&stage, _)) = state.stages.iter().find(|(_, stage)| stage.status == StageStatus::Failed) {
        return Ok(Some(Command::Discard { stage, pieces: STEP_PIECES }));
    }
    if let Some((&(table, index), _)) =
        state.builds.iter().find(|((table, _), it)| state.may_backfill(*table, it))
    {
        return Ok(Some(Command::Backfill { table, index, rows: STEP_SIZE }));
    }
    let oldest =
        view.snapshot.scan(Space::Changes, &key::commits_from(state.trimmed), Direction::Ascending, 1)?;
    let Some((_, oldest)) = oldest.pairs.first() else { return Ok(None) };
    let age = if state.history_bytes > history.bytes { history.age.min(HISTORY_MIN) } else { history.age };
    let before_ms = clock.now_ms().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX));
    let slack_ms = TRIM_SLACK.min(age / 10).as_millis() as i64;
    let is_due = codec::decode::<CommitRecord>(oldest)?.time_ms < before_ms.saturating_sub(slack_ms);
    Ok((is_due && clock.is_confirmed()).then_some(Command::Trim { before_ms, changes: STEP_SIZE }))
}

/// Frees the locks and the stages of transactions that their nodes no longer have.
async fn sweep(node: &Arc<Node>, leader: &Leader) {
    let mut silent_since: BTreeMap<NodeId, Instant> = BTreeMap::new();
    loop {
        sleep(SWEEP_INTERVAL).await;
        // Listed before the nodes are asked, so that one which is missing from an answer has ended.
        let lockers = leader.locks.lock().transactions();
        let mut stages = node.view().state.stages.clone();
        stages.retain(|_, stage| stage.status == StageStatus::Open);
        let owners = lockers.iter().chain(stages.values().map(|stage| &stage.owner));
        let nodes: BTreeSet<NodeId> = owners.map(|transaction| transaction.node).collect();

        let asked_at = Instant::now();
        let asks = nodes
            .iter()
            .map(|&id| timeout(SWEEP_INTERVAL, node.call::<Vec<TransactionId>>(id, &Call::OpenTransactions)));
        let mut open: HashSet<TransactionId> = HashSet::new();
        silent_since.retain(|id, _| nodes.contains(id));
        for (&id, answer) in nodes.iter().zip(join_all(asks).await) {
            match answer {
                Ok(Ok(transactions)) => {
                    open.extend(transactions);
                    silent_since.remove(&id);
                }
                _ => _ = silent_since.entry(id).or_insert(asked_at),
            }
        }
        let is_gone =
            |transaction: TransactionId, patience: Duration| match silent_since.get(&transaction.node) {
                Some(since) => since.elapsed() > patience,
                None => !open.contains(&transaction),
            };

        for transaction in lockers.into_iter().filter(|&transaction| is_gone(transaction, LOCK_SILENCE_MAX)) {
            leader.locks.lock().release(transaction);
        }
        stages.retain(|_, stage| is_gone(stage.owner, STAGE_SILENCE_MAX));
        for stage in stages.into_keys() {
            leader.propose(node, &codec::encode(&Command::Discard { stage, pieces: STEP_PIECES })).await;
        }
    }
}
