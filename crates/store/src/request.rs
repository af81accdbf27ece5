//! Requests that take effect exactly once, however often they are sent.

use std::time::Duration;

use bytes::Bytes;
use dolmen_raft::codec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::command::{Remembered, RequestTag, TransactionId};
use crate::{Error, Result};

/// How far ahead a request's deadline may be.
pub const DEADLINE_HORIZON: Duration = Duration::from_secs(3600);

/// The deadline of a request that names none, counted from when it is committed. It is generous
/// because it is set by one node's clock and tested by another's.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(300);

/// What makes a commit safe to send again. The default is a request that only its node can resend.
#[derive(Clone, Debug, Default)]
pub struct Request {
    id: Option<u128>,
    fingerprint: u64,
    pub(crate) deadline_ms: Option<i64>,
    pub(crate) is_dry_run: bool,
}

impl Request {
    /// Describes a request that a client has given an id. Ids of different users never meet.
    ///
    /// A retry must have the same `content`. A commit is refused after its deadline, and remembered
    /// for longer, so a retry that is in time always finds an earlier commit.
    pub fn new(user: &str, id: &str, content: &[u8], deadline_ms: Option<i64>) -> Request {
        Request {
            id: Some(xxh3_128(&codec::encode(&(user, id)))),
            fingerprint: xxh3_64(content),
            deadline_ms,
            is_dry_run: false,
        }
    }

    /// Describes a request whose transaction is rolled back where it would be committed.
    pub fn dry_run() -> Request {
        Request { is_dry_run: true, ..Request::default() }
    }

    pub(crate) fn id(&self) -> Option<u128> {
        self.id
    }

    pub(crate) fn tag(&self, transaction: TransactionId, now_ms: i64) -> RequestTag {
        RequestTag {
            id: self.id.unwrap_or_else(|| xxh3_128(&codec::encode(&transaction))),
            fingerprint: self.fingerprint,
            deadline_ms: self.deadline_ms.unwrap_or(now_ms + DEFAULT_DEADLINE.as_millis() as i64),
        }
    }

    pub(crate) fn check_horizon(&self, now_ms: i64) -> Result<()> {
        if self
            .deadline_ms
            .is_some_and(|deadline_ms| deadline_ms > now_ms + DEADLINE_HORIZON.as_millis() as i64)
        {
            return Err(Error::Invalid(
                "the request's deadline is more than an hour away; check the clocks".into(),
            ));
        }
        Ok(())
    }

    /// Returns the receipt of an earlier commit with this request's id.
    pub(crate) fn repeat(&self, remembered: Remembered) -> Result<Receipt> {
        if remembered.fingerprint != self.fingerprint {
            return Err(Error::Invalid(
                "the request id has already been used for a different request".into(),
            ));
        }
        Ok(Receipt { revision: remembered.revision, reply: remembered.reply })
    }
}

pub(crate) fn too_late() -> Error {
    Error::OutcomeUnknown("the request arrived after its deadline; if it was new, check the clocks".into())
}

/// What a transaction came to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// The revision of its commit or, if it changed nothing, the revision that it read.
    pub revision: u64,
    /// The reply that was committed with it. For a retry, this is the first attempt's.
    pub reply: Bytes,
}
