//! Checks row writes, derives their index entries, and puts them in place.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use dolmen_raft::codec;

use super::Applier;
use crate::command::RowWrite;
use crate::layers::Layers;
use crate::record::{self, IndexChanges, RawCells};
use crate::schema::TableId;
use crate::spans::{NewSpans, Spans};
use crate::state::{self, Change, StageStatus, Summary};
use crate::{Space, Table, key, system};

/// A transaction's own definitions, which hide the catalog's.
pub(super) type Definitions = BTreeMap<TableId, Arc<Table>>;

pub(super) fn definitions<'a>(rows: impl IntoIterator<Item = &'a Bytes>) -> io::Result<Definitions> {
    rows.into_iter().map(|cells| system::definition(cells).map(|table| (table.id, Arc::new(table)))).collect()
}

/// Everything that a set of row writes does, worked out before any of it is done.
#[derive(Default)]
pub(super) struct Effects {
    /// Keys of the rows space with their new values. Of two for one key, the later counts.
    pub keys: Vec<(Bytes, Option<Bytes>)>,
    pub changes: Vec<Change>,
    pub summaries: BTreeMap<TableId, Summary>,
    pub history_bytes: u64,
    pub spans: NewSpans,
}

impl Applier<'_> {
    /// Returns a table's rows as the transaction with this stage sees them.
    pub(super) fn layers(&self, table: TableId, own_stage: Option<u64>) -> Layers<'_> {
        let mut layers = self.state.layers(&self.store, table);
        if let Some(id) = own_stage {
            layers.0.insert(0, state::open_stage(&self.store, id));
        }
        layers
    }

    /// Returns the effects of writes, or `None` if a version or a unique key does not hold.
    pub(super) fn effects(
        &self,
        rows: Vec<RowWrite>,
        definitions: &Definitions,
        own_stage: Option<u64>,
    ) -> io::Result<Option<Effects>> {
        let mut effects = Effects::default();
        let mut entries = IndexChanges::default();
        for RowWrite { key, replaces, cells: after } in rows {
            let id = key::table_of(&key);
            let Some(table) = definitions.get(&id).or(self.catalog.live(id)) else { return Ok(None) };
            let stored = self.layers(id, own_stage).get(&key)?;
            let (version, before) = stored.as_ref().map(record::split).transpose()?.unzip();
            if version != replaces {
                return Ok(None);
            }
            if before.is_none() && after.is_none() {
                continue;
            }
            let old = before.as_deref().map(RawCells::decode).transpose()?;
            let new = after.as_deref().map(RawCells::decode).transpose()?;
            let earlier = entries.added.len();
            entries.push(table, &key, old.as_ref(), new.as_ref());
            for entry in &entries.added[earlier..] {
                let index = table.index(key::index_of(&entry.key)).expect("the entry is of this table");
                effects.spans.add(index, &entry.key)?;
            }
            let [old_bytes, new_bytes] =
                [&before, &after].map(|cells| cells.as_ref().map_or(0, Bytes::len) as u64);
            let replaced = old.iter().flat_map(|old| old.payloads_dropped_by(new.as_ref()));
            effects.history_bytes += key.len() as u64 + old_bytes + new_bytes + record::bytes_of(replaced);
            let [old_payloads, new_payloads] =
                [&old, &new].map(|cells| record::bytes_of(cells.iter().flat_map(RawCells::payloads)));
            let hash = |cells: &Option<Bytes>| cells.as_ref().map_or(0, |cells| record::hash(&key, cells));
            effects.summaries.entry(id).or_default().add(Summary {
                rows: i64::from(after.is_some()) - i64::from(before.is_some()),
                bytes: (new_bytes + new_payloads) as i64 - (old_bytes + old_payloads) as i64,
                hash: hash(&after).wrapping_sub(hash(&before)),
                ..Summary::default()
            });
            effects
                .keys
                .push((key.clone(), after.as_ref().map(|cells| record::join(self.state.revision, cells))));
            effects.changes.push(Change { key, before, after });
        }
        if !self.stay_unique(&entries, own_stage)? {
            return Ok(None);
        }
        effects.keys.extend(entries.removed.into_iter().map(|entry| (entry.key, None)));
        effects.keys.extend(entries.added.into_iter().map(|entry| (entry.key, Some(entry.value))));
        Ok(Some(effects))
    }

    fn stay_unique(&self, entries: &IndexChanges, own_stage: Option<u64>) -> io::Result<bool> {
        let freed: BTreeSet<_> =
            entries.removed.iter().filter(|it| it.is_unique()).map(|it| &it.key).collect();
        let mut claimed = BTreeSet::new();
        for key in entries.added.iter().filter(|entry| entry.is_unique()).map(|entry| &entry.key) {
            let is_taken =
                !freed.contains(key) && self.layers(key::table_of(key), own_stage).get(key)?.is_some();
            if is_taken || !claimed.insert(key) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Fails every other open stage that has written a key. Locks prevent this unless they were lost.
    /// It is what lets a stage commit without checking its rows again.
    pub(super) fn fail_stages_with(&mut self, key: &[u8], own_stage: Option<u64>) -> io::Result<()> {
        for (&id, stage) in &mut self.state.stages {
            if stage.status == StageStatus::Open
                && Some(id) != own_stage
                && stage.tables.contains_key(&key::table_of(key))
                && state::open_stage(&self.store, id).get(key)?.is_some()
            {
                stage.status = StageStatus::Failed;
            }
        }
        Ok(())
    }

    /// Sets a key of the rows space, and takes it out of committed stages, which would hide it.
    pub(super) fn set_committed(&mut self, key: Bytes, value: Option<Bytes>) {
        for (&id, stage) in &self.state.stages {
            if matches!(stage.status, StageStatus::Committed { .. })
                && stage.tables.contains_key(&key::table_of(&key))
            {
                self.store.batch.set(Space::Staged, key::staged(id, &key), None);
            }
        }
        self.store.batch.set(Space::Rows, key, value);
    }

    /// Makes the stored spans hold for new entries. A stage's count at once, as spans may be wider than need be.
    pub(super) fn widen_spans(&mut self, new: NewSpans) -> io::Result<()> {
        for (key, spans) in new.by_key {
            let stored: Option<Spans> = state::load(&self.store, Space::Rows, &key)?;
            let mut wider = stored.clone().unwrap_or_default();
            wider.include(spans);
            if stored.as_ref() != Some(&wider) {
                self.put(Space::Rows, key, codec::encode(&wider));
            }
        }
        Ok(())
    }

    pub(super) fn add_to_summary(&mut self, table: TableId, change: Summary) -> io::Result<()> {
        let mut summary = Summary::load(&self.store, table)?;
        summary.add(change);
        summary.changed_at = self.state.revision;
        self.put(Space::Meta, key::summary(table), codec::encode(&summary));
        Ok(())
    }
}
