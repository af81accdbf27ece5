//! Sequences. One belongs to a column or, until it is given to one, to a table of its own without rows.

use std::sync::Arc;

use dolmen_store::{Column, Table, TableSpec, Value};
use pg_query::Node;
use pg_query::protobuf::{CreateSeqStmt, DropBehavior, DropStmt, RangeVar};

use super::Definer;
use crate::catalog::{self, Found, PUBLIC};
use crate::error::Result;
use crate::tree::{self, present, required};
use crate::types::{Type, UNMODIFIED, stored};

impl Definer<'_> {
    pub(super) async fn create_sequence(&mut self, create: &CreateSeqStmt) -> Result<()> {
        let name = present(&create.sequence)?;
        if !self.claim_relation(name, create.if_not_exists).await? {
            return Ok(());
        }
        let mut ty = Type::Int8;
        for option in tree::options(&create.options).filter(|option| option.defname == "as") {
            ty = tree::type_named(node!(TypeName, required(&option.arg)?))?.0;
        }
        if !ty.is_integer() {
            fail!(INVALID_PARAMETER_VALUE, "sequence type must be smallint, integer, or bigint");
        }
        let column = Column { serial: true, ..stored::column("last_value", ty, UNMODIFIED)? };
        let table = self
            .transaction
            .create_table(TableSpec::new(PUBLIC, &name.relname, vec![column], &["last_value"]))
            .await?;
        let as_sequence = |table: &mut Table| {
            (table.is_sequence, table.columns[0].serial) = (true, false);
            table.columns[0].sequence.iter_mut().for_each(|sequence| sequence.name.clone_from(&name.relname));
        };
        self.transaction.redefine(&table, as_sequence).await?;
        self.alter_sequence(name, &create.options).await
    }

    pub(super) async fn alter_sequence(&mut self, name: &RangeVar, options: &[Node]) -> Result<()> {
        let Found::Sequence(sequence, holder, _) = self.find(name)? else {
            fail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", name.relname)
        };
        for option in tree::options(options) {
            match (option.defname.as_str(), tree::option_text(option).as_deref()) {
                ("as" | "cache", _)
                | ("start" | "increment" | "minvalue", Some("1"))
                | ("minvalue" | "maxvalue", None)
                | ("cycle", Some("false")) => {}
                ("restart", next) => {
                    let next = next.map_or(Some(1), |next| next.parse().ok()).filter(|&next| next >= 1);
                    let next = next.ok_or_else(|| {
                        error!(INVALID_PARAMETER_VALUE, "RESTART value cannot be less than 1")
                    })?;
                    self.session.store.set_serial(sequence.counter, next, false).await?;
                }
                ("owned_by", _) if holder.is_sequence => {
                    let names = tree::words(&node!(List, required(&option.arg)?).items);
                    let Some((column, owner @ [_, ..])) = names.split_last() else { continue };
                    let owner = self.locked(&tree::relation_of(owner), true).await?;
                    let position = catalog::position(&owner, column)?;
                    let column = &owner.columns[position];
                    if column.sequence.is_some() || !stored::type_of(column).0.is_integer() {
                        unsupported!("a sequence for a column that has one, or is no integer,");
                    }
                    let column = Column { sequence: Some(sequence.clone()), ..column.clone() };
                    let default =
                        column.default_expression.as_deref().map(tree::parse_expression).transpose()?;
                    let serial = default.is_some_and(|default| self.is_own_sequence(&default, &column));
                    let default_expression = column.default_expression.clone().filter(|_| !serial);
                    self.transaction.drop_table(&holder).await?;
                    self.transaction
                        .redefine(&owner, |table| {
                            table.columns[position] = Column { serial, default_expression, ..column }
                        })
                        .await?;
                }
                (other, _) => {
                    unsupported!("this value of {} for a sequence", other.to_uppercase().replace('_', " "))
                }
            }
        }
        Ok(())
    }

    /// Returns whether a default is `nextval` of the column's own sequence.
    pub(super) fn is_own_sequence(&self, default: &Node, column: &Column) -> bool {
        let named = catalog::sequence_drawn_by(default);
        column.default == Value::Null
            && column.sequence.as_ref().is_some_and(|sequence| Some(&sequence.name) == named.as_ref())
    }

    pub(super) async fn drop_sequence(
        &mut self,
        holder: &Arc<Table>,
        position: usize,
        drop: &DropStmt,
    ) -> Result<()> {
        if holder.is_sequence {
            return Ok(self.transaction.drop_table(holder).await?);
        }
        if holder.columns[position].serial && drop.behavior() != DropBehavior::DropCascade {
            fail!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop the sequence because a default of {} depends on it",
                holder.name
            );
        }
        self.transaction.lock_table(holder).await?;
        self.transaction
            .redefine(holder, |table| {
                (table.columns[position].sequence, table.columns[position].serial) = (None, false)
            })
            .await?;
        Ok(())
    }
}
