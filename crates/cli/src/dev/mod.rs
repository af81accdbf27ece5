//! `dolmen dev`: a cluster of separate processes on loopback.
//!
//! ```text
//! dev.json       the secret, the token and the cluster's id, for the next run
//! cluster.json   how to connect; output only
//! node-N/        a node's data
//! node-N.log     its log
//! warehouse/     Iceberg tables
//! ```

mod processes;
mod saved;

use std::ffi::OsString;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use dolmen_client::{Client, Options};
use dolmen_proto::{FoundClusterRequest, GetClusterStatusRequest};

use self::processes::Processes;
use self::saved::{Saved, Stage};
use crate::cluster::{Founders, SUSPENDED};
use crate::druid_config::{NEWEST_RELEASE, Setup};
use crate::restore;
use crate::serve::stop_signal;

/// How long nodes get to start, which includes replaying their logs.
const START_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Dev {
    /// Where to keep the cluster. It is opened again next time.
    #[arg(long, default_value = "dolmen-data")]
    dir: PathBuf,
    /// How many nodes [default: 3, or as many as DIR has].
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=i64::from(saved::NODES_MAX)))]
    nodes: Option<u16>,
    /// The first of the 100 ports that the cluster may use.
    #[arg(long, default_value_t = 7460, value_parser = clap::value_parser!(u16).range(1..=65436))]
    base_port: u16,
    /// Make the cluster from a backup's URL, or from the data directory of a node that is stopped.
    #[arg(long = "restore", value_name = "SOURCE")]
    source: Option<String>,
    /// Where Iceberg tables may be, besides DIR and the system's temporary folder [default: DIR/warehouse].
    #[arg(long, env = "DOLMEN_ICEBERG_WAREHOUSE", value_name = "URL", value_delimiter = ',')]
    iceberg_warehouse: Vec<String>,
    #[command(flatten)]
    restore: restore::Options,
}

impl Dev {
    fn settings(&self) -> anyhow::Result<Vec<(&'static str, OsString)>> {
        let directory = self.dir.canonicalize()?;
        let own =
            [directory.join("warehouse"), directory, std::env::temp_dir()].map(|it| it.display().to_string());
        // A comma would split a path in two.
        let all =
            self.iceberg_warehouse.iter().cloned().chain(own.into_iter().filter(|it| !it.contains(',')));
        let mut settings = vec![("DOLMEN_ICEBERG_WAREHOUSE", Vec::from_iter(all).join(",").into())];
        settings.extend(
            self.restore.key.backup_key_file.iter().map(|path| ("DOLMEN_BACKUP_KEY_FILE", path.into())),
        );
        Ok(settings)
    }

    pub async fn run(self) -> anyhow::Result<()> {
        let mut stop = pin!(stop_signal()?);
        self.source.iter().try_for_each(|source| restore::check_outside(&self.dir, source))?;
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
        let saved = Saved::load_or_create(&self.dir, self.nodes, self.source.as_deref())?;
        if let Some(source) = &self.source {
            let seed = saved::node_directory(&self.dir, 1);
            let origin = tokio::select! {
                () = &mut stop => anyhow::bail!("the restore was stopped"),
                origin = self.restore.restore(source, &seed) => origin?,
            };
            println!(
                "{} Its users are back, with new credentials for admin and druid.\n{SUSPENDED}",
                restore::describe(&origin)
            );
            self.restore.report_files(&seed).await?;
        }

        let mut processes = Processes::start(&self.dir, self.base_port, saved.clone(), self.settings()?)?;
        let endpoints = processes.endpoints();
        let running = async {
            tokio::select! {
                ready = become_ready(&endpoints, &saved) => ready?,
                failure = processes.supervise() => return failure,
            }
            Saved { stage: Stage::Made, ..saved.clone() }.save(&self.dir)?;
            processes.announce()?;
            let druid = Setup { hosts: processes.sql_addresses(), release: NEWEST_RELEASE, has_tls: false };
            println!(
                "Dolmen is ready, with its data in {shown}. To connect:\n\n  export DOLMEN_ENDPOINTS={}\n  \
                 export DOLMEN_TOKEN={}\n  export DOLMEN_SQL_PASSWORD={}\n  dolmen cluster status\n  psql {}\n\n\
                 Its console is {http}/, which takes that token, and its Iceberg catalog is {http}/iceberg.\n\n\
                 For Druid {NEWEST_RELEASE}:\n\n{druid}\nPress Ctrl-C to stop.",
                endpoints.join(","),
                saved.token,
                saved.druid_password,
                processes.sql_url(1),
                http = processes.http_url(1)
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
    for (endpoint, node) in endpoints.iter().zip(founders.describe().await?) {
        if node.cluster_id.is_empty() { empty.push(endpoint) } else { members.push(endpoint) }
    }
    if saved.stage != Stage::Made {
        let restored = saved.stage == Stage::Restoring;
        let (_, founder) = founders.enrol(saved.cluster_id.clone(), restored).await?;
        let (admin_token, druid_password) = (saved.token.clone(), saved.druid_password.clone());
        founders
            .found(
                founder,
                FoundClusterRequest { admin_token, druid_password, awaits_import: false, restored },
            )
            .await?;
        members = endpoints.iter().collect();
    } else {
        ensure!(
            members.len() > empty.len(),
            "{} of the {} nodes have lost their data, so there is no majority; --restore makes a new cluster from a \
             backup or from a survivor's directory",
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
