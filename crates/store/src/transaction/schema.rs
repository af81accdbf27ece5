//! Schema changes. Each is a write to the table of tables, and commits or rolls back with the rest.

use std::sync::Arc;

use dolmen_raft::blocking;

use super::{TableUse, Transaction};
use crate::schema::{self, TableId};
use crate::system::{FIRST_TABLE_ID, SYSTEM_SCHEMA, TABLES};
use crate::{Column, Error, Query, Result, Row, Table, TableSpec, Value};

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
        self.node.check_room()?;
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
        let mut definition = self.seize(table).await?;
        definition.push_index(name, columns, true)?;
        self.rewrite(definition, |row| Ok::<_, Error>(row.values()?.into_iter().map(Some).collect())).await
    }

    /// Waits for a table's writers, keeps others out, and returns its definition as they left it.
    pub async fn seize(&mut self, table: &Table) -> Result<Table> {
        self.lock_table(table).await?;
        self.lock_definition(table).await
    }

    /// Gives a table that has been seized any new definition, and a converted copy of each of its rows.
    /// An error ends the transaction.
    pub async fn rewrite<E: From<Error>>(
        &mut self,
        definition: Table,
        mut convert: impl FnMut(Row) -> Result<Vec<Option<Value>>, E>,
    ) -> Result<Arc<Table>, E> {
        let old = self.latest().current(&definition)?;
        let rows = self.latest().scan(&Query::new(&old))?;
        let copying = async {
            let copy = self.replace(&old, definition).await?;
            for row in rows {
                self.insert_row(&copy, convert(row?)?).await?;
            }
            Ok(copy)
        };
        let copied = blocking::run_async(copying).await;
        if copied.is_err() {
            self.failure = Some(Error::Conflict);
        }
        copied
    }

    /// Changes names, defaults and the like. What stored rows and index entries mean must stay the same.
    pub async fn redefine(&mut self, table: &Table, change: impl FnOnce(&mut Table)) -> Result<Arc<Table>> {
        let mut table = self.lock_definition(table).await?;
        change(&mut table);
        self.save(table).await
    }

    /// Gives a table that this transaction has just created, and not written, any other definition.
    pub async fn redefine_new(&mut self, definition: Table) -> Result<Arc<Table>> {
        assert!(!self.view.catalog.tables.contains_key(&definition.id), "the table is new");
        self.add_table(definition).await
    }

    /// Gives a table that has just been truncated new counters, which start from 1.
    pub async fn renew_sequences(&mut self, table: &Table) -> Result<Arc<Table>> {
        self.redefine(table, |table| {
            for (position, column) in table.columns.iter_mut().enumerate() {
                column
                    .sequence
                    .iter_mut()
                    .for_each(|sequence| sequence.counter = schema::counter(table.id, position));
            }
        })
        .await
    }

    /// Drops an index, after waiting for the table's writers.
    pub async fn drop_index(&mut self, table: &Table, name: &str) -> Result<Arc<Table>> {
        let mut table = self.seize(table).await?;
        let position = table.indexes.iter().position(|index| index.name == name);
        table.indexes.remove(position.ok_or_else(|| Error::Invalid(format!("index {name} does not exist")))?);
        self.save(table).await
    }

    /// Drops a table, after waiting for its writers. Its rows stay on disk for as long as history lasts.
    pub async fn drop_table(&mut self, table: &Table) -> Result<()> {
        let table = self.seize(table).await?;
        self.save(Table { dropped: true, ..table }).await.map(drop)
    }

    /// Empties a table, by dropping it and creating another. Its serials go on counting.
    pub async fn truncate(&mut self, table: &Table) -> Result<Arc<Table>> {
        let definition = self.seize(table).await?;
        let replaced = self.replace(table, definition).await;
        self.fail_on(replaced)
    }

    /// Creates a dropped table again, without its rows.
    pub async fn recreate(&mut self, dropped: &Table) -> Result<Arc<Table>> {
        let id = self.new_table_id().await?;
        self.add_table(Table { id, dropped: false, ..dropped.clone() }).await
    }

    async fn replace(&mut self, old: &Table, definition: Table) -> Result<Arc<Table>> {
        let id = self.new_table_id().await?;
        self.drop_table(old).await?;
        let mut table = Table { id, ..definition };
        table.add_sequences();
        self.add_table(table).await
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
        self.share_table(table).await?;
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
