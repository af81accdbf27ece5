//! The store's own tables. They are written by transactions like any other, so they have versions,
//! locks and history.

use std::io;
use std::sync::{Arc, LazyLock};

use crate::error::damaged;
use crate::record::Cells;
use crate::schema::TableId;
use crate::{Column, Table, TableSpec, Type, Value};

/// The namespace of the store's own tables.
pub const SYSTEM_SCHEMA: &str = "system";

/// What this release understands. The cluster's level is a setting, and a release that adds a kind of
/// log entry may use it only once that setting has been raised, which waits for every node.
pub const FEATURE_LEVEL: u32 = 1;

pub(crate) const FEATURE_LEVEL_SETTING: &str = "feature_level";

/// The id of the cluster that was last founded on this state.
pub(crate) const CLUSTER_SETTING: &str = "cluster_id";

/// The cluster that the state was restored from.
pub(crate) const RESTORED_SETTING: &str = "restored_from";

/// Ids below this are for the store's own tables.
pub(crate) const FIRST_TABLE_ID: TableId = 64;

fn built(id: TableId, spec: TableSpec) -> Arc<Table> {
    Arc::new(spec.build(id).expect("the store's own tables are well defined"))
}

/// Definitions, as JSON. A dropped table's name is NULL, which frees it.
pub(crate) static TABLES: LazyLock<Arc<Table>> = LazyLock::new(|| {
    let columns = vec![
        Column::new("id", Type::BigInt),
        Column::new("schema", Type::Varchar(255)),
        Column::new("name", Type::Varchar(255)).nullable(),
        Column::new("definition", Type::Text),
    ];
    built(
        1,
        TableSpec::new(SYSTEM_SCHEMA, "tables", columns, &["id"]).unique("tables_name", &["schema", "name"]),
    )
});

/// Small named values that every node keeps in memory.
pub(crate) static SETTINGS: LazyLock<Arc<Table>> = LazyLock::new(|| {
    let columns = vec![Column::new("name", Type::Varchar(255)), Column::new("value", Type::Text)];
    built(2, TableSpec::new(SYSTEM_SCHEMA, "settings", columns, &["name"]))
});

pub(crate) static USERS: LazyLock<Arc<Table>> = LazyLock::new(|| {
    let columns = vec![
        Column::new("name", Type::Varchar(255)),
        Column::new("role", Type::Text),
        Column::new("token_sha256", Type::Text),
        Column::new("scram_verifier", Type::Text),
    ];
    built(
        3,
        TableSpec::new(SYSTEM_SCHEMA, "users", columns, &["name"]).unique("users_token", &["token_sha256"]),
    )
});

/// For each counter, the first number that no leader has reserved, and whether one has been taken
/// since the counter was set.
pub(crate) static SERIALS: LazyLock<Arc<Table>> = LazyLock::new(|| {
    let columns = vec![
        Column::new("id", Type::BigInt),
        Column::new("unreserved", Type::BigInt),
        Column::new("is_called", Type::Boolean),
    ];
    built(4, TableSpec::new(SYSTEM_SCHEMA, "serials", columns, &["id"]))
});

pub(crate) fn all() -> [&'static Arc<Table>; 4] {
    [&TABLES, &SETTINGS, &USERS, &SERIALS]
}

/// Returns whether a table's rows are part of the catalog in memory.
pub(crate) fn is_catalog(table: TableId) -> bool {
    [TABLES.id, SETTINGS.id, USERS.id].contains(&table)
}

/// Returns a text column of one of these tables.
pub(crate) fn text<'a>(table: &'a Table, cells: &'a Cells, column: &str) -> io::Result<&'a str> {
    match table.position(column).map(|position| cells.inline(table, position)) {
        Ok(Value::Text(text)) => Ok(text),
        _ => Err(damaged(format!("{}.{column} is not text", table.name))),
    }
}

/// Returns the definition that a row of [`TABLES`] holds.
pub(crate) fn definition(cells: &[u8]) -> io::Result<Table> {
    Ok(serde_json::from_str(text(&TABLES, &Cells::decode(cells)?, "definition")?)?)
}
