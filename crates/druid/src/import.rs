//! Loads a copy of Druid's database in one transaction.
//!
//! Before the commit, every row is read back and its table's count and checksum are compared with the
//! source's. Nothing is added to the audit table, so that it too comes out as the source has it.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use dolmen_model::Segment;
use dolmen_model::layout::{self, SEGMENTS, TableLayout};
use dolmen_proto::{ImportEnd, ImportOptions, ImportRow, ImportTable, ImportTotal, ImportedTable};
use dolmen_store::{Query, Reader, Table, Transaction, Type, Value, Values};

use crate::segments::{LAST_UPDATED, check_columns};
use crate::source::{describe, find, first_difference, named, value_of};
use crate::tables::has_rows;
use crate::{Error, Result, input, tables, values};

/// How an import's commit says that it arrived.
pub const INTERFACE: &str = "import";

/// An import in progress.
pub struct Import {
    options: ImportOptions,
    targets: BTreeMap<&'static str, Target>,
    /// The table that rows now belong to, and the file that they come from.
    current: Option<(&'static str, String)>,
    hasher: RandomState,
}

/// One table that is being loaded.
struct Target {
    layout: &'static TableLayout,
    table: Arc<Table>,
    /// Each list of columns that rows have come with, the current one last.
    column_lists: Vec<Vec<String>>,
    /// For the hash of each primary key that the source has, the list that its row came with.
    seen: HashMap<u64, u32>,
    highest_id: i64,
    report: ImportedTable,
}

impl Import {
    /// Starts an import, by locking those of Druid's tables that exist. This alone can meet a deadlock
    /// with other writers, and it can be tried again with a new transaction.
    pub async fn begin(transaction: &mut Transaction, options: ImportOptions) -> Result<Import> {
        // Most operations write their audit row last.
        let (audit, others): (Vec<_>, Vec<_>) =
            layout::TABLES.into_iter().partition(|it| **it == layout::AUDIT);
        for layout in others.into_iter().chain(audit) {
            if let Some(table) = transaction.table(tables::SCHEMA, &tables::name(transaction, layout)) {
                transaction.lock_table(&table).await?;
            }
        }
        Ok(Import { options, targets: BTreeMap::new(), current: None, hasher: RandomState::new() })
    }

