//! A seed is a data directory with a state and no identity. A new cluster grows from it: its node is
//! enrolled together with empty ones, which it sends a snapshot.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{DAMAGED_FILE, DataDirectory, IDENTITY_FILE};
use crate::{Committed, Log, NodeId, files};

const ORIGIN_FILE: &str = "origin.json";
const DRAFT: &str = "restoring";
const RETIRE_FILE: &str = "RETIRE";

/// Where a seed's state came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The cluster that it was the state of.
    pub cluster: String,
    /// The last entry of that cluster's log that it has applied.
    pub revision: u64,
    /// The time of its last commit.
    pub time_ms: i64,
}

/// A node that has been told to leave its cluster.
#[derive(Serialize, Deserialize)]
pub struct Retired {
    /// The cluster.
    pub cluster: String,
    /// The node's id in it.
    pub node: NodeId,
    /// Whether its data is to become a seed. Otherwise the node becomes empty.
    pub is_seed: bool,
}

impl DataDirectory {
    /// Returns where the state came from, if it was restored.
    pub fn origin(&self) -> io::Result<Option<Origin>> {
        if !self.state_path().try_exists()? {
            return Ok(None);
        }
        let text = files::read_if_present(&self.path.join(ORIGIN_FILE))?;
        Ok(text.as_deref().map(serde_json::from_str).transpose()?)
    }

    /// Returns an empty directory in which to build the state of a seed. Until that is planted, this
    /// directory counts as empty.
    pub fn draft_state(&self) -> io::Result<PathBuf> {
        if self.path.join(IDENTITY_FILE).try_exists()? || self.state_path().try_exists()? {
            return Err(io::Error::other(format!(
                "data directory {} already holds data; restore into an empty one",
                self.path.display()
            )));
        }
        let draft = self.path.join(DRAFT);
        files::discard(&draft);
        files::remove_if_present(&self.path.join(ORIGIN_FILE))?;
        fs::create_dir(&draft)?;
        Ok(draft)
    }

    /// Makes a durable state inside the draft this directory's own.
    pub fn plant(&self, state: &Path, origin: &Origin) -> io::Result<()> {
        files::replace(&self.path.join(ORIGIN_FILE), &serde_json::to_vec_pretty(origin)?)?;
        files::rename(state, &self.state_path())?;
        files::discard(&self.path.join(DRAFT));
        Ok(())
    }

    /// Refuses a directory in which a restore was begun and not finished, which must not pass for a new one.
    pub(super) fn check_not_half_restored(&self) -> io::Result<()> {
        if self.path.join(DRAFT).try_exists()? && !self.state_path().try_exists()? {
            return Err(io::Error::other("a restore into it did not finish; run that again, or empty it"));
        }
        Ok(())
    }

    /// Reads all entries of the log after an index, whether or not they were committed.
    pub fn entries_after(
        &self,
        mut index: u64,
    ) -> io::Result<impl Iterator<Item = io::Result<Vec<Committed>>>> {
        let log = Log::open(&self.log_path())?;
        if log.last_id()?.is_some_and(|last| last.index > index)
            && log.commands(index + 1..index + 2)?.is_none()
        {
            let shown = self.path.display();
            return Err(io::Error::other(format!(
                "{shown} is damaged: its state ends at revision {index}, before its log starts"
            )));
        }
        Ok(std::iter::from_fn(move || {
            let entries = log.commands(index + 1..u64::MAX).transpose()?;
            index = entries.as_ref().map_or(Some(u64::MAX - 1), |entries| Some(entries.last()?.index))?;
            Some(entries)
        }))
    }

    /// Asks that the node leave its cluster when it next starts.
    pub fn ask_to_retire(&self, retired: &Retired) -> io::Result<()> {
        files::replace(&self.path.join(RETIRE_FILE), &serde_json::to_vec(retired)?)
    }

    /// If the node was asked to retire, moves its data into a directory of its own. If that is to become a
    /// seed, `copy` makes one of it here. After a crash, this is done again.
    pub fn retire_if_asked(&self, copy: impl FnOnce(&DataDirectory) -> io::Result<()>) -> io::Result<()> {
        let marker = self.path.join(RETIRE_FILE);
        let Some(text) = files::read_if_present(&marker)? else { return Ok(()) };
        let retired: Retired = serde_json::from_str(&text)?;
        let old =
            DataDirectory::open(&self.path.join(format!("retired-{}-{}", retired.cluster, retired.node)))
                .map_err(io::Error::other)?;
        for name in [IDENTITY_FILE, "log", "snapshots", "state"] {
            if !old.path.join(name).try_exists()? {
                files::rename(&self.path.join(name), &old.path.join(name))?;
            }
        }
        if self.damage()?.is_some() {
            files::rename(&self.path.join(DAMAGED_FILE), &old.path.join(DAMAGED_FILE))?;
        }
        files::discard(&self.state_path());
        files::remove_if_present(&self.path.join(ORIGIN_FILE))?;
        if retired.is_seed {
            copy(&old)?;
        }
        fs::remove_file(marker)?;
        files::sync(&self.path)
    }
}
