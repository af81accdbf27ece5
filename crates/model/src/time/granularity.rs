//! Ways to cut time into buckets.
//!
//! One hour, day, week, month or year follows the calendar of its zone, and a week starts on Monday. Any
//! multiple counts from an origin, by default the start of 1970 in that zone, so `P7D` starts on Thursday.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::calendar::{DAY, Date};
use super::period::Unit;
use super::zone::Zone;
use crate::{Error, Instant, Interval, Period, Result};

/// The periods that have names, in UTC.
const NAMED: [(&str, Period); 14] = [
    ("SECOND", Period::of(1, Unit::Second)),
    ("MINUTE", Period::of(1, Unit::Minute)),
    ("FIVE_MINUTE", Period::of(5, Unit::Minute)),
    ("TEN_MINUTE", Period::of(10, Unit::Minute)),
    ("FIFTEEN_MINUTE", Period::of(15, Unit::Minute)),
    ("THIRTY_MINUTE", Period::of(30, Unit::Minute)),
    ("HOUR", Period::of(1, Unit::Hour)),
    ("SIX_HOUR", Period::of(6, Unit::Hour)),
    ("EIGHT_HOUR", Period::of(8, Unit::Hour)),
    ("DAY", Period::of(1, Unit::Day)),
    ("WEEK", Period::of(1, Unit::Week)),
    ("MONTH", Period::of(1, Unit::Month)),
    ("QUARTER", Period::of(3, Unit::Month)),
    ("YEAR", Period::of(1, Unit::Year)),
];

/// A way to cut time into buckets.
///
/// In JSON it is a name such as `"DAY"`, or an object of type `period`, `duration`, `all` or `none`.
/// Granularities are equal when their period, zone and origin are, so `P1D` in UTC is `DAY` but `PT24H` is
/// not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Granularity(Kind);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    All,
    None,
    /// The origin is reduced to less than one length.
    Duration {
        length: i64,
        origin: i64,
    },
    Period {
        period: Period,
        zone: Zone,
        origin: Option<Instant>,
    },
}

impl Granularity {
    /// One bucket for all of time.
    pub const ALL: Granularity = Granularity(Kind::All);
    /// A bucket for each millisecond.
    pub const NONE: Granularity = Granularity(Kind::None);
    /// The most buckets that one call steps through.
    pub const BUCKETS_MAX: usize = 100_000;

    /// Returns the named granularity of which `interval` is exactly one bucket, if there is one.
    pub fn of_bucket(interval: Interval) -> Option<Granularity> {
        NAMED.iter().map(|&(_, period)| Granularity::in_utc(period)).find(|named| named.is_aligned(interval))
    }

    /// Returns the start of the bucket that holds `instant`.
    ///
    /// It fails only for a period of several fields and varying length, such as `P1M2D`, whose buckets have
    /// to be counted from the origin, and only more than [`Granularity::BUCKETS_MAX`] buckets away from it.
    pub fn floor(&self, instant: Instant) -> Result<Instant> {
        let (period, zone, origin) = match &self.0 {
            Kind::All => return Ok(Instant::MIN),
            Kind::None => return Ok(instant),
            Kind::Duration { length, origin } => {
                return Ok(floor_exact(instant, *length, Instant::from_millis(*origin)));
            }
            Kind::Period { period, zone, origin } => (*period, zone, *origin),
        };
        let mut fields = period.fields();
        let origin_or_epoch = || origin.unwrap_or_else(|| zone.instant_at(0));
        match (fields.next(), fields.next()) {
            (Some((unit, 1)), None) if origin.is_none() => Ok(floor_calendar(instant, unit, zone)),
            (Some((unit, count)), None) => Ok(floor_multiple(instant, unit, count, origin_or_epoch(), zone)),
            (Some((Unit::Year | Unit::Month, _)), _) => {
                self.floor_by_steps(instant, period, origin_or_epoch(), zone)
            }
            _ if matches!(zone, Zone::Region { .. }) => {
                self.floor_by_steps(instant, period, origin_or_epoch(), zone)
            }
            _ => {
                let length = period.fields().map(|(unit, count)| count * unit.mean_length()).sum();
                Ok(floor_exact(instant, length, origin_or_epoch()))
            }
        }
    }

