//! Binds `INSERT`, `UPDATE`, `DELETE` and `SELECT FOR UPDATE`.

use std::sync::Arc;

use dolmen_store::{Column, Field, Table};
use pg_query::protobuf::{
    InsertStmt, LockClauseStrength, LockWaitPolicy, OnConflictAction, OnConflictClause, RangeVar,
    ReturningClause, SelectStmt, SetOperation,
};
use pg_query::{Node, NodeEnum};

use super::Binder;
use super::from::alias_or;
use super::scope::Scope;
use super::select::Targets;
use crate::error::Result;
use crate::expr::{Expr, Kind};
use crate::plan::{Action, Assignments, Change, Heading, Insert, Modify, OnConflict, Plan, Target, Wait};
use crate::tree::{self, kind, present, required};
use crate::types::cast::{self, Coercion};
use crate::types::text::quote_identifier;
use crate::types::{Datum, Type, stored};
use crate::{catalog, planner};

/// A write, and the headings of what it returns.
type Bound = (Modify, Option<Vec<Heading>>);

fn returning(table: Arc<Table>, source: Plan, action: Action, targets: Option<Targets>) -> Bound {
    let headings = targets
        .as_ref()
        .map(|targets| targets.iter().map(|(name, value)| Heading::of(name, value)).collect());
    let returning = targets.map(|targets| targets.into_iter().map(|(_, value)| value).collect());
    (Modify { table, source, action, returning }, headings)
}

fn column_target(table: &Table, node: &Node) -> Result<usize> {
    let target = node!(ResTarget, node);
    if !target.indirection.is_empty() {
        unsupported!("assigning to a part of a column");
    }
    catalog::position(table, &target.name)
}

