//! Statements that change definitions. Each is part of the session's transaction.

mod alter;
mod create;
mod sequences;

use std::sync::Arc;

use dolmen_store::{Error as StoreError, Reader, Role, Table, Transaction};
use pg_query::protobuf::{AlterRoleStmt, CreateTableAsStmt, DropStmt, LockStmt, ObjectType, RangeVar};
use pg_query::{LockMode, Node, NodeEnum};

use crate::catalog::{self, Found, PUBLIC};
use crate::error::{Error, Result};
use crate::plan::Heading;
use crate::session::{Results, Shared};
use crate::tree;
use crate::types::text::NAME_BYTES_MAX;

pub struct Definer<'a> {
    session: &'a Arc<Shared>,
    transaction: &'a mut Transaction,
}

/// Turns `SELECT INTO` into `CREATE TABLE AS`, and leaves any other statement as it is.
pub fn without_into(mut statement: NodeEnum) -> NodeEnum {
    let NodeEnum::SelectStmt(select) = &mut statement else { return statement };
    let Some(into) = select.into_clause.take() else { return statement };
    let (query, objtype) = (Some(Box::new(Node { node: Some(statement) })), ObjectType::ObjectTable.into());
    NodeEnum::CreateTableAsStmt(Box::new(CreateTableAsStmt {
        query,
        into: Some(into),
        objtype,
        ..Default::default()
    }))
}

fn object_name(kind: ObjectType) -> String {
    kind.as_str_name().trim_start_matches("OBJECT_").replace('_', " ")
}

