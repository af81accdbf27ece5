//! `dolmen cluster`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use clap::{ArgGroup, Subcommand};
use dolmen_client::{Client, Code, Options};
use dolmen_proto::{DescribeNodeRequest, EnrolNodeRequest, FoundClusterRequest, GetClusterStatusRequest};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::output::{self, Format};
use crate::serve::Secret;
use crate::{Session, Verb};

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
        /// The SQL password of the user `druid`, of at least 16 characters [default: a random one].
        #[arg(long, env = "DOLMEN_SQL_PASSWORD", hide_env_values = true, value_name = "PASSWORD")]
        druid_password: Option<String>,
        #[command(flatten)]
        secret: Secret,
    },
    /// Show the leader, and how far each node has come.
    Status,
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
            Cluster::Init { import, druid_password, secret, .. } => {
                init(session, &secret.read()?, druid_password, import).await
            }
            Cluster::Status => status(session).await,
        }
    }
}

async fn init(
    session: &Session,
    secret: &str,
    password: Option<String>,
    awaits_import: bool,
) -> anyhow::Result<()> {
    let token = session.token.clone().unwrap_or_else(random_credential);
    // Made from the token, so that running this again prints the password that was stored.
    let password = password.unwrap_or_else(|| hex::encode(&Sha256::digest(format!("druid {token}"))[..24]));
    dolmen_server::check_credential("the admin token", &token)?;
    dolmen_server::check_credential("Druid's password", &password)?;
    let nodes = Founders::new(&session.endpoints, secret, session.options()?)?;
    let cluster_id = nodes.enrol(random_cluster_id()).await?;
    let request =
        FoundClusterRequest { admin_token: token.clone(), druid_password: password.clone(), awaits_import };
    nodes.found(request).await.map_err(|error| {
        let flag = if session.token.is_some() { String::new() } else { format!(" with --token {token}") };
        match error.status().code() {
            Code::AlreadyExists => error.into(),
            _ => anyhow::Error::new(error).context(format!("check the peer ports, and run this again{flag}")),
        }
    })?;
    if session.output == Format::Json {
        return output::json(&json!({"cluster_id": cluster_id, "token": token, "druid_password": password}));
    }
    output::line(&format!(
        "Cluster {cluster_id} is ready. Keep the token of user admin and the SQL password of user druid."
    ))?;
    output::line(&format!("export DOLMEN_TOKEN={token}"))?;
    output::line(&format!("export DOLMEN_SQL_PASSWORD={password}"))
}

/// The nodes that are to make a cluster, numbered from 1 in the order given.
pub struct Founders(Vec<(String, Client)>);

impl Founders {
    pub fn new(endpoints: &[String], secret: &str, options: Options) -> anyhow::Result<Founders> {
        let connect = |endpoint: &String| {
            Ok((endpoint.clone(), Client::with_options([endpoint], secret, options.clone())?))
        };
        Ok(Founders(endpoints.iter().map(connect).collect::<anyhow::Result<_>>()?))
    }

    /// Returns each node's peer address and the cluster that it is in, which is empty for none.
    pub async fn describe(&self) -> anyhow::Result<Vec<(String, String)>> {
        let mut nodes = Vec::new();
        for (endpoint, client) in &self.0 {
            let node = client
                .repeat(DescribeNodeRequest {})
                .await
                .map_err(|error| anyhow::anyhow!("{}", error.status().message()));
            let node = node.with_context(|| format!("cannot ask {endpoint} about itself"))?;
            nodes.push((node.peer_address, node.cluster_id));
        }
        Ok(nodes)
    }

    /// Enrols the nodes under `new_id`, unless they are all in one cluster already. Returns its id.
    pub async fn enrol(&self, new_id: String) -> anyhow::Result<String> {
        let (addresses, clusters): (Vec<String>, BTreeSet<String>) =
            self.describe().await?.into_iter().unzip();
        let is_distinct = BTreeSet::from_iter(&addresses).len() == addresses.len();
        ensure!(is_distinct, "two endpoints lead to one peer address; give each node its own --advertise");
        match Vec::from_iter(clusters).as_slice() {
            [cluster] if cluster.is_empty() => {}
            [cluster] => return Ok(cluster.clone()),
            // An empty node among the members of a cluster has forgotten its votes, and must not be one again.
            _ => bail!(
                "some of these nodes already belong to a cluster, and others are empty or belong to another; a new \
                 cluster is made only of empty nodes"
            ),
        }
        let members: BTreeMap<u64, String> = (1..).zip(addresses).collect();
        for (node_id, (endpoint, client)) in (1..).zip(&self.0) {
            let request = EnrolNodeRequest { cluster_id: new_id.clone(), node_id, members: members.clone() };
            client.repeat(request).await.with_context(|| {
                format!("cannot enrol {endpoint}; no node holds data yet, so empty their directories and start again")
            })?;
        }
        Ok(new_id)
    }

    pub async fn found(&self, request: FoundClusterRequest) -> Result<(), dolmen_client::Error> {
        self.0[0].1.repeat(request).await.map(drop)
    }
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
    output::table(
        &status.nodes,
        &["id", "role", "peer_address", "sql_address", "revision", "state_hash", "version", "problem"],
    )
}
