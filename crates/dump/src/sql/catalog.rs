//! What a dump has said so far about its tables and sequences.

use std::collections::{BTreeMap, VecDeque};

use dolmen_model::layout::{SEGMENTS, SqlType, TableLayout};
use pg_query::NodeEnum;
use pg_query::protobuf::{CreateStmt, RangeVar};

use super::tree;
use crate::error::Cause;
use crate::names::{self, Names, Qualified, Role};
use crate::{Item, Table, columns};

/// The most values that a row of segments may have without column names. Druid adds the later columns in
/// an order that differs between clusters.
const SEGMENT_COLUMNS_IN_FIXED_ORDER: usize = 10;

/// How a statement says which columns its rows have.
pub(super) enum ColumnList<'a> {
    Named(&'a [&'a str]),
    /// The table's columns in order: the first so many for an INSERT, and all of them for a COPY.
    Unnamed(Option<usize>),
    /// There are no rows, so the order does not matter.
    NoRows,
}

struct Entry {
    role: Role,
    /// The table as `CREATE TABLE` gave it, if it is Druid's and the dump is not data alone.
    created: Option<Table>,
    /// The table as it was last yielded.
    announced: Option<Table>,
}

pub(super) struct Catalog {
    file: String,
    names: Names,
    tables: BTreeMap<Qualified, Entry>,
    /// The table whose `id` column owns each sequence.
    sequences: BTreeMap<Qualified, Qualified>,
    /// The table that the consumer takes rows to belong to.
    current: Option<Qualified>,
    /// The schema of names that give none.
    pub(super) schema: String,
    /// Whether the dump has gone on to another database since it gave one of Druid's tables.
    left_database: bool,
    /// Items that are ready to be yielded.
    pub(super) items: VecDeque<Item>,
}

impl Catalog {
    pub(super) fn new(file: String, names: Names) -> Catalog {
        Catalog {
            file,
            names,
            tables: BTreeMap::new(),
            sequences: BTreeMap::new(),
            current: None,
            schema: "public".to_owned(),
            left_database: false,
            items: VecDeque::new(),
        }
    }

    pub(super) fn qualify(&self, relation: &RangeVar) -> Qualified {
        let schema = if relation.schemaname.is_empty() { &self.schema } else { &relation.schemaname };
        Qualified { schema: Some(schema.clone()), name: relation.relname.clone() }
    }

    pub(super) fn notice(&mut self, notice: String) {
        self.items.push_back(Item::Notice(notice));
    }

