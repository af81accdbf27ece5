//! `ALTER TABLE`. Names, `NOT NULL`, dropping a unique constraint and adding a plain column change no row. Any other
//! change copies the table, as does another constant default, since rows from before a column read theirs from it.

use dolmen_store::{Column, Field, Query, Table, Value};
use pg_query::protobuf::{
    AlterTableCmd, AlterTableStmt, AlterTableType, ColumnDef, ColumnRef, ObjectType, RangeVar, RenameStmt,
};
use pg_query::{Node, NodeEnum};

use super::create::{NewKey, check_key_type, row_number};
use super::{Definer, object_name};
use crate::catalog::{self, Found};
use crate::error::{Error, Result};
use crate::run::{Formula, scanned};
use crate::tree::{self, present, required};
use crate::types::stored;

/// Removes a column from a definition, with every key that has it.
pub(super) fn remove_column(table: &mut Table, position: usize) {
    table.indexes.retain(|index| !index.columns.contains(&position));
    if table.primary_key.contains(&position) {
        remove_primary_key(table);
    }
    table.columns.remove(position);
    let positions =
        table.indexes.iter_mut().flat_map(|index| &mut index.columns).chain(&mut table.primary_key);
    positions.filter(|other| **other > position).for_each(|other| *other -= 1);
}

fn remove_primary_key(table: &mut Table) {
    table.primary_key = vec![table.columns.len()];
    table.columns.push(row_number());
}

fn has_nulls(table: &Table, column: &Column) -> Error {
    error!(
        NOT_NULL_VIOLATION,
        "column \"{}\" of relation \"{}\" contains null values", column.name, table.name
    )
}

