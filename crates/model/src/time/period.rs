//! ISO 8601 periods, with the arithmetic of Joda-Time, the library that Druid uses.

use std::fmt;
use std::str::FromStr;

use super::calendar::{self, DAY, HOUR, MINUTE, MONTH_MEAN, SECOND, WEEK};
use super::zone::Zone;
use super::{parse_digits, parse_fraction};
use crate::{Error, Instant, Result};

/// A field of a period.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    Year,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    Milli,
}

/// The fields, in the order in which they are written and applied.
const UNITS: [Unit; 8] =
    [Unit::Year, Unit::Month, Unit::Week, Unit::Day, Unit::Hour, Unit::Minute, Unit::Second, Unit::Milli];
const DATE_LETTERS: [(Unit, char); 4] =
    [(Unit::Year, 'Y'), (Unit::Month, 'M'), (Unit::Week, 'W'), (Unit::Day, 'D')];
const TIME_LETTERS: [(Unit, char); 2] = [(Unit::Hour, 'H'), (Unit::Minute, 'M')];

impl Unit {
    /// Returns the average length in milliseconds.
    pub(super) fn mean_length(self) -> i64 {
        match self {
            Unit::Year => 12 * MONTH_MEAN,
            Unit::Month => MONTH_MEAN,
            Unit::Week => WEEK,
            Unit::Day => DAY,
            Unit::Hour => HOUR,
            Unit::Minute => MINUTE,
            Unit::Second => SECOND,
            Unit::Milli => 1,
        }
    }

    /// Adds `count` of this unit. Days and longer units keep the zone's time of day; shorter ones are exact.
    pub(super) fn add(self, instant: Instant, count: i64, zone: &Zone) -> Instant {
        if count == 0 {
            return instant;
        }
        let length = count.saturating_mul(self.mean_length());
        let wall = match self {
            Unit::Year => calendar::add_months(zone.wall_clock(instant), count * 12),
            Unit::Month => calendar::add_months(zone.wall_clock(instant), count),
            Unit::Week | Unit::Day => zone.wall_clock(instant).saturating_add(length),
            _ => return instant.plus_millis(length),
        };
        zone.instant_at(wall)
    }
}

/// An amount of calendar time, such as `P1M` or `PT6H`.
///
/// Periods are equal when they are written with the same fields, so `P1W` is not `P7D`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Period([i32; UNITS.len()]);

impl Period {
    /// Returns whether any field is below zero, as in `P-1D`.
    pub fn is_negative(self) -> bool {
        self.0.iter().any(|&count| count < 0)
    }

    pub(super) const fn of(count: i32, unit: Unit) -> Period {
        let mut counts = [0; UNITS.len()];
        counts[unit as usize] = count;
        Period(counts)
    }

    /// Returns the fields that are not zero, largest first.
    pub(super) fn fields(self) -> impl Iterator<Item = (Unit, i64)> {
        UNITS.into_iter().zip(self.0.map(i64::from)).filter(|&(_, count)| count != 0)
    }

    /// Adds the period, or subtracts it if `sign` is -1.
    pub(super) fn apply(self, instant: Instant, sign: i64, zone: &Zone) -> Instant {
        self.fields().fold(instant, |instant, (unit, count)| unit.add(instant, sign * count, zone))
    }
}

impl Instant {
    /// Adds a period in UTC, one field at a time, years first.
    ///
    /// After the years and again after the months, a day that the month lacks becomes its last day.
    pub fn plus(self, period: Period) -> Instant {
        period.apply(self, 1, &Zone::Utc)
    }

    /// Subtracts a period in UTC, in the same way. March 29, 30 and 31 less `P1M` are all February 28.
    pub fn minus(self, period: Period) -> Instant {
        period.apply(self, -1, &Zone::Utc)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let written = |letters: &[(Unit, char)]| -> String {
            let counts = letters.iter().map(|&(unit, letter)| (self.0[unit as usize], letter));
            counts
                .filter(|&(count, _)| count != 0)
                .map(|(count, letter)| format!("{count}{letter}"))
                .collect()
        };
        let (date, mut time) = (written(&DATE_LETTERS), written(&TIME_LETTERS));
        let millis =
            i64::from(self.0[Unit::Second as usize]) * SECOND + i64::from(self.0[Unit::Milli as usize]);
        if millis % SECOND != 0 {
            let sign = if millis < 0 { "-" } else { "" };
            time += &format!("{sign}{}.{:03}S", millis.abs() / SECOND, millis.abs() % SECOND);
        } else if millis != 0 || (date.is_empty() && time.is_empty()) {
            time += &format!("{}S", millis / SECOND);
        }
        write!(f, "P{date}{}{time}", if time.is_empty() { "" } else { "T" })
    }
}

impl fmt::Debug for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Period {
    type Err = Error;

    fn from_str(text: &str) -> Result<Period> {
        parse(&text.to_ascii_uppercase()).ok_or_else(|| {
            Error::value("period", text, "expected an ISO 8601 period such as P1M, P7D or PT6H")
        })
    }
}

fn parse(text: &str) -> Option<Period> {
    let fields = text.strip_prefix('P').filter(|fields| !fields.is_empty() && !fields.ends_with('T'))?;
    let (date, time) = fields.split_once('T').unwrap_or((fields, ""));
    let mut period = Period::default();
    if !take_fields(date, &DATE_LETTERS, &mut period)?.is_empty() {
        return None;
    }
    let seconds = take_fields(time, &TIME_LETTERS, &mut period)?;
    if !seconds.is_empty() {
        let seconds = seconds.strip_suffix('S')?;
        let (whole, fraction) = seconds.split_once(['.', ',']).unwrap_or((seconds, "0"));
        let sign = if whole.starts_with('-') { -1 } else { 1 };
        period.0[Unit::Second as usize] = parse_count(whole)?;
        period.0[Unit::Milli as usize] = i32::try_from(sign * parse_fraction(fraction)?).ok()?;
    }
    Some(period)
}

/// Reads the fields that end in these letters, in order, and returns what follows them.
fn take_fields<'a>(mut text: &'a str, letters: &[(Unit, char)], period: &mut Period) -> Option<&'a str> {
    for &(unit, letter) in letters {
        if let Some((count, rest)) = text.split_once(letter) {
            period.0[unit as usize] = parse_count(count)?;
            text = rest;
        }
    }
    Some(text)
}

fn parse_count(text: &str) -> Option<i32> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    i32::try_from(sign * parse_digits(digits, 10)?).ok()
}
