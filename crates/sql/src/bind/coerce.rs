//! Brings values to the types that their places need.

use super::Binder;
use crate::error::Result;
use crate::expr::{Comparison, Expr, Kind};
use crate::types::cast::{self, Coercion};
use crate::types::{Datum, Type, UNMODIFIED, text};

/// Returns the one type that the branches of a construct become.
pub(super) fn common_type(construct: &str, types: impl IntoIterator<Item = Type>) -> Result<Type> {
    let mut known = types.into_iter().filter(|&ty| ty != Type::Unknown);
    let first = known.next().unwrap_or(Type::Text);
    known.try_fold(first, |best, ty| {
        if best.category() != ty.category() {
            fail!(DATATYPE_MISMATCH, "{construct} types {best} and {ty} cannot be matched");
        }
        let is_wider = !best.is_preferred() && cast::is_implicit(best, ty) && !cast::is_implicit(ty, best);
        Ok(if is_wider { ty } else { best })
    })
}

/// Returns the type as which two values are compared, if they can be.
pub(super) fn comparison_type(left: Type, right: Type) -> Option<Type> {
    let is_oid = |ty: Type| ty == Type::Oid || ty.is_reference();
    let common = match (left, right) {
        (Type::Unknown, Type::Unknown) => Type::Text,
        (Type::Bpchar, Type::Varchar) | (Type::Varchar, Type::Bpchar) => Type::Bpchar,
        _ if is_oid(left) || is_oid(right) => Type::Oid,
        (Type::Unknown, ty) | (ty, Type::Unknown) => ty,
        _ if left == right => left,
        _ if [left, right].iter().all(|&ty| cast::is_implicit(ty, Type::Text)) => Type::Text,
        (Type::Float4, _) | (_, Type::Float4) => Type::Float8,
        _ => common_type("", [left, right]).ok()?,
    };
    (common.is_ordered() && cast::is_implicit(left, common) && cast::is_implicit(right, common))
        .then_some(common)
}

