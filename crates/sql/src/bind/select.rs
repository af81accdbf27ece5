//! Binds one `SELECT`, in the order in which its clauses take effect.

use pg_query::protobuf::a_const::Val;
use pg_query::protobuf::{LimitOption, SelectStmt};
use pg_query::{Node, NodeEnum};

use super::calls::Collected;
use super::from::Input;
use super::scope::Scope;
use super::{Binder, Relation, position_in};
use crate::error::Result;
use crate::expr::{Expr, Kind};
use crate::plan::{Heading, Invocation, Limit, Plan, SortKey};
use crate::planner;
use crate::tree::{self, kind, required};
use crate::types::cast::Coercion;
use crate::types::{Datum, Type, UNMODIFIED};

const TARGETS_MAX: usize = 1664;

pub(super) type Targets = Vec<(String, Expr)>;

/// What a `SELECT` computes, over the rows of its `FROM`.
struct Clauses {
    targets: Targets,
    keys: Vec<Expr>,
    having: Option<Expr>,
    order: Vec<SortKey>,
    distinct_on: Vec<Expr>,
}

fn inputs(call: &mut Invocation) -> impl Iterator<Item = &mut Expr> {
    call.arguments.iter_mut().chain(&mut call.filter).chain(call.order.iter_mut().map(|key| &mut key.value))
}

