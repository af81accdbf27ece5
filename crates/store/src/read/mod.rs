//! Reading: one snapshot, with a transaction's own writes laid over it.

pub mod changes;
mod cursor;
mod entries;
mod plan;
mod query;
mod row;
mod sweep;
mod tally;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use bytes::Bytes;

pub use self::cursor::Cursor;
pub use self::plan::Access;
pub use self::query::Query;
pub(crate) use self::query::check_operand;
pub use self::row::{Field, Row, StoredPayload};
pub use self::sweep::{Lent, Sweep, SweptRow, Visit};
use crate::catalog::Catalog;
use crate::engine::Points;
use crate::layers::{Layer, Layers};
use crate::record::{self, Cells};
use crate::schema::{IndexId, PRIMARY, TableId};
use crate::state::{self, State, Summary};
use crate::{Error, Result, Snapshot, Table, Value, key};

/// The committed state after one log entry.
pub(crate) struct View {
    pub snapshot: Arc<dyn Snapshot>,
    pub state: State,
    pub catalog: Arc<Catalog>,
}

impl View {
    pub fn load(snapshot: Arc<dyn Snapshot>) -> io::Result<View> {
        let (state, catalog) = (State::load(snapshot.as_ref())?, Catalog::load(snapshot.as_ref())?);
        Ok(View { snapshot, state, catalog: Arc::new(catalog) })
    }

    pub fn layers(&self, table: TableId) -> Layers<'_> {
        self.state.layers(self.snapshot.as_ref(), table)
    }

    pub fn summary(&self, table: TableId) -> io::Result<Summary> {
        Summary::load(self.snapshot.as_ref(), table)
    }

    /// Returns the indexes of a table that hold every row.
    pub fn ready_indexes(&self, table: TableId) -> BTreeSet<IndexId> {
        let indexes = self.catalog.tables.get(&table).into_iter().flat_map(|table| &table.indexes);
        indexes
            .map(|index| index.id)
            .filter(|&index| !self.state.builds.contains_key(&(table, index)))
            .collect()
    }
}

/// What a transaction has written and not committed.
#[derive(Clone, Default)]
pub(crate) struct OwnWrites {
    /// Rows and index entries that are still in memory.
    pub keys: Points,
    /// Their payloads, by token.
    pub payloads: BTreeMap<u64, Bytes>,
    /// The stage that holds the rest, and a snapshot that has all of its pieces.
    pub stage: Option<(u64, Arc<dyn Snapshot>)>,
    /// Definitions that it has created or changed.
    pub tables: BTreeMap<TableId, Arc<Table>>,
    /// For each table that it has written, the indexes that hold its writes and all other rows.
    pub indexes: BTreeMap<TableId, BTreeSet<IndexId>>,
}

/// Reads tables as they were at one revision. It is cheap to clone, and never sees a later change.
#[derive(Clone)]
pub struct Reader {
    pub(crate) view: Arc<View>,
    pub(crate) own: Option<Arc<OwnWrites>>,
}

impl Reader {
    pub(crate) fn new(view: Arc<View>) -> Reader {
        Reader { view, own: None }
    }

    /// Returns the revision that is read. Revisions grow with every commit, but not by one.
    pub fn revision(&self) -> u64 {
        self.view.state.revision
    }

    /// Returns the time of the last commit, in milliseconds since 1970.
    pub fn time_ms(&self) -> i64 {
        self.view.state.time_ms
    }

    /// Returns a table.
    pub fn table(&self, schema: &str, name: &str) -> Option<Arc<Table>> {
        let mut own = self.own.iter().flat_map(|own| own.tables.values());
        let own = own.find(|table| !table.dropped && table.schema == schema && table.name == name);
        // The table that has this name for others may have been renamed by this transaction.
        let committed =
            || self.definition(self.catalog().named(schema, name)?.id).filter(|table| table.name == name);
        own.cloned().or_else(committed)
    }

    /// Returns every table but the store's own, ordered by schema and name.
    pub fn tables(&self) -> Vec<Arc<Table>> {
        let own = self.own.iter().flat_map(|own| own.tables.keys());
        let ids: BTreeSet<_> = self.catalog().all_named().map(|table| &table.id).chain(own).collect();
        let mut tables: Vec<_> = ids.into_iter().filter_map(|&id| self.definition(id)).collect();
        tables.retain(|table| table.schema != crate::SYSTEM_SCHEMA);
        tables.sort_by(|a, b| (&a.schema, &a.name).cmp(&(&b.schema, &b.name)));
        tables
    }

