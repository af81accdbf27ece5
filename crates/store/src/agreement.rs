//! Finds a replica whose rows differ from the others'.

use std::collections::{BTreeMap, BTreeSet};

use dolmen_raft::NodeId;

use crate::NodeReport;

/// How one node's state compares with the others'.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// No node is known to differ from it.
    Same,
    /// Another differs from it at this revision, and no majority of the voters sides with that one.
    Disputed(u64),
    /// At this revision a majority of the voters has one hash, and it has another.
    Outvoted(u64),
}

/// Compares a node's hashes with those that others report for the same revisions.
pub fn judge(own: &NodeReport, reports: &BTreeMap<NodeId, NodeReport>, voters: &BTreeSet<NodeId>) -> Verdict {
    let hashes = |report: &NodeReport| {
        [Some((report.revision, report.state_hash)), report.milestone].into_iter().flatten()
    };
    let mut verdict = Verdict::Same;
    for (revision, own_hash) in hashes(own) {
        let mut rivals: BTreeMap<u128, BTreeSet<NodeId>> = BTreeMap::new();
        for (&node, report) in reports {
            for (_, hash) in hashes(report).filter(|&(at, hash)| at == revision && hash != own_hash) {
                rivals.entry(hash).or_default().insert(node);
            }
        }
        if rivals.values().any(|nodes| 2 * nodes.intersection(voters).count() > voters.len()) {
            return Verdict::Outvoted(revision);
        }
        if !rivals.is_empty() {
            verdict = Verdict::Disputed(revision);
        }
    }
    verdict
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges node 1 of a cluster with three voters. Each node is its revision, its hash, and its hash at 1024.
    fn verdict(nodes: &[(u64, u128, u128)]) -> Verdict {
        let report = |&(revision, state_hash, earlier)| NodeReport {
            version: String::new(),
            feature_level: 1,
            client_address: String::new(),
            progress: Default::default(),
            revision,
            state_hash,
            milestone: Some((1024, earlier)),
            notes: BTreeMap::new(),
        };
        let reports: BTreeMap<_, _> = (1..).zip(nodes.iter().map(report)).collect();
        judge(&reports[&1], &reports, &[1, 2, 3].into())
    }

    #[test]
    fn only_a_majority_of_voters_at_one_revision_outvotes_a_node() {
        assert_eq!(verdict(&[(1030, 1, 7), (1031, 2, 7), (1031, 2, 7)]), Verdict::Same);
        assert_eq!(verdict(&[(1030, 1, 7), (1030, 2, 7), (1030, 2, 7)]), Verdict::Outvoted(1030));
        assert_eq!(verdict(&[(1030, 1, 6), (1031, 2, 7), (1032, 3, 7)]), Verdict::Outvoted(1024));
        assert_eq!(verdict(&[(1030, 1, 7), (1030, 1, 7), (1030, 2, 7)]), Verdict::Disputed(1030));
        assert_eq!(verdict(&[(1030, 1, 7), (1030, 2, 7), (1030, 3, 7)]), Verdict::Disputed(1030));
        assert_eq!(
            verdict(&[(1024, 1, 1), (1024, 2, 2), (1024, 1, 1), (1024, 2, 2)]),
            Verdict::Disputed(1024)
        );
    }
}
