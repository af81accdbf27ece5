//! Dates and timestamps, in the years 1 to 9999. Both count from 2000-01-01, as they do on the wire.

use std::sync::LazyLock;

use jiff::civil::{self, DateTime};
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};
use regex::Regex;

use super::{Style, Type};
use crate::error::Result;

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// 1970-01-01.
pub const UNIX_EPOCH: i64 = -946_684_800 * SECOND;

const EPOCH: DateTime = civil::datetime(2000, 1, 1, 0, 0, 0, 0);

pub fn to_civil(micros: i64) -> Result<DateTime> {
    let civil = EPOCH.checked_add(SignedDuration::from_micros(micros)).ok();
    match civil.filter(|civil| civil.year() >= 1) {
        Some(civil) => Ok(civil),
        None => fail!(DATETIME_FIELD_OVERFLOW, "timestamp out of range: years go from 1 to 9999"),
    }
}

pub fn from_civil(civil: DateTime) -> i64 {
    civil.duration_since(EPOCH).as_micros() as i64
}

/// Checks the result of arithmetic on a timestamp. `None` is a result beyond 64 bits.
pub fn checked(micros: Option<i64>) -> Result<i64> {
    to_civil(micros.unwrap_or(i64::MAX)).map(from_civil)
}

/// Returns by how many microseconds a zone's clocks are ahead at an instant.
pub fn offset_at(instant: i64, zone: &TimeZone) -> i64 {
    let timestamp = Timestamp::from_microsecond(instant - UNIX_EPOCH).unwrap_or(Timestamp::MAX);
    i64::from(zone.to_offset(timestamp).seconds()) * SECOND
}

/// Returns what a zone's clocks show at an instant.
pub fn to_local(instant: i64, zone: &TimeZone) -> Result<i64> {
    checked(Some(instant + offset_at(instant, zone)))
}

/// Returns when a zone's clocks show a time. If they skip it or show it twice, it is the later choice.
pub fn to_instant(local: i64, zone: &TimeZone) -> Result<i64> {
    checked(Some(zone.to_ambiguous_timestamp(to_civil(local)?).later()?.as_microsecond() + UNIX_EPOCH))
}

/// Reads `+02`, `-0530` or `+05:30`.
fn offset(text: &str) -> Option<Offset> {
    static FORM: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([+-])(\d\d?)(?::?(\d\d))?(?::(\d\d))?$"));
    let parts = FORM.captures(text)?;
    let part = |group, limit| {
        parts.get(group).map_or(Some(0), |it| it.as_str().parse().ok().filter(|&it| it < limit))
    };
    let seconds: i32 = part(2, 16)? * 3600 + part(3, 60)? * 60 + part(4, 60)?;
    Offset::from_seconds(if &parts[1] == "-" { -seconds } else { seconds }).ok()
}

/// Finds a zone by its name. As in POSIX, `GMT+2` and `+02:00` are two hours behind.
pub fn zone(name: &str) -> Result<TimeZone> {
    let after_letters = name.trim_start_matches(|letter: char| letter.is_ascii_alphabetic());
    match (TimeZoneDatabase::bundled().get(name), offset(after_letters)) {
        (Ok(zone), _) => Ok(zone),
        (_, Some(offset)) => Ok(TimeZone::fixed(-offset)),
        _ if let Some(offset) = offset(&format!("+{after_letters}")) => Ok(TimeZone::fixed(-offset)),
        _ if name.eq_ignore_ascii_case("z") => Ok(TimeZone::UTC),
        _ if after_letters.is_empty() && name.len() <= 4 => unsupported!("the time zone abbreviation {name}"),
        _ => fail!(INVALID_PARAMETER_VALUE, "time zone \"{name}\" not recognized"),
    }
}

pub fn pattern(text: &str) -> Regex {
    Regex::new(&text.replace(r"\d", "[0-9]")).expect("the pattern is valid")
}

