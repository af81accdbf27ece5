//! Evaluates expressions.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{Frame, Rows, cached};
use crate::catalog;
use crate::error::Result;
use crate::expr::{Expr, Kind, Mode, Quantified, Subquery};
use crate::functions::{Body, Call};
use crate::types::{Datum, Row, Type, cast};

/// The right side of `IN`.
#[derive(Default)]
pub struct KeySet {
    pub whole: HashSet<Row>,
    with_nulls: HashSet<Row>,
}

impl KeySet {
    /// A key that is not found may still equal another where either has NULL, which is then the answer.
    fn contains(&self, key: &[Datum]) -> Datum {
        let has_null = key.iter().any(Datum::is_null);
        let may_equal =
            |other: &Row| key.iter().zip(other).all(|(a, b)| a.is_null() || b.is_null() || a == b);
        if !has_null && self.whole.contains(key) {
            true.into()
        } else if self.with_nulls.iter().any(may_equal) || (has_null && self.whole.iter().any(may_equal)) {
            Datum::Null
        } else {
            false.into()
        }
    }
}

/// Returns `AND` of values if `decisive` is false, and `OR` if it is true.
fn combine<'v>(values: impl Iterator<Item = Result<Cow<'v, Datum>>>, decisive: bool) -> Result<Datum> {
    let mut result = Datum::Bool(!decisive);
    for value in values {
        match *value? {
            Datum::Bool(value) if value == decisive => return Ok(decisive.into()),
            Datum::Null => result = Datum::Null,
            _ => {}
        }
    }
    Ok(result)
}

