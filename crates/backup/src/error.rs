//! Why a backup or a restore failed.

/// A result whose error is a backup's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a backup or a restore failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What was asked for cannot be done.
    #[error("{0}")]
    Refused(String),
    /// An object of the archive is not what was written.
    #[error("the archive's file {0} is damaged or cut short")]
    Damaged(String),
    /// An object that the archive needs is not there.
    #[error("the archive is incomplete: {0} is missing")]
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

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Error {
        // Only the innermost cause tells a refused connection from a bad certificate.
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        let (text, root) = (error.to_string(), causes.last().map(ToString::to_string).unwrap_or_default());
        Error::Storage(if text.contains(&root) { text } else { format!("{text}: {root}") })
    }
}
