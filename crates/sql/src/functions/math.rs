//! Arithmetic.

use bigdecimal::{BigDecimal, RoundingMode};

use super::{Call, Registry, Set, done, for_each};
use crate::error::Result;
use crate::types::numeric::{self, division_by_zero, fit, fit_float};
use crate::types::{Datum, Type};

const INTEGERS: &[&str] = &["int2", "int4", "int8"];
const FLOATS: &[&str] = &["float4", "float8"];

fn whole(c: &Call<'_>, operation: fn(i64, i64) -> Option<i64>) -> Result<Datum> {
    fit(c.ty(0), operation(c[0].int(), c[1].int()))
}

fn dividing(c: &Call<'_>, operation: fn(i64, i64) -> Option<i64>) -> Result<Datum> {
    if c[1].int() == 0 { Err(division_by_zero()) } else { whole(c, operation) }
}

fn real(c: &Call<'_>, operation: fn(f64, f64) -> f64) -> Result<Datum> {
    let (left, right) = (c[0].float(), c[1].float());
    fit_float(if c.ty(0) == c.ty(1) { c.ty(0) } else { Type::Float8 }, operation(left, right), &[left, right])
}

fn rounded(c: &Call<'_>, mode: RoundingMode) -> Result<Datum> {
    done(numeric::round(c[0].numeric(), c.get(1).map_or(0, Datum::int), mode)?)
}

fn shifted(c: &Call<'_>, shift: fn(i64, u32) -> i64) -> Result<Datum> {
    let bits = 8 * c.ty(0).size() as u32;
    let shifted = shift(c[0].int(), c[1].int() as u32 % bits.max(32));
    done(shifted << (64 - bits) >> (64 - bits))
}

fn logarithm(c: &Call<'_>, logarithm: fn(f64) -> f64) -> Result<Datum> {
    if c[0].float() <= 0.0 {
        fail!(INVALID_ARGUMENT_FOR_LOGARITHM, "cannot take logarithm of zero or a negative number");
    }
    done(logarithm(c[0].float()))
}

fn power(base: f64, exponent: f64) -> Result<Datum> {
    if (base == 0.0 && exponent < 0.0) || (base < 0.0 && exponent.fract() != 0.0) {
        fail!(INVALID_ARGUMENT_FOR_POWER_FUNCTION, "the power or root is undefined");
    }
    let result = if exponent == 0.5 { base.sqrt() } else { base.powf(exponent) };
    if result == 0.0 && base != 0.0 && base.is_finite() && exponent.is_finite() {
        fail!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: underflow");
    }
    fit_float(Type::Float8, result, &[base, exponent])
}

fn series(c: &Call<'_>) -> Result<Set> {
    let (last, step) = (c[1].int(), c.get(2).map_or(1, Datum::int));
    if step == 0 {
        fail!(INVALID_PARAMETER_VALUE, "step size cannot equal zero");
    }
    let numbers = std::iter::successors(Some(c[0].int()), move |number| number.checked_add(step));
    let inside = numbers.take_while(move |&number| if step > 0 { number <= last } else { number >= last });
    Ok(Box::new(inside.map(|number| Ok(vec![number.into()]))))
}

pub(super) fn register(r: &mut Registry) {
    register_integers(r);
    register_floats(r);
    register_numerics(r);
    r.scalar(&for_each(&[INTEGERS, FLOATS, &["numeric"]].concat(), "+(T) T"), |c| Ok(c[0].clone())).cheap();
}

fn register_integers(r: &mut Registry) {
    let each = |signatures| for_each(INTEGERS, signatures);
    r.scalar(&each("+(T,T) T"), |c| whole(c, i64::checked_add)).cheap();
    r.scalar(&each("-(T,T) T"), |c| whole(c, i64::checked_sub)).cheap();
    r.scalar(&each("*(T,T) T"), |c| whole(c, i64::checked_mul)).cheap();
    r.scalar(&each("/(T,T) T"), |c| dividing(c, i64::checked_div)).cheap();
    r.scalar(&each("%(T,T) T; mod(T,T) T"), |c| dividing(c, |a, b| Some(a.wrapping_rem(b)))).cheap();
    r.scalar(&each("-(T) T"), |c| fit(c.ty(0), c[0].int().checked_neg())).cheap();
    r.scalar(&each("abs(T) T; @(T) T"), |c| fit(c.ty(0), c[0].int().checked_abs()));
    r.scalar(&each("&(T,T) T"), |c| done(c[0].int() & c[1].int()));
    r.scalar(&each("|(T,T) T"), |c| done(c[0].int() | c[1].int()));
    r.scalar(&each("#(T,T) T"), |c| done(c[0].int() ^ c[1].int()));
    r.scalar(&each("~(T) T"), |c| done(!c[0].int()));
    r.scalar(&each("<<(T,int4) T"), |c| shifted(c, |number, by| number << by));
    r.scalar(&each(">>(T,int4) T"), |c| shifted(c, |number, by| number >> by));
    r.set(&for_each(&INTEGERS[1..], "generate_series(T,T) T; generate_series(T,T,T) T"), series);
}