    /// Returns a committed setting.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.catalog().settings.get(name).map(String::as_str)
    }

    /// Returns the row with a primary key.
    pub fn get(&self, table: &Table, primary_key: &[Value]) -> Result<Option<Row>> {
        let table = self.current(table)?;
        self.row_at(&table, row_key(&table, primary_key)?)
    }

    /// Starts a query. Rows are read as the cursor is advanced.
    pub fn scan(&self, query: &Query) -> Result<Cursor> {
        self.scan_any(std::slice::from_ref(query))
    }

    /// Returns, once each, the rows that meet any of one or more queries of a table. Their order is
    /// that which the first asks for.
    pub fn scan_any(&self, queries: &[Query]) -> Result<Cursor> {
        let table = self.current(&queries[0].table)?;
        let plan = self.plan(queries, &table)?;
        Cursor::open(self.clone(), table, plan)
    }

    fn plan(&self, queries: &[Query], table: &Table) -> Result<plan::Plan> {
        // A transaction's own entries are not among the stored spans.
        let has_written = self.own.as_ref().is_some_and(|own| own.indexes.contains_key(&table.id));
        let spans = (!has_written).then_some(self.view.snapshot.as_ref());
        plan::choose(queries, table, &self.usable_indexes(table.id), spans)
    }

    /// Says how [`Reader::scan_any`] would find the rows.
    pub fn access(&self, queries: &[Query]) -> Result<Access> {
        let table = self.current(&queries[0].table)?;
        Ok(plan::choose(queries, &table, &self.usable_indexes(table.id), None)?.access(&table))
    }

    /// Returns whether this is a transaction's reader, and that transaction has changed a definition.
    pub fn has_own_definitions(&self) -> bool {
        self.own.as_ref().is_some_and(|own| !own.tables.is_empty())
    }

    /// Returns how many committed rows a table has.
    pub fn row_count(&self, table: &Table) -> Result<u64> {
        Ok(self.view.summary(table.id)?.rows as u64)
    }

    /// Returns the bytes of a table's rows with their payloads or, given its name, of one of its indexes.
    /// They are counted before compression, by reading every key.
    pub fn size(&self, table: &Table, index: Option<&str>) -> Result<u64> {
        let id = match index.map(|name| table.indexes.iter().find(|index| index.name == name)) {
            None => PRIMARY,
            Some(Some(index)) => index.id,
            // Rows are stored by their primary key, which takes no room of its own.
            Some(None) => return Ok(0),
        };
        let mut bytes = 0;
        self.layers(table.id).for_each(&key::whole_index(table.id, id), |key, value| {
            bytes += (key.len() + value.len()) as u64;
            if id == PRIMARY {
                let cells = Cells::decode(&record::split(&value)?.1)?;
                bytes += record::bytes_of(cells.payloads());
            }
            Ok(())
        })?;
        Ok(bytes)
    }

    /// Returns the last revision that changed a table's rows, or 0.
    pub fn changed_at(&self, table: &Table) -> Result<u64> {
        Ok(self.view.summary(table.id)?.changed_at)
    }

    /// Returns the last revision that changed a definition, a setting or a user.
    pub fn catalog_changed_at(&self) -> u64 {
        self.view.state.catalog_changed_at
    }

    /// Returns a hash of every committed row. Replicas at one revision have the same.
    pub fn state_hash(&self) -> Result<u128> {
        Ok(state::hash(self.view.snapshot.as_ref(), self.catalog())?)
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        &self.view.catalog
    }

    pub(crate) fn definition(&self, id: TableId) -> Option<Arc<Table>> {
        let own = self.own.as_ref().and_then(|own| own.tables.get(&id));
        own.or(self.catalog().tables.get(&id)).filter(|table| !table.dropped).cloned()
    }

    /// Returns a table's definition as it is at this revision.
    pub(crate) fn current(&self, table: &Table) -> Result<Arc<Table>> {
        self.definition(table.id).ok_or_else(|| Error::NoSuchTable(table.name.clone()))
    }

    /// Returns the indexes that a query may use.
    pub(crate) fn usable_indexes(&self, table: TableId) -> BTreeSet<IndexId> {
        let own = self.own.as_ref().and_then(|own| own.indexes.get(&table));
        match own {
            Some(own) if !self.catalog().tables.contains_key(&table) => own.clone(),
            Some(own) => &self.view.ready_indexes(table) & own,
            None => self.view.ready_indexes(table),
        }
    }

    pub(crate) fn layers(&self, table: TableId) -> Layers<'_> {
        let mut layers = self.view.layers(table);
        if let Some(own) = self.own.as_ref().filter(|own| own.indexes.contains_key(&table)) {
            let stage = own.stage.as_ref().map(|(id, snapshot)| state::open_stage(snapshot.as_ref(), *id));
            layers.0.splice(..0, [Layer::Memory(&own.keys)].into_iter().chain(stage));
        }
        layers
    }

    pub(crate) fn row_at(&self, table: &Arc<Table>, key: Bytes) -> Result<Option<Row>> {
        let stored = self.layers(table.id).get(&key)?;
        stored.map(|stored| self.decode(table, key, &stored, None)).transpose()
    }

    fn decode(&self, table: &Arc<Table>, key: Bytes, stored: &[u8], wanted: Option<&[bool]>) -> Result<Row> {
        let (version, cells) = record::split_borrowed(stored)?;
        let cells =
            wanted.map_or_else(|| Cells::decode(cells), |wanted| Cells::decode_only(cells, wanted))?;
        let mut row = Row::new(table.clone(), key, cells, self.view.snapshot.clone());
        row.version = version;
        if let Some(own) = self.own.as_ref().filter(|_| version == record::UNCOMMITTED) {
            let in_memory = |token| Some((token, own.payloads.get(&token)?.clone()));
            row.in_memory = row.cells.payloads().filter_map(|payload| in_memory(payload.token)).collect();
            row.staged = own.stage.as_ref().map(|(_, snapshot)| snapshot.clone());
        }
        Ok(row)
    }
}

/// Returns the key of the row with a primary key that a caller has given.
pub(crate) fn row_key(table: &Table, primary_key: &[Value]) -> Result<Bytes> {
    if primary_key.len() != table.primary_key.len() {
        let columns = table.primary_key.len();
        return Err(Error::Invalid(format!("the primary key of {} has {columns} columns", table.name)));
    }
    primary_key.iter().try_for_each(check_operand)?;
    Ok(key::row(table.id, primary_key))
}
