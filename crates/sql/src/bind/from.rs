//! Binds `FROM`: tables, subqueries, functions and joins.

use std::sync::Arc;

use dolmen_store::Table;
use pg_query::protobuf::{Alias, JoinExpr, JoinType, RangeFunction, RangeVar};
use pg_query::{Node, NodeEnum};

use super::scope::{Field, Scope, field_named};
use super::{Binder, Relation};
use crate::catalog::{self, Found};
use crate::error::Result;
use crate::expr::{Comparison, Expr, Kind};
use crate::functions::Body;
use crate::plan::{Heading, Invocation, Join, Plan, Scan};
use crate::planner;
use crate::tree::{self, kind, required};
use crate::types::Type;

/// Rows, and the names of their columns.
pub(super) type Input = (Plan, Scope);

/// Returns whether an item of `FROM` can read the columns of those before it.
fn is_lateral(node: &Node) -> bool {
    match &node.node {
        Some(NodeEnum::RangeFunction(_)) => true,
        Some(NodeEnum::RangeSubselect(subquery)) => subquery.lateral,
        Some(NodeEnum::JoinExpr(join)) => join.larg.iter().chain(&join.rarg).any(|side| is_lateral(side)),
        _ => false,
    }
}

pub(super) fn alias_or<'a>(alias: &'a Option<Alias>, name: &'a str) -> &'a str {
    alias.as_ref().map_or(name, |alias| &alias.aliasname)
}

fn column_aliases(alias: &Option<Alias>) -> Vec<&str> {
    alias.as_ref().map(|alias| tree::words(&alias.colnames)).unwrap_or_default()
}

