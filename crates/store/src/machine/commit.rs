//! Applies a commit, once.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use dolmen_raft::codec;

use super::Applier;
use super::rows::{self, Definitions};
use crate::Table;
use crate::command::{Commit, Condition, Outcome, Remembered, RequestTag, Staged};
use crate::schema::{IndexId, TableId};
use crate::state::{Build, CommitRecord, StageStatus, Summary};
use crate::system::{self, TABLES};
use crate::{Space, key};

/// Requests are filed by deadline in buckets this wide, so that one range deletion forgets many.
const BUCKET_MS: i64 = 20 * 60_000;

/// A request is remembered for at least this long after its deadline.
const GRACE_MS: i64 = 10 * 60_000;

impl Applier<'_> {
    pub(super) fn commit(&mut self, commit: Commit, time_ms: i64) -> io::Result<Outcome> {
        let Commit { request, actor, reply, stage, writes, conditions, builds } = commit;
        if let Some(remembered) = self.state.recall(&self.store, request.id)? {
            return Ok(Outcome::Repeated(remembered));
        }
        // The second test matters when a leader's clock is behind an earlier leader's.
        if request.deadline_ms < time_ms || request.deadline_ms <= self.state.forgotten_deadline_ms {
            return Ok(Outcome::TooLate);
        }
        let own_definitions = writes.rows.iter().filter(|row| key::table_of(&row.key) == TABLES.id);
        let definitions = rows::definitions(own_definitions.filter_map(|row| row.cells.as_ref()))?;
        if !stage.is_none_or(|stage| self.can_commit(stage, &definitions)) || !self.hold(&conditions)? {
            return Ok(Outcome::Conflict);
        }
        let Some(effects) = self.effects(writes.rows, &definitions, stage.map(|stage| stage.id))? else {
            return Ok(Outcome::Conflict);
        };

        let revision = self.state.revision;
        let (mut bytes, mut counts) = (effects.history_bytes, BTreeMap::new());
        if let Some(stage) = stage.and_then(|stage| self.state.stages.get_mut(&stage.id)) {
            stage.status = StageStatus::Committed { revision, folded_to: Bytes::new() };
            bytes += stage.history_bytes;
            stage.count(&effects.changes);
            counts = std::mem::take(&mut stage.counts);
            for (table, change) in stage.tables.clone() {
                self.add_to_summary(table, change)?;
            }
        }
        for (key, chunk) in writes.chunks {
            self.put(Space::Payloads, key, chunk);
        }
        for (key, value) in effects.keys {
            self.fail_stages_with(&key, None)?;
            self.set_committed(key, value);
        }
        self.widen_spans(effects.spans)?;
        for (&table, &change) in &effects.summaries {
            self.add_to_summary(table, change)?;
        }
        for dropped in definitions.values().filter(|table| table.dropped) {
            bytes += Summary::load(&self.store, dropped.id)?.bytes as u64;
        }
        self.state.history_bytes += bytes;
        if effects.summaries.keys().any(|&table| system::is_catalog(table)) {
            self.change_catalog(
                &Vec::from_iter(definitions.into_iter().map(|(id, table)| (id, Some(table)))),
                builds,
            )?;
        }
        self.state.time_ms = self.state.time_ms.max(time_ms);
        let record = CommitRecord {
            revision,
            time_ms: self.state.time_ms,
            actor,
            bytes,
            stage,
            counts,
            changes: effects.changes,
        };
        self.put(Space::Changes, key::commit(revision), codec::encode(&record));
        self.remember(request, reply, time_ms);
        Ok(Outcome::Applied(revision))
    }

    fn can_commit(&self, staged: Staged, definitions: &Definitions) -> bool {
        self.state.stages.get(&staged.id).is_some_and(|stage| {
            stage.status == StageStatus::Open
                && stage.pieces == staged.pieces
                && stage
                    .tables
                    .keys()
                    .all(|id| definitions.contains_key(id) || self.catalog.live(*id).is_some())
        })
    }

    fn hold(&self, conditions: &[Condition]) -> io::Result<bool> {
        let changed_at = |table| Summary::load(&self.store, table).map(|summary| summary.changed_at);
        for condition in conditions {
            let holds = match condition {
                Condition::Row { key, version } => {
                    self.layers(key::table_of(key), None).version(key)? == *version
                }
                Condition::Table { id, changed_at: then } => changed_at(*id)? == *then,
                Condition::Range { range, digest, changed_at: then } => {
                    let table = key::table_of(&range.start);
                    changed_at(table)? == *then
                        || self.catalog.covers(&range.start)
                            && self.layers(table, None).digest(range)? == *digest
                }
                Condition::Catalog { changed_at: then } => self.state.catalog_changed_at == *then,
            };
            if !holds {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Brings the catalog up to date, removes the indexes that it has lost, and starts to fill new ones.
    pub(super) fn change_catalog(
        &mut self,
        definitions: &[(TableId, Option<Arc<Table>>)],
        builds: Vec<(TableId, IndexId)>,
    ) -> io::Result<()> {
        let catalog = Arc::new(self.catalog.changed(&self.store, definitions)?);
        for table in definitions.iter().filter_map(|(id, _)| self.catalog.tables.get(id)) {
            for range in table.indexes.iter().map(|index| key::whole_index(table.id, index.id)) {
                if !catalog.covers(&range.start) {
                    self.store.batch.delete_range(Space::Rows, range);
                }
            }
        }
        let since = self.state.revision;
        self.state.builds.extend(builds.into_iter().map(|id| (id, Build { since, filled_to: Bytes::new() })));
        self.state.builds.retain(|&(table, index), _| catalog.covers(&key::whole_index(table, index).start));
        self.state.catalog_changed_at = since;
        self.catalog = catalog;
        Ok(())
    }

    fn remember(&mut self, request: RequestTag, reply: Bytes, time_ms: i64) {
        while let Some((&bucket, &deadline_ms)) = self.state.request_buckets.first_key_value()
            && deadline_ms.saturating_add(GRACE_MS) < time_ms
        {
            self.store.batch.delete_range(Space::Requests, key::whole_bucket(bucket));
            self.state.request_buckets.remove(&bucket);
            self.state.forgotten_deadline_ms = self.state.forgotten_deadline_ms.max(deadline_ms);
        }
        let bucket = (request.deadline_ms / BUCKET_MS) as u64;
        let latest = self.state.request_buckets.entry(bucket).or_default();
        *latest = request.deadline_ms.max(*latest);
        let remembered =
            Remembered { revision: self.state.revision, fingerprint: request.fingerprint, reply };
        self.put(Space::Requests, key::request(bucket, request.id), codec::encode(&remembered));
    }
}
