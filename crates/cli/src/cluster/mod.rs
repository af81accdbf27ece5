//! `dolmen cluster`.

mod founders;
mod members;
mod rebuild;

use anyhow::{bail, ensure};
use clap::{ArgGroup, Args, Subcommand};
use dolmen_client::Code;
use dolmen_proto::{FoundClusterRequest, GetClusterStatusRequest, PreferZoneRequest};
use dolmen_raft::NodeId;
use serde_json::json;
use sha2::{Digest, Sha256};

pub use self::founders::Founders;
use self::members::{Joining, Newcomer};
use crate::consent::Consent;
use crate::output::{self, Format};
use crate::serve::Secret;
use crate::{Session, Verb, backup};

#[derive(Subcommand)]
pub enum Cluster {
    /// Make a cluster of the empty nodes that --endpoints lists, and print the credentials of its users.
    #[command(group(ArgGroup::new("purpose").required(true)))]
    Init {
        /// The cluster is for a new Druid, which has no metadata yet.
        #[arg(long, group = "purpose")]
        new: bool,
        /// An import is coming. Until it has finished, Druid's tables can be neither read nor written.
        #[arg(long, group = "purpose")]
        import: bool,
        /// `dolmen restore` has filled one of the nodes. Its users stay, but `admin` gets a new token.
        #[arg(long, group = "purpose")]
        restored: bool,
        #[command(flatten)]
        credentials: Credentials,
    },
    /// Show the leader, how far each node has come, and the backup.
    Status,
    /// Add an empty node. It copies the data as a learner, and gets a vote once it has caught up.
    Add {
        /// The new node's gRPC address.
        endpoint: String,
        #[command(flatten)]
        options: Joining,
    },
    /// Remove a node, unless that would leave no majority. If it runs, it first lets its sessions finish.
    Remove {
        /// The node's id.
        id: NodeId,
        #[command(flatten)]
        consent: Consent,
    },
    /// Put an empty node in the place of one that is lost, wiped or to be retired.
    Replace {
        /// The old node's id.
        id: NodeId,
        /// The new node's gRPC address, which may be the old one's.
        endpoint: String,
        #[command(flatten)]
        options: Joining,
        #[command(flatten)]
        consent: Consent,
    },
    /// Make another voter the leader.
    TransferLeader {
        /// Its id [default: the one that has come furthest].
        id: Option<NodeId>,
    },
    /// Keep the leader among the nodes that have this --zone, whenever one of them is up.
    PreferZone {
        /// The zone.
        #[arg(required_unless_present = "none")]
        zone: Option<String>,
        /// Prefer no zone.
        #[arg(long, conflicts_with = "zone")]
        none: bool,
    },
    /// Make a new cluster from what is left of one whose majority is gone for good. --endpoints lists every survivor,
    /// and the empty nodes that replace the others.
    Rebuild {
        #[command(flatten)]
        credentials: Credentials,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub struct Credentials {
    /// The SQL password of the user `druid`, of at least 16 characters [default: the restored one, or a random one].
    #[arg(long, env = "DOLMEN_SQL_PASSWORD", hide_env_values = true, value_name = "PASSWORD")]
    druid_password: Option<String>,
    #[command(flatten)]
    secret: Secret,
}

/// Returns a new secret or token.
pub fn random_credential() -> String {
    hex::encode(rand::random::<[u8; 24]>())
}

/// Returns a new cluster id.
pub fn random_cluster_id() -> String {
    hex::encode(rand::random::<[u8; 8]>())
}

impl Verb for Cluster {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Cluster::Init { import, restored, credentials, .. } => {
                let (nodes, request) = credentials.prepare(session, restored)?;
                init(session, &nodes, FoundClusterRequest { awaits_import: import, ..request }).await
            }
            Cluster::Status => status(session).await,
            Cluster::Add { endpoint, options } => {
                members::add(session, Newcomer::new(session, endpoint, options)?).await
            }
            Cluster::Remove { id, consent } => members::remove(session, id, &consent).await,
            Cluster::Replace { id, endpoint, options, consent } => {
                members::replace(session, id, Newcomer::new(session, endpoint, options)?, &consent).await
            }
            Cluster::TransferLeader { id } => members::transfer_leader(session, id).await,
            Cluster::PreferZone { zone, .. } => prefer_zone(session, zone.unwrap_or_default()).await,
            Cluster::Rebuild { credentials, consent } => {
                let (nodes, request) = credentials.prepare(session, true)?;
                if rebuild::retire_survivors(session, &nodes, &consent).await? {
                    init(session, &nodes, request).await?;
                }
                Ok(())
            }
        }
    }
}

