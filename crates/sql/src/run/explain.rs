//! Describes a plan, with the indexes that it would use if it ran now.

use super::join::{Method, method};
use super::scan::{Equality, Order};
use super::sort::presorted;
use super::{Context, Frame};
use crate::error::Result;
use crate::expr::{Expr, Kind};
use crate::plan::{Action, Body, Change, Modify, Plan, Scan, Statement};
use crate::types::Datum;

struct Explanation<'a> {
    context: &'a Context,
    lines: Vec<String>,
}

pub fn explain(statement: &Statement, context: &Context) -> Result<Vec<String>> {
    let mut explanation = Explanation { context, lines: Vec::new() };
    match &statement.body {
        Body::Query(plan) => explanation.plan(plan, 0)?,
        Body::Modify(modify) => explanation.modify(modify, 0)?,
    }
    statement.prelude.iter().try_for_each(|(_, modify)| explanation.modify(modify, 1))?;
    Ok(explanation.lines)
}

impl Explanation<'_> {
    fn line(&mut self, depth: usize, text: &str) {
        let arrow = depth.checked_sub(1).map(|depth| format!("{}  ->  ", " ".repeat(6 * depth)));
        self.lines.push(arrow.unwrap_or_default() + text);
    }

    fn modify(&mut self, modify: &Modify, depth: usize) -> Result<()> {
        let verb = match &modify.action {
            Action::Insert(_) => "Insert",
            Action::Change(_, Change::Update(_)) => "Update",
            Action::Change(_, Change::Delete) => "Delete",
            Action::Change(_, Change::Lock { .. }) => "LockRows",
        };
        self.line(depth, &format!("{verb} on {}", modify.table.name));
        self.plan(&modify.source, depth + 1)
    }

    fn plan(&mut self, plan: &Plan, depth: usize) -> Result<()> {
        let (name, inputs): (String, Vec<&Plan>) = match plan {
            Plan::Scan(scan) => return self.scan(scan, &[], None, depth).map(drop),
            Plan::Project(input, values) | Plan::Filter(input, values) => {
                self.plan(input, depth)?;
                return self.subqueries(values, depth + 1);
            }
            Plan::Sort(input, keys) => {
                let lines = self.lines.len();
                if let Some((scan, order)) = presorted(input, keys)
                    && self.scan(scan, &[], order, depth)?
                {
                    return Ok(());
                }
                self.lines.truncate(lines);
                ("Sort".into(), vec![input])
            }
            Plan::Join(join) => match method(join) {
                Method::LookUp(scan, columns) => {
                    self.line(depth, "Lookup Join");
                    self.plan(&join.left, depth + 1)?;
                    return self.scan(scan, &columns, None, depth + 1).map(drop);
                }
                _ => (
                    (if join.keys.is_empty() { "Nested Loop" } else { "Hash Join" }).into(),
                    vec![&join.left, &join.right],
                ),
            },
            Plan::Values(rows) => {
                ((if rows.len() == 1 { "Result" } else { "Values Scan" }).into(), Vec::new())
            }
            Plan::System(table, _) => (format!("Catalog Scan on {}", table.name), Vec::new()),
            Plan::Sequence(_) => ("Sequence Scan".into(), Vec::new()),
            Plan::Shared(shared) => ("CTE Scan".into(), shared.plan.iter().collect()),
            Plan::Recursive { seed, step, .. } => ("Recursive Union".into(), vec![seed, step]),
            Plan::Working => ("WorkTable Scan".into(), Vec::new()),
            Plan::Group { input, keys, .. } => {
                ((if keys.is_empty() { "Aggregate" } else { "HashAggregate" }).into(), vec![input])
            }
            Plan::Window(input, _) => ("WindowAgg".into(), vec![input]),
            Plan::Expand(input, _) => ("ProjectSet".into(), vec![input]),
            Plan::Distinct(input, _) => ("Unique".into(), vec![input]),
            Plan::Limit(input, _) => ("Limit".into(), vec![input]),
            Plan::Append(inputs) => ("Append".into(), inputs.iter().collect()),
            Plan::Match { input, other, .. } => ("SetOp".into(), vec![input, other]),
        };
        self.line(depth, &name);
        if self.lines.len() > 10_000 {
            fail!(STATEMENT_TOO_COMPLEX, "the plan is too large to show");
        }
        inputs.into_iter().try_for_each(|input| self.plan(input, depth + 1))
    }

    /// Describes a scan, and returns whether it has the order that was asked for.
    fn scan(&mut self, scan: &Scan, looked_up: &[usize], order: Order, depth: usize) -> Result<bool> {
        // The choice of an index does not depend on values, so any stands in for one that is not known yet.
        let is_known = |value: &Expr| value.is_cheap() && !value.reads_arguments();
        let mut bounds = scan.bounds.clone();
        bounds
            .iter_mut()
            .filter(|it| !is_known(&it.value))
            .for_each(|it| it.value = Expr::constant(true, it.value.ty));
        let choices = scan.choices.iter().filter(|choice| !choice.reads_arguments()).cloned().collect();
        let known =
            Scan { table: scan.table.clone(), slot: scan.slot, conditions: Vec::new(), bounds, choices };
        let equalities: Vec<Equality> = looked_up.iter().map(|&column| (column, Datum::Bool(true))).collect();
        let frame: Frame<'_> = self.context.frame();
        let queries = frame.queries(&known, &equalities, order)?;
        let (access, table) = (self.context.reader.access(&queries)?, &scan.table);
        match access.index.as_ref().or(queries[0].is_ordered().then_some(&table.primary_key_name)) {
            Some(index) => self.line(depth, &format!("Index Scan using {index} on {}", table.name)),
            None => self.line(depth, &format!("Seq Scan on {}", table.name)),
        }
        if !access.columns.is_empty() {
            let names: Vec<&str> = access.columns.iter().map(|&it| table.columns[it].name.as_str()).collect();
            self.lines.push(format!("{}  Index Cond: ({})", " ".repeat(6 * depth), names.join(", ")));
        }
        self.subqueries(&scan.conditions, depth + 1)?;
        Ok(queries[0].is_ordered())
    }

    fn subqueries(&mut self, values: &[Expr], depth: usize) -> Result<()> {
        for value in values {
            if let Kind::Subquery(subquery) = &value.kind {
                self.line(depth, "SubPlan");
                self.plan(&subquery.plan, depth + 1)?;
            }
            self.subqueries(&value.operands, depth)?;
        }
        Ok(())
    }
}
