//! Statements that are not queries.

use std::sync::Arc;

use pg_query::NodeEnum;
use pg_query::protobuf::{
    DeclareCursorStmt, ExecuteStmt, ExplainStmt, FetchDirection, FetchStmt, PrepareStmt, TransactionStmt,
    TransactionStmtKind, VariableSetKind, VariableSetStmt,
};

use super::portal::{Holding, State, Tag};
use super::{Block, Outcome, PARAMETERS, Portal, Prepared, Results, Session, settings};
use crate::copy::{Format, Loader};
use crate::ddl::Definer;
use crate::error::Result;
use crate::plan::{Heading, Statement};
use crate::run::{Context, compute, explain::explain};
use crate::tree::{self, kind, required};
use crate::types::{Datum, Type, UNMODIFIED, text};

const CURSOR_BINARY: i32 = 0x1;
const CURSOR_HOLD: i32 = 0x20;

pub(super) fn ends_transaction(tree: &NodeEnum) -> bool {
    use TransactionStmtKind::{TransStmtCommit, TransStmtRollback};
    matches!(tree, NodeEnum::TransactionStmt(it) if matches!(it.kind(), TransStmtCommit | TransStmtRollback))
}

fn done(tag: &str) -> Result<Outcome> {
    Ok(Outcome::Done(tag.into()))
}

fn lines(lines: Vec<String>, tag: &str) -> Result<Outcome> {
    Ok(Outcome::Rows(Results::of_rows(lines.into_iter().map(|line| vec![line.into()]).collect(), tag.into())))
}

impl Session {
    pub(super) fn headings(
        &self,
        prepared: &Prepared,
        plan: Option<&Statement>,
    ) -> Result<Option<Vec<Heading>>> {
        let texts = |names: &[&str]| Some(names.iter().map(|&name| Heading::new(name, Type::Text)).collect());
        Ok(match &prepared.tree {
            _ if prepared.is_query() => plan.and_then(|plan| plan.headings.clone()),
            Some(NodeEnum::VariableShowStmt(show)) if show.name == "all" => {
                texts(&["name", "setting", "description"])
            }
            Some(NodeEnum::VariableShowStmt(show)) => texts(&[&settings::heading(&show.name)?]),
            Some(NodeEnum::ExplainStmt(_)) => texts(&["QUERY PLAN"]),
            Some(NodeEnum::FetchStmt(fetch)) if !fetch.ismove => {
                self.portals.get(&fetch.portalname).and_then(|it| it.headings.clone())
            }
            Some(NodeEnum::ExecuteStmt(execute)) => self
                .statement(&execute.name)?
                .plan(&self.guess(), &self.shared.settings())?
                .and_then(|plan| plan.headings.clone()),
            _ => None,
        })
    }

    /// The frequent statements come first, so that only the others pay for a large future.
    pub(super) async fn utility(&mut self, portal: &Portal) -> Result<Outcome> {
        match &portal.prepared.tree {
            None => Ok(Outcome::Empty),
            Some(NodeEnum::TransactionStmt(statement)) => self.control(statement).await,
            Some(NodeEnum::VariableShowStmt(show)) if show.name != "all" => {
                lines(vec![self.shared.settings().get(&show.name)?], "SHOW")
            }
            Some(tree) => Box::pin(self.rare_utility(tree, portal)).await,
        }
    }

