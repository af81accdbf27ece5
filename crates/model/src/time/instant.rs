//! A point in time, and its ISO 8601 text.

use std::fmt;
use std::str::FromStr;

use super::calendar::{DAY, Date, HOUR, MINUTE, SECOND};
use super::{parse_digits, parse_fraction};
use crate::{Error, Result};

/// A point in time, to the millisecond, within Druid's eternity.
///
/// It prints as Druid writes times: `2024-01-31T10:00:00.000Z`. It parses from that, and from shorter forms
/// such as `2024-01`, `2024-01-31` and `2024-01-31T10:00+02:00`. A time without an offset is in UTC.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(i64);

impl Instant {
    /// The start of eternity.
    pub const MIN: Instant = Instant(i64::MIN / 2);
    /// The end of eternity.
    pub const MAX: Instant = Instant(i64::MAX / 2);

    /// Returns the instant `millis` after 1970-01-01 UTC, or the nearer end of eternity if it lies outside.
    pub const fn from_millis(millis: i64) -> Instant {
        if millis < Instant::MIN.0 {
            Instant::MIN
        } else if millis > Instant::MAX.0 {
            Instant::MAX
        } else {
            Instant(millis)
        }
    }

    /// Returns the milliseconds since 1970-01-01 UTC.
    pub const fn millis(self) -> i64 {
        self.0
    }

    /// Returns whether this instant's text sorts in time order, which holds for the years 0000 to 9999.
    pub fn compares_as_text(self) -> bool {
        (0..=9999).contains(&Date::from_days(self.0.div_euclid(DAY)).year)
    }

    pub(super) fn plus_millis(self, millis: i64) -> Instant {
        Instant::from_millis(self.0.saturating_add(millis))
    }
}

impl fmt::Display for Instant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Date { year, month, day } = Date::from_days(self.0.div_euclid(DAY));
        let sign = if year < 0 { "-" } else { "" };
        let time = self.0.rem_euclid(DAY);
        let (hour, minute, second) = (time / HOUR, time % HOUR / MINUTE, time % MINUTE / SECOND);
        let (year, milli) = (year.abs(), time % SECOND);
        // Every segment's id has two of these, and padding by `write!` is several times as slow.
        let mut text = *b"0000-00-00T00:00:00.000Z";
        let fields = [
            (0..4, year),
            (5..7, month),
            (8..10, day),
            (11..13, hour),
            (14..16, minute),
            (17..19, second),
            (20..23, milli),
        ];
        for (place, mut number) in fields {
            for digit in text[place].iter_mut().rev() {
                *digit += (number % 10) as u8;
                number /= 10;
            }
        }
        f.write_str(sign)?;
        if year > 9999 {
            write!(f, "{}", year / 10_000)?;
        }
        f.write_str(str::from_utf8(&text).expect("digits are UTF-8"))
    }
}

impl fmt::Debug for Instant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Instant {
    type Err = Error;

    fn from_str(text: &str) -> Result<Instant> {
        parse(text).map_err(|cause| Error::value("time", text, cause))
    }
}

fn parse(text: &str) -> Result<Instant, &'static str> {
    let (date, time) = text.split_once(['T', 't']).unwrap_or((text, ""));
    let date = parse_date(date).ok_or("expected a date such as 2024-01-31, or 2024-01-31T10:00:00Z")?;
    if !(1..=12).contains(&date.month) || !(1..=date.month_length()).contains(&date.day) {
        return Err("the calendar has no such day");
    }
    let (clock, offset) = time.split_at(time.find(['Z', 'z', '+', '-']).unwrap_or(time.len()));
    let clock = parse_clock(clock).ok_or("expected a time of day from 00:00 to 23:59:59.999")?;
    let offset = parse_offset(offset).ok_or("expected Z or an offset such as +02:00")?;
    let millis = date.days().saturating_mul(DAY).saturating_add(clock - offset);
    let instant = Instant::from_millis(millis);
    if instant.0 == millis { Ok(instant) } else { Err("it lies outside Druid's eternity") }
}

fn parse_date(text: &str) -> Option<Date> {
    let (sign, unsigned) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let mut fields = unsigned.split('-');
    // Read as a lone year, `20240131` would silently mean something that nobody intends.
    let year_digits_max = if unsigned.contains('-') { 9 } else { 5 };
    let year = sign * parse_digits(fields.next()?, year_digits_max)?;
    let month = fields.next().map_or(Some(1), |field| parse_digits(field, 2))?;
    let day = fields.next().map_or(Some(1), |field| parse_digits(field, 2))?;
    fields.next().is_none().then_some(Date { year, month, day })
}

fn parse_clock(text: &str) -> Option<i64> {
    if text.is_empty() {
        return Some(0);
    }
    let mut fields = text.splitn(3, ':');
    let hour = parse_digits(fields.next()?, 2)?;
    let minute = fields.next().map_or(Some(0), |field| parse_digits(field, 2))?;
    let seconds = fields.next().unwrap_or("0");
    let (second, fraction) = seconds.split_once(['.', ',']).unwrap_or((seconds, "0"));
    let (second, milli) = (parse_digits(second, 2)?, parse_fraction(fraction)?);
    (hour < 24 && minute < 60 && second < 60)
        .then_some(hour * HOUR + minute * MINUTE + second * SECOND + milli)
}

/// Parses `Z`, `+02`, `+0200`, `+02:00` or nothing as milliseconds ahead of UTC.
pub(super) fn parse_offset(text: &str) -> Option<i64> {
    let (sign, digits) = match text.split_at_checked(1) {
        None if text.is_empty() => return Some(0),
        Some(("Z" | "z", "")) => return Some(0),
        Some(("+", digits)) => (1, digits),
        Some(("-", digits)) => (-1, digits),
        _ => return None,
    };
    let (hours, rest) = digits.split_at_checked(2)?;
    let minutes = if rest.is_empty() { "00" } else { rest.strip_prefix(':').unwrap_or(rest) };
    if minutes.len() != 2 {
        return None;
    }
    let (hours, minutes) = (parse_digits(hours, 2)?, parse_digits(minutes, 2)?);
    (hours < 24 && minutes < 60).then_some(sign * (hours * HOUR + minutes * MINUTE))
}
