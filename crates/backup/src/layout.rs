//! What an archive holds.
//!
//! ```text
//! dolmen-backup                     the format, the cluster and the key's id, as text
//! dolmen-backup.spare               the same
//! head                              how far the log has been shipped
//! verified                          when a scheduled trial restore last passed
//! bases/REVISION-COMMITTED-TAKEN    a checkpoint's files, each as a list of pieces
//! pieces/HASH                       up to 8 MiB of a file, shared between bases
//! log/LAST-FIRST-UNTIL              log entries, compressed with LZ4
//! ```
//!
//! Only `head` and `verified` ever change. An object is written after everything that it refers to, so a
//! writer may die at any moment. Numbers have 20 digits, so that names sort by them.

use std::fmt;

use dolmen_raft::Committed;
use serde::{Deserialize, Serialize};

pub(crate) const HEAD: &str = "head";
pub(crate) const VERIFIED: &str = "verified";
pub(crate) const BASES: &str = "bases";
pub(crate) const PIECES: &str = "pieces";
pub(crate) const LOG: &str = "log";

fn numbers(name: &str, folder: &str) -> Option<[u64; 3]> {
    let fields = name.strip_prefix(folder)?.strip_prefix('/')?.split('-');
    fields.map(|field| field.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// What the name of a base says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BaseName {
    /// The revision that it holds.
    pub revision: u64,
    /// The time of its last commit.
    pub committed_ms: i64,
    /// It has all that was acknowledged before this time.
    pub taken_ms: i64,
}

impl BaseName {
    pub(crate) fn parse(name: &str) -> Option<BaseName> {
        let [revision, committed, taken] = numbers(name, BASES)?;
        Some(BaseName { revision, committed_ms: committed as i64, taken_ms: taken as i64 })
    }
}

impl fmt::Display for BaseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{BASES}/{:020}-{:020}-{:020}", self.revision, self.committed_ms, self.taken_ms)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub state_hash: u128,
    /// How far the archive could restore before this base. If that is less than its revision, there is a gap.
    pub restorable_before: u64,
    pub files: Vec<(String, Vec<Piece>)>,
}

impl Manifest {
    pub fn pieces(&self) -> impl Iterator<Item = Piece> {
        self.files.iter().flat_map(|(_, pieces)| pieces).copied()
    }

    pub fn bytes(&self) -> u64 {
        self.pieces().map(|piece| piece.length).sum()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub hash: u128,
    pub length: u64,
}

impl fmt::Display for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PIECES}/{:032x}", self.hash)
    }
}

/// What the name of a run of log entries says. Runs can overlap, as a new leader may ship some again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RunName {
    pub last: u64,
    pub first: u64,
    /// The log up to `last` has all that was acknowledged before this time.
    pub until_ms: i64,
}

impl RunName {
    pub fn parse(name: &str) -> Option<RunName> {
        let [last, first, until] = numbers(name, LOG)?;
        Some(RunName { last, first, until_ms: until as i64 })
    }
}

impl fmt::Display for RunName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{LOG}/{:020}-{:020}-{:020}", self.last, self.first, self.until_ms)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Run {
    pub entries: Vec<Committed>,
    /// The state's hash after the last entry, if the leader had that very state at hand.
    pub state_hash: Option<u128>,
}

/// The least that the archive holds. It is what shows that the newest objects have been lost.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Head {
    /// The log has been shipped up to here.
    pub revision: u64,
    /// That has all that was acknowledged before this time.
    pub until_ms: i64,
    /// The log has no gap after this revision.
    pub unbroken_from: u64,
    /// How far the archive can restore without a base at or after that.
    pub restorable_before: u64,
    /// The index and hash of the last command shipped, by which a copy of the cluster is told from the cluster.
    pub last_command: Option<(u64, u64)>,
    /// The newest base, and its size.
    pub base: Option<(BaseName, u64)>,
    /// How much log has been shipped since that.
    pub log_bytes: u64,
}

impl Head {
    /// Returns whether a base leads up to the end of the log.
    pub fn is_whole(&self) -> bool {
        self.base.is_some_and(|(base, _)| base.revision >= self.unbroken_from)
    }

