//! Takes the survivors out of a cluster that has lost its majority, so that a new one can grow from the best.

use anyhow::{Context, ensure};
use dolmen_proto::{DescribeNodeResponse, RetireNodeRequest};
use dolmen_raft::PATIENCE;
use serde_json::json;

use super::Founders;
use crate::Session;
use crate::consent::Consent;
use crate::output::{self, Format};

/// Says what may be lost, asks, and returns whether one node now holds a restored state and the rest are empty.
pub async fn retire_survivors(
    session: &Session,
    founders: &Founders,
    consent: &Consent,
) -> anyhow::Result<bool> {
    let mut nodes =
        founders.describe().await.context("--endpoints must list only the survivors and the new nodes")?;
    if nodes.iter().any(|node| node.has_majority) {
        // It takes a node this long to be sure.
        tokio::time::sleep(PATIENCE).await;
        nodes = founders.describe().await?;
    }
    let mut survivors =
        Vec::from_iter(nodes.iter().enumerate().filter(|(_, node)| !node.cluster_id.is_empty()));
    survivors.sort_by_key(|(_, node)| (node.last_term, node.last_revision));
    let is_seed = |node: &DescribeNodeResponse| node.cluster_id.is_empty() && !node.restored_from.is_empty();
    ensure!(
        !nodes.iter().any(is_seed),
        "a node already holds a restored state; run `dolmen cluster init --restored`"
    );
    let &(chosen, best) =
        survivors.last().context("every node is empty; `dolmen restore` fills one from a backup")?;
    for (index, node) in nodes.iter().enumerate() {
        let endpoint = &session.endpoints[index];
        ensure!(
            ["", &best.cluster_id].contains(&node.cluster_id.as_str()),
            "the nodes belong to different clusters"
        );
        ensure!(!node.has_majority, "{endpoint} hears from a majority, so the cluster needs no rebuild");
        ensure!(
            node.required_cluster_id != best.cluster_id,
            "the new cluster gets a new id, so start {endpoint} again without --cluster-id"
        );
    }
    for sentence in outlook(&session.endpoints[chosen], best, nodes.len()) {
        match session.output {
            Format::Table => output::line(&sentence)?,
            Format::Json => eprintln!("{}", output::printable(&sentence)),
        }
    }
    if consent.dry_run {
        session.conclude(&json!({"survivor": best}), "Nothing was changed.")?;
        return Ok(false);
    }
    consent.ask("Are the other nodes gone for good?")?;
    // The best goes last, so that it is still the best if this is cut short and run again.
    for (index, node) in survivors {
        founders
            .retire(
                index,
                RetireNodeRequest { cluster_id: node.cluster_id.clone(), keeps_state: index == chosen },
            )
            .await?;
    }
    Ok(true)
}

fn outlook(endpoint: &str, best: &DescribeNodeResponse, nodes: usize) -> Vec<String> {
    let DescribeNodeResponse { cluster_id, last_revision, last_commit, backup_url, .. } = best;
    let since = match best.silent_seconds {
        Some(seconds) => format!("in the last {seconds:.0} s, or just before,"),
        None => format!("after {last_commit}"),
    };
    let mut sentences = vec![
        format!("A new cluster of {} will grow from {endpoint}.", output::count(nodes, "node")),
        format!(
            "That has revision {last_revision} of cluster {cluster_id}. Its last commit was at {last_commit}."
        ),
        format!("Whatever the other nodes acknowledged {since} may be lost."),
    ];
    let url = if backup_url.is_empty() { "URL" } else { backup_url };
    sentences.push(format!("If there is a backup, and `dolmen backup list {url}` reaches past revision {last_revision}, restore that instead."));
    sentences.push(
        "If the other nodes still run, or come back, they are a second cluster that Druid could write to."
            .into(),
    );
    sentences.push(format!(
        "Each survivor keeps its old data in retired-{cluster_id}-NODE, inside its data directory."
    ));
    sentences
}
