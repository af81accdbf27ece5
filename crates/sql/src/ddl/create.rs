//! Creates tables and indexes.

use std::sync::Arc;

use dolmen_store::{Column, Sequence, Table, TableSpec, Type as StoreType, Value};
use pg_query::protobuf::{
    ColumnDef, ConstrType, Constraint, CreateStmt, CreateTableAsStmt, IndexStmt, ObjectType, SortByDir,
    SortByNulls,
};
use pg_query::{Node, NodeEnum};

use super::Definer;
use crate::catalog::{self, PUBLIC};
use crate::error::Result;
use crate::plan::Heading;
use crate::run::Formula;
use crate::run::modify::{BATCH_BYTES, BATCH_ROWS, fill_serials, insert_all};
use crate::session::Results;
use crate::tree::{self, kind, present, required};
use crate::types::{Datum, Type, UNMODIFIED, stored};

const INDEXES_MAX: usize = 60;
const LIKE_DEFAULTS: u32 = 1 << 3;
const LIKE_INDEXES: u32 = 1 << 6;

/// An index or a constraint to be added.
#[derive(Default)]
pub(super) struct NewKey {
    pub name: String,
    pub columns: Vec<String>,
    pub descending: Vec<bool>,
    pub is_primary: bool,
    pub is_unique: bool,
    pub is_constraint: bool,
}

impl NewKey {
    /// Reads a constraint. One that is written after a column is of that column.
    pub fn of(constraint: &Constraint, column: Option<&str>) -> Result<NewKey> {
        let is_plain = !constraint.deferrable
            && !constraint.nulls_not_distinct
            && constraint.including.is_empty()
            && constraint.indexname.is_empty();
        match constraint.contype() {
            ConstrType::ConstrPrimary | ConstrType::ConstrUnique if is_plain => {}
            ConstrType::ConstrPrimary | ConstrType::ConstrUnique => {
                unsupported!("DEFERRABLE, INCLUDE, NULLS NOT DISTINCT or USING INDEX")
            }
            other => unsupported!(
                "a constraint of kind {}",
                other.as_str_name().trim_start_matches("CONSTR_").replace("FOREIGN", "FOREIGN KEY")
            ),
        }
        let columns = tree::words(&constraint.keys).into_iter().chain(column).map(Into::into).collect();
        let is_primary = constraint.contype() == ConstrType::ConstrPrimary;
        Ok(NewKey {
            name: constraint.conname.clone(),
            columns,
            is_primary,
            is_unique: true,
            is_constraint: true,
            ..Default::default()
        })
    }
}

/// Returns the column that numbers the rows of a table without a primary key. SQL reserves its name.
pub(super) fn row_number() -> Column {
    Column { is_hidden: true, ..Column::new("ctid", StoreType::BigInt).serial() }
}

pub(super) fn check_key_type(column: &Column) -> Result<()> {
    match stored::type_of(column).0 {
        ty if stored::can_be_key(ty) => Ok(()),
        ty => unsupported!("an index on a column of type {ty}"),
    }
}

