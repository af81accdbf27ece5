//! Counters. The leader reserves a block of numbers through the log and hands them out from memory, so
//! numbers grow across the whole cluster, and a change of leader skips at most one block.

use std::collections::HashMap;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use dolmen_raft::codec;
use tokio::sync::Mutex;

use super::Leader;
use crate::command::{Actor, Command, Commit, Outcome, RowWrite, Writes};
use crate::node::Node;
use crate::protocol::Answer;
use crate::record::{self, Cell, Cells};
use crate::system::SERIALS;
use crate::{Request, Value, key};

const BLOCK: i64 = 1024;

#[derive(Default)]
pub(super) struct Serials {
    unused: Mutex<HashMap<i64, Range<i64>>>,
}

impl Serials {
    pub async fn take(&self, node: &Node, leader: &Leader, id: i64, at_least: i64, count: i64) -> Answer {
        let key = key::row(SERIALS.id, [&Value::Integer(id)]);
        let mut unused = self.unused.lock().await;
        let block = match unused.get(&id) {
            Some(block) => block.clone(),
            None => match stored(node, &key) {
                Ok((_, unreserved)) => unreserved..unreserved,
                Err(_) => return Answer::NotLeader,
            },
        };
        let first = block.start.max(at_least);
        let Some(next) = first.checked_add(count) else { return Answer::Serial(None) };
        let mut end = block.end;
        if next > end {
            end = next.saturating_add(BLOCK);
            // Asking again is safe whatever became of the reservation.
            if !store(node, leader, id, end, true).await {
                return Answer::NotLeader;
            }
        }
        unused.insert(id, next..end);
        Answer::Serial(Some(first))
    }

    pub async fn set(&self, node: &Node, leader: &Leader, id: i64, next: i64, is_called: bool) -> Answer {
        let mut unused = self.unused.lock().await;
        unused.remove(&id);
        if store(node, leader, id, next, is_called).await {
            Answer::Serial(Some(next))
        } else {
            Answer::NotLeader
        }
    }
}

/// Returns the version of a counter's row, and the first number that has not been reserved.
fn stored(node: &Node, key: &[u8]) -> io::Result<(Option<u64>, i64)> {
    let Some(stored) = node.view().layers(SERIALS.id).get(key)? else { return Ok((None, 1)) };
    let (version, cells) = record::split(&stored)?;
    match Cells::decode(&cells)?.inline(&SERIALS, 1) {
        Value::Integer(unreserved) => Ok((Some(version), *unreserved)),
        _ => Err(crate::error::damaged("a serial is not a number")),
    }
}

async fn store(node: &Node, leader: &Leader, id: i64, unreserved: i64, is_called: bool) -> bool {
    let key = key::row(SERIALS.id, [&Value::Integer(id)]);
    let Ok((replaces, _)) = stored(node, &key) else { return false };
    let cells = Cells([id.into(), unreserved.into(), is_called.into()].map(Cell::Inline).into());
    let commit = Commit {
        request: Request::default().tag(node.new_transaction_id(), node.clock.now_ms()),
        actor: Actor::internal("serials"),
        reply: Bytes::new(),
        stage: None,
        writes: Writes {
            rows: vec![RowWrite { key, replaces, cells: Some(cells.encode()) }],
            chunks: Vec::new(),
        },
        conditions: Vec::new(),
        builds: Vec::new(),
    };
    match leader.propose(node, &codec::encode(&Command::Commit(commit))).await {
        Answer::Applied(outcome) => matches!(codec::decode(&outcome), Ok(Outcome::Applied(_))),
        _ => false,
    }
}
