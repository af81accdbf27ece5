//! Decides, after each failed attempt, whether to try another node and what is known of the outcome.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use dolmen_proto::{NOT_HAPPENED, OUTCOME_TRAILER};
use tokio::time::Instant;
use tonic::{Code, ConnectError, Status};

use crate::Error;
use crate::nodes::{Node, Nodes};

/// The pause after every node has failed.
const ROUND_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Attempts {
    nodes: Arc<Nodes>,
    patience: Duration,
    started: Instant,
    current: usize,
    failures: usize,
    is_in_doubt: bool,
    /// The last refusal by a node itself, which says more than a failure to reach another.
    refusal: Option<Status>,
}

impl Attempts {
    pub fn new(nodes: Arc<Nodes>, patience: Duration) -> Attempts {
        let current = nodes.preferred();
        Attempts {
            nodes,
            patience,
            started: Instant::now(),
            current,
            failures: 0,
            is_in_doubt: false,
            refusal: None,
        }
    }

    pub fn node(&self) -> &Node {
        self.nodes.get(self.current)
    }

    /// Forgets the failures so far, after a stream has worked for a while.
    pub fn start_over(&mut self) {
        (self.started, self.failures, self.refusal) = (Instant::now(), 0, None);
    }

    /// Records a failure, and moves on to the next node unless the call is over.
    pub async fn fail(&mut self, status: Status) -> Result<(), Error> {
        let is_from_node = status.metadata().contains_key(OUTCOME_TRAILER);
        if is_from_node && !matches!(status.code(), Code::Unavailable | Code::Unknown) {
            // An earlier attempt that went unanswered may still be on its way, so any doubt stays.
            return Err(self.give_up(status));
        }
        self.is_in_doubt |= may_have_happened(&status);
        let status = self.describe(status);
        self.failures += 1;
        if self.failures >= self.nodes.len() && self.started.elapsed() >= self.patience {
            let earlier = self.refusal.take().filter(|_| !is_from_node);
            return Err(self.error(earlier.unwrap_or(status)));
        }
        if is_from_node {
            self.refusal = Some(status);
        }
        self.current = self.nodes.move_on_from(self.current);
        if self.failures.is_multiple_of(self.nodes.len()) {
            tokio::time::sleep(ROUND_PAUSE).await;
        }
        Ok(())
    }

    /// Records a failure after which there is no other attempt.
    pub fn give_up(&mut self, status: Status) -> Error {
        self.is_in_doubt |= may_have_happened(&status);
        self.error(self.describe(status))
    }

    fn error(&self, status: Status) -> Error {
        if self.is_in_doubt {
            Error::MayHaveHappened { status, request_id: None }
        } else {
            Error::NotHappened(status)
        }
    }

    /// Names the node in a failure that is about the node or the way to it.
    fn describe(&self, status: Status) -> Status {
        let endpoint = &self.node().endpoint;
        if !status.metadata().contains_key(OUTCOME_TRAILER) {
            let cause =
                causes(&status).last().map_or_else(|| status.message().to_owned(), ToString::to_string);
            Status::unavailable(format!(
                "no answer from {endpoint} ({cause}); is that a running node's gRPC port, and does TLS match?"
            ))
        } else if status.code() == Code::Unavailable {
            Status::unavailable(format!("{endpoint}: {}", status.message()))
        } else {
            status
        }
    }
}

fn causes(status: &Status) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(status.source(), |&cause| cause.source())
}

/// Only a node's word, or a connection that was never made, shows that a request had no effect.
fn may_have_happened(status: &Status) -> bool {
    let is_denied = status.metadata().get(OUTCOME_TRAILER).is_some_and(|outcome| outcome == NOT_HAPPENED);
    !is_denied && !causes(status).any(|cause| cause.is::<ConnectError>())
}
