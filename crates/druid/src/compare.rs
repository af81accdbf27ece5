//! Compares the rows of a copy of Druid's database with those that are stored.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use dolmen_model::layout::TableLayout;
use dolmen_proto::{CompareRowsResponse, ComparedTable, ImportRow, ImportTable};
use dolmen_store::{Query, Reader, Table};

use crate::source::{describe, find, first_difference, named, value_of};
use crate::{Error, Result, tables, values};

const DIFFERENCES_MAX: usize = 100;

/// A comparison in progress.
pub struct Comparison {
    reader: Reader,
    subjects: BTreeMap<&'static str, Subject>,
    /// The table that rows now belong to, and their columns.
    current: Option<(&'static TableLayout, ImportTable)>,
    differences: Vec<String>,
    hasher: RandomState,
}

struct Subject {
    table: Option<Arc<Table>>,
    /// The hash of each stored primary key that the source has.
    seen: HashSet<u64>,
    report: ComparedTable,
}

impl Comparison {
    /// Starts a comparison with one snapshot.
    pub fn new(reader: Reader) -> Comparison {
        let (subjects, current, differences, hasher) = Default::default();
        Comparison { reader, subjects, current, differences, hasher }
    }

    /// Prepares for the rows of a table.
    pub fn begin_table(&mut self, source: ImportTable) -> Result<()> {
        let layout = tables::layout_with_suffix(&source.suffix)?;
        self.subjects.entry(layout.suffix).or_insert_with(|| Subject {
            table: self.reader.table(tables::SCHEMA, &source.name),
            seen: HashSet::new(),
            report: ComparedTable { table: source.name.clone(), ..Default::default() },
        });
        self.current = Some((layout, source));
        Ok(())
    }

    /// Compares a row of the current table.
    pub fn add_row(&mut self, row: ImportRow) -> Result<()> {
        let (layout, source) =
            self.current.as_ref().ok_or_else(|| Error::Invalid("rows came before their table".into()))?;
        let subject = self.subjects.get_mut(layout.suffix).expect("its table has begun");
        let line = row.line;
        let values = named(source.columns.iter().map(|column| &column.name), row)?;
        let stored =
            subject.table.as_ref().map_or(Ok(None), |table| find(&self.reader, layout, table, &values))?;
        subject.seen.extend(stored.iter().map(|row| self.hasher.hash_one(row.primary_key())));
        let difference = match &stored {
            None => {
                subject.report.missing += 1;
                let key = layout.primary_key.iter().filter_map(|column| value_of(&values, column).cloned());
                format!(
                    "{}:{line}: the cluster lacks row {}",
                    source.file,
                    values::key_text(&Vec::from_iter(key))
                )
            }
            Some(row) => {
                let Some(column) = first_difference(row, &values)? else {
                    subject.report.same += 1;
                    return Ok(());
                };
                subject.report.different += 1;
                format!("{} has another {column}", describe(row))
            }
        };
        self.differences.extend((self.differences.len() < DIFFERENCES_MAX).then_some(difference));
        Ok(())
    }

    /// Looks for rows that the source lacks, and reports. If it is partial, only its own tables are looked at.
    pub fn finish(mut self, is_partial: bool) -> Result<CompareRowsResponse> {
        for table in self.reader.tables().into_iter().filter(|_| !is_partial) {
            let layout =
                tables::layout_of(&self.reader, &table).filter(|it| !self.subjects.contains_key(it.suffix));
            if let Some(layout) =
                layout.filter(|_| self.reader.row_count(&table).map_or(true, |rows| rows > 0))
            {
                self.begin_table(ImportTable {
                    suffix: layout.suffix.into(),
                    name: table.name.clone(),
                    ..Default::default()
                })?;
            }
        }
        for subject in self.subjects.values_mut() {
            let Some(table) = &subject.table else { continue };
            for row in self.reader.scan(&Query::new(table))? {
                let row = row?;
                if !subject.seen.contains(&self.hasher.hash_one(row.primary_key())) {
                    subject.report.extra += 1;
                    let has_room = self.differences.len() < DIFFERENCES_MAX;
                    self.differences.extend(has_room.then(|| format!("the source lacks {}", describe(&row))));
                }
            }
        }
        let tables = self.subjects.into_values().map(|subject| subject.report).collect();
        Ok(CompareRowsResponse { tables, differences: self.differences, revision: self.reader.revision() })
    }
}
