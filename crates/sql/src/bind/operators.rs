//! Binds operators, and the constructs that are written like them.

use std::sync::Arc;

use pg_query::protobuf::{AExpr, AExprKind};
use pg_query::{Node, NodeEnum};

use super::Binder;
use super::coerce::comparison_type;
use crate::error::Result;
use crate::expr::{Comparison, Expr, Kind, Quantified};
use crate::tree::{self, kind, required};
use crate::types::Type;

impl Binder<'_> {
    pub(super) fn operation(&mut self, operation: &AExpr) -> Result<Expr> {
        let (name, right) = (tree::builtin_name(&operation.name)?, required(&operation.rexpr)?);
        let Some(left) = operation.lexpr.as_deref() else {
            return self.value(right).and_then(|value| self.call(name, vec![value]));
        };
        match (operation.kind(), Comparison::named(name)) {
            (AExprKind::AexprOp, Some(comparison)) => {
                let (left, right) = (self.row(left)?, self.row(right)?);
                self.compare_rows(comparison, left, right)
            }
            (AExprKind::AexprIn, _) => {
                Ok(self.in_list(left, &node!(List, right).items)?.negated_if(name == "<>"))
            }
            (AExprKind::AexprOpAny, _) => self.quantified(name, left, right, false),
            (AExprKind::AexprOpAll, _) => self.quantified(name, left, right, true),
            (kind @ (AExprKind::AexprDistinct | AExprKind::AexprNotDistinct), _) => {
                let pairs = pairs(self.row(left)?, self.row(right)?)?;
                let tests = pairs
                    .map(|(a, b)| Ok(Expr::test(Kind::IsDistinct, self.all_comparable(vec![a, b], "=")?)));
                Ok(Expr::test(Kind::Or, tests.collect::<Result<_>>()?)
                    .negated_if(kind == AExprKind::AexprNotDistinct))
            }
            (AExprKind::AexprNullif, _) => {
                let values = vec![self.value(left)?, self.value(right)?];
                // Integers of two sizes are compared as they are, so the result has the first one's.
                let own = Some(values[0].ty)
                    .filter(|&ty| (ty.is_integer() && values[1].ty.is_integer()) || ty == Type::Bpchar);
                let call = self.all_comparable(values, "=").and_then(|values| self.call("nullif", values))?;
                Ok(Expr { ty: own.unwrap_or(call.ty), ..call })
            }
            (AExprKind::AexprBetween, _) => self.between(left, right, false),
            (AExprKind::AexprBetweenSym, _) => self.between(left, right, true),
            (AExprKind::AexprNotBetween, _) => Ok(self.between(left, right, false)?.negated_if(true)),
            (AExprKind::AexprNotBetweenSym, _) => Ok(self.between(left, right, true)?.negated_if(true)),
            _ => {
                let (left, right) = (self.value(left)?, self.value(right)?);
                self.operator(name, left, right)
            }
        }
    }

    fn operator(&mut self, name: &str, left: Expr, right: Expr) -> Result<Expr> {
        match Comparison::named(name) {
            Some(comparison) => self.compare(comparison, left, right),
            // A literal beside an array is taken as an array.
            None if name == "||" && left.ty.is_array() && right.ty == Type::Unknown => {
                self.call("array_cat", vec![left, right])
            }
            None => self.call(name, vec![left, right]),
        }
    }

    fn compare_rows(&mut self, comparison: Comparison, left: Vec<Expr>, right: Vec<Expr>) -> Result<Expr> {
        if left.len() > 32 {
            fail!(STATEMENT_TOO_COMPLEX, "a row that is compared may have at most 32 values");
        }
        let mut pairs = pairs(left, right)?.rev();
        let (left, right) = pairs.next().expect("a row has a value");
        let last = self.compare(comparison, left, right)?;
        // Earlier values decide, unless they are equal.
        pairs.try_fold(last, |rest, (left, right)| {
            let copies = (self.copy(&left)?, self.copy(&right)?);
            let tie = Expr::test(Kind::And, vec![self.compare(Comparison::Equal, copies.0, copies.1)?, rest]);
            Ok(match comparison {
                Comparison::Equal => tie,
                Comparison::NotEqual => {
                    let rest = tie.operands.into_iter().skip(1);
                    Expr::test(
                        Kind::Or,
                        [self.compare(comparison, left, right)?].into_iter().chain(rest).collect(),
                    )
                }
                Comparison::Less | Comparison::AtMost => {
                    Expr::test(Kind::Or, vec![self.compare(Comparison::Less, left, right)?, tie])
                }
                _ => Expr::test(Kind::Or, vec![self.compare(Comparison::Greater, left, right)?, tie]),
            })
        })
    }

    fn between(&mut self, value: &Node, bounds: &Node, is_symmetric: bool) -> Result<Expr> {
        let (value, bounds) = (self.value(value)?, self.values(&node!(List, bounds).items)?);
        let mut inside = |low: &Expr, high: &Expr| {
            let mut side = |comparison, bound: &Expr| {
                let (value, bound) = (self.copy(&value)?, self.copy(bound)?);
                self.compare(comparison, value, bound)
            };
            Ok::<_, crate::error::Error>(Expr::test(
                Kind::And,
                vec![side(Comparison::AtLeast, low)?, side(Comparison::AtMost, high)?],
            ))
        };
        let forwards = inside(&bounds[0], &bounds[1])?;
        Ok(if is_symmetric {
            Expr::test(Kind::Or, vec![forwards, inside(&bounds[1], &bounds[0])?])
        } else {
            forwards
        })
    }

    fn in_list(&mut self, left: &Node, items: &[Node]) -> Result<Expr> {
        let mut left = self.row(left)?;
        let rows = items.iter().map(|item| self.row(item)).collect::<Result<Vec<_>>>()?;
        let is_constant = |row: &Vec<Expr>| row.len() == 1 && row[0].is_fixed() && !row[0].reads_arguments();
        if left.len() == 1 && rows.iter().all(is_constant) {
            // An oid is compared with numbers, but a list of literals beside a name of an object holds names.
            let ty = left[0].ty;
            for mut row in rows {
                let item = row.remove(0);
                left.push(if ty.is_reference() && item.ty == Type::Unknown {
                    self.implicit(item, ty)?
                } else {
                    item
                });
            }
            return Ok(Expr::test(Kind::InList(self.slot()), self.all_comparable(left, "=")?));
        }
        let tests = rows.into_iter().map(|row| {
            let left = left.iter().map(|value| self.copy(value)).collect::<Result<_>>()?;
            self.compare_rows(Comparison::Equal, left, row)
        });
        Ok(Expr::test(Kind::Or, tests.collect::<Result<_>>()?))
    }

    fn quantified(&mut self, name: &str, left: &Node, right: &Node, is_all: bool) -> Result<Expr> {
        if matches!(kind(left)?, NodeEnum::RowExpr(_)) {
            unsupported!("comparing a row with the elements of an array");
        }
        let (value, mut array) = (self.value(left)?, self.value(right)?);
        if array.ty == Type::Unknown {
            let ty = comparison_type(value.ty, Type::Unknown)
                .filter(|&ty| ty != Type::Varchar)
                .unwrap_or(Type::Text);
            array = self.implicit(array, ty.array()?)?;
        }
        let element = array
            .ty
            .element()
            .ok_or_else(|| error!(WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires array on right side"))?;
        let (value, test) = self.quantified_test(name, value, element)?;
        Ok(Expr::test(Kind::Quantified(Quantified { test, is_all }), vec![value, array]))
    }

    /// Returns a value, and the test of it against each of several others.
    pub(super) fn quantified_test(
        &mut self,
        name: &str,
        mut value: Expr,
        other: Type,
    ) -> Result<(Expr, Arc<Expr>)> {
        if value.ty == Type::Unknown {
            value = self.implicit(value, other)?;
        }
        let test = self.operator(name, value.as_column(0), Expr::new(Kind::Column(1), Vec::new(), other))?;
        if test.ty != Type::Bool {
            fail!(WRONG_OBJECT_TYPE, "op ANY/ALL requires operator to yield boolean");
        }
        Ok((value, Arc::new(test)))
    }
}

fn pairs(left: Vec<Expr>, right: Vec<Expr>) -> Result<impl DoubleEndedIterator<Item = (Expr, Expr)>> {
    match (left.len(), right.len()) {
        (a, b) if a == b => Ok(left.into_iter().zip(right)),
        (1, _) | (_, 1) => unsupported!("comparing a row with a single value"),
        _ => fail!(SYNTAX_ERROR, "unequal number of entries in row expressions"),
    }
}
