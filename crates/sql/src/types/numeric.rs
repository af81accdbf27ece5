//! Ranges of numbers, and the scale of `numeric` results.

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, Signed, Zero};

use super::{Datum, MODIFIER_OFFSET, Type, text};
use crate::error::{Error, Result};

const WHOLE_DIGITS_MAX: i64 = 131_072;
const SCALE_MAX: i64 = 16_383;

/// PostgreSQL keeps decimal digits in groups of this many, which shows in the scale of a quotient.
pub const GROUP_DIGITS: i64 = 4;

/// Checks that the result of integer arithmetic fits its type. `None` is a result beyond 64 bits.
pub fn fit(ty: Type, number: Option<i64>) -> Result<Datum> {
    let fits = |&number: &i64| match ty {
        Type::Int2 => i16::try_from(number).is_ok(),
        Type::Int4 => i32::try_from(number).is_ok(),
        Type::Int8 => true,
        _ => u32::try_from(number).is_ok(),
    };
    number.filter(fits).map(Datum::Int).ok_or_else(|| error!(NUMERIC_VALUE_OUT_OF_RANGE, "{ty} out of range"))
}

/// Rounds a float to its type, and checks that finite operands have not overflowed.
pub fn fit_float(ty: Type, number: f64, operands: &[f64]) -> Result<Datum> {
    let number = if ty == Type::Float4 { f64::from(number as f32) } else { number };
    if number.is_infinite() && operands.iter().all(|operand| operand.is_finite()) {
        fail!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow");
    }
    Ok(number.into())
}

pub fn division_by_zero() -> Error {
    error!(DIVISION_BY_ZERO, "division by zero")
}

/// Checks a number's size, and gives it a scale that is not negative.
pub fn checked(number: BigDecimal) -> Result<BigDecimal> {
    let scale = number.fractional_digit_count();
    if (number.digits() as i64).saturating_sub(scale) > WHOLE_DIGITS_MAX || scale > SCALE_MAX {
        fail!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format");
    }
    Ok(if scale < 0 { number.with_scale(0) } else { number })
}

pub fn parse(text: &str) -> Result<BigDecimal> {
    let trimmed = text.trim_ascii();
    let word = trimmed.trim_start_matches(['-', '+']).to_ascii_lowercase();
    if ["nan", "inf", "infinity"].contains(&word.as_str()) {
        unsupported!("the numeric value {trimmed}");
    }
    if trimmed.len() as i64 > WHOLE_DIGITS_MAX + SCALE_MAX {
        fail!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format");
    }
    // The grammar of floats is the same, and stricter than the library's.
    let plain = text::without_separators(trimmed).filter(|plain| plain.parse::<f64>().is_ok());
    checked(plain.and_then(|plain| plain.parse().ok()).ok_or_else(|| text::invalid(Type::Numeric, text))?)
}

pub fn round(number: &BigDecimal, scale: i64, mode: RoundingMode) -> Result<BigDecimal> {
    checked(number.with_scale_round(scale.clamp(-WHOLE_DIGITS_MAX, SCALE_MAX), mode))
}

/// Rounds a number to the scale of `numeric(p, s)`, and checks its precision.
pub fn modified(number: &BigDecimal, modifier: i32) -> Result<BigDecimal> {
    let size = i64::from(modifier - MODIFIER_OFFSET);
    let rounded = round(number, size & 0xffff, RoundingMode::HalfUp)?;
    if !rounded.is_zero() && rounded.digits() as i64 > size >> 16 {
        fail!(NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow");
    }
    Ok(rounded)
}

/// Returns the place of a number's first group of digits, and that group.
fn leading_group(number: &BigDecimal) -> (i64, BigInt) {
    if number.is_zero() {
        return (0, BigInt::zero());
    }
    let place = number.order_of_magnitude().div_euclid(GROUP_DIGITS);
    (place, number.abs().with_scale(-place * GROUP_DIGITS).into_bigint_and_scale().0)
}

/// Divides to at least sixteen significant digits, and no fewer decimals than either operand has.
pub fn divide(dividend: &BigDecimal, divisor: &BigDecimal) -> Result<BigDecimal> {
    let ((place, group), (divisor_place, divisor_group)) = (leading_group(dividend), leading_group(divisor));
    let quotient_place = place - divisor_place - i64::from(group <= divisor_group);
    let least = dividend.fractional_digit_count().max(divisor.fractional_digit_count());
    let scale = (16 - quotient_place * GROUP_DIGITS).max(least).clamp(0, 1000);
    round(&divide_down(dividend, divisor, scale + 1)?, scale, RoundingMode::HalfUp)
}

/// Divides, and drops all decimals past a scale.
pub fn divide_down(dividend: &BigDecimal, divisor: &BigDecimal, scale: i64) -> Result<BigDecimal> {
    if divisor.is_zero() {
        return Err(division_by_zero());
    }
    let common = dividend.fractional_digit_count().max(divisor.fractional_digit_count());
    let digits = |number: &BigDecimal, scale| number.with_scale(scale).into_bigint_and_scale().0;
    Ok(BigDecimal::new(digits(dividend, common + scale) / digits(divisor, common), scale))
}

pub fn multiply(left: &BigDecimal, right: &BigDecimal) -> Result<BigDecimal> {
    checked((left * right).with_scale(left.fractional_digit_count() + right.fractional_digit_count()))
}

/// Gives a sum, a difference or a remainder the larger scale of its operands.
pub fn scaled_like(result: BigDecimal, left: &BigDecimal, right: &BigDecimal) -> Result<BigDecimal> {
    checked(result.with_scale(left.fractional_digit_count().max(right.fractional_digit_count())))
}

pub fn sign(number: &BigDecimal) -> BigDecimal {
    number.signum().with_scale(0)
}
