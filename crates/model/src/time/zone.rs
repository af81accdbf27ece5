//! Converts between instants and what a wall clock shows.
//!
//! A wall-clock time is counted in milliseconds from 1970-01-01T00:00 on that clock.

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};

use super::calendar::SECOND;
use super::instant::parse_offset;
use crate::{Error, Instant, Result};

/// A time zone. Zones are equal when their names are.
#[derive(Clone, Debug)]
pub(super) enum Zone {
    Utc,
    Fixed { name: String, offset: i64 },
    Region { name: String, rules: TimeZone },
}

impl Zone {
    /// Returns the zone with an IANA name, or a fixed offset such as `+05:30`.
    pub fn named(name: &str) -> Result<Zone> {
        match parse_offset(name) {
            Some(0) => Ok(Zone::Utc),
            Some(offset) => Ok(Zone::Fixed { name: name.to_owned(), offset }),
            None if matches!(name, "UTC" | "Etc/UTC") => Ok(Zone::Utc),
            None => match TimeZoneDatabase::bundled().get(name) {
                // The database ignores case, but Druid does not.
                Ok(rules) if rules.iana_name() == Some(name) => {
                    Ok(Zone::Region { name: name.to_owned(), rules })
                }
                _ => Err(Error::value(
                    "time zone",
                    name,
                    "expected a name such as Europe/Berlin, or an offset",
                )),
            },
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Zone::Utc => "UTC",
            Zone::Fixed { name, .. } | Zone::Region { name, .. } => name,
        }
    }

    pub fn wall_clock(&self, instant: Instant) -> i64 {
        instant.millis()
            + match self {
                Zone::Utc => 0,
                Zone::Fixed { offset, .. } => *offset,
                Zone::Region { rules, .. } => {
                    offset_millis(rules.to_offset(nearest_timestamp(instant.millis())))
                }
            }
    }

    /// Returns when the clock shows `wall`: the first time if it does so twice, and as if the clocks had not
    /// changed yet if it skips that time.
    pub fn instant_at(&self, wall: i64) -> Instant {
        let offset = match self {
            Zone::Utc => 0,
            Zone::Fixed { offset, .. } => *offset,
            Zone::Region { rules, .. } => {
                let shown = Offset::UTC.to_datetime(nearest_timestamp(wall));
                match rules.to_ambiguous_timestamp(shown).offset() {
                    AmbiguousOffset::Unambiguous { offset }
                    | AmbiguousOffset::Gap { before: offset, .. }
                    | AmbiguousOffset::Fold { before: offset, .. } => offset_millis(offset),
                }
            }
        };
        Instant::from_millis(wall.saturating_sub(offset))
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Zone) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Zone {}

/// Zone rules reach to the years -9999 and 9999. Beyond, the offset at that edge holds.
fn nearest_timestamp(millis: i64) -> Timestamp {
    Timestamp::from_second(millis.div_euclid(SECOND)).unwrap_or(if millis < 0 {
        Timestamp::MIN
    } else {
        Timestamp::MAX
    })
}

fn offset_millis(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * SECOND
}
