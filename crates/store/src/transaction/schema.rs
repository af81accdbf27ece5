//! Schema changes. Each is a write to the table of tables, and commits or rolls back with the rest.

use std::sync::Arc;

use super::{TableUse, Transaction};
use crate::schema::TableId;
use crate::system::{FIRST_TABLE_ID, SYSTEM_SCHEMA, TABLES};
use crate::{Column, Error, Query, Result, Table, TableSpec, Value};

/// The counter that table ids come from.
const TABLE_IDS: i64 = 0;

impl Transaction {
    /// Creates a table.
    pub async fn create_table(&mut self, spec: TableSpec) -> Result<Arc<Table>> {
        if spec.names().0 == SYSTEM_SCHEMA {
            return Err(Error::Invalid(format!("the schema {SYSTEM_SCHEMA} is reserved")));
        }
        let table = spec.build(self.new_table_id().await?)?;
        self.add_table(table).await
    }

    /// Returns a table, which is created unless it exists or another transaction is creating it.
    pub async fn table_or_create(&mut self, spec: TableSpec) -> Result<Arc<Table>> {
        let (schema, name) = (spec.names().0.to_owned(), spec.names().1.to_owned());
        if let Some(table) = self.table(&schema, &name) {
            return Ok(table);
        }
        match self.create_table(spec).await {
            Err(Error::AlreadyExists(what)) => self.table(&schema, &name).ok_or(Error::AlreadyExists(what)),
            created => created,
        }
    }

    /// Adds a column. No row is rewritten and no writer waits, so it must be nullable or have a default.
    pub async fn add_column(&mut self, table: &Table, column: Column) -> Result<Arc<Table>> {
        if column.serial || (!column.nullable && column.default == Value::Null) {
            return Err(Error::Invalid(format!(
                "new column {} must be nullable or have a default",
                column.name
            )));
        }
        let mut table = self.lock_definition(table).await?;
        table.push_column(column)?;
        self.save(table).await
    }

    /// Adds an index without stopping writers. It is filled after the commit, and used once it is full.
    pub async fn create_index(&mut self, table: &Table, name: &str, columns: &[&str]) -> Result<Arc<Table>> {
        let mut table = self.lock_definition(table).await?;
        let build = (table.id, table.push_index(name, columns, false)?);
        let table = self.save(table).await?;
        self.builds.push(build);
        Ok(table)
    }

    /// Adds a unique index. It waits for writers and copies the table, which finds any duplicate now
    /// and not at the commit. Such a duplicate ends the transaction.
    pub async fn create_unique_index(
        &mut self,
        table: &Table,
        name: &str,
        columns: &[&str],
    ) -> Result<Arc<Table>> {
        self.lock_table(table).await?;
        let mut definition = self.lock_definition(table).await?;
        let rows = self.latest().scan(&Query::new(&Arc::new(definition.clone())))?;
        definition.push_index(name, columns, true)?;
        let copying = async {
            let copy = self.replace(table, definition).await?;
            for row in rows {
                let names = copy.columns.iter().map(|column| column.name.as_str());
                self.insert(&copy, names.zip(row?.values()?).collect()).await?;
            }
            Ok(copy)
        };
        let copied = copying.await;
        self.fail_on(copied)
    }

    /// Drops an index, after waiting for the table's writers.
    pub async fn drop_index(&mut self, table: &Table, name: &str) -> Result<Arc<Table>> {
        self.lock_table(table).await?;
        let mut table = self.lock_definition(table).await?;
        let position = table.indexes.iter().position(|index| index.name == name);
        table.indexes.remove(position.ok_or_else(|| Error::Invalid(format!("index {name} does not exist")))?);
        self.save(table).await
    }

    /// Drops a table, after waiting for its writers. Its rows stay on disk for as long as history lasts.
    pub async fn drop_table(&mut self, table: &Table) -> Result<()> {
        self.lock_table(table).await?;
        let table = self.lock_definition(table).await?;
        self.save(Table { dropped: true, ..table }).await.map(drop)
    }

    /// Empties a table, by dropping it and creating another. Its serials go on counting.
    pub async fn truncate(&mut self, table: &Table) -> Result<Arc<Table>> {
        self.lock_table(table).await?;
        let definition = self.lock_definition(table).await?;
        let replaced = self.replace(table, definition).await;
        self.fail_on(replaced)
    }

    async fn replace(&mut self, old: &Table, definition: Table) -> Result<Arc<Table>> {
        let id = self.new_table_id().await?;
        self.drop_table(old).await?;
        self.add_table(Table { id, ..definition }).await
    }

    async fn new_table_id(&mut self) -> Result<TableId> {
        self.stop_speculating().await?;
        let id = TableId::try_from(self.take_serial(TABLE_IDS, FIRST_TABLE_ID.into(), 1).await?);
        id.ok().filter(|&id| id < TableId::MAX).ok_or_else(|| Error::Invalid("table ids have run out".into()))
    }

    async fn add_table(&mut self, table: Table) -> Result<Arc<Table>> {
        let table = self.save(table).await?;
        // Nobody else can see the table, so its rows need no locks and its indexes miss nothing.
        self.tables.insert(table.id, TableUse { is_exclusive: true, ..TableUse::default() });
        Arc::make_mut(&mut self.own)
            .indexes
            .insert(table.id, table.indexes.iter().map(|index| index.id).collect());
        Ok(table)
    }

    /// Waits for other changes to a definition, and returns it as they left it.
    async fn lock_definition(&mut self, table: &Table) -> Result<Table> {
        self.stop_speculating().await?;
        // The table's lock comes first, as it does for those who drop it.
        self.lock_keys(table, &[] as &[&[u8]]).await?;
        self.get_for_update(&TABLES, &[i64::from(table.id).into()]).await?;
        Ok(Table::clone(&*self.latest().current(table)?))
    }

    async fn save(&mut self, table: Table) -> Result<Arc<Table>> {
        let row = vec![
            ("id", i64::from(table.id).into()),
            ("schema", table.schema.as_str().into()),
            ("name", (!table.dropped).then_some(table.name.as_str()).into()),
            ("definition", serde_json::to_string(&table).map_err(std::io::Error::from)?.into()),
        ];
        self.upsert(&TABLES, row).await.map_err(|error| match error {
            Error::DuplicateKey { .. } => Error::AlreadyExists(format!("table {}", table.name)),
            other => other,
        })?;
        let table = Arc::new(table);
        Arc::make_mut(&mut self.own).tables.insert(table.id, table.clone());
        Ok(table)
    }
}