    async fn rare_utility(&mut self, tree: &NodeEnum, portal: &Portal) -> Result<Outcome> {
        let shared = self.shared.clone();
        match tree {
            NodeEnum::VariableSetStmt(set) => self.set(set),
            NodeEnum::VariableShowStmt(_) => {
                let row =
                    |name: &str| vec![name.into(), shared.settings().get(name).ok().into(), Datum::Null];
                Ok(Outcome::Rows(Results::of_rows(
                    PARAMETERS.iter().map(|it| row(it.name)).collect(),
                    "SHOW".into(),
                )))
            }
            NodeEnum::ExplainStmt(statement) => self.explain(statement, portal).await,
            NodeEnum::DeclareCursorStmt(declare) => self.declare(declare, portal).await,
            NodeEnum::FetchStmt(fetch) => self.fetch(fetch),
            NodeEnum::ClosePortalStmt(close) if close.portalname.is_empty() => {
                self.portals.clear();
                done("CLOSE CURSOR ALL")
            }
            NodeEnum::ClosePortalStmt(close) => self.take_portal(&close.portalname).and(done("CLOSE CURSOR")),
            NodeEnum::PrepareStmt(prepare) => self.prepare(prepare).await,
            NodeEnum::ExecuteStmt(execute) => self.execute_named(execute).await,
            NodeEnum::DeallocateStmt(deallocate) if deallocate.isall => {
                self.statements.clear();
                done("DEALLOCATE ALL")
            }
            NodeEnum::DeallocateStmt(deallocate) => {
                self.statement(&deallocate.name)?;
                self.statements.remove(&deallocate.name);
                done("DEALLOCATE")
            }
            NodeEnum::DiscardStmt(discard)
                if discard.target() == pg_query::protobuf::DiscardMode::DiscardAll =>
            {
                self.check_outside_block("DISCARD ALL")?;
                (self.statements, self.portals) = Default::default();
                shared.reset_all();
                done("DISCARD ALL")
            }
            NodeEnum::CopyStmt(copy) => {
                let format = Format::of(copy)?;
                if copy.is_from {
                    shared.check_writable("COPY FROM")?;
                    return Ok(Outcome::CopyIn(Box::new(
                        Loader::new(copy, format, &shared, self.transaction().await?).await?,
                    )));
                }
                match (
                    self.run_query(portal).await?,
                    portal.plan.as_ref().and_then(|plan| plan.headings.clone()),
                ) {
                    (Outcome::Rows(results), Some(headings)) => {
                        Ok(Outcome::CopyOut(results, headings, format))
                    }
                    _ => unsupported!("COPY of a write without RETURNING"),
                }
            }
            _ => {
                match tree {
                    NodeEnum::LockStmt(_) if self.block != Block::Open => {
                        fail!(NO_ACTIVE_SQL_TRANSACTION, "LOCK TABLE can only be used in transaction blocks")
                    }
                    NodeEnum::VacuumStmt(vacuum) if vacuum.is_vacuumcmd => {
                        self.check_outside_block("VACUUM")?
                    }
                    NodeEnum::IndexStmt(index) if index.concurrent => {
                        self.check_outside_block("CREATE INDEX CONCURRENTLY")?;
                        shared.check_writable("CREATE INDEX")?
                    }
                    NodeEnum::LockStmt(_) | NodeEnum::VacuumStmt(_) => {}
                    _ => shared.check_writable(&tree::describe(tree))?,
                }
                let mut rows = None;
                if let (NodeEnum::CreateTableAsStmt(_), Some(plan)) = (tree, &portal.plan)
                    && let Outcome::Rows(results) = self.run_query(portal).await?
                {
                    rows = plan.headings.clone().map(|headings| (headings, results));
                }
                let transaction = self.transaction().await?;
                shared
                    .interruptible(Definer::new(&shared, transaction).run(tree, rows))
                    .await
                    .map(Outcome::Done)
            }
        }
    }

    fn check_outside_block(&self, what: &str) -> Result<()> {
        if self.block == Block::Open {
            fail!(ACTIVE_SQL_TRANSACTION, "{what} cannot run inside a transaction block");
        }
        Ok(())
    }

