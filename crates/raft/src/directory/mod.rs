//! A node's data directory: its lock, its format marker and its identity.
//!
//! ```text
//! FORMAT          "dolmen data 1"
//! identity.json   which node of which cluster this is; absent until the node is enrolled
//! origin.json     where the state came from, if it was restored
//! log/            the Raft log and vote
//! snapshots/      checkpoints of the state
//! state/          the state itself, which belongs to the layer above
//! DAMAGED         why the node must not start, if it has found that its state is wrong
//! restoring/      a state that is being restored
//! RETIRE          asks the node to leave its cluster at its next start
//! retired-ID-N/   the data directory that it had as node N of cluster ID
//! ```

mod seed;

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::seed::{Origin, Retired};
use crate::types::{Members, NodeId};
use crate::{Log, blocking, files};

const FORMAT_FILE: &str = "FORMAT";
const FORMAT_PREFIX: &str = "dolmen data ";
const FORMAT_VERSION: u32 = 1;
const IDENTITY_FILE: &str = "identity.json";
const DAMAGED_FILE: &str = "DAMAGED";

/// Names that a directory may hold and still count as empty: a file system's own, and a marker that
/// a crash left half written.
const IGNORED_NAMES: [&str; 2] = ["lost+found", "FORMAT.new"];

/// Which node of which cluster a data directory belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The cluster's random id.
    pub cluster: String,
    /// The node's id.
    pub node: NodeId,
    /// The members as this node last knew them. It is not among them until it has joined.
    pub members: Members,
}

/// Why a data directory cannot be used. Nothing in it has been changed.
#[derive(Debug, thiserror::Error)]
#[error("data directory {}: {cause}", path.display())]
pub struct DirectoryError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("it is in use by another process; stop that one first")]
    InUse,
    #[error("it is not empty and has no {FORMAT_FILE} marker, so it is not Dolmen's or it is damaged")]
    NoMarker,
    #[error("its {FORMAT_FILE} marker is damaged")]
    DamagedMarker,
    #[error("it has format {0}, which is newer than this release's format {FORMAT_VERSION}; upgrade Dolmen")]
    Newer(u32),
    #[error("its {IDENTITY_FILE} is damaged: {0}")]
    DamagedIdentity(#[from] serde_json::Error),
    #[error("it holds data but no {IDENTITY_FILE}, so it is damaged")]
    NoIdentity,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What Raft keeps on a node.
pub struct Storage {
    /// The log and the vote.
    pub log: Log,
    /// The directory for snapshots.
    pub snapshots: PathBuf,
}

/// A data directory that this process alone has open.
pub struct DataDirectory {
    path: PathBuf,
    _lock: File,
}

impl DataDirectory {
    /// Locks a directory and checks its format. One that is absent or empty is given a marker.
    pub fn open(path: &Path) -> Result<DataDirectory, DirectoryError> {
        let lock = lock_and_check(path).map_err(|cause| DirectoryError { path: path.into(), cause })?;
        Ok(DataDirectory { path: path.into(), _lock: lock })
    }

    /// Returns where the directory is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns whose directory this is, or `None` if it is nobody's yet.
    pub fn identity(&self) -> Result<Option<Identity>, DirectoryError> {
        self.read_identity().map_err(|cause| DirectoryError { path: self.path.clone(), cause })
    }

    fn read_identity(&self) -> Result<Option<Identity>, Cause> {
        match files::read_if_present(&self.path.join(IDENTITY_FILE))? {
            Some(text) => Ok(Some(serde_json::from_str(&text)?)),
            // A seed has never run.
            None if self.origin()?.is_some() && !self.snapshots_path().try_exists()? => Ok(None),
            None if self.state_path().try_exists()? => Err(Cause::NoIdentity),
            None => Ok(self.check_not_half_restored().map(|()| None)?),
        }
    }

    /// Makes this directory a node's for good.
    pub fn enrol(&self, identity: &Identity) -> io::Result<()> {
        // The log comes first. An identity without a log can then only mean that the log was lost,
        // and such a node must not start, as it has forgotten its vote.
        match self.origin()? {
            Some(origin) => Log::create_after(&self.log_path(), origin.revision, &identity.members)?,
            None => Log::create(&self.log_path())?,
        }
        self.record(identity)
    }

    /// Brings the identity's list of members up to date.
    pub fn record(&self, identity: &Identity) -> io::Result<()> {
        files::replace(&self.path.join(IDENTITY_FILE), &serde_json::to_vec_pretty(identity)?)
    }

    /// Keeps the node from starting again, since its state is wrong.
    pub fn mark_damaged(&self, cause: &str) -> io::Result<()> {
        files::replace(&self.path.join(DAMAGED_FILE), cause.as_bytes())
    }

    /// Returns why the directory was marked as damaged, if it was.
    pub fn damage(&self) -> io::Result<Option<String>> {
        files::read_if_present(&self.path.join(DAMAGED_FILE))
    }

    /// Opens the log of a directory that is enrolled.
    pub fn storage(&self) -> io::Result<Storage> {
        Ok(Storage { log: blocking::run(|| Log::open(&self.log_path()))?, snapshots: self.snapshots_path() })
    }

    /// Returns where the layer above keeps its state.
    pub fn state_path(&self) -> PathBuf {
        self.path.join("state")
    }

    pub(crate) fn log_path(&self) -> PathBuf {
        self.path.join("log")
    }

    pub(crate) fn snapshots_path(&self) -> PathBuf {
        self.path.join("snapshots")
    }
}

fn lock_and_check(path: &Path) -> Result<File, Cause> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    // Locking the directory itself leaves no file behind in one that is then refused.
    let lock = File::open(path)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Cause::InUse,
        TryLockError::Error(error) => Cause::Io(error),
    })?;
    match files::read_if_present(&path.join(FORMAT_FILE))? {
        Some(marker) => check_marker(&marker)?,
        None if files::names(path)?.iter().all(|name| IGNORED_NAMES.contains(&name.as_str())) => {
            files::replace(&path.join(FORMAT_FILE), format!("{FORMAT_PREFIX}{FORMAT_VERSION}\n").as_bytes())?;
        }
        None => return Err(Cause::NoMarker),
    }
    Ok(lock)
}