impl<'a> Frame<'a> {
    pub fn eval<'v>(&'v self, value: &'v Expr, row: &'v [Datum]) -> Result<Cow<'v, Datum>> {
        let operand = |position: usize| self.eval(&value.operands[position], row);
        let operands = || value.operands.iter().map(|operand| self.eval(operand, row));
        Ok(Cow::Owned(match &value.kind {
            Kind::Constant(constant) => return Ok(Cow::Borrowed(constant)),
            Kind::Column(position) => match &row[*position] {
                Datum::Stored(payload) => payload.load()?.into(),
                value => return Ok(Cow::Borrowed(value)),
            },
            Kind::Parameter(position) => return Ok(Cow::Borrowed(&self.context.parameters[*position])),
            Kind::Argument(position) => {
                return Ok(Cow::Borrowed(&self.arguments.as_deref().unwrap_or_default()[*position]));
            }
            Kind::Call(function) => {
                let values = operands().collect::<Result<Vec<_>>>()?;
                match function.body {
                    Body::Scalar(body)
                        if function.takes_nulls || !values.iter().any(|value| value.is_null()) =>
                    {
                        body(&Call { values: &values, arguments: &value.operands, context: self.context })?
                    }
                    _ => Datum::Null,
                }
            }
            Kind::Cast { to, modifier, is_explicit } => {
                let (given, from) = (operand(0)?, value.operands[0].ty);
                let converted = if cast::is_free(from, *to) {
                    given.into_owned()
                } else {
                    self.convert(&given, from, *to)?
                };
                cast::modify(converted, *to, *modifier, *is_explicit)?
            }
            Kind::Compare(comparison) => match (&*operand(0)?, &*operand(1)?) {
                (Datum::Null, _) | (_, Datum::Null) => Datum::Null,
                (left, right) => comparison.holds(left.cmp(right)).into(),
            },
            Kind::And => combine(operands(), false)?,
            Kind::Or => combine(operands(), true)?,
            Kind::Not => operand(0)?.non_null().map(|value| !value.is_true()).into(),
            Kind::IsNull => value.operands[0]
                .column()
                .map_or_else(|| operand(0).map(|it| it.is_null()), |it| Ok(row[it].is_null()))?
                .into(),
            Kind::IsDistinct => (operand(0)? != operand(1)?).into(),
            Kind::Case | Kind::Switch => {
                let is_switch = value.kind == Kind::Switch;
                let wanted = if is_switch { operand(0)? } else { Cow::Owned(true.into()) };
                for position in (usize::from(is_switch)..value.operands.len() - 1).step_by(2) {
                    if !wanted.is_null() && operand(position)? == wanted {
                        return operand(position + 1);
                    }
                }
                return operand(value.operands.len() - 1);
            }
            Kind::Coalesce => {
                return operands()
                    .find(|it| !it.as_ref().is_ok_and(|it| it.is_null()))
                    .unwrap_or(Ok(Cow::default()));
            }
            Kind::Array => Datum::Array(self.eval_all(&value.operands, row)?),
            Kind::InList(_) => self.members(value)?.contains(std::slice::from_ref(&*operand(0)?)),
            Kind::Quantified(quantified) => match &*operand(1)? {
                Datum::Null => Datum::Null,
                array => self.quantify(quantified, &*operand(0)?, array.array().iter().cloned().map(Ok))?,
            },
            Kind::Subquery(subquery) => return self.subquery(subquery, value, row),
            Kind::Aggregate(_) | Kind::Window(_) | Kind::SetOutput(_) => {
                unreachable!("the binder has replaced this")
            }
        }))
    }

    pub fn eval_all<'v>(&self, values: impl IntoIterator<Item = &'v Expr>, row: &[Datum]) -> Result<Row> {
        values.into_iter().map(|value| self.eval(value, row).map(Cow::into_owned)).collect()
    }

    /// Like [`Frame::eval`], but a payload that is only passed on is not read.
    pub fn pass(&self, value: &Expr, row: &[Datum]) -> Result<Datum> {
        value
            .column()
            .map_or_else(|| self.eval(value, row).map(Cow::into_owned), |position| Ok(row[position].clone()))
    }

    pub fn holds<'v>(&self, conditions: impl IntoIterator<Item = &'v Expr>, row: &[Datum]) -> Result<bool> {
        for condition in conditions {
            if !self.eval(condition, row)?.is_true() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn convert(&self, value: &Datum, from: Type, to: Type) -> Result<Datum> {
        match (value, from.element(), to) {
            (Datum::Null, ..) => Ok(Datum::Null),
            (Datum::Array(elements), Some(from), Type::Array(&to)) => {
                elements.iter().map(|it| self.convert(it, from, to)).collect()
            }
            _ if to.is_reference() => catalog::reference(self.context, value, to),
            _ => cast::convert(value, from, to, &self.context.style),
        }
    }

    fn quantify(
        &self,
        quantified: &Quantified,
        value: &Datum,
        others: impl Iterator<Item = Result<Datum>>,
    ) -> Result<Datum> {
        let mut pair = [value.clone(), Datum::Null];
        let tests = others.map(|other| {
            pair[1] = other?;
            Ok(Cow::Owned(self.eval(&quantified.test, &pair)?.into_owned()))
        });
        combine(tests, !quantified.is_all)
    }

    /// Returns the right side of an `IN` that is the same for the whole statement.
    pub(super) fn members(&self, membership: &Expr) -> Result<&'a KeySet> {
        let slot = match &membership.kind {
            Kind::InList(slot) | Kind::Subquery(Subquery { slot, .. }) => *slot,
            _ => unreachable!("the expression is an IN"),
        };
        cached(&self.context.slot(slot).keys, || {
            let rows: Rows<'_> = match &membership.kind {
                Kind::Subquery(subquery) => self.with_arguments(Vec::new()).open(&subquery.plan)?,
                _ => Box::new(membership.operands[1..].iter().map(|item| self.eval_all([item], &[]))),
            };
            self.key_set(rows, true)
        })
    }

    fn key_set(&self, rows: Rows<'_>, is_kept: bool) -> Result<KeySet> {
        let (mut keys, mut held) = (KeySet::default(), self.context.memory.hold());
        for row in rows {
            let row = row?.into_iter().map(Datum::loaded).collect::<Result<Row>>()?;
            let set = if row.iter().any(Datum::is_null) { &mut keys.with_nulls } else { &mut keys.whole };
            if !set.contains(&row) {
                held.add_row(&row)?;
                set.insert(row);
            }
        }
        if is_kept {
            held.forget();
        }
        Ok(keys)
    }

    pub(super) fn with_arguments(&self, arguments: Row) -> Frame<'a> {
        Frame { context: self.context, arguments: Some(arguments.into()), working: None }
    }

    fn subquery<'v>(
        &'v self,
        subquery: &'v Subquery,
        whole: &'v Expr,
        row: &'v [Datum],
    ) -> Result<Cow<'v, Datum>> {
        let (compared, arguments) = whole.operands.split_at(subquery.width);
        let (compared, cache) = (self.eval_all(compared, row)?, self.context.slot(subquery.slot));
        let open = || self.with_arguments(self.eval_all(arguments, row)?).open(&subquery.plan);
        let first = |row: Result<Row>| row?.swap_remove(0).loaded();
        let value = || match subquery.mode {
            Mode::Exists => Ok(open()?.next().transpose()?.is_some().into()),
            Mode::Array => {
                self.context.memory.hold().collect(open()?)?.into_iter().map(Ok).map(first).collect()
            }
            _ => match open()?.take(2).map(first).collect::<Result<Row>>()? {
                values if values.len() > 1 => fail!(
                    CARDINALITY_VIOLATION,
                    "more than one row returned by a subquery used as an expression"
                ),
                mut values => Ok(values.pop().unwrap_or_default()),
            },
        };
        Ok(Cow::Owned(match (&subquery.mode, arguments.is_empty()) {
            (Mode::In, true) => self.members(whole)?.contains(&compared),
            (Mode::In, false) => self.key_set(open()?, false)?.contains(&compared),
            (Mode::Quantified(quantified), true) => {
                let rows = cached(&cache.rows, || self.context.memory.keep(open()?))?;
                self.quantify(quantified, &compared[0], rows.iter().map(|row| Ok(row[0].clone())))?
            }
            (Mode::Quantified(quantified), false) => {
                self.quantify(quantified, &compared[0], open()?.map(first))?
            }
            (_, true) => return cached(&cache.value, value).map(Cow::Borrowed),
            (_, false) => value()?,
        }))
    }
}
