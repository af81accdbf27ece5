//! Times, intervals and durations as people type them.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Context;
use dolmen_backup::Point;
use dolmen_druid::input::system_time;
use dolmen_model::{Instant, Interval, Period};

const DAY_MS: i64 = 86_400_000;

/// A revision, such as `1234`, or else a [`time`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    Revision(u64),
    Time(Instant),
}

impl FromStr for When {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<When> {
        let point = text.trim().parse().map(When::Revision).or_else(|_| time(text).map(When::Time));
        point.ok().context("expected a revision, a time such as '2027-01-31 10:00', or an age such as 30m")
    }
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            When::Revision(revision) => revision.fmt(f),
            When::Time(time) => time.fmt(f),
        }
    }
}

impl From<When> for Point {
    fn from(when: When) -> Point {
        match when {
            When::Revision(revision) => Point::Revision(revision),
            When::Time(time) => Point::Time(time.millis()),
        }
    }
}

/// Returns a request's field, which is empty for no point.
pub fn field(when: Option<When>) -> String {
    when.map(|when| when.to_string()).unwrap_or_default()
}

/// What ages are counted from, once one has been read.
pub static NOW: OnceLock<Instant> = OnceLock::new();

fn now() -> Instant {
    *NOW.get_or_init(system_time)
}

/// Reads `2027-01-31 10:00`, today's `10:00`, `now`, `today`, `yesterday`, an age such as `30m` or `2h ago`, or
/// `in 30d`. All is in UTC unless it has an offset.
pub fn time(text: &str) -> anyhow::Result<Instant> {
    let text = text.trim();
    let millis =
        |text: &str| Some(duration(text).ok()?.as_millis().min(Instant::MAX.millis() as u128) as i64);
    let from_now = |offset_ms: i64| Instant::from_millis(now().millis() + offset_ms);
    let today = || -now().millis() % DAY_MS;
    let written =
        |text: &str| text.trim_end_matches("UTC").replacen(' ', "T", 1).replace(' ', "").parse().ok();
    let time = match text {
        // A bare number is more likely an age that lacks its unit than a year.
        _ if text.parse::<u64>().is_ok() => None,
        "now" => Some(now()),
        "today" => Some(from_now(today())),
        "yesterday" => Some(from_now(today() - DAY_MS)),
        _ if text.get(2..3) == Some(":") => written(&format!("{:.10} {text}", now().to_string())),
        _ if let Some(ahead) = text.strip_prefix("in ") => millis(ahead).map(from_now),
        _ => millis(text.trim_end_matches("ago")).map(|age| from_now(-age)).or_else(|| written(text)),
    };
    time.context("expected a time such as '2027-01-31 10:00', or an age such as 30d")
}

/// Reads a [`time`], for a request's field.
pub fn time_field(text: &str) -> anyhow::Result<String> {
    Ok(time(text)?.to_string())
}

/// Reads `START/END`; a whole year, month or day; or an age, for the time from then until now.
pub fn interval(text: &str) -> anyhow::Result<String> {
    let text = text.trim();
    let unit = match text.len() {
        _ if ["today", "yesterday"].contains(&text) => Some("P1D"),
        _ if !text.chars().all(|it| it.is_ascii_digit() || it == '-') => None,
        4 => Some("P1Y"),
        7 => Some("P1M"),
        10 => Some("P1D"),
        _ => None,
    };
    let interval = match (text.split_once('/'), unit) {
        _ if let Ok(interval) = text.parse() => interval,
        (Some((start, end)), _) => Interval::new(time(start)?, time(end)?)?,
        (None, Some(unit)) => {
            let start: Instant = text.parse().or_else(|_| time(text))?;
            Interval::new(start, start.plus(unit.parse::<Period>()?))?
        }
        (None, None) if duration(text).is_ok() => Interval::new(time(text)?, now())?,
        (None, None) => {
            anyhow::bail!("expected START/END, a day or a month such as 2027-01, or an age such as 7d")
        }
    };
    Ok(interval.to_string())
}

/// Reads a duration such as `90m`, `1.5 hours` or `0`, or one of Druid's periods, such as `P7D`, counted back from now.
pub fn duration(text: &str) -> anyhow::Result<Duration> {
    let (text, now) = (text.trim(), system_time());
    match text.parse::<Period>() {
        Ok(period) if !period.is_negative() => {
            Ok(Duration::from_millis(now.millis().abs_diff(now.minus(period).millis())))
        }
        _ => humantime::parse_duration(text)
            .ok()
            .context("expected a duration such as 30s, 90m, 12h, 7d or P7D"),
    }
}

/// Writes a number of seconds in the largest unit that fits it.
pub fn describe_seconds(seconds: u32) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (size, unit) =
        units.into_iter().find(|&(size, _)| seconds.is_multiple_of(size)).unwrap_or((1, "second"));
    crate::output::count(seconds / size, unit)
}

/// Reads a period of whole seconds.
pub fn seconds(text: &str) -> anyhow::Result<u32> {
    duration(text)?
        .as_secs()
        .try_into()
        .ok()
        .filter(|&seconds| seconds > 0)
        .context("expected from 1s to 136years")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_and_psql_write() {
        for text in [
            "2027-01-31T10:00Z",
            "2027-01-31 10:00",
            "2027-01-31 12:00:00.000123+02",
            "2027-01-31 10:00:00 UTC",
            "2027-01-31 11:00 +0100",
        ] {
            assert_eq!(text.parse::<When>().unwrap().to_string(), "2027-01-31T10:00:00.000Z", "{text}");
        }
        assert_eq!("2027".parse::<When>().unwrap(), When::Revision(2027));
        assert!(
            time("2h ago").unwrap() < time("90m").unwrap() && time("90m").unwrap() < time("now").unwrap()
        );
        assert!(
            time("3600").is_err()
                && time("today").unwrap() == time("00:00").unwrap()
                && "soon".parse::<When>().is_err()
        );
        assert!(
            time("yesterday").unwrap() < time("today").unwrap()
                && time("now").unwrap() < time("in 1h").unwrap()
        );
        assert_eq!(duration("PT90M").unwrap(), duration("1h 30m").unwrap());
    }

    #[test]
    fn reads_intervals() {
        for (text, expected) in [
            ("2024", "2024/2025"),
            ("2024-02", "2024-02-01/2024-03-01"),
            ("2024-02-29", "2024-02-29/2024-03-01"),
            ("2024-02-01/P1W", "2024-02-01/2024-02-08"),
            ("2024-02-01 10:00/2024-02-01 14:00+02", "2024-02-01T10/2024-02-01T12"),
        ] {
            assert_eq!(interval(text).unwrap(), expected.parse::<Interval>().unwrap().to_string(), "{text}");
        }
        let week: Interval = interval("7d").unwrap().parse().unwrap();
        assert_eq!((week.end.millis() - week.start.millis()) / DAY_MS, 7);
        for text in ["7", "2024-02-01T10", "2024-02-30", "2025/2024", "", "/"] {
            assert!(interval(text).is_err(), "{text}");
        }
    }
}