    async fn control(&mut self, statement: &TransactionStmt) -> Result<Outcome> {
        use TransactionStmtKind::*;
        let kind = statement.kind();
        if statement.chain {
            unsupported!("AND CHAIN");
        }
        if matches!(kind, TransStmtCommit | TransStmtRollback) && self.block == Block::Implicit {
            self.shared
                .notify("WARNING", error!(NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress"));
        }
        match kind {
            TransStmtBegin | TransStmtStart => {
                if std::mem::replace(&mut self.block, Block::Open) == Block::Open {
                    self.shared.notify(
                        "WARNING",
                        error!(ACTIVE_SQL_TRANSACTION, "there is already a transaction in progress"),
                    );
                }
                self.set_modes(&statement.options, "")?;
                done(if kind == TransStmtBegin { "BEGIN" } else { "START TRANSACTION" })
            }
            TransStmtCommit if self.block != Block::Failed => self.commit().await.and(done("COMMIT")),
            TransStmtCommit | TransStmtRollback => {
                self.end(false);
                done("ROLLBACK")
            }
            TransStmtSavepoint | TransStmtRelease | TransStmtRollbackTo => unsupported!("SAVEPOINT"),
            _ => unsupported!("PREPARE TRANSACTION"),
        }
    }

    /// Sets the modes of this transaction or, with the prefix `default_`, of later ones.
    fn set_modes(&mut self, modes: &[pg_query::Node], prefix: &str) -> Result<()> {
        tree::options(modes).try_for_each(|mode| {
            self.set_value(&[prefix, &mode.defname].concat(), tree::option_text(mode).as_deref(), false)
        })
    }

    fn set_value(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Result<()> {
        if name == "transaction_isolation"
            && self.has_queried
            && value != Some(&self.shared.settings().get(name)?)
        {
            fail!(ACTIVE_SQL_TRANSACTION, "SET TRANSACTION ISOLATION LEVEL must be called before any query");
        }
        self.shared.set(name, value, is_local)
    }

    fn set(&mut self, set: &VariableSetStmt) -> Result<Outcome> {
        match (set.kind(), set.name.as_str()) {
            (VariableSetKind::VarSetMulti, "TRANSACTION") => self.set_modes(&set.args, "")?,
            (VariableSetKind::VarSetMulti, "SESSION CHARACTERISTICS") => {
                self.set_modes(&set.args, "default_")?
            }
            (VariableSetKind::VarSetMulti, name) => unsupported!("SET {name}"),
            (VariableSetKind::VarSetValue, name) => {
                let Some(mut values) = set.args.iter().map(tree::literal).collect::<Option<Vec<_>>>() else {
                    unsupported!("this form of SET {name}")
                };
                values
                    .iter_mut()
                    .filter(|_| name == "search_path")
                    .for_each(|schema| *schema = text::quote_identifier(schema));
                self.set_value(name, Some(&values.join(", ")), set.is_local)?;
            }
            (VariableSetKind::VarResetAll, _) => self.shared.reset_all(),
            (VariableSetKind::VarSetCurrent, _) => {}
            (_, name) => self.set_value(name, None, set.is_local)?,
        }
        done(if matches!(set.kind(), VariableSetKind::VarReset | VariableSetKind::VarResetAll) {
            "RESET"
        } else {
            "SET"
        })
    }

    async fn explain(&mut self, statement: &ExplainStmt, portal: &Portal) -> Result<Outcome> {
        let mut runs = false;
        for option in tree::options(&statement.options) {
            match (option.defname.as_str(), tree::option_text(option)) {
                ("analyze", _) => runs = tree::option_flag(option)?,
                ("format", Some(format)) if format != "text" => unsupported!("EXPLAIN with FORMAT {format}"),
                _ => {}
            }
        }
        let (Some(plan), reader) = self.current_plan(&portal.prepared).await? else {
            unsupported!("EXPLAIN of this statement")
        };
        let context = Context::new(&self.shared, reader, plan.slots, portal.parameters.clone());
        let mut explanation = compute(false, || explain(&plan, &context))?;
        if runs {
            let (start, mut count) = (std::time::Instant::now(), 0);
            if let Outcome::Rows(mut results) = self.run_query(portal).await? {
                results.fetch(|row| {
                    row.drain(..)
                        .try_for_each(|value| value.loaded().map(drop))
                        .map(|()| count += 1)
                        .and(Ok(true))
                })?;
                explanation.push(format!("Rows: {count}"));
            }
            explanation.push(format!("Execution Time: {:.3} ms", start.elapsed().as_secs_f64() * 1000.0));
        }
        lines(explanation, "EXPLAIN")
    }

    async fn declare(&mut self, declare: &DeclareCursorStmt, portal: &Portal) -> Result<Outcome> {
        let holding = if declare.options & CURSOR_HOLD == 0 { Holding::No } else { Holding::OnCommit };
        if declare.options & CURSOR_BINARY != 0 {
            unsupported!("a BINARY cursor");
        }
        if holding == Holding::No && self.block != Block::Open {
            fail!(NO_ACTIVE_SQL_TRANSACTION, "DECLARE CURSOR can only be used in transaction blocks");
        }
        let Outcome::Rows(results) = self.run_query(portal).await? else {
            unsupported!("a cursor for this statement")
        };
        let (headings, state) =
            (portal.plan.as_ref().and_then(|plan| plan.headings.clone()), State::Started(results));
        let cursor = Portal {
            prepared: portal.prepared.clone(),
            headings,
            formats: Vec::new(),
            parameters: Arc::default(),
            plan: None,
            state,
            holding,
        };
        self.name_portal(declare.portalname.clone(), cursor).and(done("DECLARE CURSOR"))
    }

    fn fetch(&mut self, fetch: &FetchStmt) -> Result<Outcome> {
        let Some(Portal { state: State::Started(results), .. }) = self.portals.get(&fetch.portalname) else {
            fail!(INVALID_CURSOR_NAME, "cursor \"{}\" does not exist", fetch.portalname);
        };
        if fetch.direction() != FetchDirection::FetchForward || fetch.how_many <= 0 {
            unsupported!("moving a cursor other than forward");
        }
        let mut results = results.clone();
        (results.left, results.tag) = (fetch.how_many as u64, Tag::Counting("FETCH"));
        if !fetch.ismove {
            return Ok(Outcome::Rows(results));
        }
        results.fetch(|_| Ok(true))?;
        done(&format!("MOVE {}", fetch.how_many as u64 - results.left))
    }

    async fn prepare(&mut self, prepare: &PrepareStmt) -> Result<Outcome> {
        let types = prepare
            .argtypes
            .iter()
            .map(|name| Ok(tree::type_named(node!(TypeName, name))?.0))
            .collect::<Result<_>>()?;
        let prepared =
            Arc::new(Prepared::new(Some(kind(required(&prepare.query)?)?.clone()), Some(types), false));
        self.tentative_plan(&prepared).await?;
        self.name_statement(prepare.name.clone(), prepared).and(done("PREPARE"))
    }

    async fn execute_named(&mut self, execute: &ExecuteStmt) -> Result<Outcome> {
        let (prepared, shared, reader) = (self.statement(&execute.name)?, self.shared.clone(), self.guess());
        let parameters = |types: &[Type]| {
            if types.len() != execute.params.len() {
                fail!(SYNTAX_ERROR, "wrong number of parameters for prepared statement \"{}\"", execute.name);
            }
            let values: Vec<_> =
                execute.params.iter().zip(types).map(|(node, &ty)| (node, ty, UNMODIFIED)).collect();
            crate::run::Formula::new(&shared, reader, &values, None)?.eval(Vec::new())
        };
        let portal = self.bind(&prepared, parameters, Vec::new()).await?;
        self.run_query(&portal).await
    }
}
