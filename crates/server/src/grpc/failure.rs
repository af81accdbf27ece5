//! Turns each failure into a gRPC status that says whether anything may have changed.

use dolmen_druid::Error;
use dolmen_proto::{MAY_HAVE_HAPPENED, NOT_HAPPENED, OUTCOME_TRAILER};
use dolmen_store::{Error as StoreError, Role};
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

use crate::node::Node;

/// Messages travel in a header, and clients refuse headers of more than a few kilobytes.
const MESSAGE_CHARACTERS_MAX: usize = 600;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{0}")]
    Unauthenticated(&'static str),
    #[error("this needs the role {}, and user {user} is {}", needed.name(), role.name())]
    Forbidden { user: String, role: Role, needed: Role },
    #[error(
        "this node is empty and belongs to no cluster; `dolmen cluster add` or `replace` joins it to one, and `init` makes a new one"
    )]
    Empty,
    #[error("this node holds a restored state, and serves it after `dolmen cluster init --restored`")]
    Seed,
    #[error("the cluster serves nothing until `dolmen cluster init` has finished")]
    Unfounded,
    #[error("this node is stopping")]
    Stopping,
    #[error("this node has {0} in progress, which is its limit")]
    Overloaded(&'static str),
    #[error(transparent)]
    Operation(#[from] Error),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Failure {
        Failure::Operation(error.into())
    }
}

impl From<dolmen_backup::Error> for Failure {
    fn from(error: dolmen_backup::Error) -> Failure {
        match error {
            dolmen_backup::Error::Store(error) => error.into(),
            other => Error::Refused(other.to_string()).into(),
        }
    }
}

impl Failure {
    pub fn into_status(self, node: &Node) -> Status {
        if let Failure::Operation(Error::Store(error @ StoreError::Storage(_))) = &self {
            node.report_storage_error(error.to_string());
        }
        self.status()
    }

    pub fn status(&self) -> Status {
        let code = self.code();
        let mut status = Status::new(code, format!("{:.MESSAGE_CHARACTERS_MAX$}", self.to_string()));
        let outcome = if code == Code::Unknown { MAY_HAVE_HAPPENED } else { NOT_HAPPENED };
        status.metadata_mut().insert(OUTCOME_TRAILER, MetadataValue::from_static(outcome));
        status
    }

    fn code(&self) -> Code {
        let error = match self {
            Failure::Unauthenticated(_) => return Code::Unauthenticated,
            Failure::Forbidden { .. } => return Code::PermissionDenied,
            Failure::Empty
            | Failure::Seed
            | Failure::Unfounded
            | Failure::Stopping
            | Failure::Overloaded(_) => {
                return Code::Unavailable;
            }
            Failure::Operation(Error::Invalid(_)) => return Code::InvalidArgument,
            Failure::Operation(Error::NotFound(_)) => return Code::NotFound,
            Failure::Operation(Error::AlreadyExists(_)) => return Code::AlreadyExists,
            Failure::Operation(Error::Refused(_)) => return Code::FailedPrecondition,
            Failure::Operation(Error::TooEarly(_)) => return Code::Aborted,
            Failure::Operation(Error::Throttled(_)) => return Code::ResourceExhausted,
            Failure::Operation(Error::Store(error)) => error,
        };
        match error {
            StoreError::OutcomeUnknown(_) => Code::Unknown,
            // Another node can serve the call.
            StoreError::Unavailable(_) | StoreError::Overloaded(_) | StoreError::Storage(_) => {
                Code::Unavailable
            }
            StoreError::Conflict
            | StoreError::TableReplaced
            | StoreError::LocksLost
            | StoreError::ConcurrentUpdate
            | StoreError::Ended
            | StoreError::Deadlock
            | StoreError::LockTimeout => Code::Aborted,
            StoreError::DuplicateKey { .. } | StoreError::AlreadyExists(_) => Code::AlreadyExists,
            StoreError::NoSuchTable(_) => Code::NotFound,
            StoreError::NoSuchColumn { .. } => Code::FailedPrecondition,
            StoreError::Invalid(_) | StoreError::TooLarge { .. } => Code::InvalidArgument,
            StoreError::DiskFull => Code::ResourceExhausted,
            StoreError::Trimmed(_) => Code::OutOfRange,
        }
    }
}
