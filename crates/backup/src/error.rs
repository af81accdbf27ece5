//! Why a backup or a restore failed.

use crate::seal::{MARKER, SPARE_MARKER};

/// A result whose error is a backup's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a backup or a restore failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What was asked for cannot be done.
    #[error("{0}")]
    Refused(String),
    /// An object of the archive is not what was written.
    #[error("the archive's file {0} is damaged or cut short{hint}", hint = remedy(.0))]
    Damaged(String),
    /// An object that the archive needs is not there.
    #[error("the archive is incomplete: {0} is missing{hint}", hint = remedy(.0))]
    Missing(String),
    /// The object storage failed.
    #[error("the backup storage failed: {0}")]
    Storage(String),
    /// The local disk failed.
    #[error(transparent)]
    Disk(#[from] std::io::Error),
    /// The cluster failed.
    #[error(transparent)]
    Store(#[from] dolmen_store::Error),
}

/// Says how an object can be put back, if the archive has a copy of it.
fn remedy(name: &str) -> String {
    let twin = match name {
        MARKER => SPARE_MARKER,
        SPARE_MARKER => MARKER,
        _ => return String::new(),
    };
    format!("; if {twin} is sound, copy it to {name}")
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Error {
        Error::Storage(dolmen_objects::with_root_cause(&error))
    }
}