/// Returns a date as days, and a timestamp as microseconds.
pub fn parse(ty: Type, text: &str, style: &Style) -> Result<i64> {
    let now = to_local(style.now, &style.zone)?;
    let today = now.div_euclid(DAY) * DAY;
    let (local, zone) = match text.trim_ascii().to_ascii_lowercase().as_str() {
        "now" if ty == Type::TimestampTz => return Ok(style.now),
        "now" => (now, None),
        "today" => (today, None),
        "yesterday" => (today - DAY, None),
        "tomorrow" => (today + DAY, None),
        "epoch" => (UNIX_EPOCH, Some(TimeZone::UTC)),
        _ => parse_iso(ty, text)?,
    };
    match ty {
        Type::Date => Ok(local.div_euclid(DAY)),
        Type::Timestamp => Ok(local),
        _ => to_instant(local, zone.as_ref().unwrap_or(&style.zone)),
    }
}

fn parse_iso(ty: Type, text: &str) -> Result<(i64, Option<TimeZone>)> {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^(\d{4,9})[-/](\d\d?)[-/](\d\d?)(?:(?:[Tt]| +)(\d\d?):(\d\d?)(?::(\d\d?)(\.\d*)?)?)? *([-+A-Za-z]\S*)?$",
        )
    });
    // What PostgreSQL may read in other ways is not called invalid.
    static OTHER_FORM: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i)infinity|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)|\d[-/.]\d+[-/.]\d|^\d{6}")
    });
    static SIGNED_YEAR: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[-+][1-9]\d{4}"));
    let Some(parts) = FORM.captures(text.trim_ascii()) else {
        // PostgreSQL takes a year with a sign, as the start of Druid's eternity has, for a zone's offset.
        if SIGNED_YEAR.is_match(text) {
            fail!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range: \"{text}\"");
        }
        if OTHER_FORM.is_match(text) {
            unsupported!("a {ty} that is not in ISO 8601 form, such as \"{text}\",");
        }
        fail!(INVALID_DATETIME_FORMAT, "invalid input syntax for type {ty}: \"{text}\"");
    };
    let [year, month, day, hour, minute, second] =
        [1, 2, 3, 4, 5, 6].map(|group| parts.get(group).map_or(0, |it| it.as_str().parse().unwrap_or(0i64)));
    let fraction = parts.get(7).and_then(|fraction| fraction.as_str().parse::<f64>().ok()).unwrap_or(0.0);
    let time = hour * HOUR + minute * MINUTE + second * SECOND + (fraction * 1e6).round_ties_even() as i64;
    let date = civil::Date::new(year.min(10_000) as i16, month as i8, day as i8).ok();
    let Some(date) = date.filter(|_| year > 0 && minute < 60 && second <= 60 && time <= DAY) else {
        fail!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{text}\"");
    };
    let named = |name: &str| match offset(name) {
        Some(offset) => Ok(TimeZone::fixed(offset)),
        None => zone(name),
    };
    let time = if ty == Type::Date { 0 } else { time };
    Ok((
        checked(Some(from_civil(date.into()) + time))?,
        parts.get(8).map(|it| named(it.as_str())).transpose()?,
    ))
}

pub fn format(ty: Type, value: i64, style: &Style) -> String {
    let offset = if ty == Type::TimestampTz { offset_at(value, &style.zone) } else { 0 };
    let civil = EPOCH.saturating_add(SignedDuration::from_micros(if ty == Type::Date {
        value * DAY
    } else {
        value + offset
    }));
    match ty {
        Type::Date => civil.date().to_string(),
        Type::Timestamp => format!("{} {}", civil.date(), civil.time()),
        _ => format!("{} {}{}", civil.date(), civil.time(), format_offset(offset)),
    }
}

/// Writes `+02`, or `+05:30`.
pub fn format_offset(offset: i64) -> String {
    let (sign, size) = (if offset < 0 { '-' } else { '+' }, offset.abs());
    let whole = format!("{sign}{:02}:{:02}:{:02}", size / HOUR, size % HOUR / MINUTE, size % MINUTE / SECOND);
    whole.trim_end_matches(":00").into()
}

pub fn now() -> i64 {
    Timestamp::now().as_microsecond() + UNIX_EPOCH
}
