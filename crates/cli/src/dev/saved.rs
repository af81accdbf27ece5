//! `dev.json`: what a development cluster is opened with again.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use dolmen_raft::files;
use serde::{Deserialize, Serialize};

use crate::cluster::{random_cluster_id, random_credential};

const FILE: &str = "dev.json";
const DEFAULT_NODES: u16 = 3;
pub(super) const NODES_MAX: u16 = 9;

/// How far the making of the cluster has come. Before it is made, no client has been told of it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    Starting,
    Restoring,
    Made,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Saved {
    pub cluster_id: String,
    pub secret: String,
    pub token: String,
    pub druid_password: String,
    pub nodes: u16,
    pub stage: Stage,
}

pub(super) fn node_directory(directory: &Path, id: u16) -> PathBuf {
    directory.join(format!("node-{id}"))
}

impl Saved {
    /// Returns the cluster that a directory holds, or a new one that is to be restored from `source`, if given.
    pub fn load_or_create(
        directory: &Path,
        nodes: Option<u16>,
        source: Option<&str>,
    ) -> anyhow::Result<Saved> {
        let (path, shown) = (directory.join(FILE), directory.display());
        let saved =
            files::read_if_present(&path)?.map(|text| serde_json::from_str::<Saved>(&text)).transpose();
        let saved = saved.with_context(|| format!("{} is damaged", path.display()))?;
        let node_directories = Vec::from_iter((1..=NODES_MAX).map(|id| node_directory(directory, id)));
        let holds_data = node_directories
            .iter()
            .any(|it| files::names(it).is_ok_and(|names| names.iter().any(|name| name != "FORMAT")));
        match saved {
            None => ensure!(
                !directory.join("FORMAT").exists() && !node_directories.iter().any(|it| it.exists()),
                "{shown} holds a node's data but no {FILE}, so `dolmen dev` did not make it"
            ),
            Some(saved) if saved.stage == Stage::Made && source.is_none() => {
                let has = saved.nodes;
                ensure!(nodes.is_none_or(|nodes| nodes == has), "{shown} holds a cluster of {has} nodes");
                ensure!(
                    holds_data,
                    "every node in {shown} has lost its data; pass --restore URL, or delete {FILE} to start empty"
                );
                return Ok(saved);
            }
            Some(Saved { stage: Stage::Made, .. }) => {
                ensure!(!holds_data, "{shown} already holds a cluster; restore into another --dir");
            }
            Some(Saved { stage, nodes, .. }) => {
                ensure!(
                    stage == Stage::Starting || source.is_some(),
                    "a restore into {shown} did not finish; run it again, or delete that directory"
                );
                for unfinished in
                    node_directories.iter().take(nodes.into()).filter(|it| it.join("FORMAT").exists())
                {
                    // A node of the last run ends as soon as it finds that its parent has.
                    let lock = fs::File::open(unfinished)?;
                    lock.lock()?;
                    fs::remove_dir_all(unfinished)?;
                }
            }
        }
        let saved = Saved {
            cluster_id: random_cluster_id(),
            secret: random_credential(),
            token: random_credential(),
            druid_password: random_credential(),
            nodes: nodes.unwrap_or(DEFAULT_NODES),
            stage: if source.is_some() { Stage::Restoring } else { Stage::Starting },
        };
        _ = fs::remove_file(directory.join("cluster.json"));
        saved.save(directory)?;
        Ok(saved)
    }

    pub fn save(&self, directory: &Path) -> anyhow::Result<()> {
        Ok(files::replace(&directory.join(FILE), &serde_json::to_vec_pretty(self)?)?)
    }
}