    /// Prepares for the rows of a table, which is locked until the import ends.
    pub async fn begin_table(&mut self, transaction: &mut Transaction, source: ImportTable) -> Result<()> {
        let layout = tables::layout_with_suffix(&source.suffix)?;
        let name = input::required("the table's name", &source.name)?;
        let known = self.targets.get(layout.suffix).map(|target| target.table.name.clone());
        let known = known.unwrap_or_else(|| tables::name(transaction, layout));
        if known != name && has_rows(transaction, &known).await? {
            let suffix = layout.suffix;
            return Err(Error::Refused(format!(
                "the source has Druid's {suffix} in {name}, but this cluster has them in {known}"
            )));
        }
        let mut table = tables::open_named(transaction, layout, name).await?;
        transaction.lock_table(&table).await?;
        for column in &source.columns {
            if !table.has_column(&column.name) {
                table = tables::add_column(transaction, &table, &column.name, column.r#type.parse::<Type>()?)
                    .await?;
            }
        }
        let target = self.targets.entry(layout.suffix).or_insert_with(|| Target {
            layout,
            table: table.clone(),
            column_lists: Vec::new(),
            seen: HashMap::new(),
            highest_id: 0,
            report: ImportedTable { table: name.into(), ..Default::default() },
        });
        target.table = table;
        target.column_lists.push(source.columns.into_iter().map(|column| column.name).collect());
        self.current = Some((layout.suffix, source.file));
        Ok(())
    }

    /// Loads a row of the current table.
    pub async fn add_row(&mut self, transaction: &mut Transaction, row: ImportRow) -> Result<()> {
        let current =
            self.current.as_ref().and_then(|(suffix, file)| Some((self.targets.get_mut(suffix)?, file)));
        let (target, file) = current.ok_or_else(|| Error::Invalid("rows came before their table".into()))?;
        let line = row.line;
        let added = target.add(transaction, row, self.options, &self.hasher).await;
        added.map_err(|error| error.at(format_args!("{file}:{line}")))
    }

    /// Compares what was loaded with the source's totals, moves serials on and opens Druid's tables.
    /// The caller then commits.
    pub async fn finish(self, transaction: &mut Transaction, end: ImportEnd) -> Result<Vec<ImportedTable>> {
        if self.targets.is_empty() {
            return Err(Error::Invalid("the source has none of Druid's tables".into()));
        }
        self.set_names(transaction).await?;
        let reader = transaction.reader().await?;
        let has_segments = self.targets.get(layout::SEGMENTS.suffix).is_some_and(|it| !it.seen.is_empty());
        if tables::awaits_import(&reader) && !has_segments && !self.options.allow_no_segments {
            return Err(Error::Refused(
                "the source has no segments, so Druid would unload all that it serves; if that is right, pass --allow-no-segments".into(),
            ));
        }
        let mut reports = Vec::new();
        for (suffix, target) in self.targets {
            let expected =
                end.totals.iter().find(|total| total.suffix == suffix).cloned().unwrap_or_default();
            let found = target.read_back(&reader, &self.hasher)?;
            if (found.rows, found.checksum) != (expected.rows, expected.checksum) {
                return Err(Error::Refused(format!(
                    "{} reads back as {} rows with checksum {:016x}, but the source has {} with {:016x}",
                    target.table.name, found.rows, found.checksum, expected.rows, expected.checksum
                )));
            }
            for column in target.table.columns.iter().filter(|column| column.serial) {
                transaction
                    .advance_serial(&target.table, &column.name, target.highest_id.max(expected.last_serial))
                    .await?;
            }
            reports.push(ImportedTable {
                rows: found.rows,
                checksum: format!("{:016x}", found.checksum),
                ..target.report
            });
        }
        tables::set_awaits_import(transaction, false).await?;
        Ok(reports)
    }

    /// Points the name map at the source's tables. Those that it lacks get the base that the rest share.
    async fn set_names(&self, transaction: &mut Transaction) -> Result<()> {
        let base = self.targets.iter().find_map(|(suffix, target)| target.table.name.strip_suffix(suffix));
        for layout in layout::TABLES {
            let known = tables::name(transaction, layout);
            let name = match (self.targets.get(layout.suffix), base) {
                (Some(target), _) => target.table.name.clone(),
                (None, Some(base)) if !has_rows(transaction, &known).await? => [base, layout.suffix].concat(),
                (None, _) => known,
            };
            tables::set_name(transaction, layout, &name).await?;
        }
        Ok(())
    }
}

impl Target {
    async fn add(
        &mut self,
        transaction: &mut Transaction,
        row: ImportRow,
        options: ImportOptions,
        hasher: &RandomState,
    ) -> Result<()> {
        let list = self.column_lists.len() - 1;
        let columns = &self.column_lists[list];
        let mut values = named(columns, row)?;
        let is_segment = self.layout.suffix == SEGMENTS.suffix;
        if is_segment && !options.keep_bad_segments {
            check_segment(&values).map_err(|cause| {
                Error::Invalid(format!("{cause}; pass --keep-bad-segments to load it as it is"))
            })?;
        }
        let stored = find(&transaction.reader().await?, self.layout, &self.table, &values)?;
        if let Some(row) =
            stored.as_ref().filter(|row| self.seen.contains_key(&hasher.hash_one(row.primary_key())))
        {
            return Err(Error::Invalid(format!("the source has {} twice", describe(row))));
        }
        let difference = stored.as_ref().map(|row| first_difference(row, &values)).transpose()?.flatten();
        if is_segment && value_of(&values, LAST_UPDATED).is_none() {
            // An older time would let Druid kill unused segments at once.
            values.push((LAST_UPDATED, input::now(transaction).to_string().into()));
        }
        let primary_key = match (stored, difference) {
            (None, _) => {
                self.report.inserted += 1;
                transaction.insert(&self.table, values).await?
            }
            (Some(row), None) => {
                self.report.unchanged += 1;
                row.primary_key()
            }
            (Some(row), Some(_)) if options.overwrite => {
                self.report.overwritten += 1;
                transaction.update(&row, values).await?;
                row.primary_key()
            }
            (Some(row), Some(column)) => {
                let what = describe(&row);
                return Err(Error::Refused(format!(
                    "the cluster already has {what}, with another {column}; pass --overwrite to replace it"
                )));
            }
        };
        if let [Value::Integer(id)] = primary_key[..] {
            self.highest_id = self.highest_id.max(id);
        }
        self.seen.insert(hasher.hash_one(primary_key), list as u32);
        Ok(())
    }

    fn read_back(&self, reader: &Reader, hasher: &RandomState) -> Result<ImportTotal> {
        let mut total = ImportTotal::default();
        for row in reader.scan(&Query::new(&self.table))? {
            let row = row?;
            if let Some(&list) = self.seen.get(&hasher.hash_one(row.primary_key())) {
                let columns = self.column_lists[list as usize].iter();
                total.add(
                    &columns
                        .map(|column| row.value(column).map(values::to_message))
                        .collect::<Result<Vec<_>, _>>()?,
                );
            }
        }
        Ok(total)
    }
}

/// Checks that a segment's payload can be read, and is that of the segment which its columns describe.
fn check_segment(values: &Values<'_>) -> Result<(), String> {
    let Some(Value::Bytes(payload)) = value_of(values, "payload") else {
        return Err("the segment has no payload".into());
    };
    let segment = Segment::parse(payload).map_err(|error| error.to_string())?;
    let text = |column: &str| match value_of(values, column) {
        Some(Value::Text(text)) => Some(text.as_str()),
        _ => None,
    };
    check_columns(&segment, text)
}