impl Binder<'_> {
    pub(super) fn modify(&mut self, node: &NodeEnum) -> Result<Bound> {
        self.reads_state = true;
        match node {
            NodeEnum::InsertStmt(it) => self.with(&it.with_clause, |binder| binder.insert(it)),
            NodeEnum::SelectStmt(it) => self.with(&it.with_clause, |binder| binder.lock(it)),
            NodeEnum::UpdateStmt(it) => self.with(&it.with_clause, |binder| {
                let sets = Some(&it.target_list[..]);
                binder.change(
                    present(&it.relation)?,
                    &it.from_clause,
                    &it.where_clause,
                    sets,
                    &it.returning_clause,
                )
            }),
            NodeEnum::DeleteStmt(it) => self.with(&it.with_clause, |binder| {
                binder.change(
                    present(&it.relation)?,
                    &it.using_clause,
                    &it.where_clause,
                    None,
                    &it.returning_clause,
                )
            }),
            other => unsupported!("{}", tree::describe(other)),
        }
    }

    fn settled_targets(&mut self, nodes: &[Node]) -> Result<Targets> {
        self.targets(nodes)?.into_iter().map(|(name, value)| Ok((name, self.settled(value)?))).collect()
    }

    fn returned(&mut self, clause: &Option<ReturningClause>, scope: &mut Scope) -> Result<Option<Targets>> {
        clause
            .as_ref()
            .map(|clause| self.within(scope, |binder| binder.settled_targets(&clause.exprs)))
            .transpose()
    }

    fn assign(&mut self, value: Expr, column: &Column) -> Result<Expr> {
        let (ty, modifier) = stored::type_of(column);
        if cast::coercion(value.ty, ty).is_none_or(|needed| needed > Coercion::Assignment) {
            fail!(
                DATATYPE_MISMATCH,
                "column \"{}\" is of type {ty} but expression is of type {}",
                column.name,
                value.ty
            );
        }
        self.cast(value, ty, modifier, Coercion::Assignment)
    }

    fn assign_node(&mut self, node: &Node, table: &Table, position: usize) -> Result<Expr> {
        match kind(node)? {
            NodeEnum::SetToDefault(_) => self.default(table, position),
            _ => self.value(node).and_then(|value| self.assign(value, &table.columns[position])),
        }
    }

    fn default(&mut self, table: &Table, position: usize) -> Result<Expr> {
        let column = &table.columns[position];
        let value = match (&column.default_expression, column.sequence.as_ref().filter(|_| column.serial)) {
            (_, Some(sequence)) => {
                let name = format!("{}.{}", table.schema, quote_identifier(&sequence.name));
                self.call("nextval", vec![Expr::constant(name, Type::Text)])?
            }
            (Some(text), None) => {
                self.within(&mut Scope::default(), |binder| binder.value(&tree::parse_expression(text)?))?
            }
            (None, None) => Expr::constant(
                stored::from_stored(Field::Value(column.default.clone()), column)?,
                stored::type_of(column).0,
            ),
        };
        self.assign(value, column)
    }

    fn insert(&mut self, insert: &InsertStmt) -> Result<Bound> {
        let name = present(&insert.relation)?;
        let table = catalog::writable(self.reader, self.settings, name)?;
        let named = insert.cols.iter().map(|node| column_target(&table, node)).collect::<Result<Vec<_>>>()?;
        let given = catalog::given_columns(&table, named)?;
        let (mut source, count) = self.new_rows(insert, &table, &given)?;
        if count < insert.cols.len() {
            fail!(SYNTAX_ERROR, "INSERT has more target columns than expressions");
        }
        let (mut values, mut serials) = (Vec::new(), Vec::new());
        for (position, column) in table.columns.iter().enumerate() {
            values.push(match given[..count].iter().position(|&it| it == position) {
                Some(number) => Expr::new(Kind::Column(number), Vec::new(), stored::type_of(column).0),
                None if column.serial => Expr::constant(Datum::Null, Type::Int8),
                None => self.default(&table, position)?,
            });
            serials.extend((column.serial && values[position].column().is_none()).then_some(position));
        }
        if !values.iter().map(Expr::column).eq((0..count).map(Some)) {
            source = source.project(values);
        }
        let mut scope = Scope::of_table(&table, alias_or(&name.alias, &name.relname));
        let on_conflict = insert
            .on_conflict_clause
            .as_deref()
            .map(|it| self.on_conflict(it, &table, &scope))
            .transpose()?;
        let targets = self.returned(&insert.returning_clause, &mut scope)?;
        Ok(returning(table, source, Action::Insert(Insert { serials, on_conflict }), targets))
    }

    /// Returns the rows that an insert is given, and how many of the named columns they have.
    fn new_rows(&mut self, insert: &InsertStmt, table: &Table, given: &[usize]) -> Result<(Plan, usize)> {
        let Some(source) = &insert.select_stmt else { return Ok((Plan::unit(), 0)) };
        let select = node!(SelectStmt, source);
        let position = |number: usize| {
            given
                .get(number)
                .copied()
                .ok_or_else(|| error!(SYNTAX_ERROR, "INSERT has more expressions than target columns"))
        };
        if select.values_lists.is_empty()
            || !select.sort_clause.is_empty()
            || select.limit_count.is_some()
            || select.with_clause.is_some()
        {
            let relation = self.open_query(select)?;
            let relation = self.retype(relation, |binder, number, value| {
                binder.assign(value, &table.columns[position(number)?])
            })?;
            return Ok((relation.plan, relation.headings.len()));
        }
        let rows = self
            .value_rows(select, |binder, number, node| binder.assign_node(node, table, position(number)?))?;
        let count = rows[0].len();
        Ok((Plan::Values(rows), count))
    }

    fn on_conflict(&mut self, clause: &OnConflictClause, table: &Table, scope: &Scope) -> Result<OnConflict> {
        let mut keys: Vec<_> = catalog::indexes(table).filter(|index| index.is_unique).collect();
        if let Some(infer) = &clause.infer {
            let mut named = Vec::new();
            for element in &infer.index_elems {
                named.push(catalog::position(table, &node!(IndexElem, element).name)?);
            }
            let is_same = |columns: &[usize]| {
                columns.iter().all(|it| named.contains(it)) && named.iter().all(|it| columns.contains(it))
            };
            keys.retain(|index| {
                is_same(index.columns) || (index.is_constraint && index.name == infer.conname)
            });
            match (keys.is_empty(), infer.conname.as_str()) {
                (true, "") => fail!(
                    INVALID_COLUMN_REFERENCE,
                    "there is no unique or exclusion constraint matching the ON CONFLICT specification"
                ),
                (true, name) => fail!(
                    UNDEFINED_OBJECT,
                    "constraint \"{name}\" for table \"{}\" does not exist",
                    table.name
                ),
                _ => {}
            }
        }
        let keys = keys.into_iter().map(|index| index.columns.to_vec()).collect();
        if clause.action() == OnConflictAction::OnconflictNothing {
            return Ok(OnConflict { keys, update: None });
        }
        if clause.infer.is_none() {
            fail!(SYNTAX_ERROR, "ON CONFLICT DO UPDATE requires inference specification or constraint name");
        }
        let update =
            self.within(&mut scope.clone().joined(Scope::of_table(table, "excluded"))?, |binder| {
                let condition =
                    clause.where_clause.as_deref().map(|node| binder.condition(node, "WHERE")).transpose()?;
                Ok((binder.set_clause(table, &clause.target_list)?, condition))
            })?;
        Ok(OnConflict { keys, update: Some(update) })
    }

    fn set_clause(&mut self, table: &Table, nodes: &[Node]) -> Result<Assignments> {
        let mut assignments: Assignments = Vec::new();
        for node in nodes {
            let position = column_target(table, node)?;
            if assignments.iter().any(|(earlier, _)| *earlier == position) {
                fail!(
                    SYNTAX_ERROR,
                    "multiple assignments to same column \"{}\"",
                    table.columns[position].name
                );
            }
            let mut value = required(&node!(ResTarget, node).val)?;
            if let NodeEnum::MultiAssignRef(part) = kind(value)? {
                let row = &node!(RowExpr, required(&part.source)?).args;
                if row.len() != part.ncolumns as usize {
                    fail!(SYNTAX_ERROR, "number of columns does not match number of values");
                }
                value = &row[part.colno as usize - 1];
            }
            assignments.push((position, self.assign_node(value, table, position)?));
        }
        Ok(assignments)
    }

    /// Returns the rows of a table beside those of other items that meet a condition.
    fn targeted(
        &mut self,
        name: &RangeVar,
        others: &[Node],
        condition: &Option<Box<Node>>,
    ) -> Result<(Arc<Table>, Plan, Scope, Target)> {
        let table = catalog::writable(self.reader, self.settings, name)?;
        let scan = self.scan(table.clone(), alias_or(&name.alias, &name.relname));
        let (plan, mut scope) = self.cross_join(Some(scan), others)?;
        let condition = condition
            .as_deref()
            .map(|node| self.within(&mut scope, |binder| binder.condition(node, "WHERE")));
        let condition = condition.transpose()?;
        let plan = condition.iter().fold(plan, planner::filter);
        Ok((table, plan, scope, Target { condition, is_joined: !others.is_empty() }))
    }

    /// Binds an update or, without assignments, a delete.
    fn change(
        &mut self,
        name: &RangeVar,
        others: &[Node],
        condition: &Option<Box<Node>>,
        sets: Option<&[Node]>,
        returned: &Option<ReturningClause>,
    ) -> Result<Bound> {
        let (table, source, mut scope, target) = self.targeted(name, others, condition)?;
        let change = match sets {
            Some(nodes) => {
                Change::Update(self.within(&mut scope, |binder| binder.set_clause(&table, nodes))?)
            }
            None => Change::Delete,
        };
        let targets = self.returned(returned, &mut scope)?;
        Ok(returning(table, source, Action::Change(target, change), targets))
    }

    fn lock(&mut self, select: &SelectStmt) -> Result<Bound> {
        let clause = node!(LockingClause, &select.locking_clause[0]);
        if matches!(clause.strength(), LockClauseStrength::LcsForshare | LockClauseStrength::LcsForkeyshare) {
            unsupported!("FOR SHARE");
        }
        let is_plain = select.op() == SetOperation::SetopNone
            && select.distinct_clause.is_empty()
            && select.group_clause.is_empty();
        let ([Node { node: Some(NodeEnum::RangeVar(name)) }], true, None) =
            (&select.from_clause[..], is_plain, &select.having_clause)
        else {
            unsupported!("FOR UPDATE of anything but the rows of one table");
        };
        let (table, mut source, mut scope, target) = self.targeted(name, &[], &select.where_clause)?;
        let (targets, order) = self.within(&mut scope, |binder| {
            let targets = binder.settled_targets(&select.target_list);
            let mut targets = targets.map_err(|error| match error.code {
                crate::error::code::GROUPING_ERROR => {
                    error!(FEATURE_NOT_SUPPORTED, "FOR UPDATE is not allowed with aggregate functions")
                }
                _ => error,
            })?;
            let order = binder.order(&select.sort_clause, &mut targets)?;
            Ok((targets, order))
        })?;
        if !order.is_empty() {
            source = Plan::Sort(Box::new(source), order);
        }
        let wait = match clause.wait_policy() {
            LockWaitPolicy::LockWaitSkip => Wait::Skip,
            LockWaitPolicy::LockWaitError => Wait::Fail,
            _ => Wait::Block,
        };
        let change = Change::Lock { limit: self.limit(select)?, wait };
        Ok(returning(table, source, Action::Change(target, change), Some(targets)))
    }
}