fn register_floats(r: &mut Registry) {
    let each = |operator: &str| {
        let mixed = "?(float4,float8) float8; ?(float8,float4) float8";
        format!("{}; {mixed}", for_each(FLOATS, "?(T,T) T")).replace('?', operator)
    };
    r.scalar(&each("+"), |c| real(c, |a, b| a + b));
    r.scalar(&each("-"), |c| real(c, |a, b| a - b));
    r.scalar(&each("*"), |c| real(c, |a, b| a * b));
    r.scalar(
        &each("/"),
        |c| if c[1].float() == 0.0 { Err(division_by_zero()) } else { real(c, |a, b| a / b) },
    );
    r.scalar(&for_each(FLOATS, "-(T) T"), |c| done(-c[0].float()));
    r.scalar(&for_each(FLOATS, "abs(T) T; @(T) T"), |c| done(c[0].float().abs()));
    r.scalar("round(float8) float8", |c| done(c[0].float().round_ties_even()));
    r.scalar("trunc(float8) float8", |c| done(c[0].float().trunc()));
    r.scalar("floor(float8) float8", |c| done(c[0].float().floor()));
    r.scalar("ceil(float8) float8; ceiling(float8) float8", |c| done(c[0].float().ceil()));
    r.scalar("sign(float8) float8", |c| {
        done(f64::from(i8::from(c[0].float() > 0.0) - i8::from(c[0].float() < 0.0)))
    });
    r.scalar("^(float8,float8) float8; power(float8,float8) float8; pow(float8,float8) float8", |c| {
        power(c[0].float(), c[1].float())
    });
    r.scalar("sqrt(float8) float8", |c| power(c[0].float(), 0.5));
    r.scalar("exp(float8) float8", |c| fit_float(Type::Float8, c[0].float().exp(), &[c[0].float()]));
    r.scalar("ln(float8) float8", |c| logarithm(c, f64::ln));
    r.scalar("log(float8) float8; log10(float8) float8", |c| logarithm(c, f64::log10));
    r.scalar("pi() float8", |_| done(std::f64::consts::PI));
    r.scalar("random() float8", |_| done(rand::random::<f64>())).volatile().cheap();
}

fn register_numerics(r: &mut Registry) {
    fn binary(c: &Call<'_>, operation: fn(&BigDecimal, &BigDecimal) -> Result<BigDecimal>) -> Result<Datum> {
        done(operation(c[0].numeric(), c[1].numeric())?)
    }
    let each = |signatures| for_each(&["numeric"], signatures);
    r.scalar(&each("+(T,T) T"), |c| binary(c, |a, b| numeric::scaled_like(a + b, a, b)));
    r.scalar(&each("-(T,T) T"), |c| binary(c, |a, b| numeric::scaled_like(a - b, a, b)));
    r.scalar(&each("*(T,T) T"), |c| binary(c, numeric::multiply));
    r.scalar(&each("/(T,T) T"), |c| binary(c, numeric::divide));
    r.scalar(&each("div(T,T) T"), |c| binary(c, |a, b| numeric::divide_down(a, b, 0)));
    r.scalar(&each("%(T,T) T; mod(T,T) T"), |c| {
        binary(c, |a, b| numeric::scaled_like(a - numeric::divide_down(a, b, 0)? * b, a, b))
    });
    r.scalar(&each("-(T) T"), |c| done(-c[0].numeric()));
    r.scalar(&each("abs(T) T; @(T) T"), |c| done(c[0].numeric().abs()));
    r.scalar(&each("sign(T) T"), |c| done(numeric::sign(c[0].numeric())));
    r.scalar(&each("round(T) T; round(T,int4) T"), |c| rounded(c, RoundingMode::HalfUp));
    r.scalar(&each("trunc(T) T; trunc(T,int4) T"), |c| rounded(c, RoundingMode::Down));
    r.scalar(&each("floor(T) T"), |c| rounded(c, RoundingMode::Floor));
    r.scalar(&each("ceil(T) T; ceiling(T) T"), |c| rounded(c, RoundingMode::Ceiling));
    // Without these, a numeric would be taken as a float, and the answer would have other digits.
    let inexact = "^(T,T) T; power(T,T) T; pow(T,T) T; sqrt(T) T; exp(T) T; ln(T) T; log(T) T; log10(T) T";
    r.scalar(&each(inexact), |_| {
        unsupported!("a power, root or logarithm of type numeric, unlike one of float8,")
    });
}
