//! Binds whole queries: `WITH`, set operations and `VALUES`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use pg_query::NodeEnum;
use pg_query::protobuf::{CommonTableExpr, RangeVar, SelectStmt, SetOperation, WithClause};

use super::scope::Scope;
use super::{Binder, Relation};
use crate::error::Result;
use crate::expr::Expr;
use crate::plan::{Heading, Plan, Shared};
use crate::tree::{self, kind, required};
use crate::types::Type;

/// A query of `WITH`.
pub(super) struct Named {
    name: String,
    headings: Option<Vec<Heading>>,
    rows: Rows,
}

enum Rows {
    Shared(Arc<Shared>),
    /// Those of the last step, in a recursive query that is being bound in this frame.
    Working {
        frame: usize,
        is_used: bool,
    },
}

impl Binder<'_> {
    /// Binds a query whose columns all get a type.
    pub(super) fn query(&mut self, select: &SelectStmt) -> Result<Relation> {
        let relation = self.open_query(select)?;
        self.settle(relation)
    }

    /// Binds a query, and leaves its literals for the caller to give a type.
    pub(super) fn open_query(&mut self, select: &SelectStmt) -> Result<Relation> {
        if select.into_clause.is_some() || !select.locking_clause.is_empty() {
            unsupported!(
                "{} inside another query",
                if select.into_clause.is_some() { "SELECT INTO" } else { "FOR UPDATE" }
            );
        }
        self.with(&select.with_clause, |binder| {
            let is_simple = select.op() == SetOperation::SetopNone && select.values_lists.is_empty();
            let mut relation = match is_simple {
                true => binder.select(select)?,
                false if select.values_lists.is_empty() => binder.set_operation(select)?,
                false => binder.values_list(select)?,
            };
            if !is_simple && !select.sort_clause.is_empty() {
                let mut targets =
                    relation.headings.iter().map(|it| it.name.clone()).zip(relation.columns()).collect();
                let order = binder.within(&mut Scope::of("", &relation.headings), |it| {
                    it.order(&select.sort_clause, &mut targets)
                })?;
                relation = binder.arrange(relation.plan, targets, order, Vec::new(), false)?;
            }
            if select.limit_count.is_some() || select.limit_offset.is_some() {
                relation.plan = Plan::Limit(Box::new(relation.plan), binder.limit(select)?);
            }
            Ok(relation)
        })
    }

    /// Binds a statement in a scope of its own, with its `WITH` queries in reach.
    pub(super) fn with<T>(
        &mut self,
        clause: &Option<WithClause>,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.count_step()?;
        let (collected, known) = (std::mem::take(&mut self.collected), self.named.len());
        self.depth += 1;
        let bound = self.within(&mut Scope::default(), |binder| {
            for node in clause.iter().flat_map(|clause| &clause.ctes) {
                let query = node!(CommonTableExpr, node);
                if binder.named[known..].iter().any(|named| named.name == query.ctename) {
                    fail!(DUPLICATE_ALIAS, "WITH query name \"{}\" specified more than once", query.ctename);
                }
                let is_recursive = clause.as_ref().is_some_and(|clause| clause.recursive);
                match binder.nested(|binder| binder.name_query(query, is_recursive))? {
                    (named, arguments) if arguments.is_empty() => binder.named.push(named),
                    _ => unsupported!("a WITH query that reads an outer query's columns"),
                }
            }
            bind(binder)
        });
        self.depth -= 1;
        self.collected = collected;
        self.named.truncate(known);
        bound
    }

    fn name_query(&mut self, query: &CommonTableExpr, is_recursive: bool) -> Result<Named> {
        let slot = self.slot();
        let (plan, headings) = match kind(required(&query.ctequery)?)? {
            _ if query.search_clause.is_some() || query.cycle_clause.is_some() => {
                unsupported!("SEARCH or CYCLE")
            }
            NodeEnum::SelectStmt(select) if select.locking_clause.is_empty() => {
                let is_union = select.op() == SetOperation::SetopUnion
                    && select.sort_clause.is_empty()
                    && select.limit_count.is_none();
                let Relation { plan, headings } = if is_recursive && is_union {
                    self.recursive(query, select)?
                } else {
                    self.query(select)?
                };
                (Some(plan), Some(headings))
            }
            _ if self.depth > 1 => unsupported!("a WITH query that writes or locks, below the top level,"),
            other => {
                let (modify, headings) = self.modify(other)?;
                self.prelude.push((slot, modify));
                (None, headings)
            }
        };
        let rows = Rows::Shared(Arc::new(Shared { slot, plan, uses: AtomicUsize::new(0) }));
        Ok(Named {
            name: query.ctename.clone(),
            headings: headings.map(|it| renamed(it, query)).transpose()?,
            rows,
        })
    }

    fn recursive(&mut self, query: &CommonTableExpr, union: &SelectStmt) -> Result<Relation> {
        let seed = self.query(required(&union.larg)?)?;
        let rows = Rows::Working { frame: self.frames.len(), is_used: false };
        self.named.push(Named {
            name: query.ctename.clone(),
            headings: Some(renamed(seed.headings.clone(), query)?),
            rows,
        });
        let step = self.open_query(required(&union.rarg)?)?;
        let is_recursive =
            matches!(self.named.pop(), Some(Named { rows: Rows::Working { is_used: true, .. }, .. }));
        let types: Vec<Type> = seed.headings.iter().map(|heading| heading.ty).collect();
        let (seed, step) = self.align("UNION", seed, step, !union.all)?;
        if !is_recursive {
            return Ok(combine(union, seed, step));
        }
        if !seed.headings.iter().map(|heading| heading.ty).eq(types) {
            fail!(
                DATATYPE_MISMATCH,
                "recursive query \"{}\" has other types overall than in its first term",
                query.ctename
            );
        }
        let plan =
            Plan::Recursive { seed: Box::new(seed.plan), step: Box::new(step.plan), is_distinct: !union.all };
        Ok(Relation { plan, headings: seed.headings })
    }

    pub(super) fn named_query(&mut self, name: &RangeVar) -> Result<Option<Relation>> {
        let Some(named) =
            self.named.iter_mut().rfind(|named| name.schemaname.is_empty() && named.name == name.relname)
        else {
            return Ok(None);
        };
        let plan = match &mut named.rows {
            Rows::Shared(shared) => {
                // A use inside a subquery can be run many times.
                shared.uses.fetch_add(self.frames.len(), Ordering::Relaxed);
                Plan::Shared(shared.clone())
            }
            Rows::Working { frame, is_used: is_used @ false } if *frame == self.frames.len() => {
                *is_used = true;
                Plan::Working
            }
            _ => fail!(
                INVALID_RECURSION,
                "query \"{}\" may refer to itself once, and not in a subquery",
                named.name
            ),
        };
        let Some(headings) = named.headings.clone() else {
            unsupported!("reading a WITH query without RETURNING")
        };
        Ok(Some(Relation { plan, headings }))
    }

    fn values_list(&mut self, select: &SelectStmt) -> Result<Relation> {
        let mut rows = self.value_rows(select, |binder, _, node| binder.value(node))?;
        let mut headings = Vec::new();
        for position in 0..rows[0].len() {
            let placeholder = || Expr::constant(false, Type::Bool);
            let column =
                rows.iter_mut().map(|row| std::mem::replace(&mut row[position], placeholder())).collect();
            let (column, ty, modifier) = self.unify("VALUES", column)?;
            rows.iter_mut().zip(column).for_each(|(row, value)| row[position] = value);
            headings.push(Heading { name: format!("column{}", position + 1), ty, modifier });
        }
        Ok(Relation { plan: Plan::Values(rows), headings })
    }

    /// Binds each value of `VALUES` by a function, which is told its position.
    pub(super) fn value_rows(
        &mut self,
        select: &SelectStmt,
        mut bind: impl FnMut(&mut Self, usize, &pg_query::Node) -> Result<Expr>,
    ) -> Result<Vec<Vec<Expr>>> {
        let mut rows: Vec<Vec<Expr>> = Vec::new();
        for row in &select.values_lists {
            let nodes = &node!(List, row).items;
            if rows.first().is_some_and(|first| first.len() != nodes.len()) {
                fail!(SYNTAX_ERROR, "VALUES lists must all be the same length");
            }
            rows.push(
                nodes
                    .iter()
                    .enumerate()
                    .map(|(position, node)| bind(self, position, node))
                    .collect::<Result<_>>()?,
            );
        }
        Ok(rows)
    }

    fn set_operation(&mut self, select: &SelectStmt) -> Result<Relation> {
        let (left, right) =
            (self.open_query(required(&select.larg)?)?, self.open_query(required(&select.rarg)?)?);
        let name = select.op().as_str_name().trim_start_matches("SETOP_");
        let (left, right) =
            self.align(name, left, right, !select.all || select.op() != SetOperation::SetopUnion)?;
        Ok(combine(select, left, right))
    }

    /// Gives two queries' columns the same types.
    fn align(
        &mut self,
        name: &str,
        left: Relation,
        right: Relation,
        compares: bool,
    ) -> Result<(Relation, Relation)> {
        if left.headings.len() != right.headings.len() {
            fail!(SYNTAX_ERROR, "each {name} query must have the same number of columns");
        }
        let mut columns = Vec::new();
        for pair in left.columns().into_iter().zip(right.columns()) {
            let (pair, ty, modifier) = self.unify(name, <[Expr; 2]>::from(pair).into())?;
            if compares {
                self.key(pair[0].clone())?;
            }
            columns.push((ty, modifier));
        }
        let mut convert = |relation| {
            let mut relation =
                self.retype(relation, |binder, position, value| binder.implicit(value, columns[position].0))?;
            relation
                .headings
                .iter_mut()
                .zip(&columns)
                .for_each(|(heading, (_, modifier))| heading.modifier = *modifier);
            Ok::<_, crate::error::Error>(relation)
        };
        Ok((convert(left)?, convert(right)?))
    }

    fn settle(&mut self, relation: Relation) -> Result<Relation> {
        self.retype(relation, |binder, _, value| binder.settled(value))
    }

    /// Converts each column. Where the query's last step computes them, that is done in its place, so that
    /// literals and parameters take the types.
    pub(super) fn retype(
        &mut self,
        mut relation: Relation,
        mut convert: impl FnMut(&mut Self, usize, Expr) -> Result<Expr>,
    ) -> Result<Relation> {
        if let Some(values) = computed(&mut relation.plan) {
            for (position, heading) in
                relation.headings.iter_mut().enumerate().filter(|(_, it)| it.ty == Type::Unknown)
            {
                values[position] = convert(self, position, values[position].clone())?;
                *heading = Heading::of(&heading.name, &values[position]);
            }
        }
        let columns = relation.columns().into_iter().enumerate();
        let values =
            columns.map(|(position, value)| convert(self, position, value)).collect::<Result<Vec<_>>>()?;
        relation
            .headings
            .iter_mut()
            .zip(&values)
            .for_each(|(heading, value)| *heading = Heading::of(&heading.name, value));
        if values.iter().any(|value| value.column().is_none()) {
            relation.plan = relation.plan.project(values);
        }
        Ok(relation)
    }
}