impl Binder<'_> {
    pub(super) fn implicit(&mut self, value: Expr, ty: Type) -> Result<Expr> {
        self.cast(value, ty, UNMODIFIED, Coercion::Implicit)
    }

    /// Makes text of a literal that nothing has given a type.
    pub(super) fn settled(&mut self, value: Expr) -> Result<Expr> {
        if value.ty == Type::Unknown { self.implicit(value, Type::Text) } else { Ok(value) }
    }

    pub(super) fn cast(&mut self, mut value: Expr, to: Type, modifier: i32, place: Coercion) -> Result<Expr> {
        if value.ty == Type::Unknown {
            value = self.give_type(value, to)?;
        } else if cast::coercion(value.ty, to).is_none_or(|needed| needed > place) {
            let is_bytes = |ty: &Type| matches!(ty, Type::Bytea | Type::Char);
            let pair = [value.ty, to];
            if place == Coercion::Explicit
                && pair.iter().any(is_bytes)
                && pair.iter().any(|ty| ty.is_integer())
            {
                unsupported!("a cast from {} to {to}", value.ty);
            }
            return Err(match place {
                Coercion::Explicit => error!(CANNOT_COERCE, "cannot cast type {} to {to}", value.ty),
                _ => error!(
                    DATATYPE_MISMATCH,
                    "a value of type {to} is needed, but the expression is of type {}", value.ty
                ),
            });
        }
        let is_explicit = place == Coercion::Explicit;
        if cast::is_free(value.ty, to) && [UNMODIFIED, value.modifier].contains(&modifier) {
            value.modifier = if value.ty == to && !is_explicit { value.modifier } else { modifier };
            value.ty = to;
            return Ok(value);
        }
        self.reads_state |= to.info().ty.is_reference();
        Ok(Expr { kind: Kind::Cast { to, modifier, is_explicit }, operands: vec![value], ty: to, modifier })
    }

    /// Gives a literal or a parameter a type. Where reading it depends on the session or the catalog, it
    /// becomes text, to be cast each time that the statement runs.
    fn give_type(&mut self, value: Expr, ty: Type) -> Result<Expr> {
        let needs_catalog = ty.info().ty.is_reference();
        Ok(match value.kind {
            Kind::Parameter(position) => {
                let known = &mut self.parameters[position];
                if *known == Type::Unknown {
                    *known = if needs_catalog { Type::Text } else { ty };
                }
                Expr { ty: *known, ..value }
            }
            Kind::Constant(Datum::Text(_)) if needs_catalog => Expr { ty: Type::Text, ..value },
            Kind::Constant(Datum::Text(ref literal)) => match text::parse(ty, literal, &self.style)? {
                _ if ty.info().category == 'D' => Expr { ty: Type::Text, ..value },
                parsed => Expr::constant(parsed, ty),
            },
            Kind::Constant(_) => Expr { ty, ..value },
            _ => Expr { ty: Type::Text, ..value },
        })
    }

    /// Brings values to their common type. Their modifier is kept if they all have the same.
    pub(super) fn unify(&mut self, construct: &str, values: Vec<Expr>) -> Result<(Vec<Expr>, Type, i32)> {
        let ty = common_type(construct, values.iter().map(|value| value.ty))?;
        if let Some(value) = values.iter().find(|value| !cast::is_implicit(value.ty, ty)) {
            fail!(CANNOT_COERCE, "{construct} could not convert type {} to {ty}", value.ty);
        }
        let modifier = values.first().map_or(UNMODIFIED, |first| first.modifier);
        let is_same = values.iter().all(|value| (value.ty, value.modifier) == (ty, modifier));
        let values = values.into_iter().map(|value| self.implicit(value, ty)).collect::<Result<_>>()?;
        Ok((values, ty, if is_same { modifier } else { UNMODIFIED }))
    }

    pub(super) fn boolean(&mut self, value: Expr, construct: &str) -> Result<Expr> {
        if !matches!(value.ty, Type::Bool | Type::Unknown) {
            fail!(DATATYPE_MISMATCH, "argument of {construct} must be type boolean, not type {}", value.ty);
        }
        self.implicit(value, Type::Bool)
    }

    /// Brings a value to the type as which it is compared. Padding plays no part in that.
    pub(super) fn comparable(&mut self, value: Expr, ty: Type) -> Result<Expr> {
        let value = self.implicit(value, ty)?;
        if matches!(ty, Type::Bpchar | Type::Varchar) { self.implicit(value, Type::Text) } else { Ok(value) }
    }

    /// Brings values to one type as which each can be compared with the first.
    pub(super) fn all_comparable(&mut self, values: Vec<Expr>, symbol: &str) -> Result<Vec<Expr>> {
        let mut known = values.iter().map(|value| value.ty).filter(|&ty| ty != Type::Unknown);
        let first = known.next().unwrap_or(Type::Text);
        let ty = known.chain([Type::Unknown]).try_fold(first, |best, ty| {
            comparison_type(best, ty)
                .ok_or_else(|| error!(UNDEFINED_FUNCTION, "operator does not exist: {best} {symbol} {ty}"))
        })?;
        values.into_iter().map(|value| self.comparable(value, ty)).collect()
    }

    pub(super) fn compare(&mut self, comparison: Comparison, left: Expr, right: Expr) -> Result<Expr> {
        Ok(Expr::test(
            Kind::Compare(comparison),
            self.all_comparable(vec![left, right], comparison.symbol())?,
        ))
    }

    /// Checks that values can be sorted or grouped by.
    pub(super) fn key(&mut self, value: Expr) -> Result<Expr> {
        if !value.ty.is_ordered() {
            fail!(UNDEFINED_FUNCTION, "could not identify an equality operator for type {}", value.ty);
        }
        self.settled(value)
    }
}