    /// Returns the layout of a table that has appeared and is being read.
    pub(super) fn layout(&self, table: &Qualified) -> Option<&'static TableLayout> {
        match self.tables.get(table)?.role {
            Role::Druid(layout) => Some(layout),
            Role::Skipped | Role::Foreign => None,
        }
    }

    /// Returns whether a COPY or an INSERT has named one of Druid's tables.
    pub(super) fn has_data(&self) -> bool {
        self.current.is_some()
    }

    /// Notes psql's `\connect`.
    pub(super) fn connect(&mut self) {
        self.left_database = self.tables.keys().any(|table| self.layout(table).is_some());
    }

    /// Notes that a table exists, and returns its role.
    pub(super) fn meet(&mut self, table: &Qualified) -> Result<Role, Cause> {
        let role = match self.tables.get(table) {
            Some(entry) => entry.role,
            None => {
                let role = self.names.resolve(table)?;
                self.tables.insert(table.clone(), Entry { role, created: None, announced: None });
                if let Role::Skipped = role {
                    self.notice(names::left_out(table));
                }
                role
            }
        };
        if self.left_database && matches!(role, Role::Druid(_)) {
            return Err("Druid's tables are in more than one database; dump only one of them".to_owned());
        }
        Ok(role)
    }

    pub(super) fn create(&mut self, table: &Qualified, statement: &CreateStmt) -> Result<(), Cause> {
        let repeated = self.tables.contains_key(table);
        let Role::Druid(layout) = self.meet(table)? else { return Ok(()) };
        if repeated {
            return Err(format!("table {table} is created a second time; the file may hold two dumps"));
        }
        let mut declared = BTreeMap::new();
        let mut order = Vec::new();
        for element in &statement.table_elts {
            let Some(NodeEnum::ColumnDef(column)) = &element.node else { continue };
            let name = column.colname.as_str();
            let sql_type = column.type_name.as_ref().and_then(tree::sql_type);
            match (layout.column(name), sql_type) {
                (Some(known), Some(sql_type)) if columns::same_family(known.sql_type, sql_type) => {}
                (Some(_), _) => {
                    return Err(format!(
                        "column {0}.{name} does not have the type that Druid gives it; if the table is not \
                         Druid's, pass --skip-table {0}",
                        table.name
                    ));
                }
                (None, Some(sql_type)) => _ = declared.insert(name, sql_type),
                (None, None) => self.notice(columns::read_as_text(&table.name, name)),
            }
            order.push(name);
        }
        let own_type = |name: &str| declared.get(name).copied().unwrap_or(SqlType::Text);
        let created = Some(columns::bind(layout, &table.name, &self.file, &order, own_type)?);
        self.tables.insert(table.clone(), Entry { role: Role::Druid(layout), created, announced: None });
        Ok(())
    }

    /// Returns the table that the coming rows belong to, and yields it unless it is the current one.
    pub(super) fn start_rows(
        &mut self,
        table: &Qualified,
        layout: &'static TableLayout,
        list: ColumnList<'_>,
    ) -> Result<Table, Cause> {
        let entry = self.tables.get_mut(table).ok_or_else(|| format!("table {table} is unknown"))?;
        let all: Vec<&str> = match &entry.created {
            Some(created) => created.columns.iter().map(|column| column.name.as_str()).collect(),
            None => layout.columns.iter().map(|column| column.name).collect(),
        };
        let names = match list {
            ColumnList::Named(names) => names,
            ColumnList::NoRows => &all,
            ColumnList::Unnamed(count) => {
                let count = count.unwrap_or(all.len());
                let certain = if *layout == SEGMENTS { SEGMENT_COLUMNS_IN_FIXED_ORDER } else { all.len() };
                if entry.created.is_none() && count > certain {
                    return Err(format!(
                        "the dump does not say in which order table {} has its columns; dump it with \
                         --column-inserts, or without --data-only",
                        table.name
                    ));
                }
                &all[..count.min(all.len())]
            }
        };
        if entry.created.is_some()
            && let Some(unknown) = names.iter().find(|name| !all.contains(name))
        {
            return Err(format!("table {} was created without column {unknown}", table.name));
        }
        let bound = columns::bind(layout, &table.name, &self.file, names, |name| {
            let mut earlier = entry.created.iter().chain(&entry.announced).flat_map(|known| &known.columns);
            earlier.find(|column| column.name == name).map(|column| column.sql_type).unwrap_or_else(|| {
                self.items.push_back(Item::Notice(columns::read_as_text(&table.name, name)));
                SqlType::Text
            })
        })?;
        if self.current.as_ref() != Some(table) || entry.announced.as_ref() != Some(&bound) {
            self.current = Some(table.clone());
            entry.announced = Some(bound.clone());
            self.items.push_back(Item::Table(bound.clone()));
        }
        Ok(bound)
    }

    /// Notes that a table's `id` column draws on a sequence.
    pub(super) fn own_sequence(&mut self, sequence: Qualified, table: Qualified) {
        self.sequences.insert(sequence, table);
    }

    /// Yields the state of a sequence, if it is the serial of a table that is being read.
    pub(super) fn set_sequence(&mut self, sequence: &Qualified, last_value: i64) {
        // A dump of data alone does not say who owns a sequence, but the default name does.
        let by_name = || {
            let name = sequence.name.strip_suffix("_id_seq")?.to_owned();
            Some(Qualified { schema: sequence.schema.clone(), name })
        };
        let table = self.sequences.get(sequence).cloned().or_else(by_name);
        let layout = table.and_then(|table| self.layout(&table));
        match layout.filter(|layout| columns::has_serial(layout)) {
            Some(layout) => self.items.push_back(Item::Serial { layout, last_value }),
            None => self.notice(format!("sequence {sequence} is left out")),
        }
    }

    /// Yields the tables that had no rows, at the end of the dump.
    pub(super) fn finish(&mut self) -> Result<(), Cause> {
        self.names.finish()?;
        let silent = self.tables.iter().filter(|(_, entry)| entry.announced.is_none());
        let silent: Vec<_> = silent.map(|(table, entry)| (table.clone(), entry.role)).collect();
        for (table, role) in silent {
            match role {
                Role::Druid(layout) => _ = self.start_rows(&table, layout, ColumnList::NoRows)?,
                Role::Foreign => self.notice(names::left_out(&table)),
                Role::Skipped => {}
            }
        }
        Ok(())
    }
}
