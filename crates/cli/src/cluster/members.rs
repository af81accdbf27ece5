//! Adds, removes and replaces nodes, and moves the lead. A command that is cut short can be run again.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Args;
use dolmen_proto::{
    AdmitNodeRequest, DescribeNodeResponse, EnrolNodeRequest, GetClusterStatusRequest,
    GetClusterStatusResponse, Method, NodeStatus, PromoteNodeRequest, RemoveNodeRequest, StepResponse,
    TransferLeaderRequest,
};
use dolmen_raft::NodeId;
use indicatif::ProgressBar;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::founders::{COPY_PATIENCE, Founders};
use crate::consent::Consent;
use crate::serve::Secret;
use crate::{Session, output};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How long a new node may take to first answer the others.
const CONTACT_PATIENCE: Duration = Duration::from_secs(10);

const DRUID_ADVICE: &str = "`dolmen druid-config` prints the hosts that Druid should now have.";

#[derive(Args)]
pub struct Joining {
    /// Leave the new node a learner, which serves clients but never votes or leads. Adding it again without this promotes it.
    #[arg(long)]
    learner: bool,
    #[command(flatten)]
    secret: Secret,
}

/// A node that is to join.
pub struct Newcomer {
    endpoint: String,
    node: Founders,
    is_learner: bool,
}

impl Newcomer {
    pub fn new(session: &Session, endpoint: String, options: Joining) -> anyhow::Result<Newcomer> {
        let node =
            Founders::new(std::slice::from_ref(&endpoint), &options.secret.read()?, session.options()?)?;
        Ok(Newcomer { endpoint, node, is_learner: options.learner })
    }

    /// Describes the node, unless it can never join this cluster as it is.
    async fn describe(&self, cluster: &str) -> anyhow::Result<DescribeNodeResponse> {
        let (node, endpoint) = (self.node.describe().await?.remove(0), &self.endpoint);
        ensure!(
            ["", cluster].contains(&node.cluster_id.as_str()),
            "{endpoint} belongs to another cluster, {}",
            node.cluster_id
        );
        ensure!(
            ["", cluster].contains(&node.required_cluster_id.as_str()),
            "{endpoint} was started with the --cluster-id of another cluster"
        );
        ensure!(
            node.cluster_id == cluster || node.restored_from.is_empty(),
            "{endpoint} holds a restored state; only an empty node can join"
        );
        Ok(node)
    }

    /// Makes the node a learner unless it is a member, and returns its id.
    async fn admit(&self, session: &Session) -> anyhow::Result<NodeId> {
        let (cluster, start) = (status(session).await?, Instant::now());
        let node = loop {
            let node = self.describe(&cluster.cluster_id).await?;
            if node.cluster_id.is_empty() {
                break node;
            } else if member(&cluster, node.node_id).is_ok() {
                return Ok(node.node_id);
            }
            // A node that was removed becomes empty as soon as it hears of that.
            ensure!(
                start.elapsed() < CONTACT_PATIENCE,
                "{} was removed as node {}; start it with an empty data directory",
                self.endpoint,
                node.node_id
            );
            sleep(POLL_INTERVAL).await;
        };
        let (stale, others): (Vec<_>, Vec<_>) =
            cluster.nodes.into_iter().partition(|it| it.peer_address == node.peer_address);
        for NodeStatus { id, is_voter, .. } in stale {
            ensure!(
                !is_voter,
                "node {id} has that address; if it has lost its data, run `dolmen cluster replace {id} {}`",
                self.endpoint
            );
            see_through(session, RemoveNodeRequest { node_id: id }).await?;
        }
        let node_id =
            session.client()?.repeat(AdmitNodeRequest { peer_address: node.peer_address }).await?.node_id;
        let members = others.into_iter().map(|it| (it.id, it.peer_address)).collect();
        self.node.enrol_one(0, EnrolNodeRequest { cluster_id: cluster.cluster_id, node_id, members }).await?;
        Ok(node_id)
    }

    async fn join(&self, session: &Session) -> anyhow::Result<NodeId> {
        let node_id = self.admit(session).await?;
        let catching_up = async {
            catch_up(session, node_id).await?;
            if !self.is_learner { see_through(session, PromoteNodeRequest { node_id }).await } else { Ok(()) }
        };
        catching_up
            .await
            .with_context(|| format!("node {node_id} is a learner so far; run this again, or remove it"))?;
        Ok(node_id)
    }
}

async fn status(session: &Session) -> anyhow::Result<GetClusterStatusResponse> {
    Ok(session.client()?.read(GetClusterStatusRequest::default()).await?)
}

fn member(cluster: &GetClusterStatusResponse, id: NodeId) -> anyhow::Result<&NodeStatus> {
    let node = cluster.nodes.iter().find(|node| node.id == id);
    node.with_context(|| format!("node {id} is not a member; `dolmen cluster status` lists them"))
}

async fn catch_up(session: &Session, id: NodeId) -> anyhow::Result<()> {
    let (goal, spinner) = (status(session).await?.revision, ProgressBar::new_spinner());
    let (start, mut heard_at) = (Instant::now(), Instant::now());
    loop {
        let cluster = status(session).await?;
        let node = member(&cluster, id)?;
        if node.revision >= goal {
            return Ok(());
        } else if node.role != "unreachable" {
            heard_at = Instant::now();
        } else if heard_at.elapsed() > CONTACT_PATIENCE {
            bail!("the cluster cannot use {}: {}", node.peer_address, node.problem);
        }
        wait(&spinner, start, format!("node {id} is at revision {} of {goal}", node.revision)).await?;
    }
}

