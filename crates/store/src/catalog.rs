//! Definitions, settings and users, which every request needs and so are kept in memory.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;

use crate::layers::{Layer, Layers};
use crate::record::{self, Cells};
use crate::schema::{PRIMARY, TableId};
use crate::system::{self, FEATURE_LEVEL, FEATURE_LEVEL_SETTING, SETTINGS, TABLES, USERS};
use crate::{Role, Snapshot, Space, Table, User, key};

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    /// Every table, dropped ones included.
    pub tables: BTreeMap<TableId, Arc<Table>>,
    /// The tables that are not dropped, by schema and then name.
    names: BTreeMap<String, BTreeMap<Arc<str>, Arc<Table>>>,
    pub settings: BTreeMap<String, String>,
    pub users_by_token: BTreeMap<String, User>,
}

impl Catalog {
    /// Reads the catalog. It fails if the cluster uses features that this release lacks.
    pub fn load(snapshot: &dyn Snapshot) -> io::Result<Catalog> {
        let mut catalog = Catalog::default();
        catalog.tables.extend(system::all().map(|table| (table.id, table.clone())));
        for cells in rows(snapshot, &TABLES)? {
            catalog.insert(Arc::new(system::definition(&cells)?));
        }
        catalog.with_settings_and_users(snapshot)
    }

    /// Returns the catalog after a commit that wrote some definitions, and removed others for good. Dropped
    /// tables stay for as long as history does, so there can be too many to read again each time.
    pub fn changed(
        &self,
        snapshot: &dyn Snapshot,
        definitions: &[(TableId, Option<Arc<Table>>)],
    ) -> io::Result<Catalog> {
        let mut catalog = self.clone();
        for (id, _) in definitions {
            if let Some(old) = catalog.tables.remove(id).filter(|old| !old.dropped) {
                catalog.names.get_mut(&old.schema).and_then(|names| names.remove(old.name.as_str()));
            }
        }
        definitions.iter().filter_map(|(_, table)| table.clone()).for_each(|table| catalog.insert(table));
        catalog.with_settings_and_users(snapshot)
    }

    fn insert(&mut self, table: Arc<Table>) {
        self.tables.insert(table.id, table.clone());
        if !table.dropped {
            self.names.entry(table.schema.clone()).or_default().insert(table.name.as_str().into(), table);
        }
    }

    fn with_settings_and_users(self, snapshot: &dyn Snapshot) -> io::Result<Catalog> {
        let mut catalog = Catalog { settings: BTreeMap::new(), users_by_token: BTreeMap::new(), ..self };
        for cells in rows(snapshot, &SETTINGS)? {
            let cells = Cells::decode(&cells)?;
            let text = |column| system::text(&SETTINGS, &cells, column).map(str::to_owned);
            catalog.settings.insert(text("name")?, text("value")?);
        }
        for cells in rows(snapshot, &USERS)? {
            let cells = Cells::decode(&cells)?;
            let text = |column| system::text(&USERS, &cells, column).map(str::to_owned);
            // A role that only a later release knows grants nothing here.
            if let Some(role) = Role::named(&text("role")?) {
                catalog.users_by_token.insert(
                    text("token_sha256")?,
                    User {
                        name: text("name")?,
                        role,
                        scram_verifier: text("scram_verifier")?,
                        token_hash: text("token_sha256")?,
                    },
                );
            }
        }
        match catalog.settings.get(FEATURE_LEVEL_SETTING) {
            Some(level) if !level.parse().is_ok_and(|level: u32| level <= FEATURE_LEVEL) => {
                Err(io::Error::other(format!(
                    "the cluster is at feature level {level}, and this release at {FEATURE_LEVEL}; upgrade Dolmen"
                )))
            }
            _ => Ok(catalog),
        }
    }

    pub fn named(&self, schema: &str, name: &str) -> Option<&Arc<Table>> {
        self.names.get(schema)?.get(name)
    }

    /// Returns the tables that are not dropped, other than the store's own.
    pub fn all_named(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.names.values().flat_map(BTreeMap::values)
    }

    pub fn live(&self, id: TableId) -> Option<&Arc<Table>> {
        self.tables.get(&id).filter(|table| !table.dropped)
    }

    /// Returns whether a key of the rows space belongs to a table and an index that exist.
    pub fn covers(&self, key: &[u8]) -> bool {
        let index = key::index_of(key);
        self.tables
            .get(&key::table_of(key))
            .is_some_and(|table| index == PRIMARY || table.index(index).is_some())
    }
}

/// Returns the encoded cells of every row. These tables are never staged, so there is one layer.
fn rows(snapshot: &dyn Snapshot, table: &Table) -> io::Result<Vec<Bytes>> {
    let mut rows = Vec::new();
    Layers(vec![Layer::Stored(snapshot, Space::Rows)]).for_each(
        &key::whole_index(table.id, PRIMARY),
        |_, stored| {
            rows.push(record::split(&stored)?.1);
            Ok(())
        },
    )?;
    Ok(rows)
}