impl Binder<'_> {
    /// Binds a `SELECT` with a target list.
    pub(super) fn select(&mut self, select: &SelectStmt) -> Result<Relation> {
        let (plan, mut scope) = self
            .cross_join(None, &select.from_clause)
            .and_then(|it| self.restrict(it, &select.where_clause))?;
        let named_windows = select
            .window_clause
            .iter()
            .map(|it| Ok((**node!(WindowDef, it)).clone()))
            .collect::<Result<_>>()?;
        self.collected = Collected {
            aggregates: Some(Vec::new()),
            windows: Some(Vec::new()),
            sets: Some(Vec::new()),
            named_windows,
        };
        let mut clauses = self.within(&mut scope, |binder| binder.clauses(select))?;
        let plan = self.compute(plan, &scope, &mut clauses)?;
        let Clauses { targets, order, distinct_on, .. } = clauses;
        let is_distinct = select.distinct_clause.len() > distinct_on.len();
        self.arrange(plan, targets, order, distinct_on, is_distinct)
    }

    /// Applies `WHERE`.
    pub(super) fn restrict(
        &mut self,
        (plan, mut scope): Input,
        condition: &Option<Box<Node>>,
    ) -> Result<Input> {
        let Some(node) = condition else { return Ok((plan, scope)) };
        let condition = self.within(&mut scope, |binder| binder.condition(node, "WHERE"))?;
        Ok((planner::filter(plan, &condition), scope))
    }

    pub(super) fn targets(&mut self, nodes: &[Node]) -> Result<Targets> {
        let mut targets = Vec::new();
        for node in nodes {
            let target = node!(ResTarget, node);
            let node = required(&target.val)?;
            match kind(node)? {
                NodeEnum::ColumnRef(column) if tree::words(&column.fields).len() < column.fields.len() => {
                    targets.extend(self.star(tree::words(&column.fields).pop())?);
                }
                _ if target.name.is_empty() => targets.push((tree::heading(node), self.value(node)?)),
                _ => targets.push((target.name.clone(), self.value(node)?)),
            }
            if targets.len() > TARGETS_MAX {
                fail!(PROGRAM_LIMIT_EXCEEDED, "target lists can have at most {TARGETS_MAX} entries");
            }
        }
        Ok(targets)
    }

    fn clauses(&mut self, select: &SelectStmt) -> Result<Clauses> {
        let mut targets = self.targets(&select.target_list)?;
        let order = self.order(&select.sort_clause, &mut targets)?;
        let mut distinct_on = Vec::new();
        for node in select.distinct_clause.iter().filter(|node| node.node.is_some()) {
            distinct_on
                .push(self.target_or_value(node, &mut targets, "DISTINCT ON").and_then(|it| self.key(it))?);
        }
        let windows = self.collected.windows.take();
        let sets = self.collected.sets.take();
        let having =
            select.having_clause.as_deref().map(|node| self.condition(node, "HAVING")).transpose()?;
        let mut keys = Vec::new();
        for node in &select.group_clause {
            // Unlike in ORDER BY, a column of the input comes before one of the output.
            let is_input = matches!(kind(node)?, NodeEnum::ColumnRef(_)) && self.value(node).is_ok();
            let values = match kind(node)? {
                NodeEnum::RowExpr(_) => self.row(node)?,
                _ if is_input => self.row(node)?,
                _ => vec![self.target_or_value(node, &mut targets, "GROUP BY")?],
            };
            for value in values {
                if value.any(&|kind| matches!(kind, Kind::SetOutput(_))) {
                    unsupported!("a set-returning function in GROUP BY");
                }
                if value.any(&|kind| matches!(kind, Kind::Aggregate(_) | Kind::Window(_))) {
                    fail!(GROUPING_ERROR, "aggregate and window functions are not allowed in GROUP BY");
                }
                keys.push(self.key(value)?);
            }
        }
        (self.collected.windows, self.collected.sets) = (windows, sets);
        Ok(Clauses { targets, keys, having, order, distinct_on })
    }

    pub(super) fn order(&mut self, nodes: &[Node], targets: &mut Targets) -> Result<Vec<SortKey>> {
        let mut keys = Vec::new();
        for node in nodes {
            let order = node!(SortBy, node);
            let value = self.target_or_value(required(&order.node)?, targets, "ORDER BY")?;
            keys.push(self.sort_key(order, value)?);
        }
        Ok(keys)
    }

    /// Binds a target's name or number, or any other expression.
    fn target_or_value(&mut self, node: &Node, targets: &mut Targets, clause: &str) -> Result<Expr> {
        let position = match kind(node)? {
            NodeEnum::AConst(constant) => match &constant.val {
                Some(Val::Ival(number)) if (1..=targets.len() as i32).contains(&number.ival) => {
                    Some(number.ival as usize - 1)
                }
                Some(Val::Ival(number)) => {
                    fail!(INVALID_COLUMN_REFERENCE, "{clause} position {} is not in select list", number.ival)
                }
                _ => fail!(SYNTAX_ERROR, "non-integer constant in {clause}"),
            },
            NodeEnum::ColumnRef(column)
                if let [Some(name)] = column.fields.iter().map(tree::word).collect::<Vec<_>>()[..] =>
            {
                let first = targets.iter().position(|(known, _)| known == name);
                if first.is_some_and(|first| {
                    targets.iter().any(|(known, value)| known == name && *value != targets[first].1)
                }) {
                    fail!(AMBIGUOUS_COLUMN, "{clause} \"{name}\" is ambiguous");
                }
                first
            }
            _ => None,
        };
        let Some(position) = position else { return self.value(node) };
        targets[position].1 = self.settled(targets[position].1.clone())?;
        self.copy(&targets[position].1)
    }

    /// Adds the steps for aggregates, windows and set-returning functions, and makes the clauses read
    /// those steps' columns.
    fn compute(&mut self, mut plan: Plan, scope: &Scope, clauses: &mut Clauses) -> Result<Plan> {
        let Collected { aggregates, windows, sets, .. } = std::mem::take(&mut self.collected);
        let (aggregates, mut windows, mut sets) =
            (aggregates.unwrap_or_default(), windows.unwrap_or_default(), sets.unwrap_or_default());
        let is_grouped = !aggregates.is_empty() || !clauses.keys.is_empty() || clauses.having.is_some();
        let window_count = windows.len();
        let mut values: Vec<&mut Expr> = clauses.targets.iter_mut().map(|(_, value)| value).collect();
        values.extend(
            clauses
                .order
                .iter_mut()
                .map(|key| &mut key.value)
                .chain(&mut clauses.distinct_on)
                .chain(&mut clauses.having),
        );
        values.extend(sets.iter_mut().flat_map(inputs));
        for window in &mut windows {
            values.extend(
                inputs(&mut window.call)
                    .chain(&mut window.partition)
                    .chain(window.order.iter_mut().map(|key| &mut key.value)),
            );
        }
        let mut keys = std::mem::take(&mut clauses.keys);
        let mut width = scope.width;
        if is_grouped {
            values.iter_mut().try_for_each(|value| group(value, &mut keys, scope))?;
            width = keys.len() + aggregates.len();
        }
        for value in values {
            value.rewrite(&mut |part| match part.kind {
                Kind::Aggregate(number) => part.kind = Kind::Column(keys.len() + number),
                Kind::Window(number) => part.kind = Kind::Column(width + number),
                Kind::SetOutput(number) => part.kind = Kind::Column(width + window_count + number),
                _ => {}
            });
        }
        if is_grouped {
            plan = Plan::Group { input: Box::new(plan), keys, aggregates };
        }
        plan = clauses.having.iter().fold(plan, planner::filter);
        plan = windows.into_iter().fold(plan, |plan, window| Plan::Window(Box::new(plan), window));
        Ok(if sets.is_empty() { plan } else { Plan::Expand(Box::new(plan), sets) })
    }

    /// Computes the targets, and applies `DISTINCT` and `ORDER BY`.
    pub(super) fn arrange(
        &mut self,
        plan: Plan,
        targets: Targets,
        mut order: Vec<SortKey>,
        distinct_on: Vec<Expr>,
        is_distinct: bool,
    ) -> Result<Relation> {
        let (names, mut values): (Vec<String>, Vec<Expr>) = targets.into_iter().unzip();
        if is_distinct {
            values = values.into_iter().map(|value| self.key(value)).collect::<Result<_>>()?;
        }
        let headings: Vec<Heading> =
            names.iter().zip(&values).map(|(name, value)| Heading::of(name, value)).collect();
        let leading = order.iter().take_while(|key| distinct_on.contains(&key.value)).count();
        for value in distinct_on
            .iter()
            .filter(|&value| !order[..leading].iter().any(|key| key.value == *value))
            .collect::<Vec<_>>()
        {
            if order.iter().any(|key| !distinct_on.contains(&key.value)) {
                fail!(
                    INVALID_COLUMN_REFERENCE,
                    "SELECT DISTINCT ON expressions must match initial ORDER BY expressions"
                );
            }
            order.push(SortKey { value: value.clone(), is_descending: false, nulls_first: false });
        }
        let mut computed = |value: &Expr| value.as_column(position_in(&mut values, value.clone()));
        order.iter_mut().for_each(|key| key.value = computed(&key.value));
        let distinct_on: Vec<Expr> = distinct_on.iter().map(computed).collect();
        let has_extras = values.len() > headings.len();
        if is_distinct && has_extras {
            fail!(
                INVALID_COLUMN_REFERENCE,
                "for SELECT DISTINCT, ORDER BY expressions must appear in select list"
            );
        }
        let mut relation = Relation { plan: plan.project(values), headings };
        let columns = relation.columns();
        if is_distinct {
            relation.plan = Plan::Distinct(Box::new(relation.plan), columns.clone());
        }
        if !order.is_empty() {
            relation.plan = Plan::Sort(Box::new(relation.plan), order);
        }
        if !distinct_on.is_empty() {
            relation.plan = Plan::Distinct(Box::new(relation.plan), distinct_on);
        }
        if has_extras {
            relation.plan = relation.plan.project(columns);
        }
        Ok(relation)
    }

    pub(super) fn limit(&mut self, select: &SelectStmt) -> Result<Limit> {
        if select.limit_option() == LimitOption::WithTies {
            unsupported!("FETCH FIRST WITH TIES");
        }
        let mut number = |node: &Option<Box<Node>>| match node {
            Some(node) => self
                .value(node)
                .and_then(|value| self.cast(value, Type::Int8, UNMODIFIED, Coercion::Assignment)),
            None => Ok(Expr::constant(Datum::Null, Type::Int8)),
        };
        Ok(Limit { count: number(&select.limit_count)?, offset: number(&select.limit_offset)? })
    }
}

/// Makes a value read a group's keys in place of the input's columns.
fn group(value: &mut Expr, keys: &mut Vec<Expr>, scope: &Scope) -> Result<()> {
    if let Some(position) = keys.iter().position(|key| key == value) {
        *value = value.as_column(position);
    } else if value.column().is_some() {
        let source = scope
            .sources
            .iter()
            .find_map(|source| Some((source, source.fields.iter().find(|it| it.value == *value)?)));
        let is_key = |position: &usize| keys.iter().any(|key| key.column() == Some(*position));
        match source {
            Some((source, _)) if !source.key.is_empty() && source.key.iter().all(is_key) => {
                keys.push(value.clone());
                *value = value.as_column(keys.len() - 1);
            }
            _ => {
                let name = source
                    .map_or(String::new(), |(source, field)| format!("{}.{}", source.alias, field.name));
                fail!(
                    GROUPING_ERROR,
                    "column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function"
                );
            }
        }
    } else {
        value.operands.iter_mut().try_for_each(|operand| group(operand, keys, scope))?;
    }
    Ok(())
}
