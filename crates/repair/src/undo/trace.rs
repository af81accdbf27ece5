//! The first pass: learns each row's first and last change.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use dolmen_druid::Result;
use dolmen_druid::segments::LAST_UPDATED;
use dolmen_model::Instant;
use dolmen_store::{Row, Transaction, Value};
use xxhash_rust::xxh3::Xxh3;

use super::Undo;
use super::scope::{Scope, Target, Verdict};
use crate::edits::Kind;

/// Orders the edits of one row. Within a commit, a table's rows change before it is dropped, and its
/// successor's after that, whatever the order in which the change table has them.
type Order = (u64, u32, bool, usize);

/// What the edits of one row come to. Rows are compared by their fingerprints.
#[derive(Clone, Copy)]
pub(super) struct Trace {
    pub first: Order,
    last: Order,
    pub before: Option<u128>,
    pub after: Option<u128>,
    /// Whether the last edit deleted a row that was unused.
    pub was_killed: bool,
    /// Whether an edit moved its [`LAST_UPDATED`] back, which lets Druid kill it sooner.
    pub was_backdated: bool,
}

pub(super) fn identity(target: &Target, key: &[Value]) -> u128 {
    let mut hasher = Xxh3::new();
    (&target.name, key).hash(&mut hasher);
    hasher.digest128()
}

fn last_updated(row: &Option<Row>) -> Option<&str> {
    row.as_ref()?.optional_text(LAST_UPDATED)
}

impl Undo<'_> {
    pub(super) async fn trace(
        &mut self,
        transaction: &mut Transaction,
        scope: &Scope<'_>,
    ) -> Result<HashMap<u128, Trace>> {
        let mut traces: HashMap<u128, Trace> = HashMap::new();
        let (mut groups, mut created) = (BTreeSet::new(), BTreeSet::new());
        for (number, edit) in scope.edits()?.enumerate() {
            let edit = edit?;
            let target = scope.target(&edit);
            let verdict = scope.judge(&edit);
            if matches!(verdict, Verdict::Undo) && self.response.oldest_revision == 0 {
                self.response.oldest_revision = edit.commit.revision;
                self.response.oldest_time = Instant::from_millis(edit.commit.time_ms).to_string();
            }
            match (verdict, &edit.kind, edit.rows().next()) {
                (Verdict::LeftAlone(group), ..) => {
                    groups.insert(group);
                    self.report(target).left_alone += 1;
                }
                (_, Kind::Definition { is_new: true }, _)
                    if edit.table.generation() == edit.table.number() =>
                {
                    created.insert(edit.table.number());
                }
                (Verdict::Undo, Kind::Definition { .. }, _)
                    if edit.table.is_dropped() && !created.contains(&edit.table.number()) =>
                {
                    self.table_for_writing(transaction, target).await?;
                }
                (Verdict::Undo, Kind::Row { before, after, is_by_drop }, Some(row)) => {
                    let order = (edit.commit.revision, edit.table.generation(), *is_by_drop, number);
                    let was_killed = after.is_none() && row.boolean("used").is_ok_and(|used| !used);
                    let was_backdated =
                        last_updated(after).is_some_and(|new| Some(new) < last_updated(before));
                    let [before, after] =
                        [before, after].map(|row| row.as_ref().map(|it| it.fingerprint(target.ignored())));
                    let own = Trace { first: order, last: order, before, after, was_killed, was_backdated };
                    let trace = traces.entry(identity(target, &target.key_of(row)?)).or_insert(own);
                    trace.was_backdated |= was_backdated;
                    if order < trace.first {
                        (trace.first, trace.before) = (order, before);
                    } else if order > trace.last {
                        (trace.last, trace.after, trace.was_killed) = (order, after, was_killed);
                    }
                }
                _ => {}
            }
        }
        if !groups.is_empty() {
            let groups = Vec::from_iter(groups).join(",");
            self.warnings
                .insert(format!("some changes are left alone; --include {groups} would undo them too"));
        }
        if self.tables.is_empty() && traces.is_empty() && !self.request.datasource.is_empty() {
            self.warnings.insert(format!(
                "no change in that range is to a datasource named {:?}",
                self.request.datasource
            ));
        }
        traces
            .retain(|_, trace| trace.before != trace.after || trace.was_backdated && trace.before.is_some());
        Ok(traces)
    }
}