    /// Returns the first start of a bucket that is not before `instant`.
    pub fn ceil(&self, instant: Instant) -> Result<Instant> {
        let mut start = self.floor(instant)?;
        // One step can fall short: from an origin on the 31st, February 28 plus a month is March 28.
        let mut probe = start;
        while start < instant {
            probe = self.increment(probe);
            start = if probe == Instant::MAX { probe } else { self.floor(probe)? };
        }
        Ok(start)
    }

    /// Returns the smallest run of whole buckets that covers `interval`.
    pub fn widen(&self, interval: Interval) -> Result<Interval> {
        Ok(Interval { start: self.floor(interval.start)?, end: self.ceil(interval.end)? })
    }

    /// Returns the buckets that `interval` touches, as Druid lists them: it floors the start and then keeps
    /// adding the period. `ALL` gives the interval itself. More than [`Granularity::BUCKETS_MAX`] is an
    /// error.
    pub fn buckets(&self, interval: Interval) -> Result<Vec<Interval>> {
        if self.0 == Kind::All {
            return Ok(vec![interval]);
        }
        let mut buckets = Vec::new();
        let mut start = self.floor(interval.start)?;
        while start < interval.end {
            if buckets.len() == Granularity::BUCKETS_MAX {
                return Err(self.too_many_buckets(interval));
            }
            let end = self.increment(start);
            buckets.push(Interval { start, end });
            start = end;
        }
        Ok(buckets)
    }

    /// Returns whether `interval` is exactly one bucket.
    pub fn is_aligned(&self, interval: Interval) -> bool {
        self.increment(interval.start) == interval.end && self.floor(interval.start) == Ok(interval.start)
    }

    fn in_utc(period: Period) -> Granularity {
        Granularity(Kind::Period { period, zone: Zone::Utc, origin: None })
    }

    fn name(&self) -> Option<&'static str> {
        match &self.0 {
            Kind::All => Some("ALL"),
            Kind::None => Some("NONE"),
            _ => {
                NAMED.iter().find(|&&(_, period)| *self == Granularity::in_utc(period)).map(|&(name, _)| name)
            }
        }
    }

    /// Returns the instant one bucket later. It is always later, unless `instant` is the end of eternity.
    fn increment(&self, instant: Instant) -> Instant {
        match &self.0 {
            Kind::All => Instant::MAX,
            Kind::None => instant.plus_millis(1),
            Kind::Duration { length, .. } => instant.plus_millis(*length),
            Kind::Period { period, zone, .. } => period.apply(instant, 1, zone).max(instant.plus_millis(1)),
        }
    }

    fn floor_by_steps(
        &self,
        instant: Instant,
        period: Period,
        origin: Instant,
        zone: &Zone,
    ) -> Result<Instant> {
        let mut start = origin;
        for _ in 0..Granularity::BUCKETS_MAX {
            if instant < origin {
                start = period.apply(start, -1, zone);
                if start <= instant {
                    return Ok(start);
                }
            } else {
                let next = self.increment(start);
                if next > instant {
                    return Ok(start);
                }
                start = next;
            }
        }
        Err(self.too_many_buckets(Interval { start: origin.min(instant), end: origin.max(instant) }))
    }

    fn too_many_buckets(&self, interval: Interval) -> Error {
        Error::TooManyBuckets { granularity: self.to_string(), interval, limit: Granularity::BUCKETS_MAX }
    }
}

fn floor_exact(instant: Instant, length: i64, origin: Instant) -> Instant {
    instant.plus_millis(-(instant.millis() - origin.millis()).rem_euclid(length))
}

