//! Lengths of time, in which months and days are kept apart because their lengths vary.

use std::fmt;
use std::sync::LazyLock;

use jiff::Span;
use jiff::tz::TimeZone;
use regex::Regex;

use super::time::{self, DAY, HOUR, MINUTE, SECOND, pattern};
use crate::error::{Error, Result};

/// Where a month must be compared with days, or split into them, it has this many.
pub const MONTH_DAYS: i64 = 30;

#[derive(Clone, Copy, Default)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

fn out_of_range() -> Error {
    error!(DATETIME_FIELD_OVERFLOW, "interval out of range")
}

/// Returns a unit of time by any of its names: the usual name, and its length.
pub fn unit(name: &str) -> Option<(&'static str, Interval)> {
    let months = |months| Interval { months, ..Interval::default() };
    let days = |days| Interval { days, ..Interval::default() };
    Some(match name.to_ascii_lowercase().as_str() {
        "us" | "usec" | "usecs" | "microsecond" | "microseconds" => ("microsecond", Interval::of(1)),
        "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => ("millisecond", Interval::of(1000)),
        "s" | "sec" | "secs" | "second" | "seconds" => ("second", Interval::of(SECOND)),
        "m" | "min" | "mins" | "minute" | "minutes" => ("minute", Interval::of(MINUTE)),
        "h" | "hr" | "hrs" | "hour" | "hours" => ("hour", Interval::of(HOUR)),
        "d" | "day" | "days" => ("day", days(1)),
        "w" | "week" | "weeks" => ("week", days(7)),
        "mon" | "mons" | "month" | "months" => ("month", months(1)),
        "qtr" | "quarter" => ("quarter", months(3)),
        "y" | "yr" | "yrs" | "year" | "years" => ("year", months(12)),
        "dec" | "decade" | "decades" => ("decade", months(120)),
        "c" | "century" | "centuries" => ("century", months(1200)),
        "mil" | "millennium" | "millennia" => ("millennium", months(12_000)),
        _ => return None,
    })
}

impl Interval {
    pub fn of(micros: i64) -> Interval {
        Interval { months: 0, days: 0, micros }
    }

    /// Returns a difference of timestamps, with every 24 hours as a day.
    pub fn in_days(micros: i64) -> Interval {
        Interval { months: 0, days: (micros / DAY) as i32, micros: micros % DAY }
    }

    /// Returns the length by which intervals are compared.
    pub fn length(self) -> i128 {
        (i128::from(self.months) * i128::from(MONTH_DAYS) + i128::from(self.days)) * i128::from(DAY)
            + i128::from(self.micros)
    }

    pub fn plus(self, other: Interval) -> Result<Interval> {
        let sum = || {
            let (months, days) = (self.months.checked_add(other.months)?, self.days.checked_add(other.days)?);
            Some(Interval { months, days, micros: self.micros.checked_add(other.micros)? })
        };
        sum().ok_or_else(out_of_range)
    }

    pub fn negated(self) -> Result<Interval> {
        let negated = || {
            let (months, days) = (self.months.checked_neg()?, self.days.checked_neg()?);
            Some(Interval { months, days, micros: self.micros.checked_neg()? })
        };
        negated().ok_or_else(out_of_range)
    }

    /// Multiplies or divides each part. A fraction of a month becomes days, and one of a day time.
    pub fn scaled(self, scale: impl Fn(f64) -> f64) -> Result<Interval> {
        let to_micros = |value: f64| (value * 1e6).round_ties_even() / 1e6;
        let (months, days) = (scale(self.months.into()), scale(self.days.into()));
        let extra_days = to_micros(months.fract() * MONTH_DAYS as f64);
        let extra_seconds = to_micros((days.fract() + extra_days.fract()) * 86_400.0);
        let days = days.trunc() + extra_days.trunc() + (extra_seconds / 86_400.0).trunc();
        let micros = (scale(self.micros as f64) + extra_seconds % 86_400.0 * 1e6).round_ties_even();
        let fits = months.abs() <= i32::MAX.into()
            && days.abs() <= i32::MAX.into()
            && micros.abs() < i64::MAX as f64;
        fits.then_some(Interval { months: months as i32, days: days as i32, micros: micros as i64 })
            .ok_or_else(out_of_range)
    }

