//! Time as Druid reckons it.
//!
//! Druid's "eternity" spans 292 million years, far more than date libraries accept. So an instant is a plain
//! count of milliseconds, the calendar is worked out here, and a library is asked only for zone offsets.
//! Arithmetic stops at the ends of eternity instead of overflowing.

mod calendar;
mod granularity;
mod instant;
mod interval;
mod period;
mod zone;

pub use granularity::Granularity;
pub use instant::Instant;
pub use interval::Interval;
pub use period::Period;

/// Gives types that have `Display` and `FromStr` that same text as their serde form.
macro_rules! serde_as_text {
    ($($name:ident),*) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

serde_as_text!(Instant, Interval, Period);

/// Parses one to `digits_max` ASCII digits. Unlike `str::parse`, it takes no sign.
fn parse_digits(text: &str, digits_max: usize) -> Option<i64> {
    let plain = text.len() <= digits_max && text.bytes().all(|byte| byte.is_ascii_digit());
    if plain { text.parse().ok() } else { None }
}

/// Parses the digits after a decimal point as milliseconds, dropping anything finer.
fn parse_fraction(text: &str) -> Option<i64> {
    parse_digits(text, 9).map(|value| value * 1000 / 10_i64.pow(text.len() as u32))
}
