//! Which casts there are, and what they do.

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};

use super::json::Tree;
use super::time::{self, DAY};
use super::{Datum, MODIFIER_OFFSET, Style, Type, numeric, text};
use crate::error::Result;

/// Where a cast may be made. Each place allows the casts of those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Coercion {
    Implicit,
    Assignment,
    Explicit,
}

/// Within each of these, a cast to a later type is implicit, and one to an earlier type is for assignments.
const LADDERS: [&[Type]; 2] = [
    &[Type::Int2, Type::Int4, Type::Int8, Type::Numeric, Type::Float4, Type::Float8],
    &[Type::Date, Type::Timestamp, Type::TimestampTz],
];

/// Returns the first place that allows a cast, if there is such a cast.
pub fn coercion(from: Type, to: Type) -> Option<Coercion> {
    use Coercion::{Assignment, Explicit, Implicit};
    let is_oid = |ty: Type| ty == Type::Oid || ty.is_reference();
    for ladder in LADDERS {
        let step = |ty| ladder.iter().position(|&step| step == ty);
        if let Some((from, to)) = step(from).zip(step(to)) {
            return Some(if from <= to { Implicit } else { Assignment });
        }
    }
    Some(match (from, to) {
        _ if from == to || from == Type::Unknown => Implicit,
        (_, Type::Array(&to)) if let Some(from) = from.element() => coercion(from, to)?,
        (Type::Name, Type::Varchar | Type::Bpchar) => Assignment,
        _ if from.is_string() && to.is_string() => Implicit,
        (Type::Char | Type::NodeTree, Type::Text) | (Type::Text | Type::Varchar, Type::RegClass) => Implicit,
        _ if (from.is_integer() || from == Type::Oid) && is_oid(to) => Implicit,
        (_, Type::Oid) if from.is_reference() => Implicit,
        (_, Type::Int4 | Type::Int8) if is_oid(from) => Assignment,
        (Type::Json, Type::Jsonb) | (Type::Jsonb, Type::Json) => Assignment,
        (Type::Text | Type::Varchar | Type::Bpchar, Type::Char) => Assignment,
        (Type::Int4, Type::Bool) | (Type::Bool, Type::Int4) => Explicit,
        (Type::Jsonb, _) if to == Type::Bool || LADDERS[0].contains(&to) => Explicit,
        _ if to.is_string() => Assignment,
        _ if from.is_string() => Explicit,
        _ => return None,
    })
}

pub fn is_implicit(from: Type, to: Type) -> bool {
    coercion(from, to) == Some(Coercion::Implicit)
}

/// Returns whether a cast leaves every value as it is.
pub fn is_free(from: Type, to: Type) -> bool {
    from == to
        || matches!(
            (from, to),
            (
                Type::Varchar | Type::Text | Type::Name | Type::Char | Type::NodeTree,
                Type::Text | Type::Varchar
            ) | (Type::Int2, Type::Int4 | Type::Int8)
                | (Type::Int4 | Type::Oid, Type::Int8)
        )
}

/// Casts a value that is not NULL to any type but a reference to an object.
pub fn convert(value: &Datum, from: Type, to: Type, style: &Style) -> Result<Datum> {
    let is_whole = to.is_integer() || to == Type::Oid;
    let is_float = matches!(to, Type::Float4 | Type::Float8);
    match (value, from, to) {
        _ if from == to => Ok(value.clone()),
        (Datum::Text(text), Type::Bpchar, _) => text::parse(to, text.trim_end_matches(' '), style),
        (Datum::Text(text), ..) => text::parse(to, text, style),
        (Datum::Bool(value), _, Type::Int4) => Ok(i64::from(*value).into()),
        (Datum::Bool(value), _, Type::Text | Type::Varchar | Type::Bpchar) => Ok(value.to_string().into()),
        _ if to.is_string() || to == Type::Json => text::parse(to, &text::format(value, from, style), style),

        (Datum::Int(days), Type::Date, _) => convert(&(days * DAY).into(), Type::Timestamp, to, style),
        (Datum::Int(instant), Type::TimestampTz, _) => {
            convert(&time::to_local(*instant, &style.zone)?.into(), Type::Timestamp, to, style)
        }
        (Datum::Int(local), Type::Timestamp, Type::Date) => Ok(local.div_euclid(DAY).into()),
        (Datum::Int(local), Type::Timestamp, _) => Ok(time::to_instant(*local, &style.zone)?.into()),

        (Datum::Named(oid, _), ..) => numeric::fit(to, Some((*oid).into())),
        (Datum::Int(number), _, Type::Bool) => Ok((*number != 0).into()),
        (Datum::Int(number), _, Type::Numeric) => Ok(BigDecimal::from(*number).into()),
        (Datum::Int(number), Type::Int2 | Type::Int4, Type::Oid) => Ok((*number as u32).into()),
        (Datum::Int(number), ..) if is_float => numeric::fit_float(to, *number as f64, &[]),
        (Datum::Int(number), ..) => numeric::fit(to, Some(*number)),
        (Datum::Numeric(number), ..) if is_whole => {
            numeric::fit(to, number.with_scale_round(0, RoundingMode::HalfUp).to_i64())
        }
        (Datum::Numeric(number), ..) => text::parse(to, &number.to_plain_string(), style),
        (Datum::Float(number), ..) if is_whole => numeric::fit(to, number.round_ties_even().to_i64()),
        (Datum::Float(number), ..) if is_float => numeric::fit_float(to, *number, &[*number]),
        (Datum::Float(number), ..) => {
            let decimals = if from == Type::Float4 { 5 } else { 14 };
            Ok(numeric::checked(numeric::parse(&format!("{number:.decimals$e}"))?.normalized())?.into())
        }
        (Datum::Jsonb(json), ..) => match Tree::parse(json)? {
            Tree::Null => Ok(Datum::Null),
            Tree::Bool(value) if to == Type::Bool => Ok(value.into()),
            Tree::Number(number) if to != Type::Bool => convert(&number.into(), Type::Numeric, to, style),
            _ => fail!(INVALID_PARAMETER_VALUE, "cannot cast this jsonb value to type {to}"),
        },
        _ => fail!(CANNOT_COERCE, "cannot cast type {from} to {to}"),
    }
}

/// Brings a value to the length or precision of a modifier. Only an explicit cast may cut text.
pub fn modify(value: Datum, ty: Type, modifier: i32, is_explicit: bool) -> Result<Datum> {
    match value {
        _ if modifier < 0 => Ok(value),
        Datum::Text(mut text) => {
            let length = (modifier - MODIFIER_OFFSET) as usize;
            if let Some((end, _)) = text.char_indices().nth(length).filter(|_| text.len() > length) {
                if !is_explicit && text[end..].bytes().any(|byte| byte != b' ') {
                    fail!(STRING_DATA_RIGHT_TRUNCATION, "value too long for type {}", ty.describe(modifier));
                }
                text.truncate(end);
            }
            if ty == Type::Bpchar {
                text.push_str(&" ".repeat(length - text.chars().count()));
            }
            Ok(text.into())
        }
        Datum::Numeric(number) => Ok(numeric::modified(&number, modifier)?.into()),
        Datum::Int(micros) => {
            let step = 10i64.pow(6 - modifier.min(6) as u32);
            Ok(time::checked(Some((micros + micros.signum() * step / 2) / step * step))?.into())
        }
        other => Ok(other),
    }
}