/// Returns the expressions that a `SELECT` computes its targets by.
fn computed(plan: &mut Plan) -> Option<&mut Vec<Expr>> {
    match plan {
        Plan::Project(_, values)
            if values.iter().any(|it| it.ty == Type::Unknown && it.column().is_none()) =>
        {
            match plan {
                Plan::Project(_, values) => Some(values),
                _ => None,
            }
        }
        Plan::Project(input, _) | Plan::Sort(input, _) | Plan::Distinct(input, _) | Plan::Limit(input, _) => {
            computed(input)
        }
        _ => None,
    }
}

fn renamed(mut headings: Vec<Heading>, query: &CommonTableExpr) -> Result<Vec<Heading>> {
    if query.aliascolnames.len() > headings.len() {
        fail!(INVALID_COLUMN_REFERENCE, "WITH query \"{}\" has fewer columns than are named", query.ctename);
    }
    headings
        .iter_mut()
        .zip(tree::words(&query.aliascolnames))
        .for_each(|(heading, name)| heading.name = name.into());
    Ok(headings)
}

fn combine(select: &SelectStmt, left: Relation, right: Relation) -> Relation {
    let columns = left.columns();
    let distinct = |plan| if select.all { plan } else { Plan::Distinct(Box::new(plan), columns) };
    let plan = match select.op() {
        SetOperation::SetopUnion => distinct(Plan::Append(vec![left.plan, right.plan])),
        operation => Plan::Match {
            input: Box::new(distinct(left.plan)),
            other: Box::new(right.plan),
            keeps_matches: operation == SetOperation::SetopIntersect,
        },
    };
    Relation { plan, headings: left.headings }
}