    /// Returns whether a base is newer than any that it records.
    pub fn lacks(&self, base: BaseName) -> bool {
        self.base.is_none_or(|(known, _)| known < base)
    }

    pub fn restorable(&self) -> u64 {
        if self.is_whole() { self.revision } else { self.restorable_before }
    }
}

/// A stretch of history, any revision of which can be restored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// Its bases, oldest first. It starts at the first.
    pub bases: Vec<BaseName>,
    /// Its last revision.
    pub last: u64,
    /// It has all that was acknowledged before this time.
    pub until_ms: i64,
}

/// Returns the runs that lead on from a revision without a gap. `runs` is sorted.
pub(crate) fn chain(runs: &[RunName], mut revision: u64) -> Vec<RunName> {
    let mut rest = runs[runs.partition_point(|run| run.last <= revision)..].to_vec();
    rest.sort_by_key(|run| (run.first, run.last));
    let mut chain = Vec::new();
    for run in rest {
        if run.first > revision + 1 {
            break;
        }
        if run.last > revision {
            revision = run.last;
            chain.push(run);
        }
    }
    chain
}

/// Returns what sorted bases and runs can restore, oldest first.
pub(crate) fn spans(bases: &[BaseName], runs: &[RunName], head: Option<&Head>) -> Vec<Span> {
    let mut spans: Vec<Span> = Vec::new();
    for &base in bases {
        match spans.last_mut().filter(|span| span.last >= base.revision) {
            Some(span) => {
                span.bases.push(base);
                span.until_ms = span.until_ms.max(base.taken_ms);
            }
            None => {
                let chain = chain(runs, base.revision);
                let last = chain.last().map_or(base.revision, |run| run.last);
                let shipped = head.filter(|head| (base.revision..=last).contains(&head.revision));
                let times = chain.iter().map(|run| run.until_ms).chain(shipped.map(|head| head.until_ms));
                spans.push(Span { bases: vec![base], last, until_ms: times.fold(base.taken_ms, i64::max) });
            }
        }
    }
    spans
}

#[cfg(test)]
mod tests {
    use dolmen_raft::codec::encode;

    use super::*;

    #[test]
    fn names_and_objects_have_golden_bytes() {
        let base = BaseName { revision: 1, committed_ms: 2, taken_ms: 3 };
        let name = "bases/00000000000000000001-00000000000000000002-00000000000000000003";
        assert_eq!((base.to_string().as_str(), BaseName::parse(name)), (name, Some(base)));
        let run = RunName { last: 1, first: 2, until_ms: 3 };
        assert_eq!(run.to_string(), name.replace("bases", "log"));
        let files = vec![("f".into(), vec![Piece { hash: 3, length: 4 }])];
        assert_eq!(
            encode(&Manifest { state_hash: 1, restorable_before: 2, files })[..],
            [1, 2, 1, 1, b'f', 1, 3, 4]
        );
        let entries = vec![Committed { index: 1, command: Some("c".into()) }];
        assert_eq!(encode(&Run { entries, state_hash: Some(2) })[..], [1, 1, 1, 1, b'c', 1, 2]);
        let (last_command, base) = (Some((5, 6)), Some((base, 7)));
        let head = Head {
            revision: 1,
            until_ms: 2,
            unbroken_from: 3,
            restorable_before: 4,
            last_command,
            base,
            log_bytes: 8,
        };
        assert_eq!(encode(&head)[..], [1, 4, 3, 4, 1, 5, 6, 1, 1, 4, 6, 7, 8]);
    }

    #[test]
    fn overlapping_runs_chain_and_a_gap_parts_spans() {
        let base = |revision| BaseName { revision, committed_ms: 0, taken_ms: 0 };
        let runs = [(12, 8), (14, 13), (20, 11), (22, 21), (40, 31)].map(|(last, first)| RunName {
            last,
            first,
            until_ms: 0,
        });
        let spans = spans(&[base(10), base(21), base(35)], &runs, None);
        assert_eq!(
            Vec::from_iter(spans.iter().map(|span| (span.bases.len(), span.last))),
            [(2, 22), (1, 40)]
        );
    }
}
