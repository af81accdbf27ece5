//! Compares segments with one target, reading each distinct recorded state once.

use std::collections::{BTreeMap, HashMap};

use dolmen_model::Segment;
use serde_json::Value;

use super::{Check, Failure, State, mismatch, normal};
use crate::Reason;
use crate::node::Node;
use crate::target::Target;

/// Where a segment's state is recorded.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Record<'a> {
    Fingerprint(&'a str),
    Inline(&'a str),
}

/// How one recorded state compares with the target.
struct Verdict {
    failure: Option<Failure>,
    /// The record does not prove the segment granularity: it has none, or it comes from a fingerprint, where
    /// Druid writes `DAY` if none was asked for.
    must_be_one_bucket: bool,
    /// The deletion clauses that the state has had.
    deletions: Vec<Value>,
    rollup: Option<bool>,
}

impl<'a> Record<'a> {
    fn of(segment: &'a Segment) -> Option<Record<'a>> {
        let fingerprint = segment.indexing_state_fingerprint().map(Record::Fingerprint);
        fingerprint.or(segment.last_compaction_state().map(Record::Inline))
    }
}

pub(crate) struct Judge<'t, 'a> {
    target: &'t Target,
    indexing_states: &'a BTreeMap<String, Vec<u8>>,
    verdicts: HashMap<Record<'a>, Verdict>,
}

impl<'t, 'a> Judge<'t, 'a> {
    pub fn new(target: &'t Target, indexing_states: &'a BTreeMap<String, Vec<u8>>) -> Judge<'t, 'a> {
        Judge { target, indexing_states, verdicts: HashMap::new() }
    }

    /// Returns why segments need compaction and which of them do, or nothing if all are in the target state.
    pub fn reason_to_compact(&mut self, segments: &[&'a Segment]) -> Option<(Reason, Vec<&'a Segment>)> {
        let (mut failures, mut uncompacted) = (Vec::new(), Vec::new());
        // The partitions of a chunk nearly always share their record.
        for alike in segments.chunk_by(|a, b| a.interval() == b.interval() && Record::of(a) == Record::of(b))
        {
            if let Some(failure) = self.failure(alike[0]) {
                failures.push(failure);
                uncompacted.extend(alike);
            }
        }
        failures.into_iter().min_by_key(|&(check, _)| check).map(|(_, reason)| (reason, uncompacted))
    }

    fn failure(&mut self, segment: &'a Segment) -> Option<Failure> {
        let Some(record) = Record::of(segment) else { return Some((Check::Ever, Reason::NeverCompacted)) };
        // A fingerprint has rollup where none was asked for, so only the segment's own state can tell.
        let own = segment.last_compaction_state().filter(|_| self.target.state.rollup == Some(true));
        let unrolled = own.filter(|&own| self.verdict(Record::Inline(own)).rollup == Some(false));
        let unrolled = unrolled.map(|_| mismatch(Check::Rollup, "rollup", &true, &false));
        let (granularity, verdict) = (self.target.granularity(), self.verdict(record));
        let misfit =
            granularity.filter(|it| verdict.must_be_one_bucket && !it.is_aligned(segment.interval()));
        let misfit = misfit
            .map(|it| mismatch(Check::SegmentGranularity, "segmentGranularity", it, &segment.interval()));
        [verdict.failure.clone(), misfit, unrolled].into_iter().flatten().min_by_key(|&(check, _)| check)
    }

    /// Returns the deletion clauses that all segments are known to have had. Only a fingerprint proves that.
    pub fn deletions_applied(&mut self, segments: &[&'a Segment]) -> Vec<Value> {
        let mut shared: Option<Vec<Value>> = None;
        for alike in segments.chunk_by(|a, b| Record::of(a) == Record::of(b)) {
            let Some(record @ Record::Fingerprint(_)) = Record::of(alike[0]) else { return Vec::new() };
            let had = &self.verdict(record).deletions;
            shared.get_or_insert_with(|| had.clone()).retain(|clause| Judge::is_among(clause, had));
        }
        shared.unwrap_or_default()
    }

    /// Returns whether a clause is one of some that are in normal form. A doubt counts as no.
    pub fn is_among(clause: &Value, others: &[Value]) -> bool {
        others.contains(&normal::value(clause))
    }

    fn verdict(&mut self, record: Record<'a>) -> &Verdict {
        self.verdicts.entry(record).or_insert_with(|| judge(self.target, record, self.indexing_states))
    }
}

fn judge(target: &Target, record: Record, indexing_states: &BTreeMap<String, Vec<u8>>) -> Verdict {
    let payload = match record {
        Record::Fingerprint(fingerprint) if fingerprint == target.fingerprint => {
            return Verdict {
                failure: None,
                must_be_one_bucket: true,
                deletions: target.state.deletion_clauses(),
                rollup: None,
            };
        }
        Record::Fingerprint(fingerprint) => indexing_states.get(fingerprint).map(Vec::as_slice),
        Record::Inline(state) => Some(state.as_bytes()),
    };
    let json = payload.and_then(|payload| serde_json::from_slice(payload).ok()).filter(Value::is_object);
    match json.and_then(|json| State::read(&Node::root(&json)).ok()) {
        Some(recorded) => Verdict {
            failure: target.state.first_failure(&recorded, target.deletes),
            must_be_one_bucket: recorded.segment_granularity.is_none()
                || matches!(record, Record::Fingerprint(_)),
            deletions: if target.state.redefines_column_of(&recorded) {
                Vec::new()
            } else {
                recorded.deletion_clauses()
            },
            rollup: recorded.rollup,
        },
        None => Verdict {
            failure: Some((Check::Known, Reason::UnknownState)),
            must_be_one_bucket: false,
            deletions: Vec::new(),
            rollup: None,
        },
    }
}
