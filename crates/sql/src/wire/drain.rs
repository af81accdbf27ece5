//! When a node that is stopping closes a session. It never does so inside a transaction.

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::error::Result;
use crate::session::Session;

/// A session is closed after this much silence. A pool that has just tested its connection is given the time to use it.
const SILENT_GRACE: Duration = Duration::from_secs(1);

/// A session that is never silent for that long is closed between two transactions after this time.
const BUSY_GRACE: Duration = Duration::from_secs(5);

/// A point at which a session can be closed.
pub(super) enum Moment {
    /// A statement has arrived.
    Statement,
    /// A query that reads no table is about to run.
    Probe,
    /// The client has been silent for this long.
    Silence(Duration),
}

pub(super) struct Drain<'a> {
    stopping: &'a CancellationToken,
    /// When the session first sent a statement to a node that is stopping.
    busy_since: Option<Instant>,
}

impl<'a> Drain<'a> {
    pub fn new(stopping: &'a CancellationToken) -> Drain<'a> {
        Drain { stopping, busy_since: None }
    }

    /// Fails if the session must end now.
    pub fn check(&mut self, session: &Session, moment: Moment) -> Result<()> {
        if session.is_in_transaction() || !self.stopping.is_cancelled() {
            return Ok(());
        }
        let is_due = match moment {
            Moment::Statement => self.busy_since.get_or_insert_with(Instant::now).elapsed() >= BUSY_GRACE,
            // Failing a pool's test of its connection moves it to another node, and costs it nothing.
            Moment::Probe => true,
            Moment::Silence(silence) => silence >= SILENT_GRACE,
        };
        if is_due { Err(error!(CONNECTION_FAILURE, "this node is stopping").fatal()) } else { Ok(()) }
    }
}
