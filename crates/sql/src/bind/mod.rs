//! Resolves a statement's names and types, and builds its plan.

mod calls;
mod coerce;
mod from;
mod modify;
mod operators;
mod scope;
mod select;
mod sets;
mod values;

use dolmen_store::Reader;
use pg_query::{Node, NodeEnum};

use self::calls::Collected;
use self::scope::Frame;
use self::sets::Named;
use crate::error::Result;
use crate::expr::{Expr, Slot};
use crate::plan::{Body, Heading, Modify, Plan, Statement};
use crate::session::Settings;
use crate::types::cast::Coercion;
use crate::types::{Style, Type};

/// Each table, subquery and window adds a level to a plan, which is walked by recursion.
const STEPS_MAX: usize = 1000;

/// Some constructs repeat an operand, and nested ones multiply.
const COPIES_MAX: usize = 2_000_000;

pub struct Binder<'a> {
    reader: &'a Reader,
    settings: &'a Settings,
    style: Style,
    /// `Unknown` until a use decides.
    parameters: Vec<Type>,
    may_add_parameters: bool,
    /// One for the statement, and one for each subquery that is being bound and can be passed arguments.
    frames: Vec<Frame>,
    collected: Collected,
    /// The queries of `WITH` that are in reach, the innermost last.
    named: Vec<Named>,
    prelude: Vec<(Slot, Modify)>,
    /// How many queries enclose what is being bound.
    depth: usize,
    slots: usize,
    steps: usize,
    copies: usize,
    reads_state: bool,
}

/// A query that has been bound.
struct Relation {
    plan: Plan,
    headings: Vec<Heading>,
}

impl Relation {
    fn columns(&self) -> Vec<Expr> {
        self.headings.iter().enumerate().map(|(position, heading)| heading.column(position)).collect()
    }
}

impl Heading {
    fn of(name: &str, value: &Expr) -> Heading {
        Heading { name: name.into(), ty: value.ty, modifier: value.modifier }
    }

    fn column(&self, position: usize) -> Expr {
        Expr {
            kind: crate::expr::Kind::Column(position),
            operands: Vec::new(),
            ty: self.ty,
            modifier: self.modifier,
        }
    }
}

/// Returns where an item is in a list, to which it is added if it is new.
fn position_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl<'a> Binder<'a> {
    /// Without `parameters`, a statement may have none.
    pub fn new(reader: &'a Reader, settings: &'a Settings, parameters: Option<&[Type]>) -> Binder<'a> {
        Binder {
            reader,
            settings,
            style: settings.style(0),
            parameters: parameters.unwrap_or_default().to_vec(),
            may_add_parameters: parameters.is_some(),
            frames: vec![Frame::default()],
            collected: Collected::default(),
            named: Vec::new(),
            prelude: Vec::new(),
            depth: 0,
            slots: 0,
            steps: 0,
            copies: 0,
            reads_state: false,
        }
    }

    /// Binds `SELECT`, `INSERT`, `UPDATE` or `DELETE`.
    pub fn statement(mut self, node: &NodeEnum) -> Result<Statement> {
        let (body, headings) = match node {
            NodeEnum::SelectStmt(select) if select.locking_clause.is_empty() => {
                let Relation { plan, headings } = self.query(select)?;
                (Body::Query(plan), Some(headings))
            }
            _ => self.modify(node).map(|(modify, headings)| (Body::Modify(modify), headings))?,
        };
        self.finish(body, headings)
    }

    /// Binds values that are assigned to types, as a query of one row. They may read a table's columns.
    pub fn assignments(
        mut self,
        values: &[(&Node, Type, i32)],
        row: Option<&dolmen_store::Table>,
    ) -> Result<Statement> {
        if let Some(table) = row {
            *self.scope() = scope::Scope::of_table(table, &table.name);
        }
        let mut bound = Vec::new();
        for &(node, ty, modifier) in values {
            bound.push(
                self.value(node).and_then(|value| self.cast(value, ty, modifier, Coercion::Assignment))?,
            );
        }
        self.finish(Body::Query(Plan::Values(vec![bound])), None)
    }

    fn finish(self, body: Body, headings: Option<Vec<Heading>>) -> Result<Statement> {
        if let Some(position) = self.parameters.iter().position(|&ty| ty == Type::Unknown) {
            fail!(INDETERMINATE_DATATYPE, "could not determine data type of parameter ${}", position + 1);
        }
        let is_light = self.prelude.is_empty()
            && match &body {
                Body::Query(plan) => plan.is_light(),
                Body::Modify(modify) => modify.is_light(),
            };
        let Binder { prelude, parameters, slots, reads_state, .. } = self;
        Ok(Statement { body, prelude, headings, parameters, slots, reads_state, is_light })
    }

    fn slot(&mut self) -> Slot {
        self.slots += 1;
        self.slots - 1
    }

    fn count_step(&mut self) -> Result<()> {
        self.steps += 1;
        if self.steps > STEPS_MAX {
            fail!(
                STATEMENT_TOO_COMPLEX,
                "the statement has more than {STEPS_MAX} tables, subqueries and windows"
            );
        }
        Ok(())
    }

    fn copy(&mut self, value: &Expr) -> Result<Expr> {
        self.copies += value.size();
        if self.copies > COPIES_MAX {
            fail!(STATEMENT_TOO_COMPLEX, "the statement's expressions are too complex");
        }
        Ok(value.clone())
    }
}