impl Binder<'_> {
    /// Joins each of a list of items to what comes before it.
    pub(super) fn cross_join(&mut self, mut input: Option<Input>, nodes: &[Node]) -> Result<Input> {
        for node in nodes {
            input = Some(match input {
                Some(left) => self
                    .join(left, node, [false; 2])
                    .map(|(join, scope)| (Plan::Join(Box::new(join)), scope))?,
                None => self.item(node)?,
            });
        }
        Ok(input.unwrap_or_else(|| (Plan::unit(), Scope::default())))
    }

    fn item(&mut self, node: &Node) -> Result<Input> {
        self.count_step()?;
        let ((plan, scope), alias) = match kind(node)? {
            NodeEnum::RangeVar(name) => (self.relation(name)?, &name.alias),
            NodeEnum::RangeFunction(function) => (self.function_rows(function)?, &function.alias),
            NodeEnum::JoinExpr(join) => (self.join_clause(join)?, &join.alias),
            NodeEnum::RangeSubselect(subquery) => {
                let Relation { plan, headings } =
                    self.query(node!(SelectStmt, required(&subquery.subquery)?))?;
                ((plan, Scope::of(alias_or(&subquery.alias, ""), &headings)), &subquery.alias)
            }
            other => unsupported!("{}", tree::describe(other)),
        };
        Ok((plan, scope.renamed(&column_aliases(alias))?))
    }

    pub(super) fn scan(&mut self, table: Arc<Table>, alias: &str) -> Input {
        let scope = Scope::of_table(&table, alias);
        let (conditions, bounds, choices) = Default::default();
        (Plan::Scan(Scan { table, slot: self.slot(), conditions, bounds, choices }), scope)
    }

    fn relation(&mut self, name: &RangeVar) -> Result<Input> {
        let alias = alias_or(&name.alias, &name.relname);
        if let Some(Relation { plan, headings }) = self.named_query(name)? {
            return Ok((plan, Scope::of(alias, &headings)));
        }
        self.reads_state = true;
        Ok(match catalog::find(self.reader, self.settings, name)? {
            Found::Table(table) => self.scan(table, alias),
            Found::Sequence(sequence, ..) => {
                let headings = catalog::SEQUENCE_COLUMNS.map(|(name, ty)| Heading::new(name, ty));
                (Plan::Sequence(sequence.counter), Scope::of(alias, &headings))
            }
            Found::System(table) => {
                let mut scope = Scope::of(alias, &table.headings);
                let field = Field {
                    name: "tableoid".into(),
                    value: Expr::constant(table.oid, Type::Oid),
                    is_hidden: true,
                };
                scope.sources[0].fields.push(field.clone());
                scope.fields.push(field);
                (Plan::System(table, self.slot()), scope)
            }
            Found::View(view) => {
                let named = std::mem::take(&mut self.named);
                let Relation { plan, headings } = self.query(&view)?;
                self.named = named;
                (plan, Scope::of(alias, &headings))
            }
            Found::Index(..) => {
                fail!(WRONG_OBJECT_TYPE, "cannot open relation \"{}\", which is an index", name.relname)
            }
        })
    }

    fn function_rows(&mut self, item: &RangeFunction) -> Result<Input> {
        let [function] = &item.functions[..] else { unsupported!("ROWS FROM with several functions") };
        let node = &node!(List, function).items[0];
        let name = tree::heading(node);
        let alias = alias_or(&item.alias, &name);
        let is_set =
            |name: &str| crate::functions::named(name).iter().any(|it| matches!(it.body, Body::Set(_)));
        let (plan, mut headings) = match kind(node)? {
            _ if !item.coldeflist.is_empty() => unsupported!("a column definition list"),
            NodeEnum::FuncCall(call) if is_set(&name) => {
                let (function, arguments, types) =
                    self.arguments(&name, call).and_then(|it| self.resolve(&name, it))?;
                let headings = function
                    .results
                    .iter()
                    .zip(types)
                    .map(|((name, _), ty)| Heading::new(name.as_deref().unwrap_or(alias), ty));
                let call =
                    Invocation { function, arguments, is_distinct: false, filter: None, order: Vec::new() };
                (Plan::Expand(Box::new(Plan::unit()), vec![call]), headings.collect())
            }
            _ => {
                let value = self.value(node)?;
                let headings = vec![Heading::of(alias, &value)];
                (Plan::Values(vec![vec![value, Expr::constant(1, Type::Int8)]]), headings)
            }
        };
        let width = headings.len() + 1;
        let whole = Field { name: alias.into(), value: headings[0].column(0), is_hidden: true };
        let is_scalar =
            headings.len() == 1 && headings[0].name != alias && column_aliases(&item.alias).is_empty();
        headings.extend(item.ordinality.then(|| Heading::new("ordinality", Type::Int8)));
        let mut scope = Scope { width, ..Scope::of(alias, &headings) };
        // The table's name stands for the value of a function with one column, whatever that is called.
        scope.fields.extend(is_scalar.then_some(whole));
        Ok((plan, scope))
    }

    fn join(
        &mut self,
        (left, mut left_scope): Input,
        right: &Node,
        keeps: [bool; 2],
    ) -> Result<(Join, Scope)> {
        let ((right, right_scope), arguments) = match is_lateral(right) {
            true => self.within(&mut left_scope, |binder| binder.nested(|binder| binder.item(right)))?,
            false => (self.item(right)?, Vec::new()),
        };
        if keeps[1] && !arguments.is_empty() {
            fail!(
                INVALID_COLUMN_REFERENCE,
                "the right side of a RIGHT or FULL join cannot refer to the left"
            );
        }
        let widths = [left_scope.width, right_scope.width];
        let join = Join { left, right, widths, keeps, keys: Vec::new(), conditions: Vec::new(), arguments };
        Ok((join, left_scope.joined(right_scope)?))
    }

    fn join_clause(&mut self, clause: &JoinExpr) -> Result<Input> {
        let keeps = [JoinType::JoinLeft, JoinType::JoinRight]
            .map(|side| [side, JoinType::JoinFull].contains(&clause.jointype()));
        let left = self.item(required(&clause.larg)?)?;
        let left_count = left.1.fields.len();
        let (mut join, mut scope) = self.join(left, required(&clause.rarg)?, keeps)?;
        let condition = match &clause.quals {
            Some(node) => self.within(&mut scope, |binder| binder.condition(node, "JOIN/ON"))?,
            None => self.merge_columns(clause, &mut scope, left_count, keeps)?,
        };
        condition.conjuncts().into_iter().for_each(|part| planner::add_condition(&mut join, part.clone()));
        if let Some(alias) = &clause.alias {
            scope = Scope::of_fields(&alias.aliasname, scope.fields, scope.width);
        }
        Ok((Plan::Join(Box::new(join)), scope))
    }

    /// Puts one column first for each pair of `USING` or `NATURAL`, and returns that they must be equal.
    fn merge_columns(
        &mut self,
        clause: &JoinExpr,
        scope: &mut Scope,
        left_count: usize,
        keeps: [bool; 2],
    ) -> Result<Expr> {
        let fields = std::mem::take(&mut scope.fields);
        let (left, right) = fields.split_at(left_count);
        let mut names = tree::words(&clause.using_clause);
        let is_shared = |field: &&Field| {
            clause.is_natural && !field.is_hidden && right.iter().any(|it| it.name == field.name)
        };
        names.extend(left.iter().filter(is_shared).map(|field| field.name.as_str()));
        let mut tests = Vec::new();
        for &name in &names {
            let side = |fields| match field_named(fields, name)? {
                Some(field) => Ok(field.value.clone()),
                None => fail!(
                    UNDEFINED_COLUMN,
                    "column \"{name}\" specified in USING clause does not exist in both tables"
                ),
            };
            let (mut sides, ty, modifier) = self.unify("JOIN/USING", vec![side(left)?, side(right)?])?;
            tests.push(self.compare(Comparison::Equal, side(left)?, side(right)?)?);
            let value = match keeps {
                [true, true] => Expr { kind: Kind::Coalesce, operands: sides, ty, modifier },
                _ => sides.swap_remove(keeps[1].into()),
            };
            scope.fields.push(Field { name: name.into(), value, is_hidden: false });
        }
        scope.fields.extend(fields.iter().filter(|field| !names.contains(&field.name.as_str())).cloned());
        Ok(Expr::test(Kind::And, tests))
    }
}