impl Definer<'_> {
    /// Reads a column's definition, and the keys that are written after it.
    pub(super) fn column(&self, definition: &ColumnDef, keys: &mut Vec<NewKey>) -> Result<Column> {
        let type_name = present(&definition.type_name)?;
        let serial = match tree::words(&type_name.names)[..] {
            ["smallserial" | "serial2"] => Some(Type::Int2),
            ["serial" | "serial4"] => Some(Type::Int4),
            ["bigserial" | "serial8"] => Some(Type::Int8),
            _ => None,
        };
        let (ty, modifier) = serial.map_or_else(|| tree::type_named(type_name), |ty| Ok((ty, UNMODIFIED)))?;
        if let Some(name) = definition
            .coll_clause
            .as_ref()
            .and_then(|it| tree::words(&it.collname).pop())
            .filter(|it| !["C", "POSIX", "default"].contains(it))
        {
            unsupported!("the collation {name}");
        }
        if definition.colname == row_number().name {
            fail!(DUPLICATE_COLUMN, "column name \"ctid\" conflicts with a system column name");
        }
        let mut column = Column {
            serial: serial.is_some(),
            nullable: serial.is_none(),
            ..stored::column(&definition.colname, ty, modifier)?
        };
        for constraint in &definition.constraints {
            let constraint = node!(Constraint, constraint);
            match constraint.contype() {
                ConstrType::ConstrNull => {}
                ConstrType::ConstrNotnull => column.nullable = false,
                ConstrType::ConstrDefault => {
                    self.set_default(&mut column, required(&constraint.raw_expr)?)?
                }
                _ => keys.push(NewKey::of(constraint, Some(&column.name))?),
            }
        }
        Ok(column)
    }

    /// Keeps a literal as a value, which the store fills in by itself, and anything else as SQL.
    pub(super) fn set_default(&self, column: &mut Column, node: &Node) -> Result<()> {
        let (ty, modifier) = stored::type_of(column);
        let formula = Formula::new(self.session, self.reader(), &[(node, ty, modifier)], None)?;
        let literal = if let NodeEnum::TypeCast(cast) = kind(node)? { required(&cast.arg)? } else { node };
        let is_null = matches!(kind(literal)?, NodeEnum::AConst(it) if it.isnull);
        let is_literal = matches!(kind(literal)?, NodeEnum::AConst(_))
            && (is_null || (column.r#type != StoreType::Bytes && ty.category() != 'D'));
        (column.default, column.default_expression) = match is_literal {
            // PostgreSQL shows this as a default, since a cast to the length is part of it.
            true if is_null && modifier != UNMODIFIED => (Value::Null, Some(format!("NULL::{ty}"))),
            true => (stored::to_stored(formula.eval(Vec::new())?.remove(0), column)?, None),
            false => (Value::Null, Some(tree::deparse_expression(node)?)),
        };
        Ok(())
    }

    pub(super) async fn create_table(&mut self, create: &CreateStmt) -> Result<()> {
        let name = present(&create.relation)?;
        if !create.inh_relations.is_empty() || create.partspec.is_some() || create.of_typename.is_some() {
            unsupported!("a partitioned, inheriting or typed table");
        }
        let (mut columns, mut keys) = (Vec::new(), Vec::new());
        for element in &create.table_elts {
            match kind(element)? {
                NodeEnum::ColumnDef(definition) => columns.push(self.column(definition, &mut keys)?),
                NodeEnum::TableLikeClause(like) => self.copy_definition(
                    &*self.table(present(&like.relation)?)?,
                    like.options,
                    &mut columns,
                    &mut keys,
                ),
                _ => keys.push(NewKey::of(node!(Constraint, element), None)?),
            }
        }
        if self.claim_relation(name, create.if_not_exists).await? {
            self.create(&name.relname, columns, keys).await?;
        }
        Ok(())
    }

    fn copy_definition(
        &self,
        table: &Table,
        options: u32,
        columns: &mut Vec<Column>,
        keys: &mut Vec<NewKey>,
    ) {
        for (_, column) in catalog::columns(table) {
            let default_expression = catalog::default_of(column, &self.session.settings())
                .filter(|_| options & LIKE_DEFAULTS != 0);
            columns.push(Column {
                serial: false,
                sequence: None,
                default: Value::Null,
                default_expression,
                ..column.clone()
            });
        }
        keys.extend(catalog::indexes(table).filter(|_| options & LIKE_INDEXES != 0).map(|key| NewKey {
            name: String::new(),
            columns: key.columns.iter().map(|&position| table.columns[position].name.clone()).collect(),
            descending: key.descending.into(),
            is_primary: key.is_primary,
            is_unique: key.is_unique,
            is_constraint: key.is_constraint,
        }));
    }

    /// The table is first made without keys, which are then added to it while it is empty.
    async fn create(
        &mut self,
        name: &str,
        mut columns: Vec<Column>,
        mut keys: Vec<NewKey>,
    ) -> Result<Arc<Table>> {
        columns.push(row_number());
        let table = self.transaction.create_table(TableSpec::new(PUBLIC, name, columns, &["ctid"])).await?;
        let mut definition = Table::clone(&table);
        for position in (0..definition.columns.len()).filter(|&it| !table.columns[it].is_hidden) {
            self.name_sequence(&mut definition, position);
        }
        keys.sort_by_key(|key| !key.is_primary);
        for key in keys {
            self.add_key(&mut definition, key).await?;
        }
        Ok(self.transaction.redefine_new(definition).await?)
    }

    /// Cuts the name of a column's new sequence to length, and numbers it if it is taken.
    pub(super) fn name_sequence(&self, table: &mut Table, position: usize) {
        let Some(Sequence { name, .. }) = &table.columns[position].sequence else { return };
        let is_own = matches!(catalog::find_public(&self.reader(), name), Some(catalog::Found::Sequence(_, owner, _)) if owner.number() == table.number());
        if !is_own || name.len() > crate::types::text::NAME_BYTES_MAX {
            let name = self.choose_name(table, &table.columns[position].name, "seq");
            table.columns[position].sequence.iter_mut().for_each(|sequence| sequence.name.clone_from(&name));
        }
    }

    /// Checks a key, gives it a name if it has none, and returns its columns' positions.
    async fn check_key(&mut self, table: &Table, key: &mut NewKey) -> Result<Vec<usize>> {
        let positions =
            key.columns.iter().map(|name| catalog::position(table, name)).collect::<Result<Vec<_>>>()?;
        positions.iter().try_for_each(|&position| check_key_type(&table.columns[position]))?;
        if table.indexes.len() >= INDEXES_MAX {
            fail!(PROGRAM_LIMIT_EXCEEDED, "a table can have at most {INDEXES_MAX} indexes");
        }
        if key.is_primary && catalog::indexes(table).any(|key| key.is_primary) {
            fail!(
                INVALID_TABLE_DEFINITION,
                "multiple primary keys for table \"{}\" are not allowed",
                table.name
            );
        }
        if key.name.is_empty() {
            let (columns, label) = if key.is_primary {
                (String::new(), "pkey")
            } else {
                (key.columns.join("_"), if key.is_constraint { "key" } else { "idx" })
            };
            key.name = self.choose_name(table, &columns, label);
        }
        self.claim(&key.name, false).await.and(Ok(positions))
    }

    /// Adds a key to a definition whose rows are yet to be written.
    pub(super) async fn add_key(&mut self, table: &mut Table, mut key: NewKey) -> Result<()> {
        let positions = self.check_key(table, &mut key).await?;
        if key.is_primary {
            let hidden = std::mem::replace(&mut table.primary_key, positions.clone())[0];
            positions.into_iter().for_each(|position| table.columns[position].nullable = false);
            table.primary_key_name = key.name;
            super::alter::remove_column(table, hidden);
            return Ok(());
        }
        table.push_index(&key.name, &key.columns, key.is_unique)?;
        annotate(table, key);
        Ok(())
    }

    pub(super) async fn create_table_as(
        &mut self,
        create: &CreateTableAsStmt,
        (headings, mut results): (Vec<Heading>, Results),
    ) -> Result<String> {
        let into = required(&create.into)?;
        let (name, names) = (present(&into.rel)?, tree::words(&into.col_names));
        if create.objtype() != ObjectType::ObjectTable {
            unsupported!("a materialized view");
        }
        if names.len() > headings.len() {
            fail!(SYNTAX_ERROR, "too many column names were specified");
        }
        let column = |(number, it): (usize, &Heading)| {
            stored::column(names.get(number).copied().unwrap_or(&it.name), it.ty, it.modifier)
        };
        let columns = headings.iter().enumerate().map(column).collect::<Result<_>>()?;
        if !self.claim_relation(name, create.if_not_exists).await? {
            return Ok("CREATE TABLE AS".into());
        }
        let table = self.create(&name.relname, columns, Vec::new()).await?;
        let (mut count, mut has_more) = (0, !into.skip_data);
        while has_more {
            let (mut rows, mut bytes) = (Vec::new(), 0);
            has_more = results.fetch(|row| {
                let row =
                    row.drain(..).chain([Datum::Null]).map(Datum::loaded).collect::<Result<Vec<_>>>()?;
                bytes += row.iter().map(Datum::weight).sum::<usize>();
                rows.push(row);
                Ok(rows.len() < BATCH_ROWS && bytes < BATCH_BYTES)
            })?;
            count += rows.len();
            fill_serials(self.session, self.transaction, &table, &table.primary_key, &mut rows).await?;
            dolmen_raft::blocking::run_async(insert_all(self.transaction, &table, rows)).await?;
        }
        Ok(if into.skip_data { "CREATE TABLE AS".into() } else { format!("SELECT {count}") })
    }

    pub(super) async fn create_index(&mut self, create: &IndexStmt) -> Result<()> {
        if create.where_clause.is_some()
            || !create.index_including_params.is_empty()
            || create.nulls_not_distinct
            || create.access_method != "btree"
        {
            unsupported!("an index with WHERE, INCLUDE, NULLS NOT DISTINCT or a method other than btree");
        }
        let mut key = NewKey { name: create.idxname.clone(), is_unique: create.unique, ..Default::default() };
        for element in &create.index_params {
            let element = node!(IndexElem, element);
            if element.name.is_empty()
                || !element.opclass.is_empty()
                || element.nulls_ordering() != SortByNulls::SortbyNullsDefault
            {
                unsupported!("an index on an expression, or with an operator class or a place for NULL,");
            }
            key.columns.push(element.name.clone());
            key.descending.push(element.ordering() == SortByDir::SortbyDesc);
        }
        let table = self.locked(present(&create.relation)?, create.unique).await?;
        if !key.name.is_empty() && !self.claim(&key.name, create.if_not_exists).await? {
            return Ok(());
        }
        self.check_key(&table, &mut key).await?;
        let columns: Vec<&str> = key.columns.iter().map(String::as_str).collect();
        let table = match key.is_unique {
            true => self.transaction.create_unique_index(&table, &key.name, &columns).await?,
            false => self.transaction.create_index(&table, &key.name, &columns).await?,
        };
        self.transaction.redefine(&table, |table| annotate(table, key)).await?;
        Ok(())
    }
}

/// Notes on the newest index what only SQL cares about.
fn annotate(table: &mut Table, key: NewKey) {
    if let Some(index) = table.indexes.last_mut() {
        (index.is_constraint, index.descending) = (key.is_constraint, key.descending);
    }
}