impl Definer<'_> {
    pub(super) async fn alter_table(&mut self, alter: &AlterTableStmt) -> Result<()> {
        let name = present(&alter.relation)?;
        if self.exists(name, alter.missing_ok)? {
            for command in &alter.cmds {
                self.alter(name, node!(AlterTableCmd, command)).await?;
            }
        }
        Ok(())
    }

    async fn alter(&mut self, name: &RangeVar, command: &AlterTableCmd) -> Result<()> {
        use AlterTableType::*;
        let kind = command.subtype();
        match kind {
            // A user's role holds for every table, so an owner means nothing. Nor do tuning options.
            AtChangeOwner | AtSetRelOptions | AtResetRelOptions | AtSetStatistics => return Ok(()),
            AtAddColumn => {
                return self
                    .add_column(name, node!(ColumnDef, required(&command.def)?), command.missing_ok)
                    .await;
            }
            _ => {}
        }
        let table = self.locked(name, true).await?;
        let mut definition = self.transaction.seize(&table).await?;
        let position = catalog::position(&definition, &command.name);
        match kind {
            AtColumnDefault => {
                let position = position?;
                // Rows from before the column was added take its default when they are read.
                let column = &definition.columns[position];
                let mut changed = Column {
                    serial: false,
                    default: Value::Null,
                    default_expression: None,
                    ..column.clone()
                };
                match &command.def {
                    Some(node) if self.is_own_sequence(node, column) => changed.serial = true,
                    Some(node) => self.set_default(&mut changed, node)?,
                    None => {}
                }
                let is_same_for_old_rows = changed.default == column.default;
                definition.columns[position] = changed;
                if is_same_for_old_rows {
                    return self.redefine(definition).await;
                }
            }
            AtSetNotNull | AtDropNotNull => {
                let position = position?;
                if kind == AtDropNotNull && definition.primary_key.contains(&position) {
                    fail!(INVALID_TABLE_DEFINITION, "column \"{}\" is in a primary key", command.name);
                }
                let mut rows = self.reader().scan(&Query::new(&table))?.take_while(|_| kind == AtSetNotNull);
                let is_null = |row: dolmen_store::Row| {
                    matches!(row.into_fields().nth(position), Some(Field::Value(Value::Null)))
                };
                if dolmen_raft::blocking::run(|| {
                    rows.by_ref().map(|row| row.map(is_null)).find(|it| !matches!(it, Ok(false))).transpose()
                })?
                .is_some()
                {
                    return Err(has_nulls(&table, &definition.columns[position]));
                }
                definition.columns[position].nullable = kind == AtDropNotNull;
                return self.redefine(definition).await;
            }
            AtDropColumn => match position {
                Ok(position) => remove_column(&mut definition, position),
                Err(error) => return self.skip_or(command.missing_ok, error),
            },
            AtAddConstraint => {
                self.add_key(&mut definition, NewKey::of(node!(Constraint, required(&command.def)?), None)?)
                    .await?
            }
            AtDropConstraint => match catalog::indexes(&table)
                .find(|key| key.is_constraint && key.name == command.name)
                .map(|key| key.is_primary)
            {
                Some(true) => remove_primary_key(&mut definition),
                Some(false) => {
                    return Ok(self.transaction.drop_index(&table, &command.name).await.map(drop)?);
                }
                None => {
                    let error = error!(
                        UNDEFINED_OBJECT,
                        "constraint \"{}\" of relation \"{}\" does not exist", command.name, table.name
                    );
                    return self.skip_or(command.missing_ok, error);
                }
            },
            AtAlterColumnType => {
                return self
                    .change_type(definition, position?, node!(ColumnDef, required(&command.def)?))
                    .await;
            }
            other => unsupported!("ALTER TABLE with {}", tree::in_words(&format!("{other:?}")[2..])),
        }
        self.rewrite(definition, None).await
    }

    async fn redefine(&mut self, definition: Table) -> Result<()> {
        Ok(self.transaction.redefine(&definition.clone(), |table| *table = definition).await.map(drop)?)
    }

    /// Copies each row into a new definition, column by name. A formula may give one column its values.
    async fn rewrite(&mut self, definition: Table, computed: Option<(&str, Formula)>) -> Result<()> {
        let (session, new) = (self.session, definition.clone());
        let convert = |row: dolmen_store::Row| {
            session.check_interrupt()?;
            let value = |column: &Column| {
                let value = match computed.as_ref().filter(|(name, _)| *name == column.name) {
                    Some((_, formula)) => {
                        stored::to_stored(formula.eval(scanned(row.clone())?)?.remove(0), column)?
                    }
                    None if row.table().has_column(&column.name) => row.value(&column.name)?,
                    None if column.serial => return Ok(None),
                    None => column.default.clone(),
                };
                if value == Value::Null && !column.nullable {
                    Err(has_nulls(&new, column))
                } else {
                    Ok(Some(value))
                }
            };
            new.columns.iter().map(value).collect::<Result<Vec<_>>>()
        };
        self.transaction.rewrite(definition, convert).await.map(drop)
    }

    async fn add_column(&mut self, name: &RangeVar, definition: &ColumnDef, may_skip: bool) -> Result<()> {
        let mut keys = Vec::new();
        let column = self.column(definition, &mut keys)?;
        let is_instant = keys.is_empty()
            && !column.serial
            && column.default_expression.as_ref().is_none_or(|text| text.starts_with("NULL::"))
            && (column.nullable || column.default != Value::Null);
        let table = self.locked(name, !is_instant).await?;
        if table.has_column(&column.name) {
            return self.skip_or(
                may_skip,
                error!(
                    DUPLICATE_COLUMN,
                    "column \"{}\" of relation \"{}\" already exists", column.name, table.name
                ),
            );
        }
        if is_instant {
            return Ok(self.transaction.add_column(&table, column).await.map(drop)?);
        }
        let (ty, modifier) = stored::type_of(&column);
        let default = column.default_expression.as_deref().map(tree::parse_expression).transpose()?;
        let formula = default
            .map(|node| Formula::new(self.session, self.reader(), &[(&node, ty, modifier)], None))
            .transpose()?;
        let mut new = self.transaction.seize(&table).await?;
        new.push_column(column)?;
        for key in keys {
            self.add_key(&mut new, key).await?;
        }
        self.rewrite(new, formula.map(|formula| (definition.colname.as_str(), formula))).await
    }

    async fn change_type(&mut self, mut table: Table, position: usize, definition: &ColumnDef) -> Result<()> {
        let (old, (ty, modifier)) =
            (table.columns[position].clone(), tree::type_named(present(&definition.type_name)?)?);
        let node = |node| Node { node: Some(node) };
        let name = node(NodeEnum::String(pg_query::protobuf::String { sval: old.name.clone() }));
        let itself = node(NodeEnum::ColumnRef(ColumnRef { fields: vec![name], location: 0 }));
        let formula = Formula::new(
            self.session,
            self.reader(),
            &[(definition.raw_default.as_deref().unwrap_or(&itself), ty, modifier)],
            Some(&table),
        )?;
        let mut column = Column {
            nullable: old.nullable,
            serial: old.serial,
            sequence: old.sequence.clone(),
            ..stored::column(&old.name, ty, modifier)?
        };
        if let Some(default) = catalog::default_of(&old, &self.session.settings()).filter(|_| !old.serial) {
            self.set_default(&mut column, &tree::parse_expression(&default)?)?;
        }
        if old.sequence.is_some() && !ty.is_integer() {
            unsupported!("a serial of type {ty}");
        }
        if catalog::indexes(&table).any(|key| key.columns.contains(&position)) {
            check_key_type(&column)?;
        }
        table.columns[position] = column;
        self.rewrite(table, Some((&old.name, formula))).await
    }

    pub(super) async fn rename(&mut self, rename: &RenameStmt) -> Result<String> {
        let (kind, new) = (rename.rename_type(), &rename.newname);
        let Some(name) = &rename.relation else { unsupported!("ALTER {} with RENAME", object_name(kind)) };
        let is_part = matches!(kind, ObjectType::ObjectColumn | ObjectType::ObjectTabconstraint);
        let tag = format!("ALTER {}", if is_part { "TABLE".into() } else { object_name(kind) });
        if !self.exists(name, rename.missing_ok)? {
            return Ok(tag);
        }
        let found = self.find(name)?;
        if kind == ObjectType::ObjectSequence && !matches!(found, Found::Sequence(..)) {
            fail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", name.relname);
        }
        let table = match found {
            Found::Index(table) | Found::Sequence(_, table, _) if !is_part => table,
            _ => self.locked(name, true).await?,
        };
        let mut table = self.transaction.seize(&table).await?;
        let old = if is_part { &rename.subname } else { &name.relname };
        if kind == ObjectType::ObjectColumn {
            let position = catalog::position(&table, old)?;
            if table.has_column(new) {
                fail!(DUPLICATE_COLUMN, "column \"{new}\" of relation \"{}\" already exists", table.name);
            }
            table.columns[position].name.clone_from(new);
        } else {
            if is_part && !catalog::indexes(&table).any(|key| key.is_constraint && key.name == old) {
                fail!(UNDEFINED_OBJECT, "constraint \"{old}\" for table \"{}\" does not exist", name.relname);
            }
            self.claim(new, false).await?;
            let sequences =
                table.columns.iter_mut().filter_map(|column| Some(&mut column.sequence.as_mut()?.name));
            let names = [&mut table.name, &mut table.primary_key_name]
                .into_iter()
                .chain(table.indexes.iter_mut().map(|it| &mut it.name));
            names.chain(sequences).filter(|name| *name == old).for_each(|name| name.clone_from(new));
        }
        self.redefine(table).await.and(Ok(tag))
    }
}
