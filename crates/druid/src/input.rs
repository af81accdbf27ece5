//! Reads the fields of requests, in which empty means absent.

use std::str::FromStr;

use dolmen_model::Instant;
use dolmen_store::Transaction;
use serde_json::{Map, Value};

use crate::{Error, Result};

/// Returns the time of a transaction's node.
pub fn now(transaction: &Transaction) -> Instant {
    Instant::from_millis(transaction.now_ms())
}

/// Returns `now`, or the instant after an earlier time if that is later. Clocks differ between nodes,
/// and Druid orders some rows by such times.
pub fn later_than(earlier: Option<&str>, now: Instant) -> Instant {
    let earlier = earlier.and_then(|text| text.parse::<Instant>().ok());
    earlier.map_or(now, |earlier| now.max(Instant::from_millis(earlier.millis() + 1)))
}

/// Returns a field, unless it is empty.
pub fn given(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

/// Returns a field that may not be empty.
pub fn required<'a>(field: &str, text: &'a str) -> Result<&'a str> {
    given(text).ok_or_else(|| Error::Invalid(format!("{field} is required")))
}

/// Parses a time or an interval, unless the field is empty.
pub fn parsed<T: FromStr<Err = dolmen_model::Error>>(text: &str) -> Result<Option<T>> {
    Ok(given(text).map(str::parse).transpose()?)
}

/// Returns a limit as a count, 0 meaning none.
pub fn limit(limit: u64) -> usize {
    usize::try_from(limit).ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX)
}

/// Checks that a request has neither none nor too many of something.
pub fn check_count(what: &str, count: usize, most: usize) -> Result<()> {
    if (1..=most).contains(&count) {
        return Ok(());
    }
    Err(Error::Invalid(format!("a request takes from 1 to {most} {what}, and this one has {count}")))
}

/// Reads a field that must be a JSON object.
pub fn json_object(what: &str, payload: &[u8]) -> Result<Map<String, Value>> {
    serde_json::from_slice(payload)
        .map_err(|error| Error::Invalid(format!("{what} is not a JSON object: {error}")))
}

/// Returns a text field that a JSON object must have.
pub(crate) fn json_text<'a>(what: &str, object: &'a Map<String, Value>, field: &str) -> Result<&'a str> {
    let text = object.get(field).and_then(Value::as_str).and_then(given);
    text.ok_or_else(|| Error::Invalid(format!("{what} has no {field:?}")))
}

/// Finds the datasource in a task or a supervisor spec, whose types keep it in different places.
pub fn datasource_in(object: &Map<String, Value>) -> Option<&str> {
    let own = object.get("dataSource").and_then(Value::as_str);
    own.or_else(|| {
        ["spec", "dataSchema"].iter().find_map(|key| datasource_in(object.get(*key)?.as_object()?))
    })
}

/// Returns the time by this machine's clock, for what runs in no transaction.
pub fn system_time() -> Instant {
    Instant::from_millis(dolmen_store::Clock::now_ms(&dolmen_store::SystemClock))
}
