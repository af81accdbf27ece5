//! The two outcomes of a call that did not succeed.

use dolmen_proto::RequestId;
use tonic::Status;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was changed, and nothing will be. A read fails only in this way.
    #[error("{}", .0.message())]
    NotHappened(Status),
    /// The write may have happened, or may still happen.
    #[error("the outcome is unknown: {}", status.message())]
    MayHaveHappened {
        /// What [`Error::status`] returns.
        status: Status,
        /// Sending the same request with this id settles it, and cannot make it happen twice.
        request_id: Option<RequestId>,
    },
}

impl Error {
    /// Returns the last failure or, if that was only a node that did not answer, the last refusal before it.
    pub fn status(&self) -> &Status {
        match self {
            Error::NotHappened(status) | Error::MayHaveHappened { status, .. } => status,
        }
    }

    pub(crate) fn invalid(message: String) -> Error {
        Error::NotHappened(Status::invalid_argument(message))
    }

    pub(crate) fn of_read(self) -> Error {
        let (Error::NotHappened(status) | Error::MayHaveHappened { status, .. }) = self;
        Error::NotHappened(status)
    }
}