fn check_marker(marker: &str) -> Result<(), Cause> {
    match marker.trim().strip_prefix(FORMAT_PREFIX).and_then(|version| version.parse().ok()) {
        Some(FORMAT_VERSION) => Ok(()),
        Some(version) if version > FORMAT_VERSION => Err(Cause::Newer(version)),
        _ => Err(Cause::DamagedMarker),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn refusal(path: &Path) -> String {
        DataDirectory::open(path).err().expect("the directory is refused").to_string()
    }

    #[test]
    fn marker_and_identity_have_golden_bytes() {
        let temporary = tempfile::tempdir().unwrap();
        let directory = DataDirectory::open(temporary.path()).unwrap();
        assert_eq!(directory.identity().unwrap(), None);
        let identity = Identity { cluster: "c0ffee".into(), node: 2, members: [(2, "b:1".into())].into() };
        directory.enrol(&identity).unwrap();
        assert_eq!(fs::read(temporary.path().join("FORMAT")).unwrap(), b"dolmen data 1\n");
        assert_eq!(
            fs::read_to_string(temporary.path().join("identity.json")).unwrap(),
            "{\n  \"cluster\": \"c0ffee\",\n  \"node\": 2,\n  \"members\": {\n    \"2\": \"b:1\"\n  }\n}"
        );
        assert_eq!(directory.identity().unwrap(), Some(identity));
    }

    #[test]
    fn refuses_a_directory_that_is_open() {
        let temporary = tempfile::tempdir().unwrap();
        let _first = DataDirectory::open(temporary.path()).unwrap();
        assert!(refusal(temporary.path()).contains("in use by another process"));
    }

    #[test]
    fn refuses_foreign_and_newer_directories_and_changes_nothing() {
        for (name, contents, cause) in [
            ("notes.txt", "mine", "has no FORMAT marker"),
            ("FORMAT", "dolmen data 2\n", "format 2, which is newer"),
            ("FORMAT", "", "marker is damaged"),
        ] {
            let temporary = tempfile::tempdir().unwrap();
            fs::write(temporary.path().join(name), contents).unwrap();
            assert!(refusal(temporary.path()).contains(cause));
            assert_eq!(files::names(temporary.path()).unwrap(), [name]);
            assert_eq!(fs::read_to_string(temporary.path().join(name)).unwrap(), contents);
        }
    }
}