impl<'a> Definer<'a> {
    pub fn new(session: &'a Arc<Shared>, transaction: &'a mut Transaction) -> Definer<'a> {
        Definer { session, transaction }
    }

    /// Runs a statement and returns its tag. `rows` are those of `CREATE TABLE AS`.
    pub async fn run(
        mut self,
        statement: &NodeEnum,
        rows: Option<(Vec<Heading>, Results)>,
    ) -> Result<String> {
        let tag = match (statement, rows) {
            (NodeEnum::CreateTableAsStmt(create), Some(rows)) => {
                return self.create_table_as(create, rows).await;
            }
            (NodeEnum::DropStmt(drop), _) => return self.drop(drop).await,
            (NodeEnum::RenameStmt(rename), _) => return self.rename(rename).await,
            (NodeEnum::AlterTableStmt(alter), _) => {
                return self
                    .alter_table(alter)
                    .await
                    .map(|()| format!("ALTER {}", object_name(alter.objtype())));
            }
            (NodeEnum::CreateStmt(create), _) => self.create_table(create).await.and(Ok("CREATE TABLE")),
            (NodeEnum::IndexStmt(create), _) => self.create_index(create).await.and(Ok("CREATE INDEX")),
            (NodeEnum::CreateSeqStmt(create), _) => {
                self.create_sequence(create).await.and(Ok("CREATE SEQUENCE"))
            }
            (NodeEnum::AlterSeqStmt(alter), _) => self
                .alter_sequence(tree::present(&alter.sequence)?, &alter.options)
                .await
                .and(Ok("ALTER SEQUENCE")),
            (NodeEnum::TruncateStmt(truncate), _) => {
                self.truncate(&truncate.relations, truncate.restart_seqs).await.and(Ok("TRUNCATE TABLE"))
            }
            (NodeEnum::LockStmt(lock), _) => self.lock(lock).await.and(Ok("LOCK TABLE")),
            (NodeEnum::AlterRoleStmt(alter), _) => self.alter_role(alter).await.and(Ok("ALTER ROLE")),
            // Space is reclaimed unasked, and plans need no statistics.
            (NodeEnum::VacuumStmt(vacuum), _) => {
                for relation in &vacuum.rels {
                    self.find(tree::present(&node!(VacuumRelation, relation).relation)?)?;
                }
                Ok(if vacuum.is_vacuumcmd { "VACUUM" } else { "ANALYZE" })
            }
            (NodeEnum::CreateSchemaStmt(create), _) if create.schemaname == PUBLIC => self
                .skip_or(create.if_not_exists, error!(DUPLICATE_SCHEMA, "schema \"{PUBLIC}\" already exists"))
                .and(Ok("CREATE SCHEMA")),
            (NodeEnum::AlterOwnerStmt(alter), _) if alter.object_type() == ObjectType::ObjectSchema => {
                Ok("ALTER SCHEMA")
            }
            (other, _) => unsupported!("{}", tree::describe(other)),
        };
        tag.map(Into::into)
    }

    fn reader(&self) -> Reader {
        self.transaction.latest()
    }

    fn find(&self, name: &RangeVar) -> Result<Found> {
        catalog::find(&self.reader(), &self.session.settings(), name)
    }

    fn table(&self, name: &RangeVar) -> Result<Arc<Table>> {
        catalog::writable(&self.reader(), &self.session.settings(), name)
    }

    /// Finds a table, and waits for a lock on it. If it is replaced meanwhile, its name is looked up again.
    async fn locked(&mut self, name: &RangeVar, is_exclusive: bool) -> Result<Arc<Table>> {
        loop {
            let table = self.table(name)?;
            match if is_exclusive {
                self.transaction.lock_table(&table).await
            } else {
                self.transaction.share_table(&table).await
            } {
                Err(StoreError::TableReplaced) => self.transaction.forgive(),
                locked => return locked.map_err(Error::from).and_then(|()| self.table(name)),
            }
        }
    }

    /// Passes an error on or, after `IF EXISTS` or `IF NOT EXISTS`, makes a notice of it.
    fn skip_or(&self, may_skip: bool, error: Error) -> Result<()> {
        if !may_skip {
            return Err(error);
        }
        self.session.notify("NOTICE", error!(SUCCESSFUL_COMPLETION, "{}, skipping", error.message));
        Ok(())
    }

    /// Returns whether a relation exists. With `IF EXISTS`, one that does not is no error.
    fn exists(&self, name: &RangeVar, may_skip: bool) -> Result<bool> {
        self.find(name).map(|_| true).or_else(|error| self.skip_or(may_skip, error).and(Ok(false)))
    }

    /// Waits for others who are creating a relation of this name, and returns whether it is free.
    async fn claim(&mut self, name: &str, may_skip: bool) -> Result<bool> {
        self.transaction.lock_name(&format!("sql.relation.{name}")).await?;
        match catalog::find_public(&self.reader(), name) {
            Some(_) => self
                .skip_or(may_skip, error!(DUPLICATE_TABLE, "relation \"{name}\" already exists"))
                .and(Ok(false)),
            None => Ok(true),
        }
    }

    async fn claim_relation(&mut self, name: &RangeVar, may_skip: bool) -> Result<bool> {
        match (name.schemaname.as_str(), name.relpersistence.as_str()) {
            (_, "t") => unsupported!("a temporary table"),
            ("", _) if !self.session.settings().searches_public() => {
                fail!(INVALID_SCHEMA_NAME, "no schema has been selected to create in")
            }
            ("" | PUBLIC, _) => self.claim(&name.relname, may_skip).await,
            (schema, _) => {
                fail!(INVALID_SCHEMA_NAME, "schema \"{schema}\" does not exist, or is not for users' tables")
            }
        }
    }

    /// Makes up a name such as `table_column_key`, as PostgreSQL would, that is not taken.
    fn choose_name(&self, table: &Table, columns: &str, label: &str) -> String {
        let name = |number: u32| {
            let label = if number == 0 { label.into() } else { format!("{label}{number}") };
            let mut parts = [table.name.clone(), columns.into()];
            while parts.iter().map(|part| part.len() + usize::from(!part.is_empty())).sum::<usize>()
                + label.len()
                > NAME_BYTES_MAX
            {
                parts[usize::from(parts[0].len() <= parts[1].len())].pop();
            }
            parts.into_iter().filter(|part| !part.is_empty()).chain([label]).collect::<Vec<_>>().join("_")
        };
        let is_free = |name: &String| {
            catalog::find_public(&self.reader(), name).is_none()
                && !catalog::indexes(table).any(|it| it.name == name)
        };
        (0..).map(name).find(is_free).unwrap_or_default()
    }

    async fn drop(&mut self, drop: &DropStmt) -> Result<String> {
        let kind = drop.remove_type();
        if ![ObjectType::ObjectTable, ObjectType::ObjectIndex, ObjectType::ObjectSequence].contains(&kind) {
            unsupported!("DROP {}", object_name(kind));
        }
        for object in &drop.objects {
            let (name, what) = (
                tree::relation_of(&tree::words(&node!(List, object).items)),
                object_name(kind).to_lowercase(),
            );
            match (kind, catalog::try_find(&self.reader(), &self.session.settings(), &name)?) {
                (ObjectType::ObjectIndex, None) => self.skip_or(
                    drop.missing_ok,
                    error!(UNDEFINED_OBJECT, "index \"{}\" does not exist", name.relname),
                )?,
                (_, None) => self.skip_or(
                    drop.missing_ok,
                    error!(UNDEFINED_TABLE, "{what} \"{}\" does not exist", name.relname),
                )?,
                (ObjectType::ObjectTable, _) => {
                    let table = self.locked(&name, true).await?;
                    self.transaction.drop_table(&table).await?;
                }
                (ObjectType::ObjectIndex, Some(Found::Index(table))) => {
                    if catalog::indexes(&table).any(|index| index.name == name.relname && index.is_constraint)
                    {
                        fail!(
                            DEPENDENT_OBJECTS_STILL_EXIST,
                            "cannot drop index {} because a constraint requires it",
                            name.relname
                        );
                    }
                    self.transaction.drop_index(&table, &name.relname).await?;
                }
                (ObjectType::ObjectSequence, Some(Found::Sequence(_, table, position))) => {
                    self.drop_sequence(&table, position, drop).await?
                }
                _ => fail!(WRONG_OBJECT_TYPE, "\"{}\" is no {what}", name.relname),
            }
        }
        Ok(format!("DROP {}", object_name(kind)))
    }

    async fn truncate(&mut self, names: &[Node], restarts: bool) -> Result<()> {
        for name in names {
            let table = self.locked(node!(RangeVar, name), true).await?;
            let table = self.transaction.truncate(&table).await?;
            if restarts {
                self.transaction.renew_sequences(&table).await?;
            }
        }
        Ok(())
    }

    /// Readers never wait, and keep their snapshots through any change, so the weakest modes do nothing.
    async fn lock(&mut self, lock: &LockStmt) -> Result<()> {
        if lock.nowait {
            self.transaction.set_lock_timeout(Some(std::time::Duration::ZERO));
        }
        for name in &lock.relations {
            match node!(RangeVar, name) {
                name if lock.mode <= LockMode::RowShareLock as i32 => _ = self.find(name)?,
                name => {
                    self.session.check_writer("LOCK TABLE")?;
                    self.locked(name, lock.mode >= LockMode::ShareLock as i32).await?;
                }
            }
        }
        Ok(())
    }

    async fn alter_role(&mut self, alter: &AlterRoleStmt) -> Result<()> {
        let name = Some(&tree::present(&alter.role)?.rolename)
            .filter(|name| !name.is_empty())
            .unwrap_or(&self.session.user.name);
        for option in tree::options(&alter.options) {
            let Some(password) =
                tree::option_text(option).filter(|it| option.defname == "password" && !it.is_empty())
            else {
                unsupported!("ALTER ROLE, other than to set a password,");
            };
            if *name != self.session.user.name && self.session.role()? != Role::Admin {
                fail!(INSUFFICIENT_PRIVILEGE, "only an admin may set another user's password");
            }
            let verifier = if crate::wire::is_scram_verifier(&password) {
                password
            } else {
                crate::scram_verifier(&password)
            };
            if !self.transaction.set_scram_verifier(name, &verifier).await? {
                fail!(UNDEFINED_OBJECT, "role \"{name}\" does not exist");
            }
        }
        Ok(())
    }
}