    /// Adds the interval to an instant. Months and days go by a zone's clocks.
    pub fn add_to(self, mut instant: i64, zone: &TimeZone) -> Result<i64> {
        for span in [Span::new().try_months(self.months)?, Span::new().try_days(self.days)?] {
            if !span.is_zero() {
                let local = time::to_civil(time::to_local(instant, zone)?)?.checked_add(span)?;
                instant = time::to_instant(time::from_civil(local), zone)?;
            }
        }
        time::checked(instant.checked_add(self.micros))
    }

    /// Reads `1 day 02:00:00`, `90 min ago` or `P1DT2H`.
    pub fn parse(text: &str) -> Result<Interval> {
        static PART: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"^[ ,]*([+-]?) *(?:(\d+):(\d+)(?::(\d+\.?\d*))?|(\d+)-(\d+)|(\d+\.?\d*|\.\d+) *([a-z]*))",
            )
        });
        let invalid =
            || error!(INVALID_DATETIME_FORMAT, "invalid input syntax for type interval: \"{text}\"");
        let words = spell_out(text.trim_ascii()).to_ascii_lowercase();
        if words.contains("infinity") {
            unsupported!("an infinite interval");
        }
        let mut rest = words.trim_start_matches('@').trim_end_matches("ago").trim_ascii();
        let mut sum = Interval::default();
        let mut seen = Vec::new();
        while !rest.is_empty() || seen.is_empty() {
            let part = PART.captures(rest).ok_or_else(invalid)?;
            rest = &rest[part[0].len()..];
            let default_unit = if rest.contains(':') { "day" } else { "second" };
            let named = part.get(8).map(|name| name.as_str()).filter(|name| !name.is_empty());
            let units = ["hour", "minute", "second", "year", "month", named.unwrap_or(default_unit)];
            for (number, name) in (2..).zip(units).filter_map(|(group, name)| Some((part.get(group)?, name)))
            {
                let (name, length) =
                    unit(name).filter(|(name, _)| !seen.contains(name)).ok_or_else(invalid)?;
                let number: f64 = [&part[1], number.as_str()].concat().parse().map_err(|_| invalid())?;
                // A fraction of a year is rounded to whole months.
                let rounds =
                    |months: f64| if length.months >= 12 { months.round_ties_even() } else { months };
                sum = sum.plus(length.scaled(|amount| rounds(amount * number))?)?;
                seen.push(name);
            }
        }
        if words.ends_with("ago") { sum.negated() } else { Ok(sum) }
    }
}

/// Puts the ISO 8601 form into words, and leaves any other as it is.
fn spell_out(text: &str) -> String {
    let Some(parts) = text.strip_prefix('P') else { return text.into() };
    let (date, time) = parts.split_once('T').unwrap_or((parts, ""));
    [&date.replace('M', "mon"), time].concat()
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        let mut follows_negative = false;
        for (amount, unit) in [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")] {
            if amount != 0 {
                let sign = if follows_negative && amount > 0 { "+" } else { "" };
                parts.push(format!("{sign}{amount} {unit}{}", if amount == 1 { "" } else { "s" }));
                follows_negative = amount < 0;
            }
        }
        if self.micros != 0 || parts.is_empty() {
            let sign = if self.micros < 0 {
                "-"
            } else if follows_negative {
                "+"
            } else {
                ""
            };
            let [hours, minutes, seconds, fraction] = [
                self.micros / HOUR,
                self.micros % HOUR / MINUTE,
                self.micros % MINUTE / SECOND,
                self.micros % SECOND,
            ]
            .map(i64::abs);
            let fraction = format!(".{fraction:06}");
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            parts.push(format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}"));
        }
        f.write_str(&parts.join(" "))
    }
}