fn floor_calendar(instant: Instant, unit: Unit, zone: &Zone) -> Instant {
    let wall = zone.wall_clock(instant);
    let days = wall.div_euclid(DAY);
    let first_day = match unit {
        Unit::Year => Date { month: 1, day: 1, ..Date::from_days(days) }.days(),
        Unit::Month => Date { day: 1, ..Date::from_days(days) }.days(),
        // 1970-01-01 was a Thursday, three days after a Monday.
        Unit::Week => days - (days + 3).rem_euclid(7),
        Unit::Day => days,
        _ => return instant.plus_millis(-wall.rem_euclid(unit.mean_length())),
    };
    zone.instant_at(first_day * DAY)
}

/// Returns the last instant, not after `instant`, that lies a whole number of `count` units from `origin`.
fn floor_multiple(instant: Instant, unit: Unit, count: i64, origin: Instant, zone: &Zone) -> Instant {
    let length = count.saturating_mul(unit.mean_length());
    let boundary = |steps: i64| unit.add(origin, steps.saturating_mul(count), zone);
    // The calendar strays from the mean by less than one step, and a change of zone by at most one more.
    let estimate = (instant.millis() - origin.millis()).div_euclid(length);
    let mut nearby = (-2..=2).rev().map(|error| boundary(estimate.saturating_add(error)));
    nearby.find(|&start| start <= instant).unwrap_or(Instant::MIN)
}

impl FromStr for Granularity {
    type Err = Error;

    /// Parses a name, in any case.
    fn from_str(text: &str) -> Result<Granularity> {
        let upper = text.to_ascii_uppercase();
        match (upper.as_str(), NAMED.iter().find(|(name, _)| *name == upper)) {
            ("ALL", _) => Ok(Granularity::ALL),
            ("NONE", _) => Ok(Granularity::NONE),
            (_, Some(&(_, period))) => Ok(Granularity::in_utc(period)),
            (_, None) => {
                let names = NAMED.map(|(name, _)| name).join(", ");
                Err(Error::value("granularity", text, format!("expected one of {names}, ALL or NONE")))
            }
        }
    }
}

impl fmt::Display for Granularity {
    /// Writes the name if there is one, and otherwise the JSON.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.pad(name),
            None => f.pad(&Value::from(self.clone()).to_string()),
        }
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
enum ObjectForm {
    All,
    None,
    Duration { duration: i64, origin: Option<Instant> },
    Period { period: Period, time_zone: Option<String>, origin: Option<Instant> },
}

impl TryFrom<Value> for Granularity {
    type Error = Error;

    fn try_from(json: Value) -> Result<Granularity> {
        let invalid = |cause: &dyn fmt::Display| Error::payload("granularity", format!("{cause} in {json}"));
        let form = match &json {
            Value::String(name) => return name.parse(),
            Value::Object(_) => ObjectForm::deserialize(&json).map_err(|cause| invalid(&cause))?,
            _ => return Err(invalid(&"expected a name or an object")),
        };
        Ok(Granularity(match form {
            ObjectForm::All => Kind::All,
            ObjectForm::None => Kind::None,
            ObjectForm::Duration { duration, origin } if duration > 0 => {
                Kind::Duration { length: duration, origin: origin.map_or(0, Instant::millis) % duration }
            }
            ObjectForm::Period { period, time_zone, origin }
                if period != Period::default() && !period.is_negative() =>
            {
                Kind::Period {
                    period,
                    zone: time_zone.as_deref().map_or(Ok(Zone::Utc), Zone::named)?,
                    origin,
                }
            }
            _ => return Err(invalid(&"the length must be positive")),
        }))
    }
}

impl From<Granularity> for Value {
    fn from(granularity: Granularity) -> Value {
        match (&granularity.0, granularity.name()) {
            (Kind::All, _) => json!({"type": "all"}),
            (Kind::None, _) => json!({"type": "none"}),
            (_, Some(name)) => json!(name),
            (Kind::Duration { length, origin }, None) => {
                json!({"type": "duration", "duration": length, "origin": Instant::from_millis(*origin)})
            }
            (Kind::Period { period, zone, origin }, None) => {
                json!({"type": "period", "period": period, "timeZone": zone.name(), "origin": origin})
            }
        }
    }
}