async fn wait(spinner: &ProgressBar, start: Instant, pending: String) -> anyhow::Result<()> {
    ensure!(start.elapsed() < COPY_PATIENCE, "gave up waiting, as {pending}; the cluster goes on with it");
    spinner.set_message(pending);
    sleep(POLL_INTERVAL).await;
    Ok(())
}

/// Repeats a call until it is done.
async fn see_through(session: &Session, request: impl Method<Response = StepResponse>) -> anyhow::Result<()> {
    let (client, spinner, start) = (session.client()?, ProgressBar::new_spinner(), Instant::now());
    loop {
        let pending = client.repeat(request.clone()).await?.pending;
        if pending.is_empty() {
            return Ok(());
        }
        wait(&spinner, start, pending).await?;
    }
}

/// Says what removing a node does, and returns whether to go ahead.
fn agree_to_remove(
    session: &Session,
    cluster: &GetClusterStatusResponse,
    id: NodeId,
    consent: &Consent,
    more: &str,
) -> anyhow::Result<bool> {
    let node = member(cluster, id)?;
    ensure!(
        cluster.answered_by != id || session.endpoints.len() > 1 || cluster.nodes.len() == 1,
        "--endpoints names only node {id}, which would be gone before this has finished; name a node that stays"
    );
    let outlook = format!(
        "Node {id}, at {}, will leave the cluster, and set aside any data that it has. {more}",
        node.peer_address
    );
    if consent.dry_run {
        session.conclude(node, &outlook)?;
        return Ok(false);
    }
    consent.ask(&format!("{outlook} Go ahead?")).map(|()| true)
}

fn describe_voters(voters: usize) -> String {
    let spare = voters.saturating_sub(1) / 2;
    format!("{}, and can lose {spare}", output::count(voters, "voter"))
}

async fn conclude(session: &Session, id: NodeId, sentence: &str) -> anyhow::Result<()> {
    let voters = status(session).await?.nodes.iter().filter(|node| node.is_voter).count();
    let sentence = format!("{sentence} The cluster has {}. {DRUID_ADVICE}", describe_voters(voters));
    session.conclude(&json!({"id": id, "voters": voters}), &sentence)
}

pub async fn add(session: &Session, newcomer: Newcomer) -> anyhow::Result<()> {
    let id = newcomer.join(session).await?;
    let role = member(&status(session).await?, id)?.role.clone();
    conclude(session, id, &format!("{} is node {id}, a {role}, and has caught up.", newcomer.endpoint)).await
}

pub async fn remove(session: &Session, id: NodeId, consent: &Consent) -> anyhow::Result<()> {
    let cluster = status(session).await?;
    let voters = cluster.nodes.iter().filter(|node| node.is_voter && node.id != id).count();
    let more = format!("The cluster then has {}.", describe_voters(voters));
    if agree_to_remove(session, &cluster, id, consent, &more)? {
        see_through(session, RemoveNodeRequest { node_id: id }).await?;
        conclude(session, id, &format!("Node {id} is removed.")).await?;
    }
    Ok(())
}

pub async fn replace(
    session: &Session,
    id: NodeId,
    newcomer: Newcomer,
    consent: &Consent,
) -> anyhow::Result<()> {
    let (cluster, endpoint) = (status(session).await?, &newcomer.endpoint);
    let new = newcomer.describe(&cluster.cluster_id).await?;
    let old = match (member(&cluster, id), member(&cluster, new.node_id)) {
        (Ok(old), _) => old,
        (Err(_), Ok(new)) if new.is_voter => {
            bail!("node {id} is no longer a member, and {endpoint} is already node {}", new.id)
        }
        (Err(error), _) => bail!("{error}; if it is removed already, run `dolmen cluster add {endpoint}`"),
    };
    let role = if newcomer.is_learner { "learner" } else { "voter" };
    let is_in_place = new.peer_address == old.peer_address;
    ensure!(
        is_in_place || !member(&cluster, new.node_id).is_ok_and(|it| it.is_voter),
        "{endpoint} is already a voter; to finish an earlier replacement, run `dolmen cluster remove {id}`"
    );
    if !agree_to_remove(
        session,
        &cluster,
        id,
        consent,
        &format!("{endpoint} takes its place, as a {role} with a new id."),
    )? {
        return Ok(());
    }
    // Where it can, the new node comes first, so that the cluster is never smaller than it was.
    if is_in_place {
        see_through(session, RemoveNodeRequest { node_id: id }).await?;
    }
    let new_id = newcomer.join(session).await?;
    see_through(session, RemoveNodeRequest { node_id: id }).await?;
    conclude(session, new_id, &format!("Node {new_id} has replaced node {id}.")).await
}

pub async fn transfer_leader(session: &Session, id: Option<NodeId>) -> anyhow::Result<()> {
    let cluster = status(session).await?;
    let is_preferred = |node: &NodeStatus| cluster.leader_zone.is_empty() || node.zone == cluster.leader_zone;
    let followers = cluster.nodes.iter().filter(|node| node.role == "follower");
    let best = followers.max_by_key(|node| (is_preferred(node), node.revision)).map(|node| node.id);
    let node_id = id.or(best).context("no other voter answers")?;
    let note = if is_preferred(member(&cluster, node_id)?) {
        ""
    } else {
        " The preferred zone will take the lead back if it can."
    };
    see_through(session, TransferLeaderRequest { node_id }).await?;
    session.conclude(&json!({"leader": node_id}), &format!("Node {node_id} leads.{note}"))
}