impl Credentials {
    fn prepare(self, session: &Session, restored: bool) -> anyhow::Result<(Founders, FoundClusterRequest)> {
        let admin_token = session.token.clone().unwrap_or_else(random_credential);
        dolmen_server::check_credential("the admin token", &admin_token)?;
        // Made from the token, so that running this again prints the password that was stored.
        let derived = hex::encode(&Sha256::digest(format!("druid {admin_token}"))[..24]);
        let password = self.druid_password.or((!restored).then_some(derived));
        password
            .iter()
            .try_for_each(|password| dolmen_server::check_credential("Druid's password", password))?;
        let request = FoundClusterRequest {
            admin_token,
            druid_password: password.unwrap_or_default(),
            awaits_import: false,
            restored,
        };
        Ok((Founders::new(&session.endpoints, &self.secret.read()?, session.options()?)?, request))
    }
}

async fn init(session: &Session, nodes: &Founders, request: FoundClusterRequest) -> anyhow::Result<()> {
    let FoundClusterRequest { admin_token: token, druid_password: password, restored, .. } = request.clone();
    let (cluster_id, founder) = nodes.enrol(random_cluster_id(), restored).await?;
    if let Err(error) = nodes.found(founder, request).await {
        ensure!(error.status().code() != Code::AlreadyExists, error);
        let flag = if session.token.is_some() { String::new() } else { format!(" with --token {token}") };
        let command = if restored { "`dolmen cluster init --restored`" } else { "this again" };
        bail!(anyhow::Error::new(error).context(format!("check the peer ports, and run {command}{flag}")));
    }
    let password = Some(password).filter(|password| !password.is_empty());
    if session.output == Format::Json {
        return output::json(&json!({"cluster_id": cluster_id, "token": token, "druid_password": password}));
    }
    let size = output::count(session.endpoints.len(), "node");
    let druids = if password.is_some() {
        " and the SQL password of user druid."
    } else {
        ". Druid's SQL password is as it was."
    };
    output::line(&format!(
        "Cluster {cluster_id} is ready, with {size}. Keep the token of user admin{druids}"
    ))?;
    output::line(&format!("export DOLMEN_TOKEN={token}"))?;
    password
        .iter()
        .try_for_each(|password| output::line(&format!("export DOLMEN_SQL_PASSWORD={password}")))?;
    if restored {
        output::line(SUSPENDED)?;
    }
    Ok(())
}

/// What an operator must know of a restored cluster.
pub const SUSPENDED: &str = "Backup and compaction are suspended until `dolmen backup start URL` and `dolmen compaction resume DATASOURCE`.";

async fn prefer_zone(session: &Session, zone: String) -> anyhow::Result<()> {
    let nodes = session.read(GetClusterStatusRequest::default()).await?.nodes;
    let sentence =
        if zone.is_empty() { "No zone is preferred.".into() } else { format!("Zone {zone} will lead.") };
    ensure!(
        zone.is_empty() || nodes.iter().any(|node| node.is_voter && node.zone == zone),
        "no voter that answers was started with --zone {zone}"
    );
    session.write(PreferZoneRequest { zone, request_id: None }, |_| sentence).await
}

async fn status(session: &Session) -> anyhow::Result<()> {
    let status = session.read(GetClusterStatusRequest::default()).await?;
    if session.output == Format::Json {
        return output::json(&status);
    }
    let leader = status.leader.map_or("no leader".into(), |id| format!("node {id} leads"));
    output::line(&format!("Cluster {}: {leader} in term {}.", status.cluster_id, status.term))?;
    if status.awaits_import {
        output::line("Druid's tables are closed until `dolmen import` has finished.")?;
    }
    if status.is_disk_full {
        output::line("Writes that add data are refused, as too few voters have room on their disks.")?;
    }
    if !status.leader_zone.is_empty() {
        output::line(&format!("Zone {} leads whenever it can.", status.leader_zone))?;
    }
    status.backup.iter().flat_map(backup::describe).try_for_each(|line| output::line(&line))?;
    let mut columns = vec![
        "id",
        "role",
        "zone",
        "peer_address",
        "sql_address",
        "revision",
        "state_hash",
        "version",
        "problem",
    ];
    columns.retain(|&column| column != "zone" || status.nodes.iter().any(|node| !node.zone.is_empty()));
    let mut rows = Vec::from_iter(status.nodes.iter().map(|node| json!(node)));
    rows.iter_mut().filter(|row| row["role"] == "unreachable").for_each(|row| row["revision"] = "".into());
    output::table(&rows, &columns)
}
