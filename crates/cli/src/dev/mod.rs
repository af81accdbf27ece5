//! `dolmen dev`: a cluster of separate processes on loopback.
//!
//! ```text
//! dev.json       the secret, the token and the cluster's id, for the next run
//! cluster.json   how to connect; output only
//! node-N/        a node's data
//! node-N.log     its log
//! ```

mod processes;

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use dolmen_client::{Client, Options};
use dolmen_proto::{FoundClusterRequest, GetClusterStatusRequest};
use dolmen_raft::files;
use serde::{Deserialize, Serialize};

use self::processes::Processes;
use crate::cluster::{Founders, random_cluster_id, random_credential};
use crate::druid_config::{NEWEST_RELEASE, Setup};
use crate::serve::stop_signal;

const DEFAULT_NODES: u16 = 3;

/// How long nodes get to start, which includes replaying their logs.
const START_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Dev {
    /// Where to keep the cluster. It is opened again next time.
    #[arg(long, default_value = "dolmen-data")]
    dir: PathBuf,
    /// How many nodes [default: 3, or as many as DIR has].
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=9))]
    nodes: Option<u16>,
    /// The first of the 100 ports that the cluster may use.
    #[arg(long, default_value_t = 7460, value_parser = clap::value_parser!(u16).range(1..=65436))]
    base_port: u16,
}

/// What a cluster is opened with again.
#[derive(Clone, Serialize, Deserialize)]
struct Saved {
    cluster_id: String,
    secret: String,
    token: String,
    druid_password: String,
    nodes: u16,
}

impl Saved {
    fn load_or_create(directory: &Path, nodes: Option<u16>) -> anyhow::Result<Saved> {
        let path = directory.join("dev.json");
        if let Some(text) = files::read_if_present(&path)? {
            let saved: Saved =
                serde_json::from_str(&text).with_context(|| format!("{} is damaged", path.display()))?;
            let has = saved.nodes;
            ensure!(
                nodes.is_none_or(|nodes| nodes == has),
                "{} holds a cluster of {has} nodes",
                directory.display()
            );
            return Ok(saved);
        }
        let holds_data = directory.join("FORMAT").try_exists()? || directory.join("node-1").try_exists()?;
        ensure!(
            !holds_data,
            "{} holds a node's data but no dev.json, so `dolmen dev` did not make it",
            directory.display()
        );
        let (secret, token) = (random_credential(), random_credential());
        let saved = Saved {
            cluster_id: random_cluster_id(),
            secret,
            token,
            druid_password: random_credential(),
            nodes: nodes.unwrap_or(DEFAULT_NODES),
        };
        files::replace(&path, &serde_json::to_vec_pretty(&saved)?)?;
        Ok(saved)
    }
}

impl Dev {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut stop = pin!(stop_signal()?);
        let shown = self.dir.display();
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.dir)
            .with_context(|| format!("cannot create {shown}"))?;
        let lock = File::open(&self.dir)?;
        ensure!(
            lock.try_lock().is_ok(),
            "{shown} is in use by another process; stop that one first, or pass another --dir"
        );
        let saved = Saved::load_or_create(&self.dir, self.nodes)?;

        let mut processes = Processes::start(&self.dir, self.base_port, saved.clone())?;
        let endpoints = processes.endpoints();
        let running = async {
            tokio::select! {
                ready = become_ready(&endpoints, &saved) => ready?,
                failure = processes.supervise() => return failure,
            }
            processes.announce()?;
            let druid = Setup { hosts: processes.sql_addresses(), release: NEWEST_RELEASE, has_tls: false };
            println!(
                "Dolmen is ready, with its data in {shown}. To connect:\n\n  export DOLMEN_ENDPOINTS={}\n  \
                 export DOLMEN_TOKEN={}\n  export DOLMEN_SQL_PASSWORD={}\n  dolmen cluster status\n  psql {}\n\n\
                 For Druid {NEWEST_RELEASE}:\n\n{druid}\nPress Ctrl-C to stop.",
                endpoints.join(","),
                saved.token,
                saved.druid_password,
                processes.sql_url(1)
            );
            processes.supervise().await
        };
        let result = tokio::select! {
            biased;
            () = &mut stop => Ok(()),
            failure = running => failure,
        };
        processes.stop().await;
        result
    }
}

/// Makes the cluster if it is new, and waits until every node that has data serves it.
async fn become_ready(endpoints: &[String], saved: &Saved) -> anyhow::Result<()> {
    let options = Options { patience: START_PATIENCE, authority: None };
    let founders = Founders::new(endpoints, &saved.secret, options.clone())?;
    let mut members = Vec::new();
    let mut empty = Vec::new();
    for (endpoint, (_, cluster)) in endpoints.iter().zip(founders.describe().await?) {
        if cluster.is_empty() { empty.push(endpoint) } else { members.push(endpoint) }
    }
    if members.is_empty() || empty.is_empty() {
        founders.enrol(saved.cluster_id.clone()).await?;
        founders
            .found(FoundClusterRequest {
                admin_token: saved.token.clone(),
                druid_password: saved.druid_password.clone(),
                awaits_import: false,
            })
            .await?;
        members = endpoints.iter().collect();
    } else {
        ensure!(
            members.len() > empty.len(),
            "{} of the {} nodes have lost their data, so there is no majority",
            empty.len(),
            endpoints.len()
        );
        empty.iter().for_each(|endpoint| {
            eprintln!("warning: the node at {endpoint} has lost its data, and serves nothing")
        });
    }
    for endpoint in members {
        Client::with_options([endpoint], &saved.token, options.clone())?
            .read(GetClusterStatusRequest::default())
            .await?;
    }
    Ok(())
}
