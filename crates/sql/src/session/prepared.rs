//! Statements that have been parsed, each with the plan that it last had.

use std::sync::Arc;

use dolmen_store::Reader;
use parking_lot::Mutex;
use pg_query::NodeEnum;

use super::{Block, Session, Settings};
use crate::bind::Binder;
use crate::error::Result;
use crate::plan::{Heading, Statement};
use crate::run::compute;
use crate::tree;
use crate::types::Type;

const RECENT_MAX: usize = 256;

/// Longer text is not kept, and is bound off the network's thread.
const SHORT_BYTES: usize = 8 << 10;

pub struct Prepared {
    /// Absent for text without a statement.
    pub tree: Option<NodeEnum>,
    declared: Option<Vec<Type>>,
    is_short: bool,
    plan: Mutex<Option<(Basis, Arc<Statement>)>>,
}

/// What names were resolved against: the catalog's revision, and whether `public` was searched.
type Basis = (u64, bool);

impl Prepared {
    pub fn new(tree: Option<NodeEnum>, declared: Option<Vec<Type>>, is_short: bool) -> Prepared {
        Prepared { tree, declared, is_short, plan: Mutex::default() }
    }

    /// Returns the part that has a plan: the statement itself, or the query inside it.
    pub fn query(&self) -> Option<&NodeEnum> {
        let node = match self.tree.as_ref()? {
            NodeEnum::ExplainStmt(it) => &it.query,
            NodeEnum::DeclareCursorStmt(it) => &it.query,
            NodeEnum::CreateTableAsStmt(it) => &it.query,
            NodeEnum::CopyStmt(it) => &it.query,
            query @ (NodeEnum::SelectStmt(_)
            | NodeEnum::InsertStmt(_)
            | NodeEnum::UpdateStmt(_)
            | NodeEnum::DeleteStmt(_)) => return Some(query),
            _ => return None,
        };
        node.as_ref()?.node.as_ref()
    }

    pub fn is_query(&self) -> bool {
        self.query().zip(self.tree.as_ref()).is_some_and(|(query, tree)| std::ptr::eq(query, tree))
    }

    /// Returns a plan for a reader's definitions.
    pub fn plan(&self, reader: &Reader, settings: &Settings) -> Result<Option<Arc<Statement>>> {
        let Some(query) = self.query() else { return Ok(None) };
        let (basis, is_shared) =
            ((reader.catalog_changed_at(), settings.searches_public()), !reader.has_own_definitions());
        if let Some((_, plan)) = self.plan.lock().as_ref().filter(|(known, _)| is_shared && *known == basis) {
            return Ok(Some(plan.clone()));
        }
        let plan = Arc::new(compute(self.is_short, || {
            Binder::new(reader, settings, self.declared.as_deref()).statement(query)
        })?);
        *self.plan.lock() = is_shared.then(|| (basis, plan.clone()));
        Ok(Some(plan))
    }
}

impl Session {
    /// Parses text into statements. Only those of the extended protocol have parameters.
    pub fn parse(&mut self, text: String, declared: Option<Vec<Type>>) -> Result<Arc<[Arc<Prepared>]>> {
        if let Some(known) = self.recent.get(&text).filter(|known| known[0].declared == declared) {
            return Ok(known.clone());
        }
        let is_short = text.len() <= SHORT_BYTES;
        let mut trees: Vec<_> = tree::parse(&text)?
            .into_iter()
            .map(crate::copy::with_query)
            .map(crate::ddl::without_into)
            .map(Some)
            .collect();
        trees.resize(trees.len().max(1), None);
        let statements: Arc<[_]> =
            trees.into_iter().map(|tree| Arc::new(Prepared::new(tree, declared.clone(), is_short))).collect();
        if self.recent.len() >= RECENT_MAX {
            self.recent.clear();
        }
        self.recent.extend(is_short.then(|| (text, statements.clone())));
        Ok(statements)
    }

    pub(super) fn check_usable(&self, prepared: &Prepared) -> Result<()> {
        if self.block == Block::Failed && !prepared.tree.as_ref().is_none_or(super::utility::ends_transaction)
        {
            fail!(
                IN_FAILED_SQL_TRANSACTION,
                "current transaction is aborted, commands ignored until end of transaction block"
            );
        }
        Ok(())
    }

    /// Returns a plan from what this node has now. Only if that fails does it wait to be up to date.
    pub async fn tentative_plan(&mut self, prepared: &Prepared) -> Result<Option<Arc<Statement>>> {
        self.check_usable(prepared)?;
        match prepared.plan(&self.guess(), &self.shared.settings()) {
            Err(_) => Ok(Box::pin(self.current_plan(prepared)).await?.0),
            plan => plan,
        }
    }

    /// Returns a plan, and a reader that has every write which was acknowledged before the statement came.
    pub(super) async fn current_plan(
        &mut self,
        prepared: &Prepared,
    ) -> Result<(Option<Arc<Statement>>, Reader)> {
        let reader = self.transaction().await?.reader().await?;
        Ok((prepared.plan(&reader, &self.shared.settings())?, reader))
    }

    /// Returns the types of a statement's parameters, and the headings of its rows.
    pub async fn describe(&mut self, prepared: &Prepared) -> Result<(Vec<Type>, Option<Vec<Heading>>)> {
        let mut plan = self.tentative_plan(prepared).await?;
        if plan.as_ref().is_some_and(|plan| plan.reads_state) {
            plan = self.current_plan(prepared).await?.0;
        }
        Ok((prepared.parameters(plan.as_deref()).to_vec(), self.headings(prepared, plan.as_deref())?))
    }
}

impl Prepared {
    pub fn parameters<'a>(&'a self, plan: Option<&'a Statement>) -> &'a [Type] {
        plan.map_or(self.declared.as_deref().unwrap_or_default(), |plan| &plan.parameters)
    }
}
